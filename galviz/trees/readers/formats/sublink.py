"""SubLink trees from Illustris and IllustrisTNG: HDF5 files, or the dict from ``loadTree``."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from galviz.core.errors import InputError
from galviz.trees.data.columns import Column
from galviz.trees.data.topology import BoolArray
from galviz.trees.readers import hdf5
from galviz.trees.readers.catalog import (
    Catalog,
    FileFormat,
    ObjectFormat,
    ReaderConfig,
    list_numbered_files,
    parse_file_number,
)
from galviz.trees.readers.partitions import FileRange, Partition, split_files, split_rows

_ID_DATASETS = ("SubhaloID", "DescendantID")
_UNITS = {r"^SubhaloVel_\d": "km/s"}


def find_files(path: Path) -> list[Path]:
    return list_numbered_files(path) if hdf5.has_entries(path, *_ID_DATASETS, "SnapNum") else []


def read_catalog(name: str, files: list[Path], config: ReaderConfig) -> Catalog:
    part = config.partition or Partition(files, 0)
    columns = hdf5.build_group_columns(name, part.files, "/", "SubhaloID", _UNITS, part.range)
    catalog = _build_catalog(name, columns)
    if len(files) > 1:  # files are numbered from 0
        catalog.note_missing_files(parse_file_number(files[-1]) + 1, len(files))
    return catalog


def split_set(name: str, files: list[Path], partition_size: int) -> list[Partition]:
    """Return groups of files and ranges of rows. SubLink stores each tree depth-first."""
    row_counts = hdf5.count_rows(files, "/", "SubhaloID")

    def split_file(path: Path) -> Iterable[FileRange]:
        with hdf5.open_file(path) as file:

            def flag_roots(rows: slice) -> BoolArray:
                return np.asarray(file["DescendantID"][rows] == -1)

            return split_rows(row_counts[path], partition_size, flag_roots)

    return split_files(row_counts, partition_size, split_file)


def is_sublink_dict(source: object) -> bool:
    return isinstance(source, Mapping) and all(name in source for name in _ID_DATASETS)


def read_arrays(source: Mapping[str, ArrayLike], config: ReaderConfig) -> Catalog:
    arrays = {name: np.array(values) for name, values in source.items()}
    return _build_catalog(
        "The tree", hdf5.build_array_columns(arrays, "SubhaloID", arrays.__getitem__, _UNITS)
    )


def _build_catalog(name: str, columns: dict[str, Column]) -> Catalog:
    if "DescendantID" not in columns:
        raise InputError(f"{name}: DescendantID and SubhaloID differ in length.")
    # The column named Mass counts only the particles that SubLink tracks.
    return Catalog(name, columns, {"mass": "SubhaloMass"}, has_star_particles=True)


FORMAT = FileFormat(find_files, read_catalog, has_independent_files=True, split=split_set)
DICT_FORMAT = ObjectFormat(is_sublink_dict, read_arrays)
