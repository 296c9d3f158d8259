"""Connecting to Dask, and mapping a function over its workers."""

import logging
import os
import pickle
import threading
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
from distributed import Client, Future, KilledWorker, Scheduler, SpecCluster
from distributed.deploy.subprocess import SubprocessWorker
from distributed.protocol.pickle import dumps

from galviz.core.errors import InputError
from galviz.execution.dask_tls import (
    MONITORING_CONFIG,
    IsolatedSecurity,
    TlsNanny,
    create_tls_files,
)

_POLL_SECONDS = 0.2
_START_TIMEOUT_SECONDS = 120  # a busy machine or a network file system imports slowly


class WorkerLostError(InputError):
    """A worker process died while it ran the task."""


class _LocalCluster(SpecCluster):
    """A cluster that galviz started, and whose processes it therefore monitors."""

    has_started_worker = False


@contextmanager
def connect_client(scheduler: str | Client | None, workers: int) -> Iterator[Client]:
    """Connect to the user's scheduler, or else start local workers for this context.

    A ``Client`` is used as it is, with its own security settings, and stays open.
    """
    if isinstance(scheduler, Client):
        if scheduler.status != "running":
            raise InputError(f"The Dask Client given as scheduler is {scheduler.status}.")
        yield scheduler
        return
    with ExitStack() as stack:
        cluster = None
        if not scheduler:
            keys = stack.enter_context(create_tls_files())
            cluster = stack.enter_context(_start_local_cluster(workers, keys))
        try:
            client = Client(scheduler or cluster, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {scheduler}. Check `scheduler`.",
                parameters=["scheduler"],
            ) from error
        yield stack.enter_context(client)


def map_tasks[Result](
    client: Client, function: Callable[..., Result], tasks: Mapping[int, tuple[object, ...]]
) -> Iterator[dict[int, Result | Exception]]:
    """Submit ``function(*arguments)`` for each task, and poll until all have ended.

    Each poll yields the new results or exceptions by task index, so a caller can report progress.
    """
    label = uuid.uuid4().hex
    futures = {
        index: client.submit(function, *arguments, key=(f"task-{label}", index))
        for index, arguments in tasks.items()
    }
    has_outcome = threading.Event()
    for future in futures.values():
        future.add_done_callback(lambda _: has_outcome.set())
    while futures:
        has_outcome.wait(_POLL_SECONDS)
        has_outcome.clear()
        _check_workers(client.cluster)
        outcomes: dict[int, Result | Exception] = {}
        for index in [index for index, future in futures.items() if future.done()]:
            with suppress(TimeoutError):  # its worker has died since, so Dask runs it again
                outcomes[index] = _get_outcome(futures[index])
                del futures[index]
        yield outcomes


def map_trials[Result](
    function: Callable[[Any, Any], Result],
    shared: object,
    trials: Mapping[int, object],
    scheduler: str | Client | None,
    workers: int,
) -> Generator[dict[int, Result | Exception] | None]:
    """Call ``function(shared, trial)`` for each trial, isolating any that kills its worker.

    Yields as ``map_tasks`` does, or None while the user's scheduler has no worker.
    """
    with connect_client(scheduler, workers) as client:
        shared_future, batches = None, [list(trials)]
        for batch in batches:
            if shared_future is None or shared_future.status == "error":
                # Unlike scattered data, a task is recomputed if the workers that hold it die.
                with warnings.catch_warnings(action="ignore"):  # about a large graph, sent once
                    shared_future = client.submit(pickle.loads, dumps(shared), pure=False)
            tasks = {index: (shared_future, trials[index]) for index in batch}
            for outcomes in map_tasks(client, function, tasks):
                # Dask blames every trial that a dead worker held, so each is retried alone.
                for index, outcome in list(outcomes.items()):
                    if isinstance(outcome, WorkerLostError) and len(batch) > 1:
                        batches.append([index])
                        del outcomes[index]
                is_local = isinstance(client.cluster, _LocalCluster)
                is_active = outcomes or is_local or client.scheduler_info().get("workers")
                yield outcomes if is_active else None


def _start_local_cluster(workers: int, keys: dict[str, Any]) -> SpecCluster:
    """Unlike LocalCluster, start workers as commands, so that a script needs no main guard."""
    loopback_options: dict[str, Any] = {
        "host": "127.0.0.1",
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
        "protocol": "tls",
    }
    options = {
        **loopback_options,
        "keys": keys,
        "nthreads": 1,
        "memory_limit": 0,
        "death_timeout": _START_TIMEOUT_SECONDS,
        "silence_logs": logging.CRITICAL,
        "env": {"GALVIZ_THREADS": "1"},  # the other cores run other workers
    }
    command = {"worker_class": "galviz.execution.dask_tls.TlsNanny", "worker_kwargs": options}
    worker = {"cls": SubprocessWorker, "options": command}
    if os.name == "nt":  # where Dask cannot start a command
        worker = {"cls": TlsNanny, "options": options}
    security = IsolatedSecurity(**keys)
    scheduler = {**loopback_options, "security": security, "port": 0, "allowed_failures": 1}
    with dask.config.set(MONITORING_CONFIG):
        return _LocalCluster(
            workers=dict.fromkeys(range(workers), worker),
            scheduler={"cls": Scheduler, "options": scheduler},
            security=security,
            silence_logs=logging.CRITICAL,
        )


def _check_workers(cluster: object) -> None:
    """Raise if every local nanny has exited. Dask replaces a dead worker, but not its nanny."""
    if not isinstance(cluster, _LocalCluster):
        return
    cluster.has_started_worker |= bool(cluster.scheduler and cluster.scheduler.workers)
    workers = cluster.workers.values()
    if workers and all(
        getattr(worker.process, "returncode", None) is not None for worker in workers
    ):
        if not cluster.has_started_worker:
            raise InputError(
                f"No local worker started within {_START_TIMEOUT_SECONDS} s. The machine may be "
                "busy. Retry, or use fewer `workers`.",
                parameters=["workers"],
            )
        raise InputError(
            "All workers have died, perhaps for lack of memory. Retry with fewer `workers`.",
            parameters=["workers"],
        )


def _get_outcome[Result](future: Future[Result]) -> Result | Exception:
    if future.status == "cancelled":
        raise InputError(
            "The connection to the Dask scheduler, or to a worker that held the input, was lost. "
            "Start the job again; a saved sweep or a catalog resumes."
        )
    try:
        return future.result(timeout=5)
    except KilledWorker:
        return WorkerLostError("This task killed its worker, perhaps for lack of memory.")
    except Exception as error:
        if isinstance(error, TimeoutError) and future.status != "error":
            raise
        return error
