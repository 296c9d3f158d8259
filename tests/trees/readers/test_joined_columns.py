import numpy as np
import pandas as pd
import pytest

import galviz
from galviz.trees.readers.registry import guess_columns

HALOS = pd.DataFrame(
    {
        "id": [1, 2, 3],
        "desc_id": [-1, 1, 2],
        "mass [Msun]": [9e11, 5e11, 1e11],
        "redshift": [0.0, 1.0, 2.0],
        "spin": [0.1, 0.2, 0.3],
    }
)


def test_every_numeric_column_is_joined_by_id_with_its_unit(tmp_path):
    (tmp_path / "more.csv").write_text(
        "id;sfr [Msun/yr];spin;kind;mstar [1e10 Msun]\n3;0,5;7;disc;0,1\n1;2,5;8;bulge;2\n"
    )
    forest = galviz.open_forest(HALOS, join=tmp_path / "more.csv")
    np.testing.assert_equal(forest["sfr"], [2.5, np.nan, 0.5])
    assert forest.get_unit("sfr") == "Msun/yr"
    np.testing.assert_equal(forest["spin"], [0.1, 0.2, 0.3])
    np.testing.assert_equal(forest["spin_joined"], [8, np.nan, 7])
    np.testing.assert_allclose(forest["stellar_mass"], [2e10, np.nan, 1e9])
    forest.save(tmp_path / "all.nc")
    np.testing.assert_equal(galviz.open_forest(tmp_path / "all.nc")["sfr"], forest["sfr"])


@pytest.mark.parametrize(
    ("table", "cause"),
    [({"id": [7, 8], "sfr": [1, 2]}, "Only 0 of the 2 ids"), ({"id": [1, 2]}, "no numeric column")],
)
def test_a_join_without_matches_or_numeric_columns_is_rejected(table, cause):
    with pytest.raises(galviz.InputError, match=cause):
        galviz.open_forest(HALOS, join=pd.DataFrame(table))


def test_a_column_with_one_bad_cell_is_rejected_by_its_line_and_not_dropped(write_file):
    forest = galviz.open_forest(
        HALOS, join=write_file("more.csv", "id,sfr\n1,2.5\n2,#DIV/0!\n3,1\n")
    )
    with pytest.raises(galviz.InputError, match="line 3: 'sfr' is '#DIV/0!'"):
        forest["sfr"]


def test_roles_are_guessed_even_when_one_is_missing(tmp_path):
    (tmp_path / "mine.csv").write_text("ID,Desc_ID,Mdark,z\n1,-1,1e12,0\n")
    assert guess_columns(tmp_path / "mine.csv") == (
        ["ID", "Desc_ID", "Mdark", "z"],
        {"id_column": "ID", "descendant_column": "Desc_ID", "redshift_column": "z"},
    )


GALAXIES = pd.DataFrame(
    {"galaxy_id": [3, 2, 1], "halo_id": [1, 2, 3], "mstar [Msun]": [3e9, 2e9, 1e9]}
)


@pytest.mark.parametrize(
    ("label", "expected"), [("halo_id", [3e9, 2e9, 1e9]), ("galaxy_id", [1e9, 2e9, 3e9])]
)
def test_side_table_is_joined_on_the_id_column_that_both_tables_have(label, expected):
    forest = galviz.open_forest(HALOS.rename(columns={"id": label}), stellar_masses=GALAXIES)
    assert forest["stellar_mass"].tolist() == expected
    assert f"Joined on '{label}'." in forest.notes[0]


def test_shared_id_column_need_not_be_the_one_that_links_the_trees():
    halos = HALOS.rename(columns={"id": "galaxy_id"}).assign(halo_id=[3, 1, 2])
    forest = galviz.open_forest(halos, stellar_masses=GALAXIES.drop(columns="galaxy_id"))
    assert forest["stellar_mass"].tolist() == [1e9, 3e9, 2e9]


def test_ambiguous_id_columns_require_side_id_column():
    with pytest.raises(galviz.InputError, match=r"galaxy_id.*halo_id.*`side_id_column`"):
        galviz.open_forest(HALOS, stellar_masses=GALAXIES)
    forest = galviz.open_forest(HALOS, stellar_masses=GALAXIES, side_id_column="halo_id")
    assert forest["stellar_mass"].tolist() == [3e9, 2e9, 1e9]


def test_side_columns_name_a_key_of_snapshot_and_id():
    halos = HALOS.assign(id=0, desc_id=[-1, 0, 0], snapshot=[2, 1, 0])
    table = pd.DataFrame({"output": [0, 1, 2], "key": 0, "sfr": [5.0, 6, 7]})
    forest = galviz.open_forest(
        halos, join=table, side_id_column="key", side_snapshot_column="output"
    )
    assert (forest["sfr"].tolist(), set(forest.extra_fields)) == ([7, 6, 5], {"spin", "sfr"})
    with pytest.raises(galviz.InputError, match="no 'step' column"):
        galviz.open_forest(halos, join=table, side_id_column="key", side_snapshot_column="step")


def test_unsigned_side_table_ids_match_ids_stored_as_int64(write_file):
    halos = HALOS.assign(id=[5 - 2**63, 2, 3], desc_id=[-1, 5 - 2**63, 2])
    table = pd.DataFrame({"id": np.uint64([3, 2, 2**63 + 5]), "sfr": [1.0, 2, 3]})
    for source in (table, write_file("more.csv", table.to_csv(index=False))):
        assert galviz.open_forest(halos, join=source)["sfr"].tolist() == [3, 2, 1]
