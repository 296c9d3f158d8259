"""Constructors of plot layers and charts, in one style for Bokeh and for Matplotlib."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import holoviews as hv
import holoviews.plotting.bokeh
import numpy as np
from bokeh.core.property.vectorization import field
from bokeh.models import HoverTool
from bokeh.models.annotations import ColorBar
from bokeh.palettes import interp_palette, viridis
from numpy.typing import ArrayLike

type PlotFactories = dict[str, Callable[..., hv.Overlay]]
"""Functions that build a plot on demand, by the plot's name."""

TEXT_COLOR, GRAY, LIGHT_GRAY = "#22303f", "#8792a0", "#d5dae1"
BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#009e73"
# Paul Tol's qualitative palette, which color-blind readers can distinguish.
_CLASS_COLORS = (
    "#332288", "#88ccee", "#44aa99", "#cc6677", "#ddcc77", "#117733",
    "#882255", "#999933", "#aa4499", "#ee8866", "#6699cc", "#555555",
)  # fmt: skip
SEQUENTIAL_PALETTE, DIVERGING_PALETTE = (
    list(viridis(72)[:64]),  # the brightest yellow has too little contrast with the background
    list(interp_palette((BLUE, "#c9ced6", ORANGE), 63)),
)
COLUMN_WIDTH_INCHES = 3.35  # one column of MNRAS, A&A and the AAS journals
CLASS_LEGEND_COLUMN = "legend_label"
_LEGEND_WIDTH_CHARACTERS = 50
WORD_JOINER = "\N{WORD JOINER}"
_BACKEND: ContextVar[str] = ContextVar("backend", default="bokeh")
_MATH_DELIMITER = re.compile(r"\$(?=\$)|\\(?=[\[(])")  # the first character of $$, \[ or \(
_RENDERER_OPTIONS = ("name", "level")
# Bokeh serializes and repaints each of these glyphs, and no plot uses them.
_UNUSED_GLYPHS = dict.fromkeys(
    ["selection_glyph", "nonselection_glyph", "muted_glyph", "hover_glyph"]
)
_MATPLOTLIB_OPTION_NAMES = {
    "line_width": "linewidth", "line_dash": "linestyle", "line_color": "edgecolor", "size": "s",
}  # fmt: skip


@contextmanager
def use_matplotlib_backend() -> Iterator[None]:
    """Style the plots that are built in this context for Matplotlib."""
    previous_backend = hv.Store.current_backend
    import holoviews.plotting.mpl as _  # noqa: F401 (registers the backend, and selects it)

    hv.Store.set_current_backend(previous_backend)
    with _BACKEND.set("matplotlib"):
        yield


def get_class_colors(class_count: int) -> list[str]:
    """Return the color of each class, and at least the two that a color map requires."""
    return [_CLASS_COLORS[index % len(_CLASS_COLORS)] for index in range(max(class_count, 2))]


def build_class_style(class_indices: ArrayLike, class_count: int) -> dict[str, Any]:
    """Return the layer style that colors each row by its class."""
    colors = get_class_colors(class_count)
    return {"value": class_indices, "cmap": colors, "clim": (-0.5, len(colors) - 0.5)}


def escape_math(text: object) -> str:
    """Escape a user's text, so that it is displayed verbatim and not parsed as mathematics.

    For Bokeh, an invisible character splits each delimiter. For Matplotlib, the export disables
    the parser.
    """
    if _BACKEND.get() == "matplotlib":
        return str(text)
    return _MATH_DELIMITER.sub(rf"\g<0>{WORD_JOINER}", str(text))


