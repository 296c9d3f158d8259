"""A mixture density network for the step of one property from its inherited value."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from galviz.core.torch_runtime import ChannelFirstLinear
from galviz.trees.properties import compute_balancing_weights
from galviz.trees.sampling.state import STEP_TOLERANCE

_HIDDEN_WIDTH = 48
_COMPONENT_SCALES = torch.tensor([0.005, 0.02, 0.06, 0.15, 0.3, 0.6])[:, None]  # in dex
_ABSENT, _UNCHANGED, _CHANGED = range(3)
_OUTCOMES = torch.tensor([_ABSENT, _UNCHANGED, *[_CHANGED] * len(_COMPONENT_SCALES)])
_BATCH_SIZE, _MAX_BATCHES_PER_EPOCH = 512, 48
_LEARNING_RATE, _WEIGHT_DECAY = 0.02, 0.02
_MAX_GRADIENT_NORM = 2.0
_BALANCING_EXPONENT = 0.8
_MIN_BALANCED_BRANCH_COUNT = 500  # with fewer, a rare bin holds the history of a single galaxy


@dataclass
class TransitionDataset:
    """Training transitions. Values have shape (halo,), and are log₁₀ with NaN for zero."""

    inputs: Tensor  # (input, halo)
    mean: Tensor
    inherited: Tensor
    true: Tensor
    is_input_used: Tensor  # (input,)


class TransitionNetwork(nn.Module):
    """A property is absent, equals its inherited value, or steps by one of six Gaussians.

    The narrow components model quenched galaxies, and the wide ones starbursts. Where nothing is
    inherited, the step is from the predicted mean. Attribute names are the stored keys.
    """

    def __init__(self, input_count: int) -> None:
        super().__init__()
        self.embed = ChannelFirstLinear(input_count, _HIDDEN_WIDTH)
        self.hidden = ChannelFirstLinear(_HIDDEN_WIDTH, _HIDDEN_WIDTH)
        self.output = ChannelFirstLinear(_HIDDEN_WIDTH, 2 + 3 * len(_COMPONENT_SCALES))
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        # The mean, standard deviation, minimum and maximum of each input in training.
        self.centre, self.spread, self.low, self.high = (
            nn.Buffer(torch.zeros(input_count, 1)) for _ in range(4)
        )
        self.furthest = nn.Buffer(torch.zeros(2))  # the largest residuals below and above the mean
        self.seen = nn.Buffer(torch.zeros(3, 2))  # (outcome, inherits): 1 if it occurs in training

    def forward(self, x: Tensor, offset: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logit of each outcome, and each Gaussian's arguments for ``_decode_step``.

        ``x`` is the standardized (input, halo). ``offset`` is the predicted mean minus the
        inherited value, or NaN if nothing is inherited.
        """
        component_count = len(_COMPONENT_SCALES)
        x = self.embed(x)  # (hidden, halo)
        x = self.output(silu(self.hidden(silu(x)).add_(x)))  # (2 + 3 * component, halo)
        logits, shift, log_scale = x.split([2 + component_count, component_count, component_count])
        penalty = 1e4 * (1 - self.seen[_OUTCOMES])  # (2 + component, inherits)
        return logits - torch.where(offset.isnan(), *penalty.split(1, 1)), shift, log_scale

    def fit(self, dataset: TransitionDataset, epochs: int, rng: np.random.Generator) -> None:
        """Maximize the likelihood. A trained network is fine-tuned at a tenth of the rate."""
        if not len(dataset.true):
            return
        offset = (dataset.mean - dataset.inherited).float()
        inherits = offset.isfinite()
        step = (dataset.true - dataset.inherited.where(inherits, dataset.mean)).float()
        outcome = torch.where(inherits & (abs(step) < STEP_TOLERANCE), _UNCHANGED, _CHANGED)
        outcome[step.isnan()] = _ABSENT
        self.seen[outcome, inherits.long()] = 1
        self.seen[_CHANGED, self.seen.sum(0) == 0] = 1
        learning_rate = _LEARNING_RATE / 10 if self.spread.any() else _LEARNING_RATE
        self._update_statistics(dataset)
        x, step = self._standardize_inputs(dataset.inputs).T.contiguous(), step.nan_to_num(0)

        batch_count = epochs * min(math.ceil(len(x) / _BATCH_SIZE), _MAX_BATCHES_PER_EPOCH)
        optimizer = torch.optim.AdamW(
            self.parameters(), learning_rate, weight_decay=_WEIGHT_DECAY, fused=True
        )
        # A linear warm-up over the first 5% of the batches, times a linear decay to zero.
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda i: min(20 * (i + 1) / batch_count, 1) * (1 - i / batch_count)
        )
        # Massive galaxies are rare. Weighting by the mean, which is an input, adds no bias.
        exponent = _BALANCING_EXPONENT if (~inherits).sum() >= _MIN_BALANCED_BRANCH_COUNT else 0
        weights = compute_balancing_weights(dataset.mean.numpy()) ** exponent
        batches = rng.choice(len(x), (batch_count, _BATCH_SIZE), p=weights / weights.sum())
        for rows in torch.as_tensor(batches):
            logits, shift, log_scale = self(x.index_select(0, rows).T, offset[rows])
            log_probs = logits.log_softmax(0)
            step_mean, log_sigma = _decode_step(_COMPONENT_SCALES, shift, log_scale, offset[rows])
            z_score = (step[rows] - step_mean) * (-log_sigma).exp()
            mixture = (log_probs[_CHANGED:] - z_score.square() / 2 - log_sigma).logsumexp(0)
            log_likelihood = torch.stack([log_probs[_ABSENT], log_probs[_UNCHANGED], mixture])
            (-log_likelihood.gather(0, outcome[rows][None]).mean()).backward()
            nn.utils.clip_grad_norm_(self.parameters(), _MAX_GRADIENT_NORM, foreach=True)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()

    @torch.inference_mode()
    def sample_values(
        self, inputs: Tensor, mean: Tensor, inherited: Tensor, uniform: Tensor
    ) -> Tensor:
        """Map ``uniform``, of shape (2, halo), to log₁₀ of the property, or NaN if it is absent."""
        offset = (mean - inherited).float()
        logits, shift, log_scale = self(self._standardize_inputs(inputs), offset)
        cumulative = logits.softmax(0).cumsum_(0)
        outcome = (cumulative[:-1] < uniform[0] * cumulative[-1]).sum(0, keepdim=True)
        component = (outcome - _CHANGED).clamp_(min=0)
        step_mean, log_sigma = _decode_step(
            _COMPONENT_SCALES.take(component),
            shift.gather(0, component),
            log_scale.gather(0, component),
            offset,
        )
        noise = log_sigma.exp() * torch.special.ndtri(uniform[1])
        value = mean.where(offset.isnan(), inherited) + step_mean + noise
        value = value.clamp_(mean - self.furthest[0], mean + self.furthest[1])
        value = value.where(outcome != _UNCHANGED, inherited)
        return value.masked_fill_(outcome == _ABSENT, torch.nan)[0]

    def _standardize_inputs(self, inputs: Tensor) -> Tensor:
        x = inputs.clamp(self.low, self.high)
        return x.sub_(self.centre).div_(self.spread).nan_to_num_(0)

    def _update_statistics(self, dataset: TransitionDataset) -> None:
        """Extend the ranges to ``dataset``. Only the first fit sets the standardization."""
        x, residuals = dataset.inputs, (dataset.true - dataset.mean).nan_to_num(0)
        if not self.spread.any():
            self.centre.copy_(x.nanmean(1, keepdim=True).nan_to_num(0))
            deviation = (x - self.centre).square().nanmean(1, keepdim=True).sqrt()
            self.spread.copy_(deviation.nan_to_num(1).clamp(min=0.1))
            self.low.copy_(self.centre)
            self.high.copy_(self.centre)
        x = x.where(x.isfinite(), self.centre)
        self.low.copy_(x.amin(1, keepdim=True).minimum(self.low))
        self.high.copy_(x.amax(1, keepdim=True).maximum(self.high))
        for bound in (self.low, self.high):  # an unused input is clamped to its mean
            bound.copy_(bound.where(dataset.is_input_used[:, None], self.centre))
        self.furthest.copy_(torch.stack([-residuals.min(), residuals.max()]).maximum(self.furthest))


def _decode_step(
    scale: Tensor, shift: Tensor, log_scale: Tensor, offset: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the mean and the log σ of the step, for Gaussians with a nominal ``scale``."""
    return scale * (shift + offset.nan_to_num(0)), scale.log() + 2.5 * torch.tanh(log_scale / 2.5)
