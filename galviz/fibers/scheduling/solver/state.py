"""The arrays on which the compiled search operates, and the elementary changes to them.

An assignment has two levels. *Allocation* gives each pair a number of exposures, and ignores
collisions. *Placement* chooses which exposures of the timeline those are, and stores them in a
grid. Every change is recorded in an undo log, so a rejected move can be rolled back.

A kernel that Python calls (``compile_kernel``) first converts the state with ``to_pointers``. The
functions that it calls (``compile_subroutine``) therefore index every array with one flat index.
Mutable scalars are arrays of length 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from galviz.core.kernels import compile_subroutine
from galviz.fibers.instruments.arrays import BoolArray, ComplexArray, IntArray
from galviz.fibers.scheduling.solver.problem import AssignmentProblem

UNLIMITED = 1 << 60
ALLOCATION_CHANGE, SELECTION_CHANGE, GRID_CHANGE = range(3)
_CHUNK_SIZE = 2048


class PairGraph(NamedTuple):
    """The read-only bipartite graph of galaxies and timelines, whose edges are the pairs."""

    pair_galaxy: IntArray
    pair_timeline: IntArray
    galaxy_count: int
    galaxy_start: IntArray  # (galaxy + 1,): the first pair of each galaxy
    required_exposures: IntArray  # (galaxy,)
    timeline_block: IntArray
    timeline_length: IntArray  # exposures
    timeline_pairs: IntArray  # the pairs sorted by timeline; first those of multi-pair galaxies
    timeline_start: IntArray  # (timeline + 1,): offsets into ``timeline_pairs``
    timeline_shared_end: IntArray  # (timeline,): where the pairs of multi-pair galaxies end
    block_start: IntArray  # (block + 1,): offsets into ``timeline_pairs``
    is_limited: BoolArray  # (block,): whether its capacity can run out


class ArmGeometry(NamedTuple):
    """The read-only input of collision checks, as in ``AssignmentProblem``."""

    tip: ComplexArray
    elbow: ComplexArray
    neighbors: IntArray  # (timeline, max_neighbors)
    max_neighbors: int
    clearance: float


class Assignment(NamedTuple):
    """The current solution."""

    is_selected: BoolArray  # (galaxy,)
    allocated: IntArray  # (pair,): exposures
    placed: IntArray  # (pair,): how many of the allocated exposures are in the grid
    free_exposures: IntArray  # (timeline,): exposures that are not allocated
    free_capacity: IntArray  # (block,): exposures that may still be allocated
    grid: NDArray[np.int32]  # (timeline, exposure): a pair, or -1

    def copy(self) -> Assignment:
        """Return a deep copy."""
        return Assignment._make(array.copy() for array in self)

    def copy_from(self, source: Assignment) -> None:
        """Overwrite the arrays in place with those of ``source``."""
        for name in self._fields:
            np.copyto(getattr(self, name), getattr(source, name))


class UndoLog(NamedTuple):
    """The changes to the assignment since the current move began, one entry for each."""

    kind: IntArray  # ALLOCATION_CHANGE, SELECTION_CHANGE or GRID_CHANGE
    key: IntArray  # the pair, the galaxy or the flat grid index
    value: IntArray  # the exposures added, ±1 for (de)selection, or the cell's previous pair
    size: IntArray  # (1,)
    max_move_size: int  # half the capacity; the rest lets the current operation finish


class PathBuffers(NamedTuple):
    """Scratch arrays of the breadth-first search for an augmenting path, of shape (timeline,)."""

    last_visit: IntArray  # the value of ``search_count`` when the timeline was last visited
    receiver_pair: IntArray  # the pair that gains exposures on this timeline
    donor_pair: IntArray  # the same galaxy's pair that releases them, or -1 at the root
    queue: IntArray
    queue_size: IntArray  # (1,): after a failed search, the number of timelines that it visited
    search_count: IntArray  # (1,)


class SearchState(NamedTuple):
    """Everything that the kernels read and write."""

    graph: PairGraph
    geometry: ArmGeometry
    assignment: Assignment
    log: UndoLog
    paths: PathBuffers
    grid_width: int
    rng: NDArray[np.uint64]  # (1,): the state of the random number generator
    is_placed: BoolArray  # (1,): whether moves must keep the grid complete and free of conflicts
    avoid_collisions: BoolArray  # (1,): whether allocation is limited to collision-free exposures
    collision_check_count: IntArray  # (1,)


def create_search_state(problem: AssignmentProblem, seed: int) -> SearchState:
    """Create a state in which no galaxy is selected."""
    galaxy, timeline = problem.pair_galaxy, problem.pair_timeline
    galaxy_count, timeline_count = len(problem.weight), len(problem.timeline_block)
    is_shared = np.bincount(galaxy)[galaxy] > 1
    start = np.append(0, np.bincount(timeline, minlength=timeline_count).cumsum())
    grid_width = int(problem.block_length.max())
    log_capacity = 2**16 + 8 * int(problem.required_exposures.max(initial=0))
    capacity = problem.block_capacity
    is_limited = problem.sum_per_block(problem.usable_exposures) > capacity
    return SearchState(
        PairGraph(
            pair_galaxy=galaxy,
            pair_timeline=timeline,
            galaxy_count=galaxy_count,
            galaxy_start=np.searchsorted(galaxy, np.arange(galaxy_count + 1)),
            required_exposures=problem.required_exposures,
            timeline_block=problem.timeline_block,
            timeline_length=problem.timeline_length,
            timeline_pairs=np.argsort(2 * timeline + ~is_shared, kind="stable"),
            timeline_start=start,
            timeline_shared_end=start[:-1] + np.bincount(timeline[is_shared], None, timeline_count),
            block_start=start[np.searchsorted(problem.timeline_block, range(len(capacity) + 1))],
            is_limited=is_limited,
        ),
        ArmGeometry(
            tip=problem.tip,
            elbow=problem.elbow,
            neighbors=np.ascontiguousarray(problem.neighbors),
            max_neighbors=problem.neighbors.shape[1],
            clearance=problem.clearance,
        ),
        Assignment(
            is_selected=np.zeros(galaxy_count, bool),
            allocated=np.zeros_like(galaxy),
            placed=np.zeros_like(galaxy),
            free_exposures=problem.timeline_length,
            free_capacity=np.where(is_limited, capacity, UNLIMITED),
            grid=np.full((timeline_count, grid_width), -1, np.int32),
        ),
        UndoLog._make(
            [*np.zeros((3, log_capacity), np.int64), np.zeros(1, np.int64), log_capacity // 2]
        ),
        PathBuffers(*np.zeros((4, timeline_count), np.int64), *np.zeros((2, 1), np.int64)),
        grid_width=grid_width,
        rng=np.random.SeedSequence(seed).generate_state(1, np.uint64).astype(np.uint64),
        is_placed=np.zeros(1, bool),
        avoid_collisions=np.zeros(1, bool),
        collision_check_count=np.zeros(1, np.int64),
    )


def iterate_chunks(items: IntArray) -> Iterator[IntArray]:
    """Split a kernel's input, so that Python can handle Ctrl-C between the calls."""
    return (items[start : start + _CHUNK_SIZE] for start in range(0, len(items), _CHUNK_SIZE))


