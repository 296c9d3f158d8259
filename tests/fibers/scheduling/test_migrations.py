"""Stored schedules of formats 1 and 2 migrate to the current format."""

import json

import numpy as np
import pytest
import xarray as xr

import galviz
from galviz.fibers.scheduling.request import TargetStatus
from tests.paths import FIXTURES

FIXTURE_NAMES = ["schedule-2.nc", "schedule-2-replanned.nc", "program-2.nc"]


def decode_flags(variable):
    return np.array(variable.attrs["flag_meanings"].split())[variable.values].tolist()


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_migration_keeps_the_meaning_of_each_fate_code(name):
    expected = decode_flags(xr.load_datatree(FIXTURES / name)["targets"]["fate"])
    actual = galviz.open_run(FIXTURES / name).part("targets")["fate"]
    assert decode_flags(actual) == expected
    assert [TargetStatus(code).name.lower() for code in actual.values] == expected


def test_future_rows_of_a_stored_replan_become_missing():
    path = FIXTURES / "schedule-2-replanned.nc"
    stored = xr.load_datatree(path)["rows"]["observed"].values
    observed = galviz.open_run(path).table()["observed"]
    assert 0 < stored.sum() < len(stored)
    assert observed[stored].all() and observed.isna().tolist() == (~stored).tolist()


@pytest.mark.parametrize("name", ["schedule-1.nc", *FIXTURE_NAMES])
def test_stored_hours_are_recomputed_from_the_used_exposures(name):
    run = galviz.open_run(FIXTURES / name)
    exposure_count = len(run.pointings())
    assert run.metrics["used_exposures"] == exposure_count
    assert run.metrics["hours"] == pytest.approx(exposure_count * 1200 / 3600 * 10 / 8.8)
    assert run.settings["calibration_hours"] == 1.2


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_migration_keeps_every_other_metric(name):
    expected = json.loads(xr.load_datatree(FIXTURES / name).attrs["metrics"])
    del expected["hours"]
    assert galviz.open_run(FIXTURES / name).metrics.items() >= expected.items()


@pytest.mark.parametrize(("name", "expected"), [("schedule-1.nc", True), ("schedule-2.nc", False)])
def test_migration_records_whether_the_input_is_synthetic(name, expected):
    assert galviz.open_run(FIXTURES / name).input["synthetic"] is expected


def test_format_1_geometry_is_consistent_with_the_stored_rows():
    run = galviz.open_run(FIXTURES / "schedule-1.nc")
    rows, fibers = run.part("rows"), run.part("fibers")
    homes = (fibers["x"] + 1j * fibers["y"]).values[rows["fiber"] - 1]
    tips, elbows = rows["x"] + 1j * rows["y"], rows["elbow_x"] + 1j * rows["elbow_y"]
    np.testing.assert_allclose([abs(elbows - homes), abs(tips - elbows)], 2.375, atol=1e-4)
    in_range = run.part("targets")["in_range"].values[rows["target_index"]]
    assert (in_range == rows["fiber"].values[:, None]).any(axis=1).all()
