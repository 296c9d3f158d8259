"""consistent-trees text: ``tree_*.dat`` with complete trees, and ``hlist_*.list`` by snapshot."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from galviz.core.errors import InputError, format_list
from galviz.io.input_files import wrap_read_errors
from galviz.trees.data.columns import Column
from galviz.trees.data.topology import IntArray
from galviz.trees.readers.catalog import (
    ROOTS,
    STATED_TREES,
    UNCOUNTED_FILES,
    Catalog,
    FileFormat,
    ReaderConfig,
    list_matching_files,
)
from galviz.trees.readers.partitions import FileRange, Partition, list_split_points, split_files
from galviz.trees.readers.text import (
    TextFiles,
    estimate_size,
    open_bytes,
    parse_header_value,
    read_start_text,
)

_TREE_FILE_PATTERN, _HLIST_PATTERN = r"tree_\d+_\d+_\d+\.dat", r"hlist_[\d.]+\.list"
_LOCATION_COLUMNS = {"TreeRootID": float, "FileID": float, "Offset": float, "Filename": "category"}
_LOCATION_SIZE_COLUMNS = {"Num_Halos": float, "Num_Bytes": float}  # absent before 2020
_MASS_LABEL_PATTERN = r"(?i)(sam_)?m(vir|\d+[bcm]?)(_all)?(_column_\d+)?|sm|gas|bh_mass"
_FOREST_COLUMNS = {"TreeRootID": np.int64, "ForestID": np.int64}
_INDEX_CHUNK_ROWS = 100_000


def find_tree_files(path: Path) -> list[Path]:
    """Return the set of a tree file, of ``locations.dat`` or of ``forests.list``."""
    name = path.name.removesuffix(".gz")
    if name in ("locations.dat", "forests.list"):
        return _list_location_files(path)
    has_header = re.match(r"(?i)(ï»¿)?\s*#\s*scale\(0\)\s", read_start_text(path))
    if not has_header or re.fullmatch(_HLIST_PATTERN, name):
        return []
    return (
        list_matching_files(path, _TREE_FILE_PATTERN)
        if re.fullmatch(_TREE_FILE_PATTERN, name)
        else [path]
    )


def find_hlist_files(path: Path) -> list[Path]:
    return (
        list_matching_files(path, _HLIST_PATTERN)
        if re.fullmatch(rf"{_HLIST_PATTERN}(\.gz)?", path.name)
        else []
    )


def read_trees(name: str, files: list[Path], config: ReaderConfig) -> Catalog:
    """Read ``tree_*.dat`` files, with the forests of ``forests.list`` if it exists."""
    partition = config.partition or Partition(files, 0)
    text_files = TextFiles(name, partition.files, _find_byte_range(partition), files[0])
    catalog = _build_catalog(text_files, config)
    catalog.counts[ROOTS] = int((catalog.columns[catalog.roles["desc_uid"]].load() == -1).sum())
    for header in text_files.headers if partition.start == 0 else ():
        count = re.search(r"(?m)^\s*(\d+)\s*$", header)
        catalog.counts.update({STATED_TREES: int(count[1])} if count else {UNCOUNTED_FILES: 1})
    forests = config.index if config.partition else read_forest_list(files)
    if forests is not None:
        uid = catalog.columns[catalog.roles["uid"]]
        catalog.columns["ForestID"] = Column(partial(_load_forest_ids, forests, uid))
        catalog.roles["forest_id"] = "ForestID"
    return catalog


def split_set(name: str, files: list[Path], partition_size: int) -> list[Partition]:
    """Return groups of files, and ranges of bytes that ``_find_byte_range`` aligns with trees."""
    byte_counts, halo_counts = {}, {}
    for path in files:
        byte_counts[path], halo_counts[path] = estimate_size(path)

    def split_file(path: Path) -> Iterator[FileRange]:
        points = list_split_points(
            byte_counts[path], partition_size * byte_counts[path] / halo_counts[path]
        )
        for start, stop in zip([0, *points], [*points, None], strict=True):
            yield start, stop, halo_counts[path] // (len(points) + 1)

    return split_files(halo_counts, partition_size, split_file)


def _find_byte_range(partition: Partition) -> slice:
    """Move each end of a partition's range forward to the next ``#tree`` line."""
    path, offsets = partition.files[0], []
    with wrap_read_errors(path), open_bytes(path) as file:
        for offset in (partition.start, partition.stop):
            if offset:
                file.seek(offset - 1)
                file.readline()
                while (line := file.readline()) and not line.lstrip().startswith(b"#tree"):
                    pass
            offsets.append(offset and file.tell() - len(line))
    return slice(*offsets)


def read_hlists(name: str, files: list[Path], config: ReaderConfig) -> Catalog:
    """Read ``hlist_*.list`` files, or raise if a descendant's snapshot is missing."""
    text_files = TextFiles(name, files)
    scale_factors, descendant_scale_factors = (
        np.unique(values) for values in text_files.load_columns(text_files.labels[:3:2]).values()
    )
    missing = [
        a
        for a in descendant_scale_factors
        if 0 < a < scale_factors[-1] and not np.isclose(scale_factors, a, 0, 2e-5).any()
    ]
    if missing:
        raise InputError(
            f"The set of {name} has no file for the scale factors {format_list(missing)}, where "
            "its halos have descendants. Add the missing files."
        )
    return _build_catalog(text_files, config)


