"""Dividing a set of files into partitions of whole trees, from their headers alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from galviz.core.errors import InputError
from galviz.trees.data.topology import BoolArray, IntArray

_MAX_PARTS_PER_FILE = 100_000
_SCAN_ROWS = 1 << 16


@dataclass(frozen=True)
class Partition:
    """Several whole files, or the range [``start``, ``stop``) of one file or of a Gadget-4 set.

    The range counts bytes of text, or the trees or rows of a binary format.
    """

    files: list[Path]
    halo_count: int
    """An estimate for text."""
    first_halo: int = 0
    """The number of halos in the preceding partitions, from which generated ids count."""
    start: int = 0
    stop: int | None = None

    @property
    def range(self) -> slice:
        """The slice from ``start`` to ``stop``."""
        return slice(self.start, self.stop)


type FileRange = tuple[int, int | None, int]
"""The ``start``, ``stop`` and ``halo_count`` of a partition."""


def split_files(
    halo_counts: Mapping[Path, int],
    partition_size: int,
    split_file: Callable[[Path], Iterable[FileRange]],
) -> list[Partition]:
    """Group consecutive files up to ``partition_size`` halos, and split each larger file."""
    partitions, first_halo, is_open = list[Partition](), 0, False
    for path, halo_count in halo_counts.items():
        if halo_count > partition_size:
            for start, stop, count in split_file(path):
                partitions.append(Partition([path], count, first_halo, start, stop))
                first_halo += count
            is_open = False
        elif is_open and partitions[-1].halo_count + halo_count <= partition_size:
            last = partitions.pop()
            total = last.halo_count + halo_count
            partitions.append(Partition([*last.files, path], total, last.first_halo))
            first_halo += halo_count
        elif halo_count:
            partitions.append(Partition([path], halo_count, first_halo))
            first_halo, is_open = first_halo + halo_count, True
    return partitions


def split_tree_files(
    files: list[Path], partition_size: int, read_lengths: Callable[[Path], IntArray]
) -> list[Partition]:
    """Apply ``split_files`` to files whose headers list the halo count of each tree."""
    return split_files(
        {path: int(read_lengths(path).sum()) for path in files},
        partition_size,
        lambda path: split_trees(read_lengths(path), partition_size),
    )


def split_trees(lengths: IntArray, partition_size: int) -> Iterator[tuple[int, int, int]]:
    """Yield ranges of tree indices with about ``partition_size`` halos each."""
    offsets = np.append(0, np.cumsum(lengths))
    boundaries = np.searchsorted(offsets, list_split_points(int(offsets[-1]), partition_size))
    for start, stop in pairwise(np.unique([0, *boundaries, len(lengths)]).tolist()):
        yield start, stop, int(offsets[stop] - offsets[start])


def split_rows(
    row_count: int, partition_size: int, flag_tree_starts: Callable[[slice], BoolArray]
) -> Iterator[FileRange]:
    """Yield ranges of about ``partition_size`` rows. Each begins at a row that is flagged."""
    boundaries = [0]
    for point in list_split_points(row_count, partition_size):
        for start in range(max(point, boundaries[-1] + 1), row_count, _SCAN_ROWS):
            if (is_start := flag_tree_starts(slice(start, start + _SCAN_ROWS))).any():
                boundaries.append(start + int(is_start.argmax()))
                break
        else:
            break
    return ((start, stop, stop - start) for start, stop in pairwise([*boundaries, row_count]))


def list_split_points(total: int, max_length: float) -> list[int]:
    """Return the fewest points that divide [0, ``total``) into equal parts of ``max_length``."""
    if (part_count := int(np.ceil(total / max_length))) > _MAX_PARTS_PER_FILE:
        raise InputError(
            f"A file would be divided into {part_count:,} partitions, and the limit is "
            f"{_MAX_PARTS_PER_FILE:,}. Raise `partition_size`, or check the file's header.",
            parameters=["partition_size"],
        )
    return [total * index // part_count for index in range(1, part_count)]
