"""Finding the header of delimited text among titles, comments and rows of units."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from galviz.core.errors import InputError, format_list
from galviz.io.tables.records import (
    COMMENT_OR_BLANK_PATTERN,
    NUMBER_REGEX,
    Records,
    create_line_error,
    split_cells,
    split_records,
)
from galviz.io.tables.units import (
    ANGLE_UNITS,
    TIME_UNITS,
    is_unit,
    normalize_column_name,
    normalize_unit,
)

_SEPARATORS = (",", ";", "\t", "|", " ")
_RULE_REGEX = re.compile(r"(?=.*--)[\s,;|:+-]+")
type _HeaderScore = tuple[int, ...]
"""Criteria in descending priority, compared lexicographically."""


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    data_start: int
    """The index of the first record that may be a data row."""
    units: list[str] = field(default_factory=list)
    is_in_file: bool = True
    """False where the file has no header, and the names are positional."""


def find_header(
    source_name: str,
    lines: pa.LargeStringArray,
    known_names: Collection[str],
    positional_names: Sequence[str],
) -> Header:
    """Select the record with the most ``known_names`` among a file's first ``lines``."""
    if all(re.match(COMMENT_OR_BLANK_PATTERN, line) for line in lines.to_pylist()):
        cause = f"its first {len(lines):,} lines are comments" if len(lines) > 2 else "it is empty"
        raise InputError(f"{source_name} holds no table: {cause}.")
    known_keys = {normalize_column_name(label) for label in known_names if label}
    records_by_separator = {separator: split_records(lines, separator) for separator in _SEPARATORS}
    candidates = [
        candidate
        for separator, records in records_by_separator.items()
        for candidate in _iter_candidates(records.texts.to_pylist(), separator, known_keys)
    ]
    if not candidates:
        return _build_positional_header(
            source_name, records_by_separator[" "], known_keys, positional_names
        )
    _, header = max(candidates, key=lambda candidate: candidate[0])
    start, units = _parse_units(source_name, records_by_separator[header.separator], header)
    return Header(header.separator, header.names, start, units)


def _iter_candidates(
    texts: list[str], separator: str, known_keys: set[str]
) -> Iterator[tuple[_HeaderScore, Header]]:
    """Yield each possible header with its score, up to the first record that is clearly data."""
    data_indices = [
        index
        for index, record in enumerate(texts)
        if not re.match(COMMENT_OR_BLANK_PATTERN, record)
    ]
    if not data_indices:
        return
    sample = [split_cells(texts[index], separator) for index in data_indices[-40:]]
    column_count = int(np.median([len(row) for row in sample]))
    median_filled_count = int(np.median([sum(map(bool, row)) for row in sample]))
    for index, record in enumerate(texts[: data_indices[-1] + 1]):
        names = _split_headings(record, separator)
        is_comment = index not in data_indices
        if len(names) < 2 or not any(names):
            continue
        known_count = len({normalize_column_name(label) for label in names} & known_keys)
        has_full_width = len(names) == column_count
        is_confident = has_full_width and known_count >= 2
        has_number = not is_comment and any(map(NUMBER_REGEX.fullmatch, names))
        # A space-separated title such as "RA 150 Dec 2" has both known names and numbers.
        if has_number and not (is_confident and separator != " "):
            if has_full_width:
                return
        elif known_count >= 2 or has_full_width:
            # A spreadsheet pads a title with empty cells, to the width of the table.
            filled_count = min(sum(map(bool, names)), median_filled_count)
            known_score = known_count if filled_count > 1 else 0
            # If two comments have equally many known names, the earlier one is a title.
            position_score = index if is_comment and known_score else -index
            score = (
                is_confident,
                known_score,
                has_full_width,
                separator != " ",
                not is_comment,
                filled_count,
                position_score,
            )
            yield score, Header(separator, names, index + 1)


def _split_headings(record: str, separator: str) -> list[str]:
    """Split a header. In space-separated text, a bracketed unit joins the preceding name."""
    names = list[str]()
    for cell in split_cells(record.lstrip("# "), separator):
        if separator == " " and names and re.fullmatch(r"\[.*\]|\(.*\)", cell):
            names[-1] += f" {cell}"
        else:
            names.append(cell)
    return names


def _build_positional_header(
    source_name: str, records: Records, known_keys: set[str], positional_names: Sequence[str]
) -> Header:
    """Name space-separated columns by position, unless a comment may be a malformed header."""
    for index, record in enumerate(records.texts.to_pylist() if positional_names else ()):
        tokens = re.findall(r"[^\s,;|#]+", record)
        if not re.match(COMMENT_OR_BLANK_PATTERN, record):
            if sum(bool(NUMBER_REGEX.fullmatch(cell)) for cell in record.split()) > 1:
                return Header(" ", list(positional_names), index, is_in_file=False)
            break
        if len(tokens) > 3 or known_keys.intersection(map(normalize_column_name, tokens)):
            raise create_line_error(
                source_name,
                records.line_numbers[index],
                "it may be a header, but does not name each column. Correct it, or delete it if "
                f"the columns are {format_list(positional_names)}.",
            )
    raise InputError(
        f"{source_name} has no header row, or only one column. Name each column in a header."
    )


def _parse_units(source_name: str, records: Records, header: Header) -> tuple[int, list[str]]:
    """Skip rows of types (ytree), units and dashes. Return the next index and the units."""
    texts, column_count = records.texts.to_pylist(), len(header.names)
    rows = {
        index: [cell.strip("# ") for cell in split_cells(texts[index], header.separator)]
        for index in range(header.data_start, len(texts))
    }
    comment_indices = {index for index in rows if re.match(COMMENT_OR_BLANK_PATTERN, texts[index])}
    nonblank_indices = [
        row_index
        for row_index in rows
        if row_index not in comment_indices or re.search(r"[\w°]", texts[row_index])
    ]
    for index, next_index in pairwise([*nonblank_indices, *nonblank_indices[-1:]]):
        if _RULE_REGEX.fullmatch(texts[index]):
            return index + 1, []
        if sum(cell.upper() in ("INT", "FLOAT") for cell in rows[index]) > 1:
            return next_index + 1, rows[next_index]
        units = [cell.strip("[]()") for cell in rows[index]]
        if header.separator == " " and units[0] == "" and len(units) == column_count + 1:
            del units[0]  # a separate "#", which is not the first column's unit
        if len(units) != column_count:
            _check_misaligned_units(source_name, records.line_numbers[index], units)
        elif not any(map(NUMBER_REGEX.fullmatch, units)):
            if _RULE_REGEX.fullmatch(texts[next_index]):
                return next_index + 1, units
            later_rows = (rows[i] for i in rows if i > index and i not in comment_indices)
            pairs = zip(units, next(later_rows, []), strict=False)
            precedes_number = any(unit and re.match(r"[+-]?\d", value) for unit, value in pairs)
            if precedes_number and all(map(is_unit, units)):
                return index + 1, units
        if index not in comment_indices:
            break
    return header.data_start, []


def _check_misaligned_units(source_name: str, line_number: int, tokens: list[str]) -> None:
    """Reject a row of units of the wrong width. Ignoring it could read hours as degrees."""
    units = list(filter(None, map(normalize_unit, tokens)))
    if len(units) > 1 and {*units} & {*ANGLE_UNITS, *TIME_UNITS} and all(map(is_unit, units)):
        raise create_line_error(
            source_name,
            line_number,
            "it has units, but not one for each column. Use a dash for a unitless column.",
        )
