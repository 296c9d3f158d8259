"""Plot panes: static, or updated in place when the parameters that they depend on change."""

import asyncio
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import holoviews as hv
import numpy as np
import panel as pn
import param
from bokeh.document import Document
from bokeh.events import Tap
from bokeh.models import Plot
from holoviews.plotting.bokeh import ElementPlot
from numpy.typing import ArrayLike

from galviz.dashboards.components.panel_internals import IsolatedLayout
from galviz.dashboards.components.styles import STRETCH_BOTH, batch_updates, get_served_document
from galviz.plots.theme import get_plot_options

type TapCallback = Callable[[float, float], None]

_DRAW_INTERVAL_SECONDS = 0.01
_DRAW_LOCKS: weakref.WeakKeyDictionary[Document, asyncio.Lock] = weakref.WeakKeyDictionary()


def render_figure(overlay: hv.Overlay) -> Plot:
    """Render ``overlay`` as a Bokeh figure, for a player or a report."""
    element_plot = hv.renderer("bokeh").get_plot(overlay)
    element_plot.document = None  # the global document would keep the plot and its page alive
    return element_plot.state


def create_static_plot(overlay: hv.Overlay, on_tap: TapCallback | None = None) -> IsolatedLayout:
    """Return a pane that displays ``overlay``."""
    return create_live_plot(lambda: overlay, on_tap=on_tap)


def create_live_plot(
    create_overlay: Callable[[], hv.Overlay],
    *dependencies: param.Parameter[Any],
    on_tap: TapCallback | None = None,
    on_drawn: Callable[[Plot], None] = lambda _: None,
    should_update: Callable[[], bool] = lambda: True,
) -> IsolatedLayout:
    """Return a pane that calls ``create_overlay`` again when one of ``dependencies`` changes.

    Nothing is drawn while ``should_update()`` is false. In a loaded page, the first draw is a
    callback of its own, so the browser paints each plot while the server renders the next one.
    """
    pane = pn.pane.HoloViews(backend="bokeh", linked_axes=False, margin=0, **STRETCH_BOTH)
    pipe = hv.streams.Pipe(data=None)

    def attach_callbacks(figure: Plot) -> None:
        on_drawn(figure)
        # HoloViews' Tap stream drops every click on an inverted axis.
        if on_tap and not figure.tags:
            figure.tags = ["has_tap_callback"]
            figure.on_event(Tap, lambda tap: on_tap(tap.x, tap.y))

    def add_hook(data: hv.Overlay) -> hv.Overlay:
        hooks = get_plot_options(data)["hooks"]
        # HoloViews stores options globally, so a strong reference would keep the page alive.
        weak_hook = partial(_call_weak_hook, weakref.ref(attach_callbacks))
        return data.opts(hooks=[*hooks, weak_hook], backend="bokeh")

    def replace_plot(overlay: hv.Overlay) -> None:
        nonlocal pipe
        pipe = hv.streams.Pipe(data=overlay)
        pane.object = hv.DynamicMap(add_hook, streams=[pipe], cache_size=1)

    def update_plot(*_: object) -> None:
        if not should_update():
            return
        overlay = create_overlay()
        if pipe.data is None or _get_layer_keys(overlay) != _get_layer_keys(pipe.data):
            replace_plot(overlay)  # an update would keep the previous layers
        else:  # the user's zoom is kept unless the axis limits change
            has_new_limits = _get_axis_limits(overlay) != _get_axis_limits(pipe.data)
            overlay.get(0).opts(framewise=has_new_limits, backend="bokeh")
            pipe.send(overlay)

    def draw_if_empty() -> None:
        if pipe.data is None:
            with batch_updates():
                update_plot()

    if (document := get_served_document()) and pn.state.loaded:
        pn.state.execute(partial(_queue_draw, document, draw_if_empty))
    else:
        update_plot()
    pn.bind(update_plot, *dependencies, watch=True)
    return IsolatedLayout(
        pn.Column(pane, **STRETCH_BOTH), min_height=148, min_width=208, **STRETCH_BOTH
    )


async def _queue_draw(document: Document, draw: Callable[[], None]) -> None:
    """Schedule ``draw`` after the document's earlier ones, each in a message of its own.

    Panel merges the callbacks that are scheduled together into one message.
    """
    async with _DRAW_LOCKS.setdefault(document, asyncio.Lock()):
        await asyncio.sleep(_DRAW_INTERVAL_SECONDS)
        pn.state.execute(draw, schedule=True)


def _call_weak_hook(
    reference: weakref.ref[Callable[[Plot], None]], element_plot: ElementPlot, _: hv.Overlay
) -> None:
    if hook := reference():
        hook(element_plot.state)


def _get_layer_keys(overlay: hv.Overlay) -> list[tuple[type, str, list[str]]]:
    return [(type(layer), layer.label, list(layer.data)) for layer in overlay]


def _get_axis_limits(overlay: hv.Overlay) -> list[tuple[float, float]]:
    options = get_plot_options(overlay)
    return [options["xlim"], options["ylim"]]


def find_nearest_point(x_values: ArrayLike, y_values: ArrayLike, x: float, y: float) -> int | None:
    """Return the index of the finite point nearest to (x, y), each axis scaled to its extent."""
    points = np.column_stack([x_values, y_values]).astype(float)
    if not len(finite_indices := np.flatnonzero(np.isfinite(points).all(axis=1))):
        return None
    extent = np.ptp(points[finite_indices], axis=0)
    offsets = (points[finite_indices] - (x, y)) / np.where(extent, extent, 1)
    return int(finite_indices[np.hypot(*offsets.T).argmin()])
