"""Binary LHaloTree, as the Millennium simulation stores it and SAGE reads it.

A file holds int32 counts of trees and halos, the length of each tree, and one record per halo.
Units and cosmology come from a Gadget ``.param`` or SAGE ``.par`` file in the same directory.
"""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from galviz.core.errors import InputError, format_list
from galviz.io.input_files import read_first_bytes, wrap_read_errors
from galviz.trees.data.columns import Column
from galviz.trees.data.topology import FloatArray, IntArray, NumericArray
from galviz.trees.data.units import compute_redshift, format_length_unit, format_mass_unit
from galviz.trees.readers import hdf5
from galviz.trees.readers.catalog import (
    Catalog,
    FileFormat,
    ReaderConfig,
    check_halo_count,
    list_matching_files,
)
from galviz.trees.readers.columns import find_unit
from galviz.trees.readers.partitions import Partition, split_tree_files
from galviz.trees.readers.text import read_start_text

_RECORD_DTYPE = np.dtype(
    [(label, "<i4") for label in ("Descendant", "FirstProgenitor", "NextProgenitor")]
    + [(label, "<i4") for label in ("FirstHaloInFOFgroup", "NextHaloInFOFgroup", "Len")]
    + [(label, "<f4") for label in ("M_Mean200", "Mvir", "M_TopHat", "x", "y", "z")]
    + [(label, "<f4") for label in ("vx", "vy", "vz", "VelDisp", "Vmax", "Jx", "Jy", "Jz")]
    + [("MostBoundID", "<i8"), ("SnapNum", "<i4"), ("FileNr", "<i4"), ("SubhaloIndex", "<i4")]
    + [("SubHalfMass", "<f4")]
)
_POINTERS = {
    "desc_uid": "Descendant",
    "first_progenitor_id": "FirstProgenitor",
    "host_id": "FirstHaloInFOFgroup",
}
_GADGET_KEYS = {"Hubble_h": "HubbleParam", "Omega": "Omega0"}  # by SAGE's key
_NUMERIC_KEYS = (
    "HubbleParam", "Omega0", "BoxSize", "PartMass", "ComovingIntegrationOn", "UnitMass_in_g",
    "UnitLength_in_cm", "UnitVelocity_in_cm_per_s",
)  # fmt: skip

type ParameterFiles = Mapping[Path, Mapping[str, str]]


class _TreeRange(NamedTuple):
    """Consecutive trees of one file."""

    lengths: IntArray
    first_row: int
    byte_offset: int


def find_files(path: Path) -> list[Path]:
    # The high byte of the tree count is 0, which it is in neither text nor HDF5.
    if not path.suffix[1:].isdigit() or read_first_bytes(path, 4)[3:] != b"\0":
        return []
    files = list_matching_files(path, rf"{re.escape(path.stem)}\.\d+")
    return [file for file in files if file.suffix != ".gz"]


def read_catalog(name: str, files: list[Path], config: ReaderConfig) -> Catalog:
    partition = config.partition or Partition(files, 0)
    ranges = {path: _locate_trees(path, partition) for path in partition.files}
    check_halo_count(name, sum(int(trees.lengths.sum()) for trees in ranges.values()))
    parameter_files = _read_parameter_files(files[0])
    parameters = _merge_parameters(parameter_files)
    units = _get_units(parameters)
    columns = {
        label: Column(partial(_read_field, ranges, label), find_unit(label, units))
        for label in _RECORD_DTYPE.names or ()
    }
    columns |= _build_id_columns(name, ranges, columns)
    if paths := _find_scale_factor_files(files[0], parameter_files):
        columns["redshift"] = Column(partial(_read_redshifts, name, paths, columns["SnapNum"]))
    catalog = Catalog(
        name,
        columns,
        {"mass": "Mvir"},
        hubble=parameters.get("HubbleParam", 0),
        omega_matter=parameters.get("Omega0", 0),
        box_size=parameters.get("BoxSize", 0),
        invented_ids=True,
        mass_definition="virial",
    )
    if "mass" not in config.column_labels:
        _fill_satellite_masses(catalog, parameters.get("PartMass", 0))
    if missing_count := int(files[-1].suffix[1:]) + 1 - len(files):
        catalog.missing_file_count = missing_count
        catalog.notes.append(f"Files missing before {files[-1].name}: {missing_count:,}.")
    return catalog


def split_set(name: str, files: list[Path], partition_size: int) -> list[Partition]:
    """Return groups of files and ranges of trees."""
    return split_tree_files(files, partition_size, _read_tree_lengths)


def _locate_trees(path: Path, partition: Partition) -> _TreeRange:
    lengths = _read_tree_lengths(path)
    first_row = int(lengths[: partition.start].sum())
    byte_offset = 8 + 4 * len(lengths) + _RECORD_DTYPE.itemsize * first_row
    return _TreeRange(lengths[partition.range], first_row, byte_offset)


def _read_tree_lengths(path: Path) -> IntArray:
    """Return the halo count of each tree, after validating the file size."""
    with wrap_read_errors(path):
        tree_count, halo_count = np.frombuffer(read_first_bytes(path, 8).ljust(8), "<u4").tolist()
        expected_size = 8 + 4 * tree_count + _RECORD_DTYPE.itemsize * halo_count
        if (size := path.stat().st_size) != expected_size:
            raise InputError(
                f"{path.name} has {size:,} bytes, but binary LHaloTree with {tree_count:,} trees "
                f"and {halo_count:,} halos has {expected_size:,}. The file is truncated, or its "
                f"records are not the standard {_RECORD_DTYPE.itemsize} bytes."
            )
        lengths = np.fromfile(path, "<u4", tree_count, offset=8).astype(np.int64)
    if lengths.sum() != halo_count:
        raise InputError(
            f"{path.name}: the tree lengths sum to {lengths.sum():,}, but the header's halo count "
            f"is {halo_count:,}."
        )
    return lengths


