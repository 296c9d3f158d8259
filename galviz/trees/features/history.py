"""The node features: each halo's present, past and future, from dark matter only.

Time is ln a, which needs no cosmology and does not depend on the spacing of the snapshots.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from galviz.core.errors import InputError, format_list
from galviz.core.kernels import compile_kernel
from galviz.trees.config import NetworkConfig
from galviz.trees.data.forest import STARS_IN_MASS_MESSAGE, Forest
from galviz.trees.data.topology import (
    BoolArray,
    FloatArray,
    IntArray,
    NumericArray,
    compute_branch_indices,
    find_branch_peaks,
    find_next_true,
)
from galviz.trees.properties import is_same_column

LOOK_BACK_TIMES = (0.03, 0.1, 0.2, 0.35, 0.55, 0.8, 1.2)  # in ln a
LOG_PEAK_MASS_COLUMN = 3  # the column index of log peak mass in the history features
_EXTRA_LOOK_BACK_TIMES = (0.2, 0.5, 1.0)
_LOOK_AHEAD_TIMES = (0.1, 0.3, 0.7, np.inf)
_SELF_TIME_STEP = 0.01  # in ln a: the weight of a halo itself in an integral over its subtree
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_SMALL_VALUE_EXPONENT = -64  # in base 2: leaves float32 18 dex below it and 57 dex above
type Float32Array = NDArray[np.float32]
type FeatureColumns = list[tuple[str, FloatArray]]
"""Pairs of a feature group's name and one column."""


@dataclass(frozen=True)
class NodeFeatures:
    """The feature matrix of a forest, and the meaning of its columns."""

    values: Float32Array
    """(halo, feature), in column-major order. It starts with log₁₀ halo mass and redshift."""
    groups: list[str]
    """The group of each column. Importance and attribution are reported by group."""
    extra_columns: range
    """The columns that hold values of the user's ``features``, whose scale is unknown."""
    look_ahead_count: int
    """The number of trailing columns that describe descendants. They are 0 for a root."""


def check_features(forest: Forest, names: Sequence[str]) -> None:
    """Raise ``InputError`` unless the forest has redshifts and the finite columns ``names``."""
    if "redshift" not in forest:
        raise InputError(
            f"{forest.name} has no redshifts. Pass a table of them as `redshifts`.",
            parameters=["redshifts"],
        )
    if forest.mass_includes_stars:
        raise InputError(f"{forest.name}: {STARS_IN_MASS_MESSAGE}")
    for name in names:
        if is_same_column(forest, name, "stellar_mass"):
            raise InputError(
                "stellar_mass is the prediction target. Remove it from `features`.",
                parameters=["features"],
            )
        if forest.resolve_name(name) not in forest.fields:
            raise InputError(
                f"{forest.name} has no feature '{name}'. Its columns are "
                f"{format_list(forest.fields, 20)}."
            )
        if len(missing_indices := np.flatnonzero(~np.isfinite(forest[name]))):
            raise InputError(
                f"The feature '{name}' of {forest.name} is missing for {len(missing_indices):,} "
                f"halos, such as id {forest['uid'][missing_indices[0]]}. Fill in the values, or "
                "train without this feature."
            )


def compute_feature_exponent(values: NumericArray) -> int:
    """Return the power of 2 by which to divide a feature. The division is exact."""
    magnitudes = abs(values[values != 0].astype(float))
    if not len(magnitudes):
        return 0
    return int(np.frexp(np.quantile(magnitudes, 0.05))[1]) - _SMALL_VALUE_EXPONENT


