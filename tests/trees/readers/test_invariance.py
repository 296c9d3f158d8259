"""The pretrained run's predictions do not depend on units, ids, rounding, order or container."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy.table import Table

import galviz

HUBBLE, BOX_KPC = 0.7, 5000.0
REDSHIFTS = np.geomspace(1, 6, 9) - 1
MASS_UNITS = {
    "Msun": lambda mass: mass,
    "1e10 Msun/h": lambda mass: mass * HUBBLE / 1e10,
    "log Msun": np.log10,
    "kg": lambda mass: mass * 1.98841e30,
}
UNITS_PER_KPC = {"kpc": 1, "pc": 1e3, "Mpc": 1e-3, "Mpc/h": HUBBLE / 1e3, "h^-1 ckpc": HUBBLE}


def generate_halos(generator):
    """Return trees whose masses are few particle counts, so that many progenitors are tied."""
    descendant, particles, step = [-1] * 6, [*generator.integers(20, 200, 6)], [0] * 6
    positions = [*generator.uniform(0, BOX_KPC, (6, 3))]
    for index in range(400):
        if index == len(step) or step[index] == len(REDSHIFTS) - 1:
            break
        for _ in range(generator.choice([1, 2, 3], p=[0.6, 0.3, 0.1])):
            descendant.append(index)
            particles.append(max(particles[index] * 2 // 3 - generator.integers(2), 2))
            step.append(step[index] + 1)
            positions.append((positions[index] + generator.normal(0, 150, 3)) % BOX_KPC)
    halos = pd.DataFrame(positions, columns=list("xyz"))
    return halos.assign(descendant=descendant, mass=2e10 * np.array(particles), step=step)


def build_columns(halos, ids, redshift):
    descendant = np.where(halos["descendant"] < 0, -1, ids[halos["descendant"]])
    return {
        "id": ids,
        "desc_id": descendant,
        "redshift": redshift,
        "source_row": halos.index.values,
    }


def rewrite_halos(halos, generator):
    """Return columns, their units and the box size, in random units, ids, rounding and order."""
    count, exact = len(halos), REDSHIFTS[halos["step"]]
    ids = generator.permutation(count) * 7 + generator.choice([0, 2**60])
    rounded = [
        exact,
        exact.astype(np.float32),
        exact.round(5),
        exact + 1e-9 * generator.random(count),
    ]
    columns = build_columns(halos, ids, np.choose(generator.integers(4, size=count), rounded))
    if generator.random() < 0.5:
        columns["scale_factor"] = 1 / (1 + columns.pop("redshift"))
    if generator.random() < 0.5:
        columns["snapshot"] = 50 - halos["step"].values
    units = {"mass": str(generator.choice(list(MASS_UNITS)))}
    columns["mass"] = MASS_UNITS[units["mass"]](halos["mass"].values)
    for axis in "xyz":
        units[f"pos_{axis}"] = unit = str(generator.choice(list(UNITS_PER_KPC)))
        columns[f"pos_{axis}"] = halos[axis].values * UNITS_PER_KPC[unit]
    order = generator.permutation(count)
    box_size = BOX_KPC * UNITS_PER_KPC[units["pos_x"]]
    return {name: values[order] for name, values in columns.items()}, units, box_size


def build_source(container, columns, units, path):
    labeled = {f"{n} [{units[n]}]" if n in units else n: v for n, v in columns.items()}
    match container:
        case "dict":
            return labeled
        case "frame":
            return pd.DataFrame(labeled)
        case "astropy":
            return Table(labeled)
        case "dataset":
            return xr.Dataset(
                {n: ("halo", v, {"units": units.get(n, "")}) for n, v in columns.items()}
            )
        case "csv":
            pd.DataFrame(labeled).to_csv(path, index=False, float_format="%.9g")
        case "parquet":
            pd.DataFrame(labeled).to_parquet(path)
        case "hdf5":
            with h5py.File(path, "w") as file:
                for name, values in columns.items():
                    file.create_dataset(name, data=values).attrs["units"] = units.get(name, "")
    return path


def predict_by_source_row(run, forest):
    predictions = run.predict(forest).to_dataframe()
    names = [name for name in predictions if "stellar_mass" in name or "sfr" in name]
    return predictions[names].to_numpy()[np.argsort(forest["source_row"])]


@pytest.fixture(scope="module")
def run():
    return galviz.open_run("tng50")


@pytest.mark.parametrize(
    ("seed", "container"),
    list(enumerate(["dict", "frame", "astropy", "dataset", "csv", "parquet", "hdf5"] * 2)),
)
def test_predictions_do_not_depend_on_how_halos_are_written(run, seed, container, tmp_path):
    generator = np.random.default_rng(seed)
    halos = generate_halos(generator)
    plain = build_columns(halos, halos.index.values, REDSHIFTS[halos["step"]])
    plain |= {"mass [Msun]": halos["mass"]} | {f"pos_{a} [kpc]": halos[a] for a in "xyz"}
    expected = predict_by_source_row(run, galviz.open_forest(plain, box_size=BOX_KPC))

    columns, units, box_size = rewrite_halos(halos, generator)
    source = build_source(container, columns, units, tmp_path / f"halos.{container}")
    forest = galviz.open_forest(source, hubble=HUBBLE, box_size=box_size)
    assert len(np.unique(forest["redshift"])) == halos["step"].nunique()
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(predict_by_source_row(run, forest), expected, atol=1e-3)
