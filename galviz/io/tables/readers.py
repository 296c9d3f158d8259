"""Detecting a table's format, and reading it with the library for that format."""

import csv
import gzip
import io
import math
import os
import re
import sys
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from galviz.core.errors import InputError, format_list
from galviz.io.input_files import HDF5_MAGIC, read_first_bytes, resolve_input_file, wrap_read_errors
from galviz.io.tables.dataset import is_dataset, list_dataset_files
from galviz.io.tables.delimited import MAX_HEADER_LINES, read_delimited
from galviz.io.tables.table import Table, build_table
from galviz.io.tables.units import normalize_column_name

if TYPE_CHECKING:
    import astropy.table

MAX_ROWS = 100_000_000
MAX_TEXT_BYTES = 4 << 30
MAX_TABLE_BYTES, MAX_WORKBOOK_BYTES = 32 << 30, 256 << 20
_BLOCK_BYTES = 1 << 20
_MAX_NON_DATA_LINES = 100_000  # for a header and comments
_MIN_ROW_BYTES = len("a,b\n")
_ASTROPY_TEXT_SIGNATURES = {
    "ecsv": r"\A# %ECSV",
    "ipac": r"\A(\\.*\n| *\n)*(\|.*\n){1,4} ",
    "mrt": r"(?im)^Byte-by-byte Description",
    "sextractor": r"\A# +1 [A-Z_].*\n# +\d+ [A-Z_]",
}


def is_table(source: object) -> bool:
    """Return whether ``source`` is an in-memory table: a DataFrame or an astropy Table."""
    astropy_table = getattr(sys.modules.get("astropy.table"), "Table", pd.DataFrame)
    return isinstance(source, pd.DataFrame | astropy_table)


def read_table(
    source: Any,
    known_names: Collection[str],
    positional_names: Sequence[str] = (),
    max_rows: int = MAX_ROWS,
) -> Table:
    """Read an in-memory table, a Parquet dataset, or a file whose content gives its format.

    ``known_names`` identify the header. Text with no header gets the ``positional_names``.
    """
    if isinstance(source, pd.DataFrame):
        table = build_table("The table", source.copy())  # Arrow would share the caller's memory
    elif is_table(source):
        table = _convert_astropy_table("The table", source)
    elif isinstance(source, str | os.PathLike) and is_dataset(source):
        path = Path(source).expanduser()
        with wrap_read_errors(path):
            table = _read_arrow(path.name, list_dataset_files(path), "parquet", max_rows)
    elif isinstance(source, str | os.PathLike):
        path = resolve_input_file(source)
        with wrap_read_errors(path):
            table = _read_file(path, known_names, positional_names, max_rows)
    else:
        raise InputError(
            f"Expected a path, a DataFrame or an astropy Table, got {type(source).__name__}."
        )
    _check_size(table.name, max_rows, len(table))
    return table


def read_head(
    source: str | os.PathLike[str], known_names: Collection[str] = (), row_count: int = 5
) -> Table:
    """Read a file's first rows, and as few further bytes as its format allows."""
    path = resolve_input_file(source)
    with wrap_read_errors(path):
        table = _read_file(path, known_names, ["column 1"], MAX_ROWS, row_count)
    vectors = {label: values[:row_count] for label, values in table.vectors.items()}
    return replace(table, cells=table.cells.slice(0, row_count), vectors=vectors)


def read_preview(
    source: str | os.PathLike[str], row_count: int = 5, known_names: Collection[str] = ()
) -> pd.DataFrame:
    """Return a file's first rows as strings, with the file's column names."""
    table = read_head(source, known_names, row_count)
    cells = [
        ["" if value is None else str(value).strip() for value in column.to_pylist()]
        for column in table.cells.columns
    ]
    return pd.DataFrame(zip(*cells, strict=True), columns=table.columns, dtype="str")


def _check_size(name: str, max_rows: int, row_count: int, byte_count: int = 0) -> None:
    """Enforce the limits on the decompressed size, which may far exceed the file's."""
    if row_count > max_rows:
        raise InputError(f"{name} has {row_count:,} rows, over the limit of {max_rows:,}.")
    if byte_count > MAX_TABLE_BYTES:
        raise InputError(
            f"{name} holds {byte_count >> 30:,} GB, over the limit of {MAX_TABLE_BYTES >> 30} GB."
        )


