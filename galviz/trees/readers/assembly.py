"""The one way from a Catalog to a Forest: name, link, weigh, join, check and order."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
import xarray as xr

from galviz.core.errors import InputError
from galviz.io.tables.units import without_unit
from galviz.trees.data.columns import POSITIONS
from galviz.trees.data.forest import STARS_IN_MASS, Column, Forest
from galviz.trees.data.topology import Index, Values, depth_first_by_tree, roots_of
from galviz.trees.data.units import LEAST_REDSHIFT, parse_length_unit, redshift_of
from galviz.trees.readers import joins, masses
from galviz.trees.readers.catalog import Catalog, Given, check_size, first_possible
from galviz.trees.readers.columns import (
    ALIASES,
    DARK_MASS,
    POINTERS,
    WHOLE,
    find_roles,
    free_name,
)
from galviz.trees.readers.links import cycle_error, find_links, joined_by_hosts
from galviz.trees.readers.positions import build_hubble_error, unify_position_units
from galviz.trees.readers.snapshots import merge_rounded_redshifts
from galviz.trees.readers.ties import choose_main_progenitors

# Beside a column named uid, one of these shows that ytree or galviz made the uid up.
_CATALOG_ONLY = {"SubhaloNr", "SubhaloNumber", "SubhaloIndex", "DescID", "hostHalo"}


def assemble(catalog: Catalog, given: Given) -> Forest:
    """Check a catalog's ids, links, times and masses, and make it a forest."""
    columns, named = masses.with_dark_matter(catalog.columns), dict(given.columns)
    invented = catalog.invented_ids or ("uid" in columns and bool(_CATALOG_ONLY & set(columns)))
    if invented and named.get("uid", "uid") != "uid":  # the links hold only between the uids
        named["catalog_id"] = named.pop("uid")
    roles = find_roles(catalog.name, columns, named, catalog.roles)
    halos: dict[str, Values] = {
        role: np.asarray(columns[roles[role]].load(), np.int64) for role in WHOLE if role in roles
    }
    count = len(halos["uid"])
    check_size(catalog.name, count)
    if not count:
        raise InputError(f"{catalog.name} holds no halos.")
    links = find_links(catalog, halos)
    halos = {role: halos[role] for role in halos if role not in ("desc_uid", *POINTERS)}
    if links.ids_restart:
        halos |= {"catalog_id": halos["uid"], "uid": np.arange(count)}
    later = _other_columns(columns, roles)
    keys = joins.Keys(halos, invented or links.ids_restart, given, roles, dict(later))
    if "join" in given.tables:
        table = keys.read(given.tables["join"])
        match = keys.match_rows(table)
        later |= joins.more_columns(table, match, keys, later)
        catalog.notes += joins.coverage(table, match, "more columns", int((match.rows >= 0).sum()))
        if "stellar_mass" not in roles and table.find(ALIASES["stellar_mass"]):
            given = replace(given, tables={"stellar_masses": given.tables["join"], **given.tables})

    hubble = given.hubble or first_possible("hubble", catalog.hubble)
    weighed, includes_stars = _weigh(catalog, columns, roles, given, keys, hubble)
    halos |= weighed
    if "redshifts" in given.tables:
        halos["redshift"] = joins.redshifts(given.tables["redshifts"], keys, catalog.name)
    elif "redshift" in roles:
        halos["redshift"] = np.asarray(columns[roles["redshift"]].load(), float)
    elif "scale_factor" in roles:
        halos["redshift"] = redshift_of(columns[roles["scale_factor"]].load())
    root = roots_of(links.descendant)
    if (links.descendant[root] >= 0).any():
        raise cycle_error(catalog, halos["uid"], links.descendant, root)
    if "redshift" in halos:
        redshift = halos["redshift"]
        is_invalid = ~np.isfinite(redshift) | (redshift < LEAST_REDSHIFT)
        catalog.refuse(is_invalid, "the redshift is missing or far in the future")
        merged = merge_rounded_redshifts(redshift, halos.get("snapshot"), links.descendant)
        catalog.note(merged != redshift, "Rounded redshifts replaced by their snapshot's median")
        halos["redshift"] = merged
    clock = _clock(catalog, halos, links.descendant)
    later = unify_position_units(catalog.name, later, hubble, halos.get("redshift"))
    if x_axis := later.get(POSITIONS[0]):
        if (length := parse_length_unit(x_axis.unit or "")) and length.per_hubble and not hubble:
            raise build_hubble_error(catalog.name, str(x_axis.unit))
        later[POSITIONS[0]] = x_axis = Column(cache(x_axis.load), x_axis.unit)

    # A tree takes its root's forest, so that no tree can straddle two folds.
    group = halos.get("forest_id", halos["uid"])[root]
    if "forest_id" not in named and roles.get("forest_id") != "forest_id":
        group = joined_by_hosts(group, np.where(clock[links.host] == clock, links.host, -1))
    halos["forest_id"] = group
    rank = np.where(links.is_first, np.inf, halos["mass"])
    order, size, descendant = depth_first_by_tree(links.descendant, rank, halos["uid"], group, root)
    promoted = choose_main_progenitors(order, size, descendant, rank, halos["mass"], x_axis)
    if len(promoted):
        rank[promoted] = np.inf
        order, size, descendant = depth_first_by_tree(
            links.descendant, rank, halos["uid"], group, root
        )
    structure = {"descendant": descendant, "subtree_size": size}
    attrs = {
        "name": catalog.name,
        "synthetic": int(catalog.synthetic),
        "hubble": hubble,
        "omega_matter": given.omega_matter or first_possible("omega_matter", catalog.omega_matter),
        "box_size": given.box_size or first_possible("box_size", catalog.box_size),
        "invented_ids": int(keys.invented_ids),
        "mass_includes_stars": int(includes_stars),
        "notes": json.dumps([*catalog.notes, STARS_IN_MASS] if includes_stars else catalog.notes),
    }
    if len(promoted):
        attrs["ties_reordered"] = 1
    core = {name: values.take(order) for name, values in halos.items()} | structure
    variables = {n: ("halo", v, {"units": "Msun"} if "mass" in n else {}) for n, v in core.items()}
    forest = Forest(
        xr.Dataset(variables, attrs=attrs),
        {name: Column(partial(_in_order, c, order), c.unit) for name, c in later.items()},
    )
    if given.box_size:
        _check_box(forest, given.box_size)
    _note_constant_positions(forest)
    return forest


