"""Side tables: columns by halo, and redshifts by snapshot."""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from galviz.core.errors import InputError, format_list
from galviz.io.tables.readers import read_table
from galviz.io.tables.table import Table
from galviz.io.tables.units import normalize_column_name, strip_unit
from galviz.io.tables.vectors import expand_vectors
from galviz.trees.data.columns import Column
from galviz.trees.data.topology import BoolArray, FloatArray, IntArray, NumericArray
from galviz.trees.data.units import MIN_REDSHIFT, compute_redshift, convert_to_solar_masses
from galviz.trees.readers.catalog import ReaderConfig
from galviz.trees.readers.columns import ALIASES, KNOWN_LABELS, make_column_name

_MIN_MATCHED_FRACTION = 0.5  # of the rows or of the halos, whichever are fewer


@dataclass(frozen=True)
class RowMatch:
    """Each halo's row in a side table, or -1, and the table's columns that were the key."""

    rows: IntArray
    key_columns: list[str]


@dataclass(frozen=True)
class JoinKeys:
    """The ids of the halos, on which side tables are joined."""

    halos: Mapping[str, NumericArray]
    invented_ids: bool
    config: ReaderConfig
    roles: Mapping[str, str]
    """The tree file's label for each role."""
    other_columns: Mapping[str, Column]
    """The tree file's columns that have no role, and may hold further ids."""

    def read_side_table(self, source: object, *labels: str) -> Table:
        config = self.config
        user_labels = [
            *config.column_labels.values(),
            config.side_id_column,
            config.side_snapshot_column,
        ]
        return expand_vectors(
            read_table(source, [*KNOWN_LABELS, *filter(None, user_labels), *labels])
        )

    def find_snapshot_column(self, table: Table) -> str | None:
        preferred = [self.config.side_snapshot_column, self.roles.get("snapshot", "")]
        return table.find_column([*filter(None, preferred), *ALIASES["snapshot"]])

    def _find_id_columns(self, table: Table) -> list[str]:
        """Return ``side_id_column``, else an id column of both tables, else all id aliases."""
        config = self.config
        # One option serves both tables, so a table without that column keeps its usual one.
        is_shared = config.stellar_mass_table is not None and config.join_table is not None
        if (label := config.side_id_column) and (not is_shared or table.find_column([label])):
            return [table.require_column([label], parameters=["side_id_column"])]
        aliases = [*ALIASES["uid"], *ALIASES["catalog_id"]]
        shared_labels = [self.roles[role] for role in ("uid", "catalog_id") if role in self.roles]
        shared_labels += [name for name in self.other_columns if _matches_label(name, aliases)]
        if self.invented_ids:  # a uid is then a row number
            aliases, shared_labels = aliases[1:], [name for name in shared_labels if name != "uid"]
        user_labels = (
            [self.config.column_labels["uid"]] if "uid" in self.config.column_labels else []
        )
        if column := table.find_column([*user_labels, *shared_labels]):
            return [column]
        if columns := list(
            dict.fromkeys(filter(None, (table.find_column([alias]) for alias in aliases)))
        ):
            return columns
        reason = " The uid of these trees is only a row number." if self.invented_ids else ""
        raise InputError(
            f"{table.name} has no column of the halo finder's ids, such as 'id'. Its columns are "
            f"{format_list(table.columns)}. Set `side_id_column`.{reason}",
            parameters=["side_id_column"],
        )

    def match_rows(self, table: Table) -> RowMatch:
        """Match halos to rows. All candidate id columns that match must give the same rows."""
        if self.config.side_snapshot_column:
            table.require_column(
                [self.config.side_snapshot_column], parameters=["side_snapshot_column"]
            )
            if "snapshot" not in self.halos:
                raise InputError(
                    "`side_snapshot_column` requires a snapshot column in the trees. Set "
                    "`snapshot_column`.",
                    parameters=["side_snapshot_column", "snapshot_column"],
                )
        matches, errors = [], []
        for column in self._find_id_columns(table):
            try:
                matches.append(self._match_column(table, column))
            except InputError as error:
                errors.append(error)
        if not matches:
            raise errors[0]
        if any((match.rows != matches[0].rows).any() for match in matches):
            candidates = format_list(match.key_columns[0] for match in matches)
            raise InputError(
                f"{table.name} has several id columns that match different halos ({candidates}). "
                "Set `side_id_column` to the one that holds the trees' ids.",
                parameters=["side_id_column"],
            )
        return matches[0]

    def _match_column(self, table: Table, column: str) -> RowMatch:
        ids, snapshot = _read_ids(table, column), self.find_snapshot_column(table)
        tree_ids = self._get_tree_ids(column)
        if snapshot and "snapshot" in self.halos and list(tree_ids) != ["uid"]:
            key_columns = [column, snapshot]
            side_keys = pd.MultiIndex.from_arrays([table.read_integers(snapshot), ids])
            tree_keys = [
                pd.MultiIndex.from_arrays([self.halos["snapshot"], values])
                for values in tree_ids.values()
            ]
        else:
            key_columns, side_keys = [column], pd.Index(ids)
            tree_keys = [pd.Index(v) for id_type, v in tree_ids.items() if id_type != "catalog_id"]
            if not tree_keys:
                raise InputError(
                    f"The ids in '{column}' restart in each snapshot, so both {table.name} and "
                    "the trees need a snapshot column. Set `side_snapshot_column`.",
                    parameters=["side_snapshot_column"],
                )
        table.reject_rows(
            side_keys.duplicated(),
            column,
            "a duplicate; expected one row per id, or per snapshot and id",
        )
        candidate_rows = [side_keys.get_indexer(keys) for keys in tree_keys]
        return RowMatch(_select_best_rows(table, column, candidate_rows), key_columns)

    def _get_tree_ids(self, column: str) -> dict[str, NumericArray]:
        """Return the trees' ids that a side table's column may hold, based on its label."""
        id_labels = [self.roles.get(role, "") for role in ("uid", "catalog_id")]
        if not _matches_label(column, id_labels):
            for name, other in self.other_columns.items():
                if _matches_label(column, [name]):
                    return {name: other.load()}
        if self.invented_ids:
            id_types = ["catalog_id"]
        elif _matches_label(column, ["uid", self.config.column_labels.get("uid", "")]):
            id_types = ["uid"]
        elif _matches_label(column, ALIASES["catalog_id"]):
            id_types = ["catalog_id"]
        else:
            id_types = ["catalog_id", "uid"]
        return {id_type: self.halos[id_type] for id_type in id_types if id_type in self.halos}


