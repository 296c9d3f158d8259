"""Migrations of stored schedules. They import no current constant, enum or geometry."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from galviz.io.run import build_migrated_tree

_SCIENCE_ROLE = 0
_FORMAT_1_LINK_MM = 2.375
_FORMAT_1_ROTATION_DEGREES = 90.18
_FORMAT_2_STATUSES = (
    "out_of_reach", "black_dot", "broken_fiber", "too_long", "calibration", "outranked",
    "collision", "completed",
)  # fmt: skip
_FORMAT_3_STATUSES = (
    "unobservable", "out_of_reach", "black_dot", "broken_fiber", "too_long", "other_resolution",
    "calibration", "resolution_split", "outranked", "collision", "completed",
)  # fmt: skip
_FORMAT_3_NIGHT_HOURS, _FORMAT_3_CALIBRATION_HOURS = 10.0, 1.2
FORMAT_3_SETTINGS = {"reserved_fibers": 0, "reach_margin": 0.0, "keep_out_margin": 0.0}


def _read_records(stored: xr.DataTree) -> list[dict[str, Any]]:
    return [json.loads(stored.attrs[name]) for name in ("settings", "metrics", "input")]


def upgrade_to_format_2(stored: xr.DataTree) -> xr.DataTree:
    """Split the single Dataset of format 1 into parts, and add the geometry that it omitted.

    Format 1 had no precession, nominal black dots or overheads.
    """
    flat = stored.to_dataset().drop_attrs(deep=False)
    settings, metrics, source = _read_records(stored)
    rows, targets = (
        flat[[name for name in flat if flat[name].dims == (dimension,)]]
        for dimension in ("row", "target")
    )
    ra, dec, position_angle = flat["pointings"].values.T
    homes, corners, elbows, in_range = _compute_format_1_geometry(flat, int(stored.attrs["fibers"]))
    elapsed_counts = np.zeros(len(ra), np.int64)
    observed_exposures = (rows["exposure"] * rows["observed"]).values
    np.maximum.at(elapsed_counts, rows["pointing"].values - 1, observed_exposures)
    is_science = targets["role"].values == _SCIENCE_ROLE
    class_indices = targets["class_index"].values[is_science]
    is_completed = targets["fate"].values[is_science] == _FORMAT_2_STATUSES.index("completed")
    completion = np.bincount(class_indices, is_completed) / np.bincount(class_indices)
    parts = {
        "rows": rows.rename(of="target_index").assign(
            elbow_x=("row", elbows.real), elbow_y=("row", elbows.imag)
        ),
        "targets": targets.drop_vars("counted").assign(in_range=(("target", "choice"), in_range)),
        "own_columns": xr.Dataset(),
        "classes": flat[["completion"]].assign(completion=("class", completion)),
        "pointings": xr.Dataset(
            {
                "ra": ("pointing", ra),
                "dec": ("pointing", dec),
                "pa": ("pointing", position_angle),
                "exposures": ("pointing", np.full(len(ra), settings["exposures"])),
                "resolution": ("pointing", np.full(len(ra), "")),
                "taken": ("pointing", elapsed_counts),
                "east": (("pointing", "corner"), corners.real),
                "north": (("pointing", "corner"), corners.imag),
            },
            attrs={"exposure_seconds": source["opened"].get("exposure_seconds", 900.0)},
        ),
        "fibers": xr.Dataset({"x": ("fiber", homes.real), "y": ("fiber", homes.imag)}),
        "history": flat[["history"]].rename(history="score"),
    }
    metrics |= {  # the next migration adds the hours
        "reachable_score": metrics["score"],
        "galaxies": len(class_indices),
        "exposures": int((settings["exposures"] - elapsed_counts).sum()),
    }
    settings |= {
        "pointing": np.reshape(settings["pointing"], (-1, 3)).tolist(),
        "dot_margin": int("black_dots" in source["opened"]),
        "overhead_seconds": 300,
        "whole_list": False,
    }
    return build_migrated_tree(stored, parts, settings=settings, metrics=metrics)


def upgrade_to_format_3(stored: xr.DataTree) -> xr.DataTree:
    """Mark future rows as ``planned``, renumber ``fate``, recompute ``hours``, set ``synthetic``.

    Format 2 stored future rows as ``observed=False``. Its hours counted exposures without a
    galaxy, and omitted the nightly calibration.
    """
    parts = {name: node.to_dataset() for name, node in stored.children.items()}
    settings, metrics, source = _read_records(stored)
    rows, targets = parts["rows"], parts["targets"]
    is_planned = ~rows["observed"].values
    parts["rows"] = rows.drop_vars("observed").assign(planned=("row", is_planned))
    new_codes = np.array([_FORMAT_3_STATUSES.index(name) for name in _FORMAT_2_STATUSES])
    attributes = {"flag_meanings": " ".join(_FORMAT_3_STATUSES)}
    parts["targets"] = targets.assign(
        fate=("target", new_codes[targets["fate"].values], attributes)
    )
    is_used = is_planned & (targets["role"].values == _SCIENCE_ROLE)[rows["target_index"].values]
    used_rows = pd.DataFrame(
        {name: rows[name].values[is_used] for name in ("pointing", "exposure")}
    )
    used_count = len(used_rows.drop_duplicates())
    seconds = float(parts["pointings"].attrs["exposure_seconds"]) + settings["overhead_seconds"]
    factor = _FORMAT_3_NIGHT_HOURS / (_FORMAT_3_NIGHT_HOURS - _FORMAT_3_CALIBRATION_HOURS)
    metrics |= {
        "used_exposures": used_count,
        "hours": used_count * seconds / 3600 * factor,
        "unobservable": 0,
        "classes_excluded_by_resolution_split": [],
    }
    settings["calibration_hours"] = _FORMAT_3_CALIBRATION_HOURS
    source["synthetic"] = "galaxies" in source["opened"]  # an argument of synthetic_targets only
    return build_migrated_tree(stored, parts, settings=settings, metrics=metrics, input=source)


def upgrade_to_format_4(stored: xr.DataTree) -> xr.DataTree:
    """Record that format 3 had no reach margin, no keep-out zones and no unplaced reserve."""
    parts = {name: node.to_dataset() for name, node in stored.children.items()}
    settings, metrics, _ = _read_records(stored)
    settings |= FORMAT_3_SETTINGS
    metrics |= {
        "reserved_fibers": settings["sky_fibers"] + settings["standard_fibers"],
        "reach_margin": 0.0,
        "keep_out_radius": 0.0,
    }
    return build_migrated_tree(stored, parts, settings=settings, metrics=metrics)


MIGRATIONS = (upgrade_to_format_2, upgrade_to_format_3, upgrade_to_format_4)


def _compute_format_1_geometry(flat: xr.Dataset, fiber_count: int) -> tuple[np.ndarray, ...]:
    """Return the fiber centers, field corners, row elbows and each target's fibers in range."""
    from scipy.spatial import KDTree

    in_range = np.zeros((flat.sizes["target"], 3), np.int32)
    pointings, row_fibers = flat["pointings"].values, flat["fiber"].values - 1
    if np.isnan(pointings[0, 0]):  # a reach table, whose fibers are plotted on a square grid
        y, x = np.divmod(np.arange(fiber_count), int(np.ceil(np.sqrt(fiber_count))))
        return x + 1j * y, np.zeros((1, 0)), (x + 1j * y)[row_fibers], in_range
    sector, module, cobra = np.indices((3, 14, 57)).reshape(3, -1)
    homes = -4 * np.sqrt(3) * (2 * module + 1 + cobra % 2) + 4j * (1 + 2 * module - cobra)
    homes *= np.exp(-2j * np.pi * sector / 3)
    tree = KDTree(np.column_stack([homes.real, homes.imag]))
    rotations = np.exp(-1j * np.radians(_FORMAT_1_ROTATION_DEGREES + pointings[:, 2]))
    ra, dec, pairs = np.radians(flat["ra"].values), np.radians(flat["dec"].values), []
    for (ra_0, dec_0), rotation in zip(np.radians(pointings[:, :2]), rotations, strict=True):
        cosine = np.sin(dec_0) * np.sin(dec) + np.cos(dec_0) * np.cos(dec) * np.cos(ra - ra_0)
        north = np.cos(dec_0) * np.sin(dec) - np.sin(dec_0) * np.cos(dec) * np.cos(ra - ra_0)
        nearby = np.flatnonzero(cosine > np.cos(np.radians(1)))
        offsets = (np.cos(dec) * np.sin(ra - ra_0) + 1j * north)[nearby] / np.radians(
            cosine[nearby]
        )
        scale = 319.93 + 14.21 * abs(offsets) ** 2 + 6.57 * abs(offsets) ** 4
        tips = offsets * scale * rotation + (0.113 - 0.029j)
        matches = tree.query_ball_point(
            np.column_stack([tips.real, tips.imag]), 2 * _FORMAT_1_LINK_MM
        )
        pairs += [(t, fiber) for t, fibers in zip(nearby, matches, strict=True) for fiber in fibers]
    pair_targets, pair_fibers = np.transpose(pairs)
    in_range[pair_targets, np.arange(len(pairs)) % 3] = pair_fibers + 1
    corners = 0.695 * np.exp(1j * np.radians(30 + 60 * np.arange(6))) / rotations[:, None]
    arms = (flat["x"] + 1j * flat["y"]).values - homes[row_fibers]
    link_angles = np.angle(arms) + np.arccos((abs(arms) / (2 * _FORMAT_1_LINK_MM)).clip(0, 1))
    return (
        homes,
        corners,
        homes[row_fibers] + _FORMAT_1_LINK_MM * np.exp(1j * link_angles),
        in_range,
    )
