"""Validating a command's output paths before its work starts."""

from collections.abc import Iterable
from pathlib import Path

from galviz.core.errors import InputError
from galviz.io.atomic_write import check_output
from galviz.io.file_kinds import OutputKind, get_table_kind


def check_outputs(
    *,
    tables: Iterable[Path | None] = (),
    files: Iterable[tuple[Path | None, OutputKind]] = (),
    inputs: Iterable[object] = (),
) -> None:
    """Raise InputError for an output that cannot be written, or that would destroy a file.

    The suffix of each of ``tables`` selects its format. None stands for an omitted flag.
    """
    sources, resolved_paths = list(inputs), set()
    for path, kind in (*((path, get_table_kind(path)) for path in tables if path), *files):
        if path:
            resolved = check_output(path, kind, sources).resolve()
            if resolved in resolved_paths:
                raise InputError(f"{path} is already an output of this command. Name another file.")
            resolved_paths.add(resolved)
