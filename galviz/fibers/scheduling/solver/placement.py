"""Placing allocated exposures in the grid without conflicts, by min-conflicts local search.

Two pairs conflict in an exposure if their arms collide, or if they put one galaxy on two fibers.
Each timeline first permutes whole galaxies, which keeps a galaxy's exposures consecutive. A
remaining conflict is repaired by swapping single exposures, or else by removing the galaxy.
"""

import numpy as np

from galviz.core.kernels import compile_kernel, compile_subroutine, to_pointers
from galviz.fibers.instruments import collisions
from galviz.fibers.instruments.arrays import BoolArray, IntArray
from galviz.fibers.scheduling.solver.state import (
    ALLOCATION_CHANGE,
    SearchState,
    clear_excess_cells,
    count_timeline_pairs,
    draw_index,
    draw_uniform,
    get_galaxy_pairs,
    get_pair_block,
    get_placed_pair,
    get_timeline_pair,
    is_log_full,
    iterate_chunks,
    remove_galaxy,
    roll_back,
    set_placed_pair,
)

_PASS_COUNT = 12
_MAX_PERMUTATIONS = 30  # for each timeline in each pass
_arms_collide = compile_kernel(collisions.detect_collisions)


def fill_grid(state: SearchState) -> BoolArray:
    """Place all allocated exposures. Return a mask of the timelines that lost a galaxy."""
    has_conflict = np.ones(len(state.assignment.grid), bool)
    for _ in range(_PASS_COUNT):
        for timelines in iterate_chunks(np.flatnonzero(has_conflict)):
            _permute_timelines(state, timelines, has_conflict)
    return repair_grid(state, has_conflict)


def repair_grid(state: SearchState, may_conflict: BoolArray) -> BoolArray:
    """Resolve the conflicts of the masked timelines. Return a mask of those that lost a galaxy."""
    initial_allocation = state.assignment.allocated.copy()
    state.assignment.placed[:] = initial_allocation
    state.is_placed[0] = True
    for timelines in iterate_chunks(np.flatnonzero(may_conflict)):
        _repair_timelines(state, timelines)
    reduced = state.graph.pair_timeline[state.assignment.allocated < initial_allocation]
    return np.bincount(reduced, minlength=len(may_conflict)) > 0


@compile_subroutine
def find_conflicting_timeline(state: SearchState, pair: int, exposure: int) -> int:
    """Return a timeline that conflicts with ``pair`` in ``exposure``, or -1."""
    graph = state.graph
    for other_pair in get_galaxy_pairs(graph, graph.pair_galaxy[pair]):
        if (
            other_pair != pair
            and get_pair_block(graph, other_pair) == get_pair_block(graph, pair)
            and get_placed_pair(state, graph.pair_timeline[other_pair], exposure) == other_pair
        ):
            return graph.pair_timeline[other_pair]
    return find_colliding_timeline(state, pair, exposure)


@compile_subroutine
def find_colliding_timeline(state: SearchState, pair: int, exposure: int) -> int:
    """Return a neighboring timeline whose arm collides with ``pair`` in ``exposure``, or -1."""
    tip, elbow, neighbors, max_neighbors, clearance = state.geometry
    state.collision_check_count[0] += 1
    for column in range(max_neighbors):
        neighbor = neighbors[state.graph.pair_timeline[pair] * max_neighbors + column]
        other = get_placed_pair(state, neighbor, exposure) if neighbor >= 0 else -1
        if other >= 0 and _arms_collide(
            tip[pair], elbow[pair], tip[other], elbow[other], clearance
        ):
            return neighbor
    return -1


@compile_kernel
def _permute_timelines(state: SearchState, timelines: IntArray, has_conflict: BoolArray) -> None:
    """Fill each timeline with the random order of its pairs that has the fewest conflicts."""
    grid, state = state.assignment.grid, to_pointers(state)
    allocated, free_exposures = state.assignment.allocated, state.assignment.free_exposures
    order = np.empty(state.grid_width + 1, np.int64)  # pairs, and -1 for the free exposures
    trial_row = np.empty(state.grid_width, np.int64)
    for timeline in timelines:
        pair_count = 0
        for index in range(count_timeline_pairs(state.graph, timeline)):
            order[pair_count] = get_timeline_pair(state.graph, timeline, index)
            pair_count += allocated[order[pair_count]] > 0
        order[pair_count], min_conflicts = -1, 1 << 30
        for _ in range(min(_MAX_PERMUTATIONS, (pair_count + 1) ** 2)):
            exposure = conflicts = 0
            for index in range(pair_count + 1):
                pair = order[index]
                for _ in range(allocated[pair] if pair >= 0 else free_exposures[timeline]):
                    trial_row[exposure] = pair
                    conflicts += pair >= 0 and find_conflicting_timeline(state, pair, exposure) >= 0
                    exposure += 1
            if conflicts <= min_conflicts:
                min_conflicts = conflicts
                for index in range(exposure):
                    grid[timeline, index] = trial_row[index]
            if not min_conflicts:
                break
            for index in range(pair_count + 1):  # Fisher-Yates shuffle
                other_index = draw_index(state.rng, index + 1)
                order[index], order[other_index] = order[other_index], order[index]
        has_conflict[timeline] = min_conflicts > 0


