"""A run as one self-contained HTML page."""

import html
from collections.abc import Callable
from itertools import batched

import holoviews as hv
import pandas as pd
from bokeh.embed import components
from bokeh.layouts import column, row
from bokeh.models import Column, LayoutDOM
from bokeh.models.widgets.markups import Div
from bokeh.resources import Resources

from galviz.core.errors import format_list
from galviz.dashboards.components import styles
from galviz.dashboards.components.figure import render_figure
from galviz.dashboards.components.lab_state import STOPPED_EARLY_WARNING
from galviz.dashboards.lab_spec import LabSpec
from galviz.io.run import Run

_PAGE_WIDTH, _ROW_HEIGHT = 1180, 380


def build_report_html(run: Run, figures: list[Column]) -> str:
    """Return a page with the scores of ``run``, ``figures``, and its settings and provenance."""
    title = html.escape(f"galviz: {run.name}")
    headline = styles.format_paragraph(f"{run.input_record.name}: {run.headline()}")
    if run.job_record.get("stopped_early"):
        headline += styles.format_paragraph(STOPPED_EARLY_WARNING, "warning")
    spec = LabSpec.from_run(run)
    records = {
        "Settings": spec.model_type.format_settings(run.settings),
        "Provenance": describe_input(run) | {"created": run.data.attrs["created"]} | run.versions,
    }
    tables = [
        create_div(f"<h3>{heading}</h3>{styles.format_table(pd.DataFrame({'': record}))}")
        for heading, record in records.items()
    ]
    for table in tables:  # a long value, such as a list of pointings, wraps
        table.update(width=_PAGE_WIDTH // 2 - 10, css_classes=["details"])
    header = create_div(f"<h1>{title}</h1>{headline}{styles.format_table(run.scores())}")
    page = column(header, *figures, row(*tables), width=_PAGE_WIDTH, margin=20, spacing=12)
    script, body = components(page)
    # Bokeh's file_html would also link the stylesheets of every Panel widget used in this process.
    bokeh_js = "\n".join(Resources("inline", components=["bokeh", "bokeh-widgets"]).js_raw)
    head = f'<meta charset="utf-8"><title>{title}</title><script>{bokeh_js}</script>'
    return f'<!DOCTYPE html><html lang="en"><head>{head}</head><body>{body}{script}</body></html>'


def describe_input(run: Run) -> dict[str, str]:
    """Format the input of ``run`` by field: its reader options, or the survey itself."""
    spec = LabSpec.from_run(run)
    arguments = dict(run.input_record.opened) | dict(spec.input_arguments)
    classes = {f"classes: {name}": values for name, values in arguments.pop("classes", {}).items()}
    fields = {"input": spec.input_name, "fingerprint": spec.fingerprint} | arguments
    runs = {
        name: f"{other.name or 'a run'}, on {other.input_name}" for name, other in spec.runs.items()
    }
    return {
        name: format_list(value, 100) if isinstance(value, list) else str(value)
        for name, value in (fields | classes | runs).items()
    }


def wrap_fixed_height(content: LayoutDOM, height: int) -> Column:
    """Return ``content`` in a container of the page's width and ``height`` pixels."""
    return column(content, width=_PAGE_WIDTH, height=height, sizing_mode="fixed")


def render_in_pairs(plots: dict[str, Callable[[], hv.Overlay]]) -> list[Column]:
    """Render ``plots``, two to a row."""
    figures = [render_figure(create_plot()) for create_plot in plots.values()]
    for figure in figures:
        figure.frame_align = False  # beside a taller legend, a legend would cover its own title
        if figure.aspect_ratio:  # a row would stretch a map
            margin = 0, _PAGE_WIDTH // 2 - _ROW_HEIGHT, 0, 0
            figure.update(sizing_mode="fixed", width=_ROW_HEIGHT, height=_ROW_HEIGHT, margin=margin)
            figure.aspect_ratio = None
    return [
        wrap_fixed_height(row(*pair, sizing_mode="stretch_both"), _ROW_HEIGHT)
        for pair in batched(figures, 2, strict=False)
    ]


def create_div(content: str) -> Div:
    """Return a block of the report for ``content``: HTML that is already escaped."""
    return Div(text=content, disable_math=True, stylesheets=[styles.CSS])
