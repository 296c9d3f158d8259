"""Reading delimited text with any separator, and with titles, comments and blank rows."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from galviz.core.errors import InputError
from galviz.io.tables.header import Header, find_header
from galviz.io.tables.records import (
    COMMENT_OR_BLANK_PATTERN,
    NUMBER_REGEX,
    Records,
    create_line_error,
    get_content,
    split_cells,
    split_lines,
    split_records,
    strip_padding,
)
from galviz.io.tables.table import Table

type IntArray = NDArray[np.intp]
MAX_HEADER_LINES = 300
_MAX_COMMENT_LINES = 10_000  # above the header
_ERROR_CELL_PATTERN = r'^[\s,;|"]*#(N/A|[A-Z/0]+[!?])'  # a spreadsheet error such as #REF!


def read_delimited(
    source_name: str,
    content: bytes,
    known_names: Collection[str],
    positional_names: Sequence[str] = (),
    row_limit: int | None = None,
) -> Table:
    """Read the UTF-8 rows below the line with the most ``known_names``, up to ``row_limit``.

    A file with no header gets the ``positional_names``, if there are any.
    """
    lines = split_lines(content)
    comment_count = int(_find_data_records(lines[:_MAX_COMMENT_LINES]).argmax())
    header = find_header(
        source_name, lines[: comment_count + MAX_HEADER_LINES], known_names, positional_names
    )
    separator, records = header.separator, split_records(lines, header.separator)
    is_data = _find_data_records(records.texts)[header.data_start :]
    row_indices = header.data_start + np.flatnonzero(is_data)[:row_limit]
    if not len(row_indices):
        raise InputError(f"{source_name} has a header but no rows.")

    body = records.texts[row_indices[0] : row_indices[-1] + 1]  # a view, with no copy
    if len(body) != len(row_indices):
        body = records.texts.take(row_indices)
    if separator == " " or b' "' in content:
        body = strip_padding(body, separator)
    column_count = _count_columns(body[:MAX_HEADER_LINES].to_pylist(), header)
    names = [*header.names, *[""] * column_count][:column_count]
    labels = [label or f"column {number}" for number, label in enumerate(names, 1)]
    _check_quotes(source_name, records, row_indices, separator, column_count)
    cells = _parse_cells(source_name, body, records.line_numbers[row_indices], separator, labels)
    _check_ambiguous_comments(
        source_name, records, header.data_start + np.flatnonzero(~is_data), separator, column_count
    )
    units = {
        label: unit
        for label, unit in zip(labels, header.units, strict=False)
        if unit.casefold().strip("-") not in ("", "none")
    }
    preamble = (record.strip() for record in records.texts[: row_indices[0]].to_pylist())
    meta = {"comments": [record.lstrip("# ") for record in preamble if record.startswith("#")]}
    return Table(
        source_name,
        cells,
        records.line_numbers[row_indices],
        units,
        separator,
        meta,
        has_header=header.is_in_file,
    )


def _find_data_records(texts: pa.LargeStringArray) -> NDArray[np.bool_]:
    is_data = ~np.asarray(pc.match_substring_regex(texts, COMMENT_OR_BLANK_PATTERN))
    return is_data | np.asarray(pc.match_substring_regex(texts, _ERROR_CELL_PATTERN))


def _count_columns(sample: list[str], header: Header) -> int:
    """Count the columns, allowing a trailing separator in only the header or only the rows."""
    rows = [split_cells(record, header.separator) for record in sample]
    column_count = int(np.bincount([len(row) for row in rows]).argmax())
    last_named_column = max(number for number, label in enumerate(header.names, 1) if label)
    has_extra_values = any(any(row[len(header.names) :]) for row in rows)
    fits_header = column_count >= last_named_column and not has_extra_values
    return column_count if fits_header or not header.is_in_file else len(header.names)


def _parse_cells(
    source_name: str,
    body: pa.LargeStringArray,
    line_numbers: IntArray,
    separator: str,
    labels: list[str],
) -> pa.Table:
    """Parse the records into string columns, rejecting a row with the wrong cell count."""
    invalid_rows = []

    def record_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        invalid_rows.append(row)
        return "error"

    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(get_content(body)),
            pyarrow.csv.ReadOptions(column_names=labels, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=record_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not invalid_rows:
            raise InputError(f"{source_name} cannot be read as a table: {error}") from error
        row = invalid_rows[0]
        cause = "is truncated" if row.actual_columns < len(labels) else "has an extra separator"
        raise create_line_error(
            source_name,
            line_numbers[min(row.number, len(line_numbers)) - 1],
            f"{row.actual_columns} values, expected {len(labels)}. The row {cause}; "
            "correct or remove it.",
        ) from error


def _resembles_row(cells: list[str], column_count: int) -> bool:
    return len(cells) == column_count and any(map(NUMBER_REGEX.fullmatch, cells))


def _check_quotes(
    source_name: str, records: Records, row_indices: IntArray, separator: str, column_count: int
) -> None:
    """Reject unbalanced quotes, which would merge the following rows into one cell."""
    if len(unclosed := records.unclosed_indices[np.isin(records.unclosed_indices, row_indices)]):
        raise create_line_error(
            source_name, records.line_numbers[unclosed[0]], "a quote is never closed."
        )
    multiline_indices = np.flatnonzero(
        np.diff(records.line_numbers, append=records.line_numbers[-1] + 2) > 1
    )
    multiline_indices = multiline_indices[np.isin(multiline_indices, row_indices)]
    separator_counts = pc.count_substring_regex(
        records.texts.take(multiline_indices), rf"[{separator}\t]"
    )
    for index in multiline_indices[np.asarray(separator_counts) >= 2 * (column_count - 1)]:
        lines = records.texts[index].as_py().replace('"', "").strip("\n").split("\n")
        if sum(_resembles_row(split_cells(line, separator), column_count) for line in lines) > 1:
            raise create_line_error(
                source_name,
                records.line_numbers[index],
                "a quote opens a cell that includes the next row. Remove the quote, or the line "
                "breaks in the cell.",
            )


def _check_ambiguous_comments(
    source_name: str, records: Records, skipped_indices: IntArray, separator: str, column_count: int
) -> None:
    """Reject a full-width line such as ``#12,...``, which may be a comment or a row."""
    ambiguous_pattern = r'^[\s,;|"]*#[^\s#]'
    if separator != " ":
        ambiguous_pattern += rf'|^ *[{separator}][\s,;|"]*#'
    is_ambiguous = pc.match_substring_regex(records.texts.take(skipped_indices), ambiguous_pattern)
    for index in skipped_indices[np.flatnonzero(is_ambiguous)]:
        if _resembles_row(split_cells(records.texts[index].as_py(), separator), column_count):
            raise create_line_error(
                source_name,
                records.line_numbers[index],
                "it may be a comment or a row. For a comment, begin the line with # and a space. "
                "For a row, put an apostrophe before the #.",
            )
