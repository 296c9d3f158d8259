"""TreeFrog forests."""

import h5py
import numpy as np
import pytest

import galviz
from galviz import InputError


def write_forests(directory, file_count=1, is_comoving=False):
    """Write one forest per file, at 20 Mpc/h, whose root's ``Progenitor`` is the lighter one."""
    with h5py.File(path := directory / "run.foreststats.hdf5", "w") as file:
        file.create_group("Header").attrs.update(
            FileSplittingCriteria="MaxSize", FilesSplitByForest=True, NFiles=file_count, NSnaps=2,
            HaloCatalogBaseFileName="run",
        )  # fmt: skip
        info = file.create_group("ForestInfo")
        info.attrs.update(
            MaxForestFOFGroupID=1, MaxForestFOFGroupSize=2, MaxForestID=1, MaxForestSize=3,
            NForests=file_count,
        )  # fmt: skip
        info.update(ForestSizes=[3] * file_count, NForestsPerFile=[1] * file_count)
    for index in range(file_count):
        first_id, root_id = 2 * index + 1, 10**12 + index + 1
        snapshots = (
            (0.5, [first_id, first_id + 1], [first_id, first_id + 1], [50.0, 30.0]),
            (1.0, [root_id], [first_id + 1], [90.0]),
        )
        with h5py.File(directory / f"run.hdf5.{index}", "w") as file:
            file.create_group("Header/Simulation").attrs.update(
                h_val=0.5, Omega_m=0.3, Omega_Lambda=0.7, Period=40.0
            )
            file.create_group("Header/Units").attrs.update(
                Length_unit_to_kpc=1000.0, Mass_unit_to_solarmass=1e10, Velocity_unit_to_kms=1.0,
                Comoving_or_Physical=int(is_comoving),
            )  # fmt: skip
            file.create_group("ForestInfoInFile").update(
                ForestOffsetsAllSnaps=[[0, 0]], ForestSizesAllSnaps=[[2, 1]]
            )
            for snapshot, (scale_factor, ids, progenitors, masses) in enumerate(snapshots):
                group, count = file.create_group(f"Snap_{snapshot:03d}"), len(ids)
                group.attrs["scalefactor"] = scale_factor
                position = np.full(count, 20 if is_comoving else 20 * scale_factor / 0.5)
                mass = np.array(masses) * (0.5 if is_comoving else 1)
                group.update(
                    ID=np.uint64(ids), Descendant=np.full(count, root_id, np.uint64),
                    Progenitor=np.uint64(progenitors), ForestID=np.full(count, index + 1),
                    hostHaloID=np.full(count, -1), Mass_tot=mass, Mass_200crit=mass / 2,
                    Xc=position, Yc=position, Zc=position,
                    NHalosPerForestInSnap=np.uint64([count]), ForestOffsetPerSnap=[0],
                )  # fmt: skip
    return path


@pytest.mark.parametrize("is_comoving", [False, True])
def test_every_entry_and_export_gives_the_same_comoving_forest(tmp_path, is_comoving):
    (directory := tmp_path / "set").mkdir()
    path = write_forests(directory, 2, is_comoving)
    galviz.open_forest(path).save(tmp_path / "saved.nc")
    galviz.open_forest(path).save_arbor(tmp_path / "saved.h5")
    sources = (
        path,
        directory,
        directory / "run.hdf5.1",
        tmp_path / "saved.nc",
        tmp_path / "saved.h5",
    )
    for source in sources:
        forest = galviz.open_forest(source)
        assert forest["mass"] == pytest.approx([9e11, 3e11, 5e11] * 2)
        assert forest["redshift"].tolist() == [0, 1, 1] * 2
        assert forest["forest_id"].tolist() == [1, 1, 1, 2, 2, 2]
        assert (forest["position_y"].tolist(), forest.box_size) == ([20] * 6, 40)
        assert (forest.get_unit("position_y"), forest.cosmology) == ("Mpc/h", (0.5, 0.3))


def test_a_loaded_arbor_keeps_its_mass_alias_and_analysis_fields(tmp_path):
    import ytree

    arbor = ytree.load(str(write_forests(tmp_path)))
    arbor.add_alias_field("mass", "Mass_200crit", units="Msun")
    arbor.add_analysis_field("score", units="", default=7.0)
    forest = galviz.open_forest(arbor)
    assert forest["mass"] == pytest.approx([4.5e11, 1.5e11, 2.5e11])
    assert (forest["position_x"].tolist(), forest["score"].tolist()) == ([20] * 3, [7] * 3)


def test_missing_data_files_are_reported(tmp_path):
    path = write_forests(tmp_path, 2)
    (tmp_path / "run.hdf5.0").unlink()
    assert galviz.open_forest(path).notes[0] == "The set has 2 files, and its directory holds 1."
    (tmp_path / "run.hdf5.1").unlink()
    with pytest.raises(InputError, match="no data file"):
        galviz.open_forest(path)
