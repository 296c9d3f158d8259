"""The Share tab: Python code that reproduces the page, and downloads."""

import html
import io
from collections.abc import Callable
from typing import Any, Protocol

import panel as pn
import param

from galviz.dashboards.components import styles
from galviz.dashboards.components.browser import CopyButton
from galviz.dashboards.components.lab_state import LabState
from galviz.io.run import Run
from galviz.io.tables.writers import format_csv
from galviz.plots.export import EXPORT_FORMATS, render_plot
from galviz.plots.theme import PlotFactories


class SharedLab(Protocol):
    """The members of a lab that its Share tab uses."""

    state: LabState[Any]

    @property
    def is_synthetic(self) -> bool: ...

    def generate_code(self) -> list[str]: ...

    def plots(self) -> PlotFactories: ...

    def create_downloads(self) -> list[pn.viewable.Viewable]: ...

    def render_report(self, run: Run) -> str: ...


def create_download_button(
    label: str, filename: Any, get_content: Callable[[], bytes | str], **options: Any
) -> pn.widgets.FileDownload:
    """Return a button that downloads ``get_content()``. ``filename`` may be reactive."""

    def create_buffer() -> io.BytesIO:
        content = get_content()
        return io.BytesIO(content.encode() if isinstance(content, str) else content)

    button = pn.widgets.FileDownload(
        label=label, callback=create_buffer, **styles.BUTTON_LAYOUT | options
    )
    # FileDownload assigns `filename` on each download, which would unlink a reference passed to it.
    styles.watch_parameters(lambda name: button.param.update(filename=name), filename)
    return button


def create_run_downloads(
    get_run: Callable[[], Run],
    render_report: Callable[[Run], str],
    run_name: param.rx,
    disabled: param.rx,
) -> list[pn.widgets.FileDownload]:
    """Return the download buttons for a run's report, table and NetCDF file."""
    files: list[tuple[str, str, Callable[[], bytes | str]]] = [
        ("Report (HTML)", ".html", lambda: render_report(get_run())),
        ("Result (CSV)", ".csv", lambda: format_csv(get_run().table())),
        ("Run (NetCDF)", ".nc", lambda: get_run().to_bytes()),
    ]
    return [
        create_download_button(label, run_name + suffix, get_content, disabled=disabled)
        for label, suffix, get_content in files
    ]


def create_share_panel(lab: SharedLab) -> pn.Column:
    """Return the Share tab of ``lab``."""
    state, code_pane, copy_button = lab.state, styles.create_html_pane(), CopyButton()
    plot_select = pn.widgets.Select(label="Plot", width=260)
    format_select = pn.widgets.Select(
        label="Format", options={name.upper(): name for name in EXPORT_FORMATS}, width=90
    )

    def update_contents(*_: object) -> None:
        is_stale = state.model.run is not None and state.current_run is None
        comment = ["# The results on the page are from an earlier run."] if is_stale else []
        copy_button.lines = [*comment, *lab.generate_code()]
        code_pane.object = "<pre>{}</pre>".format(html.escape("\n".join(copy_button.lines)))
        names = list(lab.plots())
        selected = plot_select.value if plot_select.value in names else next(iter(names), "")
        plot_select.param.update(options=names, value=selected)

    styles.watch_parameters(update_contents, state.param.changed)
    run = state.model.param.run.rx()
    filename = pn.bind(
        lambda name, suffix: f"{name.lower().replace(' ', '-')}.{suffix}",
        plot_select,
        format_select,
    )
    plot_download = create_download_button(
        "Save the plot",
        filename,
        lambda: render_plot(lab.plots()[plot_select.value], format_select.value, lab.is_synthetic),
        align="end",
        disabled=plot_select.param.value.rx().rx.not_(),
    )
    run_downloads = create_run_downloads(
        lambda: run.rx.value,
        lab.render_report,
        run.rx.pipe(lambda latest_run: latest_run.name if latest_run else "run"),
        run.rx.is_(None),
    )
    return pn.Column(
        styles.create_heading("Link"),
        styles.create_hint("In the app, the page's URL holds the input, the settings and the run."),
        styles.create_heading("Code"),
        code_pane,
        copy_button,
        styles.create_heading("Latest run"),
        styles.create_hint("The report is one HTML file that needs no server and no network."),
        pn.FlexBox(*run_downloads, *lab.create_downloads(), margin=(0, 6), **styles.STRETCH_WIDTH),
        styles.create_heading("Plots and their data"),
        pn.Row(plot_select, format_select, plot_download),
        **styles.STRETCH_WIDTH,
    )
