"""Writing a file atomically, without overwriting an input or another kind of file."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from galviz.core.errors import InputError
from galviz.io.file_kinds import OutputKind, check_replaceable, detect_file_kind
from galviz.io.input_files import is_input


@contextmanager
def write_atomically(
    destination: str | os.PathLike[str],
    inputs: Iterable[object] = (),
    kind: OutputKind | None = None,
    *,
    sync: bool = True,
    work_directory: Path | None = None,
) -> Iterator[Path]:
    """Yield a temporary path, which is synced and renamed to ``destination`` on success.

    ``inputs`` and ``kind`` are as for ``check_output``. With no ``kind``, an existing file is
    compared with the content that was written. Without ``sync``, the call does not wait for the
    disk, and a crash of the machine can truncate the file. The temporary path is beside
    ``destination``, or in a ``work_directory`` on the same file system.
    """
    path = check_output(destination, kind, inputs)
    temporary_path = (work_directory or path.parent) / f".{uuid.uuid4().hex}.part{path.suffix[:12]}"
    with wrap_write_errors(path):
        try:
            yield temporary_path
            if sync:
                sync_file(temporary_path)
            if path.exists():
                check_replaceable(path, kind or detect_file_kind(temporary_path))
                shutil.copymode(path, temporary_path)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Wait until a file's content is on the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def check_output(
    destination: str | os.PathLike[str],
    kind: OutputKind | None = None,
    inputs: Iterable[object] = (),
) -> Path:
    """Return the expanded path, or raise InputError if writing it would fail or lose data.

    An existing file must be of the given ``kind``, and not among ``inputs``: file ids or paths.
    """
    path = Path(destination).expanduser()
    with wrap_write_errors(path):
        if path.is_symlink():
            raise InputError(f"{path} is a link. Pass the link's target, or another path.")
        if not path.parent.is_dir() or (path.exists() and not path.is_file()):
            raise InputError(f"{path} cannot be written: name a file in an existing directory.")
        with tempfile.TemporaryFile(dir=path.parent, buffering=0) as probe_file:
            probe_file.write(b"0")
        if not path.exists():
            return path
        if is_input(path, inputs):
            raise InputError(f"{path} is already an input, or part of one. Choose another path.")
        if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            raise InputError(f"{path} is write-protected. Choose another path.")
        if kind:
            check_replaceable(path, kind)
    return path


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError while writing ``path`` to an InputError that names it."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"{path} cannot be written: {cause}.") from error
