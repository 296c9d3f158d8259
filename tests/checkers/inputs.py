"""Reading the checkers' input tables, and rejecting invalid results."""

import numpy as np
import pandas as pd

EXPOSURE_SECONDS = 900


class CheckError(AssertionError):
    """The result violates the rule that the message states."""


def require_rule(is_satisfied, rule):
    if not is_satisfied:
        raise CheckError(f"Violated rule: {rule}")


def read_trees(path):
    """Read ytree's CSV, whose second and third lines hold types and units."""
    return pd.read_csv(path, skiprows=[1, 2]).rename(columns={"#uid": "uid"})


def read_targets(path):
    """Read a plain table, the PFS uploader's CSV or an ETS .dat list, indexed by target id."""
    if path.endswith(".dat"):
        names = ["id", "ra", "dec", "exptime", "class"]
        targets = pd.read_csv(path, sep=r"\s+", names=names, usecols=range(5), dtype={"id": str})
    else:
        targets = pd.read_csv(path, dtype={"id": str, "ob_code": str})
        if "ob_code" not in targets:
            return targets.set_index("id")
        targets["id"], targets["class"] = targets.ob_code, targets.priority
    return targets.assign(exposures=np.ceil(targets.exptime / EXPOSURE_SECONDS)).set_index("id")
