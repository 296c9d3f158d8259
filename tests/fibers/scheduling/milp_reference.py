"""Small random scheduling instances, and their optimum by a time-indexed integer program.

Only the projection and the cobra centers come from galviz. Reach, collisions and the objective are
written here from their definitions.
"""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, milp

from galviz.fibers.instruments import pfs
from tests.fibers.scheduling.fields import project_to_focal_plane

YEAR = 2027
LINK_MM, CLEARANCE_MM = 2.375, 2.0


def generate_instance(seed):
    """Return a cluster of targets, and pointings as (ra, dec, pa, exposure count)."""
    generator = np.random.default_rng(seed)
    pointings = [
        (*generator.normal((150, 2), 0.01).round(5).tolist(), 0, int(generator.integers(1, 4)))
        for _ in range(generator.integers(1, 6))
    ]
    target_count = generator.integers(4, 13)
    width_degrees = generator.choice([0.003, 0.008, 0.02])  # the clearance is 0.006 degrees
    ra, dec = generator.normal((150.2, 2.1), width_degrees, (target_count, 2)).T
    classes = generator.choice(list("ab"), target_count)
    single_count = generator.integers(3)
    classes[:single_count] = list("yz")[:single_count]
    max_exposures = min(4, sum(pointing[3] for pointing in pointings))
    exposures = generator.integers(1, max_exposures + 1, target_count)
    columns = {"id": range(target_count), "ra": ra, "dec": dec, "class": classes}
    return pd.DataFrame(columns | {"exposures": exposures}), pointings


def compute_arm_distance(point, home, tip):
    """Return the distance in mm from `point` to the segment between a cobra's elbow and `tip`."""
    angle = np.angle(tip - home) + np.arccos(abs(tip - home) / (2 * LINK_MM))
    elbow = home + LINK_MM * np.exp(1j * angle)
    fraction = np.clip(((point - elbow) / (tip - elbow)).real, 0, 1)
    return abs(elbow + fraction * (tip - elbow) - point)


def list_assignments(table, pointing):
    """Return the target of each (target, fiber) in reach, and the index pairs that conflict."""
    homes, tips = (
        pfs.compute_cobra_centers(),
        project_to_focal_plane(table["ra"], table["dec"], pointing[:3], YEAR),
    )
    targets, fibers = np.nonzero(abs(tips[:, None] - homes) <= 2 * LINK_MM)
    resolutions = np.asarray(table.get("resolution", ["L"] * len(table)))[targets]

    def is_too_close(first, second):
        home, tip = homes[fibers[second]], tips[targets[second]]
        return compute_arm_distance(tips[targets[first]], home, tip) < CLEARANCE_MM

    conflicts = [
        (first, second)
        for first, second in combinations(range(len(targets)), 2)
        if targets[first] == targets[second]
        or fibers[first] == fibers[second]
        or resolutions[first] != resolutions[second]
        or is_too_close(first, second)
        or is_too_close(second, first)
    ]
    return targets, conflicts


def solve_optimum(table, pointings, weights=None):
    """Return the maximum of the minimum class completion, or of the completed weight fraction.

    The variables are the objective, a binary for each target's completion, and a binary for each
    (exposure, target, fiber).
    """
    target_count = len(table)
    assigned_targets, conflicts = [], []
    for pointing in pointings:
        targets, pointing_conflicts = list_assignments(table, pointing)
        for _ in range(pointing[3]):
            offset = 1 + target_count + len(assigned_targets)
            conflicts += [[offset + first, offset + second] for first, second in pointing_conflicts]
            assigned_targets += targets.tolist()
    variable_count = 1 + target_count + len(assigned_targets)
    exclusions = np.zeros((len(conflicts), variable_count))
    for row, conflict in zip(exclusions, conflicts, strict=True):
        row[conflict] = 1
    exposure_sums = np.hstack([
        np.zeros((target_count, 1)),
        -np.diag(table["exposures"]),
        np.arange(target_count)[:, None] == np.array(assigned_targets),
    ])  # fmt: skip
    fractions = np.atleast_2d(pd.get_dummies(table["class"]).T if weights is None else weights)
    fractions = fractions / fractions.sum(axis=1, keepdims=True)
    completions = np.zeros((len(fractions), variable_count))
    completions[:, 0], completions[:, 1 : 1 + target_count] = -1, fractions
    result = milp(
        -np.eye(variable_count)[0],
        integrality=np.arange(variable_count) > 0,
        bounds=Bounds(0, 1),
        constraints=[
            LinearConstraint(exclusions, ub=1),
            LinearConstraint(exposure_sums, 0, 0),
            LinearConstraint(completions, lb=0),
        ],
        options={"mip_rel_gap": 0},
    )
    assert result.success, result.message
    return (fractions @ result.x[1 : 1 + target_count].round()).min()
