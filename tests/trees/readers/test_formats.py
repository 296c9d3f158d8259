import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

import galviz
from galviz import InputError
from galviz.trees.data.units import convert_to_solar_masses
from tests.paths import FIXTURES

SMALL_TREE_PATH = FIXTURES / "tree_0_0_0.dat"
HEADER = "id,desc_id,mass [Msun],redshift\n"


def write_text(tmp_path, text, name="trees.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "options", "halos", "trees", "mass", "redshifts"),
    [
        ("sg256.csv", {}, 8581, 87, 4.8592e8, (9.33, 17.54)),
        ("other/sg256_as_exported.csv", {}, 8581, 411, 4.8592e8, (9.33, 17.54)),
        ("tng50.csv", {}, 57938, 8564, 3.1350e13, (0, 5)),
        ("rockstar/out_30.list", {}, 12442, 845, 6.5747e14, (0, 3.66)),
        ("ytree_arbor", {}, 10405, 327, 6.5741e14, (0, 1.80)),
        ("consistent_trees/tree_0_0_0.dat", {}, 10405, 327, 6.5741e14, (0, 1.80)),
        (
            "other/millennium.csv",
            {"mass_unit": "1e10 Msun/h", "hubble": 0.73},
            12920,
            166,
            1.7638e12,
            (0, 9.28),
        ),
        (
            "other/sublink_mpb_1030.hdf5",
            {"mass_unit": "1e10 Msun/h", "hubble": 0.704},
            104,
            1,
            2.9186e14,
            (None, None),
        ),
        ("other/galacticus_milli_millennium.hdf5", {}, 1372, 26, 1.0021e13, (0, 7.27)),
        ("other/bolshoi_cut_short.dat", {}, 3, 1, 5.2957e13, (-0.0003, 0.003)),
    ],
)
def test_public_files_give_their_known_values(
    real_data, name, options, halos, trees, mass, redshifts
):
    summary = galviz.open_forest(real_data / "trees" / name, **options).info()
    assert (summary["halos"], summary["trees"]) == (halos, trees)
    assert summary["max_halo_mass"] == pytest.approx(mass, rel=1e-4)
    assert (summary["min_redshift"], summary["max_redshift"]) == pytest.approx(redshifts, abs=0.005)
    if options:
        with pytest.raises(InputError, match="`mass_unit`"):
            galviz.open_forest(real_data / "trees" / name)


def assert_same_halos(forest, arbor):
    columns = {
        n: np.concatenate([tree["tree", n] for tree in arbor])
        for n in ("uid", "desc_uid", "redshift")
    }
    columns["mass"] = np.concatenate([tree["tree", "mass"].to("Msun").d for tree in arbor])
    expected = (
        pd.DataFrame({n: np.asarray(v) for n, v in columns.items()})
        .set_index("uid")
        .loc[forest["uid"]]
    )
    assert len(columns["uid"]) == len(forest)
    assert (expected["desc_uid"] == forest["desc_uid"]).all()
    np.testing.assert_allclose(forest["mass"], expected["mass"], rtol=1e-5)
    np.testing.assert_allclose(forest["redshift"], expected["redshift"], atol=1e-5)


def test_the_text_reader_agrees_with_ytree(real_data, tmp_path):
    import ytree

    path = real_data / "trees/consistent_trees/tree_0_0_0.dat"
    ytree_path = write_text(
        tmp_path, path.read_text().replace(" mvir(", " Mvir("), "tree_0_0_0.dat"
    )
    assert_same_halos(galviz.open_forest(path), ytree.load(str(ytree_path)))


def test_extra_columns_load_lazily_and_a_loaded_arbor_opens():
    import ytree

    forest = galviz.open_forest(SMALL_TREE_PATH)
    assert "Rvir" not in forest.data
    assert (forest["Rvir"].tolist(), forest.get_unit("Rvir")) == ([300, 200, 100, 150], "kpc/h")
    assert forest["mass"].tolist() == [8e12, 4e12, 1e12, 2e12]
    assert_same_halos(
        galviz.open_forest(ytree.load(str(SMALL_TREE_PATH))), ytree.load(str(SMALL_TREE_PATH))
    )


