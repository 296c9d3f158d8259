"""The Predict tab: apply any trained run to the open forest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import holoviews as hv
import pandas as pd
import panel as pn
import param
import xarray as xr
from panel.viewable import Viewable

from galviz.core.errors import InputError
from galviz.core.model import Settings, format_keywords
from galviz.core.parameters import Boolean, Integer, Numbers
from galviz.core.progress import Steps
from galviz.dashboards.components import forms, styles
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.components.share_panel import create_download_button
from galviz.dashboards.components.task import Task, create_job_controls
from galviz.dashboards.link import apply_prefixed_settings, format_prefixed_settings
from galviz.dashboards.trees.explorer import PREDICTED, Explorer, ForestPredictions
from galviz.dashboards.trees.model_selector import RunSelector
from galviz.dashboards.trees.statistics_view import StatisticsView
from galviz.execution.process_pool import run_as_job
from galviz.io.tables.writers import format_csv, serialize_table
from galviz.plots import tree_evaluation
from galviz.trees.data.forest import Forest
from galviz.trees.evaluation import coverage, summary
from galviz.trees.model import StellarMassModel
from galviz.trees.run import TreeRun
from galviz.trees.statistics.catalog_reader import COLUMN_NAMES

_NO_MODEL_MESSAGE = "Train a model first, or select one from the list."
_PLACEHOLDER = (
    "A trained model predicts galaxies for any trees, including dark-matter-only ones. Open them "
    "in the sidebar, select a model, and press Predict galaxies."
)


class MockSettings(Settings):
    """Whether to sample a mock catalog, and the arguments of ``TreeRun.sample``."""

    mock = Boolean(False, label="Sample a mock", doc="Sample whole histories, with their scatter.")
    seed = Integer(0, bounds=(0, 2**31 - 1), label="Seed", doc="The same seed gives the same mock.")
    redshifts = Numbers([], label="Redshifts", doc="Such as 0, 1, 2. Empty keeps every halo.")
    mock_count = Integer(
        1,
        bounds=(1, 20),
        label="Mocks",
        doc="The statistics average this many mocks, of consecutive seeds, and show their spread.",
    )
    apply_onset = Boolean(
        True,
        label="Model the onset of star formation",
        doc="Leave a branch empty until it reaches the masses at which training branches began.",
    )


@dataclass(frozen=True, eq=False)
class PredictionResult:
    """Predictions or a mock catalog, with the warnings and scores to show above them."""

    catalog: xr.Dataset
    other_draws: list[xr.Dataset]
    """The mocks of the following seeds, with only the columns that the statistics read."""
    notes: list[str]

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.catalog.to_dataframe()

    def serialize_parquet(self) -> bytes:
        """Return the catalog as a Parquet file, which unlike CSV holds its units and its box."""
        catalog = self.catalog
        units = {str(name): unit for name in catalog if (unit := catalog[name].attrs.get("units"))}
        return serialize_table(self.table, ".parquet", units, catalog.attrs)


def _apply_run(
    run: TreeRun,
    forest: Forest,
    mock: bool,
    seed: int,
    redshifts: list[float],
    mock_count: int,
    apply_onset: bool,
) -> PredictionResult:
    model, other_draws = run.trained_model, []
    sample = partial(model.sample_catalog, forest, redshifts=redshifts, apply_onset=apply_onset)
    halos = sample(seed) if mock else model.predict(forest)
    for offset in range(1, mock_count if mock else 1):
        draw = sample(seed + offset)
        other_draws.append(draw[[name for name in COLUMN_NAMES if name in draw]])
    notes = halos.attrs.get("caveats", "").splitlines()
    if forest.fingerprint == run.input_record.fingerprint:
        notes.append("The model was trained on these trees, so it fits them better than others.")
    elif "stellar_mass" in forest:
        try:
            scores = run.evaluate(forest, None if mock else halos)
            notes.append(f"Against the true stellar masses: {summary.format_headline(scores)}")
        except InputError as error:
            notes.append(str(error))
    return PredictionResult(halos, other_draws, notes)


class PredictPanel(pn.viewable.Viewer):
    """The Predict tab. Its result is cleared when the forest, the run or a setting changes."""

    result: param.Parameter[PredictionResult | None] = param.Parameter(None)

    def __init__(self, state: LabState[StellarMassModel], explorer: Explorer) -> None:
        super().__init__()
        self.state, self.explorer, self.options = state, explorer, MockSettings()
        self.run_selector = RunSelector(state.files.workspace, state.report_error)
        self.task = Task(self._prepare_job, self._on_result)
        self.statistics_view = StatisticsView(state.files, state.report_error)
        self._settings_by_link_prefix: dict[str, Settings] = {
            "paint_": self.options,
            "statistics_": self.statistics_view.settings,
        }
        self._is_requested_by_link = False
        self._inputs = [
            state.model.param.forest,
            state.model.param.run,
            self.run_selector.param.run,
        ]
        settings = (self.options.param[name] for name in self.options.get_declared_settings())
        pn.bind(self._clear_result, *self._inputs, *settings, watch=True)

    @property
    def run(self) -> TreeRun | None:
        """The selected run, or the latest one if none is selected."""
        return self.run_selector.run if self.run_selector.selected_name else self.state.model.run

    def build_query(self) -> dict[str, str]:
        """Return the query parameters that reproduce the result."""
        if not (self.result or self._is_requested_by_link):
            return {}
        query = {"painted": "True"}
        for prefix, settings in self._settings_by_link_prefix.items():
            query |= format_prefixed_settings(settings, prefix)
        return query

    def apply_query(self, query: dict[str, str], errors: list[str]) -> None:
        """Remove this tab's parameters from ``query``, and apply them."""
        self._is_requested_by_link = False
        for prefix, settings in self._settings_by_link_prefix.items():
            apply_prefixed_settings(settings, prefix, query, errors)
        self._is_requested_by_link = bool(query.pop("painted", ""))

    def start_linked_job(self) -> None:
        """Start the job that a link requested, once the forest and the run are open."""
        is_open = self.explorer.forest is self.state.model.forest and not self.state.blocking_reason
        if self._is_requested_by_link and self.run and is_open:
            self.task.play()

    def generate_code(self) -> list[str]:
        """Return the Python statements that compute the result for the forest ``other``."""
        keywords, draws = self.options.get_changed_settings(), "catalog"
        if not keywords.pop("mock", False):
            return ["catalog = run.predict(other)", *self.statistics_view.generate_code(draws)]

        def format_call(*arguments: str) -> str:
            return f"run.sample({', '.join(filter(None, [*arguments, format_keywords(keywords)]))})"

        if (count := keywords.pop("mock_count", 1)) == 1:
            statements = [f"catalog = {format_call('other')}"]
        else:
            first_seed, draws = keywords.pop("seed", 0), "mocks"
            seeds = f"range({first_seed}, {first_seed + count})"
            statements = [
                f"mocks = [{format_call('other', 'seed')} for seed in {seeds}]",
                "catalog = mocks[0]",
            ]
        return statements + self.statistics_view.generate_code(draws)

    def plot_result(self) -> hv.Overlay:
        """Plot the result against halo mass."""
        assert self.result and self.run
        halos = tree_evaluation.subsample_rows(self.result.table)
        quantity = self.explorer.get_run_property(self.run)
        return tree_evaluation.plot_predictions(halos, quantity, self.options.mock)

    def _clear_result(self, *_: object) -> None:
        self.task.reset()
        if self.result:
            self.result = None
            self.statistics_view.set_catalogs([])
            self.explorer.reset_predictions()
        self.start_linked_job()

    def _prepare_job(self) -> tuple[Callable[[], Steps], None]:
        self.run_selector.ensure_open()
        self.state.check_input()
        if not (run := self.run):
            raise InputError(_NO_MODEL_MESSAGE)
        forest = self.explorer.forest.with_columns(run.trained_model.required_columns)
        return partial(run_as_job, _apply_run, run, forest, *self.options.settings().values()), None

    def _on_result(self, result: PredictionResult) -> None:
        assert self.run
        predictions = ForestPredictions.from_table(self.explorer.forest, self.run, result.table)
        self.explorer.set_predictions(predictions, color=PREDICTED)
        self.statistics_view.set_catalogs([result.catalog, *result.other_draws])
        self._is_requested_by_link, self.result = False, result

    def _format_status(self, result: PredictionResult | None, forest: Forest, *_: object) -> str:
        if result:
            count = len(result.table)
            return f"Predicted {count:,} halos of {forest.name}. Browse shows their growth."
        if self.run:
            return f"Applies the model trained on {self.run.input_record.name} to {forest.name}."
        return ""

    def _create_result_view(self, result: PredictionResult | None, *_: object) -> list[Viewable]:
        description = styles.create_hint(self.run.description if self.run else "")
        if result is None or self.run is None:
            return [description, styles.create_placeholder(_PLACEHOLDER)]
        text = styles.format_paragraph(" ".join(result.notes), "hint")
        text += styles.format_paragraph(_describe_extrapolation(result.table), "warning")
        name = "mock" if self.options.mock else "predictions"
        formats: dict[str, Callable[[], bytes | str]] = {
            "CSV": lambda: format_csv(result.table),
            "Parquet": result.serialize_parquet,
        }
        buttons = [
            create_download_button(
                f"{name.title()} ({label})", f"{name}.{label.lower()}", get_content, margin=(4, 10)
            )
            for label, get_content in formats.items()
        ]
        return [
            description,
            styles.create_html_pane(text),
            self.statistics_view.create_view(self.plot_result, buttons),
        ]

    def _can_apply_onset(self, is_mock: bool, *_: object) -> bool:
        return bool(is_mock and self.run and self.run.input_record.onset)

    def __panel__(self) -> pn.Column:
        run_selector = self.run_selector.create_widget(
            "Model", "The latest run", self.state.model.param.run
        )
        run_selector.width = 220
        mock_field, *sampling_fields, onset_field = (
            forms.create_field(self.options, name, self.state.report_error)
            for name in self.options.get_declared_settings()
        )
        mock_field.param.update(sizing_mode=None, width=120, align="end", margin=(3, 10, 12, 10))
        is_mock = self.options.param.mock
        for field in sampling_fields:
            field.param.update(sizing_mode=None, width=85, visible=is_mock)
        onset_field.visible = pn.bind(self._can_apply_onset, is_mock, *self._inputs)
        status = pn.bind(self._format_status, self.param.result, *self._inputs)
        dependencies = self.param.result, self.run_selector.param.run, self.explorer.param.shown
        return pn.Column(
            pn.FlexBox(
                run_selector,
                mock_field,
                *sampling_fields,
                align_items="flex-end",
                **styles.STRETCH_WIDTH,
            ),
            onset_field,
            create_job_controls(
                self.task,
                "Predict galaxies",
                can_pause=False,
                idle_text=status,
                format_error=self.state.format_error,
            ),
            styles.create_reactive_column(
                self._create_result_view, *dependencies, **styles.STRETCH_BOTH
            ),
            **styles.STRETCH_BOTH,
        )


def _describe_extrapolation(halos: pd.DataFrame) -> str:
    """Count the halos outside the training range by reason, or return "" if there are none."""
    if not (counts := coverage.count_reasons(halos["outside_training_reason"])):
        return ""
    return (
        f"{sum(counts.values()):,} of {len(halos):,} halos are outside the training range "
        f"({coverage.format_reason_counts(counts)}). Browse marks them with crosses."
    )
