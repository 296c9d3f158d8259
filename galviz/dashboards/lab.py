"""The base class of the labs, which are the dashboards of one model each."""

import os
from collections.abc import Callable
from typing import Any, ClassVar

import panel as pn
import param
from bokeh.models import Column
from panel.viewable import Viewable

from galviz.core.errors import InputError
from galviz.core.model import Model
from galviz.dashboards import layout
from galviz.dashboards.code_export import generate_fit_code, generate_stopped_run_code
from galviz.dashboards.components import styles
from galviz.dashboards.components.extensions import load_extensions
from galviz.dashboards.components.file_input.files import WorkspaceFiles
from galviz.dashboards.components.file_input.source import InputSource
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.components.task import TaskMode
from galviz.dashboards.html_report import build_report_html, render_in_pairs
from galviz.dashboards.lab_spec import LabSpec
from galviz.dashboards.link import LabLink
from galviz.io.run import Run, RunReference
from galviz.io.workspace import Workspace
from galviz.plots.export import RUN_PLOTS
from galviz.plots.theme import PlotFactories
from galviz.registry import MODEL_TYPES

type WorkspaceLike = Workspace | str | os.PathLike[str]


class Lab[ModelType: Model[Any]](pn.viewable.Viewer):
    """The view of one model.

    A subclass declares its panels, widgets, plots and code. ``state`` holds what they display,
    ``link`` converts that to and from a URL, and the module ``layout`` arranges the page.

    Parameters
    ----------
    model : Model
        The model to display.
    workspace : str or path-like, optional
        The directory of input files and saved runs. The default is ``GALVIZ_WORKSPACE``, or else
        ``./galviz-workspace``.
    scheduler : str, optional
        The address of a Dask scheduler. By default, jobs use local processes.
    """

    kind: ClassVar[str]
    title: ClassVar[str]
    live_tab: ClassVar[str]
    """The tab that updates while a job runs."""
    result_tab: ClassVar[str] = ""
    """The tab that replaces ``live_tab`` when a job finishes, if any."""
    results_label: ClassVar[str] = "results shown"
    """How a warning refers to the results of the latest run."""
    can_finish_early: ClassVar[bool] = False
    link_type: ClassVar[type[LabLink[Any]]] = LabLink
    introduction: ClassVar[str] = ""
    equation: str | param.rx = ""
    """The sidebar's equation, as lines of Matplotlib mathtext without ``$``."""
    start_label: str | param.rx = "Train"
    """The label of the button that starts a job."""
    source: InputSource | None = None

    def __init__(
        self,
        model: ModelType,
        *,
        workspace: WorkspaceLike | None = None,
        scheduler: str | None = None,
    ) -> None:
        load_extensions()
        super().__init__()
        if not isinstance(workspace, Workspace):
            workspace = Workspace(workspace or os.getenv("GALVIZ_WORKSPACE") or "galviz-workspace")
        self.model = model
        self.state = LabState(
            model,
            WorkspaceFiles(workspace),
            scheduler,
            self.build_spec,
            self._list_unused_settings,
            self.results_label,
        )
        self.link = self.link_type(self)
        self.state.tab = next(iter(self.panels))
        self.state.task.param.watch(self._switch_tab_for_job, "mode")
        self.state.comparison.param.watch(self.state.notify_changed, "pinned")

    @property
    def panels(self) -> layout.PanelFactories:
        """The function that creates each tab, by the tab's name."""
        raise NotImplementedError

    def panel(self, name: str) -> Viewable:
        """Return one part of the lab, to display alone.

        Parameters
        ----------
        name : str
            A key of `panels`, or ``"Settings"``, ``"Controls"`` or ``"File"``.

        Returns
        -------
        panel.Column
        """
        if name in self.panels:
            return pn.Column(
                *self.create_toolbar_widgets(),
                self.panels[name](),
                height=620,
                **styles.STRETCH_WIDTH,
            )
        parts = {"Settings": self._create_sidebar, "Controls": self._create_controls}
        factories = parts | layout.list_file_panels(self.state, self.source)
        if name not in factories:
            names = ", ".join([*self.panels, *factories])
            raise InputError(f"No panel is named '{name}'. Expected one of {names}.")
        return factories[name]()

    def create_settings_widgets(self) -> list[Viewable]:
        """Return the sidebar's widgets below the file picker."""
        raise NotImplementedError

    def create_toolbar_widgets(self) -> list[Viewable]:
        """Return the widgets beside the tab bar, which apply to every tab."""
        return []

    def create_downloads(self) -> list[Viewable]:
        """Return the Share tab's buttons that are specific to this kind of run."""
        return []

    def plots(self) -> PlotFactories:
        """Return the function that creates each plot that `save_plot` accepts, by name."""
        return RUN_PLOTS[self.kind](self.model.run) if self.model.run else {}

    def generate_code(self) -> list[str]:
        """Return the lines of a Python script that reproduces the page."""
        run, workspace = self.state.current_run, self.state.files.workspace
        statements = (
            generate_stopped_run_code(RunReference.from_run(run), workspace)
            if run and run.job_record.get("stopped_early")
            else self._generate_statements()
        )
        return ["import galviz", "", *statements]

    def build_spec(self) -> LabSpec:
        """Return the description of the job that the page would start."""
        return LabSpec.from_model(self.model, self.input_title, self._get_input_arguments())

    @staticmethod
    def build_report_figures(run: Any) -> list[Column]:
        """Return the Bokeh figures of the report of ``run``."""
        return render_in_pairs(RUN_PLOTS[run.kind](run))

    @classmethod
    def render_report(cls, run: Run) -> str:
        """Return ``run`` as one self-contained HTML page."""
        return build_report_html(run, cls.build_report_figures(run))

    @property
    def input(self) -> Any:
        """The model's input data."""
        return getattr(self.model, self.model.input_name)

    @property
    def input_title(self) -> str:
        """The name of the input, as a run records it."""
        return str(self.input.name)

    @property
    def file_ids(self) -> list[str]:
        """The input files of the model and of its run, which no output overwrites."""
        return self.model.file_ids + (self.model.run.file_ids if self.model.run else [])

    @property
    def is_synthetic(self) -> bool:
        """Whether the input, or that of the run, is synthetic. A saved plot then states it."""
        run = self.model.run
        return bool(getattr(self.input, "synthetic", False) or (run and run.input_record.synthetic))

    def create_page(self) -> pn.Row:
        """Return the whole lab, stretched to fill its container."""
        return layout.create_page(
            self.state,
            self.source,
            self.panels,
            sidebar=self._create_sidebar(),
            controls=self._create_controls(),
            toolbar=self.create_toolbar_widgets(),
        )

    @classmethod
    def _resolve_model(cls, argument: Any, create_default: Callable[[], ModelType]) -> Any:
        """Return ``argument`` if it is this lab's model, or a default for None or a run."""
        model_type = MODEL_TYPES[cls.kind]
        if isinstance(argument, model_type):
            return argument
        if argument is None or (isinstance(argument, Run) and argument.kind == cls.kind):
            return create_default()
        raise InputError(
            f"{cls.__name__} expects a {model_type.__name__} or one of its runs, got "
            f"{type(argument).__name__}. To display data, pass "
            f"{model_type.__name__}({model_type.input_name}=...)."
        )

    def _generate_statements(self) -> list[str]:
        return generate_fit_code(self.build_spec(), self.state.files.workspace)

    def _get_input_arguments(self) -> dict[str, Any]:
        return dict(getattr(self.input, "opened", {}))

    def _list_unused_settings(self) -> tuple[str, ...]:
        """Return the settings that have no effect, given the other ones."""
        return ()

    def _create_sidebar(self) -> pn.Column:
        return layout.create_sidebar(
            self.state, self.source, self.introduction, self.equation, self.create_settings_widgets
        )

    def _create_controls(self) -> pn.Column:
        return layout.create_controls(self.state, self.start_label, self.can_finish_early)

    def _switch_tab_for_job(self, event: param.parameterized.Event) -> None:
        state, run = self.state, self.model.run
        if event.old == TaskMode.IDLE:
            state.tab, self._run_before_job = self.live_tab, run
            if self.source:
                self.source.is_editing = False
        elif run not in (None, self._run_before_job) and state.tab == self.live_tab:
            state.tab = self.result_tab or self.live_tab

    def __panel__(self) -> pn.Column:
        return pn.Column(
            self.create_page(), height=750, styles={"min-width": "0"}, **styles.STRETCH_WIDTH
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.model!r}>"
