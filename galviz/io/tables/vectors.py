"""Vector columns, such as a position of shape (row, 3), as one scalar column per component."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from galviz.io.tables.table import MAX_COMPONENTS, Table, build_table
from galviz.io.tables.units import strip_unit


def expand_vectors(table: Table) -> Table:
    """Return the table with each vector ``name`` split into ``name_0``, ``name_1``, and so on.

    A vector is an entry of ``table.vectors``, or a column of lists of equal length.
    """
    cells, units, notes = table.cells, dict(table.units), list(table.notes)
    for label, components in _iter_vectors(table):
        if not components:
            notes.append(
                f"{table.name}: '{label}' was not read, since it is not a vector with the same "
                f"number of components in every row, at most {MAX_COMPONENTS}."
            )
        for index, component in enumerate(components):
            name = f"{strip_unit(label)}_{index}"
            if name not in cells.column_names:
                cells = cells.append_column(name, component)
                units[name] = table.get_unit(label) or ""
    scalars = [index for index, field in enumerate(cells.schema) if not _is_list(field.type)]
    return replace(table, cells=cells.select(scalars), units=units, notes=notes, vectors={})


def _is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _iter_vectors(table: Table) -> Iterator[tuple[str, list[pa.ChunkedArray]]]:
    """Yield each vector's label and components, which are empty if it cannot be expanded."""
    for label, values in table.vectors.items():
        expandable = values.ndim == 2 and values.shape[1] <= MAX_COMPONENTS
        parts = dict(enumerate(values.T)) if expandable else {}
        yield label, build_table(label, {str(i): part for i, part in parts.items()}).cells.columns
    for label, column in zip(table.columns, table.cells.columns, strict=True):
        if _is_list(column.type):
            lengths = pc.unique(pc.list_value_length(column)).drop_null().to_pylist()
            width = lengths[0] if len(lengths) == 1 and lengths[0] <= MAX_COMPONENTS else 0
            yield label, [pc.list_element(column, index) for index in range(width)]
