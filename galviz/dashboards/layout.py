"""The frame around a lab's panels: the sidebar, the job controls and the tab bar."""

from collections.abc import Callable
from functools import partial
from typing import Any

import panel as pn
import param
from panel.viewable import Viewable

from galviz.dashboards.components import forms, styles
from galviz.dashboards.components.equation import format_equation
from galviz.dashboards.components.file_input.options_form import OptionsForm
from galviz.dashboards.components.file_input.picker import create_file_picker
from galviz.dashboards.components.file_input.source import InputSource
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.components.stack import create_page_stack
from galviz.dashboards.components.task import PROCESS_POOL, create_job_controls
from galviz.io.run import Run

type PanelFactories = dict[str, Callable[[], Viewable]]

FILE_PANEL = "File"
_SIDEBAR_WIDTH, _SIDEBAR_TOGGLE_WIDTH = 300, 28  # in pixels
_SHRINKABLE = {"min-width": "0"}


def create_sidebar(
    state: LabState[Any],
    source: InputSource | None,
    introduction: str,
    equation: str | param.rx,
    create_widgets: Callable[[], list[Viewable]],
) -> pn.Column:
    """Return the sidebar, which outlines the widgets that the job's error names."""

    def format_header(tex: str) -> str:
        return styles.format_paragraph(introduction, "hint") + format_equation(tex)

    sidebar = styles.create_deferred_column(
        lambda: [
            styles.create_html_pane(param.rx(equation).rx.pipe(format_header), margin=(6, 10)),
            *([create_file_picker(source, state.report_error)] if source else []),
            *create_widgets(),
        ],
        width=_SIDEBAR_WIDTH,
        stylesheets=[styles.CSS],
        css_classes=["sidebar"],
    )
    styles.watch_parameters(partial(forms.mark_invalid_widgets, sidebar), state.task.param.error)
    return sidebar


def create_controls(
    state: LabState[Any], start_label: str | param.rx, can_finish_early: bool
) -> pn.Column:
    """Return the job's buttons and status, with the lab's error and warning below them."""
    pn.state.onload(PROCESS_POOL.start_workers)
    warning = state.param.stale_warning
    return pn.Column(
        create_job_controls(
            state.task,
            start_label,
            can_finish_early=can_finish_early,
            idle_text=pn.bind(_format_headline, state.model.param.run, start_label),
            format_error=state.format_error,
        ),
        _create_invalid_entry_alert(state),
        styles.create_alert(state.param.error, state.format_error),
        styles.create_html_pane(
            pn.bind(styles.format_paragraph, warning, "warning"), visible=warning.rx().rx.bool()
        ),
        **styles.STRETCH_WIDTH,
    )


def _create_invalid_entry_alert(state: LabState[Any]) -> pn.Row:
    entries = state.param.invalid_entries
    message = pn.bind(lambda errors: styles.format_alert(" ".join(map(str, errors))), entries)
    return pn.Row(
        styles.create_html_pane(message, align="center"),
        styles.create_button("Discard entry", state.discard_invalid_entries),
        visible=entries.rx().rx.bool(),
        **styles.STRETCH_WIDTH,
    )


def create_page(
    state: LabState[Any],
    source: InputSource | None,
    panels: PanelFactories,
    *,
    sidebar: pn.Column,
    controls: Viewable,
    toolbar: list[Viewable],
) -> pn.Row:
    """Return a whole lab. While the reader options are edited, their form replaces the tabs."""
    sidebar.sizing_mode = "stretch_height"
    sidebar_toggle = pn.widgets.Toggle(
        label="Settings", stylesheets=[styles.CSS], css_classes=["sidebar-toggle"],
        width=_SIDEBAR_TOGGLE_WIDTH, sizing_mode="stretch_height", margin=0,
    )  # fmt: skip
    # styles.css displays the toggle, and collapses the sidebar, only in a narrow page.
    sidebar.css_classes = sidebar_toggle.param.value.rx().rx.where(
        ["sidebar", "expanded"], ["sidebar", "collapsed"]
    )
    is_editing = source.param.is_editing.rx() if source else param.rx(False)
    tab_buttons = pn.widgets.RadioButtonGroup.from_param(
        state.param.tab,
        options=list(panels),
        css_classes=["tabs"],
        stylesheets=[styles.CSS],
        margin=(0, 10),
    )
    factories = panels | list_file_panels(state, source)
    main_column = pn.Column(
        controls,
        pn.Row(tab_buttons, *toolbar, visible=is_editing.rx.not_(), **styles.STRETCH_WIDTH),
        create_page_stack(
            lambda name: factories[name](), is_editing.rx.where(FILE_PANEL, state.param.tab)
        ),
        styles=_SHRINKABLE,
        **styles.STRETCH_BOTH,
    )
    return pn.Row(
        sidebar_toggle,
        sidebar,
        main_column,
        stylesheets=[styles.CSS],
        css_classes=["lab"],
        styles=_SHRINKABLE,
        **styles.STRETCH_BOTH,
    )


def list_file_panels(state: LabState[Any], source: InputSource | None) -> PanelFactories:
    """Return the factory of the reader options' form, if the lab reads files."""
    return (
        {FILE_PANEL: lambda: OptionsForm(source, state.report_error).__panel__()} if source else {}
    )


def _format_headline(run: Run | None, start_label: str) -> str:
    return f"{run.input_record.name}: {run.headline()}" if run else f"Press {start_label} to start."
