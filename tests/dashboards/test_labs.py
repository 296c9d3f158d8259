import gc
import io
import weakref

import holoviews as hv
import numpy as np
import pandas as pd
import panel as pn
import pytest
from bokeh.document import Document
from PIL import Image

import galviz
from galviz.dashboards.registry import LAB_TYPES, render_report
from galviz.dashboards.trees import plots
from galviz.plots.export import render_plot
from galviz.plots.theme import use_matplotlib_backend
from tests.dashboard_actions import get_error_text

CUT_LABEL = galviz.StellarMassModel.get_label("min_halo_mass")
MARKUP_TEXT = "<img src=x onerror=alert(1)>'\"$x$ {y}"


@pytest.fixture
def tree_lab(forest, tree_run, tmp_path):
    return galviz.TreeLab(galviz.StellarMassModel(forest=forest, run=tree_run), workspace=tmp_path)


@pytest.fixture
def fiber_lab(plan_run, tmp_path):
    return galviz.FiberLab(galviz.FiberPlanner(plan_run.survey, run=plan_run), workspace=tmp_path)


def get_script(lab):
    return "\n".join(lab.generate_code())


def find_widget(view, label):
    return next(widget for widget in view.select(pn.widgets.Widget) if widget.label == label)


@pytest.fixture
def schedule_lab(tmp_path):
    scheduler = galviz.FiberScheduler(
        galviz.synthetic_targets(500, width=0.2, height=0.2), effort=0.05
    )
    scheduler.fit()
    return galviz.ScheduleLab(scheduler, workspace=tmp_path)


@pytest.mark.parametrize("name", ["tree_lab", "fiber_lab", "schedule_lab"])
def test_each_panel_displays_alone_and_each_plot_exports_as_png_and_csv(name, request):
    lab = request.getfixturevalue(name)
    for panel in (*lab.panels, "Settings", "Controls"):
        assert len(lab.panel(panel).get_root(Document()).references()) > 3
    for create_plot in lab.plots().values():
        assert Image.open(io.BytesIO(render_plot(create_plot, "png"))).width == pytest.approx(
            1005, abs=10
        )
        assert len(pd.read_csv(io.BytesIO(render_plot(create_plot, "csv")))) > 1


@pytest.mark.parametrize(("kind", "part"), [("TreeLab", "explorer"), ("ScheduleLab", "sky")])
def test_an_unreferenced_lab_is_garbage_collected_with_its_plots(tmp_path, kind, part):
    lab = getattr(galviz, kind)(workspace=tmp_path)
    layout = lab.create_page()
    layout._cleanup(root := layout.get_root(Document()))  # as the end of a session does
    pn.state._views.pop(root.ref["id"], None)
    reference = weakref.ref(getattr(lab, part))
    del lab, layout, root
    gc.collect()
    assert reference() is None


def test_input_title_is_the_name_that_a_run_records(tree_lab, fiber_lab):
    assert tree_lab.input_title == "Synthetic forest"
    assert fiber_lab.input_title == "PFS survey (K = 200, L = 42, F = 100)"


def test_an_exported_plot_of_synthetic_data_is_labeled(tree_lab, fiber_lab):
    assert b"Synthetic data" in render_plot(
        tree_lab.plots()["Growth"], "svg", tree_lab.is_synthetic
    )
    assert not fiber_lab.is_synthetic


def test_a_printed_tree_shows_halos_without_stars(tree_lab):
    with use_matplotlib_backend():
        figure = hv.render(plots.plot_tree(tree_lab.explorer), backend="matplotlib")
    scatter = max(
        figure.axes[0].collections[3:], key=lambda collection: len(collection.get_offsets())
    )
    assert (
        np.ma.count(scatter.get_offsets()[:, 0])
        == plots.build_tree_layout(tree_lab.explorer).sizes["halo"]
    )


def test_exported_csv_equals_the_run_history(tree_lab, tree_run):
    rows = pd.read_csv(io.BytesIO(render_plot(tree_lab.plots()["Loss curves"], "csv")))
    curve = rows[rows["series"] == "Training"]["Root-mean-square error (dex)"]
    assert (curve**2).tolist() == pytest.approx(
        tree_run.part("history")["train_loss"][0, :, 0].values
    )


def test_widgets_and_the_model_are_linked_and_an_invalid_entry_changes_nothing(tree_lab):
    cut = find_widget(tree_lab.panel("Settings"), CUT_LABEL)
    cut.value = "1e7"
    assert tree_lab.model.min_halo_mass == 1e7
    tree_lab.model.min_halo_mass = 1e5
    assert cut.value == "1e5"
    cut.value = "heavy"
    assert (tree_lab.model.min_halo_mass, cut.value) == (1e5, "heavy")
    assert f"{CUT_LABEL} cannot be 'heavy'" in get_error_text(tree_lab)


def test_broken_fibers_are_formatted_as_ranges_that_round_trip():
    fibers, setting = [7, *range(101, 151), 3], galviz.FiberScheduler.param.broken_fibers
    assert setting.format_value(fibers) == "7,101-150,3"
    assert setting.parse_value(setting.format_value(fibers)) == fibers