def _read_field(ranges: Mapping[Path, _TreeRange], label: str) -> NumericArray:
    parts = []
    for path, trees in ranges.items():
        if row_count := int(trees.lengths.sum()):
            with wrap_read_errors(path):
                records = np.memmap(path, _RECORD_DTYPE, "r", trees.byte_offset, row_count)
                parts.append(np.array(records[label], _RECORD_DTYPE[label].kind + "8"))
    return np.concatenate(parts)


def _build_id_columns(
    name: str, ranges: Mapping[Path, _TreeRange], columns: Mapping[str, Column]
) -> dict[str, Column]:
    """Derive ids from the file's suffix and the row, since ``FileNr`` may repeat or be -1."""
    uid = np.concatenate(
        [
            (int(path.suffix[1:]) << 32) + trees.first_row + np.arange(trees.lengths.sum())
            for path, trees in ranges.items()
        ]
    )
    lengths = np.concatenate([trees.lengths for trees in ranges.values()])
    pointers = {role: columns[label] for role, label in _POINTERS.items()}
    row_columns = hdf5.build_tree_columns(name, lengths, np.cumsum(lengths) - lengths, pointers)

    def load_ids(row_column: Column) -> IntArray:
        rows = row_column.load()
        return np.where(rows < 0, -1, uid[rows])

    return {role: Column(partial(load_ids, column)) for role, column in row_columns.items()}


def _read_parameter_files(tree_path: Path) -> ParameterFiles:
    """Parse the parameter files beside a tree file, except SAGE's for another ``TreeName``."""
    parsed = {}
    for path in list_matching_files(tree_path, r"[^.].*\.par(am)?"):
        pairs = re.findall(r"(?m)^[ \t]*(\w+)[ \t]+([^\s%;#]+)", read_start_text(path))
        values = {_GADGET_KEYS.get(key, key): value for key, value in pairs}
        if values.get("TreeName", tree_path.stem) == tree_path.stem:
            parsed[path] = values
    return parsed


def _merge_parameters(parameter_files: ParameterFiles) -> dict[str, float]:
    """Return the numeric parameters of all files, or raise if two files disagree."""
    merged = {}
    for key in _NUMERIC_KEYS:
        values = {}
        for path, parameters in parameter_files.items():
            if key in parameters:
                with wrap_read_errors(path):
                    values[path.name] = merged[key] = float(parameters[key])
        if values and not np.allclose(list(values.values()), merged[key], rtol=1e-3):
            conflicts = format_list(f"{value:g} in {file}" for file, value in values.items())
            raise InputError(
                f"The parameter files disagree on {key}: {conflicts}. Keep only this simulation's "
                "in the directory of the trees."
            )
    return merged


def _get_units(parameters: Mapping[str, float]) -> hdf5.UnitPatterns:
    hubble_power = -1 if parameters.get("ComovingIntegrationOn", 1) else 0
    units = {}
    if grams := parameters.get("UnitMass_in_g"):
        units["^(M_|Mvir|SubHalfMass)"] = format_mass_unit(grams / 1e3, hubble_power)
    if centimeters := parameters.get("UnitLength_in_cm"):
        units["^[xyz]$"] = format_length_unit(centimeters / 1e2, hubble_power)
    if velocity := parameters.get("UnitVelocity_in_cm_per_s"):
        units["^[vV]"] = f"{velocity / 1e5:g} km/s".removeprefix("1 ")
    return units


def _find_scale_factor_files(tree_path: Path, parameter_files: ParameterFiles) -> list[Path]:
    """Return SAGE's ``FileWithSnapList`` if it is beside the trees, or else every ``.a_list``."""
    names = (Path(values.get("FileWithSnapList", "")).name for values in parameter_files.values())
    pattern = "|".join(map(re.escape, names))
    return list_matching_files(tree_path, pattern) or list_matching_files(
        tree_path, r"[^.].*\.a_list"
    )


def _read_redshifts(name: str, paths: list[Path], snapshot: Column) -> FloatArray:
    scale_factors = set()
    for path in paths:
        with wrap_read_errors(path):
            scale_factors.add(
                tuple(map(float, re.sub("[#%].*", "", read_start_text(path)).split()))
            )
    if len(scale_factors) > 1:
        raise InputError(
            f"{name} has several lists of scale factors "
            f"({format_list(path.name for path in paths)}). Keep only this simulation's, or set "
            "`redshifts`.",
            parameters=["redshifts"],
        )
    redshifts = dict(enumerate(compute_redshift(np.array(scale_factors.pop()))))
    return hdf5.build_redshift_column(paths[0].name, snapshot, redshifts).load()


def _fill_satellite_masses(catalog: Catalog, particle_mass: float) -> None:
    """Use ``Len`` × ``particle_mass`` where ``Mvir`` is not positive, as for satellites."""
    virial_mass, particle_count = (catalog.columns[label].load() for label in ("Mvir", "Len"))
    is_missing = (virial_mass <= 0) & (particle_count > 0)
    if not particle_mass:
        catalog.note_count(
            is_missing, "Halos with no Mvir, whose mass needs PartMass in a .par file"
        )
    elif is_missing.any():
        mass = np.where(is_missing, particle_count * particle_mass, virial_mass)
        catalog.columns["mass"] = Column(mass.copy, catalog.columns["Mvir"].unit)
        catalog.roles["mass"] = "mass"
        catalog.note_count(is_missing, "Halos with no Mvir, whose mass is Len × PartMass")


FORMAT = FileFormat(find_files, read_catalog, split=split_set)
