"""Plots of the training, the errors and the predictions of a tree run."""

from collections.abc import Callable
from functools import cache, partial

import holoviews as hv
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from galviz.plots import trees
from galviz.plots.theme import (
    BLUE,
    GRAY,
    GREEN,
    ORANGE,
    TEXT_COLOR,
    PlotFactories,
    build_category_ticks,
    build_chart,
    compute_axis_limits,
    draw_band,
    draw_line,
    draw_points,
    draw_rectangles,
    draw_segments,
)
from galviz.trees.data.topology import FloatArray
from galviz.trees.evaluation import diagnostics
from galviz.trees.properties import STELLAR_MASS, Property, compute_log10
from galviz.trees.run import TreeRun

MAX_POINTS = 3000
SNAPSHOT_PLOTS = ("Stellar mass function", "Stellar-to-halo relation")
"""These plots take a ``redshift``, which defaults to the snapshot with the most galaxies."""
RESIDUAL_PLOTS = {"Residuals against mass": "log_mass", "Residuals against redshift": "redshift"}
"""The x column of each plot of residuals."""
_COLUMN_TITLES = {"log_mass": "halo mass", "redshift": "redshift"}
_SOURCE_STYLES = {
    "true": ("True", ORANGE),
    "predicted": ("Predicted mean", BLUE),
    "drawn": ("Mock", GREEN),
}
_GROUP_LABELS = {"surroundings": "neighbors", "time spent massive": "time-integrated mass"}
"""The feature groups whose stored names are not their labels."""
_MAX_BARS = 8
type Statistic = Callable[[pd.DataFrame], xr.Dataset]


