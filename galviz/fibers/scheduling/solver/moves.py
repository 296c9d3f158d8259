"""The moves of the local search. After placement, each keeps the grid free of conflicts.

An *insertion* adds a galaxy without removing any other. An *ejection move* forces a galaxy in,
ejects random galaxies until it fits, and refills the released exposures. Simulated annealing
accepts or rejects an ejection move by the Metropolis criterion.
"""

import math
from typing import NamedTuple

from galviz.core.kernels import compile_kernel, compile_subroutine, to_pointers
from galviz.fibers.instruments.arrays import FloatArray, IntArray
from galviz.fibers.scheduling.solver.flow import allocate_exposures, get_residual_capacity
from galviz.fibers.scheduling.solver.placement import update_grid
from galviz.fibers.scheduling.solver.state import (
    ALLOCATION_CHANGE,
    SELECTION_CHANGE,
    SearchState,
    UndoLog,
    count_available_exposures,
    count_timeline_pairs,
    draw_index,
    draw_uniform,
    get_galaxy_pairs,
    get_pair_block,
    get_timeline_pair,
    is_log_full,
    remove_galaxy,
    roll_back,
    set_selected,
)

# Limits on the timelines that one augmenting-path search expands.
_NARROW_SEARCH_EXPANSIONS = 4
WIDE_SEARCH_EXPANSIONS = 16
_MAX_REFILL_CANDIDATES = 24  # pairs of a timeline
_BLOCK_REFILL_TRIALS = 8  # random timelines that may use a block's released capacity


class ClassPrices(NamedTuple):
    """A galaxy of class m has the value weight × exp(log_price_m − sharpness × completion_m)."""

    galaxy_class: IntArray  # (galaxy,)
    weight: FloatArray  # (galaxy,)
    completed_weight: FloatArray  # (class,), updated in place
    total_weight: FloatArray  # (class,)
    log_price: FloatArray  # (class,)
    sharpness: float


@compile_subroutine
def insert_galaxy(state: SearchState, pair: int, max_expansions: int) -> bool:
    """Select the galaxy of ``pair`` if it fits without an ejection, and return whether it did."""
    galaxy, checkpoint = state.graph.pair_galaxy[pair], state.log.size[0]
    if state.assignment.is_selected[galaxy] or is_log_full(state.log):
        return False
    if not _has_block_capacity(state, galaxy):
        return False
    # Collision checks slow the path search down, so only the retry after a collision makes them.
    for attempt in range(2):
        set_selected(state, galaxy, True)
        state.avoid_collisions[0] = attempt
        required = state.graph.required_exposures[galaxy]
        missing = allocate_exposures(state, pair, required, max_expansions)
        state.avoid_collisions[0] = False
        if not missing and update_grid(state, checkpoint, -1):
            return True
        roll_back(state, checkpoint)
        if missing:
            break
    return False


@compile_subroutine
def _has_block_capacity(state: SearchState, galaxy: int) -> bool:
    """Return whether the galaxy's own blocks have the capacity for it, which spares a search."""
    missing, previous_block = state.graph.required_exposures[galaxy], -1
    for pair in get_galaxy_pairs(state.graph, galaxy):
        block = get_pair_block(state.graph, pair)
        if block != previous_block:
            missing, previous_block = missing - state.assignment.free_capacity[block], block
        if missing <= 0:
            return True
    return False


@compile_kernel
def insert_galaxies(
    state: SearchState, pairs: IntArray, pair_group: IntArray, quotas: IntArray, max_expansions: int
) -> None:
    """Insert ``pairs`` in order. Each insertion decrements ``quotas[pair_group[pair]]``, to 0.

    In a limited block most path searches fail, so a galaxy's next pairs are then skipped.
    """
    state, failed_galaxy = to_pointers(state), -1
    for pair in pairs:
        state.log.size[0] = state.paths.queue_size[0] = 0
        if quotas[pair_group[pair]] <= 0 or state.graph.pair_galaxy[pair] == failed_galaxy:
            continue
        if insert_galaxy(state, pair, max_expansions):
            quotas[pair_group[pair]] -= 1
        elif (
            state.paths.queue_size[0] and state.graph.is_limited[get_pair_block(state.graph, pair)]
        ):
            failed_galaxy = state.graph.pair_galaxy[pair]


