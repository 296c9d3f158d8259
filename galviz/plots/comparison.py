"""Plots that compare runs, or the trials of a sweep."""

from collections.abc import Mapping
from typing import Any

import holoviews as hv
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from galviz.plots import theme

_MAX_LEVELS = 8  # distinct values of one setting that are labeled


def plot_run_curves(curves: Mapping[str, xr.DataArray]) -> hv.Overlay:
    """Plot the comparison curve of each run, by the run's name."""
    colors = theme.get_class_colors(len(curves))
    layers = [
        theme.draw_line(curve[curve.dims[0]], curve, theme.escape_math(name), color)
        for (name, curve), color in zip(curves.items(), colors, strict=False)
    ]
    first = next(iter(curves.values()))
    return theme.build_chart(
        layers, "Selected runs", _format_label(first.dims[0]), first.attrs["label"]
    )


def plot_heat_map(sweep: xr.Dataset) -> hv.Overlay:
    """Plot the mean objective against the first two settings that vary."""
    trials, objective = sweep.to_dataframe(), sweep.attrs["objective"]
    x_name, y_name = [*str(sweep.attrs["varied"]).split(","), ""][:2]
    x_codes, x_labels = _encode_levels(trials[x_name])
    y_codes, y_labels = _encode_levels(trials[y_name] if y_name else pd.Series("", trials.index))
    means = trials[objective].groupby([x_codes, y_codes]).mean().dropna()
    x, y = (means.index.get_level_values(level).to_numpy() for level in (0, 1))
    label = objective.replace("_", " ")
    cells = theme.draw_rectangles(
        x - 0.48, y - 0.48, x + 0.48, y + 0.48,
        hover={label: means}, colorbar=True, clabel=label, **_build_score_style(means),
    )  # fmt: skip
    ticks = theme.build_category_ticks("x", x_labels) | theme.build_category_ticks("y", y_labels)
    return theme.build_chart(
        [cells], f"Mean {label}", _format_label(x_name), _format_label(y_name), **ticks
    )


def plot_parallel_coordinates(sweep: xr.Dataset) -> hv.Overlay:
    """Plot each finished trial as a line through its settings and its objective."""
    objective = sweep.attrs["objective"]
    names = [*sweep.attrs["varied"].split(","), objective]
    trials = sweep.to_dataframe()[names]
    ranks = trials.rank(method="dense")
    heights = ((ranks - 1) / (ranks.max() - 1).clip(lower=1)).to_numpy()  # (trial, axis)
    is_finished = trials[objective].notna().to_numpy()
    trial, axis = np.nonzero(np.repeat(is_finished[:, None], len(names) - 1, axis=1))
    endpoints = (axis, heights[trial, axis], axis + 1, heights[trial, axis + 1])
    x0, y0, x1, y1 = (values[trial == sweep.attrs["best_trial"]] for values in endpoints)
    hover = {name: trials[name].to_numpy()[trial] for name in names}
    layers = [
        theme.draw_segments(np.arange(len(names)), 0, np.arange(len(names)), 1),
        theme.draw_segments(x0, y0, x1, y1, "best trial", theme.ORANGE, line_width=7, alpha=0.5),
        theme.draw_segments(
            *endpoints, line_width=2, hover=hover, **_build_score_style(hover[objective])
        ),
        _draw_level_labels(trials, heights),
    ]
    ticks = theme.build_category_ticks("x", [_format_label(name) for name in names])
    title = "Settings and score by trial"
    return theme.build_chart(layers, title, "", "", ylim=(-0.05, 1.15), yaxis=None, **ticks)


def _draw_level_labels(trials: pd.DataFrame, heights: NDArray[np.float64]) -> hv.Element:
    """Label up to ``_MAX_LEVELS`` values on the axis of each column."""
    labels = []
    for axis, (_, values) in enumerate(trials.items()):
        levels = values.set_axis(heights[:, axis]).dropna().drop_duplicates().sort_index()
        for height, value in levels.iloc[:: len(levels) // _MAX_LEVELS + 1].items():
            labels.append((axis, height + 0.025, _format_level(value)))
    return theme.draw_labels(*zip(*labels, strict=True))


def _encode_levels(values: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Return each value's level index and the level labels, with quantile bins for many values."""
    if values.nunique() > _MAX_LEVELS and values.dtype.kind in "fi" and np.isfinite(values).all():
        bins = pd.qcut(values, _MAX_LEVELS, labels=False, duplicates="drop")
        values = values.groupby(bins).transform("median")
    codes, levels = pd.factorize(values, sort=True)
    return codes, [_format_level(level) for level in levels]


def _format_label(name: object) -> str:
    return str(name).replace("_", " ").capitalize()


def _format_level(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _build_score_style(scores: Any) -> dict[str, Any]:
    limits = (float(np.min(scores)), float(np.max(scores)) + 1e-9) if len(scores) else (0.0, 1.0)
    return {"value": scores, "cmap": theme.SEQUENTIAL_PALETTE, "clim": limits}
