"""The view state of the tree lab: a forest, the selected halo and property, and predictions."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
import panel as pn
import param

from galviz.dashboards.components.styles import batch_updates, watch_parameters
from galviz.trees.cuts import Cuts
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import BoolArray, FloatArray, IntArray
from galviz.trees.features.receptive_field import find_progenitors_within
from galviz.trees.model import CUT_SETTING_NAMES, StellarMassModel
from galviz.trees.properties import STELLAR_MASS, Property, compute_log10
from galviz.trees.run import TreeRun

PREDICTED, RESIDUAL = "predicted", "residual"
PLOTTED_POSITION_COLUMNS = ("position_x", "position_y")
_LABELED_COLUMNS = ("stellar_mass", "redshift", "snapshot")  # the others keep the file's names


class SidePlot(StrEnum):
    """The plots that the Browse tab can show next to the table of trees."""

    MASS_PLANE = "plane"
    HISTOGRAMS = "histograms"
    POSITIONS = "positions"
    EXPLANATION = "why"


@dataclass(frozen=True, eq=False)
class ForestPredictions:
    """A run's predictions, with one row for each halo of the forest, in the forest's order."""

    run: TreeRun
    halos: pd.DataFrame

    @property
    def is_held_out(self) -> bool:
        """Whether each halo is predicted by the fold that held it out, as training does."""
        return "fold" in self.halos

    @classmethod
    def from_table(cls, forest: Forest, run: TreeRun, table: pd.DataFrame) -> ForestPredictions:
        """Align ``table`` with ``forest`` by uid. Missing halos get NaN."""
        return cls(run, table.set_index("uid").reindex(forest["uid"]))


class Explorer(param.Parameterized):
    """The view state. It updates in batches, so ``halo`` is always an index into ``forest``."""

    forest: param.Parameter[Forest] = param.Parameter()
    predictions: param.Parameter[ForestPredictions | None] = param.Parameter()
    halo = param.Integer(0, doc="The index of the selected halo in `forest`.")
    axis = param.String(label="Time axis")
    color = param.String(label="Color by")
    shown = param.String(STELLAR_MASS.name, label="Property")
    side_plot = param.String(SidePlot.MASS_PLANE, label="Side plot")
    held_out_only = param.Boolean(False, label="Held-out trees only")

    def __init__(self, model: StellarMassModel) -> None:
        super().__init__()
        self.model = model
        watch_parameters(self._set_forest, model.param.forest)
        model.param.watch(lambda _: self.reset_predictions(), "run")
        model.param.watch(lambda _: self.set_predictions(self.predictions), "properties")

    @property
    def selection_parameters(self) -> list[param.Parameter[Any]]:
        """The parameters on which every plot of the selected halo depends."""
        return [self.param.forest, self.param.predictions, self.param.halo, self.param.shown]

    @property
    def view_parameters(self) -> list[param.Parameter[Any]]:
        """The parameters on which the plot of the tree depends."""
        return [*self.selection_parameters, self.param.axis, self.param.color]

    @property
    def cut_parameters(self) -> list[param.Parameter[float]]:
        """The model's mass cuts."""
        return [self.model.param[name] for name in CUT_SETTING_NAMES]

    @property
    def tree_index(self) -> int:
        """The index of the tree that contains the selected halo."""
        return int(self.forest.get_tree_index(self.halo))

    @property
    def uid(self) -> int:
        """The id of the selected halo."""
        return int(self.forest["uid"][self.halo])

    @property
    def has_positions(self) -> bool:
        """Whether the forest has the columns of the plot of positions."""
        return all(name in self.forest for name in PLOTTED_POSITION_COLUMNS)

    @property
    def quantity(self) -> Property:
        """The selected property."""
        return self._get_properties().get(self.shown, STELLAR_MASS)

    @property
    def held_out_trees(self) -> BoolArray | None:
        """Whether each tree was held out, or None unless held-out predictions are displayed."""
        if not (self.predictions and self.predictions.is_held_out):
            return None
        is_held_out = self.predictions.halos["fold"].notna().to_numpy()
        return np.logical_or.reduceat(is_held_out, self.forest.roots)

    @property
    def has_prediction(self) -> bool:
        """Whether the selected halo has a prediction of the selected property."""
        return bool(np.isfinite(self.get_estimates(np.array([self.halo]))[0]))

    def describe_missing_prediction(self) -> str:
        """Return why the selected halo has no prediction, or "" if it has one or no run exists."""
        predictions, is_held_out = self.predictions, self.held_out_trees
        if predictions is None:
            return "To apply the latest run to these trees, use Predict." if self.model.run else ""
        if self.has_prediction:
            return ""
        if self.quantity.columns["mean"] not in predictions.halos:
            return f"The run does not predict {self.quantity.label.lower()}."
        if not self.is_in_graph(np.array([self.halo]))[0]:
            return "No prediction: the run's cuts removed this halo from the graph."
        if is_held_out is not None and not is_held_out[self.tree_index]:
            return (
                "No prediction: this tree is in the training set. Select a held-out tree, or use "
                "Predict for all trees."
            )
        if not self.forest["mass"][self.forest.get_subtree_slice(self.halo)].any():
            return "No prediction: this halo has no mass in its history."
        return "No prediction: the mock does not include this halo's snapshot."

    def is_in_graph(self, halos: slice | IntArray) -> BoolArray:
        """Return the halos that are nodes of the graph on which the predictions were made."""
        predictions = self.predictions
        if predictions and predictions.is_held_out and predictions.run.settings["cut_graph"]:
            return Cuts.from_record(predictions.run.settings).select_galaxies(self.forest, halos)
        return np.ones(len(self.forest["uid"][halos]), bool)

    def find_message_senders(self) -> IntArray:
        """Return the progenitors whose messages reach the selected halo within the run's layers."""
        if not (self.predictions and self.has_prediction):
            return np.empty(0, int)
        is_in_graph = self.is_in_graph(self.forest.get_subtree_slice(self.halo))
        layer_count = self.predictions.run.settings["layers"]
        return find_progenitors_within(self.forest, self.halo, layer_count, is_in_graph)[1:]

    def filter_held_out(self, is_enabled: bool) -> None:
        """List only the held-out trees, and select the largest unless one is selected."""
        is_held_out, roots, view = self.held_out_trees, self.forest.roots, {}
        if is_enabled == self.held_out_only:
            return
        if is_enabled and is_held_out is not None and not is_held_out[self.tree_index]:
            view["halo"] = int(roots[(self.forest["subtree_size"][roots] * is_held_out).argmax()])
        self.update_view(held_out_only=is_enabled, **view)

    def reset_predictions(self) -> None:
        """Show the held-out predictions of the model's run, if it has any for the forest."""
        self.set_predictions(self._get_held_out_predictions(self.forest))

    def set_predictions(self, predictions: ForestPredictions | None, **view: str) -> None:
        """Replace the predictions, and reset the options that they make unavailable."""
        with param.parameterized.batch_call_watchers(self):
            if predictions and not self.predictions:
                self.side_plot = SidePlot.EXPLANATION
            self.param.update(predictions=predictions, **view)
            self._reset_unavailable_options()

    def update_view(self, **values: object) -> None:
        """Set parameters in one batch. A color that follows the property keeps following it."""
        with batch_updates(), param.parameterized.batch_call_watchers(self):
            if "shown" in values and self.color == self.shown:
                self.color = str(values["shown"])
            self.param.update(values)
            self._reset_unavailable_options()

    def select_tree(self, tree_index: int) -> None:
        """Select the root of a tree, unless the tree is already selected or does not exist."""
        if tree_index != self.tree_index and tree_index in range(len(self.forest.roots)):
            self.update_view(halo=int(self.forest.roots[tree_index]))

    def select_uid(self, uid: int) -> bool:
        """Select the halo with the id ``uid``. Return whether it exists."""
        if len(matches := np.flatnonzero(self.forest["uid"] == uid)):
            self.halo = int(matches[0])
        return bool(len(matches))

    def get_run_property(self, run: TreeRun) -> Property:
        """Return the selected property if ``run`` predicts it, and else stellar mass."""
        return next((item for item in run.properties if item.name == self.shown), STELLAR_MASS)

    def get_log_values(self, halos: IntArray) -> FloatArray:
        """Return log₁₀ of the true selected property, with NaN where it is zero or unknown."""
        return compute_log10(
            self.forest[self.shown][halos] if self.shown in self.forest else 0 * halos
        )

    def get_estimates(self, halos: IntArray, kind: str = "mean") -> FloatArray:
        """Return the predicted ``mean`` or ``sigma`` of the selected property, or NaN."""
        return self._get_predicted_column(self.quantity.columns[kind], halos)

    def is_extrapolated(self, halos: IntArray) -> BoolArray:
        """Return the halos whose predictions are flagged as ``outside_training``."""
        return np.asarray(self._get_predicted_column("outside_training", halos) == 1)

    def get_options(self, name: str) -> dict[str, str]:
        """Return the currently valid values of the parameter ``name``, by label."""
        forest = self.forest
        is_predicted = bool(
            self.predictions and self.quantity.columns["mean"] in self.predictions.halos
        )
        labels = {name: Property(name).label for name in _LABELED_COLUMNS}
        options: dict[str, list[tuple[str, str, bool]]] = {
            "shown": [(item.label, item.name, True) for item in self._get_properties().values()],
            "axis": [
                ("Redshift", "redshift", "redshift" in forest),
                ("Cosmic time", "cosmic_time", "redshift" in forest),
                ("Snapshot", "snapshot", "snapshot" in forest),
            ],
            "color": [
                ("Halo mass", "mass", True),
                ("Prediction", PREDICTED, is_predicted),
                ("Residual", RESIDUAL, is_predicted and self.shown in forest),
                *((labels.get(field, field), field, field != "mass") for field in forest.fields),
            ],
            "side_plot": [
                ("Against halo mass", SidePlot.MASS_PLANE, True),
                ("Histograms", SidePlot.HISTOGRAMS, True),
                ("Positions", SidePlot.POSITIONS, self.has_positions),
                ("Feature attribution", SidePlot.EXPLANATION, is_predicted),
            ],
        }
        return {label: value for label, value, is_available in options[name] if is_available}

    def _set_forest(self, forest: Forest) -> None:
        predictions = self._get_held_out_predictions(forest)
        self.param.update(
            forest=forest,
            predictions=predictions,
            halo=int(forest.roots[forest["subtree_size"][forest.roots].argmax()]),
            axis="redshift" if "redshift" in forest else "snapshot",
            color=STELLAR_MASS.name if STELLAR_MASS.name in forest else "mass",
            shown=STELLAR_MASS.name,
            side_plot=SidePlot.EXPLANATION if predictions else SidePlot.MASS_PLANE,
        )

    def _get_held_out_predictions(self, forest: Forest) -> ForestPredictions | None:
        run = self.model.run
        if run is None or not run.has_halos or run.input_record.fingerprint != forest.fingerprint:
            return None
        return ForestPredictions.from_table(forest, run, run.table())

    def _reset_unavailable_options(self) -> None:
        for name in ("shown", "color", "side_plot"):
            if getattr(self, name) not in (options := self.get_options(name).values()):
                setattr(self, name, next(iter(options)))

    def _get_properties(self) -> dict[str, Property]:
        forest, runs = self.forest, [self.model.run, self.predictions and self.predictions.run]
        names = [name for name in self.model.properties if name in forest]
        properties = [STELLAR_MASS, *(Property(name, forest.get_unit(name)) for name in names)]
        properties += [item for run in runs if run for item in run.properties]
        return {item.name: item for item in properties}

    def _get_predicted_column(self, column: str, halos: IntArray) -> FloatArray:
        if self.predictions is None or column not in self.predictions.halos:
            return np.full(len(halos), np.nan)
        return self.predictions.halos[column].iloc[halos].to_numpy(float)


def create_view_selector(explorer: Explorer, name: str, **layout: Any) -> pn.widgets.Select:
    """Create a Select widget that is linked to the parameter ``name`` of ``explorer``."""
    select = pn.widgets.Select(**{"label": explorer.param[name].label, "margin": (2, 6)} | layout)

    def update_widget(*_: object) -> None:
        select.param.update(options=explorer.get_options(name), value=getattr(explorer, name))

    def on_select(value: str) -> None:
        if value != getattr(explorer, name):
            explorer.update_view(**{name: value})

    model_parameters = explorer.model.param.properties, explorer.model.param.run
    watch_parameters(
        update_widget, *explorer.view_parameters, explorer.param.side_plot, *model_parameters
    )
    pn.bind(on_select, select, watch=True)
    return select
