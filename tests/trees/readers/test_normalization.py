"""Vector columns, units, redshift rounding, ties and metadata, as opening resolves them."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy.table import MaskedColumn, Table

import galviz
from galviz import InputError

BRANCH = {"id": [1, 2], "desc_id": [-1, 1], "redshift": [0.0, 1.0], "mass": [9e11, 4e11]}
POSITIONS = {"x [kpc]": [1.0, 4], "y [kpc]": [2.0, 5], "z [kpc]": [3.0, 6]}


def open_branch(columns=(), **options):
    return galviz.open_forest(BRANCH | dict(columns), mass_unit="Msun", **options)


@pytest.fixture(params=["dict", "frame", "astropy", "fits", "ecsv", "parquet", "hdf5", "records"])
def build_source(request, tmp_path):
    def build(columns):
        arrays = {name: np.array(values) for name, values in columns.items()}
        path = tmp_path / f"halos.{request.param}"
        match request.param:
            case "dict":
                return arrays
            case "frame":
                return pd.DataFrame(columns)
            case "astropy":
                return Table(arrays)
            case "fits" | "ecsv":
                Table(arrays).write(path)
            case "parquet":
                pd.DataFrame(columns).to_parquet(path)
            case _:
                with h5py.File(path, "w") as file:
                    is_records = request.param == "records"
                    file.update({"halos": Table(arrays).as_array()} if is_records else arrays)
        return path

    return build


def test_vector_columns_give_positions_and_particle_masses(build_source):
    by_type = [[1e11, 7e11, 0, 0, 1e11, 0], [0.5e11, 3e11, 0, 0, 0.5e11, 0]]
    source = build_source(BRANCH | {"Pos": [[1.0, 2, 3], [4.0, 5, 6]], "SubhaloMassType": by_type})
    forest = galviz.open_forest(source, mass_unit="Msun")
    assert (forest["position_y"].tolist(), forest.mass_includes_stars) == ([2, 5], True)
    dark = galviz.open_forest(source, mass_unit="Msun", mass_column="dark_matter_only_mass")
    assert (dark["mass"].tolist(), dark.mass_includes_stars) == ([7e11, 3e11], False)


def test_vector_components_keep_their_unit_and_mask():
    table = Table(BRANCH)
    table["velocity"] = MaskedColumn([[1.0, 2], [3, 4]], mask=[[0, 0], [0, 1]], unit="km/s")
    forest = galviz.open_forest(table, mass_unit="Msun")
    np.testing.assert_equal(forest["velocity_1"], [2, np.nan])
    assert forest.get_unit("velocity_1") == "km / s"


def test_lists_of_unequal_length_are_reported():
    assert "'members' was not read" in open_branch({"members": [[1], [2, 3]]}).notes[0]


def test_unit_in_a_heading_is_split_from_the_name():
    forest = open_branch({"sfr [Msun/yr]": [2.0, 3], "r [kpc]": [1.0, 2], "r [Mpc]": [3.0, 4]})
    assert (forest.extra_fields, forest.get_unit("sfr")) == (
        ["sfr", "r [kpc]", "r [Mpc]"],
        "Msun/yr",
    )
    assert "sfr [Msun/Gyr]" not in forest
    for heading in ("sfr [Msun/yr]", "sfr [Msun_yr]"):  # stored runs record the second
        assert forest.with_columns([heading])[heading].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("unit", "expected"),
    [("Mpc", [1e3, 1e3]), ("kpc/h", [2, 2]), ("h^-1 Mpc", [2e3, 2e3]), ("physical kpc", [1, 2])],
)
def test_each_axis_is_converted_to_the_comoving_unit_of_x(unit, expected):
    forest = open_branch({"x [kpc]": [1.0, 4], "y": [2.0, 5], f"z [{unit}]": [1.0, 1]}, hubble=0.5)
    assert forest["position_z"].tolist() == pytest.approx(expected)
    assert (forest.get_unit("position_y"), forest.get_unit("position_z")) == ("kpc", "kpc")


def test_axes_in_inconvertible_units_are_rejected():
    with pytest.raises(InputError, match="different units"):
        open_branch({"x [kpc]": [1.0, 4], "y [cells]": [2.0, 5], "z": [1.0, 1]})


def test_positions_per_h_require_h_only_in_a_box():
    positions = {f"{axis} [Mpc/h]": [1.0, 4] for axis in "xyz"}
    with pytest.raises(InputError, match=r"Mpc/h.*`hubble`"):
        open_branch(positions, box_size=10)
    forest = open_branch(positions)
    assert (forest.get_unit("position_x"), forest.kpc_per_position_unit) == ("Mpc/h", None)
    assert "`hubble`" in forest.notes[0]
    assert open_branch(positions, hubble=0.5).kpc_per_position_unit == 2000


@pytest.mark.parametrize("value", [0, -1, np.nan])
def test_constant_positions_are_absent(value):
    forest = open_branch({axis: [value, value] for axis in "xyz"})
    assert not forest.has_positions and "treated as absent" in forest.notes[0]
    assert open_branch(POSITIONS).has_positions


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"redshift": [0, 0.3333, 0.33333333, 0.3333]}, [0, 0.3333, 0.3333, 0.3333]),
        ({"redshift": [0, 0.33, 0.333, 0.333], "snap": [2, 1, 1, 1]}, [0, 0.333, 0.333, 0.333]),
        ({"redshift": [0, 0.3, 0.4, 0.5], "snap": [2, 1, 1, 1]}, [0, 0.3, 0.4, 0.5]),
        ({"redshift": [0, 1, 1.0001, 2], "snap": [3, 2, 1, 0]}, [0, 1, 1.0001, 2]),
        ({"redshift": [0, 1, 1.0001, 2], "desc_id": [-1, 1, 2, 3]}, [0, 1, 1.0001, 2]),
    ],
    ids=["rounded", "rounded in a snapshot", "light cone", "close snapshots", "close and linked"],
)
def test_only_rounded_redshifts_are_merged(columns, expected):
    tree = {"id": [1, 2, 3, 4], "desc_id": [-1, 1, 1, 1], "mass": [9e11, 4e11, 3e11, 2e11]}
    assert open_branch(tree | columns)["redshift"].tolist() == expected


TIED = {
    "id": [1, 2, 3, 4],
    "desc_id": [-1, 1, 1, 3],
    "redshift": [0.0, 1, 1, 2],
    "mass": [9e11, 4e11, 4e11, 1e11],
}


def test_tied_progenitor_with_the_more_massive_history_is_the_main_one(tmp_path):
    forest = open_branch(TIED)
    forest.save(path := tmp_path / "trees.nc")
    for other in (forest, forest.select(np.ones(4, bool)), galviz.open_forest(path, hubble=0.7)):
        assert other["uid"].tolist() == [1, 3, 4, 2]


def test_tie_breaking_keeps_the_fingerprint_that_stored_runs_record():
    assert open_branch(TIED).fingerprint == "eba1ee379956887b"  # computed by commit 08b042d


def test_main_progenitor_flag_outranks_mass():
    forest = open_branch(
        TIED | {"mass": [9e11, 3e11, 4e11, 1e11], "isMainProgenitor": [1, 1, 0, 1]}
    )
    assert forest["uid"].tolist() == [1, 2, 3, 4]


def test_values_beyond_float32_survive_reading_and_every_export(tmp_path):
    expected = [1e42, 1e-60]
    pd.DataFrame(BRANCH | {"luminosity": expected}).to_csv(tmp_path / "halos.csv", index=False)
    forest = galviz.open_forest(tmp_path / "halos.csv", mass_unit="Msun")
    forest.save(tmp_path / "trees.nc")
    forest.save_arbor(tmp_path / "arbor.h5")
    for source in (tmp_path / "trees.nc", tmp_path / "arbor.h5", forest.to_pyg()):
        assert galviz.open_forest(source)["luminosity"].tolist() == expected


def test_float32_logarithms_do_not_overflow():
    columns = BRANCH | {"mass": np.float32([45, 44])}
    assert galviz.open_forest(columns, mass_unit="log g")["mass"][0] == pytest.approx(
        5.02914e11, 1e-5
    )


def test_dataset_supplies_its_units_box_and_cosmology():
    dataset = xr.Dataset({name: ("halo", values) for name, values in BRANCH.items()})
    dataset["mass"].attrs["units"] = "Msun/h"
    dataset["pos"] = (("axis", "halo"), [[1.0, 4], [2, 5], [3, 6]], {"units": "Mpc/h"})
    forest = galviz.open_forest(dataset.assign_attrs(box_size=100, hubble=0.5, omega_matter=0.25))
    assert (forest["mass"][0], forest.box_size, forest.cosmology) == (1.8e12, 100, (0.5, 0.25))
    assert (forest["position_y"].tolist(), forest.get_unit("position_y")) == ([2, 5], "Mpc/h")


@pytest.mark.parametrize("change", ["box_size", "hubble", "omega_matter", "unit"])
def test_model_fingerprint_covers_box_cosmology_and_units(change):
    def compute_fingerprint(columns, **options):
        model = galviz.StellarMassModel(forest=open_branch(columns, **{"box_size": 10} | options))
        return model.copy().compute_fingerprint()

    in_mpc = {label.replace("kpc", "Mpc"): values for label, values in POSITIONS.items()}
    options = {} if change == "unit" else {change: 20 if change == "box_size" else 0.5}
    changed = compute_fingerprint(POSITIONS if options else in_mpc, **options)
    assert changed != compute_fingerprint(POSITIONS) == compute_fingerprint(POSITIONS)
