"""Conversion of ids to row indices for descendants, hosts and main progenitors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from galviz.core.errors import InputError, format_list
from galviz.trees.data.columns import Column
from galviz.trees.data.topology import (
    BoolArray,
    FloatArray,
    IntArray,
    NumericArray,
    concatenate_ranges,
    find_root_indices,
    find_tied_progenitors,
)
from galviz.trees.readers.catalog import Catalog


@dataclass(frozen=True)
class Links:
    """The row index of each halo's descendant and host, or -1."""

    descendant: IntArray
    host: IntArray
    is_main_progenitor: BoolArray
    """The file names this halo as its descendant's first progenitor."""
    ids_restart: bool
    absent_descendants: IntArray
    """The descendant ids that no row has."""


class _DenseIdIndex:
    """A lookup table for non-negative ids in a narrow range."""

    def __init__(self, uid: IntArray) -> None:
        self._offset = uid.min() - 1
        self._rows = np.full(np.ptp(uid) + 3, -1, np.int32)  # with a sentinel at each end
        self._rows[uid - self._offset] = np.arange(len(uid))
        self.is_unique = np.count_nonzero(self._rows >= 0) == len(uid)

    def get_indexer(self, target_ids: IntArray) -> NDArray[np.int32]:
        return self._rows.take(target_ids - self._offset, mode="clip")


def resolve_links(catalog: Catalog, halos: Mapping[str, NumericArray]) -> Links:
    """Convert the id columns of ``halos`` to row indices, within snapshots if ids restart."""
    uid, desc_uid = halos["uid"], halos["desc_uid"]
    is_dense = uid.min() >= 0 and np.ptp(uid) < 4 * len(uid)
    id_index, row = _DenseIdIndex(uid) if is_dense else pd.Index(uid), np.arange(len(uid))
    ids_restart = catalog.ids_restart or not id_index.is_unique
    if ids_restart:
        if "snapshot" not in halos:
            raise _build_duplicate_error(catalog, uid, pd.Index(uid))
        snapshot = halos["snapshot"]
        id_index = pd.MultiIndex.from_arrays([snapshot, uid])
        if not id_index.is_unique:
            raise _build_duplicate_error(catalog, uid, id_index)
        snapshot_step = np.gcd.reduce(np.diff(np.unique(snapshot))) or 1
        target_snapshots = {
            "desc_uid": halos.get("desc_snapshot", snapshot + snapshot_step),
            "host_id": snapshot,
            "first_progenitor_id": snapshot - snapshot_step,
        }

    def find_rows(role: str) -> IntArray:
        rows = np.full(len(uid), -1)
        if role in halos:
            has_link = halos[role] != -1
            target_ids = halos[role][has_link]
            rows[has_link] = id_index.get_indexer(
                pd.MultiIndex.from_arrays([target_snapshots[role][has_link], target_ids])
                if ids_restart
                else target_ids
            )
        return rows

    descendant = find_rows("desc_uid")
    is_unresolved = (descendant < 0) & (desc_uid >= 0)
    # Infer that ids restart only if every link before the last snapshot then resolves.
    is_restart_inferred = ids_restart and not catalog.ids_restart and "desc_snapshot" not in halos
    if is_restart_inferred and (is_unresolved & (snapshot < snapshot.max())).any():
        raise _build_duplicate_error(catalog, uid, pd.Index(uid))
    catalog.note_count(
        is_unresolved, "Halos whose descendant is not in the file, and so end a tree"
    )
    descendant[descendant == row] = -1  # some codes mark a root by a self-link
    is_main_progenitor = np.zeros(len(uid), bool)
    if "first_progenitor_id" in halos:
        first = find_rows("first_progenitor_id")
        is_main_progenitor[first[(first >= 0) & (descendant[first] == row)]] = True
    if "is_main_progenitor" in halos:
        is_main_progenitor |= (halos["is_main_progenitor"] > 0) & (descendant >= 0)
    return Links(
        descendant, find_rows("host_id"), is_main_progenitor, ids_restart, desc_uid[is_unresolved]
    )


