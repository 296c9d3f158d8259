"""The class-level planner's parameters. ``pipeline`` runs the algorithms."""

import os
from copy import copy
from typing import Any, Unpack, get_args

import param

from galviz.core.errors import InputError
from galviz.core.keywords import PlannerKeywords
from galviz.core.model import Model
from galviz.core.parameters import Choice, Input, Integer, Number
from galviz.core.progress import Steps
from galviz.core.signatures import expand_keywords
from galviz.fibers.planning.config import AlphaAnnealing, PlanMethod, PlannerConfig
from galviz.fibers.planning.nn.weights import FiberWeights
from galviz.fibers.planning.pretrained import load_shipped_weights
from galviz.fibers.planning.problem import PlanningProblem
from galviz.fibers.planning.run import PlanRun, get_weights_id, open_plan
from galviz.fibers.planning.survey import Survey

_METHOD_DEFAULTS: dict[str, dict[str, float]] = {
    "lagrangian": {"epochs": 500, "learning_rate": 0.005, "overtime_penalty": 2.0}
}


class _SurveyInput(Input[Survey]):
    def convert_value(self, value: object) -> Survey:
        return super().convert_value(value) or Survey()


class _WeightsInput(Input[PlanRun]):
    def convert_value(self, value: object) -> PlanRun | None:
        run = super().convert_value(
            open_plan(value) if isinstance(value, str | os.PathLike) else value
        )
        if run is not None:
            run.get_weights()  # raises InputError if they are missing or invalid
        return run


