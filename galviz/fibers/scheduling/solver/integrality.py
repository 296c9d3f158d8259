"""Tightening the LP bound where few galaxies fit on a fiber, so that fractions of one matter.

The timelines are divided into small groups. The constraint that joins the pairs of a galaxy in
several groups is replaced by its dual value, which leaves one independent integer program for each
group. The LP's dual value is a sum over the groups, and HiGHS's bound on a group's integer program
may replace that group's term. The result is a valid bound after any number of groups.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.optimize import milp

from galviz.fibers.instruments.arrays import BoolArray, FloatArray, IntArray
from galviz.fibers.scheduling.solver.problem import AssignmentProblem

_MAX_GROUP_PAIRS = 30
_MIN_GROUPS, _MIN_RELATIVE_GAP = 30, 0.01  # stop if the groups so far have a smaller gap
_SOLVER_OPTIONS = {"node_limit": 100, "mip_rel_gap": 1e-3, "presolve": False}
_SOLVER_TOLERANCE = 1e-5  # of a group's dual value, which is added to HiGHS's bound


class DualSolution(NamedTuple):
    """The values of one exposure that prove a relaxation's bound, less the dual of its pool."""

    galaxy_values: FloatArray  # (galaxy,): what an exposure of the galaxy adds to the objective
    galaxy_costs: FloatArray  # (galaxy,): the lowest dual value among its timelines
    timeline_duals: FloatArray  # (timeline,)
    pool_value: float  # of the whole capacity of all pools


def iterate_integrality_gaps(
    problem: AssignmentProblem, fractions: FloatArray, dual: DualSolution
) -> Iterator[float]:
    """Yield the amount by which each group's dual value exceeds a bound on its integer optimum.

    Only a group with a fractional galaxy in ``fractions``, the LP's solution, can have such a gap.
    """
    galaxy = problem.pair_galaxy
    pair_group = _group_timelines(problem)[problem.pair_timeline]
    is_crossing = np.zeros(len(fractions), bool)
    is_crossing[galaxy[1:][(np.diff(galaxy) == 0) & (np.diff(pair_group) != 0)]] = True
    is_fractional = (fractions > 0) & (fractions < 1) & ~is_crossing
    is_small = np.bincount(pair_group)[pair_group] <= _MAX_GROUP_PAIRS
    groups = np.unique(pair_group[is_fractional[galaxy] & is_small])
    total_value = total_gap = 0.0
    for count, group in enumerate(np.random.default_rng(0).permutation(groups), start=1):
        pairs = np.flatnonzero(pair_group == group)
        dual_value, gap = _solve_group(problem, pairs, is_crossing, dual)
        yield gap
        total_value, total_gap = total_value + dual_value, total_gap + gap
        if count >= _MIN_GROUPS and total_gap <= _MIN_RELATIVE_GAP * total_value:
            return


def _group_timelines(problem: AssignmentProblem) -> IntArray:
    """Label the timelines, merging those that share a galaxy up to ``_MAX_GROUP_PAIRS``."""
    timeline = problem.pair_timeline
    pair_counts = np.bincount(timeline).tolist()  # valid for the root of each group
    groups = DisjointSet(range(len(pair_counts)))
    links = np.flatnonzero(np.diff(problem.pair_galaxy) == 0)
    # Short galaxies come first, since the optimum is the most likely to include them.
    links = links[np.argsort(problem.required_exposures[problem.pair_galaxy[links]], kind="stable")]
    for first, second in zip(timeline[links].tolist(), timeline[links + 1].tolist(), strict=True):
        pair_count = pair_counts[groups[first]] + pair_counts[groups[second]]
        if pair_count <= _MAX_GROUP_PAIRS and groups.merge(first, second):
            pair_counts[groups[first]] = pair_count
    return np.array([groups[index] for index in range(len(pair_counts))])


def _solve_group(
    problem: AssignmentProblem, pairs: IntArray, is_crossing: BoolArray, dual: DualSolution
) -> tuple[float, float]:
    """Return the dual value and gap of ``pairs``. Only a crossing galaxy may be fractional."""
    galaxies, pair_galaxy = np.unique(problem.pair_galaxy[pairs], return_inverse=True)
    timelines, pair_timeline = np.unique(problem.pair_timeline[pairs], return_inverse=True)
    required, lengths = problem.required_exposures[galaxies], problem.timeline_length[timelines]
    values, costs = dual.galaxy_values[galaxies], dual.galaxy_costs[galaxies]
    values = np.where(is_crossing[galaxies], np.minimum(values, costs), values)
    dual_value = dual.timeline_duals[timelines] @ lengths + required @ (values - costs).clip(0)
    if dual_value <= 0:
        return 0.0, 0.0
    # The variables are the fractions, then the exposures of each pair.
    galaxy_count, zeros = len(galaxies), np.zeros(len(pairs))
    matrix = np.block(
        [
            [-np.diag(required), np.eye(galaxy_count)[:, pair_galaxy]],
            [np.zeros((len(timelines), galaxy_count)), np.eye(len(timelines))[:, pair_timeline]],
        ]
    )
    result = milp(
        np.append(-required * values / dual_value, zeros),
        integrality=np.append(~is_crossing[galaxies], zeros),
        bounds=(0, np.append(np.ones(galaxy_count), required[pair_galaxy])),
        constraints=(matrix, 0, np.append(np.zeros(galaxy_count), lengths)),
        options=dict(_SOLVER_OPTIONS),
    )
    if result.mip_dual_bound is None:
        return dual_value, 0.0
    return dual_value, float(dual_value * max(1 + result.mip_dual_bound - _SOLVER_TOLERANCE, 0))
