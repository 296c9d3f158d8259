"""The fiber lab: plan a survey with a network, train one, and animate α."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, override

import holoviews as hv
import panel as pn

from galviz.core.errors import InputError, format_count
from galviz.core.model import format_keywords
from galviz.dashboards.components import forms, styles
from galviz.dashboards.components.file_input.source import InputSource
from galviz.dashboards.components.share_panel import create_share_panel
from galviz.dashboards.components.sweep_panel import SweepPanel
from galviz.dashboards.lab import Lab, WorkspaceLike
from galviz.dashboards.lab_spec import LabSpec
from galviz.dashboards.layout import PanelFactories
from galviz.dashboards.link import LabLink, Query, apply_text_settings, pop_entries
from galviz.dashboards.planning import alpha, alpha_sweep, plan
from galviz.dashboards.planning.alpha import build_report_figures
from galviz.dashboards.planning.classes import (
    CLASS_INPUT_KIND,
    ClassesPanel,
    ClassTableInput,
    SurveySnapshot,
)
from galviz.dashboards.planning.plan import create_weights_select, load_weights
from galviz.dashboards.planning.what_if import WhatIfPanel
from galviz.fibers.planning.model import FiberPlanner
from galviz.fibers.planning.run import SHIPPED_WEIGHTS_ID, PlanRun, get_weights_id
from galviz.fibers.planning.survey import Survey
from galviz.io.run import Run
from galviz.plots import planning as plots
from galviz.plots.theme import PlotFactories

_SWEEP_VALUES = {"exposures": "36,42,48"}


class PlanLink(LabLink["FiberLab"]):
    """A link that also holds the survey, the network's weights and the what-if question."""

    @override
    def apply_query(self, query: Mapping[str, str]) -> None:
        # A link omits the default method of FiberPlanner, but a new lab starts with lagrangian.
        has_state = bool(query.keys() - {"tab"})
        defaults = {"method": FiberPlanner.param.method.default} if has_state else {}
        super().apply_query(defaults | dict(query))

    @override
    def build_input_query(self) -> Query:
        spec = self.state.build_spec()
        weights = self.format_run_query("weights", spec.runs.get("weights"))
        results = self.lab.what_if.build_query() | self.lab.alpha_sweep.build_query()
        return _format_survey_query(spec.input_arguments) | weights | results

    @override
    def build_run_input_query(self, run: Run) -> Query:
        return _format_survey_query(LabSpec.from_run(run).input_arguments)

    @override
    def apply_input_query(self, query: Query, errors: list[str]) -> None:
        survey, text = self.lab.survey, query.pop("classes", None)
        try:
            # parse_value accepts only inline columns, since a link must not name a path.
            survey.classes = None if text is None else Survey.param.classes.parse_value(text)
        except InputError as error:
            errors.append(str(error))
        apply_text_settings(survey, pop_entries(query, survey.get_setting_names()), errors)
        load_weights(
            self.state, self.pop_run_name(query, "weights", errors), self.state.report_error
        )
        self.lab.what_if.apply_query(query, errors)
        self.lab.alpha_sweep.apply_query(query)

    @override
    def restore_run(self, run: Run) -> None:
        super().restore_run(run)
        if isinstance(run, PlanRun) and run.input_record.weights not in ("", SHIPPED_WEIGHTS_ID):
            self.model.weights = run  # a run stores the weights that it used


