"""Scores of a predicted logarithm, with intervals from a bootstrap over whole forests."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from galviz.trees.data.topology import BoolArray, FloatArray, IntArray

_SCORE_NAMES = ("scatter", "bias", "pearson", "r2")
_RESAMPLE_COUNT = 500
type Scores = dict[str, Any]
"""A JSON-serializable record, as in ``run.metrics``."""


def score_properties(halos: xr.Dataset, network_shares: FloatArray) -> Scores:
    """Return the scores of stellar mass, with those of the others under ``properties``."""
    scores = {}
    for name, share in zip(halos["property"].values.tolist(), network_shares, strict=True):
        if (selection := halos.sel(property=name))["true"].notnull().any():
            scores[name] = score_halos(selection) | {"network_share": float(share)}
    return scores.pop("stellar_mass") | {"properties": scores}


def score_halos(halos: xr.Dataset) -> Scores:
    """Score the ``mean`` and the ``baselines`` of one property against its ``true`` value."""
    scored = halos.isel(halo=halos["true"].notnull().values)
    scored = scored.dropna("baseline", subset=["baselines"])
    true, mean, forest_id = (scored[name].values for name in ("true", "mean", "forest_id"))
    names = scored["baseline"].values.tolist()
    baselines = dict(zip(names, scored["baselines"].values, strict=True))
    scores = compute_scores(true, mean, forest_id, baselines)
    scores |= {"halos": len(true), "forests": len(np.unique(forest_id))}
    if "sigma" in halos:
        scores["within_1_sigma"] = float(np.mean(abs(true - mean) <= scored["sigma"].values))
    if "probability" in halos and halos["probability"].notnull().any():
        in_cuts = halos.isel(halo=halos["counted"].values)
        is_present = in_cuts["true"].notnull().values
        key = "stars" if halos["property"] == "stellar_mass" else "presence"
        scores[key] = _score_presence(is_present, in_cuts["probability"].values)
    return scores


def compute_scores(
    true: FloatArray,
    predicted: FloatArray,
    forest_id: IntArray,
    baselines: Mapping[str, FloatArray],
) -> Scores:
    """Compute the standard deviation and mean of true − predicted, ρ, R², and 95% intervals.

    A baseline's ``lead`` is the interval of its scatter minus that of ``predicted``. The
    comparison is paired: both are measured on the same resampled forests.
    """
    group = np.unique(forest_id, return_inverse=True)[1]
    y, forest_count = true - true.mean(), group.max() + 1
    sums = np.array(
        [
            [np.bincount(group, term) for term in (np.ones(len(y)), y, p, y * y, p * p, y * p)]
            for p in (values - true.mean() for values in (predicted, *baselines.values()))
        ]
    )  # (model, term, forest)
    rng = np.random.default_rng(0)
    resampled_sums = (
        sums @ np.bincount(rng.integers(forest_count, size=forest_count), minlength=forest_count)
        for _ in range(_RESAMPLE_COUNT if forest_count > 1 else 0)
    )
    samples = _compute_scores_from_sums(np.array([sums.sum(2), *resampled_sums]).T)
    model_scores, *baseline_scores = map(_summarize_samples, samples.swapaxes(0, 1))
    scatter = samples[0, :, 1:]  # (model, resample)
    for scores, difference in zip(baseline_scores, scatter[1:] - scatter[0], strict=True):
        scores["lead"] = _compute_interval(difference)
    return model_scores | {"baselines": dict(zip(baselines, baseline_scores, strict=True))}


def _compute_scores_from_sums(sums: FloatArray) -> FloatArray:
    """Map an array of shape (term, model, sample) to (score, model, sample)."""
    y, p, yy, pp, yp = sums[1:] / sums[0]
    square_error = yy - 2 * yp + pp
    # ρ and R² are undefined where a variance is only rounding error.
    true_variance, variance = (np.where(v > 1e-12, v, np.nan) for v in (yy - y * y, pp - p * p))
    scatter = np.sqrt(np.maximum(square_error - (y - p) ** 2, 0))
    pearson = (yp - y * p) / np.sqrt(true_variance * variance)
    return np.array([scatter, y - p, pearson, 1 - square_error / true_variance])


def _summarize_samples(samples: FloatArray) -> Scores:
    """Summarize an array of shape (score, sample), in which sample 0 is the original data."""
    rows = dict(zip(_SCORE_NAMES, samples, strict=True))
    intervals = {
        name: bounds for name, row in rows.items() if (bounds := _compute_interval(row[1:]))
    }
    scores = {name: float(row[0]) if np.isfinite(row[0]) else None for name, row in rows.items()}
    return {**scores, "intervals": intervals}


def _compute_interval(values: FloatArray) -> list[float] | None:
    finite = values[np.isfinite(values)]
    return np.percentile(finite, [2.5, 97.5]).tolist() if len(finite) else None


def _score_presence(is_present: BoolArray, probability: FloatArray) -> dict[str, float]:
    """Compute the Brier scores of ``probability`` and of a constant, and the ROC AUC."""
    scores = {
        "brier": float(np.mean((probability - is_present) ** 2)),
        "brier_of_constant": float(np.var(is_present)),
    }
    if 0 < is_present.mean() < 1:
        from sklearn.metrics import roc_auc_score

        scores["auc"] = float(roc_auc_score(is_present, probability))
    return scores
