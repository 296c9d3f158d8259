"""Writing predictions or a mock catalog for a set of tree files of any size."""

import hashlib
import json
import os
import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from galviz.core.errors import InputError
from galviz.core.progress import ProgressReporter, Stage, Steps, Substeps, run_to_completion
from galviz.core.threads import get_thread_count
from galviz.execution.resumable import ResumableTasks
from galviz.io.file_kinds import FileKind, get_table_kind
from galviz.io.input_files import identify_files
from galviz.io.tables.dataset import DatasetWriter
from galviz.trees.partitions.ids import InseparableError
from galviz.trees.partitions.request import (
    CatalogRequest,
    CatalogSummary,
    sum_totals,
    write_catalog,
)
from galviz.trees.readers.partitions import Partition
from galviz.trees.readers.registry import find_source, open_forest
from galviz.trees.readers.source import DEFAULT_PARTITION_SIZE, TreeSource
from galviz.trees.sampling.catalog import convert_redshifts

if TYPE_CHECKING:
    from distributed import Client

_SIDECAR_PATTERN = re.compile(r"\.(list|par|param|a_list|txt)(\.gz)?$")
_MIN_PARALLEL_PARTITIONS = 4  # fewer finish in this process before workers would have started


@dataclass(frozen=True)
class CatalogJob:
    """One run of ``predict`` or ``mock`` from files to files. ``TreeRun`` documents the fields."""

    request: CatalogRequest
    input_path: str | os.PathLike[str]
    output_path: str | os.PathLike[str]
    reader_options: Mapping[str, Any] = field(default_factory=dict)
    workers: int = 0
    scheduler: str | Client | None = None
    partition_size: int = DEFAULT_PARTITION_SIZE
    keeps_test_sample: bool = False
    """Whether to fill ``CatalogSummary.test_sample``."""

    def run(self, progress: bool | None = None) -> CatalogSummary:
        """Run the job to its end. ``progress=None`` shows a bar in a terminal or a notebook."""
        summary: CatalogSummary = run_to_completion(self.iterate_steps(), progress).run
        return summary

    def iterate_steps(self) -> Steps:
        """Run the job. The last state holds its ``CatalogSummary``."""
        for name, value, minimum in (
            ("workers", self.workers, 0),
            ("partition_size", self.partition_size, 1),
        ):
            if not isinstance(value, Integral) or value < minimum:
                raise InputError(
                    f"`{name}` must be an integer of {minimum} or more, got {value!r:.40}.",
                    parameters=[name],
                )
        request, reporter = self.request, ProgressReporter()
        if request.seed is not None:
            request.model.validate_sampling(request.seed)
        source = find_source(self.input_path, self.reader_options)
        is_dataset = len(source.files) > 1 and get_table_kind(self.output_path) is FileKind.PARQUET
        inputs = identify_files([source.path, *source.files, *self.reader_options.values()])
        writer = DatasetWriter(self.output_path, self._compute_key(source), inputs, is_dataset)
        yield from reporter.report(Stage.READING, 0)
        is_sample = self.reader_options.get("max_halos")
        summary = None
        if partitions := [] if is_sample else source.list_partitions(self.partition_size):
            try:
                summary = yield from self._write_partitions(source, partitions, writer)
            except InseparableError:
                writer.delete_staging()
        yield reporter.build_final_state(summary or self._write_unpartitioned(source, writer))

    def _write_unpartitioned(self, source: TreeSource, writer: DatasetWriter) -> CatalogSummary:
        """Treat the set as one partition, which needs no intermediate files."""
        if self.reader_options.get("max_halos"):
            forest = open_forest(self.input_path, **self.reader_options)
        else:
            forest = replace(
                source, config=replace(source.config, preloads_coordinates=True)
            ).read_forest()
        catalog = self.request.compute_catalog(forest)
        if writer.is_dataset:
            writer.prepare_directory()
            totals = write_catalog(catalog, writer.get_part_path(0))
            writer.publish_output([0], totals["halo_count"])
        else:
            totals = write_catalog(catalog, writer.path, writer.inputs)
        has_sample = self.keeps_test_sample and "stellar_mass" in forest
        summary = sum_totals(writer.path, [totals], forest.notes)
        return replace(summary, test_sample=(forest, catalog) if has_sample else None)

    def _write_partitions(
        self, source: TreeSource, partitions: list[Partition], writer: DatasetWriter
    ) -> Substeps[CatalogSummary]:
        from galviz.trees.partitions.stages import PartitionedJob  # imports numba

        is_large = len(partitions) >= _MIN_PARALLEL_PARTITIONS
        workers = min(self.workers or (get_thread_count() if is_large else 1), len(partitions))
        notes, versions = writer.prepare_directory(), source.get_file_versions()
        # Workers have other working directories.
        if isinstance(table := source.config.redshift_table, str):
            config = replace(source.config, redshift_table=Path(table).expanduser().absolute())
            source = replace(source, config=config)
        with ResumableTasks(writer.work_directory, workers, self.scheduler) as tasks:
            job = PartitionedJob(self.request, source, writer, tasks)
            try:
                totals, set_notes = yield from job.write_parts(partitions, self.partition_size)
            except InputError:
                if not tasks.has_results:
                    writer.delete_staging()
                raise
        if source.get_file_versions() != versions:
            raise InputError(f"{source.name} changed while it was read. Run the job again.")
        summary = sum_totals(writer.path, list(totals.values()), [*notes, *set_notes])
        sample = job.read_test_sample(list(totals)) if self.keeps_test_sample else None
        writer.publish_output(list(totals), summary.halo_count)
        return replace(summary, test_sample=sample)

    def _compute_key(self, source: TreeSource) -> str:
        """Hash everything that the intermediate files depend on, so that only this job resumes."""
        request, directory = self.request, source.files[0].parent
        # A format may also read files beside the trees, such as forests.list or a .par file.
        sidecars = [path for path in directory.iterdir() if _SIDECAR_PATTERN.search(path.name)]
        description = [
            version("galviz"),
            request.model.compute_digest(),
            [
                request.seed,
                convert_redshifts(request.redshifts),
                request.apply_onset,
                self.partition_size,
            ],
            identify_files([*source.files, *sidecars, *self.reader_options.values()]),
            {name: _describe_option(value) for name, value in self.reader_options.items()},
        ]
        text = json.dumps(description, sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def _describe_option(value: object) -> str:
    """Return an option's text, or for a table in memory, a hash of all its values."""
    is_scalar = isinstance(value, str | os.PathLike | int | float)
    return str(value) if is_scalar else hashlib.sha256(pickle.dumps(value)).hexdigest()
