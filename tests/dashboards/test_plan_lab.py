import numpy as np
import pandas as pd
import panel as pn
import pytest
from bokeh.models import GlyphRenderer, PanTool, Plot, Slider

import galviz
from galviz.dashboards.components.figure import render_figure
from galviz.dashboards.components.player import create_player
from galviz.dashboards.planning.alpha import AlphaPlayer, prepare_animation
from galviz.dashboards.planning.frames import PlanAnimation
from galviz.plots.planning import list_training_plots, plot_time_fractions
from tests.dashboard_actions import get_error_text, open_link
from tests.fibers.planning.surveys import build_survey
from tests.fibers.planning.test_migrations import FORMAT_1_PATH


@pytest.fixture
def lab(tmp_path):
    planner = galviz.FiberPlanner(build_survey([2, 3], [90, 50], 7, 20), rounds=10)
    return galviz.FiberLab(planner, workspace=tmp_path)


def get_text(view):
    return " ".join(pane.object or "" for pane in view.select(pn.pane.HTML))


def test_the_lab_has_seven_tabs_and_an_introduction(lab):
    assert len(lab.panels) == 7
    assert "soft floor" in get_text(lab.panel("Settings"))
    controls = lab.panel("Controls")
    assert controls.select(pn.widgets.Button)[0].label == "Train"
    lab.model.method = "exact"
    assert controls.select(pn.widgets.Button)[0].label == "Compute plan"


def test_the_alpha_lab_shows_the_score_of_the_pretrained_method(lab):
    view = lab.panel("α lab")
    lab.survey.classes = {
        "class": ["a", "b"],
        "exposures": [2, 3],
        "count": [90, 99],
        "goal": [1, 0.5],
    }
    planner = galviz.FiberPlanner(lab.model.survey, method="pretrained", rounds=lab.model.rounds)
    network_score = planner.fit().metrics["network_completion"]
    assert f"minimum completion over goal {network_score:.2%}" in get_text(view)


def test_a_survey_too_large_to_preview_raises_input_error():
    with pytest.raises(galviz.InputError, match="too large to plan at each edit"):
        prepare_animation(galviz.FiberPlanner(galviz.Survey(fibers=100_000)))


def test_every_glyph_of_a_player_is_within_its_axis_limits(plan_run):
    """Bokeh clips glyphs to the axes, unless they are overlays."""
    layout = AlphaPlayer(PlanAnimation.from_run(plan_run)).layout
    assert not list(layout.select({"type": PanTool}))
    for build_plot in PlanAnimation.from_run(plan_run).list_plots().values():
        limits = (plot := build_plot()).opts.get("plot").kwargs
        for name, values in (column for layer in plot for column in layer.data.items()):
            if name[0] in "xy":
                low, high = limits[f"{name[0]}lim"]
                assert low <= values.min() <= values.max() <= high
    assert len(list(layout.select({"type": Plot}))) == 8
    zoomable_player = create_player(
        [render_figure(plot_time_fractions(np.eye(2), ["a", "b"]))], ["one", "two"]
    )
    assert {renderer.level for renderer in zoomable_player.select({"type": GlyphRenderer})} == {
        "glyph"
    }


@pytest.mark.parametrize(
    "change",
    [
        lambda lab: lab.survey.configure(fibers=21),
        lambda lab: lab.what_if.query.configure(reach=0.5),
        lambda lab: lab.what_if.query.configure(vary="fibers"),
    ],
)
def test_what_if_clears_its_result_when_the_query_changes(lab, change):
    lab.what_if.result = "an answer"
    change(lab)
    assert lab.what_if.result is None


def test_the_picker_tracks_the_table_and_a_run_records_no_server_path(lab, tmp_path):
    (tmp_path / "mine.csv").write_text("class,exposures,count\na,2,5\n")
    lab.source.select_file("mine.csv")
    lab.survey.fibers = 3
    assert (lab.source.file, lab.survey.build_record()["opened"]) == (
        "mine.csv",
        {"source": "mine.csv"},
    )
    lab.source.select_file("")
    assert lab.survey.classes["count"].tolist() == [90, 50]
    lab.source.select_file("missing.csv")
    lab.state.task.play()
    assert str(lab.state.task.error) == "missing.csv did not open."
    lab.survey.classes = None
    assert (lab.source.file, lab.source.default_input_label) == ("", "PFS classes")
    assert not lab.state.blocking_reason


