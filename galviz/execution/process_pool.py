"""A pool of warmed-up worker processes, whose jobs can be paused, stepped and stopped."""

import atexit
import logging
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from galviz.core.errors import InputError, to_input_error
from galviz.core.progress import Command, FinishEarly, Stage, State, Steps
from galviz.core.threads import get_core_count

MAX_QUEUE_LENGTH = 32
_TIME_SLICE_SECONDS = 0.05  # a worker's compute time between two replies
_STOP_TIMEOUT_SECONDS = 1.0  # for a stopped job's step, before its process is killed
_PAUSE_TIMEOUT_SECONDS = 60.0  # for which a paused job may block the queue
_RETRY_SECONDS = 1.0
_WORKER_DIED = InputError(
    "The job's process died, perhaps for lack of memory. Try a smaller input."
)


def run_as_job(function: Callable[..., object], *arguments: object) -> Steps:
    """Wrap one function call as a generator of states."""
    yield State(Stage.RUNNING, 0.0)
    yield State(Stage.FINISHED, 1.0, run=function(*arguments))


class _Worker:
    """The parent's end of one ``pool_worker`` process."""

    def __init__(self) -> None:
        # -P keeps the working directory, which may hold uploads, off the module path.
        command = [sys.executable, "-P", "-m", "galviz.execution.pool_worker"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def send_request(
        self, request: tuple[bytes, float, Command | None] | None
    ) -> State | InputError:
        assert self.process.stdin and self.process.stdout
        if not self.is_alive:
            return _WORKER_DIED
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            self.kill_process()
            with suppress(OSError):  # flushing the rest of the request fails
                self.process.stdin.close()
            return _WORKER_DIED

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def kill_process(self) -> None:
        self.process.kill()
        self.process.wait()


class ProcessPool:
    """Assigns each worker to one job at a time, first in, first out."""

    def __init__(self, size: int = 0, warm_up: Callable[[], Steps] | None = None) -> None:
        self.size = size or min(max(get_core_count(), 2), 4)
        self.warm_up = warm_up
        self.condition = threading.Condition()
        self.queue: deque[Job] = deque()
        self._workers: list[_Worker] = []
        self._idle_workers: list[_Worker] = []
        self.is_starting = self._closed = False
        atexit.register(self.close)

    def start_workers(self) -> None:
        """Start the missing workers in the background, one after another."""
        with self.condition:
            if (
                not self.is_starting
                and sum(worker.is_alive for worker in self._workers) < self.size
            ):
                self.is_starting = True
                threading.Thread(target=self._start_missing_workers, daemon=True).start()

    def _start_missing_workers(self) -> None:
        while True:
            with self.condition:
                self._workers = [w for w in self._workers if w.is_alive]
                if self._closed or len(self._workers) >= self.size:
                    self.is_starting = False
                    return
                try:
                    self._workers.append(worker := _Worker())
                except OSError:  # no memory or file descriptor is free at present
                    logging.getLogger("galviz").exception("A worker process failed to start")
                    self.condition.wait(_RETRY_SECONDS)
                    continue
            self._warm_up_worker(worker)
            with self.condition:
                self._idle_workers.append(worker)
                self.condition.notify_all()

    def _warm_up_worker(self, worker: _Worker) -> None:
        """Run ``warm_up`` in a worker until it ends or a job is queued."""
        start = pickle.dumps(self.warm_up)
        while self.warm_up and not self.queue:
            reply, start = worker.send_request((start, 0, None)), b""
            if reply is _WORKER_DIED:
                self.warm_up = None  # otherwise it would also kill every replacement
            if isinstance(reply, InputError) or reply.run is not None:
                return

    def acquire_worker(self, job: Job) -> _Worker | None:
        """Wait for a worker, or return None if the job is stopped first."""

        def can_acquire() -> bool:
            self._idle_workers = [worker for worker in self._idle_workers if worker.is_alive]
            self.start_workers()
            return job.stopped or (self.queue[0] is job and bool(self._idle_workers))

        with self.condition:
            self.condition.wait_for(can_acquire)
            self.queue.remove(job)
            self.condition.notify_all()
            return None if job.stopped else self._idle_workers.pop()

    def release_worker(self, worker: _Worker) -> None:
        with self.condition:
            self._idle_workers.append(worker)
            self.condition.notify_all()
        self.start_workers()

    def close(self) -> None:
        with self.condition:
            self._closed = True
        for worker in self._workers:
            worker.kill_process()


class Job:
    """Runs ``start()``, a generator of states, in a worker. Read ``state`` for the latest.

    A job begins paused. It is ``done`` once its state holds a run, or it has an ``error``.
    Before that, the job's thread passes the run to ``save``. If that fails, it has both.
    """

    def __init__(
        self,
        pool: ProcessPool,
        start: Callable[[], Steps],
        save: Callable[[Any], None] | None = None,
    ) -> None:
        self.state: State | None = None
        self.error: InputError | None = None
        self.playing = self.stopped = self.done = False
        self._pool, self._save, self._pending_steps = pool, save, 0
        self._command: Command | None = None
        self._worker: _Worker | None = None
        with pool.condition:
            if len(pool.queue) >= MAX_QUEUE_LENGTH:
                self.error, self.done = InputError("Too many jobs are queued. Retry later."), True
                return
            pool.queue.append(self)
        threading.Thread(target=self._run_in_worker, args=(start,), daemon=True).start()

    @property
    def is_queued(self) -> bool:
        return self in self._pool.queue

    @property
    def is_active(self) -> bool:
        return not self.done and (self.playing or self._pending_steps > 0)

    def play(self) -> None:
        self._update_and_notify(playing=True)

    def pause(self) -> None:
        self._update_and_notify(playing=False)

    def step(self) -> None:
        with self._pool.condition:
            self._update_and_notify(playing=False, _pending_steps=self._pending_steps + 1)

    def finish_early(self) -> None:
        """Ask a search to end with its best solution so far."""
        self._update_and_notify(playing=True, _command=FinishEarly())

    def set_command(self, command: Command | None) -> None:
        """Send ``command`` into the generator at every step from now on."""
        self._update_and_notify(_command=command)

    def stop(self) -> None:
        self._update_and_notify(stopped=True)
        timer = threading.Timer(_STOP_TIMEOUT_SECONDS, self._kill_worker)
        timer.daemon = True
        timer.start()

    def _update_and_notify(self, **values: object) -> None:
        with self._pool.condition:
            vars(self).update(values)
            self._pool.condition.notify_all()

    def _kill_worker(self) -> None:
        with self._pool.condition:
            if self._worker is not None:
                self._worker.kill_process()

    def _run_in_worker(self, start: Callable[[], Steps]) -> None:
        worker = self._worker = self._pool.acquire_worker(self)
        try:
            if worker is not None:
                self._exchange_messages(worker, pickle.dumps(start))
        except Exception as error:
            self.error = to_input_error(error)
        finally:
            self.done = True
            if worker is not None:
                worker.send_request(None)
                self._update_and_notify(_worker=None)
                self._pool.release_worker(worker)

    def _exchange_messages(self, worker: _Worker, start: bytes) -> None:
        while self._wait_until_resumed(worker):
            is_single_step = not self.playing
            reply = worker.send_request(
                (start, 0 if is_single_step or start else _TIME_SLICE_SECONDS, self._command)
            )
            start = b""
            if isinstance(reply, InputError):
                self.error = None if self.stopped else reply
                return
            with self._pool.condition:
                self.state = reply
                self._pending_steps = max(self._pending_steps - 1, 0) if is_single_step else 0
            if reply.run is not None:
                if self._save and not self.stopped:
                    self._save(reply.run)
                return

    def _wait_until_resumed(self, worker: _Worker) -> bool:
        pause_start = time.monotonic()
        with self._pool.condition:
            while not self._pool.condition.wait_for(
                lambda: self.is_active or self.stopped, timeout=1
            ):
                if not worker.is_alive:
                    self.error = _WORKER_DIED
                    return False
                if self._pool.queue and time.monotonic() - pause_start > _PAUSE_TIMEOUT_SECONDS:
                    self.error = InputError(
                        "This job was paused for over a minute while others were queued, so it was "
                        "stopped."
                    )
                    return False
        return not self.stopped
