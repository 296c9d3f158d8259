"""The α sweep tab: plans that were trained at several α, and a player that steps through them."""

import json
from collections.abc import Callable
from typing import Any

import panel as pn
import param
import xarray as xr

from galviz.core.errors import InputError
from galviz.core.progress import Steps
from galviz.dashboards.components import styles
from galviz.dashboards.components.figure import render_figure
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.components.player import create_player
from galviz.dashboards.components.sweep_panel import SWEEP_WORKER_COUNT
from galviz.dashboards.components.task import Task, create_job_controls, run_in_background
from galviz.execution.sweep_file import open_sweep
from galviz.fibers.planning.alpha_sweep import AlphaSweep
from galviz.fibers.planning.model import FiberPlanner
from galviz.fibers.planning.survey import Survey
from galviz.io.netcdf import save_netcdf
from galviz.plots import planning
from galviz.plots.alpha_sweep import format_trial_labels, list_sweep_plots
from galviz.plots.theme import PlotFactories

TAB_NAME = "α sweep"
_DIRECTORY, _LINK_KEY = "sweeps/alpha", "alpha_sweep"
_FRAME_MILLISECONDS = 900
_PLACEHOLDER = (
    "Train the lagrangian method at five fixed values of α and once with annealing, and compare "
    "the soft and the floored completion of those plans."
)


class AlphaSweepPanel(pn.viewable.Viewer):
    """Runs an ``AlphaSweep`` as a job, and keeps its result until the next one ends."""

    result: param.Parameter[Any] = param.Parameter(None, doc="The Dataset of a finished sweep.")

    def __init__(self, state: LabState[FiberPlanner]) -> None:
        super().__init__()
        self.state, self.task = state, Task(self._prepare_job, self._store_result)
        self._identity = ""  # of the result that is displayed or loading

    def _prepare_job(self) -> tuple[Callable[[], Steps], object]:
        state = self.state
        state.check_input()
        self._sweep = AlphaSweep(state.model, scheduler=state.scheduler, workers=SWEEP_WORKER_COUNT)
        self._survey = state.model.survey.build_record()["survey"]
        self._title = f"{state.build_spec().input_name}, lagrangian method"
        return self._sweep.steps, self._sweep.identity

    def _store_result(self, result: xr.Dataset) -> None:
        if errors := [error for error in result["error"].values if error]:
            self.state.report_error(InputError(f"A trial of the α sweep failed: {errors[0]}"))
        else:
            result = result.assign_attrs(title=self._title, survey=json.dumps(self._survey))
            with self.state.catch_input_errors():  # a read-only workspace still shows the result
                directory = self.state.files.workspace.ensure_directory(_DIRECTORY)
                save_netcdf(result, directory / f"{self._sweep.identity}.nc")
            self._show_result(result)

    def _show_result(self, result: xr.Dataset) -> None:
        self._problem = Survey(**json.loads(result.attrs["survey"])).build_problem()
        self._identity, self.result = result.attrs["identity"], result

    def build_query(self) -> dict[str, str]:
        """Return the link parameter of the saved result, if there is one."""
        return {_LINK_KEY: self._identity} if self._identity else {}

    def apply_query(self, query: dict[str, str]) -> None:
        """Remove this tab's parameter from ``query``, and open the result that it names."""

        def read_result() -> xr.Dataset:
            with self.state.files.workspace.open_sandboxed(f"{_DIRECTORY}/{identity}.nc") as path:
                return open_sweep(path)

        if identity := query.pop(_LINK_KEY, ""):
            self._identity = identity
            run_in_background(read_result, self._show_result, self.state.report_error)

    def list_plots(self) -> PlotFactories:
        """List the plots of the result by name, or none before the first sweep."""
        return {} if self.result is None else list_sweep_plots(self.result, self._problem)

    def _create_player(self, result: xr.Dataset | None) -> list[pn.viewable.Viewable]:
        if result is None:
            return [styles.create_placeholder(_PLACEHOLDER)]
        problem, frames = self._problem, result.rename(trial="frame")
        soft, floored = frames["soft_completion"].values, frames["whole_completion"].values
        plots = [
            *(build_plot() for build_plot in self.list_plots().values()),
            planning.plot_completion(problem, floored, soft, ("time bound", problem.time_bound)),
            planning.plot_soft_floor(frames),
        ]
        captions = [
            f"α = {label}: {score:.2%} floored"
            for label, score in zip(
                format_trial_labels(result), result["score"].values, strict=True
            )
        ]
        figures = [render_figure(plot) for plot in plots]
        player = create_player(figures, captions, columns=2, interval=_FRAME_MILLISECONDS)
        return [pn.pane.Bokeh(player, **styles.STRETCH_BOTH)]

    def __panel__(self) -> pn.Column:
        result = self.param.result
        title = pn.bind(lambda data: "" if data is None else data.attrs["title"], result)
        return pn.Column(
            create_job_controls(self.task, "Sweep α", can_pause=False, idle_text=title),
            styles.create_reactive_column(self._create_player, result, **styles.STRETCH_BOTH),
            **styles.STRETCH_BOTH,
        )
