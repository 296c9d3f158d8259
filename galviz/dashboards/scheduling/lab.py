"""The schedule lab: from a target list to pointings, and a fiber for each galaxy."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, override

import panel as pn
from panel.viewable import Viewable

from galviz.core.errors import InputError, format_count
from galviz.dashboards.code_export import generate_fit_code
from galviz.dashboards.components import forms, styles
from galviz.dashboards.components.file_input.source import InputKind
from galviz.dashboards.components.share_panel import (
    PlotFactories,
    create_share_panel,
)
from galviz.dashboards.components.sweep_panel import SweepPanel
from galviz.dashboards.file_lab import FileLab, FileLink
from galviz.dashboards.lab import WorkspaceLike
from galviz.dashboards.lab_spec import LabSpec
from galviz.dashboards.layout import PanelFactories
from galviz.dashboards.link import Query
from galviz.dashboards.scheduling.downloads import create_table_download
from galviz.dashboards.scheduling.nights import NO_NIGHT_PLAN, NightsPanel
from galviz.dashboards.scheduling.program import ProgramPanel
from galviz.dashboards.scheduling.proposal import create_proposal_panel
from galviz.dashboards.scheduling.replan import Replanner
from galviz.dashboards.scheduling.results import (
    FocalPlanePanel,
    build_report_figures,
    create_completion_panel,
)
from galviz.dashboards.scheduling.search import create_search_panel
from galviz.dashboards.scheduling.sky import SkyPanel
from galviz.fibers.pointing.model import ProgramPlanner
from galviz.fibers.scheduling.model import FiberScheduler
from galviz.fibers.scheduling.request import resolve_pointings
from galviz.fibers.scheduling.run import ScheduleRun
from galviz.fibers.targets.catalog import Targets, open_targets
from galviz.fibers.targets.options import TargetOptions
from galviz.fibers.targets.pointings import PointingRow, build_pointing_table
from galviz.fibers.targets.readers import guess_columns, guess_file_role
from galviz.fibers.targets.synthetic import synthetic_targets
from galviz.io.run import Run
from galviz.plots.nights import list_nights

_SWEEP_VALUES = {"exposures": "36,42", "sky_fibers": "0,200"}


class ScheduleLink(FileLink["ScheduleLab"]):
    """A link that also holds the form that chooses pointings."""

    @override
    def build_input_query(self) -> Query:
        return super().build_input_query() | self.lab.program.build_query()

    @override
    def apply_input_query(self, query: Query, errors: list[str]) -> None:
        self.lab.program.apply_query(query, errors)
        super().apply_input_query(query, errors)

    @override
    def restore_run(self, run: Run) -> None:
        super().restore_run(run)
        self.lab.program.restore_form(run)


class ScheduleLab(FileLab[FiberScheduler]):
    """A dashboard that places pointings and schedules targets with a `FiberScheduler`.

    Its widgets and the model stay linked in both directions.

    Parameters
    ----------
    model : FiberScheduler or ScheduleRun, optional
        The model to display, or a run to display with its settings. The default is a new model
        of the synthetic field.
    workspace : str or path-like, optional
        The directory of input files and saved runs. The default is ``GALVIZ_WORKSPACE``, or else
        ``./galviz-workspace``.
    scheduler : str, optional
        The address of a Dask scheduler. By default, jobs use local processes.

    Examples
    --------
    >>> import galviz
    >>> lab = galviz.ScheduleLab(galviz.FiberScheduler(galviz.synthetic_targets(300)))
    >>> list(lab.panels)
    ['Sky', 'Search', 'Focal plane', 'Completion', 'Nights', 'Proposal', 'Sweep', 'Share']
    """

    kind, title, live_tab, result_tab = "schedule", "Schedule", "Search", "Focal plane"
    start_label, can_finish_early, link_type = "Schedule", True, ScheduleLink
    build_report_figures = staticmethod(build_report_figures)
    introduction = (
        "Assign fibers to galaxies in each exposure. A galaxy is completed when it gets all its "
        "exposures. Edit the pointings to see a forecast, or press Choose pointings."
    )
    equation = r"\text{Maximize }\min_m\, n_m / N_m \text{, the minimum completion}"
    input_kind = InputKind(
        "Targets", open_targets, TargetOptions, synthetic_targets, guess_columns, guess_file_role
    )
    default_input_options: ClassVar = {"calibrators": 4000}

    def __init__(
        self,
        model: FiberScheduler | ScheduleRun | None = None,
        *,
        workspace: WorkspaceLike | None = None,
        scheduler: str | None = None,
    ) -> None:
        super().__init__(
            self._resolve_model(model, FiberScheduler), workspace=workspace, scheduler=scheduler
        )
        self.program = ProgramPanel(self.state)
        self.sky = SkyPanel(self.state, self.program)
        self.replanner = Replanner(self.state, self.source)
        if isinstance(model, ScheduleRun):
            self.link.restore_run(model)

    @property
    def panels(self) -> PanelFactories:
        """The function that creates each tab, by the tab's name."""
        return {
            "Sky": lambda: self.sky.__panel__(),
            "Search": partial(create_search_panel, self.state),
            "Focal plane": partial(
                self._create_run_panel, "Focal plane", lambda run: FocalPlanePanel(run).__panel__()
            ),
            "Completion": partial(self._create_run_panel, "Completion", create_completion_panel),
            "Nights": partial(self.state.create_run_view, "Nights", self._create_night_view),
            "Proposal": partial(create_proposal_panel, self.state, self.source),
            "Sweep": lambda: SweepPanel(self.state, _SWEEP_VALUES).__panel__(),
            "Share": partial(create_share_panel, self),
        }

    def create_toolbar_widgets(self) -> list[Viewable]:
        """Return the button that downloads the schedule as CSV."""
        return [create_table_download(self.model, "Schedule")]

    def create_downloads(self) -> list[Viewable]:
        """Return the buttons for the run's other tables, and for the schedule as ECSV or FITS."""
        create_button = partial(create_table_download, self.model)
        return [
            *map(create_button, ("Pointings", "Night plan", "Target status")),
            *(create_button("Schedule", suffix) for suffix in ("ecsv", "fits")),
        ]

    def create_settings_widgets(self) -> list[Viewable]:
        """Return the targets' summary, the model's settings and the replan form."""
        parameters = self.model.param
        summary = pn.bind(_format_targets_summary, parameters.targets, parameters.observed_until)
        totals = pn.bind(
            _format_exposure_totals, parameters.targets, parameters.pointing, parameters.exposures
        )
        calibrator_hint = pn.bind(
            lambda targets, *counts: styles.format_paragraph(
                _insert_labels(targets.describe_unused_calibrators(*counts)), "hint"
            ),
            parameters.targets,
            parameters.sky_fibers,
            parameters.standard_fibers,
        )
        first_row, *rows, last_row, advanced_card = forms.create_form(
            self.model, self.state.report_error
        )
        return [
            styles.create_html_pane(summary),
            styles.create_heading("Observation"),
            first_row,
            styles.create_html_pane(totals),
            *rows,
            styles.create_html_pane(calibrator_hint),
            last_row,
            self.replanner.create_card(),
            advanced_card,
        ]

    def plots(self) -> PlotFactories:
        """Return the function that creates each plot that `save_plot` accepts, by name."""
        return super().plots() | (
            {"Sky": self.sky.plot_targets} if self.input.has_pointings else {}
        )

    def replan(self, exposures: int) -> None:
        """Schedule again, with the start of the latest schedule as the observing log.

        Parameters
        ----------
        exposures : int
            The number of exposures that count as observed.
        """
        self.replanner.replan_after(exposures)

    def undo_replan(self) -> None:
        """Restore the input, the settings and the schedule from before the latest replan."""
        self.replanner.undo_replan()

    def _on_input_opened(self, targets: Targets) -> None:
        """Set the model's targets. A user's change resets what described the previous ones."""
        resets: dict[str, Any] = {}
        if not self.source.is_restored:
            previous, run = self.input, self.model.run
            previous_table = previous.opened.get("pointings")
            has_log = "observed" in targets.tables
            if not has_log:
                resets["observed_until"] = 0
            if (
                not targets.has_pointings
                or targets.opened.get("pointings", previous_table) != previous_table
                or (targets.name != previous.name and not has_log)
            ):
                resets["pointing"] = []
                # Only a program has this metric, and it was the program that set whole_list.
                if run and "completion_asked" in run.metrics and self.state.current_run:
                    resets["whole_list"] = False
        self.model.configure(targets=targets, **resets)
        self.replanner.handle_opened_targets(targets)

    def _list_unused_settings(self) -> tuple[str, ...]:
        explicit_counts = build_pointing_table(self.model.pointing)["exposures"]
        return ("exposures",) if len(explicit_counts) and explicit_counts.all() else ()

    def _generate_statements(self) -> list[str]:
        run, spec = self.state.current_run, self.build_spec()
        if settings := run and run.job_record.get("program"):
            planner = ProgramPlanner(self.input, **settings)
            spec = LabSpec.from_model(planner, spec.input_name, spec.input_arguments)
        workspace = self.state.files.workspace
        return [self._generate_input_code("targets"), *generate_fit_code(spec, workspace)]

    def _create_run_panel(
        self, tab: str, create_view: Callable[[ScheduleRun], Viewable]
    ) -> pn.Column:
        instruction = "Press Schedule, or press Choose pointings on the Sky tab."
        return self.state.create_run_view(
            tab, lambda run: create_view(run) if run else styles.create_placeholder(instruction)
        )

    def _create_night_view(self, run: ScheduleRun | None) -> Viewable:
        if not (run and list_nights(run)):
            return styles.create_placeholder(NO_NIGHT_PLAN)
        return NightsPanel(run, self.model, self.replanner).__panel__()


