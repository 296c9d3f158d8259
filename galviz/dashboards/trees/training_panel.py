"""The Training tab, and its scores and figures in the HTML report."""

from functools import partial
from typing import Any

import holoviews as hv
import pandas as pd
import panel as pn
from bokeh.layouts import column
from bokeh.models import Column

from galviz.core.errors import InputError
from galviz.dashboards.components import styles
from galviz.dashboards.components.figure import create_live_plot, find_nearest_point
from galviz.dashboards.components.lab_state import LabState
from galviz.dashboards.html_report import create_div, render_in_pairs
from galviz.dashboards.trees.explorer import RESIDUAL, Explorer
from galviz.plots import tree_evaluation
from galviz.trees.cuts import MIN_REPRESENTATIVE_SHARE, Cuts
from galviz.trees.data.forest import Forest
from galviz.trees.evaluation.summary import SCORE_LABELS
from galviz.trees.model import PUBLISHED_SCORES, StellarMassModel
from galviz.trees.properties import STELLAR_MASS, Property
from galviz.trees.run import TreeRun

_PLACEHOLDER = "When training ends, the scores of the model and the baselines appear here."


def create_training_panel(state: LabState[StellarMassModel], explorer: Explorer) -> pn.Column:
    """Create the Training tab, which shows the running job, or else the latest run."""

    def get_live_data() -> tuple[dict[str, Any], str, Property]:
        """Return the job's arrays for one property, the name of their split, and the property."""
        live = state.task.live
        by_property = live.get("properties", {})
        quantity = explorer.quantity if explorer.shown in by_property else STELLAR_MASS
        return by_property.get(quantity.name, live), live.get("watching", "validation"), quantity

    def plot_losses() -> hv.Overlay:
        arrays, split_name, quantity = get_live_data()
        if run := state.finished_run:
            quantity = explorer.get_run_property(run)
        reference = state.comparison.draw_reference_curve(
            partial(tree_evaluation.get_validation_curve, name=quantity.name)
        )
        if run:
            return tree_evaluation.plot_run_losses(run, quantity, reference)
        losses = arrays.get("losses", [])
        return tree_evaluation.plot_losses(losses, split_name, quantity, reference)

    def get_model_scores(run: TreeRun) -> pd.Series:
        name = explorer.shown
        is_scored = name == STELLAR_MASS.name or name in run.metrics.get("properties", {})
        return run.scores(name).iloc[0][list(SCORE_LABELS.values())] if is_scored else pd.Series()

    def plot_scatter() -> hv.Overlay:
        arrays, split_name, quantity = get_live_data()
        title = f"Predicted against true, {split_name} halos"
        if (run := state.finished_run) and run.has_halos:
            quantity, title = (
                explorer.get_run_property(run),
                "Held-out halos (click to browse)",
            )
            arrays = dict(tree_evaluation.subsample_rows(run.held_out.get_residuals(quantity.name)))
        true, predicted = arrays.get("true", []), arrays.get("predicted", [])
        return tree_evaluation.plot_predicted_against_true(true, predicted, title, quantity)

    def format_scores(run: TreeRun | None, _: str) -> str:
        if run is None:
            return styles.format_paragraph(_PLACEHOLDER, "hint")
        try:
            return _format_scores(run, explorer.get_run_property(run), explorer.forest)
        except InputError as error:
            return styles.format_paragraph(state.format_error(error), "hint")

    dependencies = (*state.progress_parameters, explorer.param.shown)
    on_tap = partial(browse_tapped_halo, state, explorer, "true", "predicted")
    scores = pn.bind(format_scores, state.model.param.run, explorer.param.shown)
    return pn.Column(
        pn.Row(
            create_live_plot(plot_losses, *dependencies, state.comparison.param.reference),
            create_live_plot(plot_scatter, *dependencies, on_tap=on_tap),
            **styles.STRETCH_BOTH,
        ),
        state.comparison.create_view(get_model_scores, explorer.param.shown),
        styles.create_html_pane(scores, min_height=190, css_classes=["scores"]),
        **styles.STRETCH_BOTH,
    )


def browse_tapped_halo(
    state: LabState[StellarMassModel],
    explorer: Explorer,
    x_column: str,
    y_column: str,
    x: float,
    y: float,
) -> None:
    """Open the Browse tab on the held-out halo nearest to the point (``x``, ``y``)."""
    run = state.finished_run
    if not (run and run.has_halos and run.input_record.fingerprint == explorer.forest.fingerprint):
        return
    halos = run.held_out.get_residuals(explorer.get_run_property(run).name)
    halos = tree_evaluation.subsample_rows(halos)
    if (row := find_nearest_point(halos[x_column], halos[y_column], x, y)) is not None:
        explorer.select_uid(halos["uid"].iloc[row])
        explorer.update_view(color=RESIDUAL)
        state.tab = "Browse"


def _format_scores(run: TreeRun, quantity: Property, forest: Forest) -> str:
    """Return the table of scores and its notes as HTML."""
    table, notes = run.scores(quantity.name), _list_score_notes(run, quantity)
    if run.input_record.fingerprint == forest.fingerprint:
        share = Cuts.from_record(run.settings).compute_selected_share(forest)
        if share < MIN_REPRESENTATIVE_SHARE:
            notes.insert(0, f"The cuts keep only {share:.1%} of the galaxies.")
    if quantity != STELLAR_MASS:
        notes.insert(0, f"{quantity.label}: {run.headline(quantity.name)}")
    elif run.settings["preset"] == "paper":
        published = {label: f"{PUBLISHED_SCORES[name]:.3f}" for name, label in SCORE_LABELS.items()}
        table.loc["Published, on its own sample"] = [published.get(label, "") for label in table]
    table = table.replace(", ", ",\N{NO-BREAK SPACE}", regex=True)  # an interval stays on one line
    return styles.format_table(table) + styles.format_paragraph(" ".join(notes), "hint")


def _list_score_notes(run: TreeRun, quantity: Property) -> list[str]:
    """Return the sentences that state the sample, intervals and calibration of the scores."""
    scores = run.get_metrics(quantity.name)
    notes = [
        f"{scores['halos']:,} held-out halos in {scores['forests']:,} forests of "
        f"{run.input_record.name}; brackets are 95% intervals over forests."
    ]
    if "within_1_sigma" in scores:
        notes.append(f"{scores['within_1_sigma']:.0%} lie within the predicted 1σ.")
    if presence := scores.get("stars") or scores.get("presence"):
        notes.append(
            f"Probability of a nonzero value: Brier score {presence['brier']:.4f}, against "
            f"{presence['brier_of_constant']:.4f} for a constant."
        )
    return notes


def build_report_figures(run: TreeRun) -> list[Column]:
    """Build the notes on the scores, and the figures, of a tree run's HTML report."""
    notes = styles.format_paragraph(" ".join(_list_score_notes(run, STELLAR_MASS)), "hint")
    return [column(create_div(notes)), *render_in_pairs(tree_evaluation.get_run_plots(run))]
