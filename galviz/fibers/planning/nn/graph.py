"""The network's inputs in one round, and the parameter-free operations between edges and fibers.

The graph is complete: there is an edge for every (class, fiber). An edge's features depend only
on its class and one integer, the fiber's free time or the edge's count change. Edge layers
therefore run on a table with one row for each (class, integer), which edges then index.

Features need no gradient and are computed in NumPy, which is faster on such small arrays.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from galviz.core.errors import InputError
from galviz.fibers.planning.nn.state import RoundState
from galviz.fibers.planning.problem import Float32Array

TIME_MARGIN = 0.99
"""Exposures offered in addition to the free time, so that an edge can fill its fiber with a softmax
weight below 1. It is less than one exposure, so the floored counts still fit."""
_INVERSE_TEMPERATURE = 3  # of the softmax over bids


class OfferGraph:
    """The first half of a round, in which each fiber frees a random part of its time.

    Without ``uses_messages``, every feature that depends on other fibers is zero.
    """

    def __init__(self, state: RoundState, uses_messages: bool) -> None:
        self.state, self.message_mask = state, float(uses_messages)
        prices, exposures, class_counts = state.prices, state.problem.exposures, state.class_counts
        self.log_price = log_price = self.message_mask * prices.compute_log_price(class_counts)
        self.class_features = _stack_features(  # (class, 1, 7)
            state.class_exposures / exposures,
            prices.log_time_share / 3,
            np.log(prices.steepness) / 3,
            _compress_range(log_price),
            _compress_range(log_price - log_price.max()),
            _compress_range(self.message_mask * prices.compute_deficit(class_counts)),
            self.message_mask * class_counts / state.max_counts,
        )
        capacity, utilization = state.capacity, state.utilization
        self.offer_features = _stack_features(  # (class, free time, 4)
            _compress_range(capacity),
            utilization,
            _compress_range(log_price - prices.steepness * capacity),
            _compress_range(prices.compute_mean_price(log_price, capacity) * utilization),
        )
        # Stochastic rounding of a random fraction of each fiber's galaxies, from none to all.
        exponent = state.rng.random(state.problem.fibers, np.float32) ** 2
        scaled_counts = state.counts * (1 - (2 * state.counts.sum(0) + 1) ** -exponent)
        dither = state.rng.random(state.counts.shape, np.float32)
        self.retained = np.minimum(np.floor(scaled_counts + dither), state.counts)
        self.free_time = exposures - state.compute_fiber_times(self.retained)  # (fiber,)

    def divide_free_time(self, bid_logits: Tensor) -> Tensor:
        """Divide each fiber's free time among its edges by a Gumbel softmax.

        ``bid_logits`` has shape (class, free time). Returns t/T with shape (class, fiber).
        """
        state = self.state
        logits = bid_logits + torch.from_numpy(state.prices.log_time_share / 2)
        table = (_INVERSE_TEMPERATURE * logits).exp() * torch.from_numpy(state.capacity > 0)
        samples = state.rng.standard_exponential(self.retained.shape, np.float32) + 1e-4
        noise = 1 / (samples * samples * samples)  # exp(_INVERSE_TEMPERATURE × Gumbel)
        if state.reach is not None:
            noise *= self.retained < state.reach
        columns = torch.from_numpy(self.free_time.astype(np.int64)).expand(len(table), -1)
        bids = table.gather(1, columns) * torch.from_numpy(noise)
        max_offers = torch.from_numpy((self.free_time + TIME_MARGIN) / state.class_exposures)
        offers = bids / (bids.sum(0) + 1e-25) * max_offers
        if state.reach is None:
            return offers
        return offers.minimum(torch.from_numpy(state.reach - self.retained + 0.5))


class ProposalGraph:
    """The second half of a round: the floor of ``offers`` proposes a new load for each fiber."""

    def __init__(self, graph: OfferGraph, offers: Tensor) -> None:
        self.graph, self.offers, state = graph, offers, graph.state
        self.gained = np.floor(offers.detach().numpy())  # (class, fiber)
        if not np.isfinite(self.gained).all():
            raise build_divergence_error()
        self.change = graph.retained + self.gained - state.counts  # (class, fiber)
        self.added = np.maximum(self.change, 0)
        self.removed = self.added - self.change
        added_time, removed_time = map(state.compute_fiber_times, (self.added, self.removed))
        self.moved_time = added_time + removed_time + 1e-6  # (fiber,)
        exposures = state.problem.exposures
        self.fiber_channels = (
            3 * (added_time - removed_time) / self.moved_time,
            _compress_range(3 * self.moved_time / exposures),
            _compress_range(10 - 10 * state.compute_fiber_times(state.counts) / exposures),
            state.rng.standard_normal(state.problem.fibers, np.float32),  # breaks symmetry
        )
        self.changes = np.arange(self.change.min(), self.change.max() + 1, dtype=np.float32)
        self.time_changes = self.changes * state.class_exposures  # (class, change)
        self.columns = (self.change - self.changes[0]).astype(np.int64)  # into `changes`
        # The remaining inputs are the same for every block.
        self._rows = self.columns + len(self.changes) * np.arange(len(self.columns))[:, None]
        self._message_weights = torch.from_numpy(np.abs(self.time_changes)[..., None])
        self._message_norms = torch.from_numpy(self.moved_time)
        price_decrease = state.prices.steepness * self.changes
        self._midpoint_price = _compress_range(graph.log_price - price_decrease / 2)
        self._price_decrease, self._signs = _compress_range(price_decrease), np.sign(self.changes)

    def compute_features(self, accept_probability: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Compute one block's inputs from the previous block's output, which is None at first.

        Returns class features (class, 1, 5), edge features (class, change, 4) and fiber features
        (fiber, 5). No gradient flows through ``accept_probability``.
        """
        state, log_price = self.graph.state, self.graph.log_price
        prices, changes = state.prices, self.changes
        if accept_probability is None:  # assume that every fiber accepts, at the current prices
            added, removed = (
                self.graph.message_mask * counts.sum(1, keepdims=True)
                for counts in (self.added, self.removed)
            )
            expected_log_price = log_price
        else:
            added, removed = (
                np.einsum("cf,f->c", counts, accept_probability.detach().numpy())[:, None]
                for counts in (self.added, self.removed)
            )
            expected_log_price = prices.compute_log_price(state.class_counts + added - removed)
        price_shift = _compress_range(expected_log_price - log_price)
        edge_gains = prices.compute_mean_price(expected_log_price, changes) * self.time_changes
        gain = edge_gains.take(self._rows).sum(0) / self.moved_time
        return (
            _stack_features(
                _compress_range(expected_log_price),
                price_shift,
                _compress_range(prices.steepness * added),
                _compress_range(prices.steepness * removed),
                np.exp(np.minimum(expected_log_price, 2)) / 2,
            ),
            _stack_features(
                self._midpoint_price, price_shift * self._signs, self._price_decrease, self._signs
            ),
            _stack_features(*self.fiber_channels, _compress_range(20 * gain)),
        )

    def aggregate_messages(self, messages: Tensor) -> Tensor:
        """Average (class, change, channel) to (fiber, channel), weighted by the time moved."""
        # Channels first, so that the gather, the sum and the division run along the fibers.
        table = torch.stack((messages * self._message_weights).unbind(-1))  # (4, class, change)
        edges = table.gather(2, torch.from_numpy(self.columns).expand(len(table), -1, -1))
        return (edges.sum(1) / self._message_norms).T


def build_divergence_error() -> InputError:
    """Return the error for non-finite outputs or gradients."""
    return InputError(
        "The network diverged. Retrain with a lower `learning_rate`.", parameters=["learning_rate"]
    )


def _stack_features(*channels: NDArray[np.generic]) -> Tensor:
    """Broadcast ``channels`` and stack them along a new last axis."""
    features = np.empty((*np.broadcast(*channels).shape, len(channels)), np.float32)
    for index, channel in enumerate(channels):
        features[..., index] = channel
    return torch.from_numpy(features)


def _compress_range(values: Float32Array) -> Float32Array:
    return np.arcsinh(values) / 2
