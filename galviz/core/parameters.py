"""Parameter types that validate, parse and format their own values.

The constructor, an assignment, a widget, a link and a flag all use these methods, so they agree.
"""

import math
import os
import reprlib
from itertools import groupby
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import param

from galviz.core.errors import InputError, format_list
from galviz.core.number_text import normalize_ranges, parse_integer, parse_number

_MAX_LIST_LENGTH = 100_000


class Setting[T](param.Parameter[T]):
    """The base class of all settings.

    A subclass defines ``valid_values`` and ``convert_value``, and also ``parse_text`` and
    ``format_value`` if its text form is not the value itself.
    """

    annotation = "Any"
    """The type of its keyword, as source text."""
    parses_strings = False
    """Whether a string that is assigned in Python is parsed, as a widget's text is."""

    @property
    def valid_values(self) -> str:
        """The valid values, as a phrase for messages and the reference."""
        raise NotImplementedError

    @property
    def flag_type(self) -> object:
        """The type of its flag on the command line. A string is passed to ``parse_value``."""
        return str

    def convert_value(self, value: Any) -> T:
        """Return the value to store, or raise ValueError or TypeError."""
        raise NotImplementedError

    def parse_text(self, text: str) -> object:
        """Convert text to an unvalidated value, or raise ValueError or KeyError."""
        return text

    def format_value(self, value: T) -> str:
        """Format a value so that ``parse_value`` restores it exactly."""
        return str(value)

    def validate_value(self, value: object) -> T:
        """Return the value to store, or raise InputError."""
        try:
            is_text = self.parses_strings and isinstance(value, str)
            return self.convert_value(self.parse_text(str(value)) if is_text else value)
        except InputError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise self.build_error(value) from error

    def parse_value(self, text: str) -> T:
        """Parse and validate text, or raise InputError."""
        try:
            value = self.parse_text(text)
        except (ValueError, KeyError, OverflowError) as error:
            raise self.build_error(text) from error
        return self.validate_value(value)

    def build_error(self, value: object) -> InputError:
        message = f"`{self.name}` cannot be {reprlib.repr(value)}: expected {self.valid_values}."
        return InputError(message, parameters=[str(self.name)])

    def __set__(self, owner: param.Parameterized | None, value: object) -> None:
        super().__set__(owner, self.validate_value(value))


class _Bounded[T](Setting[T]):
    """A number within ``bounds``. ``zero_label``, such as "Auto", is the text form of 0."""

    bounds: Any
    zero_label: str
    parses_strings = True

    def __init__(self, *default: Any, zero_label: str = "", **options: Any) -> None:
        super().__init__(*default, **options)
        self.zero_label = zero_label

    def _is_zero_label(self, text: str) -> bool:
        spellings = ("", "auto", self.zero_label.casefold())
        return bool(self.zero_label) and text.strip().casefold() in spellings

    def _check_bounds(self, value: Any, expected_type: type[Any]) -> None:
        low, high = self.bounds
        if isinstance(value, bool) or not isinstance(value, expected_type):
            raise TypeError(value)
        if not low <= value <= (np.inf if high is None else high):
            raise ValueError(value)

    def _format_bounds(self) -> str:
        low, high = self.bounds
        suffix = f", or {self.zero_label}" if self.zero_label else ""
        return f"from {low:g} " + ("up" if high is None else f"to {high:,.10g}") + suffix


class Number(_Bounded[float], param.Number[float]):
    __slots__ = ("zero_label",)
    annotation = "float"

    @property
    def valid_values(self) -> str:
        return f"a number {self._format_bounds()}"

    def convert_value(self, value: Any) -> float:
        self._check_bounds(value, Real)
        return int(value) if isinstance(value, Integral) else float(value)

    def parse_text(self, text: str) -> float:
        return 0.0 if self._is_zero_label(text) else parse_number(text)

    def format_value(self, value: float) -> str:
        return self.zero_label if self.zero_label and value == 0 else format_number(value)


class Fraction(Number):
    """A number that may also be entered as a percentage."""

    def parse_text(self, text: str) -> float:
        if (text := text.strip()).endswith("%"):
            return round(parse_number(text[:-1]) / 100, 12)
        return super().parse_text(text)


class Integer(_Bounded[int], param.Integer[int]):
    __slots__ = ("zero_label",)
    annotation = "int"

    @property
    def valid_values(self) -> str:
        return f"an integer {self._format_bounds()}"

    def convert_value(self, value: Any) -> int:
        self._check_bounds(value, Integral)
        return int(value)

    def parse_text(self, text: str) -> int:
        return 0 if self._is_zero_label(text) else parse_integer(text)

    def format_value(self, value: int) -> str:
        return self.zero_label if self.zero_label and value == 0 else str(value)


class Boolean(Setting[bool], param.Boolean[bool]):
    annotation = "bool"
    valid_values = "true or false"
    flag_type = bool

    def convert_value(self, value: Any) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise TypeError(value)
        return bool(value)

    def parse_text(self, text: str) -> bool:
        return {"true": True, "false": False, "1": True, "0": False}[text.casefold()]


