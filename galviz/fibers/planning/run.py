"""A finished class-level plan."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from galviz.core.errors import InputError
from galviz.core.progress import run_to_completion
from galviz.fibers.planning.config import PlannerConfig
from galviz.fibers.planning.frames import space_quadratically, sweep_alpha
from galviz.fibers.planning.migrations import MIGRATIONS
from galviz.fibers.planning.nn.weights import FiberWeights, decode_weights
from galviz.fibers.planning.problem import PlanningProblem
from galviz.fibers.planning.survey import Survey
from galviz.io.netcdf import StorageFormat
from galviz.io.run import InputRecord, Run, read_run

SHIPPED_WEIGHTS_ID = "shipped"


@dataclass(frozen=True)
class PlanInputRecord(InputRecord):
    """The input that a plan records."""

    survey: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of `Survey`."""
    weights: str = ""
    """For the pretrained method, ``SHIPPED_WEIGHTS_ID`` or the digest of the weights."""


class PlanRun(Run):
    """A class-level plan, as returned by `FiberPlanner.fit` or `open_run`.

    Notes
    -----
    ``part(name)`` returns one of these Datasets:

    ``plan``
        ``galaxies`` (fiber, class), and ``completion`` (class) as a fraction. In every run.
    ``network``, ``weights``, ``rounds``
        The network's ``times`` (fiber, class) in exposures, its parameters, and frames of its
        rounds. Exact plans have none of these, and lagrangian plans have only
        ``network``.
    ``history``, ``replay``
        α, the loss and the scores at each epoch, and frames of the training. Only in a run that
        trained a network.

    Examples
    --------
    >>> import galviz
    >>> classes = {"class": ["LRG", "QSO"], "exposures": [2, 4], "count": [40, 20]}
    >>> survey = galviz.Survey(classes, fibers=10, exposures=8)
    >>> run = galviz.FiberPlanner(survey, method="exact").fit()
    >>> run.table().groupby("class")["galaxies"].sum().to_dict()
    {'LRG': 20, 'QSO': 10}
    """

    format = StorageFormat("fibers", MIGRATIONS)

    @property
    def input_record(self) -> PlanInputRecord:
        """The typed form of `input`."""
        return PlanInputRecord.from_mapping(self.input)

    @property
    def survey(self) -> Survey:
        """A new copy of the survey that was planned."""
        return Survey(**self.input_record.survey)

    @cached_property
    def problem(self) -> PlanningProblem:
        """The survey as NumPy arrays."""
        return self.survey.build_problem()

    @cached_property
    def config(self) -> PlannerConfig:
        """The planner's settings, as typed values."""
        return PlannerConfig.from_settings(self.settings)

    @property
    def reference_score(self) -> tuple[str, float]:
        """The label and the value, from 0 to 1, of the upper bound on the score."""
        metrics = self.metrics
        return "optimum" if metrics["optimum_proven"] else "proven bound", metrics["bound"]

    @property
    def weights_digest(self) -> str:
        """The first 16 hexadecimal digits of the SHA-256 of the network's parameters."""
        data = b"".join(matrix.tobytes() for _, matrix in sorted(self.get_weights().items()))
        return hashlib.sha256(data).hexdigest()[:16]

    def get_weights(self) -> FiberWeights:
        """Return the parameters of the network that made this plan.

        Returns
        -------
        dict of str to numpy.ndarray
            The float32 matrix of each layer, with shape (inputs + 1, outputs). The last row is
            the bias.

        Raises
        ------
        InputError
            If the run contains no network, or an invalid one.
        """
        if "weights" not in self.data:
            raise InputError(
                f"The run '{self.name}' contains no network for other surveys: its method is exact "
                "or lagrangian, or it has format 1. Set `method` to network to train one, or omit "
                "`weights` to use the shipped network.",
                parameters=["method", "weights"],
            )
        return decode_weights(self.part("weights"))

    def plan(self, survey: Survey) -> PlanRun:
        """Plan another survey with this run's network and settings, without training.

        Parameters
        ----------
        survey : Survey
            The survey to plan. Its classes, fibers, exposures and fields may all differ.

        Returns
        -------
        PlanRun
            A new run, whose method is ``"pretrained"``.

        Raises
        ------
        InputError
            If this run contains no network.

        Examples
        --------
        >>> import galviz
        >>> classes = {"class": ["LRG"], "exposures": [4], "count": [100]}
        >>> run = galviz.FiberPlanner(galviz.Survey(fibers=10), epochs=2, rounds=5).fit()
        >>> run.plan(galviz.Survey(classes, fibers=10, exposures=8)).metrics["score"]
        0.2
        """
        from galviz.fibers.planning.pipeline import PlanPipeline

        if not isinstance(survey, Survey):
            raise InputError(f"survey must be a galviz.Survey, not {type(survey).__name__}.")
        weights, pipeline = self.get_weights(), PlanPipeline(survey.build_problem(), self.config)
        run_to_completion(pipeline.run_inference(weights, self.config.alpha_end), progress=False)
        source = survey.build_record() | {
            "weights": self.input_record.weights or self.weights_digest,
            "file_ids": [*survey.file_ids, *self.own_file_ids],
        }
        settings = self.settings | {"method": "pretrained"}
        return self.from_parts(pipeline.parts, settings, pipeline.metrics, source)

    def headline(self) -> str:
        """Summarize the score and its upper bound in one line.

        Returns
        -------
        str
            The scores as percentages.
        """
        metrics = self.metrics
        summary = f"{self.problem.score_label.capitalize()} {metrics['score']:.2%}"
        if (network_score := metrics["network_completion"]) is not None:
            override_note = ", with α overridden" if metrics.get("alpha_by_hand") else ""
            summary += f" ({network_score:.2%} by the network alone{override_note})"
        if metrics["optimum_proven"]:
            return f"{summary}; the proven optimum is {metrics['optimum']:.2%}."
        cause = "timed out" if metrics.get("out_of_time", True) else "failed"
        return (
            f"{summary}. The solver {cause}: the optimum lies between "
            f"{metrics['optimum']:.2%} and a proven bound of {metrics['bound']:.2%}."
        )

    def table(self) -> pd.DataFrame:
        """Return the plan as a table.

        Returns
        -------
        pandas.DataFrame
            One row for each pair of ``fiber`` (from 1) and ``class`` that is used, with the number
            of ``galaxies`` that the fiber observes in each field.
        """
        rows = self.part("plan")["galaxies"].to_dataframe().reset_index()
        return rows[rows["galaxies"] > 0].reset_index(drop=True)

    def scores(self) -> pd.DataFrame:
        """Return the score after each stage, formatted as text.

        Returns
        -------
        pandas.DataFrame
            One row per stage, with the score from 0 to 1 and as a percentage of the upper bound.
        """
        metrics = self.metrics
        stages = {
            "Network, soft counts (not observable)": metrics["soft_completion"],
            "Network, floored and feasible": metrics["network_completion"],
            "Final plan": metrics["score"],
            "Exact optimum" if metrics["optimum_proven"] else "Proven bound": metrics["bound"],
        }
        return self._tabulate_against_bound(
            stages, metrics["bound"], self.problem.score_label.capitalize()
        )

    def get_comparison_curve(self) -> xr.DataArray:
        """Return the score of the network's floored counts during training.

        Returns
        -------
        xarray.DataArray
            The score, from 0 to 1, along ``epoch``. For a run without training, the final score
            at the first and last epochs.
        """
        constant = xr.DataArray([self.metrics["score"]] * 2, {"epoch": [1, self.config.epochs]})
        curve = self.part("history")["whole_score"] if "history" in self.data else constant
        return curve.copy().assign_attrs(label=self.problem.score_label.capitalize())

    def alpha_sweep(self, alphas: Iterable[float] | None = None) -> xr.Dataset:
        """Apply the soft floor to the network's times over a range of α.

        Parameters
        ----------
        alphas : iterable of float, optional
            Values of α, dimensionless. By default, from 0 to the greater of 20 and ``alpha_end``.

        Returns
        -------
        xarray.Dataset
            Along ``frame``: ``alpha``; ``overtime`` and ``idle``, as fractions of all fiber time;
            ``soft_completion``, ``whole_completion`` and ``time_share``, as fractions by class;
            and ``ratio`` (t/T) and ``spent`` (exposures) for a sample of the fibers.

            Without `alphas` there is also a ``mode`` dimension: ``trained`` applies each α to the
            final times, and ``replay``, if the run trained a network, follows the training.

        Raises
        ------
        InputError
            If the run is an exact plan.

        Examples
        --------
        >>> import galviz
        >>> run = galviz.FiberPlanner(galviz.Survey(fibers=10), method="pretrained", rounds=5).fit()
        >>> dict(run.alpha_sweep([0, 1, 20])["soft_completion"].sizes)
        {'frame': 3, 'class': 12}
        """
        if "network" not in self.data:
            raise InputError(
                "An exact plan has no soft counts to sweep. Use the network or pretrained method."
            )
        problem, times = self.problem, self.part("network")["times"].values
        if alphas is not None:
            return sweep_alpha(problem, times, alphas)
        max_alpha = max(20, self.config.alpha_end)
        if "replay" not in self.data:
            trained = sweep_alpha(problem, times, space_quadratically(max_alpha))
            return trained.expand_dims(mode=["trained"])
        replay = self.part("replay")
        trained = sweep_alpha(problem, times, space_quadratically(max_alpha, replay.sizes["frame"]))
        trained["at_epoch"] = xr.full_like(replay["at_epoch"], self.config.epochs)
        return xr.concat([trained, replay], pd.Index(["trained", "replay"], name="mode"))


def get_weights_id(run: PlanRun | None) -> str:
    """Return the ``input["weights"]`` of a pretrained run: "shipped", or the digest of ``run``."""
    return SHIPPED_WEIGHTS_ID if run is None else run.weights_digest


def open_plan(path: str | os.PathLike[str]) -> PlanRun:
    """Open a saved run, raising ``InputError`` unless it is a class-level plan."""
    data, file = read_run(path), Path(path)
    if data.attrs["galviz_kind"] != PlanRun.format.kind:
        raise InputError(f"{file.name} is not a class-level plan, so it has no fiber network.")
    return PlanRun.from_stored(data, file)
