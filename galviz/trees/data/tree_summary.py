"""The table of trees: their masses, sizes and formation times."""

import numpy as np
import pandas as pd
import xarray as xr

from galviz.trees.data.topology import (
    find_merging_halos,
    find_next_true,
)

_MAJOR_MERGER_RATIO = 1 / 3


def summarize_trees(halos: xr.Dataset) -> pd.DataFrame:
    """Return one row per tree. Times are redshifts, or snapshots if there are no redshifts."""
    columns = {name: column.values for name, column in halos.items()}
    mass, descendant, subtree_size = columns["mass"], columns["descendant"], columns["subtree_size"]
    roots = np.flatnonzero(descendant < 0)
    time_name = "redshift" if "redshift" in columns else "snapshot"
    time = columns[time_name].astype(float)
    halo_index = np.arange(len(descendant))
    tree_index = np.repeat(np.arange(len(roots)), subtree_size[roots])
    is_on_main_branch = halo_index <= find_next_true(subtree_size == 1)[roots][tree_index]

    # Half mass: the earliest halo of the main branch with half the final mass or more.
    half_mass_index = np.maximum.reduceat(
        np.where(is_on_main_branch & (mass >= mass[roots][tree_index] / 2), halo_index, 0), roots
    )
    merging_halos = find_merging_halos(descendant)
    remnants = descendant[merging_halos]
    is_major = (
        is_on_main_branch[remnants]
        & (mass[merging_halos] > 0)
        & (mass[merging_halos] >= _MAJOR_MERGER_RATIO * mass[remnants + 1])
    )
    last_major_index = np.full(len(roots), len(descendant))
    np.minimum.at(last_major_index, tree_index[remnants[is_major]], remnants[is_major])
    return pd.DataFrame(
        {
            "uid": columns["uid"][roots],
            "mass": mass[roots],
            "stellar_mass": columns["stellar_mass"][roots] if "stellar_mass" in columns else np.nan,
            "halos": subtree_size[roots],
            "mergers": np.bincount(tree_index[merging_halos], minlength=len(roots)),
            f"half_mass_{time_name}": time[half_mass_index],
            f"last_major_merger_{time_name}": np.append(time, np.nan)[last_major_index],
        }
    ).rename_axis("tree")
