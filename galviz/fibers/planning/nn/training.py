"""Training the fiber network on random surveys, through the soft floor."""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from galviz.core.torch_runtime import use_single_thread
from galviz.fibers.planning.config import FiberTrainingConfig
from galviz.fibers.planning.nn.fiber_network import FiberNetwork
from galviz.fibers.planning.nn.graph import TIME_MARGIN, build_divergence_error
from galviz.fibers.planning.nn.rounds import run_round
from galviz.fibers.planning.nn.state import RoundState
from galviz.fibers.planning.nn.weights import FiberWeights, initialize_weights
from galviz.fibers.planning.problem import PlanningProblem
from galviz.fibers.planning.soft_floor import soft_floor

_EPISODE_COUNT = 8  # concurrent surveys, each at a different round
_BATCH_SIZE = 2  # rounds in the loss of one epoch
_EPISODE_ROUNDS = 100
_LOGIT_PENALTY = 3e-3  # prevents saturation, where the acceptance has no gradient


class FiberTrainer:
    """Trains on single rounds: the loss is the change of the Lagrangian within one round."""

    def __init__(self, config: FiberTrainingConfig) -> None:
        self.config, self.rng = config, np.random.default_rng([config.seed, 1])
        self.network = FiberNetwork(initialize_weights(config.width, config.blocks, self.rng))
        self._parameters = list(self.network.parameters())
        self.optimizer = torch.optim.Adam(
            self._parameters, config.learning_rate, betas=(0.9, 0.99), fused=True
        )
        # Constant for the first half of the epochs, then a linear decay to 2%.
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, lambda epoch: min(1, 2 * (1 - epoch / (config.epochs - 1)) + 0.02)
        )
        round_counts = np.linspace(0, _EPISODE_ROUNDS, _EPISODE_COUNT + 1)[1:]
        self._episodes = deque(self._start_episode(int(count)) for count in round_counts)

    def train_epoch(self, alpha: float) -> float:
        """Take one optimizer step with the soft floor at ``alpha``, and return the loss."""
        with use_single_thread():
            episodes = (self._select_episode() for _ in range(_BATCH_SIZE))
            loss = torch.stack([self._compute_round_loss(e, alpha) for e in episodes]).mean()
            self.optimizer.zero_grad()
            loss.backward()
            if not torch.nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True).isfinite():
                raise build_divergence_error()
            self.optimizer.step()
        self.scheduler.step()
        return loss.item()

    def _start_episode(self, round_count: int) -> RoundState:
        return RoundState(_sample_problem(self.rng), round_count, self.rng)

    def _select_episode(self) -> RoundState:
        """Return the next episode in rotation, or a new one if it has finished."""
        state = self._episodes.popleft()
        if not state.is_finished:
            with torch.inference_mode():  # every second round runs without gradients, for speed
                run_round(self.network, state)
        self._episodes.append(self._start_episode(_EPISODE_ROUNDS) if state.is_finished else state)
        return self._episodes[-1]

    def _compute_round_loss(self, state: RoundState, alpha: float) -> Tensor:
        """Run one round, and return the penalties minus the value of its offers and decisions."""
        proposal, logits, accepted_change = run_round(self.network, state)
        offers, change, free_time = proposal.offers, proposal.change, proposal.graph.free_time
        prices, class_exposures, probability = state.prices, state.class_exposures, logits.sigmoid()
        log_price = prices.compute_log_price(state.class_counts)

        # The value of an offer is the price of its soft count of galaxies.
        progress = self.scheduler.last_epoch / (self.config.epochs - 1)
        noise = (
            self.config.noise * (1 - progress) * (self.rng.random(change.shape, np.float32) - 0.5)
        )
        noisy_offers = offers + torch.from_numpy(noise) * offers.detach().clamp(max=1)
        soft_counts = soft_floor(noisy_offers, alpha).relu()  # f_α is negative near zero
        time_fractions = soft_counts * torch.from_numpy(class_exposures / (free_time + TIME_MARGIN))
        price = prices.compute_mean_price(log_price, np.floor(free_time / class_exposures))
        offer_value = (time_fractions * torch.from_numpy(price.clip(max=8))).sum(0).mean()
        overtime = (
            time_fractions.sum(0) - torch.from_numpy(free_time / (free_time + TIME_MARGIN))
        ).relu()

        # The value of accepting is the decrease of the Lagrangian, given all other decisions.
        price = prices.compute_mean_price(log_price + prices.steepness * accepted_change, change)
        gain = np.arcsinh((price * change * class_exposures).sum(0) / state.problem.exposures)
        gain_scale = (gain.clip(0) + probability.detach().numpy() * abs(gain)).mean() + 1e-3
        decision_value = (probability * torch.from_numpy(gain / gain_scale)).mean()
        previous_counts = torch.from_numpy(state.class_counts[:, 0] - accepted_change.sum(1))
        expected_counts = previous_counts + torch.from_numpy(change) @ probability
        overshoot = (expected_counts / torch.from_numpy(state.max_counts[:, 0]) - 1).relu().log1p()
        return (
            self.config.overtime_penalty * overtime.square().mean()
            + self.config.overshoot_penalty * overshoot.square().mean()
            + _LOGIT_PENALTY * logits.square().mean()
            - offer_value
            - decision_value
        )


def train_weights(config: FiberTrainingConfig) -> FiberWeights:
    """Train a network for all of ``config.epochs``, and return its weights."""
    trainer = FiberTrainer(config)
    for epoch in range(config.epochs):
        trainer.train_epoch(config.compute_alpha(epoch))
    return trainer.network.export_weights()


def _sample_problem(rng: np.random.Generator) -> PlanningProblem:
    """Draw a survey in which a galaxy requires at most 10% to 100% of a fiber's exposures."""
    class_count, exposures = int(rng.integers(2, 31)), int(rng.integers(4, 101))
    fibers = int(60 * 20 ** rng.random() ** 2)
    class_exposures = rng.integers(1, max(2, int(exposures * rng.uniform(0.1, 1))) + 1, class_count)
    sizes = np.exp(rng.normal(0, rng.uniform(0.5, 1.3), class_count))
    sizes = np.ceil(sizes * fibers * exposures / (sizes @ class_exposures) / rng.uniform(0.1, 1.1))
    names, goals = tuple(map(str, range(class_count))), np.ones(class_count)
    return PlanningProblem(
        names, class_exposures, sizes.astype(np.int64), goals, fibers, exposures, fields=1
    )
