"""The neighbors of a forest's halos, and all that the edge features read about each neighbor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from galviz.core.kernels import compile_kernel
from galviz.core.torch_runtime import map_in_threads
from galviz.trees.data.columns import POSITION_COLUMNS
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import (
    FloatArray,
    IntArray,
    NumericArray,
    compute_descendant_offsets,
    find_branch_peaks,
    sort_by_group,
)
from galviz.trees.features.graph import map_tree_chunks
from galviz.trees.features.history import Branches, compute_log_masses
from galviz.trees.features.neighbor_search import (
    NEIGHBOR_COUNT,
    TidalSearch,
    build_points,
    find_located_halos,
)
from galviz.trees.features.positions import infer_box_size

SOURCE_DTYPE = np.dtype([("track", "f8", (3, 3)), ("root_uid", "i8"), ("history", "f4", 5)], True)
"""``track`` holds the positions of a halo, its main progenitor and its descendant, or NaN.

``history`` is its log mass, future growth, mass loss, past growth and age.
"""
_PACKED_DTYPE = np.dtype(
    [("position", "f8", 3), ("root_uid", "i8"), ("history", "f4", 5), ("descendant_offset", "i4")],
    align=True,
)
"""A source at half the size, with no copy of another halo's position. A root's offset is 0."""


@dataclass(frozen=True)
class Neighborhood:
    """The sources are a forest's own halos, followed by its neighbors in other partitions."""

    sources: NumericArray
    """(source,), of ``SOURCE_DTYPE``."""
    neighbors: IntArray
    """(halo, neighbor): rows of ``sources`` by decreasing tide, padded with -1."""
    log_distance: FloatArray
    """(source,): log₁₀(r / M^⅓) of the source's own strongest neighbor, or NaN."""
    box_size: float
    compute_median_log_distance: Callable[[], float]
    """Returns the median of ``log_distance`` over the whole simulation, or 0 if it is all NaN."""


def find_neighborhood(forest: Forest) -> Neighborhood:
    """Search each snapshot of a forest that holds the whole simulation."""
    box_size, located = infer_box_size(forest), find_located_halos(forest)
    neighbors = np.full((len(forest), NEIGHBOR_COUNT), -1)
    log_distance = np.full(len(forest), np.nan)
    snapshot, redshifts = pd.factorize(forest["redshift"][located])
    order, offsets = sort_by_group(snapshot, len(redshifts))

    def search_snapshot(index: int) -> None:
        rows = located[order[offsets[index] : offsets[index + 1]]]
        search = TidalSearch(build_points(forest, rows), box_size)
        neighbors[search.points["index"]] = search.neighbors
        log_distance[search.points["index"]] = search.compute_log_distances()

    def compute_median() -> float:
        values = log_distance[~np.isnan(log_distance)]
        return float(np.median(values)) if len(values) else 0.0

    map_in_threads(search_snapshot, np.flatnonzero(np.diff(offsets) > 1).tolist())
    sources = unpack_sources([(describe_sources(forest), np.arange(len(forest)))])
    return Neighborhood(sources, neighbors, log_distance, box_size, compute_median)


def describe_sources(forest: Forest) -> NumericArray:
    """Return a record for each halo, for ``unpack_sources``."""
    sources = np.empty(len(forest), _PACKED_DTYPE)

    def describe_chunk(chunk: slice, trees: Forest) -> None:
        log_mass, branches, records = compute_log_masses(trees), Branches(trees), sources[chunk]
        columns = [
            log_mass,
            4 * (branches.interpolate_future(log_mass, 0.2) - log_mass),
            4 * (log_mass[find_branch_peaks(log_mass, branches.subtree_size)] - log_mass),
            4 * (log_mass - branches.interpolate_past(log_mass, 0.2)),
            3 * branches.compute_sqrt_interval(branches.first_index) - 2,
        ]
        for index, values in enumerate(columns):
            records["history"][:, index] = values
        for index, axis in enumerate(POSITION_COLUMNS):
            records["position"][:, index] = trees[axis]
        records["root_uid"] = trees["uid"].take(branches.root_index)
        records["descendant_offset"] = compute_descendant_offsets(branches.descendant)

    map_tree_chunks(forest, describe_chunk)
    return sources


def unpack_sources(parts: Sequence[tuple[NumericArray, IntArray]]) -> NumericArray:
    """Concatenate some rows of each result of ``describe_sources``, as ``SOURCE_DTYPE``."""
    sources, start = np.empty(sum(len(rows) for _, rows in parts), SOURCE_DTYPE), 0
    for packed, rows in parts:
        _unpack_rows(packed, rows, sources[start : start + len(rows)])
        start += len(rows)
    return sources


@compile_kernel
def _unpack_rows(packed: NumericArray, rows: IntArray, sources: NumericArray) -> None:
    for index, halo in enumerate(rows):
        source, offset = sources[index], packed[halo].descendant_offset
        source.root_uid = packed[halo].root_uid
        for feature in range(len(source.history)):
            source.history[feature] = packed[halo].history[feature]
        # In depth-first order, the main progenitor of halo i is halo i + 1.
        has_past = halo + 1 < len(packed) and packed[halo + 1].descendant_offset == -1
        past, future = halo + 1 if has_past else -1, halo + offset if offset else -1
        for time, row in enumerate((halo, past, future)):
            for axis in range(3):
                source.track[time, axis] = packed[row].position[axis] if row >= 0 else np.nan
