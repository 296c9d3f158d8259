"""Spatial decomposition of a survey into patches of sky, which are solved separately and merged.

A fiber reaches only a small area, so patches are coupled only by their boundaries and by the class
totals. The LP relaxation finds class prices for all patches, and thereby each patch's share of
each class.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from galviz.fibers.instruments.arrays import BoolArray, FloatArray, IntArray
from galviz.fibers.scheduling.solver.annealing import AssignmentSearch
from galviz.fibers.scheduling.solver.bound import Relaxation
from galviz.fibers.scheduling.solver.problem import AssignmentProblem

PAIRS_PER_PATCH = 200_000
_MIN_PATCH_COUNT = 3


class PatchTask(NamedTuple):
    """The parameters of one patch's search."""

    total_weight: FloatArray  # (class,): the patch's share
    bound: float
    seed: int
    effort: float
    start_method: str
    move_fraction: float


class PatchSolution(NamedTuple):
    """One patch's assignment, in the patch's own pair and timeline indices."""

    allocated: IntArray
    grid: NDArray[np.int32]
    completed_weights: FloatArray  # (phase, class): after initialization, allocation and placement


class SkyPatches:
    """A partition that depends only on ``problem``, so results are independent of the workers."""

    def __init__(self, problem: AssignmentProblem) -> None:
        self.problem = problem
        self.patch_pairs = [np.arange(len(problem.pair_id))]
        """The pairs of each patch. A pair that crosses a boundary is in none."""
        self.is_boundary: BoolArray = np.zeros(len(problem.timeline_block), bool)
        """Whether a timeline has a neighbor or a galaxy in another patch."""
        patch_count = len(problem.pair_id) // PAIRS_PER_PATCH
        if patch_count < _MIN_PATCH_COUNT or not problem.direction.any():
            return
        galaxy, timeline, neighbors = problem.pair_galaxy, problem.pair_timeline, problem.neighbors
        galaxy_patch = _bisect_recursively(problem.direction, np.bincount(galaxy), patch_count)
        timeline_patch = np.zeros(len(neighbors), np.int64)
        timeline_patch[timeline] = galaxy_patch[galaxy]
        pair_patch = timeline_patch[timeline]
        galaxy_patch[galaxy] = pair_patch  # so that each galaxy keeps at least one pair
        is_crossing = galaxy_patch[galaxy] != pair_patch
        is_other_patch = timeline_patch[neighbors] != timeline_patch[:, None]
        self.is_boundary = ((neighbors >= 0) & is_other_patch).any(1)
        self.is_boundary[timeline[is_crossing]] = True
        pair_patch[is_crossing] = patch_count
        order = np.argsort(pair_patch.astype(np.int16), kind="stable")  # a radix sort
        ends = np.bincount(pair_patch, minlength=patch_count).cumsum()[:patch_count]
        self.patch_pairs = [pairs for pairs in np.split(order, ends)[:-1] if len(pairs)]

    def __len__(self) -> int:
        return len(self.patch_pairs)

    def iterate_problems(self) -> Iterator[AssignmentProblem]:
        """Yield each patch's problem, whose share of a block's capacity follows its demand."""
        problem = self.problem
        usable = problem.sum_per_block(problem.usable_exposures).clip(1)
        for pairs in self.patch_pairs:
            patch = problem.select_pairs(pairs)
            shares = patch.sum_per_block(patch.usable_exposures) / usable
            yield replace(patch, max_fibers=shares * problem.max_fibers)

    def divide_total_weight(self, patch_weights: FloatArray, score: float) -> FloatArray:
        """Divide each class's total among the patches, in proportion to ``patch_weights``.

        If every patch completes ``score`` of its share, then the survey reaches ``score``.
        """
        problem = self.problem
        remaining = (problem.total_weight - problem.observed_weight / max(score, 1e-9)).clip(0)
        shares = patch_weights / patch_weights.sum(0).clip(1e-300)  # (patch, class)
        return np.maximum(shares * remaining, problem.weight.min())

    def merge_solutions(
        self, solutions: list[PatchSolution], search: AssignmentSearch
    ) -> Iterator[float]:
        """Copy ``solutions`` into a search of the whole problem, and repair the boundaries."""
        for pairs, solution in zip(self.patch_pairs, solutions, strict=True):
            timelines = np.unique(self.problem.pair_timeline[pairs])
            search.assignment.allocated[pairs] = solution.allocated
            search.assignment.grid[timelines] = np.append(pairs, -1)[solution.grid]
        return search.repair_boundaries(self.is_boundary)


def _bisect_recursively(directions: FloatArray, sizes: IntArray, patch_count: int) -> IntArray:
    """Label points with patches of about equal total size, by recursive coordinate bisection."""
    labels = np.zeros(len(sizes), np.int64)
    if patch_count > 1 and len(sizes) > 1:
        widest_axis = directions[:: len(sizes) // 1000 + 1].std(0).argmax()
        order, half = np.argsort(directions[:, widest_axis]), patch_count // 2
        middle = np.searchsorted(sizes[order].cumsum(), sizes.sum() * half / patch_count)
        low, high = order[:middle], order[middle:]
        labels[low] = _bisect_recursively(directions[low], sizes[low], half)
        labels[high] = half + _bisect_recursively(directions[high], sizes[high], patch_count - half)
    return labels


def solve_patch(patch: Relaxation, task: PatchTask) -> PatchSolution:
    """Run the whole search on one patch."""
    totals = task.total_weight
    problem = replace(patch.problem, total_weight=totals, observed_weight=np.zeros_like(totals))
    search = AssignmentSearch(problem, task.seed, task.effort, task.move_fraction)
    search.initialize_assignment(task.start_method)
    weights = [search.completed_weight.copy()]
    for phase in (search.optimize_allocation(task.bound), search.optimize_placement()):
        list(phase)
        weights.append(search.completed_weight.copy())
    return PatchSolution(search.assignment.allocated, search.assignment.grid, np.array(weights))
