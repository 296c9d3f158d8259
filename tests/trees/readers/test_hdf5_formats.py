"""Gadget-4, LHaloTree, SubLink, Galacticus and Moria."""

import h5py
import numpy as np
import pandas as pd
import pytest

import galviz
from galviz import InputError

# Two forests. In the first, the lighter progenitor is the main one, and a subhalo has its own tree.
HALOS = {
    "Descendant": np.int32([-1, 0, 0, -1, -1, 0]),
    "FirstProgenitor": np.int32([2, -1, -1, -1, 1, -1]),
    "SnapNum": np.int32([1, 0, 0, 1, 1, 0]),
    "SubhaloPos": np.arange(18, dtype="f4").reshape(6, 3),
}
SUBHALO_NUMBERS, MASSES = np.int32([2, 0, 1, 0, 1, 2]), np.float32([100, 60, 30, 10, 50, 40])
ORDER = [0, 2, 1, 3, 4, 5]
STARS = pd.DataFrame(
    {"snap": HALOS["SnapNum"], "subhalo_id": SUBHALO_NUMBERS, "mstar [Msun]": MASSES * 1e8}
)


def write_gadget4(directory, splits=(), **parameters):
    halos = {
        f"Tree{n}" if n in ("Descendant", "FirstProgenitor") else n: v for n, v in HALOS.items()
    }
    halos |= {
        "SubhaloNr": SUBHALO_NUMBERS,
        "SubhaloMass": MASSES,
        "SubhaloIDMostbound": 2**60 + SUBHALO_NUMBERS.astype("u8"),
    }
    attributes = {
        "HubbleParam": 0.5,
        "Hubble": 100.0,
        "Omega0": 0.3,
        "OmegaLambda": 0.7,
        "BoxSize": 50.0,
    }
    attributes |= {"UnitMass_in_g": 1.989e43, "UnitLength_in_cm": 3.085678e24} | parameters
    for number, rows in enumerate(np.split(np.arange(6), splits)):
        with h5py.File(directory / f"trees.{number}.hdf5", "w") as file:
            trees = 0 if number else 2
            file.create_group("Header").attrs.update(
                NumFiles=len(splits) + 1, Nhalos_ThisFile=len(rows), Nhalos_Total=6,
                Ntrees_ThisFile=trees, Ntrees_Total=2,
            )  # fmt: skip
            file.create_group("Parameters").attrs.update(attributes)
            file.create_group("TreeTimes").update(Redshift=[1.0, 0.0], Time=[0.5, 1.0])
            file.create_group("TreeHalos").update({n: v[rows] for n, v in halos.items()})
            if trees:
                file.create_group("TreeTable").update(
                    Length=[4, 2], StartOffset=[0, 4], TreeID=[0, 1]
                )
    return directory / "trees.0.hdf5"


def write_lhalotree(directory):
    halos = HALOS | {
        "SubhaloNumber": SUBHALO_NUMBERS,
        "SubhaloMassType": np.outer(MASSES, [0, 1, 0, 0, 0, 0]),
    }
    for number, rows in enumerate((slice(0, 4), slice(4, 6))):
        with h5py.File(directory / f"trees_sf1_099.{number}.hdf5", "w") as file:
            file.create_group("Header").update(
                Redshifts=[1.0, 0], TreeNHalos=[rows.stop - rows.start]
            )
            file.create_group("Tree0").update(
                {name: values[rows] for name, values in halos.items()}
            )
    return directory / "trees_sf1_099.1.hdf5"


WRITERS = pytest.mark.parametrize(
    "write", [write_gadget4, lambda directory: write_gadget4(directory, [3, 3]), write_lhalotree],
    ids=["Gadget-4", "Gadget-4 in three files", "LHaloTree"],
)  # fmt: skip


@WRITERS
def test_links_forests_and_first_progenitors_are_the_files_own(tmp_path, write):
    forest = galviz.open_forest(write(tmp_path), hubble=0.5)
    assert forest["mass"] == pytest.approx(MASSES[ORDER] * 2e10)
    assert forest["descendant"].tolist() == [-1, 0, 0, -1, -1, 4]
    assert forest["redshift"].tolist() == [0, 1, 1, 0, 0, 1]
    assert pd.factorize(forest["forest_id"])[0].tolist() == [0, 0, 0, 0, 1, 1]
    assert forest["position_y"].tolist() == HALOS["SubhaloPos"][ORDER, 1].tolist()
    assert forest.notes == []


@WRITERS
def test_stellar_masses_join_by_snapshot_and_catalog_id_but_not_by_row_number(tmp_path, write):
    path = write(tmp_path)
    galviz.open_forest(path, hubble=0.5).save(tmp_path / "saved.nc")
    galviz.open_forest(path, hubble=0.5).save_arbor(tmp_path / "saved.h5")
    for source in (path, tmp_path / "saved.nc", tmp_path / "saved.h5"):
        forest = galviz.open_forest(source, hubble=0.5, stellar_masses=STARS)
        assert forest["stellar_mass"] == pytest.approx(MASSES[ORDER] * 1e8)
        with pytest.raises(InputError, match="need a snapshot column"):
            galviz.open_forest(source, hubble=0.5, stellar_masses=STARS.drop(columns="snap"))
        with pytest.raises(InputError, match="only a row number"):
            galviz.open_forest(
                source, hubble=0.5, stellar_masses=STARS.rename(columns={"subhalo_id": "uid"})
            )