def _insert_labels(note: str) -> str:
    """Replace each setting that ``note`` names in backticks by the label of its widget."""
    for owner in (TargetOptions, FiberScheduler):
        for name in owner.get_setting_names():
            note = note.replace(f"`{name}`", owner.get_label(name))
    return note


def _format_targets_summary(targets: Targets, observed_until: int) -> str:
    sentences = [f"{targets.format_summary()}."]
    if "observed" in targets.tables:
        limit = f"The log holds the first {observed_until} exposures."
        sentences.append(limit if observed_until else "An observing log is in use.")
    return styles.format_paragraph(
        " ".join([*sentences, *map(_insert_labels, targets.notes)]), "summary"
    )


def _format_exposure_totals(targets: Targets, pointing: list[PointingRow], exposures: int) -> str:
    """Format the total of pointings and exposures. A pointing's own count overrides the setting."""
    try:
        explicit_counts = resolve_pointings(targets, pointing)["exposures"]
    except InputError as error:
        return styles.format_alert(error.format_message(FiberScheduler.get_label))
    total_count = int(explicit_counts.replace(0, exposures).sum())
    text = (
        f"{format_count(len(explicit_counts), 'pointing')} and "
        f"{format_count(total_count, 'exposure')}, of {targets.exposure_seconds:g} s each."
    )
    note = (
        " Each pointing has its own count, so Exposures does not apply."
        if explicit_counts.all()
        else ""
    )
    return styles.format_paragraph(text + note, "hint")
