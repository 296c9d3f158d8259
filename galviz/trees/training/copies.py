"""The degraded copies of a forest, as further rows of its training graph."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import xarray as xr

from galviz.core.torch_runtime import map_in_threads
from galviz.trees.config import NetworkConfig, TrainingConfig
from galviz.trees.data.columns import POSITION_COLUMNS
from galviz.trees.data.forest import Forest
from galviz.trees.features.augmentation import iterate_degraded_copies, sample_degradations
from galviz.trees.features.graph import NeighborEdges, TreeGraph
from galviz.trees.inference import build_environment, build_graph

_MAX_COPY_COUNT, _COPIES_PER_EPOCH = 40, 2
_COPY_FRACTION, _MAX_COPY_HALO_COUNT = 0.15, 15_000  # limits on the size of each copy
_COLUMNS = (
    "descendant", "subtree_size", "uid", "forest_id", "mass", "redshift", "source_index",
    "is_interpolated",
)  # fmt: skip


def augment_forest(
    forest: Forest, graph: TreeGraph, network: NetworkConfig, config: TrainingConfig
) -> tuple[Forest, TreeGraph]:
    """Append degraded copies to ``forest`` and to its ``graph``, if ``config.augment`` is set.

    The result has the columns ``source_index``, ``is_interpolated`` and ``copy_index``, which is 0
    for the original halos.
    """
    copies: list[Forest] = []
    if config.augment:
        rng = np.random.default_rng(config.seed)
        source = forest.with_columns(
            [*network.features, *(POSITION_COLUMNS if network.environment else ())]
        )
        copy_count = min(_COPIES_PER_EPOCH * config.epochs, _MAX_COPY_COUNT)
        degradations = sample_degradations(source, copy_count, rng)
        if set(POSITION_COLUMNS) & set(
            network.features
        ):  # the network cannot run without its features
            degradations = [replace(item, has_positions=True) for item in degradations]
        halo_count = min(round(_COPY_FRACTION * len(forest)), _MAX_COPY_HALO_COUNT)
        copies += iterate_degraded_copies(source, degradations, halo_count, rng)

    def build_copy_graph(trees: Forest) -> TreeGraph:
        return build_graph(trees, network, graph.x.device, build_environment(trees, network))[1]

    graphs = [graph, *map_in_threads(build_copy_graph, copies)]
    return _concatenate_forests(forest, copies), _concatenate_graphs(graphs)


def _concatenate_forests(original: Forest, copies: list[Forest]) -> Forest:
    indices = np.arange(len(original))
    defaults = {"source_index": indices, "is_interpolated": indices < 0}
    columns = {
        name: np.concatenate(
            [defaults[name] if name in defaults else original[name], *(c[name] for c in copies)]
        )
        for name in _COLUMNS
    }
    lengths = np.array([len(original), *map(len, copies)])
    columns["copy_index"] = np.repeat(np.arange(len(lengths)), lengths)
    offsets = np.repeat(np.cumsum(lengths) - lengths, lengths)
    descendant = np.asarray(columns["descendant"], np.int64)
    columns["descendant"] = np.where(descendant < 0, -1, descendant + offsets)
    return Forest(xr.Dataset({name: ("halo", values) for name, values in columns.items()}))


def _concatenate_graphs(graphs: list[TreeGraph]) -> TreeGraph:
    """Join graphs in row-major order, from which training batches are selected fastest.

    If the first graph has neighbor edges, one that has none gets edges of weight 0.
    """
    names = ("x", "descendant_offset", "aggregation_weight", "subtree_size", "time_step")
    tensors: dict[str, Any] = {n: torch.cat([getattr(g, n) for g in graphs]) for n in names}
    joined = TreeGraph(**tensors)
    if first_edges := graphs[0].neighbor_edges:
        parts, source_count = [], 0
        for graph in graphs:
            if not (edges := graph.neighbor_edges):
                edges = first_edges.select_halos(torch.zeros_like(graph.subtree_size))
                edges.source_features = edges.source_features[:1]
                edges.source.zero_()
                edges.weight.zero_()
            source = edges.source + source_count
            parts.append((edges.source_features, source, edges.edge_features, edges.weight))
            source_count += len(edges.source_features)
        joined.neighbor_edges = NeighborEdges(*map(torch.cat, zip(*parts, strict=True)))
    return joined
