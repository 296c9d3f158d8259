import pandas as pd
import pytest

import galviz
from galviz import InputError

ROCKSTAR = """#ID DescID Mvir Vmax Vrms Rvir Rs Np X Y Z VX VY VZ JX JY JZ Spin
#a = {scale}
#Om = 0.3; Ol = 0.7; h = 0.5
#Box size: 100.0 Mpc/h
#Units: Masses in Msun / h
#Units: Positions in Mpc / h (comoving)
#Units: Velocities in km / s (physical, peculiar)
#Units: Halo Distances, Lengths, and Radii in kpc / h (comoving)
#Units: Angular Momenta in (Msun/h) * (Mpc/h) * km/s (physical)
0 {descendant} {mass} 1 1 300 1 10 25 50 75 0 0 0 0 0 0 0.1
"""


@pytest.fixture
def rockstar_path(tmp_path):
    directory = tmp_path / "out_run"
    directory.mkdir()
    (directory / "out_0.list").write_text(ROCKSTAR.format(scale=0.5, descendant=0, mass=1e12))
    (directory / "out_1.list").write_text(ROCKSTAR.format(scale=1, descendant=-1, mass=2e12))
    return directory / "out_0.list"


@pytest.mark.parametrize(
    ("options", "mass"),
    [
        ({}, 4e12),
        ({"mass_unit": "Msun/h"}, 4e12),
        ({"mass_column": "Mvir"}, 4e12),
        ({"hubble": 0.8}, 2.5e12),
    ],
)
def test_h_is_applied_once_to_the_masses_on_disk(rockstar_path, options, mass):
    assert galviz.open_forest(rockstar_path, **options)["mass"] == pytest.approx([mass, mass / 2])


def test_other_columns_keep_the_files_names_and_units_through_an_export(rockstar_path, tmp_path):
    forest = galviz.open_forest(rockstar_path)
    forest.save_arbor(tmp_path / "arbor.h5")
    for reopened in (forest, galviz.open_forest(tmp_path / "arbor.h5")):
        assert reopened["mass"] == pytest.approx([4e12, 2e12])
        for name, value, unit in (("Rvir", 300, "kpc/h"), ("position_z", 75, "Mpc/h")):
            assert (reopened[name][0], reopened.get_unit(name).replace(" ", "")) == (value, unit)


def test_an_arbor_with_a_unit_unknown_to_ytree_reopens(tmp_path):
    table = {"id": [1], "desc_id": [-1], "mass [Msun]": [1e9], "z": [0.0], "size [ckpc/h]": [3.0]}
    forest = galviz.open_forest(pd.DataFrame(table))
    forest.save_arbor(tmp_path / "arbor.h5")
    assert galviz.open_forest(tmp_path / "arbor.h5")[forest.extra_fields[0]].tolist() == [3]


def test_ahf_requires_the_hubble_option(tmp_path):
    for number, redshift in enumerate((1, 0)):
        stem = tmp_path / f"snap_00{number}"
        stem.with_suffix(".parameter").write_text(f"z \t{redshift}\n")
        halos = stem.with_suffix(f".z{redshift}.000.AHF_halos")
        halos.write_text(f"#ID(1)\thostHalo(2)\tMvir(3)\tnpart(4)\n{number + 1} 0 7e11 100\n")
    halos.with_suffix(".AHF_mtree").write_text("# halo\n# progenitors\n2  100  1\n  100  1  100\n")
    with pytest.raises(InputError, match="`hubble`"):
        galviz.open_forest(halos)
    assert galviz.open_forest(halos, hubble=0.7)["mass"] == pytest.approx([1e12, 1e12])


def test_a_saved_forest_rejects_column_names_that_it_would_ignore(forest, tmp_path):
    forest.save(tmp_path / "forest.nc")
    with pytest.raises(InputError, match="Leave `forest_column` empty"):
        galviz.open_forest(tmp_path / "forest.nc", forest_column="snapshot")
