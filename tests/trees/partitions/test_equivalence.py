"""A partitioned job gives what the same call gives for the whole forest in memory."""

from functools import partial

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.table import Table

import galviz
from galviz.io.tables.dataset import list_dataset_files
from galviz.trees.readers.partitions import list_split_points
from galviz.trees.readers.registry import find_source
from tests.trees import simulations
from tests.trees.simulations import generate_halos, write_consistent_trees

pytestmark = pytest.mark.filterwarnings("ignore::galviz.CatalogWarning")
WRITERS = {
    "consistent-trees": partial(write_consistent_trees, file_count=9),
    "forests.list": partial(write_consistent_trees, file_count=2, forest_list=True),
    "one gzipped file": partial(write_consistent_trees, suffix=".gz"),
    "Gadget-4": simulations.write_gadget4,
    "LHaloTree": simulations.write_lhalotree,
    "binary LHaloTree": simulations.write_binary_lhalotree,
    "SubLink": simulations.write_sublink,
    "NetCDF": simulations.write_netcdf,
}


def assert_same_catalog(actual, expected):
    """Batches of other sizes round float32 sums differently, by about 10⁻⁶."""
    actual, expected = (
        frame.sort_values("uid", ignore_index=True) for frame in (actual, expected.to_dataframe())
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_mock_of_the_whole_forest(run, directory, tmp_path, name):
    path, options = WRITERS[name](directory, generate_halos())
    output_path, forest = tmp_path / "mock.parquet", galviz.open_forest(path, **options)
    assert len(find_source(path, options).list_partitions(350)) >= 3
    summary = run.sample(
        path, 3, output_path=output_path, reader_options=options, partition_size=350, workers=1
    )
    expected, actual = run.sample(forest, 3), pd.read_parquet(output_path)
    assert_same_catalog(actual, expected)
    assert summary.notes == forest.notes
    assert summary.galaxy_count == (expected["stellar_mass"] > 0).sum()
    assert output_path.is_dir() == (name not in ("one gzipped file", "NetCDF"))
    part = pd.read_parquet(list_dataset_files(output_path)[-1]) if output_path.is_dir() else actual
    assert part.attrs.items() >= expected.attrs.items()
    assert not list(tmp_path.glob("*.incomplete"))


def test_neighbors_are_found_across_slabs_and_the_periodic_boundary(run, directory, tmp_path):
    """The snapshots of 200 and 400 halos have 3 and 5 slabs."""
    path, _ = write_consistent_trees(directory, generate_halos())
    run.predict(path, output_path=tmp_path / "p.parquet", partition_size=48, workers=1)
    forest = galviz.open_forest(path)
    expected = run.predict(forest)
    assert_same_catalog(pd.read_parquet(tmp_path / "p.parquet"), expected)
    forest.data.attrs["box_size"] = 1e6  # shows that the comparison is sensitive to the boundary
    assert abs(run.predict(forest)["log_stellar_mass"] - expected["log_stellar_mass"]).max() > 1e-3


def test_rounded_redshifts_and_notes_are_those_of_the_whole_set(run, directory, tmp_path):
    halos = generate_halos()
    halos.loc[(halos["tree"] >= 150) & (halos["snapshot"] == 1), "scale"] += 1e-4
    halos.loc[[3, 1197], "mass"] = 0
    path, _ = write_consistent_trees(directory, halos, 4)
    summary = run.predict(path, output_path=tmp_path / "p.parquet", partition_size=400, workers=1)
    forest = galviz.open_forest(path)
    assert_same_catalog(pd.read_parquet(summary.path), run.predict(forest))
    assert summary.notes == forest.notes == [
        "Halos of zero mass: 2.", "Rounded redshifts replaced by their snapshot's median: 100."
    ]  # fmt: skip
    assert summary.caveats == run.predict(forest).attrs["caveats"].splitlines()


def test_a_partition_without_the_requested_redshift_is_empty(run, directory, tmp_path):
    halos = generate_halos()
    halos = halos[(halos["tree"] < 30) | (halos["snapshot"] > 0)]
    path, _ = write_consistent_trees(directory, halos, 4)
    run.sample(path, 0, [1.5], output_path=tmp_path / "m.parquet", partition_size=400, workers=1)
    expected = run.sample(galviz.open_forest(path))
    expected = expected.isel(halo=expected["snapshot"].values == 0)
    actual = pd.read_parquet(tmp_path / "m.parquet")
    assert len(actual) == 60
    assert_same_catalog(actual.drop(columns="desc_uid"), expected.drop_vars("desc_uid"))


@pytest.mark.parametrize("suffix", ["csv", "ecsv", "fits"])
def test_other_table_formats_are_one_file(run, tree_set, tmp_path, suffix):
    single_path, parts = tmp_path / f"whole.{suffix}", tmp_path / f"parts.{suffix}"
    run.predict(tree_set, output_path=single_path)
    run.predict(tree_set, output_path=parts, partition_size=800, workers=1)
    expected, actual = (Table.read(path) for path in (single_path, parts))
    assert (actual.meta, actual["mass"].unit) == (expected.meta, expected["mass"].unit)
    assert_same_catalog(actual.to_pandas(), expected.to_pandas().to_xarray().drop_vars("index"))


def test_a_tree_that_spans_files_is_read_whole(run, directory, tmp_path):
    halos = generate_halos(100)
    halos.loc[5, "tree"] = 99
    path, _ = write_consistent_trees(directory, halos, 2)
    summary = run.predict(path, output_path=tmp_path / "p.parquet", partition_size=400, workers=1)
    assert_same_catalog(pd.read_parquet(summary.path), run.predict(galviz.open_forest(path)))


def test_a_duplicate_id_in_another_file_is_refused(run, tree_set, tmp_path):
    (tree_set / "tree_9_0_0.dat").write_bytes((tree_set / "tree_0_0_0.dat").read_bytes())
    with pytest.raises(galviz.InputError, match=r"duplicate halo id \d+, in tree_0.* in tree_9"):
        run.predict(tree_set, output_path=tmp_path / "p.parquet", partition_size=400, workers=1)
    assert not (tmp_path / "p.parquet").exists()


def test_an_invalid_row_is_reported_with_its_line_in_the_file(run, directory, tmp_path):
    halos = generate_halos()
    halos.loc[1000, "mass"] = -1
    path, _ = write_consistent_trees(directory, halos)
    with pytest.raises(galviz.InputError, match=f"line {5 + 167 + 1001}: the halo mass is neg"):
        run.predict(path, output_path=tmp_path / "p.parquet", partition_size=400, workers=1)


def test_the_command_scores_a_partitioned_set(command, tmp_path):
    galviz.synthetic_forest(2000).save(path := tmp_path / "trees.nc")
    arguments = "trees", "predict", "tng50", path, "--out", tmp_path / "p.parquet", "--workers", 1
    expected, actual = command(*arguments), command(*arguments, "--partition-size", 800)
    assert actual["outside_training_reasons"] == expected["outside_training_reasons"]
    assert actual["scores"]["scatter"] == pytest.approx(expected["scores"]["scatter"], rel=1e-4)


@pytest.mark.parametrize("partition_size", [200, 10**6])
def test_a_sample_holds_whole_forests(directory, monkeypatch, partition_size):
    monkeypatch.setattr("galviz.trees.readers.registry.DEFAULT_PARTITION_SIZE", partition_size)
    path, _ = write_consistent_trees(directory, generate_halos().assign(host=-1), 3, "", True)
    forest, sample = galviz.open_forest(path), galviz.open_forest(path, max_halos=300)
    assert 300 - 18 < len(sample) <= 300
    expected = forest.select(np.isin(forest["forest_id"], sample["forest_id"]))
    pd.testing.assert_frame_equal(sample.to_dataframe(), expected.to_dataframe(), check_like=True)
    assert "random sample" in sample.notes[0]
    assert sample.data.attrs["volume_fraction"] == pytest.approx(0.25, abs=0.12)
    assert galviz.open_forest(**sample.opened).fingerprint == sample.fingerprint
    assert galviz.open_forest(path, max_halos=300, sample_seed=1).fingerprint != sample.fingerprint
    assert galviz.open_forest(path, max_halos=1200).notes == []


@pytest.mark.parametrize("partition_size", [350, 10**6])
@pytest.mark.parametrize("name", ["binary LHaloTree", "SubLink"])
def test_a_set_that_lacks_a_file_has_no_volume(run, directory, tmp_path, name, partition_size):
    path, options = WRITERS[name](directory, generate_halos())
    min(directory.glob("tree*")).unlink()
    options |= {"box_size": simulations.BOX_SIZE, "position_unit": "Mpc/h"}
    output_path = tmp_path / "mock.parquet"
    run.sample(path, output_path=output_path, reader_options=options, partition_size=partition_size)
    statistics = galviz.compute_statistics(output_path)
    assert statistics.volume is None and "lack 1 file" in statistics.notes[-1]


def test_one_file_of_a_set_has_no_volume(run, tree_set):
    mock = run.sample(galviz.open_forest(min(tree_set.glob("tree_*"))))
    assert "lack 3 files" in galviz.compute_statistics(mock).notes[-1]


def test_a_sublink_file_without_ids_is_refused(directory):
    path, options = simulations.write_sublink(directory, generate_halos())
    with h5py.File(max(directory.glob("tree*")), "a") as file:
        del file["SubhaloID"]
    with pytest.raises(galviz.InputError, match="holds halos, but no dataset SubhaloID"):
        galviz.open_forest(path, **options)


def test_a_file_is_not_divided_into_unbounded_partitions():
    with pytest.raises(galviz.InputError, match="the limit is 100,000"):
        list_split_points(2**40, 10)
