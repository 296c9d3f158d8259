"""The app of one session: navigation between the labs, and a URL that describes the page."""

import os
from typing import Any

import panel as pn
import param
from bokeh.events import ClientReconnected, ConnectionLost
from bokeh.models import CustomJS
from panel.io.resources import LOCAL_DIST

from galviz.dashboards.auth import ACCESS_DENIED_MESSAGE, is_authorized
from galviz.dashboards.components import styles
from galviz.dashboards.components.browser import ThemeToggle, UrlSync
from galviz.dashboards.components.extensions import load_extensions
from galviz.dashboards.components.panel_internals import get_http_request
from galviz.dashboards.components.stack import create_page_stack
from galviz.dashboards.lab import Lab
from galviz.dashboards.registry import LAB_TYPES
from galviz.dashboards.runs_page import RunsPage
from galviz.io.run import Run
from galviz.io.workspace import Workspace

_DEFAULT_PAGE = "trees"
_LOGO_HTML = '<b class="logo">galviz</b>'
_HIDE_BANNER_SCRIPT = 'document.getElementById("disconnected")?.remove()'
_SHOW_BANNER_SCRIPT = f"""{_HIDE_BANNER_SCRIPT}
document.body.append(Object.assign(document.createElement("div"), {{
  id: "disconnected",
  role: "alert",
  textContent: "The connection to galviz is lost, so this page is out of date. Reload it.",
  style: `position: fixed; top: 0; right: 0; z-index: 9999; padding: 13px 20px;
    background: #b34700; color: white; font: 14px Helvetica, Arial, sans-serif`,
}}))"""


def create_app(
    workspace_directory: str | os.PathLike[str], scheduler: str | None = None
) -> pn.viewable.Viewable:
    """Return the app for the current session, or an error if its client is not authorized.

    The layout is complete before it is sent. An update during page load could arrive first,
    refer to models that the browser lacks, and leave the page blank.
    """
    document = styles.get_served_document()
    if not (document and (request := get_http_request(document)) and is_authorized(request)):
        return styles.create_html_pane(styles.format_alert(ACCESS_DENIED_MESSAGE))
    load_extensions()
    # A session that is recreated by a late WebSocket would otherwise load styles from a CDN.
    document.template_variables.setdefault("dist_url", LOCAL_DIST)
    document.js_on_event(ConnectionLost, CustomJS(code=_SHOW_BANNER_SCRIPT))
    document.js_on_event(ClientReconnected, CustomJS(code=_HIDE_BANNER_SCRIPT))
    query = {
        name: values[-1].decode(errors="replace")
        for name, values in pn.state.session_args.items()
        if not name.startswith("bokeh-")
    }
    return Shell(workspace_directory, scheduler, query).layout


class Shell(param.Parameterized):
    """The pages of one session. Each is created when first shown, and keeps its state."""

    active_page = param.String(_DEFAULT_PAGE)

    def __init__(
        self,
        workspace_directory: str | os.PathLike[str],
        scheduler: str | None,
        query: dict[str, str],
    ) -> None:
        pages = {lab.title: kind for kind, lab in LAB_TYPES.items()} | {"Runs": "runs"}
        requested_page = query.pop("lab", _DEFAULT_PAGE)
        is_known_page = requested_page in pages.values()
        super().__init__(active_page=requested_page if is_known_page else _DEFAULT_PAGE)
        self.workspace, self.scheduler = Workspace(workspace_directory), scheduler
        self.labs: dict[str, Lab[Any]] = {}
        self.runs_page = RunsPage(self.workspace, self._restore_run)
        self.url = UrlSync(pages=list(pages.values()), page=self.active_page)
        if self.active_page in LAB_TYPES:
            lab = self._get_lab(self.active_page)
            lab.link.apply_query(query)
            if not is_known_page:
                lab.state.report_link_errors([f"No page is named '{requested_page:.40}'."])
        navigation = pn.widgets.RadioButtonGroup.from_param(
            self.param.active_page, options=pages, align="center",
            stylesheets=[styles.CSS], css_classes=["navigation"],
        )  # fmt: skip
        logo = styles.create_html_pane(
            _LOGO_HTML, sizing_mode=None, width=80, align="center", margin=(0, 16)
        )
        self.layout = pn.Column(
            pn.Row(
                logo,
                navigation,
                self.url,
                pn.HSpacer(),
                ThemeToggle(),
                height=44,
                stylesheets=[styles.CSS],
                css_classes=["header"],
                **styles.STRETCH_WIDTH,
            ),
            create_page_stack(self._create_page, self.param.active_page),
            styles={"height": "100vh", "min-width": "0"},
            **styles.STRETCH_BOTH,
        )
        styles.watch_parameters(self._on_page_activated, self.param.active_page)
        pn.state.on_session_destroyed(self._stop_jobs)
        pn.bind(lambda page: self.param.update(active_page=page), self.url.param.page, watch=True)

    def _get_lab(self, kind: str) -> Lab[Any]:
        if kind not in self.labs:
            lab = LAB_TYPES[kind](None, workspace=self.workspace, scheduler=self.scheduler)
            lab.state.param.watch(self._update_url, ["changed", "tab"])
            self.labs[kind] = lab
        return self.labs[kind]

    def _create_page(self, name: str) -> pn.viewable.Viewable:
        return (self._get_lab(name) if name in LAB_TYPES else self.runs_page).create_page()

    def _on_page_activated(self, name: str) -> None:
        (self._get_lab(name).state.files if name in LAB_TYPES else self.runs_page).refresh()
        self._update_url()

    def _update_url(self, *_: object) -> None:
        name = self.active_page
        query = self._get_lab(name).link.build_query() if name in LAB_TYPES else {"lab": name}
        self.url.param.update(query=query, page=name)

    def _restore_run(self, run: Run) -> None:
        self._get_lab(run.kind).link.restore_run(run)
        self.active_page = run.kind

    def _stop_jobs(self, _: object) -> None:
        for lab in self.labs.values():
            lab.state.task.stop()
