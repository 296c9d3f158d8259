"""Reading the equinox that a table states, and converting its positions to J2000.

An equinox is a string such as ``B1950`` (FK4) or ``J1975`` (FK5). ICRS counts as ``J2000``,
since the two differ by under 0.1 arcsec.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from galviz.core.errors import InputError, format_list
from galviz.fibers.instruments.arrays import FloatArray
from galviz.io.tables.table import Table
from galviz.io.tables.units import normalize_column_name

J2000 = "J2000"
_FIRST_JULIAN_YEAR = 1984  # the FITS standard takes an earlier equinox with no system as FK4
_MAX_EQUINOX_COUNT = 100  # each takes one coordinate transformation
_SYSTEM_DEFAULTS = {"FK4": "B1950", "FK4-NO-E": "B1950", "FK5": J2000, "ICRS": J2000}
_EQUINOX_SYNONYMS = ("epoch", "frame", "radesys", "coordsys")
_YEAR = r"(?:18|19|20)\d\d(?:\.\d+)?"
# Another year in a column label, such as J2016 or J1991.25, is usually an epoch of observation.
_EQUINOX_IN_TEXT = re.compile(
    rf"(?i)(?<![\d.])(B{_YEAR}|J?(?:1900|1950|2000)(?:\.0)?|FK4|FK5|ICRS)(?!\.?\d)"
)
_EQUINOX_IN_DESCRIPTION = re.compile(rf"(?i)\beq(?:uinox)?[ =:]+([BJ]?{_YEAR})")


def remove_equinox_from_units(table: Table, labels: list[str]) -> Table:
    """Return ``table`` with units such as ``deg, B1950`` reduced to the angular unit."""
    units = {
        label: _EQUINOX_IN_TEXT.sub("", unit).strip(" ,;()") or "none"
        for label in labels
        if (unit := table.get_unit(label)) and _EQUINOX_IN_TEXT.search(unit)
    }
    return replace(table, units=table.units | units)


def convert_to_j2000(
    table: Table, labels: list[str], ra: FloatArray, dec: FloatArray
) -> tuple[FloatArray, FloatArray, list[str]]:
    """Return RA and Dec in J2000 degrees, and the equinoxes that they were converted from.

    ``labels`` are the labels of the columns that ``ra`` and ``dec`` were read from.
    """
    equinoxes = _read_equinoxes(table, labels)
    converted = sorted(set(equinoxes.unique()) - {J2000})
    if len(converted) > _MAX_EQUINOX_COUNT:
        raise InputError(
            f"{table.name} has {len(converted):,} different equinoxes, over the limit of "
            f"{_MAX_EQUINOX_COUNT}. Convert its positions to J2000."
        )
    ra, dec = ra.copy(), dec.copy()
    for equinox in converted:
        from astropy.coordinates import SkyCoord  # slow to import, and seldom needed

        mask, frame = (equinoxes == equinox).to_numpy(), "fk4" if equinox[0] == "B" else "fk5"
        positions = SkyCoord(ra[mask], dec[mask], unit="deg", frame=frame, equinox=equinox).icrs
        ra[mask], dec[mask] = positions.ra.deg, positions.dec.deg
    return ra, dec, converted


def find_outdated_columns(table: Table) -> set[str]:
    """Return the equinox columns whose values are wrong beside J2000 positions."""
    return {
        label
        for label in (table.find_column(["equinox"]), *_find_b1950_columns(table))
        if label
        and any(_parse_equinox(cell) != J2000 for cell in set(table.read_strings(label)) - {""})
    }


def _parse_equinox(text: str, system: str = "") -> str:
    """Normalize text such as ``1950.0``, ``b1950`` or ``FK4``. Return "" for anything else."""
    text = text.strip().upper().replace(",", ".")
    if not (match := re.fullmatch(rf"([BJ]?) ?({_YEAR})\.?", text)):
        return _SYSTEM_DEFAULTS.get(text or system, "")
    year = float(match[2])
    default_prefix = "B" if year < _FIRST_JULIAN_YEAR else "J"
    return f"{match[1] or _SYSTEM_DEFAULTS.get(system, default_prefix)[0]}{year:.7g}"


def _read_equinoxes(table: Table, labels: list[str]) -> pd.Series:
    """Return each row's equinox. Column labels override a column, which overrides the header."""
    label_equinoxes = {
        equinox for label in labels for equinox in _read_label_equinoxes(table, label)
    }
    if len(label_equinoxes) > 1:
        raise InputError(
            f"{table.name} states {len(label_equinoxes)} equinoxes for {format_list(labels)}: "
            f"{format_list(sorted(label_equinoxes))}. Select columns of one equinox, or convert "
            "them to J2000."
        )
    if label_equinoxes:
        return pd.Series(label_equinoxes.pop(), range(len(table)))
    default = _read_header_equinox(table)
    if not (label := table.find_column(["equinox", *_find_b1950_columns(table)])):
        return pd.Series(default or J2000, range(len(table)))
    cells = pd.Series(table.read_strings(label))
    equinoxes = cells.map({cell: _parse_equinox(cell) for cell in cells.unique()})
    if not default and equinoxes[cells != ""].eq(J2000).all():
        default = J2000
    equinoxes[cells == ""] = default
    table.reject_rows(equinoxes == "", label, "but expected an equinox such as J2000 or B1950")
    return equinoxes