def _create_layer(
    element_type: type, coordinates: dict[str, Any], label: str, style: dict[str, Any]
) -> hv.Element:
    """Create an element. ``style`` holds Bokeh's options, and these additions:

    ``hover``
        Maps each tooltip label to a value per row.
    ``value``
        A value per row, which ``cmap`` maps to a color.
    ``frame``
        The index of the player frame that shows each row.
    ``name``, ``level``
        Properties of the Bokeh renderer. ``level="overlay"`` updates without a full repaint.
    """
    hover = style.pop("hover", {})
    row_keys = ("value", "frame", CLASS_LEGEND_COLUMN)
    row_values: dict[str, Any] = {key: style.pop(key) for key in row_keys if key in style}
    row_values |= {f"hover{index}": values for index, values in enumerate(hover.values())}
    for option in ("size", "line_width"):  # a layer varies at most one of them by row
        if np.ndim(style.get(option, 0)):
            row_values["row_size"], style[option] = style[option], hv.dim("row_size")
    if "value" in row_values:
        # HoloViews would take a constant integer, such as a sole class's index, as an RGBA color.
        style["color"], row_values["value"] = "value", np.asarray(row_values["value"], float)
    columns = {name: np.asarray(values) for name, values in (coordinates | row_values).items()}
    if _BACKEND.get() == "bokeh":
        options = _build_bokeh_options(style, list(hover))
    else:
        label = label if CLASS_LEGEND_COLUMN in columns or np.isfinite(columns["y"]).any() else ""
        if "clipping_colors" in style:  # Matplotlib omits rows whose value is NaN
            low, high = style["clim"]
            columns["value"] = np.nan_to_num(columns["value"].clip(low, high), nan=low - 1)
            style["clipping_colors"] = {"min": style["clipping_colors"]["NaN"]}
        options = _build_matplotlib_options(element_type, style)
    key_count = {hv.Curve: 1, hv.Area: 1, hv.Labels: 2}.get(element_type, len(coordinates))
    names = list(columns)
    element = element_type(
        columns, names[:key_count], names[key_count:], label=label, datatype=["dictionary"]
    )
    return element.options(backend=_BACKEND.get(), clone=False, show_legend=bool(label), **options)


def _build_bokeh_options(style: dict[str, Any], hover_labels: list[str]) -> dict[str, Any]:
    if style.get("marker") == "*":
        style["marker"] = "star"
    tooltips = [(escape_math(label), f"@hover{index}") for index, label in enumerate(hover_labels)]
    if tooltips:
        style["tools"] = [HoverTool(tooltips=tooltips, visible=False, limit=3)]
    renderer_options = {key: style.pop(key) for key in _RENDERER_OPTIONS if key in style}
    hook = partial(_update_bokeh_layer, renderer_options, tooltips)
    # The chart sets the limits, so HoloViews need not compute the range of each layer.
    return style | {"apply_ranges": False, "hooks": [hook]}


def _update_bokeh_layer(
    renderer_options: dict[str, str],
    tooltips: list[tuple[str, str]],
    plot: Any,
    element: hv.Element,
) -> None:
    plot.handles["glyph_renderer"].update(**renderer_options, **_UNUSED_GLYPHS)
    # On a redraw, HoloViews updates neither the tooltips nor the color bar's title.
    if tooltips:
        plot.handles["hover"].tooltips = tooltips
    if "color_colorbar" in plot.handles:
        plot.handles["color_colorbar"].title = get_plot_options(element)["clabel"]
    for name in element.data.keys() & {"frame", CLASS_LEGEND_COLUMN}:
        plot.handles["source"].data[name] = element.dimension_values(name)


def _build_matplotlib_options(element_type: type, style: dict[str, Any]) -> dict[str, Any]:
    options = {
        _MATPLOTLIB_OPTION_NAMES.get(name, name): value
        for name, value in style.items()
        if name not in _RENDERER_OPTIONS
    }
    if "s" in options:  # an area, whereas Bokeh's size is a diameter
        options["s"] = options["s"] ** 2 * 0.25
    if "linewidth" in options:
        options["linewidth"] *= 0.6
    if options.get("marker") == "x":  # "x" has no fill, and HoloViews removes marker edges
        options |= {"marker": "X", "edgecolor": None}
    if "edgecolor" in options:
        edge_color = options.pop("edgecolor") or "none"
        options["edgecolors" if element_type is hv.Points else "edgecolor"] = edge_color
    if options.pop("fill_alpha", 1) == 0:
        options["facecolors"] = "none"
        del options["color"]
    if element_type in (hv.Rectangles, hv.Area) and "cmap" not in options:
        options["facecolor"] = options.pop("color")
    return options


def get_plot_options(plot: hv.Element | hv.Overlay) -> dict[str, Any]:
    """Return the Bokeh plot options of a layer or a chart."""
    return dict(plot.opts.get("plot", backend="bokeh").kwargs)


def draw_line(
    x: ArrayLike, y: ArrayLike, label: str = "", color: str = BLUE, **style: Any
) -> hv.Element:
    """Draw a line through the points (x, y)."""
    style = {"color": color, "line_width": 2} | style
    return _create_layer(hv.Curve, {"x": x, "y": y}, label, style)


