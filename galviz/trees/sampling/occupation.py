"""The probability that a halo hosts a galaxy, in the cases that the network does not model.

A halo with no mass in its history hosts none. A run that was trained without starless halos has
no learned probability of stars, so it models the onset of star formation by peak halo mass.
"""

from typing import TypedDict

import numpy as np

from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import (
    BoolArray,
    FloatArray,
    find_branch_peaks,
    find_next_true,
    sum_over_subtrees,
)

_MAX_TABLE_ROWS = 64
_MAX_PROBABILITY = 1 - 1e-9  # keeps log(1 - p) finite


class OnsetTable(TypedDict):
    """The probability that a branch has formed stars by the time that it reaches a peak mass."""

    log_mass: list[float]
    probability: list[float]


def has_mass_history(forest: Forest) -> BoolArray:
    """Return the halos that have mass, or a progenitor at any depth that has."""
    return sum_over_subtrees(forest["mass"] > 0, forest["subtree_size"]) > 0


def _compute_log_peak_mass(forest: Forest) -> FloatArray:
    log_mass = np.log10(np.maximum(forest["mass"], 1))
    return log_mass[find_branch_peaks(log_mass, forest["subtree_size"])]


def fit_onset(forest: Forest, is_training: BoolArray) -> OnsetTable | None:
    """Fit the onset to the first galaxy of each training branch, unless a halo is starless."""
    if (forest["stellar_mass"] == 0).any():
        return None
    has_stars = forest["stellar_mass"] > 0
    is_first = has_stars & is_training & (sum_over_subtrees(has_stars, forest["subtree_size"]) == 1)
    return estimate_onset(_compute_log_peak_mass(forest)[is_first], forest["redshift"][is_first])


def estimate_onset(log_mass: FloatArray, redshift: FloatArray) -> OnsetTable:
    """Return the reverse Kaplan-Meier estimate from the hosts of the branches' first galaxies.

    A galaxy of the earliest snapshot may have formed at any time before, so its ``log_mass`` is
    an upper limit.
    """
    is_detection = redshift < redshift.max()
    order = np.lexsort((is_detection, log_mass))
    factors = 1 - is_detection[order] / np.arange(1, len(order) + 1)
    # Row i is the probability between the masses of hosts i - 1 and i.
    probability = np.append(np.cumprod(factors[::-1])[::-1], 1)
    masses = np.append(log_mass.min() - 1e-6, log_mass[order])
    rows = np.unique(np.linspace(0, len(order), _MAX_TABLE_ROWS).round().astype(int))
    return {"log_mass": masses[rows].tolist(), "probability": probability[rows].tolist()}


def compute_onset_probability(forest: Forest, onset: OnsetTable | None) -> FloatArray:
    """Return the probability that each halo's own branch has formed stars."""
    probability = has_mass_history(forest).astype(float)
    if onset:
        log_peak_mass = _compute_log_peak_mass(forest)
        probability *= np.interp(log_peak_mass, onset["log_mass"], onset["probability"])
    return probability


def compute_occupation_probability(forest: Forest, onset_probability: FloatArray) -> FloatArray:
    """Return the probability that a halo's own branch, or any that merged into it, has stars."""
    log_failure = np.log1p(-np.minimum(onset_probability, _MAX_PROBABILITY))
    # Each merged branch contributes once, at its last halo, which is not a main progenitor.
    merging = np.where(forest["descendant"] != np.arange(len(forest)) - 1, log_failure, 0)
    merged = sum_over_subtrees(merging, forest["subtree_size"]) - merging
    return np.asarray(-np.expm1(log_failure + merged)).clip(0, 1)


def sample_occupation(
    forest: Forest, onset_probability: FloatArray, uniform_samples: FloatArray
) -> BoolArray:
    """Draw the halos that host a galaxy. Each branch uses the uniform sample of its leaf."""
    subtree_size = forest["subtree_size"]
    has_formed_stars = uniform_samples[find_next_true(subtree_size == 1)] < onset_probability
    return sum_over_subtrees(has_formed_stars, subtree_size) > 0
