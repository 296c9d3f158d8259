from itertools import combinations_with_replacement, product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import galviz
from galviz import FiberPlanner, InputError, Survey
from galviz.fibers.planning import exact, local_search
from galviz.fibers.planning.survey import PFS_CLASSES
from tests.fibers.planning.surveys import assert_feasible, build_survey, generate_tiny_problems

DOUBLED_CLASSES = PFS_CLASSES | {"exposures": [2 * cost for cost in PFS_CLASSES["exposures"]]}


def solve_by_brute_force(problem):
    costs, exposures = problem.class_exposures, problem.exposures
    candidates = product(*(range(exposures // cost + 1) for cost in costs))
    loads = [load for load in candidates if 0 <= exposures - np.dot(load, costs) < costs.min()]
    totals = np.array(
        [np.sum(plan, 0) for plan in combinations_with_replacement(loads, problem.fibers)]
    )
    return min(1, (totals * problem.fields / problem.class_sizes / problem.goals).min(1).max())


@given(generate_tiny_problems())
def test_the_exact_optimum_is_that_of_brute_force(problem):
    solution = exact.solve_exactly(problem, np.inf)
    assert_feasible(problem, solution.counts)
    assert solution.is_proven
    assert problem.compute_score(solution.counts.sum(0)) == pytest.approx(
        solve_by_brute_force(problem)
    )


@given(generate_tiny_problems())
def test_branching_alone_reaches_the_same_optimum(problem):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact, "repack_to_demand", lambda *_: None)
        solution = exact.solve_exactly(problem, np.inf)
    assert_feasible(problem, solution.counts)
    assert solution.score == pytest.approx(solve_by_brute_force(problem))


@given(generate_tiny_problems(), st.integers(0, 99))
def test_rounding_any_times_is_feasible_and_leaves_no_usable_time(problem, seed):
    ratio = np.random.default_rng(seed).uniform(
        -1, 4, (problem.fibers, len(problem.class_exposures))
    )
    floored = local_search.floor_to_feasible(problem, ratio)
    assert_feasible(problem, floored)
    assert (floored <= np.maximum(ratio, 0)).all()
    *_, tuned = local_search.tune_plan(problem, floored, seed, np.inf)
    assert_feasible(problem, tuned)
    assert problem.compute_score(tuned.sum(0)) == pytest.approx(solve_by_brute_force(problem))
    incomplete_exposures = problem.class_exposures[tuned.sum(0) < problem.max_counts]
    assert (problem.exposures - tuned @ problem.class_exposures).max() < incomplete_exposures.min(
        initial=99
    )


@pytest.mark.parametrize(
    ("classes", "fibers", "fields", "expected"),
    [
        (None, 2394, 1, 0.078359),
        (None, 2000, 10, 0.654545),
        (None, 2394, 10, 0.783593),
        (DOUBLED_CLASSES, 2000, 10, 0.313402),
    ],
)
def test_the_exact_method_gives_the_known_optima(classes, fibers, fields, expected):
    run = FiberPlanner(Survey(classes, fibers=fibers, fields=fields), method="exact").fit()
    assert run.metrics["min_completion"] == pytest.approx(expected, abs=1e-6)
    assert run.metrics["optimum_proven"]


def test_a_solver_timeout_returns_a_plan_and_a_bound_and_is_reported():
    run = FiberPlanner(Survey(fibers=2000, fields=10), method="exact", time_limit=0).fit()
    assert 0.6 < run.metrics["score"] < 0.654545 <= run.metrics["bound"]
    assert "timed out" in run.headline()
    assert_feasible(run.survey.build_problem(), run.part("plan")["galaxies"].values)


@pytest.mark.parametrize("status", [1, 3, 4])
def test_a_solver_that_fails_proves_nothing(monkeypatch, status):
    monkeypatch.setattr(exact, "milp", lambda *_, **__: SimpleNamespace(x=None, status=status))
    unpackable_survey = build_survey(
        [4], [100], 7, 10
    )  # 10% can be observed, and the time bound is 17.5%
    run = FiberPlanner(unpackable_survey, method="exact").fit()
    assert (run.metrics["score"], run.metrics["bound"]) == (0.1, 0.17)
    assert not run.metrics["optimum_proven"] and "solver failed" in run.headline()
    assert galviz.completion_against(unpackable_survey, "fibers", [10])["bound"].item() == 0.17
    with pytest.raises(InputError, match=r"at least 52 fibers\. The solver did not prove"):
        galviz.needed_for(unpackable_survey, 0.9, "fibers")


@pytest.mark.parametrize(
    "run_job",
    [
        lambda survey: FiberPlanner(survey, method="exact", time_limit=5).fit(),
        lambda survey: FiberPlanner(survey, method="pretrained", rounds=3, time_limit=5).fit(),
        lambda survey: galviz.completion_against(survey, "exposures", time_limit=5),
    ],
)
def test_no_search_starts_after_the_time_limit(monkeypatch, run_job):
    """On this clock, each call of the solver or of the repacking kernel takes one second."""
    local_search.compile_kernels()
    monkeypatch.setattr(local_search, "compile_kernels", lambda: None)
    calls = []
    for module, name in ((exact, "milp"), (local_search, "_run_moves")):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=original, **k: calls.append(f) or f(*a, **k))
    monkeypatch.setattr("time.monotonic", lambda: len(calls))
    run_job(Survey(DOUBLED_CLASSES, fibers=2000, fields=10))
    assert len(calls) == 5


def test_slow_tuning_leaves_the_solver_time_to_prove_the_optimum(monkeypatch):
    now = [0.0]

    def tune_until_deadline(problem, counts, seed, deadline):
        now[0] = deadline
        yield counts

    monkeypatch.setattr("galviz.fibers.planning.local_search.tune_plan", tune_until_deadline)
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    metrics = (
        FiberPlanner(build_survey([4], [100], 7, 10), method="pretrained", rounds=5).fit().metrics
    )
    assert metrics["out_of_time"] and metrics["bound"] == 0.1  # the time bound is 17.5%


def test_the_networks_plan_does_not_depend_on_the_exact_solver(plan_run, monkeypatch):
    monkeypatch.setattr(exact, "solve_exactly", lambda *_: exact.ExactSolution(None, 0.0, 1.0))
    replanned = plan_run.plan(plan_run.survey)
    assert replanned.table().equals(plan_run.table())


def test_remaining_time_goes_to_the_next_lowest_class():
    # Each fiber fits one galaxy of a, and has four exposures left to share between b and c.
    run = FiberPlanner(build_survey([6, 1, 1], [100, 50, 150], 10, 10), method="pretrained").fit()
    assert run.part("plan")["completion"].values == pytest.approx([0.1, 0.2, 0.2])


def test_weights_set_completions_in_proportion():
    run = FiberPlanner(
        build_survey([1, 1], [300, 300], 10, 30, weight=[2, 1]), method="pretrained"
    ).fit()
    assert run.part("plan")["completion"].values == pytest.approx([2 / 3, 1 / 3])


def test_a_small_survey_finishes():
    metrics = FiberPlanner(build_survey([3, 5], [7, 11], 42, 50), method="pretrained").fit().metrics
    assert metrics["min_completion"] == metrics["optimum"] == 1


def test_the_alpha_sweep_runs_from_0_to_20_with_fractions_in_range(plan_run):
    sweep = plan_run.alpha_sweep()
    assert sweep["alpha"].values[:, [0, -1]].tolist() == [[0, 20], [0, 20]]
    for name in ("soft_completion", "whole_completion", "time_share"):
        assert 0 <= sweep[name].min() <= sweep[name].max() <= 1
    gap = (
        abs(sweep["soft_completion"] - sweep["whole_completion"]).sel(mode="trained").mean("class")
    )
    assert gap[-1] < gap[0] / 3


def test_what_if_matches_a_hand_calculation():
    survey = build_survey([4], [100], 8, 10)
    assert galviz.completion_against(survey, "exposures", [4, 7, 8, 40])[
        "optimum"
    ].values.tolist() == [0.1, 0.1, 0.2, 1]
    assert galviz.completion_against(survey, "exposures", [3])["bound"].item() == 0
    assert [
        galviz.needed_for(survey, 0.9, resource) for resource in ("exposures", "fibers", "fields")
    ] == [
        36,
        45,
        5,
    ]
