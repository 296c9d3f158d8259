"""The top of a lab's sidebar: the file selector, the uploader, and the role of each upload."""

from functools import partial
from pathlib import Path

import panel as pn
from panel.viewable import Viewable

from galviz.dashboards.components import styles
from galviz.dashboards.components.file_input.source import MAIN_FILE, OPTIONS_LABEL, InputSource
from galviz.dashboards.components.file_input.uploader import Uploader
from galviz.dashboards.components.forms import ErrorReporter

_MAX_LISTED_UPLOADS = 6


def create_file_picker(source: InputSource, report_error: ErrorReporter) -> pn.Column:
    """Return the widgets that select and upload the files of ``source``."""

    def select_file(file: str) -> None:
        if file != source.file:
            source.select_file(file)

    file_select = source.files.create_select(source.kind.label, source.param.default_input_label)
    styles.watch_parameters(lambda file: file_select.param.update(value=file), source.param.file)
    pn.bind(select_file, file_select, watch=True)
    status = pn.bind(
        lambda is_opening: styles.format_paragraph("Opening…" if is_opening else "", "hint"),
        source.param.is_opening,
    )
    return pn.Column(
        file_select,
        styles.create_html_pane(status),
        styles.create_button(
            OPTIONS_LABEL,
            lambda: source.param.update(is_editing=True),
            visible=source.param.file.rx().rx.bool(),
            margin=(3, 10),
            **styles.STRETCH_WIDTH,
        ),
        Uploader(source.save_upload, source.assign_uploads, report_error),
        styles.create_reactive_column(
            lambda *_: _create_role_selects(source) if source.options.side_tables else [],
            source.param.uploads,
            source.param.file,
            *source.side_table_parameters,
            **styles.STRETCH_WIDTH,
        ),
        **styles.STRETCH_WIDTH,
    )


def _create_role_selects(source: InputSource) -> list[Viewable]:
    """Return a role selector for each recent upload. Parts of a file set are only counted."""
    single_files = [file for file in source.uploads if not source.is_in_file_set(file)]
    roles_by_label = {"Unused (select a role)": "", "Main file": MAIN_FILE} | {
        source.options.get_label(role): role for role in source.options.side_tables
    }
    rows: list[Viewable] = []
    for file in single_files[-_MAX_LISTED_UPLOADS:]:
        select = pn.widgets.Select(
            label=Path(file).name, options=roles_by_label, value=source.get_role(file),
            margin=(3, 10), css_classes=["upload"], **styles.STRETCH_WIDTH,
        )  # fmt: skip
        pn.bind(partial(source.set_role, file), select, watch=True)
        rows.append(select)
    if part_count := len(source.uploads) - len(single_files):
        rows.append(styles.create_hint(f"Uploaded as part of its set: {part_count:,} more."))
    return rows
