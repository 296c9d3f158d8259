"""Class-level plans against the exact optimum, with an ablation of each part of the method."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

import galviz
from benchmarks.timing import TEMPORARY_DIRECTORY, Rows, score_result
from galviz.fibers.planning.local_search import floor_to_feasible, tune_plan
from galviz.fibers.planning.nn.fiber_network import FiberNetwork
from galviz.fibers.planning.nn.graph import OfferGraph, ProposalGraph
from galviz.fibers.planning.nn.rounds import iterate_rounds
from galviz.fibers.planning.nn.training import train_weights
from galviz.fibers.planning.nn.weights import initialize_weights
from galviz.fibers.planning.pretrained import load_shipped_weights
from galviz.fibers.planning.problem import PlanningProblem
from galviz.fibers.planning.survey import PFS_CLASSES

DOUBLED_CLASSES = PFS_CLASSES | {"exposures": [2 * count for count in PFS_CLASSES["exposures"]]}
_HELD_OUT_SEEDS = range(1000, 1030)  # the network and the fixed rule were selected on lower seeds


def sample_survey(seed: int, long_exposures: bool = False) -> galviz.Survey:
    """With ``long_exposures``, no class is short enough to fill a fiber's last exposures."""
    rng = np.random.default_rng(seed)
    class_count, exposures = int(rng.integers(2, 31)), int(rng.integers(4, 101))
    fibers = int(100 * 50 ** rng.random())
    costs = rng.integers(1, max(2, int(exposures * rng.uniform(0.15, 1))) + 1, class_count)
    if long_exposures:
        costs = np.ceil(exposures * rng.uniform(0.15, 0.6, class_count))
    sizes = np.exp(rng.normal(size=class_count))
    counts = np.ceil(sizes * fibers * exposures / (sizes @ costs) / rng.uniform(0.1, 0.95))
    table = {"class": range(class_count), "exposures": costs, "count": counts}
    return galviz.Survey(table, fibers=fibers, exposures=exposures)


class FixedRule(FiberNetwork):
    """A baseline without learning: it bids by the offer's value, and accepts by the gain."""

    def __init__(self) -> None:
        super().__init__(load_shipped_weights())  # only the number of blocks is used

    def forward(self, graph: OfferGraph) -> tuple[ProposalGraph, Tensor]:
        offers = graph.divide_free_time(2 * (2 * graph.offer_features[..., 3]).tanh())
        proposal = ProposalGraph(graph, offers)
        logits, probability = offers.new_zeros(offers.shape[1]), None
        for _ in self.blocks:
            *_, fiber_features = proposal.compute_features(probability)
            logits = logits + 3 * fiber_features[:, 4] - 3
            probability = logits.sigmoid()
        return proposal, logits


def compute_network_score(network: FiberNetwork, problem: PlanningProblem, seed: int = 0) -> float:
    return max(state.score for state in iterate_rounds(network, problem, 0, seed))


def compute_score_ratios(survey: galviz.Survey, **settings: Any) -> tuple[float, float, float]:
    """Return the untuned and the tuned score, each divided by the proven bound, and that bound.

    The independent checker scores both plans.
    """
    run = galviz.FiberPlanner(survey, **settings).fit(progress=False)
    survey.save_classes(TEMPORARY_DIRECTORY / "classes.csv")
    flags = [item for name, value in survey.settings().items() for item in (f"--{name}", value)]
    plan, problem, ratios = run.part("plan")["galaxies"], survey.build_problem(), []
    times = run.part("network")["times"].values
    floored = floor_to_feasible(problem, times / problem.class_exposures)
    for counts in (plan.copy(data=floored), plan):
        counts.to_dataframe().query("galaxies > 0").to_csv(TEMPORARY_DIRECTORY / "plan.csv")
        metrics = score_result(
            "check_plan",
            TEMPORARY_DIRECTORY / "classes.csv",
            TEMPORARY_DIRECTORY / "plan.csv",
            *flags,
        )
        ratios.append(metrics["min_completion"] / run.metrics["bound"])
    return ratios[0], ratios[1], run.metrics["bound"]


def summarize_ratios(ratios: Iterable[float]) -> dict[str, str]:
    percentages = 100 * np.array(list(ratios))
    return {"Median (%)": f"{np.median(percentages):.2f}", "Worst (%)": f"{min(percentages):.2f}"}


def summarize_plans(untuned: np.ndarray, tuned: np.ndarray) -> dict[str, str]:
    return summarize_ratios(untuned) | {"Worst after tuning (%)": f"{100 * tuned.min():.2f}"}


def measure_section() -> Rows:
    cases = {
        f"{label}, K = {fibers}, F = {fields}, five seeds": [
            (galviz.Survey(classes, fibers=fibers, fields=fields), seed) for seed in range(5)
        ]
        for label, classes, fibers, fields in (
            ("PFS", None, 2000, 10),
            ("PFS", None, 2394, 1),
            ("PFS with times doubled", DOUBLED_CLASSES, 2000, 10),
        )
    } | {
        f"30 {label} surveys": [(sample_survey(s, long_exposures), 0) for s in _HELD_OUT_SEEDS]
        for label, long_exposures in (("random", False), ("long-exposure", True))
    }
    fixed_rule_rows = []
    for label, trials in cases.items():
        untuned, tuned, bounds = np.array(
            [compute_score_ratios(survey, method="pretrained", seed=s) for survey, s in trials]
        ).T
        yield {"Shipped weights": label, **summarize_plans(untuned, tuned)}
        if label.endswith("surveys"):
            scores = [
                compute_network_score(FixedRule(), survey.build_problem()) for survey, _ in trials
            ]
            fixed_rule_rows.append({"Fixed rule": label, **summarize_ratios(scores / bounds)})
    yield from fixed_rule_rows
    yield from _measure_training(galviz.Survey(fibers=2000, fields=10))


def _measure_training(survey: galviz.Survey) -> Rows:
    heading = "Trained from scratch: PFS, K = 2000, F = 10, three seeds"
    untuned, _, (bound, *_) = np.array(
        [compute_score_ratios(survey, seed=seed) for seed in range(3)]
    ).T
    yield {heading: "Defaults", **summarize_ratios(untuned)}
    problem, config = survey.build_problem(), galviz.FiberPlanner().config

    def create_network_factory(**overrides: Any) -> Callable[[int], FiberNetwork]:
        return lambda seed: FiberNetwork(train_weights(replace(config, seed=seed, **overrides)))

    def build_untrained_network(seed: int) -> FiberNetwork:
        rng = np.random.default_rng(seed)
        return FiberNetwork(initialize_weights(config.width, config.blocks, rng))

    for label, build_network in (
        ("No message passing (`blocks=0`)", create_network_factory(blocks=0)),
        ("α held at 0", create_network_factory(alpha_end=0)),
        ("Untrained weights", build_untrained_network),
        ("The fixed rule", lambda _: FixedRule()),
    ):
        scores = [compute_network_score(build_network(seed), problem, seed) for seed in range(3)]
        yield {heading: label, **summarize_ratios(scores / bound)}
    empty_plan = np.zeros((problem.fibers, problem.class_count), np.int64)
    *_, counts = tune_plan(problem, empty_plan, 0, np.inf)
    ratio = problem.compute_score(counts.sum(0)) / bound
    yield {"No network": "Tuning from an empty plan", "Score (%)": f"{100 * ratio:.2f}"}