def find_primary_mass(labels: Sequence[str]) -> dict[str, str]:
    """Return the role of the primary mass, if ``labels`` show which of the masses it is.

    It is column 10 of the standard layout, and elsewhere the one that ``sam_M*`` is named after.
    """
    keys = [label.casefold() for label in labels]
    if len(keys) > 10 and keys[8] == "phantom" and keys[10].startswith("m"):
        return {"mass": labels[10]}
    primary_labels = [label for label in labels if f"sam_{label.casefold()}" in keys]
    return {"mass": primary_labels[0]} if primary_labels else {}


def _build_catalog(text_files: TextFiles, config: ReaderConfig) -> Catalog:
    header, primary_mass = text_files.header, find_primary_mass(text_files.labels)
    units = {label: _parse_unit(header, label) for label in text_files.labels}
    units |= {label: units[label] or "Msun/h" for label in primary_mass.values()}
    catalog = text_files.read_catalog(config, primary_mass, units.get, {})
    is_in_box_unit = units.get(catalog.roles.get("position_x", "")) in (None, "Mpc/h")
    return replace(
        catalog,
        hubble=parse_header_value(header, "h0"),
        omega_matter=parse_header_value(header, "Omega_M"),
        box_size=parse_header_value(header, "box size") if is_in_box_unit else 0,
        has_star_particles=catalog.roles.get("stellar_mass") == "SM",
    )


def _parse_unit(header: str, label: str) -> str | None:
    """Find the unit in a line such as ``#X/Y/Z: Halo position (Mpc/h comoving).``"""
    pattern = rf"(?im)^#(?:\w+/)*{re.escape(label)}(?:/\w+)*:.*?\(((?:Msun|[kM]pc|km/s)[^ )]*)"
    if match := re.search(pattern, header):
        return match[1]
    return "Msun/h" if re.fullmatch(_MASS_LABEL_PATTERN, label) else None


def _read_index_file(path: Path, *layouts: Mapping[str, Any]) -> Iterator[pd.DataFrame]:
    """Read ``locations.dat`` or ``forests.list`` in chunks."""
    dtypes = dict(enumerate(layouts[0].values()))
    with (
        wrap_read_errors(path),
        pd.read_csv(
            path, sep=r"\s+", comment="#", header=None, dtype=dtypes, chunksize=_INDEX_CHUNK_ROWS
        ) as chunks,
    ):
        for rows in chunks:
            columns = next((each for each in layouts if len(each) == rows.shape[1]), layouts[0])
            if rows.shape[1] != len(columns) or rows.isna().any(axis=None):
                raise InputError(
                    f"Each row of {path.name} must hold {format_list(columns)}. Copy it again."
                )
            yield rows.set_axis(list(columns), axis=1)


def _list_location_files(path: Path) -> list[Path]:
    """Return the files that ``locations.dat`` lists, or raise if one is missing."""
    layouts = _LOCATION_COLUMNS, _LOCATION_COLUMNS | _LOCATION_SIZE_COLUMNS
    names = {
        name
        for index_path in list_matching_files(path, r"locations\.dat")
        for rows in _read_index_file(index_path, *layouts)
        for name in rows["Filename"].unique()
    }
    listed = {name for name in names if "/" not in name}
    others = (name for name in listed if not re.fullmatch(_TREE_FILE_PATTERN, name))
    files = list_matching_files(path, "|".join([_TREE_FILE_PATTERN, *map(re.escape, others)]))
    if missing := listed - {file.name.removesuffix(".gz") for file in files}:
        raise InputError(
            f"locations.dat lists {format_list(sorted(missing))}, which its directory lacks. Add "
            "them, or move locations.dat away to open the rest."
        )
    return list(dict.fromkeys([*files, *(path.parent / name for name in sorted(names - listed))]))


def read_forest_list(files: list[Path]) -> IntArray | None:
    """Return the sorted root ids of ``forests.list`` and their forest ids, as (2, tree)."""
    for path in list_matching_files(files[0], r"forests\.list"):
        pairs = np.concatenate(
            [rows.to_numpy() for rows in _read_index_file(path, _FOREST_COLUMNS)]
        )
        roots, forest_ids = table = pairs.T.take(np.argsort(pairs[:, 0]), axis=1)
        if len(duplicates := roots[1:][(np.diff(roots) == 0) & (np.diff(forest_ids) != 0)]):
            raise InputError(
                f"{path.name} puts tree {duplicates[0]} in two forests. Copy it again."
            )
        return np.asarray(table)
    return None


def _load_forest_ids(forests: IntArray, uid: Column) -> IntArray:
    """Look up roots in ``forests``. An unlisted root uses its own id as forest id."""
    (roots, forest_ids), ids = forests, uid.load()
    rows = np.searchsorted(roots, ids).clip(max=len(roots) - 1)
    return np.where(roots[rows] == ids, forest_ids[rows], ids)


TREE_FORMAT = FileFormat(
    find_tree_files,
    read_trees,
    has_independent_files=True,
    split=split_set,
    read_index=read_forest_list,
)
HLIST_FORMAT = FileFormat(find_hlist_files, read_hlists)
