"""Autoregressive sampling of galaxy properties along merger trees."""

from collections.abc import Iterator
from numbers import Integral
from typing import Self

import numpy as np
import pandas as pd
import torch
import xarray as xr
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri, ndtri_exp
from torch import nn

from galviz.core.errors import InputError
from galviz.core.torch_runtime import use_seed
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import BoolArray, FloatArray, NumericArray
from galviz.trees.features.graph import map_tree_chunks
from galviz.trees.features.history import compute_time_steps
from galviz.trees.nn.checkpoint import load_weights, unpack_weights
from galviz.trees.properties import compute_log10
from galviz.trees.sampling.catalog import check_seed
from galviz.trees.sampling.limits import SamplingLimits
from galviz.trees.sampling.occupation import sample_occupation
from galviz.trees.sampling.state import (
    SamplingState,
    count_inputs,
    interpolate_along_branches,
    select_inputs,
    subsample_branches,
)
from galviz.trees.sampling.transition_network import TransitionDataset, TransitionNetwork

_CADENCE_KNOTS = 32
# A step is at least _MIN_INTERVAL_FACTOR of the stored interval. Stored runs depend on that factor,
# so training stores a margin that makes the product 0.91 of the shortest training interval.
_MIN_INTERVAL_FACTOR, _CADENCE_MARGIN = 0.7, 1.3
_MAX_UNCOVERED_DEVIATION = 2.5  # in σ
_CHUNK_HALOS = 200_000  # large, since each depth level of each chunk calls the networks
_MAX_REPLICATED_HALOS = 10_000_000
type RandomKeys = NDArray[np.uint64]


