"""Readers of a target list's side tables: the observing log, pointings and instrument data."""

from collections.abc import Callable
from itertools import chain

import pandas as pd

from galviz.fibers.instruments.arrays import BoolArray, IntArray
from galviz.fibers.planning.survey import MAX_FIBERS
from galviz.fibers.targets.options import COLUMN_ALIASES
from galviz.fibers.targets.pointings import (
    PREFIXED_ALIASES,
    read_pointing_angles,
    read_pointings,
)
from galviz.io.tables.readers import read_table
from galviz.io.tables.table import Table
from galviz.io.tables.units import normalize_unit, parse_unit_suffix

_MAX_LOG_NUMBER = 10_000
_ID_ALIASES = COLUMN_ALIASES["id"]
_EFFECTIVE_TIME_ALIASES = [
    name + suffix
    for name in ("effective_exptime", "eff_exptime")
    for suffix in ("", "_s", "_sec", "_seconds", "_min", "_minutes", "_h", "_hr", "_hours")
]
LOG_COLUMNS = (
    "id", "exposure", "fiber", "fiberId", "pointing", "observed", "year", "exptime",
    "cumulative_exposure", "start_utc", *_EFFECTIVE_TIME_ALIASES,
    *(aliases[0] for aliases in PREFIXED_ALIASES.values()),
)  # fmt: skip
"""The column names that take precedence when an observing log is read."""
_TRUE_VALUES, _FALSE_VALUES = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_MISSING_VALUES = ("", "na", "<na>", "nan", "null", "--")  # as R, pandas and astropy write them
_FIBER_ALIASES = ("fiber", "fibre", "cobra", "cobra_id", "cob")
_COBRA_ALIASES = {
    "link_1": ("link_1", "link_1_mm", "l1"),
    "link_2": ("link_2", "link_2_mm", "l2"),
    "inner": ("inner_reach", "inner_reach_mm", "r_min"),
    "outer": ("outer_reach", "outer_reach_mm", "r_max"),
}
_DOT_ALIASES = {"x": ("x", "x_mm"), "y": ("y", "y_mm"), "r": ("r", "r_mm", "radius", "radius_mm")}


def _read_one_based(table: Table, aliases: tuple[str, ...], maximum: int) -> IntArray:
    """Read a column of integers from 1 to ``maximum``."""
    label = table.require_column(aliases)
    numbers = table.read_integers(label)
    problem = f"but {aliases[0]}s are numbered from 1 to {maximum:,}"
    table.reject_rows((numbers < 1) | (numbers > maximum), label, problem)
    return numbers


def _read_target_indices(table: Table, target_ids: pd.Series) -> IntArray:
    """Return the index in ``target_ids`` of each row's id."""
    label = table.require_column(_ID_ALIASES)
    id_index, row_ids = pd.Index(target_ids), table.read_ids(label)
    indices = id_index.get_indexer(row_ids)
    # pandas writes 7 as 7.0 in a column with a missing value. Over 15 digits may have been rounded.
    unmatched_ids = pd.Series(row_ids[indices < 0], dtype=str)
    integer_ids = unmatched_ids.str.replace(r"^(\d{1,15})[.,]00?$", r"\1", regex=True)
    indices[indices < 0] = id_index.get_indexer(integer_ids)
    table.reject_rows(indices < 0, label, "which is not among the targets")
    return indices


def _read_reach(source: object, target_ids: pd.Series) -> pd.DataFrame:
    table = read_table(source, [*_ID_ALIASES, *_FIBER_ALIASES])
    columns = {
        "target": _read_target_indices(table, target_ids),
        "fiber": _read_one_based(table, _FIBER_ALIASES, MAX_FIBERS),
    }
    return pd.DataFrame(columns).drop_duplicates()


def _parse_observed_column(table: Table, label: str) -> tuple[BoolArray, BoolArray]:
    """Return the masks of true cells and of missing cells, which mark planned rows."""
    cells = pd.Series(table.read_labels(label)).str.casefold()
    is_valid = cells.isin([*_TRUE_VALUES, *_FALSE_VALUES, *_MISSING_VALUES])
    table.reject_rows(~is_valid, label, "but expected true, false, or empty if planned")
    return cells.isin(_TRUE_VALUES).to_numpy(bool), cells.isin(_MISSING_VALUES).to_numpy(bool)


def _read_unix_seconds(table: Table, label: str) -> pd.Series:
    """Read ISO 8601 times, which are UTC unless they state an offset. An empty cell gives NaN."""
    cells = pd.Series(table.read_strings(label))
    times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    # A date alone would be midnight UTC, which is in the night before the night of that date.
    is_valid = times.dt.year.between(1900, 2200) & cells.str.contains(r"[T ]\d")
    is_invalid = ~is_valid & ~cells.str.casefold().isin([*_MISSING_VALUES, "nat"])
    table.reject_rows(is_invalid, label, "but expected a time such as 2027-10-02T08:30:00")
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


