"""Widgets generated from settings, and linked with them in both directions."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import panel as pn
from panel.viewable import Viewable
from panel.widgets import Widget

from galviz.core.errors import InputError
from galviz.core.model import Settings
from galviz.core.parameters import Boolean, Choice
from galviz.dashboards.components import styles

type ErrorReporter = Callable[[InputError | None], None]
"""Displays an error, or clears the displayed one when given None."""

_MAX_HALF_WIDTH_LABEL_LENGTH = 15
_INVALID_CLASS = "invalid-field"
_INVALID_ENTRY_CLASS = "invalid"
_INVALID_ENTRY_CSS = """:host(.invalid) .bk-input {
  border-color: var(--galviz-error, #d55e00); box-shadow: 0 0 0 2px var(--galviz-error, #d55e00);
}"""
_INVALID_STYLES = {"outline": "2px solid #d55e00", "outline-offset": "3px", "border-radius": "2px"}


class InvalidEntry(InputError):
    """Text that a widget still displays, although its setting rejected it.

    It is reported once when it is entered, and again when ``is_resolved`` has become true.
    """

    def __init__(
        self, message: str, owner: Settings, name: str, discard: Callable[[], None]
    ) -> None:
        super().__init__(message, parameters=[name])
        self.owner, self.discard, self.is_resolved = owner, discard, False


def link_widget(
    widget: Widget,
    owner: Settings,
    name: str,
    report_error: ErrorReporter,
    to_widget: Callable[[Any], object] = lambda value: value,
    to_setting: Callable[[Any], object] = lambda value: value,
) -> Widget:
    """Link ``widget`` with the setting ``name``.

    Invalid text stays in its widget, which is marked, and is reported as an ``InvalidEntry``. Any
    other widget is reverted.
    """
    entry_error: InvalidEntry | None = None

    def replace_entry_error(error: InvalidEntry | None) -> None:
        nonlocal entry_error
        previous, entry_error = entry_error, error
        if previous:
            previous.is_resolved = True
        if previous or error:
            classes = {*widget.css_classes} - {_INVALID_ENTRY_CLASS}
            widget.css_classes = sorted(classes | {_INVALID_ENTRY_CLASS} if error else classes)
            report_error(error or previous)

    def update_widget(*_: object) -> None:
        replace_entry_error(None)
        widget.value = to_widget(getattr(owner, name))

    def update_setting(entry: object) -> None:
        if entry == to_widget(getattr(owner, name)):
            replace_entry_error(None)
            return
        try:
            value = owner.validate_parameter(name, to_setting(entry))
        except InputError as error:
            message = styles.format_error(error, owner)  # only `owner` is certain to know the label
            if isinstance(widget, pn.widgets.TextInput):
                replace_entry_error(InvalidEntry(message, owner, name, update_widget))
            else:
                report_error(InputError(message, parameters=[name]))
                update_widget()
        else:
            replace_entry_error(None)
            report_error(None)
            with styles.batch_updates():
                owner.configure(**{name: value})

    widget.tags = [name]  # for mark_invalid_widgets
    styles.watch_parameters(update_widget, owner.param[name])
    pn.bind(update_setting, widget.param.value, watch=True)
    return widget


def mark_invalid_widgets(container: Viewable, error: InputError | None) -> None:
    """Outline the linked widgets of ``error.parameters`` in ``container``, and no others."""
    invalid_names = set(error.parameters if error else ())
    for widget in container.select(Widget):
        is_invalid = not invalid_names.isdisjoint(widget.tags)
        if is_invalid != (_INVALID_CLASS in widget.css_classes):
            widget.param.update(
                styles=widget.styles | (_INVALID_STYLES if is_invalid else {"outline": "none"}),
                css_classes=sorted({*widget.css_classes} ^ {_INVALID_CLASS}),
            )


def create_field(owner: Settings, name: str, report_error: ErrorReporter) -> Widget:
    """Return a widget that is linked with the setting ``name``."""
    setting = owner.get_setting(name)
    link = partial(link_widget, owner=owner, name=name, report_error=report_error)
    options: dict[str, Any] = {"label": setting.label, "margin": (3, 10), **styles.STRETCH_WIDTH}
    if isinstance(setting, Boolean):
        # A group of one, because the label of Bokeh's single checkbox ignores clicks.
        return link(
            pn.widgets.CheckBoxGroup(options=[setting.label], **options),
            to_widget=lambda is_checked: [setting.label] if is_checked else [],
            to_setting=bool,
        )
    options["description"] = setting.doc
    if isinstance(setting, Choice):
        return link(pn.widgets.Select(options=list(setting.objects), **options))
    # Numbers are entered as text too: a numeric widget drops characters, so 1e3 would become 13.
    text_input = pn.widgets.TextInput(**options)
    text_input.stylesheets = [*text_input.stylesheets, _INVALID_ENTRY_CSS]
    return link(text_input, to_widget=setting.format_value, to_setting=setting.parse_value)


def create_fields(
    owner: Settings, names: Iterable[str], report_error: ErrorReporter
) -> list[Viewable]:
    """Return the widgets of ``names``, two to a row where both labels are short."""
    rows: list[list[Widget]] = []
    row_has_space = False
    for widget in (create_field(owner, name, report_error) for name in names):
        is_checkbox = isinstance(widget, pn.widgets.CheckBoxGroup)
        is_narrow = len(widget.label) <= _MAX_HALF_WIDTH_LABEL_LENGTH and not is_checkbox
        if is_narrow and row_has_space:
            rows[-1].append(widget)
        else:
            rows.append([widget])
        row_has_space = is_narrow and not row_has_space
    return [pn.Row(*row, **styles.STRETCH_WIDTH) if len(row) > 1 else row[0] for row in rows]


def create_form(
    owner: Settings,
    report_error: ErrorReporter,
    excluded_names: Iterable[str] = (),
    advanced_title: str = "More settings",
) -> list[Viewable]:
    """Return the widgets of the common settings, then a collapsed card with the advanced ones."""
    precedences = {
        name: setting.precedence or 0
        for name, setting in owner.get_declared_settings().items()
        if name not in excluded_names
    }
    names = sorted(precedences, key=precedences.__getitem__)
    common_names = [name for name in names if precedences[name] < 1]
    advanced_names = names[len(common_names) :]
    create_advanced_fields = partial(create_fields, owner, advanced_names, report_error)
    return [
        *create_fields(owner, common_names, report_error),
        *([create_lazy_card(advanced_title, create_advanced_fields)] if advanced_names else []),
    ]


def create_lazy_card(title: str, create_content: Callable[[], list[Viewable]]) -> pn.Card:
    """Return a collapsed card that calls ``create_content`` when it is first expanded."""
    card = styles.create_collapsed_card(title)

    def populate_card(_: bool) -> None:
        card.objects = card.objects or create_content()

    pn.bind(populate_card, card.param.collapsed, watch=True)
    return card
