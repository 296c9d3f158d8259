"""The tree lab: browse merger trees, set cuts, and train a stellar-mass model."""

from functools import partial
from typing import override

import panel as pn
from panel.viewable import Viewable

from galviz.core.errors import InputError
from galviz.dashboards.code_export import (
    format_run_expression,
    generate_fit_code,
    generate_input_code,
)
from galviz.dashboards.components import styles
from galviz.dashboards.components.file_input.source import InputKind
from galviz.dashboards.components.share_panel import create_share_panel
from galviz.dashboards.components.sweep_panel import SweepPanel
from galviz.dashboards.file_lab import FileLab, FileLink
from galviz.dashboards.lab import WorkspaceLike
from galviz.dashboards.lab_spec import LabSpec
from galviz.dashboards.layout import PanelFactories
from galviz.dashboards.link import Query, pop_entries
from galviz.dashboards.trees import plots, sidebar
from galviz.dashboards.trees.browse_panel import create_browse_panel
from galviz.dashboards.trees.diagnose_panel import DiagnosePanel
from galviz.dashboards.trees.explorer import Explorer, SidePlot, create_view_selector
from galviz.dashboards.trees.inspection import Inspection
from galviz.dashboards.trees.model_selector import RunSelector
from galviz.dashboards.trees.predict_panel import PredictPanel
from galviz.dashboards.trees.training_panel import build_report_figures, create_training_panel
from galviz.io.run import Run, RunReference
from galviz.plots import tree_evaluation
from galviz.plots.theme import PlotFactories
from galviz.trees.data.forest import Forest
from galviz.trees.model import StellarMassModel
from galviz.trees.readers.options import OpenOptions
from galviz.trees.readers.registry import (
    guess_columns,
    guess_file_role,
    open_forest,
    open_forest_sample,
)
from galviz.trees.run import TreeRun
from galviz.trees.synthetic import synthetic_forest

_VIEW_KEYS = ("halo", "axis", "shown", "color", "held_out_only")
_MAX_ID_LENGTH = 20  # characters of a 64-bit integer
_SWEEP_VALUES = {"width": "16,48", "learning_rate": "0.005,0.02"}


class TreeLink(FileLink["TreeLab"]):
    """A link that also holds the selected halo, the view, and the selected saved runs."""

    def __init__(self, lab: TreeLab) -> None:
        super().__init__(lab)
        self._pending_view: Query = {}

    @override
    def build_input_query(self) -> Query:
        explorer = self.lab.explorer
        view = {"halo": str(explorer.uid), "axis": explorer.axis}
        if explorer.shown in self.model.properties:
            view["shown"] = explorer.shown
        if explorer.color in explorer.forest:
            view["color"] = explorer.color
        if explorer.held_out_only:
            view["held_out_only"] = "True"
        runs: Query = {}
        for key, selector in self._get_selectors().items():
            if selector.selected_name:
                runs[key] = selector.selected_name
            if reference := selector.reference:
                runs[f"{key}_id"] = reference.run_id
        input_query = super().build_input_query()
        return (
            input_query | (self._pending_view or view) | runs | self.lab.predict_panel.build_query()
        )

    @override
    def build_run_input_query(self, run: Run) -> Query:
        query = super().build_run_input_query(run)
        if (initial := LabSpec.from_run(run).runs.get("start_from")) and initial.run_id:
            query |= {"start_from": initial.name, "start_from_id": initial.run_id}
        return query

    @override
    def apply_input_query(self, query: Query, errors: list[str]) -> None:
        self._pending_view = pop_entries(query, _VIEW_KEYS)
        for key, run_selector in self._get_selectors().items():
            name, run_id = query.pop(key, ""), query.pop(f"{key}_id", "")
            try:
                run_selector.select_run(name, run_id)
            except InputError as error:
                errors.append(str(error))
                if run_selector is self.lab.predict_panel.run_selector:
                    query.pop("painted", None)  # the latest run must not predict in its place
        self.lab.predict_panel.apply_query(query, errors)
        super().apply_input_query(query, errors)

    def apply_pending_view(self) -> None:
        """Select the halo, axis and color of the last query, now that its file is open."""
        explorer, view, self._pending_view = self.lab.explorer, self._pending_view, {}
        for key, text in view.items():
            if key == "halo":
                is_integer = text.removeprefix("-").isdecimal() and len(text) <= _MAX_ID_LENGTH
                is_found = is_integer and explorer.select_uid(int(text))
            elif key == "held_out_only":
                explorer.held_out_only = is_found = text == "True"
            elif is_found := text in explorer.get_options(key).values():
                explorer.update_view(**{key: text})
            if not is_found:
                self.state.report_link_errors([f"These trees have no {key} '{text:.40}'."])

    def _get_selectors(self) -> dict[str, RunSelector]:
        return {
            "start_from": self.lab.initial_run_selector,
            "paint_with": self.lab.predict_panel.run_selector,
        }


