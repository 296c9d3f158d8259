"""The data of the α player: a run's network, or a pretrained network on the current survey."""

from dataclasses import dataclass
from enum import StrEnum

import holoviews as hv
import xarray as xr

from galviz.fibers.planning.config import PlannerConfig
from galviz.fibers.planning.frame_loss import compute_frame_loss
from galviz.fibers.planning.frames import space_quadratically, sweep_alpha
from galviz.fibers.planning.model import FiberPlanner
from galviz.fibers.planning.problem import FloatArray, PlanningProblem
from galviz.fibers.planning.run import PlanRun
from galviz.plots.fiber_network import plot_frame_loss
from galviz.plots.planning import list_frame_plots
from galviz.plots.theme import PlotFactories

_ALPHA_COUNT = 61
_STEP_LABELS = {"at_round": "round", "at_epoch": "epoch"}  # by the variable that numbers the frames


class PlaybackMode(StrEnum):
    """The quantity that advances from frame to frame. Each value is a button's label."""

    ALPHA = "α"
    ROUNDS = "Rounds"
    TRAINING = "Training"


@dataclass(frozen=True)
class PlanAnimation:
    """The frames of each playback mode, for one network on one survey."""

    network_label: str
    network_score: float
    problem: PlanningProblem
    frames: dict[PlaybackMode, xr.Dataset]
    reference: tuple[str, float]
    """The label and the value of an upper bound on the score."""
    loss_config: PlannerConfig
    """The weights of the loss terms."""

    @classmethod
    def from_run(cls, run: PlanRun) -> PlanAnimation:
        """Build the animation of a run that has a network."""
        times = run.part("network")["times"].values
        frames = {PlaybackMode.ALPHA: _sweep_alpha(run.problem, times, run.config.alpha_end)}
        parts = {PlaybackMode.ROUNDS: "rounds", PlaybackMode.TRAINING: "replay"}
        frames |= {mode: run.part(part) for mode, part in parts.items() if part in run.data}
        score = run.metrics["network_completion"]
        label = f"This run's network ({run.config.method} method)"
        loss_config = _get_loss_config(run.config)
        return cls(label, score, run.problem, frames, run.reference_score, loss_config)

    @classmethod
    def from_planner(cls, planner: FiberPlanner) -> PlanAnimation:
        """Run the pretrained network on the planner's survey, without tuning."""
        from galviz.fibers.planning.nn.fiber_network import FiberNetwork
        from galviz.fibers.planning.nn.rounds import RoundRecorder, iterate_rounds

        problem, weights = planner.survey.build_problem(), planner.weights
        recorder = RoundRecorder(problem, planner.alpha_end)
        network = FiberNetwork(planner.get_pretrained_weights())
        for state in iterate_rounds(network, problem, planner.rounds, planner.seed):
            recorder.add_round(state)
        frames = {
            PlaybackMode.ALPHA: _sweep_alpha(problem, recorder.best.times, planner.alpha_end),
            PlaybackMode.ROUNDS: recorder.stack_frames(),
        }
        label = f"Network of {weights.name}" if weights else "Built-in network"
        reference = "time bound", problem.time_bound
        return cls(
            f"{label} (pretrained method) on the current survey",
            recorder.best.score,
            problem,
            frames,
            reference,
            _get_loss_config(PlannerConfig.from_settings(planner.settings())),
        )

    @property
    def title(self) -> str:
        """The network's score and its upper bound."""
        reference_label, reference_score = self.reference
        return (
            f"{self.network_label}, before local search: "
            f"{self.problem.score_label} {self.network_score:.2%}; "
            f"the {reference_label} is {reference_score:.2%}."
        )

    @property
    def layout_key(self) -> object:
        """A value that is equal for animations that can share a player's figures."""
        return self.problem.class_names, list(self.frames), self.reference[0]

    def list_plots(self, final_frame_only: bool = False) -> PlotFactories:
        """List the plots of all frames or, optionally, of only the final α."""
        datasets = (
            [self.frames[PlaybackMode.ALPHA].isel(frame=[-1])]
            if final_frame_only
            else self.frames.values()
        )
        frames = [dataset.drop_vars(_STEP_LABELS, errors="ignore") for dataset in datasets]
        return list_frame_plots(xr.concat(frames, "frame"), self.problem, self.reference)

    def plot_loss(self) -> hv.Overlay:
        """Plot the lagrangian method's loss of the plan in each frame."""
        return plot_frame_loss(
            [
                compute_frame_loss(frames, self.problem, self.loss_config)
                for frames in self.frames.values()
            ]
        )

    def format_captions(self) -> dict[str, list[str]]:
        """Return the caption of each frame, by the label of its mode."""
        return {mode.value: self._format_frames(frames) for mode, frames in self.frames.items()}

    def _format_frames(self, frames: xr.Dataset) -> list[str]:
        positions = [f"α = {alpha:.2f}" for alpha in frames["alpha"].values]
        for variable in _STEP_LABELS.keys() & set(frames):
            pairs = zip(positions, frames[variable].values, strict=True)
            positions = [f"{text}, {_STEP_LABELS[variable]} {step}" for text, step in pairs]
        soft_scores, floored_scores = (
            (frames[name].values / self.problem.goals).min(1).clip(max=1)
            for name in ("soft_completion", "whole_completion")
        )
        rows = zip(positions, soft_scores, floored_scores, strict=True)
        return [f"{text}: {soft:.2%} soft, {floored:.2%} floored" for text, soft, floored in rows]


def _get_loss_config(config: PlannerConfig) -> PlannerConfig:
    """Return ``config``, or the lagrangian defaults if its penalties are those of another loss."""
    if config.method == "lagrangian":
        return config
    return PlannerConfig.from_settings(FiberPlanner(method="lagrangian").settings())


def _sweep_alpha(problem: PlanningProblem, times: FloatArray, alpha_end: float) -> xr.Dataset:
    return sweep_alpha(problem, times, space_quadratically(max(20, alpha_end), _ALPHA_COUNT))