@expand_keywords()
class FiberPlanner(Model[PlanRun]):
    """Allocate fiber time among galaxy classes to maximize the minimum class completion.

    A plan gives the number of galaxies of each class that each fiber observes. Completion is the
    fraction of a class that is observed, divided by its goal if it has one. Fiber time is measured
    in exposures. `fit` returns a `PlanRun`.

    Parameters
    ----------
    survey : Survey, optional
        The survey to plan. The default is the PFS survey.
    weights : PlanRun, str or path-like, optional
        A plan whose network replaces the pretrained one. It implies ``method="pretrained"``.
    **settings

    See Also
    --------
    Survey : The classes, fibers, exposures and fields.
    needed_for : The minimum resources for a given completion.

    Examples
    --------
    >>> import galviz
    >>> classes = {"class": ["LRG", "QSO"], "exposures": [2, 4], "count": [40, 20]}
    >>> survey = galviz.Survey(classes, fibers=10, exposures=8)
    >>> galviz.FiberPlanner(survey, method="exact").fit().headline()
    'Minimum completion 50.00%; the proven optimum is 50.00%.'
    """

    # fmt: off
    input_name = "survey"
    objective = ("score", 1)
    survey: Any = _SurveyInput(Survey, "galviz.Survey", "The survey to plan; by default PFS.")
    weights = _WeightsInput(
        PlanRun, "fit or galviz.open_run, or its path",
        "A run whose network the pretrained method uses instead of the shipped one.")

    method = Choice(
        objects=list(get_args(PlanMethod)), label="Method", precedence=0.1,
        doc="network trains a general network on random surveys, and pretrained loads one. "
        "lagrangian is the published method, trained on this survey. exact solves for the optimum.")
    epochs = Integer(
        400, bounds=(2, 20_000), step=50, label="Epochs", precedence=0.2,
        doc="Number of training steps. For lagrangian the default is 500.")
    alpha_start = Number(
        0.0, bounds=(0, 1e6), label="Initial α", precedence=1,
        doc="Sharpness of the soft floor at the first epoch.")
    alpha_end = Number(
        20.0, bounds=(0, 1e6), label="Final α", precedence=1.1,
        doc="Sharpness of the soft floor at the last epoch.")
    annealing = Choice(
        objects=list(get_args(AlphaAnnealing)), label="Annealing",
        precedence=1.2, doc="Schedule of α between the first and last epochs.")
    noise = Number(
        0.3, bounds=(0, 2), step=0.05, label="Noise", precedence=1.3,
        doc="Width, in galaxies, of the uniform noise added to the soft floor's input. It decays "
        "linearly to 0 during training.")
    overtime_penalty = Number(
        0.1, bounds=(0, 1e4), step=0.1, label="Overtime penalty", precedence=1.4,
        doc="Loss weight of each fiber's squared overtime. For lagrangian it is not squared, and "
        "the default is 2.")
    overshoot_penalty = Number(
        0.1, bounds=(0, 1e4), step=0.1, label="Overshoot penalty", precedence=1.5,
        doc="Loss weight of each class's squared excess over its available galaxies.")
    blocks = Integer(
        2, bounds=(0, 6), label="Blocks", precedence=1.6,
        doc="Message-passing blocks per round. With 0, fibers decide independently.")
    rounds = Integer(
        0, bounds=(0, 2000), step=20, zero_label="Auto", label="Rounds", precedence=1.65,
        doc="Iterations of the network on the plan. Auto (0) selects 80, or up to 400 for a small "
        "survey.")
    width = Integer(
        16, bounds=(1, 64), label="Width", precedence=1.7,
        doc="Hidden channels of each edge, fiber and class.")
    learning_rate = Number(
        0.01, bounds=(1e-5, 10), step=0.005, label="Learning rate", precedence=1.8,
        doc="Adam's learning rate, which decays linearly over the second half of training. For "
        "lagrangian the default is 0.005.")
    time_limit = Number(
        10.0, bounds=(0, 3600), label="Time limit (s)", precedence=1.9,
        doc="Seconds for tuning and the exact solver together. On timeout, the run holds the best "
        "plan found and a proven bound.")
    # fmt: on
    _defaults_method = "network"
    """The method whose defaults the unchanged settings hold."""

    def __init__(
        self,
        survey: Survey | None = None,
        *,
        weights: PlanRun | str | os.PathLike[str] | None = None,
        **values: Unpack[PlannerKeywords],
    ) -> None:
        if weights is not None:
            values.setdefault("method", "pretrained")
        super().__init__(survey=survey, weights=weights, **values)

    def get_default(self, name: str) -> object:
        """Return the default of the setting ``name`` for the present `method`."""
        return _METHOD_DEFAULTS.get(self.method, {}).get(name, super().get_default(name))

    def configure(self, **values: Any) -> None:
        """Set several parameters atomically.

        Parameters
        ----------
        **values
            New values by name. They override the defaults that a new `method` brings.
        """
        values = {name: self.validate_parameter(name, value) for name, value in values.items()}
        method = values.get("method", self.method)
        defaults, self._defaults_method = self._get_replaced_defaults(method), method
        self.param.update(defaults | values)

    def _get_replaced_defaults(self, method: str) -> dict[str, object]:
        """Return the defaults of ``method`` for the settings that the user has not changed."""
        previous, new = (_METHOD_DEFAULTS.get(name, {}) for name in (self._defaults_method, method))
        return {
            name: new.get(name, self.param[name].default)
            for name in previous | new
            if getattr(self, name) == previous.get(name, self.param[name].default)
        }

    @param.depends("method", watch=True)
    def _apply_method_defaults(self) -> None:
        values, self._defaults_method = self._get_replaced_defaults(self.method), self.method
        self.param.update(values)

    @property
    def config(self) -> PlannerConfig:
        """The current settings, as frozen, typed values."""
        return PlannerConfig.from_settings(self.settings())

    @property
    def file_ids(self) -> list[str]:
        """The identifiers of the class table and the weights file, which no output overwrites."""
        return super().file_ids + (self.weights.own_file_ids if self.weights else [])

    def get_pretrained_weights(self) -> FiberWeights:
        """Return the parameters of the network that the pretrained method uses.

        Returns
        -------
        dict of str to numpy.ndarray
            The weights of the run in `weights` if there is one, otherwise the shipped weights.
        """
        return self.weights.get_weights() if self.weights else load_shipped_weights()

    def get_arguments(self) -> dict[str, Any]:
        """Return the constructor arguments of an independent copy of this planner.

        Returns
        -------
        dict
            The settings, `weights`, and a copy of `survey`.
        """
        return super().get_arguments() | {"survey": copy(self.survey), "weights": self.weights}

    def compute_fingerprint(self) -> str:
        """Return a digest of the inputs.

        Returns
        -------
        str
            The survey's fingerprint, followed by the digest of `weights` if they are set.
        """
        return super().compute_fingerprint() + (self.weights.weights_digest if self.weights else "")

    def steps(self) -> Steps:
        """Make a plan step by step, with the settings and survey as they are at this call.

        Returns
        -------
        generator of State
            One state per epoch, round and tuning attempt, with progress from 0 to 1. The last holds
            the `PlanRun`. During training, ``send(alpha)`` overrides α for the next epoch.

        Raises
        ------
        InputError
            If `weights` is set and `method` is not ``"pretrained"``, or if the survey is invalid.
        """
        if self.weights and self.config.method != "pretrained":
            raise InputError(
                f"The {self.method} method takes no weights. Omit `weights`, or set `method` to "
                "pretrained.",
                parameters=["weights", "method"],
            )
        source = self.survey.build_record() | {"file_ids": self.file_ids}
        weights = self.get_pretrained_weights() if self.config.method == "pretrained" else None
        if weights:
            source["weights"] = get_weights_id(self.weights)
        return _run_pipeline(self.survey.build_problem(), self.settings(), weights, source)


def _run_pipeline(
    problem: PlanningProblem,
    settings: dict[str, Any],
    weights: FiberWeights | None,
    source: dict[str, Any],
) -> Steps:
    from galviz.fibers.planning.pipeline import PlanPipeline

    config = PlannerConfig.from_settings(settings)
    pipeline = PlanPipeline(problem, config)
    if weights:
        yield from pipeline.run_inference(weights, config.alpha_end)
    elif config.method == "lagrangian":
        yield from pipeline.run_lagrangian()
    elif config.method == "network":
        yield from pipeline.run_training()
    else:
        yield from pipeline.run_exact()
    run = PlanRun.from_parts(pipeline.parts, settings, pipeline.metrics, source)
    yield pipeline.reporter.build_final_state(run)
