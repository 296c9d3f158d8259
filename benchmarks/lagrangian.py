"""The published fiber method against the exact optimum, with each of its parts switched off."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
from torch.nn.functional import softplus

import galviz
from benchmarks.plan_quality import (
    compute_score_ratios,
    sample_survey,
    summarize_plans,
    summarize_ratios,
)
from benchmarks.timing import Rows
from galviz.fibers.planning.lagrangian import network, trainer
from galviz.fibers.planning.local_search import floor_to_feasible

_HELD_OUT_SEEDS = range(1000, 1010)  # the method was developed on PFS and on seeds 0 to 9
_SETTING_ABLATIONS: dict[str, dict[str, Any]] = {
    "α held at 0": {"alpha_end": 0},
    "α held at 20": {"alpha_start": 20},
    "No message passing (`blocks=0`)": {"blocks": 0},
}


def score_trainings(
    survey: galviz.Survey, seeds: Iterable[int], **settings: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return each seed's floored, feasible score at its best evaluation and at its last epoch."""
    problem, scores = survey.build_problem(), []
    for seed in seeds:
        config = galviz.FiberPlanner(method="lagrangian", seed=seed, **settings).config
        job = trainer.LagrangianTrainer(problem, config)
        for epoch in range(config.epochs):
            job.train_epoch(config.compute_alpha(epoch))
        last_times = job.predict_times(config.alpha_end)
        plans = (
            floor_to_feasible(problem, times / problem.class_exposures)
            for times in (job.best_times, last_times)
        )
        scores.append([problem.compute_score(counts.sum(0)) for counts in plans])
    best_scores, last_scores = np.array(scores).T
    return best_scores, last_scores


def measure_section() -> Rows:
    survey = galviz.Survey(fibers=2000, fields=10)
    for label, trials in {
        "PFS, K = 2000, F = 10, five seeds": [(survey, seed) for seed in range(5)],
        "Ten unseen surveys": [(sample_survey(seed), 0) for seed in _HELD_OUT_SEEDS],
    }.items():
        untuned, tuned, _ = np.array(
            [compute_score_ratios(case, method="lagrangian", seed=seed) for case, seed in trials]
        ).T
        yield {"Survey": label, **summarize_plans(untuned, tuned)}

    optimum = galviz.FiberPlanner(survey, method="exact").fit(progress=False).metrics["bound"]

    def measure_ablation(label: str, seed_count: int, **settings: Any) -> dict[str, str]:
        best, last = score_trainings(survey, range(seed_count), **settings)
        return {
            "Ablation on PFS": label,
            "Seeds": str(seed_count),
            **summarize_ratios(best / optimum),
            "Median at the last epoch (%)": f"{100 * np.median(last / optimum):.2f}",
        }

    for label, settings in _SETTING_ABLATIONS.items():
        yield measure_ablation(label, 5, **settings)
    ablations: dict[str, AbstractContextManager[Any]] = {
        "None": nullcontext(),
        "Weights never updated": patch("torch.optim.Adam.step"),
        "Multipliers never updated": patch.object(trainer.LagrangianTrainer, "_ascend_multipliers"),
        "No balancing epochs": patch.object(trainer, "_GRADIENT_FRACTION", 1.0),
        "Softplus times": patch.object(network, "divide_time", softplus),
        "No margin": patch.object(network, "_TIME_MARGIN", 1e-3),
    }
    for label, ablation in ablations.items():
        with ablation:
            row = measure_ablation(label, 3)
        yield row
