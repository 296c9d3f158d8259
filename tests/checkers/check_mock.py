"""Compare a mock galaxy catalog with the simulation that it imitates.

TREES is in ytree's CSV. MOCK has uid and stellar_mass (M☉, 0 for none) for every halo, from a model
that was not trained on that halo's forest. A step is the change in log10 stellar mass from a halo's
most massive progenitor to the halo, where both have stars. The scores are:

mass_function   the largest difference, in dex, between the two cumulative galaxy counts, over the
                stellar masses that at least 200 true galaxies exceed
scatter_ratio   mock over true scatter of log stellar mass, in bins of halo mass and redshift
step_ratio      mock over true standard deviation of the steps
steps_down      the fraction of steps below -0.1 dex: mock, then true
tell_apart      held-out AUC of boosted trees that classify galaxies as mock or true; 0.5 is ideal
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict

from tests.checkers.inputs import read_trees, require_rule


def build_features(halos, stellar_mass):
    """Return one row for each halo that has stars."""
    log_stellar_mass = np.log10(stellar_mass.where(stellar_mass > 0))
    log_mass = np.log10(halos.mass.clip(lower=1))
    progenitors = halos.mass.groupby(halos.desc_uid).idxmax().drop(-1, errors="ignore")

    def subtract_progenitor(values):
        previous = pd.Series(values[progenitors].to_numpy(), progenitors.index)
        return values - previous.reindex(halos.index)

    columns = {
        "log_mass": log_mass,
        "growth": subtract_progenitor(log_mass),
        "redshift": halos.redshift,
        "log_stellar_mass": log_stellar_mass,
        "step": subtract_progenitor(log_stellar_mass),
    }
    return pd.DataFrame(columns).round(3)[log_stellar_mass.notna()]


def compute_binned_scatter(galaxies):
    bins = [(galaxies.log_mass * 4).round(), (np.log1p(galaxies.redshift) * 5).round()]
    bin_means = galaxies.log_stellar_mass.groupby(bins).transform("mean")
    return float((galaxies.log_stellar_mass - bin_means).std())


def compare_mass_functions(mock_masses, true_masses):
    thresholds = np.linspace(true_masses.min(), true_masses.nlargest(200).min(), 60)
    mock_counts, true_counts = (
        np.maximum((masses.to_numpy() >= thresholds[:, None]).sum(1), 1)
        for masses in (mock_masses, true_masses)
    )
    return abs(np.log10(mock_counts / true_counts)).max()


def compute_classifier_auc(mock, true, forest_ids):
    galaxies = pd.concat([true, mock])
    is_mock = np.repeat([0, 1], [len(true), len(mock)])
    probabilities = cross_val_predict(
        HistGradientBoostingClassifier(max_iter=100, early_stopping=False, random_state=0),
        galaxies,
        is_mock,
        groups=forest_ids[galaxies.index],
        cv=GroupKFold(3),
        method="predict_proba",
    )
    return roc_auc_score(is_mock, probabilities[:, 1])


def main(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees")
    parser.add_argument("mock")
    options = parser.parse_args(arguments)

    halos = read_trees(options.trees).set_index("uid")
    mock_masses = pd.read_csv(options.mock).set_index("uid").stellar_mass.reindex(halos.index)
    require_rule(mock_masses.notna().all(), "every halo has a stellar mass")
    true, mock = build_features(halos, halos.stellar_mass), build_features(halos, mock_masses)
    scores = {
        "mass_function": compare_mass_functions(mock.log_stellar_mass, true.log_stellar_mass),
        "scatter_ratio": compute_binned_scatter(mock) / compute_binned_scatter(true),
        "step_ratio": mock.step.std() / true.step.std(),
        "steps_down": [(galaxies.step.dropna() < -0.1).mean() for galaxies in (mock, true)],
        "tell_apart": compute_classifier_auc(mock, true, halos.forest_id),
    }
    return {name: np.round(value, 4).tolist() for name, value in scores.items()}