def test_a_saved_network_is_selected_linked_copied_and_restored(
    lab, plan_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/mine.nc").write_bytes(plan_run.to_bytes())
    (tmp_path / "runs/old.nc").write_bytes(FORMAT_1_PATH.read_bytes())
    lab.model.method = "pretrained"
    lab.model.fit()
    select = next(
        s for s in lab.panel("Settings").select(pn.widgets.Select) if s.label == "Network"
    )
    select.value = "old"
    assert "contains no network" in get_error_text(lab) and select.value == ""
    select.value = "mine"
    assert lab.model.run is None  # it was the shipped network's
    namespace = {}
    exec("\n".join(lab.generate_code()), namespace)
    assert namespace["run"].input["weights"] == plan_run.weights_digest

    linked_lab, restored_lab = (galviz.FiberLab(workspace=tmp_path) for _ in range(2))
    linked_lab.link.apply_query(
        {name: value for name, value in lab.link.build_query().items() if name != "lab"}
    )
    assert linked_lab.generate_code() == lab.generate_code()
    restored_lab.link.restore_run(namespace["run"])
    assert restored_lab.state.current_run is namespace["run"]
    assert restored_lab.model.weights.weights_digest == plan_run.weights_digest
    lab.model.method = "exact"
    assert lab.model.weights is None


def test_a_plan_of_format_1_shows_in_the_lab(lab):
    lab.link.restore_run(run := galviz.open_run(FORMAT_1_PATH))
    assert lab.state.current_run is run
    assert f"{run.metrics['network_completion']:.2%}" in get_text(lab.panel("α lab"))
    assert list(PlanAnimation.from_run(run).frames) == ["α", "Training"]
    assert "Final plan" in get_text(lab.panel("Plan"))


def test_a_link_reruns_its_what_if_query(lab, tmp_path):
    lab.what_if.query.configure(vary="fibers", reach=0.8)
    assert "reach" not in lab.link.build_query()
    lab.what_if.result = "an answer"
    query, linked_lab, requests = lab.link.build_query(), galviz.FiberLab(workspace=tmp_path), []
    linked_lab.what_if.task.play = lambda: requests.append(linked_lab.what_if._prepare_job()[1])
    linked_lab.link.apply_query({name: text for name, text in query.items() if name != "lab"})
    assert (requests, get_error_text(linked_lab)) == ([("fibers", 0.8)], "")


@pytest.mark.parametrize(
    ("query", "method", "epochs"),
    [
        ({}, "lagrangian", 500),
        ({"tab": "Plan"}, "lagrangian", 500),
        ({"fibers": "20"}, "network", 400),
        ({"epochs": "500"}, "network", 500),
        ({"method": "lagrangian", "epochs": "400"}, "lagrangian", 400),
    ],
)
def test_a_link_and_the_exported_code_keep_the_method(tmp_path, query, method, epochs):
    lab, linked_lab = (galviz.FiberLab(workspace=tmp_path) for _ in range(2))
    lab.link.apply_query(query)
    expected = galviz.FiberPlanner(method=method, epochs=epochs).settings()
    assert (lab.model.settings(), lab.model.epochs) == (expected, epochs)
    linked_lab.link.apply_query({k: v for k, v in lab.link.build_query().items() if k != "lab"})
    assert linked_lab.model.settings() == expected
    namespace = {}
    exec("\n".join(lab.generate_code()[:-2]), namespace)
    assert namespace["model"].settings() == expected


def test_restore_keeps_the_method_of_the_run(plan_run, tmp_path):
    assert galviz.FiberLab(plan_run, workspace=tmp_path).model.settings() == plan_run.settings


def test_a_lagrangian_training_is_plotted_live_and_saved(lab, tmp_path):
    lab.model.configure(method="lagrangian", epochs=6)
    live = next(state.live for state in lab.model.steps() if state.live)
    plots = {name: build_plot() for name, build_plot in list_training_plots(live).items()}
    *terms, total = plots["Loss"]
    assert [term.label for term in terms] == ["completion", "overtime", "overshoot"]
    assert sum(term.data["y"] for term in terms) == pytest.approx(total.data["y"])

    run = lab.model.fit()
    assert "lagrangian method" in get_text(lab.panel("α lab"))
    assert "Method: lagrangian" in get_text(lab.panel("Plan"))
    assert list(PlanAnimation.from_run(run).frames) == ["α", "Training"]
    assert "Loss by term" in lab.render_report(run)
    for name in ("Graph", "Loss"):
        galviz.save_plot(lab, name, path := tmp_path / f"{name}.svg")
        assert ("Graph of" if name == "Graph" else "overtime") in path.read_text()
    galviz.save_plot(run, "Graph of the plan", path := tmp_path / "graph.csv")
    times = run.part("plan")["galaxies"].values * run.problem.class_exposures
    assert pd.read_csv(path)["exposures"].sum() == times.sum()


def test_the_alpha_sweep_tab_plays_six_trained_plans(tmp_path, monkeypatch):
    def map_in_process(function, model, trials, *_):
        yield {index: function(model, trial) for index, trial in trials.items()}

    # test_lagrangian.py runs the sweep on Dask.
    monkeypatch.setattr("galviz.execution.dask_cluster.map_trials", map_in_process)
    survey = galviz.Survey(fibers=200, fields=100)
    lab = galviz.FiberLab(galviz.FiberPlanner(survey, epochs=80), workspace=tmp_path)
    view = lab.panel("α sweep")
    create_steps, _ = lab.alpha_sweep._prepare_job()
    lab.alpha_sweep._store_result(list(create_steps())[-1].run)

    (player,) = view.select(pn.pane.Bokeh)
    assert player.object.select_one({"type": Slider}).end == 5
    galviz.save_plot(lab, "Minimum completion against α", tmp_path / "sweep.csv")
    assert "floored" in (tmp_path / "sweep.csv").read_text()
    result = lab.alpha_sweep.result
    soft, floored = (result[f"{name}_completion"].min("class") for name in ("soft", "whole"))
    assert soft[0] - floored[0] > 0.1 > soft[-1] - floored[-1]
    assert floored[-1] > floored[0] + 0.05

    lab.survey.fibers += 1
    linked_sweep = open_link(lab).alpha_sweep
    assert linked_sweep.result["whole_completion"].equals(result["whole_completion"])
    assert linked_sweep._problem.fibers == lab.survey.fibers - 1
    assert linked_sweep.__panel__().select(pn.pane.Bokeh)
