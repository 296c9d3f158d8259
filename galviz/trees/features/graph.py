"""A forest as one graph of tensors, and the batches of whole trees that are selected from it.

PyTorch Geometric's ``Batch`` collates a ``Data`` for each tree, in Python. Here a tree is a slice
and each edge is an offset, so a batch is one ``index_select`` of each tensor.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from galviz.core.torch_runtime import map_in_threads
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import (
    BoolArray,
    IntArray,
    compute_descendant_offsets,
    concatenate_ranges,
)
from galviz.trees.features.history import compute_time_steps

CHUNK_HALO_COUNT = 30_000


@dataclass
class NeighborEdges:
    """The edges into each halo from its neighbors, which may be outside the batch."""

    source_features: Tensor  # (halo of the whole forest, source feature)
    source: Tensor  # (halo, neighbor): a row of source_features
    edge_features: Tensor  # (halo, neighbor, edge feature)
    weight: Tensor  # (halo, neighbor): 0 for a missing neighbor

    def select_halos(self, halos: Tensor | slice) -> NeighborEdges:
        """Return the edges into ``halos``: a view for a slice, and otherwise a copy."""
        tensors = _select_rows(halos, self.source, self.edge_features, self.weight)
        return NeighborEdges(self.source_features, *tensors)


def _select_rows(rows: Tensor | slice, *tensors: Tensor) -> list[Tensor]:
    return [x[rows] if isinstance(rows, slice) else x.index_select(0, rows) for x in tensors]


@dataclass
class TreeGraph:
    """Whole trees in depth-first order, with an edge from each halo to its descendant."""

    x: Tensor  # (halo, feature)
    descendant_offset: Tensor  # (halo,): the descendant's index minus the halo's; 0 for a root
    aggregation_weight: Tensor  # (halo,): sums to 1 over a halo's progenitors; 0 for a root
    subtree_size: Tensor  # (halo,)
    time_step: Tensor  # (halo,): to the descendant, in ln a
    neighbor_edges: NeighborEdges | None = None

    @classmethod
    def from_forest(cls, forest: Forest, x: Tensor, *, weight_by_mass: bool) -> TreeGraph:
        """Build the graph. Progenitors have equal weights, or weights proportional to mass."""
        descendant = forest["descendant"]
        is_root = descendant < 0
        weight = np.where(is_root, 0, np.maximum(forest["mass"], 1) if weight_by_mass else 1.0)
        sibling_total = np.bincount(descendant + 1, weight)[descendant + 1]
        arrays = (
            compute_descendant_offsets(descendant),
            (weight / np.maximum(sibling_total, 1)).astype(np.float32),
            forest["subtree_size"],
            compute_time_steps(forest).astype(np.float32),
        )
        offset, weights, size, time_step = (torch.tensor(a, device=x.device) for a in arrays)
        return cls(x, offset, weights, size, time_step)

    def select_halos(self, halos: IntArray | Tensor | slice) -> TreeGraph:
        """Return ``halos``, which form whole trees: a view for a slice, and otherwise a copy."""
        rows = halos if isinstance(halos, slice) else torch.as_tensor(halos, device=self.x.device)
        x, offset, weight, size, time_step = _select_rows(
            rows, self.x, self.descendant_offset, self.aggregation_weight, self.subtree_size,
            self.time_step,
        )  # fmt: skip
        edges = self.neighbor_edges and self.neighbor_edges.select_halos(rows)
        return TreeGraph(x, offset, weight, size, time_step, edges)

    @cached_property
    def halo_index(self) -> Tensor:
        """0, 1, 2, …, with the shape (halo,)."""
        return torch.arange(len(self.x), device=self.x.device)

    @cached_property
    def descendant_index(self) -> Tensor:
        """The index of each halo's descendant. A root has its own index."""
        return self.halo_index + self.descendant_offset

    @cached_property
    def edge_index(self) -> Tensor:
        """The edges from progenitor to descendant as PyTorch Geometric takes them, (2, edge)."""
        return torch.stack([self.halo_index, self.descendant_index])[:, self.descendant_offset != 0]


@dataclass(frozen=True)
class HaloRanges:
    """Contiguous ranges of halo indices that a batch never splits: trees, or forests."""

    start: IntArray
    length: IntArray

    @classmethod
    def from_trees(cls, forest: Forest) -> HaloRanges:
        """Return one range for each tree."""
        return cls(forest.roots, forest["subtree_size"][forest.roots])

    @classmethod
    def from_forest_ids(cls, forest: Forest) -> HaloRanges:
        """Return one range for each ``forest_id``."""
        forest_ids = forest["forest_id"]
        start = np.flatnonzero(np.r_[True, forest_ids[1:] != forest_ids[:-1]])
        return cls(start, np.diff(start, append=len(forest_ids)))

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, key: np.ndarray | slice) -> HaloRanges:
        return HaloRanges(self.start[key], self.length[key])

    @property
    def halo_count(self) -> int:
        return int(self.length.sum())

    @property
    def halo_indices(self) -> IntArray:
        return concatenate_ranges(self.start, self.length)

    def get_slice(self) -> slice | None:
        """Return ``halo_indices`` as a slice, if each range starts where the previous one ends."""
        if not len(self) or (np.diff(self.start) != self.length[:-1]).any():
            return None
        return slice(int(self.start[0]), int(self.start[0]) + self.halo_count)

    def select_containing(self, halo_mask: BoolArray) -> HaloRanges:
        """Return the ranges that contain a masked halo. The ranges must cover the whole forest."""
        return self[np.logical_or.reduceat(halo_mask, self.start)]

    def select_first(self, halo_count: int) -> HaloRanges:
        """Return the fewest leading ranges that contain ``halo_count`` halos, or else all."""
        return self[: np.searchsorted(np.cumsum(self.length), halo_count) + 1]

    def select_random(self, halo_count: int) -> HaloRanges:
        """Return a fixed random subset with about ``halo_count`` halos, in the original order."""
        order = np.random.default_rng(0).permutation(len(self))
        return self[np.sort(order[: len(self[order].select_first(halo_count))])]

    def split_batches(self, halo_count: int) -> Iterator[HaloRanges]:
        """Yield consecutive batches of about ``halo_count`` halos."""
        total = max(self.halo_count, 1)
        offset = np.cumsum(self.length) - self.length
        batch_index = offset * max(1, round(total / halo_count)) // total
        boundaries = np.flatnonzero(np.diff(batch_index, prepend=-1, append=-1))
        return (self[start:stop] for start, stop in pairwise(boundaries))


def map_tree_chunks[Result](
    forest: Forest, function: Callable[[slice, Forest], Result], halo_count: int = CHUNK_HALO_COUNT
) -> list[Result]:
    """Map ``function(halo_slice, trees)`` over chunks of about ``halo_count`` halos, in threads."""

    def process_chunk(trees: HaloRanges) -> Result:
        halo_slice = slice(int(trees.start[0]), int(trees.start[0]) + trees.halo_count)
        return function(halo_slice, forest.select_trees(halo_slice))

    chunks = HaloRanges.from_trees(forest).split_batches(halo_count)
    return map_in_threads(process_chunk, list(chunks))
