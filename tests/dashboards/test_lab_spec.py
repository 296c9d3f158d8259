"""A job uses the values that the page shows, and a shared page is the page that was sent."""

import panel as pn
import pytest

import galviz
from galviz.core.progress import FinishEarly
from galviz.dashboards.components import task as task_module
from galviz.dashboards.components.sweep_panel import SweepPanel
from galviz.dashboards.runs_page import RunsPage
from galviz.execution import dask_cluster
from galviz.io.workspace import Workspace
from tests.dashboard_actions import (
    execute_code,
    find_field,
    get_code,
    get_error_text,
    open_link,
    run_task,
)

TREES_CSV = "id,desc_id,z,mass [Msun]\n1,-1,0,1e12\n2,1,1,5e11\n"
TREE_SETTINGS = {"epochs": 1, "ensemble": 1, "width": 4, "folds": 1, "augment": False}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path)


@pytest.fixture
def schedule_lab(workspace):
    for seed, name in enumerate(("field.csv", "other.csv")):
        galviz.synthetic_targets(60, seed, width=0.2, height=0.2).save(name)
    scheduler = galviz.FiberScheduler(galviz.synthetic_targets(1), effort=0.02, exposures=12)
    lab = galviz.ScheduleLab(scheduler, workspace=workspace)
    lab.source.select_file("field.csv")
    return lab


@pytest.fixture
def fiber_lab(workspace):
    planner = galviz.FiberPlanner(galviz.Survey(fibers=20, fields=2000), method="exact")
    return galviz.FiberLab(planner, workspace=workspace)


@pytest.fixture
def local_trials(monkeypatch):
    """Run a sweep's trials in this process, one in each step. Return those that have run."""
    completed_trials = []

    def map_trials(function, model, trials, *_):
        for index, trial in trials.items():
            completed_trials.append(trial)
            yield {index: function(model, trial)}

    monkeypatch.setattr(dask_cluster, "map_trials", map_trials)
    return completed_trials


def test_an_invalid_entry_stays_marked_and_blocks_every_job(schedule_lab):
    lab, sidebar = schedule_lab, schedule_lab.panel("Settings")
    first_run = run_task(lab.state.task)
    field = find_field(sidebar, "broken_fibers")
    field.value = "101 until 150"
    find_field(sidebar, "overhead_seconds").value = "200"
    assert (field.value, field.css_classes) == ("101 until 150", ["invalid"])
    assert "cannot be '101 until 150'" in get_error_text(lab)
    for task in (lab.state.task, lab.program.task, SweepPanel(lab.state, {"seed": "1"}).task):
        with pytest.raises(galviz.InputError, match="invalid entry in Broken fibers"):
            task._prepare_job()
    lab.replan(5)
    assert lab.model.run is first_run and not lab.source.options.observed

    field.value = "1 to 1200"
    assert (field.css_classes, get_error_text(lab)) == ([], "")
    assert run_task(lab.state.task).table()["fiber"].min() > 1200


def test_an_invalid_entry_ends_when_it_is_discarded_or_the_setting_changes(fiber_lab):
    field = find_field(fiber_lab.panel("Settings"), "fibers")
    field.value = "many"
    fiber_lab.state.discard_invalid_entries()
    assert (field.value, get_error_text(fiber_lab)) == ("20", "")
    field.value = ""
    fiber_lab.survey.fibers = 30
    assert (field.value, get_error_text(fiber_lab)) == ("30", "")


def test_what_if_does_not_run_with_an_invalid_class_cell(fiber_lab):
    fiber_lab.snapshot.draft_error = "count is 'x'"
    with pytest.raises(galviz.InputError, match="invalid cell"):
        fiber_lab.what_if.task._prepare_job()


def test_a_typed_pointing_is_cleared_with_its_target_list(schedule_lab):
    schedule_lab.model.pointing = (150.1, 2, 0)
    schedule_lab.source.options.exposure_seconds = 450
    assert open_link(schedule_lab).model.pointing == [[150.1, 2, 0]]
    schedule_lab.source.select_file("other.csv")
    assert schedule_lab.model.pointing == []


def test_a_program_is_current_whatever_the_exposures(schedule_lab):
    schedule_lab.program.template.exposures = 14
    run = run_task(schedule_lab.program.task)
    assert (schedule_lab.state.current_run, schedule_lab.state.stale_warning) == (run, "")
    assert schedule_lab.model.exposures == 12