class Choice(Setting[str], param.Selector[str]):
    annotation = "str"

    @property
    def valid_values(self) -> str:
        return f"one of {format_list(self.objects, 20)}"

    @property
    def flag_type(self) -> object:
        return Literal[tuple(self.objects)]

    def convert_value(self, value: Any) -> str:
        if not isinstance(value, str) or value not in self.objects:
            raise ValueError(value)
        return str(value)


class Text(Setting[str], param.String[str]):
    """A string or a path. A path is stored as a string, so that a run can record it as JSON."""

    annotation = "str"
    valid_values = "text"

    def convert_value(self, value: Any) -> str:
        if not isinstance(text := os.fspath(value), str):
            raise TypeError(value)
        return str(text)


class ColumnName(Text):
    """The name of a column. The app offers the columns of its table in a list.

    Parameters
    ----------
    default : str
        The default name. An empty one lets the reader detect the column.
    side_tables : tuple of str, optional
        The options that name the tables which may hold the column, in order of precedence.
    in_main_file : bool, default True
        Whether the main file holds the column when none of ``side_tables`` is given.
    """

    __slots__ = ("in_main_file", "side_tables")

    def __init__(
        self,
        default: str = "",
        *,
        side_tables: tuple[str, ...] = (),
        in_main_file: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(default, **options)
        self.side_tables, self.in_main_file = side_tables, in_main_file


class DaskScheduler(Setting[Any]):
    """A Dask scheduler's address or a ``distributed.Client``. Empty selects local workers."""

    valid_values = "the address of a Dask scheduler, or a distributed.Client"

    def convert_value(self, value: Any) -> Any:
        if value is None or isinstance(value, str):
            return value or ""
        from distributed import Client

        if not isinstance(value, Client):
            raise TypeError(value)
        return value

    def format_value(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if value.scheduler is None:
            raise InputError("The Dask Client given as scheduler is closed.")
        return str(value.scheduler.address)


class Names(Setting[list[str]], param.List[list[str]]):
    annotation = "Sequence[str]"
    valid_values = "a list of names"

    def convert_value(self, value: Any) -> list[str]:
        if not isinstance(value, list | tuple) or not all(isinstance(n, str) for n in value):
            raise TypeError(value)
        return list(value)

    def parse_text(self, text: str) -> list[str]:
        return [token.strip() for token in text.split(",") if token.strip()]

    def format_value(self, value: list[str]) -> str:
        return ",".join(value)


class Integers(Setting[list[int]], param.List[list[int]]):
    """Integers. Consecutive ones are formatted as a range, as in ``7,101-150``."""

    annotation = "Sequence[int]"
    valid_values = "a list of integers and ranges, such as 7, 101-150"
    parses_strings = True

    def convert_value(self, value: Any) -> list[int]:
        if not all(isinstance(n, Integral) for n in value):
            raise TypeError(value)
        return [int(number) for number in value]

    def parse_text(self, text: str) -> list[int]:
        ends = (token.partition("-") for token in split_numbers(normalize_ranges(text)))
        spans = [range(int(first), int(last if dash else first) + 1) for first, dash, last in ends]
        if not all(spans) or sum(span.stop - span.start for span in spans) > _MAX_LIST_LENGTH:
            raise ValueError(text)
        return [number for span in spans for number in span]

    def format_value(self, value: list[int]) -> str:
        runs = groupby(enumerate(value), lambda pair: pair[1] - pair[0])
        spans = ([number for _, number in run] for _, run in runs)
        return ",".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)


class Numbers(Setting[list[float]], param.List[list[float]]):
    annotation = "Sequence[float]"
    valid_values = "a list of numbers"
    parses_strings = True

    def convert_value(self, value: Any) -> list[float]:
        if not all(math.isfinite(number) for number in value):
            raise TypeError(value)
        return [float(number) for number in value]

    def parse_text(self, text: str) -> list[float]:
        return [parse_number(token) for token in split_numbers(text)]

    def format_value(self, value: list[float]) -> str:
        return ",".join(map(format_number, value))


class Input[T](Setting[T | None]):
    """A model's data, or None. ``source_hint`` names the function that creates such an object."""

    __slots__ = ("kind", "source_hint")

    def __init__(self, kind: type[T], source_hint: str, doc: str) -> None:
        self.kind, self.source_hint = kind, source_hint
        super().__init__(None, doc=doc, precedence=-1)

    @property
    def valid_values(self) -> str:
        return f"a {self.kind.__name__}, from {self.source_hint}"

    def convert_value(self, value: Any) -> T | None:
        if not (value is None or isinstance(value, self.kind)):
            raise TypeError(value)
        return value


def split_numbers(text: str) -> list[str]:
    return text.replace(",", " ").replace(";", " ").split()


def format_number(value: float) -> str:
    """Format a number with five significant digits, or with all if five would change it."""
    rounded = f"{value:.5g}".replace("e+0", "e").replace("e+", "e")
    return rounded if float(rounded) == value else repr(value)
