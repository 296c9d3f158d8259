"""Detecting the kind of a file from its content, so that an output replaces only its own kind."""

import os
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from galviz.core.errors import InputError
from galviz.io.input_files import HDF5_MAGIC, read_first_bytes, wrap_read_errors


class FileKind(StrEnum):
    """The kinds that ``detect_file_kind`` distinguishes. Each value is shown in messages."""

    CSV = "CSV table"
    ECSV = "ECSV table"
    FITS = "FITS table"
    PARQUET = "Parquet table"
    REPORT = "report"
    RUN = "run"
    FOREST = "forest"
    SWEEP = "sweep"
    OTHER_HDF5 = "HDF5"
    UNKNOWN = "unknown format"


@dataclass(frozen=True)
class Hdf5Layout:
    """A caller's kind of HDF5 file, identified by a root attribute or dataset named ``marker``."""

    marker: str


type OutputKind = FileKind | Hdf5Layout

_SIGNATURES = {
    rb"PAR1": FileKind.PARQUET,
    rb"SIMPLE  =.{151}NAXIS   = +0 ": FileKind.FITS,
    rb"# %ECSV": FileKind.ECSV,
    rb"(?i)<!DOCTYPE html": FileKind.REPORT,
}
_TABLE_SUFFIXES = {".parquet": FileKind.PARQUET, ".fits": FileKind.FITS, ".ecsv": FileKind.ECSV}
_UNSUPPORTED_TABLE_SUFFIXES = (
    ".xlsx", ".xls", ".ods", ".h5", ".hdf5", ".nc", ".json", ".html", ".gz", ".zip", ".vot", ".xml",
    ".tbl", ".mrt", ".feather", ".arrow",
)  # fmt: skip
_STORED_KINDS = {"forest": FileKind.FOREST, "sweep": FileKind.SWEEP}
"""By the attribute ``galviz_kind``. Any other value is a kind of run."""


def get_table_kind(destination: str | os.PathLike[str]) -> FileKind:
    """Return the table format that the suffix of ``destination`` selects; the default is CSV."""
    suffix = Path(destination).suffix.lower()
    if suffix in _UNSUPPORTED_TABLE_SUFFIXES:
        raise InputError(
            f"A table cannot be written as {suffix}. Use the suffix .csv, .ecsv, .fits or .parquet."
        )
    return _TABLE_SUFFIXES.get(suffix, FileKind.CSV)


def detect_file_kind(path: Path) -> FileKind:
    first_bytes = read_first_bytes(path)
    if first_bytes.startswith(HDF5_MAGIC):
        return _detect_hdf5_kind(path)
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, first_bytes):
            return kind
    resembles_csv = path.suffix.lower() == ".csv" or re.match(rb"\w+,", first_bytes)
    return FileKind.CSV if resembles_csv and b"\0" not in first_bytes else FileKind.UNKNOWN


def _detect_hdf5_kind(path: Path) -> FileKind:
    import h5py

    with wrap_read_errors(path), h5py.File(path) as file:
        stored = file.attrs.get("galviz_kind", "")
    name = stored.decode() if isinstance(stored, bytes) else str(stored)
    return _STORED_KINDS.get(name, FileKind.RUN) if name else FileKind.OTHER_HDF5


def check_replaceable(path: Path, expected: OutputKind) -> None:
    """Raise InputError unless the existing file ``path`` is empty or of the ``expected`` kind."""
    if not path.stat().st_size or (actual := detect_file_kind(path)) == expected:
        return
    if isinstance(expected, Hdf5Layout) and actual is FileKind.OTHER_HDF5:
        import h5py

        with wrap_read_errors(path), h5py.File(path) as file:
            if expected.marker in file.attrs or expected.marker in file:
                return
    raise InputError(
        f"{path} holds another kind of file ({actual}), which galviz does not replace. "
        "Choose another path, or delete this file first."
    )
