"""The α player: an animation of the network's plan, in the α lab and in a plan's report."""

import html
from collections.abc import Callable, Sequence
from functools import partial

import holoviews as hv
import panel as pn
import param
from bokeh.models import Column, HoverTool
from bokeh.models.widgets.markups import Div
from holoviews.plotting.bokeh import ElementPlot

from galviz.core.errors import InputError, truncate_text
from galviz.dashboards.components import styles
from galviz.dashboards.components.figure import render_figure
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.components.player import create_player, set_captions
from galviz.dashboards.components.task import run_in_background
from galviz.dashboards.html_report import render_in_pairs, wrap_fixed_height
from galviz.dashboards.planning.frames import PlanAnimation, PlaybackMode
from galviz.fibers.planning.config import resolve_round_count
from galviz.fibers.planning.model import FiberPlanner
from galviz.fibers.planning.run import PlanRun
from galviz.plots import planning
from galviz.plots.theme import get_class_colors, get_plot_options

TAB_NAME = "α lab"
_MAX_LEGEND_ENTRIES = 12
_MAX_PREVIEW_COST = 20_000_000  # fibers × classes × rounds, which takes a few seconds


class AlphaPlayer:
    """The figures and their controls. Replacing their data is much faster than rebuilding."""

    def __init__(self, animation: PlanAnimation) -> None:
        self.layout_key = animation.layout_key
        self._pipes = [hv.streams.Pipe(data=plot) for plot in _build_plots(animation)]
        figures = [
            render_figure(hv.DynamicMap(_apply_compact_style, streams=[pipe], cache_size=1))
            for pipe in self._pipes
        ]
        final_frame = animation.frames[PlaybackMode.ALPHA].sizes["frame"] - 1
        self.layout = create_player(
            figures, animation.format_captions(), final_frame, use_preview=True
        )
        self.layout.children.insert(1, _create_class_legend(animation.problem.class_names))

    def replace_animation(self, animation: PlanAnimation) -> None:
        """Show another animation that has the same ``layout_key``."""
        for pipe, plot in zip(self._pipes, _build_plots(animation), strict=True):
            pipe.send(plot)
        set_captions(self.layout, animation.format_captions())


def _build_plots(animation: PlanAnimation) -> list[hv.Overlay]:
    return [*(build() for build in animation.list_plots().values()), animation.plot_loss()]


def _create_class_legend(class_names: Sequence[str]) -> Div:
    """Create one legend for all the figures, which are too small for one each."""
    names = [truncate_text(name, 14) for name in class_names[:_MAX_LEGEND_ENTRIES]]
    entries = [
        f'<span><i style="background: {color}"></i>{html.escape(name)}</span>'
        for name, color in zip(names, get_class_colors(len(names)), strict=False)
    ]
    ellipsis = "…" if len(class_names) > len(names) else ""
    return Div(
        text=f'<div class="class-legend"><b>Class</b>{"".join(entries)}{ellipsis}</div>',
        disable_math=True, stylesheets=[styles.CSS], margin=(0, 10), sizing_mode="stretch_width",
    )  # fmt: skip


def _apply_compact_style(data: hv.Overlay) -> hv.Overlay:
    """Fit three plots across a small screen, and disable panning and zooming."""

    def update_figure(plot: ElementPlot, _: hv.Overlay) -> None:
        plot.state.update(min_width=200, min_border_right=12)
        plot.state.tools = [tool for tool in plot.state.tools if isinstance(tool, HoverTool)]
        plot.state.axis.major_label_text_font_size = "10px"

    hooks = [*get_plot_options(data)["hooks"], update_figure]
    data.get(0).opts(framewise=True, backend="bokeh")
    return data.opts(hooks=hooks, toolbar=None, active_tools=[], backend="bokeh")


def prepare_animation(planner: FiberPlanner) -> tuple[object, Callable[[], PlanAnimation]]:
    """Return the cache key of the planner's animation, and the function that builds it."""
    run, survey = planner.run, planner.survey
    if run and "network" in run.data and run.input_record.fingerprint == survey.fingerprint:
        return run, partial(PlanAnimation.from_run, run)
    problem = survey.build_problem()
    round_count = resolve_round_count(problem, planner.rounds)
    if problem.fibers * problem.class_count * round_count > _MAX_PREVIEW_COST:
        raise InputError(
            "This survey is too large to plan at each edit. Compute a plan with the pretrained "
            "method to show it here."
        )
    key = planner.compute_fingerprint(), round_count, planner.seed, planner.alpha_end
    return key, partial(PlanAnimation.from_planner, planner.copy())


class AlphaPanel:
    """The α lab. It computes one animation at a time, and none while its tab is hidden."""

    def __init__(self, state: LabState[FiberPlanner]) -> None:
        self.state = state
        self._is_standalone = state.tab != TAB_NAME  # such as in a notebook cell, with no tabs
        self._title_pane = styles.create_html_pane(min_height=22)
        self._player_pane = pn.pane.Bokeh(**styles.STRETCH_BOTH)
        self._player: AlphaPlayer | None = None
        self._animation_key: object = None
        self._is_busy = False
        self.layout = pn.Column(self._title_pane, self._player_pane, **styles.STRETCH_BOTH)
        state.param.watch(self._request_animation, ["changed", "tab"])
        self._request_animation()

    def _request_animation(self, *_: param.parameterized.Event) -> None:
        if self._is_busy or not (self._is_standalone or self.state.tab == TAB_NAME):
            return
        try:
            key, build_animation = prepare_animation(self.state.model)
        except InputError as error:
            self._animation_key = None
            self._show_error(error)
            return
        if key != self._animation_key:
            self._animation_key, self._is_busy = key, True
            self._title_pane.object = styles.format_paragraph("Running the network…", "hint")
            run_in_background(build_animation, self._handle_result, self._handle_result)

    def _handle_result(self, result: PlanAnimation | InputError) -> None:
        if isinstance(result, InputError):
            self._show_error(result)
        else:
            self._show_animation(result)
        self._is_busy = False
        self._request_animation()  # the survey may have changed in the meantime

    def _show_animation(self, animation: PlanAnimation) -> None:
        with styles.batch_updates():
            if self._player and self._player.layout_key == animation.layout_key:
                self._player.replace_animation(animation)
            else:
                self._player = AlphaPlayer(animation)
                self._player_pane.object = self._player.layout
            self._title_pane.object = styles.format_paragraph(animation.title, "shown")
        pn.io.push_notebook(self._player_pane)

    def _show_error(self, error: InputError) -> None:
        self._player = self._player_pane.object = None
        self._title_pane.object = styles.format_paragraph(self.state.format_error(error), "hint")


def build_report_figures(run: PlanRun) -> list[Column]:
    """Build the figures of a plan's HTML report."""
    figures = render_in_pairs(planning.list_run_plots(run))
    if "network" in run.data:
        figures.insert(0, wrap_fixed_height(AlphaPlayer(PlanAnimation.from_run(run)).layout, 860))
    return figures