def test_every_export_reopens_as_the_same_forest(forest, tmp_path):
    import ytree

    forest.save(tmp_path / "forest.nc")
    forest.save_arbor(tmp_path / "arbor.h5")
    for source in (tmp_path / "forest.nc", tmp_path / "arbor.h5", forest.to_pyg()):
        reopened = galviz.open_forest(source)
        assert reopened.fingerprint == forest.fingerprint
        assert (reopened["position_x"] == forest["position_x"]).all()
    assert galviz.open_forest(tmp_path / "forest.nc").synthetic
    assert_same_halos(forest, ytree.load(str(tmp_path / "arbor.h5")))


@pytest.mark.parametrize("edges", [[[1, 2], [0, 0]], [[0, 0], [1, 2]]])
def test_graphs_open_with_x_columns_and_either_edge_direction(edges):
    graph = Data(
        x=torch.tensor([[9.0, 9], [8, 10], [7, 10]]),
        y=torch.tensor([3.0, 2, 1]),
        edge_index=torch.tensor(edges),
    )
    forest = galviz.open_forest(
        [graph, graph],
        x_columns=["mass", "redshift"],
        stellar_mass_column="y",
        mass_unit="log Msun",
    )
    assert forest["descendant"].tolist() == [-1, 0, 0, -1, 3, 3]
    assert forest["stellar_mass"][:3].tolist() == [1000, 100, 10]


def test_sublink_trees_need_redshifts_and_a_mass_without_stars_to_train(tmp_path):
    with h5py.File(tmp_path / "tree.hdf5", "w") as file:
        file.update(
            SubhaloID=2**55 + np.arange(3),
            DescendantID=[-1, 2**55, 2**55],
            SnapNum=[9, 8, 7],
            SubhaloMass=[4.0, 2, 1],
        )
        file["SubhaloMassType"] = np.arange(18.0).reshape(3, 6) / 100
    units = {"mass_unit": "1e10 Msun/h", "hubble": 0.5}
    with pytest.raises(InputError, match="no redshifts"):
        galviz.StellarMassModel(forest=galviz.open_forest(tmp_path / "tree.hdf5", **units)).fit()
    redshifts = write_text(tmp_path, "snapshot,a\n7,0.25\n8,0.5\n9,1\n")
    forest = galviz.open_forest(tmp_path / "tree.hdf5", redshifts=redshifts, **units)
    assert forest["redshift"].tolist() == [0, 1, 3]
    assert forest["stellar_mass"] == pytest.approx([8e8, 2e9, 3.2e9])
    assert forest["uid"][1] == 2**55 + 1
    with pytest.raises(InputError, match="include the stars"):
        galviz.StellarMassModel(forest=forest).fit()


@pytest.mark.parametrize(
    "table", ["id,mstar (Msun)\n3,3e9\n1,1e9\n", "snap,id,mstar (Msun)\n1,1,3e9\n2,0,1e9\n"]
)
def test_stellar_masses_join_by_id_or_by_snapshot_and_id(tmp_path, table):
    forest = galviz.open_forest(SMALL_TREE_PATH, stellar_masses=write_text(tmp_path, table))
    np.testing.assert_equal(forest["stellar_mass"], [1e9, np.nan, np.nan, 3e9])


def test_side_tables_may_be_dataframes():
    forest = galviz.open_forest(
        SMALL_TREE_PATH,
        stellar_masses=pd.DataFrame({"id": [1, 2], "mstar [Msun]": [5e9, None]}),
        redshifts=pd.DataFrame({"snap": [0, 1, 2], "z": [7, 5, 2]}),
    )
    assert (forest["stellar_mass"][0], forest["redshift"][0]) == (5e9, 2)
    assert "for 1 of 4 halos" in forest.notes[0]


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("stellar_masses", "id,mstar [Msun]\n1,\n", "empty for every halo"),
        ("stellar_masses", "id,log mstar [Msun]\n1,9\n", "no 'stellar_mass' column"),
        ("redshifts", "snap,a\n0,0\n1,0.5\n2,1\n", "side.csv, line 2: 'a' is '0'"),
    ],
)
def test_an_invalid_side_table_is_named_in_the_error(tmp_path, option, text, message):
    with pytest.raises(InputError, match=message):
        galviz.open_forest(SMALL_TREE_PATH, **{option: write_text(tmp_path, text, "side.csv")})


