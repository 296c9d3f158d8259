"""Reading any galaxy catalog as batches of rows."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import xarray as xr

from galviz.core.errors import InputError
from galviz.io.input_files import (
    identify_files,
    read_first_bytes,
    resolve_input_file,
    wrap_read_errors,
)
from galviz.io.tables.dataset import list_dataset_files
from galviz.io.tables.readers import is_table, read_head, read_table
from galviz.io.tables.table import Table, build_table
from galviz.trees.data.columns import POSITION_COLUMNS
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import FloatArray
from galviz.trees.data.units import MIN_REDSHIFT, convert_to_solar_masses
from galviz.trees.properties import STELLAR_MASS, Property

type CatalogLike = xr.Dataset | pd.DataFrame | Forest | str | os.PathLike[str]

BATCH_ROW_COUNT = 250_000
_MAX_ATTRIBUTE = 1e30  # above the side of any box, in cm
_MAX_LOG_VALUE = 18  # of a mass in M☉, or a star-formation rate in M☉/yr
SFR = Property("sfr", "Msun/yr")
COLUMN_NAMES = (
    "uid", "redshift", "mass", "is_central", "outside_training", *POSITION_COLUMNS,
    *(name for item in (STELLAR_MASS, SFR) for name in (item.name, *item.columns.values())),
)  # fmt: skip


@dataclass(frozen=True)
class CatalogReader:
    """A catalog's header, and a function that yields its rows."""

    header: Table
    """It has the catalog's name, columns, units and metadata, but possibly no rows."""
    iter_tables: Callable[[list[str]], Iterator[Table]]
    """Yields the columns with the given labels, at most ``BATCH_ROW_COUNT`` rows at a time."""
    file_ids: list[str]

    @property
    def name(self) -> str:
        return self.header.name

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The attributes, with lowercase keys, since FITS capitalizes them."""
        return {str(key).lower(): value for key, value in self.header.metadata.items()}

    def __contains__(self, name: str) -> bool:
        return self.header.find_column([name]) is not None

    def get_number(self, key: str) -> float | None:
        """Return a positive attribute, or None if the catalog does not state it."""
        try:
            value = float(self.metadata.get(key) or 0)
        except (TypeError, ValueError) as error:
            raise InputError(f"The attribute {key} of {self.name} is not a number.") from error
        return value if 0 < value < _MAX_ATTRIBUTE else None

    def get_unit(self, name: str) -> str:
        """Return the unit of a column, or an empty string if either is missing."""
        label = self.header.find_column([name])
        return (label and self.header.get_unit(label)) or ""

    def iter_batches(self, names: list[str]) -> Iterator[dict[str, np.ndarray]]:
        """Yield the columns ``names``. Masses are in M☉, and ``sfr`` is in M☉/yr."""
        labels = {name: self.header.require_column([name]) for name in names}
        for table in self.iter_tables(list(labels.values())):
            yield {name: self._read_column(table, name, label) for name, label in labels.items()}

    def _read_column(self, table: Table, name: str, label: str) -> np.ndarray:
        if name == "uid":
            return table.read_integers(label)
        if name in ("mass", STELLAR_MASS.name, SFR.name):
            values = self._read_physical_values(table, name, label)
            is_invalid = (values < 0) | (values > 10.0**_MAX_LOG_VALUE)
            problem = f"but expected a linear value from 0 to 1e{_MAX_LOG_VALUE} in solar units"
            table.reject_rows(is_invalid, label, problem)
            return values
        if name in (STELLAR_MASS.columns["mean"], SFR.columns["mean"]):
            return self._read_logarithms(table, name.removeprefix("log_"), label)
        values = table.read_floats(label, required=name in ("redshift", "is_central"))
        if name == "redshift":
            table.reject_rows(values < MIN_REDSHIFT, label, "but expected a redshift")
        elif name == "is_central":
            table.reject_rows((values != 0) & (values != 1), label, "but expected 0 or 1")
        return values

    def _read_logarithms(self, table: Table, name: str, label: str) -> FloatArray:
        """Read log₁₀ of the property ``name``, with -inf for a halo that has no stars."""
        values = table.read_floats(label)
        stated_units = dict(re.findall(r"(\w+): ([^,]+)", str(self.metadata.get("log_units", ""))))
        unit = table.get_unit(label) or stated_units.get(name, "")
        unit = re.sub(r"(?i)^(?:log10|log|dex)\s*(?:\((.*)\)$)?", r"\1", unit)
        units = {label: unit or (SFR if name == SFR.name else STELLAR_MASS).unit}
        one_unit = build_table(self.name, {label: np.ones(1)}, units=units)
        offset = np.log10(self._read_physical_values(one_unit, name, label))
        table.reject_rows(values + offset > _MAX_LOG_VALUE, label, "but expected a logarithm")
        # -99, -999 and 0 are sentinels, as in tree files.
        is_starless = (name == STELLAR_MASS.name) & (values <= 0) & (values + offset < 1)
        return np.where(is_starless, -np.inf, values + offset)

    def _read_physical_values(self, table: Table, name: str, label: str) -> FloatArray:
        if name == SFR.name:
            return table.read_in_unit(label, SFR.unit)
        unit, hubble = table.get_unit(label) or "Msun", self.get_number("hubble") or 0
        subject = f"The values of '{label}' in {self.name}"
        return convert_to_solar_masses(table.read_floats(label), unit, hubble, subject)


def open_catalog(source: CatalogLike) -> CatalogReader:
    """Open a catalog. Only Parquet is read incrementally; other files are loaded whole."""
    if isinstance(source, Forest):
        forest = source.with_columns(COLUMN_NAMES)
        return _wrap_table(_convert_dataset(forest.name, forest.data), forest.file_ids)
    if isinstance(source, xr.Dataset):
        return _wrap_table(_convert_dataset("The catalog", source), [])
    if is_table(source):
        table = read_table(source, COLUMN_NAMES)
        units = table.metadata.get("units")  # as pandas.read_parquet restores them
        units = table.units | (units if isinstance(units, dict) else {})
        return _wrap_table(replace(table, name="The catalog", units=units), [])
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "`catalog` must be a Dataset, a DataFrame, a Forest, a path, or a list of them, got "
            f"{type(source).__name__}."
        )
    path, file_ids = Path(source).expanduser(), identify_files([source])
    if path.is_dir():
        return _open_parquet(path.name, list_dataset_files(path), file_ids)
    if read_first_bytes(resolve_input_file(path), 4) == b"PAR1":
        return _open_parquet(path.name, [path], file_ids)
    if path.suffix == ".nc":
        with wrap_read_errors(path), xr.open_dataset(path, engine="h5netcdf") as dataset:
            return _wrap_table(_convert_dataset(path.name, dataset), file_ids)
    return _wrap_table(read_table(path, COLUMN_NAMES), file_ids)


def _convert_dataset(name: str, dataset: xr.Dataset) -> Table:
    columns = {key: dataset[key] for key in COLUMN_NAMES if key in dataset.variables}
    if len({column.dims for column in columns.values()}) > 1 or any(
        column.ndim != 1 for column in columns.values()
    ):
        raise InputError(f"{name} must have one dimension. Pass several draws as a list.")
    units = {key: unit for key, column in columns.items() if (unit := column.attrs.get("units"))}
    arrays = {key: column.values for key, column in columns.items()}
    return build_table(name, arrays, units=units, metadata=dict(dataset.attrs))


def _wrap_table(table: Table, file_ids: list[str]) -> CatalogReader:
    def iter_tables(labels: list[str]) -> Iterator[Table]:
        line_numbers = table.line_numbers
        for start in range(0, len(table), BATCH_ROW_COUNT):
            yield replace(
                table,
                cells=table.cells.select(labels).slice(start, BATCH_ROW_COUNT),
                line_numbers=None if line_numbers is None else line_numbers[start:],
            )

    return CatalogReader(table, iter_tables, file_ids)


def _open_parquet(name: str, parts: list[Path], file_ids: list[str]) -> CatalogReader:
    header = replace(read_head(parts[0], COLUMN_NAMES, 1), name=name)
    return CatalogReader(header, partial(_iter_parquet_tables, header, parts), file_ids)


def _iter_parquet_tables(header: Table, parts: list[Path], labels: list[str]) -> Iterator[Table]:
    for path in parts:
        with wrap_read_errors(path), pyarrow.parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(BATCH_ROW_COUNT, columns=labels):
                yield replace(header, cells=pa.Table.from_batches([batch]).select(labels))
