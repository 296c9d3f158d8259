"""Export of a plot as a publication figure, or as a table of its data."""

import inspect
import io
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import holoviews as hv
import pandas as pd

from galviz.core.errors import InputError, format_list
from galviz.io.atomic_write import write_atomically
from galviz.io.run import Run
from galviz.io.tables.writers import format_csv
from galviz.plots import planning, schedule, tree_evaluation
from galviz.plots.statistics import get_statistics_plots
from galviz.plots.theme import (
    CLASS_LEGEND_COLUMN,
    COLUMN_WIDTH_INCHES,
    WORD_JOINER,
    get_plot_options,
    use_matplotlib_backend,
)
from galviz.trees.run import TreeRun
from galviz.trees.statistics.result import CatalogStatistics

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.transforms import Bbox

RUN_PLOTS: dict[str, Callable[..., dict[str, Callable[..., hv.Overlay]]]] = {
    "trees": tree_evaluation.get_run_plots,
    "fibers": planning.list_run_plots,
    "schedule": schedule.list_run_plots,
}
"""By ``run.kind``: the function that lists a run's plots by name."""
EXPORT_FORMATS = ("pdf", "svg", "png", "csv")
_MATPLOTLIB_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "font.size": 8,
}


class PlotSource(Protocol):
    """The part of a lab that `save_plot` uses."""

    def plots(self) -> Mapping[str, Callable[..., hv.Overlay]]:
        """Return the function that builds each plot, by the plot's name."""

    @property
    def is_synthetic(self) -> bool:
        """Whether the plots show synthetic data."""

    @property
    def file_ids(self) -> list[str]:
        """The identifiers of the input files, which no output overwrites."""


def save_plot(
    source: Run | CatalogStatistics | PlotSource,
    plot: str,
    path: str | os.PathLike[str],
    inches: float = COLUMN_WIDTH_INCHES,
    redshift: float | None = None,
    property: str | None = None,
) -> None:
    """Save a plot of a run, a lab or a catalog's statistics as a figure, or save its data.

    A figure of synthetic data is stamped "Synthetic data".

    Parameters
    ----------
    source : Run, Lab or CatalogStatistics
        The object that has the plot.
    plot : str
        The plot's name, as on the Share tab. The error for an unknown name lists all of them.
    path : str or path-like
        The output file: ``.pdf``, ``.svg`` or ``.png`` for the figure, or ``.csv`` for its data.
    inches : float, default 3.35
        The width of the figure, from 2 to 20 inches. The default is one journal column.
    redshift : float, optional
        For a plot of a tree run at one snapshot, the redshift to show.
    property : str, optional
        For a tree run, the galaxy property to show. The default is stellar mass.

    Raises
    ------
    InputError
        If an argument is invalid or does not apply, or `path` is an input file of `source`.

    Examples
    --------
    >>> import galviz
    >>> run = galviz.FiberPlanner(galviz.Survey(fibers=10), method="exact").fit()
    >>> galviz.save_plot(run, "Completion of the plan", "completion.pdf", inches=7)
    """
    file_format = Path(path).suffix[1:].lower()
    if file_format not in EXPORT_FORMATS:
        raise InputError(
            f"The suffix must be one of {format_list(EXPORT_FORMATS)}, not '{file_format}'."
        )
    if not 2 <= inches <= 20:
        raise InputError(f"The width must be 2 to 20 inches, but `inches` is {inches}.")
    if property and not isinstance(source, TreeRun):
        raise InputError("`property` applies only to a run on merger trees. Omit it.")
    if isinstance(source, Run):
        plots = RUN_PLOTS[source.kind](source, *([property] if property else []))
        is_synthetic = source.input_record.synthetic
    elif isinstance(source, CatalogStatistics):
        plots, is_synthetic = dict(get_statistics_plots(source)), source.is_synthetic
    else:
        plots, is_synthetic = dict(source.plots()), source.is_synthetic
    if plot not in plots:
        raise InputError(f"No plot is named '{plot:.40}'. Choose from {format_list(plots, 30)}.")
    if redshift is not None and "redshift" not in inspect.signature(plots[plot]).parameters:
        raise InputError(f"The plot '{plot}' has no choice of snapshot. Omit `redshift`.")
    build_plot = plots[plot] if redshift is None else partial(plots[plot], redshift=redshift)
    content = render_plot(build_plot, file_format, is_synthetic, inches)
    with write_atomically(path, source.file_ids) as temporary_path:
        temporary_path.write_bytes(content)


def render_plot(
    build_plot: Callable[[], hv.Overlay],
    file_format: str,
    is_synthetic: bool = False,
    inches: float = COLUMN_WIDTH_INCHES,
) -> bytes:
    """Return the plot as the content of a file in one of ``EXPORT_FORMATS``."""
    if file_format == "csv":
        return format_csv(tabulate_plot(build_plot())).replace(WORD_JOINER, "").encode()
    import matplotlib as mpl
    import matplotlib.pyplot as plt

    with use_matplotlib_backend(), mpl.rc_context(_MATPLOTLIB_SETTINGS):
        figure = hv.render(build_plot(), backend="matplotlib")
        figure.axes[0].annotate(
            "Synthetic data" if is_synthetic else "", xy=(1, 0), xytext=(0, -2),
            xycoords=figure.axes[0].xaxis.label, textcoords="offset points",
            ha="right", va="top", color="gray", size=6,
        )  # fmt: skip
        buffer = io.BytesIO()
        bounding_box = _resize_to_width(figure, inches)
        figure.savefig(buffer, format=file_format, dpi=300, bbox_inches=bounding_box)
    plt.close(figure)
    return buffer.getvalue()


def _resize_to_width(figure: Figure, inches: float) -> Bbox:
    """Resize ``figure``, at a fixed font size, until its tight bounding box is ``inches`` wide."""
    for _ in range(5):
        box = figure.get_tightbbox().padded(0.02)
        if abs(box.width - inches) < 0.01:
            break
        figure.set_size_inches(*figure.get_size_inches() * inches / box.width)
    return box.expanded(max(inches / box.width, 1), 1)


def tabulate_plot(plot: hv.Overlay) -> pd.DataFrame:
    """Return one row per data point, with columns named by the axis and tooltip labels."""
    layer_tables = []
    for number, layer in enumerate(plot, 1):
        if CLASS_LEGEND_COLUMN in layer.data:
            continue
        rows = layer.dframe().drop(columns=["row_size", "frame"], errors="ignore")
        options = get_plot_options(layer)
        labels = {
            field.removeprefix("@"): label
            for tool in options.get("tools", [])
            for label, field in tool.tooltips
        }
        labels["value"] = options.get("clabel") or "value"
        # A nullable type keeps ids exact where other layers lack the column.
        rows = rows.astype(dict.fromkeys(rows.select_dtypes("integer"), "Int64"))
        rows = _drop_duplicate_columns(rows.rename(columns=labels))
        layer_tables.append(rows.assign(series=layer.label or f"layer {number}"))
    table = pd.concat(layer_tables, ignore_index=True)
    labels = {axis: get_plot_options(plot)[f"{axis}label"] or axis for axis in "xy"}
    labels |= {name: f"{labels[name[0]]}, end" for name in ("x1", "y1", "y2")}
    table = table[["series", *table.columns.drop("series")]]
    return _drop_duplicate_columns(table.rename(columns=labels))


def _drop_duplicate_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the tooltip columns that repeat an axis or the color."""
    return table.loc[:, ~table.columns.duplicated()]
