"""The primary mass of Rockstar and consistent-trees, and the main progenitor of shark."""

import h5py
import pytest

import galviz

DEFINITIONS = pytest.mark.parametrize(
    "definitions",
    [
        ("vir", "200b", "200c", "500c"),
        ("200b", "vir", "200c", "500c"),
        ("200c", "200b", "200c", "vir"),
        ("500c", "200b", "200c", "2500c"),
    ],
    ids=lambda definitions: definitions[0],
)


@DEFINITIONS
def test_rockstar_mass_is_the_third_column_and_secondary_masses_are_kept(write_file, definitions):
    labels = " ".join(f"M{name}" for name in definitions)
    header = f"#ID DescID {labels}\n#a = 1\n#Om = 0.3; Ol = 0.7; h = 0.5\n"
    forest = galviz.open_forest(write_file("out_0.list", f"{header}0 -1 8e11 7e11 6e11 5e11\n"))
    assert forest["mass"].tolist() == [1.6e12]
    secondary = [forest[name][0] for name in forest.fields if name.startswith("M")]
    assert secondary == [7e11, 6e11, 5e11]


@DEFINITIONS
@pytest.mark.parametrize("name", ["tree_0_0_0.dat", "hlist_1.00000.list"])
def test_consistent_trees_mass_is_column_10(write_file, definitions, name):
    primary, *others = definitions
    header = (
        "#scale(0) id(1) desc_scale(2) desc_id(3) num_prog(4) pid(5) upid(6) desc_pid(7) "
        f"phantom(8) sam_M{primary}(9) M{primary}(10) {' '.join(f'M{n}' for n in others)}\n"
        "#Omega_M = 0.3; Omega_L = 0.7; h0 = 0.5\n"
    )
    path = write_file(name, f"{header}1.0 1 0.0 -1 0 -1 -1 -1 0 9e11 8e11 7e11 6e11 5e11\n")
    assert galviz.open_forest(path)["mass"].tolist() == [1.6e12]
    assert galviz.open_forest(path, mass_column=f"M{others[0]}")["mass"].tolist() == [1.4e12]


def test_a_cutout_of_consistent_trees_takes_the_mass_that_sam_mass_is_named_after(write_file):
    header = "#scale(0) id(1) desc_id(2) sam_M200b(3) M200b(4) M200c(5)\n#h0 = 0.5\n"
    forest = galviz.open_forest(write_file("cutout.dat", f"{header}1.0 1 -1 9e11 8e11 7e11\n"))
    assert forest["mass"].tolist() == [1.6e12]


@pytest.mark.parametrize("descendant_label", ["descendantIndex", "descendentIndex"])
@pytest.mark.parametrize(("flags", "main_id"), [([1, 0, 1], 102), ([1, 0, 0], 101), ([1] * 3, 101)])
def test_shark_main_branch_follows_the_flag(tmp_path, descendant_label, flags, main_id):
    with h5py.File(path := tmp_path / "tree_199.0.hdf5", "w") as file:
        file.create_group("haloTrees").update(
            {descendant_label: [-1, 201, 201]}, nodeIndex=[201, 101, 102],
            redshift=[0.0, 1, 1], nodeMass=[9e11, 5e11, 3e11], isMainProgenitor=flags,
        )  # fmt: skip
    assert galviz.open_forest(path, mass_unit="Msun")["uid"][1] == main_id


def test_locations_may_have_halo_and_byte_counts(write_file):
    header = "#scale(0) id(1) desc_scale(2) desc_id(3) mvir(4)\n#h0 = 0.5\n"
    write_file("set/tree_0_0_0.dat", f"{header}1.0 1 0 -1 8e11\n")
    write_file("set/tree_0_0_1.dat", f"{header}1.0 5 0 -1 8e11\n")
    path = write_file(
        "set/locations.dat",
        "#TreeRootID FileID Offset Filename Num_Halos Num_Bytes\n"
        "1 0 60 tree_0_0_0.dat 1 16\n5 1 60 tree_0_0_1.dat 1 16\n",
    )
    for source in (path, path.parent):
        assert galviz.open_forest(source)["uid"].tolist() == [1, 5]


def test_a_loaded_consistent_trees_arbor_takes_the_primary_mass(write_file):
    import ytree

    text = (
        "#scale(0) id(1) desc_scale(2) desc_id(3) num_prog(4) pid(5) upid(6) desc_pid(7) "
        "phantom(8) sam_M200b(9) M200b(10) Mvir(11)\n"
        "#Omega_M = 0.3; Omega_L = 0.7; h0 = 0.5\n#Full box size = 40.0 Mpc/h\n"
        "#M200b: Halo mass (Msun/h).\n#Mvir: Virial mass (Msun/h).\n"
        "#Consistent Trees Version 1.01\n"
        "1\n#tree 1\n1.0 1 0.0 -1 1 -1 -1 -1 0 9e11 8e11 7e11\n"
        "0.5 2 1.0 1 0 -1 -1 -1 0 5e11 4e11 3e11\n"
    )
    forest = galviz.open_forest(ytree.load(str(write_file("tree_0_0_0.dat", text))))
    assert forest["mass"] == pytest.approx([1.6e12, 8e11])
