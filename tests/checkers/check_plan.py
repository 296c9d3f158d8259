"""Check and score a class-level plan.

CLASSES has the columns class, exposures and count. PLAN has fiber, class and galaxies.
"""

import argparse

import numpy as np
import pandas as pd

from tests.checkers.inputs import require_rule


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("classes")
    parser.add_argument("plan")
    parser.add_argument("--fibers", type=int, default=2394)
    parser.add_argument("--exposures", type=int, default=42)
    parser.add_argument("--fields", type=int, default=1)
    options = parser.parse_args(arguments)

    classes = pd.read_csv(options.classes, dtype={"class": str}).set_index("class")
    plan = pd.read_csv(options.plan, dtype={"class": str})
    is_count = (plan.galaxies >= 0) & (plan.galaxies % 1 == 0)
    require_rule(is_count.all(), "galaxy counts are non-negative integers")
    is_in_range = plan.fiber.between(1, options.fibers)
    require_rule(is_in_range.all(), f"fibers are numbered 1 to {options.fibers}")
    require_rule(plan["class"].isin(classes.index).all(), "every class is in the class table")

    row_exposures = plan.galaxies * plan["class"].map(classes.exposures)
    fiber_exposures = row_exposures.groupby(plan.fiber).sum()
    require_rule((fiber_exposures <= options.exposures).all(), "no fiber exceeds its exposures")
    galaxy_counts = plan.groupby("class").galaxies.sum().reindex(classes.index, fill_value=0)
    class_sizes = np.ceil(classes["count"] / options.fields)
    require_rule((galaxy_counts <= class_sizes).all(), "no class exceeds its size")

    capacity = options.fibers * options.exposures
    demand = (classes["count"] * classes.exposures).sum() / options.fields
    completion = (galaxy_counts * options.fields / classes["count"]).clip(upper=1)
    return {
        "min_completion": float(completion.min()),
        "time_bound": float(min(1, capacity / demand)),
        "time_used": float(fiber_exposures.sum() / capacity),
    }
