import multiprocessing
import random
import time

import numpy as np
import pytest
import xarray as xr

import galviz
from galviz.io.workspace import Workspace
from galviz.registry import MODEL_TYPES
from tests.paths import FIXTURES


def test_run_round_trips_in_galviz_and_xarray(tree_run, forest, tmp_path):
    path = tree_run.save(tmp_path / "run.nc")
    reopened = galviz.open_run(path)
    assert (reopened.name, reopened.metrics, reopened.settings) == (
        "run",
        tree_run.metrics,
        tree_run.settings,
    )
    xr.testing.assert_equal(reopened.predict(forest), tree_run.predict(forest))
    xr.testing.assert_equal(xr.load_datatree(path), tree_run.data)


def test_format_1_tree_run_reproduces_its_stored_predictions():
    run, forest = (
        galviz.open_run(FIXTURES / "trees-1.nc"),
        galviz.open_forest(FIXTURES / "forest-1.nc"),
    )
    predicted = run.predict(forest).to_dataframe().set_index("uid").loc[run.table()["uid"]]
    for name in ("log_stellar_mass", "log_stellar_mass_sigma", "star_probability"):
        np.testing.assert_allclose(predicted[name], run.table()[name], atol=1e-4)


@pytest.mark.parametrize("name", ["trees-1.nc", "fibers-1.nc", "schedule-1.nc"])
def test_every_kind_of_run_of_format_1_opens_and_reports(name, tmp_path):
    run = galviz.open_run(FIXTURES / name)
    galviz.write_report(run, tmp_path / "report.html")
    assert MODEL_TYPES[run.kind](**run.settings).settings().items() >= run.settings.items()
    assert len(run.table()) > 0
    assert run.input["fingerprint"] in (tmp_path / "report.html").read_text()


def test_corrupt_newer_and_foreign_files_are_rejected_by_name(plan_run, tmp_path):
    content = plan_run.to_bytes()
    flipped = bytearray(content)
    flipped[content.index(plan_run.part("history")["loss"].values.tobytes()) + 9] ^= 1
    (tmp_path / "cut.nc").write_bytes(content[: len(content) // 2])
    (tmp_path / "flipped.nc").write_bytes(flipped)
    newer = plan_run.data.copy()
    newer.attrs["galviz_format"] = 99
    newer.to_netcdf(tmp_path / "newer.nc", engine="h5netcdf")
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    causes = {
        "cut": "cannot be read",
        "flipped": "cannot be read",
        "newer": "has format version 99",
        "foreign": "is not a galviz run",
    }
    for name, cause in causes.items():
        with pytest.raises(galviz.InputError, match=f"{name}.nc {cause}"):
            galviz.open_run(tmp_path / f"{name}.nc")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_killing_a_save_corrupts_no_run(tmp_path, monkeypatch):
    run, workspace = galviz.open_run(FIXTURES / "fibers-1.nc"), Workspace(tmp_path)
    first_path = run.save(workspace.ensure_directory("runs") / "first.nc")
    content = first_path.read_bytes()
    # Serialization is precomputed, so that every kill interrupts the file operations.
    monkeypatch.setattr("galviz.io.netcdf.serialize_netcdf", lambda _: content)

    def save_forever(has_saved):
        while True:
            run.save(first_path)
            workspace.save_run(run)
            has_saved.release()

    generator, previous_names = random.Random(0), {"first"}
    context = multiprocessing.get_context("fork")
    for _ in range(100):
        has_saved = context.Semaphore(0)
        process = context.Process(target=save_forever, args=[has_saved], daemon=True)
        process.start()
        is_saving = has_saved.acquire(timeout=120)
        time.sleep(generator.uniform(0, 0.01))  # varies the interrupted operation
        process.kill()
        process.join()
        names = set(workspace.list_runs())
        assert is_saving and previous_names < names
        previous_names = names
    assert all(
        (tmp_path / workspace.resolve_run_file(name)).read_bytes() == content
        for name in previous_names
    )
