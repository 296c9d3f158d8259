"""Check and score a schedule of any number of pointings against the entire target list.

SCHEDULE has exposure, fiber, id, pointing_ra, pointing_dec, pointing_pa and year, and pointing if
there are several. A target's exposures are summed over the pointings.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

from tests.checkers import focal_plane
from tests.checkers.inputs import read_targets, require_rule

POINTING_COLUMNS = ["pointing_ra", "pointing_dec", "pointing_pa", "year"]


def check_exposure(rows, targets, black_dots, dot_margin):
    """Check one exposure. ``targets`` has the target of each of its ``rows``."""
    pointings = rows[POINTING_COLUMNS].drop_duplicates()
    require_rule(len(pointings) == 1, "one pointing per exposure")
    require_rule(rows.fiber.is_unique, "one target per fiber")
    require_rule(rows.id.is_unique, "one fiber per target")
    if "resolution" in targets:
        require_rule(targets.resolution.nunique() == 1, "one resolution per exposure")
    tips = focal_plane.project_targets(targets, *pointings.iloc[0])
    centers = focal_plane.compute_fiber_centers()[rows.fiber - 1]
    require_rule(focal_plane.are_reachable(centers, tips), "fibers reach their targets")
    require_rule(focal_plane.count_collisions(centers, tips) == 0, "no collisions")
    if black_dots is not None:
        distances, nearest = cKDTree(black_dots[["x", "y"]]).query(focal_plane.convert_to_xy(tips))
        min_distances = dot_margin * black_dots.r.to_numpy()[nearest] - focal_plane.TOLERANCE_MM
        require_rule((distances >= min_distances).all(), "no tip is behind a black dot")


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets")
    parser.add_argument("schedule")
    parser.add_argument("--black-dots", help="a table of x, y and r in mm")
    parser.add_argument("--dot-margin", type=float, default=1.0, help="a factor on each radius")
    options = parser.parse_args(arguments)

    targets = read_targets(options.targets)
    rows = pd.read_csv(options.schedule, dtype={"id": str})
    target_indices = targets.index.get_indexer(rows.id)
    require_rule((target_indices >= 0).all(), "every id is a target")
    is_in_range = rows.fiber.between(1, focal_plane.FIBER_COUNT)
    require_rule(is_in_range.all(), "fibers are numbered 1 to 2394")
    black_dots = pd.read_csv(options.black_dots) if options.black_dots else None
    exposures = rows.groupby([name for name in ("pointing", "exposure") if name in rows])
    for _, exposure in exposures:
        check_exposure(exposure, targets.loc[exposure.id], black_dots, options.dot_margin)

    exposure_counts = np.bincount(target_indices, minlength=len(targets))
    is_complete = exposure_counts >= targets.exposures
    return {
        "exposures": exposures.ngroups,
        "targets": len(targets),
        "completed": int(is_complete.sum()),
        "min_completion": float(is_complete.groupby(targets["class"]).mean().min()),
        "wasted_exposures": int(exposure_counts.sum() - targets.exposures[is_complete].sum()),
    }
