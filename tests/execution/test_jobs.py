import time
from functools import partial

import pytest

import galviz
from galviz.execution.process_pool import Job, ProcessPool, run_as_job
from tests.polling import wait_until


@pytest.fixture(scope="module")
def pool():
    pool = ProcessPool(1)
    yield pool
    pool.close()


def test_a_stepped_then_played_job_gives_what_fit_gives(pool, forest, tree_run):
    job = Job(pool, galviz.StellarMassModel(forest=forest, **tree_run.settings).steps)
    job.step()
    job.step()
    wait_until(lambda: not job.is_active)
    assert job.state.caption == "Epoch 2"
    job.play()
    wait_until(lambda: job.done)
    assert job.state.run.metrics["scatter"] == tree_run.metrics["scatter"]


def test_jobs_queue_and_one_that_never_yields_can_be_stopped(pool):
    blocked, queued = (
        Job(pool, partial(run_as_job, time.sleep, 3600)),
        Job(pool, partial(run_as_job, abs, -3)),
    )
    blocked.play()
    queued.play()
    wait_until(lambda: blocked.state)
    assert queued.is_queued
    blocked.stop()
    wait_until(lambda: queued.done)
    assert (blocked.done, blocked.error, queued.state.run) == (True, None, 3)


def test_an_input_error_comes_back_as_its_message(pool):
    job = Job(pool, partial(run_as_job, galviz.open_forest, "absent.csv"))
    job.play()
    wait_until(lambda: job.done)
    assert str(job.error) == "absent.csv does not exist."


def test_a_result_is_saved_before_the_job_is_done_and_outlives_a_failure_to_save(pool):
    save_calls = []

    def save(result):
        save_calls.append((result, job.done))
        raise galviz.InputError("The disk is full.")

    job = Job(pool, partial(run_as_job, abs, -3), save)
    job.play()
    wait_until(lambda: job.done)
    assert (save_calls, job.state.run, str(job.error)) == ([(3, False)], 3, "The disk is full.")
