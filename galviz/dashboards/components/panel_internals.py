"""Every private name of Panel and Bokeh that galviz uses. Each has no public equivalent."""

import html
import re
from typing import Any

import panel as pn
from bokeh.document import Document
from bokeh.model import Model
from bokeh.models.ui import Pane
from bokeh.server.server import Server
from tornado.httputil import HTTPServerRequest
from tornado.web import RedirectHandler

FILL_PARENT: dict[str, Any] = {
    "position": "absolute",
    "inset": "0",
    "min-height": "0",
    "min-width": "0",
}


class IsolatedLayout(pn.Column):
    """A column that is a separate layout root. Its children cannot be replaced.

    On any size change, Bokeh lays out and repaints everything under the same root,
    which takes half a second for a lab. A plain Bokeh ``Pane`` starts a new root.
    """

    def _get_model(self, *arguments: Any, **options: Any) -> Model:
        model: Any = super()._get_model(*arguments, **options)
        model.children = [
            Pane(elements=list(model.children), styles=FILL_PARENT | {"overflow": "auto"})
        ]
        return model


class TextPane(pn.pane.HTML):
    """An HTML pane whose updates send only its text.

    Panel's pane also resends its stylesheets, which a notebook then fetches from a CDN.
    """

    def _update(self, ref: str, model: Any) -> None:
        model.text = html.escape(self.object or "")


def get_http_request(document: Document) -> HTTPServerRequest | None:
    """Return the session's request. Bokeh's public proxy takes headers from a client's token."""
    request = getattr(document.session_context, "request", None)
    return request._request if request else None


def add_redirect(server: Server, path: str, url: str) -> None:
    """Redirect ``path`` to ``url``. Bokeh's ``extra_patterns`` rank below the app's routes."""
    route = (re.escape(path), RedirectHandler, {"url": url, "permanent": False})
    server._tornado.add_handlers(".*", [route])
