"""How a job reports progress and receives commands: a generator of states."""

import sys
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Stage(StrEnum):
    """The phases of all jobs. Each value is the default caption."""

    PREPARING = "Preparing; the first run after installation compiles for up to a minute"
    WAITING = "Waiting for a worker"
    RUNNING = "Running"
    TRAINING = "Training"
    EVALUATING = "Fitting the baselines and the sampler"
    ADDING_POINTINGS = "Adding pointings"
    MOVING_POINTINGS = "Moving pointings"
    TRIMMING = "Forecasting shorter programs"
    SPLITTING = "Splitting by resolution"
    BOUNDING = "Solving for the bound"
    SEARCHING = "Local search"
    PLACING = "Placing exposures"
    VERIFYING = "Verifying"
    READING = "Reading"
    LINKING = "Linking partitions"
    INDEXING = "Sorting by snapshot"
    FINDING_NEIGHBORS = "Finding neighbors"
    COLLECTING = "Collecting neighbors"
    PREDICTING = "Predicting and writing"
    FINISHED = "Finished"


@dataclass
class State:
    """A snapshot of a job. Each is self-contained, so a slow viewer may skip some."""

    stage: Stage
    progress: float
    """From 0 to 1, over the entire job."""
    live: dict[str, Any] = field(default_factory=dict)
    """Small arrays for live plots."""
    run: Any = None
    """The result, on the last state only."""
    detail: str = ""
    """A more specific caption than the stage's, such as the epoch. For display only."""

    @property
    def caption(self) -> str:
        """The text beside a progress bar."""
        return self.detail or self.stage.value


@dataclass(frozen=True)
class FinishEarly:
    """Asks a search to end with its best solution so far."""


@dataclass(frozen=True)
class SetAlpha:
    """Overrides the soft floor's α for the next epoch."""

    alpha: float


type Command = FinishEarly | SetAlpha
type Substeps[Result] = Generator[State, Command | float | None, Result]
"""Part of a job. A user may send a number in place of ``SetAlpha``."""
type Steps = Substeps[None]


class ProgressReporter:
    """Builds the states of one job, and records the commands that are sent in reply."""

    def __init__(self) -> None:
        self.live: dict[str, Any] = {}
        self.stop_requested = False
        self.alpha_override: float | None = None
        self._offset, self._scale = 0.0, 1.0

    @contextmanager
    def use_subrange(self, first: float, last: float) -> Iterator[None]:
        """Map the fractions reported inside to [``first``, ``last``] of the current range."""
        offset, scale = self._offset, self._scale
        self._offset, self._scale = offset + scale * first, scale * (last - first)
        try:
            yield
        finally:
            self._offset, self._scale = offset, scale

    def report(self, stage: Stage, fraction: float, detail: str = "") -> Substeps[bool]:
        """Yield a state, unless a stop was requested. Return ``stop_requested``."""
        if not self.stop_requested:
            progress = self._offset + self._scale * fraction
            command = yield State(stage, progress, self.live, detail=detail)
            match command:
                case FinishEarly():
                    self.stop_requested = True
                case bool():
                    raise TypeError(f"Expected a command or a value of α, got {command}.")
                case SetAlpha(alpha) | alpha:
                    self.alpha_override = None if alpha is None else float(alpha)
        return self.stop_requested

    def build_final_state(self, run: object) -> State:
        """Return the last state of the job, which holds its result."""
        return State(Stage.FINISHED, 1.0, self.live, run)


def get_kernel_shell() -> Any:
    """Return the IPython shell of the running Jupyter kernel, or None outside a kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def run_to_completion(steps: Steps, progress: bool | None) -> State:
    """Return the last state. ``progress=None`` shows a bar only in a terminal or a notebook."""
    from tqdm import tqdm

    in_notebook = get_kernel_shell() is not None  # a notebook shows standard error in red
    is_visible = (sys.stderr.isatty() or in_notebook) if progress is None else progress
    with (
        tqdm(
            total=1.0,
            bar_format="{percentage:3.0f}%|{bar:25}| {elapsed} {desc}",
            disable=not is_visible,
            leave=in_notebook,
            file=sys.stdout if in_notebook else sys.stderr,
        ) as bar,
        closing(steps),
    ):
        for state in steps:
            bar.set_description_str(state.caption, refresh=not bar.n)  # the first may last long
            bar.update(state.progress - bar.n)
    return state
