"""Tree algorithms on arrays, without recursion: depth-first order, subtrees and branches.

In depth-first order with the main progenitor first, a halo's subtree is the slice that starts at
its index, and its main branch is a prefix of that slice.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type IntArray = NDArray[np.int64]
type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]
type NumericArray = NDArray[Any]
"""An integer or floating-point column."""


def sort_depth_first(
    descendant: IntArray, mass: FloatArray, uid: IntArray, group: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the row indices in depth-first order, and the subtree sizes in that order.

    Roots are sorted by ``group``, and siblings by descending ``mass`` and then ``uid``, so the
    result does not depend on the row order. ``descendant`` must be acyclic.
    """
    halo_count = len(descendant)
    parent = np.where(descendant < 0, halo_count, descendant).astype(np.int32)  # a virtual root
    siblings = np.flatnonzero(np.bincount(parent, minlength=halo_count + 1)[parent] > 1)
    rank = np.where(parent[siblings] == halo_count, group[siblings], 0)
    siblings = siblings[np.lexsort((uid[siblings], -mass[siblings], rank, parent[siblings]))]
    has_same_parent = parent[siblings[1:]] == parent[siblings[:-1]]
    left_siblings, right_siblings = siblings[:-1][has_same_parent], siblings[1:][has_same_parent]

    first_child = np.full(halo_count + 1, halo_count, np.int32)
    first_child[parent] = np.arange(halo_count)
    last_child = first_child.copy()
    first_siblings = siblings[np.r_[True, ~has_same_parent][: len(siblings)]]
    last_siblings = siblings[np.r_[~has_same_parent, True][: len(siblings)]]
    first_child[parent[first_siblings]], last_child[parent[last_siblings]] = (
        first_siblings,
        last_siblings,
    )
    order = _traverse_preorder(first_child, left_siblings, right_siblings)

    # A subtree ends at the leaf reached through last children. In the depth-first order of the
    # mirrored tree each such chain is contiguous, so that leaf is the next leaf.
    # Nodes are renumbered in depth-first order first, for cache locality.
    new_index = np.full(halo_count + 1, halo_count, np.int32)
    new_index[order] = np.arange(halo_count)
    last_child = new_index[np.append(last_child[order], last_child[-1])]
    mirrored_order = _traverse_preorder(
        last_child, new_index[right_siblings], new_index[left_siblings]
    )
    last_leaf = np.empty(halo_count, np.int64)
    last_leaf[mirrored_order] = mirrored_order[
        find_next_true(last_child[mirrored_order] == halo_count)
    ]
    return order, last_leaf - np.arange(halo_count) + 1


def sort_trees_depth_first(
    descendant: IntArray, mass: FloatArray, uid: IntArray, group: IntArray, root: IntArray
) -> tuple[IntArray, IntArray, IntArray]:
    """Return the results of ``sort_depth_first``, and the descendant indices in that order.

    Shuffled rows are first grouped by ``root``, for cache locality.
    """
    rows = np.arange(len(root))
    if np.count_nonzero(np.diff(root)) >= len(root) / 2:
        rows = np.sort(root << 32 | rows) & 0xFFFFFFFF
        descendant = reorder_descendants(descendant, rows)
        mass, uid, group = mass.take(rows), uid.take(rows), group.take(rows)
    order, subtree_size = sort_depth_first(descendant, mass, uid, group)
    return rows[order], subtree_size, reorder_descendants(descendant, order)


def _traverse_preorder(first_child: Any, left_siblings: Any, right_siblings: Any) -> IntArray:
    """Traverse a first-child, next-sibling tree. Two edges per node keep SciPy's search linear."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import depth_first_order

    virtual_root = len(first_child) - 1
    neighbors = np.full((virtual_root + 1, 2), virtual_root, np.int32)
    neighbors[:, 0] = first_child
    neighbors[left_siblings, 1] = right_siblings
    row_offsets = np.arange(0, neighbors.size + 1, 2, dtype=np.int32)
    graph = csr_array(
        (np.ones(neighbors.size), neighbors.ravel(), row_offsets),
        shape=(virtual_root + 1, virtual_root + 1),
    )
    return np.asarray(
        depth_first_order(graph, virtual_root, return_predecessors=False)[1:], np.int64
    )


def find_next_true(mask: BoolArray) -> IntArray:
    """Return, for each index, the first index at or after it where ``mask`` is true."""
    return np.flatnonzero(mask)[np.cumsum(mask) - mask]


def concatenate_ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """Concatenate the ranges ``start : start + length``."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def sort_by_group(group: IntArray, group_count: int) -> tuple[IntArray, IntArray]:
    """Return the stable order of the rows by ``group``, and the ``group_count + 1`` offsets."""
    order = np.argsort(group.astype(np.min_scalar_type(group_count)), kind="stable")  # radix sort
    return order, np.append(0, np.cumsum(np.bincount(group, minlength=group_count)))