class HistorySampler(nn.Module):
    """One transition network for each property, conditioned on the preceding properties."""

    def __init__(self, property_count: int, seed: int = 0) -> None:
        super().__init__()
        with use_seed(seed):
            self.networks = [
                TransitionNetwork(count_inputs(property_count, index))
                for index in range(property_count)
            ]
        self.steps = nn.ModuleList(self.networks)  # the prefix of the stored keys
        # Row 0 is ln a, and row 1 the shortest training interval at that time, with a margin.
        self.cadence = nn.Buffer(torch.zeros(2, _CADENCE_KNOTS))

    @classmethod
    def from_weights(cls, weights: xr.Dataset, property_count: int) -> Self:
        """Load the sampler of the first fold."""
        return load_weights(cls(property_count), unpack_weights(weights)[0])

    def build_datasets(
        self, forest: Forest, estimates: FloatArray, values: FloatArray, is_truncated: BoolArray
    ) -> list[TransitionDataset]:
        """Return each property's true transitions, at the forest's cadence and at slower ones.

        ``values`` is (property, halo), with 0 where a property is absent and NaN where it is
        unknown. ``forest`` has the columns of ``augment_forest``, and the leaves ``is_truncated``
        are not learned. This also records the cadence of the original halos.
        """
        is_original = forest["copy_index"] == 0
        originals = forest.select_trees(slice(0, int(is_original.sum())))
        self._fit_cadence(originals)
        # Degraded copies have slower cadences already, with the estimates that belong to them.
        slower_cadences = _iterate_slower_cadences(forest) if is_original.all() else ()
        subsamples = []
        for is_selected in (~forest["is_interpolated"], *slower_cadences):
            state = SamplingState(forest, estimates, is_selected)
            rows, log_values = np.arange(len(state.halos)), compute_log10(values[:, is_selected])
            state.set_values(rows, log_values)
            is_known = ~np.isnan(values[:, is_selected])
            is_known &= is_known[:, state.main_progenitor]
            # The estimates of a halo with progenitors do not describe the start of a branch.
            is_valid_leaf = (forest["subtree_size"] == 1) & ~is_truncated
            is_known &= (state.main_progenitor != rows) | is_valid_leaf[is_selected]
            outcomes = (state.encode_outcome(rows, *pair) for pair in enumerate(log_values))
            encoded = np.concatenate([state.encode_inputs(rows), *outcomes])
            subsamples.append(
                (encoded, state.mean, state.get_inherited(rows), log_values, is_known)
            )
        inputs, mean, inherited, true, masks = (
            torch.as_tensor(np.hstack(arrays)) for arrays in zip(*subsamples, strict=True)
        )
        return [
            TransitionDataset(
                inputs[: count_inputs(len(masks), index), mask],
                mean[index, mask],
                inherited[index, mask],
                true[index, mask],
                torch.as_tensor(select_inputs(len(masks), index)),
            )
            for index, mask in enumerate(masks)
        ]

    def _fit_cadence(self, forest: Forest) -> None:
        intervals = compute_time_steps(forest)
        if not (is_linked := intervals > 0).any():
            return
        end_times = (intervals - np.log1p(forest["redshift"]))[is_linked].round(6)
        knots = np.quantile(end_times, np.linspace(0, 1, _CADENCE_KNOTS), method="nearest")
        next_knots = knots[np.searchsorted(knots, end_times)]
        min_intervals = pd.Series(intervals[is_linked]).groupby(next_knots).min()
        self.cadence.copy_(torch.tensor(np.array([knots, _CADENCE_MARGIN * min_intervals[knots]])))

    def sample_histories(
        self, forest: Forest, estimates: FloatArray, keys: RandomKeys, limits: SamplingLimits
    ) -> NumericArray:
        """Return samples of shape (property, halo), with 0 where a property is absent.

        ``keys[i]`` seeds the random numbers of halo ``i``.
        """
        samples = np.zeros(estimates.shape[1:])  # float64: a luminosity in erg/s exceeds float32

        def sample_chunk(chunk: slice, trees: Forest) -> None:
            rows = np.arange(chunk.start, chunk.stop)
            if (limits.onset_probability[chunk] < 1).any():
                uniform_samples = _sample_uniform(_hash_integers(keys[chunk]), 1)[0]
                is_host = sample_occupation(trees, limits.onset_probability[chunk], uniform_samples)
                if not is_host.any():
                    return
                # Each branch then begins with its first galaxy. Selecting can reorder the rows.
                indexed = Forest(trees.with_columns().data.assign(row_index=("halo", rows)))
                trees = indexed.select(is_host)
                rows = trees["row_index"]
            logs = self._sample_logs(
                trees, estimates.take(rows, -1), keys[rows], limits.select_halos(rows)
            )
            for property_samples, values in zip(samples, np.fmax(10**logs, 0), strict=True):
                property_samples[rows] = values

        map_tree_chunks(forest, sample_chunk, _CHUNK_HALOS)
        return samples

    def sample_repeatedly(
        self, tree: Forest, estimates: FloatArray, limits: SamplingLimits, draws: int, seed: int
    ) -> NumericArray:
        """Return (draw, property, halo) for consecutive seeds, as one batch of tree copies."""
        if not isinstance(draws, Integral) or not 0 < draws * len(tree) <= _MAX_REPLICATED_HALOS:
            raise InputError(
                f"`draws` must be an integer from 1 to {_MAX_REPLICATED_HALOS // len(tree):,} for "
                f"a tree of {len(tree):,} halos, got {draws!r:.20}."
            )
        keys = np.concatenate([compute_random_keys(tree, seed + offset) for offset in range(draws)])
        copy_index, rows = np.divmod(np.arange(len(keys)), len(tree))
        descendants = np.where(rows > 0, tree["descendant"][rows] + copy_index * len(tree), -1)
        copies = Forest(tree.data.isel(halo=rows).assign(descendant=("halo", descendants)))
        samples = self.sample_histories(
            copies, estimates[..., rows], keys, limits.select_halos(rows)
        )
        return np.stack(np.hsplit(samples, draws))

    def _sample_logs(
        self, forest: Forest, estimates: FloatArray, keys: RandomKeys, limits: SamplingLimits
    ) -> FloatArray:
        """Sample log₁₀ of each property from the leaves to the roots, with NaN for zero."""
        # Intervals shorter than in training would get steps as large, and add too much scatter.
        min_interval = _MIN_INTERVAL_FACTOR * np.interp(
            -np.log1p(forest["redshift"]), *self.cadence.numpy()
        )
        state = SamplingState(forest, estimates, subsample_branches(forest, min_interval))
        uniform_samples = _sample_uniform(keys[state.halos], 2 * len(self.networks))
        # The coverage grid ignores the environment, which can also push a prediction this high.
        is_constrained = limits.is_uncovered | (estimates[0, 0] > limits.log_baryon_mass)
        for rows in state.group_by_depth():
            inputs, logs = state.encode_inputs(rows), state.get_inherited(rows)
            uncovered = np.flatnonzero(is_constrained[state.halos[rows]])
            for index, network in enumerate(self.networks):
                mean, inherited = state.mean[index].take(rows), logs[index]
                uniform = uniform_samples[2 * index : 2 * index + 2].take(rows, 1)
                tensors = map(torch.as_tensor, (inputs, mean, inherited, uniform))
                sampled = network.sample_values(*tensors).numpy()
                if len(uncovered):  # the learned transitions are not valid for these halos
                    arrays = sampled, mean, state.sigma[index].take(rows), inherited, uniform[1]
                    sampled[uncovered] = _constrain_to_mean(*(a.take(uncovered) for a in arrays))
                logs[index] = sampled
                inputs = np.concatenate([inputs, state.encode_outcome(rows, index, logs[index])])
            state.set_values(rows, logs)
        logs = interpolate_along_branches(forest, state.halos, state.log_values)
        rows = np.flatnonzero(is_constrained)
        mean, sigma = estimates[:2, 0, rows]
        logs[0, rows] = _truncate_normal(logs[0, rows], mean, sigma, limits.log_baryon_mass[rows])
        return logs


