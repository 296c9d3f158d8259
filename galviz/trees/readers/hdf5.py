"""Columns from named arrays with one row per halo, in HDF5 files or in memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from galviz.core.errors import InputError, Location
from galviz.io.input_files import HDF5_MAGIC, read_first_bytes, wrap_read_errors
from galviz.trees.data.columns import Column
from galviz.trees.data.topology import IntArray, NumericArray
from galviz.trees.readers.catalog import check_halo_count
from galviz.trees.readers.columns import find_unit

if TYPE_CHECKING:
    import h5py

type UnitPatterns = Mapping[str, str | None]
"""Maps a regular expression for column labels to a unit."""


@dataclass(frozen=True)
class GroupPart:
    """An HDF5 group that holds some of the rows of every column."""

    path: Path
    group: str
    row_count: int
    rows: slice = field(default_factory=lambda: slice(None), kw_only=True)
    """The rows to read."""


@contextmanager
def open_file(path: Path) -> Iterator[h5py.File]:
    """Open an HDF5 file, reporting read failures as InputError."""
    import h5py

    with wrap_read_errors(path), h5py.File(path) as file:
        yield file


def has_entries(path: Path, *names: str) -> bool:
    """Return whether a file is HDF5 and has all these groups, datasets or attributes."""
    if not read_first_bytes(path).startswith(HDF5_MAGIC):
        return False
    with open_file(path) as file:
        return all(name in file or name in file.attrs for name in names)


def read_numeric_attrs(path: Path, group: str) -> dict[str, float]:
    """Return the numeric scalar attributes of a group, or {} if the group is missing."""
    with open_file(path) as file:
        values = {n: np.ravel(v) for n, v in file[group].attrs.items()} if group in file else {}
    return {n: float(v[0]) for n, v in values.items() if v.size == 1 and v.dtype.kind in "fiub"}


def build_subfind_units(mass: str | None, length: str | None) -> UnitPatterns:
    """Return the unit patterns of SUBFIND's dataset names."""
    return {"Mass|_M_": mass, "Pos|CM|Rad|_R_": length, "Vel|V[Mm]ax": "km/s"}


def build_array_columns(
    arrays: Mapping[str, NumericArray],
    key: str,
    load: Callable[[str], NumericArray],
    units: UnitPatterns,
) -> dict[str, Column]:
    """Return a column for each of the ``arrays`` that has as many rows as ``key``.

    ``load`` reads an array by name. Vector components are numbered, as in ``SubhaloPos_0``.
    """
    load = lru_cache(1)(load)

    def load_component(name: str, index: int | None) -> NumericArray:
        values = load(name) if index is None else load(name)[:, index]
        if values.dtype.kind == "f":
            return values.astype(float)
        return values.astype(np.uint64 if values.max(initial=0) >= 2**63 else np.int64)

    columns, row_shape = {}, arrays[key].shape[:1]
    for name, array in arrays.items():
        shape: tuple[int, ...] = getattr(array, "shape", None) or (0,)
        if shape[:1] == row_shape and array.dtype.kind in "fiub" and len(shape) <= 2:
            components = {f"{name}_{index}": index for index in range(min(shape[-1], 100))}
            for label, index in (components if len(shape) == 2 else {name: None}).items():
                columns[label] = Column(
                    partial(load_component, name, index), find_unit(label, units)
                )
    return columns


def build_group_columns(
    name: str,
    files: list[Path],
    group: str,
    key: str,
    units: UnitPatterns,
    rows: slice | None = None,
) -> dict[str, Column]:
    """Return the datasets of one group, concatenated across files, or only their ``rows``."""
    row_counts = count_rows(files, group, key)
    start, stop, _ = (rows or slice(None)).indices(sum(row_counts.values()))
    check_halo_count(name, stop - start)
    parts = []
    for path, row_count in row_counts.items():
        if max(start, 0) < min(stop, row_count):
            parts.append(GroupPart(path, group, row_count, rows=slice(max(start, 0), stop)))
        start, stop = start - row_count, stop - row_count
    with open_file(parts[0].path) as file:
        return build_array_columns(file[group], key, partial(read_dataset, parts, key), units)


def count_rows(files: list[Path], group: str, key: str) -> dict[Path, int]:
    """Return the length of a dataset in each file, or 0 for a file with no rows at all."""
    row_counts = {}
    for path in files:
        with open_file(path) as file:
            entries = file.get(group, {})
            if key not in entries and any(getattr(each, "size", 0) for each in entries.values()):
                raise InputError(f"{path.name} holds halos, but no dataset {key}. Copy it again.")
            row_counts[path] = len(entries[key]) if key in entries else 0
    return row_counts


def read_dataset(parts: Sequence[GroupPart], key: str, dataset: str) -> NumericArray:
    """Concatenate ``dataset`` over groups. In each it must have as many rows as ``key``."""
    arrays = []
    for path, parts_in_file in groupby(parts, lambda part: part.path):
        with open_file(path) as file:
            for part in parts_in_file:
                arrays.append((array := file[part.group][dataset])[part.rows])
                if len(array) != part.row_count:
                    raise InputError(
                        f"{path.name}: {dataset} and {key} differ in length in group {part.group}.",
                        location=Location(path.name, dataset),
                    )
    return np.concatenate(arrays)


def build_tree_columns(
    name: str,
    lengths: IntArray,
    tree_ids: IntArray,
    pointers: Mapping[str, Column],
    first_uid: int = 0,
) -> dict[str, Column]:
    """Return global ids for concatenated trees whose ``pointers`` are tree-relative indices."""
    starts = first_uid + np.cumsum(lengths) - lengths

    def load_rows(pointer: Column) -> IntArray:
        local_index = pointer.load()
        if len(local_index) != lengths.sum() or (local_index >= np.repeat(lengths, lengths)).any():
            raise InputError(f"{name} is incomplete: a link index exceeds the length of its tree.")
        return np.where(local_index < 0, -1, local_index + np.repeat(starts, lengths))

    return {role: Column(partial(load_rows, pointer)) for role, pointer in pointers.items()} | {
        "uid": Column(lambda: first_uid + np.arange(lengths.sum())),
        "forest_id": Column(partial(np.repeat, tree_ids, lengths)),
    }


def build_redshift_column(name: str, snapshot: Column, redshifts: Mapping[int, float]) -> Column:
    """Return a column that maps each halo's snapshot through ``redshifts``."""

    def load_redshifts() -> NumericArray:
        snapshots, rows = np.unique(snapshot.load(), return_inverse=True)
        if missing := set(snapshots.tolist()) - redshifts.keys():
            raise InputError(f"{name} lists no redshift for its snapshot {min(missing)}.")
        return np.array([redshifts[number] for number in snapshots], float)[rows]

    return Column(load_redshifts)
