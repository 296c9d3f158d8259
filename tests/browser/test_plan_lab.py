import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import galviz

COMPLETION_TITLE, SOFT_LAYER, FLOORED_LAYER = "Completion by class", 0, 1
# For each figure: the pixel distance of the preview from Bokeh's drawing, and from the last frame.
PREVIEW_DIFFERENCES_SCRIPT = """async () => {
    const findViews = (type) => [...Bokeh.index.query((view) => view.model.type == type)]
    const views = findViews("Figure")
    const readPixels = () => views.map(({canvas_view: {overlays: {canvas, ctx}}}) =>
        ctx.getImageData(0, 0, canvas.width, canvas.height).data)
    const computeDistance = (a, b) => a.reduce((sum, value, index) =>
        sum + Math.abs(value * a[index | 3] - b[index] * b[index | 3]), 0)
    const waitForPaint = () => Promise.all(
        views.map((view) => new Promise((resolve) => view.repainted.connect(resolve))))
    const previous = readPixels()
    findViews("Slider")[0].model.value = 8
    await new Promise((resolve) => setTimeout(resolve))
    const preview = readPixels()
    await waitForPaint()
    return readPixels().map((drawn, index) =>
        [computeDistance(preview[index], drawn), computeDistance(preview[index], previous[index])])
}"""


def rewind_player(user):
    user.page.locator(".noUi-handle").filter(visible=True).first.press("Home")
    return user.page.locator(".caption:not([aria-busy])")


def assert_alpha_sweep_plays(user):
    """Rewind and play the sweep, and check the curve and the bars at the first and last α."""
    user.wait_for_plot(COMPLETION_TITLE)
    expect(caption := rewind_player(user)).to_contain_text("α = 0.00")
    x, y = (user.get_plot_column("Soft floor", 1, axis) for axis in "xy")
    assert y == pytest.approx(x)
    initial_heights = user.get_plot_column(COMPLETION_TITLE, SOFT_LAYER, "top")
    user.click_button("Play")
    expect(caption).to_contain_text("α = 20.00")
    assert user.get_plot_column("Soft floor", 1, "y") == pytest.approx(
        galviz.soft_floor(np.array(x), 20), abs=1e-3
    )
    final_heights = user.get_plot_column(COMPLETION_TITLE, SOFT_LAYER, "top")
    assert 0 <= min(final_heights) < min(initial_heights) <= max(initial_heights) <= 1


def test_the_alpha_lab_opens_with_a_plan_and_updates_with_the_survey(visit, server):
    user = visit(server.url + "?lab=fibers&fibers=2000")
    assert_alpha_sweep_plays(user)
    assert min(user.get_plot_column(COMPLETION_TITLE, FLOORED_LAYER, "top")) == pytest.approx(
        0.654545, rel=0.01
    )
    user.enter_text("Fields, F", "5")
    expect(user.find_text("the time bound is 32.75%")).to_be_visible()
    assert min(user.get_plot_column(COMPLETION_TITLE, FLOORED_LAYER, "top")) == pytest.approx(
        0.654545 / 2, rel=0.01
    )
    assert user.wait_for_plot(COMPLETION_TITLE, "plot.y_range.end") < 0.9
    user.page.set_viewport_size({"width": 1024, "height": 768})
    user.click_button("Rounds")
    expect(rewind_player(user)).to_contain_text("round 1:")
    assert min(user.get_plot_column(COMPLETION_TITLE, FLOORED_LAYER, "top")) < 0.3
    assert user.list_layout_errors() == []
    user.enter_text("Exposures, L", "11")
    expect(user.page.locator("p.hint", has_text="needs 12 exposures")).to_be_visible()
    user.enter_text("Exposures, L", "12")
    expect(user.find_text("the time bound is 9.36%")).to_be_visible()
    user.wait_for_plot(COMPLETION_TITLE)


def test_the_preview_of_a_frame_matches_the_frame_that_bokeh_draws(visit, server):
    user = visit(server.url + "?lab=fibers&fibers=200&fields=100&rounds=20")
    user.wait_for_plot("Lagrangian loss")
    differences = user.page.evaluate(PREVIEW_DIFFERENCES_SCRIPT)
    assert len(differences) == 8
    for from_drawn_frame, from_previous_frame in differences:
        assert from_drawn_frame < 0.25 * from_previous_frame


