"""Resolving, reading and identifying input files.

A file id is a digest, so a saved run can hold it without disclosing a path. It is computed when
the input is opened, so it does not depend on the working directory at the time of a later write.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from galviz.core.errors import InputError, Location

HDF5_MAGIC = b"\x89HDF"


def resolve_input_file(source: str | os.PathLike[str]) -> Path:
    """Expand ``~`` in ``source``, and raise InputError unless it is a regular file."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected the path of a file, got {type(source).__name__}.")
    with wrap_read_errors(Path(source)):
        path = Path(source).expanduser()
        if not path.is_file():
            cause = "is a directory; name a file in it" if path.is_dir() else "does not exist"
            raise InputError(f"{source} {cause}.", location=Location(path.name))
    return path


def read_first_bytes(path: Path, byte_count: int = 4096) -> bytes:
    with wrap_read_errors(path), path.open("rb") as file:
        return file.read(byte_count)


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert a library's exception while reading ``path`` to an InputError that names it."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        cause = str(error).replace(f"{path.parent}{os.sep}", "") or type(error).__name__
        if isinstance(error, KeyError) and " " not in cause:  # the message is only the key
            cause = f"it lacks {cause}."
        raise InputError(
            f"{path.name} cannot be read: {cause}", location=Location(path.name)
        ) from error


def identify_files(sources: Iterable[object]) -> list[str]:
    """Return the ids of the existing files and directories among ``sources``; ignore other values.

    Each has two ids. That of its resolved path still matches after an edit, and that of its inode,
    size and modification time still matches after a rename.
    """
    keys = []
    for source in sources:
        if isinstance(source, str | os.PathLike) and source:
            with suppress(OSError, RuntimeError, ValueError):  # it names no file
                path = Path(source).expanduser().resolve()
                status = path.stat()
                keys += [str(path), f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"]
    return sorted({hashlib.sha256(os.fsencode(key)).hexdigest()[:16] for key in keys})


def is_input(path: Path, inputs: Iterable[object]) -> bool:
    """Return whether ``path``, or a directory above it, is among ``inputs``: ids or paths."""
    texts = [os.fspath(item) for item in inputs if isinstance(item, str | os.PathLike)]
    input_ids = {*texts, *identify_files(texts)}
    return not input_ids.isdisjoint(identify_files([path, *path.resolve().parents]))
