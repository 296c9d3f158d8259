"""Parallel parsing of halo finders' text files: column labels, comments, and numeric rows."""

import gzip
import math
import re
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from io import BufferedIOBase
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from galviz.core.errors import InputError, Location
from galviz.core.threads import get_thread_count
from galviz.io.input_files import wrap_read_errors
from galviz.trees.data.columns import (
    POSITION_COLUMNS,
    VELOCITY_COLUMNS,
    Column,
    find_velocity_label,
)
from galviz.trees.data.topology import IntArray, NumericArray
from galviz.trees.readers.catalog import (
    Catalog,
    NoHalosError,
    ReaderConfig,
    check_halo_count,
    load_without_rounding,
)
from galviz.trees.readers.columns import INTEGER_ROLES, require_roles

_HEADER_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20
_HEADER_PATTERN = re.compile(r"(?:ï»¿)?(?:[ \t]*+(?:#.*+|\d++)?[ \t\r]*+(?:\n|$))*")


def open_bytes(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def read_start_text(path: Path) -> str:
    """Return the start of a file, decoded as one character per byte."""
    with wrap_read_errors(path), open_bytes(path) as file:
        return file.read(_HEADER_BYTES).decode("latin-1")


def estimate_size(path: Path) -> tuple[int, int]:
    """Estimate a file's uncompressed byte count and its row count, from its start."""
    text, byte_count = read_start_text(path), path.stat().st_size
    if path.suffix == ".gz" and text:
        byte_count = byte_count * len(text) // len(zlib.compress(text.encode("latin-1")))
    return byte_count, math.ceil(byte_count * (text.count("\n") + 1) / max(len(text), 1))


def parse_header_value(header: str, name: str) -> float:
    """Return the number that a header gives after ``name =`` or ``name:``, or 0."""
    match = re.search(rf"(?i)\b{name}\s*[=:]\s*(\d*\.?\d+(?:e[+-]?\d+)?)", header)
    return float(match[1]) if match else 0.0


class TextFiles:
    """Files with the same columns, read as one table."""

    def __init__(
        self,
        name: str,
        files: list[Path],
        byte_range: slice | None = None,
        header_path: Path | None = None,
    ) -> None:
        """A partition gives a ``byte_range`` of whole lines, and the first file of its set."""
        self.name, self.files = name, files
        self._start = byte_range.start if byte_range else 0
        self._stop = math.inf if not byte_range or byte_range.stop is None else byte_range.stop
        self.headers: list[str] = []
        """The text before each file's first row: comments, and any tree count."""
        self.row_counts: IntArray = np.zeros(len(files), np.int64)
        """The row count of each file. Valid after the first column is loaded."""
        first_rows = []
        for path in files:
            text = read_start_text(path)
            self.headers.append(_extract_header(text))
            first_rows.append(text.removeprefix(self.headers[-1]).partition("\n")[0])
        first_row = next(filter(None, first_rows), "")
        if not first_row:
            raise NoHalosError(f"{name} holds no halos.")
        byte_count = min(sum(path.stat().st_size for path in files), self._stop) - self._start
        check_halo_count(name, max(byte_count, 1) / len(first_row))
        header_path = header_path or files[0]
        self.header = _extract_header(read_start_text(header_path))
        """The header that states the columns, units and cosmology of the set."""
        self.labels = _parse_labels(self.header)
        for path, comments in zip(files, self.headers, strict=True):
            if _parse_labels(comments) not in ([], self.labels):
                raise InputError(
                    f"{path.name} has other columns than {header_path.name}. Use a separate "
                    "directory for each simulation.",
                    location=Location(path.name),
                )
        # A header may leave the last columns unnamed.
        self._column_count = max(len(self.labels), len(first_row.split()))

    def read_catalog(
        self,
        config: ReaderConfig,
        format_roles: Mapping[str, str],
        get_unit: Callable[[str], str | None],
        file_values: Mapping[str, Collection[float]],
    ) -> Catalog:
        """Load the columns that have roles in one pass, and the others lazily.

        ``file_values`` adds columns that have one value per file.
        """
        roles = require_roles(
            self.name, [*self.labels, *file_values], config.column_labels, format_roles
        )
        integer_labels = {label for role, label in roles.items() if role in INTEGER_ROLES}
        # Each pass parses the whole text, so the components of a vector are loaded together.
        vectors = [
            [roles.get(axis) for axis in POSITION_COLUMNS[1:]],
            [find_velocity_label(axis, self.labels) for axis in VELOCITY_COLUMNS],
        ]
        eager_labels = {label for role, label in roles.items() if role not in POSITION_COLUMNS[1:]}
        if config.preloads_coordinates:
            eager_labels.update(label for components in vectors for label in components if label)
        loaded = self.load_columns(eager_labels & set(self.labels), integer_labels)

        def load_column(label: str) -> NumericArray:
            for components in vectors:
                if label in components and label not in loaded:
                    loaded.update(self.load_columns({n for n in self.labels if n in components}))
            if label in loaded:
                return loaded[label]
            floats = self.load_columns([label])[label]
            values = load_without_rounding(
                lambda: floats, lambda: self.load_columns([label], [label])[label]
            )
            if values is floats or ((values < 0) == (floats < 0)).all():
                return values
            return floats if floats.min() < 0 else values.view(np.uint64)

        columns = {
            label: Column(partial(load_column, label), get_unit(label)) for label in self.labels
        }
        columns |= {label: self.build_file_column(values) for label, values in file_values.items()}
        return Catalog(self.name, columns, roles, self.describe_row, self.locate_row)

    def build_file_column(self, values: Collection[float]) -> Column:
        """Return a column that has one value for each file."""
        return Column(partial(np.repeat, np.array(values), self.row_counts))

    def load_columns(
        self, labels: Collection[str], integer_labels: Collection[str] = ()
    ) -> dict[str, NumericArray]:
        """Parse ``labels`` in one pass, as int64 for ``integer_labels`` and otherwise float64."""
        dtypes = {
            label: pa.int64() if label in integer_labels else pa.float64() for label in labels
        }
        parts: dict[str, list[NumericArray]] = {label: [] for label in labels}
        row_counts = np.zeros(len(self.files), np.int64)
        for file_index, parsed in self._parse_blocks(dtypes):
            try:
                block = parsed.result()
            except ValueError as error:
                raise self._build_parse_error(file_index, labels, integer_labels) from error
            for label, values in block.items():
                parts[label].append(values)
            row_counts[file_index] += len(values)
            check_halo_count(self.name, int(row_counts.sum()) or 1)
        check_halo_count(self.name, int(row_counts.sum()))
        self.row_counts = row_counts
        return {label: np.concatenate(parts.pop(label)) for label in labels}

    def locate_row(self, row: int) -> Location:
        """Return the file and line of a row index."""
        ends = np.cumsum(self.row_counts)
        file_index = int(np.searchsorted(ends, row, side="right"))
        row_in_file = row - (ends - self.row_counts)[file_index]
        line, _ = next(islice(self._iterate_rows(file_index), row_in_file, None))
        return Location(self.files[file_index].name, row=line)

    def describe_row(self, row: int) -> str:
        """Describe a row by its line and file, for error messages."""
        location = self.locate_row(row)
        return f"line {location.row}" + (f" of {location.source}" if len(self.files) > 1 else "")

    def _parse_blocks(
        self, dtypes: Mapping[str, pa.DataType]
    ) -> Iterator[tuple[int, Future[dict[str, NumericArray]]]]:
        """Parse all files in blocks of complete lines, in threads. Yield each with its file."""
        from galviz.trees.readers.tokenizer import extract_cells  # numba is slow to import

        def parse_block(text: bytes) -> dict[str, NumericArray]:
            cells = extract_cells(text, self._column_count, list(map(self.labels.index, dtypes)))
            return dict(
                zip(dtypes, map(_parse_numbers, cells, dtypes.values(), strict=True), strict=True)
            )

        thread_count = get_thread_count()
        pending: deque[tuple[int, Future[dict[str, NumericArray]]]] = deque()
        with ThreadPoolExecutor(thread_count) as pool:
            for file_index, path in enumerate(self.files):
                with wrap_read_errors(path), open_bytes(path) as file:
                    file.seek(max(len(self.headers[file_index]), self._start))
                    while block := file.read(
                        int(np.clip(self._stop - file.tell(), 0, _BLOCK_BYTES))
                    ):
                        end = b"" if block.endswith(b"\n") else file.readline(_HEADER_BYTES)
                        text = b"".join([block, end, b"\n"])
                        pending.append((file_index, pool.submit(parse_block, text)))
                        if len(pending) > thread_count:
                            yield pending.popleft()
            yield from pending

    def _iterate_rows(self, file_index: int) -> Iterator[tuple[int, list[bytes]]]:
        """Yield the line number and the tokens of each data row of a file, in the byte range."""
        header, path = self.headers[file_index], self.files[file_index]
        with wrap_read_errors(path), open_bytes(path) as file:
            offset = file.seek(len(header))
            lines = iter(partial(file.readline, _HEADER_BYTES), b"")
            for line, text in enumerate(lines, header.count("\n") + 1):
                if offset >= self._start and text.partition(b"#")[0].strip():
                    yield line, text.split()
                offset += len(text)

    def _build_parse_error(
        self, file_index: int, labels: Collection[str], integer_labels: Collection[str]
    ) -> InputError:
        """Return an error for the first invalid row of a file that failed to parse."""
        name = self.files[file_index].name
        for line, values in self._iterate_rows(file_index):
            if len(values) != self._column_count:
                cause = (
                    "is truncated" if len(values) < self._column_count else "has too many values"
                )
                return InputError(
                    f"{name}, line {line}: {len(values)} values where the file has "
                    f"{self._column_count} columns. The row {cause}; copy the file again, or "
                    "remove the row.",
                    location=Location(name, row=line),
                )
            for label in labels:
                value = values[self.labels.index(label)].decode("latin-1")
                try:
                    integer_type = np.int64 if value.startswith("-") else np.uint64
                    (integer_type if label in integer_labels else float)(value)
                except ValueError, OverflowError:
                    return InputError(
                        f"{name}, line {line}: '{value:.40}' is not a valid {label}.",
                        location=Location(name, label, line),
                    )
        return InputError(f"{name} holds a value that is not a number.")


def _extract_header(text: str) -> str:
    header = _HEADER_PATTERN.match(text)
    return header[0] if header else ""


def _parse_labels(header: str) -> list[str]:
    """Parse the column labels in the first comment, removing suffixes such as ``(10)``."""
    tokens = header.partition("#")[2].partition("\n")[0].split()
    labels: list[str] = []
    for label in (re.sub(r"\(\d+\)$", "", token) for token in tokens):
        # A secondary mass may repeat the label of the primary one.
        labels.append(f"{label}_column_{len(labels)}" if label in labels else label)
    return labels


def _parse_numbers(tokens: pa.Array, dtype: pa.DataType) -> NumericArray:
    """Parse numbers. An integer from 2⁶³ to 2⁶⁴ wraps to the int64 with the same bits."""
    try:
        return np.asarray(pc.cast(tokens, dtype))
    except pa.ArrowInvalid:
        if dtype != pa.int64():
            raise
    is_negative = pc.starts_with(tokens, "-")
    signed = pc.cast(pc.if_else(is_negative, tokens, "0"), pa.int64())
    unsigned = pc.cast(pc.if_else(is_negative, "0", tokens), pa.uint64())
    return np.asarray(signed) + np.asarray(unsigned).view(np.int64)