def compute_node_features(forest: Forest, config: NetworkConfig) -> NodeFeatures:
    """Compute the input features of ``config.architecture``."""
    log_mass = compute_log_masses(forest)
    base = [("halo mass", log_mass), ("redshift", forest["redshift"])]
    with np.errstate(over="ignore"):  # the clip saturates an overflow
        extras: FeatureColumns = [
            (
                name,
                np.ldexp(forest[name].astype(float), -exponent).clip(-_FLOAT32_MAX, _FLOAT32_MAX),
            )
            for name, exponent in zip(config.features, config.feature_exponents, strict=True)
        ]
    past_extras: FeatureColumns = []
    changes: FeatureColumns = []
    future: FeatureColumns = []
    if config.architecture == "history":
        branches = Branches(forest)
        peak_index = find_branch_peaks(log_mass, branches.subtree_size)
        base += _compute_mass_history(branches, log_mass, peak_index)
        if config.look_ahead:
            future += _compute_future_growth(branches, log_mass, log_mass[peak_index])
        for name, values in extras:
            max_index, min_index = (
                find_branch_peaks(v, branches.subtree_size) for v in (values, -values)
            )
            past = [
                values[index] for index in (peak_index, max_index, min_index, branches.first_index)
            ]
            past += [branches.interpolate_past(values, time) for time in _EXTRA_LOOK_BACK_TIMES]
            past_extras += [(name, column) for column in past]
            changes += [(name, _compute_log_ratio(column, values)) for column in past]
            # For a flag that marks central halos, the last maximum is the infall.
            changes += [
                (name, log_mass[max_index] - log_mass),
                (name, branches.compute_sqrt_interval(max_index)),
            ]
            if config.look_ahead:
                future += [
                    (name, _compute_log_ratio(branches.interpolate_future(values, time), values))
                    for time in _LOOK_AHEAD_TIMES
                ]
    groups, columns = zip(*base, *extras, *past_extras, *changes, *future, strict=True)
    return NodeFeatures(
        values=np.array(columns, np.float32).T,
        groups=list(groups),
        extra_columns=range(len(base), len(base) + len(extras) + len(past_extras)),
        look_ahead_count=len(future),
    )


def _compute_log_ratio(values: FloatArray, reference: FloatArray) -> FloatArray:
    """Approximate ½ ln(values / reference), bounded so that zeros and negative values are valid."""
    return np.arctanh(0.98 * (values - reference) / (abs(values) + abs(reference) + 1e-300))


def compute_time_steps(forest: Forest) -> FloatArray:
    """Return the interval in ln a to each halo's descendant; 0 for a root or a backward link."""
    time, descendant = -np.log1p(forest["redshift"]), forest["descendant"]
    return np.where(descendant < 0, 0, np.maximum(time[descendant] - time, 0))


def compute_log_masses(forest: Forest) -> FloatArray:
    """Return log₁₀ of halo mass. A mass of 0 becomes the smallest positive mass of its tree."""
    mass, roots = forest["mass"], forest.roots
    tree_min = np.minimum.reduceat(np.where(mass > 0, mass, np.inf), roots)
    floor = np.repeat(np.where(np.isfinite(tree_min), tree_min, 1), forest["subtree_size"][roots])
    return np.log10(np.maximum(mass, floor))


