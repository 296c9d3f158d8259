"""The state that a lab's panels display: one model, its job and its run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import panel as pn
import param
from panel.viewable import Viewable

from galviz.core.errors import InputError
from galviz.core.model import Model, Settings
from galviz.core.progress import Steps
from galviz.dashboards.components import styles
from galviz.dashboards.components.file_input.files import WorkspaceFiles
from galviz.dashboards.components.forms import InvalidEntry
from galviz.dashboards.components.run_comparison import RunComparison
from galviz.dashboards.components.task import Task, TaskMode
from galviz.dashboards.lab_spec import LabSpec
from galviz.io.run import Run

STOPPED_EARLY_WARNING = (
    "The search was stopped early, so a full search with these settings may give another result."
)


class LabState[ModelType: Model[Any]](param.Parameterized):
    """The model, task and errors of one lab. Panels receive this, never the lab."""

    tab = param.String()
    error: param.Parameter[InputError | None] = param.Parameter(
        None, doc="The error of the latest user action."
    )
    invalid_entries: param.List[list[InvalidEntry]] = param.List(
        [], doc="The rejected texts that widgets display. Each blocks every job."
    )
    blocking_reason = param.String(
        allow_refs=True, doc="Why the selected input is unusable, or empty."
    )
    finished_run: param.Parameter[Any] = param.Parameter(
        allow_refs=True, doc="The latest run, or None while a job is running."
    )
    current_run: param.Parameter[Any] = param.Parameter(
        doc="The latest run if it has the model's input and settings, else None."
    )
    sweep_name = param.String(doc="The saved sweep that the Sweep tab displays, or empty.")
    stale_warning = param.String(doc="Which displayed results have another input or settings.")
    changed = param.Event(doc="Fires when a value that the lab's link holds has changed.")

    def __init__(
        self,
        model: ModelType,
        files: WorkspaceFiles,
        scheduler: str | None,
        build_spec: Callable[[], LabSpec],
        list_unused_settings: Callable[[], tuple[str, ...]],
        results_label: str,
    ) -> None:
        self._results_label = results_label
        self.model, self.files, self.scheduler = model, files, scheduler
        self.build_spec, self._list_unused_settings = build_spec, list_unused_settings
        self.before_job: list[Callable[[], None]] = []
        """Functions that complete the model's arguments, or raise InputError."""
        self._run_and_spec: tuple[Run, LabSpec] | None = None
        self.reader_options: Settings | None = None
        self.task = Task(
            self._prepare_job, lambda run: model.configure(run=run), files.workspace.save_run
        )
        self.comparison = RunComparison(model, self.task)
        super().__init__()
        self.finished_run = (self.task.param.mode.rx() == TaskMode.IDLE).rx.where(
            model.param.run, None
        )
        self._started_spec = build_spec()
        settings = (model.param[name] for name in (*model.get_setting_names(), model.input_name))
        pn.bind(self.invalidate_results, *settings, self.param.blocking_reason, watch=True)
        self.param.watch(self.notify_changed, "sweep_name")
        styles.watch_parameters(self._update_staleness, model.param.run, self.task.param.mode)

    @property
    def progress_parameters(self) -> list[param.Parameter[Any]]:
        """The parameters that a live plot depends on: the job's live data, and the run."""
        return [self.task.param.live, self.param.finished_run]

    def format_error(self, error: InputError | None) -> str:
        """Format ``error`` with the labels of the model, its input and the reader options."""
        model = self.model
        owners = model, getattr(model, model.input_name), self.reader_options
        return styles.format_error(error, *(o for o in owners if isinstance(o, Settings)))

    def report_error(self, error: InputError | None) -> None:
        """Display ``error``, or clear the displayed one. An invalid entry stays until resolved."""
        if isinstance(error, InvalidEntry):
            entries = dict.fromkeys([*self.invalid_entries, error])
            self.invalid_entries = [entry for entry in entries if not entry.is_resolved]
            self.task.error = None
        else:
            self.error = error

    def discard_invalid_entries(self, owner: Settings | None = None) -> None:
        """Show the value in use in each invalid widget, or only in those of ``owner``."""
        for entry in self.invalid_entries:
            if owner in (None, entry.owner):
                entry.discard()

    def report_link_errors(self, messages: Sequence[str]) -> None:
        """Append ``messages`` about a link's values to the displayed error."""
        if messages:
            self.error = InputError(
                " ".join([self.format_error(self.error) or "In the link:", *messages])
            )

    @contextmanager
    def catch_input_errors(self) -> Iterator[None]:
        """Catch and display an InputError."""
        try:
            yield
        except InputError as error:
            self.error = error

    def notify_changed(self, *_: object) -> None:
        self.param.trigger("changed")

    def invalidate_results(self, *_: object) -> None:
        """Clear the job's error and recheck the run, after the input or a setting has changed."""
        self.task.error = None
        self._update_staleness()

    def check_input(self) -> None:
        """Raise InputError for an invalid entry, or an input that is opening or failed to open."""
        if self.invalid_entries:
            labels = (e.owner.get_label(e.parameters[0]) for e in self.invalid_entries)
            raise InputError(f"No job can start with an invalid entry in {', '.join(labels)}.")
        if self.blocking_reason:
            raise InputError(self.blocking_reason)
        for complete_arguments in self.before_job:
            complete_arguments()

    def create_run_view(
        self, tab: str, create_view: Callable[[Any], Viewable], *dependencies: param.Parameter[str]
    ) -> pn.Column:
        """Display ``create_view(run)``, and rebuild it on a change once ``tab`` is visible."""
        displayed_values: list[object] = []
        container, is_standalone = pn.Column(**styles.STRETCH_BOTH), self.tab != tab

        def update_view(active_tab: str, *values: object) -> None:
            if list(values) != displayed_values and (active_tab == tab or is_standalone):
                displayed_values[:] = values
                container.objects = [create_view(values[0])]

        styles.watch_parameters(update_view, self.param.tab, self.model.param.run, *dependencies)
        return container

    def create_scores_pane(self) -> pn.pane.HTML:
        """Return a pane with the score table of the latest run."""
        table = pn.bind(
            lambda run: styles.format_table(run.scores()) if run else "", self.model.param.run
        )
        return styles.create_html_pane(table, min_height=130)

    def _get_run_spec(self, run: Run) -> LabSpec:
        """Return the spec of ``run``, which is parsed once rather than on each change."""
        if not (self._run_and_spec and self._run_and_spec[0] is run):
            self._run_and_spec = run, LabSpec.from_run(run)
        return self._run_and_spec[1]

    def _update_staleness(self, *_: object) -> None:
        spec, unused_names = self.build_spec(), self._list_unused_settings()
        run, is_running = self.model.run, self.task.mode != TaskMode.IDLE
        run_changes = run and self._get_run_spec(run).format_differences(spec, unused_names)
        warnings = []
        if self.blocking_reason:
            warnings.append(
                f"{self.blocking_reason} The plots show the last valid input, {spec.input_name}."
            )
        if is_running and (job_changes := self._started_spec.format_differences(spec)):
            warnings.append(f"The running job started {job_changes}.")
        if run_changes:
            warnings.append(f"The {self._results_label} are from an earlier run, {run_changes}.")
        elif run and is_running:
            warnings.append(
                f"Until this job ends, the {self._results_label} are from an earlier run."
            )
        if run and run.job_record.get("stopped_early"):
            warnings.append(STOPPED_EARLY_WARNING)
        self.current_run, self.stale_warning = None if run_changes else run, " ".join(warnings)
        self.notify_changed()

    def _prepare_job(self) -> tuple[Callable[[], Steps], object]:
        self.check_input()
        model, self._started_spec = self.model.copy(), self.build_spec()
        if self.scheduler and "scheduler" in model.param:
            model.configure(scheduler=self.scheduler)
        return model.steps, (model.settings(), model.compute_fingerprint())
