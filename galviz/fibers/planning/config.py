"""The planner's settings as frozen, typed values. ``FiberPlanner`` documents each field."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from galviz.fibers.planning.problem import PlanningProblem

HISTORY_COLUMNS = ("alpha", "loss", "soft_score", "whole_score")
"""The variables that a training records at each epoch."""

PlanMethod = Literal["network", "lagrangian", "pretrained", "exact"]
AlphaAnnealing = Literal["linear", "quadratic", "cosine"]


@dataclass(frozen=True)
class FiberTrainingConfig:
    """The architecture and training hyperparameters of a fiber network."""

    epochs: int
    alpha_start: float
    alpha_end: float
    annealing: AlphaAnnealing
    noise: float
    overtime_penalty: float
    overshoot_penalty: float
    blocks: int
    width: int
    learning_rate: float
    seed: int

    def compute_alpha(self, epoch: int) -> float:
        """Compute the annealed α at the zero-based ``epoch``."""
        progress = epoch / (self.epochs - 1)
        fraction = {
            "linear": progress,
            "quadratic": progress**2,
            "cosine": (1 - math.cos(math.pi * progress)) / 2,
        }[self.annealing]
        return self.alpha_start + fraction * (self.alpha_end - self.alpha_start)


@dataclass(frozen=True)
class PlannerConfig(FiberTrainingConfig):
    """Every setting of a ``FiberPlanner``."""

    method: PlanMethod
    time_limit: float
    rounds: int = 0  # absent from runs of format 1

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Select the fields from a model's or a run's settings."""
        return cls(**{f.name: settings[f.name] for f in fields(cls) if f.name in settings})


def resolve_round_count(problem: PlanningProblem, rounds: int) -> int:
    """Return ``rounds``, or if it is 0, from 80 for large surveys to 400 for small ones."""
    return rounds or min(max(1_500_000 // (problem.fibers * problem.class_count), 80), 400)
