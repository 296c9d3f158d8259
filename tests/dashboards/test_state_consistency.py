"""A lab's link, code, results and warnings stay consistent after any sequence of actions."""

import shutil
from functools import cache

import panel as pn
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import galviz
from galviz.dashboards.components.sweep_panel import SweepPanel
from galviz.dashboards.components.task import TaskMode
from galviz.dashboards.html_report import describe_input
from galviz.dashboards.registry import render_report
from galviz.dashboards.runs_page import RunsPage
from galviz.execution.sweep import _run_trial
from galviz.io.workspace import Workspace
from tests.dashboard_actions import get_error_text
from tests.paths import ROOT

SMALL_MODEL_SETTINGS = {"epochs": 1, "ensemble": 1, "width": 4, "folds": 1}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")
    for seed, name in enumerate(("a.nc", "b.nc")):
        galviz.synthetic_forest(4000, seed).save(directory / name)
    (directory / "bad.csv").write_text("id,desc_id,mass,z\n1,-1,5,0\n")
    return directory


@cache
def train_model(directory, file, seed):
    forest = galviz.open_forest(directory / file)
    forest.opened = {"source": file}
    return galviz.StellarMassModel(forest=forest, seed=seed, **SMALL_MODEL_SETTINGS).fit()


@cache
def serialize_run(run):
    return run.to_bytes()


def create_tree_lab(directory, file="a.nc"):
    lab = galviz.TreeLab(galviz.StellarMassModel(**SMALL_MODEL_SETTINGS), workspace=directory)
    lab.source.select_file(file)
    return lab


@pytest.fixture
def workspace_directory(input_directory, tmp_path):
    return shutil.copytree(input_directory, tmp_path / "workspace")


