"""The lab of each kind of run, and the report of a run of any kind."""

import os
from typing import Any

from galviz.dashboards.lab import Lab
from galviz.dashboards.planning.lab import FiberLab
from galviz.dashboards.scheduling.lab import ScheduleLab
from galviz.dashboards.trees.lab import TreeLab
from galviz.io.atomic_write import write_atomically
from galviz.io.run import Run

LAB_TYPES: dict[str, type[Lab[Any]]] = {lab.kind: lab for lab in (TreeLab, FiberLab, ScheduleLab)}
"""By ``run.kind``, in the order of the app's navigation."""


def render_report(run: Run) -> str:
    """Return a run as one self-contained HTML page."""
    return LAB_TYPES[run.kind].render_report(run)


def write_report(run: Run, path: str | os.PathLike[str]) -> None:
    """Write a run as one HTML page that needs no server and no network.

    Parameters
    ----------
    run : Run
        A run of any kind.
    path : str or path-like
        The file to write. It must not be one of the run's inputs.

    Examples
    --------
    >>> import galviz
    >>> run = galviz.FiberPlanner(galviz.Survey(fibers=20), method="exact").fit()
    >>> galviz.write_report(run, "report.html")
    """
    with write_atomically(path, run.file_ids) as temporary_path:
        temporary_path.write_text(render_report(run), encoding="utf-8")
