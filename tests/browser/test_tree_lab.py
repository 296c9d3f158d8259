import re

import pandas as pd
from playwright.sync_api import expect

import galviz

CUT_LABEL = galviz.StellarMassModel.param.min_halo_mass.label


def test_open_a_file_move_a_cut_train_step_stop_and_finish(visit, server, sg256, workspace):
    halos = pd.read_csv(workspace / sg256, skiprows=[1, 2])
    user = visit(server.url)
    user.wait_for_plot("Synthetic tree")
    user.find_field("Merger trees").select_option(sg256)
    expect(user.find_text("sg256.csv: 8,581 halos in 87 trees")).to_be_visible()
    user.enter_text(CUT_LABEL, "1e7")
    expect(user.page.locator(".cut-summary")).to_contain_text(
        f"{(halos['mass'] > 1e7).sum():,} halos"
    )
    handle = user.page.locator(".min_halo_mass .noUi-handle")
    expect(handle).to_have_attribute("aria-valuenow", "7.0")
    handle.press("ArrowRight")
    expect(user.page.locator(".cut-summary")).to_contain_text(
        f"{(halos['mass'] > 1.12e7).sum():,} halos"
    )

    user.find_field("Preset").select_option("paper")
    expect(user.find_field("Epochs")).to_have_value("100")
    expect(user.find_field(CUT_LABEL)).to_have_value("1.12e7")
    user.enter_text("Folds", "1")
    user.enter_text("Epochs", "2000")
    user.click_button("Train")
    user.wait_for_plot("Loss on", "plot.renderers[0].data_source.data.x.length > 3")
    user.click_button("Pause")
    expect(user.find_text("paused")).to_be_visible()
    user.page.wait_for_timeout(1500)
    epochs = len(user.get_plot_column("Loss on", 0, "x"))
    user.click_button("Step")
    expect(user.find_text(f"Epoch {epochs + 1}, paused")).to_be_visible()
    user.click_button("Reset")
    user.wait_for_plot("Loss on", "plot.renderers[0].data_source.data.x.length == 0")

    user.enter_text("Epochs", "20")
    user.click_button("Train")
    expected = galviz.StellarMassModel(
        forest=galviz.open_forest(workspace / sg256),
        preset="paper",
        epochs=20,
        folds=1,
        min_halo_mass=1.12e7,
    ).fit()
    for row, scatter in expected.scores()["Scatter (dex)"].items():
        expect(user.page.locator(".scores tr", has_text=row)).to_contain_text(scatter)
    expect(user.page.locator("tr", has_text="Published")).to_contain_text("0.362")

    user.enter_text(CUT_LABEL, "1e12")
    user.click_button("Train")
    expect(user.page.get_by_role("alert")).to_contain_text("Widen the cuts")
    expect(user.find_text(expected.headline())).to_be_visible()

    user.click_at(
        "Held-out halos", *(user.get_plot_column("Held-out halos", 1, axis)[0] for axis in "xy")
    )
    expect(user.find_field("Color by")).to_have_value("Residual")
    frame = "Bokeh.index.find_one(plot)?.frame.bbox.right"
    assert (
        350 < user.wait_for_plot("Tree ", frame) < 720
    )  # drawn while hidden, yet at its own width
    expect(user.page.locator(".selected")).to_contain_text(re.compile(r"Halo \d+ is selected"))
    user.wait_for_plot("Growth of", "plot.renderers[2].data_source.data.y.some(isFinite)")


