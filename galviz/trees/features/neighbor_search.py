"""The search for the halos that exert the largest tide M/r³ on each halo.

A k-d tree query returns the nearest points, but a distant host can outrank a nearby dwarf. This
search traverses the k-d tree itself, and prunes a node if its upper bound on M/r³ is too small.
"""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from galviz.core.kernels import compile_kernel
from galviz.trees.data.columns import POSITION_COLUMNS
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import FloatArray, IntArray, NumericArray

NEIGHBOR_COUNT = 2  # ``_offer_source`` keeps exactly two
POINT_DTYPE = np.dtype([("position", "f8", 3), ("mass", "f8"), ("uid", "i8"), ("index", "i8")])
"""A halo with a finite position. ``index`` is its row in the simulation."""
_LEAF_SIZE = 16
_PACKET_SIZE = 16  # the targets that traverse the tree together, in SIMD loops
# The offsets of a packet's fields in two flat arrays, which lets the compiler rule out aliasing.
_X, _Y, _Z, _FIRST_TIDE, _SECOND_TIDE, _DISTANCE = range(0, 6 * _PACKET_SIZE, _PACKET_SIZE)
_FIRST, _SECOND, _FIRST_UID, _SECOND_UID = range(0, 4 * _PACKET_SIZE, _PACKET_SIZE)
_BOUND_MARGIN = 1 + 1e-9  # so that rounding never prunes a tie


