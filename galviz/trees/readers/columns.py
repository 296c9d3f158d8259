"""Column roles and their aliases, which match regardless of case and punctuation."""

import re
from collections.abc import Collection, Iterable, Mapping

from galviz.core.errors import InputError, format_list
from galviz.io.tables.table import Table
from galviz.trees.data.columns import POSITION_COLUMNS

DARK_MASS_LABEL = "dark_matter_only_mass"


def _list_position_aliases(axis: str) -> tuple[str, ...]:
    vectors = ("centre_of_potential", "center_of_potential", "centre_of_mass", "center_of_mass")
    named_components = (f"{vector}_{axis}" for vector in (*vectors, "cop", "subhalo_pos"))
    arrays = ("subhalo_pos", "position", "pos", *vectors, "cop", "coordinates", "group_pos")
    indexed_components = (f"{vector}_{'xyz'.index(axis)}" for vector in arrays)
    return (
        f"position_{axis}",
        f"pos_{axis}",
        axis,
        f"{axis}c",
        f"{axis}_pos",
        *indexed_components,
        *named_components,
    )


ALIASES = {
    "uid": ("uid", "id", "galaxy_id", "halo_id", "subhalo_id", "node_id", "node_index"),
    "desc_uid": (
        "desc_uid", "desc_id", "descendant_id", "descendent_id", "descendant", "descendent",
        "descendant_index", "descendent_index", "desc",
    ),
    "mass": (
        "mass", "halo_mass", "mvir", "virial_mass", "m_halo", "dm_mass", "dark_matter_mass",
        "m_tophat", "m200c", "m200", "m_crit200", "subhalo_mass", "node_mass", DARK_MASS_LABEL,
        "mass_type_dm",
    ),
    "redshift": ("redshift", "z"),
    "scale_factor": ("scale_factor", "scale", "expansion_factor", "aexp", "a"),
    "snapshot": ("snapshot", "snap_num", "snap", "snapshot_number", "snap_idx", "snap_index"),
    "stellar_mass": (
        "stellar_mass", "mstar", "mstellar", "star_mass", "mstars", "sm", "subhalo_mass_type_4",
        "mass_type_star", "mass_star", "mass_type_4", "group_mass_type_4",
    ),
    "forest_id": ("forest_id", "forest", "tree_id"),
    "catalog_id": (
        "catalog_id", "orig_halo_id", "subfind_id", "subhalo_nr", "subhalo_number", "subhalo_index",
    ),
    **{f"position_{axis}": _list_position_aliases(axis) for axis in "xyz"},
    "host_id": (
        "host_id", "upid", "pid", "host_index", "host_halo", "host_halo_id", "parent_id",
        "first_subhalo_in_fof_group_id", "first_halo_in_fof_group_id",
    ),
    "first_progenitor_id": ("first_progenitor_id", "main_progenitor_id", "main_progenitor_index"),
    "is_main_progenitor": ("is_main_progenitor",),
    "desc_snapshot": ("desc_snapshot", "desc_snap", "descendant_snapshot", "desc_snap_num"),
}  # fmt: skip
KNOWN_LABELS = [alias for aliases in ALIASES.values() for alias in aliases]
POINTER_ROLES = ("host_id", "first_progenitor_id", "is_main_progenitor", "desc_snapshot")
"""Roles that define links. The forest keeps their columns under the file's labels."""
INTEGER_ROLES = ("uid", "desc_uid", "snapshot", "forest_id", "catalog_id", *POINTER_ROLES)
_TIME_ROLES = {"redshift", "scale_factor"}
OPTIONS_BY_ROLE = {
    "uid": "id_column",
    "desc_uid": "descendant_column",
    "mass": "mass_column",
    "redshift": "redshift_column",
    "scale_factor": "scale_factor_column",
    "snapshot": "snapshot_column",
    "stellar_mass": "stellar_mass_column",
    "forest_id": "forest_column",
    **{axis: f"{axis}_column" for axis in POSITION_COLUMNS},
}
"""The keyword of ``open_forest`` that sets each role's column."""


def guess_roles(
    source_name: str,
    labels: Iterable[str],
    user_labels: Mapping[str, str],
    format_labels: Mapping[str, str],
) -> dict[str, str]:
    """Return each role's label: set by the user, else by the format, else by an alias."""
    header = Table.from_column_names(source_name, list(labels))
    roles = {
        role: header.require_column([label], parameters=[OPTIONS_BY_ROLE.get(role, "id_column")])
        for role, label in user_labels.items()
        if label != DARK_MASS_LABEL or label in header.columns  # else it is derived from the total
    }
    if roles.keys() >= _TIME_ROLES:
        raise InputError(
            "Set `redshift_column` or `scale_factor_column`, not both.",
            parameters=["redshift_column", "scale_factor_column"],
        )
    for role, aliases in ALIASES.items():
        if role in roles or (role in _TIME_ROLES and roles.keys() & _TIME_ROLES):
            continue
        label = format_labels.get(role)
        if label not in header.columns:
            label = header.find_column(
                name for name in aliases if name != "z" or _infer_z_role(header) == role
            )
        if label and label not in roles.values():
            roles[role] = label
    return roles


def require_roles(
    source_name: str,
    labels: Collection[str],
    user_labels: Mapping[str, str],
    format_labels: Mapping[str, str],
) -> dict[str, str]:
    """Return the result of ``guess_roles``, or raise if a required role has no column."""
    roles = guess_roles(source_name, labels, user_labels, format_labels)
    for role in ("uid", "desc_uid", "mass"):
        if role not in roles:
            role_name = OPTIONS_BY_ROLE[role].removesuffix("_column")
            raise InputError(
                f"{source_name} has no {role_name} column, so it may not be a table of halos. Its "
                f"columns are {format_list(labels, 12)}. Set `{OPTIONS_BY_ROLE[role]}`.",
                parameters=[OPTIONS_BY_ROLE[role]],
            )
    return roles


def _infer_z_role(header: Table) -> str | None:
    """Return the role of a column labeled z, or None if it is probably a metallicity."""
    if header.find_column(["x"]) and header.find_column(["y"]):
        return "position_z"
    time_aliases = ALIASES["scale_factor"][:-1]
    if "Z" in header.columns:
        time_aliases += ("a", *ALIASES["snapshot"])
    return None if header.find_column(time_aliases) else "redshift"


def make_column_name(label: str, suffix: str = "_in_file") -> str:
    """Return the forest's name for a column without a role, avoiding reserved names."""
    reserved = {*ALIASES, "descendant", "subtree_size", "halo"} - {"scale_factor", *POINTER_ROLES}
    return label + suffix if label in reserved else label.replace("/", "_")


def find_unit(label: str, units: Mapping[str, str | None]) -> str | None:
    """Return the unit of the first pattern that is found in a label."""
    return next((unit for pattern, unit in units.items() if re.search(pattern, label)), None)