def _read_ids(table: Table, column: str) -> IntArray:
    """Read an id from 2⁶³ up as the int64 with the same bits, which is how a forest holds it."""
    cells = table.cells[column]
    if not (cells.null_count or pa.types.is_floating(cells.type)):
        with suppress(pa.ArrowException):
            return np.asarray(cells.cast(pa.uint64())).view(np.int64)
    return table.read_integers(column)


def _matches_label(label: str, names: Iterable[str]) -> bool:
    """Compare labels without case, punctuation or HDF5 group."""
    keys = [normalize_column_name(name.rpartition("/")[2]) for name in (label, *names)]
    return keys[0] in keys[1:]


def _select_best_rows(table: Table, column: str, candidate_rows: list[IntArray]) -> IntArray:
    """Return the rows of the id type with the most matches, or raise if it is ambiguous."""
    counts = [int((rows >= 0).sum()) for rows in candidate_rows]
    max_count = max(counts, default=0)
    if not max_count or max_count < _MIN_MATCHED_FRACTION * min(len(table), len(candidate_rows[0])):
        raise InputError(
            f"Only {max_count:,} of the {len(table):,} ids in '{column}' of {table.name} belong "
            "to halos of these trees. Set `side_id_column` to a column with the trees' ids, or "
            "remove the rows of other halos.",
            parameters=["side_id_column"],
            location=table.get_location(column),
        )
    rows, *alternatives = (
        r for r, count in zip(candidate_rows, counts, strict=True) if count == max_count
    )
    if any((alternative != rows).any() for alternative in alternatives):
        raise InputError(
            f"'{column}' of {table.name} matches both the trees' ids and the halo finder's. "
            "Rename it uid or catalog_id."
        )
    table.reject_rows(
        np.bincount(rows[rows >= 0]) > 1, column, "which several halos of the trees share"
    )
    return rows