def _read_file(
    path: Path,
    known_names: Collection[str],
    positional_names: Sequence[str],
    max_rows: int,
    row_limit: int | None = None,
) -> Table:
    """Read all rows, or at least the first ``row_limit``."""
    first_bytes = read_first_bytes(path)
    check_size = partial(_check_size, path.name, max_rows)
    if first_bytes.startswith(HDF5_MAGIC):
        from galviz.io.tables.hdf5 import read_hdf5

        return read_hdf5(path, known_names, check_size, row_limit)
    if first_bytes.startswith((b"PAR1", b"ARROW1")):
        file_format = "parquet" if first_bytes[:1] == b"P" else "feather"
        return _read_arrow(path.name, [path], file_format, max_rows, row_limit)
    if first_bytes.startswith(b"PK\x03\x04"):
        return _read_workbook(path, known_names, row_limit)
    if first_bytes.startswith(b"SIMPLE  ="):
        return _read_fits(path.name, path, row_limit)
    with (gzip.open if first_bytes.startswith(b"\x1f\x8b") else open)(path, "rb") as file:
        first_bytes = file.read(_BLOCK_BYTES)
        is_fits = first_bytes.startswith(b"SIMPLE  =")
        is_votable = re.match(rb"(?s)\W*<.{0,4000}VOTABLE", first_bytes[:5000])
        is_truncated = (
            bool(row_limit) and len(first_bytes) == _BLOCK_BYTES and not (is_fits or is_votable)
        )
        max_lines = math.inf if is_fits or is_votable else max_rows
        content = first_bytes if is_truncated else _read_content(path, file, max_lines)
    if is_fits:
        return _read_fits(path.name, io.BytesIO(content), row_limit)
    if is_votable:
        return _read_votable(path.name, content)
    content = _convert_to_utf8(
        path.name, content.rstrip(bytes(range(128, 256))) if is_truncated else content
    )
    if is_truncated:
        content = content.rpartition(b"\n")[0]  # drop the partial last line
    head = content[:100_000].decode(errors="ignore")
    for kind, signature in _ASTROPY_TEXT_SIGNATURES.items():
        if re.search(signature, head):
            import astropy.io.ascii

            lines = content.decode().rstrip().split("\n")
            table = astropy.io.ascii.read(lines, format=kind, guess=False)
            return _convert_astropy_table(path.name, table)
    return read_delimited(path.name, content, known_names, positional_names, row_limit)


def _read_arrow(
    name: str, files: list[Path], file_format: str, max_rows: int, row_limit: int | None = None
) -> Table:
    import pyarrow.dataset

    data = pyarrow.dataset.dataset(files, format=file_format)
    _check_size(name, max_rows, row_limit or data.count_rows())
    cells = (
        data.head(row_limit, fragment_readahead=1, batch_readahead=1)
        if row_limit
        else data.to_table()
    )
    frame = cells.to_pandas(types_mapper=pd.ArrowDtype)
    units = frame.attrs["units"] if isinstance(frame.attrs.get("units"), dict) else {}
    return build_table(name, frame, units={n: str(u) for n, u in units.items() if u})


def _read_content(path: Path, file: io.BufferedIOBase, max_lines: float) -> bytes:
    """Read the entire file, after checking the size limits in constant memory."""
    byte_count = path.stat().st_size
    _check_text_size(path.name, byte_count)
    if isinstance(file, gzip.GzipFile) or byte_count > _MIN_ROW_BYTES * (
        max_lines + _MAX_NON_DATA_LINES
    ):
        _scan_limits(path.name, file, max_lines)
    file.seek(0)
    return file.read()


def _scan_limits(name: str, file: io.BufferedIOBase, max_lines: float) -> None:
    """Check the byte and line limits block by block."""
    file.seek(0)
    line_count = 0
    while block := file.read(_BLOCK_BYTES):
        line_ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        line_count += int((np.diff(line_ends) >= _MIN_ROW_BYTES).sum())
        if line_count > max_lines + _MAX_NON_DATA_LINES:
            raise InputError(f"{name} has more rows than the limit of {max_lines:,}.")
        _check_text_size(name, file.tell())


def _check_text_size(name: str, byte_count: int) -> None:
    if byte_count > MAX_TEXT_BYTES:
        raise InputError(
            f"{name} is over the {MAX_TEXT_BYTES >> 30} GB limit for a text table. "
            "Save it as Parquet or HDF5."
        )