def draw_points(
    x: ArrayLike, y: ArrayLike, label: str = "", color: str = BLUE, **style: Any
) -> hv.Element:
    """Draw a marker at each (x, y)."""
    style = {"color": color, "size": 4, "line_color": None} | style
    return _create_layer(hv.Points, {"x": x, "y": y}, label, style)


def draw_selection(x: ArrayLike, y: ArrayLike) -> hv.Element:
    """Draw a circle around each selected point."""
    return draw_points(
        x,
        y,
        color=TEXT_COLOR,
        size=15,
        level="overlay",
        fill_alpha=0,
        line_color=TEXT_COLOR,
        line_width=2,
    )


def draw_class_legend(class_names: Sequence[str]) -> list[hv.Element]:
    """Return layers that draw only legend entries, or no layer if the class colors repeat."""
    if (class_count := len(class_names)) > len(_CLASS_COLORS):
        return []
    labels = [escape_math(name)[:14] for name in class_names]
    if _BACKEND.get() == "matplotlib":
        return [
            draw_points([np.nan], [np.nan], label, color, legend_label=[label], marker="s", size=9)
            for label, color in zip(labels, _CLASS_COLORS, strict=False)
        ]
    # Bokeh groups the rows of one layer into entries, which is much faster than a layer for each.
    style = build_class_style(np.arange(class_count), class_count)
    missing = np.full(class_count, np.nan)
    return [
        draw_rectangles(missing, missing, missing, missing, "classes", legend_label=labels, **style)
    ]


def draw_band(x: ArrayLike, low: ArrayLike, high: ArrayLike, color: str = BLUE) -> hv.Element:
    """Shade the area between ``low`` and ``high``."""
    style = {"color": color, "alpha": 0.18, "line_width": 0}
    return _create_layer(hv.Area, {"x": x, "y": low, "y2": high}, "", style)


def draw_segments(
    x0: ArrayLike,
    y0: ArrayLike,
    x1: ArrayLike,
    y1: ArrayLike,
    label: str = "",
    color: str = GRAY,
    **style: Any,
) -> hv.Element:
    """Draw a segment from each (x0, y0) to (x1, y1)."""
    style = {"color": color, "line_width": 1} | style
    return _create_layer(hv.Segments, _broadcast_endpoints(x0, y0, x1, y1), label, style)


def draw_rectangles(
    x0: ArrayLike,
    y0: ArrayLike,
    x1: ArrayLike,
    y1: ArrayLike,
    label: str = "",
    color: str = BLUE,
    **style: Any,
) -> hv.Element:
    """Draw a rectangle between each pair of corners (x0, y0) and (x1, y1)."""
    style = {"color": color, "line_width": 0} | style
    return _create_layer(hv.Rectangles, _broadcast_endpoints(x0, y0, x1, y1), label, style)


def _broadcast_endpoints(*coordinates: ArrayLike) -> dict[str, Any]:
    return dict(zip(("x", "y", "x1", "y1"), np.broadcast_arrays(*coordinates), strict=True))


def draw_labels(x: ArrayLike, y: ArrayLike, labels: Sequence[str]) -> hv.Element:
    """Draw left-aligned text at each (x, y)."""
    coordinates = {
        "x": x,
        "y": y,
        "text": np.array([f" {escape_math(text)}" for text in labels], str),
    }
    styles: dict[str, dict[str, Any]] = {
        "bokeh": {"text_font_size": "11px", "text_align": "left", "text_color": TEXT_COLOR},
        "matplotlib": {"fontsize": 8, "horizontalalignment": "left"},
    }
    return _create_layer(hv.Labels, coordinates, "", styles[_BACKEND.get()])


def build_category_ticks(axis: str, names: Any, max_ticks: int = 14) -> dict[str, Any]:
    """Return the chart options that label the integers of ``axis`` with ``names``."""
    stride = len(names) // max_ticks + 1
    ticks = [(index, escape_math(name)[:22]) for index, name in enumerate(names)][::stride]
    options = {f"{axis}ticks": ticks or None, f"{axis}lim": (-0.6, len(names) - 0.4)}
    is_crowded = axis == "x" and sum(len(text) for _, text in ticks) > 36
    return {**options, "xrotation": 40} if is_crowded else options