def test_one_invalid_value_in_a_link_is_reported_and_the_others_apply(tree_lab):
    tree_lab.link.apply_query(
        {"epochs": "7", "width": "-1", "preset": "paper", "scheduler": "tcp://x", "forest": "x"}
    )
    assert tree_lab.model.get_changed_settings() == {"preset": "paper", "epochs": 7}
    assert all(
        word in get_error_text(tree_lab)
        for word in ("Width cannot be -1", "'scheduler'", "'forest'")
    )


def test_the_picker_clears_the_error_of_a_link_to_a_missing_file(tree_lab):
    picker = find_widget(tree_lab.panel("Settings"), "Merger trees")
    tree_lab.link.apply_query({"file": "absent.csv"})
    assert picker.value == "absent.csv"
    assert "'absent.csv' is not in the workspace" in str(tree_lab.source.error)
    picker.value = ""
    assert tree_lab.source.error is None


def test_a_smaller_forest_replaces_the_selection_before_the_link_is_written(tree_lab):
    links = []
    tree_lab.state.param.watch(lambda _: links.append(tree_lab.link.build_query()), "changed")
    tree_lab.explorer.halo = 7000
    tree_lab.model.forest = small = galviz.synthetic_forest(1)
    assert links[-1]["halo"] == str(small["uid"][0])


def test_trees_set_in_python_replace_the_file_in_the_picker(tree_lab, forest, tmp_path):
    picker = find_widget(tree_lab.panel("Settings"), "Merger trees")
    forest.save(tmp_path / "a.nc")
    tree_lab.source.open_file("a.nc")
    (tmp_path / "b.csv").write_text("id,desc_id,mass [Msun],z\n1,-1,1e9,0\n")
    tree_lab.model.forest = galviz.open_forest(tmp_path / "b.csv")
    assert (picker.value, picker.labels[0], len(tree_lab.input)) == ("", "b.csv", 1)
    assert "file" not in tree_lab.link.build_query()


def test_one_files_units_do_not_carry_over_to_the_next(tree_lab, tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("id,desc_id,mass,redshift\n1,-1,5,0\n")
    tree_lab.source.open_file("a.csv", mass_unit="1e10 Msun")
    tree_lab.source.open_file("b.csv")
    assert "mass_unit" in tree_lab.source.error.parameters
    assert tree_lab.model.forest.name == "a.csv"


def test_a_job_error_marks_its_widget_until_a_setting_changes(tree_lab):
    cut = find_widget(tree_lab.panel("Settings"), CUT_LABEL)
    alert = tree_lab.panel("Controls")[0][-1]
    tree_lab.state.task.error = galviz.InputError(
        "Lower `min_halo_mass`.", parameters=["min_halo_mass"]
    )
    assert cut.css_classes == ["invalid-field"] and f"Lower {CUT_LABEL}." in alert.object
    tree_lab.model.min_halo_mass = 1e6
    assert (tree_lab.state.task.error, cut.css_classes, alert.visible) == (None, [], False)


def test_a_lab_given_a_run_displays_it_with_its_settings(
    tree_run, plan_run, schedule_lab, tmp_path
):
    runs = [tree_run, galviz.open_run("tng50"), plan_run, schedule_lab.model.run]
    for run in runs:
        lab = LAB_TYPES[run.kind](run, workspace=tmp_path)
        lab.create_page()
        assert lab.model.run is run and lab.state.error is None
        name = "effort" if run.kind == "schedule" else "epochs"
        assert getattr(lab.model, name) == run.settings[name]


@pytest.mark.parametrize("lab_type", LAB_TYPES.values())
def test_a_lab_given_another_type_names_the_expected_one(lab_type, forest, tmp_path):
    with pytest.raises(galviz.InputError, match=r"expects a (Stellar|Fiber)\w+ .* got Forest"):
        lab_type(forest, workspace=tmp_path)


def test_the_equation_follows_the_architecture_and_the_operator(tree_lab):
    header = tree_lab.panel("Settings")[0]
    tree_lab.model.configure(architecture="history", operator="sage")
    assert ": mass-weighted mean over" in header.object
    tree_lab.model.architecture = "plain"
    assert ": mean over" in header.object
    tree_lab.model.operator = "gat"
    assert "<svg" not in header.object


def test_generated_code_gives_the_same_metrics(forest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forest.save(tmp_path / "it's.nc")
    trees, fibers = galviz.TreeLab(workspace=tmp_path), galviz.FiberLab(workspace=tmp_path)
    trees.link.apply_query(
        {
            "file": "it's.nc",
            "preset": "paper",
            "epochs": "3",
            "max_stellar_mass": "inf",
            "seed": "2",
        }
    )
    fibers.model.survey.configure(
        classes={"class": [MARKUP_TEXT, "b"], "exposures": [5, 3], "count": [999, 777]},
        fibers=30,
        fields=1,
    )
    fibers.model.epochs = 20
    for lab in (trees, fibers):
        namespace = {}
        exec(get_script(lab), namespace)
        zero_duration = {"train_seconds": 0}
        assert namespace["run"].metrics | zero_duration == lab.model.fit().metrics | zero_duration
    assert trees.model.run.input["fingerprint"] == forest.fingerprint

    linked_lab = galviz.FiberLab(workspace=tmp_path)
    linked_lab.link.apply_query(
        {name: value for name, value in fibers.link.build_query().items() if name != "lab"}
    )
    assert get_script(linked_lab) == get_script(fibers)
    assert "<img src=x" not in render_report(fibers.model.run)
