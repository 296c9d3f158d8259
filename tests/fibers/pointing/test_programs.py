"""The program planner: constraints, replanning, errors and the command."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import galviz
from galviz import InputError, ProgramPlanner, open_targets
from galviz.cli import main
from galviz.core.progress import FinishEarly
from galviz.fibers.instruments.sky import deproject_gnomonic
from galviz.fibers.pointing import pipeline
from tests.fibers.scheduling.fields import assert_program_is_feasible


def generate_table(
    target_count, width, seed=0, ra=150.0, dec=2.0, exposure_choices=(1,), resolutions=""
):
    rng = np.random.default_rng(seed)
    ra, dec = deproject_gnomonic(
        rng.uniform(-width / 2, width / 2, (target_count, 2)) @ (1, 1j), ra, dec
    )
    table = pd.DataFrame({"id": [f"g{n}" for n in range(target_count)], "ra": ra, "dec": dec})
    table["class"], table["exposures"] = (
        rng.choice([*"ab"], target_count),
        rng.choice(exposure_choices, target_count),
    )
    return (
        table.assign(resolution=rng.choice([*resolutions], target_count)) if resolutions else table
    )


def fit_program(table, observed=None, **values):
    targets = open_targets(table, **({} if observed is None else {"observed": observed}))
    return ProgramPlanner(targets, **{"effort": 0.02} | values).fit()


@settings(max_examples=16)
@given(
    center=st.sampled_from(
        [(0.0, 20.0), (359.9, -5.0), (40.0, 77.0), (200.0, -38.0), (150.0, 2.0)]
    ),
    target_count=st.integers(1, 60),
    width=st.sampled_from([0.02, 0.5, 2.5]),
    exposure_choices=st.sampled_from([(1,), (1, 2, 3)]),
    resolutions=st.sampled_from(["", "LM"]),
    constraints=st.sampled_from(
        [{}, {"completion": 0.6}, {"exposures": 4}, {"position_angle": 30, "exposures_each": 2}]
    ),
    seed=st.integers(0, 99),
)
def test_every_program_obeys_the_rules_and_its_constraints(
    center, target_count, width, exposure_choices, resolutions, constraints, seed
):
    table = generate_table(target_count, width, seed, *center, exposure_choices, resolutions)
    run = fit_program(table, **constraints)
    completions, exposures = assert_program_is_feasible(run, table)
    assert run.metrics["score"] == pytest.approx(completions.min())
    assert exposures == run.metrics["exposures"] == len(run.pointings())
    if "exposures" in constraints:
        assert exposures <= constraints["exposures"]
    else:
        assert completions.min() >= constraints.get("completion", 1)
    if "position_angle" in constraints:
        assert set(run.table()["pointing_pa"]) == {30}


def test_distant_groups_get_one_pointing_each_of_the_required_length():
    groups = [
        generate_table(5, 0.3, n, ra, exposure_choices=(n,))
        for n, ra in ((1, 10), (2, 130), (3, 250))
    ]
    table = pd.concat(groups).assign(id=range(15))
    run = fit_program(table, effort=0.1, overhead_seconds=100)
    assert sorted(row[3] for row in run.settings["pointing"]) == [1, 2, 3]
    assert run.metrics["hours"] == pytest.approx(6 * 1000 / 3600 * 10 / 8.8)
    curve = run.progress()
    assert curve["hours"][-1] == pytest.approx(run.metrics["hours"]) and (curve[-1] == 1).all()
    assert run.headline().startswith("15 of 15 galaxies are completed in 6 exposures (1.9 h")


@pytest.mark.parametrize("budget", [0, 3])
@pytest.mark.parametrize("seed", range(3))
def test_a_short_galaxy_shares_the_pointing_of_a_long_one(budget, seed):
    table = pd.DataFrame(
        {"id": [1, 2], "ra": [150.1, 150.2], "dec": [2.1, 2.1], "exposures": [1, 3]}
    )
    run = ProgramPlanner(targets=open_targets(table), exposures=budget, seed=seed).fit()
    assert (run.metrics["completed"], run.metrics["exposures"]) == (2, 3)


def test_budget_is_spent_on_the_densest_field():
    table = pd.concat([generate_table(3, 0.2, 0, 10), generate_table(40, 0.5, 1, 100)]).assign(
        id=range(43)
    )
    run = fit_program(table, exposures=1, effort=0.1)
    assert run.metrics["completed"] >= 38 and abs(run.pointings()["ppc_ra"][0] - 100) < 0.7


def test_program_is_deterministic_and_reproducible_from_its_settings():
    table = generate_table(150, 1.5, resolutions="LM")
    run = fit_program(table)
    assert run.table().equals(fit_program(table).table())
    rescheduled = galviz.FiberScheduler(open_targets(table), **run.settings).fit()
    assert rescheduled.table().equals(run.table())


def test_fixed_pointings_come_first_and_count_in_the_budget():
    run = fit_program(generate_table(200, 2.5), pointing=[(150.2, 2.1, 15, 1)], exposures=3)
    assert run.settings["pointing"][0] == [150.2, 2.1, 15, 1] and run.metrics["exposures"] == 3


def test_replan_requests_only_the_missing_exposure_time():
    """The first exposure was lost, and the second lasted 300 of its 900 seconds."""
    table = generate_table(80, 2.0).drop(columns="exposures").assign(exptime=1000)
    rows = fit_program(table, exposures_each=1).table()
    log = rows.assign(observed=rows["pointing"].isin([2, 3]))
    log.loc[log["pointing"] == 2, "exptime"] = 300
    run = fit_program(table, observed=log)
    new_rows = run.table()
    observed_seconds = new_rows[new_rows["observed"].notna()].groupby("id")["exptime"].sum()
    assert observed_seconds.equals(
        log[log["observed"]].groupby("id")["exptime"].sum().astype(float)
    )
    missing_seconds = 1000 - observed_seconds.reindex(table["id"], fill_value=0)
    new_counts = (
        new_rows[new_rows["observed"].isna()]["id"]
        .value_counts()
        .reindex(table["id"], fill_value=0)
    )
    assert (new_counts == np.ceil(missing_seconds.clip(0) / 900)).all()
    assert len(run.pointings()) == run.metrics["exposures"] and "more exposures" in run.headline()


def test_trimming_removes_exposures_from_the_first_fit_estimate(monkeypatch):
    targets = galviz.synthetic_targets(1000, width=0.15, height=0.15)
    untrimmed = ProgramPlanner(targets, completion=0.8, effort=0.02).fit()
    monkeypatch.setattr(pipeline, "_MIN_TRIM_UTILIZATION", 0)
    trimmed = ProgramPlanner(targets, completion=0.8, effort=0.02).fit()
    assert trimmed.metrics["score"] >= 0.8
    assert trimmed.metrics["exposures"] < untrimmed.metrics["exposures"]


def test_a_stopped_program_still_reaches_its_completion():
    table = generate_table(100, 2.0)
    steps = ProgramPlanner(open_targets(table), effort=20).steps()
    state = next(steps)
    while state.run is None:
        state = steps.send(FinishEarly())
    assert assert_program_is_feasible(state.run, table)[0].min() == 1


@pytest.mark.parametrize(
    ("exposure_choices", "values", "message"),
    [
        ((5,), {"exposures": 3}, "No galaxy can be completed within the budget"),
        ((7000,), {}, "takes over 1,000 pointings or 6,000 exposures"),
        ((1,), {"exposures": 1, "pointing": [(150, 2, 0, 2)]}, "keep have 2 exposures"),
        ((1,), {"completion": 90}, "`completion` cannot be 90"),
        ((1,), {"position_angle": "north"}, "`position_angle` cannot be"),
    ],
)
def test_impossible_constraints_raise_an_input_error(exposure_choices, values, message):
    with pytest.raises(InputError, match=message):
        fit_program(generate_table(10, 0.2, exposure_choices=exposure_choices), **values)


def test_list_that_exceeds_the_pointing_limit_is_rejected(monkeypatch):
    steps = ProgramPlanner(
        open_targets(generate_table(40_000, 400).assign(ra=lambda t: t.index * 137.5 % 360))
    ).steps()
    next(steps)
    with pytest.raises(InputError, match="over 1,000 pointings"):
        next(steps)  # before any pointing is added
    monkeypatch.setattr(pipeline, "MAX_POINTINGS", 5)
    with pytest.raises(InputError, match="give a budget"):
        fit_program(generate_table(20, 60))


def test_program_requires_coordinates_of_targets_and_logged_pointings():
    table = generate_table(3, 0.1)
    pairs = table[["id"]].assign(fiber=1)
    with pytest.raises(InputError, match="no pointings to choose"):
        ProgramPlanner(open_targets(table, reach=pairs)).fit()
    with pytest.raises(InputError, match="must state its pointings"):
        fit_program(table, observed=pairs[:1].assign(exposure=1))


def test_exported_pointings_are_readable_by_the_assign_command(command, tmp_path):
    files = [tmp_path / name for name in ("targets.csv", "schedule.csv", "pointings.csv")]
    generate_table(60, 1.5, exposure_choices=(1, 2), resolutions="LM").to_csv(files[0], index=False)
    outputs = ("--out", files[1], "--pointings-out", files[2])
    metrics = command(
        "fibers", "program", files[0], "--effort", 0.02, "--position-angle", -20, *outputs
    )
    pointings = pd.read_csv(files[2])
    assert [*pointings] == [
        f"ppc_{n}" for n in ("code", "ra", "dec", "pa", "resolution", "priority")
    ]
    assert len(pointings) == metrics["exposures"] and set(pointings["ppc_pa"]) == {-20}
    rescheduled = command("fibers", "assign", files[0], "--pointings", files[2])
    assert (rescheduled["completed"], rescheduled["exposures"]) == (60, metrics["exposures"])
    with pytest.raises(SystemExit):
        main(["fibers", "program", str(files[0]), "--pointings-out", str(files[0])])


def test_perseus_is_finished_in_eleven_exposures_at_most(command, checker, real_data, tmp_path):
    targets, output_path = real_data / "fibers/uploader_perseus.csv", tmp_path / "s.csv"
    command("fibers", "program", targets, "--effort", 0.15, "--out", output_path)
    report = checker(
        "check_program",
        targets,
        output_path,
        "--black-dots",
        targets.with_name("black_dots_mm.csv"),
    )
    assert (
        report["completed"] == 539 and report["exposures"] <= 11 and not report["wasted_exposures"]
    )
