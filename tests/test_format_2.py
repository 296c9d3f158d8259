"""Files in format 2, written at commit 08b042d, open with all their data and the same values."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import galviz
from tests.paths import FIXTURES

TREE_RUNS = ["trees-2-default", "trees-2-paper", "trees-2-gat"]
FIBER_RUNS = ["fibers-2", "schedule-2", "schedule-2-replanned", "program-2"]


@pytest.fixture(scope="module")
def stored_forest():
    return galviz.open_forest(FIXTURES / "forest-2.nc")


def test_forest_keeps_every_variable(stored_forest):
    for name, expected in xr.load_dataset(FIXTURES / "forest-2.nc").variables.items():
        np.testing.assert_array_equal(stored_forest[name], expected, err_msg=name)
    assert stored_forest.box_size == 386


@pytest.mark.parametrize("name", TREE_RUNS + FIBER_RUNS)
def test_run_keeps_every_variable_through_a_save(name, tmp_path):
    path = FIXTURES / f"{name}.nc"
    run = galviz.open_run(galviz.open_run(path).save(tmp_path / "run.nc"))
    for node in xr.load_datatree(path).subtree:
        for variable, expected in node.variables.items():
            if run.kind == "schedule" and variable in ("observed", "fate"):
                continue  # migrated, and compared in tests/fibers/scheduling
            actual = run.data[node.path][variable]
            np.testing.assert_array_equal(actual, expected, err_msg=f"{node.path}/{variable}")
    galviz.write_report(run, tmp_path / "report.html")
    assert run.input["fingerprint"] in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("variant", ["default", "paper", "gat", "tng50"])
def test_tree_run_predicts_the_released_values(variant, stored_forest):
    released = pd.read_csv(FIXTURES / "trees-2-predictions.csv", index_col="uid")
    expected = released.filter(like=f"{variant}.").rename(columns=lambda name: name.split(".")[1])
    run = galviz.open_run(FIXTURES / f"trees-2-{variant}.nc")
    actual = run.predict(stored_forest).to_dataframe().set_index("uid").loc[expected.index]
    np.testing.assert_allclose(actual[expected.columns], expected, atol=5e-5)


def test_tree_sweep_resumes_on_its_stored_forest(stored_forest, tmp_path):
    path = shutil.copy(FIXTURES / "sweep-2-trees.nc", tmp_path)
    expected = xr.load_dataset(path)
    model = galviz.StellarMassModel(forest=stored_forest, epochs=3, width=8, ensemble=1, folds=1)
    trials = galviz.Sweep(model, {"width": [4, 6]}, path=path).fit()
    xr.testing.assert_equal(trials, expected)


def test_unfinished_sweep_resumes_only_with_comparable_settings(stored_forest, tmp_path):
    stored = xr.load_dataset(FIXTURES / "sweep-2-trees.nc")
    stored["done"].values[1] = False
    stored.to_netcdf(path := tmp_path / "sweep.nc", engine="h5netcdf")
    model = galviz.StellarMassModel(forest=stored_forest, epochs=3, width=8, ensemble=1, folds=1)
    with pytest.raises(galviz.InputError, match="Set `augment` to False"):
        galviz.Sweep(model, {"width": [4, 6]}, path=path).fit()
    model.augment = False
    with pytest.warns(UserWarning, match="were run before galviz had"):
        state = next(galviz.Sweep(model, {"width": [4, 6]}, path=path).steps())
    assert state.progress == 0.5


def test_fiber_sweep_keeps_its_trials():
    sweep = galviz.open_sweep(FIXTURES / "sweep-2.nc")
    xr.testing.assert_equal(sweep, xr.load_dataset(FIXTURES / "sweep-2.nc"))
    settings = galviz.trial_settings(sweep, 1)
    assert (settings["exposures"], settings["method"]) == (12, "exact")
