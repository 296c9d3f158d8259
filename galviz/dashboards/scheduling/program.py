"""The controls that choose telescope pointings, which with their schedule form a program.

They run a ``ProgramPlanner`` with the settings of the lab's ``FiberScheduler``, and then give the
scheduler the chosen pointings, so that the user can edit them.
"""

from collections.abc import Callable

import panel as pn

from galviz.core.errors import InputError
from galviz.core.model import Settings
from galviz.core.parameters import Boolean
from galviz.core.progress import Steps
from galviz.dashboards.components import forms, styles
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.components.task import Task, TaskMode, create_start_button
from galviz.dashboards.link import Query, apply_prefixed_settings, format_prefixed_settings
from galviz.dashboards.scheduling.downloads import create_table_download
from galviz.fibers.pointing.model import ProgramPlanner
from galviz.fibers.scheduling.model import FiberScheduler, ObservingModel
from galviz.fibers.scheduling.request import resolve_pointings
from galviz.fibers.scheduling.run import ScheduleRun
from galviz.fibers.targets.pointings import POINTING_COLUMNS
from galviz.io.run import Run

_LINK_PREFIX = "program_"
_FORM_FIELDS = (
    "completion", "exposures", "position_angle", "exposures_each", "fiber_loss",
    "plan_for_fiber_loss",
)  # fmt: skip


class ProgramOptions(Settings):
    """The options of the form that are not settings of ``ProgramPlanner``."""

    keep_pointings = Boolean(False, label="Keep the current pointings")


class ProgramPanel(pn.viewable.Viewer):
    """Plans a program with the scheduler's settings, and gives the scheduler its pointings."""

    def __init__(self, state: LabState[FiberScheduler]) -> None:
        super().__init__()
        self.state, self.template, self.options = state, ProgramPlanner(), ProgramOptions()
        self.task = Task(self._prepare_job, self.apply_run, self._save_run)
        self.task.set_mutually_exclusive(state.task)
        for owner in (self.template, self.options):
            owner.param.watch(state.notify_changed, owner.get_setting_names())

    def build_planner(self) -> ProgramPlanner:
        """Combine the form's settings with the scheduler's."""
        model, planner = self.state.model, self.template.copy()
        planner.configure(
            targets=model.targets,
            **{name: getattr(model, name) for name in ObservingModel.get_declared_settings()}
            | {"workers": model.workers, "scheduler": self.state.scheduler or model.scheduler},
        )
        if self.options.keep_pointings and model.targets:
            if "observed" in model.targets.tables:
                raise InputError(
                    "An observing log determines which pointings are kept. Clear "
                    "'Keep the current pointings'."
                )
            current = resolve_pointings(model.targets, model.pointing)[POINTING_COLUMNS]
            current = current.replace({"exposures": {0: model.exposures}})
            planner.pointing = current.to_numpy().tolist()
        elif model.targets and "pointings" in model.targets.tables:
            raise InputError(
                "These targets have a table of pointings. Select 'Keep the current pointings', or "
                "remove the table."
            )
        return planner

    def build_query(self) -> Query:
        """Return the link parameters of the form."""
        query = format_prefixed_settings(self.template, _LINK_PREFIX)
        query.pop(f"{_LINK_PREFIX}year", None)  # the scheduler's is used
        return query | format_prefixed_settings(self.options, _LINK_PREFIX)

    def apply_query(self, query: Query, errors: list[str]) -> None:
        """Remove the form's parameters from ``query``, and apply them."""
        for owner in (self.template, self.options):
            apply_prefixed_settings(owner, _LINK_PREFIX, query, errors)

    def restore_form(self, run: Run) -> None:
        """Show the request that produced ``run``, if it is a program."""
        if settings := run.job_record.get("program"):
            names = settings.keys() - {"pointing", *ObservingModel.get_setting_names()}
            self.template.configure(**{name: settings[name] for name in names})
            self.options.keep_pointings = bool(settings["pointing"])

    def _prepare_job(self) -> tuple[Callable[[], Steps], object]:
        self.state.check_input()
        self._active_planner = planner = self.build_planner()
        return planner.steps, (planner.settings(), planner.compute_fingerprint())

    def _save_run(self, run: ScheduleRun) -> None:
        # A run's own settings are those of a scheduler that was given the chosen pointings.
        run.update_job_record(program=self._active_planner.settings())
        self.state.files.workspace.save_run(run)

    def apply_run(self, run: ScheduleRun) -> None:
        """Give the scheduler ``run`` and, unless its targets have changed, the run's pointings."""
        model = self.state.model
        if run.input_record.fingerprint == model.compute_fingerprint():
            model.configure(run=run, pointing=run.config.pointing, whole_list=run.config.whole_list)
        else:
            model.run = run

    def __panel__(self) -> pn.Column:
        task, is_active = self.task, self.task.param.mode.rx() != TaskMode.IDLE
        stop_buttons = pn.Row(
            styles.create_button("Stop and keep", task.finish_early),
            styles.create_button("Cancel", task.reset),
            visible=is_active,
            margin=(0, 6),
        )
        return pn.Column(
            styles.create_heading("Observing program"),
            *forms.create_fields(self.template, _FORM_FIELDS, self.state.report_error),
            forms.create_field(self.options, "keep_pointings", self.state.report_error),
            pn.Row(*create_start_button(task, "Choose pointings"), margin=(0, 6)),
            stop_buttons,
            pn.Row(create_table_download(self.state.model, "Pointings"), margin=(0, 6)),
            styles.create_html_pane(pn.bind(styles.format_paragraph, task.param.caption, "hint")),
            styles.create_alert(task.param.error, self.state.format_error),
            **styles.STRETCH_WIDTH,
        )
