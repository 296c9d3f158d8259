"""The intermediate files through which the tasks of a job exchange arrays."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xarray as xr

from galviz.io.atomic_write import write_atomically
from galviz.io.input_files import wrap_read_errors
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import IntArray, NumericArray, sort_by_group

_OFFSET_BYTES = 8


@dataclass(frozen=True)
class Store:
    """Files named by a kind and the index of the task that wrote them. Each write is atomic."""

    directory: Path

    def get_path(self, kind: str, index: int) -> Path:
        return self.directory / f"{kind}-{index}"

    @contextmanager
    def _create_file(self, kind: str, index: int) -> Iterator[BinaryIO]:
        """Skip the wait for the disk. A reader detects a file that a machine's crash truncated."""
        with (
            write_atomically(self.get_path(kind, index), sync=False) as path,
            path.open("wb") as file,
        ):
            yield file

    def delete_files(self, kind: str) -> None:
        for path in self.directory.glob(f"{kind}-*"):
            path.unlink()

    def write_array(self, kind: str, index: int, array: NumericArray) -> None:
        with self._create_file(kind, index) as file:
            np.save(file, array)

    def map_array(self, kind: str, index: int) -> NumericArray:
        """Map an array into memory, so that only the rows that are used are read.

        The map is copy-on-write, since numba would compile again for a read-only array.
        """
        with wrap_read_errors(path := self.get_path(kind, index)):
            return np.asarray(np.load(path, mmap_mode="c"))

    def write_buckets(
        self, kind: str, index: int, rows: NumericArray, bucket: IntArray, bucket_count: int
    ) -> None:
        """Write the byte offset of each bucket, and then ``rows`` in the order of ``bucket``."""
        order, offsets = sort_by_group(bucket, bucket_count)
        with self._create_file(kind, index) as file:
            file.write((offsets * rows.itemsize + _OFFSET_BYTES * len(offsets)).astype("<i8"))
            file.write(rows.take(order).view(np.uint8))

    def read_buckets(
        self, kind: str, file_count: int, bucket: int, dtype: np.dtype[Any]
    ) -> list[NumericArray]:
        """Return one bucket's rows from each file of ``write_buckets``."""
        parts = []
        for index in range(file_count):
            with wrap_read_errors(path := self.get_path(kind, index)), path.open("rb") as file:
                file.seek(_OFFSET_BYTES * bucket)
                start, stop = np.frombuffer(file.read(2 * _OFFSET_BYTES), "<i8").tolist()
                file.seek(start)
                row_count = (stop - start) // dtype.itemsize
                parts.append(np.frombuffer(file.read(stop - start), dtype, row_count))
        return parts

    def write_forest(self, index: int, forest: Forest) -> None:
        """Write the loaded columns with their units, and the attributes."""
        columns: dict[str, Any] = {str(name): forest[str(name)] for name in forest.data}
        description = {
            "attrs": forest.data.attrs,
            "columns": {name: forest.data[name].attrs for name in columns},
        }
        text = json.dumps(description, default=np.generic.item)
        with self._create_file("forest", index) as file:
            for array in (np.array(text), *columns.values()):
                np.save(file, array)

    def read_forest(self, index: int) -> Forest:
        with wrap_read_errors(path := self.get_path("forest", index)), path.open("rb") as file:
            description = json.loads(np.load(file).item())
            variables = {
                name: ("halo", np.load(file), attrs)
                for name, attrs in description["columns"].items()
            }
        return Forest(xr.Dataset(variables, attrs=description["attrs"]))


def concatenate_records(parts: list[NumericArray]) -> NumericArray:
    """Concatenate records of one dtype as bytes. NumPy would copy them field by field."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
