"""The schedule lab, driven without a browser."""

import numpy as np
import panel as pn
import pytest

import galviz
from galviz.dashboards.components.task import TaskMode
from galviz.dashboards.scheduling.sky import ClickAction
from galviz.plots import sky
from galviz.plots.export import tabulate_plot
from tests.dashboard_actions import get_error_text, run_task


@pytest.fixture
def lab(tmp_path):
    galviz.synthetic_targets(300, width=0.3, height=0.3).save(tmp_path / "field.csv")
    lab = galviz.ScheduleLab(
        galviz.FiberScheduler(galviz.synthetic_targets(1), effort=0.02), workspace=tmp_path
    )
    lab.source.select_file("field.csv")
    lab.model.pointing = (150.7, 2, 0)
    lab.__panel__()
    lab.state.task.play = lab.model.fit  # runs the job in this process
    return lab


def count_points_by_series(lab):
    return tabulate_plot(lab.sky.plot_targets())["series"].value_counts()


def test_the_lab_opens_with_a_forecast_and_an_introduction(lab):
    assert (
        lab.sky.forecaster.message.startswith("Forecast: ")
        and count_points_by_series(lab)["Completed"] > 20
    )
    assert (
        lab.start_label == "Schedule"
        and lab.introduction
        and lab.equation
        and list(lab.panels)[4:6] == ["Nights", "Proposal"]
    )
    assert [tool.label for tool in lab.create_toolbar_widgets()] == ["Schedule (CSV)"]
    default_columns = lab.input_kind.detect_columns(lab.state.files.workspace.root / "field.csv")[1]
    assert default_columns["ra_column"] == "ra"


def test_moving_a_pointing_discards_the_previous_target_statuses(lab):
    lab.model.fit()
    lab.sky.handle_tap(-0.1, 0)
    assert (
        "beyond the reach" in lab.sky.explain_target()
        and count_points_by_series(lab)["Out of reach"] > 100
    )
    lab.sky.click_action = ClickAction.MOVE
    lab.sky.handle_tap(-0.1, 0)
    lab.sky.click_action = ClickAction.EXPLAIN
    assert (
        "Press Schedule" in lab.sky.explain_target()
        and count_points_by_series(lab)["Out of reach"] < 60
    )


def test_pointings_are_added_moved_and_deleted_on_the_sky(lab):
    for action, east in (("ADD", -0.3), ("MOVE", -0.2), ("DELETE", 0.6), ("DELETE", 0)):
        lab.sky.click_action = ClickAction[action]
        lab.sky.handle_tap(east, 0)
    assert lab.model.pointing == [pytest.approx([149.8, 2, 0], abs=0.02)]
    assert "last pointing cannot be deleted" in get_error_text(lab)


def test_a_replan_rejects_too_many_exposures_and_can_be_undone(lab):
    lab.model.configure(exposures=2, pointing=(150, 2, 0))
    lab.model.fit()
    lab.replan(7)
    assert "has 2 exposures" in get_error_text(lab) and not lab.source.options.observed
    lab.model.exposures = 12
    first_run = lab.model.fit()
    lab.model.broken_fibers = [int(first_run.table()["fiber"].iloc[-1])]
    lab.replan(5)
    rows = lab.state.current_run.table()
    assert (rows["observed"].fillna(False) == (rows["exposure"] <= 5)).all()
    lab.undo_replan()
    assert (
        lab.state.current_run is first_run
        and not lab.source.options.observed
        and not lab.replanner.records
    )


def test_a_chosen_program_becomes_the_labs_pointings_run_and_code(lab):
    lab.program.template.configure(exposures=14, position_angle=10)
    run = run_task(lab.program.task)
    assert lab.state.current_run is run and {row[2] for row in lab.model.pointing} == {10}
    assert (
        "ProgramPlanner(targets=targets" in lab.generate_code()[-3]
        and "exposures=14" in lab.generate_code()[-3]
    )
    lab.program.options.keep_pointings = True
    assert lab.program.build_planner().pointing == lab.model.pointing


def test_a_large_list_is_a_density_map_until_zoomed(lab, monkeypatch):
    monkeypatch.setattr(sky, "MAX_POINTS", 100)
    sky_map, corners = lab.sky.sky_map, np.array([[0.1, 0.1j, -0.1]])
    cells = sky.plot_sky(sky_map, np.array([[150, 2, 0]]), corners).get(0).dframe()
    area = (cells["x1"] - cells["x"]) * (cells["y1"] - cells["y"])
    assert (cells["value"] * area).sum() == pytest.approx(300)
    zoomed = tabulate_plot(
        sky.plot_sky(sky_map, np.array([[150, 2, 0]]), corners, viewport=(0, 0.1, 0, 0.1))
    )
    east, north = sky_map.offsets.real, sky_map.offsets.imag
    is_inside = (abs(east - 0.05) <= 0.05) & (abs(north - 0.05) <= 0.05)
    assert (zoomed["series"] == "Galaxies").sum() == is_inside.sum() > 0


def select_other_targets(lab):
    root = lab.state.files.workspace.root
    galviz.synthetic_targets(50, 1, width=0.3, height=0.3).save(root / "other.csv")
    lab.source.select_file("other.csv")


