"""Validation of ids, times, masses and joins, and atomic export."""

import errno
import os

import numpy as np
import pandas as pd
import pytest
import torch
from astropy.table import Table
from torch_geometric.data import Data

import galviz
from galviz import InputError
from tests.paths import FIXTURES

SMALL_TREE_PATH = FIXTURES / "tree_0_0_0.dat"


@pytest.fixture
def open_csv(write_file):
    return lambda text, **options: galviz.open_forest(
        write_file("t.csv", text), **{"mass_unit": "Msun"} | options
    )


@pytest.mark.parametrize(
    ("text", "links"),
    [
        ("id,desc_id,z,mass\n1,1,0,1e12\n2,1,1,5e11\n", [-1, 0]),
        ("snap,id,desc_id,z,mass\n1,0,-1,0,1e12\n0,0,0,1,5e11\n0,1,0,1,1e11\n", [-1, 0, 0]),
        ("snap,id,desc_id,desc_snap,mass\n9,0,-1,,1e12\n8,0,0,9,5e11\n5,0,0,9,1e11\n", [-1, 0, 0]),
        (
            "haloId,galaxyId,descendantId,z,mvir\n0,0,-1,0,1e9\n1,1,0,1,1e9\n5,3,1,2,1e9\n6,4,3,3,1e9\n",
            [-1, 0, 1, 2],
        ),
        ("galaxyId,haloId,descendantId,z,mvir\n7,0,-1,0,1e9\n8,1,0,1,1e9\n", [-1, 0]),
    ],
    ids=[
        "self-linked root",
        "ids restart",
        "ids restart and links skip",
        "a galaxy table",
        "a halo table",
    ],
)
def test_links_resolve_under_each_id_convention(open_csv, text, links):
    assert open_csv(text)["descendant"].tolist() == links


def test_ids_that_restart_are_rejected_where_a_snapshot_may_be_missing(open_csv):
    with pytest.raises(InputError, match="desc_snapshot column"):
        open_csv("snap,id,desc_id,mass\n9,0,-1,1e12\n8,0,0,5e11\n6,0,0,1e11\n")


def test_hosts_merge_forests_unless_a_forest_column_is_set(open_csv):
    text = "id,desc_id,upid,z,mass,{}\n1,-1,,0,1e12,1\n2,-1,1,0,1e11,2\n3,-1,1,5,1e11,3\n"
    assert open_csv(text.format("tree_id"))["forest_id"].tolist() == [1, 1, 3]
    assert open_csv(text.format("forest_id"))["forest_id"].tolist() == [1, 2, 3]
    assert open_csv(text.format("group"), forest_column="group")["forest_id"].tolist() == [1, 2, 3]


def test_extra_ids_stay_exact_and_a_column_index_is_not_a_unit(open_csv):
    forest = open_csv(f"id(0),desc_id(1),z(2),mvir(3),bound(4)\n1,-1,0,1e12,{2**60 + 1}\n")
    assert (forest["bound(4)"].tolist(), forest.get_unit("bound(4)")) == ([2**60 + 1], "")


@pytest.mark.parametrize("sentinel", [-99, -999, 0])
@pytest.mark.parametrize("unit", ["log Msun", "log Msun/h"])
def test_a_sentinel_log_mass_becomes_zero(open_csv, sentinel, unit):
    forest = open_csv(
        f"id,desc_id,z,mass,mstar\n1,-1,0,12,10\n2,1,1,10,{sentinel}\n", mass_unit=unit, hubble=0.5
    )
    assert (forest["stellar_mass"] > 0).tolist() == [True, False]


@pytest.mark.parametrize("stars", [(2e12, 2e11, 1e9), (30, 3, 3)])
def test_an_implausible_median_stellar_fraction_is_rejected(open_csv, stars):
    text = "id,desc_id,z,mass,mstar\n1,-1,0,1e12,{}\n2,1,1,1e11,{}\n3,1,1,1e11,{}\n"
    with pytest.raises(InputError, match=r"median galaxy.*`stellar_mass_unit`"):
        open_csv(text.format(*stars))


def test_scale_factor_column_is_converted_and_time_must_increase_along_links(open_csv):
    text = "id,desc_id,ExpFac,mass\n1,-1,1.0,1e12\n2,1,0.5,5e11\n3,2,0.25,1e11\n"
    assert open_csv(text, scale_factor_column="ExpFac")["redshift"].tolist() == [0, 1, 3]
    with pytest.raises(InputError, match=r"2 of 2 links.*`scale_factor_column`"):
        open_csv(text, redshift_column="ExpFac")


def test_a_metallicity_beside_a_scale_factor_named_a_is_not_the_redshift(open_csv):
    assert open_csv("id,desc_id,a,Z,mass\n1,-1,0.5,0.02,1e12\n")["redshift"].tolist() == [1]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("Mass,MassType_Star", True),
        ("SubhaloMass,mstar", True),
        ("mvir,mstar", False),
        ("dm_mass,MassType_Star", False),
    ],
)
def test_a_hydrodynamic_table_is_detected_from_its_labels(open_csv, labels, expected):
    assert open_csv(f"id,desc_id,z,{labels}\n1,-1,0,1e12,1e10\n").mass_includes_stars is expected