def join_stellar_masses(
    table: Table, rows: IntArray, label: str, unit: str, hubble: float
) -> FloatArray:
    """Return the masses at ``rows`` of a table, and NaN for a halo that it does not have."""
    if not (column := table.find_column([label] if label else ALIASES["stellar_mass"])):
        raise InputError(
            f"{table.name} has no '{label or 'stellar_mass'}' column. Its columns are "
            f"{format_list(table.columns)}. Set `stellar_mass_column`.",
            parameters=["stellar_mass_column"],
        )
    if not (mass_unit := unit or table.get_unit(column)):
        raise InputError(
            f"{table.name} does not state its unit. Set `stellar_mass_unit`.",
            parameters=["stellar_mass_unit"],
        )
    masses = convert_to_solar_masses(
        table.read_floats(column), mass_unit, hubble, f"The masses of {table.name}"
    )
    problem = "but expected a finite mass ≥ 0. For logarithms, set `stellar_mass_unit` to log Msun"
    table.reject_rows(
        (masses < 0) | np.isinf(masses), column, problem, parameters=["stellar_mass_unit"]
    )
    joined = np.where(rows >= 0, masses[rows], np.nan)
    if np.isnan(joined).all():
        raise InputError(f"{table.name}: '{column}' is empty for every halo of these trees.")
    return joined


def join_columns(
    table: Table, match: RowMatch, keys: JoinKeys, existing_names: Container[str]
) -> dict[str, Column]:
    """Return a table's numeric columns by halo, with NaN for an unmatched halo."""

    def load_column(label: str) -> FloatArray:
        return np.where(match.rows >= 0, table.read_floats(label)[match.rows], np.nan)

    key_columns = *match.key_columns, keys.find_snapshot_column(table)
    columns = {}
    for label in table.columns:
        if label not in key_columns and table.is_mostly_numeric(label):
            name = make_column_name(strip_unit(label) or label, "_joined")
            while name in existing_names or name in columns:
                name += "_joined"
            columns[name] = Column(partial(load_column, label), table.get_unit(label))
    if not columns:
        raise InputError(f"{table.name} has no numeric column to join other than its ids.")
    return columns


def describe_coverage(
    table: Table, match: RowMatch, content: str, has_value: BoolArray
) -> list[str]:
    """Return notes that state the key columns and the number of matches."""
    key = " and ".join(f"'{column}'" for column in match.key_columns)
    return [
        f"{table.name} gives {content} for {has_value.sum():,} of {len(match.rows):,} halos; "
        f"{len(table) - (match.rows >= 0).sum():,} of its rows match no halo. Joined on {key}.",
        *table.notes,
    ]


def join_redshifts(source: object, keys: JoinKeys, name: str) -> FloatArray:
    """Return each halo's redshift from a table of snapshots."""
    if "snapshot" not in keys.halos:
        raise InputError(
            f"{name} has no snapshot column to join `redshifts` on. Set `snapshot_column`.",
            parameters=["redshifts", "snapshot_column"],
        )
    table = keys.read_side_table(source)
    column = keys.find_snapshot_column(table) or table.require_column(
        [keys.config.side_snapshot_column or "snapshot"]
    )
    snapshots = pd.Index(table.read_integers(column))
    table.reject_rows(snapshots.duplicated(), column, "a duplicate; expected one row per snapshot")
    column = table.require_column(ALIASES["redshift"] + ALIASES["scale_factor"])
    values = table.read_floats(column, required=True)
    values = values if table.find_column(ALIASES["redshift"]) else compute_redshift(values)
    table.reject_rows(
        np.isinf(values) | (values < MIN_REDSHIFT),
        column,
        f"but expected a finite redshift ≥ {MIN_REDSHIFT}",
    )
    rows = snapshots.get_indexer(keys.halos["snapshot"])
    if (rows < 0).any():
        missing = format_list(np.unique(keys.halos["snapshot"][rows < 0]))
        raise InputError(f"{table.name} gives no redshift for snapshots {missing}. Add them.")
    return values[rows]
