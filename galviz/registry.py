"""The model of each kind of run, and ``open_run``."""

import os
from pathlib import Path
from typing import Any, Literal, overload

from galviz.core.errors import InputError
from galviz.core.model import Model
from galviz.fibers.planning.model import FiberPlanner
from galviz.fibers.planning.run import PlanRun
from galviz.fibers.scheduling.model import FiberScheduler
from galviz.fibers.scheduling.run import ScheduleRun
from galviz.io.input_files import wrap_read_errors
from galviz.io.run import RUN_TYPES, Run, read_run
from galviz.pretrained import PRETRAINED_RUNS
from galviz.trees.model import StellarMassModel
from galviz.trees.run import TreeRun

MODEL_TYPES: dict[str, type[Model[Any]]] = {
    "trees": StellarMassModel,
    "fibers": FiberPlanner,
    "schedule": FiberScheduler,
}
"""By ``run.kind``: the model whose settings such a run stores."""


@overload
def open_run(path: Literal["tng50"]) -> TreeRun: ...
@overload
def open_run(path: str | os.PathLike[str]) -> TreeRun | PlanRun | ScheduleRun: ...
def open_run(path: str | os.PathLike[str]) -> Run:
    """Open a saved run of any kind and of any released format version.

    Parameters
    ----------
    path : str or path-like
        A file written by `Run.save`, or ``"tng50"`` for the pretrained tree model.

    Returns
    -------
    TreeRun, PlanRun or ScheduleRun

    Raises
    ------
    InputError
        If the file is missing, corrupted, not a run, or from a newer galviz.

    Examples
    --------
    >>> import galviz
    >>> galviz.open_run("tng50").kind
    'trees'
    """
    file = Path(path if Path(path).is_file() else PRETRAINED_RUNS.get(str(path), path))
    data = read_run(file)
    if (kind := data.attrs["galviz_kind"]) not in RUN_TYPES:
        raise InputError(f"{file.name} holds a run of the unknown kind {kind!r:.40}.")
    run = RUN_TYPES[kind].from_stored(data, file)
    with wrap_read_errors(file):
        run.headline()  # raises if a required record is missing
    return run
