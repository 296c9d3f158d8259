"""The Lagrangian that the network minimizes, and the resulting price of each class's time.

    𝓛 = Σ_m λ_m (T_m / g_m) exp(g_m (d_m − n_m))

Class m has n_m galaxies (``class_counts``), and the target level requires d_m (``demand``).
g_m (``steepness``) is the decrease of the log price per galaxy. The multiplier λ_m increases by
dual ascent while n_m < d_m.
"""

import numpy as np
from numpy.typing import NDArray

from galviz.fibers.planning.problem import Float32Array, PlanningProblem

_FIRST_SHARPNESS, _LAST_SHARPNESS = 10.0, 100.0  # of the soft minimum of the class levels
_MAX_STEEPNESS = 2.0  # keeps the price of one galaxy moderate in a very small class
_DUAL_STEP_SIZE = 0.07  # for the log multipliers
_MIN_BOUND_COUNT = 1e-6  # galaxies; prevents underflow
_MIN_LEVEL_GAIN = 0.002  # of the target level over the best score, as a fraction of time_bound


class ClassPrices:
    """The dual variables of one problem. Arrays have shape (class, 1)."""

    def __init__(self, problem: PlanningProblem) -> None:
        self.problem = problem
        self.bound_counts = to_column(
            np.maximum(problem.goal_counts * problem.time_bound, _MIN_BOUND_COUNT)
        )
        class_times = self.bound_counts * to_column(problem.class_exposures)
        self.log_time_share = np.log(class_times / class_times.sum())
        self.log_multiplier = np.zeros_like(self.bound_counts)
        self.steepness = self.demand = self.bound_counts  # replaced by the first update

    def update(
        self, class_counts: Float32Array, best_score: float, round_index: int, round_count: int
    ) -> None:
        """Set the target level of the next round, and take one step of dual ascent."""
        growth = (_LAST_SHARPNESS / _FIRST_SHARPNESS) ** (round_index / round_count)
        # Warm-up: the plan starts empty, where a sharp minimum would give one class all the weight.
        sharpness = min(_FIRST_SHARPNESS * growth, 2 + 3 * round_index)
        logits = self.log_time_share - sharpness * class_counts / self.bound_counts
        soft_minimum, bound = -_log_sum_exp(logits) / sharpness, self.problem.time_bound
        target_level = max(soft_minimum * bound, best_score + _MIN_LEVEL_GAIN * bound)
        self.demand = to_column(self.problem.compute_demand(target_level))
        self.steepness = np.minimum(sharpness / self.bound_counts, _MAX_STEEPNESS)
        step = _DUAL_STEP_SIZE * self.compute_deficit(class_counts).clip(-1, 1)
        self.log_multiplier = self._normalize_logs(self.log_multiplier + step).clip(-3, 3)

    def compute_deficit(self, class_counts: Float32Array) -> Float32Array:
        """Compute g (d − n), the exponent in the Lagrangian."""
        return self.steepness * (self.demand - class_counts)

    def compute_log_price(self, class_counts: Float32Array) -> Float32Array:
        """Compute the log price of one exposure of each class, relative to the mean price."""
        return self._normalize_logs(self.log_multiplier + self.compute_deficit(class_counts))

    def compute_mean_price(self, log_price: Float32Array, change: Float32Array) -> Float32Array:
        """Average the price per exposure over the addition of ``change`` galaxies."""
        log_decrease = np.maximum(self.steepness * change, -30) + np.float32(1e-6)
        return np.exp(log_price.clip(-20, 20)) * -np.expm1(-log_decrease) / log_decrease

    def _normalize_logs(self, logs: Float32Array) -> Float32Array:
        """Shift ``logs`` so that the mean of their exponentials, weighted by time share, is 1."""
        return logs - _log_sum_exp(logs + self.log_time_share)


def to_column(values: NDArray[np.number]) -> Float32Array:
    return values.astype(np.float32)[:, None]


def _log_sum_exp(values: Float32Array) -> float:
    return float(np.logaddexp.reduce(values, axis=None))
