"""The feasible plan that the network revises in rounds."""

import numpy as np

from galviz.core.errors import InputError
from galviz.fibers.planning.nn.prices import ClassPrices, to_column
from galviz.fibers.planning.problem import (
    Float32Array,
    FloatArray,
    IntArray,
    PlanningProblem,
    clip_class_totals,
)

MAX_EDGES = 2_500_000


class RoundState:
    """A plan that starts empty. ``reach`` (fiber, class) optionally caps the count of each edge.

    The plan's arrays are replaced, never mutated, so a shallow copy is a snapshot of the plan.
    """

    def __init__(
        self,
        problem: PlanningProblem,
        round_count: int,
        rng: np.random.Generator,
        reach: IntArray | None = None,
    ) -> None:
        if (edge_count := problem.class_count * problem.fibers) > MAX_EDGES:
            raise InputError(
                f"Fibers × classes is {edge_count:,}, above the network's limit of {MAX_EDGES:,}. "
                "Set `method` to exact.",
                parameters=["method"],
            )
        self.problem, self.round_count, self.rng = problem, round_count, rng
        self.reach = None if reach is None else np.ascontiguousarray(reach.T, np.float32)
        self.class_exposures = to_column(problem.class_exposures)  # (class, 1)
        self.max_counts = to_column(problem.max_counts)  # (class, 1)
        free_times = np.arange(problem.exposures + 1, dtype=np.float32)
        self.capacity = np.floor(free_times / self.class_exposures)  # (class, free time), galaxies
        self.utilization = self.capacity * self.class_exposures / (free_times + 1)
        self.class_counts = np.zeros_like(self.max_counts)  # (class, 1)
        self.counts: Float32Array = np.zeros((problem.class_count, problem.fibers), np.float32)
        self.fractions = self.counts  # (class, fiber), fractional part of the last accepted offer
        self.prices = ClassPrices(problem)
        self.completed_rounds, self.score, self.best_score = 0, 0.0, 0.0

    @property
    def is_finished(self) -> bool:
        return self.completed_rounds == self.round_count or self.score == 1

    @property
    def times(self) -> FloatArray:
        """The exposures t of each (fiber, class). The floor of t/T is the plan."""
        return (self.counts.T.astype(float) + self.fractions.T) * self.problem.class_exposures

    def compute_fiber_times(self, counts: Float32Array) -> Float32Array:
        """Compute the exposures that ``counts`` (class, fiber) require of each fiber."""
        # Unlike a matrix product, einsum starts no BLAS threads.
        return np.einsum("c,cf->f", self.class_exposures[:, 0], counts)

    def finish_round(self, change: Float32Array, fractions: Float32Array) -> None:
        """Add ``change`` to the counts, remove galaxies beyond ``max_counts``, and rescore."""
        self.counts, self.fractions = self.counts + change, fractions
        self.class_counts = self.counts.sum(1, keepdims=True)
        if (self.class_counts > self.max_counts).any():
            clipped = clip_class_totals(self.counts.T.astype(np.int64), self.problem.max_counts)
            self.counts = np.ascontiguousarray(clipped.T, np.float32)
            self.class_counts = np.minimum(self.class_counts, self.max_counts)
        self.score = self.problem.compute_score(self.class_counts[:, 0].astype(float))
        self.best_score = max(self.best_score, self.score)
        self.completed_rounds += 1
