"""The Proposal tab: the requested time, the completion by priority, and the uploader's checks."""

import html
from functools import partial

import pandas as pd
import panel as pn

from galviz.core.errors import InputError
from galviz.dashboards.components import styles
from galviz.dashboards.components.file_input.source import InputSource
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.components.task import run_in_background
from galviz.dashboards.scheduling.downloads import create_table_download
from galviz.fibers.proposal.uploader_rules import check_uploader_rules, describe_violations
from galviz.fibers.scheduling.model import FiberScheduler
from galviz.fibers.scheduling.run import ScheduleRun
from galviz.fibers.targets.catalog import Targets
from galviz.io.workspace import Workspace

_NO_RUN = "For the hours to request, press Choose pointings on the Sky tab, or press Schedule."
_NO_FILE = "Select or upload a target list to check it against the uploader's rules."


def format_proposal_summary(run: ScheduleRun) -> str:
    """Return the summary of ``run`` as HTML, with an alert for each cap that it exceeds."""
    summary = run.get_proposal_summary()
    hour_cap, pointing_cap, *statements = summary.list_statements()
    caps = {hour_cap: summary.exceeds_hour_cap, pointing_cap: summary.exceeds_pointing_cap}
    tables = "".join(
        f"<div><h3>{html.escape(title)}</h3>{styles.format_table(table, index=False)}</div>"
        for title, table in summary.format_tables().items()
    )
    return "".join(
        [
            *(
                styles.format_paragraph(text, "error" if is_exceeded else "success")
                for text, is_exceeded in caps.items()
            ),
            *map(styles.format_paragraph, statements),
            f'<div style="display: flex; flex-wrap: wrap; gap: 0 32px">{tables}</div>',
        ]
    )


def create_proposal_panel(state: LabState[FiberScheduler], source: InputSource) -> pn.Column:
    """Create the tab. The check of the target list requires no run."""
    summary = pn.bind(
        lambda run: format_proposal_summary(run) if run else styles.format_paragraph(_NO_RUN),
        state.model.param.run,
    )
    downloads = (
        create_table_download(state.model, name) for name in ("Pointings", "Target status")
    )
    return pn.Column(
        styles.create_heading("Target list"),
        _create_check_pane(state, source),
        styles.create_heading("Requested time"),
        pn.Row(*downloads, margin=6),
        styles.create_html_pane(summary),
        styles={"overflow": "hidden auto"},
        **styles.STRETCH_BOTH,
    )


def _create_check_pane(state: LabState[FiberScheduler], source: InputSource) -> pn.pane.HTML:
    pane = styles.create_html_pane()

    def show_result(targets: Targets, result: pd.DataFrame | InputError) -> None:
        if targets is not state.model.targets:
            return
        if isinstance(result, InputError):
            pane.object = styles.format_alert(str(result))
            return
        check_summary, *details = describe_violations(result)
        pane.object = styles.format_paragraph(
            check_summary, "success" if result.empty else "error"
        ) + "".join(map(styles.format_paragraph, details))

    def start_check(targets: Targets) -> None:
        path = targets.opened.get("source")
        pane.object = styles.format_paragraph("Checking…" if path else _NO_FILE)
        if path:
            # Only a list that was opened from Python can lie outside the workspace.
            check = partial(check_uploader_rules, path)
            if targets is not source.default_input:
                check = partial(_check_workspace_file, state.files.workspace, path)
            run_in_background(check, partial(show_result, targets), partial(show_result, targets))

    styles.watch_parameters(start_check, state.model.param.targets)
    return pane


def _check_workspace_file(workspace: Workspace, name: str) -> pd.DataFrame:
    with workspace.open_sandboxed(name) as path:
        return check_uploader_rules(path)
