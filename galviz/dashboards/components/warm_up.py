"""The job that prepares a new worker. It is a separate module so that no worker imports Panel."""

from collections.abc import Iterator
from typing import Any

import galviz
from galviz.core.model import Model
from galviz.core.progress import Stage, State, Steps


def _create_small_models() -> Iterator[Model[Any]]:
    yield galviz.StellarMassModel(
        forest=galviz.synthetic_forest(1500), epochs=1, ensemble=1, folds=1
    )
    yield galviz.FiberPlanner(galviz.Survey(fibers=20), epochs=2)
    yield galviz.FiberScheduler(galviz.synthetic_targets(300, width=0.1, height=0.1), exposures=2)


def warm_up() -> Steps:
    """Fit each model on a small input, so that the first job waits for no import or compilation.

    Between steps, the pool may reassign the worker to a queued job.
    """
    for model in _create_small_models():
        yield State(Stage.PREPARING, 0.0)
        yield from (State(Stage.PREPARING, 0.0) for _ in model.steps())
    yield State(Stage.FINISHED, 1.0, run=True)
