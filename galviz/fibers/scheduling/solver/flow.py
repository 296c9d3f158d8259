"""Allocating exposures to a galaxy by augmenting paths.

A galaxy may divide its exposures among the timelines that reach it, so an allocation is a flow
from galaxies to timelines. If those timelines are full, a breadth-first search finds an augmenting
path, as in the Edmonds-Karp algorithm: a chain of galaxies that each move exposures to another
timeline, ending at a timeline with free exposures. No galaxy loses an exposure. Only the last
timeline's total rises, so only its block needs free capacity.
"""

from galviz.core.kernels import compile_subroutine
from galviz.fibers.scheduling.solver.placement import find_colliding_timeline
from galviz.fibers.scheduling.solver.state import (
    SearchState,
    add_exposures,
    count_available_exposures,
    get_galaxy_pairs,
    get_pair_block,
    is_log_full,
)


@compile_subroutine
def get_residual_capacity(state: SearchState, pair: int, donor: int) -> int:
    """Return how many exposures ``pair`` may take over from the pair ``donor`` (-1 for none).

    A galaxy has one fiber at a time, so its exposures in a block are limited to the block's length.
    """
    graph, allocated = state.graph, state.assignment.allocated
    galaxy, block = graph.pair_galaxy[pair], get_pair_block(graph, pair)
    capacity = length = graph.timeline_length[graph.pair_timeline[pair]]
    if graph.required_exposures[galaxy] > length and (
        donor < 0 or get_pair_block(graph, donor) != block
    ):
        for other_pair in get_galaxy_pairs(graph, galaxy):
            if get_pair_block(graph, other_pair) == block:
                capacity -= allocated[other_pair]
    if state.avoid_collisions[0] and capacity:
        collision_free_count = 0
        for exposure in range(length):
            collision_free_count += find_colliding_timeline(state, pair, exposure) < 0
        capacity = min(capacity, max(collision_free_count - allocated[pair], 0))
    return capacity


@compile_subroutine
def allocate_exposures(state: SearchState, pair: int, requested: int, max_expansions: int) -> int:
    """Allocate ``requested`` exposures to the galaxy of ``pair``, and return how many are missing.

    ``pair`` itself is used first. Each path search expands at most ``max_expansions`` timelines.
    """
    graph, paths = state.graph, state.paths
    capacity = get_residual_capacity(state, pair, -1)
    direct = min(requested, count_available_exposures(state, graph.pair_timeline[pair]), capacity)
    if direct:
        add_exposures(state, pair, direct)
    missing = requested - direct
    while missing and not is_log_full(state.log):
        sink = _find_augmenting_path(state, pair, max_expansions)
        if sink < 0:
            break
        bottleneck, timeline = min(missing, count_available_exposures(state, sink)), sink
        while timeline >= 0:
            receiver, donor = paths.receiver_pair[timeline], paths.donor_pair[timeline]
            bottleneck = min(bottleneck, get_residual_capacity(state, receiver, donor))
            if donor >= 0:
                bottleneck = min(bottleneck, state.assignment.allocated[donor])
            timeline = graph.pair_timeline[donor] if donor >= 0 else -1
        timeline = sink
        while timeline >= 0:
            donor = paths.donor_pair[timeline]
            add_exposures(state, paths.receiver_pair[timeline], bottleneck)
            if donor >= 0:
                add_exposures(state, donor, -bottleneck)
            timeline = graph.pair_timeline[donor] if donor >= 0 else -1
        missing -= bottleneck
    return missing


@compile_subroutine
def _find_augmenting_path(state: SearchState, root_pair: int, max_expansions: int) -> int:
    """Return a timeline with free exposures, or -1, and store its path in ``state.paths``.

    The root galaxy's pairs are scanned cyclically from ``root_pair``, so that different root pairs
    lead to different blocks.
    """
    graph, paths = state.graph, state.paths
    paths.search_count[0] += 1
    search_id, donor, galaxy = paths.search_count[0], -1, graph.pair_galaxy[root_pair]
    queue_size = expanded_count = 0
    index = end_index = 0  # the unscanned range of ``timeline_pairs`` in the expanded timeline
    offset = root_pair - graph.galaxy_start[galaxy]
    while True:
        first_pair, end_pair = graph.galaxy_start[galaxy], graph.galaxy_start[galaxy + 1]
        for shifted in range(first_pair + offset, end_pair + offset):
            pair = shifted if shifted < end_pair else shifted - end_pair + first_pair
            timeline = graph.pair_timeline[pair]
            if paths.last_visit[timeline] < search_id and get_residual_capacity(state, pair, donor):
                paths.last_visit[timeline] = search_id
                paths.donor_pair[timeline], paths.receiver_pair[timeline] = donor, pair
                if not state.assignment.free_exposures[timeline]:
                    paths.queue[queue_size] = timeline
                    queue_size += 1
                elif count_available_exposures(state, timeline):
                    paths.queue_size[0] = 0
                    return timeline
        # Advance to the next pair that has exposures to release.
        while index == end_index or not state.assignment.allocated[graph.timeline_pairs[index]]:
            if index < end_index:
                index += 1
            elif expanded_count < min(queue_size, max_expansions):
                index = graph.timeline_start[paths.queue[expanded_count]]
                end_index = graph.timeline_shared_end[paths.queue[expanded_count]]
                expanded_count += 1
            else:
                paths.queue_size[0] = queue_size
                return -1
        donor = graph.timeline_pairs[index]
        galaxy, offset = graph.pair_galaxy[donor], 0
        index += 1