def _truncate_normal(
    values: FloatArray, mean: FloatArray, sigma: FloatArray, upper_limit: FloatArray
) -> FloatArray:
    """Move normal samples to the same quantile of the distribution truncated at ``upper_limit``.

    Clipping would put every sample above the limit exactly on it, with no scatter.
    """
    log_quantile = log_ndtr((values - mean) / sigma) + log_ndtr((upper_limit - mean) / sigma)
    truncated = mean + sigma * ndtri_exp(log_quantile)  # inf where both quantiles round to 1
    return np.asarray(np.minimum(truncated, np.minimum(values, upper_limit)))


def _constrain_to_mean(
    samples: FloatArray,
    mean: FloatArray,
    sigma: FloatArray,
    inherited: FloatArray,
    uniform_samples: FloatArray,
) -> FloatArray:
    """Start each branch from the predicted Gaussian, and clip later samples around its mean."""
    initial = np.where(np.isnan(samples), np.nan, mean + sigma * ndtri(uniform_samples))
    margin = _MAX_UNCOVERED_DEVIATION * sigma
    clipped = samples.clip(mean - margin, np.maximum(mean + margin, inherited))
    return np.where(np.isnan(inherited), initial, clipped)


def compute_random_keys(forest: Forest, seed: int) -> RandomKeys:
    """Hash each halo's id with ``seed``, so that its random numbers depend on no other row."""
    check_seed(seed)
    id_columns = ["snapshot", "catalog_id"]
    # A generated uid is only a row number, so the halo finder's ids are preferred to it.
    if not (forest.data.attrs.get("invented_ids") and all(name in forest for name in id_columns)):
        id_columns = ["uid"]
    keys = _hash_integers(np.array([seed]))
    for name in id_columns:
        keys = _hash_integers(keys + forest[name].astype(np.uint64))
    return keys


def _hash_integers(values: NDArray[np.integer]) -> RandomKeys:
    return np.asarray(pd.util.hash_array(values))


def _sample_uniform(keys: RandomKeys, count: int) -> FloatArray:
    """Return samples of shape (count, key) in the open interval (0, 1)."""
    bits = np.array([_hash_integers(keys + np.uint64(1 + index)) for index in range(count)])
    return ((bits >> np.uint64(12)) + 0.5) / 2.0**52


def _iterate_slower_cadences(forest: Forest) -> Iterator[BoolArray]:
    """Yield the halos of every second snapshot, of every fourth, and so on."""
    snapshot = np.unique(forest["redshift"], return_inverse=True)[1]
    stride = 2
    while 3 * stride <= snapshot.max() and stride <= 256:
        yield from (snapshot % stride == offset for offset in range(0, stride, 4)[:16])
        stride *= 2
