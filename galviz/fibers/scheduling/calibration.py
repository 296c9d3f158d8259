"""Selecting the fibers that observe blank sky and flux standards throughout a pointing."""

import numpy as np

from galviz.core.errors import InputError
from galviz.fibers.instruments import collisions
from galviz.fibers.instruments.arrays import BoolArray, Pairs
from galviz.fibers.scheduling.request import Request
from galviz.fibers.targets.roles import SCIENCE, SKY, STANDARD

# For each role, in order of selection: its description, its side table and its fiber count.
_CALIBRATOR_NAMES = {
    STANDARD: ("flux standards", "standards", "standard_fibers"),
    SKY: ("sky positions", "sky", "sky_fibers"),
}
_MIN_DISTANCE_RATIO = 0.7


def select_calibration_pairs(
    pairs: Pairs, pointing_index: int, request: Request
) -> tuple[list[int], BoolArray]:
    """Return the indices of one pointing's calibration pairs, and the mask of pairs still usable.

    Pairs of the log's last exposure are selected first. Selection is farthest-point sampling: of
    the fibers within ``_MIN_DISTANCE_RATIO`` of the farthest, it takes the least demanded one.
    """
    target, fiber, tip, elbow = pairs.target, pairs.fiber, pairs.tip, pairs.elbow
    targets, instrument = request.targets, request.instrument
    roles, homes = targets["role"][target], instrument.homes[fiber]
    exposures_per_pair = targets["exposures"][target] / np.bincount(target)[target]
    demand = np.bincount(fiber, np.where(roles == SCIENCE, exposures_per_pair, 0))[fiber]
    log = request.log[request.log["pointing"] == pointing_index]
    last_rows, stride = log[log["exposure"] == log["exposure"].max()], len(instrument.homes)
    is_logged = np.isin(target * stride + fiber, last_rows["target"] * stride + last_rows["fiber"])
    is_usable, selected = np.ones(len(target), bool), list[int]()
    remaining_counts = dict(request.calibrator_counts)
    distances_by_role = {role: np.full(len(target), 1e9) for role in _CALIBRATOR_NAMES}
    for is_eligible in (is_logged, is_usable):
        for role, distances in distances_by_role.items():  # mm to the nearest selected fiber
            candidates = np.flatnonzero(is_eligible & (roles == role))
            while remaining_counts[role] and len(candidates := candidates[is_usable[candidates]]):
                min_distance = _MIN_DISTANCE_RATIO * distances[candidates].max()
                distant = candidates[distances[candidates] >= min_distance]
                selected.append(best := distant[demand[distant].argmin()])
                remaining_counts[role] -= 1
                np.minimum(distances, abs(homes - homes[best]), out=distances)
                is_usable &= (fiber != fiber[best]) & (target != target[best])
                adjacent = np.flatnonzero(np.isin(fiber, instrument.neighbors[fiber[best]]))
                is_usable[adjacent] &= ~collisions.detect_collisions(
                    tip[adjacent], elbow[adjacent], tip[best], elbow[best], instrument.clearance
                )
    for role, (description, table_name, count_name) in _CALIBRATOR_NAMES.items():
        if remaining_counts[role]:
            requested_count = request.calibrator_counts[role]
            raise InputError(
                f"Only {requested_count - remaining_counts[role]} fibers of pointing "
                f"{pointing_index + 1} can be assigned to {description}, but `{count_name}` is "
                f"{requested_count}. Reduce it, or add rows to `{table_name}`.",
                parameters=[count_name, table_name],
            )
    return selected, is_usable
