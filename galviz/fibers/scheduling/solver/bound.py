"""An upper bound on the score, from the LP relaxation: fractional galaxies and no collisions.

Lagrangian relaxation replaces the max-min objective with a price for each class. The remaining
problem is a flow problem, which is solved by allocating galaxies in order of value per exposure.
That also gives a dual value for each timeline's capacity, and by weak duality any such values prove
a bound. A stabilized cutting-plane method chooses the class prices. HiGHS only proposes the next
prices, so its failure can loosen the bound but not invalidate it.

Blocks that share galaxies pool their capacities, which keeps the allocation in order of value
optimal. A pool's dual value is that of the first galaxy for which it has no capacity left.
"""

import pickle
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from galviz.core.kernels import compile_kernel, to_pointers
from galviz.fibers.instruments.arrays import FloatArray, IntArray
from galviz.fibers.scheduling.solver.flow import allocate_exposures
from galviz.fibers.scheduling.solver.integrality import DualSolution, iterate_integrality_gaps
from galviz.fibers.scheduling.solver.problem import AssignmentProblem
from galviz.fibers.scheduling.solver.state import (
    UNLIMITED,
    SearchState,
    create_search_state,
    iterate_chunks,
)

_TOLERANCE, _MULTI_PATCH_TOLERANCE = 5e-5, 1e-3  # relative duality gaps
_MIN_ITERATIONS, _MAX_ITERATIONS = 60, 200
_MAX_TOTAL_PAIRS = 6_000_000  # summed over the iterations
_SMOOTHING = 0.7  # the weight of the best prices so far in the next ones, which damps oscillation


class RelaxedSolution(NamedTuple):
    """The optimum of a relaxation at fixed class prices."""

    dual_value: float  # an upper bound on the value of any assignment at these prices
    added_weight: FloatArray  # (class,)


class CapacityPools(NamedTuple):
    """The connected components of blocks that share galaxies."""

    timeline_pool: IntArray
    galaxy_pool: IntArray
    capacity: IntArray  # (pool,): exposures


def _pool_capacities(problem: AssignmentProblem) -> CapacityPools:
    pair_block, block_count = problem.timeline_block[problem.pair_timeline], len(problem.max_fibers)
    links = np.flatnonzero((np.diff(problem.pair_galaxy) == 0) & (np.diff(pair_block) != 0))
    edges = pair_block[links], pair_block[links + 1]
    graph = coo_array((np.ones(len(links)), edges), (block_count, block_count))
    block_pool = connected_components(graph, directed=False)[1].astype(np.int64)
    galaxy_pool = np.zeros(len(problem.weight), np.int64)
    galaxy_pool[problem.pair_galaxy] = block_pool[pair_block]
    usable = problem.sum_per_block(problem.usable_exposures)
    # One spare exposure keeps the dual value of a pool at 0 if none of its blocks is limited.
    is_limited = np.bincount(block_pool, usable > problem.block_capacity) > 0
    capacity = np.bincount(block_pool, np.minimum(usable, problem.block_capacity)) + ~is_limited
    return CapacityPools(block_pool[problem.timeline_block], galaxy_pool, capacity.astype(np.int64))


