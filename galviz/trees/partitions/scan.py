"""The first pass over a set: each partition is read once, stored, and summarized."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from galviz.trees.data.columns import POSITION_COLUMNS
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import FloatArray, IntArray
from galviz.trees.partitions.ids import write_ids
from galviz.trees.partitions.store import Store
from galviz.trees.readers.assembly import check_box_size
from galviz.trees.readers.catalog import check_halo_count
from galviz.trees.readers.coordinates import (
    ROUNDED_REDSHIFTS_NOTE,
    compute_merged_redshifts,
    tabulate_redshifts,
)
from galviz.trees.readers.masses import check_largest_halo
from galviz.trees.readers.partitions import Partition
from galviz.trees.readers.source import PartitionNotes, TreeSource
from galviz.trees.simulation import SimulationSummary
from galviz.trees.trained_model import TrainedModel

_X_SAMPLE_COUNT = 64  # in each partition
_X_BIN_COUNT = 4096


@dataclass(frozen=True)
class PartitionScan:
    """What the job needs to know about one partition. Each field has a JSON type."""

    halo_count: int
    summary: dict[str, Any]
    notes: dict[str, Any]
    times: dict[str, list[float]]
    """The columns of ``tabulate_redshifts``."""
    max_mass: float
    mass_definition: str
    position_bounds: list[list[float]]
    """(axis, 2): the minimum and maximum, or NaN."""
    position_unit: str
    kpc_per_position_unit: float | None
    box_size: float | None
    x_samples: list[float]
    """Evenly spaced quantiles."""
    has_source_ids: bool
    merges_forests: bool


def scan_partition(
    store: Store,
    source: TreeSource,
    model: TrainedModel,
    partitions: Sequence[Partition],
    index: int,
) -> dict[str, Any] | None:
    """Store a partition's columns and ids. Return its ``PartitionScan``, or None if it is empty."""
    tree_index = store.map_array("index", 0) if store.get_path("index", 0).exists() else None
    if not (result := source.read_partition(partitions[index], tree_index)):
        write_ids(store, index, len(partitions), None, None)
        return None
    forest, notes, links = result
    model.validate_forest(forest)
    forest = forest.with_columns(model.required_columns)
    write_ids(store, index, len(partitions), forest, links)
    store.write_forest(index, forest)
    has_axes = all(axis in forest for axis in POSITION_COLUMNS)
    axes = [forest[axis] if has_axes else np.array([np.nan]) for axis in POSITION_COLUMNS]
    x = np.sort(axes[0][np.isfinite(axes[0])])
    scan = PartitionScan(
        halo_count=len(forest),
        summary=asdict(SimulationSummary.from_forest(forest)),
        notes=asdict(notes),
        times={str(name): values.tolist() for name, values in _tabulate_times(forest)[0].items()},
        max_mass=float(forest["mass"].max()),
        mass_definition=forest.mass_definition,
        position_bounds=[[float(f.reduce(values)) for f in (np.fmin, np.fmax)] for values in axes],
        position_unit=forest.get_unit(POSITION_COLUMNS[0]) if has_axes else "",
        kpc_per_position_unit=forest.kpc_per_position_unit,
        box_size=forest.box_size,
        x_samples=x[np.linspace(0, len(x) - 1, min(len(x), _X_SAMPLE_COUNT), dtype=int)].tolist(),
        has_source_ids=links is not None,
        merges_forests=bool(links and links.merged_forests is not None),
    )
    return asdict(scan)


def _tabulate_times(forest: Forest) -> tuple[pd.DataFrame, IntArray]:
    snapshot = forest["snapshot"] if "snapshot" in forest.data else None
    return tabulate_redshifts(forest["redshift"], snapshot, forest["descendant"])


class SetScan:
    """The scans of all partitions, combined and validated as reading the whole set would."""

    def __init__(self, source: TreeSource, results: Sequence[dict[str, Any] | None]) -> None:
        scans = {index: PartitionScan(**fields) for index, fields in enumerate(results) if fields}
        parts = list(scans.values())
        check_halo_count(source.name, min(len(parts), 1))
        check_largest_halo(source.name, max(part.max_mass for part in parts))
        self.halo_counts = np.array([fields["halo_count"] if fields else 0 for fields in results])
        self.has_source_ids = any(part.has_source_ids for part in parts)
        self.merges_forests = any(part.merges_forests for part in parts)
        # Only a partition without stars infers "bound_total" where the others infer "bound".
        self.mass_definition = min(part.mass_definition for part in parts)
        self.box_size, self.kpc_per_position_unit = (
            parts[0].box_size,
            parts[0].kpc_per_position_unit,
        )

        bounds = np.array([part.position_bounds for part in parts])
        extents = np.fmax.reduce(bounds[..., 1]) - np.fmin.reduce(bounds[..., 0])
        self.extents: list[float] = extents.tolist()
        for extent in self.extents if source.config.box_size else ():
            check_box_size(source.name, extent, parts[0].position_unit, source.config.box_size)
        x_samples = np.concatenate([part.x_samples for part in parts])
        self.x_edges: FloatArray = np.quantile(
            x_samples if len(x_samples) else [0], np.linspace(0, 1, _X_BIN_COUNT + 1)
        )

        times = pd.concat({index: pd.DataFrame(scan.times) for index, scan in scans.items()})
        times["merged"] = compute_merged_redshifts(times)
        changed = times[times["merged"] != times["redshift"]]
        self._merged_redshifts = {
            index: times.loc[index, "merged"].to_numpy() for index in changed.index.unique(0)
        }
        snapshot_counts = times.groupby("merged")["count"].sum()
        self.snapshot_counts: IntArray = snapshot_counts.to_numpy()
        self.summary = SimulationSummary.from_partitions(
            [SimulationSummary(**part.summary) for part in parts], snapshot_counts.index.tolist()
        )
        notes = [PartitionNotes(**part.notes) for part in parts]
        if len(changed):
            notes.append(PartitionNotes([], {ROUNDED_REDSHIFTS_NOTE: int(changed["count"].sum())}))
        self.notes = PartitionNotes.format_totals(notes)

    def read_forest(self, store: Store, index: int) -> Forest | None:
        """Return a stored partition with the redshifts and the mass definition of the set."""
        if not self.halo_counts[index]:
            return None
        forest = store.read_forest(index)
        forest.data.attrs["mass_definition"] = self.mass_definition
        if index in self._merged_redshifts:
            rows = _tabulate_times(forest)[1]
            forest.data["redshift"].values = self._merged_redshifts[index][rows]
        return forest
