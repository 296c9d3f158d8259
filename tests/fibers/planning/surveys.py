"""Small surveys for tests, and the constraints that a plan must satisfy."""

import numpy as np
from hypothesis import strategies as st

from galviz import Survey


def build_survey(exposures, count, fiber_exposures, fibers, fields=1, **columns):
    classes = {
        "class": list("abcdefgh"[: len(count)]),
        "exposures": exposures,
        "count": count,
        **columns,
    }
    return Survey(classes, fibers=fibers, exposures=fiber_exposures, fields=fields)


@st.composite
def generate_tiny_problems(draw):
    fiber_exposures, classes = draw(st.integers(2, 7)), draw(st.integers(1, 3))
    costs, counts = (
        draw(st.lists(st.integers(1, max_value), min_size=classes, max_size=classes))
        for max_value in (fiber_exposures, 9)
    )
    goal = [draw(st.sampled_from([1, 0.7])) for _ in costs]
    return build_survey(
        costs, counts, fiber_exposures, draw(st.integers(1, 3)), draw(st.integers(1, 2)), goal=goal
    ).build_problem()


def assert_feasible(problem, counts):
    assert (counts >= 0).all()
    assert (counts @ problem.class_exposures <= problem.exposures).all()
    assert (counts.sum(0) <= np.ceil(problem.class_sizes / problem.fields)).all()
