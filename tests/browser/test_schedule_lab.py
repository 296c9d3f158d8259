import re

import pandas as pd
from playwright.sync_api import expect

import galviz

TARGETS_FILE = "field.csv"


def test_schedule_a_field_stop_early_explain_a_target_replan_and_undo(visit, server, workspace):
    galviz.synthetic_targets(3000, width=0.3, height=0.3).save(workspace / TARGETS_FILE)
    user = visit(server.url + "?lab=schedule&file=field.csv&effort=20&pointing=150,2,0")
    user.page.set_viewport_size({"width": 1280, "height": 800})
    user.wait_for_plot("field.csv: 3,000 galaxies, forecast")
    assert user.list_layout_errors() == []
    user.page.get_by_role("button", name="Schedule", exact=True).last.click()
    expect(user.find_text("Local search")).to_be_visible()
    user.click_button("Stop and keep")
    user.wait_for_plot("Fibers by class")
    user.click_button("Play")
    expect(user.page.locator(".caption")).to_have_text("Exposure 42 of 42")
    fiber, x, y = (
        user.get_plot_column("Fibers by class", 3, name)[7] for name in ("hover0", "x", "y")
    )
    user.click_at("Fibers by class", x, y)
    user.wait_for_plot(f"Timeline of fiber {fiber}")
    user.page.wait_for_timeout(400)  # prevents a double click
    user.click_at(
        "Fibers by class", *(user.get_plot_column("Fibers by class", 0, n)[56] for n in "xy")
    )
    user.wait_for_plot("Timeline of fiber 57")  # an idle fiber at the edge of the focal plane

    user.select_tab("Sky")
    user.click_at(TARGETS_FILE, *(user.get_plot_column(TARGETS_FILE, 3, axis)[0] for axis in "xy"))
    expect(user.page.locator(".why")).to_contain_text("synthetic-")

    user.find_text("Replanning").click()
    user.enter_text("Observed exposures", "21")
    user.enter_text("Broken fibers", "1-50")
    user.click_button("Replan")
    expect(user.page).to_have_url(re.compile("observed="))
    expect(user.find_text("Local search")).to_be_visible()
    user.click_button("Stop and keep")
    user.wait_for_plot("Fibers by class")
    rows = pd.read_csv(user.download_file("Schedule (CSV)"))
    assert (rows["observed"].notna() == (rows["exposure"] <= 21)).all()
    assert rows["fiber"][rows["observed"].isna()].min() > 50
    user.click_button("Undo")
    expect(user.page).not_to_have_url(re.compile("observed="))
    expect(user.find_field("Broken fibers")).to_have_value("")

    user.select_tab("Sky")
    user.click_button("Choose pointings")
    expect(user.find_text("Cancel")).to_be_in_viewport(ratio=1)
    user.click_button("Cancel")


def test_dragging_a_pointing_updates_the_forecast_and_a_program_is_planned(
    visit, server, workspace
):
    table = galviz.synthetic_targets(300, width=2, height=1.5).table().assign(exposures=1)
    table.to_csv(workspace / "wide.csv", index=False)
    user = visit(server.url + "?lab=schedule&file=wide.csv&effort=0.05&pointing=150,2,0")
    user.wait_for_plot("wide.csv: 300 galaxies, forecast")
    initial_forecast = user.find_text("Forecast: ").inner_text()
    user.find_text("Move a pointing").click()
    user.wait_for_plot("wide.csv", "plot.toolbar.active_drag == null")
    mouse = user.page.mouse
    mouse.move(*user.get_pixel("wide.csv", 0, 0))
    mouse.down()
    mouse.move(*user.get_pixel("wide.csv", 0.7, 0.5), steps=4)
    expect(user.find_text("Forecast: ")).not_to_have_text(initial_forecast)
    outline = "plot.renderers.find((layer) => layer.name == 'outlines').data_source.data"
    user.wait_for_plot(
        "wide.csv", f"{outline}.x.reduce((sum, x) => sum + x) > 0.5"
    )  # the outline moved east
    starts, ends = user.wait_for_plot("wide.csv", f"[[...{outline}.x], [...{outline}.x1]]")
    assert sorted(starts) == sorted(ends)  # the outline is a closed polygon
    mouse.up()
    expect(user.find_field("Pointings")).to_have_value(re.compile(r"^150\.[5-7]\d*,2\.[3-5]\d*,0$"))

    user.enter_text("First night", "2028-02-20")
    user.enter_text("Last night", "29 Feb 2028")
    expect(user.page).to_have_url(re.compile("end_date=2028-02-29"))
    user.click_button("Choose pointings")
    expect(user.find_text("300 of 300 galaxies are completed in")).to_be_visible()
    user.select_tab("Completion")
    user.wait_for_plot("Completion against time")
    user.wait_for_plot("Completeness against density")
    user.wait_for_plot("Completeness against separation")
    assert user.list_layout_errors() == []
    user.wait_for_plot("Pair completeness")
    user.select_tab("Sky")
    assert len(pd.read_csv(user.download_file("Pointings (CSV)"))) >= 3

    user.page.set_viewport_size({"width": 1024, "height": 768})
    user.select_tab("Proposal")
    expect(user.find_text("Only classical mode takes a pointing list")).to_be_visible()
    expect(user.find_text("The uploader would reject the target list")).to_be_visible()
    user.select_tab("Nights")
    user.wait_for_plot("Night of 2028-02-20")
    assert user.list_layout_errors() == []


def test_an_invalid_entry_stays_visible_and_blocks_a_replan(visit, server, workspace):
    galviz.synthetic_targets(300, width=0.3, height=0.3).save(workspace / "small.csv")
    user = visit(server.url + "?lab=schedule&file=small.csv&effort=0.02&exposures=12")
    user.wait_for_plot("small.csv: 300 galaxies, forecast")
    user.page.get_by_role("button", name="Schedule", exact=True).last.click()
    user.wait_for_plot("Fibers by class")
    user.find_text("Replanning").click()
    user.enter_text("Broken fibers", "101 until 150")
    user.enter_text("Reserved fibers", "500")
    user.click_button("Replan")
    expect(user.find_text("No job can start with an invalid entry in Broken")).to_be_visible()
    expect(user.page.locator(".invalid input")).to_have_value("101 until 150")
    user.click_button("Discard entry")
    expect(user.find_field("Broken fibers")).to_have_value("")

    user.enter_text("Broken fibers", "101 to 150")
    user.enter_text("Reserved fibers", "400")
    user.click_button("Replan")
    expect(user.page).to_have_url(re.compile("observed=.*broken_fibers=101-150"))
    expect(user.find_text("results shown are from an earlier run")).to_have_count(0)
    rows = pd.read_csv(user.download_file("Schedule (CSV)"))
    assert not rows["fiber"][rows["observed"].isna()].between(101, 150).any()
