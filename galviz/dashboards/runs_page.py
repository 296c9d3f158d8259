"""The Runs page, which compares, restores, renames, downloads and deletes saved runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pandas as pd
import panel as pn
import param
import xarray as xr

from galviz.core.errors import InputError, format_list, truncate_text
from galviz.dashboards.components import styles
from galviz.dashboards.components.figure import create_static_plot
from galviz.dashboards.components.file_input.files import open_saved_run
from galviz.dashboards.components.run_comparison import INCOMPARABLE_WARNING
from galviz.dashboards.components.share_panel import create_run_downloads
from galviz.dashboards.components.task import run_in_background
from galviz.dashboards.html_report import describe_input
from galviz.dashboards.lab_spec import LabSpec
from galviz.dashboards.registry import render_report
from galviz.io.run import Run, RunReference
from galviz.io.workspace import Workspace
from galviz.plots.comparison import plot_run_curves


@dataclass(frozen=True)
class _RunSummary:
    """The parts of a run that the page keeps in memory."""

    kind: str
    reference: RunReference
    table_row: dict[str, str]
    details: dict[str, str]
    curve: xr.DataArray
    sample_digest: str


@lru_cache(4096)
def _summarize_run(root: str, name: str, _file_version: tuple[int, int]) -> _RunSummary:
    run = open_saved_run(Workspace(root), name)
    spec = LabSpec.from_run(run)
    model = spec.model_type
    changed_settings = ", ".join(
        f"{setting}={truncate_text(text)}"
        for setting, text in model.format_settings(spec.changed_settings).items()
    )
    table_row = {
        "Run": name,
        "Lab": run.kind,
        "Input": run.input_record.name,
        "Result": "Stopped early. " * run.job_record.get("stopped_early", False) + run.headline(),
        "Settings": changed_settings or "defaults",
        "Created (UTC)": run.data.attrs["created"][:19].replace("T", " "),
    }
    scores, settings = run.scores().iloc[:, 0], model.format_settings(run.settings)
    details = (
        {f"{scores.name}: {label}": str(text) for label, text in scores.items()}
        | {model.get_label(setting): text for setting, text in settings.items()}
        | describe_input(run)
    )
    curve = run.get_comparison_curve().copy()
    return _RunSummary(
        run.kind, RunReference.from_run(run), table_row, details, curve, run.compute_sample_digest()
    )


class RunsPage(param.Parameterized):
    """The list of a workspace's runs, and the actions on those that are selected."""

    error: param.Parameter[InputError | None] = param.Parameter(None)
    selected_names = param.List([], item_type=str)
    status = param.String(doc="The outcome of the latest rename, deletion or undo.")
    undo_moves = param.List([], item_type=tuple, doc="Pairs of a moved file and its old run name.")

    def __init__(self, workspace: Workspace, restore_run: Callable[[Run], None]) -> None:
        super().__init__()
        self.workspace, self._restore_run = workspace, restore_run
        self._summaries: dict[str, _RunSummary] = {}
        self._table_container = pn.Column(**styles.STRETCH_WIDTH)
        self._name_input = pn.widgets.TextInput(placeholder="New name", width=200, margin=(4, 4))

    def refresh(self) -> None:
        """Reread the workspace's runs."""
        run_in_background(
            self._read_summaries, self._show_table, lambda error: self.param.update(error=error)
        )

    def _read_summaries(self) -> tuple[dict[str, _RunSummary], list[str]]:
        summaries, errors = {}, []
        for name in self.workspace.list_runs():
            try:
                stat = self.workspace.resolve_path(self.workspace.resolve_run_file(name)).stat()
                file_version = stat.st_mtime_ns, stat.st_size
                summaries[name] = _summarize_run(str(self.workspace.root), name, file_version)
            except InputError as error:
                errors.append(f"Skipped the run '{name}': {error}")
        return summaries, errors

    def _show_table(self, result: tuple[dict[str, _RunSummary], list[str]]) -> None:
        self._summaries, errors = result
        names = list(self._summaries)

        def select_rows(indices: list[int]) -> None:
            self.selected_names = [names[index] for index in indices]

        # A new table each time: Tabulator fails if its columns change while it is building.
        table = styles.create_data_table(
            pd.DataFrame([summary.table_row for summary in self._summaries.values()]),
            disabled=True,
            selectable="checkbox",
            selection=[index for index, name in enumerate(names) if name in self.selected_names],
            pagination=None,
            layout="fit_columns",
            widths={
                "Run": "17%",
                "Lab": 75,
                "Input": "14%",
                "Settings": "18%",
                "Created (UTC)": "12%",
            },
            max_height=330,
            **styles.STRETCH_WIDTH,
        )
        self._table_container[:] = [table] if names else []
        with param.discard_events(self):
            styles.watch_parameters(select_rows, table.param.selection)
        self.param.trigger("selected_names")  # unchanged names may now refer to other runs
        if errors:
            self.error = InputError(" ".join(errors))

    def _find_listed_file(self, name: str) -> str:
        """Return the file of the run listed as ``name``, which another visitor may have moved."""
        if not (file := self.workspace.find_run_file(self._summaries[name].reference)):
            raise InputError(f"The run '{name}' has been deleted since this list was loaded.")
        return file

    def _open_selected(self) -> Run:
        """Open the selected run. An error is displayed too, since a download cannot show one."""
        try:
            file = self._find_listed_file(self.selected_names[0])
            return open_saved_run(self.workspace, Path(file).stem)
        except InputError as error:
            self.error = error
            raise

    def _restore_selected(self) -> None:
        try:
            if self.selected_names:
                self._restore_run(self._open_selected())
        except InputError as error:
            self.error = error

    def _move_selected(self, directory: str, new_name: str | None = None) -> None:
        """Move the selected runs and deselect them, so that a second click moves nothing."""
        moves, self.error = [], None
        try:
            for name in self.selected_names:
                file, target = (
                    self._find_listed_file(name),
                    name if new_name is None else new_name,
                )
                moves.append((self.workspace.move_run(file, directory, target), name))
        except InputError as error:
            self.error = error
        if moves:
            old_names = format_list(name for _, name in moves)
            status = (
                f"Moved {old_names} to the workspace's trash."
                if new_name is None
                else f"Renamed {old_names} to {Path(moves[0][0]).stem}."
            )
            self.param.update(selected_names=[], undo_moves=moves, status=status)
            self._name_input.value = ""
            self.refresh()

    def _undo_move(self) -> None:
        names, self.status = [], ""
        try:
            for file, name in self.undo_moves:
                names.append(Path(self.workspace.move_run(file, "runs", name)).stem)
        except InputError as error:
            self.error = error
        self.undo_moves = self.undo_moves[len(names) :]  # those that failed can be retried
        if names:
            self.status = f"Recovered {format_list(names)}."
            self.refresh()

    def _create_comparison(self, names: list[str]) -> pn.viewable.Viewable:
        if not names:
            return styles.create_placeholder(
                "Select a run to restore, download, rename or delete it, or several to compare."
                if self._summaries
                else "No runs yet. Each job that finishes in a lab is saved here."
            )
        summaries = {name: self._summaries[name] for name in names}
        plots = [
            create_static_plot(
                plot_run_curves(
                    {name: run.curve for name, run in summaries.items() if run.kind == kind}
                )
            )
            for kind in sorted({summary.kind for summary in summaries.values()})
        ]
        details = pd.DataFrame({name: summary.details for name, summary in summaries.items()})
        if len(names) > 1:
            details = details[details.nunique(axis=1, dropna=False) > 1]
        details = details.map(truncate_text, na_action="ignore")
        is_comparable = len({summary.sample_digest for summary in summaries.values()}) == 1
        warning = styles.format_paragraph("" if is_comparable else INCOMPARABLE_WARNING, "warning")
        details_column = pn.Column(
            styles.create_html_pane(warning),
            styles.create_heading("Differences" if len(names) > 1 else "Settings and scores"),
            styles.create_html_pane(styles.format_table(details), css_classes=["details"]),
            scroll=True,
            max_width=560,
            **styles.STRETCH_BOTH,
        )
        return pn.Row(*plots, details_column, **styles.STRETCH_BOTH)

    def create_page(self) -> pn.Column:
        """Return the page's layout."""
        selection = self.param.selected_names.rx()
        is_not_single = selection.rx.len() != 1
        actions = pn.FlexBox(
            styles.create_button(
                "Restore", self._restore_selected, color="primary", disabled=is_not_single
            ),
            *create_run_downloads(
                self._open_selected,
                render_report,
                selection.rx.pipe(lambda names: names[0] if names else "run"),
                is_not_single,
            ),
            self._name_input,
            styles.create_button(
                "Rename",
                lambda: self._move_selected("runs", self._name_input.value or ""),
                disabled=is_not_single,
            ),
            styles.create_button(
                "Delete", lambda: self._move_selected("trash"), disabled=selection.rx.len() == 0
            ),
            styles.create_button(
                "Undo", self._undo_move, disabled=self.param.undo_moves.rx().rx.len() == 0
            ),
            margin=(4, 6),
            **styles.STRETCH_WIDTH,
        )
        return pn.Column(
            actions,
            styles.create_alert(self.param.error),
            styles.create_html_pane(
                pn.bind(styles.format_paragraph, self.param.status, "done"), min_height=22
            ),
            self._table_container,
            styles.create_reactive_column(
                lambda names: [self._create_comparison(names)],
                self.param.selected_names,
                **styles.STRETCH_BOTH,
            ),
            **styles.STRETCH_BOTH,
        )