def test_the_text_reader_rejects_merged_rows_and_an_out_of_range_h(tmp_path):
    def open_with_replacement(old, new):
        return galviz.open_forest(
            write_text(tmp_path, SMALL_TREE_PATH.read_text().replace(old, new), "tree.dat")
        )

    assert open_with_replacement("h0 = 0.500000", "h0 = 5e-01")["mass"][0] == 8e12
    with pytest.raises(InputError, match="gives no h"):
        open_with_replacement("h0 = 0.500000", "H0 = 50")
    with pytest.raises(InputError, match="line 12: 26 values"):
        open_with_replacement("\n 0.25", " 0.25")


@pytest.mark.parametrize("unit", ["0e0 Msun", "1010 Msun", "2.5*1e10 Msun", "h^-1 Msun/h"])
def test_a_malformed_mass_unit_is_rejected(unit):
    with pytest.raises(InputError, match="not a mass unit"):
        convert_to_solar_masses(np.ones(1), unit, 0.5, "")


def test_rockstar_halos_join_by_their_own_snapshot_and_id(real_data, tmp_path):
    catalogs = real_data / "trees/rockstar"
    halo_id, _, mass = np.loadtxt(catalogs / "out_30.list")[1, :3]
    forest = galviz.open_forest(
        catalogs,
        stellar_masses=write_text(tmp_path, f"snapshot,id,mstar (Msun)\n30,{halo_id},5e9\n"),
    )
    assert forest["mass"][forest["stellar_mass"] == 5e9] == pytest.approx([mass / 0.695], rel=1e-5)
    with pytest.raises(InputError, match="restart in each snapshot"):
        galviz.open_forest(catalogs, stellar_masses=write_text(tmp_path, "id,mstar (Msun)\n1,5\n"))


def test_a_plain_hdf5_table_opens_with_its_own_units_and_named_columns(tmp_path):
    with h5py.File(tmp_path / "halos.hdf5", "w") as file:
        file.update(me=[1, 2], child=[-1, 1], weight=[2e9, 1e9], a=[1, 0.5])
        file["weight"].attrs["units"], file.attrs["HubbleParam"] = "Msun/h", 0.5
    with pytest.raises(InputError, match="`id_column`"):
        galviz.open_forest(tmp_path / "halos.hdf5")
    forest = galviz.open_forest(
        tmp_path / "halos.hdf5", id_column="me", descendant_column="child", mass_column="weight"
    )
    assert (forest["mass"].tolist(), forest["redshift"].tolist()) == ([4e9, 2e9], [0, 1])


def test_ytree_csv_keeps_its_units_after_columns_are_reordered(tmp_path):
    text = (
        "mass,#uid,desc_uid,redshift\n,,,\nFLOAT,#INT,INT,FLOAT\n\n1e10 "
        "Msun,#None,None,None\n2,1,-1,0\n"
    )
    assert galviz.open_forest(write_text(tmp_path, text))["mass"].tolist() == [2e10]


def test_a_metallicity_is_not_read_as_the_redshift(tmp_path):
    path = write_text(tmp_path, "id,desc_id,scale,mass [Msun],Z\n1,-1,0.5,1e9,0.02\n")
    assert galviz.open_forest(path)["redshift"].tolist() == [1]


def test_a_column_is_not_read_from_a_file_that_has_changed_since(tmp_path):
    forest = galviz.open_forest(write_text(tmp_path, SMALL_TREE_PATH.read_text(), "t.dat"))
    write_text(tmp_path, SMALL_TREE_PATH.read_text().replace("300", "3000"), "t.dat")
    with pytest.raises(InputError, match="has changed"):
        forest["Rvir"]


@pytest.mark.parametrize("block", [1, 7, 40, 41, 42])
def test_the_text_reader_is_independent_of_the_block_size(block, monkeypatch):
    expected = galviz.open_forest(SMALL_TREE_PATH).fingerprint
    monkeypatch.setattr("galviz.trees.readers.text._BLOCK_BYTES", block)
    assert galviz.open_forest(SMALL_TREE_PATH).fingerprint == expected


