"""Reading one target list: matching its columns to fields, and parsing their values."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from galviz.core.errors import InputError, Location, format_list
from galviz.fibers.instruments.arrays import BoolArray, FloatArray
from galviz.fibers.targets.equinox import (
    convert_to_j2000,
    find_outdated_columns,
    remove_equinox_from_units,
)
from galviz.fibers.targets.options import COLUMN_ALIASES, TargetReaderConfig
from galviz.fibers.targets.proper_motion import read_epochs, read_proper_motion
from galviz.fibers.targets.roles import (
    SCIENCE,
    UNPLANNED,
    read_class_roles,
    read_type_roles,
    reject_ambiguous_codes,
)
from galviz.io.tables.readers import read_head, read_table
from galviz.io.tables.table import Table
from galviz.io.tables.units import normalize_column_name, normalize_unit, parse_unit_suffix

MAX_TARGETS = 5_000_000
DEFAULT_EXPOSURE_SECONDS = 900.0
_MAX_RESOLUTION_COUNT = 4
_ALL_ALIASES = [alias for aliases in COLUMN_ALIASES.values() for alias in aliases]
# The column order of the observatory's Exposure Targeting Software, whose files have no header.
_ETS_COLUMNS = ("id", "ra", "dec", "seconds", "priority", "magnitude", "redshift", "type")
_SEXAGESIMAL_PARTS = {"RA": ("RAh", "RAm", "RAs"), "Dec": ("DE-", "DEd", "DEm", "DEs")}
_ALTERNATIVE_FIELDS = {"exposures": "seconds", "seconds": "exposures", "weight": "priority"}


class TargetListReader:
    """Reads the main target list, or a list of calibrators.

    A calibrator list uses each explicit column name only if it has that column.
    """

    def __init__(
        self, source: object, config: TargetReaderConfig, is_calibrator_list: bool = False
    ) -> None:
        self.config = config
        header_names = [*_ALL_ALIASES, *filter(None, config.explicit_columns.values())]
        self.table = table = read_table(source, header_names, _ETS_COLUMNS, MAX_TARGETS)
        self.notes = list(table.notes)
        if not len(table):
            raise self._build_error("has no rows.")
        self.explicit_columns = {
            field: name
            for field, name in config.explicit_columns.items()
            if name and (not is_calibrator_list or table.find_column([name]))
        }
        if not (table.has_header or _has_ets_layout(table, is_calibrator_list)):
            raise self._build_error(
                "has no header, and does not match the ETS layout (id, RA, Dec, seconds, "
                "priority). Add a header that names each column."
            )
        _join_sexagesimal_columns(table)

    def _build_error(self, predicate: str, *parameters: str, column: str = "") -> InputError:
        """Return an error whose message is the table's name followed by ``predicate``."""
        name = self.table.name
        return InputError(
            f"{name} {predicate}", parameters=parameters, location=Location(name, column)
        )

    def find_column(self, field: str) -> str | None:
        """Return the label of the column that holds ``field``, or None."""
        return _find_column(self.table, self.explicit_columns, field)

    def require_column(self, field: str) -> str:
        if label := self.find_column(field):
            return label
        raise self._build_error(
            f"has no '{field}' column. Its columns are {format_list(self.table.columns, 20)}. "
            f"Set `{field}_column`.",
            f"{field}_column",
        )

    def read_targets(self, require_positions: bool) -> pd.DataFrame:
        """Read the main list, which may also contain calibrators."""
        table, rows = self.table, self._read_ids_and_positions("", require_positions)
        if label := self.find_column("class"):
            rows["class"] = table.read_labels(label)
        else:
            rows["class"] = "all"
            self.notes.append(
                f"{table.name} has no class column, so there is one class. See `class_column`."
            )
        rows["role"] = self._read_roles(rows["class"])
        is_science = rows["role"].to_numpy() == SCIENCE
        lacks_class = is_science & (rows["class"] == "")
        table.reject_rows(lacks_class, label or "", "but every galaxy needs a class")
        rows["exposures"], rows["seconds"] = self._read_required_time(is_science)
        rows["weight"] = self._read_weights(is_science)
        if name := self.config.rank_column:
            ranks = table.read_floats(table.require_column([name.removeprefix("-")]), required=True)
            rows["rank"] = -ranks if name.startswith("-") else ranks
        if self.config.resolution or self.find_column("resolution"):
            rows["resolution"] = self._read_resolutions(is_science)
        if self.config.resolution:
            rows.loc[is_science & (rows["resolution"] != self.config.resolution), "role"] = (
                UNPLANNED
            )
        return rows

    def _read_roles(self, class_names: pd.Series) -> NDArray[np.int8]:
        table, roles = self.table, read_class_roles(class_names)
        is_explicit = "type" in self.explicit_columns
        labels = (
            [self.find_column("type")]
            if is_explicit
            else [table.find_column([alias]) for alias in COLUMN_ALIASES["type"]]
        )
        for label in filter(None, labels):
            roles = np.maximum(roles, read_type_roles(table, label, is_explicit))
        if unassigned_count := int((roles == UNPLANNED).sum()):
            self.notes.append(
                f"{table.name}: rows of type unassigned or engineering are not planned "
                f"({unassigned_count:,} of {len(table):,})."
            )
        generic_label = (
            table.find_column(["type"]) if table.has_header and not is_explicit else None
        )
        if generic_label and generic_label != self.find_column("class"):
            reject_ambiguous_codes(table, generic_label, roles == SCIENCE)
        count_label = self.find_column("exposures")
        if count_label and normalize_column_name(count_label) == "numobsmore":
            is_complete = (roles == SCIENCE) & (
                table.read_integers(count_label, fill_value=-1) == 0
            )
            roles[is_complete] = UNPLANNED
            if is_complete.any():
                self.notes.append(
                    f"{table.name}: rows with {count_label} = 0 are complete, and are not planned "
                    f"({is_complete.sum():,} of {len(table):,})."
                )
        if not (roles == SCIENCE).any():
            raise self._build_error(
                "has no galaxy to schedule: every row is a calibrator, complete, or of another "
                "non-science type."
            )
        return roles

    def read_calibrators(
        self, id_prefix: str, require_positions: bool, existing_ids: pd.Series
    ) -> pd.DataFrame:
        """Read a calibrator list, whose ids must not be among ``existing_ids``."""
        rows = self._read_ids_and_positions(id_prefix, require_positions)
        if (is_duplicate := rows["id"].isin(existing_ids)).any():
            problem = "which is also in another list; ids must be unique across lists"
            self.table.reject_rows(is_duplicate, self.require_column("id"), problem)
        return rows

    def read_extra_columns(self, main_columns: pd.DataFrame | None = None) -> pd.DataFrame:
        """Read the remaining columns; for calibrators, only those that match ``main_columns``."""
        fields = ["id", "ra", "dec"]
        if main_columns is None:
            fields += ["class", "exposures", "seconds"]
        excluded = set(map(self.find_column, fields)) - {self.find_column("priority")}
        excluded |= find_outdated_columns(self.table)
        columns = {}
        for index, label in enumerate(self.table.columns):
            if label in excluded or (main_columns is not None and label not in main_columns):
                continue
            # Select by index, because a label may occur twice.
            values = Table(
                "", self.table.cells.select([index]), self.table.line_numbers
            ).read_inferred(label)
            is_blank = re.fullmatch(r"column \d+", label) and (values == "").all()
            if not is_blank and (main_columns is None or main_columns[label].dtype == values.dtype):
                columns[f"{label} {index + 1}" if label in columns else label] = values
        return pd.DataFrame(columns, index=range(len(self.table)))

    @cached_property
    def exposure_seconds(self) -> float:
        """The duration of one exposure: the option, else ``single_exptime``, else the default."""
        if self.config.exposure_seconds:
            return float(self.config.exposure_seconds)
        durations = {
            float(pd.to_numeric(str(value).removesuffix(" s"), errors="coerce"))
            for key, value in self.table.metadata.items()
            if normalize_column_name(str(key)) == "singleexptime"
        }
        if label := self.table.find_column(["single_exptime"]):
            durations |= set(
                pd.Series(self.table.read_in_unit(label, "s")).dropna().unique().tolist()
            )
        if len(durations) > 1 or not all(1 <= seconds <= 86_400 for seconds in durations):
            raise self._build_error(
                f"gives single_exptime as {format_list(sorted(durations))}, but expected one value "
                "from 1 to 86,400 s. Set `exposure_seconds`.",
                "exposure_seconds",
            )
        return durations.pop() if durations else DEFAULT_EXPOSURE_SECONDS

    def _read_ids_and_positions(self, id_prefix: str, require_positions: bool) -> pd.DataFrame:
        table, rows = self.table, pd.DataFrame()
        if label := self.find_column("id"):
            rows["id"] = table.read_ids(label)
            problem = "a duplicate; make the ids unique, or set `id_column`"
            table.reject_rows(
                rows["id"].duplicated(keep=False), label, problem, parameters=["id_column"]
            )
        else:
            rows["id"] = [f"{id_prefix}{number}" for number in range(1, len(table) + 1)]
            self.notes.append(
                f"{table.name} has no id column, so row numbers are the ids. See `id_column`."
            )
        if require_positions or self.find_column("ra"):
            rows["ra"], rows["dec"] = self._read_positions()
            rows = rows.assign(**self._read_proper_motions())
        return rows

    def _read_proper_motions(self) -> dict[str, FloatArray]:
        """Return the columns ``pmra``, ``pmdec`` and ``epoch``, or none if no target moves."""
        table, fields = self.table, ("pmra", "pmdec")
        columns = {
            field: read_proper_motion(table, label, f"{field}_column")
            for field in fields
            if (label := self.find_column(field))
        }
        is_moving = np.any([*columns.values()], axis=0)
        is_disabled = any(
            self.explicit_columns.get(field, "").casefold() == "none" for field in fields
        )
        if is_disabled or not is_moving.any():
            return {}
        for field in fields:
            self.require_column(field)
        epochs = read_epochs(table, self.find_column("epoch"), self.require_column("ra"), is_moving)
        years = format_list([f"{year:g}" for year in np.unique(epochs[is_moving])[:10]])
        self.notes.append(
            f"{table.name}: proper motions move {is_moving.sum():,} of {len(table):,} targets from "
            f"epoch {years} to `year`. See `epoch_column`."
        )
        return columns | {"epoch": epochs}

    def _read_positions(self) -> tuple[FloatArray, FloatArray]:
        """Return RA and Dec in J2000 degrees."""
        labels = ra_label, dec_label = [self.require_column("ra"), self.require_column("dec")]
        table = remove_equinox_from_units(self.table, labels)
        ra_unit = self._resolve_unit(table, ra_label, self.config.ra_unit, "ra_unit")
        ra = table.read_degrees(ra_label, assumed_unit=ra_unit, sexagesimal_unit="h")
        table.reject_rows(np.isnan(ra), ra_label, "but every target needs a position")
        problem = "outside -180 to 360 degrees; check `ra_unit`"
        table.reject_rows((ra < -180) | (ra > 360), ra_label, problem, parameters=["ra_unit"])
        dec_unit = (
            "rad" if self.config.ra_unit == "rad" else normalize_unit(parse_unit_suffix(dec_label))
        )
        dec = table.read_degrees(dec_label, assumed_unit=dec_unit)
        table.reject_rows(np.isnan(dec), dec_label, "but every target needs a position")
        table.reject_rows(abs(dec) > 90, dec_label, "outside -90 to 90 degrees")
        ra, dec, equinoxes = convert_to_j2000(
            self.table, labels, np.where(ra < 0, ra + 360, ra), dec
        )
        if equinoxes:
            self.notes.append(
                f"{table.name}: positions were converted from {format_list(equinoxes)} to J2000."
            )
        return ra, dec

    def _resolve_unit(self, table: Table, label: str, requested_unit: str, parameter: str) -> str:
        """Return ``requested_unit``, or if it is auto, the suffix of a label like ``ra_hours``."""
        if requested_unit == "auto":
            return normalize_unit(parse_unit_suffix(label))
        if (stated_unit := normalize_unit(table.get_unit(label) or "")) not in ("", requested_unit):
            raise self._build_error(
                f"states '{label}' in {stated_unit}, but `{parameter}` is {requested_unit}.",
                parameter,
                column=label,
            )
        return requested_unit

    def _read_required_time(self, is_science: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return the exposure count and the seconds that each target requires."""
        table, time_unit = self.table, self.config.time_unit
        count_label, seconds_label = self.find_column("exposures"), self.find_column("seconds")
        if count_label and seconds_label:
            raise InputError(
                "Set `exposures_column` or `seconds_column`, not both.",
                parameters=["exposures_column", "seconds_column"],
            )
        label = count_label or seconds_label or ""
        has_unit = bool(label and normalize_unit(table.get_unit(label) or ""))
        if not label:
            self._check_time_is_absent()
            seconds = np.full(len(table), self.exposure_seconds)
        elif count_label and not has_unit:
            if time_unit != "auto":
                raise self._build_error(
                    f"has no time column for `time_unit`: '{label}' is a count. If a column holds "
                    "times, set `seconds_column`.",
                    "time_unit",
                    "seconds_column",
                    column=label,
                )
            seconds = table.read_integers(label, fill_value=0) * self.exposure_seconds
        elif parse_unit_suffix(label) == "min" and time_unit == "auto" and not has_unit:
            raise self._build_error(
                f"has the column '{label}', whose min may be minutes or minimum. Set `time_unit`.",
                "time_unit",
                column=label,
            )
        else:
            unit = self._resolve_unit(table, label, time_unit, "time_unit")
            seconds = table.read_in_unit(label, "s", assumed_unit=unit)
        exposures = np.ceil(seconds / self.exposure_seconds - 1e-9)
        is_valid = (exposures >= 1) & (exposures <= 1e6)
        table.reject_rows(is_science & ~is_valid, label, "but expected 1 to 1,000,000 exposures")
        # An invalid time can remain only for a calibrator, whose time is unused.
        return exposures.clip(0, 1e6), np.where(is_valid, seconds, self.exposure_seconds)

    def _check_time_is_absent(self) -> None:
        """Raise if an unrecognized column may hold the required time. Otherwise add a note."""
        candidates = [
            label
            for label in self.table.columns
            if re.match("exptime|exposure|texp|numobs", normalize_column_name(label))
        ]
        if candidates and not self.explicit_columns.keys() & {"seconds", "exposures"}:
            raise self._build_error(
                f"has no recognized time column, but {format_list(candidates)} may be the time "
                "that each target requires. Set `seconds_column` or `exposures_column` to that "
                "column, or to none.",
                "seconds_column",
                "exposures_column",
            )
        self.notes.append(
            f"{self.table.name} has no time column, so each target requires one exposure. "
            "See `seconds_column`."
        )

    def _read_weights(self, is_science: BoolArray) -> FloatArray:
        """Return each target's weight. All are 0 if the order of the priorities is unknown."""
        table = self.table
        if label := self.find_column("weight"):
            weights = table.read_floats(label)
            is_valid = (weights >= 1e-12) & (weights <= 1e12)
            problem = "but expected 1e-12 to 1e12; set `weight_column` to none to ignore weights"
            table.reject_rows(is_science & ~is_valid, label, problem, parameters=["weight_column"])
            return weights
        if not (label := self.find_column("priority")):
            return np.ones(len(table))
        # The priorities may all be non-numeric, and a calibrator's may be any text.
        codes, unique_cells = pd.factorize(table.read_strings(label))
        levels = pd.to_numeric(pd.Series(unique_cells).str.replace(",", "."), errors="coerce")
        priority = pd.Series(levels.to_numpy(float)[codes]).where(is_science)
        if priority.isna().all():
            return np.zeros(len(table))
        table.reject_rows(is_science & priority.isna(), label, "but every galaxy needs a number")
        best_priority = self.config.best_priority
        is_pfs_format = not table.has_header or table.find_column(["ob_code"])
        if best_priority == "auto" and priority.nunique() > 1 and not is_pfs_format:
            is_pfs_scale = (
                priority.dropna().isin(range(10)).all()
                and normalize_column_name(label) == "priority"
            )
            order = "the lowest is assumed best" if is_pfs_scale else "the order is unknown"
            self.notes.append(f"Of the priorities in {table.name}, {order}. See `best_priority`.")
            if not is_pfs_scale:
                return np.zeros(len(table))
        return np.asarray(priority.rank(method="dense", ascending=best_priority == "highest"))

    def _read_resolutions(self, is_science: BoolArray) -> pd.Series:
        label = self.require_column("resolution")
        resolutions = pd.Series(self.table.read_strings(label)).str.upper()
        self.table.reject_rows(
            is_science & (resolutions == ""), label, "but every galaxy needs one"
        )
        names = sorted(resolutions[is_science].unique())
        if self.config.resolution not in ("", *names) or len(names) > _MAX_RESOLUTION_COUNT:
            raise self._build_error(
                f"has the resolutions {format_list(names)}. Expected at most "
                f"{_MAX_RESOLUTION_COUNT}, such as L and M, and `resolution` empty or among them.",
                "resolution",
                column=label,
            )
        return resolutions


def guess_columns(source: str | os.PathLike[str]) -> tuple[list[str], dict[str, str]]:
    """Return a list's column labels, and the default label of each option like ``ra_column``."""
    table, defaults = read_head(source, _ALL_ALIASES), {}
    if not table.has_header:
        return [], {}
    _join_sexagesimal_columns(table)
    for field in COLUMN_ALIASES:
        with suppress(InputError):  # several columns match, so there is no default
            if label := _find_column(table, {}, field):
                defaults[f"{field}_column"] = label
    return table.columns, defaults


def guess_file_role(source: str | os.PathLike[str]) -> str:
    """Return "file" if ``source`` looks like a main target list, and "" if like a side table."""
    labels, defaults = guess_columns(source)
    request_columns = {"class_column", "exposures_column", "seconds_column", "priority_column"}
    is_log = Table.from_column_names("The list", labels).find_column(["fiber", "fiberId"])
    is_target_list = defaults.keys() & request_columns and "id_column" in defaults and not is_log
    return "file" if is_target_list else ""


def _find_column(table: Table, explicit_columns: Mapping[str, str], field: str) -> str | None:
    """Return the explicit column of ``field``, or else the column that matches an alias."""
    if name := explicit_columns.get(field):
        is_disabled = name.casefold() == "none" and not table.find_column([name])
        return None if is_disabled else table.require_column([name])
    # An explicit alternative takes precedence, and so does any exposure count over a time.
    alternative = _ALTERNATIVE_FIELDS.get(field, "")
    has_precedence = alternative in explicit_columns or field == "seconds"
    if has_precedence and _find_column(table, explicit_columns, alternative):
        return None
    label = table.find_column(COLUMN_ALIASES[field])
    return label or (
        _find_column(table, explicit_columns, "priority") if field == "class" else None
    )


def _has_ets_layout(table: Table, is_calibrator_list: bool) -> bool:
    """Test whether the columns of a headerless table are unambiguously ``_ETS_COLUMNS``."""
    has_ets_width = 5 <= len(table.columns) <= len(_ETS_COLUMNS)
    if is_calibrator_list:
        return has_ets_width or len(table.columns) == 3
    if not has_ets_width:
        return False
    seconds, priority = (
        pd.to_numeric(pd.Series(table.read_strings(name)[:1000]), errors="coerce")
        for name in ("seconds", "priority")
    )
    return bool(seconds.median() >= 100 and priority.dropna().isin(range(100)).all())


def _join_sexagesimal_columns(table: Table) -> None:
    """Merge, in place, the separate degree, minute and second columns of journal tables."""
    if all(label in table.columns for labels in _SEXAGESIMAL_PARTS.values() for label in labels):
        for name, labels in _SEXAGESIMAL_PARTS.items():
            *sign, integer_part, minutes, seconds = map(table.read_strings, labels)
            leading_part = sign[0] + integer_part + "d" if sign else integer_part + "h"
            angles = leading_part + minutes + "m" + seconds
            descriptions = table.metadata.setdefault("column_descriptions", {})
            descriptions[name] = " ".join(descriptions.get(label, "") for label in labels)
            table.cells = table.cells.drop_columns(labels).append_column(name, pa.array(angles))
