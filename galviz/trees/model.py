"""The settings of the stellar-mass model. The algorithms are in ``galviz.trees.training``."""

from collections.abc import Mapping
from math import inf
from types import MappingProxyType
from typing import Any, Self, Unpack

import param

from galviz.core.keywords import StellarMassKeywords
from galviz.core.model import Model, Variations
from galviz.core.parameters import Boolean, Choice, Fraction, Input, Integer, Names, Number
from galviz.core.progress import Steps
from galviz.core.signatures import expand_keywords
from galviz.trees.config import (
    CUSTOM_OPERATOR_PREFIX,
    OPERATOR_NAMES,
    CrossValidationConfig,
    LayerFactory,
    NetworkConfig,
    TrainingConfig,
    get_operator_name,
)
from galviz.trees.cuts import MIN_REPRESENTATIVE_SHARE, Cuts
from galviz.trees.data.columns import POSITION_COLUMNS
from galviz.trees.data.forest import Forest
from galviz.trees.migrations import FORMAT_3_SETTINGS
from galviz.trees.run import TreeRun
from galviz.trees.synthetic import synthetic_forest

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "min_halo_mass": 1e5,
        "max_stellar_mass": 1e5,
        "cut_graph": True,
        "architecture": "plain",
        "layers": 5,
        "width": 8,
        "ensemble": 1,
        "epochs": 100,
        "batch_forests": 8,
        "optimizer": "adam",
        "learning_rate": 0.05,
        "weight_decay": 1e-4,
        "schedule": "constant",
        "validation": 0.0,
        "augment": False,
    },
}
PUBLISHED_SCORES = {"scatter": 0.362, "bias": -0.0589, "pearson": 0.425, "r2": 0.158}
"""The paper's scores, on its own sample of 3,694 halos."""
CUT_SETTING_NAMES = ("min_halo_mass", "min_stellar_mass", "max_stellar_mass")


class OperatorChoice(Choice):
    """An operator's name, the class of a custom layer, or the name that a run stores for one."""

    annotation = "str | type"

    def convert_value(self, value: Any) -> Any:
        """Accept a layer's class or its stored name, in addition to the listed names."""
        is_layer_class = callable(value) and not hasattr(value, "training")  # an instance has it
        is_stored_name = isinstance(value, str) and value.startswith(CUSTOM_OPERATOR_PREFIX)
        return value if is_layer_class or is_stored_name else super().convert_value(value)

    @property
    def valid_values(self) -> str:
        """The valid values, for help and error messages."""
        return f"{super().valid_values}, or the class of a layer"

    def format_value(self, value: str | LayerFactory) -> str:
        """Return the operator's stored name."""
        return get_operator_name(value)


