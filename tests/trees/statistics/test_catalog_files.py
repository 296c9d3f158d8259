import json

import numpy as np
import pandas as pd
import pytest

import galviz
from galviz.io.tables.writers import write_table
from tests.trees.statistics.test_statistics import create_catalog


def write_catalog(catalog, path):
    units = {name: column.units for name, column in catalog.items() if "units" in column.attrs}
    write_table(catalog.to_dataframe(), path, units=units, metadata=catalog.attrs)
    return path


@pytest.mark.parametrize("suffix", ["parquet", "fits", "ecsv", "csv", "nc"])
def test_a_saved_catalog_gives_the_statistics_of_the_dataset(tmp_path, suffix):
    catalog, path = create_catalog(), tmp_path / f"mock.{suffix}"
    catalog.to_netcdf(path, engine="h5netcdf") if suffix == "nc" else write_catalog(catalog, path)
    actual = galviz.compute_statistics(path, 1, volume=8000 if suffix == "csv" else None)
    expected = galviz.compute_statistics(catalog, 1)
    pd.testing.assert_frame_equal(actual.to_dataframe(), expected.to_dataframe())


def test_a_partitioned_dataset_is_read_only_once_it_is_finished(tmp_path):
    catalog = create_catalog()
    names = [
        write_catalog(catalog.isel(halo=rows), tmp_path / f"part-{index}.parquet").name
        for index, rows in enumerate(np.split(np.arange(6000), [0, 1, 2500]))
    ]
    with pytest.raises(galviz.InputError, match="not a finished catalog"):
        galviz.compute_statistics(tmp_path, 1)
    (tmp_path / "_SUCCESS").write_text(json.dumps({"files": names, "halos": 6000}))
    actual, expected = (galviz.compute_statistics(source, 1) for source in (tmp_path, catalog))
    pd.testing.assert_frame_equal(actual.to_dataframe(), expected.to_dataframe())


def test_the_command_averages_catalogs_and_writes_a_table_and_a_figure(command, tmp_path, capsys):
    paths = [write_catalog(create_catalog(n), tmp_path / f"{n}.parquet") for n in range(2)]
    (observations := tmp_path / "survey.txt").write_text("9 0.1\n10 0.3\n")
    result = command(
        "statistics", *paths, "--redshift", 1, "--statistic", "quenched_fraction",
        "--observations", observations, "--plot", tmp_path / "a.svg", "--out", tmp_path / "a.csv",
    )  # fmt: skip
    expected = galviz.compute_statistics(paths, 1)["mass_function"]["value"].values
    assert (result["draws"], result["redshift"]) == (2, 1)
    assert [row["value"] for row in result["mass_function"]] == pytest.approx(expected)
    assert pd.read_csv(tmp_path / "a.csv")["statistic"].nunique() == 4
    assert ">survey<" in (tmp_path / "a.svg").read_text()
    with pytest.raises(SystemExit):
        command("statistics", paths[0], "--out", paths[0])
    assert "already an input" in capsys.readouterr().err


def test_a_mock_written_out_of_core_has_the_statistics_of_one_in_memory(tree_run, forest, tmp_path):
    forest.save(tmp_path / "trees.nc")
    tree_run.sample(tmp_path / "trees.nc", output_path=tmp_path / "mock.parquet")
    actual, expected = map(
        galviz.compute_statistics, (tmp_path / "mock.parquet", tree_run.sample(forest))
    )
    assert actual.volume == expected.volume > 0
    pd.testing.assert_frame_equal(actual.to_dataframe(), expected.to_dataframe())


@pytest.mark.parametrize(
    "columns",
    [
        {"log_stellar_mass": [9.3, 10.3, -99, 0]},
        {"log_stellar_mass [1e10 Msun]": [-0.7, 0.3, -999, -99]},
        {"log_stellar_mass [log(Msun)]": [9.3, 10.3, -np.inf, 0]},
        {"log_stellar_mass [dex]": [9.3, 10.3, -99, -99]},
    ],
)
def test_logarithms_of_stellar_mass_have_units_and_sentinels(columns):
    statistics = galviz.compute_statistics(pd.DataFrame(columns).assign(redshift=0), bin_width=1)
    assert statistics["mass_function"]["count"].to_series().to_dict() == {9.5: 1, 10.5: 1}


def test_predicted_star_formation_rates_are_converted_from_their_training_unit():
    table = pd.DataFrame({"redshift": 0, "log_stellar_mass": 10.1, "log_sfr": [7.0, 9.0]})
    table.attrs["log_units"] = "stellar_mass: Msun, sfr: Msun/Gyr"  # 0.01 and 1 Msun/yr
    assert galviz.compute_statistics(table)["quenched_fraction"]["value"].item() == 0.5


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"stellar_mass": [1e9, np.inf]}, "row 2: 'stellar_mass' is 'inf'"),
        ({"stellar_mass": [2e42]}, "in solar units"),
        ({"log_stellar_mass": [1e9]}, "expected a logarithm"),
        ({"stellar_mass": 1e9, "redshift": [0, -1]}, "row 2: .* expected a redshift"),
        ({"stellar_mass": 1e9, "is_central": [0, -1]}, "row 2: .* expected 0 or 1"),
        ({"stellar_mass": 1e9, "redshift": np.linspace(0, 0.1, 500)}, "not a light cone"),
    ],
)
def test_impossible_values_are_refused(columns, message):
    with pytest.raises(galviz.InputError, match=message):
        galviz.compute_statistics(pd.DataFrame({"redshift": 0} | columns))


@pytest.mark.parametrize(("part_count", "message"), [(0, "0 rows in 0"), (2, "12,000 rows in 2")])
def test_a_dataset_must_have_the_rows_that_its_marker_lists(tmp_path, part_count, message):
    name = write_catalog(create_catalog(), tmp_path / "part-0.parquet").name
    (tmp_path / "_SUCCESS").write_text(json.dumps({"files": [name] * part_count, "halos": 6000}))
    with pytest.raises(galviz.InputError, match=message):
        galviz.compute_statistics(tmp_path, 1)