def _read_observing_log(source: object, target_ids: pd.Series) -> pd.DataFrame:
    """Read a log. The result has an optional column only if the source has it."""
    table = read_table(source, [*_ID_ALIASES, *_FIBER_ALIASES, "fiberId", "exposure", "pointing"])
    log = (
        read_pointing_angles(table) if table.find_column(PREFIXED_ALIASES["ra"]) else pd.DataFrame()
    )
    log["target"] = _read_target_indices(table, target_ids)
    log["exposure"] = _read_one_based(table, ("exposure",), _MAX_LOG_NUMBER)
    uses_fiber_id = table.find_column(["fiberId"]) and not table.find_column(_FIBER_ALIASES)
    fiber_aliases = ("fiberId",) if uses_fiber_id else _FIBER_ALIASES
    log[fiber_aliases[0]] = _read_one_based(table, fiber_aliases, MAX_FIBERS)
    if table.find_column(["pointing"]):
        log["pointing"] = _read_one_based(table, ("pointing",), _MAX_LOG_NUMBER)
    for column, aliases in ((fiber_aliases[0], fiber_aliases), ("target", _ID_ALIASES)):
        is_duplicate = log.filter(["pointing", *PREFIXED_ALIASES, "exposure", column]).duplicated()
        table.reject_rows(
            is_duplicate, table.require_column(aliases), "for the second time in one exposure"
        )
    if label := table.find_column(["cumulative_exposure"]):
        log["cumulative_exposure"] = table.read_integers(label, fill_value=0)
    if label := table.find_column(["start_utc"]):
        log["start_time"] = _read_unix_seconds(table, label)
    if label := table.find_column(["observed"]):
        log["observed"], is_planned = _parse_observed_column(table, label)
        if is_planned.any():
            log["planned"] = is_planned
    if label := table.find_column(
        [*_EFFECTIVE_TIME_ALIASES, *COLUMN_ALIASES["seconds"], "exptime_min"]
    ):
        log["seconds"] = table.read_in_unit(
            label, "s", assumed_unit=normalize_unit(parse_unit_suffix(label))
        )
        may_count = log.get("observed", True) | log.get("planned", False)
        is_invalid = may_count & ~log["seconds"].between(0, 86_400)
        table.reject_rows(is_invalid, label, "outside 0 to 86,400 s")
    if "ra" in log and (label := table.find_column(["year"])):
        log["year"] = table.read_floats(label)
        table.reject_rows(~log["year"].between(1900, 2200), label, "outside 1900 to 2200")
    return log


def _read_black_dots(source: object, _: pd.Series) -> pd.DataFrame:
    table, dots = read_table(source, [*chain(*_DOT_ALIASES.values())]), pd.DataFrame()
    for name, low, high in (("x", -300, 300), ("y", -300, 300), ("r", 0, 5)):
        label = table.require_column(_DOT_ALIASES[name])
        dots[name] = table.read_in_unit(label, "mm", required=True)
        table.reject_rows(~dots[name].between(low, high), label, f"outside {low} to {high} mm")
    return dots


def _read_fiber_map(source: object, _: pd.Series) -> pd.DataFrame:
    """Return the ``fiberId`` of each cobra, indexed by cobra number."""
    table = read_table(source, [*_FIBER_ALIASES, "fiberId"])
    label = table.require_column(_FIBER_ALIASES)
    cobras = pd.Index(table.read_integers(label, fill_value=0))  # engineering fibers have no cobra
    table.reject_rows(cobras.duplicated() & (cobras > 0), label, "a duplicate")
    fiber_ids = _read_one_based(table, ("fiberId",), MAX_FIBERS)
    table.reject_rows(
        pd.Index(fiber_ids).duplicated(), table.require_column(["fiberId"]), "a duplicate"
    )
    return pd.DataFrame({"fiberId": fiber_ids}, cobras)[cobras > 0]


def _read_cobras(source: object, _: pd.Series) -> pd.DataFrame:
    """Return each cobra's lengths in mm, indexed by cobra number."""
    table = read_table(source, [*chain(_FIBER_ALIASES, *_COBRA_ALIASES.values())])
    cobras = pd.Index(_read_one_based(table, _FIBER_ALIASES, MAX_FIBERS))
    table.reject_rows(cobras.duplicated(), table.require_column(_FIBER_ALIASES), "a duplicate")
    lengths = {
        name: table.read_in_unit(table.require_column(aliases), "mm")
        for name, aliases in _COBRA_ALIASES.items()
    }
    return pd.DataFrame(lengths, cobras)


SIDE_TABLE_READERS: dict[str, Callable[[object, pd.Series], pd.DataFrame]] = {
    "reach": _read_reach,
    "observed": _read_observing_log,
    "black_dots": _read_black_dots,
    "fiber_map": _read_fiber_map,
    "cobras": _read_cobras,
    "pointings": lambda source, _: read_pointings(source),
}
"""Each reader takes the table's source and the ids of the targets."""
