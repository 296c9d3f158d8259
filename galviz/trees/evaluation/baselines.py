"""Baseline models, fitted on the same split as the network."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from galviz.trees.data.topology import BoolArray, FloatArray
from galviz.trees.features.history import LOG_PEAK_MASS_COLUMN
from galviz.trees.nn.trend import Trend

_MAX_TRAIN_ROWS = 200_000
_TIME_BIN_WIDTH = 0.1  # in ln a


def predict_baselines(
    features: NDArray[np.float32], train_targets: FloatArray, is_test: BoolArray
) -> dict[str, FloatArray]:
    """Fit each baseline where ``train_targets`` is not NaN, and predict the rows ``is_test``.

    ``features`` is (halo, feature), and begins with log mass and redshift.
    """
    rows = np.flatnonzero(~np.isnan(train_targets))
    rows = rows[:: math.ceil(len(rows) / _MAX_TRAIN_ROWS)]
    x_train, y_train, x_test = features[rows], train_targets[rows], features[is_test]
    ones = np.ones(len(rows))
    coefficients = np.linalg.lstsq(np.column_stack([ones, x_train[:, :2]]), y_train)[0]
    trend = Trend(1)
    trend.fit(x_train, y_train[None], ones)
    regressor = HistGradientBoostingRegressor(
        max_iter=150, max_bins=127, early_stopping=False, random_state=0
    )
    with threadpool_limits(1, "openmp"):  # OpenMP threads stall when another job uses the cores
        boosted_predictions = regressor.fit(x_train, y_train).predict(x_test)
    return {
        "constant": np.full(len(x_test), y_train.mean()),
        "linear": coefficients[0] + x_test[:, :2] @ coefficients[1:],
        "trend": trend(torch.tensor(x_test[:, :2]))[0].numpy(),
        "abundance_matching": _match_abundances(x_train, y_train, x_test),
        "boosted_trees": boosted_predictions,
    }


def _match_abundances(
    x_train: NDArray[np.float32], y_train: FloatArray, x_test: NDArray[np.float32]
) -> FloatArray:
    """Return the target of the same rank as each peak mass, in the nearest training time bin."""
    train_bins, test_bins = (
        np.rint(np.log1p(x[:, 1]) / _TIME_BIN_WIDTH) for x in (x_train, x_test)
    )
    occupied_bins, predictions = np.unique(train_bins), np.empty(len(x_test))
    for time_bin in np.unique(test_bins):
        in_train_bin = train_bins == occupied_bins[abs(occupied_bins - time_bin).argmin()]
        predictions[test_bins == time_bin] = np.interp(
            x_test[test_bins == time_bin, LOG_PEAK_MASS_COLUMN],
            np.sort(x_train[in_train_bin, LOG_PEAK_MASS_COLUMN]),
            np.sort(y_train[in_train_bin]),
        )
    return predictions
