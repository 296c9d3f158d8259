"""An initial solution for a replan: repeat the exposures of the log that did not count."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from galviz.fibers.instruments.arrays import IntArray
from galviz.fibers.pointing.set_cover import SetCover, Visit
from galviz.fibers.targets.pointings import ANGLE_COLUMNS, MAX_EXPOSURES


def add_repeat_visits(cover: SetCover, log: pd.DataFrame) -> None:
    """Add visits that repeat the incomplete rows of ``log``, within the cover's constraints."""
    constraints = cover.constraints
    rows = _select_rows_to_repeat(log, cover.required_exposures)
    if constraints.position_angle is not None:
        rows = rows[np.isclose(rows["pa"], constraints.position_angle)]
    rows = rows.assign(resolution=cover.request.resolutions.indices[rows["target"]])
    for visit in _group_into_visits(rows, constraints.visit_exposures):
        cover.add_assigned_visit(visit)
    while (
        0 < constraints.exposure_budget < cover.exposure_count and cover.remove_cheapest_exposures()
    ):
        pass


def _select_rows_to_repeat(log: pd.DataFrame, required: IntArray) -> pd.DataFrame:
    """Return up to ``required[target]`` rows of each target: lost, then short, then latest."""
    defaults = {"pointing": 1, "observed": True, "planned": False, "seconds": 0.0}
    rows = log.assign(**{name: value for name, value in defaults.items() if name not in log})
    rows = rows.assign(may_count=rows["observed"] | rows["planned"]).sort_values(
        ["may_count", "seconds", "observed", "pointing", "exposure"],
        ascending=[True, True, True, False, False],
    )
    return rows[rows.groupby("target").cumcount() < required[rows["target"]]]


def _group_into_visits(rows: pd.DataFrame, visit_exposures: int) -> Iterator[Visit]:
    """Yield visits that repeat ``rows`` at their own pointings and resolutions."""
    for _, block in rows.groupby(["pointing", *ANGLE_COLUMNS, "resolution"]):
        coordinates = tuple(block[ANGLE_COLUMNS].iloc[0].tolist())
        exposure_index = np.unique(block["exposure"], return_inverse=True)[1]
        for _, part in block.groupby(exposure_index // (visit_exposures or MAX_EXPOSURES)):
            galaxies, galaxy_exposures = np.unique(part["target"], return_counts=True)
            yield Visit(
                coordinates,
                visit_exposures or part["exposure"].nunique(),
                int(part["resolution"].iloc[0]),
                galaxies=galaxies,
                galaxy_exposures=galaxy_exposures,
            )