@compile_kernel
def _repair_timelines(state: SearchState, timelines: IntArray) -> None:
    """Move each conflicting exposure of ``timelines``, or remove its galaxy if that fails."""
    state = to_pointers(state)
    for timeline in timelines:
        for exposure in range(state.graph.timeline_length[timeline]):
            state.log.size[0] = 0
            pair = get_placed_pair(state, timeline, exposure)
            if pair >= 0 and find_conflicting_timeline(state, pair, exposure) >= 0:
                set_placed_pair(state, timeline, exposure, -1)
                if not _place_exposure(state, pair, -1):
                    roll_back(state, 0)
                    remove_galaxy(state, state.graph.pair_galaxy[pair])


@compile_subroutine
def update_grid(state: SearchState, checkpoint: int, forced_galaxy: int) -> bool:
    """Apply the allocation changes since ``checkpoint`` to the grid, and return success.

    ``forced_galaxy`` (-1 for none) may eject the galaxies that it collides with.
    """
    log, assignment = state.log, state.assignment
    entries = range(checkpoint, log.size[0] if state.is_placed[0] else checkpoint)
    for entry in entries:
        if log.kind[entry] == ALLOCATION_CHANGE:
            if is_log_full(log):
                return False
            clear_excess_cells(state, log.key[entry])
    for entry in entries:
        if log.kind[entry] == ALLOCATION_CHANGE:
            pair = log.key[entry]
            _place_in_free_cells(state, pair)
            while assignment.placed[pair] < assignment.allocated[pair]:
                if not _place_exposure(state, pair, forced_galaxy):
                    return False
    return True


@compile_subroutine
def _place_in_free_cells(state: SearchState, pair: int) -> None:
    """Place the unplaced exposures of ``pair`` in empty cells that have no conflict."""
    timeline, assignment = state.graph.pair_timeline[pair], state.assignment
    for exposure in range(state.graph.timeline_length[timeline]):
        if assignment.placed[pair] >= assignment.allocated[pair] or is_log_full(state.log):
            return
        if (
            get_placed_pair(state, timeline, exposure) < 0
            and find_conflicting_timeline(state, pair, exposure) < 0
        ):
            set_placed_pair(state, timeline, exposure, pair)


@compile_subroutine
def _place_exposure(state: SearchState, pair: int, forced_galaxy: int) -> bool:
    """Place one exposure of ``pair``, moving others if every empty cell has a conflict."""
    graph, timeline = state.graph, state.graph.pair_timeline[pair]
    if is_log_full(state.log):
        return False
    empty_count = exposure = 0
    for candidate in range(graph.timeline_length[timeline]):
        if get_placed_pair(state, timeline, candidate) < 0:
            if find_conflicting_timeline(state, pair, candidate) < 0:
                set_placed_pair(state, timeline, candidate, pair)
                return True
            empty_count += 1
            if draw_uniform(state.rng) * empty_count < 1:  # reservoir sampling
                exposure = candidate
    set_placed_pair(state, timeline, exposure, pair)
    if _swap_exposure(state, timeline, exposure):
        return True
    other_timeline = find_conflicting_timeline(state, pair, exposure)
    while other_timeline >= 0:
        if not _swap_exposure(state, other_timeline, exposure):
            ejected = graph.pair_galaxy[get_placed_pair(state, other_timeline, exposure)]
            may_eject = graph.pair_galaxy[pair] == forced_galaxy and ejected != forced_galaxy
            if not may_eject or is_log_full(state.log):
                return False
            remove_galaxy(state, ejected)
        other_timeline = find_conflicting_timeline(state, pair, exposure)
    return True


@compile_subroutine
def _swap_exposure(state: SearchState, timeline: int, exposure: int) -> bool:
    """Swap a cell with the first other cell of ``timeline`` for which neither then conflicts."""
    pair = get_placed_pair(state, timeline, exposure)
    for other_exposure in range(state.graph.timeline_length[timeline]):
        other_pair = get_placed_pair(state, timeline, other_exposure)
        if (
            other_pair != pair
            and find_conflicting_timeline(state, pair, other_exposure) < 0
            and (other_pair < 0 or find_conflicting_timeline(state, other_pair, exposure) < 0)
        ):
            set_placed_pair(state, timeline, other_exposure, pair)
            set_placed_pair(state, timeline, exposure, other_pair)
            return True
    return False
