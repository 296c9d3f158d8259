"""Comparison of a lab's latest run with the previous one, or with a pinned reference."""

from collections.abc import Callable
from typing import Any

import holoviews as hv
import pandas as pd
import panel as pn
import param
import xarray as xr

from galviz.core.errors import truncate_text
from galviz.core.model import Model
from galviz.dashboards.components import styles
from galviz.dashboards.components.task import Task, TaskMode
from galviz.io.run import Run
from galviz.plots import theme

INCOMPARABLE_WARNING = (
    "These runs were scored on different samples, so their scores cannot be compared directly."
)


def _get_comparison_curve(run: Run) -> xr.DataArray:
    return run.get_comparison_curve()


class RunComparison(param.Parameterized):
    """Tracks the run that the running job, or else the latest run, is compared with."""

    pinned: param.Parameter[Any] = param.Parameter(doc="The run that the user pinned, or None.")
    reference: param.Parameter[Any] = param.Parameter(
        doc="The pinned run, or else the previous one. It is never the displayed run."
    )

    def __init__(self, model: Model[Any], task: Task) -> None:
        super().__init__()
        self._model, self._task = model, task
        self._recent_runs: list[Run] = []  # at most two, newest first
        styles.watch_parameters(self._update_reference, *self.dependencies[:3])

    @property
    def dependencies(self) -> list[param.Parameter[Any]]:
        """The parameters on which a view of the comparison depends."""
        return [
            self._model.param.run,
            self._task.param.mode,
            self.param.pinned,
            self.param.reference,
        ]

    @property
    def displayed_run(self) -> Run | None:
        """The latest run, or None while a job is running."""
        return self._model.run if self._task.mode == TaskMode.IDLE else None

    @property
    def reference_label(self) -> str:
        """The name of ``reference`` in a legend or a table."""
        is_pinned = self.pinned is not None and self.reference is self.pinned
        return "Pinned run" if is_pinned else "Previous run"

    def toggle_pin(self) -> None:
        """Pin the latest run, or remove the pin if there is one."""
        self.pinned = None if self.pinned else self._model.run

    def draw_reference_curve(
        self, get_curve: Callable[[Any], xr.DataArray | None] = _get_comparison_curve
    ) -> hv.Element:
        """Draw the one-dimensional ``get_curve(reference)``. The layer is empty without one."""
        curve = get_curve(self.reference) if self.reference else None
        x, y = ([], []) if curve is None else (curve[curve.dims[0]], curve)
        return theme.draw_line(x, y, self.reference_label, theme.ORANGE, line_dash="dashed")

    def build_table(self, get_scores: Callable[[Any], pd.Series]) -> pd.DataFrame:
        """Return one row for each compared run: its scores, then the settings that differ."""
        runs = {"This run": self.displayed_run, self.reference_label: self.reference}
        runs = {label: run for label, run in runs.items() if run}
        scores = pd.DataFrame({label: get_scores(run) for label, run in runs.items()}).T
        settings = pd.DataFrame({label: self._format_settings(run) for label, run in runs.items()})
        differences = settings[settings.nunique(axis=1, dropna=False) > 1].T
        return pd.concat([scores, differences.map(truncate_text, "ignore")], axis=1)

    def create_view(
        self,
        get_scores: Callable[[Any], pd.Series],
        *dependencies: param.Parameter[Any],
    ) -> pn.Row:
        """Return the pin button and the table, which also updates with ``dependencies``."""
        pinned, run = self.param.pinned, self._model.param.run
        button = styles.create_button(
            pinned.rx().rx.is_(None).rx.where("Pin as reference", "Unpin"),
            self.toggle_pin,
            description="Compare later runs with this one instead of with the previous run.",
            visible=pn.bind(lambda *runs: any(runs), pinned, run),
            width=125,
            margin=(4, 4, 4, 10),
        )
        content = pn.bind(
            lambda *_: self._format_html(get_scores), *self.dependencies, *dependencies
        )
        table = styles.create_html_pane(
            content, css_classes=["comparison"], styles={"overflow-x": "auto"}, align="center"
        )
        return pn.Row(button, table, **styles.STRETCH_WIDTH)

    def _update_reference(self, run: Run | None, *_: object) -> None:
        if run and not any(_is_same_run(run, other) for other in self._recent_runs[:1]):
            self._recent_runs = [run, *self._recent_runs[:1]]
        candidates = filter(None, [self.pinned, *self._recent_runs])
        self.reference = next(
            (other for other in candidates if not _is_same_run(other, self.displayed_run)), None
        )

    def _format_settings(self, run: Run) -> pd.Series:
        """Return the input, the reader options and the settings of ``run`` as text, by label."""
        record = run.input_record
        texts = {"Input": record.name}
        texts |= {name: str(value) for name, value in record.opened.items() if name != "source"}
        texts["Initial weights"] = run.input.get("started_from", {}).get("name", "Random")
        for name, setting in self._model.get_declared_settings().items():
            value = run.settings.get(name, setting.default)
            texts[str(setting.label)] = setting.format_value(value)
        return pd.Series(texts)

    def _format_html(self, get_scores: Callable[[Any], pd.Series]) -> str:
        run, notes = self.displayed_run, []
        if self.pinned and _is_same_run(self.pinned, run):
            notes.append("This run is pinned: later runs are compared with it.")
        if self.reference is None:
            hint = "The next run will be compared with this one." if run else ""
            return styles.format_paragraph(" ".join(notes) or hint, "hint")
        if run and run.compute_sample_digest() != self.reference.compute_sample_digest():
            notes.append(INCOMPARABLE_WARNING)
        table = styles.format_table(self.build_table(get_scores))
        return table + styles.format_paragraph(" ".join(notes), "hint")


def _is_same_run(run: Run, other: Run | None) -> bool:
    """Return whether both have the same records, as a run and its reopened file do."""
    return other is not None and run.data.attrs == other.data.attrs
