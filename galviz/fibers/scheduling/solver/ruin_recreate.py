"""Large neighborhood search (ruin and recreate) on a placed assignment.

The moves in ``moves`` add one galaxy at a time, at class prices. Where classes are small or arms
collide, an improvement may need several galaxies to change at once. Each iteration here removes a
neighborhood of galaxies, inserts them again in a random order, and accepts the result by the
Metropolis criterion on a soft minimum of the class completions.
"""

import math
from typing import NamedTuple

import numpy as np

from galviz.core.kernels import compile_kernel, compile_subroutine, to_pointers
from galviz.fibers.instruments.arrays import BoolArray, FloatArray, IntArray
from galviz.fibers.scheduling.solver.flow import allocate_exposures
from galviz.fibers.scheduling.solver.moves import WIDE_SEARCH_EXPANSIONS, insert_galaxy
from galviz.fibers.scheduling.solver.placement import update_grid
from galviz.fibers.scheduling.solver.problem import AssignmentProblem
from galviz.fibers.scheduling.solver.state import (
    SearchState,
    count_timeline_pairs,
    draw_index,
    draw_uniform,
    get_timeline_pair,
    remove_galaxy,
    roll_back,
    set_selected,
)

_MAX_NEIGHBORHOOD_SIZE = 14  # galaxies
_SOFTMIN_SCALE = 0.7  # in galaxies of the largest class


class SoftminObjective(NamedTuple):
    """The arrays from which the score and its soft minimum are computed."""

    galaxy_class: IntArray  # (galaxy,)
    weight: FloatArray  # (galaxy,)
    class_count: int
    completed_weight: FloatArray  # (class,), updated in place
    total_weight: FloatArray  # (class,)
    is_scored: BoolArray  # (class,)
    completion_step: float  # what one typical galaxy adds to the largest class


def create_objective(problem: AssignmentProblem, completed_weight: FloatArray) -> SoftminObjective:
    return SoftminObjective(
        galaxy_class=problem.galaxy_class,
        weight=problem.weight,
        class_count=len(completed_weight),
        completed_weight=completed_weight,
        total_weight=problem.total_weight,
        is_scored=problem.max_completion > 0,
        completion_step=float(problem.weight.mean() / problem.total_weight.max()),
    )


@compile_kernel
def rebuild_neighborhoods(
    state: SearchState,
    objective: SoftminObjective,
    work_limit: int,
    temperature: float,
    best_score: float,
) -> int:
    """Iterate until the score exceeds ``best_score`` or the work reaches ``work_limit``.

    ``temperature`` is in units of ``objective.completion_step``. Return the work done, which
    counts collision checks, path searches and sampled galaxies.
    """
    state, objective = to_pointers(state), to_pointers(objective)
    members = np.empty(_MAX_NEIGHBORHOOD_SIZE, np.int64)
    previous_weight = np.empty(objective.class_count, np.float64)
    current_value, work = _compute_softmin(objective), 0
    while work < work_limit and _compute_score(objective) <= best_score:
        state.log.size[0] = 0
        initial_count = state.collision_check_count[0] + state.paths.search_count[0]
        for index in range(objective.class_count):
            previous_weight[index] = objective.completed_weight[index]
        size = _sample_neighborhood(state, members)
        _rebuild_neighborhood(state, objective, members, size)
        new_value = _compute_softmin(objective)
        threshold = current_value + temperature * math.log(1 - draw_uniform(state.rng))
        if new_value >= threshold or _compute_score(objective) > best_score:
            current_value = new_value
        else:
            roll_back(state, 0)
            for index in range(objective.class_count):
                objective.completed_weight[index] = previous_weight[index]
        final_count = state.collision_check_count[0] + state.paths.search_count[0]
        work += 8 * size + objective.class_count + final_count - initial_count
    return work


@compile_subroutine
def _compute_completion(objective: SoftminObjective, class_index: int) -> float:
    return objective.completed_weight[class_index] / objective.total_weight[class_index]


@compile_subroutine
def _compute_score(objective: SoftminObjective) -> float:
    score = 1.0
    for index in range(objective.class_count):
        if objective.is_scored[index]:
            score = min(score, _compute_completion(objective, index))
    return score


