"""The galaxies of one snapshot of a catalog, as batches of draws."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from galviz.core.errors import InputError
from galviz.trees.data.columns import POSITION_COLUMNS
from galviz.trees.data.topology import BoolArray, FloatArray
from galviz.trees.properties import STELLAR_MASS, Property
from galviz.trees.sampling.catalog import find_nearest_redshift
from galviz.trees.statistics.catalog_reader import SFR, CatalogReader

REDSHIFT_TOLERANCE = 1e-6  # relative to 1 + z, so that float32 and float64 are one snapshot
_MAX_SNAPSHOT_COUNT = 20_000
_MAX_SPARSE_SNAPSHOT_COUNT, _MIN_HALOS_PER_SNAPSHOT = 20, 3


@dataclass(frozen=True)
class GalaxyBatch:
    """Some halos of one snapshot. A column that the catalog lacks is NaN."""

    halo_mass: FloatArray
    positions: FloatArray  # (axis, halo)
    is_central: FloatArray  # 1 or 0
    is_extrapolated: BoolArray
    stellar_mass: FloatArray  # (draw, halo), with 0 for a starless halo
    sfr: FloatArray  # (draw, halo)


def find_snapshot(catalog: CatalogReader, redshift: float | None) -> float:
    """Return the redshift of the snapshot nearest to ``redshift``, or of the latest for None."""
    snapshots, row_count = np.empty(0), 0
    for batch in catalog.iter_batches(["redshift"]):
        snapshots = np.union1d(snapshots, pd.unique(batch["redshift"]))
        row_count += len(batch["redshift"])
        if len(snapshots) > _MAX_SNAPSHOT_COUNT:
            break
    max_count = max(row_count / _MIN_HALOS_PER_SNAPSHOT, _MAX_SPARSE_SNAPSHOT_COUNT)
    if len(snapshots) > min(max_count, _MAX_SNAPSHOT_COUNT):
        raise InputError(
            f"{catalog.name} has {len(snapshots):,} different redshifts in {row_count:,} rows. "
            "Expected snapshots, not a light cone. Select one slice and give its rows one redshift."
        )
    if not len(snapshots):
        raise InputError(f"{catalog.name} has no rows.")
    if redshift is None:
        return float(snapshots[0])
    return find_nearest_redshift(catalog.name, snapshots, redshift)


def has_property(catalog: CatalogReader, quantity: Property) -> bool:
    """Return whether ``catalog`` has the values of ``quantity``, or their predicted logarithm."""
    return quantity.name in catalog or quantity.columns["mean"] in catalog


def has_distributions(catalog: CatalogReader) -> bool:
    """Return whether ``catalog`` has a mean and a σ of stellar mass, and no sampled value."""
    return STELLAR_MASS.name not in catalog and STELLAR_MASS.columns["sigma"] in catalog


def iter_galaxies(
    catalog: CatalogReader, redshift: float, draw_count: int, seed: int
) -> Iterator[GalaxyBatch]:
    """Yield the halos of the snapshot at ``redshift``, with ``draw_count`` draws of each."""
    if not has_property(catalog, STELLAR_MASS):
        catalog.header.require_column([STELLAR_MASS.name])
    names = ["redshift", "mass", "is_central", "outside_training", *POSITION_COLUMNS]
    for quantity in (STELLAR_MASS, SFR):
        names += [quantity.name] if quantity.name in catalog else quantity.columns.values()
    names += ["uid"] if has_distributions(catalog) else []
    row_count = 0
    for batch in catalog.iter_batches([name for name in names if name in catalog]):
        rows = np.flatnonzero(
            abs((1 + batch["redshift"]) / (1 + redshift) - 1) < REDSHIFT_TOLERANCE
        )
        columns = {name: values[rows] for name, values in batch.items()}
        ids, missing = columns.get("uid", row_count + rows), np.full(len(rows), np.nan)
        row_count += len(batch["redshift"])
        if not len(rows):
            continue
        stellar_mass, sfr = (
            np.array([_draw_values(columns, item, ids, (seed, n)) for n in range(draw_count)])
            for item in (STELLAR_MASS, SFR)
        )
        yield GalaxyBatch(
            halo_mass=columns.get("mass", missing),
            positions=np.array([columns.get(axis, missing) for axis in POSITION_COLUMNS]),
            is_central=columns.get("is_central", missing),
            is_extrapolated=columns.get("outside_training", missing) == 1,
            stellar_mass=stellar_mass,
            sfr=sfr,
        )


def _draw_values(
    columns: Mapping[str, np.ndarray], quantity: Property, ids: np.ndarray, seeds: tuple[int, int]
) -> FloatArray:
    """Return the catalog's values, or else one draw from each halo's predicted distribution."""
    if quantity.name in columns:
        return columns[quantity.name]
    mean, sigma, probability = (columns.get(name) for name in quantity.columns.values())
    if mean is None:
        return np.full(len(ids), np.nan)
    if sigma is not None:
        mean = mean + sigma * ndtri(_hash_to_uniform(ids, (*seeds, quantity.name, "value")))
    if probability is None:
        return 10**mean
    is_absent = _hash_to_uniform(ids, (*seeds, quantity.name, "presence")) > probability
    return np.where(is_absent, 0, 10**mean)


def _hash_to_uniform(ids: np.ndarray, stream: tuple[object, ...]) -> FloatArray:
    """Return a number in (0, 1) for each id, which depends on no other row."""
    salt = pd.util.hash_array(np.array([repr(stream)], object))
    bits = pd.util.hash_array(pd.util.hash_array(ids) + salt)
    return np.asarray(((bits >> np.uint64(12)) + 0.5) / 2.0**52)
