"""Writing a table as CSV, ECSV, FITS or Parquet."""

import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from galviz.core.errors import InputError
from galviz.core.threads import map_threads
from galviz.io.atomic_write import write_atomically
from galviz.io.file_kinds import FileKind, get_table_kind

_CSV_CHUNK_ROWS = 100_000
ESCAPED_PREFIX = r"""'*(?:[=+\-@\t\r]|[\s,;|"]*(?:#|```))"""
"""Matches CSV text that could be read as a formula or a comment. It gets a leading apostrophe."""


def format_csv(frame: pd.DataFrame) -> str:
    """Return CSV in which no cell can run as a spreadsheet formula."""
    buffer = io.BytesIO()
    _write_csv(frame, buffer)
    return buffer.getvalue().decode()


def _write_csv(frame: pd.DataFrame, file: BinaryIO) -> None:
    escaped, quoting = frame.copy(deep=False), "none"  # Arrow's "needed" quotes all text
    for name in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[name] = _escape_formulas(escaped[name].astype(str))
        if escaped[name].str.contains('[,"\r\n]').any():
            quoting = "needed"
    escaped.columns = _escape_formulas(pd.Series(escaped.columns.astype(str)))
    file.write(escaped.head(0).to_csv(index=False, lineterminator="\n").encode())
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    # For an empty chunk of a column, Arrow would write stale buffer content.
    table = pa.Table.from_pandas(escaped, preserve_index=False).combine_chunks()

    def format_rows(start: int) -> bytes:
        buffer = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table.slice(start, _CSV_CHUNK_ROWS), buffer, options)
        return bytes(buffer.getvalue())

    file.writelines(map_threads(format_rows, range(0, table.num_rows, _CSV_CHUNK_ROWS)))


def _escape_formulas(strings: pd.Series) -> pd.Series:
    if not (has_prefix := strings.str.match(ESCAPED_PREFIX)).any():
        return strings
    return strings.mask(has_prefix & ~strings.str.fullmatch(r"[+-][\d.]+"), "'" + strings)


def write_table(
    frame: pd.DataFrame,
    destination: str | os.PathLike[str],
    inputs: Iterable[object] = (),
    units: Mapping[str, str] | None = None,
    metadata: Mapping[str, float | str] | None = None,
    *,
    sync: bool = True,
) -> None:
    """Write CSV, ECSV, FITS or Parquet, according to the suffix, but never over ``inputs``.

    All formats except CSV store the ``units`` and the ``metadata``.
    """
    kind = get_table_kind(destination)
    astropy_units = {name: unit.replace("Msun", "solMass") for name, unit in (units or {}).items()}
    metadata = {
        key: value.item() if isinstance(value, np.generic) else value
        for key, value in (metadata or {}).items()
    }
    with write_atomically(destination, inputs, kind, sync=sync) as temporary_path:
        if kind is FileKind.CSV:
            with temporary_path.open("wb") as file:
                _write_csv(frame, file)
        elif kind is FileKind.PARQUET:
            frame = frame.copy(deep=False)
            frame.attrs = {**metadata, "units": dict(units)} if units else {**metadata}
            schema = pa.Schema.from_pandas(frame, preserve_index=False)
            frame.to_parquet(
                temporary_path, index=False, schema=schema, **get_parquet_options(schema)
            )
        elif kind is FileKind.ECSV:
            temporary_path.write_bytes(_format_ecsv(frame, astropy_units, metadata).encode())
        else:
            from galviz.io.tables.fits import write_fits

            write_fits(frame, temporary_path, astropy_units, metadata)


def serialize_table(
    frame: pd.DataFrame,
    suffix: str,
    units: Mapping[str, str] | None = None,
    metadata: Mapping[str, float | str] | None = None,
) -> bytes:
    """Return the content of the file that ``write_table`` writes for ``suffix``."""
    with TemporaryDirectory() as directory:
        path = Path(directory, f"table{suffix}")
        write_table(frame, path, units=units, metadata=metadata, sync=False)
        return path.read_bytes()


def get_parquet_options(schema: pa.Schema) -> dict[str, Any]:
    """Return the options of Arrow's writer. Dictionaries of numbers would double its time."""
    is_number = (pa.types.is_floating, pa.types.is_integer)
    names = [field.name for field in schema if not any(test(field.type) for test in is_number)]
    return {"use_dictionary": names}


def _format_ecsv(
    frame: pd.DataFrame, units: Mapping[str, str], metadata: Mapping[str, float | str]
) -> str:
    """Return ECSV in which no row or heading starts with ``#``, which readers skip as a comment."""
    from astropy.table import Table
    from astropy.units import UnrecognizedUnit

    for name, values in frame.select_dtypes(exclude=["number", "bool"]).items():
        if (is_unsafe := values.astype(str).str.contains(r"(?:\r\n|\n)\s*[#\n]|\r\s*#")).any():
            raise InputError(
                f"Column '{name}', row {is_unsafe.argmax() + 1}, holds a line that is blank "
                "or starts with #, which ECSV readers drop. Write .csv, .fits or .parquet."
            )
    table = Table.from_pandas(frame)
    table.meta.update(metadata)
    for name, unit in units.items():
        table[name].unit = UnrecognizedUnit(unit)
    header_buffer, table_buffer = io.StringIO(), io.StringIO()
    table[:0].write(header_buffer, format="ascii.ecsv")
    table.write(table_buffer, format="ascii.ecsv")
    # The last line of the empty table holds the headings.
    *header, body = table_buffer.getvalue().split("\n", header_buffer.getvalue().count("\n") - 1)
    return "\n".join([*header, re.sub(r"(?m)^([^\S \n]*#[^ \r\n]*)", r'"\1"', body)])
