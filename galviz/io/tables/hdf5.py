"""Reading a table from the datasets of an HDF5 file."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from galviz.core.errors import InputError, format_list
from galviz.io.tables.table import MAX_COMPONENTS, Table, build_table
from galviz.io.tables.units import normalize_column_name


@dataclass
class _Column:
    """A dataset or compound field, concatenated over numbered groups such as ``Tree7``."""

    path: PurePosixPath
    record_field: str | None
    datasets: list[h5py.Dataset] = field(default_factory=list)

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(len(dataset) for dataset in self.datasets)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.datasets[0].dtype
        return dtype[self.record_field] if self.record_field else dtype

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row, which is empty unless the column is a vector."""
        return (*self.datasets[0].shape[1:], *self.dtype.shape)

    @property
    def row_bytes(self) -> int:
        return self.dtype.base.itemsize * math.prod(self.row_shape)

    @property
    def unit(self) -> str:
        stated_units = (
            dataset.attrs.get("units", dataset.attrs.get("unit", "")) for dataset in self.datasets
        )
        units = {
            "" if self.record_field else np.asarray(unit).astype(str).item()
            for unit in stated_units
        }
        if len(units) > 1:
            raise ValueError(f"{self.path} is in different units: {format_list(sorted(units))}.")
        return str(units.pop())

    def read_values(self, row_limit: int | None) -> NDArray[np.generic]:
        name, datasets = (
            self.record_field,
            [dataset for dataset in self.datasets if len(dataset)][:row_limit],
        )
        return np.concatenate(
            [(dataset.fields(name) if name else dataset)[:row_limit] for dataset in datasets]
        )


def read_hdf5(
    path: Path,
    known_names: Collection[str],
    check_size: Callable[[int, int], None],
    row_limit: int | None,
) -> Table:
    """Read the set of equal-length columns that has the most ``known_names``.

    ``check_size`` is called with the row and byte counts before any data is read. At most
    ``row_limit`` rows are read of each dataset.
    """
    known_keys = {normalize_column_name(name) for name in known_names}
    with h5py.File(path) as file:
        columns, unread_columns = _select_table(path.name, _list_columns(file), known_keys)
        row_count = row_limit or sum(columns[0].lengths)
        check_size(row_count, row_count * sum(column.row_bytes for column in columns))
        # An ambiguous name keeps its full path, so that Stars/mass is not read as the halo mass.
        spans_groups = len({column.path.parent for column in columns if not column.row_shape}) > 1
        key_counts = Counter(normalize_column_name(column.path.name) for column in columns)
        ambiguous_keys = {
            key
            for key, count in key_counts.items()
            if spans_groups and (count > 1 or key in known_keys)
        }
        ambiguous_keys |= {
            key
            for column in columns
            if column.row_shape and key_counts[key := normalize_column_name(column.path.name)] > 1
        }
        columns_by_label = {
            str(column.path)
            if normalize_column_name(column.path.name) in ambiguous_keys
            else column.path.name: column
            for column in columns
        }
        unread_paths = format_list(column.path for column in unread_columns)
        note = f"{path.name}: {unread_paths} differ in length from the table and were not read."
        return build_table(
            path.name,
            {label: column.read_values(row_limit) for label, column in columns_by_label.items()},
            units={
                label: unit for label, column in columns_by_label.items() if (unit := column.unit)
            },
            metadata={**file.attrs, **columns[0].datasets[0].attrs},
            notes=[note] if unread_columns else [],
        )


def _list_columns(file: h5py.File) -> list[_Column]:
    """Return the scalar columns, followed by the vector columns."""
    items: list[h5py.HLObject] = []
    file.visititems(lambda _, item: items.append(item))
    datasets = [item for item in items if isinstance(item, h5py.Dataset) and item.ndim]
    datasets.sort(key=lambda item: re.sub(r"\d+", lambda digits: digits[0].zfill(20), item.name))
    columns: dict[tuple[str, str], _Column] = {}
    for dataset in datasets:
        for name in dataset.dtype.names or [None]:
            path = PurePosixPath(dataset.name, name or "")
            key = re.sub(r"\d+", "#", str(path.parent)), path.name
            columns.setdefault(key, _Column(path, name)).datasets.append(dataset)
    scalars = [column for column in columns.values() if not column.row_shape]
    return scalars + [
        column
        for column in columns.values()
        if len(column.row_shape) == 1 and column.row_shape[0] <= MAX_COMPONENTS
    ]


def _select_table(
    source_name: str, columns: list[_Column], known_keys: set[str]
) -> tuple[list[_Column], list[_Column]]:
    """Return the columns of the best-matching table, and the remaining columns."""
    tables: dict[tuple[int, ...], list[_Column]] = defaultdict(list)
    for column in columns:
        lengths = tuple(filter(None, column.lengths))
        if lengths in tables or not column.row_shape:  # a table needs a scalar column
            tables[lengths].append(column)
    tables.pop((), None)
    if not tables:
        raise InputError(
            f"{source_name} holds no table: none of its datasets is a column with rows."
        )

    def count_known_names(table: list[_Column]) -> int:
        names = (text for column in table for text in (column.path.name, str(column.path)))
        return len({normalize_column_name(text) for text in names} & known_keys)

    best, *other_tables = sorted(
        tables.values(),
        key=lambda table: (count_known_names(table), sum(table[0].lengths)),
        reverse=True,
    )
    names = {column.path.name for column in best}
    for other in other_tables:
        shared_columns = [
            column
            for column in other
            if column.path.name in names and normalize_column_name(column.path.name) in known_keys
        ]
        if len(shared_columns) > 1:
            raise InputError(
                f"{source_name} holds more than one table, in {best[0].path.parent} and in "
                f"{shared_columns[0].path.parent}. Save one in its own file, or number the "
                "groups that belong together, like Tree0 and Tree1."
            )
    return best, [column for other in other_tables for column in other]
