"""The main loop of a pool's worker process, which advances one generator at a time."""

import os
import pickle
import signal
import time
from contextlib import suppress
from typing import Any

from galviz.core.errors import to_input_error
from galviz.core.progress import Command, Stage, State, Steps


def main() -> None:
    """Answer each pickled ``(start, seconds, command)`` with a State, or an InputError."""
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # keeps a library's output out of the reply stream
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)  # the server has priority; at 10, other programs would starve a job
    steps: Any = None
    stage = None
    while requests.peek(1):
        request = pickle.load(requests)
        try:
            if request is None:
                if steps is not None:
                    steps.close()
                steps, reply = None, None
            else:
                start, seconds, command = request
                steps = pickle.loads(start)() if start else steps
                reply = _advance_job(steps, seconds, None if start else command, stage)
                stage = reply.stage
            pickled_reply = pickle.dumps(reply)
        except Exception as error:
            pickled_reply = pickle.dumps(to_input_error(error))
        replies.write(pickled_reply)
        replies.flush()


def _advance_job(
    steps: Steps, seconds: float, command: Command | None, stage: Stage | None
) -> State:
    """Run for ``seconds``, but return at once from a new stage, whose steps may be long."""
    deadline = time.monotonic() + seconds
    state = steps.send(command)
    while state.run is None and state.stage is stage and time.monotonic() < deadline:
        state = steps.send(command)
    return state


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # the server has exited
        main()