@compile_subroutine
def draw_uniform(rng: NDArray[np.uint64]) -> float:
    """Draw from [0, 1) with xorshift64, which is independent of numba's global generator."""
    rng[0] ^= rng[0] << np.uint64(13)
    rng[0] ^= rng[0] >> np.uint64(7)
    rng[0] ^= rng[0] << np.uint64(17)
    return (rng[0] >> np.uint64(11)) * 2.0**-53


@compile_subroutine
def draw_index(rng: NDArray[np.uint64], size: int) -> int:
    """Draw an integer from ``range(size)``."""
    return int(draw_uniform(rng) * size)


@compile_subroutine
def get_galaxy_pairs(graph: PairGraph, galaxy: int) -> range:
    return range(graph.galaxy_start[galaxy], graph.galaxy_start[galaxy + 1])


@compile_subroutine
def get_pair_block(graph: PairGraph, pair: int) -> int:
    return graph.timeline_block[graph.pair_timeline[pair]]


@compile_subroutine
def count_timeline_pairs(graph: PairGraph, timeline: int) -> int:
    return graph.timeline_start[timeline + 1] - graph.timeline_start[timeline]


@compile_subroutine
def get_timeline_pair(graph: PairGraph, timeline: int, index: int) -> int:
    return graph.timeline_pairs[graph.timeline_start[timeline] + index]


