"""The role of each row of a target list: a galaxy, a calibrator, or a row that is not planned."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from galviz.core.errors import InputError, Location
from galviz.io.tables.table import Table
from galviz.io.tables.units import normalize_column_name

SCIENCE, SKY, STANDARD, UNPLANNED = range(4)
"""An unplanned row is at another resolution, already complete, or of a non-science type."""
_CLASS_ROLES = {"sky": SKY, "fluxstd": STANDARD, "flux_standard": STANDARD}
_TYPE_ROLES = _CLASS_ROLES | {"unassigned": UNPLANNED, "engineering": UNPLANNED}
_PFS_CODE_ROLES = {"1": SCIENCE, "2": SKY, "3": STANDARD, "4": UNPLANNED, "5": UNPLANNED}
_PFS_CODE_NAMES = "1 science, 2 sky, 3 flux standard, 4 unassigned, 5 engineering"


def read_class_roles(class_names: pd.Series) -> NDArray[np.int8]:
    """Return the role that each class name implies, such as ``SKY`` for "sky"."""
    return class_names.str.casefold().map(_CLASS_ROLES).fillna(SCIENCE).to_numpy(np.int8)


def read_type_roles(table: Table, label: str, is_explicit: bool) -> NDArray[np.int8]:
    """Read a type column. Integers are PFS codes in ``targetType``, or if ``is_explicit``."""
    cells = pd.Series(table.read_labels(label)).str.casefold()
    roles = cells.map(_TYPE_ROLES)
    if is_explicit or normalize_column_name(label) == "targettype":
        is_unknown_code = cells.str.fullmatch(r"[+-]?\d+") & ~cells.isin(_PFS_CODE_ROLES)
        problem = f"but expected {_PFS_CODE_NAMES} (set `type_column` to none to ignore it)"
        table.reject_rows(is_unknown_code, label, problem, parameters=["type_column"])
        roles = roles.fillna(cells.map(_PFS_CODE_ROLES))
    return roles.fillna(SCIENCE).to_numpy(np.int8)


def reject_ambiguous_codes(table: Table, label: str, is_science: NDArray[np.bool_]) -> None:
    """Raise if the integers of science rows could be PFS codes or morphological types."""
    codes = set(table.read_labels(label)[is_science])
    if {"1"} < codes <= _PFS_CODE_ROLES.keys():
        raise InputError(
            f"{table.name}: the integers in '{label}' may be PFS target types ({_PFS_CODE_NAMES}). "
            "If they are, set `type_column` to that column, and otherwise to none.",
            parameters=["type_column"],
            location=Location(table.name, label),
        )