def sum_over_subtrees(values: Any, subtree_size: IntArray) -> FloatArray:
    """Sum ``values`` over each halo's subtree, itself included."""
    prefix_sum = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
    return np.asarray(prefix_sum[np.arange(len(subtree_size)) + subtree_size] - prefix_sum[:-1])


def compute_branch_indices(subtree_size: IntArray) -> IntArray:
    """Return each halo's branch index. A branch runs from a root or merging halo to a leaf."""
    is_leaf = subtree_size == 1
    return np.asarray(np.cumsum(is_leaf) - is_leaf)


def find_branch_peaks(values: FloatArray, subtree_size: IntArray) -> IntArray:
    """Return the index of the latest maximum of ``values`` between each halo and its leaf."""
    from galviz.trees.data.branch_peaks import scan_branches  # numba is slow to import

    return scan_branches(np.ascontiguousarray(values, float), np.ascontiguousarray(subtree_size))


def find_kept_descendants(descendant: IntArray, keep: BoolArray) -> IntArray:
    """Return each halo's nearest kept descendant, or -1, by pointer doubling."""
    target = descendant.copy()
    while len(pending := np.flatnonzero((target >= 0) & ~keep[target])):
        target[pending] = target[target[pending]]
    return target


def find_root_indices(descendant: IntArray) -> IntArray:
    """Return each halo's root, by pointer doubling. In a cycle, the result is on the cycle."""
    target = np.where(descendant < 0, np.arange(len(descendant)), descendant).astype(np.int32)
    for _ in range(len(target).bit_length()):
        target, previous = target.take(target), target
        if np.array_equal(target, previous):
            break
    return target.astype(np.int64)


def compute_descendant_offsets(descendant: IntArray) -> IntArray:
    """Return the index of each halo's descendant minus its own, or 0 for a root."""
    return np.where(descendant < 0, 0, descendant - np.arange(len(descendant)))


def flag_main_progenitors(descendant: IntArray) -> BoolArray:
    """Return whether each halo is a main progenitor, given depth-first order."""
    return np.asarray((descendant >= 0) & (descendant == np.arange(len(descendant)) - 1))


def find_merging_halos(descendant: IntArray) -> IntArray:
    """Return the indices of the progenitors that are not main progenitors."""
    return np.flatnonzero((descendant >= 0) & ~flag_main_progenitors(descendant))


def find_tied_progenitors(descendant: IntArray, mass: FloatArray) -> IntArray:
    """Return the halos that have the same mass as their descendant's main progenitor."""
    merging_halos = find_merging_halos(descendant)
    return merging_halos[mass[merging_halos] == mass[descendant[merging_halos] + 1]]


def compute_sibling_ranks(
    descendant: IntArray, mass: FloatArray, *, keep_ties: bool = True
) -> FloatArray:
    """Return sort keys with which ``sort_depth_first`` preserves the current main progenitors.

    Without ``keep_ties``, progenitors of equal mass are ordered by id instead.
    """
    merging_halos = find_merging_halos(descendant)
    main_progenitors = descendant[merging_halos] + 1
    rank = mass.copy()
    outranks = np.greater_equal if keep_ties else np.greater
    rank[main_progenitors[outranks(mass[merging_halos], mass[main_progenitors])]] = np.inf
    return rank


def reorder_descendants(descendant: IntArray, order: IntArray) -> IntArray:
    """Return the descendant indices after permuting the rows by ``order``."""
    new_index = np.full(len(order) + 1, -1, np.int32)  # the extra last entry maps -1 to -1
    new_index[order] = np.arange(len(order))
    return new_index.take(descendant.take(order)).astype(np.int64)
