import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import xarray as xr

import galviz
from galviz.execution.search_space import parse_space
from tests.paths import FIXTURES


def build_exact_planner():
    return galviz.FiberPlanner(
        galviz.Survey({"class": ["a"], "exposures": [2], "count": [1000]}, exposures=4),
        method="exact",
    )


def test_a_sweep_survives_an_interruption_a_killed_worker_and_a_failed_trial(tmp_path):
    fibers = list(range(10, 130, 10))
    sweep = galviz.Sweep(
        build_exact_planner(),
        {"exposures": [4, 1], "fibers": fibers},
        workers=2,
        path=tmp_path / "s.nc",
    )
    steps = sweep.steps()
    next(state for state in steps if state.live["sweep"]["score"].count())
    steps.close()

    steps = sweep.steps()
    resumed = next(steps).progress
    assert resumed > 0
    next(state for state in steps if state.progress > resumed)
    for process in psutil.Process().children(recursive=True):
        if "--multiprocessing-fork" in process.cmdline():
            process.kill()
    data = list(steps)[-1].run
    assert data["done"].all()
    np.testing.assert_allclose(data["score"][:12], np.array(fibers) * 2 / 1000)
    assert all("needs 2 exposures" in error for error in data["error"].values[12:])
    assert data.attrs["best_trial"] == 11

    with pytest.raises(galviz.InputError, match="a different sweep"):
        galviz.Sweep(build_exact_planner(), {"fibers": [1]}, path=tmp_path / "s.nc").fit()


def test_a_sweep_in_the_home_directory_resumes_and_retries_failed_trials(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    sweep = galviz.Sweep(build_exact_planner(), {"exposures": [4, 1]}, workers=1, path="~/s.nc")
    assert sweep.fit()["done"].all()
    assert next(sweep.steps()).live["sweep"]["done"].values.tolist() == [True, False]


def test_tree_trials_are_ranked_on_validation_and_their_settings_repeat_them(forest, tmp_path):
    model = galviz.StellarMassModel(forest=forest, preset="paper", epochs=4)
    space = {"features": [[], ["position_x"]], "seed": [0, 1]}
    galviz.Sweep(model, space, workers=1, path=tmp_path / "s.nc").fit()
    data = galviz.open_sweep(tmp_path / "s.nc")
    assert data.attrs["best_trial"] == data["validation_scatter"].values.argmin()
    model.configure(**galviz.trial_settings(data, 3))
    assert (model.features, model.seed, model.validation) == (["position_x"], 1, 0.25)
    assert data["scatter"][3] == model.fit().metrics["scatter"]


def test_editing_a_feature_changes_the_identity(forest):
    edited = galviz.Forest(forest.data.assign(position_x=forest.data["position_x"] + 1))
    models = (galviz.StellarMassModel(forest=trees) for trees in (forest, edited))
    assert (
        len({galviz.Sweep(model, {"features": [["position_x"]]}).identity for model in models}) == 2
    )


def test_a_random_search_is_seeded_and_stays_in_its_ranges():
    model = galviz.StellarMassModel()
    space = parse_space(model, ["learning-rate=0.0001..0.1", "width=8..32", "loss=mse,huber"])
    trials = galviz.Sweep(model, space, 200).trials
    assert trials == galviz.Sweep(model, space, 200).trials
    assert 0.001 < np.median([trial["learning_rate"] for trial in trials]) < 0.01
    assert {trial["width"] for trial in trials} == set(range(8, 33))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("depth=1", "No setting"),
        ("width=1,8", "from 2 to 256"),
        ("width=8..9", "random trials"),
        ("width", "like width"),
    ],
)
def test_a_bad_search_is_refused_before_any_work(line, message):
    model = galviz.StellarMassModel()
    with pytest.raises(galviz.InputError, match=message):
        galviz.Sweep(model, parse_space(model, [line]))


def test_a_trial_that_kills_its_worker_fails_alone():
    from galviz.execution.dask_cluster import map_trials

    def divide_or_exit(numerator, trial):
        time.sleep(0.3 if trial < 0 else 0)  # Dask gives up on a worker that dies as it starts
        return os._exit(1) if trial < 0 else numerator / trial

    trials = dict(enumerate([-1, 2, 0, 4]))
    results = {
        n: r
        for outcomes in map_trials(divide_or_exit, 8, trials, None, 1)
        for n, r in outcomes.items()
    }
    assert "killed its worker" in str(results.pop(0))
    assert isinstance(results.pop(2), ZeroDivisionError)
    assert results == {1: 4, 3: 2}


def test_a_script_needs_no_main_guard_and_prints_nothing_of_dask(tmp_path):
    (tmp_path / "script.py").write_text(
        "import galviz\n"
        "model = galviz.FiberPlanner(galviz.Survey(fields=2000), method='exact')\n"
        "print(int(galviz.Sweep(model, {'fibers': [10]}).fit()['score'].count()))\n"
    )
    result = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_a_random_search_over_lists_tries_no_point_twice():
    for draws, count in ((3, 3), (9, 4)):
        trials = galviz.Sweep(
            build_exact_planner(), {"fibers": [1, 2], "seed": [0, 1]}, draws
        ).trials
        assert len({tuple(trial.values()) for trial in trials}) == len(trials) == count


def test_a_random_search_over_an_integer_range_repeats_no_value():
    for draws, count in ((5, 5), (9, 6)):
        trials = galviz.Sweep(build_exact_planner(), {"fibers": (1, 6)}, draws).trials
        assert len({trial["fibers"] for trial in trials}) == len(trials) == count


@pytest.mark.filterwarnings("ignore:The trials in")
def test_a_random_sweep_of_format_1_opens_and_resumes_with_its_own_draws(tmp_path):
    stored = FIXTURES / "sweep-1.nc"
    settings = galviz.trial_settings(galviz.open_sweep(stored), 2)
    assert (settings["fibers"], settings["exposures"], settings["method"]) == (15, 4, "exact")
    unfinished = xr.load_dataset(stored, engine="h5netcdf")
    unfinished["done"][2], unfinished["score"][2:] = False, [np.nan, 0.125]
    unfinished.to_netcdf(path := tmp_path / "s.nc", engine="h5netcdf")

    def build_sweep(fibers, **settings):
        model = build_exact_planner()
        model.configure(**json.loads(unfinished.attrs["settings"]) | settings)
        return galviz.Sweep(model, {"fibers": fibers, "exposures": [1, 4]}, 4, path=path)

    for _ in range(2):
        data = build_sweep((10, 120)).fit()
        np.testing.assert_allclose(data["score"], [0.236, 0.214, 0.03, 0.125])
    with pytest.raises(galviz.InputError, match="a different sweep"):
        build_sweep((10, 100)).fit()
    with pytest.raises(galviz.InputError, match="It has epochs=400"):
        build_sweep((10, 120), epochs=5).fit()


def test_a_huge_list_of_values_is_refused_without_being_built():
    with pytest.raises(galviz.InputError, match="seed has over 1,000,000 values"):
        galviz.Sweep(galviz.FiberPlanner(galviz.Survey()), {"seed": range(10**12)}).fit()