def _convert_to_utf8(name: str, content: bytes) -> bytes:
    """Return UTF-8 text with Unix line endings."""
    from bs4.dammit import UnicodeDammit

    if not content:
        raise InputError(f"{name} holds no table: it is empty.")
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    content = (text or "").encode()
    if b"\0" in content:
        raise InputError(f"{name} is not a text table, nor another format that galviz reads.")
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def _read_fits(name: str, file: Path | io.BytesIO, row_limit: int | None) -> Table:
    import astropy.table
    from astropy.io import fits

    with fits.open(file, logical_as_bytes=True) as hdu_list:
        table_hdus = [hdu for hdu in hdu_list if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
        if not table_hdus:
            raise InputError(f"{name} holds no table, only images.")
        logicals = {
            column.name: np.asarray(table_hdus[0].data[column.name][:row_limit])
            for column in table_hdus[0].columns
            if column.format.format == "L"
        }
        if row_limit:
            table_hdus[0].data = table_hdus[0].data[:row_limit]
        source = astropy.table.Table.read(table_hdus[0], unit_parse_strict="silent")
        for label, codes in logicals.items():  # T, F, or a zero byte for a missing value
            source[label] = np.ma.array(codes == b"T", mask=codes == b"")
        table = _convert_astropy_table(name, source)
        for key in ("RADESYS", "RADECSYS", "EQUINOX", "EPOCH"):
            if key in hdu_list[0].header:
                table.metadata.setdefault(key, hdu_list[0].header[key])
    if len(table_hdus) > 1:
        table.notes.append(f"{name} holds {len(table_hdus)} tables. Only the first was read.")
    return table


def _read_votable(name: str, content: bytes) -> Table:
    from astropy.io import votable

    if re.search(rb"<!ENTITY|<([\w.-]+:)?STREAM[^<]*href", content):
        raise InputError(f"{name} refers to external data. Save it with inline data.")
    document = votable.parse(io.BytesIO(content), verify="ignore")
    first_table, *other_tables = document.iter_tables()
    if other_tables:
        raise InputError(f"{name} holds {1 + len(other_tables)} tables. Save one in its own file.")
    table = _convert_astropy_table(name, first_table.to_table(use_names_over_ids=True))
    table.units |= {field.name: str(field.unit) for field in first_table.fields if field.unit}
    systems = {
        system.ID: {"system": system.system, "equinox": system.equinox}
        for system in document.iter_coosys()
    }
    table.metadata["coordinate_systems"] = {
        field.name: [systems[field.ref]] if field.ref in systems else list(systems.values())
        for field in first_table.fields
    }
    return table


def _convert_astropy_table(name: str, source: astropy.table.Table) -> Table:
    import astropy.table

    table = astropy.table.Table(source, copy=False)
    for label, column in list(table.columns.items()):
        if hasattr(column, "icrs"):  # a SkyCoord
            table.remove_column(label)
            table.add_columns([column.icrs.ra, column.icrs.dec], names=["ra", "dec"])
            table["ra"].info.description = table["dec"].info.description = "ICRS"
    table.convert_bytestring_to_unicode()
    columns = table.columns.items()
    units = {label: str(column.unit) for label, column in columns if getattr(column, "unit", None)}
    descriptions = {
        label: column.info.description for label, column in columns if column.info.description
    }
    meta = {**table.meta, "column_descriptions": descriptions}
    scalars = table[[label for label, column in columns if column.ndim == 1]]
    result = build_table(name, scalars.to_pandas(index=False), units=units, metadata=meta)
    result.vectors = {
        label: np.ma.array(column, copy=True, subok=False)
        for label, column in columns
        if column.ndim > 1 and isinstance(column, np.ndarray)
    }
    return result


def _read_workbook(path: Path, known_names: Collection[str], row_limit: int | None) -> Table:
    """Read the one sheet that has ``known_names``, by converting it to CSV."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(f"{path.name} is a ZIP file, but not .xlsx. Save the table as CSV.")
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path.name} exceeds the workbook size limit. Save it as CSV.")
    sheets, known_keys = {}, {normalize_column_name(name) for name in known_names}
    with path.open("rb") as file:
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            values = islice(sheet.values, row_limit + MAX_HEADER_LINES if row_limit else None)
            rows = [[_format_cell(value) for value in row] for row in values]
            if any(any(row) for row in rows):
                sheets[sheet.title] = rows
    titles = [
        title
        for title, rows in sheets.items()
        if any(
            len(known_keys.intersection(map(normalize_column_name, row))) > 1 for row in rows[:50]
        )
    ] or list(sheets)
    if len(titles) != 1:
        raise InputError(
            f"{path.name} has {len(titles)} sheets that may be the table ({format_list(titles)}). "
            "Save one in its own file."
        )
    rows, text = sheets[titles[0]], io.StringIO()
    column_count = max(
        max((number for number, cell in enumerate(row, 1) if cell), default=0) for row in rows
    )
    csv.writer(text, lineterminator="\n").writerows(
        (row + [""] * column_count)[:column_count] if any(row) else [] for row in rows
    )
    table = read_delimited(path.name, text.getvalue().encode(), known_names, row_limit=row_limit)
    if len(sheets) > 1:
        table.notes.append(f"{path.name}: only the sheet '{titles[0]}' was read.")
    return table


def _format_cell(value: object) -> str:
    if isinstance(value, int | float) and abs(value) >= 1e15:  # Excel keeps 15 significant digits
        return f"{value:.15e}"
    return "" if value is None else str(value)