def _find_b1950_columns(table: Table) -> list[str]:
    """Find columns such as ``epoch`` that hold B1950 or FK4, not dates or frame numbers."""
    labels = []
    for label, cells in zip(table.columns, table.cells.columns, strict=True):
        if normalize_column_name(label) in _EQUINOX_SYNONYMS and not pa.types.is_nested(cells.type):
            values = {_parse_equinox(cell) for cell in set(table.read_strings(label)) - {""}}
            if "B1950" in values and values <= {"B1950", J2000}:
                labels.append(label)
    return labels


def _read_label_equinoxes(table: Table, label: str) -> set[str]:
    """Return what a column's label and unit state, or else its COOSYS or its description."""
    if match := _EQUINOX_IN_TEXT.search(f"{label} {table.units.get(label, '')}"):
        return {_parse_equinox(match[1])}
    coordinate_systems = [
        (str(entry["system"] or "eq_FK5"), str(entry["equinox"] or ""))  # VOTable's default
        for entry in table.metadata.get("coordinate_systems", {}).get(label, [])
    ]
    equatorial = [pair for pair in coordinate_systems if pair[0].startswith(("eq_", "ICRS"))]
    if coordinate_systems:
        return {_parse_system(table, *pair) for pair in equatorial or coordinate_systems}
    description = table.metadata.get("column_descriptions", {}).get(label, "")
    match = _EQUINOX_IN_DESCRIPTION.search(description) or _EQUINOX_IN_TEXT.search(description)
    return {_parse_equinox(match[1])} if match else set()


def _read_header_equinox(table: Table) -> str:
    """Return the equinox in header keywords or a comment line, or "" if there is none."""
    keywords = {normalize_column_name(str(key)): value for key, value in table.metadata.items()}
    if isinstance(ipac_keywords := keywords.get("keywords"), Mapping):
        keywords |= {
            normalize_column_name(str(key)): entry.get("value", "")
            for key, entry in ipac_keywords.items()
            if isinstance(entry, Mapping)
        }
    for comment in np.atleast_1d(keywords.get("comments", [])):
        if match := re.fullmatch(rf"(?i)\W*equinox\W+([BJ]?{_YEAR})\W*", str(comment)):
            keywords.setdefault("equinox", match[1])
    system = str(keywords.get("radesys") or keywords.get("radecsys") or "")
    equinox = str(keywords.get("equinox") or "")
    # EPOCH is the FITS standard's deprecated name for EQUINOX, and often an observation date.
    if not equinox and _parse_equinox(str(keywords.get("epoch", ""))) == "B1950":
        equinox = str(keywords["epoch"])
    return _parse_system(table, system, equinox) if system or equinox else ""


def _parse_system(table: Table, system: str, equinox: str) -> str:
    """Combine a FITS ``RADESYS`` or a VOTable system with its equinox. Either may be empty."""
    name = system.strip().upper().removeprefix("EQ_")
    if name == "ICRS":
        return J2000
    if (not name or name in _SYSTEM_DEFAULTS) and (parsed := _parse_equinox(equinox, name)):
        return parsed
    raise InputError(
        f"{table.name} states the coordinate system '{system:.20}' and the equinox "
        f"'{equinox:.20}'. Expected ICRS, FK5 or FK4, with an equinox such as J2000 or B1950."
    )
