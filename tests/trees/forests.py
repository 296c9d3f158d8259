"""Forests and small models for the tree tests."""

import pandas as pd

import galviz

AXES = ["position_x", "position_y", "position_z"]


def build_halo_table(forest):
    names = ("uid", "mass", "redshift", "stellar_mass", "position_x")
    return pd.DataFrame({name: forest[name] for name in names}).assign(desc_uid=forest["desc_uid"])


def replace_columns(forest, unit=None, **columns):
    """Return a copy of the forest with ``columns`` replaced, in ``unit`` if it is given."""
    values = {
        name: ("halo", column, {"units": forest.get_unit(name) if unit is None else unit})
        for name, column in columns.items()
    }
    return galviz.Forest(forest.data.assign(values))


def create_small_model(forest, **settings):
    defaults = {"epochs": 3, "ensemble": 1, "width": 8}
    return galviz.StellarMassModel(forest=forest, **defaults | settings)
