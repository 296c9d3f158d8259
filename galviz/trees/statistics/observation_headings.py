"""Inferring the role, the scale and the unit of each column of observations from its heading."""

import re
import unicodedata

from galviz.core.errors import InputError, format_list
from galviz.io.tables.table import Table
from galviz.io.tables.units import normalize_column_name
from galviz.trees.statistics.estimators import Statistic

_ERROR_REGEX = re.compile(
    r"(?i)err|sigma|delta|uncert|low|high|upp|minus|plus|^[de]_|^d(?:phi|log)"
    r"|_(?:lo|hi|up|dn|min|max)\b"
)
_UPPER_ERROR_REGEX = re.compile(r"(?i)high|upp|plus|_(?:hi|up|max)\b|\+")
_QUALIFIER_REGEX = re.compile(
    r"err(?:or)?|sigma|delta|low(?:er)?|high|upper|minus|plus|log(?:10)?|^[de]|(?:lo|hi|min|max)$"
)
_EDGE_SUFFIXES = (("lo", "hi"), ("low", "high"), ("lower", "upper"), ("min", "max"))
_STELLAR_MASS_PATTERN = r"stellar|m_?(?:star|\*)"
_HALO_MASS_PATTERN = r"halo|m_?(?:h\b|vir|peak|200)"
MASS_PATTERN = rf"mass|{_STELLAR_MASS_PATTERN}|{_HALO_MASS_PATTERN}|^(?:log|lg)?(?:10)?\W?_?m\b"
_VALUE_PATTERNS = {
    Statistic.MASS_FUNCTION: r"phi|φ|density|smf|dn\s*/",
    Statistic.STELLAR_TO_HALO: rf"{_STELLAR_MASS_PATTERN}|ratio",
    Statistic.QUENCHED_FRACTION: r"frac|quench|passive|^f_?q",
    Statistic.MAIN_SEQUENCE: r"(?<!s)sfr|psi",
}
# The logarithm in dn/dlogM, and the dex in Mpc^-3 dex^-1, are the width of a mass bin.
_BIN_WIDTH_REGEX = re.compile(r"(?i)(?:(?:/|\bper\b|(?<=dn))[\s(_]*d?|(?<=[\s_])d)\s*(?:log|lg)")
_LOG_REGEX = re.compile(r"(?i)(?<!cata)log|^lg|[\[(]dex[\])]|(?:err|error|sigma)[_ ]dex")
_POWER_OF_TEN_REGEX = re.compile(
    r"(?i)(?<![\w.])x?(?:(?:10(?:\^|\*\*)[{(]?|1(?:\.0*)?e)([+-]?\d\d?)(?![\d.])|0\.(0*)1(?!\d))"
)
_HUBBLE_REGEX = re.compile(r"/\s*h(?![a-zA-Z])|(?<![a-zA-Z_])h(?:_?\d|\s*(?:\^|\*\*|-\d))")
_UNSUPPORTED_UNIT_REGEX = re.compile(r"(?<![a-zA-Z])(?:c?[kG]pc|[MG]yr)")


def find_bin_edges(table: Table, pattern: str) -> list[str]:
    """Return two labels such as ``z_min`` and ``z_max``, whose stem matches ``pattern``, or []."""
    labels = {normalize_column_name(label): label for label in table.columns}
    pairs = (
        [label, labels[stem + upper]]
        for key, label in labels.items()
        for lower, upper in _EDGE_SUFFIXES
        if (stem := key.removesuffix(lower)) != key
        and stem + upper in labels
        and re.search(pattern, stem)
    )
    return next(pairs, [])


