"""The volume and the periodicity of a forest's simulation box."""

import math
from collections.abc import Sequence

import numpy as np

from galviz.trees.data.columns import POSITION_COLUMNS
from galviz.trees.data.forest import Forest


def compute_box_volume(forest: Forest) -> float | None:
    """Return the volume in comoving Mpc³, or None if it is unknown or the set is incomplete."""
    if forest.data.attrs.get("missing_files"):
        return None
    kpc_per_unit = forest.kpc_per_position_unit if forest.has_positions else None
    return (
        (forest.box_size * kpc_per_unit / 1000) ** 3 if kpc_per_unit and forest.box_size else None
    )


def infer_box_size(forest: Forest) -> float:
    """Return the side of the periodic box in the unit of the positions, or inf if there is none.

    Without a ``box_size``, the box is periodic if some halos cross it in a single time step.
    """
    if forest.box_size:
        return forest.box_size
    extents = [forest.compute_range(axis) for axis in POSITION_COLUMNS]
    return choose_box_size(extents, *count_crossings(forest, extents))


def count_crossings(forest: Forest, extents: Sequence[float]) -> tuple[list[int], int]:
    """Return the number of links that span most of each axis's extent, and that of all links."""
    progenitors = np.flatnonzero(forest["descendant"] >= 0)
    descendants = forest["descendant"][progenitors]
    return [
        int((abs(forest[axis][progenitors] - forest[axis][descendants]) > 0.8 * extent).sum())
        for axis, extent in zip(POSITION_COLUMNS, extents, strict=True)
    ], len(progenitors)


def choose_box_size(
    extents: Sequence[float], crossing_counts: Sequence[int], link_count: int
) -> float:
    """Return the largest extent if the result of ``count_crossings`` shows a periodic box."""
    # With few halos, ordinary displacements span the whole extent, so crossings must be rare.
    is_periodic = any(0 < count < 0.1 * link_count for count in crossing_counts)
    return max(extents) if is_periodic else math.inf
