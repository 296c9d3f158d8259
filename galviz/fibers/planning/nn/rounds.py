"""Applying the network repeatedly, from an empty plan, and recording the best round."""

from collections.abc import Iterator
from copy import copy
from functools import cache

import numpy as np
import torch
import xarray as xr

from galviz.core.torch_runtime import use_single_thread
from galviz.fibers.planning import frames
from galviz.fibers.planning.config import resolve_round_count
from galviz.fibers.planning.nn.fiber_network import FiberNetwork
from galviz.fibers.planning.nn.graph import OfferGraph, ProposalGraph
from galviz.fibers.planning.nn.state import RoundState
from galviz.fibers.planning.problem import Float32Array, FloatArray, IntArray, PlanningProblem

_RECORDED_ROUND_COUNT = 25


def run_round(
    network: FiberNetwork, state: RoundState
) -> tuple[ProposalGraph, torch.Tensor, Float32Array]:
    """Advance ``state`` in place. Returns the network's outputs and the accepted change."""
    state.prices.update(
        state.class_counts, state.best_score, state.completed_rounds, state.round_count
    )
    proposal, logits = network(OfferGraph(state, network.uses_messages))
    is_accepted = state.rng.random(len(logits), np.float32) < logits.detach().sigmoid().numpy()
    is_replaced = is_accepted & ((proposal.gained > 0) | (proposal.graph.retained == 0))
    accepted_change = proposal.change * is_accepted
    state.finish_round(
        accepted_change,
        np.where(is_replaced, proposal.offers.detach().numpy() - proposal.gained, state.fractions),
    )
    return proposal, logits, accepted_change


def iterate_rounds(
    network: FiberNetwork,
    problem: PlanningProblem,
    rounds: int,
    seed: int,
    reach: IntArray | None = None,
) -> Iterator[RoundState]:
    """Yield a snapshot after each round, stopping early at a score of 1. 0 rounds is automatic."""
    state = RoundState(
        problem, resolve_round_count(problem, rounds), np.random.default_rng(seed), reach
    )
    while not state.is_finished:
        with use_single_thread(), torch.inference_mode():
            run_round(network, state)
        yield copy(state)


def compute_best_times(
    network: FiberNetwork,
    problem: PlanningProblem,
    rounds: int,
    seed: int,
    reach: IntArray | None = None,
) -> FloatArray:
    """Run the rounds, and return the exposures (fiber, class) of the one that scores highest."""
    states = iterate_rounds(network, problem, rounds, seed, reach)
    return max(states, key=lambda state: (state.score, state.completed_rounds)).times


@cache
def _select_recorded_rounds(round_count: int) -> frozenset[float]:
    rounds = frames.space_quadratically(round_count, _RECORDED_ROUND_COUNT)
    return frozenset(np.ceil(rounds).clip(1).tolist())


class RoundRecorder:
    """Tracks the best round, and computes frames at ``alpha`` for a subset of the rounds."""

    best: RoundState

    def __init__(self, problem: PlanningProblem, alpha: float) -> None:
        self.problem, self.alpha = problem, alpha
        self._fiber_indices = frames.space_indices_evenly(problem.fibers, frames.MAX_SAMPLED_FIBERS)
        self._frames: dict[int, frames.PlanFrame] = {}

    def add_round(self, state: RoundState) -> None:
        self.best = state if state.score == state.best_score else self.best
        if state.completed_rounds in _select_recorded_rounds(state.round_count):
            self._record_frame(state)

    def stack_frames(self) -> xr.Dataset:
        """Return the frames up to the best round, with fibers sorted by their load in it."""
        self._record_frame(self.best)
        numbers = [
            number for number in sorted(self._frames) if number <= self.best.completed_rounds
        ]
        stacked = frames.stack_frames(self.problem, [self._frames[number] for number in numbers])
        times = self.best.counts.T[self._fiber_indices].astype(float) * self.problem.class_exposures
        return stacked.isel(shown_fiber=frames.sample_fibers_by_load(times))

    def _record_frame(self, state: RoundState) -> None:
        frame = frames.compute_frame(self.problem, state.times, self.alpha, self._fiber_indices)
        self._frames[state.completed_rounds] = frame | {"at_round": state.completed_rounds}
