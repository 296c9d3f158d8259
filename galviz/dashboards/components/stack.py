"""A container that displays one of several lazily created pages."""

from collections.abc import Callable

import panel as pn
import param
from panel.viewable import Viewable

from galviz.dashboards.components.panel_internals import FILL_PARENT, IsolatedLayout
from galviz.dashboards.components.styles import STRETCH_BOTH, batch_updates, watch_parameters

# Unlike `visible=False`, this keeps a page's size, so its plots need no new layout when shown.
_HIDDEN_STYLES = FILL_PARENT | {"content-visibility": "hidden", "pointer-events": "none"}
_VISIBLE_STYLES = FILL_PARENT | {"content-visibility": "visible", "pointer-events": "auto"}


def create_page_stack(
    create_page: Callable[[str], Viewable], active_name: param.Parameter[str] | param.rx
) -> pn.Column:
    """Display the page ``active_name``. Each page is created when first shown, then cached."""
    pages: dict[str, IsolatedLayout] = {}
    slots = [_create_slot()]

    def show_page(name: str) -> None:
        with batch_updates():
            for page_name, page in pages.items():
                page.styles = _VISIBLE_STYLES if page_name == name else _HIDDEN_STYLES
            if name not in pages:
                pages[name] = IsolatedLayout(
                    create_page(name), styles=_VISIBLE_STYLES, **STRETCH_BOTH
                )
                # Bokeh lays out all siblings of a new child again, so the slots are nested.
                slots.append(_create_slot())
                slots[-2].objects = [pages[name], slots[-1]]

    watch_parameters(show_page, active_name)
    return pn.Column(slots[0], styles={"min-height": "0", "min-width": "0"}, **STRETCH_BOTH)


def _create_slot() -> pn.Column:
    return pn.Column(styles=FILL_PARENT | {"pointer-events": "none"}, **STRETCH_BOTH)
