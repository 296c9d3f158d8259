"""The stages of a plan: train or load a network, run its rounds, tune, and solve exactly."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from galviz.core.progress import ProgressReporter, Stage, Steps, Substeps
from galviz.fibers.planning import exact, frames, local_search
from galviz.fibers.planning.config import HISTORY_COLUMNS, PlannerConfig
from galviz.fibers.planning.nn.weights import FiberWeights, encode_weights
from galviz.fibers.planning.problem import FloatArray, IntArray, PlanningProblem

_SOLVER_TIME_FRACTION = 1 / 3  # of time_limit, reserved so that the bound can be tight
_EVALUATION_ROUNDS = 20  # for each evaluation on the user's survey during training


class PlanPipeline:
    """One job. Each ``run_*`` generator fills in the ``parts`` and ``metrics`` of a run."""

    def __init__(self, problem: PlanningProblem, config: PlannerConfig) -> None:
        self.problem, self.config = problem, config
        self.coords = {"fiber": np.arange(problem.fibers) + 1, "class": list(problem.class_names)}
        self.parts: dict[str, xr.Dataset] = {}
        self.metrics: dict[str, Any] = {
            "soft_completion": None,
            "network_completion": None,
            "train_seconds": 0.0,
        }
        self.reporter = ProgressReporter()

    def run_exact(self) -> Steps:
        """Solve exactly, then tune so that classes above the minimum use the remaining time."""
        deadline = yield from self._start_time_limit(0)
        yield from self.reporter.report(Stage.BOUNDING, 0.1, "Solving for the exact optimum")
        solution = exact.solve_exactly(self.problem, deadline)
        counts = yield from self._tune_counts(solution.counts, deadline)
        self._record_plan(counts, solution, deadline)

    def run_inference(self, weights: FiberWeights, alpha: float) -> Steps:
        """Plan with ``weights``, and tune. ``alpha`` affects only the reported soft counts."""
        from galviz.fibers.planning.nn.fiber_network import FiberNetwork
        from galviz.fibers.planning.nn.rounds import RoundRecorder, iterate_rounds

        problem, config, recorder = self.problem, self.config, RoundRecorder(self.problem, alpha)
        for state in iterate_rounds(FiberNetwork(weights), problem, config.rounds, config.seed):
            recorder.add_round(state)
            yield from self.reporter.report(
                Stage.RUNNING,
                0.6 * state.completed_rounds / state.round_count,
                f"Round {state.completed_rounds} of {state.round_count}",
            )
        self.parts |= {"rounds": recorder.stack_frames(), "weights": encode_weights(weights)}
        yield from self._complete_plan(recorder.best.times, alpha)

    def run_training(self) -> Steps:
        """Train on random surveys, evaluating on this one at intervals, then plan it."""
        from galviz.fibers.planning.nn.rounds import compute_best_times
        from galviz.fibers.planning.nn.training import FiberTrainer

        problem, config, trainer = self.problem, self.config, FiberTrainer(self.config)
        alpha = yield from self._train_network(
            lambda alpha: {"loss": trainer.train_epoch(alpha)},
            lambda _: compute_best_times(trainer.network, problem, _EVALUATION_ROUNDS, config.seed),
            frames.space_quadratically(config.epochs - 1, max(20, config.epochs // 20)).round(),
        )
        with self.reporter.use_subrange(0.9, 1):
            yield from self.run_inference(trainer.network.export_weights(), alpha)

    def run_lagrangian(self) -> Steps:
        """Train on this survey, and keep the times of the best evaluation."""
        from galviz.fibers.planning.lagrangian.trainer import LagrangianTrainer

        trainer = LagrangianTrainer(self.problem, self.config)
        alpha = yield from self._train_network(
            trainer.train_epoch,
            trainer.predict_times,
            frames.space_indices_evenly(self.config.epochs, 2 * frames.FRAME_COUNT - 1),
        )
        with self.reporter.use_subrange(0.75, 1):
            yield from self._complete_plan(trainer.best_times, alpha)

    def _train_network(
        self,
        train_epoch: Callable[[float], dict[str, float]],
        predict_times: Callable[[float], FloatArray],
        evaluation_epochs: FloatArray | IntArray,
    ) -> Substeps[float]:
        """Run the epochs, recording ``history`` and ``replay``, and return the last α.

        Both callables take α. ``train_epoch`` returns the terms of the loss by name.
        """
        problem, config, epochs = self.problem, self.config, self.config.epochs
        history, replay = np.zeros((epochs, len(HISTORY_COLUMNS))), []
        loss_terms: dict[str, FloatArray] = defaultdict(lambda: np.zeros(epochs))
        replay_epochs = frames.space_indices_evenly(epochs, frames.FRAME_COUNT)
        self.metrics["alpha_by_hand"] = False
        for epoch in range(epochs):
            start_time, alpha = time.perf_counter(), config.compute_alpha(epoch)
            if self.reporter.alpha_override is not None:
                alpha, self.metrics["alpha_by_hand"] = self.reporter.alpha_override, True
            terms = train_epoch(alpha)
            for name, value in terms.items():
                loss_terms[name][epoch] = value
            if epoch in evaluation_epochs:
                times = predict_times(alpha)
                floored_counts = (times // problem.class_exposures).sum(0)
            soft_counts = frames.compute_soft_counts(problem, times, alpha).sum(0)
            scores = map(problem.compute_score, (soft_counts, floored_counts))
            history[epoch] = alpha, sum(terms.values()), *scores
            if epoch in replay_epochs:
                replay.append(frames.compute_frame(problem, times, alpha) | {"at_epoch": epoch + 1})
            self.reporter.live = {
                "history": history[: epoch + 1],
                "loss_terms": {name: values[: epoch + 1] for name, values in loss_terms.items()},
                "problem": problem,
                "method": config.method,
                "ratio": replay[-1]["ratio"],
                "soft_times": replay[-1]["spent"],
                "soft_completion": problem.compute_completion(soft_counts),
                "floored_completion": problem.compute_completion(floored_counts),
            }
            self.metrics["train_seconds"] += time.perf_counter() - start_time
            yield from self.reporter.report(
                Stage.TRAINING, 0.9 * epoch / (epochs - 1), f"Epoch {epoch + 1}, α = {alpha:.1f}"
            )
        curves = dict(zip(HISTORY_COLUMNS, history.T, strict=True)) | loss_terms
        self.parts["history"] = xr.Dataset(
            {name: ("epoch", values) for name, values in curves.items()},
            {"epoch": np.arange(1, epochs + 1)},
        )
        self.parts["replay"] = frames.stack_frames(problem, replay)
        return alpha

    def _complete_plan(self, times: FloatArray, alpha: float) -> Steps:
        """Record a network's ``times``, then floor them, tune the plan and solve for the bound."""
        problem = self.problem
        floored = local_search.floor_to_feasible(problem, times / problem.class_exposures)
        self.parts["network"] = xr.Dataset(
            {
                "times": (("fiber", "class"), times, {"units": "exposures"}),
                "floored": ("class", floored.sum(0), {"units": "galaxies"}),
            },
            self.coords,
        )
        soft_counts = frames.compute_soft_counts(problem, times, alpha)
        self.metrics["soft_completion"] = problem.compute_score(soft_counts.sum(0))
        self.metrics["network_completion"] = problem.compute_score(floored.sum(0))

        # The solver runs last and supplies only the bound, so it cannot influence the plan.
        deadline = yield from self._start_time_limit(0.6)
        tuning_deadline = deadline - _SOLVER_TIME_FRACTION * self.config.time_limit
        counts = yield from self._tune_counts(floored, tuning_deadline)
        yield from self.reporter.report(Stage.BOUNDING, 0.9, "Solving for the exact optimum")
        self._record_plan(counts, exact.solve_exactly(problem, deadline), deadline)

    def _start_time_limit(self, progress: float) -> Substeps[float]:
        """Compile the kernels, then return the deadline that ``time_limit`` sets."""
        yield from self.reporter.report(Stage.PREPARING, progress)
        local_search.compile_kernels()
        return time.monotonic() + self.config.time_limit

    def _tune_counts(self, initial_counts: IntArray, deadline: float) -> Substeps[IntArray]:
        problem = self.problem
        for counts in local_search.tune_plan(problem, initial_counts, self.config.seed, deadline):
            yield from self.reporter.report(
                Stage.SEARCHING,
                0.8,
                f"Local search: score {problem.compute_score(counts.sum(0)):.4f}",
            )
        self.metrics["out_of_time"] = time.monotonic() >= deadline
        return counts

    def _record_plan(
        self, counts: IntArray, solution: exact.ExactSolution, deadline: float
    ) -> None:
        problem, class_counts = self.problem, counts.sum(0)
        score = problem.compute_score(class_counts)
        completion = problem.compute_completion(class_counts)
        self.metrics |= {
            "min_completion": float(completion.min()),
            "score": score,
            "optimum": max(solution.score, score),
            "bound": max(solution.bound, score),
            "optimum_proven": solution.is_proven or math.isclose(score, solution.bound),
            "out_of_time": self.metrics["out_of_time"] or time.monotonic() >= deadline,
            "time_bound": problem.time_bound,
            "time_used": float(class_counts @ problem.class_exposures / problem.total_exposures),
        }
        self.parts["plan"] = xr.Dataset(
            {
                "galaxies": (("fiber", "class"), counts.astype(np.int16), {"units": "galaxies"}),
                "completion": ("class", completion, {"units": "1"}),
            },
            self.coords,
        )