class Relaxation:
    """The relaxation of a problem or of one patch, which can be solved at any class prices."""

    def __init__(self, problem: AssignmentProblem) -> None:
        self.problem = problem

    @cached_property
    def _state(self) -> SearchState:
        state = create_search_state(self.problem, 0)
        state.graph.timeline_length[:] = UNLIMITED  # a galaxy may use several fibers at once
        state.assignment.free_capacity[:] = UNLIMITED  # ``_pools`` limits the capacity instead
        return state

    @cached_property
    def _pools(self) -> CapacityPools:
        return _pool_capacities(self.problem)

    def __reduce__(self) -> tuple[object, ...]:
        """Serialize to plain bytes, since Dask's views of arrays would trigger a recompilation."""
        return _unpickle_relaxation, (pickle.dumps(self.problem),)

    def solve(self, prices: FloatArray) -> RelaxedSolution:
        """Maximize the total value, given the price of a unit of weight in each class."""
        problem, (fractions, dual) = self.problem, self.solve_with_duals(prices)
        surplus = problem.required_exposures @ (dual.galaxy_values - dual.galaxy_costs).clip(0)
        timeline_value = dual.timeline_duals @ problem.timeline_length
        return RelaxedSolution(
            dual_value=float(timeline_value + dual.pool_value + surplus),
            added_weight=problem.compute_completed_weight(fractions) - problem.observed_weight,
        )

    def solve_with_duals(self, prices: FloatArray) -> tuple[FloatArray, DualSolution]:
        """Return the completed fraction of each galaxy at the optimum, and the dual solution."""
        problem, state, pools = self.problem, self._state, self._pools
        state.assignment.allocated[:] = state.paths.last_visit[:] = 0
        state.assignment.free_exposures[:] = problem.timeline_length
        exposure_values = prices[problem.galaxy_class] * problem.weight / problem.required_exposures
        fractions, duals = np.zeros(len(exposure_values)), np.zeros(len(problem.timeline_block))
        remaining = pools._replace(capacity=pools.capacity.copy())
        pool_duals = np.zeros(len(pools.capacity))
        # Single precision turns nearly equal values into ties, which the shuffle then breaks.
        shuffled = np.random.default_rng(0).permutation(len(exposure_values))
        keys = (exposure_values / exposure_values.max(initial=1e-300))[shuffled].astype("f4")
        for galaxies in iterate_chunks(shuffled[np.argsort(-keys, kind="stable")]):
            _allocate_fractionally(
                state, remaining, galaxies, exposure_values, fractions, duals, pool_duals
            )
        duals = (duals - pool_duals[pools.timeline_pool]).clip(0)
        first_pairs = state.graph.galaxy_start[:-1]
        return fractions, DualSolution(
            galaxy_values=exposure_values - pool_duals[pools.galaxy_pool],
            galaxy_costs=np.minimum.reduceat(duals[problem.pair_timeline], first_pairs),
            timeline_duals=duals,
            pool_value=float(pool_duals @ pools.capacity),
        )


def _unpickle_relaxation(pickled_problem: bytes) -> Relaxation:
    return Relaxation(pickle.loads(pickled_problem))


