"""The Sweep tab: a grid or random search whose plots update as trials finish."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import panel as pn
import param
import xarray as xr
from panel.widgets import Widget

from galviz.core.errors import InputError
from galviz.core.model import Settings
from galviz.core.parameters import Boolean, Integer, Setting
from galviz.core.progress import Steps
from galviz.dashboards.components import forms, styles
from galviz.dashboards.components.figure import create_live_plot
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.components.share_panel import create_download_button
from galviz.dashboards.components.task import Task, TaskMode, create_job_controls, run_in_background
from galviz.execution.search_space import parse_space
from galviz.execution.sweep import StoredSweep, Sweep
from galviz.execution.sweep_file import open_sweep, trial_settings
from galviz.io.tables.writers import format_csv
from galviz.plots import comparison

MAX_TRIALS = 200
_MAX_LISTED_SWEEPS = 30
SWEEP_WORKER_COUNT = 2
_OTHER_INPUT_WARNING = "This sweep was run on another input than the one on the page."
_VALUES_HELP = "A list of values or, for random trials, a range such as 0.001..0.1."


class SweepOptions(Settings):
    """The options of the tab that have a text field."""

    trial_count = Integer(
        0, bounds=(0, MAX_TRIALS), zero_label="Full grid", label="Random trials",
        doc="The number of random trials. Empty or 0 runs every combination.",
    )  # fmt: skip


class SweepPanel(pn.viewable.Viewer):
    """Sweeps a lab's model. ``initial_values`` is the first search space, as text by setting."""

    varied_names = param.List([], item_type=str, label="Settings to vary")
    saved_name = param.String(label="Saved sweeps")
    results: param.Parameter[Any] = param.Parameter(None, doc="The dataset of trials, or None.")

    def __init__(self, state: LabState[Any], initial_values: Mapping[str, str]) -> None:
        super().__init__(varied_names=list(initial_values))
        self.state, self.model, self._value_texts = state, state.model, dict(initial_values)
        self._results_title = self._job_input_title = ""
        self.options, self._is_resuming = SweepOptions(), False
        self._input_matches: dict[tuple[object, ...], bool] = {}
        self.task = Task(self._prepare_job, self._show_results)
        self.task.param.watch(lambda event: self._show_results(event.new.get("sweep")), "live")
        self._saved_select = pn.widgets.Select.from_param(
            self.param.saved_name, options=[""], width=320
        )
        styles.watch_parameters(self._update_saved_select, self.task.param.mode)

    def _prepare_job(self) -> tuple[Callable[[], Steps], str]:
        state = self.state
        state.check_input()
        if self._is_resuming:
            return self._prepare_resumed_job()
        space = parse_space(
            self.model, (f"{name}={self._value_texts[name]}" for name in self.varied_names)
        )
        # The base model takes the first value of each varied setting. The sweep's identity then
        # does not change when the best trial is applied to the page, so the sweep still resumes.
        base_model = self.model.copy([{name: value} for name in space for value in space[name]])
        base_model.configure_trial({name: values[0] for name, values in space.items()})
        sweep = Sweep(
            base_model,
            space,
            self.options.trial_count,
            scheduler=state.scheduler,
            workers=SWEEP_WORKER_COUNT,
        )
        if len(sweep.trials) > MAX_TRIALS:
            raise InputError(
                f"The app runs at most {MAX_TRIALS} trials, got {len(sweep.trials):,}. For more, "
                "use the command `galviz sweep`."
            )
        self._job_input_title, self.saved_name = state.build_spec().input_name, ""
        # The title may contain a varied setting, so an existing file is found by identity alone.
        stem = re.sub(r"[^\w-]+", "_", self._job_input_title)[:40]
        directory = state.files.workspace.ensure_directory("sweeps")
        path = next(
            directory.glob(f"*-{sweep.identity}.nc"), directory / f"{stem}-{sweep.identity}.nc"
        )
        sweep.path, state.sweep_name = path, path.stem
        return sweep.steps, sweep.identity

    def _resume_saved_sweep(self) -> None:
        self._is_resuming = True
        try:
            self.task.play()
        finally:
            self._is_resuming = False

    def _prepare_resumed_job(self) -> tuple[Callable[[], Steps], str]:
        """Run the missing trials of the selected sweep with its own settings, not the page's."""
        sweep = StoredSweep(
            self.model,
            self.results,
            scheduler=self.state.scheduler,
            workers=SWEEP_WORKER_COUNT,
            path=self.state.files.workspace.resolve_path(f"sweeps/{self.saved_name}.nc"),
        )
        if not sweep.has_same_input:
            raise InputError(f"{_OTHER_INPUT_WARNING} Open that input to resume it.")
        self._job_input_title = self._results_title
        return sweep.steps, sweep.identity

    def _has_same_input(self, results: xr.Dataset) -> bool:
        """Return whether ``results`` are of the page's input. Digests are slow, so it is cached."""
        spec = self.state.build_spec()
        key = results.attrs["identity"], spec.fingerprint, *spec.runs.values()
        if key not in self._input_matches:
            self._input_matches[key] = False
            with suppress(InputError):  # such as a column that this input lacks
                self._input_matches[key] = StoredSweep(self.model, results).has_same_input
        return self._input_matches[key]

    def _show_results(self, results: xr.Dataset | None) -> None:
        if results is not None:
            self._results_title = self._job_input_title
            if self.results is None or not results.identical(self.results):
                self.results = results

    def _read_sweep(self, name: str) -> tuple[xr.Dataset, datetime]:
        """Return a saved sweep and its modification time."""
        with self.state.files.workspace.open_sandboxed(f"sweeps/{name}.nc") as path:
            return open_sweep(path), datetime.fromtimestamp(path.stat().st_mtime)

    def _update_saved_select(self, mode: TaskMode) -> None:
        if mode == TaskMode.IDLE:
            run_in_background(
                self._list_saved_sweeps, self._set_saved_options, self.state.report_error
            )

    def _set_saved_options(self, names_by_label: dict[str, str]) -> None:
        """List the saved sweeps, and open the link's one if the tab is still empty."""
        self._saved_select.options = names_by_label
        is_empty = self.results is None and self.task.mode == TaskMode.IDLE
        if is_empty and self.state.sweep_name in names_by_label.values():
            self.saved_name = self.state.sweep_name

    def _list_saved_sweeps(self) -> dict[str, str]:
        """Return the names of the latest sweeps of this type of model, by label."""
        names_by_label = {"": ""}
        latest_names = self.state.files.workspace.list_sweeps()[:_MAX_LISTED_SWEEPS]
        for name in filter(None, dict.fromkeys([*latest_names, self.state.sweep_name])):
            with suppress(InputError):
                results, modified_time = self._read_sweep(name)
                if {*json.loads(results.attrs["settings"])} <= {*self.model.get_setting_names()}:
                    varied = results.attrs["varied"].replace(",", ", ")
                    names_by_label[f"{modified_time:%d %b %H:%M}, {varied}: {name}"] = name
        return names_by_label

    @param.depends("saved_name", watch=True)
    def _open_saved_sweep(self) -> None:
        if self.saved_name:
            with self.state.catch_input_errors():
                self.task.reset()
                results, _ = self._read_sweep(self.saved_name)
                self._results_title, self.results = f"The saved sweep {self.saved_name}", results
                self.state.sweep_name = self.saved_name

    def _apply_best_trial(self) -> None:
        with self.state.catch_input_errors():
            settings = trial_settings(self.results, self.results.attrs["best_trial"])
            self.model.apply_settings({**self.model.legacy_settings, **settings})

    def _format_summary(self, results: xr.Dataset | None, *_: object) -> str:
        if results is None:
            return "An interrupted sweep resumes when it is started again."
        table, best_trial = results.to_dataframe(), results.attrs["best_trial"]
        objective, varied_names = results.attrs["objective"], results.attrs["varied"].split(",")
        settings = self._get_declared_settings()
        sentences = [f"{self._results_title}: {table['done'].sum()} of {len(table)} trials done."]
        if not self._has_same_input(results):
            sentences.append(_OTHER_INPUT_WARNING)
        if best_trial >= 0:
            values = (f"{settings[name].label} {table[name][best_trial]}" for name in varied_names)
            score = f"{objective.replace('_', ' ')}: {table[objective][best_trial]:.4f}"
            sentences.append(f"Best {score}, with {', '.join(values)}.")
            if any(
                name in settings and name not in varied_names and self._get_value(name) != value
                for name, value in trial_settings(results, best_trial).items()
            ):
                sentences.append("Its other settings differ from those on the page.")
        if len(errors := table["error"][table["error"] != ""]):
            sentences.append(f"{len(errors)} failed: {errors.iloc[0]}")
        return " ".join(sentences)

    def _get_declared_settings(self) -> dict[str, Setting[Any]]:
        """Return the settings of the model's input, if it has any, and of the model."""
        data = getattr(self.model, self.model.input_name)
        input_settings = data.get_declared_settings() if isinstance(data, Settings) else {}
        return input_settings | self.model.get_declared_settings()

    def _get_value(self, name: str) -> object:
        return getattr(self.model.get_setting_owner(name), name)

    def _create_values_widget(self, name: str) -> Widget:
        """Return the widget that lists the values to try for the setting ``name``."""
        setting = self._get_declared_settings()[name]
        values = [False, True] if isinstance(setting, Boolean) else getattr(setting, "objects", [])
        choices = [setting.format_value(value) for value in values]
        default_text = ",".join(choices) or setting.format_value(self._get_value(name))
        text = self._value_texts.setdefault(name, default_text)
        options: dict[str, Any] = {"label": setting.label, "width": 200}
        widget: Widget = (
            pn.widgets.MultiChoice(options=choices, value=text.split(","), **options)
            if choices
            else pn.widgets.TextInput(value=text, description=_VALUES_HELP, **options)
        )

        def store_text(value: str | list[str]) -> None:
            self._value_texts[name] = value if isinstance(value, str) else ",".join(value)

        pn.bind(store_text, widget, watch=True)
        return widget

    def _create_plots(self) -> pn.Row:
        placeholder = styles.create_placeholder("The trials appear here as they finish.")
        row = pn.Row(placeholder, **styles.STRETCH_BOTH)

        def replace_placeholder(results: xr.Dataset | None) -> None:
            if results is not None and row[0] is placeholder:
                row.objects = [
                    create_live_plot(
                        lambda: comparison.plot_heat_map(self.results), self.param.results
                    ),
                    create_live_plot(
                        lambda: comparison.plot_parallel_coordinates(self.results),
                        self.param.results,
                    ),
                ]

        styles.watch_parameters(replace_placeholder, self.param.results)
        return row

    def _create_controls(self) -> pn.Column:
        has_no_best_trial = pn.bind(
            lambda results: results is None or results.attrs["best_trial"] < 0, self.param.results
        )
        is_running = self.task.param.mode.rx() != TaskMode.IDLE
        can_resume = pn.bind(
            lambda name, results: bool(
                name
                and results is not None
                and not (results["done"] & (results["error"] == "")).all()
            ),
            self.param.saved_name,
            self.param.results,
        )
        buttons = [
            styles.create_button(
                "Resume", self._resume_saved_sweep, visible=can_resume, disabled=is_running
            ),
            styles.create_button(
                "Apply best settings",
                self._apply_best_trial,
                disabled=is_running.rx.or_(has_no_best_trial),
            ),
            create_download_button(
                "Trials (CSV)",
                "sweep.csv",
                lambda: format_csv(self.results.to_dataframe().reset_index()),
                disabled=has_no_best_trial,
            ),
        ]
        return create_job_controls(
            self.task,
            "Start sweep",
            can_pause=False,
            extra_buttons=buttons,
            format_error=self.state.format_error,
        )

    def __panel__(self) -> pn.Column:
        names_by_label = {
            str(setting.label): name for name, setting in self._get_declared_settings().items()
        }
        value_widgets = pn.FlexBox(**styles.STRETCH_WIDTH)

        def update_value_widgets(names: list[str]) -> None:
            value_widgets.objects = [self._create_values_widget(name) for name in names]

        styles.watch_parameters(update_value_widgets, self.param.varied_names)
        summary = pn.bind(self._format_summary, self.param.results, self.state.param.changed)
        trial_count_field = forms.create_field(self.options, "trial_count", self.state.report_error)
        trial_count_field.param.update(sizing_mode=None, width=120, margin=(5, 10))
        return pn.Column(
            pn.Row(
                pn.widgets.MultiChoice.from_param(
                    self.param.varied_names, options=names_by_label, **styles.STRETCH_WIDTH
                ),
                trial_count_field,
                self._saved_select,
                **styles.STRETCH_WIDTH,
            ),
            value_widgets,
            self._create_controls(),
            styles.create_html_pane(
                pn.bind(styles.format_paragraph, summary, "sweep"), min_height=24
            ),
            self._create_plots(),
            **styles.STRETCH_BOTH,
        )