def assign_columns(table: Table, statistic: Statistic) -> tuple[list[str], str, list[str]]:
    """Return the labels of the mass or its two bin edges, the value, and the value's errors.

    The lower error is first.
    """
    labels = table.columns
    errors = list(filter(_ERROR_REGEX.search, labels)) if table.has_header else labels[2:]
    candidates = [label for label in labels if label not in errors]

    def select_matches(pattern: str) -> list[str]:
        return [label for label in candidates if re.search(pattern, label, re.IGNORECASE)]

    halo_masses = select_matches(_HALO_MASS_PATTERN) * (statistic == Statistic.STELLAR_TO_HALO)
    values = select_matches(_VALUE_PATTERNS[statistic])
    masses = halo_masses or [label for label in select_matches(MASS_PATTERN) if label not in values]
    mass_labels = masses[:1] or find_bin_edges(table, MASS_PATTERN) or candidates[:1]
    mass_stems = set(map(_get_stem, mass_labels))
    errors = [label for label in errors if _get_stem(label) not in mass_stems]
    candidates = [label for label in candidates if label not in mass_labels]
    if not candidates or len(errors) > 2:
        raise InputError(
            f"{table.name} has the columns {format_list(labels)}. Expected a mass, a value, and "
            "at most two errors of the value."
        )
    if len(values := select_matches(_VALUE_PATTERNS[statistic]) or candidates) > 1:
        raise InputError(
            f"{table.name} has several columns that may hold the {statistic}: "
            f"{format_list(values)}. Keep one, and put 'error' in the heading of each error."
        )
    return mass_labels, values[0], sorted(errors, key=lambda e: bool(_UPPER_ERROR_REGEX.search(e)))


def is_logarithm(table: Table, label: str) -> bool:
    """Return whether the heading or the unit of a column states that it holds logarithms."""
    return bool(_LOG_REGEX.search(_BIN_WIDTH_REGEX.sub("", _format_heading(table, label))))


def parse_unit_factor(table: Table, label: str) -> float | None:
    """Return the factor in a heading such as ``phi [1e-3 Mpc^-3]`` or ``M/10^10``, if it has one.

    Raise InputError for any other unit that differs from the statistic's.
    """
    heading = _format_heading(table, label)
    if _HUBBLE_REGEX.search(heading) or re.search(r"\bh\b", table.get_unit(label) or ""):
        raise InputError(
            f"{table.name}: the unit of '{label}' has a factor of h. Remove it from the heading "
            "and set `hubble` to 1, or to 0.7 for h70.",
            parameters=["hubble"],
        )
    matches = list(_POWER_OF_TEN_REGEX.finditer(heading))
    # In "phi x 10^3" the factor may multiply either the values or their unit.
    is_ambiguous = any(
        not re.search(r"(?:/|[\[(]\s*×?)\s*$", heading[: m.start()]) for m in matches
    )
    if is_ambiguous or len(matches) > 1 or _UNSUPPORTED_UNIT_REGEX.search(heading):
        raise InputError(
            f"{table.name}: the unit in '{heading:.60}' is ambiguous or not supported. Use M☉, Mpc "
            "and years, with any factor first, as in 'phi [1e-3 Mpc^-3]'."
        )
    if not matches:
        return 0.01 if "%" in heading else None
    if is_logarithm(table, label):
        raise InputError(
            f"{table.name}: '{label}' is a logarithm with a scale factor, which is ambiguous. "
            "Convert the values, and remove the factor from the unit."
        )
    exponent, zeros = matches[0].groups()
    return float(f"1e{exponent or -len(zeros) - 1}")


def _format_heading(table: Table, label: str) -> str:
    """Return the label with any unit from the file's metadata, and with ``^`` for superscripts."""
    heading = f"{label} [{table.units[label]}]" if table.units.get(label) else label
    heading = re.sub("[⁻⁺⁰¹²³⁴-⁹]+", r"^\g<0>", heading)
    return unicodedata.normalize("NFKC", heading).replace("−", "-")


def _get_stem(label: str) -> str:
    """Reduce ``logM``, ``e_logM`` and ``logM_high`` to ``m``."""
    return _QUALIFIER_REGEX.sub("", normalize_column_name(label))
