"""A user's text is displayed verbatim in plots."""

from xml.etree import ElementTree

import holoviews as hv
import pytest

from galviz.plots.export import render_plot
from galviz.plots.theme import (
    WORD_JOINER,
    build_category_ticks,
    build_chart,
    draw_labels,
    draw_line,
)

SPECIAL_NAMES = pytest.mark.parametrize(
    "name", [r"H$\alpha$", "$$x^$$", r"\[a\]", r"\(b\)", r"\$ {c}"]
)


def build_labeled_chart(name):
    layers = [draw_line([0, 1], [0, 1], name), draw_labels([0], [0], [name])]
    return build_chart(layers, name, "x", name, **build_category_ticks("x", [name]))


@SPECIAL_NAMES
def test_saved_plot_contains_text_verbatim(name):
    root = ElementTree.fromstring(render_plot(lambda: build_labeled_chart(name), "svg"))
    svg_texts = [element.text.strip() for element in root.findall(".//{*}text")]
    assert svg_texts.count(name) == 5  # title, axis label, tick, legend and annotation
    assert name in render_plot(lambda: build_labeled_chart(name), "csv").decode().partition("\n")[0]


@SPECIAL_NAMES
def test_screen_plot_contains_text_with_no_math_delimiter(name):
    figure = hv.render(build_labeled_chart(name), backend="bokeh")
    ticks = figure.xaxis[0].major_label_overrides.values()
    for text in (figure.title.text, figure.yaxis[0].axis_label, *ticks):
        assert text.replace(WORD_JOINER, "") == name
        assert not any(delimiter in text for delimiter in ("$$", r"\[", r"\("))