@compile_subroutine
def count_available_exposures(state: SearchState, timeline: int) -> int:
    """Count the free exposures of ``timeline`` that its block has the capacity for."""
    free_capacity = state.assignment.free_capacity[state.graph.timeline_block[timeline]]
    return min(state.assignment.free_exposures[timeline], free_capacity)


@compile_subroutine
def get_placed_pair(state: SearchState, timeline: int, exposure: int) -> int:
    """Return the pair in a cell of the grid, or -1."""
    return np.int64(state.assignment.grid[timeline * state.grid_width + exposure])  # type: ignore[return-value]


@compile_subroutine
def is_log_full(log: UndoLog) -> bool:
    """Return whether the current move must be abandoned because it has too many changes."""
    return log.size[0] > log.max_move_size


@compile_subroutine
def _append_change(log: UndoLog, kind: int, key: int, value: int) -> None:
    entry = log.size[0]
    log.kind[entry], log.key[entry], log.value[entry] = kind, key, value
    log.size[0] += 1


@compile_subroutine
def add_exposures(state: SearchState, pair: int, exposure_count: int) -> None:
    """Change the allocation of ``pair`` by ``exposure_count``, which may be negative."""
    state.assignment.allocated[pair] += exposure_count
    state.assignment.free_exposures[state.graph.pair_timeline[pair]] -= exposure_count
    state.assignment.free_capacity[get_pair_block(state.graph, pair)] -= exposure_count
    _append_change(state.log, ALLOCATION_CHANGE, pair, exposure_count)


@compile_subroutine
def set_selected(state: SearchState, galaxy: int, is_selected: bool) -> None:
    state.assignment.is_selected[galaxy] = is_selected
    _append_change(state.log, SELECTION_CHANGE, galaxy, 1 if is_selected else -1)


@compile_subroutine
def _write_cell(assignment: Assignment, cell: int, pair: int) -> None:
    if assignment.grid[cell] >= 0:
        assignment.placed[assignment.grid[cell]] -= 1
    if pair >= 0:
        assignment.placed[pair] += 1
    assignment.grid[cell] = pair


@compile_subroutine
def set_placed_pair(state: SearchState, timeline: int, exposure: int, pair: int) -> None:
    """Write ``pair``, or -1, to a cell of the grid."""
    cell = timeline * state.grid_width + exposure
    _append_change(state.log, GRID_CHANGE, cell, get_placed_pair(state, timeline, exposure))
    _write_cell(state.assignment, cell, pair)


@compile_subroutine
def clear_excess_cells(state: SearchState, pair: int) -> None:
    """Clear the last grid cells of ``pair`` until it has no more than its allocation."""
    timeline = state.graph.pair_timeline[pair]
    exposure = state.graph.timeline_length[timeline]
    while state.assignment.placed[pair] > state.assignment.allocated[pair]:
        exposure -= 1
        if get_placed_pair(state, timeline, exposure) == pair:
            set_placed_pair(state, timeline, exposure, -1)


@compile_subroutine
def remove_galaxy(state: SearchState, galaxy: int) -> None:
    """Deselect ``galaxy`` and release all its exposures."""
    for pair in get_galaxy_pairs(state.graph, galaxy):
        if state.assignment.allocated[pair]:
            add_exposures(state, pair, -state.assignment.allocated[pair])
        clear_excess_cells(state, pair)
    set_selected(state, galaxy, False)


@compile_subroutine
def roll_back(state: SearchState, checkpoint: int) -> None:
    """Undo the changes that were made after the log had ``checkpoint`` entries."""
    log, assignment = state.log, state.assignment
    for entry in range(log.size[0] - 1, checkpoint - 1, -1):
        key, value = log.key[entry], log.value[entry]
        if log.kind[entry] == ALLOCATION_CHANGE:
            assignment.allocated[key] -= value
            assignment.free_exposures[state.graph.pair_timeline[key]] += value
            assignment.free_capacity[get_pair_block(state.graph, key)] += value
        elif log.kind[entry] == SELECTION_CHANGE:
            assignment.is_selected[key] = value < 0
        else:
            _write_cell(assignment, key, value)
    log.size[0] = checkpoint
