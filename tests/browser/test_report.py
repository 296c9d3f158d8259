from playwright.sync_api import expect

import galviz


def test_a_tree_report_draws_its_tree_offline(visit, tree_run, tmp_path):
    galviz.write_report(tree_run, tmp_path / "report.html")
    reader = visit((tmp_path / "report.html").as_uri())
    assert (
        len(reader.get_plot_column("A held-out tree", 4, "x"))
        == tree_run.held_out.get_example_tree().sizes["halo"]
    )
    expect(reader.find_text("Synthetic forest")).to_be_visible()
    expect(reader.find_text("brackets are 95% intervals")).to_be_visible()


def test_a_long_setting_wraps_within_the_report(visit, tmp_path):
    names = [f"class_{index}_" + "x" * 80 for index in range(4)]
    survey = galviz.Survey({"class": names, "exposures": [2] * 4, "count": [9] * 4}, fibers=2)
    galviz.write_report(galviz.FiberPlanner(survey, method="exact").fit(), tmp_path / "report.html")
    reader = visit((tmp_path / "report.html").as_uri())
    table = reader.page.locator(".details table").last
    expect(table).to_contain_text("class_0_")
    assert table.bounding_box()["width"] <= 590


def test_the_sky_map_of_a_report_is_not_stretched(visit, tmp_path):
    run = galviz.FiberScheduler(galviz.synthetic_targets(300), exposures=4, effort=0.1).fit()
    galviz.write_report(run, tmp_path / "report.html")
    reader = visit((tmp_path / "report.html").as_uri())
    ratio = reader.page.wait_for_function(
        """() => {
            const models = [...window.Bokeh?.documents[0]?.all_models ?? []]
            const plot = models.find(model => model.title?.text?.endsWith("300 galaxies"))
            return plot?.properties.inner_height.is_unset === false
                && plot.inner_width / plot.inner_height
        }"""
    )
    assert 0.85 < ratio.json_value() < 1.2
