"""The neighbor edges and their features, from dark matter only."""

import math

import numpy as np
import torch

from galviz.core.kernels import compile_kernel
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import FloatArray, IntArray, NumericArray, find_branch_peaks
from galviz.trees.features.graph import NeighborEdges
from galviz.trees.features.history import Branches, Float32Array
from galviz.trees.features.neighbor_search import NEIGHBOR_COUNT, compute_squared_separation
from galviz.trees.features.neighborhood import Neighborhood, find_neighborhood

SOURCE_FEATURE_COUNT, EDGE_FEATURE_COUNT = 4, 6
LOOK_AHEAD_EDGE_FEATURES = slice(3, None)  # these describe descendants, and are 0 for roots
_SCALE_DEX = 1.5  # the typical spread of a log tide or a log mass ratio
_SEPARATION_TIME_SCALE = 0.3  # in ln a: multiplies the rate of change of log distance


class Environment:
    """Each halo's neighbors: the halos of its snapshot, in any tree, with the largest M/r³.

    Tides are relative to ``reference_log_distance``, the training forest's median of
    log₁₀(r / M^⅓) with r in kpc. If that or the unit of the positions is unknown, the median of
    ``forest`` itself is used, so that the features do not depend on the unit.
    """

    def __init__(
        self,
        forest: Forest,
        look_ahead: bool,
        reference_log_distance: float | None,
        neighborhood: Neighborhood | None = None,
    ) -> None:
        """A partition of a simulation passes its ``neighborhood``, which spans all partitions."""
        self._forest, self._look_ahead = forest, look_ahead
        self._neighborhood = neighborhood = neighborhood or find_neighborhood(forest)
        self._neighbors, histories = neighborhood.neighbors, neighborhood.sources["history"]
        self._log_mass, self._future_growth = np.ascontiguousarray(histories[:, :2].T)
        self._root_uid = neighborhood.sources["root_uid"].copy()
        kpc_per_unit = forest.kpc_per_position_unit
        if kpc_per_unit and reference_log_distance is not None:
            self._origin = reference_log_distance - math.log10(kpc_per_unit)  # in position units
        else:
            self._origin = neighborhood.compute_median_log_distance()
        self.reference_log_distance = (
            self._origin + math.log10(kpc_per_unit) if kpc_per_unit else None
        )
        log_tide = np.clip(3 * (self._origin - neighborhood.log_distance) / _SCALE_DEX, -6, 6)
        self._log_tide = np.nan_to_num(log_tide).astype(np.float32)
        self._source_features = np.column_stack([self._log_tide, histories[:, 2:]])

    def _compute_edge_features(self, targets: IntArray) -> Float32Array:
        """Return the features of the edges into some halos, as (halo, neighbor, feature)."""
        # Halos are on the last axis, which NumPy's inner loops run over.
        sources, records = self._neighbors[targets].T.copy(), self._neighborhood.sources
        squared = _compute_squared_distances(records, targets, sources, self._neighborhood.box_size)
        log_distance, past_log_distance, future_log_distance = np.log10(squared + 1e-200) / 2
        redshift, descendants = self._forest["redshift"], self._forest["descendant"][targets]

        def compute_separation_rate(others: IntArray, other_log_distance: FloatArray) -> FloatArray:
            """Compare with the distance of the same two branches at the time of ``others``."""
            interval = abs(np.log((1 + redshift[others]) / (1 + redshift[targets])))
            rate = (other_log_distance - log_distance) / np.maximum(interval, 1e-4)
            return 2 * np.tanh(_SEPARATION_TIME_SCALE * rate)

        # In depth-first order, the main progenitor of halo i is halo i + 1.
        progenitors = targets + (self._forest["subtree_size"][targets] > 1)
        source_log_mass = self._log_mass[sources]
        columns = [
            (source_log_mass - 3 * (log_distance - self._origin)) / _SCALE_DEX,
            (source_log_mass - self._log_mass[targets]) / _SCALE_DEX,
            compute_separation_rate(progenitors, past_log_distance),
            compute_separation_rate(descendants, future_log_distance),
            2.0 * (self._root_uid[sources] == self._root_uid[targets]),
            self._future_growth[sources],
        ]
        features = np.array(columns, np.float32).clip(-6, 6)
        features[np.isnan(features) | (sources < 0)] = 0  # NaN: a branch has no past or no future
        if not self._look_ahead:
            features[LOOK_AHEAD_EDGE_FEATURES] = 0
        return features.T

    def build_edges(self, halos: slice | IntArray, device: torch.device) -> NeighborEdges:
        """Return the edges into ``halos``."""
        targets = np.r_[halos]
        sources = self._neighbors[targets]
        arrays = (
            self._source_features,
            sources.clip(min=0),
            self._compute_edge_features(targets),
            (sources >= 0) / np.float32(NEIGHBOR_COUNT),
        )
        return NeighborEdges(*(torch.as_tensor(array, device=device) for array in arrays))

    def build_baseline_features(self) -> Float32Array:
        """Return the edges' features and the tide along each branch, as (halo, feature)."""
        branches, tide = Branches(self._forest), self._log_tide.astype(float)
        peak_indices = (
            find_branch_peaks(values, branches.subtree_size) for values in (tide, self._log_mass)
        )
        tides = [tide[index] for index in (*peak_indices, branches.first_index)]
        tides += [branches.interpolate_past(tide, time) for time in (0.2, 0.5)]
        tides += [
            branches.interpolate_future(tide, time)
            for time in (0.2, 0.5, np.inf)
            if self._look_ahead
        ]
        edge_features = self._compute_edge_features(np.arange(len(tide)))
        blocks = (np.transpose(tides), edge_features, self._source_features[self._neighbors])
        return np.hstack([block.reshape(len(tide), -1) for block in blocks], dtype=np.float32)


@compile_kernel
def _compute_squared_distances(
    records: NumericArray, targets: IntArray, sources: IntArray, box_size: float
) -> FloatArray:
    """Return the squared periodic distances of the tracks, as (time, neighbor, halo)."""
    distances = np.empty((3, *sources.shape))
    for row, target in enumerate(targets):
        for rank in range(len(sources)):
            first, second = records[target].track, records[sources[rank, row]].track
            for time in range(3):
                total = 0.0
                for axis in range(3):
                    total += compute_squared_separation(
                        first[time, axis], second[time, axis], box_size
                    )
                distances[time, rank, row] = total
    return distances
