"""TreeFrog forests: ``run.foreststats.hdf5``, and ``run.hdf5.N`` with a group for each snapshot."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from galviz.core.errors import InputError
from galviz.trees.data.columns import Column
from galviz.trees.data.topology import FloatArray
from galviz.trees.data.units import (
    KILOPARSEC_METERS,
    SOLAR_MASS_KG,
    format_length_unit,
    format_mass_unit,
)
from galviz.trees.readers import hdf5
from galviz.trees.readers.catalog import (
    Catalog,
    FileFormat,
    ReaderConfig,
    check_halo_count,
    list_matching_files,
)

_FILE_NAME_PATTERN = r"(?P<prefix>.*)(?:\.foreststats\.hdf5|\.hdf5\.\d+)"
_PER_FOREST_DATASETS = ("NHalosPerForestInSnap", "ForestOffsetPerSnap")
_POSITION_LABEL_PATTERN = "^[XYZ]c"
_LABELS_BY_ROLE = {
    "desc_uid": ("Descendant", "Head"),
    "first_progenitor_id": ("Progenitor", "Tail"),
    "mass": ("Mass_tot", "Mass_200crit", "Mass_200mean", "Mass_BN98", "Mass_FOF"),
}


@dataclass(frozen=True)
class _SnapshotGroup(hdf5.GroupPart):
    """The HDF5 group that holds the halos of one snapshot in one file."""

    snapshot: int
    scale_factor: float


def find_files(path: Path) -> list[Path]:
    """Return the data files of the set, given any of them or the ``foreststats`` file."""
    match = re.fullmatch(_FILE_NAME_PATTERN, path.name)
    if not match or not (
        hdf5.has_entries(path, "ForestInfo") or hdf5.has_entries(path, "ForestInfoInFile")
    ):
        return []
    if files := list_matching_files(path, rf"{re.escape(match['prefix'])}\.hdf5\.\d+"):
        return files
    raise InputError(f"{path.name} has no data file {match['prefix']}.hdf5.0 in its directory.")


def read_catalog(name: str, files: list[Path], config: ReaderConfig) -> Catalog:
    """Read all snapshots, converting physical positions to comoving units per h."""
    groups = [group for path in files for group in _list_snapshot_groups(path)]

    halo_counts = [group.row_count for group in groups]
    check_halo_count(name, sum(halo_counts))
    simulation = hdf5.read_numeric_attrs(files[0], "Header/Simulation")
    largest_group = max(groups, key=lambda group: group.row_count)
    with hdf5.open_file(largest_group.path) as file:
        attributes = file["Header/Units"].attrs
        # Comoving output is also per h, in both length and mass.
        is_comoving = bool(float(attributes.get("Comoving_or_Physical", 0)))
        hubble_power = -1 if is_comoving else 0
        meters = float(attributes["Length_unit_to_kpc"]) * KILOPARSEC_METERS
        kilograms = float(attributes["Mass_unit_to_solarmass"]) * SOLAR_MASS_KG
        velocity = float(attributes["Velocity_unit_to_kms"])
        units = {
            _POSITION_LABEL_PATTERN: format_length_unit(meters, -1),
            "^M(ass)?_|^Mvir": format_mass_unit(kilograms, hubble_power),
            "^R(_|max|vir)": format_length_unit(meters, hubble_power),
            "^V([XYZ]c|max)|sigV": f"{velocity:g} km/s".removeprefix("1 "),
        }
        datasets = {
            label: dataset
            for label, dataset in file[largest_group.group].items()
            if label not in _PER_FOREST_DATASETS
        }
        columns = hdf5.build_array_columns(
            datasets, "ID", partial(hdf5.read_dataset, groups, "ID"), units
        )
    load_scale_factors = partial(np.repeat, [group.scale_factor for group in groups], halo_counts)
    columns["scale_factor"] = Column(load_scale_factors)
    columns["snapshot"] = Column(partial(np.repeat, [g.snapshot for g in groups], halo_counts))

    def load_comoving(physical: Column) -> FloatArray:
        return np.asarray(physical.load() * simulation["h_val"] / load_scale_factors())

    if not is_comoving:  # Period, the box size, is comoving and per h in either case
        columns |= {
            label: Column(partial(load_comoving, column), column.unit)
            for label, column in columns.items()
            if re.match(_POSITION_LABEL_PATTERN, label)
        }
    roles = {
        role: label
        for role, labels in _LABELS_BY_ROLE.items()
        if (label := next(filter(columns.__contains__, labels), None))
    }
    catalog = Catalog(
        name,
        columns,
        roles,
        hubble=simulation["h_val"],
        omega_matter=simulation.get("Omega_m", 0),
        box_size=simulation.get("Period", 0),
        has_star_particles=True,
    )
    statistics_path = files[0].with_name(
        re.sub(_FILE_NAME_PATTERN, r"\1.foreststats.hdf5", files[0].name)
    )
    if statistics_path.is_file():
        header = hdf5.read_numeric_attrs(statistics_path, "Header")
        catalog.note_missing_files(header.get("NFiles", 0), len(files))
    return catalog


def _list_snapshot_groups(path: Path) -> list[_SnapshotGroup]:
    """Return the groups of a file that hold halos."""
    with hdf5.open_file(path) as file:
        return [
            _SnapshotGroup(
                path, name, len(group["ID"]), int(match[1]), float(group.attrs["scalefactor"])
            )
            for name, group in file.items()
            if (match := re.fullmatch(r"Snap_(\d+)", name)) and len(group.get("ID", ()))
        ]


FORMAT = FileFormat(find_files, read_catalog)
