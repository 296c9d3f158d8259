"""The identifiers, links and attributes of predictions and mock catalogs."""

import hashlib
import os
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import xarray as xr

from galviz.core.errors import CatalogWarning, InputError, format_list
from galviz.trees.data.columns import POSITION_COLUMNS, VELOCITY_COLUMNS
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import BoolArray, FloatArray, find_kept_descendants

_SNAPSHOT_TOLERANCE = 0.05  # in ln a
_IDENTIFIERS = ("uid", "snapshot", "catalog_id", "mass", "redshift")
_SIMULATION_ATTRIBUTES = (
    "box_size",
    "hubble",
    "omega_matter",
    "invented_ids",
    "synthetic",
    "volume_fraction",
    "missing_files",
)
OPTIONAL_COLUMNS = (*POSITION_COLUMNS, *VELOCITY_COLUMNS, "is_central")
"""The columns beyond a forest's core ones that a catalog copies, if the forest has them."""
_HALO_COLUMNS = (
    "uid", "desc_uid", "forest_id", "snapshot", "catalog_id", "redshift", "mass",
    *OPTIONAL_COLUMNS, "host_id",
)  # fmt: skip


def copy_identifiers(source: Forest | xr.Dataset) -> dict[str, np.ndarray]:
    """Return copies of the columns that identify each halo, so that a user may edit them."""
    return {name: np.array(source[name]) for name in _IDENTIFIERS if name in source}


def find_nearest_redshift(source_name: str, redshifts: FloatArray, requested: float) -> float:
    """Return the element of ``redshifts`` nearest to ``requested``, within the tolerance."""
    snapshots = np.unique(redshifts)
    distances = abs(np.log1p(snapshots) - np.log1p(requested))
    if not distances.min() <= _SNAPSHOT_TOLERANCE:
        nearest = [f"{z:.3g}" for z in np.sort(snapshots[np.argsort(distances)[:2]])]
        raise InputError(
            f"{source_name} has no snapshot near z = {requested:g}. The nearest are at "
            f"{format_list(nearest)}."
        )
    return float(snapshots[distances.argmin()])


def check_seed(seed: int) -> None:
    """Raise InputError unless ``seed`` is a valid seed of a mock catalog."""
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
        raise InputError(
            f"`seed` must be an integer from 0 to 2**63 - 1, got {seed!r:.40}.", parameters=["seed"]
        )


def convert_redshifts(redshifts: Sequence[float]) -> list[float]:
    """Return the user's ``redshifts``, which may be one number or an array, as a valid list."""
    values = np.ravel(redshifts).tolist()
    if not all(isinstance(redshift, Real) and float(redshift) > -1 for redshift in values):
        raise InputError(f"`redshifts` must be numbers above -1, got {values!r:.60}.")
    return [float(redshift) for redshift in values]


def find_snapshots(
    source_name: str, snapshots: Sequence[float], redshifts: Sequence[float]
) -> list[float]:
    """Return the element of ``snapshots`` that is nearest to each of the user's ``redshifts``."""
    return [
        find_nearest_redshift(source_name, np.array(snapshots), redshift)
        for redshift in convert_redshifts(redshifts)
    ]


def hash_weights(weights: xr.Dataset) -> str:
    """Return a short digest of the values of all variables."""
    digest = hashlib.sha256()
    for name in sorted(map(str, weights)):
        digest.update(np.ascontiguousarray(weights[name], np.float64).data)
    return digest.hexdigest()[:12]


def build_attributes(
    forest: Forest,
    training_name: str,
    property_units: Mapping[str, str],
    weights: xr.Dataset,
    caveats: Sequence[str],
) -> dict[str, float | str]:
    """Return the metadata of a catalog: the simulation, the model and the version of galviz."""
    attrs, x_axis = forest.data.attrs, POSITION_COLUMNS[0]
    descriptions = {
        "mass_definition": forest.mass_definition,
        "position_unit": forest.get_unit(x_axis) if x_axis in forest else "",
        "log_units": ", ".join(f"{name}: {unit}" for name, unit in property_units.items() if unit),
        "model": f"{training_name} {hash_weights(weights)}",
        "galviz_version": version("galviz"),
        "caveats": "\n".join(caveats),
    }
    numbers = {name: float(attrs[name]) for name in _SIMULATION_ATTRIBUTES if attrs.get(name)}
    return {**numbers, **{name: text for name, text in descriptions.items() if text}}


def build_catalog(
    forest: Forest, galaxies: xr.Dataset, is_selected: BoolArray | None = None
) -> xr.Dataset:
    """Add the halos' ids, links and coordinates to the selected galaxies, by default to all.

    Links skip unselected halos. The result has the attributes of ``galaxies``.
    """
    is_selected = np.ones(len(forest), bool) if is_selected is None else is_selected
    descendants = find_kept_descendants(forest["descendant"], is_selected)
    halos = forest.with_columns(OPTIONAL_COLUMNS).data
    halos["desc_uid"] = ("halo", np.where(descendants < 0, -1, forest["uid"][descendants]))
    if "is_central" in halos:
        halos["is_central"] = ("halo", halos["is_central"].values > 0)
    # The copies let a user edit the catalog without changing the forest.
    columns = {name: halos.variables[name].copy() for name in _HALO_COLUMNS if name in halos}
    columns |= {str(name): galaxies.variables[name] for name in galaxies if name not in columns}
    catalog = xr.Dataset(columns, attrs=galaxies.attrs)
    return catalog if is_selected.all() else catalog.isel(halo=is_selected)


def warn_of_caveats(caveats: Sequence[str]) -> None:
    """Issue a ``CatalogWarning`` at the user's call for each caveat."""
    package_directory = f"{Path(__file__).parents[2]}{os.sep}"
    for caveat in caveats:
        warnings.warn(caveat, CatalogWarning, skip_file_prefixes=(package_directory,))