class FiberLab(Lab[FiberPlanner]):
    """A dashboard that plans a survey with a `FiberPlanner`.

    Its widgets stay linked with the planner and its survey in both directions.

    Parameters
    ----------
    planner : FiberPlanner or PlanRun, optional
        The planner to display, or a run to display with its settings and survey. The default is
        a new planner of 10 PFS fields, with ``method="lagrangian"``.
    workspace : str or path-like, optional
        The directory of input files and saved runs. The default is ``GALVIZ_WORKSPACE``, or else
        ``./galviz-workspace``.
    scheduler : str, optional
        The address of a Dask scheduler for sweeps. By default, they use local processes.

    Examples
    --------
    >>> import galviz
    >>> lab = galviz.FiberLab(galviz.FiberPlanner(galviz.Survey(fibers=20)))
    >>> lab.model.survey.fibers
    20
    """

    kind, title, live_tab, link_type = "fibers", "Fibers", plan.TAB_NAME, PlanLink
    build_report_figures = staticmethod(build_report_figures)
    introduction = (
        "A network divides each fiber's time t among classes to maximize the minimum class "
        "completion. A galaxy counts only once it has all T exposures. The soft floor smooths this "
        "step function so that it has a gradient. Play α, change the survey, or train a network."
    )
    equation = "\n".join(
        [
            r"n = \max(0,\ f_\alpha(t / T)), \quad r = e^{-1 / \alpha}",
            r"f_\alpha(x) = x + \frac{1}{\pi} \left[\arctan \frac{r \sin 2 \pi x}"
            r"{1 - r \cos 2 \pi x} - \arctan \frac{r}{1 - r}\right]",
        ]
    )
    source: InputSource
    link: PlanLink

    def __init__(
        self,
        planner: FiberPlanner | PlanRun | None = None,
        *,
        workspace: WorkspaceLike | None = None,
        scheduler: str | None = None,
    ) -> None:
        model = self._resolve_model(
            planner, lambda: FiberPlanner(Survey(fields=10), method="lagrangian")
        )
        super().__init__(model, workspace=workspace, scheduler=scheduler)
        state = self.state
        is_training = model.param.method.rx().rx.in_(plan.TRAINING_METHODS)
        self.start_label = is_training.rx.where("Train", "Compute plan")
        self.snapshot = SurveySnapshot(planner=model)
        self.what_if = WhatIfPanel(self.snapshot, state)
        pn.bind(state.notify_changed, self.what_if.param.result, watch=True)
        self.alpha_sweep = alpha_sweep.AlphaSweepPanel(state)
        pn.bind(state.notify_changed, self.alpha_sweep.param.result, watch=True)
        self._previous_classes = self.survey.classes
        self.source = InputSource(
            state.files,
            CLASS_INPUT_KIND,
            ClassTableInput.from_survey(self.survey),
            self._on_classes_opened,
        )
        state.blocking_reason = pn.bind(
            _get_blocking_reason, self.source.blocking_reason, self.snapshot.param.draft_error
        )
        pn.bind(self._on_survey_changed, self.snapshot.param.survey, watch=True)
        model.param.watch(self._on_weights_changed, ["weights", "method"])
        if isinstance(planner, PlanRun):
            self.link.restore_run(planner)

    @property
    def survey(self) -> Survey:
        """The planner's survey."""
        survey: Survey = self.model.survey
        return survey

    @property
    def input_title(self) -> str:
        """The name of the survey, as a run records it."""
        return str(self.survey.build_record()["name"])

    @property
    def panels(self) -> PanelFactories:
        """The function that creates each tab, by the tab's name."""
        return {
            alpha.TAB_NAME: lambda: alpha.AlphaPanel(self.state).layout,
            plan.TAB_NAME: lambda: plan.create_plan_panel(self.state),
            alpha_sweep.TAB_NAME: lambda: self.alpha_sweep.__panel__(),
            "Classes": lambda: ClassesPanel(self.snapshot).create_layout(),
            "What if": lambda: self.what_if.__panel__(),
            "Sweep": self._create_sweep_panel,
            "Share": partial(create_share_panel, self),
        }

    def _create_sweep_panel(self) -> pn.Column:
        """Create the Sweep tab. It varies ``epochs`` only if the method trains."""
        is_training = self.model.method in plan.TRAINING_METHODS
        fields = self.survey.fields
        values = {"epochs": "100,200"} if is_training else {"fields": f"{fields},{fields + 1}"}
        return SweepPanel(self.state, _SWEEP_VALUES | values).__panel__()

    def create_settings_widgets(self) -> list[pn.viewable.Viewable]:
        """Return the settings of the survey and of the planner."""
        *common_widgets, advanced_card = forms.create_form(
            self.model, self.state.report_error, advanced_title="Annealing, loss and network"
        )
        return [
            styles.create_heading("Survey"),
            styles.create_reactive_column(
                partial(forms.create_form, report_error=self.state.report_error),
                self.model.param.survey,
                **styles.STRETCH_WIDTH,
            ),
            styles.create_html_pane(pn.bind(_format_survey_summary, self.snapshot.param.survey)),
            styles.create_heading("Planner"),
            *common_widgets,
            create_weights_select(self.state),
            advanced_card,
        ]

    def plots(self) -> PlotFactories:
        """Return the function that creates each plot that `save_plot` accepts, by name."""
        factories = super().plots() | self.alpha_sweep.list_plots()
        with suppress(InputError):  # the α tab displays this error
            _, compute_frames = alpha.prepare_animation(self.model)

            def plot_frame(name: str) -> hv.Overlay:
                return compute_frames().list_plots(final_frame_only=True)[name]()

            factories |= {name: partial(plot_frame, name) for name in plots.FRAME_PLOT_NAMES}
        return factories | (
            {} if self.what_if.result is None else {"What if": self.what_if.plot_result}
        )

    def _generate_statements(self) -> list[str]:
        arguments = format_keywords(self.build_spec().input_arguments)
        return [f"survey = galviz.Survey({arguments})", *super()._generate_statements()]

    def _get_input_arguments(self) -> dict[str, Any]:
        survey = self.survey
        classes = {} if survey.is_pfs else {"classes": survey.build_record()["survey"]["classes"]}
        return classes | survey.settings()

    def _on_classes_opened(self, classes: ClassTableInput) -> None:
        table = classes.table.copy()
        table.attrs = {**classes.opened, "file_ids": classes.table.attrs.get("file_ids", [])}
        self._previous_classes = None  # so that _on_survey_changed keeps the file selected
        self.survey.classes = table

    def _on_survey_changed(self, _: object) -> None:
        """Deselect the file if the class table was replaced other than by the picker."""
        previous_classes, self._previous_classes = self._previous_classes, self.survey.classes
        if previous_classes is not None and previous_classes is not self.survey.classes:
            self.source.set_default_input(ClassTableInput.from_survey(self.survey))
        self.state.invalidate_results()

    def _on_weights_changed(self, *_: object) -> None:
        model, run = self.model, self.model.run
        if model.weights and model.method != "pretrained":
            model.weights = None
        # `weights` is not a setting, so the state would not mark a run of other weights as stale.
        weights_id = run.input.get("weights") if run and model.method == "pretrained" else None
        if weights_id and weights_id != get_weights_id(model.weights):
            model.run = None
        self.state.invalidate_results()


def _get_blocking_reason(file_reason: str, draft_error: object) -> str:
    return file_reason or ("The class table has an invalid cell." if draft_error else "")


def _format_survey_query(arguments: Mapping[str, Any]) -> Query:
    return {
        name: json.dumps(value, separators=(",", ":")) if name == "classes" else str(value)
        for name, value in arguments.items()
    }


def _format_survey_summary(survey: Survey) -> str:
    try:
        problem = survey.build_problem()
    except InputError as error:
        return styles.format_alert(styles.format_error(error, survey))
    classes = format_count(len(problem.class_names), "class")
    return styles.format_paragraph(
        f"{problem.class_sizes.sum():,} galaxies in {classes}.", "summary"
    )
