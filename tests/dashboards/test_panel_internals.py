"""These fail when Panel changes a private name. The browser tests of serving cover the rest."""

import panel as pn
from bokeh.document import Document
from bokeh.models.ui import Pane

from galviz.dashboards.components.panel_internals import IsolatedLayout


def test_an_isolated_layout_holds_its_content_in_a_plain_pane():
    (pane,) = IsolatedLayout(pn.Spacer(name="inside")).get_root(Document()).children
    assert (type(pane), len(pane.elements)) == (Pane, 1)