class TreeLab(FileLab[StellarMassModel]):
    """A dashboard that browses merger trees and trains a `StellarMassModel`.

    Its widgets and the model stay linked in both directions.

    Parameters
    ----------
    model : StellarMassModel or TreeRun, optional
        The model to display, or a run to display with its settings. The default is a new model
        of the synthetic forest.
    workspace : str or path-like, optional
        The directory of input files and saved runs. The default is ``GALVIZ_WORKSPACE``, or else
        ``./galviz-workspace``.
    scheduler : str, optional
        The address of a Dask scheduler. By default, jobs use local processes.

    Examples
    --------
    >>> import galviz
    >>> list(galviz.TreeLab(galviz.StellarMassModel(epochs=5)).panels)
    ['Browse', 'Training', 'Diagnose', 'Predict', 'Sweep', 'Share']
    """

    kind, title, live_tab, link_type = "trees", "Trees", "Training", TreeLink
    results_label = "training results"  # the Predict tab shows current results for other trees
    build_report_figures = staticmethod(build_report_figures)
    introduction = (
        "A graph network predicts each halo's stellar mass from its progenitors and neighbors. "
        "Press Train, then click a halo of a held-out tree."
    )
    input_kind = InputKind(
        "Merger trees",
        open_forest,
        OpenOptions,
        synthetic_forest,
        guess_columns,
        guess_file_role,
        has_file_sets=True,
        open_sample=open_forest_sample,
    )
    link: TreeLink

    def __init__(
        self,
        model: StellarMassModel | TreeRun | None = None,
        *,
        workspace: WorkspaceLike | None = None,
        scheduler: str | None = None,
    ) -> None:
        super().__init__(
            self._resolve_model(model, StellarMassModel), workspace=workspace, scheduler=scheduler
        )
        state, parameters = self.state, self.model.param
        self.equation = parameters.operator.rx().rx.pipe(_get_equation, parameters.architecture)
        self.explorer = Explorer(self.model)
        self.inspection = Inspection(self.explorer)
        self.predict_panel = PredictPanel(state, self.explorer)
        self.initial_run_selector = initial = RunSelector(state.files.workspace, state.report_error)
        pn.bind(lambda run: self.model.configure(start_from=run), initial.param.run, watch=True)
        state.before_job.append(initial.ensure_open)
        pn.bind(state.invalidate_results, parameters.start_from, watch=True)
        pn.bind(
            state.notify_changed,
            *self.explorer.view_parameters,
            self.explorer.param.held_out_only,
            self.predict_panel.param.result,
            self.predict_panel.statistics_view.param.statistics,
            self.predict_panel.statistics_view.settings.param.plot,
            self.predict_panel.run_selector.param.selected_name,
            self.predict_panel.run_selector.param.run,
            initial.param.selected_name,
            watch=True,
        )
        if isinstance(model, TreeRun):
            self.link.restore_run(model)

    @property
    def panels(self) -> PanelFactories:
        """The function that creates each tab, by the tab's name."""
        return {
            "Browse": lambda: create_browse_panel(self.explorer, self.inspection),
            "Training": lambda: create_training_panel(self.state, self.explorer),
            "Diagnose": lambda: DiagnosePanel(self.state, self.explorer).__panel__(),
            "Predict": lambda: self.predict_panel.__panel__(),
            "Sweep": lambda: SweepPanel(self.state, _SWEEP_VALUES).__panel__(),
            "Share": partial(create_share_panel, self),
        }

    def create_toolbar_widgets(self) -> list[Viewable]:
        """Return the selector of the displayed galaxy property."""
        select = create_view_selector(
            self.explorer, "shown", label="", width=170, css_classes=["property"]
        )
        select.visible = select.param.options.rx().rx.len() > 1
        return [select]

    def create_settings_widgets(self) -> list[Viewable]:
        """Return the forest's summary and the model's settings."""
        model = self.model
        select = self.initial_run_selector.create_widget(
            "Fine-tune from", "None (train from scratch)", model.param.run
        )
        select.sizing_mode = "stretch_width"
        return [
            styles.create_html_pane(pn.bind(sidebar.format_forest_summary, model.param.forest)),
            *sidebar.create_settings_widgets(model, self.state.report_error, select),
        ]

    def plots(self) -> PlotFactories:
        """Return the function that creates each plot that `save_plot` accepts, by name."""
        explorer, run = self.explorer, self.model.run
        factories: PlotFactories = {
            "Tree": partial(plots.plot_tree, explorer, self.inspection.explanation),
            "Growth": lambda: plots.plot_growth(explorer, self.inspection.histories),
            "Against halo mass": partial(plots.plot_scatter, explorer, SidePlot.MASS_PLANE),
            "Histograms": partial(plots.plot_histograms, explorer),
        }
        if explorer.has_positions:
            factories["Positions"] = partial(plots.plot_scatter, explorer, SidePlot.POSITIONS)
        if self.inspection.explanation is not None:
            factories["Feature attribution"] = partial(
                tree_evaluation.plot_explanation, self.inspection.explanation
            )
        if self.predict_panel.result:
            factories["Predicted galaxies"] = self.predict_panel.plot_result
            factories |= self.predict_panel.statistics_view.get_plots()
        run_plots = (
            tree_evaluation.get_run_plots(run, explorer.get_run_property(run).name) if run else {}
        )
        return factories | run_plots

    def _generate_statements(self) -> list[str]:
        predict_panel, run = self.predict_panel, self.model.run
        workspace = self.state.files.workspace
        if not predict_panel.result:
            return [self._generate_input_code("forest"), *super()._generate_statements()]
        if predict_panel.run_selector.selected_name or run is None:
            run_code = [predict_panel.run_selector.generate_code()]
        elif (spec := LabSpec.from_run(run)).runs and (
            expression := format_run_expression(RunReference.from_run(run), workspace)
        ):  # the run that it was fine-tuned from may no longer exist
            run_code = [f"run = {expression}"]
        else:
            run_code = [
                generate_input_code("forest", spec.input_arguments, self.source),
                *generate_fit_code(spec, workspace),
            ]
        return [
            *run_code,
            self._generate_input_code("other"),
            *predict_panel.generate_code(),
        ]

    def _on_input_opened(self, forest: Forest) -> None:
        model = self.model
        if forest is not model.forest:
            model.param.update(
                forest=forest,
                features=[name for name in model.features if name in forest],
                properties=[name for name in model.properties if name in forest],
            )
        self.link.apply_pending_view()
        self.predict_panel.start_linked_job()


def _get_equation(operator: object, architecture: str) -> str:
    """Return the update rule of one layer, or an empty string for any operator but sage."""
    mean = "mean" if architecture == "plain" else "mass-weighted mean"
    update_rule = r"x_i^{\prime} = W_1\, x_i + W_2\, \langle x_j \rangle"
    definition = rf"\langle x_j \rangle \text{{: {mean} over progenitors }} j"
    return f"{update_rule}\n{definition}" if operator == "sage" else ""
