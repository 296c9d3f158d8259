"""The search for an assignment: greedy initialization, simulated annealing and placement.

1. ``initialize_assignment`` inserts galaxies greedily.
2. ``optimize_allocation`` runs simulated annealing with ejection moves, and ignores collisions.
   Class prices stand in for the max-min objective: between annealing steps, a multiplicative
   weights update lowers the price of each class that is above the minimum completion.
3. ``optimize_placement`` fills the grid, and anneals again with collision checks to recover the
   galaxies that placement removed. Small problems end with a large neighborhood search.
4. ``balance_exposures`` keeps each exposure within its limit on the fibers in use.

A *sweep* tries one move for each pair. All limits count moves, so no result depends on CPU speed.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from galviz.core.errors import InputError
from galviz.fibers.instruments.arrays import BoolArray, FloatArray, IntArray
from galviz.fibers.scheduling.solver.balancing import balance_exposures
from galviz.fibers.scheduling.solver.moves import (
    ClassPrices,
    insert_galaxies,
    swap_by_rank,
    try_ejection_moves,
)
from galviz.fibers.scheduling.solver.placement import fill_grid, repair_grid
from galviz.fibers.scheduling.solver.problem import AssignmentProblem
from galviz.fibers.scheduling.solver.ruin_recreate import create_objective, rebuild_neighborhoods
from galviz.fibers.scheduling.solver.state import create_search_state, iterate_chunks

# Limits on the work, at an effort of 1.
_RELATIVE_GAP = 0.001  # the search stops this far below the bound
_MAX_SWEEPS, _QUICK_SWEEPS, _REPAIR_SWEEPS = 1200, 5, 6
_MAX_MOVES = 60_000_000
_MIN_MOVES_TO_STALL = 1_000_000  # a shorter round without a gain does not end the search
_ROUND_FRACTIONS = (1 / 125, 1 / 25, 1 / 5, 1)  # of the sweep limit
# The cooling schedule. Each step has one temperature and one set of prices.
_MAX_STEPS, _BASE_STEPS, _MIN_MOVES_PER_STEP = 400, 30, 50
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 0.35, 0.05  # in exposures
_INITIAL_SHARPNESS, _FINAL_SHARPNESS = 10.0, 600.0
_PRICE_LEARNING_RATE = 0.1
_MAX_PRICE_GAP = 8.0  # in log price
# Greedy insertion.
_FILL_EXPANSIONS = 60
_MAX_FILL_PAIRS_PER_TIMELINE, _MAX_FILL_PAIRS = 30, 50_000
_MAX_NETWORK_EDGES = 2_000_000
_MAX_LOCAL_REPAIR_FRACTION = 0.05  # of the pairs
# Large neighborhood search.
_REBUILD_MAX_GALAXIES = 1000  # larger problems would get too few iterations for each galaxy
_REBUILD_WORK_PER_PAIR, _REBUILD_MAX_WORK = 200_000, 10_000_000
_REBUILD_STEPS, _REBUILD_TEMPERATURE = 20, 0.4


class AssignmentSearch:
    """One search. Long phases yield their progress from 0 to 1, and obey ``stop_requested``.

    ``move_fraction`` scales the move limit, for a problem that is one patch of a survey.
    """

    def __init__(
        self, problem: AssignmentProblem, seed: int, effort: float, move_fraction: float = 1
    ) -> None:
        self.problem, self.seed, self.effort = problem, seed, effort
        self.stop_requested = False
        self.state = create_search_state(problem, seed)
        self.graph, self.assignment = self.state.graph, self.state.assignment
        self.completed_weight = problem.observed_weight.copy()
        self._max_moves, self._bound = move_fraction * _MAX_MOVES, 1.0
        self._max_completion = problem.max_completion
        self.is_scored = self._max_completion > 0
        self._pair_class = problem.galaxy_class[problem.pair_galaxy]
        self._pair_exposures = problem.required_exposures[problem.pair_galaxy]
        # Galaxies with many exposures are the hardest to fit, so their pairs come first.
        tiebreak = np.random.default_rng(seed).random(len(problem.weight))
        galaxies = np.lexsort((tiebreak, problem.rank, -problem.required_exposures))
        pair_counts = np.diff(self.graph.galaxy_start)[galaxies]
        offsets = self.graph.galaxy_start[galaxies] - pair_counts.cumsum() + pair_counts
        self._insertion_order = np.repeat(offsets, pair_counts) + np.arange(len(problem.pair_id))
        # The log value of one more galaxy of each class starts at its mean exposure count.
        class_count = len(problem.total_weight)
        exposures = np.bincount(self._pair_class, self._pair_exposures, class_count) + 1
        self._log_value = np.log(exposures / (np.bincount(self._pair_class, None, class_count) + 1))

    @property
    def completions(self) -> FloatArray:
        """The completion of each class."""
        return self.completed_weight / self.problem.total_weight

    @property
    def score(self) -> float:
        """The minimum completion among the classes in which any galaxy can be completed."""
        return float(self.completions[self.is_scored].min(initial=1))

    @property
    def leximin_key(self) -> tuple[float, ...]:
        """The sorted completions, which order assignments by their lowest class, then the next."""
        return tuple(np.sort(self.completions).tolist())

    def initialize_assignment(self, method: str) -> None:
        """Insert galaxies up to quotas, then fill the remaining exposures.

        ``greedy`` sets a quota for each class, and ``network`` for each timeline and galaxy type.
        """
        problem = self.problem
        if method == "network":
            self._insert_pairs(self._insertion_order, *_predict_quotas(problem, self.seed), 0)
        elif len(problem.total_weight) > 1:
            demand = max(int(problem.required_exposures.sum()), 1)
            supply = np.minimum(
                problem.sum_per_block(problem.timeline_length), problem.block_capacity
            )
            completion = min(1, int(supply.sum()) / demand)
            quotas = np.ceil(completion * problem.total_weight - self.completed_weight)
            self._insert_pairs(self._insertion_order, self._pair_class, quotas.astype(np.int64), 0)
        self._fill_free_exposures()

    def allocate_quickly(self) -> None:
        """Initialize and anneal briefly, which comes within about 1% of a full search."""
        self.initialize_assignment("greedy")
        if not self.assignment.is_selected.all():
            list(self._run_annealing(self.graph.timeline_pairs, _QUICK_SWEEPS, accept_losses=True))

    def place_quickly(self) -> None:
        """Fill the grid, with a brief repair if that removes galaxies."""
        if self._fill_grid().any():
            list(self._run_annealing(self.graph.timeline_pairs, _REPAIR_SWEEPS / 3))

    def optimize_allocation(self, bound: float) -> Iterator[float]:
        """Anneal without collision checks, until the score is close to ``bound``."""
        self._bound = bound
        # Galaxies with few exposures are easy to pack, and need fewer moves.
        sweeps = _MAX_SWEEPS * min(1, 0.05 + self._pair_exposures.max(initial=0) / 12)
        target_score = self._compute_target_score(bound)
        yield from self._anneal_in_rounds(self.graph.timeline_pairs, sweeps, target_score)

    def optimize_placement(self) -> Iterator[float]:
        """Fill the grid, and improve the result with moves that check collisions."""
        target_score = self._compute_target_score(self.score, _RELATIVE_GAP / 2)
        lost_galaxy = self._fill_grid()
        if lost_galaxy.any():
            yield from self._recover_collision_losses(lost_galaxy, target_score)
        if self.graph.galaxy_count <= _REBUILD_MAX_GALAXIES:
            yield from self._rebuild_neighborhoods()
        if self.problem.rank.any():
            for pairs in iterate_chunks(self._insertion_order):
                swap_by_rank(self.state, pairs, self.compute_prices(0.0), self.problem.rank)
            self._fill_free_exposures()

    def repair_boundaries(self, is_boundary: BoolArray) -> Iterator[float]:
        """Adopt ``allocated`` and ``grid`` as written, and repair the masked timelines."""
        graph, assignment = self.graph, self.assignment
        used = np.bincount(graph.pair_timeline, assignment.allocated, len(is_boundary)).astype(int)
        assignment.free_exposures[:] = graph.timeline_length - used
        assignment.free_capacity[:] -= self.problem.sum_per_block(used)
        assignment.is_selected[graph.pair_galaxy[assignment.allocated > 0]] = True
        repair_grid(self.state, is_boundary)
        self._recount_completed_weight()
        if len(pairs := self._select_pairs(is_boundary)):
            yield from self._run_annealing(pairs, _REPAIR_SWEEPS / 2, fill_mask=is_boundary)

    def balance_exposures(self) -> None:
        """Rearrange the grid so that no exposure uses more than its block's ``max_fibers``."""
        balance_exposures(self.state, self.problem.max_fibers.astype(np.int64))
        self._recount_completed_weight()

    def list_placed_exposures(self) -> tuple[IntArray, IntArray]:
        """Return the ``pair_id`` and the exposure within its block, for each filled grid cell."""
        timeline, exposure = np.nonzero(self.assignment.grid >= 0)
        return self.problem.pair_id[self.assignment.grid[timeline, exposure]], exposure

    def find_blocked_pairs(self) -> BoolArray:
        """Mask the pairs of unselected galaxies whose timeline has enough available exposures."""
        free_capacity = self.assignment.free_capacity[self.graph.timeline_block]
        available = np.minimum(self.assignment.free_exposures, free_capacity)
        is_selected = self.assignment.is_selected[self.graph.pair_galaxy]
        return ~is_selected & (available[self.graph.pair_timeline] >= self._pair_exposures)

    def _recount_completed_weight(self) -> None:
        self.completed_weight = self.problem.compute_completed_weight(self.assignment.is_selected)

    def _select_pairs(self, timeline_mask: BoolArray) -> IntArray:
        pairs = self.graph.timeline_pairs
        return pairs[timeline_mask[self.graph.pair_timeline[pairs]]]

    def _insert_pairs(
        self, pairs: IntArray, groups: IntArray, quotas: IntArray, expansions: int
    ) -> None:
        for chunk in iterate_chunks(pairs):
            insert_galaxies(self.state, chunk, groups, quotas, expansions)
        self._recount_completed_weight()

    def _fill_free_exposures(self, timeline_mask: BoolArray | None = None) -> None:
        """Insert the galaxies that still fit, by lowest completion or by weight per exposure."""
        problem, pairs = self.problem, self._insertion_order
        pairs = pairs[~self.assignment.is_selected[problem.pair_galaxy[pairs]]]
        if timeline_mask is not None:
            pairs = pairs[timeline_mask[problem.pair_timeline[pairs]]]
        keys = (
            problem.required_exposures / problem.weight
            if len(problem.total_weight) == 1
            else self.completions[problem.galaxy_class]
        )
        pairs = pairs[np.argsort(keys[problem.pair_galaxy[pairs]], kind="stable")]
        quotas = np.full(len(problem.total_weight), len(pairs))
        timeline_count = len(problem.timeline_block)
        if len(pairs) > max(_MAX_FILL_PAIRS_PER_TIMELINE * timeline_count, _MAX_FILL_PAIRS):
            # Path searches dominate the cost, and fail alike for equal galaxies on a timeline.
            self._insert_pairs(pairs, self._pair_class, quotas, 0)
            group_keys = [problem.pair_timeline[pairs], self._pair_exposures[pairs]]
            # Without the copy the array is read-only, for which numba would compile again.
            pairs = pd.Series(pairs).groupby(group_keys).head(1).to_numpy(copy=True)
        self._insert_pairs(pairs, self._pair_class, quotas, _FILL_EXPANSIONS)

    def _fill_grid(self) -> BoolArray:
        """Fill the grid, and return a mask of the timelines that lost a galaxy."""
        lost_galaxy = fill_grid(self.state)
        self._recount_completed_weight()
        return lost_galaxy

    def _recover_collision_losses(
        self, lost_galaxy: BoolArray, target_score: float
    ) -> Iterator[float]:
        """Anneal the timelines in the mask ``lost_galaxy`` and their neighbors."""
        is_affected = lost_galaxy | np.append(lost_galaxy, False)[self.problem.neighbors].any(1)
        pairs, all_pairs = self._select_pairs(is_affected), self.graph.timeline_pairs
        if len(pairs) < _MAX_LOCAL_REPAIR_FRACTION * len(all_pairs):
            self._fill_free_exposures(is_affected)
            yield from (
                0 for _ in self._run_annealing(pairs, _REPAIR_SWEEPS, fill_mask=is_affected)
            )
            if self.score >= target_score:
                return
        self._fill_free_exposures()
        self.state.collision_check_count[0] = 0
        yield from (0 for _ in self._run_annealing(all_pairs, _REPAIR_SWEEPS))
        checks_per_move = self.state.collision_check_count[0] / (_REPAIR_SWEEPS * len(all_pairs))
        yield from self._anneal_in_rounds(pairs, _MAX_SWEEPS, target_score, 6 + checks_per_move / 2)

    def _can_improve(self) -> bool:
        """Return whether the bound allows a higher score."""
        target_score = self._compute_target_score(self._bound)
        if self.assignment.is_selected.all() or self.score >= target_score:
            return False
        totals = self.problem.total_weight[self.is_scored]
        next_score = ((np.floor(self.score * totals + 1e-9) + 1) / totals).min()  # if weights are 1
        return bool((self.problem.weight != 1).any() or next_score <= self._bound + 1e-9)

    def _rebuild_neighborhoods(self) -> Iterator[float]:
        """Run the large neighborhood search, and keep its result only if the score rises."""
        best_score = initial_score = self.score
        objective = create_objective(self.problem, self.completed_weight)
        best, can_improve = self.assignment.copy(), self._can_improve()
        work_limit = min(_REBUILD_WORK_PER_PAIR * len(self.problem.pair_id), _REBUILD_MAX_WORK)
        for step in range(_REBUILD_STEPS):
            if self.stop_requested or not can_improve:
                break
            temperature = _REBUILD_TEMPERATURE * (1 - (step + 1) / _REBUILD_STEPS)
            work = int(self.effort * work_limit / _REBUILD_STEPS)
            while work > 0 and can_improve:
                threshold = best_score + 1e-12
                work -= rebuild_neighborhoods(self.state, objective, work, temperature, threshold)
                if self.score > threshold:
                    best, best_score = self.assignment.copy(), self.score
                    can_improve = self._can_improve()
            yield 1
        self.assignment.copy_from(best)
        self._recount_completed_weight()
        if best_score > initial_score:  # the classes above the minimum may have lost galaxies
            yield from (1 for _ in self._run_annealing(self.graph.timeline_pairs, _REPAIR_SWEEPS))

    def _compute_target_score(self, bound: float, gap: float = _RELATIVE_GAP) -> float:
        """Compute the score at which to stop. There is no gap if a class can reach its maximum."""
        is_saturated = bound >= self._max_completion[self.is_scored].min(initial=1) - 1e-9
        return bound - 1e-9 if is_saturated else bound * (1 - gap / max(self.effort, 0.1))

    def _anneal_in_rounds(
        self, pairs: IntArray, max_sweeps: float, target_score: float, move_cost: float = 1
    ) -> Iterator[float]:
        """Anneal with increasingly slow cooling, until the score reaches its target or stalls."""
        graph = self.graph
        # The cost of a move grows with the number of pairs on its timeline.
        pair_counts = np.diff(graph.timeline_start)[graph.pair_timeline[pairs]]
        sweep_cost = move_cost * np.maximum(1, pair_counts / 30).sum()
        # A sweep tries a galaxy once in each of its blocks, and each try searches them all.
        blocks_per_galaxy = self.problem.find_first_pairs().sum() / graph.galaxy_count
        max_sweeps = min(max_sweeps, self._max_moves / max(sweep_cost, 1))
        max_sweeps = self.effort * max_sweeps / blocks_per_galaxy
        rounds = [f * max_sweeps for f in _ROUND_FRACTIONS if f * max_sweeps >= 1 or f == 1]
        for round_index, sweeps in enumerate(rounds):
            previous_score = self.score
            is_on_target = round_index > 0 and previous_score >= target_score
            if self.stop_requested or self.assignment.is_selected.all() or is_on_target:
                return
            for progress in self._run_annealing(pairs, sweeps, accept_losses=True):
                yield (round_index + progress) / len(rounds)
            if len(pairs) < len(graph.timeline_pairs):  # rebalance the classes on all timelines
                for _ in self._run_annealing(graph.timeline_pairs, 2):
                    yield (round_index + 1) / len(rounds)
            gain = self.score - previous_score
            has_stalled = gain * self.effort <= previous_score * _RELATIVE_GAP / 2
            if has_stalled and sweeps * sweep_cost > _MIN_MOVES_TO_STALL * self.effort:
                return

    def compute_prices(self, sharpness: float) -> ClassPrices:
        """Lower the log price of each class with a surplus, keeping the gaps bounded.

        Adding a galaxy gains ``log_value - offset`` and removing one costs ``log_value + offset``.
        The offset of a small class is large, so each class is treated as that interval.
        """
        problem, completions = self.problem, self.completions
        offset = 0.5 * sharpness / problem.total_weight
        # A class has no surplus if removing one galaxy takes it below the lowest that can rise.
        lowest = completions[completions < self._max_completion].min(initial=1)
        surplus_completions = np.clip(lowest, completions - 1 / problem.total_weight, completions)
        log_value = self._log_value - _PRICE_LEARNING_RATE * sharpness * surplus_completions
        # The price of a class that cannot rise would otherwise diverge, and be slow to return.
        order = np.argsort(log_value - offset)
        lower = (log_value - offset)[order]
        upper = np.maximum.accumulate((log_value + offset)[order])
        excess = np.maximum(lower[1:] - upper[:-1] - _MAX_PRICE_GAP, 0)
        log_value[order] -= log_value.min() + np.append(0, excess.cumsum())
        return ClassPrices(
            galaxy_class=problem.galaxy_class,
            weight=problem.weight,
            completed_weight=self.completed_weight,
            total_weight=problem.total_weight,
            log_price=log_value + sharpness * completions - offset,
            sharpness=sharpness,
        )

    def _run_annealing(
        self,
        pairs: IntArray,
        sweeps: float,
        accept_losses: bool = False,
        fill_mask: BoolArray | None = None,
    ) -> Iterator[float]:
        """Run one cooling schedule, restore the best assignment, and fill its free exposures.

        Without ``accept_losses`` the temperature is 0, which is hill climbing.
        """
        best_key, best = self.leximin_key, self.assignment.copy()
        move_count = sweeps * len(pairs)
        step_count = min(_MAX_STEPS, 20 * sweeps, _BASE_STEPS + move_count / _MIN_MOVES_PER_STEP)
        step_count = int(np.ceil(step_count)) if self.effort else 0
        moves_per_step = max(int(move_count / max(step_count, 1)), _MIN_MOVES_PER_STEP)
        for step in range(step_count):
            if self.stop_requested:
                break
            phase = (step + 1) / step_count if accept_losses else 1
            sharpness = _interpolate_geometrically(_INITIAL_SHARPNESS, _FINAL_SHARPNESS, phase**4)
            prices = self.compute_prices(sharpness if len(self.completed_weight) > 1 else 0.0)
            temperature = accept_losses * _interpolate_geometrically(
                _INITIAL_TEMPERATURE, _FINAL_TEMPERATURE, phase
            )
            moves = np.arange(step * moves_per_step, (step + 1) * moves_per_step)
            for chunk in iterate_chunks(pairs[moves % len(pairs)]):
                try_ejection_moves(self.state, chunk, prices, temperature)
            discount = prices.sharpness * (self.completed_weight - 0.5) / prices.total_weight
            self._log_value = prices.log_price - discount
            if self.leximin_key > best_key:
                best_key = self.leximin_key
                best.copy_from(self.assignment)
            yield (step + 1) / step_count
        self.assignment.copy_from(best)
        self._recount_completed_weight()
        self._fill_free_exposures(fill_mask)