def test_new_targets_clear_typed_and_planned_pointings(lab):
    select_other_targets(lab)
    assert lab.model.pointing == []
    lab.program.template.exposures = 14
    run_task(lab.program.task)
    lab.source.select_file("other.csv")
    assert lab.state.current_run
    lab.source.select_file("field.csv")
    assert (lab.model.pointing, lab.model.whole_list) == ([], False)


def test_a_second_click_replans_once_and_new_targets_clear_the_undo_stack(lab):
    lab.model.configure(exposures=12, pointing=(150, 2, 0))
    lab.model.fit()
    lab.state.task.play = lambda: setattr(lab.state.task, "mode", TaskMode.PLAYING)
    for _ in range(2):
        lab.replan(5)
    assert (len(lab.replanner.records), get_error_text(lab)) == (1, "")
    select_other_targets(lab)
    assert not lab.replanner.records


def test_a_list_from_python_is_replanned_with_its_ranks_and_exposure_time(lab):
    table = lab.input.table().assign(mag=np.arange(300.0))
    lab.model.targets = galviz.open_targets(table, rank_column="mag", exposure_seconds=450)
    lab.model.configure(exposures=12, pointing=(150, 2, 0))
    lab.model.fit()
    lab.replan(5)
    rows = lab.state.current_run.table()
    assert set(rows["exptime"]) == {450} and "mag" in rows and lab.input["rank"][7] == 7


def test_scheduling_and_choosing_pointings_are_mutually_exclusive_and_reset_stops_either(lab):
    main_task, program_task = lab.state.task, lab.program.task
    program_task.mode = TaskMode.PLAYING
    main_task.step()
    assert main_task.mode == TaskMode.IDLE and "Another job" in str(main_task.error)
    main_task.reset()
    assert (program_task.mode, main_task.error) == (TaskMode.IDLE, None)


def test_a_table_of_pointings_requires_keep_pointings(lab):
    (lab.state.files.workspace.root / "mine.csv").write_text("ra,dec,pa\n150,2,0\n")
    lab.source.options.pointings = "mine.csv"
    with pytest.raises(galviz.InputError, match="Select 'Keep"):
        lab.program.build_planner()


def get_text(view):
    return " ".join(str(pane.object) for pane in view.select(pn.pane.HTML))


def test_the_sky_tab_has_each_pointings_number_and_center_and_their_download(lab):
    lab.model.pointing = [(150, 2, 0), (150.3, 2.1, 30), (150, 2, 10)]
    table = tabulate_plot(lab.sky.plot_targets())
    centers = table[table["series"] == "Pointing centers"]
    assert centers["Pointing"].tolist() == [1, 2, 3]
    assert centers["RA (°)"].tolist() == ["150.0000", "150.3000", "150.0000"]
    assert table["text"].dropna().str.strip().tolist() == ["1, 3", "2"]
    [button] = lab.program.__panel__().select(pn.widgets.FileDownload)
    assert button.disabled
    lab.model.fit()
    assert not button.disabled and button.callback().read().startswith(b"ppc_code,ppc_ra")


def test_the_proposal_tab_checks_the_list_and_summarizes_the_run(lab):
    view = lab.panel("Proposal")
    assert "would reject" in get_text(view) and "include ob_code, obj_id" in get_text(view)
    lab.model.configure(exposures=3, pointing=(150, 2, 0), goal="priority")
    run = lab.model.fit()
    for text in (get_text(view), lab.render_report(run)):
        assert "1.14 h is within the cap of 35 h" in text and "Only classical mode" in text


def test_a_lost_night_is_replanned_with_the_earlier_nights_as_the_log(lab):
    lab.model.configure(
        exposures=12, pointing=(150, 2, 0), start_date="2028-02-20", end_date="2028-02-28",
        min_elevation=68,
    )  # fmt: skip
    first_run = lab.model.fit()
    before = first_run.get_night_plan()
    assert before["night"].unique().tolist() == ["2028-02-20", "2028-02-21", "2028-02-22"]
    assert "Night of 2028-02-21" in lab.render_report(first_run)
    lab.replanner.replan_lost_night("2028-02-20")
    assert lab.state.current_run.get_night_plan()["night"][0] == "2028-02-21"
    assert not lab.source.options.observed
    lab.undo_replan()
    lab.replanner.replan_lost_night("2028-02-21")
    run = lab.state.current_run
    rows, after = run.table(), run.get_night_plan()
    observed_times = set(rows["start_utc"][rows["observed"].notna()])
    assert observed_times == set(before["start_utc"][before["night"] == "2028-02-20"])
    assert after["night"][0] == "2028-02-22" and len(after) + len(observed_times) == 12
    lab.undo_replan()
    assert lab.state.current_run is first_run and lab.model.lost_nights == []


def test_the_program_form_has_every_setting_of_the_planner_that_the_sidebar_lacks(lab):
    widgets = lab.program.__panel__().select(pn.widgets.Widget)
    expected = set(galviz.ProgramPlanner.get_setting_names()) - set(lab.model.get_setting_names())
    assert "fiber_loss" in expected <= {tag for widget in widgets for tag in widget.tags}


def test_the_search_tab_keeps_the_previous_run_in_view(lab):
    view = lab.panel("Search")
    for exposures in (12, 14):
        lab.model.configure(exposures=exposures, pointing=(150, 2, 0))
        lab.model.fit()
    assert "Previous run" in get_text(view) and "<td>12</td>" in get_text(view)