def subsample_rows(halos: pd.DataFrame) -> pd.DataFrame:
    """Return at most ``MAX_POINTS`` evenly spaced rows."""
    return halos.iloc[:: len(halos) // MAX_POINTS + 1]


def plot_losses(
    losses: ArrayLike, split_name: str, quantity: Property, *reference_layers: hv.Element
) -> hv.Overlay:
    """Plot mean squared errors of shape (epoch, 2): in training, and on ``split_name``."""
    train_error, monitored_error = np.sqrt(np.reshape(losses, (-1, 2))).T
    epochs = np.arange(1, len(train_error) + 1)
    layers = [
        draw_line(epochs, train_error, "Training", GRAY),
        *reference_layers,
        draw_line(epochs, monitored_error, split_name.capitalize()),
        draw_points(epochs[-1:], monitored_error[-1:], size=7),
    ]
    title, label = f"Loss on {quantity.label.lower()}", "Root-mean-square error (dex)"
    x_limits = 0, max(10, *(len(layer) + 1 for layer in layers))
    return build_chart(layers, title, "Epoch", label, xlim=x_limits, integer_axes="x")


def plot_run_losses(run: TreeRun, quantity: Property, *reference_layers: hv.Element) -> hv.Overlay:
    """Plot the losses of the last fold."""
    split_name = "validation" if run.settings["validation"] else "held-out"
    return plot_losses(_get_losses(run, quantity.name), split_name, quantity, *reference_layers)


def get_validation_curve(run: TreeRun, name: str) -> xr.DataArray | None:
    """Return the last fold's validation error by epoch, or None if ``run`` lacks the property."""
    if name not in run.input_record.properties:
        return None
    errors = np.sqrt(_get_losses(run, name)[:, 1])
    return xr.DataArray(errors, {"epoch": np.arange(1, len(errors) + 1)})


def _get_losses(run: TreeRun, name: str) -> FloatArray:
    history = run.part("history").isel(fold=-1, property=run.input_record.get_property_index(name))
    losses = np.column_stack([history["train_loss"], history["watch_loss"]])
    return losses[np.isfinite(losses[:, 0])]


def plot_predicted_against_true(
    true: ArrayLike, predicted: ArrayLike, title: str, quantity: Property
) -> hv.Overlay:
    """Plot predictions against true values, with the identity line."""
    axis_limits = compute_axis_limits(true)
    layers = [
        draw_line(axis_limits, axis_limits, color=TEXT_COLOR, line_width=1, line_dash="dashed"),
        draw_points(true, predicted, alpha=0.35),
    ]
    labels = f"True {quantity.axis_label}", f"Predicted {quantity.axis_label}"
    return build_chart(layers, title, *labels, xlim=axis_limits, ylim=axis_limits)


def plot_predictions(halos: pd.DataFrame, quantity: Property, is_mock: bool) -> hv.Overlay:
    """Plot predicted or sampled galaxies against halo mass, marking the extrapolations."""
    x, outside = compute_log10(halos["mass"].to_numpy()), halos["outside_training"].to_numpy(bool)
    column = halos[quantity.name if is_mock else quantity.columns["mean"]].to_numpy()
    y = compute_log10(column) if is_mock else column
    layers = [
        draw_points(x[~outside], y[~outside], "Within the training range", BLUE, size=3, alpha=0.5),
        draw_points(x[outside], y[outside], "Extrapolated", ORANGE, size=3, alpha=0.5),
    ]
    source = "Mock" if is_mock else "Predicted"
    return build_chart(
        layers, f"{source} galaxies", trees.LABELS["log_mass"], f"{source} {quantity.axis_label}"
    )


def plot_explanation(explanation: xr.Dataset | None, status: str = "") -> hv.Overlay:
    """Plot the result of ``TreeRun.why``, or for None an empty chart that shows ``status``."""
    label = "Effect on the prediction (dex)"
    if explanation is None:
        return _plot_bars(pd.Series(dtype=float), f"Attribution: {status}", label)
    title = f"Attribution: {explanation.attrs['predicted']:.2f}"
    label = f"Offset from trend {explanation.attrs['trend']:.2f} (dex)"
    if np.isnan(explanation.attrs["predicted"]):
        title = "No prediction: no mass in this halo's history"
    effects = explanation["effect"].to_series().sort_values(key=abs, ascending=False)
    if len(others := effects.iloc[_MAX_BARS - 1 :]) > 1:  # the bars then still add up
        effects = effects.iloc[: _MAX_BARS - 1]
        effects[f"{len(others)} smaller terms"] = others.sum()
    return _plot_bars(effects, title, label)


def get_run_plots(run: TreeRun, name: str = STELLAR_MASS.name) -> PlotFactories:
    """Return a function for each plot of property ``name``, by the name of the plot."""
    quantity = run.properties[run.input_record.get_property_index(name)]
    plots: PlotFactories = {
        "Loss curves": partial(plot_run_losses, run, quantity),
        "Feature importance": partial(_plot_importance, run, quantity),
    }
    if not run.has_halos or (halos := run.held_out.get_residuals(name)).empty:
        return plots
    get_comparison = cache(partial(run.held_out.get_comparison, name))

    def plot_snapshot(
        compute: Statistic, title: str, redshift: float | None = None, *, log_y: bool = False
    ) -> hv.Overlay:
        if redshift is None:
            redshift = float(diagnostics.count_by_redshift(get_comparison()).idxmax())
        snapshot = diagnostics.select_snapshot(get_comparison(), redshift)
        title += f" at z = {snapshot['redshift'].max():.3g}"
        return _plot_statistic(compute(snapshot), title, log_y)

    def plot_pooled(compute: Statistic, title: str, *, log_y: bool = False) -> hv.Overlay:
        return _plot_statistic(compute(get_comparison()), title, log_y)

    mass_function = partial(diagnostics.compute_mass_function, volume=run.held_out.volume)
    points = subsample_rows(halos)
    plots |= {
        "Predicted against true": lambda: plot_predicted_against_true(
            points["true"], points["predicted"], "Held-out halos", quantity
        ),
        **{key: partial(_plot_residuals, halos, column) for key, column in RESIDUAL_PLOTS.items()},
        "Stellar mass function": partial(
            plot_snapshot, mass_function, f"{quantity.label} function", log_y=True
        ),
        "Stellar-to-halo relation": partial(
            plot_snapshot, diagnostics.compute_mass_relation, f"{quantity.label} against halo mass"
        ),
        "Scatter at fixed mass": partial(
            plot_pooled, diagnostics.compute_scatter, "Scatter at fixed halo mass"
        ),
        "Change per snapshot": lambda: plot_pooled(
            diagnostics.compute_step_distribution, "Change since the main progenitor", log_y=True
        ),
        "A held-out tree": partial(_plot_example_tree, run, name),
        "Main branch of a held-out tree": partial(_plot_example_branch, run, quantity),
    }
    return plots | ({"Calibration": partial(_plot_calibration, halos)} if "sigma" in halos else {})


def _plot_residuals(halos: pd.DataFrame, column: str) -> hv.Overlay:
    bins, points = diagnostics.compute_residual_percentiles(halos, column), subsample_rows(halos)
    layers = [
        draw_points(points[column], points["residual"], size=3, alpha=0.25),
        draw_band(bins["x"], bins["low"], bins["high"], ORANGE),
        draw_line(bins["x"], bins["median"], "Median, 16–84%", ORANGE),
    ]
    title = f"Residuals against {_COLUMN_TITLES[column]}"
    return build_chart(layers, title, trees.LABELS[column], "True − predicted (dex)")


def _plot_statistic(statistic: xr.Dataset, title: str, log_y: bool) -> hv.Overlay:
    """Plot one statistic of the truth, the predicted mean and the mock, with error bars."""
    x_label, y_label = statistic.attrs["x_label"], statistic.attrs["label"]
    if log_y:
        statistic, y_label = statistic.map(np.log10), f"log {y_label[0].lower()}{y_label[1:]}"
    layers = []
    for source in statistic["source"].values:
        curve, (label, color) = statistic.sel(source=source), _SOURCE_STYLES[source]
        bars = curve.dropna("x")
        layers += [
            draw_line(curve["x"], curve["value"], label, color, line_width=1.5),
            draw_segments(bars["x"], bars["low"], bars["x"], bars["high"], color=color),
            draw_points(curve["x"], curve["value"], color=color),
        ]
    return build_chart(layers, title, x_label, y_label)


def _plot_calibration(halos: pd.DataFrame) -> hv.Overlay:
    layers = [
        draw_line([0, 1], [0, 1], "Ideal", TEXT_COLOR, line_width=1, line_dash="dashed"),
        draw_line(*diagnostics.compute_calibration(halos), "Observed"),
    ]
    return build_chart(layers, "Calibration of σ", "Expected coverage", "Observed coverage")


def _plot_bars(series: pd.Series, title: str, label: str) -> hv.Overlay:
    """Plot the values of largest magnitude as horizontal bars, the largest on top."""
    series = series.sort_values(key=abs).tail(_MAX_BARS).rename(_GROUP_LABELS)
    rank, values = np.arange(len(series)), series.to_numpy(float)
    layers = [
        draw_rectangles(0, rank[mask] - 0.35, values[mask], rank[mask] + 0.35, color=color)
        for mask, color in ((values >= 0, BLUE), (values < 0, ORANGE))
    ]
    return build_chart(
        layers, title, label, "", **build_category_ticks("y", series.index if len(series) else [""])
    )


def _plot_importance(run: TreeRun, quantity: Property) -> hv.Overlay:
    importance = run.part("history")["importance"].isel(property=run.properties.index(quantity))
    label = "Scatter added by permutation (dex)"
    return _plot_bars(importance.mean("fold").to_series(), "Feature importance", label)


def _plot_example_tree(run: TreeRun, name: str) -> hv.Overlay:
    layout = run.held_out.get_example_tree(name)
    color = trees.build_residual_color(layout["log_true"] - layout["log_predicted"])
    return trees.plot_merger_tree(layout.assign(color=color), "redshift", "A held-out tree")


def _plot_example_branch(run: TreeRun, quantity: Property) -> hv.Overlay:
    layout = run.held_out.get_example_tree(quantity.name)
    layout = layout.rename(log_true="true", log_predicted="predicted")
    branch = layout.assign(selected=layout["link"] < 0).isel(halo=layout["lane"].values == 0)
    return trees.plot_growth(branch, "redshift", quantity)
