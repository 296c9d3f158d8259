"""``galviz sweep``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import galviz
from galviz.cli.fibers import (
    PointingFlag,
    ProgramFlags,
    SchedulerFlags,
    TargetFlags,
    open_targets_from_flags,
    parse_pointing_flags,
)
from galviz.cli.flags import JsonFlag, parse_flags
from galviz.cli.plans import ClassTableFlags, PlannerFlags, SurveyFlags, load_survey
from galviz.cli.printing import print_fields
from galviz.cli.trees import ModelFlags, ReaderFlags, open_forest_from_flags
from galviz.core.errors import InputError
from galviz.core.model import Model
from galviz.execution.search_space import parse_space

app = App(name="sweep")


@Parameter(name="*", group="The sweep")
@dataclass
class SweepFlags:
    vary: Annotated[list[str], Parameter(negative=())]
    """A setting and its values, like width=16,32 or learning_rate=0.001..0.1. May be repeated."""
    trials: int = 0
    """Draw this many random trials. 0 runs the full grid."""
    scheduler: str | None = None
    """The address of a Dask scheduler. Without one, local workers start."""
    workers: int = 0
    """Local workers. 0 is one for each core."""
    out: Path | None = None
    """Save the results to this NetCDF file. Repeating the command resumes from it."""


@app.command
def trees(
    file: Path | None = None,
    /,
    *,
    search: SweepFlags,
    json: JsonFlag = False,
    model_flags: ModelFlags = None,
    reader_flags: ReaderFlags = None,
) -> None:
    """Sweep the stellar-mass model. Trials are ranked on validation forests."""
    model = galviz.StellarMassModel(
        forest=open_forest_from_flags(file, reader_flags), **parse_flags(model_flags)
    )
    run_sweep(model, search, json)


@app.command
def fibers(
    classes: Path | None = None,
    /,
    *,
    search: SweepFlags,
    json: JsonFlag = False,
    survey: SurveyFlags = None,
    columns: ClassTableFlags = None,
    planner_flags: PlannerFlags = None,
) -> None:
    """Sweep the class-level planner, or the survey's fibers, exposures and fields."""
    model = galviz.FiberPlanner(load_survey(classes, columns, survey), **parse_flags(planner_flags))
    run_sweep(model, search, json)


@app.command
def schedule(
    targets: Path | None = None,
    /,
    *,
    search: SweepFlags,
    pointing: PointingFlag = None,
    json: JsonFlag = False,
    reader_flags: TargetFlags = None,
    scheduler_flags: SchedulerFlags = None,
) -> None:
    """Sweep the scheduler."""
    model = galviz.FiberScheduler(
        pointing=parse_pointing_flags(pointing), **parse_flags(scheduler_flags)
    )
    model.targets = open_targets_from_flags(targets, reader_flags)
    run_sweep(model, search, json)


@app.command
def program(
    targets: Path | None = None,
    /,
    *,
    search: SweepFlags,
    pointing: PointingFlag = None,
    json: JsonFlag = False,
    reader_flags: TargetFlags = None,
    program_flags: ProgramFlags = None,
) -> None:
    """Sweep the choice of pointings."""
    model = galviz.ProgramPlanner(
        pointing=parse_pointing_flags(pointing), **parse_flags(program_flags)
    )
    model.targets = open_targets_from_flags(targets, reader_flags)
    run_sweep(model, search, json)


def run_sweep(model: Model[Any], search: SweepFlags, as_json: bool) -> None:
    space = parse_space(model, search.vary)
    data = galviz.Sweep(
        model, space, search.trials,
        scheduler=search.scheduler, workers=search.workers, path=search.out,
    ).fit()  # fmt: skip
    table, best = data.to_dataframe(), data.attrs["best_trial"]
    if best < 0:
        raise InputError(f"Every trial failed. The first error: {table['error'].iloc[0]}")
    columns = [*space, data.attrs["objective"]]
    if "scatter" in table:
        columns.append("scatter")
    summary: dict[str, Any] = {
        "trials": len(table),
        "failed": int((table["error"] != "").sum()),
        "best_trial": best,
    }
    if as_json:
        summary["best"] = table.loc[[best], columns].to_dict("records")[0]
    else:
        print(table[[*columns, "error"] if summary["failed"] else columns].to_string(), end="\n\n")
    print_fields(summary, as_json)
