"""The interface of a format: it finds a set of files, and reads it into a ``Catalog``."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from galviz.core.errors import InputError, Location
from galviz.trees.data.columns import Column
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import BoolArray, FloatArray, IntArray, NumericArray
from galviz.trees.readers.partitions import Partition

MAX_HALOS = 100_000_000
_ATTRIBUTE_MAXIMA = {"hubble": 2, "omega_matter": 1, "box_size": 1e30}
STATED_TREES, ROOTS, UNCOUNTED_FILES = "stated_trees", "roots", "uncounted_files"
"""Keys of ``Catalog.counts``: the tree counts in headers, in rows, and headers without one."""


class NoHalosError(InputError):
    """A source, or a partition of it, is empty."""


@dataclass(frozen=True)
class ReaderConfig:
    """The validated values of ``OpenOptions``. Empty or 0 selects the source's value."""

    column_labels: Mapping[str, str] = field(default_factory=dict)
    """The column label that the user set for each role, such as ``mass``."""
    stellar_mass_table: object = None
    redshift_table: object = None
    join_table: object = None
    """Each side table is a path, an in-memory table, or None."""
    x_columns: Sequence[str] = ()
    mass_unit: str = ""
    mass_definition: str = ""
    position_unit: str = ""
    stellar_mass_unit: str = ""
    side_stellar_mass_column: str = ""
    side_id_column: str = ""
    side_snapshot_column: str = ""
    hubble: float = 0.0
    omega_matter: float = 0.0
    box_size: float = 0.0
    partition: Partition | None = None
    """The part of the set to read, or None for all."""
    index: IntArray | None = field(default=None, compare=False)
    """The result of ``FileFormat.read_index``, if ``partition`` is set."""
    preloads_coordinates: bool = field(default=False, compare=False)
    """Positions and velocities will be used, so text should be parsed for them at once."""


@dataclass(frozen=True)
class OpenLinks:
    """The links of a partition that other partitions may have to resolve."""

    descendant_ids: IntArray
    """The descendants that the partition lacks."""
    merged_forests: IntArray | None
    """(pair, 2): forest ids that hosts have joined, or None if hosts do not join forests."""
    ids_restart: bool


@dataclass
class Catalog:
    """Halos in the source's row order, with its column labels and units."""

    name: str
    columns: dict[str, Column]
    roles: dict[str, str] = field(default_factory=dict)
    """The column label that the format defines for a role. Other roles are found by alias."""
    describe_row: Callable[[int], str] = lambda row: f"row {row + 1}"
    locate_row: Callable[[int], Location | None] = lambda row: None
    """Maps a row index to its position in a file or table, for ``InputError.location``."""
    hubble: float = 0.0
    omega_matter: float = 0.0
    box_size: float = 0.0
    """In the unit of the positions."""
    notes: list[str] = field(default_factory=list)
    missing_file_count: int = 0
    """The files of the set that are known to exist, but were not read."""
    synthetic: bool = False
    ids_restart: bool = False
    """Ids are unique only within a snapshot."""
    invented_ids: bool = False
    """``uid`` is a row number, and the halo finder's id is ``catalog_id``."""
    has_star_particles: bool = False
    """The file's stellar masses, where above zero, are part of its total masses."""
    mass_includes_stars: bool = False
    mass_definition: str = ""
    """Of the default mass column, if the format states it. Otherwise its label decides."""
    counts: Counter[str] = field(default_factory=Counter)
    """The numbers that ``format_counts`` turns into notes. Those of partitions can be summed."""
    open_links: OpenLinks | None = None
    """Set by ``assemble_forest`` for a partition with the file's own ids."""

    def raise_if_any(self, is_invalid: BoolArray, problem: str, *parameters: str) -> None:
        """Raise InputError for the first row where ``is_invalid`` is true, if any."""
        if len(rows := np.flatnonzero(is_invalid)):
            suffix = f" This applies to {len(rows) - 1:,} more halos." if len(rows) > 1 else ""
            raise InputError(
                f"{self.name}, {self.describe_row(rows[0])}: {problem}.{suffix}",
                parameters=parameters,
                location=self.locate_row(int(rows[0])),
            )

    def note_missing_files(self, expected_count: float, file_count: int) -> None:
        """Append a note if a header states more files than were found."""
        if expected_count > file_count:
            self.missing_file_count = int(expected_count) - file_count
            self.notes.append(
                f"The set has {expected_count:.0f} files, and its directory holds {file_count}."
            )

    def note_count(self, is_affected: BoolArray, text: str) -> None:
        """Count the true values, for a note unless there are none."""
        if count := int(np.count_nonzero(is_affected)):
            self.counts[text] += count