class Branches:
    """Indices and interpolation along each halo's branch, the chain of main progenitors."""

    def __init__(self, forest: Forest) -> None:
        self.subtree_size, self.descendant = forest["subtree_size"], forest["descendant"]
        self.time = -np.log1p(forest["redshift"])
        self.time_step = compute_time_steps(forest)
        self.is_merging = (self.descendant >= 0) & (self.descendant != np.arange(len(forest)) - 1)
        # The earliest and the latest halo of each halo's branch, and the root of its tree.
        self.first_index = find_next_true(self.subtree_size == 1)
        self.last_index = np.flatnonzero(self.is_merging | (self.descendant < 0))[
            compute_branch_indices(self.subtree_size)
        ]
        self.root_index = np.repeat(forest.roots, self.subtree_size[forest.roots])
        # Increases strictly with the halo index, so one np.interp serves all branches.
        self.time_coordinate = np.cumsum(np.maximum(self.time_step, 1e-7))

    def interpolate_past(self, values: FloatArray, interval: float) -> FloatArray:
        """Interpolate ``values`` at ``interval`` in ln a before each halo, within its branch."""
        coordinate = np.minimum(
            self.time_coordinate + interval, self.time_coordinate[self.first_index]
        )
        return np.interp(coordinate, self.time_coordinate, values)

    def interpolate_future(self, values: FloatArray, interval: float) -> FloatArray:
        """Interpolate ``values`` at ``interval`` in ln a after each halo, within its branch."""
        coordinate = np.maximum(
            self.time_coordinate - interval, self.time_coordinate[self.last_index]
        )
        return np.interp(coordinate, self.time_coordinate, values)

    def compute_sqrt_interval(self, indices: IntArray) -> FloatArray:
        """Return √|Δ ln a| from each halo to the halo at its entry of ``indices``."""
        return np.sqrt(abs(self.time - self.time[indices]))

    def sum_subtrees(self, values: FloatArray | BoolArray) -> FloatArray:
        """Sum ``values`` over each halo's subtree, the halo included."""
        return _accumulate_subtrees(np.array(values, float), self.descendant)


def _compute_mass_history(
    branches: Branches, log_mass: FloatArray, peak_index: IntArray
) -> FeatureColumns:
    """Describe each halo's peak mass, first appearance, mergers and growth."""
    time, log_peak_mass = branches.time, log_mass[peak_index]
    log_potential = log_mass - 1.5 * time / np.log(10)  # V³ ∝ M a^−3/2
    deepest_index = find_branch_peaks(log_potential, branches.subtree_size)
    peak_mass = 10**log_peak_mass
    merging_mass = np.where(branches.is_merging, peak_mass, 0)
    merged_mass = np.maximum(branches.sum_subtrees(merging_mass) - merging_mass, 0)
    columns = [
        ("redshift", time),
        ("peak mass", log_peak_mass),
        ("peak mass", log_peak_mass - log_mass),
        ("peak mass", branches.compute_sqrt_interval(peak_index)),
        ("peak mass", log_potential[deepest_index]),
        ("peak mass", branches.compute_sqrt_interval(deepest_index)),
        ("first appearance", branches.compute_sqrt_interval(branches.first_index)),
        ("first appearance", time[branches.first_index]),
        ("first appearance", log_mass[branches.first_index]),
        ("mergers", np.log1p(10 * merged_mass / peak_mass)),
        ("mergers", np.log1p(branches.sum_subtrees(branches.is_merging) - branches.is_merging)),
        *(
            ("growth", branches.interpolate_past(log_mass, step) - log_mass)
            for step in LOOK_BACK_TIMES
        ),
    ]
    for power in (1, 2):
        integrand = 10 ** (power * (log_mass - 10))
        area = integrand * branches.time_step
        integral = branches.sum_subtrees(area) - area + integrand * _SELF_TIME_STEP
        columns.append(("time spent massive", np.log10(integral) / power + 10 - log_peak_mass))
    return columns


def _compute_future_growth(
    branches: Branches, log_mass: FloatArray, log_peak_mass: FloatArray
) -> FeatureColumns:
    """Describe each halo's descendants, up to the end of its branch and of its tree."""
    columns = [
        log_peak_mass[branches.last_index] - log_peak_mass,
        log_peak_mass[branches.root_index] - log_peak_mass,
        branches.compute_sqrt_interval(branches.last_index),
        branches.compute_sqrt_interval(branches.root_index),
        branches.last_index != branches.root_index,
        *(branches.interpolate_future(log_mass, time) - log_mass for time in _LOOK_AHEAD_TIMES),
    ]
    return [("descendants", column) for column in columns]


@compile_kernel
def _accumulate_subtrees(values: FloatArray, descendant: IntArray) -> FloatArray:
    """Sum over subtrees in place. A difference of cumulative sums would round off small values."""
    for halo in range(len(values) - 1, 0, -1):
        if descendant[halo] >= 0:
            values[descendant[halo]] += values[halo]
    return values
