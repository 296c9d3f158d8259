"""One fold's model: feature scaling, an ensemble of networks, and the calibration of its output."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, cycle, pairwise, starmap
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from galviz.trees.config import NetworkConfig
from galviz.trees.data.topology import FloatArray
from galviz.trees.features.graph import CHUNK_HALO_COUNT, HaloRanges, TreeGraph
from galviz.trees.features.history import NodeFeatures
from galviz.trees.nn.networks import HistoryNetwork, PlainNetwork
from galviz.trees.nn.trend import Trend
from galviz.trees.properties import ESTIMATE_NAMES

ONE_SIGMA_COVERAGE = 0.6827
_MAX_SCALED_FEATURE = 8.0  # in standard deviations
_CPU_BATCH_HALO_COUNT = 2_500  # small enough for a layer's activations to stay in the CPU cache
type Outputs = dict[str, Tensor]
"""Tensors of the shape (property, halo).

One network gives ``offset`` and may give ``sigma`` and ``logit``. A predictor gives its
``estimate_names``.
"""


class Predictor(nn.Module):
    """The plain architecture, which maps standardized features directly to log₁₀ of a property."""

    network_class: type[nn.Module] = PlainNetwork
    estimate_names: tuple[str, ...] = ("mean",)
    weights_progenitors_by_mass = False

    def __init__(self, feature_count: int, property_count: int, config: NetworkConfig) -> None:
        super().__init__()
        self.property_count = property_count
        self.members = nn.ModuleList(
            self.network_class(feature_count, property_count, config)
            for _ in range(config.ensemble)
        )
        self.trend = Trend(property_count)
        self.knee = nn.Buffer(torch.zeros(feature_count))  # the scale of asinh, or 0 for no asinh
        self.centre = nn.Buffer(torch.zeros(feature_count))  # the mean of each feature
        self.spread = nn.Buffer(torch.ones(feature_count))  # its standard deviation
        self.kept = nn.Buffer(torch.ones(property_count, 1))  # the shrinkage factor of the offset
        self.widening = nn.Buffer(torch.ones(property_count, 1))  # the calibration factor of σ

    def fit_scalers(
        self, features: NodeFeatures, targets: FloatArray, sample_weight: FloatArray
    ) -> None:
        """Fit the trend and the feature scaling to the halos whose ``targets`` are not NaN."""
        self.trend.fit(features.values, targets, sample_weight)
        x = features.values[~np.isnan(targets).all(0)]
        for column in features.extra_columns:
            magnitudes = abs(x[x[:, column] != 0, column])
            self.knee[column] = float(np.quantile(magnitudes, 0.05)) if len(magnitudes) else 1
        transformed = self._apply_asinh(torch.tensor(x, device=self.knee.device))
        deviation = transformed.std(0, correction=0)
        self.centre.copy_(transformed.mean(0))
        self.spread.copy_(torch.where(deviation > 1e-4, deviation, 1))

    def copy_weights(self, source: Self, source_rows: Mapping[int, int]) -> None:
        """Copy scalers and networks. ``source_rows`` maps property indices to ``source``'s."""
        rows, other_rows = list(source_rows), list(source_rows.values())
        for name in ("knee", "centre", "spread"):
            self.get_buffer(name).copy_(source.get_buffer(name))
        for name in ("kept", "widening", *dict(self.trend.named_buffers("trend"))):
            self.get_buffer(name)[rows] = source.get_buffer(name)[other_rows]
        for member, source_member in zip(self.members, cycle(source.members), strict=False):
            state, source_state = member.state_dict(), source_member.state_dict()
            for name in ("output.weight", "output.bias"):
                source_output = source_state[name].unflatten(0, (-1, source.property_count))
                output = state[name].unflatten(0, (-1, self.property_count))  # a view
                output[:, rows] = source_output[:, other_rows]
                source_state[name] = state[name]
            member.load_state_dict({name: source_state[name] for name in state})

    def _apply_asinh(self, x: Tensor) -> Tensor:
        """Put the user's features on a scale that is linear near 0 and logarithmic far from it."""
        if not self.knee.any():
            return x
        ratio = x.double() / self.knee  # can exceed the range of float32
        return torch.where(self.knee > 0, ratio.asinh().float(), x)

    def scale_features(self, x: Tensor) -> Tensor:
        """Standardize the features ``x``, (halo, feature)."""
        return (self._apply_asinh(x) - self.centre).div_(self.spread)

    def compute_reference(self, x: Tensor) -> Tensor:
        """Return the values that the offsets are added to, given the unscaled features ``x``."""
        return x.new_zeros(self.property_count, len(x))

    def run_member(self, member: nn.Module, scaled_graph: TreeGraph) -> Outputs:
        """Return the outputs of one network of ``members``."""
        return self._convert_output(member(scaled_graph))

    def _convert_output(self, output: Tensor) -> Outputs:
        return {"offset": output}

    def fit_calibration(
        self, outputs: Outputs, target_offset: Tensor, sample_weight: Tensor
    ) -> None:
        """Do nothing: the published model has no calibration."""

    def combine_outputs(self, member_outputs: Sequence[Outputs], x: Tensor) -> Outputs:
        """Average the members' outputs into estimates, given the unscaled features ``x``."""
        offset = torch.stack([outputs["offset"] for outputs in member_outputs]).mean(0)
        return {"mean": self.compute_reference(x) + self.kept * offset}

    @torch.no_grad()
    def forward(self, graph: TreeGraph, batches: Sequence[slice] = (slice(None),)) -> Outputs:
        """Return the estimates. The networks process ``batches`` of whole trees in turn."""
        scaled_graphs = [
            replace(batch, x=self.scale_features(batch.x))
            for batch in map(graph.select_halos, batches)
        ]
        member_outputs = [
            self._convert_output(torch.cat([member(batch) for batch in scaled_graphs], -1))
            for member in self.members
        ]
        return self.combine_outputs(member_outputs, graph.x)


