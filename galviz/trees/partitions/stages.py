"""The stages of a job on several partitions, from the tree files to the part files."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from galviz.core.progress import ProgressReporter, Stage, Substeps
from galviz.execution.resumable import ResumableTasks
from galviz.io.tables.dataset import DatasetWriter
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import IntArray
from galviz.trees.features.positions import choose_box_size, count_crossings
from galviz.trees.partitions.ids import IdCorrections, join_ids
from galviz.trees.partitions.neighbors import CellGrid, NeighborExchange
from galviz.trees.partitions.request import CatalogRequest, write_catalog
from galviz.trees.partitions.scan import SetScan, scan_partition
from galviz.trees.partitions.store import Store
from galviz.trees.readers.partitions import Partition
from galviz.trees.readers.sample import sample_forests
from galviz.trees.readers.source import TreeSource
from galviz.trees.sampling.catalog import find_snapshots

_PARTITIONS_PER_CELL = 2  # the search needs far less memory for a halo than the prediction does
_MAX_SCORED_HALOS = 2_000_000


@dataclass(frozen=True)
class _SetContext:
    """What the tasks after the first stage share."""

    store: Store
    request: CatalogRequest
    scan: SetScan
    exchange: NeighborExchange | None = None
    box_size: float = np.inf
    median_log_distance: float = np.nan

    def read_forest(self, index: int) -> Forest | None:
        """Return a partition as reading the whole set would have returned its halos."""
        forest = self.scan.read_forest(self.store, index)
        if forest and self.scan.has_source_ids:
            IdCorrections(self.store).apply(forest)
        return forest

    def index_partition(self, exchange: NeighborExchange, index: int) -> dict[str, Any]:
        """Prepare a partition for the neighbor search, and count its boundary crossings."""
        forest = self.scan.read_forest(self.store, index)
        forest = forest and self.request.model.prepare_forest(forest)
        crossings, link_count = [0, 0, 0], 0
        if forest and not self.scan.box_size:
            crossings, link_count = count_crossings(forest, self.scan.extents)
        max_mass = exchange.write_points(index, forest)
        return {"max_mass": max_mass, "crossings": crossings, "link_count": link_count}

    def write_part(self, writer: DatasetWriter, index: int) -> dict[str, Any] | None:
        """Compute a partition's catalog, and write it."""
        if not (forest := self.read_forest(index)):
            return None
        neighborhood = None
        if self.exchange:
            neighborhood = self.exchange.read_neighborhood(
                index, self.box_size, self.median_log_distance
            )
        catalog = self.request.compute_catalog(forest, self.scan.summary, neighborhood)
        return write_catalog(catalog, writer.get_part_path(index), sync=False)


