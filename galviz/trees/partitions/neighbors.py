"""The exact search for neighbors across partitions.

Halos are regrouped into cells: a snapshot, or a slab along x of a snapshot that is too large. A
task searches each of its cells, and then those parts of the other slabs that could still hold a
stronger neighbor. The results return to the partitions of their halos.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import FloatArray, IntArray
from galviz.trees.features.neighbor_search import (
    NEIGHBOR_COUNT,
    POINT_DTYPE,
    TidalSearch,
    build_points,
    find_located_halos,
)
from galviz.trees.partitions.store import Store, concatenate_records

if TYPE_CHECKING:
    from galviz.trees.features.neighborhood import Neighborhood

_RESULT_DTYPE = np.dtype(
    [("index", "i8"), ("neighbors", "i8", NEIGHBOR_COUNT), ("log_distance", "f8")]
)
_MEDIAN_BINS_PER_DEX = 1000


@dataclass(frozen=True)
class CellGrid:
    """The cells of all snapshots. Slabs are unions of bins in x that hold similar halo counts."""

    redshifts: FloatArray
    """Ascending."""
    first_cell: IntArray
    """(snapshot + 1,): the cells of a snapshot are consecutive."""
    x_edges: FloatArray
    """(bin + 1,), from the minimum of x to its maximum."""
    task_offsets: IntArray
    """(task + 1,): each task searches consecutive cells."""

    @classmethod
    def from_counts(
        cls, redshifts: FloatArray, counts: IntArray, x_edges: FloatArray, cell_size: int
    ) -> Self:
        """Divide snapshots of ``counts`` halos into cells of at most about ``cell_size``."""
        slab_counts = np.minimum(-(-counts // cell_size), len(x_edges) - 1)
        cell_sizes = np.repeat(counts / slab_counts, slab_counts)
        task_index = np.cumsum(cell_sizes) // (cell_size / 2)
        task_offsets = np.flatnonzero(np.diff(task_index, prepend=-1, append=-1))
        return cls(redshifts, np.append(0, np.cumsum(slab_counts)), x_edges, task_offsets)

    @property
    def task_count(self) -> int:
        return len(self.task_offsets) - 1

    def find_cells(self, snapshot: IntArray, x: FloatArray) -> IntArray:
        cells, slab_counts = self.first_cell[snapshot], np.diff(self.first_cell)[snapshot]
        rows = np.flatnonzero(slab_counts > 1)
        bins = np.searchsorted(self.x_edges[1:-1], x[rows])
        cells[rows] += bins * slab_counts[rows] // (len(self.x_edges) - 1)
        return cells

    def get_x_range(self, slab: int, slab_count: int) -> tuple[float, float]:
        low, high = (-(-edge * (len(self.x_edges) - 1) // slab_count) for edge in (slab, slab + 1))
        return self.x_edges[low], self.x_edges[high]


@dataclass(frozen=True)
class NeighborExchange:
    """The steps of the search, in the order in which they run."""

    store: Store
    grid: CellGrid
    offsets: IntArray
    """(partition + 1,): the index in the whole simulation of each partition's first halo."""

    def write_points(self, index: int, forest: Forest | None) -> list[float]:
        """Write a partition's halos by cell. Return the maximum mass in each snapshot."""
        from galviz.trees.features.neighborhood import describe_sources

        points, cells = np.zeros(0, POINT_DTYPE), np.zeros(0, np.int64)
        max_mass = np.zeros(len(self.grid.redshifts))
        if forest:
            rows = find_located_halos(forest)
            points = build_points(forest, rows, self.offsets[index])
            snapshot = pd.Index(self.grid.redshifts).get_indexer(forest["redshift"][rows])
            cells = self.grid.find_cells(snapshot, points["position"][:, 0])
            np.maximum.at(max_mass, snapshot, forest["mass"][rows])
            self.store.write_array("sources", index, describe_sources(forest))
        self.store.write_buckets("points", index, points, cells, int(self.grid.first_cell[-1]))
        return list(max_mass.tolist())

    def search_cells(self, box_size: float, max_mass: FloatArray, task: int) -> None:
        """Find the neighbors of the halos in a task's cells, and write them by partition."""
        partition_count, parts = len(self.offsets) - 1, [np.zeros(0, _RESULT_DTYPE)]
        read_cell = partial(self.store.read_buckets, "points", partition_count, dtype=POINT_DTYPE)
        for cell in range(*self.grid.task_offsets[task : task + 2]):
            if not len(points := concatenate_records(read_cell(cell))):
                continue
            search = TidalSearch(points, box_size)
            snapshot = np.searchsorted(self.grid.first_cell, cell, side="right") - 1
            first_cell, slab_count = (
                self.grid.first_cell[snapshot],
                np.diff(self.grid.first_cell)[snapshot],
            )
            # The nearest slabs come first, since their neighbors rule out the distant ones.
            for step in sorted(range(1, slab_count), key=lambda step: min(step, slab_count - step)):
                slab = (cell - first_cell + step) % slab_count
                low, high = self.grid.get_x_range(slab, slab_count)
                if len(rows := search.find_reachable(low, high, max_mass[snapshot])):
                    search.add_sources(concatenate_records(read_cell(first_cell + slab)), rows)
            parts.append(results := np.empty(len(points), _RESULT_DTYPE))
            results["index"], results["neighbors"] = search.points["index"], search.neighbors
            results["log_distance"] = search.compute_log_distances()
        results = concatenate_records(parts)
        partition = np.searchsorted(self.offsets, results["index"], side="right") - 1
        self.store.write_buckets("results", task, results, partition, partition_count)

    def collect_neighbors(self, index: int) -> None:
        """Write the results for a partition's halos in the order of its rows."""
        rows = np.zeros(self.offsets[index + 1] - self.offsets[index], _RESULT_DTYPE)
        rows["neighbors"], rows["log_distance"] = -1, np.nan
        for part in self.store.read_buckets("results", self.grid.task_count, index, _RESULT_DTYPE):
            rows.put(part["index"] - self.offsets[index], part)
        self.store.write_array("neighbors", index, rows)

    def compute_median_log_distance(self) -> float:
        """Return the exact median, from a histogram and the values in its central bins."""

        def read_values(index: int) -> tuple[FloatArray, FloatArray]:
            values = self.store.map_array("neighbors", index)["log_distance"]
            values = values[~np.isnan(values)]
            return values, np.floor(values * _MEDIAN_BINS_PER_DEX)

        partitions, counts = range(len(self.offsets) - 1), pd.Series(dtype=float)
        for index in partitions:
            counts = counts.add(pd.Series(read_values(index)[1]).value_counts(), fill_value=0)
        if counts.empty:
            return 0.0
        cumulative = counts.sort_index().cumsum().astype(int)
        ranks = (cumulative.iloc[-1] - np.array([1, 0])) // 2
        low, high = cumulative.index[cumulative.searchsorted(ranks, side="right")]
        central: Sequence[FloatArray] = [
            values[(low <= bins) & (bins <= high)] for values, bins in map(read_values, partitions)
        ]
        preceding_count = cumulative[low] - int(counts[low])
        return float(np.sort(np.concatenate(central))[ranks - preceding_count].mean())

    def read_neighborhood(self, index: int, box_size: float, median: float) -> Neighborhood:
        """Return a partition's neighborhood, with the neighbors that other partitions hold."""
        from galviz.trees.features.neighborhood import Neighborhood, unpack_sources

        results, (start, stop) = self.store.map_array("neighbors", index), self.offsets[index:][:2]
        indices = results["neighbors"].copy()
        is_foreign = (indices >= 0) & ((indices < start) | (indices >= stop))
        foreign, foreign_rows = np.unique(indices[is_foreign], return_inverse=True)
        neighbors = np.where(indices < 0, -1, indices - start)
        neighbors[is_foreign] = len(results) + foreign_rows
        bounds = np.searchsorted(foreign, self.offsets)
        selections = [(index, np.arange(len(results)))] + [
            (owner, foreign[bounds[owner] : bounds[owner + 1]] - self.offsets[owner])
            for owner in np.flatnonzero(np.diff(bounds)).tolist()
        ]
        map_array = self.store.map_array
        sources = unpack_sources(
            [(map_array("sources", owner), rows) for owner, rows in selections]
        )
        log_distance = np.concatenate(
            [map_array("neighbors", owner)["log_distance"][rows] for owner, rows in selections]
        )
        return Neighborhood(sources, neighbors, log_distance, box_size, lambda: median)