class HistoryPredictor(Predictor):
    """The history architecture: a shrunken offset from the trend, with σ and a probability."""

    network_class = HistoryNetwork
    estimate_names = ESTIMATE_NAMES
    weights_progenitors_by_mass = True

    def scale_features(self, x: Tensor) -> Tensor:
        return super().scale_features(x).clamp_(-_MAX_SCALED_FEATURE, _MAX_SCALED_FEATURE)

    def compute_reference(self, x: Tensor) -> Tensor:
        return self.trend(x)

    def _convert_output(self, output: Tensor) -> Outputs:
        offset, log_sigma, logit = output  # in units of the trend's scatter
        sigma = log_sigma.clamp(-6, 3).exp() * self.trend.scatter
        return {"offset": offset * self.trend.scatter, "sigma": sigma, "logit": logit}

    def fit_calibration(
        self, outputs: Outputs, target_offset: Tensor, sample_weight: Tensor
    ) -> None:
        """Fit the factors of the offset and of σ to validation halos with ``sample_weight > 0``."""
        offset = outputs["offset"]
        covariance = (sample_weight * target_offset * offset).sum(1)
        slope = covariance / ((sample_weight * offset**2).sum(1) + 1e-12)
        self.kept.copy_(slope.clamp(0, 1)[:, None])
        z_scores = abs(target_offset - self.kept * offset) / self._shrink_sigma(outputs["sigma"])
        factor = z_scores.where(sample_weight > 0, torch.nan).nanquantile(ONE_SIGMA_COVERAGE, 1)
        self.widening.copy_(factor.nan_to_num(1).clamp(min=1e-3)[:, None])

    def _shrink_sigma(self, sigma: Tensor) -> Tensor:
        """Interpolate geometrically from the trend's scatter to σ, by the shrinkage factor."""
        return sigma**self.kept * self.trend.scatter ** (1 - self.kept)

    def combine_outputs(self, member_outputs: Sequence[Outputs], x: Tensor) -> Outputs:
        sigma = torch.stack([outputs["sigma"] for outputs in member_outputs])
        logit = torch.stack([outputs["logit"] for outputs in member_outputs])
        return super().combine_outputs(member_outputs, x) | {
            "sigma": self.widening * self._shrink_sigma(sigma.mean(0)),
            "probability": logit.sigmoid().mean(0),
        }


PREDICTOR_CLASSES = {"plain": Predictor, "history": HistoryPredictor}


def predict_in_batches(
    predictors: Sequence[Predictor], graph: TreeGraph, trees: HaloRanges
) -> FloatArray:
    """Return the mean of the predictors' estimates for ``trees``, as (estimate, property, halo)."""
    results = [
        graph.x.new_zeros(len(predictors[0].estimate_names), predictors[0].property_count, 0)
    ]
    for chunk in trees.split_batches(CHUNK_HALO_COUNT):
        chunk_graph = graph.select_halos(chunk.get_slice() or chunk.halo_indices)
        batch_size = CHUNK_HALO_COUNT if graph.x.is_cuda else _CPU_BATCH_HALO_COUNT
        sizes = (batch.halo_count for batch in chunk.split_batches(batch_size))
        batches = list(starmap(slice, pairwise(accumulate(sizes, initial=0))))
        estimates = [torch.stack([*each(chunk_graph, batches).values()]) for each in predictors]
        results.append(torch.stack(estimates).mean(0))
    return torch.cat(results, -1).cpu().numpy()
