"""Concatenating Parquet parts into one table of any format, with one part in memory at a time."""

import io
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import pandas as pd
import pyarrow.parquet as pq

from galviz.io.atomic_write import write_atomically
from galviz.io.file_kinds import FileKind, get_table_kind
from galviz.io.tables.writers import get_parquet_options, write_table

_FITS_BLOCK_BYTES = 2880


def concatenate_parts(parts: Sequence[Path], destination: Path, inputs: Iterable[object]) -> None:
    """Write the rows of ``parts``, which have the same columns and metadata."""
    kind = get_table_kind(destination)
    parts = [part for part in parts if pq.read_metadata(part).num_rows] or parts[:1]
    # A killed job then leaves its partial output with the parts, and deletes it when it resumes.
    with (
        write_atomically(destination, inputs, kind, work_directory=parts[0].parent) as path,
        path.open("wb") as file,
    ):
        if kind is FileKind.PARQUET:
            schema = pq.read_schema(parts[0])
            with pq.ParquetWriter(file, schema, **get_parquet_options(schema)) as writer:
                for part in parts:
                    writer.write_table(pq.read_table(part, schema=schema))
        elif kind is FileKind.FITS:
            _concatenate_fits(parts, file)
        else:
            frames = map(pd.read_parquet, parts)
            for index, text in enumerate(_convert_frames(frames, parts[0], destination.suffix)):
                while index and text.readline().startswith(b"#"):
                    pass  # skips the comments, and then the line of headings
                shutil.copyfileobj(text, file)


def _convert_frames(
    frames: Iterable[pd.DataFrame], sibling_path: Path, suffix: str
) -> Iterator[BinaryIO]:
    """Yield each frame as a complete file of the format that ``suffix`` selects."""
    with TemporaryDirectory(dir=sibling_path.parent) as directory:
        path = Path(directory, f"part{suffix}")
        for frame in frames:
            metadata = dict(frame.attrs)
            write_table(
                frame, path, units=metadata.pop("units", None), metadata=metadata, sync=False
            )
            yield io.BytesIO(path.read_bytes())
            path.unlink()


def _concatenate_fits(parts: Sequence[Path], file: BinaryIO) -> None:
    """Rows have a fixed width, so each part is converted after a row with the longest texts."""
    from astropy.io import fits

    template = pd.read_parquet(parts[0]).head(1).copy()
    for name in template.select_dtypes(exclude=["number", "bool"]):
        texts = (
            text for part in parts for text in pd.read_parquet(part, columns=[name])[name].unique()
        )
        template[name] = max(texts, key=len)
    frames = (pd.concat([template, pd.read_parquet(part)]) for part in parts)
    for index, content in enumerate(_convert_frames(frames, parts[0], ".fits")):
        primary_header, header = fits.Header.fromfile(content), fits.Header.fromfile(content)
        data = content.read(header["NAXIS1"] * header["NAXIS2"])[header["NAXIS1"] :]
        if index == 0:
            header["NAXIS2"] = sum(pq.read_metadata(part).num_rows for part in parts)
            file.write((primary_header.tostring() + header.tostring()).encode())
        file.write(data)
    file.write(bytes(-file.tell() % _FITS_BLOCK_BYTES))