def _other_columns(columns: Mapping[str, Column], roles: Mapping[str, str]) -> dict[str, Column]:
    """Return the columns that are read only when asked for, by their names in the forest."""
    spent = {label for role, label in roles.items() if role not in POINTERS}
    spent.add("is_main_progenitor")  # under this label it only restates the order of the rows
    positions = {role: columns[roles[role]] for role in POSITIONS if role in roles}
    names = {
        label: free_name(without_unit(label) if column.unit else label) or free_name(label)
        for label, column in columns.items()
        if label not in spent
    }
    counts = Counter(names.values())  # r [kpc] and r [Mpc] keep their headings
    return positions | {
        name if counts[name] == 1 else free_name(label): columns[label]
        for label, name in names.items()
    }


def _in_order(column: Column, order: Index) -> Values:
    return column.load()[order]


def _weigh(
    catalog: Catalog,
    columns: Mapping[str, Column],
    roles: Mapping[str, str],
    given: Given,
    keys: joins.Keys,
    hubble: float,
) -> tuple[dict[str, Values], bool]:
    """Return the halo and stellar masses, and whether the first include the second."""
    total = columns[roles["mass"]]
    unit = given.mass_unit or total.unit
    mass = masses.in_solar_masses(catalog, total, unit, hubble, "halo")
    masses.check_halos(catalog, mass)
    stars, stars_label = None, roles.get("stellar_mass")
    joining = "stellar_masses" in given.tables
    if stars_label:
        column = Column(cache(columns[stars_label].load), columns[stars_label].unit)
        stars_label = stars_label if (column.load() > 0).any() else None
        if not joining:
            stated = unit if catalog.star_particles else column.unit or given.mass_unit
            stated = given.stellar_mass_unit or stated
            stars = masses.in_solar_masses(catalog, column, stated, hubble, "stellar")
    if joining:
        table = keys.read(given.tables["stellar_masses"], given.joined_stars_column)
        match = keys.match_rows(table)
        stars = joins.stellar_masses(
            table, match.rows, given.joined_stars_column, given.stellar_mass_unit, hubble
        )
        catalog.notes += joins.coverage(table, match, "stellar masses", np.isfinite(stars).sum())
    if stars is not None:
        masses.check_stars(catalog, stars, mass)

    mass_label = given.columns.get("mass", roles["mass"])
    if mass_label == DARK_MASS and DARK_MASS not in columns:
        listed, baryons = masses.other_baryons(columns), []
        if joining and stars_label:  # the total holds the file's own stars, not the table's
            listed.insert(0, columns[stars_label])
        elif stars is not None:
            baryons.append(stars)
        baryons += [
            masses.in_solar_masses(catalog, column, column.unit or unit, hubble, "baryon")
            for column in listed
        ]
        if not baryons:
            raise InputError(f"{catalog.name} gives no stars or gas to take from its halo masses.")
        mass = np.maximum(mass - np.nansum(baryons, axis=0), 0)
    weighed = {"mass": mass} if stars is None else {"mass": mass, "stellar_mass": stars}
    return weighed, masses.includes_stars(catalog, mass_label, stars_label)


