"""Check and score the schedule of one pointing.

TARGETS has the columns id, class and exposures, and with --pointing also ra and dec. SCHEDULE has
exposure, fiber and id; both numbers start at 1. --reach has the columns id and fiber.
"""

import argparse

import pandas as pd
from scipy.spatial import cKDTree

from tests.checkers import focal_plane
from tests.checkers.inputs import read_targets, require_rule


def check_reach_table(targets, rows, path):
    """Return whether each target is reachable."""
    reach = pd.read_csv(path, dtype={"id": str})[["id", "fiber"]].drop_duplicates()
    reachable_rows = rows.merge(reach, on=["id", "fiber"])
    require_rule(len(reachable_rows) == len(rows), "fibers reach their targets")
    return targets.index.isin(reach.id)


def check_geometry(targets, rows, pointing, year):
    """Return whether each target is reachable."""
    centers = focal_plane.compute_fiber_centers()
    require_rule(rows.fiber.between(1, len(centers)).all(), "fibers are numbered 1 to 2394")
    positions = focal_plane.project_targets(targets, *pointing, year)
    tips = positions[targets.index.get_indexer(rows.id)]
    row_centers = centers[rows.fiber - 1]
    require_rule(focal_plane.are_reachable(row_centers, tips), "fibers reach their targets")
    for indices in rows.groupby("exposure").indices.values():
        collision_count = focal_plane.count_collisions(row_centers[indices], tips[indices])
        require_rule(collision_count == 0, "no collisions")
    center_tree = cKDTree(focal_plane.convert_to_xy(centers))
    distances, _ = center_tree.query(focal_plane.convert_to_xy(positions))
    return distances <= focal_plane.PATROL_RADIUS_MM


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets")
    parser.add_argument("schedule")
    reach_source = parser.add_mutually_exclusive_group(required=True)
    reach_source.add_argument("--reach")
    reach_source.add_argument("--pointing", nargs=3, type=float, metavar=("RA", "DEC", "PA"))
    parser.add_argument("--exposures", type=int, default=42)
    parser.add_argument("--year", type=float, help="default: the schedule's, else no precession")
    options = parser.parse_args(arguments)

    targets = read_targets(options.targets)
    rows = pd.read_csv(options.schedule, dtype={"id": str})
    require_rule(rows.id.isin(targets.index).all(), "every id is a target")
    is_in_range = rows.exposure.between(1, options.exposures)
    require_rule(is_in_range.all(), f"exposures are numbered 1 to {options.exposures}")
    require_rule(not rows.duplicated(["exposure", "fiber"]).any(), "one target per fiber")
    require_rule(not rows.duplicated(["exposure", "id"]).any(), "one fiber per target")
    if options.reach:
        is_reachable = check_reach_table(targets, rows, options.reach)
    else:
        year = options.year or (rows.year.iloc[0] if "year" in rows else None)
        is_reachable = check_geometry(targets, rows, options.pointing, year)

    exposure_counts = rows.id.value_counts().reindex(targets.index, fill_value=0)
    is_complete = exposure_counts >= targets.exposures
    completion = is_complete[is_reachable].groupby(targets["class"][is_reachable]).mean()
    return {
        "min_completion": float(completion.min()),
        "reachable": int(is_reachable.sum()),
        "completed": int(is_complete.sum()),
        "wasted_exposures": int(exposure_counts.sum() - targets.exposures[is_complete].sum()),
    }
