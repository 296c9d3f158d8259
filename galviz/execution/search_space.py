"""The trials of a sweep, from lists and ranges of settings."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import param
from numpy.random import RandomState

from galviz.core.errors import InputError
from galviz.core.model import Model

MAX_TRIALS = 10_000
_MAX_VALUE_COUNT = 1_000_000  # of one setting; a random search draws from them


@dataclass(frozen=True)
class Range:
    """A closed interval of a numeric setting."""

    low: float
    high: float
    is_integer: bool

    def rvs(self, random_state: RandomState) -> float:
        """Draw a value for scikit-learn. Two decades or more are log-uniform."""
        if self.low > 0 and self.high >= 100 * self.low:
            value = math.exp(random_state.uniform(math.log(self.low), math.log(self.high)))
        else:
            margin = 0.5 if self.is_integer else 0  # so that the ends are as likely as the rest
            value = random_state.uniform(self.low - margin, self.high + margin)
        return round(value) if self.is_integer else value


type Space = dict[str, list[Any] | Range]


def parse_space(model: Model[Any], lines: Iterable[str]) -> dict[str, Sequence[object]]:
    """Parse lines such as ``width=16,32`` or ``learning_rate=0.001..0.1``.

    In a list setting, ``+`` joins the items of one value: ``features=a,a+b``.
    """
    space: dict[str, Sequence[object]] = {}
    for line in filter(str.strip, lines):
        name, equals, text = (part.strip() for part in line.partition("="))
        name = name.replace("-", "_")
        if not equals or name in space:
            raise InputError(
                f"'{line:.60}' is invalid. Expected a setting, named once, and its values, "
                "like width=16,32."
            )
        parameter = model.get_setting_owner(name).get_setting(name)
        if isinstance(parameter, param.Number) and re.search(r"\.\.\.|\d,0\d", text):
            raise InputError(
                f"'{line:.60}' is ambiguous. Write numbers like 0.05 or 1000, and a "
                "range like 0.1..0.5."
            )
        if isinstance(parameter, param.Number) and ".." in text:
            space[name] = tuple(parameter.parse_value(end) for end in text.split("..", 1))
        else:
            is_list = isinstance(parameter, param.List)
            tokens = (
                token.replace("+", ",") if is_list else token.strip() for token in text.split(",")
            )
            space[name] = [parameter.parse_value(token) for token in tokens]
    return space


def validate_space(model: Model[Any], space: Mapping[str, object]) -> Space:
    """Validate each setting's values, and convert a tuple of numbers to a ``Range``."""
    if not space:
        raise InputError("Name at least one setting to vary, like width=16,32.")
    validated: Space = {}
    for name, requested in space.items():
        setting = model.get_setting_owner(name).get_setting(name)
        values = (
            requested
            if isinstance(requested, Iterable) and not isinstance(requested, str)
            else [requested]
        )
        if len(values := list(islice(values, _MAX_VALUE_COUNT + 1))) > _MAX_VALUE_COUNT:
            raise InputError(
                f"{name} has over {_MAX_VALUE_COUNT:,} values. Pass the two ends as a tuple, and "
                "set `trials`.",
                parameters=["trials"],
            )
        if not (values := [setting.validate_value(value) for value in values]):
            raise InputError(f"{name} has no values to try.")
        if isinstance(requested, tuple) and isinstance(setting, param.Number):
            if len(values) != 2 or math.isinf(max(values)):
                raise InputError(f"The range of {name} needs two finite ends. Or list its values.")
            validated[name] = Range(min(values), max(values), isinstance(setting, param.Integer))
        else:
            validated[name] = values
    return validated


def list_trials(space: Space, draw_count: int, seed: int) -> list[dict[str, Any]]:
    """Return the full grid if ``draw_count`` is 0, or else that many distinct random points."""
    if draw_count < 0:
        raise InputError(
            f"`trials` cannot be {draw_count}: expected 0 for the full grid, or more.",
            parameters=["trials"],
        )
    lists = {name: values for name, values in space.items() if isinstance(values, list)}
    if (ranges := [name for name in space if name not in lists]) and not draw_count:
        raise InputError(
            f"{ranges[0]} is a range, which needs random trials. Set `trials`, or list its values.",
            parameters=["trials"],
        )
    grid_size = math.prod(map(len, lists.values()))
    if (total := draw_count or grid_size) > MAX_TRIALS:
        raise InputError(f"{total:,} trials are over the limit of {MAX_TRIALS:,}.")
    if not ranges and total >= grid_size:
        return [dict(zip(space, point, strict=True)) for point in product(*lists.values())]
    from sklearn.model_selection import ParameterSampler

    # An integer range may repeat a point, and may have fewer points than were requested.
    points: dict[str, dict[str, Any]] = {}
    for point in ParameterSampler(
        space, 20 * draw_count if ranges else draw_count, random_state=seed
    ):
        points.setdefault(repr(point), {name: point[name] for name in space})
        if len(points) == draw_count:
            break
    return list(points.values())


def match_stored_trial(space: Space, trial: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of the space that equal a stored trial's, with None where it has none."""
    matched = {}
    for name, values in space.items():
        value = trial.get(name, math.nan)
        if isinstance(values, Range):
            matched[name] = value if values.low <= value <= values.high else None
        else:
            matched[name] = next((listed for listed in values if listed == value), None)
    return matched
