"""galviz's own files: NetCDF with checksums, a kind, a format version and migrations."""

import io
import os
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import xarray as xr

from galviz.core.errors import InputError
from galviz.io.atomic_write import write_atomically
from galviz.io.input_files import wrap_read_errors

# HDF5 ignores bytes after its end-of-file address, and has no checksum of variable-length strings.
_TRAILER_FORMAT = b"\ngalviz-crc32:%08x\n"
_TRAILER_PATTERN = re.compile(rb"\ngalviz-crc32:([0-9a-f]{8})\n")
_TRAILER_SIZE = len(_TRAILER_FORMAT % 0)
_BLOCK_SIZE = 1 << 20


@dataclass(frozen=True)
class StorageFormat[Data: (xr.Dataset, xr.DataTree)]:
    """A kind of file. The nth of its ``migrations`` converts version n to version n + 1."""

    kind: str
    migrations: Sequence[Callable[[Data], Data]] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def add_format_attrs(self, data: Data) -> Data:
        result = data.copy()
        result.attrs |= {"galviz_kind": self.kind, "galviz_format": self.version}
        return result

    def migrate_data(self, data: Data, path: Path) -> Data:
        """Convert ``data``, which was read from ``path``, to the current version."""
        stored_version = int(data.attrs["galviz_format"])
        if not 1 <= stored_version <= self.version:
            raise InputError(
                f"{path.name} has format version {stored_version}, from a newer galviz; "
                f"this one reads up to {self.version}. Upgrade galviz to open it."
            )
        for migration in self.migrations[stored_version - 1 :]:
            data = migration(data)
        return self.add_format_attrs(data)


def serialize_netcdf(data: xr.Dataset | xr.DataTree) -> bytes:
    """Return a NetCDF file with a checksum in each numeric array, and a CRC-32 trailer."""
    tree = (data if isinstance(data, xr.DataTree) else xr.DataTree(data)).copy()
    for node in tree.subtree:
        for variable in node.variables.values():
            is_numeric = variable.dtype.kind in "fiub" and variable.ndim and variable.size
            variable.encoding = {"fletcher32": True} if is_numeric else {}
    buffer = io.BytesIO()
    # Under a default Dask Client, to_netcdf takes a distributed lock, which fails for a buffer.
    with xr.backends.H5NetCDFStore.open(buffer, mode="w", lock=False) as store:
        for node in tree.subtree:
            group = store if node.is_root else store.get_child_store(node.path)
            node.to_dataset(inherit=False).dump_to_store(group)
    content = buffer.getbuffer()
    return b"".join([content, _TRAILER_FORMAT % zlib.crc32(content)])


def verify_checksum(path: Path) -> None:
    """Raise InputError if the file's content does not match its CRC-32 trailer.

    A file with no trailer passes: an earlier galviz wrote it, or another program rewrote it.
    """
    with wrap_read_errors(path), path.open("rb") as file:
        content_size = file.seek(max(path.stat().st_size - _TRAILER_SIZE, 0))
        if not (trailer := _TRAILER_PATTERN.fullmatch(file.read())):
            return
        checksum = 0
        file.seek(0)
        for offset in range(0, content_size, _BLOCK_SIZE):
            checksum = zlib.crc32(file.read(min(_BLOCK_SIZE, content_size - offset)), checksum)
    if checksum != int(trailer[1], 16):
        raise InputError(
            f"{path.name} cannot be read: its CRC-32 is {checksum:08x}, expected "
            f"{trailer[1].decode()}. It was corrupted after it was saved; use another copy."
        )


def save_netcdf(
    data: xr.Dataset | xr.DataTree, path: str | os.PathLike[str], inputs: Iterable[object] = ()
) -> None:
    with write_atomically(path, inputs) as temporary_path:
        # Built in memory, so that a full disk is a plain OSError and not a crash inside HDF5.
        temporary_path.write_bytes(serialize_netcdf(data))
