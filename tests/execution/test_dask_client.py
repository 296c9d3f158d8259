"""A job runs on the cluster that was configured for it."""

import pickle

import dask
import numpy as np
import pytest
from distributed import Client

import galviz
from galviz.execution.dask_cluster import connect_client

ADDRESS = "tcp://127.0.0.1:8786"  # never connected to


@pytest.fixture
def client():
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(scheduler=None),  # a Client that is closed twice leaves this key set
        Client(n_workers=1, threads_per_worker=1, processes=False, **options) as client,
    ):
        yield client


@pytest.mark.parametrize("model_name", ["FiberScheduler", "ProgramPlanner"])
def test_copies_keep_workers_and_scheduler_but_trials_do_not(model_name):
    model = getattr(galviz, model_name)(workers=3, scheduler=ADDRESS)
    for copy in (model.copy(), pickle.loads(pickle.dumps(model))):
        assert (copy.workers, copy.scheduler) == (3, ADDRESS)
    model.configure_trial({"seed": 1})
    assert model.scheduler == ""


def test_lab_job_receives_the_configured_scheduler(tmp_path):
    targets = galviz.synthetic_targets(50)
    lab = galviz.ScheduleLab(galviz.FiberScheduler(targets), workspace=tmp_path, scheduler=ADDRESS)
    start_job, _ = lab.state._prepare_job()
    assert pickle.loads(pickle.dumps(start_job)).__self__.scheduler == ADDRESS


def test_sweep_uses_a_client_saves_and_leaves_it_open(client, tmp_path):
    survey = galviz.Survey({"class": ["a"], "exposures": [2], "count": [1000]}, exposures=4)
    model = galviz.FiberPlanner(survey, method="exact")
    sweep = galviz.Sweep(model, {"fibers": [10, 20]}, scheduler=client, path=tmp_path / "s.nc")
    sweep.fit()
    np.testing.assert_allclose(galviz.open_sweep(tmp_path / "s.nc")["score"], [0.02, 0.04])
    assert client.submit(abs, -3).result() == 3
    client.close()
    with pytest.raises(galviz.InputError, match="Client given as scheduler is closed"):
        galviz.Sweep(model, {"fibers": [10]}, scheduler=client).fit()


def test_scheduler_holds_a_client_and_pickles_its_address(client):
    model = galviz.FiberScheduler(scheduler=client)
    with connect_client(model.copy().scheduler, 0) as used:
        assert used is client
    assert pickle.loads(pickle.dumps(model)).scheduler == client.cluster.scheduler_address
