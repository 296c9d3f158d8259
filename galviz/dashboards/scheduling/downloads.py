"""The buttons that download the tables of the latest schedule."""

from collections.abc import Callable

import pandas as pd
import panel as pn

from galviz.dashboards.components.share_panel import create_download_button
from galviz.fibers.scheduling.model import FiberScheduler
from galviz.fibers.scheduling.run import ScheduleRun
from galviz.io.tables.writers import serialize_table

type _TableSource = tuple[Callable[[ScheduleRun], pd.DataFrame], Callable[[ScheduleRun], bool]]

# By title: the function that builds the table, and the one that tests whether a run has it.
_TABLES: dict[str, _TableSource] = {
    "Schedule": (ScheduleRun.table, lambda _: True),
    "Pointings": (ScheduleRun.pointings, lambda run: run.has_pointings),
    "Target status": (ScheduleRun.get_target_status, lambda _: True),
    "Night plan": (ScheduleRun.get_night_plan, lambda run: run.has_night_plan),
}


def create_table_download(
    model: FiberScheduler, title: str, suffix: str = "csv"
) -> pn.widgets.FileDownload:
    """Return the button for the table ``title``, which is disabled while the run lacks it."""
    get_table, has_table = _TABLES[title]
    filename = f"{title.lower().replace(' ', '_')}.{suffix}"

    def get_content() -> bytes:
        assert model.run is not None
        return serialize_table(get_table(model.run), f".{suffix}")

    is_unavailable = pn.bind(lambda run: not (run and has_table(run)), model.param.run)
    label = f"{title} ({suffix.upper()})"
    return create_download_button(label, filename, get_content, disabled=is_unavailable)
