"""Resuming, workers, schedulers, and the protection of existing files."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import h5py
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import galviz
from galviz.core.progress import Stage
from galviz.io.tables.dataset import list_dataset_files
from galviz.trees.partitions.job import CatalogJob
from galviz.trees.partitions.request import CatalogRequest
from tests.polling import wait_until
from tests.trees.simulations import generate_halos, write_lhalotree, write_sublink

pytestmark = pytest.mark.filterwarnings("ignore::galviz.CatalogWarning")
OPTIONS = {"partition_size": 400, "workers": 1}
KILLED_JOB = """
import os, signal, sys, galviz
from pathlib import Path
from galviz.trees.partitions.job import CatalogJob
from galviz.trees.partitions.request import CatalogRequest

request = CatalogRequest(galviz.open_run("tng50").trained_model, 0)
for _ in CatalogJob(request, *sys.argv[1:], workers=1, partition_size=400).iterate_steps():
    if len(list(Path(sys.argv[2]).parent.rglob("part-*"))) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "mock.parquet"


@pytest.fixture
def expected(run, tree_set, tmp_path):
    run.sample(tree_set, output_path=tmp_path / "expected.parquet", **OPTIONS)
    return pd.read_parquet(tmp_path / "expected.parquet")


def create_job(run, tree_set, output_path, **options):
    request = CatalogRequest(run.trained_model, 0)
    return CatalogJob(request, tree_set, output_path, **OPTIONS | options)


def test_a_killed_job_resumes(run, tree_set, tmp_path, expected):
    (tmp_path / "output").mkdir()
    output_path = tmp_path / "output" / "mock.parquet"
    process = subprocess.run([sys.executable, "-c", KILLED_JOB, tree_set, output_path], check=False)
    assert process.returncode == -signal.SIGKILL
    [unfinished] = output_path.parent.iterdir()
    assert unfinished.name == "mock.parquet.incomplete"
    assert pd.read_parquet(unfinished).empty
    with pytest.raises(galviz.InputError, match="not a finished catalog"):
        list_dataset_files(unfinished)
    write_times = {path.name: path.stat().st_mtime_ns for path in unfinished.rglob("part-*")}

    summary = run.sample(tree_set, output_path=output_path, **OPTIONS)
    assert "Resumed" in summary.notes[0]
    assert write_times == {name: (output_path / name).stat().st_mtime_ns for name in write_times}
    pd.testing.assert_frame_equal(pd.read_parquet(output_path), expected, check_exact=True)
    assert list(output_path.parent.iterdir()) == [output_path]


@pytest.mark.parametrize("change", ["seed", "input", "option"])
def test_a_job_with_other_inputs_or_settings_starts_anew(run, tree_set, output_path, change):
    for state in create_job(run, tree_set, output_path).iterate_steps():
        if state.stage is Stage.LINKING:
            break
    if change == "input":
        os.utime(tree_set / "tree_2_0_0.dat", ns=(0, 0))
    options = {"hubble": 0.6} if change == "option" else {}
    request = CatalogRequest(run.trained_model, int(change == "seed"))
    assert (
        "Started anew"
        in CatalogJob(request, tree_set, output_path, options, **OPTIONS).run().notes[0]
    )


def test_a_lost_worker_costs_no_finished_partition(run, tree_set, output_path, expected):
    other_processes, write_times, captions = set(psutil.Process().children(recursive=True)), {}, []
    for state in create_job(run, tree_set, output_path, workers=2).iterate_steps():
        captions.append(state.caption)
        if state.stage is Stage.INDEXING and not write_times:
            files = output_path.with_suffix(".parquet.incomplete").rglob("forest-*")
            write_times = {path: path.stat().st_mtime_ns for path in files}
            processes = set(psutil.Process().children(recursive=True)) - other_processes
            next(p for p in processes if "spawn_main" in " ".join(p.cmdline())).kill()
        elif state.stage is Stage.PREDICTING:
            assert write_times == {path: path.stat().st_mtime_ns for path in write_times}
    assert len(write_times) == 4
    assert any(caption.endswith("halos/s") for caption in captions)
    pd.testing.assert_frame_equal(pd.read_parquet(output_path), expected, check_exact=True)


