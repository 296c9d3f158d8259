"""Dividing each pointing's exposures among its blocks, one for each resolution.

The initial split is proportional to demand. Hill climbing then transfers exposures between the
blocks of a pointing, and evaluates each trial with a quick search.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from galviz.fibers.instruments.arrays import IntArray
from galviz.fibers.scheduling.solver.annealing import AssignmentSearch
from galviz.fibers.scheduling.solver.problem import AssignmentProblem

_MIN_TRIALS, _MAX_TRIALS = 4, 150
_MAX_TOTAL_PAIRS = 1_500_000  # summed over the trials
_MAX_PLACED_PAIRS = 2000  # a larger trial ignores collisions


def optimize_block_lengths(
    problem: AssignmentProblem,
    block_pointing: IntArray,
    block_resolution: IntArray,
    pointing_exposures: IntArray,
    seed: int,
) -> Iterator[AssignmentProblem]:
    """Yield ``problem`` with the best block lengths so far: initially, and after each trial."""
    best = _split_by_demand(problem, block_pointing, pointing_exposures)
    yield replace(problem, block_length=best)
    mixed_pointings = np.flatnonzero(np.bincount(block_pointing) > 1)
    if not len(mixed_pointings):
        return
    blocks = np.full((len(pointing_exposures), block_resolution.max() + 1), -1)
    blocks[block_pointing, block_resolution] = np.arange(len(block_pointing))
    max_trials = np.clip(_MAX_TOTAL_PAIRS // len(problem.pair_id), _MIN_TRIALS, _MAX_TRIALS)
    trial_keys: dict[bytes, tuple[float, ...]] = {}
    previous_best = None
    while previous_best is not best:
        previous_best = best
        # All pointings change together first, since a large problem has few trials.
        for pointings in [mixed_pointings, *mixed_pointings[:, None]]:
            for lengths in _iterate_transfers(best, blocks[pointings], problem.required_exposures):
                if lengths.tobytes() in trial_keys:
                    continue
                trial = replace(problem, block_length=lengths).drop_infeasible_galaxies()
                search = AssignmentSearch(trial, seed, effort=1)
                search.allocate_quickly()
                if 0 < len(trial.pair_id) <= _MAX_PLACED_PAIRS:
                    search.place_quickly()
                trial_keys[lengths.tobytes()] = search.leximin_key
                if search.leximin_key > trial_keys[best.tobytes()]:
                    best = lengths
                yield replace(problem, block_length=best)
                if len(trial_keys) >= max_trials or search.completions.min() >= 1:
                    return


def _split_by_demand(
    problem: AssignmentProblem, block_pointing: IntArray, pointing_exposures: IntArray
) -> IntArray:
    """Return block lengths in proportion to the exposures that each block's pairs require."""
    pair_block = problem.timeline_block[problem.pair_timeline]
    pair_exposures = problem.required_exposures[problem.pair_galaxy]
    demand = np.bincount(pair_block, pair_exposures, len(block_pointing))
    lengths = np.zeros(len(block_pointing), np.int64)
    for pointing in np.unique(block_pointing):
        blocks = np.flatnonzero(block_pointing == pointing)
        ends = pointing_exposures[pointing] * demand[blocks].cumsum() / demand[blocks].sum()
        lengths[blocks] = np.diff(ends.round(), prepend=0)
    return lengths


def _iterate_transfers(
    lengths: IntArray, blocks: IntArray, required_exposures: IntArray
) -> Iterator[IntArray]:
    """Yield ``lengths``, then its variants with exposures moved between columns of ``blocks``.

    ``blocks`` has the shape (pointing, resolution), with -1 where there is no block.
    """
    yield lengths
    longest = np.unique(required_exposures)[::-1][:8]
    for step in (1, 0, 2, 4, 8, 16, 32, 64):
        for sources, destinations in permutations(blocks.T, 2):
            has_both = (sources >= 0) & (destinations >= 0)
            source, destination = sources[has_both], destinations[has_both]
            # A step of 0 stands for the amounts that just fit one of the longest galaxies.
            for amount in [step] if step else longest[:, None] - lengths[destination]:
                change = np.zeros_like(lengths)
                change[destination] = np.clip(amount, 0, lengths[source])
                change[source] = -change[destination]
                yield lengths + change