def test_click_explains_a_halo_and_the_pretrained_run_samples_a_mock(visit, server):
    user = visit(server.url + "?file=forest.nc&properties=sfr&epochs=3&ensemble=1&folds=1")
    user.page.set_viewport_size({"width": 1024, "height": 768})
    expect(user.find_text("8,000 halos")).to_be_visible()
    user.click_button("Train")
    user.wait_for_plot("Held-out halos")
    user.page.locator(".property select").select_option(label="Star-formation rate")
    user.wait_for_plot("Loss on star-formation rate")
    user.select_tab("Browse")
    tree = "Synthetic tree"
    user.find_text("Held-out trees only").click()
    user.wait_for_plot(tree, "plot.title.text.includes('(held out)')")
    user.click_at(tree, *(user.get_plot_column(tree, 4, axis)[3] for axis in "xy"))
    user.wait_for_plot("Attribution", "plot.renderers[0].data_source.data.top.length > 0")
    user.click_button("Sample histories")
    history_sum_js = (
        "plot.renderers[1].data_source.data.y.filter(isFinite).reduce((a, b) => a + b, 0)"
    )
    first = user.wait_for_plot("Growth of star-formation", history_sum_js)
    user.click_button("Resample")
    user.wait_for_plot("Growth of", f"![0, {first}].includes({history_sum_js})")
    assert user.list_layout_errors() == []

    user.select_tab("Predict")
    user.find_text("Sample a mock").click()
    user.page.get_by_label("Model", exact=True).select_option(label="tng50 (pretrained)")
    user.click_button("Predict galaxies")  # before the model has opened
    expect(user.find_text("IllustrisTNG")).to_be_visible()
    expect(user.find_text("are outside the training range")).to_be_visible()
    mock = galviz.open_forest(user.download_file("Mock (CSV)"))
    assert len(mock) == 8000 and "gas_mass" in mock
    second_user = visit(user.page.url)
    expect(second_user.find_text("Predicted 8,000 halos")).to_be_visible()
    assert (
        galviz.open_forest(second_user.download_file("Mock (CSV)")).fingerprint == mock.fingerprint
    )


def test_a_link_shows_the_same_view_and_visitors_keep_their_own_settings(visit, server, forest):
    first = visit(server.url + "?file=forest.nc&epochs=7&width=wide")
    expect(first.page.get_by_role("alert")).to_contain_text("Width cannot be 'wide'")
    expect(first.find_text("8,000 halos")).to_be_visible()
    first.page.locator(".tabulator-row").nth(2).click()
    tree = forest.trees["halos"].sort_values(ascending=False, kind="stable").index[2]
    title = f"Synthetic tree {tree}:"
    first.click_at(title, *(first.get_plot_column(title, 4, axis)[5] for axis in "xy"))
    halo = forest["uid"][forest.roots[tree] + 5]
    expect(first.page).to_have_url(re.compile(f"halo={halo}&"))

    second = visit(first.page.url)
    second.wait_for_plot(title)
    expect(second.page.locator(".selected")).to_contain_text(f"Halo {halo} ")
    expect(second.find_field("Epochs")).to_have_value("7")
    second.enter_text("Epochs", "9")
    expect(second.page).to_have_url(re.compile("epochs=9"))
    first.select_tab("Share")
    first.click_button("Copy as Python")
    copied = first.page.evaluate("navigator.clipboard.readText()")
    assert "model = galviz.StellarMassModel(forest=forest, epochs=7)\n" in copied
    assert "open_forest('forest.nc')" in copied


def test_upload_prompts_for_units_and_preserves_large_ids_and_column_names(visit, server, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    (tmp_path / "mine.csv").write_text(f"id;desc_id;mass;z;{name}\n{2**60 + 1};-1;2,5;0;1\n")
    user = visit(server.url)
    user.upload_files(tmp_path / "mine.csv")
    expect(user.find_text("does not state its unit of halo mass")).to_be_visible()
    user.enter_text("Mass unit", "1e10 Msun")
    expect(user.find_text("The file is open")).to_be_visible()
    user.click_button("Done")
    expect(user.page.locator(".selected")).to_contain_text(f"Halo {2**60 + 1} ")
    user.page.locator(".features .choices").click()
    expect(user.page.locator(".choices__item", has_text=name).first).to_be_attached()
    assert user.page.locator("img[src=x]").count() == 0


def test_the_tab_key_passes_through_the_table_of_trees(visit, server):
    user = visit(server.url)
    user.wait_for_plot("Stellar mass (")
    user.page.locator(".tabulator-header-filter input").last.click()
    focused_buttons = set()
    for _ in range(4):
        user.page.keyboard.press("Tab")
        focused_buttons.update(user.page.locator("button:focus").all_inner_texts())
    assert {"1", "2"} <= focused_buttons  # the table's page buttons
