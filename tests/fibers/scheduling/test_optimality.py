"""The search against optima that are known by hand or from an integer program."""

import numpy as np
import pandas as pd
import pytest

import galviz
from galviz.fibers.scheduling.solver import integrality
from tests.fibers.scheduling.fields import POINTING, fit_schedule
from tests.fibers.scheduling.milp_reference import YEAR, generate_instance, solve_optimum


def schedule_targets(table, pointings, **settings):
    targets = galviz.open_targets(table)
    return galviz.FiberScheduler(
        targets, pointing=pointings, year=YEAR, dot_margin=0, **settings
    ).fit()


@pytest.mark.parametrize("seed", [*range(16), 80, 83])
def test_minimum_class_completion_equals_the_milp_optimum(seed):
    table, pointings = generate_instance(seed)
    metrics = schedule_targets(table, pointings).metrics
    assert metrics["score"] == pytest.approx(solve_optimum(table, pointings))
    assert metrics["score"] <= metrics["bound"] + 1e-9


@pytest.mark.parametrize("seed", [3, 21, 39, 45])
def test_weighted_count_equals_the_milp_optimum(seed):
    table, pointings = generate_instance(seed)
    weights = np.random.default_rng(seed).integers(1, 10, len(table)).astype(float)
    run = schedule_targets(table.assign(weight=weights), pointings, goal="priority")
    assert run.metrics["score"] == pytest.approx(solve_optimum(table, pointings, weights))


@pytest.mark.parametrize("seed", [300, 307, 330])
def test_split_between_resolutions_equals_the_milp_optimum(seed):
    table, pointings = generate_instance(seed)
    table["resolution"] = np.random.default_rng(seed).choice(["L", "M"], len(table))
    run = schedule_targets(table, pointings, effort=0.3)
    assert run.metrics["score"] == pytest.approx(solve_optimum(table, pointings))


@pytest.mark.parametrize("lengths", [[4], [2, 2], [1, 3], [1] * 4, [1] * 12])
def test_colliding_targets_finish_however_the_exposures_are_divided(lengths):
    """Two targets 10 arcsec apart always collide, and need 2 exposures each."""
    table = pd.DataFrame({"id": [1, 2], "ra": 149.69156, "dec": [2.02806, 2.03084], "exposures": 2})
    run = schedule_targets(table, [(*POINTING, length) for length in lengths])
    assert run.metrics["completed"] == 2


def test_colliding_targets_use_separate_pointings_in_a_large_list():
    """625 isolated pairs exceed the size limit of the large neighborhood search."""
    ra, dec = np.meshgrid(149.63 + 0.031 * np.arange(25), 1.63 + 0.031 * np.arange(25))
    table = pd.DataFrame({"ra": np.tile(ra.ravel(), 2), "dec": np.append(dec, dec + 10 / 3600)})
    table = table.assign(id=range(len(table)), exposures=2)
    metrics = schedule_targets(table, [(*POINTING, 1)] * 4, effort=0.1).metrics
    assert metrics["completed"] == metrics["reachable"] > 1200


@pytest.mark.parametrize("fiber_count", [3, 600])
def test_single_galaxy_class_is_completed(fiber_count):
    """Classes b and c take 9 of the fibers' exposures, and class a all the rest, 4 at a time."""
    a_count = 2 * (fiber_count - 2)
    table = pd.DataFrame({"class": [*"a" * a_count, "b", "c"], "exposures": [4] * a_count + [4, 5]})
    table["id"] = table.index
    pairs = [(n, 1 + (n + shift) % fiber_count) for n in range(a_count) for shift in range(3)]
    pairs += [(a_count, 1), *((a_count + 1, fiber) for fiber in (1, 2, 3))]
    run = fit_schedule(table, 5, reach=pd.DataFrame(pairs, columns=["id", "fiber"]))
    assert run.metrics["score"] == (5 * fiber_count - 9) // 4 / a_count


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_bound_counts_only_whole_galaxies(is_shared):
    """A fiber has 10 exposures for 3 galaxies of 6. Two fibers that share them all complete 3."""
    table = pd.DataFrame({"id": range(12), "exposures": 6})
    reach = table[["id"]].assign(fiber=table["id"] // 3 + 1)
    if is_shared:
        reach = pd.concat([reach, reach.assign(fiber=((reach["fiber"] - 1) ^ 1) + 1)])
    metrics = fit_schedule(table, 10, reach=reach).metrics
    expected = 6 / 12 if is_shared else 4 / 12  # fractional galaxies would give 40 / 72
    assert metrics["score"] == pytest.approx(expected)
    assert expected <= metrics["bound"] < expected + 1e-3


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_holds_for_galaxies_that_cross_groups_of_fibers(seed, monkeypatch):
    """Groups of at most 8 pairs divide a chain of 20 fibers."""
    monkeypatch.setattr(integrality, "_MAX_GROUP_PAIRS", 8)
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": range(60), "exposures": rng.integers(4, 11, 60)})
    reach = table[["id"]].assign(fiber=table["id"] // 3 + 1)
    reach = pd.concat([reach, reach[:-3:3].assign(fiber=range(2, 21))])
    relaxed_bound = fit_schedule(table, 10, reach=reach, effort=0).metrics["bound"]
    metrics = fit_schedule(table, 10, reach=reach, effort=0.2).metrics
    assert metrics["score"] <= metrics["bound"] < relaxed_bound
