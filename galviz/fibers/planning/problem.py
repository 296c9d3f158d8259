"""A survey as NumPy arrays, which is the input of every planning algorithm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

type IntArray = NDArray[np.int64]
type FloatArray = NDArray[np.float64]
type Float32Array = NDArray[np.floating]
"""Always float32, which the type checker cannot track through NumPy arithmetic."""


@dataclass(frozen=True)
class PlanningProblem:
    """A validated survey. Every array has shape (class,).

    The *level* of a class is its completion divided by its goal. The *score* of a plan is the
    minimum level over classes, capped at 1.
    """

    class_names: tuple[str, ...]
    class_exposures: IntArray
    """Exposures that one galaxy requires, T."""
    class_sizes: IntArray
    """Galaxies in all fields together, N."""
    goals: FloatArray
    fibers: int
    exposures: int
    fields: int

    @property
    def class_count(self) -> int:
        return len(self.class_names)

    @cached_property
    def max_counts(self) -> IntArray:
        """The galaxies of each class that are available to one field, ⌈N / F⌉."""
        return -(-self.class_sizes // self.fields)

    @cached_property
    def goal_counts(self) -> FloatArray:
        """The galaxies of each class that one field must observe for level 1."""
        return self.class_sizes * self.goals / self.fields

    @property
    def total_exposures(self) -> int:
        """The fiber-exposures of one field, K L."""
        return self.fibers * self.exposures

    @cached_property
    def time_bound(self) -> float:
        """The upper bound on the score if galaxy counts could be fractional."""
        return min(1.0, self.total_exposures / float(self.goal_counts @ self.class_exposures))

    @property
    def score_label(self) -> str:
        return get_score_label(self.goals)

    def compute_completion(self, class_counts: IntArray | FloatArray) -> FloatArray:
        """Compute the observed fraction of each class from its galaxies per field."""
        return np.minimum(class_counts * self.fields / self.class_sizes, 1)

    def compute_score(self, class_counts: IntArray | FloatArray) -> float:
        """Compute the score from the galaxies of each class per field."""
        return min(1.0, float((self.compute_completion(class_counts) / self.goals).min()))

    def compute_demand(self, level: float) -> IntArray:
        """Compute the minimum number of galaxies of each class that reaches ``level``."""
        demand = np.ceil(level * self.goal_counts * (1 - 1e-12))
        return np.minimum(demand, self.max_counts).astype(np.int64)


def get_score_label(goals: FloatArray) -> str:
    """Return the name of the score for captions and axes."""
    return "minimum completion" if (goals == 1).all() else "minimum completion over goal"


def clip_class_totals(counts: IntArray, max_totals: IntArray) -> IntArray:
    """Remove galaxies from the last fibers until ``counts.sum(0) <= max_totals``."""
    return np.diff(np.minimum(counts.cumsum(0), max_totals), axis=0, prepend=0)
