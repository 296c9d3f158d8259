"""The exact optimum of the class-level problem, by an arc-flow formulation in HiGHS.

Fibers are interchangeable, so a plan is a flow of K units along the time axis from 0 to L. An arc
of length T observes one galaxy that requires T exposures. A path that ends before L is idle for
the remaining exposures. ``deadline`` is always a ``time.monotonic()``.
"""

import time
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from galviz.fibers.planning.local_search import repack_to_demand
from galviz.fibers.planning.problem import FloatArray, IntArray, PlanningProblem, clip_class_totals

_STATUS_INFEASIBLE = 2  # the only status of scipy.optimize.milp that proves infeasibility
_SCORE_TOLERANCE = 1e-10


@dataclass(frozen=True)
class ExactSolution:
    """The best ``counts`` (fiber, class) found, their score, and a proven upper bound."""

    counts: IntArray
    score: float
    bound: float

    @property
    def is_proven(self) -> bool:
        return self.score >= self.bound - _SCORE_TOLERANCE


class ArcFlowModel:
    """The constraint matrices of one problem. Classes with equal T share their arcs."""

    def __init__(self, problem: PlanningProblem) -> None:
        self.problem, node_count = problem, problem.exposures + 1
        self.lengths, self.class_length_indices = np.unique(
            problem.class_exposures, return_inverse=True
        )
        # Symmetry breaking: a path takes its arcs in order of decreasing length.
        is_reachable = np.arange(node_count) == 0
        arcs = []
        for length_index, length in reversed(list(enumerate(self.lengths))):
            for tail in range(node_count - length):
                if is_reachable[tail]:
                    is_reachable[tail + length] = True
                    arcs.append((tail, tail + length, length_index))
        self.tails, self.heads, self.arc_length_indices = np.array(arcs).T
        columns, ones, shape = np.arange(len(arcs)), np.ones(len(arcs)), (node_count, len(arcs))
        outflow = sparse.csr_array((ones, (self.tails, columns)), shape)
        self.net_outflow = outflow - sparse.csr_array((ones, (self.heads, columns)), shape)
        self.flow_by_length = sparse.csr_array((ones, (self.arc_length_indices, columns)))

    def solve_flow(
        self, demand: IntArray, integral: bool, deadline: float
    ) -> tuple[FloatArray | None, bool]:
        """Return a flow that meets ``demand`` or None, and whether infeasibility is proven."""
        if demand @ self.problem.class_exposures > self.problem.total_exposures:
            return None, True
        if (remaining_seconds := deadline - time.monotonic()) <= 0:
            return None, False
        node_supply = np.r_[self.problem.fibers, np.zeros(self.problem.exposures)]
        length_demand = np.bincount(self.class_length_indices, demand)
        result = milp(
            np.zeros(len(self.tails)) if integral else self.tails == 0,
            constraints=[
                LinearConstraint(self.net_outflow, ub=node_supply),
                LinearConstraint(self.flow_by_length, lb=length_demand),
            ],
            integrality=int(integral),
            bounds=Bounds(0),
            options={"time_limit": remaining_seconds},
        )
        return result.x, result.status == _STATUS_INFEASIBLE

    def decompose_flow(self, flow: FloatArray, demand: IntArray) -> IntArray:
        """Decompose ``flow`` into one path per fiber, rounding down; return (fiber, class)."""
        flow, loads = flow.copy(), []
        while True:
            path, node = [], 0
            while len(out_arcs := np.flatnonzero((self.tails == node) & (flow > 1e-6))):
                path.append(out_arcs[flow[out_arcs].argmax()])
                node = self.heads[path[-1]]
            if not path:
                break
            path_flow = flow[path].min()
            flow[path] -= path_flow
            load = np.bincount(self.arc_length_indices[path], minlength=len(self.lengths))
            loads += [load] * int(path_flow + 1e-6)
        slots = np.zeros((self.problem.fibers + 1, len(self.lengths)), np.int64)
        slots[1 : len(loads) + 1] = np.reshape(loads, (-1, len(self.lengths)))
        cumulative_slots = slots.cumsum(0)
        counts = np.empty((self.problem.fibers, len(demand)), np.int64)
        for index, length_index in enumerate(self.class_length_indices):
            counts[:, index] = np.diff(cumulative_slots[:, length_index].clip(0, demand[index]))
            cumulative_slots[:, length_index] -= demand[index]
        return counts

    def find_plan(self, level: float, deadline: float) -> tuple[IntArray | None, bool]:
        """Return counts that reach ``level`` or None, and whether infeasibility is proven.

        Rounds the linear relaxation and repairs it by local search; branches only if that fails.
        """
        problem, demand = self.problem, self.problem.compute_demand(level)
        flow, is_infeasible = self.solve_flow(demand, integral=False, deadline=deadline)
        if flow is None:
            return None, is_infeasible
        rounded, max_stalled_moves = self.decompose_flow(flow, demand), 20_000 + 2 * problem.fibers
        counts = repack_to_demand(problem, rounded, demand, max_stalled_moves, 0, deadline)
        if counts is not None:
            return counts, False
        flow, is_infeasible = self.solve_flow(demand, integral=True, deadline=deadline)
        if flow is None:
            return None, is_infeasible
        counts = self.decompose_flow(flow.round(), demand)
        return counts if (counts.sum(0) >= demand).all() else None, False

    def compute_relaxed_bound(self, low: float, deadline: float) -> float:
        """Bisect upward from ``low`` for the highest score that the linear relaxation allows.

        Only proven infeasibility lowers the bound, so it is also valid after a timeout.
        """
        problem = self.problem
        level = high = _round_score_down(problem, problem.time_bound)
        while low < high - _SCORE_TOLERANCE:
            demand = problem.compute_demand(level)
            flow, is_infeasible = self.solve_flow(demand, integral=False, deadline=deadline)
            if is_infeasible:
                high = _compute_previous_score(problem, level)
            elif flow is None:
                break
            else:
                low = problem.compute_score(demand)
            level = (low + high) / 2
        return high