@compile_kernel
def swap_by_rank(
    state: SearchState, pairs: IntArray, prices: ClassPrices, rank: FloatArray
) -> None:
    """Let each galaxy replace the worst-ranked one of equal class and weight on its timeline."""
    state = to_pointers(state)
    graph = state.graph
    for pair in pairs:
        galaxy = worst = graph.pair_galaxy[pair]
        for index in range(count_timeline_pairs(graph, graph.pair_timeline[pair])):
            other_pair = get_timeline_pair(graph, graph.pair_timeline[pair], index)
            other = graph.pair_galaxy[other_pair]
            if (
                state.assignment.allocated[other_pair]
                and prices.galaxy_class[other] == prices.galaxy_class[galaxy]
                and prices.weight[other] == prices.weight[galaxy]
                and rank[other] > rank[worst]
            ):
                worst = other
        if worst != galaxy and not state.assignment.is_selected[galaxy]:
            state.log.size[0] = 0
            remove_galaxy(state, worst)
            if not insert_galaxy(state, pair, WIDE_SEARCH_EXPANSIONS):
                roll_back(state, 0)


@compile_kernel
def try_ejection_moves(
    state: SearchState, pairs: IntArray, prices: ClassPrices, temperature: float
) -> None:
    """Make an ejection move for each unselected galaxy, and apply the Metropolis criterion."""
    state, prices = to_pointers(state), to_pointers(prices)
    for pair in pairs:
        galaxy = state.graph.pair_galaxy[pair]
        if state.assignment.is_selected[galaxy]:
            continue
        state.log.size[0] = 0
        if _force_galaxy(state, pair):
            # ``temperature`` is in exposures at this galaxy's price, to suit every class.
            scale = temperature / state.graph.required_exposures[galaxy]
            tolerance = -scale * math.log(1 - draw_uniform(state.rng))
            gain = _update_completed_weight(state.log, prices, galaxy, 1)
            if gain / prices.weight[galaxy] + tolerance > 1e-9:
                continue
            _update_completed_weight(state.log, prices, galaxy, -1)
        roll_back(state, 0)


@compile_subroutine
def _force_galaxy(state: SearchState, pair: int) -> bool:
    """Make one ejection move for the galaxy of ``pair``, and return whether it is feasible."""
    graph, galaxy = state.graph, state.graph.pair_galaxy[pair]
    first_pair, end_pair = graph.galaxy_start[galaxy], graph.galaxy_start[galaxy + 1]
    initial_capacity = state.assignment.free_capacity[get_pair_block(graph, pair)]
    set_selected(state, galaxy, True)
    missing = graph.required_exposures[galaxy]
    # Avoiding collisions ejects fewer galaxies; ignoring them lets the others change blocks.
    if (
        state.is_placed[0]
        and get_pair_block(graph, first_pair) != get_pair_block(graph, end_pair - 1)
        and draw_uniform(state.rng) < 0.5
    ):
        state.avoid_collisions[0] = True
        missing = allocate_exposures(state, pair, missing, _NARROW_SEARCH_EXPANSIONS)
        state.avoid_collisions[0] = False
    missing = _allocate_with_ejection(state, pair, missing)
    if missing:  # the galaxy requires more exposures than this block has
        pair_count = end_pair - first_pair
        offset = draw_index(state.rng, pair_count)
        for step in range(pair_count):
            other_pair = first_pair + (offset + step) % pair_count
            if missing and get_residual_capacity(state, other_pair, -1):
                missing = _allocate_with_ejection(state, other_pair, missing)
    first_grid_entry = state.log.size[0]
    if missing or not update_grid(state, 0, galaxy):
        return False
    _refill_after_ejection(state, pair, first_grid_entry)
    block = get_pair_block(graph, pair)
    for _ in range(_BLOCK_REFILL_TRIALS if graph.is_limited[block] else 0):
        if state.assignment.free_capacity[block] <= initial_capacity:
            break
        _refill_timeline(state, graph.pair_timeline[_draw_block_pair(state, block)])
    return True


