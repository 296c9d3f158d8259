"""Selection of a trained run: a pretrained one, or one saved in the workspace."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

import panel as pn
import param

from galviz.core.errors import InputError
from galviz.dashboards.code_export import format_run_expression
from galviz.dashboards.components.file_input.files import locate_run, open_saved_run
from galviz.dashboards.components.task import run_in_background
from galviz.io.run import RunReference
from galviz.io.workspace import Workspace
from galviz.pretrained import PRETRAINED_RUNS
from galviz.registry import open_run
from galviz.trees.run import TreeRun

_SAVED_PREFIX = "runs/"


def _open_tree_run(workspace: Workspace, name: str) -> TreeRun:
    run = (
        open_run(PRETRAINED_RUNS[name])
        if name in PRETRAINED_RUNS
        else open_saved_run(workspace, name.removeprefix(_SAVED_PREFIX))
    )
    if not isinstance(run, TreeRun):
        raise InputError(f"{name:.80} is not a run on merger trees.")
    return run


@lru_cache(4096)
def _read_label(root: str, name: str, _modified_ns: int) -> str:
    """Return the label of a tree run, or "" for any other file. The time is only a cache key."""
    with suppress(InputError):
        run = _open_tree_run(Workspace(root), name)
        return f"{run.name}, on {run.input_record.name}"
    return ""


def _list_runs(workspace: Workspace) -> dict[str, str]:
    """Return the names of all tree runs, by label."""
    options = {f"{name} (pretrained)": name for name in PRETRAINED_RUNS}
    for name in workspace.list_runs():
        modified_ns = workspace.resolve_path(workspace.resolve_run_file(name)).stat().st_mtime_ns
        if label := _read_label(str(workspace.root), _SAVED_PREFIX + name, modified_ns):
            options[label] = _SAVED_PREFIX + name
    return options


class RunSelector(param.Parameterized):
    """The name of a selected run, and that run once it has been opened in the background."""

    selected_name = param.String(doc="The name of a pretrained run, runs/NAME, or empty.")
    run: param.Parameter[TreeRun | None] = param.Parameter(doc="None until the run is open.")

    def __init__(self, workspace: Workspace, report_error: Callable[[InputError], None]) -> None:
        super().__init__()
        self._workspace, self._report_error = workspace, report_error
        pn.bind(self._open_in_background, self.param.selected_name, watch=True)

    def _open_in_background(self, name: str) -> None:
        def on_result(run: TreeRun) -> None:
            if name == self.selected_name and self.run is None:
                self.run = run

        def on_error(error: InputError) -> None:
            if name == self.selected_name:
                self.selected_name = ""
                self._report_error(error)

        self.run = None
        if name:
            run_in_background(partial(_open_tree_run, self._workspace, name), on_result, on_error)

    def ensure_open(self) -> None:
        """Open the selected run synchronously, if the background job has not finished."""
        if self.selected_name and self.run is None:
            self.run = _open_tree_run(self._workspace, self.selected_name)

    @property
    def reference(self) -> RunReference | None:
        """The selected run, once it is open."""
        return RunReference.from_run(self.run) if self.run else None

    def select_run(self, name: str, run_id: str) -> None:
        """Select the run with this id, or by ``name`` alone. Raise InputError if it is missing."""
        location = name
        if name and (run_id or name not in PRETRAINED_RUNS):
            reference = RunReference(name.removeprefix(_SAVED_PREFIX), run_id)
            location = locate_run(self._workspace, reference)
        self.selected_name = location.removesuffix(".nc")
        if name and not location:
            raise InputError(f"The run '{name:.80}' is not in the workspace.")

    def generate_code(self) -> str:
        """Return the statement that opens the selected run as ``run``."""
        expression = self.reference and format_run_expression(self.reference, self._workspace)
        return f"run = {expression}" if expression else "# run: a run that is not in the workspace"

    def create_widget(
        self, label: str, empty_label: str, *dependencies: param.Parameter[object]
    ) -> pn.widgets.Select:
        """Create a Select widget whose options refresh when one of ``dependencies`` changes."""
        widget = pn.widgets.Select(label=label, options={empty_label: ""}, margin=(3, 10))

        def set_options(options: dict[str, str]) -> None:
            options = {empty_label: ""} | options
            unlisted = (
                {}
                if self.selected_name in options.values()
                else {self.selected_name: self.selected_name}
            )
            widget.param.update(options=options | unlisted, value=self.selected_name)

        def refresh_options(*_: object) -> None:
            set_options(dict(zip(widget.labels, widget.values, strict=True)))
            run_in_background(partial(_list_runs, self._workspace), set_options, self._report_error)

        def on_select(name: str) -> None:
            self.selected_name = name

        pn.bind(refresh_options, self.param.selected_name, *dependencies, watch=True)()
        pn.bind(on_select, widget, watch=True)
        return widget