@compile_subroutine
def _compute_softmin(objective: SoftminObjective) -> float:
    """Compute the soft minimum of the scored completions, in units of ``completion_step``."""
    score, exponential_sum = _compute_score(objective), 0.0
    for index in range(objective.class_count):
        if objective.is_scored[index]:
            surplus = (_compute_completion(objective, index) - score) / objective.completion_step
            exponential_sum += math.exp(-surplus / _SOFTMIN_SCALE)
    return score / objective.completion_step - _SOFTMIN_SCALE * math.log(exponential_sum)


@compile_subroutine
def _sample_pair(state: SearchState, galaxy: int) -> int:
    start = state.graph.galaxy_start
    return start[galaxy] + draw_index(state.rng, start[galaxy + 1] - start[galaxy])


@compile_subroutine
def _sample_neighborhood(state: SearchState, members: IntArray) -> int:
    """Fill ``members`` with galaxies on adjacent timelines, and return their number."""
    graph, geometry, size = state.graph, state.geometry, 1
    for _ in range(8):  # prefer a first galaxy that is not selected
        members[0] = draw_index(state.rng, graph.galaxy_count)
        if not state.assignment.is_selected[members[0]]:
            break
    max_size = 2 + draw_index(state.rng, len(members) - 1)
    for _ in range(6 * max_size):
        timeline = graph.pair_timeline[_sample_pair(state, members[draw_index(state.rng, size)])]
        column = draw_index(state.rng, geometry.max_neighbors + 1)
        cell = timeline * geometry.max_neighbors + column
        if column < geometry.max_neighbors and geometry.neighbors[cell] >= 0:
            timeline = geometry.neighbors[cell]
        pair_index = draw_index(state.rng, count_timeline_pairs(graph, timeline))
        galaxy = graph.pair_galaxy[get_timeline_pair(graph, timeline, pair_index)]
        if galaxy not in members[:size]:
            members[size] = galaxy
            size += 1
            if size == max_size:
                break
    return size


@compile_subroutine
def _rebuild_neighborhood(
    state: SearchState, objective: SoftminObjective, members: IntArray, size: int
) -> None:
    """Remove ``members[:size]``, and insert them in an order chosen by tournament selection."""
    for galaxy in members[:size]:
        if state.assignment.is_selected[galaxy]:
            remove_galaxy(state, galaxy)
            objective.completed_weight[objective.galaxy_class[galaxy]] -= objective.weight[galaxy]
    scatter_probability = draw_uniform(state.rng)
    for remaining_count in range(size, 0, -1):
        index = draw_index(state.rng, remaining_count)
        other_index = draw_index(state.rng, remaining_count)
        if _has_priority(state, objective, members[other_index], members[index]):
            index = other_index
        galaxy, members[index] = members[index], members[remaining_count - 1]
        if (
            draw_uniform(state.rng) < scatter_probability and _insert_scattered(state, galaxy)
        ) or insert_galaxy(state, _sample_pair(state, galaxy), WIDE_SEARCH_EXPANSIONS):
            objective.completed_weight[objective.galaxy_class[galaxy]] += objective.weight[galaxy]


@compile_subroutine
def _has_priority(state: SearchState, objective: SoftminObjective, galaxy: int, other: int) -> bool:
    """Compare two galaxies by class completion, or within a class by weight per exposure."""
    galaxy_class, other_class = objective.galaxy_class[galaxy], objective.galaxy_class[other]
    if galaxy_class == other_class:
        weight, required = objective.weight, state.graph.required_exposures
        return weight[galaxy] * required[other] > weight[other] * required[galaxy]
    return _compute_completion(objective, galaxy_class) < _compute_completion(
        objective, other_class
    )


@compile_subroutine
def _insert_scattered(state: SearchState, galaxy: int) -> bool:
    """Insert a galaxy with each exposure on a random pair, and return whether that succeeded."""
    galaxy_checkpoint = state.log.size[0]
    set_selected(state, galaxy, True)
    for _ in range(state.graph.required_exposures[galaxy]):
        exposure_checkpoint = state.log.size[0]
        state.avoid_collisions[0] = True
        missing = allocate_exposures(state, _sample_pair(state, galaxy), 1, WIDE_SEARCH_EXPANSIONS)
        state.avoid_collisions[0] = False
        if missing or not update_grid(state, exposure_checkpoint, -1):
            roll_back(state, galaxy_checkpoint)
            return False
    return True
