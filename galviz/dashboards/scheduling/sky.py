"""The Sky tab: the status of each target, and an editor of the pointings."""

from enum import StrEnum
from functools import cache

import holoviews as hv
import numpy as np
import panel as pn
import param
from bokeh import events
from bokeh.models import ColumnDataSource, PanTool, Plot, WheelZoomTool
from bokeh.models.renderers.glyph_renderer import GlyphRenderer

from galviz.core.errors import InputError
from galviz.dashboards.components import styles
from galviz.dashboards.components.figure import create_live_plot
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.scheduling.forecast import Forecaster
from galviz.fibers.instruments.arrays import ComplexArray
from galviz.fibers.instruments.sky import deproject_equidistant
from galviz.fibers.scheduling.model import FiberScheduler
from galviz.fibers.scheduling.request import resolve_pointings
from galviz.fibers.targets.catalog import Targets
from galviz.fibers.targets.pointings import POINTING_COLUMNS, PointingRow
from galviz.plots.sky import MAX_POINTS, OUTLINE_LAYER, SkyMap, Viewport, compute_edges, plot_sky


class ClickAction(StrEnum):
    """The effect of a click on the sky. Each value is a radio button's label."""

    EXPLAIN = "Select a target"
    MOVE = "Move a pointing"
    ADD = "Add a pointing"
    DELETE = "Delete a pointing"


_CLICK_HINTS = {
    ClickAction.EXPLAIN: "Click a target, or enter its ID, to see its status.",
    ClickAction.MOVE: "Click the new center, or drag a pointing to update the forecast live.",
    ClickAction.ADD: "Click the center of the new pointing.",
    ClickAction.DELETE: "Click the center of the pointing.",
}


