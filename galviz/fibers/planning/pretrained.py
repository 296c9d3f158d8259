"""The shipped fiber network. ``scripts/train_fiber_network.py`` trains it."""

from functools import cache

import numpy as np

from galviz.fibers.planning.nn.weights import FiberWeights
from galviz.fibers.planning.problem import FloatArray, IntArray, PlanningProblem
from galviz.pretrained import FIBER_WEIGHTS_PATH


@cache
def load_shipped_weights() -> FiberWeights:
    with np.load(FIBER_WEIGHTS_PATH, allow_pickle=False) as stored:
        return dict(stored)


def plan_reachable_counts(
    reach: FloatArray, class_exposures: IntArray, exposures: int, seed: int
) -> IntArray:
    """Plan the galaxies of each (fiber, class) with the shipped network, subject to ``reach``.

    ``reach`` (fiber, class) counts the galaxies that a fiber can reach; one that n fibers share
    counts 1/n for each. ``class_exposures`` is the exposures that a galaxy of each class requires.
    """
    from galviz.fibers.planning.nn.fiber_network import FiberNetwork
    from galviz.fibers.planning.nn.rounds import compute_best_times

    sizes = np.maximum(reach.sum(0).round(), 1).astype(np.int64)
    names, goals = tuple(map(str, range(len(sizes)))), np.ones(len(sizes))
    problem = PlanningProblem(names, class_exposures, sizes, goals, len(reach), exposures, fields=1)
    max_counts = np.ceil(reach - 1e-9).astype(np.int64)
    times = compute_best_times(FiberNetwork(load_shipped_weights()), problem, 0, seed, max_counts)
    return (times // class_exposures).astype(np.int64)
