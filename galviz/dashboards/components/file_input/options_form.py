"""The form of reader options, below a preview of the selected files."""

from contextlib import suppress
from functools import partial

import pandas as pd
import panel as pn
from panel.widgets import Widget

from galviz.core.errors import InputError
from galviz.core.parameters import ColumnName
from galviz.dashboards.components import forms, styles
from galviz.dashboards.components.file_input.source import MAIN_FILE, DetectedColumns, InputSource
from galviz.dashboards.components.task import run_in_background
from galviz.io.tables.readers import read_preview

_WIDGET_WIDTH, _MAX_PREVIEW_COLUMNS = 205, 60

type Previews = tuple[dict[str, pd.DataFrame], DetectedColumns]
"""The first rows of each file by role, and the columns of the main file."""


class OptionsForm(pn.viewable.Viewer):
    """A widget for each reader option of ``source``. Those that its error names are outlined."""

    def __init__(self, source: InputSource, report_error: forms.ErrorReporter) -> None:
        super().__init__()
        self.source, self._report_error = source, report_error
        self._settings = source.options.get_declared_settings()
        self._widgets = {name: self._create_widget(name) for name in self._settings}
        self._preview_pane = styles.create_html_pane(
            styles={"overflow-x": "auto"}, css_classes=["first-rows"]
        )
        styles.watch_parameters(
            self._load_previews,
            source.param.file,
            source.param.is_editing,
            *source.side_table_parameters,
        )

    def _create_widget(self, name: str) -> Widget:
        options, setting = self.source.options, self._settings[name]
        if name in options.side_tables:
            select = self.source.files.create_select(setting.label, "None", description=setting.doc)
            widget = forms.link_widget(select, options, name, self._report_error)
        elif isinstance(setting, ColumnName):
            select = pn.widgets.Select(label=setting.label, description=setting.doc, options=[""])
            styles.watch_parameters(partial(_include_choice, select), options.param[name])
            widget = forms.link_widget(select, options, name, self._report_error)
        else:
            widget = forms.create_field(options, name, self._report_error)
        widget.param.update(sizing_mode=None, width=_WIDGET_WIDTH, margin=(4, 10))
        return widget

    def _get_files(self) -> dict[str, str]:
        return {MAIN_FILE: self.source.file} | self.source.get_side_tables()

    def _load_previews(self, file: str, is_editing: bool, *_: object) -> None:
        if file and is_editing:
            files = self._get_files()
            run_in_background(
                partial(self._read_previews, files),
                partial(self._show_previews, files),
                self._report_error,
            )

    def _read_previews(self, files: dict[str, str]) -> Previews:
        """Preview ``files``, skipping unreadable ones, whose error ``source`` reports."""
        workspace, tables = self.source.files.workspace, {}
        detected: DetectedColumns = [], {}
        with suppress(InputError), workspace.open_sandboxed(files[MAIN_FILE]) as path:
            detected = self.source.kind.detect_columns(path)
        for role, file in files.items():
            with suppress(InputError), workspace.open_sandboxed(file) as path:
                tables[role] = read_preview(path, known_names=detected[0])
        return tables, detected

    def _show_previews(self, files: dict[str, str], previews: Previews) -> None:
        if files != self._get_files():
            return
        tables, _ = previews
        self._preview_pane.object = "".join(
            styles.format_paragraph("" if role == MAIN_FILE else files[role], "hint")
            + styles.format_table(
                table.iloc[: 5 if role == MAIN_FILE else 2, :_MAX_PREVIEW_COLUMNS], index=False
            )
            for role, table in tables.items()
        )
        for name, setting in self._settings.items():
            if isinstance(setting, ColumnName):
                empty_label, columns = _list_column_choices(setting, previews)
                choices = filter(None, [*columns, getattr(self.source.options, name)])
                self._widgets[name].param.update(
                    options={empty_label: ""} | {column: column for column in choices}
                )

    def _get_group_title(self, name: str) -> str:
        if isinstance(setting := self._settings[name], ColumnName):
            return "Columns" if setting.in_main_file else "Side tables"
        return "Side tables" if name in self.source.options.side_tables else "Units and options"

    def _format_status(self, is_opening: bool, error: InputError | None) -> str:
        if error:
            return styles.format_alert(styles.format_error(error, self.source.options))
        text = "Opening…" if is_opening else "The file is open. Correct any option that is wrong."
        return styles.format_paragraph(text, "success")

    def __panel__(self) -> pn.Column:
        source = self.source
        title = pn.bind(styles.format_paragraph, source.param.file, "title")
        status = pn.bind(self._format_status, source.param.is_opening, source.param.error)
        close_button = styles.create_button(
            "Done", lambda: source.param.update(is_editing=False), color="primary"
        )
        form = pn.Column(
            pn.Row(styles.create_html_pane(title), close_button, **styles.STRETCH_WIDTH),
            styles.create_html_pane(status, min_height=34),
            self._preview_pane,
            **styles.STRETCH_WIDTH,
        )
        for group in ("Columns", "Units and options", "Side tables"):
            if names := [name for name in self._widgets if self._get_group_title(name) == group]:
                box = pn.FlexBox(*(self._widgets[name] for name in names), **styles.STRETCH_WIDTH)
                form.extend([styles.create_heading(group), box])
        styles.watch_parameters(partial(forms.mark_invalid_widgets, form), source.param.error)
        return form


def _list_column_choices(setting: ColumnName, previews: Previews) -> tuple[str, list[str]]:
    """Return the label of the empty choice, and the columns that ``setting`` may name."""
    tables, (main_columns, detected_columns) = previews
    if roles := [role for role in setting.side_tables if role in tables]:
        return "Auto", [column for role in roles for column in tables[role]]
    if not setting.in_main_file:
        return "(no side table)", []
    if setting.name in detected_columns:
        return f"{detected_columns[setting.name]} (found)", main_columns
    return "(not found)" if main_columns else "(automatic)", main_columns


def _include_choice(select: pn.widgets.Select, value: str) -> None:
    if value not in select.values:
        select.options = dict(zip(select.labels, select.values, strict=True)) | {value: value}