@expand_keywords()
class StellarMassModel(Model[TreeRun]):
    """A graph network that predicts each halo's stellar mass from its merger tree.

    Setting ``preset`` changes the settings in which the presets differ. Settings that are passed
    together with it take precedence, and so do mass cuts that were changed earlier. The paper's
    ``max_stellar_mass`` suits the first galaxies, so it is set only while it keeps at least half of
    the galaxies of ``forest``.

    Parameters
    ----------
    forest : Forest, optional
        The trees to train on. The default is the synthetic forest.
    start_from : TreeRun, optional
        A run to fine-tune.
    **settings

    See Also
    --------
    open_forest : Read merger trees.
    TreeRun : The result of ``fit``, which predicts and samples galaxies.

    Examples
    --------
    >>> model = StellarMassModel(preset="paper", epochs=20)
    >>> model.layers, model.width, model.epochs
    (5, 8, 20)
    >>> run = model.fit()  # doctest: +SKIP
    """

    # fmt: off
    input_name = "forest"
    objective = ("validation_scatter", -1)
    legacy_settings = FORMAT_3_SETTINGS
    forest = Input(Forest, "galviz.open_forest", "The trees to train on.")
    start_from = Input(TreeRun, "fit or galviz.open_run", "A run to fine-tune.")

    preset = Choice(
        objects=list(PRESETS), label="Preset", precedence=0.1,
        doc="paper selects the published network, training settings and mass cuts. Its maximum "
        "stellar mass is set only if it keeps at least half of the galaxies.")
    min_halo_mass = Number(
        0.0, bounds=(0, None), label="Minimum halo mass (M☉)", precedence=0.2,
        doc="The loss and the scores include only halos above this mass, in M☉.")
    min_stellar_mass = Number(
        0.0, bounds=(0, None), label="Minimum stellar mass (M☉)", precedence=0.21,
        doc="A halo whose stellar mass is at most this value, in M☉, counts as starless.")
    max_stellar_mass = Number(
        inf, bounds=(0, None), label="Maximum stellar mass (M☉)", precedence=0.22,
        doc="The loss and the scores include only stellar masses below this, in M☉. May be inf.")
    features = Names(
        [], label="Extra features", precedence=0.3,
        doc="Input columns in addition to halo mass and redshift. In a hydrodynamic catalog, total "
        "mass and V_max include the stars, and therefore leak the target.")
    properties = Names(
        [], label="Additional properties", precedence=0.31,
        doc="Columns to predict in addition to stellar mass, such as gas_mass. A value of 0 means "
        "absent.")
    environment = Boolean(
        True, label="Use neighbor edges", precedence=0.32,
        doc="If the trees have positions, give the history architecture edges from each halo's "
        "neighbors and hosts.")
    augment = Boolean(
        True, label="Data augmentation", precedence=0.33,
        doc="Also train on copies of the training trees with a coarser mass resolution, other "
        "snapshot cadences and noisy masses, so that the model transfers to other simulations.")
    folds = Integer(
        0, bounds=(0, 20), zero_label="Auto", label="Folds", precedence=0.4,
        doc="1 holds out a random 20% of the forests. N holds out every Nth forest in turn. "
        "Auto (0) selects 5 for fewer than 100 forests and 1,000 trees, and otherwise 1.")
    epochs = Integer(
        24, bounds=(1, 2000), label="Epochs", precedence=0.5,
        doc="The maximum number of epochs. The one with the lowest validation loss is kept.")

    architecture = Choice(
        objects=["history", "plain"], label="Architecture", precedence=1,
        doc="history takes features of each halo's whole past, and also predicts σ. plain takes "
        "only mass and redshift, as in the paper.")
    look_ahead = Boolean(
        True, label="Look ahead", precedence=1.05,
        doc="Give the history architecture the masses of each halo's descendants as features.")
    operator = OperatorChoice(
        objects=list(OPERATOR_NAMES), check_on_set=False, label="Operator", precedence=0.6,
        doc="The message-passing layer from progenitors to descendant. In the history "
        "architecture, sage weights progenitors by mass; all other operators get no mass weights. "
        "Python also accepts a PyTorch Geometric class, such as SAGEConv for an unweighted mean.")
    layers = Integer(
        1, bounds=(0, 12), label="Layers", precedence=0.61,
        doc="The number of message-passing layers. 0 also removes the sum over each subtree.")
    width = Integer(
        48, bounds=(2, 256), label="Width", precedence=0.62, doc="The number of hidden channels.")
    ensemble = Integer(
        4, bounds=(1, 16), label="Ensemble size", precedence=1.4,
        doc="The number of networks to average. Each has different validation forests.")
    distill = Boolean(
        False, label="Distill the ensemble", precedence=1.41,
        doc="After training, replace the ensemble by one network that reproduces its output. "
        "Training takes longer, and prediction is faster.")
    loss = Choice(
        objects=["mse", "huber", "gaussian"], label="Loss", precedence=1.5,
        doc="The loss on log M*: mean squared error, Huber, or Gaussian negative log-likelihood.")
    optimizer = Choice(
        objects=["adamw", "adam"], label="Optimizer", precedence=1.6,
        doc="adamw decouples the weight decay. adam applies it as an L2 penalty.")
    learning_rate = Number(
        0.03, bounds=(1e-6, 1000), step=0.001, label="Learning rate", precedence=0.63,
        doc="The peak learning rate of the schedule.")
    weight_decay = Number(
        0.05, bounds=(0, 100), step=0.01, label="Weight decay", precedence=1.62,
        doc="The optimizer's weight decay coefficient.")
    schedule = Choice(
        objects=["cosine", "constant"], label="Learning-rate schedule", precedence=1.63,
        doc="cosine has a linear warm-up, and decays to 0 at the last epoch.")
    batch_forests = Integer(
        0, bounds=(0, 256), zero_label="Auto", label="Forests per batch", precedence=1.7,
        doc="Auto (0) fills each batch with whole trees, to about 1,000 halos.")
    validation = Fraction(
        0.25, bounds=(0, 0.5), step=0.05, label="Validation fraction", precedence=1.8,
        doc="The fraction of the training forests that selects the epoch, the shrinkage toward "
        "the trend, and the scale of σ. 0 keeps the last epoch, uncalibrated.")
    balanced = Boolean(
        False, label="Balanced sampling", precedence=1.9,
        doc="Oversample the trees that contain rare stellar masses.")
    shuffle_folds = Boolean(
        False, label="Shuffle the folds", precedence=1.91,
        doc="Assign forests to folds randomly, by the seed, instead of in order of id.")
    cut_graph = Boolean(
        False, label="Cut halos out of the graph", precedence=1.92,
        doc="Remove the halos outside the cuts, as the paper does. This leaks the target.")
    device = Choice(
        objects=["auto", "cpu", "cuda"], label="Device", precedence=3,
        doc="auto selects a GPU only if the network and the batches are large enough to benefit.")
    # fmt: on

    _values_before_update: Mapping[str, object] = MappingProxyType({})
    """During ``configure``, the previous values of the settings that it was passed."""
    _values_before_paper: Mapping[str, object] = MappingProxyType({})
    _automatic_max_stellar_mass: float | None = None
    """The value that the paper preset chose, while it follows the forest."""

    def __init__(
        self,
        forest: Forest | None = None,
        *,
        start_from: TreeRun | None = None,
        **values: Unpack[StellarMassKeywords],
    ) -> None:
        super().__init__(forest=forest, start_from=start_from, **values)

    @property
    def cuts(self) -> Cuts:
        """The limits on halo mass and stellar mass, in M☉."""
        return Cuts(self.min_halo_mass, self.min_stellar_mass, self.max_stellar_mass)

    def build_config(self) -> CrossValidationConfig:
        """Freeze the settings for the training algorithms.

        Returns
        -------
        CrossValidationConfig
        """
        network = NetworkConfig(
            architecture=self.architecture,
            features=list(self.features),
            feature_exponents=(),
            look_ahead=self.look_ahead,
            operator=self.operator,
            layers=self.layers,
            width=self.width,
            ensemble=self.ensemble,
            environment=self.environment and self.architecture == "history",
            uses_subtree_sum=self.layers > 0,
            reference_log_distance=None,
        )
        training = TrainingConfig(
            seed=self.seed,
            epochs=self.epochs,
            loss=self.loss,
            optimizer=self.optimizer,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            schedule=self.schedule,
            batch_forests=self.batch_forests,
            validation=self.validation,
            balanced=self.balanced,
            augment=self.augment,
            distill=self.distill,
        )
        return CrossValidationConfig(
            network,
            training,
            self.cuts,
            properties=list(self.properties),
            folds=self.folds,
            shuffle_folds=self.shuffle_folds,
            cut_graph=self.cut_graph,
            device=self.device,
        )

    def get_default(self, name: str) -> object:
        """Return a setting's default under the current ``preset``.

        Parameters
        ----------
        name : str
            The name of the setting.

        Returns
        -------
        object
        """
        if (self.preset, name) == ("paper", "max_stellar_mass"):
            return self._select_paper_max_stellar_mass()
        return PRESETS[self.preset].get(name, super().get_default(name))

    def configure(self, **values: Any) -> None:
        """Set several settings at once. If one is invalid, none is set.

        Parameters
        ----------
        **values
            New values, which take precedence over those of a ``preset`` among them.
        """
        self._values_before_update = {name: getattr(self, name, None) for name in values}
        try:
            super().configure(**values)
            if "max_stellar_mass" in values:
                self._automatic_max_stellar_mass = None
        finally:
            self._values_before_update = {}

    @param.depends("preset", watch=True)
    def _apply_preset(self) -> None:
        """Apply the paper's values or restore the earlier ones, keeping the user's own cuts."""
        paper = PRESETS["paper"] | {"max_stellar_mass": self._select_paper_max_stellar_mass()}
        defaults = {name: self.get_setting(name).default for name in paper}
        if self.preset == "paper":
            self._values_before_paper = {
                name: self._values_before_update.get(name, getattr(self, name)) for name in paper
            }
            old_values, new_values = defaults, paper
        else:
            old_values, new_values = paper, {**defaults, **self._values_before_paper}
        user_cuts = {
            name
            for name in paper.keys() & CUT_SETTING_NAMES
            if getattr(self, name) != old_values[name]
        }
        fixed_names = user_cuts | self._values_before_update.keys()
        self.param.update({name: new_values[name] for name in paper if name not in fixed_names})
        is_automatic = self.preset == "paper" and "max_stellar_mass" not in fixed_names
        self._automatic_max_stellar_mass = self.max_stellar_mass if is_automatic else None

    @param.depends("forest", watch=True)
    def _update_automatic_cut(self) -> None:
        is_automatic = self.max_stellar_mass == self._automatic_max_stellar_mass
        if is_automatic and "max_stellar_mass" not in self._values_before_update:
            self._automatic_max_stellar_mass = self._select_paper_max_stellar_mass()
            self.max_stellar_mass = self._automatic_max_stellar_mass

    def _select_paper_max_stellar_mass(self) -> float:
        """Return the paper's limit, or inf if that would leave an unrepresentative sample."""
        limit = float(PRESETS["paper"]["max_stellar_mass"])
        share = Cuts(0, 0, limit).compute_selected_share(self.forest) if self.forest else 1
        return limit if share >= MIN_REPRESENTATIVE_SHARE else inf

    def settings(self) -> dict[str, Any]:
        """Return every setting as a JSON value, with a custom ``operator`` as its stored name.

        Returns
        -------
        dict
        """
        return super().settings() | {"operator": get_operator_name(self.operator)}

    def get_arguments(self) -> dict[str, Any]:
        """Return the constructor's arguments, with a custom ``operator`` as its class.

        Returns
        -------
        dict
        """
        return super().settings() | {"forest": self.forest, "start_from": self.start_from}

    def copy(self, variations: Variations = ()) -> Self:
        """Return a copy whose forest has every required column in memory.

        Parameters
        ----------
        variations : sequence of dict, optional
            Settings that will be applied to the copy. Their columns are loaded too.

        Returns
        -------
        StellarMassModel
        """
        copy = super().copy()
        if self.forest is not None:
            # Columns are read lazily, and the copy may be sent to a machine without the file.
            columns = [*POSITION_COLUMNS, *self.features, *self.properties]
            columns += self.start_from.trained_model.required_columns if self.start_from else []
            for variation in variations:
                columns += [*variation.get("features", ()), *variation.get("properties", ())]
            copy.forest = self.forest.with_columns(columns)
        return copy

    def compute_fingerprint(self) -> str:
        """Return a digest of the starting run, and of every column that training can read.

        Returns
        -------
        str
        """
        prefix = self.start_from.data.attrs["metrics"] if self.start_from else ""
        forest = self.forest
        return prefix + (
            forest.compute_digest(["forest_id", *forest.extra_fields]) if forest else ""
        )

    def configure_trial(self, values: Mapping[str, Any]) -> None:
        """Configure a sweep's trial. It is ranked on validation forests, so it always has some.

        Parameters
        ----------
        values : dict
            The trial's settings.
        """
        super().configure_trial(values)
        self.validation = self.validation or self.get_setting("validation").default

    def steps(self) -> Steps:
        """Train the model, one epoch at a time.

        Returns
        -------
        generator of State
            A state after each epoch. The last state holds the ``TreeRun``.
        """
        from galviz.trees.training.cross_validation import cross_validate

        forest = self.copy().forest or synthetic_forest()
        return cross_validate(forest, self.build_config(), self.start_from, self.settings())
