"""The commands of ``galviz fibers`` that plan a survey's classes."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import galviz
from galviz.cli.flags import JsonFlag, OutFlag, SaveFlag, build_flags, parse_flags, require_file
from galviz.cli.outputs import check_outputs
from galviz.cli.printing import print_fields, write_and_print_run
from galviz.fibers.planning.model import FiberPlanner
from galviz.fibers.planning.survey import ClassOptions, Survey, open_classes
from galviz.io.file_kinds import FileKind

SurveyFlags: Any = build_flags(Survey, "The survey")
PlannerFlags: Any = build_flags(FiberPlanner, "The planner")
ClassTableFlags: Any = build_flags(ClassOptions, "The class table")
WeightsFlag = Annotated[
    Path | None, Parameter(help="A saved plan, whose network is used with no training.")
]


def load_survey(classes: Path | None, columns: Any, survey: Any) -> Survey:
    require_file(classes, columns)
    return Survey(
        open_classes(classes, **parse_flags(columns)) if classes else None, **parse_flags(survey)
    )


def plan(
    classes: Path | None = None,
    /,
    *,
    weights: WeightsFlag = None,
    out: OutFlag = None,
    save: SaveFlag = None,
    json: JsonFlag = False,
    survey: SurveyFlags = None,
    columns: ClassTableFlags = None,
    planner_flags: PlannerFlags = None,
) -> None:
    """Share the fibers among the CLASSES of a table, or among those of PFS."""
    check_outputs(tables=[out], files=[(save, FileKind.RUN)], inputs=(classes, weights))
    planner = FiberPlanner(
        load_survey(classes, columns, survey), weights=weights, **parse_flags(planner_flags)
    )
    write_and_print_run(planner.fit(), out, save, json)


def need(
    classes: Path | None = None,
    /,
    *,
    completion: Annotated[
        float, Parameter(help="The minimum class completion to reach, from 0 to 1.")
    ] = 0.9,
    of: Annotated[
        Literal["exposures", "fibers", "fields"], Parameter(help="The resource to vary.")
    ] = "exposures",
    time_limit: Annotated[float, Parameter(help="The solver's time limit, in seconds.")] = 60.0,
    json: JsonFlag = False,
    survey: SurveyFlags = None,
    columns: ClassTableFlags = None,
) -> None:
    """Find the fewest exposures, fibers or fields that reach a minimum class completion."""
    amount = galviz.needed_for(load_survey(classes, columns, survey), completion, of, time_limit)
    print_fields({of: amount}, json)