def _clock(catalog: Catalog, halos: Mapping[str, Values], descendant: Index) -> Values:
    """Return a number that grows with time, once it is seen to do so along the links."""
    if "redshift" in halos:
        clock = -halos["redshift"]
    elif "snapshot" in halos:
        clock = halos["snapshot"]
        catalog.notes.append("No redshifts: browse by snapshot, or give a table of them to train.")
    else:
        raise InputError(
            f"{catalog.name} has no redshift, scale factor or snapshot column. "
            "Name one (--redshift-column, --scale-factor-column or --snapshot-column)."
        )
    linked = descendant >= 0
    backward = linked & (clock[descendant] <= clock)
    if backward.sum() > linked.sum() / 2:
        raise InputError(
            f"{catalog.name}: {backward.sum():,} of {linked.sum():,} links do not go forward in "
            "time. Check that descendants are not progenitors (--descendant-column), and the "
            "redshift (--redshift-column) is no metallicity or scale factor "
            "(--scale-factor-column)."
        )
    catalog.note(backward, "Links that do not go forward in time")
    if "snapshot" in halos:
        step = pd.factorize(halos["snapshot"], sort=True)[0]
        catalog.note(linked & (step[descendant] - step > 1), "Links that skip a snapshot")
    return clock


def _note_constant_positions(forest: Forest) -> None:
    """Read y and z only if x is constant. An invalid cell is reported when its column is used."""
    with suppress(InputError):
        has_axes = all(axis in forest for axis in POSITIONS)
        if has_axes and not forest.compute_span(POSITIONS[0]) > 0 and not forest.has_positions:
            note = "The positions are constant or empty, so they are treated as absent."
            forest.data.attrs["notes"] = json.dumps([*forest.notes, note])


def _check_box(forest: Forest, size: float) -> None:
    for axis in filter(forest.__contains__, POSITIONS):
        if (span := forest.compute_span(axis)) > 1.01 * size:
            raise InputError(
                f"The halos of {forest.name} span {span:.4g} {forest.unit(axis)}, more than a box "
                f"of {size:.4g}. Give its side in the unit of the positions (--box-size)."
            )