def test_a_lab_is_consistent_after_any_actions(input_directory, workspace_directory):
    class LabSession(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.lab, self.saved_runs = create_tree_lab(workspace_directory), []
            self.selected_file = self.open_file = "a.nc"
            self.seed, self.run_input = 0, None

        @rule(file=st.sampled_from(["a.nc", "b.nc", "bad.csv"]))
        def select_file(self, file):
            self.lab.source.select_file(file)
            self.selected_file, self.open_file = file, self.open_file if file == "bad.csv" else file

        @rule(seed=st.integers(0, 1))
        def change_a_setting(self, seed):
            self.lab.model.seed = self.seed = seed

        @rule()
        def train_run(self):
            if self.selected_file == "bad.csv":
                self.lab.state.task.play()
                assert self.lab.state.task.error.args == ("bad.csv did not open.",)
                return
            trained_run = train_model(input_directory, self.open_file, self.seed)
            run = type(trained_run)(trained_run.data, f"run-{len(self.saved_runs)}")
            (
                self.lab.state.files.workspace.ensure_directory("runs") / f"{run.name}.nc"
            ).write_bytes(serialize_run(trained_run))
            self.lab.model.run, self.run_input = run, (self.open_file, self.seed)
            self.saved_runs.append((run, self.run_input))

        @rule(index=st.integers(0, 9))
        def restore_run(self, index):
            if self.saved_runs:
                run, self.run_input = self.saved_runs[index % len(self.saved_runs)]
                self.lab.link.restore_run(run)
                self.selected_file, self.seed = self.run_input
                self.open_file = self.selected_file

        @invariant()
        def check_consistency(self):
            state, is_current = self.lab.state, self.run_input == (self.open_file, self.seed)
            assert (state.current_run is not None) == is_current
            assert ("earlier run" in state.stale_warning) == (
                self.run_input is not None and not is_current
            )
            assert ("did not open" in state.stale_warning) == (self.selected_file == "bad.csv")
            assert self.lab.link.build_query()["file"] == self.selected_file
            assert f"open_forest('{self.open_file}')" in "".join(self.lab.generate_code())
            assert ("seed=1" in "".join(self.lab.generate_code())) == (self.seed == 1)
            has_predictions = self.run_input is not None and self.run_input[0] == self.open_file
            assert (self.lab.explorer.predictions is not None) == has_predictions

        def teardown(self):
            if self.selected_file != "bad.csv":
                other = galviz.TreeLab(workspace=workspace_directory)
                other.link.apply_query(
                    {
                        name: value
                        for name, value in self.lab.link.build_query().items()
                        if name != "lab"
                    }
                )
                assert (other.link.build_query(), other.generate_code()) == (
                    self.lab.link.build_query(),
                    self.lab.generate_code(),
                )
                assert (other.state.stale_warning, get_error_text(other)) == (
                    self.lab.state.stale_warning,
                    "",
                )

    run_state_machine_as_test(
        LabSession, settings=settings(max_examples=15, stateful_step_count=12)
    )


def test_a_restored_run_is_not_paired_with_a_file_that_has_changed(
    input_directory, workspace_directory
):
    shutil.copy(workspace_directory / "b.nc", workspace_directory / "a.nc")
    lab = create_tree_lab(workspace_directory, "b.nc")
    lab.link.restore_run(train_model(input_directory, "a.nc", 0))
    assert (lab.state.current_run, lab.explorer.predictions) == (None, None)
    assert (
        "training results are from an earlier run, on another version of" in lab.state.stale_warning
    )


def test_restore_is_refused_while_a_job_runs(input_directory, workspace_directory):
    lab = create_tree_lab(workspace_directory)
    lab.state.task.mode = TaskMode.PAUSED
    with pytest.raises(galviz.InputError, match="is running"):
        lab.link.restore_run(train_model(input_directory, "a.nc", 1))
    assert (lab.model.run, lab.model.seed) == (None, 0)


def test_a_sweep_does_not_start_after_the_input_failed_to_open(workspace_directory):
    sweep = SweepPanel(create_tree_lab(workspace_directory, "bad.csv").state, {"width": "4,8"})
    sweep.task.play()
    assert (sweep.task.mode, str(sweep.task.error)) == (TaskMode.IDLE, "bad.csv did not open.")


def test_the_warning_of_a_failed_input_refers_to_the_form_once_it_is_closed(workspace_directory):
    lab = create_tree_lab(workspace_directory, "bad.csv")
    assert "For the cause" not in lab.state.stale_warning
    lab.source.is_editing = False
    assert "For the cause, press 'Columns, units and side tables'." in lab.state.stale_warning


def test_the_best_trial_reproduces_under_a_preset_and_its_sweep_is_saved_and_resumes(
    workspace_directory,
):
    lab = create_tree_lab(workspace_directory)
    lab.model.configure(preset="paper", epochs=2, folds=1)
    panel = SweepPanel(lab.state, {"width": "4,6"})
    steps, identity = panel._prepare_job()
    panel.results = data = list(steps())[-1].run
    panel._apply_best_trial()
    assert lab.model.fit().metrics["scatter"] == data["scatter"][data.attrs["best_trial"]]
    assert panel._prepare_job()[1] == identity

    linked_lab = create_tree_lab(workspace_directory)
    linked_lab.link.apply_query(lab.link.build_query())
    assert SweepPanel(linked_lab.state, {"width": "4"}).results["scatter"].equals(data["scatter"])
    linked_lab.link.apply_query({"saved_sweep": "deleted"})
    assert "The sweep 'deleted' is not in the workspace" in get_error_text(linked_lab)

    reopened = SweepPanel(create_tree_lab(workspace_directory).state, {"width": "4"})
    view = reopened.__panel__()
    reopened.saved_name = list(reopened._list_saved_sweeps().values())[1]
    assert reopened.results["scatter"].equals(data["scatter"])
    assert not next(
        button for button in view.select(pn.widgets.Button) if "best" in button.label
    ).disabled
    reopened._prepare_job()  # a sweep that is cancelled before it shows anything
    assert reopened._format_summary(reopened.results).startswith("The saved sweep")


def test_the_best_trial_of_an_earlier_format_is_applied_without_augmentation(workspace_directory):
    lab = create_tree_lab(workspace_directory)
    panel = SweepPanel(lab.state, {"width": "4"})
    panel.results = galviz.open_sweep(ROOT / "tests/fixtures/sweep-2-trees.nc")
    assert lab.model.augment
    panel._apply_best_trial()
    assert (lab.model.augment, get_error_text(lab)) == (False, "")


def test_the_sweep_summary_reports_a_changed_survey(tmp_path):
    lab = galviz.FiberLab(galviz.FiberPlanner(method="exact"), workspace=tmp_path)
    panel = SweepPanel(lab.state, {"fibers": "20,30"})
    job = galviz.Sweep(lab.model, {"fibers": [20]})
    sweep = job._build_dataset(
        {0: job._build_trial_row(_run_trial(lab.model, job.trials[0]))}
    )  # with no cluster
    assert "other settings" not in panel._format_summary(sweep)
    lab.model.survey.fields = 3
    assert "other settings" in panel._format_summary(sweep)


def test_a_report_states_the_survey_that_was_planned():
    run = galviz.FiberPlanner(galviz.Survey(fibers=300, fields=70), method="exact").fit()
    fields = describe_input(run)
    assert (fields["fibers"], fields["exposures"], fields["fields"]) == ("300", "42", "70")
    assert fields["classes: count"].startswith("68200, 69300")
    assert fields["classes: count"] in render_report(run)


def test_comparing_runs_on_different_halos_shows_a_warning(input_directory, workspace_directory):
    workspace = Workspace(workspace_directory)
    for name, file in (("one", "a.nc"), ("same", "a.nc"), ("other", "b.nc")):
        train_model(input_directory, file, 0).save(
            workspace.ensure_directory("runs") / f"{name}.nc"
        )
    page = RunsPage(workspace, print)
    page.refresh()
    for names, has_warning in ((["one", "same"], False), (["one", "other"], True)):
        assert ("different samples" in page._create_comparison(names)[-1][0].object) == has_warning


def test_a_corrupt_run_is_reported_and_a_second_rename_moves_nothing(plan_run, tmp_path):
    runs = Workspace(tmp_path).ensure_directory("runs")
    for name in ("mine", "theirs"):
        (runs / f"{name}.nc").write_bytes(plan_run.to_bytes())
    (runs / "cut.nc").write_bytes(plan_run.to_bytes()[:999])
    page = RunsPage(Workspace(tmp_path), print)
    page.refresh()
    assert str(page.error).startswith("Skipped the run 'cut': cut.nc")
    page.selected_names = ["mine"]
    for name in ("best", "better"):
        page._move_selected("runs", name)
    assert {path.stem for path in runs.iterdir()} == {"best", "theirs", "cut"}
