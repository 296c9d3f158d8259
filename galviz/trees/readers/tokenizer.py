"""Splitting rows of whitespace-separated text into Arrow strings, for some of the columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from galviz.core.kernels import compile_kernel

_SPACE, _NEWLINE, _COMMENT = b" \n#"


def extract_cells(text: bytes, column_count: int, columns: Sequence[int]) -> list[pa.Array]:
    """Return the cells of distinct ``columns``, skipping comments and blank lines.

    ``text`` ends with a line break. A row with another ``column_count`` raises ValueError.
    """
    characters = np.frombuffer(text, np.uint8)
    is_visible = characters > _SPACE
    is_marked = (characters == _NEWLINE) | is_visible
    is_marked[1:] &= ~(is_visible[1:] & is_visible[:-1])
    marks = np.flatnonzero(is_marked)  # the start of each token, and each line break
    cells = np.empty(len(text), np.uint8)
    offsets = np.empty((len(columns), len(marks) // (column_count + 1) + 1), np.int32)
    row_count = _copy_cells(
        characters, marks, column_count, np.array(columns, np.int64), cells, offsets
    )
    if row_count < 0:
        raise ValueError(f"Expected {column_count} values in each row.")
    content = pa.py_buffer(cells)
    return [pa.StringArray.from_buffers(row_count, pa.py_buffer(ends), content) for ends in offsets]


@compile_kernel
def _copy_cells(
    text: NDArray[np.uint8],
    marks: NDArray[np.int64],
    column_count: int,
    columns: NDArray[np.int64],
    cells: NDArray[np.uint8],
    offsets: NDArray[np.int32],
) -> int:
    """Fill the last two arguments. Return the row count, or -1 for an invalid row."""
    row_count, first_mark = 0, 0
    for mark in range(len(marks)):
        if text[marks[mark]] != _NEWLINE:
            continue
        if mark > first_mark and text[marks[first_mark]] != _COMMENT:
            if mark - first_mark != column_count:
                return -1
            row_count += 1
            for slot in range(len(columns)):
                offsets[slot, row_count] = marks[first_mark + columns[slot]]
        first_mark = mark + 1
    # Replace each cell's start in the text with its end in the copy.
    target, one = np.uint64(0), np.uint64(1)  # unsigned indices spare numba's test of the sign
    for slot in range(len(columns)):
        offsets[slot, 0] = target
        for row in range(1, row_count + 1):
            source = np.uint64(offsets[slot, row])
            while text[source] > _SPACE:
                cells[target] = text[source]
                source, target = source + one, target + one
            offsets[slot, row] = target
    return row_count
