"""Rounding a plan to integers, and improving it by repacking pairs of fibers as knapsacks.

``counts`` is always the galaxies of each (fiber, class), and ``deadline`` a ``time.monotonic()``.
"""

import time
from collections.abc import Iterator

import numpy as np

from galviz.core.kernels import compile_kernel
from galviz.fibers.planning.problem import FloatArray, IntArray, PlanningProblem, clip_class_totals

_LOG_PRICE_GROWTH = 6.0  # over max_stalled_moves; slower growth gives a tighter packing
_PRICE_JITTER = 0.01
_WORK_PER_BATCH = 1_000_000  # moves × classes × exposures between deadline checks; milliseconds


def floor_to_feasible(problem: PlanningProblem, ratio: FloatArray) -> IntArray:
    """Floor ``ratio``, t/T, then remove galaxies that exceed a fiber's time or a class's size."""
    counts = np.floor(np.maximum(ratio, 0)).astype(np.int64)
    class_exposures = problem.class_exposures
    for index in np.argsort(class_exposures):
        overtime = np.maximum(counts @ class_exposures - problem.exposures, 0)
        counts[:, index] -= np.minimum(counts[:, index], -(-overtime // class_exposures[index]))
    return clip_class_totals(counts, problem.max_counts)


def tune_plan(
    problem: PlanningProblem, counts: IntArray, seed: int, deadline: float
) -> Iterator[IntArray]:
    """Maximize class levels in lexicographic order: the minimum, then the next lowest, and so on.

    Yields the best plan so far after each attempt, and at least once.
    """
    is_active = np.ones(problem.class_count, bool)
    met_demand = problem.compute_demand(problem.compute_score(counts.sum(0)))
    level_step = problem.time_bound / 16
    is_score_final = False  # later classes do not affect the score, so they get fewer moves
    while (is_active := is_active & (met_demand < problem.max_counts)).any():
        if time.monotonic() >= deadline:
            break
        levels = np.where(is_active, met_demand / problem.goal_counts, np.inf)
        lowest_class = int(levels.argmin())
        min_demand = met_demand + (np.arange(problem.class_count) == lowest_class)
        step_demand = problem.compute_demand(levels[lowest_class] + level_step)
        demand = np.maximum(min_demand, np.where(is_active, step_demand, 0))
        max_stalled_moves = (
            500 + problem.fibers // 4 if is_score_final else 30_000 + 2 * problem.fibers
        )
        improved = repack_to_demand(problem, counts, demand, max_stalled_moves, seed, deadline)
        if improved is not None:
            counts, met_demand = improved, demand
            level_step *= 2 if is_score_final else 1
        elif (demand == min_demand).all():  # not even one more galaxy of lowest_class fits
            is_active[lowest_class], is_score_final = False, True
        else:  # bisect toward the highest level among the classes whose demand was raised
            failed_level = ((demand - 1) / problem.goal_counts)[demand > met_demand].max()
            level_step = (failed_level - levels[lowest_class]) / 2
        yield counts
    yield counts


def repack_to_demand(
    problem: PlanningProblem,
    counts: IntArray,
    demand: IntArray,
    max_stalled_moves: int,
    seed: int,
    deadline: float,
) -> IntArray | None:
    """Search from ``counts`` for a plan whose class totals equal ``demand``, or return None.

    A move unassigns the galaxies of two fibers, and refills each with the highest-value knapsack
    of unassigned galaxies. The price of a class grows while it has unassigned galaxies, so classes
    that are hard to pack displace the others. The search fails at ``deadline``, or after
    ``max_stalled_moves`` moves with no new minimum of the unassigned time.
    """
    class_exposures, exposures = problem.class_exposures, problem.exposures
    if demand @ class_exposures > problem.total_exposures:
        return None
    counts = np.ascontiguousarray(clip_class_totals(counts, demand))
    unassigned, free_time = demand - counts.sum(0), exposures - counts @ class_exposures
    prices = 1 + 0.1 * class_exposures / exposures
    move, move_limit, min_unassigned_time = 0, max_stalled_moves, int(unassigned @ class_exposures)
    while min_unassigned_time and move < move_limit and time.monotonic() < deadline:
        batch_end = move + _WORK_PER_BATCH // (problem.class_count * exposures)
        move, move_limit, min_unassigned_time = _run_moves(
            counts, unassigned, free_time, prices, class_exposures, exposures,
            move, batch_end, move_limit, min_unassigned_time, max_stalled_moves, seed,
        )  # fmt: skip
    return None if min_unassigned_time else counts


def compile_kernels() -> None:
    """Solve a one-galaxy problem, so that compilation does not count against a time limit."""
    ones = np.ones(1, np.int64)
    problem = PlanningProblem(("a",), ones, ones, np.ones(1), fibers=1, exposures=1, fields=1)
    repack_to_demand(problem, np.zeros((1, 1), np.int64), ones, 1, seed=0, deadline=np.inf)


@compile_kernel
def _run_moves(
    counts: IntArray,
    unassigned: IntArray,
    free_time: IntArray,
    prices: FloatArray,
    class_exposures: IntArray,
    exposures: int,
    move: int,
    batch_end: int,
    move_limit: int,
    min_unassigned_time: int,
    max_stalled_moves: int,
    seed: int,
) -> tuple[int, int, int]:
    """Run moves up to ``batch_end``, updating the first four arrays in place.

    Returns the new ``move``, ``move_limit`` and ``min_unassigned_time``.
    """
    np.random.seed(seed + move)  # noqa: NPY002  (numba's generator, which is thread-local)
    fiber_count, class_count = counts.shape
    # Binary splitting: items of 1, 2, 4, … galaxies turn the bounded knapsack into a 0/1 knapsack.
    max_items = class_count * 10
    item_classes, item_sizes = np.empty(max_items, np.int64), np.empty(max_items, np.int64)
    is_selected = np.empty((max_items, exposures + 1), np.bool_)  # (item, capacity)
    best_values = np.empty(exposures + 1)  # (capacity,)
    while min_unassigned_time and move < min(batch_end, move_limit):
        move += 1
        second_fiber = np.random.randint(fiber_count)  # noqa: NPY002
        for _ in range(8):  # prefer a fiber with free time, which an exchange of galaxies can use
            if free_time[second_fiber]:
                break
            second_fiber = np.random.randint(fiber_count)  # noqa: NPY002
        for index in range(class_count):
            unassigned[index] += counts[second_fiber, index]
            counts[second_fiber, index] = 0
        for fiber in (move % fiber_count, second_fiber):
            item_count = 0
            best_values[:] = 0
            for index in range(class_count):
                unassigned[index] += counts[fiber, index]
                counts[fiber, index] = 0
                remaining, size = min(unassigned[index], exposures // class_exposures[index]), 1
                if not remaining:
                    continue
                jitter = 1 + _PRICE_JITTER * np.random.random()  # noqa: NPY002
                galaxy_value = class_exposures[index] * prices[index] * jitter
                while remaining:
                    size = min(size, remaining)
                    item_time = size * class_exposures[index]
                    is_selected[item_count, :item_time] = False
                    for capacity in range(exposures, item_time - 1, -1):
                        value = best_values[capacity - item_time] + size * galaxy_value
                        is_selected[item_count, capacity] = value > best_values[capacity]
                        best_values[capacity] = max(value, best_values[capacity])
                    item_classes[item_count], item_sizes[item_count] = index, size
                    item_count, remaining, size = item_count + 1, remaining - size, 2 * size
            capacity = exposures
            for item in range(item_count - 1, -1, -1):
                if is_selected[item, capacity]:
                    counts[fiber, item_classes[item]] += item_sizes[item]
                    unassigned[item_classes[item]] -= item_sizes[item]
                    capacity -= item_sizes[item] * class_exposures[item_classes[item]]
            free_time[fiber] = capacity
        unassigned_time, max_price = 0, 0.0
        for index in range(class_count):
            unassigned_time += unassigned[index] * class_exposures[index]
            if unassigned[index]:
                prices[index] *= 1 + _LOG_PRICE_GROWTH / max_stalled_moves
            max_price = max(max_price, prices[index])
        if max_price > 1e6:
            prices /= max_price
        if unassigned_time < min_unassigned_time:
            min_unassigned_time, move_limit = unassigned_time, move + max_stalled_moves
    return move, move_limit, min_unassigned_time
