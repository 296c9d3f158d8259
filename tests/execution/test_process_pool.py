import os
import signal
import subprocess
import threading
import time
from functools import partial

import psutil
import pytest

from galviz.core.progress import SetAlpha, Stage, State
from galviz.execution import process_pool as pools
from galviz.execution.process_pool import MAX_QUEUE_LENGTH, Job, ProcessPool, run_as_job
from tests.paths import ROOT
from tests.polling import wait_until


@pytest.fixture(scope="module")
def pool():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))  # so that a worker can import a job of this file
        pool = ProcessPool(1)
        yield pool
        pool.close()


def yield_until_long_stage():
    yield from (State(stage, 0.0) for stage in (Stage.TRAINING, Stage.TRAINING, Stage.EVALUATING))
    time.sleep(3600)


def test_a_long_stage_is_announced_before_it_ends(pool):
    (job := Job(pool, yield_until_long_stage)).play()
    wait_until(lambda: job.state and job.state.stage == Stage.EVALUATING, 30)
    job.stop()
    wait_until(lambda: job.done)
    assert (job.state.stage, job.error) == (Stage.EVALUATING, None)


def start_job(pool, function, *arguments):
    job = Job(pool, partial(run_as_job, function, *arguments))
    job.play()
    return job


def run_job(pool, function, *arguments):
    job = start_job(pool, function, *arguments)
    wait_until(lambda: job.done)
    return job


def kill_process(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")


def test_a_dead_worker_fails_its_job_and_the_next_job_runs(pool):
    pid = run_job(pool, os.getpid).state.run
    killed_job, waiting = start_job(pool, time.sleep, 3600), start_job(pool, abs, -3)
    wait_until(lambda: killed_job.state)
    kill_process(pid)
    wait_until(lambda: waiting.done)
    assert "process died" in str(killed_job.error) and waiting.state.run == 3


def test_a_worker_that_died_while_idle_fails_no_job(pool):
    pid = run_job(pool, os.getpid).state.run
    wait_until(lambda: pool._idle_workers)
    kill_process(pid)
    assert run_job(pool, abs, -3).error is None


def test_a_paused_job_ends_when_its_worker_dies(pool):
    pid = run_job(pool, os.getpid).state.run
    paused = Job(pool, partial(run_as_job, abs, -3))
    paused.step()
    wait_until(lambda: paused.state)
    kill_process(pid)
    wait_until(lambda: paused.done, 20)
    assert "process died" in str(paused.error)


@pytest.mark.parametrize("function", [threading.Lock, lambda: 1], ids=["result", "job"])
def test_an_unpicklable_job_or_result_is_reported_as_an_error(pool, function):
    assert "galviz failed" in str(run_job(pool, function).error)


def test_the_queue_is_fifo_bounded_and_cancelable(pool):
    first = start_job(pool, time.sleep, 3600)
    wait_until(lambda: first.state)
    queued = [start_job(pool, time.monotonic) for _ in range(MAX_QUEUE_LENGTH)]
    assert "Too many jobs" in str(start_job(pool, abs, 1).error)
    canceled_job = queued.pop(3)
    canceled_job.stop()
    wait_until(lambda: canceled_job.done)
    assert canceled_job.state is None and all(job.is_queued for job in queued)
    first.stop()
    wait_until(lambda: all(job.done for job in queued))
    times = [job.state.run for job in queued]
    assert times == sorted(times)


def test_a_paused_job_times_out_when_another_is_queued(pool, monkeypatch):
    monkeypatch.setattr(pools, "_PAUSE_TIMEOUT_SECONDS", 0.1)
    paused = Job(pool, partial(run_as_job, abs, -3))
    assert run_job(pool, abs, -4).state.run == 4
    assert "paused" in str(paused.error)


def wait_for_alpha():
    command = None
    while command != SetAlpha(2.5):
        command = yield State(Stage.RUNNING, 0.0)
    yield State(Stage.FINISHED, 1.0, run=command)


def test_a_running_job_receives_a_command(pool):
    job = Job(pool, wait_for_alpha)
    job.play()
    wait_until(lambda: job.state)
    job.set_command(SetAlpha(2.5))
    wait_until(lambda: job.done)
    assert job.state.run == SetAlpha(2.5)


def test_a_warm_up_that_kills_its_worker_is_disabled():
    pool = ProcessPool(1, warm_up=partial(run_as_job, os._exit, 1))
    pool.start_workers()
    try:
        wait_until(lambda: pool.warm_up is None)
        assert run_job(pool, abs, -3).state.run == 3
    finally:
        pool.close()


def yield_forever():
    while True:
        yield State(Stage.PREPARING, 0.0)


def test_a_job_does_not_wait_for_the_end_of_a_warm_up(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    pool = ProcessPool(1, warm_up=yield_forever)
    pool.start_workers()
    try:
        assert run_job(pool, abs, -3).state.run == 3
    finally:
        pool.close()


def test_a_failed_process_start_is_retried(monkeypatch):
    failures, start_process = [OSError("Too many open files")], subprocess.Popen

    def fail_once(*arguments, **options):
        if failures:
            raise failures.pop()
        return start_process(*arguments, **options)

    monkeypatch.setattr(subprocess, "Popen", fail_once)
    pool = ProcessPool(1)
    try:
        assert run_job(pool, abs, -3).state.run == 3
        assert not failures
    finally:
        pool.close()