def test_the_users_scheduler_runs_the_tasks(command, tree_set, output_path, expected):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as cluster:
        fields = command(
            "trees", "mock", "tng50", tree_set, "--out", output_path, "--partition-size", 400,
            "--scheduler", cluster.scheduler_address,
        )  # fmt: skip
        assert cluster.workers[0].state.executed_count >= 4 * 5
        wait_until(lambda: not cluster.scheduler.tasks)
        with Client(cluster, set_as_default=False) as client:
            assert client.submit(abs, -3).result() == 3
    assert fields["halos"] == 1200
    pd.testing.assert_frame_equal(pd.read_parquet(output_path), expected, check_exact=True)


@pytest.mark.parametrize("name", ["mock.parquet", "mock.parquet.incomplete"])
@pytest.mark.parametrize("file_name", ["notes.txt", "part-00000.parquet", "_SUCCESS"])
def test_a_users_directory_is_never_replaced(run, tree_set, output_path, name, file_name):
    path = output_path.parent / name / file_name
    path.parent.mkdir()
    path.write_text("mine")
    with pytest.raises(galviz.InputError, match=r"not replaced|not an unfinished job"):
        run.predict(tree_set, output_path=output_path, **OPTIONS)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "mine"


def test_a_dataset_is_replaced_only_while_it_holds_nothing_else(run, tree_set, output_path):
    run.predict(tree_set, output_path=output_path, **OPTIONS)
    run.predict(tree_set, output_path=output_path)
    assert sorted(path.name for path in output_path.iterdir()) == ["_SUCCESS", "part-00000.parquet"]
    (output_path / "plot.png").touch()
    with pytest.raises(galviz.InputError, match="not replaced"):
        run.predict(tree_set, output_path=output_path)


@pytest.mark.parametrize("options", [{"workers": -1}, {"partition_size": 0}, {"seed": -1}])
def test_invalid_settings_are_refused_before_any_work(run, tree_set, output_path, options):
    with pytest.raises(galviz.InputError, match=f"`{next(iter(options))}` must be"):
        run.sample(tree_set, output_path=output_path, **options)
    assert list(output_path.parent.iterdir()) == [tree_set]


def test_a_dataset_reopens_as_a_forest(run, tree_set, output_path):
    run.sample(tree_set, output_path=output_path, **OPTIONS)
    actual, expected = galviz.open_forest(output_path), galviz.open_forest(tree_set)
    assert (actual.box_size, actual.mass_definition) == (20, "virial")
    for name in ("uid", "descendant", "mass", "position_x"):
        assert actual[name].tolist() == expected[name].tolist()


def test_a_job_that_is_interrupted_during_its_cleanup_can_be_repeated(
    run, tree_set, tmp_path, monkeypatch
):
    def delete_one_part(directory, **_):
        next(directory.rglob("part-*")).unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("galviz.io.tables.dataset.shutil", SimpleNamespace(rmtree=delete_one_part))
        run.sample(tree_set, output_path=tmp_path / "mock.csv", **OPTIONS)
    assert run.sample(tree_set, output_path=tmp_path / "mock.csv", **OPTIONS).halo_count == 1200
    assert not (tmp_path / "mock.csv.incomplete").exists()


@pytest.mark.parametrize("partition_size", [60, 1000])
def test_files_with_different_redshifts_are_refused(run, directory, output_path, partition_size):
    options = {"reader_options": write_lhalotree(directory, generate_halos(30))[1], "workers": 1}
    with h5py.File(directory / "trees.2.hdf5", "r+") as file:
        file["Header/Redshifts"][0] = 2
    with pytest.raises(galviz.InputError, match=r"trees\.2\.hdf5 differ in Header/Redshifts"):
        run.predict(directory, output_path=output_path, partition_size=partition_size, **options)


def test_parts_with_different_columns_are_not_published(run, directory, output_path):
    options = {"reader_options": write_sublink(directory, generate_halos(30))[1], "workers": 1}
    with h5py.File(directory / "tree_extended.1.hdf5", "r+") as file:
        del file["FirstSubhaloInFOFGroupID"]
    with pytest.raises(galviz.InputError, match="give the columns host_id, is_central"):
        run.predict(directory, output_path=output_path, partition_size=60, **options)
    assert not output_path.exists()


def test_a_single_output_file_is_assembled_inside_the_work_directory(
    run, tree_set, tmp_path, monkeypatch
):
    synced_paths = []
    monkeypatch.setattr("galviz.io.atomic_write.sync_file", synced_paths.append)
    run.sample(tree_set, output_path=tmp_path / "mock.csv", **OPTIONS)
    assert synced_paths[-1].is_relative_to(tmp_path / "mock.csv.incomplete")