def test_a_program_on_a_table_of_pointings_is_shared_and_restored(schedule_lab, workspace):
    lab = schedule_lab
    (workspace.root / "mine.csv").write_text("ra,dec,pa,exposures\n150,2,0,3\n")
    lab.source.options.pointings = "mine.csv"
    lab.program.options.keep_pointings, lab.program.template.exposures = True, 14
    run = run_task(lab.program.task)
    restored_lab = galviz.ScheduleLab(galviz.open_run(f"runs/{run.name}.nc"), workspace=workspace)
    for other in (open_link(lab), restored_lab):
        assert other.model.pointing == lab.model.pointing and len(lab.model.pointing) > 1
        assert other.state.current_run.metrics == run.metrics
        assert get_code(other) == get_code(lab)
        assert (other.program.options.keep_pointings, other.program.template.exposures) == (
            True,
            14,
        )
    assert execute_code(other)["run"].table().equals(run.table())


def test_a_search_that_was_stopped_early_is_shared_as_such(schedule_lab, monkeypatch):
    class LocalJob:
        def __init__(self, pool, create_steps, save_run):
            self.steps, self.save_run = create_steps(), save_run

        def play(self):
            next(self.steps)

        def finish_early(self):
            run = [self.steps.send(FinishEarly()), *self.steps][-1].run
            self.save_run(run)
            schedule_lab.model.run = run

        def stop(self):
            self.steps.close()

    monkeypatch.setattr(task_module, "Job", LocalJob)
    monkeypatch.setattr(pn.state, "add_periodic_callback", lambda *_: pn.io.PeriodicCallback())
    task = schedule_lab.state.task
    for action in (task.play, task.finish_early, task.stop):
        action()
    run, linked_lab = schedule_lab.model.run, open_link(schedule_lab)
    assert "stopped early" in linked_lab.state.stale_warning
    assert "stopped early" in linked_lab.render_report(linked_lab.model.run)
    assert execute_code(linked_lab)["run"].metrics == run.metrics


def test_a_link_follows_its_run_and_never_shows_the_next_one_of_that_name(fiber_lab, workspace):
    run = run_task(fiber_lab.state.task)
    workspace.move_run(f"runs/{run.name}.nc", "runs", "best")
    query = fiber_lab.link.build_query()
    workspace.move_run("runs/best.nc", "runs", "old")
    fiber_lab.survey.fibers = 30
    workspace.move_run(f"runs/{run_task(fiber_lab.state.task).name}.nc", "runs", "best")
    assert open_link(fiber_lab, query).model.run.metrics == run.metrics
    workspace.move_run("runs/old.nc", "trash", "old")
    linked_lab = open_link(fiber_lab, query)
    assert linked_lab.model.run is None
    assert "is not in the workspace" in get_error_text(linked_lab)


def test_a_link_without_an_id_opens_its_run_by_name(fiber_lab):
    run = run_task(fiber_lab.state.task)
    linked_lab = open_link(fiber_lab, {"fibers": "20", "fields": "2000", "run": run.name})
    assert linked_lab.model.run.metrics == run.metrics


def test_the_previous_names_of_a_deleted_run_do_not_resolve(fiber_lab, workspace):
    run_task(fiber_lab.state.task).save("runs/first.nc")
    workspace.move_run("runs/first.nc", "runs", "best")
    workspace.move_run("runs/best.nc", "trash", "best")
    assert workspace.resolve_run_file("first") == "runs/first.nc"


def test_a_link_holds_the_pinned_run(fiber_lab):
    pinned_run = run_task(fiber_lab.state.task)
    fiber_lab.state.comparison.toggle_pin()
    fiber_lab.survey.fibers = 30
    run_task(fiber_lab.state.task)
    assert open_link(fiber_lab).state.comparison.reference.metrics == pinned_run.metrics


