import json

import holoviews as hv
import numpy as np
import panel as pn
import pytest

import galviz
from galviz.dashboards.components.task import TaskMode


def copy_run(run, input_changes=None, **settings):
    data = run.data.copy()
    data.attrs |= {
        "settings": json.dumps(run.settings | settings),
        "input": json.dumps(run.input | (input_changes or {})),
    }
    return type(run)(data)


def get_scores(run):
    return run.scores().iloc[:, 0]


@pytest.fixture
def lab(forest, tree_run, tmp_path):
    return galviz.TreeLab(galviz.StellarMassModel(forest=forest, run=tree_run), workspace=tmp_path)


def test_training_tab_keeps_the_previous_curve_scores_and_changed_settings(lab, tree_run):
    tab = lab.panel("Training")
    assert lab.state.comparison.reference is None
    lab.model.run = copy_run(tree_run, epochs=77)

    table = lab.state.comparison.build_table(get_scores)
    assert table["Epochs"].to_dict() == {"This run": "77", "Previous run": "15"}
    assert "Seed" not in table and "Input" not in table
    (pane,) = (pane for pane in tab.select(pn.pane.HTML) if "comparison" in pane.css_classes)
    assert "Previous run" in pane.object and f"{tree_run.metrics['scatter']:.3f}" in pane.object
    assert "different samples" not in pane.object
    loss_plot = tab.select(pn.pane.HoloViews)[0].object[()]
    (curve,) = (layer for layer in loss_plot.traverse(specs=[hv.Curve]) if "run" in layer.label)
    expected = np.sqrt(tree_run.part("history")["watch_loss"].isel(fold=-1, property=0))
    np.testing.assert_allclose(curve["y"], expected.dropna("epoch"))


def test_running_job_is_compared_with_the_latest_run(lab, tree_run):
    lab.state.task.mode = TaskMode.PAUSED
    assert lab.state.comparison.reference is tree_run
    assert list(lab.state.comparison.build_table(get_scores).index) == ["Previous run"]


def test_pinned_run_stays_the_reference_until_it_is_unpinned(lab, tree_run):
    comparison = lab.state.comparison
    comparison.toggle_pin()
    assert comparison.reference is None
    lab.model.run = second = copy_run(tree_run, epochs=2)
    lab.model.run = copy_run(tree_run, epochs=3)
    assert (comparison.reference, comparison.reference_label) == (tree_run, "Pinned run")
    comparison.toggle_pin()
    assert (comparison.reference, comparison.reference_label) == (second, "Previous run")


def test_reopened_run_is_not_compared_with_itself(lab, tree_run, tmp_path):
    (tmp_path / "run.nc").write_bytes(tree_run.to_bytes())
    lab.state.comparison.pinned = galviz.open_run(tmp_path / "run.nc")
    assert lab.state.comparison.reference is None


def test_runs_on_different_inputs_are_marked_incomparable(lab, tree_run):
    lab.model.run = copy_run(tree_run, {"name": "<b>.csv", "fingerprint": "other"})
    (pane,) = lab.state.comparison.create_view(get_scores).select(pn.pane.HTML)
    assert "different samples" in pane.object and "&lt;b&gt;.csv" in pane.object
