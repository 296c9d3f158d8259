"""Limiting the number of fibers in use in each exposure.

The search limits only the total of each block, ``max_fibers`` times its length. This step moves
allocated exposures within their timelines until no single exposure exceeds ``max_fibers``. It first
rotates whole timelines, which keeps each galaxy's exposures consecutive, then moves single cells,
and removes a galaxy only if every such move has a conflict.
"""

import numpy as np

from galviz.core.kernels import compile_kernel, compile_subroutine, to_pointers
from galviz.fibers.instruments.arrays import IntArray
from galviz.fibers.scheduling.solver.placement import find_conflicting_timeline
from galviz.fibers.scheduling.solver.state import (
    SearchState,
    get_placed_pair,
    iterate_chunks,
    remove_galaxy,
    set_placed_pair,
)

_ROTATION_PASSES, _MOVE_PASSES = 3, 2


def balance_exposures(state: SearchState, max_fibers: IntArray) -> None:
    """Change a placed assignment so that no exposure of block b has over ``max_fibers[b]``."""
    timeline_block = state.graph.timeline_block
    excess = _count_excess_fibers(state, max_fibers)
    order = np.random.default_rng(0).permutation(len(timeline_block))
    for pass_index in range(_ROTATION_PASSES + _MOVE_PASSES):
        is_overloaded = (excess > 0).any(1)  # (block,)
        for timelines in iterate_chunks(order[is_overloaded[timeline_block[order]]]):
            _relieve_timelines(state, timelines, excess, pass_index < _ROTATION_PASSES)
    while (excess > 0).any():
        block, exposure = np.argwhere(excess > 0)[0]
        pairs = state.assignment.grid[timeline_block == block, exposure]
        galaxies = state.graph.pair_galaxy[pairs[pairs >= 0]]
        shortest = np.argsort(state.graph.required_exposures[galaxies], kind="stable")
        _remove_galaxies(state, galaxies[shortest[: excess[block, exposure]]])
        excess = _count_excess_fibers(state, max_fibers)


def _count_excess_fibers(state: SearchState, max_fibers: IntArray) -> IntArray:
    """Return the fibers in use minus ``max_fibers``, with the shape (block, exposure)."""
    blocks, block_count = state.graph.timeline_block, len(max_fibers)
    counts = [
        np.bincount(blocks[cells >= 0], None, block_count) for cells in state.assignment.grid.T
    ]
    return np.column_stack(counts) - max_fibers[:, None]


@compile_kernel
def _relieve_timelines(
    state: SearchState, timelines: IntArray, excess: IntArray, should_rotate: bool
) -> None:
    """Rotate each timeline or move its cells, to lower the positive entries of ``excess``."""
    state = to_pointers(state)
    row = np.empty(state.grid_width, np.int64)
    for timeline in timelines:
        state.log.size[0], length = 0, state.graph.timeline_length[timeline]
        block_excess = excess[state.graph.timeline_block[timeline]]
        for exposure in range(length):
            row[exposure] = get_placed_pair(state, timeline, exposure)
            block_excess[exposure] -= row[exposure] >= 0
        shift = _choose_rotation(state, row[:length], block_excess) if should_rotate else 0
        if not should_rotate:
            _move_cells(state, row[:length], block_excess)
        for exposure in range(length):
            pair = row[(exposure + shift) % length]
            set_placed_pair(state, timeline, exposure, pair)
            block_excess[exposure] += pair >= 0


@compile_subroutine
def _choose_rotation(state: SearchState, row: IntArray, excess: IntArray) -> int:
    """Return the conflict-free rotation of ``row`` that adds least to the squared excess."""
    best_shift, min_cost, length = 0, 1 << 60, len(row)
    for step in range(length):
        shift = (length - step) % length  # the shortest delay first
        if shift and row[shift] >= 0 and row[shift] == row[shift - 1]:
            continue  # it would separate the exposures of a galaxy
        cost = 0
        for exposure in range(length):
            if row[(exposure + shift) % length] >= 0:
                cost += max(excess[exposure] + 1, 0)
        is_better = cost < min_cost
        for exposure in range(length if shift else 0):
            pair = row[(exposure + shift) % length]
            if is_better and pair >= 0:
                is_better = find_conflicting_timeline(state, pair, exposure) < 0
        if is_better:
            best_shift, min_cost = shift, cost
        if not min_cost:
            break
    return best_shift


@compile_subroutine
def _move_cells(state: SearchState, row: IntArray, excess: IntArray) -> None:
    """Move each cell of ``row`` in a full exposure to the first empty cell that has room."""
    for source in range(len(row)):
        for destination in range(len(row)):
            if row[source] < 0 or excess[source] < 0:
                break
            if (
                row[destination] < 0
                and excess[destination] < 0
                and find_conflicting_timeline(state, row[source], destination) < 0
            ):
                row[destination], row[source] = row[source], -1


@compile_kernel
def _remove_galaxies(state: SearchState, galaxies: IntArray) -> None:
    state = to_pointers(state)
    for galaxy in galaxies:
        state.log.size[0] = 0
        remove_galaxy(state, galaxy)
