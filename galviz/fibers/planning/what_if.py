"""The optimal score as a function of exposures, fibers or fields, and its inverse."""

import time
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr

from galviz.core.errors import InputError
from galviz.fibers.planning.problem import PlanningProblem
from galviz.fibers.planning.survey import Survey

SurveyResource = Literal["exposures", "fibers", "fields"]
RESOURCES = get_args(SurveyResource)


def completion_against(
    survey: Survey,
    resource: SurveyResource,
    values: Iterable[int] | None = None,
    time_limit: float = 60.0,
) -> xr.Dataset:
    """Compute the optimal score of a survey at several values of one resource.

    The score is the minimum over classes of completion divided by goal.

    Parameters
    ----------
    survey : Survey
        Supplies the classes and the two resources that stay fixed.
    resource : {"exposures", "fibers", "fields"}
        The resource to vary.
    values : iterable of int, optional
        Numbers of exposures per field, fibers or fields. By default, up to 13 evenly spaced values
        that end at twice the survey's value, or at 12 if that is greater.
    time_limit : float, default 60
        Solver time in seconds, shared by all `values`.

    Returns
    -------
    xarray.Dataset
        ``optimum``, the score of the best plan found, and ``bound``, a proven upper bound, as
        fractions from 0 to 1 along the dimension `resource`. They differ only where the solver
        timed out or failed.

    Raises
    ------
    InputError
        If `resource` is unknown, or one of `values` or `time_limit` is out of range.

    See Also
    --------
    needed_for : The inverse.

    Examples
    --------
    >>> import galviz
    >>> classes = {"class": ["LRG"], "exposures": [4], "count": [100]}
    >>> survey = galviz.Survey(classes, fibers=10, exposures=8)
    >>> galviz.completion_against(survey, "exposures", [4, 8, 40])["optimum"].values
    array([0.1, 0.2, 1. ])
    """
    from galviz.fibers.planning.exact import solve_exactly

    problem, deadline = _build_problem(survey, resource), _start_time_limit(time_limit)
    current_value = getattr(survey, resource)
    if values is None:
        allowed = _get_value_range(problem, resource)
        max_value = min(max(2 * current_value, 12), allowed[-1])
        values = np.unique(np.linspace(allowed[0], max_value, 13).round())
    values = [int(value) for value in values]
    for value in values:
        survey.validate_parameter(resource, value)
    solutions = []
    for index, value in enumerate(values):
        now = time.monotonic()
        value_deadline = now + (deadline - now) / (len(values) - index)
        solutions.append(solve_exactly(_replace_resource(problem, resource, value), value_deadline))
    return xr.Dataset(
        {
            "optimum": (resource, [solution.score for solution in solutions], {"units": "1"}),
            "bound": (resource, [solution.bound for solution in solutions], {"units": "1"}),
        },
        coords={resource: values},
        attrs={"now": current_value, "measure": problem.score_label},
    )


def needed_for(
    survey: Survey,
    completion: float,
    resource: SurveyResource = "exposures",
    time_limit: float = 60.0,
) -> int:
    """Find the minimum value of a resource for which some plan reaches a completion.

    Parameters
    ----------
    survey : Survey
        Supplies the classes and the two resources that stay fixed.
    completion : float
        The required score, a fraction in (0, 1]: the minimum over classes of completion divided
        by goal.
    resource : {"exposures", "fibers", "fields"}, default "exposures"
        The resource to minimize.
    time_limit : float, default 60
        Solver time in seconds for the entire search.

    Returns
    -------
    int
        The proven minimum number of exposures per field, fibers or fields.

    Raises
    ------
    InputError
        If an argument is out of range, if no allowed value reaches `completion`, or if the minimum
        is not proven within `time_limit`. The last message gives the range of the minimum.

    See Also
    --------
    completion_against : The inverse.

    Examples
    --------
    >>> import galviz
    >>> classes = {"class": ["LRG"], "exposures": [4], "count": [100]}
    >>> galviz.needed_for(galviz.Survey(classes, fibers=10, exposures=8), 0.9, "fibers")
    45
    """
    from galviz.fibers.planning.exact import ArcFlowModel

    if not 0 < completion <= 1:
        raise InputError(f"completion must be above 0 and at most 1, but is {completion}.")
    problem, deadline = _build_problem(survey, resource), _start_time_limit(time_limit)
    values = _get_value_range(problem, resource)

    def meets_time_bound(value: int) -> bool:
        return _replace_resource(problem, resource, value).time_bound >= completion - 1e-12

    # The minimum is usually just above the time bound: search exponentially from it, then bisect.
    low = values.start + bisect_left(values, True, key=meets_time_bound)
    high, stride = values.stop, 1
    while low < high:
        value = min(low + stride - 1, (low + high) // 2)
        model = ArcFlowModel(_replace_resource(problem, resource, value))
        counts, is_infeasible = model.find_plan(completion, deadline)
        if counts is not None:
            high = value
        elif is_infeasible:
            low, stride = value + 1, 2 * stride
        else:
            interval = f"from {low:,} to {high:,}" if high in values else f"at least {low:,}"
            raise InputError(
                f"A {problem.score_label} of {completion:.1%} requires {interval} {resource}. The "
                f"solver did not prove the minimum within {time_limit:g} s. Increase "
                "`time_limit`.",
                parameters=["time_limit"],
            )
    if high not in values:
        raise InputError(
            f"The maximum of {values[-1]:,} {resource} does not reach a {problem.score_label} of "
            f"{completion:.1%}."
        )
    return high


def analyze_resource(survey: Survey, resource: SurveyResource, completion: float) -> xr.Dataset:
    """Return ``completion_against``, with a caption for ``needed_for`` in ``attrs['answer']``."""
    curve = completion_against(survey, resource)
    try:
        min_value = needed_for(survey, completion, resource)
        caption = f"{min_value:,} {resource} reach a {curve.attrs['measure']} of {completion:.1%}."
    except InputError as error:
        caption = str(error)
    return curve.assign_attrs(answer=caption)


def _build_problem(survey: Survey, resource: SurveyResource) -> PlanningProblem:
    """Validate ``survey``, allowing too few exposures if they are the ``resource`` to vary."""
    if resource not in RESOURCES:
        raise InputError(f"resource must be exposures, fibers or fields, but is '{resource}'.")
    exposures = max(int(survey.classes["exposures"].max()), survey.exposures)
    overrides = {"exposures": exposures} if resource == "exposures" else {}
    return Survey(**survey.build_record()["survey"] | overrides).build_problem()


def _replace_resource(
    problem: PlanningProblem, resource: SurveyResource, value: Any
) -> PlanningProblem:
    return replace(problem, **{resource: value})


def _get_value_range(problem: PlanningProblem, resource: SurveyResource) -> range:
    min_value = int(problem.class_exposures.max()) if resource == "exposures" else 1
    return range(min_value, Survey.param[resource].bounds[1] + 1)


def _start_time_limit(time_limit: float) -> float:
    """Compile the kernels, then return the deadline that is ``time_limit`` seconds from now."""
    from galviz.fibers.planning.local_search import compile_kernels

    if not time_limit >= 0:
        raise InputError(f"time_limit must be at least 0 seconds, but is {time_limit}.")
    compile_kernels()
    return time.monotonic() + time_limit
