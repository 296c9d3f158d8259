import json

import numpy as np
import xarray as xr

import galviz
from galviz.fibers.planning.migrations import MIGRATIONS
from galviz.io.run import read_run
from tests.paths import FIXTURES

FORMAT_1_PATH = FIXTURES / "fibers-1.nc"


def test_a_plan_of_format_1_keeps_every_array(tmp_path):
    flat = xr.load_dataset(FORMAT_1_PATH)
    run = galviz.open_run(galviz.open_run(FORMAT_1_PATH).save(tmp_path / "again.nc"))
    actual = {
        f"replay_{name}" if part == "replay" else name: values
        for part in run.data.children
        for name, values in run.part(part).items()
    }
    assert set(actual) == set(flat)
    for name, values in actual.items():
        np.testing.assert_array_equal(values, flat[name])
    assert run.alpha_sweep()["mode"].values.tolist() == ["trained", "replay"]
    assert run.input["name"] == "Survey of 2 classes (K = 12, L = 12, F = 1)"


def test_a_migrated_plan_of_the_pfs_classes_is_named_pfs_survey():
    stored = read_run(FORMAT_1_PATH)
    survey = galviz.Survey(fibers=2000, fields=10).build_record()["survey"]
    stored.attrs["input"] = json.dumps({"survey": survey})
    migrated = json.loads(MIGRATIONS[0](stored).attrs["input"])
    assert migrated["name"] == "PFS survey (K = 2,000, L = 42, F = 10)"