def format_counts(counts: Mapping[str, int]) -> list[str]:
    """Return the notes for ``Catalog.counts``."""
    others = dict(counts)
    stated, roots, uncounted = (
        others.pop(key, 0) for key in (STATED_TREES, ROOTS, UNCOUNTED_FILES)
    )
    notes = [f"{text}: {count:,}." for text, count in others.items()]
    if stated != roots and not uncounted:
        notes.insert(0, f"The header states {stated:,} trees, but the file holds {roots:,}.")
    return notes


@dataclass(frozen=True)
class FileFormat:
    """A file format for merger trees."""

    find_files: Callable[[Path], list[Path]]
    """Returns all files of the set that a path belongs to, or [] for another format."""
    read: Callable[[str, list[Path], ReaderConfig], Catalog | Forest]
    """Reads a set of files. The first argument is its name in messages."""
    has_independent_files: bool = False
    """Each file holds complete trees, so it can be opened without the rest of its set."""
    split: Callable[[str, list[Path], int], list[Partition]] | None = None
    """Divides a set into partitions of about that many halos, for ``ReaderConfig.partition``."""
    read_index: Callable[[list[Path]], IntArray | None] | None = None
    """Reads a table of all trees once, for ``ReaderConfig.index``."""


@dataclass(frozen=True)
class ObjectFormat:
    """An in-memory format for merger trees."""

    accepts: Callable[[object], bool]
    read: Callable[[Any, ReaderConfig], Catalog | Forest]


def check_halo_count(name: str, halo_count: float) -> None:
    """Raise InputError if the halo count is 0 or exceeds ``MAX_HALOS``."""
    if not halo_count:
        raise NoHalosError(f"{name} holds no halos.")
    if halo_count > MAX_HALOS:
        raise InputError(
            f"{name} holds about {halo_count:,.0f} halos, over the limit of {MAX_HALOS:,}. Open a "
            "part of the simulation, or a sample of it with `max_halos`.",
            parameters=["max_halos"],
        )


def get_first_valid(attribute: str, *candidates: float) -> float:
    """Return the first value in the attribute's valid range (h = 67.7 is not), or 0."""
    return next((value for value in candidates if 0 < value <= _ATTRIBUTE_MAXIMA[attribute]), 0.0)


def load_without_rounding(
    load_floats: Callable[[], FloatArray], load_integers: Callable[[], IntArray]
) -> NumericArray:
    """Load a column as float64, unless it holds integers that float64 would round."""
    values = load_floats()
    if (abs(values) >= 2**53).any():
        with suppress(InputError):
            return load_integers()
    return values


def list_matching_files(path: Path, pattern: str) -> list[Path]:
    """Return the files beside ``path`` whose names match ``pattern``, in numeric order.

    A file that exists both uncompressed and gzipped is listed once.
    """
    names = {file.name for file in path.parent.iterdir() if file.is_file()}
    matching_names = [
        name
        for name in names
        if re.fullmatch(rf"(?:{pattern})(\.gz)?", name)
        and not (name.endswith(".gz") and name.removesuffix(".gz") in names)
    ]
    matching_names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [path.with_name(name) for name in matching_names]


def list_numbered_files(path: Path) -> list[Path]:
    """Return the files whose names differ from that of ``path`` in its last number alone."""
    match = re.fullmatch(r"(.*\D)\d+(\.[A-Za-z]\w*)", path.name.removesuffix(".gz"))
    if not match:
        return [path]
    return list_matching_files(path, rf"{re.escape(match[1])}\d+{re.escape(match[2])}")


def parse_file_number(path: Path) -> int:
    """Return the last number in a file's name, before its suffix."""
    return int(re.findall(r"\d+", Path(path.name.removesuffix(".gz")).stem)[-1])
