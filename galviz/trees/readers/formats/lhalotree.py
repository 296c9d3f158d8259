"""LHaloTree HDF5 from Illustris and IllustrisTNG: a group for each tree, or one tree or branch."""

from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from galviz.core.errors import InputError
from galviz.trees.data.columns import Column
from galviz.trees.data.topology import IntArray, NumericArray
from galviz.trees.readers import hdf5
from galviz.trees.readers.catalog import (
    Catalog,
    FileFormat,
    ReaderConfig,
    check_halo_count,
    list_numbered_files,
)
from galviz.trees.readers.partitions import Partition, split_tree_files

_UNITS = hdf5.build_subfind_units("1e10 Msun/h", "kpc/h")
_POINTERS = {
    "desc_uid": "Descendant",
    "first_progenitor_id": "FirstProgenitor",
    "host_id": "FirstHaloInFOFGroup",
}
_EAGER_DATASETS = (*_POINTERS.values(), "SnapNum", "SubhaloNumber", "SubhaloMassType")
_COORDINATE_DATASETS = ("SubhaloPos", "SubhaloVel")


def find_files(path: Path) -> list[Path]:
    if hdf5.has_entries(path, "Header/TreeNHalos"):
        return list_numbered_files(path)
    return [path] if hdf5.has_entries(path, "Descendant", "SnapNum", "SubhaloNumber") else []


def read_catalog(name: str, files: list[Path], config: ReaderConfig) -> Catalog:
    """Read a set of files with one group per tree, or a single cutout."""
    if not hdf5.has_entries(files[0], "Header/TreeNHalos"):
        return _read_cutout(name, files)
    partition = config.partition or Partition(files, 0)
    lengths_by_file = {
        path: lengths
        for path in partition.files
        if len(lengths := _read_tree_lengths(path)[partition.range])
    }
    _check_same_redshifts(list(lengths_by_file))
    check_halo_count(name, sum(int(counts.sum()) for counts in lengths_by_file.values()))
    lengths = np.concatenate(list(lengths_by_file.values()))

    read_datasets = partial(_read_datasets, lengths_by_file, partition.start)

    def load_dataset(dataset: str) -> NumericArray:
        return (loaded if dataset in loaded else read_datasets([dataset]))[dataset]

    eager_datasets = _EAGER_DATASETS + (_COORDINATE_DATASETS if config.preloads_coordinates else ())
    with hdf5.open_file(next(iter(lengths_by_file))) as file:
        loaded = read_datasets([dataset for dataset in eager_datasets if dataset in file["Tree0"]])
        columns = hdf5.build_array_columns(file["Tree0"], "Descendant", load_dataset, _UNITS)
        redshifts = dict(enumerate(file["Header/Redshifts"][()]))
    columns["redshift"] = hdf5.build_redshift_column(name, columns["SnapNum"], redshifts)
    catalog = _build_catalog(name, columns, lengths, partition.first_halo)
    header = hdf5.read_numeric_attrs(files[0], "Header")
    catalog.note_missing_files(header.get("NumberOfOutputFiles", 0), len(files))
    return catalog


def split_set(name: str, files: list[Path], partition_size: int) -> list[Partition]:
    """Return groups of files and ranges of trees, or [] for a cutout."""
    if not hdf5.has_entries(files[0], "Header/TreeNHalos"):
        return []
    _check_same_redshifts([path for path in files if len(_read_tree_lengths(path))])
    return split_tree_files(files, partition_size, _read_tree_lengths)


def _check_same_redshifts(files: list[Path]) -> None:
    """Reject files of several simulations, whose snapshot numbers mean different redshifts."""
    redshifts = {}
    for path in files:
        with hdf5.open_file(path) as file:
            redshifts[path] = file["Header/Redshifts"][()]
    for pair in pairwise(files):
        first, second = (redshifts[path] for path in pair)
        if first.shape != second.shape or not np.allclose(first, second, equal_nan=True):
            raise InputError(
                f"{pair[0].name} and {pair[1].name} differ in Header/Redshifts. Keep the files of "
                "one simulation in a directory."
            )


def _read_tree_lengths(path: Path) -> IntArray:
    with hdf5.open_file(path) as file:
        return np.asarray(file["Header/TreeNHalos"], np.int64)


def _build_catalog(
    name: str, columns: dict[str, Column], lengths: IntArray, first_uid: int = 0
) -> Catalog:
    pointers = {role: columns[label] for role, label in _POINTERS.items() if label in columns}
    tree_ids = first_uid + np.cumsum(lengths) - lengths
    columns |= hdf5.build_tree_columns(name, lengths, tree_ids, pointers, first_uid)
    return Catalog(name, columns, invented_ids=True, has_star_particles=True)


def _read_cutout(name: str, files: list[Path]) -> Catalog:
    """Read a tree or a main branch from the web API. A branch's links index the full tree."""
    columns = hdf5.build_group_columns(name, files, "/", "Descendant", _UNITS)
    snapshot = columns["SnapNum"].load()
    if (np.diff(snapshot) < 0).all():
        columns["Descendant"] = Column(partial(np.arange, -1, len(snapshot) - 1))
        columns.pop("FirstProgenitor", None)
        columns.pop("FirstHaloInFOFGroup", None)
    return _build_catalog(name, columns, np.array([len(snapshot)]))


def _read_datasets(
    lengths_by_file: dict[Path, IntArray], first_tree: int, datasets: list[str]
) -> dict[str, NumericArray]:
    """Read datasets of every tree with h5py's low-level API, which has less overhead."""
    from h5py import h5d, h5g, h5s, h5t

    lengths = np.concatenate(list(lengths_by_file.values()))
    with hdf5.open_file(next(iter(lengths_by_file))) as file:
        first_datasets = {name: file["Tree0"][name] for name in datasets}
        arrays = {
            n: np.empty((lengths.sum(), *d.shape[1:]), d.dtype) for n, d in first_datasets.items()
        }
    targets = [(name.encode(), array, h5t.py_create(array.dtype)) for name, array in arrays.items()]
    create_dataspace, start = cache(h5s.create_simple), 0
    for path in lengths_by_file:
        with hdf5.open_file(path) as file:
            file_id = file.id
            for tree_index, length in enumerate(lengths_by_file[path].tolist(), first_tree):
                group = h5g.open(file_id, b"Tree%d" % tree_index)
                for name, array, hdf5_type in targets:
                    part = array[start : start + length]
                    # With a memory dataspace, HDF5 raises if the dataset has another size.
                    h5d.open(group, name).read(
                        create_dataspace(part.shape), h5s.ALL, part, hdf5_type
                    )
                start += length
    return arrays


FORMAT = FileFormat(find_files, read_catalog, split=split_set)
