"""Migrations of stored plans. ``MIGRATIONS[n - 1]`` converts format n to format n + 1."""

import json
from typing import Any

import xarray as xr

from galviz.io.run import build_migrated_tree

# Frozen copies of the values of format 2, which must not follow changes to the current defaults.
_FORMAT_2_PFS_CLASSES = {
    "class": [str(number) for number in range(1, 13)],
    "exposures": [2, 2, 2, 12, 6, 6, 12, 6, 3, 6, 12, 8],
    "count": [68200, 69300, 96300, 14400, 22000, 8300, 14000, 22000, 7400, 4500, 2800, 9700],
    "goal": [1.0] * 12,
}


def _build_format_2_name(survey: dict[str, Any]) -> str:
    class_count = len(survey["classes"]["class"])
    title = "Survey of 1 class" if class_count == 1 else f"Survey of {class_count} classes"
    if survey["classes"] == _FORMAT_2_PFS_CLASSES:
        title = "PFS survey"
    return title + " (K = {fibers:,}, L = {exposures}, F = {fields:,})".format_map(survey)


def _split_into_parts(stored: xr.DataTree) -> xr.DataTree:
    """Split the single Dataset of format 1 into one node per part, and name the input."""
    flat = stored.to_dataset().drop_attrs(deep=False)
    parts = {"plan": flat[["galaxies", "completion"]]}
    if "times" in flat:
        replay = {n: n.removeprefix("replay_") for n in map(str, flat) if n.startswith("replay_")}
        parts["network"] = flat[["times", "floored"]]
        parts["history"] = flat[["alpha", "loss", "soft_score", "whole_score"]]
        parts["replay"] = flat[list(replay)].rename(replay)
    source = json.loads(stored.attrs["input"])
    return build_migrated_tree(
        stored, parts, input=source | {"name": _build_format_2_name(source["survey"])}
    )


MIGRATIONS = [_split_into_parts]
