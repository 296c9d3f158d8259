import os

import numpy as np
import pytest
from distributed import Client, LocalCluster

import galviz
from tests.polling import wait_until


def build_sweep(address, fibers=(10, 20, 30)):
    survey = galviz.Survey({"class": ["a"], "exposures": [2], "count": [1000]}, exposures=4)
    model = galviz.FiberPlanner(survey, method="exact")
    return galviz.Sweep(model, {"fibers": list(fibers)}, scheduler=address)


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster:
        yield cluster


def test_a_sweep_leaves_the_users_cluster_as_it_found_it(cluster):
    with Client(cluster, set_as_default=False) as client:
        before = client.run(lambda: os.environ.get("GALVIZ_THREADS"))
        data = build_sweep(cluster.scheduler_address).fit()
        np.testing.assert_allclose(data["score"], [0.02, 0.04, 0.06])
        assert client.run(lambda: os.environ.get("GALVIZ_THREADS")) == before
        wait_until(lambda: not cluster.scheduler.tasks)
        assert client.submit(abs, -3).result() == 3


def test_a_sweep_reports_missing_workers_and_a_lost_scheduler():
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        steps = build_sweep(cluster.scheduler_address).steps()
        assert "Waiting for a worker" in [next(steps).caption for _ in range(5)]
    with pytest.raises(galviz.InputError, match=r"Dask scheduler.* was lost"):
        list(steps)


def test_an_invalid_address_is_rejected():
    with pytest.raises(galviz.InputError, match="No Dask scheduler answers"):
        build_sweep("tcp://127.0.0.1:port").fit()