def test_restore_and_the_code_find_a_renamed_initial_run(workspace):
    galviz.synthetic_forest(3000).save("a.nc")
    lab = galviz.TreeLab(galviz.StellarMassModel(**TREE_SETTINGS), workspace=workspace)
    lab.source.select_file("a.nc")
    initial_run = run_task(lab.state.task)
    lab.initial_run_selector.selected_name = f"runs/{initial_run.name}"
    run = run_task(lab.state.task)
    workspace.move_run(f"runs/{initial_run.name}.nc", "runs", "base")
    assert "start_from=galviz.open_run('runs/base.nc')" in "".join(lab.generate_code())
    restored_lab = galviz.TreeLab(run, workspace=workspace)
    assert restored_lab.model.start_from.metrics == initial_run.metrics
    assert restored_lab.state.current_run is run
    assert open_link(lab).generate_code() == lab.generate_code()


def stop_sweep_after_two_trials(lab):
    panel = SweepPanel(lab.state, {"fibers": "5,10,15"})
    steps = panel._prepare_job()[0]()
    for _ in range(3):
        panel._show_results(next(steps).live["sweep"])
    steps.close()
    return panel


def test_a_stopped_sweep_resumes_after_its_best_trial_is_applied(fiber_lab, local_trials):
    panel = stop_sweep_after_two_trials(fiber_lab)
    panel._apply_best_trial()
    assert fiber_lab.survey.fibers == 10
    run_task(panel.task)
    assert [trial["fibers"] for trial in local_trials] == [5, 10, 15]


def test_a_saved_sweep_resumes_from_the_list(fiber_lab, workspace, local_trials):
    stop_sweep_after_two_trials(fiber_lab)
    panel = SweepPanel(galviz.FiberLab(workspace=workspace).state, {"epochs": "5"})
    view = panel.__panel__()
    panel.task.play = lambda: run_task(panel.task)
    [panel.saved_name] = workspace.list_sweeps()
    [button] = (button for button in view.select(pn.widgets.Button) if button.label == "Resume")
    assert button.visible and "another input" not in panel._format_summary(panel.results)
    panel._resume_saved_sweep()
    assert [trial["fibers"] for trial in local_trials] == [5, 10, 15]
    assert panel.results["done"].all() and not button.visible


def test_a_sweep_of_another_class_table_is_marked(fiber_lab, local_trials):
    panel = stop_sweep_after_two_trials(fiber_lab)
    fiber_lab.survey.classes = {"class": ["a"], "exposures": [2], "count": [99]}
    assert "another input" in panel._format_summary(panel.results)


def test_the_id_column_of_each_side_table_is_listed(workspace):
    tables = {"t.csv": TREES_CSV, "s.csv": "id,mstar [Msun]\n1,1e9\n", "j.csv": "key,spin\n1,0.1\n"}
    for name, text in tables.items():
        (workspace.root / name).write_text(text)
    lab = galviz.TreeLab(workspace=workspace)
    lab.source.open_file("t.csv", stellar_masses="s.csv", join="j.csv")
    assert lab.source.error
    select = find_field(lab.panel("File"), "side_id_column")
    assert "key" in select.values
    select.value = "key"
    assert lab.source.error is None and lab.input["spin"][0] == 0.1


def test_a_failed_side_table_does_not_replace_the_stored_options(workspace):
    tables = {"t.csv": TREES_CSV, "good.csv": "id,mstar [Msun]\n1,1e9\n", "bad.csv": "a,b\n7,8\n"}
    for name, text in tables.items():
        (workspace.root / name).write_text(text)
    for table in ("good.csv", "bad.csv", None):
        lab = galviz.TreeLab(workspace=workspace)
        lab.source.select_file("t.csv")
        if table:
            lab.source.options.stellar_masses = table
    assert (lab.source.options.stellar_masses, lab.source.error) == ("good.csv", None)


def test_a_report_on_a_deleted_run_says_why(fiber_lab, workspace):
    run, page = run_task(fiber_lab.state.task), RunsPage(workspace, print)
    report_button = page.create_page().select(pn.widgets.FileDownload)[0]
    page.refresh()
    page.selected_names = [run.name]
    workspace.move_run(f"runs/{run.name}.nc", "trash", run.name)
    with pytest.raises(galviz.InputError):
        report_button.callback()
    assert "has been deleted" in str(page.error)


@pytest.mark.parametrize("lab_type", [galviz.TreeLab, galviz.ScheduleLab])
def test_no_reader_option_has_the_link_parameter_of_a_setting(lab_type, workspace):
    lab = lab_type(workspace=workspace)
    assert not {*lab.model.get_setting_names()} & {*lab.source.options.get_setting_names()}
