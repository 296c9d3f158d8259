"""consistent-trees, Rockstar and AHF, which come as sets of text files."""

import numpy as np
import pytest

import galviz
from galviz import InputError

TREES = """#scale(0) id(1) desc_scale(2) desc_id(3) upid(4) mvir(5) x(6) y(7) z(8) Tree_root_ID(9)
#Omega_M = 0.25; Omega_L = 0.75; h0 = 0.7
#Full box size = 100.0 Mpc/h
"""
ROCKSTAR = (
    "#ID DescID Mvir X Y Z SM Gas\n#a = {}\n#Om = 0.3; Ol = 0.7; h = 0.5\n#Box size: 80 Mpc/h\n"
)
A, B, C, D = 10**12 + 1, 10**12 + 2, 2 * 10**12 + 1, 2 * 10**12 + 2


def format_rows(id_offset=0, host=-1):
    return [
        f"1.0 {id_offset + 3} 0.0 -1 {host} 7e11 1 2 3 {2**60 + 1}\n",
        f"0.5 {id_offset + 1} 1.0 {id_offset + 3} -1 4e11 1 2 3 {2**60 + 1}\n",
        f"0.5 {id_offset + 2} 1.0 {id_offset + 3} -1 2e11 4 2 3 {2**60 + 1}\n",
    ]


def format_tree_file(id_offset=0, host=-1):
    return f"{TREES}1\n#tree {id_offset + 3}\n" + "".join(format_rows(id_offset, host))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tree_0_0_0.dat.gz", format_tree_file()),
        ("cut_out.dat", TREES + "".join(format_rows())),
        ("halos_1.0.list", TREES + "".join(format_rows()).rstrip()),
        ("tree_0_0_0.dat", "\ufeff" + format_tree_file().replace("\n", "\r\n")),
    ],
    ids=["gzip", "no count", "another name", "from Windows"],
)
def test_consistent_trees_opens_gzipped_renamed_or_with_crlf(write_file, name, text):
    forest = galviz.open_forest(write_file(name, text))
    assert forest["mass"] * 0.7 == pytest.approx([7e11, 4e11, 2e11])
    assert (forest.notes, forest.box_size, forest.cosmology) == ([], 100, (0.7, 0.25))
    assert forest["Tree_root_ID"].tolist() == [2**60 + 1] * 3


def test_a_directory_opens_each_file_once_and_a_single_file_notes_the_others(write_file):
    first = write_file("set/tree_0_0_0.dat", format_tree_file())
    write_file("set/tree_0_0_0.dat.gz", format_tree_file())
    write_file("set/tree_0_0_1.dat.gz", format_tree_file(10))
    write_file("set/tree_0_1_0.dat", TREES + "0\n")
    forest = galviz.open_forest(first.parent)
    assert (forest["uid"].tolist(), forest.notes) == ([3, 1, 2, 13, 11, 12], [])
    assert forest["position_z"].tolist() == [3] * 6
    assert "were not opened: 2." in galviz.open_forest(first).notes[0]


def test_an_error_in_a_set_names_its_file(write_file):
    write_file("set/tree_0_0_0.dat", format_tree_file())
    with pytest.raises(InputError, match=r"line 6 of tree_0_0_0\.dat and line 6 of tree_0_0_1"):
        galviz.open_forest(write_file("set/tree_0_0_1.dat", format_tree_file()).parent)
    with pytest.raises(InputError, match=r"tree_0_0_1\.dat has other columns"):
        galviz.open_forest(
            write_file("set/tree_0_0_1.dat", format_tree_file(10).replace("upid", "pid")).parent
        )


def test_every_file_in_locations_must_exist(write_file):
    write_file("set/tree_0_0_0.dat", format_tree_file())
    text = "#TreeRootID FileID Offset Filename\n3 0 9 tree_0_0_0.dat\n13 1 9 tree_0_0_1.dat\n"
    with pytest.raises(InputError, match=r"lists tree_0_0_1\.dat"):
        galviz.open_forest(locations := write_file("set/locations.dat", text))
    write_file("set/tree_0_0_1.dat", format_tree_file(10))
    assert len(galviz.open_forest(locations)) == 6


