"""The settings of a night plan, and the parameter types of dates."""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import numpy as np
import param

from galviz.core.model import Settings
from galviz.core.parameters import Number, Setting
from galviz.fibers.nights.config import MAX_NIGHTS, NightConfig

_MIN_YEAR, _MAX_YEAR = 2000, 2098  # astropy's built-in ephemeris ends in 2100
# 01/10/2027 is absent, because it may be in January or in October.
_DATE_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_DATE_DESCRIPTION = f"from {_MIN_YEAR} to {_MAX_YEAR}, as year-month-day (2027-10-01)"


def _convert_date(value: object) -> str:
    """Return a date, or unambiguous text, in ISO format. Raise ValueError otherwise."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[D]").item()
    if isinstance(value, str):
        fields = re.sub(r"[-–−/.,\s]+", " ", value).strip()
        fields = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", fields)
        for date_format in _DATE_FORMATS:
            with suppress(ValueError):
                value = datetime.strptime(fields, date_format)
    if not (isinstance(value, date) and _MIN_YEAR <= value.year <= _MAX_YEAR):
        raise ValueError(value)
    return f"{value:%Y-%m-%d}"


class Date(Setting[str], param.String[str]):
    """A calendar date, stored as ISO text so that a run can record it. It may be empty."""

    annotation = "Any"
    valid_values = f"a date {_DATE_DESCRIPTION}"

    def convert_value(self, value: Any) -> str:
        is_empty = value is None or (isinstance(value, str) and not value.strip())
        return "" if is_empty else _convert_date(value)


class Dates(Setting[list[str]], param.List[list[str]]):
    """Distinct calendar dates, stored as sorted ISO text."""

    valid_values = f"up to {MAX_NIGHTS} dates {_DATE_DESCRIPTION}, separated by commas"

    def convert_value(self, value: Any) -> list[str]:
        if isinstance(value, str):
            value = self.parse_text(value)
        values = [value] if isinstance(value, date | np.datetime64) else list(value)
        if len(values) > MAX_NIGHTS:
            raise ValueError(value)
        return sorted(set(map(_convert_date, values)))

    def parse_text(self, text: str) -> list[str]:
        text = re.sub(r",(?=\s*\d{4}\s*(?:[,;]|$))", " ", text)  # as in "Feb 20, 2028"
        tokens = re.split(r"[,;]|\s+(?=\d{4}[-/])", text)
        return [token for token in tokens if token.strip()]

    def format_value(self, value: list[str]) -> str:
        return ",".join(value)


class NightSettings(Settings):
    """The dates and limits within which each exposure is placed in time."""

    # fmt: off
    start_date = Date(
        "", label="First night", precedence=0.26,
        doc="The first night of the night plan, such as 2027-10-01. A night is named by the local "
        "date of its evening. Empty makes no night plan.")
    end_date = Date(
        "", label="Last night", precedence=0.27,
        doc="The last night of the night plan, which ends on the following morning.")
    lost_nights = Dates(
        [], label="Lost nights", precedence=1.08,
        doc="Nights that get no exposure. An observing log's exposures in them do not count.")
    min_elevation = Number(
        NightConfig.min_elevation, bounds=(0, 90), label="Minimum elevation (°)", precedence=1.081,
        doc="The minimum elevation of a pointing in the night plan, in degrees.")
    max_elevation = Number(
        NightConfig.max_elevation, bounds=(0, 90), label="Maximum elevation (°)", precedence=1.082,
        doc="The maximum elevation of a pointing in the night plan, in degrees.")
    max_sun_elevation = Number(
        NightConfig.max_sun_elevation, bounds=(-90, 0), label="Maximum Sun elevation (°)",
        precedence=1.083, doc="The maximum elevation of the Sun in the night plan, in degrees.")
    max_rotator_angle = Number(
        NightConfig.max_rotator_angle, bounds=(1, 180), label="Rotator limit (±°)",
        precedence=1.084,
        doc="The maximum absolute angle of the instrument rotator in the night plan, in degrees.")
    min_moon_separation = Number(
        NightConfig.min_moon_separation, bounds=(0, 180), label="Minimum Moon separation (°)",
        precedence=1.085,
        doc="The minimum angle from a pointing to the Moon while the Moon is up, in degrees. 180 "
        "allows only moonless time.")
    # fmt: on
