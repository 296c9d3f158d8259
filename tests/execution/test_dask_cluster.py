import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from distributed import Security, rpc

from galviz import InputError
from galviz.execution import dask_cluster
from galviz.execution.dask_cluster import connect_client


@pytest.fixture(scope="module")
def client():
    with connect_client(None, workers=1) as client:
        yield client


def request_identity(address, security):
    async def send_request():
        arguments = security.get_connection_args("client")
        async with rpc(address, connection_args=arguments, timeout=2) as scheduler:
            return (await scheduler.identity())["type"]

    with ThreadPoolExecutor(1) as thread:  # Playwright keeps a loop running in this one
        return thread.submit(asyncio.run, send_request()).result()


def test_a_local_cluster_rejects_clients_without_its_certificate(client):
    address = client.scheduler.address
    assert request_identity(address, client.security) == "Scheduler"
    for other_address, security in (
        (address, Security.temporary()),
        ("tcp" + address[3:], Security()),
    ):
        with pytest.raises(OSError):
            request_identity(other_address, security)


def test_a_broken_connection_does_not_affect_the_others(client):
    port = int(client.scheduler.address.rpartition(":")[2])
    context = client.security.get_connection_args("client")["ssl_context"]
    future = client.submit(abs, -3)
    assert future.result() == 3
    for _ in range(20):  # each leaves before the scheduler has ended its greeting
        context.wrap_socket(socket.create_connection(("127.0.0.1", port))).close()
    assert client.submit(int.__neg__, future).result() == -3


def test_workers_that_never_start_are_not_reported_as_out_of_memory(monkeypatch):
    monkeypatch.setattr(dask_cluster, "_START_TIMEOUT_SECONDS", 1e-6)
    with pytest.raises(InputError, match="No local worker started"):
        list(dask_cluster.map_trials(max, 1, {0: 2}, None, workers=1))


def test_local_processes_skip_the_dashboards_measurements(client):
    assert client.cluster.scheduler.periodic_callbacks["tick"].callback_time == 1000
    assert client.submit(dask.config.get, "distributed.admin.tick.interval").result() == "1s"
    assert dask.config.get("distributed.admin.tick.interval") != "1s"