def test_a_directory_with_two_sets_is_ambiguous(write_file):
    write_file("set/tree_0_0_0.dat", format_tree_file())
    with pytest.raises(InputError, match=r"several sets of trees \(other\.dat, tree_0_0_0\.dat\)"):
        galviz.open_forest(write_file("set/other.dat", format_tree_file(10)).parent)


def test_hosts_and_forests_list_both_merge_forests(write_file):
    for number, host in enumerate((-1, 3, -1, -1)):
        directory = write_file(
            f"set/tree_0_0_{number}.dat", format_tree_file(10 * number, host)
        ).parent
    assert galviz.open_forest(directory)["forest_id"][::3].tolist() == [3, 3, 23, 33]
    write_file("set/forests.list", "#TreeRootID ForestID\n3 3\n13 13\n23 13\n33 33\n")
    assert galviz.open_forest(directory)["forest_id"][::3].tolist() == [3, 3, 3, 33]


def test_hlists_open_together_and_a_missing_one_is_rejected(write_file):
    write_file("set/hlist_0.25000.list", TREES + "0.25 0 0.5 1 -1 1e11 1 2 3 3\n")
    last = write_file("set/hlist_1.00000.list", TREES + format_rows()[0])
    with pytest.raises(InputError, match=r"scale factors 0\.5"):
        galviz.open_forest(last)
    write_file("set/hlist_0.50000.list", TREES + "".join(format_rows()[1:]))
    assert galviz.open_forest(last)["uid"].tolist() == [3, 1, 0, 2]


def write_rockstar(write_file, stars=0.0):
    write_file("run/out_8.list", ROCKSTAR.format(0.25) + f"0 1 1e11 1 2 3 {stars} 0\n")
    write_file(
        "run/out_9.list.gz", ROCKSTAR.format(0.5) + "0 0 2e11 1 2 3 0 0\n1 0 3e11 1 2 3 0 0\n"
    )
    return write_file("run/out_10.list", ROCKSTAR.format(1) + f"0 -1 6e11 1 2 3 {stars} 1e10\n")


def test_rockstar_links_each_file_to_the_next(write_file):
    forest = galviz.open_forest(write_rockstar(write_file))
    assert forest["mass"].tolist() == [12e11, 6e11, 2e11, 4e11]
    assert forest["descendant"].tolist() == [-1, 0, 1, 0]
    assert forest["snapshot"].tolist() == [10, 9, 8, 9]
    assert forest["catalog_id"].tolist() == [0, 1, 0, 0]
    assert (forest.box_size, forest.mass_includes_stars) == (80, False)


def test_a_gap_in_a_rockstar_set_is_rejected(write_file):
    last = write_rockstar(write_file)
    last.with_name("out_9.list.gz").unlink()
    with pytest.raises(InputError, match="no file for snapshot 9"):
        galviz.open_forest(last)


def test_rockstar_agrees_with_ytree(real_data):
    import ytree

    path = real_data / "trees/rockstar/out_30.list"
    forest, trees = galviz.open_forest(path), list((arbor := ytree.load(str(path)))[:])
    links = {
        uid: desc for tree in trees for uid, desc in zip(tree.uids, tree.desc_uids, strict=True)
    }
    assert dict(zip(forest["uid"], forest["desc_uid"], strict=True)) == links
    assert galviz.open_forest(arbor).fingerprint == forest.fingerprint


def test_rockstar_galaxies_masses_include_baryons_unless_subtracted(write_file):
    path = write_rockstar(write_file, stars=2e10)
    forest = galviz.open_forest(path)
    assert (forest["stellar_mass"][0], forest.mass_includes_stars) == (4e10, True)
    dark_forest = galviz.open_forest(path, mass_column="dark_matter_only_mass")
    assert (dark_forest["mass"][0], dark_forest.mass_includes_stars) == (
        pytest.approx(11.4e11),
        False,
    )