@pytest.mark.parametrize(
    ("parameters", "mass", "length", "hubble"),
    [
        ({"UnitMass_in_g": 1.989e38, "UnitLength_in_cm": 3.085678e21}, 2e7, "kpc/h", 0.5),
        ({"HubbleParam": 1.0, "Hubble": 67.8}, 1e12, "Mpc", 0.678),
        (
            {"HubbleParam": 1.0, "Hubble": 0.0678, "UnitLength_in_cm": 3.085678e21},
            1e12,
            "kpc",
            0.678,
        ),
    ],
)
def test_gadget4_states_its_units_also_in_an_arbor(tmp_path, parameters, mass, length, hubble):
    import ytree

    path = write_gadget4(tmp_path, **parameters)
    for source in (path, ytree.load(str(path))):
        forest = galviz.open_forest(source)
        assert (forest["mass"][0], forest.get_unit("position_x")) == (pytest.approx(mass), length)
        assert (forest.cosmology, forest.box_size) == (pytest.approx((hubble, 0.3)), 50)
        assert forest["SubhaloIDMostbound"][0] == 2**60 + 2


def test_gadget4_needs_all_its_files(tmp_path):
    path = write_gadget4(tmp_path, [3])
    path.with_name("trees.1.hdf5").unlink()
    with pytest.raises(InputError, match="has 2 files, and its directory holds 1"):
        galviz.open_forest(path)


def test_an_lhalotree_length_that_differs_from_the_header_is_rejected(tmp_path):
    with h5py.File(path := write_lhalotree(tmp_path), "r+") as file:
        file["Header/TreeNHalos"][0] = 3
    with pytest.raises(InputError, match="cannot be read"):
        galviz.open_forest(path, hubble=0.5)


def test_a_main_branch_from_the_web_api_descends_row_by_row(tmp_path):
    with h5py.File(tmp_path / "mpb.hdf5", "w") as file:
        file.update(Descendant=[-1, 0, 851], FirstProgenitor=[851, 2, -1], SnapNum=[99, 98, 96])
        file.update(
            SubhaloNumber=[5, 4, 7], SubhaloMassType=np.outer([3, 2, 1], [0, 1, 0, 0, 0.1, 0])
        )
    forest = galviz.open_forest(tmp_path / "mpb.hdf5", hubble=0.5)
    assert forest["descendant"].tolist() == [-1, 0, 1]
    assert (forest["mass"][0], forest["stellar_mass"][0]) == pytest.approx((6e10, 6e9))
    assert not forest.mass_includes_stars


def build_sublink_dict(stars=0.02):
    """The main progenitor's mass dips for one snapshot, as it does in real mergers."""
    mass, ids = np.array([110.0, 5, 95, 80, 100]), 2**55 + np.arange(5)
    return {
        "count": 5,
        "SubhaloID": ids,
        "DescendantID": np.r_[-1, ids[[0, 1, 2, 0]]],
        "FirstProgenitorID": np.r_[ids[1:4], -1, -1],
        "SnapNum": np.array([4, 3, 2, 1, 3]),
        "SubhaloMass": mass,
        "Group_M_Crit200": mass,
        "SubhaloMassType": np.outer(mass, [0, 1 - stars, 0, 0, stars, 0]),
    }


UNITS = {"mass_unit": "1e10 Msun/h", "hubble": 0.5}


def test_sublink_first_progenitors_are_preserved_by_selection_and_exports(tmp_path):
    with h5py.File(tmp_path / "tree.hdf5", "w") as file:
        file.update(build_sublink_dict())
    forest = galviz.open_forest(build_sublink_dict(), **UNITS)
    forest.save(tmp_path / "saved.nc")
    forest.save_arbor(tmp_path / "saved.h5")
    for reopened in (
        forest,
        forest.select(np.ones(5, bool)),
        galviz.open_forest(tmp_path / "tree.hdf5", **UNITS),
        galviz.open_forest(tmp_path / "saved.nc", hubble=0.5),
        galviz.open_forest(tmp_path / "saved.h5"),
        galviz.open_forest(forest.to_pyg()),
    ):
        assert (reopened["uid"] - 2**55).tolist() == [0, 1, 2, 3, 4]
        assert reopened["FirstProgenitorID"][0] == 2**55 + 1
        assert reopened.mass_includes_stars


@pytest.mark.parametrize(
    ("stars", "column", "expected"),
    [
        (0.02, "Group_M_Crit200", True),
        (0.02, "dark_matter_only_mass", False),
        (0.02, "SubhaloMassType_1", False),
        (0, "SubhaloMass", False),
    ],
)
def test_every_total_of_a_hydrodynamic_catalog_includes_the_stars(stars, column, expected):
    forest = galviz.open_forest(build_sublink_dict(stars), mass_column=column, **UNITS)
    assert forest.mass_includes_stars is expected


