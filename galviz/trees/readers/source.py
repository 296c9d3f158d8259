"""A set of tree files with its options, to be read whole or one partition at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from galviz.core.errors import InputError
from galviz.io.input_files import wrap_read_errors
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import IntArray
from galviz.trees.readers.assembly import assemble_forest
from galviz.trees.readers.catalog import (
    Catalog,
    FileFormat,
    NoHalosError,
    OpenLinks,
    ReaderConfig,
    format_counts,
)
from galviz.trees.readers.coordinates import merge_rounded_redshifts
from galviz.trees.readers.masses import check_largest_halo
from galviz.trees.readers.partitions import Partition
from galviz.trees.readers.sample import sample_forests

DEFAULT_PARTITION_SIZE = 500_000


@dataclass(frozen=True)
class PartitionNotes:
    """The reader's notes on a partition, in a form that can be summed."""

    texts: list[str] = field(default_factory=list)
    counts: Mapping[str, int] = field(default_factory=dict)
    """See ``Catalog.counts``."""

    @classmethod
    def format_totals(cls, parts: Iterable[Self]) -> list[str]:
        """Return the notes on the whole set."""
        texts, counts = dict[str, None](), Counter[str]()
        for part in parts:
            texts |= dict.fromkeys(part.texts)
            counts.update(part.counts)
        return [*format_counts(counts), *texts]


@dataclass(frozen=True)
class TreeSource:
    """The files that a path names, their format, and the options for reading them."""

    path: Path
    format: FileFormat
    files: list[Path]
    omitted_count: int
    """The number of other files of the set, if ``path`` names one independent file."""
    config: ReaderConfig

    @property
    def name(self) -> str:
        """The name in messages."""
        return self.path.name or self.path.resolve().name

    def get_file_versions(self) -> list[tuple[int, int]]:
        """Return the size and modification time of each file that exists."""
        statuses = (path.stat() for path in self.files if path.exists())
        return [(status.st_size, status.st_mtime_ns) for status in statuses]

    def list_partitions(self, partition_size: int) -> list[Partition]:
        """Return the partitions, or [] if the set is small or can only be read whole."""
        # A table by halo id is validated against all halos.
        has_halo_table = any(
            table is not None for table in (self.config.stellar_mass_table, self.config.join_table)
        )
        if has_halo_table or not self.format.split:
            return []
        with wrap_read_errors(self.path):
            partitions = self.format.split(self.name, self.files, partition_size)
        return partitions if len(partitions) > 1 else []

    def read_index(self) -> IntArray | None:
        """Read the format's index of all trees, which every partition consults."""
        return self.format.read_index(self.files) if self.format.read_index else None

    def read_forest(self) -> Forest:
        """Read the whole set."""
        return self._read_forest(self.config)[0]

    def read_partition(
        self, partition: Partition, index: IntArray | None
    ) -> tuple[Forest, PartitionNotes, OpenLinks | None] | None:
        """Read a partition, or return None if it holds no halos. ``index`` is ``read_index``'s."""
        config = replace(self.config, partition=partition, index=index, preloads_coordinates=True)
        with suppress(NoHalosError):
            forest, catalog = self._read_forest(config)
            if not catalog:
                return forest, PartitionNotes(forest.notes), None
            return forest, PartitionNotes(forest.notes, dict(catalog.counts)), catalog.open_links
        return None

    def read_sample(self, partitions: Iterable[Partition], max_halos: int, seed: int) -> Forest:
        """Return the result of ``sample_forests``, after the steps that a partition omits."""
        forest = sample_forests(partial(self._iterate_forests, partitions), max_halos, seed)
        check_largest_halo(self.name, forest["mass"].max())
        if "redshift" in forest:
            snapshot = forest["snapshot"] if "snapshot" in forest.data else None
            merged = merge_rounded_redshifts(forest["redshift"], snapshot, forest["descendant"])
            forest.data["redshift"].values = merged
        return forest

    def _iterate_forests(self, partitions: Iterable[Partition]) -> Iterator[Forest]:
        """Yield the forest of each partition that holds halos."""
        index = self.read_index()
        for partition in partitions:
            if result := self.read_partition(partition, index):
                forest, _, links = result
                if links and links.ids_restart:
                    raise InputError(
                        f"The ids of {self.name} are not unique, so it cannot be sampled. Set "
                        "`max_halos` above its halo count.",
                        parameters=["max_halos"],
                    )
                yield forest

    def _read_forest(self, config: ReaderConfig) -> tuple[Forest, Catalog | None]:
        with wrap_read_errors(self.path):
            result = self.format.read(self.name, self.files, config)
            if isinstance(result, Forest):
                return result, None
            if self.omitted_count:
                result.missing_file_count += self.omitted_count
                result.notes.append(
                    f"Files of the same set that were not opened: {self.omitted_count:,}. Open "
                    "their directory to read all."
                )
            return assemble_forest(result, config), result
