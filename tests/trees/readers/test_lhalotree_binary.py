"""Binary LHaloTree, with Gadget's parameter file, SAGE's, or none."""

import numpy as np
import pandas as pd
import pytest

import galviz
from galviz import InputError

UNITS = {"UnitLength_in_cm": 3.08568e24, "UnitMass_in_g": 1.989e43, "UnitVelocity_in_cm_per_s": 1e5}
GADGET = {"HubbleParam": 0.5, "Omega0": 0.3, "OmegaLambda": 0.7, "BoxSize": 40, **UNITS}
GADGET |= {"PeriodicBoundariesOn": 1, "ComovingIntegrationOn": 1}
SAGE = {"TreeName": "trees_002", "Hubble_h": 0.5, "Omega": 0.3, "BoxSize": 40, **UNITS}
SAGE |= {"PartMass": 0.1, "FileWithSnapList": "/elsewhere/scale_factors.txt"}
OPTIONS = {"mass_unit": "1e10 Msun/h", "hubble": 0.5}


def write_trees(path, tree_count=1, **columns):
    """Write trees of a root of 90 whose first progenitor, of 30, is lighter than the other."""
    from ytree.frontends.lhalotree.utils import dtype_header_default

    halos = np.zeros(3, dtype_header_default)
    defaults = {
        "Descendant": [-1, 0, 0], "FirstProgenitor": [1, -1, -1], "NextProgenitor": [-1, 2, -1],
        "FirstHaloInFOFgroup": [0, 1, 2], "NextHaloInFOFgroup": -1, "SnapNum": [2, 1, 1],
        "Mvir": [90, 30, 50], "Len": 100, "MostBoundID": 2**60 + 1,
        "Pos": np.arange(1, 10).reshape(3, 3),
    }  # fmt: skip
    for label, values in (defaults | columns).items():
        halos[label] = values
    header = np.int32([tree_count, 3 * tree_count, *[3] * tree_count])
    path.write_bytes(header.tobytes() + halos.tobytes() * tree_count)
    return path


def format_parameters(parameters, comment=""):
    return "".join(f"{key}  {value}{comment}\n" for key, value in parameters.items())


@pytest.mark.parametrize("comment", ["", "  % a comment", "; a comment", "\t# 1.0"])
@pytest.mark.parametrize(
    ("name", "parameters", "list_name"),
    [("run.param", GADGET, "run.a_list"), ("run.par", SAGE, "scale_factors.txt")],
)
def test_parameter_files_give_units_cosmology_and_times(
    write_file, tmp_path, capsys, name, parameters, list_name, comment
):
    write_file(name, "%BoxSize 1\n" + format_parameters(parameters, comment))
    write_file("other.par", format_parameters(SAGE | {"TreeName": "other", "Hubble_h": 0.7}))
    write_file(list_name, "0.25\n0.5\n1.0\n")
    forest = galviz.open_forest(write_trees(tmp_path / "trees_002.0"))
    assert forest["mass"].tolist() == [1.8e12, 6e11, 1e12]
    assert forest["redshift"].tolist() == [0, 1, 1]
    assert (forest.cosmology, forest.box_size) == ((0.5, 0.3), 40)
    assert (forest["position_z"][0], forest.get_unit("position_z")) == (3, "Mpc/h")
    assert (forest["MostBoundID"][0], forest.notes) == (2**60 + 1, [])
    assert capsys.readouterr().out == ""


def test_options_replace_the_parameter_file_and_the_list_of_scale_factors(tmp_path):
    path = write_trees(tmp_path / "trees_002.0")
    with pytest.raises(InputError, match="`mass_unit`"):
        galviz.open_forest(path)
    redshifts = pd.DataFrame({"snapshot": [1, 2], "redshift": [3.0, 0]})
    forest = galviz.open_forest(path, redshifts=redshifts, **OPTIONS)
    assert (forest["mass"][0], forest["redshift"].tolist()) == (1.8e12, [0, 3, 3])


def test_files_keep_distinct_ids_whatever_their_file_numbers(tmp_path):
    path = write_trees(tmp_path / "trees_002.3", FileNr=-1)
    single = galviz.open_forest(path, **OPTIONS)
    assert "Files missing before trees_002.3: 3." in single.notes
    write_trees(tmp_path / "trees_002.0", tree_count=2, FileNr=-1)
    write_trees(tmp_path / "trees_002.1", tree_count=0)
    forest = galviz.open_forest(tmp_path, **OPTIONS)
    assert forest["descendant"].tolist() == [-1, 0, 0, -1, 3, 3, -1, 6, 6]
    assert forest["uid"][6:].tolist() == single["uid"].tolist()
    assert forest.info()["forests"] == 3


def test_a_satellite_has_the_mass_of_its_particles(write_file, tmp_path):
    path = write_trees(tmp_path / "trees_002.0", Mvir=[90, 0, 50], FirstHaloInFOFgroup=[0, 2, 2])
    assert "needs PartMass" in galviz.open_forest(path, **OPTIONS).notes[0]
    write_file("run.par", format_parameters(SAGE))
    assert galviz.open_forest(path)["mass"] == pytest.approx([1.8e12, 2e11, 1e12])


def test_a_loaded_arbor_follows_first_progenitors(write_file, tmp_path):
    import ytree

    write_file("run.param", format_parameters(GADGET))
    write_file("run.a_list", "0.25\n0.5\n1.0\n")
    forest = galviz.open_forest(ytree.load(str(write_trees(tmp_path / "trees_002.0", 2))))
    assert forest["mass"] == pytest.approx([1.8e12, 6e11, 1e12] * 2, rel=1e-3)


def test_truncated_files_and_conflicting_parameters_are_rejected(write_file, tmp_path):
    path = write_trees(tmp_path / "trees_002.0")
    write_file("a.param", format_parameters(GADGET))
    write_file("b.param", format_parameters(GADGET | {"BoxSize": 80}))
    with pytest.raises(InputError, match=r"BoxSize: 40 in a\.param, 80 in b\.param"):
        galviz.open_forest(path)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match=r"has 320 bytes.* has 324"):
        galviz.open_forest(path)