class SkyPanel(pn.viewable.Viewer):
    """The sky plot and its controls. Points on the plot are east + i north, in degrees."""

    click_action: param.Selector[ClickAction] = param.Selector(
        objects={action.value: action for action in ClickAction}, label="Click action"
    )
    target_id = param.String(label="Target ID")
    viewport: param.Parameter[Viewport | None] = param.Parameter(
        doc="The visible region. It is tracked only for lists of more than MAX_POINTS galaxies."
    )
    invalidated = param.Event(doc="Triggered when the plot must be redrawn.")

    def __init__(self, state: LabState[FiberScheduler], program: pn.viewable.Viewer) -> None:
        super().__init__()
        self.state, self.model, self.program = state, state.model, program
        self.forecaster = Forecaster(state)
        self._projected_targets: Targets | None = None
        self._plot_key: object = None
        self._figure: Plot | None = None
        self._drag_anchor: tuple[int, complex] | None = None  # pointing index, offset from mouse

    @property
    def _targets(self) -> Targets:
        assert self.model.targets is not None
        return self.model.targets

    @property
    def sky_map(self) -> SkyMap:
        """The projection of the current targets, which is cached until they are replaced."""
        if (targets := self._targets) is not self._projected_targets:
            self._projected_targets = targets
            self._sky_map = SkyMap.from_targets(targets.data, targets.name)
            self._compute_outline = targets.build_instrument().compute_outline
        return self._sky_map

    def _get_pointings(self) -> list[PointingRow]:
        return (
            resolve_pointings(self._targets, self.model.pointing)[POINTING_COLUMNS]
            .to_numpy()
            .tolist()
        )

    def _compute_corners(self, pointings: list[PointingRow]) -> ComplexArray:
        sky_map = self.sky_map  # also updates _compute_outline
        poses = np.array([[*pointing[:3], self.model.year] for pointing in pointings])
        return sky_map.project_outlines(poses, np.array([*map(self._compute_outline, poses)]))

    def plot_targets(self, viewport: Viewport | None = None) -> hv.Overlay:
        """Plot the run if it matches the current settings, and otherwise their forecast."""
        run, forecast = self.state.current_run, self.forecaster.forecast
        statuses = forecast.status if forecast else None
        if run:
            statuses = run.part("targets")["fate"].values
        pointings = self._get_pointings()
        angles, corners = np.array([row[:3] for row in pointings]), self._compute_corners(pointings)
        is_forecast = bool(forecast and not run)
        return plot_sky(
            self.sky_map, angles, corners, statuses, is_forecast, self.target_id, viewport
        )

    def _refresh_plot(self, *_: object) -> None:
        key = (self._targets, self.state.current_run, self.model.settings())
        if key != self._plot_key and self._targets.has_pointings:
            self._plot_key = key
            with param.discard_events(self):
                self.viewport = self.viewport if self._targets is self._projected_targets else None
            previous_forecast = self.forecaster.forecast
            self.forecaster.request_forecast()
            if self.forecaster.forecast is previous_forecast:  # a change triggers its own redraw
                self.param.trigger("invalidated")

    def _find_nearest_pointing(self, point: complex) -> tuple[int, complex]:
        """Return the index of the nearest pointing, and the offset of its center from ``point``."""
        ra, dec = np.array([pointing[:2] for pointing in self._get_pointings()]).T
        offsets = self.sky_map.project_coordinates(ra, dec) - point
        index = int(abs(offsets).argmin())
        return index, offsets[index]

    def _position_pointing(self, index: int, point: complex) -> list[PointingRow]:
        """Return the pointings with ``index`` at ``point``. One past the end copies the last."""
        pointings = self._get_pointings()
        ra_dec = np.round(deproject_equidistant(point, *self.sky_map.center), 4).tolist()
        other_values = pointings[min(index, len(pointings) - 1)][2:]
        return [*pointings[:index], [*ra_dec, *other_values], *pointings[index + 1 :]]

    def handle_tap(self, x: float, y: float) -> None:
        """Apply ``click_action`` at the offsets ``x`` east and ``y`` north."""
        point, pointings = complex(x, y), self._get_pointings()
        nearest_index, _ = self._find_nearest_pointing(point)
        self.state.report_error(None)
        with self.state.catch_input_errors():
            if self.click_action == ClickAction.EXPLAIN:
                self.target_id = str(self.sky_map.ids[abs(self.sky_map.offsets - point).argmin()])
            elif self.click_action in (ClickAction.MOVE, ClickAction.ADD):
                index = nearest_index if self.click_action == ClickAction.MOVE else len(pointings)
                pointings = self._position_pointing(index, point)
                self.model.validate_parameter("pointing", pointings)
                self._update_outlines(pointings)
                self.model.pointing = pointings
            elif len(pointings) > 1:
                self.model.pointing = pointings[:nearest_index] + pointings[nearest_index + 1 :]
            else:
                raise InputError("The last pointing cannot be deleted. Move it instead.")

    def _handle_drag(self, event: events.Event) -> None:
        assert isinstance(event, events.PointEvent)
        if self.click_action != ClickAction.MOVE or event.x is None or event.y is None:
            return
        point = complex(event.x, event.y)
        if isinstance(event, events.PanStart):
            self._drag_anchor = self._find_nearest_pointing(point)
        elif self._drag_anchor:
            index, offset = self._drag_anchor
            pointings = self._position_pointing(index, point + offset)
            if isinstance(event, events.PanEnd):
                self._drag_anchor = self._plot_key = None
                self.model.pointing = pointings
                self._refresh_plot()  # an unchanged `pointing` triggers no watcher
                return
            self._update_outlines(pointings)
            if styles.get_served_document():  # in a notebook, each forecast would block
                self.forecaster.request_forecast(pointings)

    def _update_outlines(self, pointings: list[PointingRow]) -> None:
        """Update only the outline layer, which is much faster than redrawing the galaxies."""
        if not self._figure:
            return
        edges = compute_edges(self._compute_corners(pointings))
        [layer] = (layer for layer in self._figure.renderers if layer.name == OUTLINE_LAYER)
        assert isinstance(layer, GlyphRenderer) and isinstance(layer.data_source, ColumnDataSource)
        with pn.io.unlocked():  # sends the update before the callback returns
            layer.data_source.data = dict(zip(("x", "y", "x1", "y1"), edges, strict=True))

    def _handle_zoom(self, event: events.Event) -> None:
        assert isinstance(event, events.RangesUpdate)
        if len(self.sky_map.ids) > MAX_POINTS:
            limits = np.array([[event.x0, event.x1], [event.y0, event.y1]], float)
            self.viewport = tuple(np.sort(limits).ravel().tolist())

    def _attach_figure(self, figure: Plot) -> None:
        if not figure.name:
            figure.name = "sky"  # marks the figure as subscribed
            figure.on_event(events.RangesUpdate, self._handle_zoom)
            for event in (events.PanStart, events.Pan, events.PanEnd):
                figure.on_event(event, self._handle_drag)
        self._figure = figure
        self._activate_tools(self.click_action)

    def _activate_tools(self, action: ClickAction) -> None:
        """Disable panning while a drag moves a pointing."""
        if figure := self._figure:
            pan_tool = None if action == ClickAction.MOVE else figure.select_one({"type": PanTool})
            zoom_tool = figure.select_one({"type": WheelZoomTool})
            figure.toolbar.update(active_drag=pan_tool, active_scroll=zoom_tool)

    def explain_target(self, *_: object) -> str:
        """Return HTML that explains the status of the selected target."""
        if not self.target_id:
            return ""
        if self.state.current_run is None:
            return styles.format_paragraph("Press Schedule to get this target's status.", "hint")
        try:
            return styles.format_paragraph(
                self.state.current_run.why(self.target_id.strip()), "why"
            )
        except InputError as error:
            return styles.format_alert(str(error))

    def _create_plot_area(self) -> pn.Column:
        """Create a container that keeps the plot square, at the largest size that fits."""
        container = pn.Column(
            styles={"max-width": "104cqh", "max-height": "100cqw"}, **styles.STRETCH_BOTH
        )
        placeholder = styles.create_placeholder(
            "These targets have a reach table and no coordinates, so there is no sky plot."
        )

        @cache
        def create_plot() -> pn.viewable.Viewable:
            return create_live_plot(
                lambda: self.plot_targets(self.viewport),
                self.param.invalidated,
                self.param.target_id,
                self.param.viewport,
                self.forecaster.param.forecast,
                on_tap=self.handle_tap,
                on_drawn=self._attach_figure,
                should_update=lambda: self._targets.has_pointings,
            )

        def update_content(targets: Targets) -> None:
            if (
                content := create_plot() if targets.has_pointings else placeholder
            ) not in container:
                container.objects = [content]

        styles.watch_parameters(update_content, self.model.param.targets)
        return pn.Column(
            container, styles={"container-type": "size", "min-width": "0"}, **styles.STRETCH_BOTH
        )

    def __panel__(self) -> pn.Row:
        action, forecaster = self.param.click_action, self.forecaster
        styles.watch_parameters(self._refresh_plot, self.state.param.changed)
        pn.bind(self._activate_tools, action, watch=True)
        has_sky = pn.bind(lambda targets: targets.has_pointings, self.model.param.targets)
        css_class = forecaster.param.has_error.rx().rx.where("error", "success")
        forecast = pn.bind(styles.format_paragraph, forecaster.param.message, css_class)
        hint = pn.bind(lambda value: styles.format_paragraph(_CLICK_HINTS[value], "hint"), action)
        explanation = pn.bind(
            self.explain_target, self.param.target_id, self.state.param.current_run
        )
        controls = pn.Column(
            styles.create_html_pane(forecast, visible=has_sky),
            pn.Column(self.program, visible=has_sky, **styles.STRETCH_WIDTH),
            styles.create_heading(str(action.label)),
            pn.widgets.RadioBoxGroup.from_param(action, margin=(3, 10), visible=has_sky),
            styles.create_html_pane(hint),
            pn.widgets.TextInput.from_param(
                self.param.target_id, margin=(3, 10), **styles.STRETCH_WIDTH
            ),
            styles.create_html_pane(explanation),
            width=300,
            sizing_mode="stretch_height",
            styles={"overflow": "hidden auto", "flex": "none"},
        )
        return pn.Row(self._create_plot_area(), controls, **styles.STRETCH_BOTH)
