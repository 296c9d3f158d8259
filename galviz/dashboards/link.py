"""A lab's ``LabSpec`` and view as URL query parameters, and restoring a lab from them or a run."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import PurePosixPath
from typing import Any, Protocol

from galviz.core.errors import InputError
from galviz.core.model import Settings
from galviz.dashboards.components.file_input.files import open_saved_run
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.components.task import run_in_background
from galviz.dashboards.lab_spec import LabSpec
from galviz.io.run import Run, RunReference

type Query = dict[str, str]


class LinkedLab(Protocol):
    """The members of a lab that its link uses."""

    state: LabState[Any]

    @property
    def kind(self) -> str: ...

    @property
    def live_tab(self) -> str: ...

    @property
    def panels(self) -> Mapping[str, object]: ...


class LabLink[LabType: LinkedLab]:
    """Converts a lab's settings, run and tab to and from a query. Subclasses add its input."""

    def __init__(self, lab: LabType) -> None:
        self.lab, self.state, self.model = lab, lab.state, lab.state.model
        self._loading_runs: dict[str, Query] = {}  # the parameters of each, by key

    def build_input_query(self) -> Query:
        """Return the parameters that reopen the lab's input, and those of its own panels."""
        return {}

    def build_run_input_query(self, run: Run) -> Query:
        """Return the parameters that reopen the input of ``run``."""
        return {}

    def apply_input_query(self, query: Query, errors: list[str]) -> None:
        """Open the input that ``query`` describes, and remove its parameters from ``query``."""

    def build_query(self) -> Query:
        """Return the parameters that reproduce the page."""
        state = self.state
        settings = self.model.format_settings(state.build_spec().changed_settings)
        query = {"lab": self.lab.kind} | self.build_input_query() | settings
        for key, run in (("run", self.model.run), ("pinned", state.comparison.pinned)):
            reference = RunReference.from_run(run) if run else None
            query |= self._loading_runs.get(key) or self.format_run_query(key, reference)
        if state.sweep_name:
            query["saved_sweep"] = state.sweep_name
        if state.tab != next(iter(self.lab.panels)):
            query["tab"] = state.tab
        return query

    def format_run_query(self, key: str, reference: RunReference | None) -> Query:
        """Return the name and the id of a run under ``key``, if the workspace has it."""
        if reference and (file := self.state.files.workspace.find_run_file(reference)):
            return {key: PurePosixPath(file).stem, f"{key}_id": reference.run_id}
        return {}

    def pop_run_name(self, query: Query, key: str, errors: list[str]) -> str:
        """Remove the run under ``key`` from ``query``, and return its present name or ""."""
        reference = RunReference(query.pop(key, ""), query.pop(f"{key}_id", ""))
        if not reference.name:
            return ""
        if not (file := self.state.files.workspace.find_run_file(reference)):
            errors.append(f"The run '{reference.name:.80}' is not in the workspace.")
        return PurePosixPath(file).stem

    def apply_query(self, query: Mapping[str, str]) -> None:
        """Apply the valid parameters of ``query``, and report the invalid ones."""
        state, remaining, errors = self.state, dict(query), list[str]()
        state.discard_invalid_entries()
        if (tab := remaining.pop("tab", state.tab)) in self.lab.panels:
            state.tab = tab
        else:
            errors.append(f"No tab is named '{tab:.40}'.")
        apply_text_settings(
            self.model, pop_entries(remaining, self.model.get_setting_names()), errors
        )
        for key in ("run", "pinned"):
            self._load_run(remaining, key, errors)
        if sweep_name := remaining.pop("saved_sweep", ""):
            if sweep_name in state.files.workspace.list_sweeps():
                state.sweep_name = sweep_name
            else:
                errors.append(f"The sweep '{sweep_name:.80}' is not in the workspace.")
        self.apply_input_query(remaining, errors)
        errors += [f"No setting is named '{name:.40}'." for name in remaining]
        state.report_link_errors(errors)

    def restore_run(self, run: Run) -> None:
        """Display ``run`` with its settings, and with its input if the workspace has it."""
        if self.state.task.is_busy:
            raise InputError("A job is running in that lab. Wait for it, or press Reset there.")
        self.state.report_error(None)
        settings = self.model.format_settings(LabSpec.from_run(run).settings)
        self.apply_query(self.build_run_input_query(run) | settings)
        self.model.run, self.state.tab = run, self.lab.live_tab

    def _load_run(self, query: Query, key: str, errors: list[str]) -> None:
        """Open the displayed or the pinned run in the background."""
        entries = {name: query[name] for name in (key, f"{key}_id") if name in query}

        def on_result(run: Run) -> None:
            self._loading_runs.pop(key, None)
            if run.kind != self.lab.kind:
                raise InputError(f"{run.name} belongs to another lab.")
            if key == "run":
                self.model.run = self.model.run or run
            else:
                self.state.comparison.pinned = run

        def on_error(error: InputError) -> None:
            self._loading_runs.pop(key, None)
            self.state.report_error(InputError(f"The link's run cannot be shown: {error}"))

        if name := self.pop_run_name(query, key, errors):
            self._loading_runs[key] = entries
            open_run = partial(open_saved_run, self.state.files.workspace, name)
            run_in_background(open_run, on_result, on_error)


def format_prefixed_settings(owner: Settings, prefix: str) -> Query:
    """Return the changed settings of ``owner``, with ``prefix`` before each name."""
    texts = owner.format_settings(owner.get_changed_settings())
    return {prefix + name: text for name, text in texts.items()}


def apply_prefixed_settings(owner: Settings, prefix: str, query: Query, errors: list[str]) -> None:
    """Remove the result of ``format_prefixed_settings`` from ``query``, and apply it."""
    entries = pop_entries(query, [prefix + name for name in owner.get_setting_names()])
    texts = {key.removeprefix(prefix): text for key, text in entries.items()}
    apply_text_settings(owner, texts, errors)


def apply_text_settings(owner: Settings, texts: Mapping[str, str], errors: list[str]) -> None:
    """Parse and set the valid ``texts``, and append a message to ``errors`` for each other one."""
    values = {}
    for name, text in texts.items():
        try:
            values[name] = owner.get_setting(name).parse_value(text)
        except InputError as error:
            errors.append(error.format_message(owner.get_label))
    owner.configure(**values)


def pop_entries(query: Query, names: Iterable[str]) -> Query:
    """Remove and return the entries of ``query`` whose keys are in ``names``."""
    return {name: query.pop(name) for name in names if name in query}