def _build_duplicate_error(catalog: Catalog, uid: IntArray, keys: pd.Index) -> InputError:
    second_row = int(keys.duplicated().argmax())
    first_row = int(keys[:second_row].get_loc(keys[second_row]))
    return InputError(
        f"{catalog.name}: duplicate halo id {uid[second_row]} at "
        f"{catalog.describe_row(first_row)} and {catalog.describe_row(second_row)}. Ids that "
        "restart require a snapshot column, and a desc_snapshot column unless each descendant is "
        "in the next snapshot.",
        location=catalog.locate_row(second_row),
    )


def resolve_hosts(
    links: Links, stated_ids: IntArray, uid: IntArray, time: NumericArray
) -> tuple[IntArray, BoolArray] | None:
    """Return the uid of each halo's top-level host, or -1, and whether the halo is a central.

    The result is None if ``stated_ids`` mostly name halos of other times, which are not hosts.
    """
    has_host = (links.host >= 0) & (links.host != np.arange(len(uid)))
    subhalos = np.flatnonzero(has_host)
    if np.count_nonzero(time[links.host[subhalos]] != time[subhalos]) > len(subhalos) / 2:
        return None
    min_host_id = 0 if (stated_ids < 0).any() else 1  # some tables write 0 for no host
    is_host_absent = (links.host < 0) & (stated_ids >= min_host_id)
    # The id of an absent host is kept only if it cannot be confused with a generated uid.
    host_id = np.where(is_host_absent & (not links.ids_restart), stated_ids, -1)
    top_level = find_root_indices(np.where(has_host, links.host, -1))[subhalos]
    host_id[subhalos] = np.where(host_id[top_level] < 0, uid[top_level], host_id[top_level])
    return host_id, ~(has_host | is_host_absent)


def merge_groups_by_host(group: IntArray, host: IntArray) -> IntArray:
    """Merge each subhalo's group with its host's, using the minimum of their ids."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    subhalos = np.flatnonzero((host >= 0) & (group[host] != group))
    if not len(subhalos):
        return group
    group_index, group_ids = pd.factorize(group, sort=True)
    edges = np.ones(len(subhalos), bool), (group_index[subhalos], group_index[host[subhalos]])
    _, component = connected_components(
        coo_array(edges, shape=(len(group_ids), len(group_ids))), directed=False
    )
    first_member = np.unique(component, return_index=True)[1]
    return np.asarray(group_ids[first_member][component][group_index])


def build_cycle_error(
    catalog: Catalog, uid: IntArray, descendant: IntArray, root: IntArray
) -> InputError:
    """Return the error for a cycle. ``root`` is the result of pointer doubling."""
    cycle = [int(root[descendant[root] >= 0].min())]
    while descendant[cycle[-1]] != cycle[0]:
        cycle.append(int(descendant[cycle[-1]]))
    return InputError(
        f"{catalog.name}, {catalog.describe_row(cycle[0])}: the descendants of halo "
        f"{uid[cycle[0]]} form "
        f"a cycle ({format_list(uid[cycle])}). A tree must end in a halo whose descendant is -1.",
        location=catalog.locate_row(cycle[0]),
    )


def choose_main_progenitors(
    order: IntArray,
    subtree_size: IntArray,
    descendant: IntArray,
    rank: FloatArray,
    mass: FloatArray,
    x_axis: Column | None,
) -> IntArray:
    """Return the rows that must replace a main progenitor of the same mass.

    The largest mass summed over the subtree wins, then the most halos, then the lowest x.

    Parameters
    ----------
    order, size, descendant : Index
        The rows in depth-first order, and the subtree sizes and links in that order.
    rank, mass, x_axis
        By row. ``rank`` is the mass, or inf where the file names the main progenitor.
    """
    tied = find_tied_progenitors(descendant, rank[order])
    if not len(tied):
        return tied
    halos = np.union1d(tied, descendant[tied] + 1)
    sizes, rows = subtree_size[halos], order[halos]
    subtree_masses = np.add.reduceat(
        mass[order[concatenate_ranges(halos, sizes)]], np.cumsum(sizes) - sizes
    )
    subtree_masses = subtree_masses.astype(
        np.float32
    )  # the last bits depend on the order of summation
    x = x_axis.load()[rows] if x_axis else np.zeros(len(rows))
    halos = halos[np.lexsort((x, -sizes, -subtree_masses, descendant[halos]))]
    main_progenitors = halos[np.unique(descendant[halos], return_index=True)[1]]
    return order[main_progenitors[main_progenitors != descendant[main_progenitors] + 1]]
