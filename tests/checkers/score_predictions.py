"""Score predicted stellar masses against a tree table in ytree's CSV.

PREDICTIONS has the columns uid and log_stellar_mass, and optionally log_stellar_mass_sigma. Every
halo that has stars and is strictly inside the cuts must have a prediction.
"""

import argparse

import numpy as np
import pandas as pd

from tests.checkers.inputs import read_trees, require_rule


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees")
    parser.add_argument("predictions")
    parser.add_argument("--min-halo-mass", type=float, default=0)
    parser.add_argument("--max-stellar-mass", type=float, default=np.inf)
    options = parser.parse_args(arguments)

    halos = read_trees(options.trees)
    halos = halos[halos.mass > options.min_halo_mass]
    halos = halos[halos.stellar_mass.between(0, options.max_stellar_mass, "neither")]
    predictions = pd.read_csv(options.predictions).set_index("uid").reindex(halos.uid)
    expected = np.log10(halos.stellar_mass.to_numpy())
    predicted = predictions.log_stellar_mass.to_numpy()
    require_rule(np.isfinite(predicted).all(), "every halo has a prediction")

    residuals = expected - predicted
    scores = {
        "halos": len(expected),
        "scatter": residuals.std(),
        "bias": residuals.mean(),
        "pearson": np.corrcoef(expected, predicted)[0, 1],
        "r2": 1 - (residuals**2).mean() / expected.var(),
    }
    if "log_stellar_mass_sigma" in predictions:
        sigmas = predictions.log_stellar_mass_sigma.to_numpy()
        scores["within_1_sigma"] = (abs(residuals) <= sigmas).mean()
    return {name: round(float(value), 4) for name, value in scores.items()}