def test_galacticus_states_its_forests_cosmology_and_box(real_data):
    forest = galviz.open_forest(real_data / "trees/other/galacticus_milli_millennium.hdf5")
    assert (len(set(forest["forest_id"])), forest.cosmology) == (1, (0.73, 0.25))
    assert (forest.box_size, forest.get_unit("position_x")) == (500, "Mpc/h")


def test_shark_redshifts_come_from_output_times_and_forests_from_hosts(tmp_path):
    with h5py.File(tmp_path / "tree_199.0.hdf5", "w") as file:
        file.create_group("haloTrees").update(
            nodeIndex=[7, 8, 9, 6], descendantIndex=[-1, 7, -1, -1], hostIndex=[7, 8, 7, 6],
            nodeMass=[4e11, 2e11, 1e11, 1e11], snapshotNumber=[199, 198, 199, 199],
        )  # fmt: skip
        file.create_group("outputTimes").update(snapshotNumber=[198, 199], redshift=[0.01, 0])
        file.create_group("units").attrs.update(massUnitsInSI=1.98892e30, massHubbleExponent=0)
    forest = galviz.open_forest(tmp_path)
    assert (forest["uid"].tolist(), forest["forest_id"].tolist()) == ([6, 7, 8, 9], [6, 7, 7, 7])
    assert (forest["mass"][1], forest["redshift"][2]) == (4e11, 0.01)


def test_moria_links_skip_an_omitted_descendant(tmp_path, capsys):
    with h5py.File(tmp_path / "moria.hdf5", "w") as file:
        file.create_group("config")
        file.create_group("simulation").attrs.update(
            cosmo_h=0.5, cosmo_Omega_m=0.3, cosmo_Omega_L=0.7, cosmo_Omega_r=0, box_size=60,
            snap_z=[2.0, 1, 0], snap_a=[1 / 3, 0.5, 1], snap_t=[3.0, 6, 13],
        )  # fmt: skip
        file.update(  # a row for each snapshot, and a column for each branch
            status_sparta=[[10, 10], [10, 0], [10, 0]],
            id=[[1, 2], [3, -1], [5, -1]],
            descendant_id=[[3, 4], [5, -1], [-1, -1]],
            descendant_index=[[0, 0], [0, -1], [-1, -1]],
            Mpeak=[[2e11, 1e11], [4e11, 0], [5e11, 0]],
        )
    forest = galviz.open_forest(tmp_path / "moria.hdf5", mass_column="Mpeak")
    assert (forest["uid"].tolist(), forest["descendant"].tolist()) == ([5, 3, 1, 2], [-1, 0, 1, 1])
    assert (forest["mass"][0], forest["redshift"].tolist()) == (1e12, [0, 1, 2, 2])
    assert capsys.readouterr().out == ""


def test_binary_lhalotrees_join_by_subhalo_index(tmp_path):
    from ytree.frontends.lhalotree.utils import dtype_header_default

    halos = np.zeros(4, dtype_header_default)
    halos["Descendant"], halos["FirstProgenitor"] = [-1, 0, 0, -1], [1, -1, -1, -1]
    halos["NextProgenitor"], halos["NextHaloInFOFgroup"] = [-1, 2, -1, -1], -1
    halos["FirstHaloInFOFgroup"], halos["SnapNum"] = range(4), HALOS["SnapNum"][:4]
    halos["Mvir"], halos["SubhaloIndex"] = MASSES[:4], SUBHALO_NUMBERS[:4]
    (tmp_path / "trees_001.0").write_bytes(np.int32([1, 4, 4]).tobytes() + halos.tobytes())
    (tmp_path / "run.a_list").write_text("0.5\n1.0\n")
    (tmp_path / "run.param").write_text(
        "HubbleParam 0.5\nOmega0 0.3\nOmegaLambda 0.7\nBoxSize 50\nPeriodicBoundariesOn 1\n"
        "ComovingIntegrationOn 1\nUnitVelocity_in_cm_per_s 1e5\nUnitLength_in_cm 3.085678e24\n"
        "UnitMass_in_g 1.989e43\n"
    )
    forest = galviz.open_forest(tmp_path / "trees_001.0", stellar_masses=STARS)
    assert forest["descendant"].tolist() == [-1, 0, 0, -1]
    assert forest["stellar_mass"] / forest["mass"] == pytest.approx(0.005, rel=1e-3)


def test_a_hubble_constant_is_not_read_as_h(tmp_path):
    path = write_gadget4(tmp_path, HubbleParam=67.7, Omega0=-1)
    with pytest.raises(InputError, match="gives no h"):
        galviz.open_forest(path)
    forest = galviz.open_forest(path, hubble=0.5)
    assert (forest["mass"][0], forest.cosmology) == (pytest.approx(2e12), (0.5, 0.3089))
