"""Plots of the state of an ``Explorer``."""

from functools import lru_cache

import holoviews as hv
import numpy as np
import xarray as xr

from galviz.core.errors import format_count
from galviz.dashboards.trees.explorer import (
    PLOTTED_POSITION_COLUMNS,
    PREDICTED,
    RESIDUAL,
    Explorer,
    SidePlot,
)
from galviz.plots import trees as tree_plots
from galviz.plots.tree_evaluation import MAX_POINTS
from galviz.plots.trees import LABELS, PlaneCuts
from galviz.trees.data.forest import Forest
from galviz.trees.data.layout import build_tree_view, find_lineage
from galviz.trees.data.topology import IntArray
from galviz.trees.model import CUT_SETTING_NAMES
from galviz.trees.properties import STELLAR_MASS, compute_log10

_MASS_COLUMNS = ("mass", STELLAR_MASS.name)
_BIN_COUNT = 60
_MAX_BRANCH_POINTS = 2000


def build_tree_layout(explorer: Explorer) -> xr.Dataset:
    """Return the layout of the selected tree, with its colors and markers."""
    forest, halo = explorer.forest, explorer.halo
    layout = build_tree_view(forest, explorer.tree_index, halo)
    halos = layout["position"].values
    if explorer.predictions:
        layout["outside_training"] = ("halo", explorer.is_extrapolated(halos))
        layout["sends_message"] = ("halo", np.isin(halos, explorer.find_message_senders()))
    return layout.assign(
        color=_build_color(explorer, halos),
        in_cuts=("halo", explorer.model.cuts.select_halos(forest, halos)),
        selected=("halo", np.isin(halos, find_lineage(forest, halo)).astype(int) + (halos == halo)),
    )


def plot_tree(explorer: Explorer, explanation: xr.Dataset | None = None) -> hv.Overlay:
    """Plot the selected tree, with the neighbor edges that ``explanation`` lists."""
    forest = explorer.forest
    halo_count = forest["subtree_size"][forest.roots[explorer.tree_index]]
    label = "Synthetic tree" if forest.synthetic else "Tree"
    title = f"{label} {explorer.tree_index}: {format_count(halo_count, 'halo')}"
    if (is_held_out := explorer.held_out_trees) is not None:
        title += " (held out)" if is_held_out[explorer.tree_index] else " (not held out)"
    layout, neighbors = build_tree_layout(explorer), _find_neighbors(explorer, explanation)
    if explorer.predictions:
        layout["neighbor_uid"] = ("neighbor", forest["uid"][neighbors])
        layout["neighbor_mass"] = ("neighbor", forest["mass"][neighbors])
        layout["neighbor_tree"] = ("neighbor", forest.get_tree_index(neighbors))
    return tree_plots.plot_merger_tree(layout, explorer.axis, title)


def plot_growth(explorer: Explorer, histories: xr.Dataset | None = None) -> hv.Overlay:
    """Plot the selected branch, with its sampled ``histories`` if there are any."""
    forest, halos, axis = explorer.forest, _subsample_lineage(explorer), explorer.axis
    columns = {
        axis: forest.compute_cosmic_time(halos) if axis == "cosmic_time" else forest[axis][halos],
        "uid": forest["uid"][halos],
        "mass": forest["mass"][halos],
        "selected": halos == explorer.halo,
        "true": explorer.get_log_values(halos),
    }
    if explorer.predictions:
        columns |= {
            "predicted": explorer.get_estimates(halos),
            "sigma": explorer.get_estimates(halos, "sigma"),
            "outside_training": explorer.is_extrapolated(halos),
        }
    branch = xr.Dataset({name: ("halo", values) for name, values in columns.items()})
    if histories is not None and explorer.shown in histories["property"]:
        samples = histories["drawn"].assign_coords(halo=histories["uid"].values)
        samples = samples.sel(property=explorer.shown).reindex(halo=forest["uid"][halos])
        branch["drawn"] = samples.variable
    return tree_plots.plot_growth(branch, axis, explorer.quantity)


def get_points(explorer: Explorer, kind: str, halos: IntArray | None = None) -> xr.Dataset:
    """Return ``x`` and ``y`` in the ``SidePlot`` ``kind``, by default for a fixed sample."""
    forest = explorer.forest
    shows_property = kind == SidePlot.MASS_PLANE and explorer.shown in forest
    if halos is None:
        halos = _sample_halos(forest, explorer.shown if shows_property else "mass")
    if kind == SidePlot.POSITIONS:
        x, y = (
            (forest[name][halos], _format_label(forest, name)) for name in PLOTTED_POSITION_COLUMNS
        )
    else:
        time_axis = "redshift" if "redshift" in forest else "snapshot"
        x = compute_log10(forest["mass"][halos]), LABELS["log_mass"]
        y = (
            (explorer.get_log_values(halos), explorer.quantity.axis_label)
            if shows_property
            else (forest[time_axis][halos], LABELS[time_axis])
        )
    return xr.Dataset(
        {
            "x": ("halo", x[0], {"label": x[1]}),
            "y": ("halo", y[0], {"label": y[1]}),
            "position": ("halo", halos),
            "selected": ("halo", halos == explorer.halo),
        }
    )


