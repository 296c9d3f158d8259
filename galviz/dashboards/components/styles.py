"""Styled Panel components, and HTML formatting that escapes user text."""

import html
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
import panel as pn
import param
from bokeh.document import Document
from panel.viewable import Viewable

from galviz.core.errors import InputError
from galviz.core.model import Settings
from galviz.dashboards.components.panel_internals import TextPane

CSS = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
STRETCH_BOTH: dict[str, Any] = {"sizing_mode": "stretch_both"}
STRETCH_WIDTH: dict[str, Any] = {"sizing_mode": "stretch_width"}
BUTTON_LAYOUT: dict[str, Any] = {"margin": (4, 4), "height": 32}


def get_served_document() -> Document | None:
    """Return the current session's document, or None in a notebook or a script."""
    document = pn.state.curdoc
    return document if document and document.session_context else None


@contextmanager
def batch_updates() -> Iterator[None]:
    """Send the enclosed changes as one message, and recompute the document's models once."""
    document = get_served_document()
    # ``hold(freeze=True)`` sends before it unfreezes, after which new plots never update.
    with pn.io.hold(), document.models.freeze() if document else nullcontext():
        yield


def watch_parameters(
    callback: Callable[..., object], *parameters: param.Parameter[Any] | param.rx
) -> None:
    """Call ``callback`` with the parameters' values, now and whenever one changes."""
    pn.bind(callback, *parameters, watch=True)()


def create_reactive_column(
    create_objects: Callable[..., list[Viewable]], *parameters: param.Parameter[Any], **layout: Any
) -> pn.Column:
    """Return a column that is rebuilt from the values of ``parameters`` whenever one changes."""
    column = pn.Column(**layout)
    watch_parameters(
        lambda *values: column.param.update(objects=create_objects(*values)), *parameters
    )
    return column


def create_deferred_column(
    create_objects: Callable[[], list[Viewable]], **layout: Any
) -> pn.Column:
    """Return a column that is filled once the page has loaded, so the first plot is sooner."""
    column = pn.Column(**layout)
    pn.state.onload(lambda: column.extend(create_objects()))
    return column


def format_paragraph(text: object, css_class: str = "") -> str:
    """Return ``text`` as an escaped HTML paragraph, or an empty string if it is empty."""
    return f'<p class="{css_class}">{html.escape(str(text))}</p>' if text else ""


def format_error(error: InputError | None, *owners: Settings) -> str:
    """Return the message of ``error``, each parameter replaced by its label among ``owners``."""

    def get_label(name: str) -> str:
        return next((owner.get_label(name) for owner in owners if name in owner.param), f"`{name}`")

    return error.format_message(get_label) if error else ""


def format_alert(message: str) -> str:
    return format_paragraph(message, "error").replace("<p ", '<p role="alert" ', 1)


def format_table(table: pd.DataFrame, index: bool = True) -> str:
    return str(table.to_html(border=0, escape=True, index=index, na_rep="–"))


def create_html_pane(content: Any = "", **layout: Any) -> pn.pane.HTML:
    """Return a pane for ``content``: HTML that is already escaped, or a reference to it."""
    layout = {"margin": (2, 10), **STRETCH_WIDTH} | layout
    return TextPane(content, stylesheets=[CSS], disable_math=True, **layout)


def create_alert(
    error: param.Parameter[InputError | None], format_message: Callable[[InputError], str] = str
) -> pn.pane.HTML:
    """Return a pane that displays ``error``, and is hidden while it is None."""
    content = pn.bind(lambda value: format_alert(format_message(value) if value else ""), error)
    return create_html_pane(content, visible=error.rx().rx.bool())


def create_heading(title: str) -> pn.pane.HTML:
    return create_html_pane(f"<h3>{html.escape(title)}</h3>")


def create_hint(text: str, **layout: Any) -> pn.pane.HTML:
    return create_html_pane(format_paragraph(text, "hint"), **layout)


def create_placeholder(text: str) -> pn.pane.HTML:
    """Return the instruction that an empty tab displays."""
    return create_html_pane(format_paragraph(text, "placeholder"))


def create_collapsed_card(title: str, *content: Any, **options: Any) -> pn.Card:
    styles = {"box-shadow": "none", "outline": "none", "background": "none"}
    header = create_html_pane(
        f"<b>{html.escape(title)}</b>", margin=(3, 4), styles={"text-align": "left"}
    )
    return pn.Card(
        *content,
        header=header,
        collapsed=True,
        margin=0,
        styles=styles,
        stylesheets=[CSS],
        **STRETCH_WIDTH,
        **options,
    )


def create_button(
    label: str | param.rx, action: Callable[[], object], **options: Any
) -> pn.widgets.Button:
    async def on_click_deferred(_: object) -> None:
        """Run after pending events: a notebook delivers a click before an earlier text entry."""
        action()

    on_click = (lambda _: action()) if get_served_document() else on_click_deferred
    return pn.widgets.Button(label=label, on_click=on_click, **BUTTON_LAYOUT | options)


def create_data_table(*value: pd.DataFrame, **options: Any) -> pn.widgets.Tabulator:
    """Return a table whose cells are always plain text."""
    defaults: dict[str, Any] = {
        "show_index": False,
        "theme": "simple",
        "margin": (4, 10),
        "stylesheets": [CSS],
    }
    configuration = {
        "keybindings": False,  # Tabulator's key bindings trap the Tab key in the table
        "columnDefaults": {"resizable": "header"},  # handles between cells intercept clicks
    }
    if options.get("disabled"):  # otherwise every cell is an invisible tab stop
        options["editors"] = dict.fromkeys(value[0].columns)
    return pn.widgets.Tabulator(*value, configuration=configuration, **defaults | options)


def create_grid(cells: list[Any], columns: int) -> pn.Column:
    rows = (cells[start : start + columns] for start in range(0, len(cells), columns))
    return pn.Column(*(pn.Row(*row, **STRETCH_BOTH) for row in rows), **STRETCH_BOTH)