def _interpolate_geometrically(first: float, last: float, fraction: float) -> float:
    return first * (last / first) ** fraction


def _predict_quotas(problem: AssignmentProblem, seed: int) -> tuple[IntArray, IntArray]:
    """Return each pair's group, and each group's galaxy count from the pretrained network.

    A group is a timeline and a galaxy type. A type is a class and a number of exposures.
    """
    from galviz.fibers.planning.pretrained import plan_reachable_counts

    attributes = np.column_stack([problem.galaxy_class, problem.required_exposures])
    types, galaxy_type = np.unique(attributes, axis=0, return_inverse=True)
    group_count = len(problem.timeline_block) * len(types)
    if group_count > _MAX_NETWORK_EDGES:
        raise InputError(
            f"The network cannot handle {len(types):,} combinations of class and exposure count "
            "on this many fibers. Set `start` to greedy.",
            parameters=["start"],
        )
    galaxy = problem.pair_galaxy
    pair_group = problem.pair_timeline * len(types) + galaxy_type[galaxy]
    supply = np.bincount(pair_group, 1 / np.bincount(galaxy)[galaxy], group_count)
    max_length = int(problem.block_length.max())
    quotas = plan_reachable_counts(supply.reshape(-1, len(types)), types[:, 1], max_length, seed)
    return pair_group, quotas.ravel()


def compile_search(problem: AssignmentProblem) -> None:
    """Run the kernels that every search needs, so they compile in the stage that announces it."""
    search = AssignmentSearch(problem.select_pairs(np.arange(1)), seed=0, effort=1)
    search.initialize_assignment("greedy")
    try_ejection_moves(search.state, np.arange(1), search.compute_prices(0.0), 0.0)
    fill_grid(search.state)
