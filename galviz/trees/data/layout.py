"""The plot layout of a tree: one lane per branch, without crossing edges."""

import math

import numpy as np
import xarray as xr

from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import (
    IntArray,
    compute_branch_indices,
    find_kept_descendants,
    find_next_true,
    sum_over_subtrees,
)

MAX_VISIBLE_HALOS = 2500


def build_tree_view(forest: Forest, tree: int, selected_halo: int | None = None) -> xr.Dataset:
    """Return a tree laid out for drawing, with the ids, masses and times of the drawn halos."""
    layout = compute_layout(forest, tree, selected_halo=selected_halo)
    halos = layout["position"].values
    for name in ("uid", "mass", "stellar_mass", "redshift", "snapshot"):
        if name in forest:
            layout[name] = ("halo", forest[name][halos])
    if "redshift" in forest:
        layout["cosmic_time"] = ("halo", forest.compute_cosmic_time(halos), {"units": "Gyr"})
    return layout


def compute_layout(
    forest: Forest, tree: int, max_halos: int = MAX_VISIBLE_HALOS, selected_halo: int | None = None
) -> xr.Dataset:
    """Return the visible halos of a tree: index (``position``), ``lane`` and descendant ``link``.

    Beyond ``max_halos`` the least massive branches are pruned, except that of ``selected_halo``.
    """
    halos = forest.get_subtree_slice(forest.roots[tree])
    subtree_size = forest["subtree_size"][halos]
    descendant = np.maximum(forest["descendant"][halos] - halos.start, -1)
    branch = compute_branch_indices(subtree_size)
    branch_starts = np.flatnonzero(np.diff(branch, prepend=-1))
    branch_lengths = np.bincount(branch)
    # Subtree mass decreases away from the root, so pruning by it keeps the tree connected.
    subtree_mass = sum_over_subtrees(forest["mass"][halos], subtree_size)[branch_starts]
    if selected_halo is not None:
        subtree_mass[
            (branch_starts <= selected_halo - halos.start)
            & (selected_halo - halos.start < branch_starts + subtree_size[branch_starts])
        ] = np.inf
    mass_order = np.argsort(-subtree_mass, kind="stable")
    is_branch_visible = np.isinf(subtree_mass)
    is_branch_visible[
        mass_order[
            : max(1, np.searchsorted(np.cumsum(branch_lengths[mass_order]), max_halos, "right"))
        ]
    ] = True
    is_visible = is_branch_visible[branch]
    if is_visible.sum() > max_halos:  # subsample a single branch that exceeds the limit
        is_sampled = np.arange(len(subtree_size)) % math.ceil(is_visible.sum() / max_halos) == 0
        is_sampled[branch_starts] = is_sampled[(selected_halo or halos.start) - halos.start] = True
        is_sampled[descendant[branch_starts[is_branch_visible][1:]]] = True
        is_visible &= is_sampled

    lane = np.zeros(len(branch_starts), int)
    lane[is_branch_visible] = _assign_lanes(
        branch[descendant[branch_starts[is_branch_visible]].clip(0)]
    )
    descendant = find_kept_descendants(descendant, is_visible)[is_visible]
    return xr.Dataset(
        {
            "position": ("halo", halos.start + np.flatnonzero(is_visible)),
            "lane": ("halo", lane[branch[is_visible]]),
            "link": ("halo", np.where(descendant < 0, -1, np.cumsum(is_visible)[descendant] - 1)),
        },
        attrs={
            "hidden_halos": int((~is_visible).sum()),
            "hidden_branches": int((~is_branch_visible).sum()),
        },
    )


def _assign_lanes(parent_branches: IntArray) -> IntArray:
    """Put the main branch in lane 0, and each merging subtree on the side with fewer lanes.

    ``joins`` gives the branch that each branch merges into, in depth-first order.
    """
    lanes, lane_counts, side = np.zeros(len(parent_branches), int), {1: 0, -1: 0}, 1
    for index in range(1, len(parent_branches)):
        if parent_branches[index] == 0:
            side = min(lane_counts, key=lane_counts.__getitem__)
        lane_counts[side] += 1
        lanes[index] = side * lane_counts[side]
    return lanes


def find_lineage(forest: Forest, halo: int) -> IntArray:
    """Return the indices from the root to ``halo``, and then along its main branch."""
    subtree_size = forest["subtree_size"]
    root = forest.roots[forest.get_tree_index(halo)]
    preceding = np.arange(root, halo)
    leaf = halo + find_next_true(subtree_size[forest.get_subtree_slice(halo)] == 1)[0]
    return np.concatenate(
        [preceding[preceding + subtree_size[preceding] > halo], np.arange(halo, leaf + 1)]
    )
