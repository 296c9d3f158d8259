"""Reading a user's table of an observed statistic."""

import os
import re
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Self

import numpy as np
import pandas as pd

from galviz.core.errors import InputError
from galviz.io.input_files import read_first_bytes, resolve_input_file
from galviz.io.tables.readers import read_table
from galviz.io.tables.records import NUMBER_REGEX
from galviz.io.tables.table import Table, build_table
from galviz.trees.data.topology import BoolArray, FloatArray
from galviz.trees.sampling.catalog import find_nearest_redshift
from galviz.trees.statistics import observation_headings as headings
from galviz.trees.statistics.estimators import Statistic

type ObservationsLike = pd.DataFrame | str | os.PathLike[str]

_MAX_ROWS, _MAX_PLAIN_TEXT_BYTES = 10_000, 1 << 20
_MAX_LOG_MASS = 20
_REDSHIFT_COLUMN_REGEX = re.compile(r"(?i)z\s*[=_]?\s*(\d+\.?\d*)")
_MISSING_VALUE_CODES = (-99, -999, -9999)


@dataclass(frozen=True, eq=False)
class Observations:
    """Points of one statistic, in its units. A missing limit is NaN."""

    label: str
    statistic: Statistic
    log_mass: FloatArray
    value: FloatArray
    low: FloatArray
    high: FloatArray

    def convert_hubble(self, assumed: float, hubble: float) -> Self:
        """Rescale from the ``assumed`` h: M* and SFR as h⁻², halo mass as h⁻¹, density as h³."""
        shift = np.log10(assumed / hubble)
        factor = (hubble / assumed) ** 3 if self.statistic == Statistic.MASS_FUNCTION else 1
        is_log = self.statistic in (Statistic.STELLAR_TO_HALO, Statistic.MAIN_SEQUENCE)
        value, low, high = np.array([self.value, self.low, self.high]) * factor + 2 * shift * is_log
        log_mass = self.log_mass + shift * (1 if self.statistic == Statistic.STELLAR_TO_HALO else 2)
        return replace(self, log_mass=log_mass, value=value, low=low, high=high)


def read_observations(
    source: ObservationsLike, statistic: Statistic, redshift: float
) -> Observations:
    """Read a mass column, a value column, and up to two error columns."""
    table = _read_plain_text(source) or read_table(source, (), max_rows=_MAX_ROWS)
    if not len(table):
        raise InputError(f"{table.name} has no rows.")
    if len(set(table.columns)) < len(table.columns):
        raise InputError(f"{table.name} has duplicate headings. Give each column its own name.")
    table = _select_redshift(table, redshift)
    mass_labels, value_label, error_labels = headings.assign_columns(table, statistic)
    log_mass = np.mean([_read_log_mass(table, label) for label in mass_labels], axis=0)
    with np.errstate(all="ignore"):
        values, is_log = _read_values(table, value_label, error_labels, statistic)
        values = _convert_values(table, value_label, statistic, log_mass, values, is_log)
    if not np.isfinite(values[0]).any():
        raise InputError(f"{table.name} has no valid value in '{value_label}'.")
    label = "Observations" if isinstance(source, pd.DataFrame) else table.name.rsplit(".", 1)[0]
    order = np.argsort(log_mass)
    return Observations(label, statistic, log_mass[order], *values[:, order])


