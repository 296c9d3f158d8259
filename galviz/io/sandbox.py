"""Restricting readers to one directory, including the files that an input refers to."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from traceback import walk_stack
from typing import Any

from galviz.core.errors import InputError
from galviz.io.input_files import wrap_read_errors

_ALLOWED_ROOT: ContextVar[Path | None] = ContextVar("root", default=None)


def _create_escape_error(name: str) -> InputError:
    return InputError(
        f"{name} refers to a file outside the workspace, which the app does not read."
    )


@contextmanager
def restrict_reads(root: Path, path: Path) -> Iterator[None]:
    """Raise InputError on opening any file outside ``root`` while ``path`` is being read."""
    _check_hdf5_links(root, path)
    _install_hook()
    token = _ALLOWED_ROOT.set(root)
    try:
        yield
    finally:
        _ALLOWED_ROOT.reset(token)


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit_open)


def _audit_open(event: str, arguments: tuple[Any, ...]) -> None:
    """Check each Python-level ``open``, by which text formats follow the paths in them."""
    if event != "open" or (root := _ALLOWED_ROOT.get()) is None or isinstance(arguments[0], int):
        return
    path = Path(os.fsdecode(arguments[0])).resolve()
    site_packages = Path(sysconfig.get_path("purelib"))
    if path.is_relative_to(root) or path.is_relative_to(site_packages.resolve()):
        return
    # A library that is being imported may read its own files.
    files = (frame.f_code.co_filename for frame, _ in walk_stack(None))
    if not any(name.startswith("<frozen importlib") for name in files):
        raise _create_escape_error("This file")


def _check_hdf5_links(root: Path, path: Path) -> None:
    """Check the links of ``path`` and of its sibling files, since HDF5 bypasses the audit hook."""
    import h5py

    directory, prefix = path, ""
    if not path.is_dir():
        if not h5py.is_hdf5(path):
            return
        directory, prefix = path.parent, re.split("[^A-Za-z]", path.name)[0]
    pending, visited = [p for p in directory.iterdir() if p.name.startswith(prefix)], set()
    while pending:
        file = pending.pop()
        if not file.resolve().is_relative_to(root):
            raise _create_escape_error(path.name)
        if file.resolve() not in visited and file.is_file() and h5py.is_hdf5(file):
            visited.add(file.resolve())
            pending += [file.parent / name for name in _list_linked_files(file)]


def _list_linked_files(path: Path) -> list[str]:
    """Return the files that an HDF5 file links to, rejecting links that cannot be resolved."""
    import h5py

    names: list[str] = []

    def visit_link(name: str, link: Any) -> None:
        if isinstance(link, h5py.ExternalLink):
            names.append(link.filename)
        elif isinstance(link, h5py.HardLink) and isinstance(item := file[name], h5py.Dataset):
            names.extend("/" for _ in item.external or ())  # relative to the working directory
            names.extend(
                source.file_name for source in (item.virtual_sources() if item.is_virtual else ())
            )

    with wrap_read_errors(path), h5py.File(path) as file:
        file.visititems_links(visit_link)
    names = [name for name in names if name != "."]
    # HDF5 searches other directories for a missing target, and expands % in virtual sources.
    if any("%" in name or not (path.parent / name).is_file() for name in names):
        raise _create_escape_error(path.name)
    return names