def solve_exactly(problem: PlanningProblem, deadline: float) -> ExactSolution:
    """Bisect on the score, between a first-fit plan and the bound of the linear relaxation."""
    counts = _pack_first_fit(problem)
    if problem.class_exposures.max() > problem.exposures:
        return ExactSolution(counts, 0.0, 0.0)
    model, score = ArcFlowModel(problem), problem.compute_score(counts.sum(0))
    bound = high = level = model.compute_relaxed_bound(score, deadline)
    while score < high - _SCORE_TOLERANCE and time.monotonic() < deadline:
        improved, is_infeasible = model.find_plan(level, deadline)
        if improved is not None:
            counts, score = improved, problem.compute_score(improved.sum(0))
        else:
            high = _compute_previous_score(problem, level)
            bound = high if is_infeasible else bound
        level = (score + high) / 2
    return ExactSolution(counts, score, max(bound, score))


def _pack_first_fit(problem: PlanningProblem) -> IntArray:
    """Bisect for the highest level that first-fit decreasing packs; return (fiber, class)."""
    class_exposures = problem.class_exposures
    best_counts = np.zeros((problem.class_count, problem.fibers), np.int64)
    low, high = 0.0, problem.time_bound
    for _ in range(8):
        level, counts = (low + high) / 2, np.empty_like(best_counts)
        demand = problem.compute_demand(level)
        free_time = np.full(problem.fibers, problem.exposures)
        for index in np.argsort(-class_exposures):
            counts[index] = clip_class_totals(free_time // class_exposures[index], demand[index])
            free_time -= counts[index] * class_exposures[index]
        if (counts.sum(1) == demand).all():
            best_counts, low = counts, level
        else:
            high = level
    return best_counts.T


def _round_score_down(problem: PlanningProblem, level: float) -> float:
    """Return the highest score up to ``level`` that integer counts can give."""
    if level >= 1:
        return 1.0
    return float((np.floor(level * problem.goal_counts + 1e-9) / problem.goal_counts).max())


def _compute_previous_score(problem: PlanningProblem, level: float) -> float:
    """Compute the highest score whose demand is below that of ``level`` for some class."""
    return float(((problem.compute_demand(level) - 1) / problem.goal_counts).max())