def write_ahf(write_file, early=(A, B), late=(C, D), numbers=(1, 2), stars=0):
    head = "#ID(1)\thostHalo(2)\tMvir(3)\tM_star(4)\n"
    write_file(f"run_{numbers[0]:03}.parameter", "z \t1.0004\n")
    write_file(
        f"run_{numbers[0]:03}.z1.000.AHF_halos", f"{head}{early[0]} 0 6e11 0\n{early[1]} 0 2e11 0\n"
    )
    text = f"{head}{late[0]} 0 9e11 {stars}\n{late[1]} 0 1e11 0\n"
    return write_file(f"run_{numbers[1]:03}.z0.000.AHF_halos", text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("run_002.z0.000.AHF_mtree", f"2\n{D} 2\n{B}\n{A}\n{C} 1\n{A}\n"),
        ("run_002_mtree", f"#\n{D} 100 2\n  90 {B} 200\n  9 {A} 600\n{C} 900 1\n  500 {A} 600\n"),
        ("MergerTree_run.txt-CRMratio2", f"1\nA run\n4\n{C} 1\n{A}\n{D} 1\n{B}\n{A} 0\nEND\n"),
    ],
    ids=["ranked", "shared particles", "one file"],
)
def test_each_layout_of_ahf_links_gives_a_halo_its_best_descendant(write_file, name, text):
    halos, links = write_ahf(write_file), write_file(name, text)
    for entry in (halos, links, halos.with_name("run_001.parameter"), halos.parent):
        forest = galviz.open_forest(entry, hubble=0.5)
        assert forest["uid"].tolist() == [C, A, D, B]
        assert forest["descendant"].tolist() == [-1, 0, -1, 2]
        assert forest["redshift"][:2].tolist() == [0, 1.0004]


def test_ahf_ids_may_restart_and_its_stars_are_in_its_masses(write_file):
    halos = write_ahf(write_file, (0, 1), (0, 1), stars=1e10)
    write_file("run_002.z0.000.AHF_mtree", "0 900 1\n 100 1 200\n1 100 1\n 50 0 600\n")
    write_file("run_002.log", "simu.omega0 : 0.27\nsimu.boxsize : 64\n")
    forest = galviz.open_forest(halos, hubble=0.5)
    np.testing.assert_equal(forest["mass"] / 2e11, [9, 2, 1, 6])
    assert (forest["stellar_mass"][0], forest.mass_includes_stars) == (2e10, True)
    assert (forest.box_size, forest.cosmology) == (64_000, (0.5, 0.27))
    assert len(set(forest["forest_id"])) == 2  # a host of 0 is none


@pytest.mark.parametrize(
    ("links", "message"),
    [
        (None, "no links into snapshot 2.*mtree"),
        (f"1\n{C} 2\n77\n78\n", "only 0 of its 2 progenitors"),
        (f"1\n{C} 2\n{A}\n", "lacks progenitors"),
    ],
)
def test_ahf_with_missing_links_is_rejected(write_file, links, message):
    if links:
        write_file("run_002.z0.000.AHF_mtree", links)
    with pytest.raises(InputError, match=message):
        galviz.open_forest(write_ahf(write_file), hubble=0.7)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("3 3\n13\n", r"forests\.list"),
        ("3 3 3\n13 3 3\n", "must hold TreeRootID, ForestID"),
        ("3 3\n3 13\n", "puts tree 3 in two forests"),
    ],
)
def test_an_invalid_forests_list_is_named_in_the_error(write_file, rows, message):
    write_file("set/forests.list", f"#TreeRootID ForestID\n{rows}")
    with pytest.raises(InputError, match=message):
        galviz.open_forest(write_file("set/tree_0_0_0.dat", format_tree_file()))