class PartitionedJob:
    """Runs the stages in order. A stage starts when all tasks of the previous one have ended."""

    def __init__(
        self,
        request: CatalogRequest,
        source: TreeSource,
        writer: DatasetWriter,
        tasks: ResumableTasks,
    ) -> None:
        self._request, self._source, self._writer, self._tasks = request, source, writer, tasks
        self._store, self._progress = Store(writer.work_directory), ProgressReporter()

    def write_parts(
        self, partitions: Sequence[Partition], partition_size: int
    ) -> Substeps[tuple[dict[int, dict[str, Any]], list[str]]]:
        """Return the totals of each partition that holds halos, and the notes on the set."""
        store, source, request = self._store, self._source, self._request
        if (tree_index := source.read_index()) is not None:
            store.write_array("index", 0, tree_index)
        read = partial(scan_partition, store, source, request.model, partitions)
        estimated_counts = np.array([partition.halo_count for partition in partitions])
        scan = SetScan(source, (yield from self._run_stage(Stage.READING, read, estimated_counts)))
        find_snapshots(source.name, scan.summary.redshifts, request.redshifts)  # fails early
        if scan.has_source_ids:
            names = [_describe_partition(partition) for partition in partitions]
            join = partial(join_ids, store, source.name, names)
            yield from self._run_stage(Stage.LINKING, join, scan.halo_counts)
            store.delete_files("ids")
            IdCorrections(store).write_tables(len(partitions), merges_forests=scan.merges_forests)
        self._context = context = _SetContext(store, request, scan)
        if request.model.design.environment and scan.summary.has_positions:
            context = yield from self._find_neighbors(context, partition_size)
        write = partial(context.write_part, self._writer)
        totals = yield from self._run_stage(
            Stage.PREDICTING, write, scan.halo_counts, self._writer.sync_part
        )
        return {index: part for index, part in enumerate(totals) if part}, scan.notes

    def read_test_sample(self, indices: Sequence[int]) -> tuple[Forest, xr.Dataset] | None:
        """Return whole forests and their predictions, unless the set has no stellar masses."""
        model = self._request.model
        outputs = [*model.record.outputs, "outside_training"]

        def iterate_forests() -> Iterator[Forest]:
            for index in indices:
                if forest := self._context.read_forest(index):
                    part = pd.read_parquet(self._writer.get_part_path(index), columns=outputs)
                    yield Forest(forest.data.assign({n: ("halo", part[n].values) for n in outputs}))

        if "stellar_mass" not in next(iterate_forests()):
            return None
        sample = sample_forests(
            iterate_forests, _MAX_SCORED_HALOS, 0, [*model.required_columns, *outputs]
        )
        return sample.with_columns(model.required_columns), sample.data[["uid", *outputs]]

    def _find_neighbors(self, context: _SetContext, partition_size: int) -> Substeps[_SetContext]:
        scan, cell_size = context.scan, _PARTITIONS_PER_CELL * partition_size
        redshifts, counts = np.array(scan.summary.redshifts), scan.halo_counts
        grid = CellGrid.from_counts(redshifts, scan.snapshot_counts, scan.x_edges, cell_size)
        exchange = NeighborExchange(self._store, grid, np.append(0, np.cumsum(counts)))
        parts = yield from self._run_stage(
            Stage.INDEXING, partial(context.index_partition, exchange), counts
        )
        box_size = scan.box_size or choose_box_size(
            scan.extents,
            np.sum([part["crossings"] for part in parts], axis=0).tolist(),
            sum(part["link_count"] for part in parts),
        )
        max_mass = np.max([part["max_mass"] for part in parts], axis=0)
        yield from self._run_stage(
            Stage.FINDING_NEIGHBORS,
            partial(exchange.search_cells, box_size, max_mass),
            np.full(grid.task_count, counts.sum() // grid.task_count),
        )
        self._store.delete_files("points")
        yield from self._run_stage(Stage.COLLECTING, exchange.collect_neighbors, counts)
        self._store.delete_files("results")
        context = replace(context, exchange=exchange, box_size=box_size)
        reference = context.request.model.design.reference_log_distance
        if scan.kpc_per_position_unit and reference is not None:
            return context  # the median is not used, and would take two more passes
        return replace(context, median_log_distance=exchange.compute_median_log_distance())

    def _run_stage(
        self,
        stage: Stage,
        function: Callable[[int], Any],
        halo_counts: IntArray,
        on_result: Callable[[int], None] = lambda index: None,
    ) -> Substeps[list[Any]]:
        """Return ``function(index)`` for each task, which handles ``halo_counts[index]`` halos."""
        results = self._tasks.load_results(stage.name.lower())
        resumed_count, start = halo_counts[list(results)].sum(), time.perf_counter()
        pending = [index for index in range(len(halo_counts)) if index not in results]
        with self._progress.use_subrange(*_PROGRESS_RANGES[stage]):
            yield from self._progress.report(stage, resumed_count / max(int(halo_counts.sum()), 1))
            for finished in self._tasks.map_tasks(stage.name.lower(), function, pending):
                for index, result in (finished or {}).items():
                    results[index] = result
                    on_result(index)
                halo_count = halo_counts[list(results)].sum()
                rate = (halo_count - resumed_count) / (time.perf_counter() - start)
                yield from self._progress.report(
                    Stage.WAITING if finished is None else stage,
                    halo_count / max(int(halo_counts.sum()), 1),
                    "" if finished is None else f"{stage}: {rate:,.0f} halos/s",
                )
        return [results[index] for index in range(len(halo_counts))]


_PROGRESS_RANGES = {
    Stage.READING: (0.0, 0.2),
    Stage.LINKING: (0.2, 0.22),
    Stage.INDEXING: (0.22, 0.28),
    Stage.FINDING_NEIGHBORS: (0.28, 0.42),
    Stage.COLLECTING: (0.42, 0.43),
    Stage.PREDICTING: (0.43, 1.0),
}


def _describe_partition(partition: Partition) -> str:
    first, last = (Path(partition.files[index]).name for index in (0, -1))
    return first if first == last else f"one of the files {first} to {last}"
