"""A table whose columns are converted on request, with errors that name the row."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from galviz.core.errors import InputError, Location, format_list
from galviz.io.tables.units import (
    TIME_UNITS,
    normalize_column_name,
    normalize_unit,
    parse_bracketed_unit,
)
from galviz.io.tables.writers import ESCAPED_PREFIX

MAX_COMPONENTS = 100  # of a vector column; a wider one is a spectrum or an image
_SAMPLE_ROW_COUNT = 200  # rows from which a column's notation is inferred
_MISSING_PATTERN = r"(?i)^(|nan|na|n/a|#n/a|null|none|--?)$"
_NUMBER_PATTERN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_COMMA_GROUPED_PATTERN = r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
_GROUP_SPACE_PATTERN = r"[ \x{a0}\x{202f}'’]"
_SPACE_GROUPED_PATTERN = rf"^[+-]?\d{{1,3}}({_GROUP_SPACE_PATTERN}\d{{3}})+([.,]\d*)?$"
_DECIMAL_COMMA_PATTERN = r"(?i)^[+-]?(\d*|\d{1,3}(\.\d{3})+),\d*(e[+-]?\d+)?$"
_AMBIGUOUS_POINT_PATTERN = r"^\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*$"
_LOSSLESS_INTEGER_PATTERN = r"^-?(0|[1-9]\d*)$"
_LOSSLESS_FLOAT_PATTERN = r"^-?(0|[1-9]\d{0,14})(\.\d*([eE][+-]?\d\d?)?|[eE][+-]\d\d?)?$"
_AMBIGUOUS_MARK_PROBLEM = (
    "whose {} may mark decimals or thousands; remove it, or append a decimal digit"
)
_ROUNDED_PROBLEM = "whose last digits were lost to scientific notation; save the column as text"
_SEXAGESIMAL_PATTERN = (
    r"^(?P<sign>[+-]?) ?(?P<whole>\d{1,3}) ?(?P<mark>[:hd° ]) *(?P<minutes>[0-5]?\d(?:[.,]\d*)?)"
    r"(?: ?[:m'′ ] *(?P<seconds>(?:[0-5]?\d|60)(?:[.,]\d*)?) ?(?:[s\"″]|'')?|[m'′]?)$"
)


@dataclass
class Table:
    """Named columns from any source. ``line_numbers`` locates the rows of a text file."""

    name: str
    cells: pa.Table
    line_numbers: NDArray[np.int64] | None = None
    units: dict[str, str] = field(default_factory=dict)
    separator: str = ","
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Messages for the user about content of the file that was not read."""
    has_header: bool = True
    vectors: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Arrays of shape (row, ...), which are not among ``cells`` until ``expand_vectors``."""

    @classmethod
    def from_column_names(cls, name: str, labels: list[str]) -> Table:
        """Create a table with no rows, for column lookups."""
        return cls(name, pa.table([pa.nulls(0)] * len(labels), labels))

    def __len__(self) -> int:
        return int(self.cells.num_rows)

    @property
    def columns(self) -> list[str]:
        return list(self.cells.column_names)

    def find_column(self, names: Iterable[str], *, parameters: Sequence[str] = ()) -> str | None:
        """Return the column that matches the earliest of ``names``, ignoring case and units.

        ``parameters`` are the options that select this column, which an error names.
        """
        names = list(names)
        for name in names:
            matches = self._match_columns(name)
            if matches.count(name) == 1:
                return name
            if len(matches) == 1 and (group := matches[0].rpartition("/")[0]):
                candidates = (
                    candidate
                    for other_name in names
                    for candidate in self._match_columns(other_name)
                )
                matches += [c for c in candidates if c[0] == "/" and c.rpartition("/")[0] != group]
            if len(matches) > 1:
                raise InputError(
                    f"{self.name} has {len(matches)} columns for '{name}' "
                    f"({format_list(matches)}). "
                    "Select one, or rename the others." + _format_remedy(parameters),
                    parameters=parameters,
                    location=self.get_location(name),
                )
            if matches:
                return matches[0]
        return None

    def _match_columns(self, name: str) -> list[str]:
        """Return the columns that match ``name``. An HDF5 path also matches by its basename."""
        key = normalize_column_name(name)
        return [
            column
            for column in self.columns
            if key == normalize_column_name(column)
            or (column.startswith("/") and key == normalize_column_name(column.rpartition("/")[2]))
        ]

    def require_column(self, names: Sequence[str], *, parameters: Sequence[str] = ()) -> str:
        """Return the result of ``find_column``, or raise InputError if no column matches."""
        column = self.find_column(names, parameters=parameters)
        if column is None:
            raise InputError(
                f"{self.name} has no '{names[0]}' column. Its columns are "
                f"{format_list(self.columns)}.{_format_remedy(parameters)}",
                parameters=parameters,
                location=self.get_location(names[0]),
            )
        return column

    def get_unit(self, column: str) -> str | None:
        """Return the unit that the file states for a column, in its metadata or its heading."""
        return self.units.get(column) or parse_bracketed_unit(column) or None

    def format_row(self, row_index: int) -> str:
        """Format a 0-based row index as a line of a text file, or else as a 1-based row."""
        return (
            f"row {row_index + 1}"
            if self.line_numbers is None
            else f"line {self.line_numbers[row_index]}"
        )

    def get_location(self, column: str = "", row_index: int | None = None) -> Location:
        """Return the location of a column, or of its cell at the 0-based ``row_index``."""
        if row_index is None:
            return Location(self.name, column)
        row = row_index + 1 if self.line_numbers is None else self.line_numbers[row_index]
        return Location(self.name, column, int(row))

    def reject_rows(
        self, is_invalid: ArrayLike, column: str, problem: str, *, parameters: Iterable[str] = ()
    ) -> None:
        """Raise InputError for the first row where ``is_invalid`` is true, if any."""
        if not len(row_indices := np.flatnonzero(is_invalid)):
            return
        value = self.cells[column][int(row_indices[0])].as_py()
        formatted_value = "empty" if value in (None, "") else f"'{str(value)[:40]}'"
        first_row, *other_rows = map(self.format_row, row_indices[:4])
        raise InputError(
            f"{self.name}, {first_row}: '{column}' is {formatted_value}, {problem}."
            + (f" Also at {format_list(other_rows)}." if other_rows else ""),
            parameters=parameters,
            location=self.get_location(column, row_indices[0]),
        )

    def read_strings(self, column: str) -> NDArray[np.object_]:
        """Return a column as strings, stripped of surrounding whitespace."""
        strings = self._cast_to_strings(column).fill_null("")
        if self.line_numbers is not None:  # undo the CSV writer's escaping
            strings = pc.replace_substring_regex(strings, f"^'({ESCAPED_PREFIX})", r"\1")
        return np.asarray(strings, dtype=object)

    def read_ids(self, column: str) -> NDArray[np.object_]:
        """Return a column of identifiers as strings, rejecting any that a spreadsheet rounded."""
        if pa.types.is_floating(self.cells[column].type):
            return self.read_integers(column).astype(str).astype(object)
        strings = self.read_strings(column)
        self.reject_rows(strings == "", column, "but every row requires an id")
        self.reject_rows(
            _match_pattern(self.cells[column], r"^\s*\d([.,]\d+)?[eE]\+\d\d\s*$"),
            column,
            _ROUNDED_PROBLEM,
        )
        return strings

    def read_labels(self, column: str) -> NDArray[np.object_]:
        """Return a column of category labels, with ``3.0`` normalized to ``3``."""
        strings = pa.array(self.read_strings(column), pa.string())
        return np.asarray(
            pc.replace_substring_regex(strings, r"^(\d+)[.,]0+$", r"\1"), dtype=object
        )

    def read_floats(self, column: str, *, required: bool = False) -> NDArray[np.float64]:
        """Return a column as floats, with NaN for an empty cell unless it is ``required``."""
        try:
            cells = pc.cast(self.cells[column], pa.float64(), safe=False)
        except pa.ArrowException:
            cells = pc.cast(self._normalize_numbers(column), pa.float64())
        if self.separator in (";", "\t") and "," in self._decimal_marks:
            has_ambiguous_point = _match_pattern(self.cells[column], _AMBIGUOUS_POINT_PATTERN)
            if (has_ambiguous_point == _match_pattern(self.cells[column], "[.,]")).all():
                self.reject_rows(
                    has_ambiguous_point, column, _AMBIGUOUS_MARK_PROBLEM.format("point")
                )
        values = np.asarray(cells, dtype=float)
        if required:
            self.reject_rows(~np.isfinite(values), column, "but every row needs a finite number")
        return values

    def read_in_unit(
        self, column: str, target_unit: str, *, required: bool = False, assumed_unit: str = ""
    ) -> NDArray[np.float64]:
        """Return a column in ``target_unit``. With no stated or assumed unit, do not convert."""
        unit = normalize_unit(self.get_unit(column) or "") or assumed_unit or target_unit
        return self.read_floats(column, required=required) * self._get_conversion_factor(
            column, unit, target_unit
        )

    def read_degrees(
        self, column: str, *, assumed_unit: str = "", sexagesimal_unit: str = "deg"
    ) -> NDArray[np.float64]:
        """Return decimal or sexagesimal angles in degrees.

        The unit is the one that the file states, else the assumed one, else degrees for decimal
        values and the sexagesimal unit for values such as ``10:00:30``.
        """
        if not _match_pattern(
            self.cells[column].slice(0, _SAMPLE_ROW_COUNT), r"\d[:hd°]|\d +\d"
        ).any():
            return self.read_in_unit(column, "deg", assumed_unit=assumed_unit)
        parts = pc.extract_regex(
            pc.replace_substring(self._cast_to_strings(column), "\u2212", "-"), _SEXAGESIMAL_PATTERN
        )
        self.reject_rows(parts.is_null(), column, "expected a sexagesimal angle such as 10:00:30.5")
        sign, hours_or_degrees, mark, minutes, seconds = parts.flatten()
        angle = sum(
            pc.cast(pc.replace_substring(pc.utf8_lpad(part, 1, "0"), ",", "."), "f8").to_numpy()
            / divisor
            for part, divisor in ((hours_or_degrees, 1), (minutes, 60), (seconds, 3600))
        )
        unit = normalize_unit(self.get_unit(column) or "") or assumed_unit or sexagesimal_unit
        scale = np.select(
            [_match_pattern(mark, "h"), _match_pattern(mark, "[d°]")],
            [15, 1],
            self._get_conversion_factor(column, unit, "deg"),
        )
        return np.asarray(np.where(_match_pattern(sign, "-"), -scale, scale) * angle)

    def _get_conversion_factor(self, column: str, unit: str, target_unit: str) -> float:
        if (unit, target_unit) == ("h", "deg"):
            return 15.0
        if unit.casefold() == target_unit:
            return 1.0
        import astropy.units

        try:
            return float(astropy.units.Unit(unit).to(target_unit))
        except ValueError as error:
            raise InputError(
                f"{self.name}: '{column}' is in {unit:.30}, which cannot be converted "
                f"to {target_unit}.",
                location=self.get_location(column),
            ) from error

    def read_inferred(self, column: str) -> pd.Series:
        """Return a column with its type inferred. Text becomes numeric only if that is lossless."""
        cells = self.cells[column]
        if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
            return cells.to_pandas(types_mapper=pd.ArrowDtype).convert_dtypes()
        if pa.types.is_floating(cells.type) or pa.types.is_null(cells.type):
            return pd.Series(self.read_floats(column))
        if self.line_numbers is not None:  # delimited text has no column types
            strings = self._cast_to_strings(column)
            strings = pc.if_else(_match_pattern(strings, "(?i)^(nan)?$"), None, strings)
            for pattern, dtype in (
                (_LOSSLESS_INTEGER_PATTERN, "Int64"),
                (_LOSSLESS_FLOAT_PATTERN, "float64"),
            ):
                if pc.all(pc.match_substring_regex(strings, pattern)).as_py():
                    with suppress(pa.ArrowInvalid):  # overflows 64 bits
                        numbers = pc.cast(strings, dtype.lower())
                        return numbers.to_pandas(types_mapper=pd.ArrowDtype).astype(dtype)
        try:
            return pd.Series(self.read_strings(column), dtype="str")
        except InputError:  # a list or struct column
            return pd.Series(map(str, cells.to_pylist()), dtype="str")

    def read_integers(self, column: str, *, fill_value: int | None = None) -> NDArray[np.int64]:
        """Return a column as exact 64-bit integers. An empty cell needs a fill value."""
        cells = self.cells[column]
        if normalize_unit(unit := self.get_unit(column) or "") in TIME_UNITS:
            raise InputError(
                f"{self.name}: '{column}' is in {unit}, but must be a unitless count. Divide it "
                "by the duration of one exposure, or select another column.",
                location=self.get_location(column),
            )
        if pa.types.is_floating(cells.type):
            values = self.read_floats(column)
            max_exact = 2.0 ** {64: 53, 32: 24, 16: 11}[cells.type.bit_width]
            self.reject_rows(
                abs(values) > max_exact, column, "a float too large to be exact; save integers"
            )
            self.reject_rows(values % 1 > 0, column, "not a whole number")
            cells = pa.array(values, from_pandas=True)
        try:
            integers = pc.cast(cells, pa.int64())
        except pa.ArrowException:
            integers = self._parse_integers(column)
        if fill_value is None:
            self.reject_rows(integers.is_null(), column, "but every row needs a whole number")
        return np.asarray(integers.fill_null(fill_value or 0).to_numpy(), dtype=np.int64)

    def is_mostly_numeric(self, column: str) -> bool:
        """Return whether a column is mostly numeric. Invalid cells raise when it is read."""
        sample = Table(
            self.name, self.cells.select([column]).slice(0, _SAMPLE_ROW_COUNT), separator=""
        )
        with suppress(InputError, pa.ArrowException):
            return (
                bool(np.isfinite(sample.read_floats(column)).any()) or len(self) > _SAMPLE_ROW_COUNT
            )
        with suppress(InputError):
            return bool(
                _match_pattern(sample._cast_to_strings(column), _NUMBER_PATTERN).mean() > 0.5
            )
        return False

    def _cast_to_strings(self, column: str) -> pa.ChunkedArray:
        try:
            return pc.utf8_trim_whitespace(pc.cast(self.cells[column], pa.string()))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"{self.name}: '{column}' holds neither text nor numbers.",
                location=self.get_location(column),
            ) from error

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal marks in the first rows that cannot be thousands separators."""
        columns = [
            column
            for column in self.cells.slice(0, _SAMPLE_ROW_COUNT).columns
            if pa.types.is_string(column.type)
        ]
        cells = pa.chunked_array(
            [part for column in columns for part in column.chunks], pa.string()
        )
        unambiguous_pattern = r"^\s*[+-]?((0|\d{{4,}})[{0}]\d+|\d+[{0}](\d\d?|\d{{4,}}))\s*$"
        return {
            mark for mark in ".," if _match_pattern(cells, unambiguous_pattern.format(mark)).any()
        }

    def _normalize_numbers(self, column: str, *, is_integer: bool = False) -> pa.ChunkedArray:
        """Normalize locale-specific numbers to the syntax that Arrow casts."""
        strings = pc.replace_substring(self._cast_to_strings(column), "\u2212", "-")
        strings = pc.if_else(pc.match_substring_regex(strings, _MISSING_PATTERN), None, strings)
        if _match_pattern(strings, "(?i)^(true|false)$").sum() == len(strings) - strings.null_count:
            return pc.if_else(pc.match_substring_regex(strings, "^[tT]"), "1", "0")
        is_space_grouped = _match_pattern(strings, _SPACE_GROUPED_PATTERN)
        strings = pc.if_else(
            is_space_grouped, pc.replace_substring_regex(strings, _GROUP_SPACE_PATTERN, ""), strings
        )
        has_comma, is_comma_grouped = (
            _match_pattern(strings, ","),
            _match_pattern(strings, _COMMA_GROUPED_PATTERN),
        )
        if (has_comma & ~is_comma_grouped).any():
            has_decimal_comma = _match_pattern(strings, _DECIMAL_COMMA_PATTERN)
            self.reject_rows(
                has_comma & ~is_comma_grouped & ~has_decimal_comma, column, "not a number"
            )
            self.reject_rows(
                _match_pattern(strings, "[.,]") & ~has_decimal_comma,
                column,
                "but other rows have a decimal comma",
            )
            strings = pc.replace_substring(pc.replace_substring(strings, ".", ""), ",", ".")
        elif has_comma.any():
            # Spreadsheets also write quoted decimal commas into comma-separated files.
            is_thousands_separator = self.separator == "," and (
                is_integer or _match_pattern(strings, r"\.").any() or self._decimal_marks == {"."}
            )
            if self.separator and not (
                is_thousands_separator or _match_pattern(strings, r",.*[,.]").any()
            ):
                self.reject_rows(has_comma, column, _AMBIGUOUS_MARK_PROBLEM.format("comma"))
            strings = pc.replace_substring(strings, ",", "")
        self.reject_rows(
            _match_pattern(strings, ".") & ~_match_pattern(strings, _NUMBER_PATTERN),
            column,
            "not a number",
        )
        return strings

    def _parse_integers(self, column: str) -> pa.ChunkedArray:
        """Parse text as integers without losing digits to a float conversion."""
        strings = self._normalize_numbers(column, is_integer=True)
        if self.separator in (";", "\t", "|"):
            self.reject_rows(
                _match_pattern(self.cells[column], _AMBIGUOUS_POINT_PATTERN),
                column,
                _AMBIGUOUS_MARK_PROBLEM.format("point"),
            )
        values = np.asarray(pc.cast(strings, pa.float64()))
        self.reject_rows(abs(values) >= 2.0**63, column, "too large for a 64-bit integer")
        has_fraction = _match_pattern(strings, r"\.0*[1-9]\d*$")  # a large float loses its fraction
        self.reject_rows(has_fraction | (values % 1 > 0), column, "not a whole number")
        has_exponent = _match_pattern(strings, "[eE]")
        self.reject_rows(has_exponent & (abs(values) >= 1e11), column, _ROUNDED_PROBLEM)
        expanded = pc.cast(
            pa.array(np.where(has_exponent, values, 0).astype(np.int64)), pa.string()
        )
        digits = pc.replace_substring_regex(
            pc.if_else(has_exponent, expanded, strings), r"^\+|\.\d*$", ""
        )
        return pc.cast(pc.replace_substring_regex(digits, "^-?$", "0"), pa.int64())


