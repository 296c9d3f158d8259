"""Primal-dual training on one survey: Adam on the weights, and ascent on the class multipliers."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from galviz.core.errors import InputError
from galviz.core.torch_runtime import use_seed, use_single_thread
from galviz.fibers.planning.config import FiberTrainingConfig
from galviz.fibers.planning.lagrangian import loss
from galviz.fibers.planning.lagrangian.network import LagrangianNetwork, compute_soft_counts
from galviz.fibers.planning.local_search import floor_to_feasible
from galviz.fibers.planning.problem import FloatArray, PlanningProblem

MAX_EDGES = 1_000_000
_BATCH_FIBERS = 192
_GRADIENT_FRACTION = 0.8  # of the epochs; the rest update only the multipliers, on every fiber
_WARM_UP_EPOCHS = 30
_DUAL_STEP = 0.3
_MAX_LOG_MULTIPLIER = 30.0
_PRICE_EXPONENT = 0.05  # damps the multipliers in the loss, where best responses would oscillate
_REFERENCE_EXPONENT = 0.3
_BALANCING_EDGES = 40_000  # per epoch, so that a small graph takes several steps in each


class LagrangianTrainer:
    """Trains a ``LagrangianNetwork``, and keeps the times with the best floored, feasible score.

    Levels here are divided by the score at which the survey would use all the fiber time.
    """

    def __init__(self, problem: PlanningProblem, config: FiberTrainingConfig) -> None:
        if (edge_count := problem.fibers * problem.class_count) > MAX_EDGES:
            raise InputError(
                f"The lagrangian method takes at most {MAX_EDGES:,} fibers × classes, not "
                f"{edge_count:,}. Choose another `method`.",
                parameters=["method"],
            )
        self.problem, self.config = problem, config
        self.epoch, self.gradient_epochs = 0, math.ceil(_GRADIENT_FRACTION * config.epochs)
        self.best_score, self.best_times = -1.0, np.zeros((problem.fibers, problem.class_count))
        self._generator = torch.Generator().manual_seed(config.seed)

        self._class_exposures = torch.tensor(problem.class_exposures, dtype=torch.float32)
        self._max_counts = torch.tensor(problem.max_counts, dtype=torch.float32)
        requested_time = problem.goal_counts * problem.class_exposures
        self._shares = torch.tensor(requested_time / requested_time.sum(), dtype=torch.float32)
        self._max_level = float(requested_time.sum() / problem.total_exposures)
        self._level_per_count = self._class_exposures / problem.exposures / self._shares
        self._class_features = self._build_class_features()
        self._gumbel_noise = self._sample_gumbel_noise()

        self._log_multipliers = torch.zeros(problem.class_count)
        self._step_sizes = torch.full((problem.class_count,), _DUAL_STEP)
        self._previous_deficits = torch.zeros(problem.class_count)
        with use_seed(config.seed):
            self.network = LagrangianNetwork(config.blocks, config.width)
        self._optimizer = torch.optim.Adam(
            self.network.parameters(), config.learning_rate, betas=(0.9, 0.99), fused=True
        )
        self._scheduler = LambdaLR(self._optimizer, self._compute_rate_factor)

    @use_single_thread()
    def train_epoch(self, alpha: float) -> dict[str, float]:
        """Run one epoch, and return the weighted terms of its loss by name."""
        if self.epoch < self.gradient_epochs:
            terms = self._descend_gradient(alpha)
        else:
            terms = self._balance_classes(alpha)
        self.epoch += 1
        return {name: value.item() for name, value in terms.items()}

    @use_single_thread()
    def predict_times(self, alpha: float) -> FloatArray:
        """Return the present times of every fiber, in exposures."""
        ratio, _ = self._evaluate_all_fibers(alpha)
        return ratio.double().numpy() * self.problem.class_exposures

    def _build_class_features(self) -> Tensor:
        exposures, class_exposures = self.problem.exposures, self._class_exposures
        features = [
            (class_exposures / exposures).log() / 2,
            (self._shares * self.problem.class_count).log(),
            class_exposures / exposures,
            exposures % class_exposures / class_exposures,
        ]
        return torch.stack(features, -1)

    def _sample_gumbel_noise(self) -> Tensor:
        """Sample the fixed noise that tells fibers apart, stratified over the fibers."""
        shape = self.config.blocks + 1, self.problem.fibers, self.problem.class_count
        ranks = torch.rand(shape, generator=self._generator).argsort(1)
        return -(-((ranks + 0.5) / self.problem.fibers).log()).log()

    def _compute_rate_factor(self, epoch: int) -> float:
        """Warm up linearly, hold, then decay linearly over the second half."""
        decay = 2 * (1 - epoch / self.gradient_epochs) + 0.02
        return min(1, (epoch + 1) / _WARM_UP_EPOCHS) * min(1, decay)

    def _predict_ratio(self, gumbel_noise: Tensor, alpha: float) -> Tensor:
        priors = self._shares.log() + self._log_multipliers + gumbel_noise
        ratio: Tensor = self.network(
            priors, self._class_features, self._class_exposures, self.problem.exposures, alpha
        )
        if not ratio.isfinite().all():
            raise InputError(
                "The network diverged. Lower `learning_rate`.", parameters=["learning_rate"]
            )
        return ratio

    def _get_multipliers(self, exponent: float) -> Tensor:
        return (self._shares.log() + exponent * self._log_multipliers).softmax(0)

    def _compute_loss_terms(self, ratio: Tensor, alpha: float) -> dict[str, Tensor]:
        counts = compute_soft_counts(ratio, alpha)  # (fiber, class)
        mean_counts, problem, config = counts.mean(0), self.problem, self.config
        levels, multipliers = (
            mean_counts * self._level_per_count,
            self._get_multipliers(_PRICE_EXPONENT),
        )
        overtime = loss.compute_overtime_term(counts, self._class_exposures, problem.exposures)
        overshoot = loss.compute_overshoot_term(
            mean_counts * problem.fibers, self._max_counts, self._shares
        )
        return {
            "completion_term": loss.compute_completion_term(levels, multipliers),
            "overtime_term": config.overtime_penalty * overtime,
            "overshoot_term": config.overshoot_penalty * overshoot,
        }

    def _descend_gradient(self, alpha: float) -> dict[str, Tensor]:
        """Update the weights and the multipliers on a random batch of fibers."""
        remaining = 1 - self.epoch / self.gradient_epochs
        batch = torch.randperm(self.problem.fibers, generator=self._generator)[:_BATCH_FIBERS]
        ratio = self._predict_ratio(self._gumbel_noise[:, batch], alpha)
        noise = torch.rand(ratio.shape, generator=self._generator) - 0.5
        terms = self._compute_loss_terms(ratio + self.config.noise * remaining * noise, alpha)
        self._optimizer.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self._optimizer.step()
        self._scheduler.step()

        levels = self._compute_floored_levels(ratio.detach())
        deficits = self._compute_deficits(levels).clamp(min=-3)
        self._ascend_multipliers(_DUAL_STEP * (0.3 + 0.7 * remaining) * deficits)
        return terms

    def _balance_classes(self, alpha: float) -> dict[str, Tensor]:
        """Update the multipliers on all fibers, with the weights fixed."""
        problem = self.problem
        progress = (self.epoch - self.gradient_epochs) / (self.config.epochs - self.gradient_epochs)
        step_count = min(max(_BALANCING_EDGES // (problem.fibers * problem.class_count), 1), 4)
        for _ in range(step_count):
            ratio, levels = self._evaluate_all_fibers(alpha)
            if progress < 0.3:  # Rprop: shrink the step of a class whose deficit changes sign
                deficits = self._compute_deficits(levels).clamp(min=-1)
                factors = torch.where(deficits * self._previous_deficits < 0, 0.6, 1.1)
                self._step_sizes = (self._step_sizes * factors).clamp(max=2)
                self._previous_deficits, step = deficits, self._step_sizes * deficits
            else:  # an ascending auction: raise only the classes near the minimum
                gaps = levels - levels.min()
                step = 0.15 * (1.02 - progress) ** 2 * (-gaps / 0.02).exp()
            self._ascend_multipliers(step)
        return self._compute_loss_terms(ratio, alpha)

    @torch.no_grad()
    def _evaluate_all_fibers(self, alpha: float) -> tuple[Tensor, Tensor]:
        """Return t/T and the floored levels, and keep the times if they are the best so far."""
        ratio = self._predict_ratio(self._gumbel_noise, alpha)
        levels = self._compute_floored_levels(ratio)
        if (score := levels.min().item()) >= self.best_score:
            self.best_score = score
            self.best_times = ratio.double().numpy() * self.problem.class_exposures
        return ratio, levels

    def _compute_floored_levels(self, ratio: Tensor) -> Tensor:
        counts = floor_to_feasible(self.problem, ratio.numpy())
        mean_counts = torch.tensor(counts.mean(0), dtype=torch.float32)
        return (mean_counts * self._level_per_count).clamp(max=self._max_level)

    def _compute_deficits(self, levels: Tensor) -> Tensor:
        """Compute each class's relative deficit from the multiplier-weighted mean level."""
        reference = self._get_multipliers(_REFERENCE_EXPONENT) @ levels
        return 1 - levels / reference.clamp(min=1e-3 * min(self._max_level, 1))

    def _ascend_multipliers(self, step: Tensor) -> None:
        log_multipliers = self._log_multipliers + step
        log_multipliers -= self._get_multipliers(_REFERENCE_EXPONENT) @ log_multipliers
        self._log_multipliers = log_multipliers.clamp(-_MAX_LOG_MULTIPLIER, _MAX_LOG_MULTIPLIER)
