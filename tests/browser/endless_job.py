"""The galviz command with one more lab, whose job holds a file lock until it is stopped."""

import fcntl
import os
from pathlib import Path

from galviz.core.progress import Stage, State


def hold_lock():
    with Path(os.environ["JOB_LOCK_PATH"]).open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        while True:
            yield State(Stage.RUNNING, 0.0)


if __name__ == "__main__":  # a worker imports this module too, and needs none of the following
    from galviz.cli import main
    from galviz.dashboards import layout
    from galviz.dashboards.components import task
    from galviz.dashboards.registry import LAB_TYPES
    from galviz.execution.process_pool import ProcessPool
    from tests import dice
    from tests.browser import endless_job

    # A worker unpickles the function by its module's name, which must not be __main__.
    dice.DiceModel.steps = staticmethod(endless_job.hold_lock)
    LAB_TYPES["dice"] = dice.DiceLab
    task.PROCESS_POOL = layout.PROCESS_POOL = ProcessPool()  # no warm-up, which takes CPU time
    main()
