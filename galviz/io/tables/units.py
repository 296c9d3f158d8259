"""Parsing units in headings and in rows of units."""

import re
from functools import lru_cache

_BRACKETED_UNIT_REGEX = re.compile(r"(?:\[(.{0,99})\]|\((.{0,99})\))\s*$")
_UNIT_ALIASES = {
    "": ("", "none", "-", "--", "---", "#", "n", "count", "number", "ct"),
    "deg": ("deg", "degs", "degree", "degrees", "°", "d:m:s", "dms", "dd:mm:ss", "+dd:mm:ss"),
    "rad": ("rad", "radian", "radians"),
    "s": ("s", "sec", "secs", "second", "seconds"),
    "min": ("min", "mins", "minute", "minutes"),
    "h": ("h", "hr", "hrs", "hour", "hours", "hourangle", "h:m:s", "hms", "hh:mm:ss"),
}
_CANONICAL_UNITS = {alias: unit for unit, aliases in _UNIT_ALIASES.items() for alias in aliases}
TIME_UNITS, ANGLE_UNITS = ("s", "min", "h"), ("deg", "rad")
_UNIT_SUFFIX_REGEX = re.compile(
    r"(?i)(?:[\W_]|^(?:ra|dec?)|exp\W?_?time|(?-i:[a-z](?=[A-Z][a-z])))"
    r"(s|sec|seconds|mins?|minutes|h|hrs?|hours|hms|deg|rad)\W*$"
)


@lru_cache(4096)
def normalize_column_name(name: str) -> str:
    """Reduce a heading to its letters and digits: ``Halo Mass [Msun]`` gives ``halomass``."""
    return re.sub(r"[\W_]", "", _BRACKETED_UNIT_REGEX.sub("", name).casefold())


def strip_unit(heading: str) -> str:
    """Reduce ``sfr [Msun/yr]`` to ``sfr``. Brackets with no preceding space are kept."""
    return re.sub(r"\s+(\[.{0,99}\]|\(.{0,99}\))\s*$", "", heading)


def parse_bracketed_unit(heading: str) -> str:
    match = _BRACKETED_UNIT_REGEX.search(heading)
    return (match[1] or match[2] or "") if match else ""


def parse_unit_suffix(heading: str) -> str:
    """Return the unit suffix of a heading such as ``exptime_hours`` or ``raDeg``, or ''."""
    match = _UNIT_SUFFIX_REGEX.search(heading)
    return match[1].lower() if match else ""


def normalize_unit(unit: str) -> str:
    """Return astropy's spelling of a unit, or '' for a count or only a coordinate frame."""
    stripped = re.sub(r"(?i)\b(j?2000(\.0)?|icrs|decimal)\b", "", unit).strip(" ,;'\"")
    return _CANONICAL_UNITS.get(stripped.casefold(), stripped)


def is_unit(text: str) -> bool:
    import astropy.units

    unit = astropy.units.Unit(normalize_unit(text), parse_strict="silent")
    return not isinstance(unit, astropy.units.UnrecognizedUnit)