def plot_scatter(
    explorer: Explorer, kind: str, explanation: xr.Dataset | None = None
) -> hv.Overlay:
    """Plot the ``SidePlot`` ``kind``. Positions have the neighbor edges of ``explanation``."""
    title, cuts = "Positions", PlaneCuts()
    if kind == SidePlot.MASS_PLANE:
        with np.errstate(divide="ignore"):
            cuts = PlaneCuts(
                *np.log10([getattr(explorer.model, name) for name in CUT_SETTING_NAMES])
            )
        has_property = explorer.shown in explorer.forest
        if not (has_property and explorer.shown == STELLAR_MASS.name):
            cuts = PlaneCuts(cuts.min_x)
        title = explorer.quantity.label if has_property else "Halo masses"
    sample = get_points(explorer, kind)
    branch = get_points(explorer, kind, _subsample_lineage(explorer))
    title += f" ({format_count(sample.sizes['halo'], 'halo')})"
    neighbors = None
    if kind == SidePlot.POSITIONS:
        neighbors = get_points(explorer, kind, _find_neighbors(explorer, explanation))
    return tree_plots.plot_halo_scatter(sample, branch, title, cuts, neighbors)


def plot_histograms(explorer: Explorer) -> hv.Overlay:
    """Plot the distributions of halo mass and stellar mass."""
    forest = explorer.forest
    counts, in_cuts = _bin_masses(forest).copy(), explorer.model.cuts.select_galaxies(forest)
    for name in _MASS_COLUMNS:
        counts[f"{name}_in_cuts"] = ("bin", _count_bins(counts[f"{name}_bin"].values[in_cuts]))
    masses = [forest[name][explorer.halo] if name in forest else 0 for name in _MASS_COLUMNS]
    return tree_plots.plot_mass_histograms(counts, compute_log10(np.array(masses)).tolist())


def _find_neighbors(explorer: Explorer, explanation: xr.Dataset | None) -> IntArray:
    """Return the halos that have an edge into the selected one, if ``explanation`` is its own."""
    if explanation is None or explorer.uid not in explanation["uid"].values[:1]:
        return np.empty(0, int)
    return np.flatnonzero(np.isin(explorer.forest["uid"], explanation["neighbor_uid"]))


def _build_color(explorer: Explorer, halos: IntArray) -> xr.Variable:
    name, forest = explorer.color, explorer.forest
    if name == RESIDUAL:
        residuals = explorer.get_log_values(halos) - explorer.get_estimates(halos)
        return tree_plots.build_residual_color(residuals)
    if name == PREDICTED:
        values, label = explorer.get_estimates(halos), f"predicted {explorer.quantity.axis_label}"
    elif name == explorer.shown:
        values, label = explorer.get_log_values(halos), explorer.quantity.axis_label
    elif name in _MASS_COLUMNS:
        values, label = compute_log10(forest[name][halos]), LABELS[f"log_{name}"]
    else:
        values, label = forest[name][halos].astype(float), _format_label(forest, name)
    return xr.Variable("halo", values, {"label": label})


def _format_label(forest: Forest, column: str) -> str:
    return f"{column} ({unit})" if (unit := forest.get_unit(column)) else column


def _subsample_lineage(explorer: Explorer) -> IntArray:
    halos = find_lineage(explorer.forest, explorer.halo)
    return np.union1d(halos[:: len(halos) // _MAX_BRANCH_POINTS + 1], explorer.halo)


@lru_cache(2)
def _sample_halos(forest: Forest, column: str) -> IntArray:
    """Return a fixed random sample of the halos for which ``column`` is positive."""
    halos = np.flatnonzero(forest[column] > 0)
    return np.random.default_rng(0).choice(halos, min(len(halos), MAX_POINTS), replace=False)


@lru_cache(1)
def _bin_masses(forest: Forest) -> xr.Dataset:
    """Bin the masses once, so that a change of the cuts only recounts. Bin 0 is for zero mass."""
    log_masses = [
        compute_log10(forest[name] if name in forest else np.zeros(len(forest)))
        for name in _MASS_COLUMNS
    ]
    edges = np.linspace(np.nanmin(log_masses), np.nanmax(log_masses) + 0.01, _BIN_COUNT + 1)
    counts = xr.Dataset(coords={"edge": edges})
    for name, values in zip(_MASS_COLUMNS, log_masses, strict=True):
        bins = np.nan_to_num(1 + (values - edges[0]) / (edges[1] - edges[0])).astype(np.uint8)
        counts[f"{name}_bin"], counts[name] = ("halo", bins), ("bin", _count_bins(bins))
    return counts


def _count_bins(bins: IntArray) -> IntArray:
    return np.bincount(bins, minlength=_BIN_COUNT + 1)[1:]