def test_a_training_with_an_alpha_override_is_restored_and_its_report_plays(
    visit, server, tmp_path
):
    user = visit(server.url + "?lab=fibers&fibers=200&fields=100&epochs=6&rounds=30&tab=Plan")
    user.page.get_by_role("checkbox").filter(visible=True).check()
    user.click_button("Train")
    expect(user.find_text("with α overridden")).to_be_visible()
    headline = user.find_text("the proven optimum is").inner_text()
    assert "K = 200, L = 42, F = 100" in headline
    assert pd.read_csv(user.download_file("Plan (CSV)"))["fiber"].max() == 200
    user.wait_for_plot("Final completion")
    assert user.list_layout_errors() == []
    user.enter_text("Fibers, K", "201")
    user.click_button("Runs")
    user.select_run("overridden")
    report = user.download_file("Report (HTML)").rename(tmp_path / "report.html")
    user.click_button("Restore")
    expect(user.find_field("Fibers, K")).to_have_value("200")

    offline_user = visit("about:blank")
    offline_user.page.context.set_offline(True)
    offline_user.page.goto(report.as_uri())
    expect(offline_user.find_text(headline)).to_be_visible()
    assert_alpha_sweep_plays(offline_user)
    offline_user.click_button("Training")
    expect(offline_user.page.locator(".caption")).to_contain_text("α = 0.00, epoch 6")


def test_classes_are_edited_consecutively_opened_and_reset(visit, server, workspace):
    (workspace / "classes.csv").write_text("name,reps,N\nLRG,2,500\n")
    user = visit(server.url + "?lab=fibers&tab=Classes")
    count_cells, keyboard = (
        user.page.locator(".tabulator-cell[tabulator-field=count]"),
        user.page.keyboard,
    )

    def replace_text(text):
        keyboard.press("ControlOrMeta+a")
        keyboard.type(text)

    # Each edit waits for the server's response to the previous one.
    count_cells.nth(0).click()
    replace_text("68300")
    count_cells.nth(1).click()
    expect(user.find_text("339,000 galaxies")).to_be_visible()
    replace_text("2.5")
    keyboard.press("Tab")
    expect(user.find_text("row 2: 'count' is '2.5'")).to_be_visible()
    replace_text("0.5")
    count_cells.nth(1).click()
    expect(user.find_text("has an invalid cell")).to_be_visible()
    replace_text("69400")
    keyboard.press("Enter")
    expect(user.find_text("339,100 galaxies")).to_be_visible()
    expect(user.page).to_have_url(re.compile(r"0\.5"))
    edited = pd.read_csv(user.download_file("Classes (CSV)"))
    assert edited[["count", "goal"]][:2].values.tolist() == [[68300, 1], [69400, 0.5]]

    user.find_field("Class table").select_option("classes.csv")
    expect(user.page.locator(".invalid-field")).to_contain_text("Exposures column")
    user.find_field("Exposures column").select_option("reps")
    expect(user.find_text("500 galaxies in 1 class")).to_be_visible()
    user.click_button("Done")
    user.click_button("Use the PFS classes")
    expect(user.find_text("338,900 galaxies in 12 classes")).to_be_visible()
    expect(count_cells).to_have_count(12)
    user.select_tab("What if")
    user.click_button("Compute")
    expect(user.find_text("49 exposures reach a minimum completion of 90.0%")).to_be_visible()


def test_a_sweep_fills_its_heat_map(visit, server):
    user = visit(server.url + "?lab=fibers&fibers=200&method=exact&tab=Sweep")
    user.click_button("Start sweep")
    expect(user.find_text("6 of 6 trials done")).to_be_visible()
    assert len(user.get_plot_column("Mean score", 0, "value")) == 6
    expect(user.find_text("Best score")).to_contain_text("Fields, F 11")
    assert len(visit(user.page.url).get_plot_column("Mean score", 0, "value")) == 6


def test_a_lagrangian_training_is_drawn_live_and_replayed(visit, server):
    user = visit(server.url + "?lab=fibers&method=lagrangian&fibers=200&fields=100&epochs=100")
    user.page.set_viewport_size({"width": 1024, "height": 768})
    user.click_button("Train")
    expect(user.find_text("Method: lagrangian")).to_be_visible()
    user.wait_for_plot("Loss by term")
    assert user.list_layout_errors() == []
    user.wait_for_plot("Final completion")
    assert user.list_layout_errors() == []
    user.select_tab("α lab")
    expect(user.find_text("(lagrangian method)")).to_be_visible()
    user.click_button("Training")
    expect(user.page.locator(".caption")).to_contain_text("epoch 100")
    final_widths = user.get_plot_column("Graph of", 0, "line_width")
    expect(rewind_player(user)).to_contain_text("epoch 1:")
    assert user.get_plot_column("Graph of", 0, "line_width") != final_widths
    assert user.list_layout_errors() == []