class PriceOptimizer:
    """The cutting-plane method for the class prices, which all patches share.

    ``bound`` is an upper bound on the minimum completion of ``classes``. ``patch_weights``, of
    shape (patch, class), is the best relaxed solution so far, and ``relaxed_score`` is its score.
    """

    def __init__(self, problem: AssignmentProblem, classes: IntArray) -> None:
        self.problem, self._classes = problem, classes
        # The initial multipliers give an exposure the same price in every class.
        class_count = len(problem.total_weight)
        exposures = np.bincount(problem.galaxy_class, problem.required_exposures, class_count) + 1
        weights = np.bincount(problem.galaxy_class, problem.weight, class_count) + 1
        multipliers = (problem.total_weight * exposures / weights)[classes]
        self._best_multipliers = self._multipliers = multipliers / multipliers.sum()
        self._min_dual_value, self._solutions = np.inf, list[FloatArray]()
        self.bound, self.relaxed_score = float(problem.max_completion[classes].min()), 0.0
        self.is_finished = False

    @property
    def prices(self) -> FloatArray:
        """The current price of a unit of weight in each class."""
        total_weight = self.problem.total_weight
        return np.bincount(self._classes, self._multipliers, len(total_weight)) / total_weight

    def update_prices(self, patch_solutions: list[RelaxedSolution]) -> None:
        """Add the cut from each patch's solution at the current prices, and choose the next."""
        problem, is_single_patch = self.problem, len(patch_solutions) == 1
        dual_value = self._sum_dual_values(patch_solutions)
        if dual_value < self._min_dual_value:
            self._min_dual_value, self._best_multipliers = dual_value, self._multipliers
        if is_single_patch:
            self.bound = min(self.bound, dual_value)
        self._solutions.append(np.array([solution.added_weight for solution in patch_solutions]))
        solutions = np.array(self._solutions)  # (iteration, patch, class)
        completed_weights = problem.observed_weight + solutions.sum(1)
        completions = (completed_weights / problem.total_weight)[:, self._classes]
        # The master problem finds the multipliers that minimize the best solution's value. Its
        # duals are the coefficients of the best convex combination of the solutions.
        class_count, ones = len(self._classes), np.ones((len(solutions), 1))
        master = linprog(
            np.append(np.zeros(class_count), 1),
            np.hstack([completions, -ones]),
            np.zeros_like(ones),
            [[*np.ones(class_count), 0]],
            [1],
        )
        mixture = -master.ineqlin.marginals if master.success else ones[:, 0] / len(solutions)
        self.patch_weights = np.tensordot(mixture, solutions, 1)
        self.relaxed_score = float((mixture @ completions).min())
        limit = np.clip(_MAX_TOTAL_PAIRS // len(problem.pair_id), _MIN_ITERATIONS, _MAX_ITERATIONS)
        tolerance = _TOLERANCE if is_single_patch else _MULTI_PATCH_TOLERANCE
        converged = self.relaxed_score >= min(self.bound, self._min_dual_value) * (1 - tolerance)
        self.is_finished = bool(converged or not master.success or len(solutions) >= limit)
        if not self.is_finished:
            proposal = master.x[:-1].clip(0)
            multipliers = _SMOOTHING * self._best_multipliers + (1 - _SMOOTHING) * proposal
            self._multipliers = multipliers / multipliers.sum()

    def compute_bound(self) -> float:
        """Return ``bound``, after solving the whole relaxation if patches omit boundary pairs."""
        if len(self.patch_weights) > 1:
            self._multipliers = self._best_multipliers
            solution = Relaxation(self.problem).solve(self.prices)
            self.bound = min(self.bound, self._sum_dual_values([solution]))
        return self.bound

    def iterate_integer_bounds(self) -> Iterator[float]:
        """Lower ``bound`` by requiring whole galaxies, and yield it after each group of fibers."""
        self._multipliers = self._best_multipliers
        relaxation = Relaxation(self.problem)
        dual_value = self._sum_dual_values([relaxation.solve(self.prices)])
        for gap in iterate_integrality_gaps(
            self.problem, *relaxation.solve_with_duals(self.prices)
        ):
            dual_value -= gap
            self.bound = min(self.bound, dual_value)
            yield self.bound

    def _sum_dual_values(self, solutions: list[RelaxedSolution]) -> float:
        observed_value = self.prices @ self.problem.observed_weight
        return float(observed_value + sum(solution.dual_value for solution in solutions))


@compile_kernel
def _allocate_fractionally(
    state: SearchState,
    pools: CapacityPools,
    galaxies: IntArray,
    exposure_values: FloatArray,
    fractions: FloatArray,
    duals: FloatArray,
    pool_duals: FloatArray,
) -> None:
    """Allocate ``galaxies`` in order from ``pools``, writing their ``fractions`` and the duals."""
    state = to_pointers(state)
    for galaxy in galaxies:
        state.log.size[0] = state.paths.queue_size[0] = 0
        required, pool = state.graph.required_exposures[galaxy], pools.galaxy_pool[galaxy]
        requested = min(required, pools.capacity[pool])
        missing = allocate_exposures(state, state.graph.galaxy_start[galaxy], requested, UNLIMITED)
        fractions[galaxy] = 1 - (required - requested + missing) / required
        pools.capacity[pool] -= requested - missing
        if requested < required and not pools.capacity[pool]:
            pool_duals[pool] = max(pool_duals[pool], exposure_values[galaxy])
        # The timelines that a failed search visited stay saturated, so later searches skip them.
        for index in range(state.paths.queue_size[0]):
            timeline = state.paths.queue[index]
            state.paths.last_visit[timeline] = UNLIMITED
            duals[timeline] = exposure_values[galaxy]
