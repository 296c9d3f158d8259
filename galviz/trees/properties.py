"""The galaxy properties that a model predicts: their output columns, validation and weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from galviz.core.errors import InputError, format_list
from galviz.io.tables.units import strip_unit
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import FloatArray, IntArray, NumericArray

ESTIMATE_NAMES = ("mean", "sigma", "probability")
BIN_COUNT = 12
MAX_BALANCING_WEIGHT = 30.0
_LABELS = {"sfr": "Star-formation rate", "black_hole_mass": "Black-hole mass"}


@dataclass(frozen=True)
class Property:
    """A non-negative column whose log₁₀ is predicted. A value of 0 means that it is absent."""

    name: str
    unit: str = ""

    @property
    def label(self) -> str:
        """The name as a capitalized phrase."""
        return _LABELS.get(self.name, self.name[:1].upper() + self.name[1:].replace("_", " "))

    @property
    def axis_label(self) -> str:
        """The label of a plot axis that shows the logarithm."""
        unit = f" ({self.unit.replace('Msun', 'M☉')})" if self.unit else ""
        return f"log {self.label[:1].lower()}{self.label[1:]}{unit}"

    @property
    def columns(self) -> dict[str, str]:
        """The output columns: the mean of log₁₀, its σ, and the probability of presence."""
        prefix = "star" if self.name == STELLAR_MASS.name else self.name
        names = (f"log_{self.name}", f"log_{self.name}_sigma", f"{prefix}_probability")
        return dict(zip(ESTIMATE_NAMES, names, strict=True))


STELLAR_MASS = Property("stellar_mass", "Msun")


def compute_log10(values: NumericArray) -> NumericArray:
    """Return log₁₀ of the positive values, and NaN for the others."""
    return np.log10(np.where(values > 0, values, np.nan))


def assign_bins(log_values: FloatArray) -> IntArray:
    """Return each value's index among ``BIN_COUNT`` bins of equal width, or -1 for NaN."""
    edges = np.linspace(np.nanmin(log_values), np.nanmax(log_values), BIN_COUNT + 1)[1:-1]
    return np.where(np.isnan(log_values), -1, np.digitize(log_values, edges))


def compute_balancing_weights(log_values: FloatArray) -> FloatArray:
    """Weight each value by the inverse frequency of its bin, up to ``MAX_BALANCING_WEIGHT``."""
    bins = assign_bins(log_values)
    counts = np.bincount(bins)
    return np.minimum(counts.max() / counts[bins], MAX_BALANCING_WEIGHT)


def is_same_column(forest: Forest, name: str, other_name: str) -> bool:
    """Test whether two names refer to one column, as ``sfr`` and ``sfr [Msun/yr]`` can."""
    if strip_unit(name) != strip_unit(other_name):
        return False
    both_exist = name in forest and other_name in forest
    return name == other_name or (
        both_exist and np.array_equal(forest[name], forest[other_name], equal_nan=True)
    )


def resolve_properties(
    forest: Forest, names: Sequence[str], features: Sequence[str]
) -> list[Property]:
    """Return stellar mass and the columns ``names``, after checking that they are valid targets."""
    if STELLAR_MASS.name not in forest:
        raise InputError(
            f"{forest.name} has no stellar masses to train on. Pass a table of them as "
            "`stellar_masses`, or name their column with `stellar_mass_column`.",
            parameters=["stellar_masses", "stellar_mass_column"],
        )
    extra_names = [name for name in dict.fromkeys(names) if name != STELLAR_MASS.name]
    for name in extra_names:
        if forest.resolve_name(name) not in forest.extra_fields:
            raise InputError(
                f"{forest.name} has no column '{name:.40}' to predict. Add it with `join`, or "
                f"choose `properties` from: {format_list(forest.extra_fields, 20) or 'none'}.",
                parameters=["join", "properties"],
            )
        if any(is_same_column(forest, name, feature) for feature in features):
            raise InputError(
                f"'{name}' is in `properties`, so it cannot also be a feature. Remove it from "
                "`features`.",
                parameters=["properties", "features"],
            )
        if len(negative_indices := np.flatnonzero(forest[name] < 0)):
            raise InputError(
                f"Column '{name}' of {forest.name} is negative for {len(negative_indices):,} "
                f"halos, such as id {forest['uid'][negative_indices[0]]}. Expected linear values, "
                "not logarithms, with 0 for absent and an empty cell for unknown."
            )
        if not (forest[name] > 0).any():
            raise InputError(
                f"Column '{name}' of {forest.name} has no value above zero. Remove it from "
                "`properties`.",
                parameters=["properties"],
            )
    return [STELLAR_MASS, *(Property(name, forest.get_unit(name)) for name in extra_names)]
