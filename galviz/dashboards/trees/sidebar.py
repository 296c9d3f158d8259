"""The tree lab's sidebar: a summary of the forest, the cuts, and the model's settings."""

import html
import math
from functools import partial

import panel as pn
from panel.viewable import Viewable

from galviz.core.errors import format_count
from galviz.dashboards.components import forms, styles
from galviz.dashboards.components.styles import watch_parameters
from galviz.trees.cuts import MIN_REPRESENTATIVE_SHARE
from galviz.trees.data.forest import Forest
from galviz.trees.model import CUT_SETTING_NAMES, StellarMassModel

_COLUMN_SETTINGS = ("properties", "features")
_LOG_RANGES = {"min_halo_mass": (4, 15), "min_stellar_mass": (1, 12), "max_stellar_mass": (2, 13)}


def format_forest_summary(forest: Forest) -> str:
    """Return the size, the redshift range and the notes of ``forest`` as HTML."""
    info, redshifts = forest.info(), ""
    if info["min_redshift"] is not None:
        redshifts = f", z = {info['min_redshift']:.3g} to {info['max_redshift']:.3g}"
    halos, trees = format_count(info["halos"], "halo"), format_count(info["trees"], "tree")
    title = f"{info['name']}: {halos} in {trees}{redshifts}."
    notes = info["notes"] + ([] if "stellar_mass" in forest else ["No stellar masses."])
    notes += [] if forest.has_positions else ["No positions, so no environment features."]
    notes.append("Cosmic time uses h = {:g}, Ωm = {:g}.".format(*forest.cosmology))
    hint = styles.format_paragraph(" ".join(notes), "hint")
    return styles.format_paragraph(title, "summary") + hint


def _describe_preset(model: StellarMassModel, preset: str, _: Forest) -> str:
    """Return what the paper preset does to the cuts, as HTML."""
    if preset != "paper":
        return ""
    text = "The paper preset sets the maximum stellar mass to 10⁵ M☉."
    if model.get_default("max_stellar_mass") == math.inf:
        text = (
            "The paper preset does not set its maximum stellar mass of 10⁵ M☉, which would remove "
            "most of these galaxies."
        )
    return styles.format_paragraph(f"{text} Halos outside the cuts leave the graph.", "hint")


def _create_cut_widgets(model: StellarMassModel, name: str, report: forms.ErrorReporter) -> pn.Row:
    """Create a text field for the mass, and a logarithmic slider whose end disables the cut."""
    low, high = _LOG_RANGES[name]
    disabled_mass, disabled_log = (math.inf, high) if name == "max_stellar_mass" else (0.0, low)
    slider = pn.widgets.FloatSlider(
        start=low,
        end=high,
        step=0.05,
        show_value=False,
        tooltips=False,
        align="end",
        margin=(3, 18, 8, 14),
        css_classes=[name],
        **styles.STRETCH_WIDTH,
    )
    forms.link_widget(
        slider, model, name, report,
        to_widget=lambda mass: round(min(max(math.log10(mass or 1), low), high) * 20) / 20,
        to_setting=lambda log: disabled_mass if log == disabled_log else float(f"{10**log:.3g}"),
    )  # fmt: skip
    field = forms.create_field(model, name, report)
    field.param.update(sizing_mode=None, width=175, margin=(3, 0, 3, 10))
    return pn.Row(field, slider, **styles.STRETCH_WIDTH)


def _create_column_choice(
    model: StellarMassModel, name: str, report: forms.ErrorReporter
) -> Viewable:
    """Create a multiple choice among the forest's extra columns."""
    parameter = model.param[name]
    choice = pn.widgets.MultiChoice(
        label=parameter.label, description=parameter.doc, margin=(3, 10), css_classes=[name],
        **styles.STRETCH_WIDTH,
    )  # fmt: skip

    def update_options(forest: Forest, names: list[str]) -> None:
        # This widget shows its labels as HTML.
        choice.options = {html.escape(column): column for column in (*names, *forest.extra_fields)}

    watch_parameters(update_options, model.param.forest, parameter)
    return forms.link_widget(choice, model, name, report)


def create_settings_widgets(
    model: StellarMassModel, report: forms.ErrorReporter, start_selector: Viewable
) -> list[Viewable]:
    """Create the widgets of all settings. ``start_selector`` selects the run to fine-tune."""

    def format_cut_counts(forest: Forest, *_: float) -> str:
        counts = model.cuts.count_selection(forest)
        text = "{halos:,} halos in {trees:,} trees ({forests:,} forests) pass the cuts".format(
            **counts
        )
        share = model.cuts.compute_selected_share(forest)
        if share == 1:
            return styles.format_paragraph(f"{text}.", "cut-summary")
        css_class = "cut-summary warning" if share < MIN_REPRESENTATIVE_SHARE else "cut-summary"
        return styles.format_paragraph(f"{text}: {share:.1%} of all galaxies.", css_class)

    *basic_fields, advanced_section = forms.create_form(
        model, report, excluded_names=[*CUT_SETTING_NAMES, *_COLUMN_SETTINGS]
    )
    return [
        styles.create_heading("Model"),
        *basic_fields,
        styles.create_heading("Cuts"),
        *(_create_cut_widgets(model, name, report) for name in CUT_SETTING_NAMES),
        styles.create_html_pane(
            pn.bind(
                format_cut_counts, *(model.param[name] for name in ("forest", *CUT_SETTING_NAMES))
            )
        ),
        styles.create_html_pane(
            pn.bind(partial(_describe_preset, model), model.param.preset, model.param.forest)
        ),
        *(_create_column_choice(model, name, report) for name in _COLUMN_SETTINGS),
        start_selector,
        advanced_section,
    ]