def test_a_join_uses_the_column_options(open_csv, write_file):
    forest = open_csv(
        "Key,Next,zred,Mdm\n1,-1,0,1e12\n2,1,1,5e11\n",
        id_column="Key", descendant_column="Next", redshift_column="zred", mass_column="Mdm",
        stellar_masses=write_file("s.csv", "id,Key,Mgal\n1,2,4e9\n2,1,2e10\n"),
        stellar_mass_column="Mgal", stellar_mass_unit="Msun",
    )  # fmt: skip
    assert forest["stellar_mass"].tolist() == [2e10, 4e9]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"id": [1, 50, 51, 52]}, "Only 1 of the 4 ids"),
        ({"orig_halo_id": [0, 1]}, "restart in each snapshot"),
        ({"snap": [2, 2], "id": [0, 1]}, "matches both"),
    ],
)
def test_an_ambiguous_join_is_rejected(table, message):
    stars = pd.DataFrame(table).assign(mstar=1e9)
    with pytest.raises(InputError, match=message):
        galviz.open_forest(SMALL_TREE_PATH, stellar_masses=stars, stellar_mass_unit="Msun")


def test_a_position_named_y_is_not_the_label():
    x = torch.tensor([[5e8, 9, 1, 2, 3], [3e8, 10, 1, 2, 3]])
    graph = Data(x=x, edge_index=torch.tensor([[1], [0]]), y=torch.tensor([3e6, 1e6]))
    options = {"stellar_mass_column": "y", "mass_unit": "Msun"}
    forest = galviz.open_forest([graph], x_columns=["mass", "redshift", "x", "y", "z"], **options)
    assert (forest["stellar_mass"][0], forest["position_y"][0]) == (3e6, 2)
    with pytest.raises(InputError, match="'y' is both"):
        galviz.open_forest([graph], x_columns=["mass", "redshift", "u", "y", "w"], **options)


def test_box_size_is_validated_and_preserved_by_exports(tmp_path):
    with pytest.raises(InputError, match="`box_size`"):
        galviz.open_forest(SMALL_TREE_PATH, box_size=0.5)
    forest = galviz.open_forest(SMALL_TREE_PATH, box_size=20)
    forest.save(tmp_path / "saved.nc")
    forest.save_arbor(tmp_path / "saved.h5")
    for source in (tmp_path / "saved.nc", tmp_path / "saved.h5", forest.to_pyg()):
        assert galviz.open_forest(source).box_size == 20


def test_a_selection_keeps_deferred_columns():
    forest = galviz.open_forest(SMALL_TREE_PATH)
    assert forest.select(forest["uid"] != 2, bridge=True)["Rvir"].tolist() == [300, 150, 100]
    assert galviz.open_forest(SMALL_TREE_PATH).select_trees(slice(1, 3))["Rvir"].tolist() == [
        200,
        100,
    ]


@pytest.mark.parametrize(
    ("call", "count"), [("fsync", 1), ("fsync", 2), ("replace", 1), ("replace", 2)]
)
def test_an_interrupted_save_arbor_leaves_the_old_arbor_or_no_header(
    tmp_path, monkeypatch, call, count
):
    old, new = galviz.synthetic_forest(50), galviz.synthetic_forest(50, seed=1)
    old.save_arbor(path := tmp_path / "arbor.h5")
    original_function, calls = getattr(os, call), []

    def raise_on_nth_call(*arguments):
        calls.append(arguments)
        if len(calls) == count:
            raise OSError(errno.ENOSPC, "")
        return original_function(*arguments)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(os, call, raise_on_nth_call)
        new.save_arbor(path)
    if call == "fsync":  # a full disk is detected before any file is replaced
        assert galviz.open_forest(path).fingerprint == old.fingerprint
    else:
        assert not path.exists()
    new.save_arbor(path)
    np.testing.assert_equal(galviz.open_forest(path)["mass"], new["mass"])


def test_format_1_migration_sets_mass_includes_stars():
    saved = SMALL_TREE_PATH.with_name("forest-sublink-1.nc")
    assert galviz.open_forest(saved).mass_includes_stars
    assert galviz.open_forest(saved, omega_matter=0.3).mass_includes_stars
    assert not galviz.open_forest(SMALL_TREE_PATH.with_name("forest-1.nc")).mass_includes_stars


@pytest.mark.parametrize(
    "header",
    [
        {"hubble": 67.7, "HubbleParam": 0.5, "Omega_m": 30, "Omega0": 0.25},
        {"h": 0.5, "H": 67.7, "Omega0": 0.25},
    ],
)
def test_out_of_range_header_values_are_skipped(header):
    columns = {"id": [1], "desc_id": [-1], "z": [0.0], "mass": [1e12]}
    forest = galviz.open_forest(Table(columns, meta=header), mass_unit="Msun/h")
    assert (forest["mass"][0], forest.cosmology) == (2e12, (0.5, 0.25))


def test_subtracted_stellar_masses_use_stellar_mass_unit(open_csv):
    forest = open_csv(
        "id,desc_id,z,SubhaloMass,mstar\n1,-1,0,100,2e10\n",
        mass_column="dark_matter_only_mass", mass_unit="1e10 Msun", stellar_mass_unit="Msun",
    )  # fmt: skip
    assert (forest["mass"][0], forest["stellar_mass"][0]) == (98e10, 2e10)