def compute_axis_limits(values: Any) -> tuple[float, float]:
    """Return the range of the finite values, padded by 5% except at a lower limit of 0."""
    finite = np.asarray(values, float)[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
    margin = 0.05 * (high - low) or 0.5
    return float(low - margin * (low != 0)), float(high + margin)


def build_chart(
    layers: Sequence[Any],
    title: str,
    x_label: str,
    y_label: str,
    *,
    square: bool = False,
    integer_axes: str = "",
    **options: Any,
) -> hv.Overlay:
    """Overlay ``layers``, with a title and axis labels.

    ``square`` gives both axes the same scale. ``integer_axes`` lists the axes that have
    integer ticks, such as "xy". ``options`` are those of HoloViews.
    """
    options |= {
        "title": escape_math(title).replace("{", "{{").replace("}", "}}"),  # HoloViews calls format
        "xlabel": escape_math(x_label),
        "ylabel": escape_math(y_label),
    }
    columns = [column for layer in layers for column in layer.data.items()]
    for axis in "xy":
        coordinates = np.concatenate([values for name, values in columns if name[0] == axis])
        options.setdefault(f"{axis}lim", compute_axis_limits(coordinates))
    if _BACKEND.get() == "matplotlib":
        options.pop("legend_cols", None)  # a printed legend is inside the frame, in one column
        has_class_legend = any(name == CLASS_LEGEND_COLUMN for name, _ in columns)
        return hv.Overlay(layers).opts(
            backend="matplotlib",
            aspect=1 if square else 1.4,
            fig_inches=COLUMN_WIDTH_INCHES,
            fontsize={"title": 8, "labels": 8, "ticks": 7, "legend": 6.5},
            legend_position="right" if has_class_legend else "best",
            **options,
        )
    # The legend is above the frame, where it covers no data. A wide one wraps into columns.
    labels = (
        text for layer in layers for text in layer.data.get(CLASS_LEGEND_COLUMN, [layer.label])
    )
    widths = [len(label) + 6 for label in labels if label]
    is_wide = sum(widths) > _LEGEND_WIDTH_CHARACTERS
    options.setdefault(
        "legend_cols", max(2, _LEGEND_WIDTH_CHARACTERS // max(widths)) if is_wide else 0
    )
    return hv.Overlay(layers).opts(
        backend="bokeh", responsive=True, show_grid=True, shared_axes=False, apply_ranges=True,
        legend_position="top", toolbar="right", autohide_toolbar=True, active_tools=["pan"],
        hooks=[partial(_style_bokeh_figure, integer_axes, square)],
        fontsize={"title": "13.5px", "labels": "12px"}, **options,
    )  # fmt: skip


def _style_bokeh_figure(integer_axes: str, is_square: bool, plot: Any, _: hv.Overlay) -> None:
    """Set the Bokeh properties that HoloViews has no options for."""
    figure = plot.state
    figure.update(
        min_height=140, min_width=200, margin=4, output_backend="canvas", outline_line_color=None
    )
    figure.toolbar.update(logo=None, active_scroll=None)
    figure.title.update(text_color=TEXT_COLOR, text_font_size="13.5px")
    figure.grid.grid_line_color = "#eef1f4"
    for axis in figure.axis:
        axis.update(
            axis_label_text_font_style="normal",
            axis_line_color=GRAY, major_tick_line_color=GRAY, minor_tick_line_color=None,
        )  # fmt: skip
    for color_bar in (part for part in figure.right if isinstance(part, ColorBar)):
        color_bar.update(
            width=10, padding=4, bar_line_color=None,
            title_text_font_style="normal", title_text_font_size="12px",
        )  # fmt: skip
    for legend in figure.legend:
        legend.update(
            label_text_font_size="11px", border_line_color=None, background_fill_alpha=0.7,
            padding=0, spacing=6, margin=0, label_height=12, glyph_height=12, location="left",
            glyph_width=10, label_standoff=3, click_policy="hide",
        )  # fmt: skip
        for item in legend.items:  # hide the entries of empty layers
            data = item.renderers[0].data_source.data
            if CLASS_LEGEND_COLUMN in data:
                item.label = field(CLASS_LEGEND_COLUMN)
            else:
                item.visible = bool(np.isfinite(data["y" if "y" in data else "top"]).any())
    for axis_name in integer_axes:
        getattr(figure, f"{axis_name}axis").ticker.min_interval = 1
    if is_square:
        figure.update(sizing_mode="scale_both", aspect_ratio=1.12)