def test_recoverable_defects_are_reported_as_notes(tmp_path):
    text = "id,desc_id,mass [Msun],redshift,snap\n3,1,0,2,1\n1,99,1e9,0,3\n2,3,1e8,1,2\n"
    assert galviz.open_forest(write_text(tmp_path, text)).notes == [
        "Halos whose descendant is not in the file, and so end a tree: 1.",
        "Halos of zero mass: 1.",
        "Links that do not go forward in time: 1.",
        "Links that skip a snapshot: 1.",
    ]
    miscounted_path = write_text(
        tmp_path, SMALL_TREE_PATH.read_text().replace("\n1\n", "\n7\n"), "cut.dat"
    )
    assert galviz.open_forest(miscounted_path).notes == [
        "The header states 7 trees, but the file holds 1."
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "t.csv",
            HEADER + "1,-1,1e9,0\n\n1,-1,1e9,1\n",
            "duplicate halo id 1 at line 2 and line 4",
        ),
        ("t.csv", HEADER + "1,-1,1e9,0\n2,3,1e9,1\n3,2,1e9,1\n", r"line 3: .* cycle \(2, 3\)"),
        ("t.csv", HEADER + "1,-1,,0\n", "line 2: the halo mass is missing"),
        ("t.csv", HEADER + "1,-1,12.5,0\n", "log Msun"),
        ("t.csv", HEADER.replace("Msun", "Msun/h") + "1,-1,1e9,0\n", "`hubble`"),
        ("t.csv", "class,exposures,count\n1,2,3\n", "may not be a table of halos"),
        ("t.dat", SMALL_TREE_PATH.read_text()[:-12], "line 13: .* truncated"),
        ("t.dat", SMALL_TREE_PATH.read_text().replace("2e12", "oops"), "line 11: 'oops'"),
        (
            "t.csv",
            "id,desc_id,mass [Msun],redshift,mstar [Msun]\n1,-1,1e12,0,10.2\n",
            "largest galaxy",
        ),
        ("t.pt", "anything", "pickle"),
    ],
)
def test_invalid_trees_are_rejected_with_their_location(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        galviz.open_forest(write_text(tmp_path, text, name))


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("t.csv", HEADER + "1,-1,1e9,0\n\n2,1,-5,1\n", 4),
        ("t.dat", SMALL_TREE_PATH.read_text().replace("2e12", "-2e12"), 11),
    ],
    ids=["table", "consistent-trees"],
)
def test_an_invalid_mass_error_has_its_location_and_parameter(tmp_path, name, text, line):
    with pytest.raises(InputError, match="negative") as raised:
        galviz.open_forest(write_text(tmp_path, text, name))
    assert (raised.value.location.source, raised.value.location.row) == (name, line)
    assert raised.value.parameters == ("mass_unit",)


def test_a_file_over_the_size_limit_is_rejected_before_parsing(tmp_path):
    path = write_text(tmp_path, SMALL_TREE_PATH.read_text(), "huge.dat")
    with path.open("r+") as file:
        file.truncate(1 << 36)
    with pytest.raises(InputError, match="over the limit of 100,000,000"):
        galviz.open_forest(path)


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("Msun", 2),
        ("M☉/h", 4),
        ("1e10 Msun/h", 4e10),
        ("10^10 h^-1 M_sun", 4e10),
        ("1e+10 solMass / littleh", 4e10),
        ("10¹⁰ h⁻¹ M☉", 4e10),
        ("log10(Msun)", 100),
    ],
)
def test_mass_units_become_solar_masses(unit, expected):
    assert convert_to_solar_masses(np.array([2.0]), unit, 0.5, "") == pytest.approx([expected])


def test_positions_are_found_in_eagles_columns_or_named():
    halo = {"GalaxyID": [1], "DescendantID": [1], "Redshift": [0], "MassType_DM [Msun]": [1e12]}
    eagle = {f"CentreOfPotential_{axis}": [n] for n, axis in enumerate("xyz")}
    named = {f"position_{axis}_column": label for axis, label in zip("xyz", "uvw", strict=True)}
    for columns, options in ((eagle, {}), ({"u": [0], "v": [1], "w": [2]}, named)):
        forest = galviz.open_forest(halo | columns, **options)
        assert [forest[f"position_{axis}"][0] for axis in "xyz"] == [0, 1, 2]