class TidalSearch:
    """The strongest sources so far for some halos of one snapshot, starting with each other.

    Equal tides are ranked by ``uid``, so the result does not depend on the order of the sources.
    """

    def __init__(self, points: NumericArray, box_size: float) -> None:
        self.points, self._box_size = _sort_spatially(points), box_size
        shape = len(points), NEIGHBOR_COUNT
        self.neighbors = np.full(shape, -1)
        """The ``index`` of the sources of each of ``points``, by decreasing tide, or -1."""
        self._squared_tides, self._uids = np.zeros(shape), np.zeros(shape, np.int64)
        self._search_sources(self.points, np.arange(len(points)))

    def compute_log_distances(self) -> FloatArray:
        """Return log₁₀(r / M^⅓) of the strongest source of each of ``points``, or NaN."""
        return -np.log10(np.where(self.neighbors[:, 0] < 0, np.nan, self._squared_tides[:, 0])) / 6

    def find_reachable(self, low: float, high: float, max_mass: float) -> IntArray:
        """Return the rows of ``points`` that a source with x in [low, high] could affect."""
        gap = self._compute_gap(self.points["position"][:, 0], low, high)
        return np.flatnonzero(_BOUND_MARGIN * max_mass**2 >= self._squared_tides[:, -1] * gap**6)

    def add_sources(self, sources: NumericArray, rows: IntArray) -> None:
        """Update the neighbors of ``rows`` of ``points`` with further halos of the snapshot."""
        x = self.points["position"][rows, 0]
        gap = self._compute_gap(sources["position"][:, 0], x.min(), x.max())
        threshold = self._squared_tides[rows, -1].min() * gap**6
        if len(sources := sources[_BOUND_MARGIN * sources["mass"] ** 2 >= threshold]):
            self._search_sources(_sort_spatially(sources), rows)

    def _compute_gap(self, x: FloatArray, low: float, high: float) -> FloatArray:
        """Return the periodic distance from each ``x`` to the interval [low, high]."""
        below, above = low - x, x - high
        wrapped = self._box_size + np.minimum(below, above)
        return np.minimum(np.maximum(below, above), wrapped).clip(min=0)

    def _search_sources(self, sources: NumericArray, rows: IntArray) -> None:
        leaf_bounds = np.array([0, len(sources)])
        while np.diff(leaf_bounds).max() > _LEAF_SIZE:
            leaf_bounds = np.sort(np.r_[leaf_bounds, (leaf_bounds[:-1] + leaf_bounds[1:]) // 2])
        _search_tree(
            self.points, rows, sources, leaf_bounds, _compute_node_bounds(sources, leaf_bounds),
            self._box_size, self._squared_tides, self._uids, self.neighbors,
        )  # fmt: skip


def build_points(forest: Forest, rows: IntArray, first_index: int = 0) -> NumericArray:
    """Return the halos at ``rows`` as ``POINT_DTYPE``, indexed from ``first_index``."""
    points = np.empty(len(rows), POINT_DTYPE)
    for axis, name in enumerate(POSITION_COLUMNS):
        points["position"][:, axis] = forest[name][rows]
    points["mass"], points["uid"] = forest["mass"][rows], forest["uid"][rows]
    points["index"] = rows + first_index
    return points


def find_located_halos(forest: Forest) -> IntArray:
    """Return the indices of the halos whose three coordinates are finite."""
    return np.flatnonzero(np.isfinite(sum(forest[axis] for axis in POSITION_COLUMNS)))


def _sort_spatially(points: NumericArray) -> NumericArray:
    """Return ``points`` in the leaf order of a balanced k-d tree."""
    return points.take(KDTree(points["position"], _LEAF_SIZE, compact_nodes=False).indices)


@compile_kernel
def _compute_node_bounds(sources: NumericArray, leaf_bounds: IntArray) -> FloatArray:
    """Return each node's minimum x, y and z, maximum x, y and z, and maximum squared mass.

    Node 1 is the root, and node n has the children 2n and 2n + 1.
    """
    leaf_count = len(leaf_bounds) - 1
    bounds = np.empty((2 * leaf_count, 7))
    bounds[:, :3], bounds[:, 3:] = np.inf, -np.inf
    for leaf in range(leaf_count):
        node = leaf_count + leaf
        for row in range(leaf_bounds[leaf], leaf_bounds[leaf + 1]):
            for axis in range(3):
                bounds[node, axis] = min(bounds[node, axis], sources[row].position[axis])
                bounds[node, 3 + axis] = max(bounds[node, 3 + axis], sources[row].position[axis])
            bounds[node, 6] = max(bounds[node, 6], sources[row].mass ** 2)
    for node in range(leaf_count - 1, 0, -1):
        for column in range(7):
            left, right = bounds[2 * node, column], bounds[2 * node + 1, column]
            bounds[node, column] = min(left, right) if column < 3 else max(left, right)
    return bounds


@compile_kernel
def _compute_squared_gap(coordinate: float, low: float, high: float, box_size: float) -> float:
    """Return the squared periodic distance from ``coordinate`` to the interval [low, high]."""
    below, above = low - coordinate, coordinate - high
    gap = max(min(max(below, above), box_size + min(below, above)), 0.0)
    return gap * gap


@compile_kernel
def compute_squared_separation(first: float, second: float, box_size: float) -> float:
    """Return the squared periodic distance between two coordinates."""
    separation = abs(first - second)
    separation = min(separation, abs(box_size - separation))
    return separation * separation


@compile_kernel
def _can_improve(floats: FloatArray, bounds: FloatArray, node: int, box: float) -> bool:
    """Return whether a node could hold a source that any lane of the packet would keep."""
    x_low, y_low, z_low = bounds[node, 0], bounds[node, 1], bounds[node, 2]
    x_high, y_high, z_high = bounds[node, 3], bounds[node, 4], bounds[node, 5]
    max_mass, hit_count = _BOUND_MARGIN * bounds[node, 6], 0
    is_extended = (x_low < x_high) | (y_low < y_high) | (z_low < z_high)
    for lane in range(_PACKET_SIZE):
        distance = (
            _compute_squared_gap(floats[_X + lane], x_low, x_high, box)
            + _compute_squared_gap(floats[_Y + lane], y_low, y_high, box)
            + _compute_squared_gap(floats[_Z + lane], z_low, z_high, box)
        )
        is_stronger = max_mass > floats[_SECOND_TIDE + lane] * distance * distance * distance
        hit_count += is_stronger & (is_extended | (distance > 0))
    return hit_count > 0


@compile_kernel
def _offer_source(floats: FloatArray, integers: IntArray, source: np.record, box: float) -> None:
    """Insert one source into each lane's two strongest."""
    x, y, z = source.position[0], source.position[1], source.position[2]
    mass, uid, index, hit_count = source.mass * source.mass, source.uid, source.index, 0
    for lane in range(_PACKET_SIZE):
        distance = (
            compute_squared_separation(floats[_X + lane], x, box)
            + compute_squared_separation(floats[_Y + lane], y, box)
            + compute_squared_separation(floats[_Z + lane], z, box)
        )
        floats[_DISTANCE + lane] = distance = distance * distance * distance
        hit_count += _BOUND_MARGIN * mass > floats[_SECOND_TIDE + lane] * distance
    if not hit_count:
        return
    for lane in range(_PACKET_SIZE):  # has no branch
        tide = np.divide(mass, floats[_DISTANCE + lane])
        first, second = floats[_FIRST_TIDE + lane], floats[_SECOND_TIDE + lane]
        first_uid, second_uid = integers[_FIRST_UID + lane], integers[_SECOND_UID + lane]
        first_index, second_index = integers[_FIRST + lane], integers[_SECOND + lane]
        is_valid = (floats[_DISTANCE + lane] > 0) & (tide > 0)
        is_first = is_valid & ((tide > first) | ((tide == first) & (uid < first_uid)))
        is_top_two = is_valid & ((tide > second) | ((tide == second) & (uid < second_uid)))
        floats[_FIRST_TIDE + lane] = _select_value(is_first, tide, first)
        floats[_SECOND_TIDE + lane] = _select_value(
            is_first, first, _select_value(is_top_two, tide, second)
        )
        integers[_FIRST_UID + lane] = _select_value(is_first, uid, first_uid)
        integers[_SECOND_UID + lane] = _select_value(
            is_first, first_uid, _select_value(is_top_two, uid, second_uid)
        )
        integers[_FIRST + lane] = _select_value(is_first, index, first_index)
        integers[_SECOND + lane] = _select_value(
            is_first, first_index, _select_value(is_top_two, index, second_index)
        )


@compile_kernel
def _select_value(condition: bool, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


@compile_kernel
def _search_tree(
    targets: NumericArray,
    target_rows: IntArray,
    sources: NumericArray,
    leaf_bounds: IntArray,
    bounds: FloatArray,
    box_size: float,
    tides: FloatArray,
    uids: IntArray,
    neighbors: IntArray,
) -> None:
    """Run a branch-and-bound search from each packet of targets, and update the last 3 arrays.

    Distances and tides are squared throughout.
    """
    leaf_count, stack = len(leaf_bounds) - 1, np.empty(128, np.int64)
    floats, integers = np.empty(6 * _PACKET_SIZE), np.empty(4 * _PACKET_SIZE, np.int64)
    for start in range(0, len(target_rows), _PACKET_SIZE):
        size = min(_PACKET_SIZE, len(target_rows) - start)
        for lane in range(_PACKET_SIZE):  # spare lanes repeat the last target
            target = target_rows[start + min(lane, size - 1)]
            for axis in range(3):
                floats[_X + axis * _PACKET_SIZE + lane] = targets[target].position[axis]
            for rank in range(NEIGHBOR_COUNT):
                slot = rank * _PACKET_SIZE + lane
                floats[_FIRST_TIDE + slot] = tides[target, rank]
                integers[_FIRST_UID + slot] = uids[target, rank]
                integers[_FIRST + slot] = neighbors[target, rank]
        stack[0], stack_size = 1, 1
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            if not _can_improve(floats, bounds, node, box_size):
                continue
            if node >= leaf_count:
                leaf = node - leaf_count
                for row in range(leaf_bounds[leaf], leaf_bounds[leaf + 1]):
                    _offer_source(floats, integers, sources[row], box_size)
                continue
            left, right, difference = 2 * node, 2 * node + 1, 0.0
            for axis in range(3):
                center = floats[_X + axis * _PACKET_SIZE + size // 2]
                difference += _compute_squared_gap(
                    center, bounds[left, axis], bounds[left, 3 + axis], box_size
                ) - _compute_squared_gap(
                    center, bounds[right, axis], bounds[right, 3 + axis], box_size
                )
            nearer = left + (difference > 0)  # is visited first
            stack[stack_size], stack[stack_size + 1] = nearer ^ 1, nearer
            stack_size += 2
        for lane in range(size):
            target = target_rows[start + lane]
            for rank in range(NEIGHBOR_COUNT):
                slot = rank * _PACKET_SIZE + lane
                tides[target, rank] = floats[_FIRST_TIDE + slot]
                uids[target, rank] = integers[_FIRST_UID + slot]
                neighbors[target, rank] = integers[_FIRST + slot]