@compile_subroutine
def _allocate_with_ejection(state: SearchState, pair: int, requested: int) -> int:
    """Eject random galaxies from the timeline of ``pair``. Return the exposures still missing.

    If the timeline has free exposures but its block has no capacity, eject from the whole block.
    """
    graph, allocated = state.graph, state.assignment.allocated
    timeline = graph.pair_timeline[pair]
    pair_count = count_timeline_pairs(graph, timeline)
    missing = allocate_exposures(state, pair, requested, _NARROW_SEARCH_EXPANSIONS)
    for _ in range(8 * pair_count):
        fills_timeline = allocated[pair] == graph.timeline_length[timeline]
        if not missing or fills_timeline or is_log_full(state.log):
            break
        ejected_pair = get_timeline_pair(graph, timeline, draw_index(state.rng, pair_count))
        if state.assignment.free_exposures[timeline] and not count_available_exposures(
            state, timeline
        ):
            ejected_pair = _draw_block_pair(state, graph.timeline_block[timeline])
        if allocated[ejected_pair] and ejected_pair != pair:
            remove_galaxy(state, graph.pair_galaxy[ejected_pair])
            missing = allocate_exposures(state, pair, missing, _NARROW_SEARCH_EXPANSIONS)
    return missing


@compile_subroutine
def _draw_block_pair(state: SearchState, block: int) -> int:
    start, end = state.graph.block_start[block], state.graph.block_start[block + 1]
    return state.graph.timeline_pairs[start + draw_index(state.rng, end - start)]


@compile_subroutine
def _refill_after_ejection(state: SearchState, forced_pair: int, first_grid_entry: int) -> None:
    """Refill the timeline of ``forced_pair``, and the others on which the move freed exposures.

    The log entries from ``first_grid_entry`` on come from ``update_grid``, that is from collisions.
    """
    graph, log = state.graph, state.log
    timeline, entry_count = graph.pair_timeline[forced_pair], log.size[0]
    block = graph.timeline_block[timeline]
    _refill_timeline(state, timeline)
    for entry in range(entry_count):
        key, is_collision = log.key[entry], entry >= first_grid_entry
        if log.kind[entry] == ALLOCATION_CHANGE and log.value[entry] < 0:
            is_other_block = get_pair_block(graph, key) != block
            if is_other_block or (is_collision and graph.pair_timeline[key] != timeline):
                _refill_timeline(state, graph.pair_timeline[key])
        elif log.kind[entry] == SELECTION_CHANGE and (is_collision or graph.is_limited[block]):
            insert_galaxy(state, graph.galaxy_start[key], _NARROW_SEARCH_EXPANSIONS)


@compile_subroutine
def _refill_timeline(state: SearchState, timeline: int) -> None:
    """Insert galaxies on ``timeline``, skipping those at least as long as one that failed."""
    graph, pair_count = state.graph, count_timeline_pairs(state.graph, timeline)
    offset, shortest_failure = draw_index(state.rng, pair_count), 1 << 30
    for step in range(min(pair_count, _MAX_REFILL_CANDIDATES)):
        if not count_available_exposures(state, timeline):
            break
        pair = get_timeline_pair(graph, timeline, (offset + step) % pair_count)
        galaxy = graph.pair_galaxy[pair]
        if (
            not state.assignment.is_selected[galaxy]
            and graph.required_exposures[galaxy] < shortest_failure
            and not insert_galaxy(state, pair, _NARROW_SEARCH_EXPANSIONS)
        ):
            shortest_failure = graph.required_exposures[galaxy]


@compile_subroutine
def _update_completed_weight(
    log: UndoLog, prices: ClassPrices, forced_galaxy: int, sign: int
) -> float:
    """Apply (``sign=1``) or revert (``sign=-1``) the logged selections in ``prices``.

    When applying, return the gain in value, in units of the price of ``forced_galaxy``.
    """
    galaxy_class, weight, completed, total, log_price, sharpness = prices
    index, gain = galaxy_class[forced_galaxy], 0.0
    reference = log_price[index] - sharpness * completed[index] / total[index]
    for entry in range(log.size[0]):
        if log.kind[entry] == SELECTION_CHANGE:
            index = galaxy_class[log.key[entry]]
            change = sign * log.value[entry] * weight[log.key[entry]]
            if sign > 0:
                completion = (completed[index] + min(change, 0)) / total[index]
                exponent = log_price[index] - sharpness * completion - reference
                gain += change * math.exp(min(exponent, 50.0))
            completed[index] += change
    return gain