def build_table(name: str, columns: pd.DataFrame | Mapping[str, Any], **fields: Any) -> Table:
    """Build a Table from in-memory arrays. Keywords are further fields of the Table."""
    if isinstance(columns, pd.DataFrame) and columns.index.name is not None:
        columns = columns.reset_index(drop=columns.index.name in columns)
    if isinstance(columns, pd.DataFrame):
        fields.setdefault("metadata", dict(columns.attrs))
    vectors = {
        str(label): values for label, values in columns.items() if getattr(values, "ndim", 1) > 1
    }
    pairs = [
        (str(label), _convert_to_arrow(values))
        for label, values in columns.items()
        if str(label) not in vectors
    ]
    cells = pa.table([array for _, array in pairs], [label for label, _ in pairs])
    return Table(name, cells, vectors=vectors, **fields)


def _convert_to_arrow(values: Any) -> pa.Array:
    if isinstance(values, np.ndarray):
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError:  # a column that mixes text and numbers
        return pa.array(pd.Series(values).astype("string"))


def _match_pattern(strings: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    is_match = pc.match_substring_regex(pc.cast(strings, pa.string()), pattern).fill_null(False)
    return np.asarray(is_match)


def _format_remedy(parameters: Sequence[str]) -> str:
    names = " or ".join(f"`{name}`" for name in parameters)
    return f" Set {names} to the column's name." if names else ""