def _read_plain_text(source: object) -> Table | None:
    """Read rows of numbers whose only header is in comments, or return None for other input."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = resolve_input_file(source)
    content = read_first_bytes(path, _MAX_PLAIN_TEXT_BYTES)
    lines = [line.strip() for line in content.decode("utf-8-sig", "replace").splitlines()]
    rows = [_split_numbers(line) for line in lines if line and line[0] != "#"]
    is_numeric = all(NUMBER_REGEX.fullmatch(c) or c.lower() == "nan" for row in rows for c in row)
    if len(rows) > _MAX_ROWS:
        raise InputError(f"{path.name} has more rows than the limit of {_MAX_ROWS:,}.")
    if len(content) == _MAX_PLAIN_TEXT_BYTES or not is_numeric or len(set(map(len, rows))) != 1:
        return None
    comments = [line.lstrip("# \t") for line in lines if line.startswith("#")]
    labels = _find_commented_labels(comments, len(rows[0]))
    names = labels or [f"column {index + 1}" for index in range(len(rows[0]))]
    columns = dict(zip(names, np.array(rows).T, strict=True))
    return build_table(path.name, columns, has_header=bool(labels))


def _split_numbers(line: str) -> list[str]:
    """Split at commas, unless whitespace or semicolons separate numbers with decimal commas."""
    line = line.replace("−", "-").replace('"', "").replace(";", " ")
    if re.search(r"[^,\s]\s+[^,\s]", line):
        return line.replace(",", ".").split()
    return [cell.strip() for cell in line.split(",")]


def _find_commented_labels(comments: list[str], column_count: int) -> list[str]:
    """Return the labels of numbered comments, or of one comment that names every column."""
    numbered = (re.fullmatch(r"(?i)(?:col(?:umn)?\s*)?\(?\d\)?[:.\s]+(\D.*)", c) for c in comments)
    candidates = [[match[1] for match in numbered if match]]
    candidates += [re.split(r"\s*,\s*|\s+(?![\[(])", comment) for comment in reversed(comments)]
    for labels in candidates:
        has_mass = any(
            re.search(headings.MASS_PATTERN, label, re.IGNORECASE) for label in labels[:2]
        )
        if has_mass and len(set(labels)) == len(labels) == column_count:
            return labels
    return []


def _select_redshift(table: Table, redshift: float) -> Table:
    """Keep the rows, or the column such as ``z=0.5``, of the redshift nearest to ``redshift``."""
    edge_labels = headings.find_bin_edges(table, "^(z|redshift)$")
    if label := table.find_column(["redshift", "z"]):
        redshifts = table.read_floats(label, required=True)
        table.reject_rows(redshifts <= -1, label, "but expected a redshift")
        is_selected = redshifts == find_nearest_redshift(table.name, redshifts, redshift)
        return _filter_rows(table, is_selected, [label, *edge_labels])
    if edge_labels:
        low, high = (table.read_floats(label, required=True) for label in edge_labels)
        # A snapshot at z = 0 belongs to a bin that starts at 0.02.
        distances = np.maximum(low - redshift, redshift - high).clip(0)
        index = np.lexsort((abs(low + high - 2 * redshift), distances))[0]
        find_nearest_redshift(table.name, np.clip([redshift], low[index], high[index]), redshift)
        return _filter_rows(table, (low == low[index]) & (high == high[index]), edge_labels)
    matches = filter(None, map(_REDSHIFT_COLUMN_REGEX.fullmatch, table.columns))
    if not (labels := {float(match[1]): match[0] for match in matches}):
        return table
    del labels[find_nearest_redshift(table.name, np.array(list(labels)), redshift)]
    return replace(table, cells=table.cells.drop_columns(list(labels.values())))


def _filter_rows(table: Table, is_selected: BoolArray, dropped_labels: list[str]) -> Table:
    cells = table.cells.drop_columns(dropped_labels).filter(is_selected)
    line_numbers = None if table.line_numbers is None else table.line_numbers[is_selected]
    return replace(table, cells=cells, line_numbers=line_numbers)


def _read_log_mass(table: Table, label: str) -> FloatArray:
    mass, factor = table.read_floats(label, required=True), headings.parse_unit_factor(table, label)
    is_log = not factor and mass.max() <= _MAX_LOG_MASS
    with np.errstate(all="ignore"):
        log_mass = mass if is_log else np.log10(mass * (factor or 1))
    is_valid = (log_mass > 0) & (log_mass <= _MAX_LOG_MASS)
    table.reject_rows(~is_valid, label, "but expected a mass in M☉, or its logarithm")
    return np.asarray(log_mass)


def _read_measurements(table: Table, label: str) -> FloatArray:
    """Read a column, with NaN for an infinite value or a code such as -99."""
    values = table.read_floats(label)
    is_missing = np.isinf(values) | np.isin(np.trunc(values), _MISSING_VALUE_CODES)
    return np.where(is_missing, np.nan, values)


def _read_values(
    table: Table, label: str, error_labels: list[str], statistic: Statistic
) -> tuple[FloatArray, bool]:
    """Return the rows value, low and high in the standard unit, and whether they are logarithms."""
    value, factor = _read_measurements(table, label), headings.parse_unit_factor(table, label)
    is_log = headings.is_logarithm(table, label) or bool((value < 0).any())
    if statistic == Statistic.STELLAR_TO_HALO and not factor:
        is_log |= bool((value >= 1).any() and not (value > _MAX_LOG_MASS).any())
    errors = [_read_measurements(table, error_label) for error_label in error_labels]
    factor = factor or 1
    if not is_log and any(headings.is_logarithm(table, name) for name in error_labels):
        value, is_log = np.log10(value), True
    if is_log:
        return np.array([value, *_compute_limits(value, errors)]) + np.log10(factor), True
    error_factors = (headings.parse_unit_factor(table, name) or factor for name in error_labels)
    errors = list(map(np.multiply, errors, error_factors, strict=True))
    return np.array([value * factor, *_compute_limits(value * factor, errors)]), False


def _compute_limits(value: FloatArray, errors: list[FloatArray]) -> list[FloatArray]:
    """Return the lower and upper limits. Two columns that enclose every value are the limits."""
    if not errors:
        return [value * np.nan] * 2
    for low, high in permutations(errors, 2):
        if not ((low > value) | (high < value)).any():
            return [low, high]
    if (errors[-1] < 0).any() and not (errors[0] < 0).any():  # as in "+0.1 -0.2"
        errors = errors[::-1]
    return [value - abs(errors[0]), value + abs(errors[-1])]


def _convert_values(
    table: Table,
    label: str,
    statistic: Statistic,
    log_mass: FloatArray,
    values: FloatArray,
    is_log: bool,
) -> FloatArray:
    """Convert the rows value, low and high to the scale of ``statistic``."""
    linear_values, log_values = (10**values, values) if is_log else (values, np.log10(values))
    match statistic:
        case Statistic.MASS_FUNCTION:
            return linear_values
        case Statistic.QUENCHED_FRACTION:
            is_invalid = (values[0] < 0) & (not headings.is_logarithm(table, label))
            is_invalid |= linear_values[0] > 1
            table.reject_rows(is_invalid, label, "but expected a fraction, 0 to 1")
            return linear_values
        case Statistic.STELLAR_TO_HALO:
            is_ratio = not (log_values[0] >= 1).any()  # of stellar mass to halo mass
            return log_mass + log_values if is_ratio else log_values
        case Statistic.MAIN_SEQUENCE:
            if re.search(r"(?i)ssfr|specific", label) or not (is_log or table.has_header):
                raise InputError(
                    f"{table.name}: '{label}' may not be a star-formation rate in M☉/yr. Name the "
                    "column sfr, or log_sfr for its logarithm."
                )
            return log_values
