"""A seeded random sample of whole forests, read one partition at a time."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from galviz.core.errors import InputError
from galviz.trees.data.columns import POSITION_COLUMNS, VELOCITY_COLUMNS, Column
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import FloatArray, IntArray, NumericArray, concatenate_ranges

_EAGER_COLUMNS = (*POSITION_COLUMNS, *VELOCITY_COLUMNS, "is_central")


def sample_forests(
    read_partitions: Callable[[], Iterator[Forest]],
    max_halos: int,
    seed: int,
    eager_columns: Sequence[str] = _EAGER_COLUMNS,
) -> Forest:
    """Return the forests with the lowest random ranks, up to ``max_halos`` halos in all.

    A rank depends only on ``forest_id`` and ``seed``, so every forest is equally likely, however
    the set is partitioned. Other columns than the core and ``eager_columns`` load lazily.
    """
    parts, threshold, total_count = list[Forest](), 1.0, 0
    for forest in read_partitions():
        total_count += len(forest)
        units = {name: forest.get_unit(name) for name in forest.fields}
        names = map(forest.resolve_name, eager_columns)
        parts.append(_select_below(forest.with_columns(names), threshold, seed))
        if sum(map(len, parts)) > max_halos:
            threshold = _find_threshold(parts, max_halos, seed)
            parts = [_select_below(part, threshold, seed) for part in parts]
    if not sum(map(len, parts)):
        raise InputError(
            f"The first forest that was drawn from {parts[0].name} has more than `max_halos` = "
            f"{max_halos:,} halos. Increase it, or change `sample_seed`.",
            parameters=["max_halos", "sample_seed"],
        )
    data = concatenate_forests([part for part in parts if len(part)]).data
    if threshold < 1:
        note = (
            f"The set has {total_count:,} halos, so this is a random sample of {threshold:.1%} of "
            f"its forests, with {data.sizes['halo']:,} halos (max_halos = {max_halos:,}, "
            f"sample_seed = {seed}). Neighbors in the other forests are absent."
        )
        data.attrs["volume_fraction"] = threshold * data.attrs.get("volume_fraction", 1)
        data.attrs["notes"] = json.dumps([note, *json.loads(data.attrs.get("notes", "[]"))])
    uids = data["uid"].values

    def load_column(name: str) -> NumericArray:
        selected = (_select_below(forest, threshold, seed) for forest in read_partitions())
        columns = [(forest["uid"], forest[name]) for forest in selected]
        read_uids, values = map(np.concatenate, zip(*columns, strict=True))
        return np.asarray(values[pd.Index(read_uids).get_indexer(uids)])

    deferred = {n: Column(partial(load_column, n), u) for n, u in units.items() if n not in data}
    return Forest(data, deferred)


def concatenate_forests(forests: Sequence[Forest]) -> Forest:
    """Join forests that have the same loaded columns, and sort their trees as a reader does."""
    data = xr.concat([forest.data for forest in forests], "halo")
    data.attrs["mass_includes_stars"] = int(any(forest.mass_includes_stars for forest in forests))
    lengths = np.array([len(forest) for forest in forests])
    descendant = data["descendant"].values
    roots = np.flatnonzero(descendant < 0)
    offset = (
        descendant + np.repeat(np.cumsum(lengths) - lengths, lengths) - np.arange(len(descendant))
    )
    uid, mass, forest_id = (data[name].values[roots] for name in ("uid", "mass", "forest_id"))
    roots = roots[np.lexsort((uid, -mass, forest_id))]
    rows = concatenate_ranges(roots, data["subtree_size"].values[roots])
    links = np.where(descendant[rows] < 0, -1, np.arange(len(rows)) + offset[rows])
    return Forest(data.isel(halo=rows).assign(descendant=("halo", links)))


def _compute_ranks(forest_ids: IntArray, seed: int) -> FloatArray:
    """Return a uniform sample in [0, 1) for each id."""
    keys = forest_ids.astype(np.uint64) + pd.util.hash_array(np.array([seed + 1]))
    return np.asarray((pd.util.hash_array(keys) >> np.uint64(11)) / 2.0**53)


def _select_below(forest: Forest, threshold: float, seed: int) -> Forest:
    return forest.select_trees(
        np.flatnonzero(_compute_ranks(forest["forest_id"], seed) < threshold)
    )


def _find_threshold(parts: Sequence[Forest], max_halos: int, seed: int) -> float:
    """Return the rank of the first forest that would raise the halo count above ``max_halos``."""
    ranks = np.concatenate([_compute_ranks(part["forest_id"][part.roots], seed) for part in parts])
    sizes = np.concatenate([part["subtree_size"][part.roots] for part in parts])
    order = np.argsort(ranks)
    return float(ranks[order[np.searchsorted(np.cumsum(sizes[order]), max_halos, side="right")]])
