"""A sweep that trains the Lagrangian method at several fixed α, and once with annealing."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from galviz.core.errors import InputError
from galviz.execution.sweep import Sweep, Values
from galviz.fibers.planning.frames import compute_frame, stack_frames
from galviz.fibers.planning.model import FiberPlanner
from galviz.fibers.planning.run import PlanRun


class AlphaSweep(Sweep):
    """Train ``method="lagrangian"`` at each fixed α, and then with the planner's annealing.

    `fit` returns the Dataset of any `Sweep`, whose last trial is the annealed one. It also has, at
    each trial's final α, the variables of `PlanRun.alpha_sweep`. ``soft_completion`` and
    ``whole_completion`` (floored and feasible) are fractions by ``trial`` and ``class``. The plans
    are not tuned.

    Parameters
    ----------
    planner : FiberPlanner
        Supplies the survey and the other settings. Its `method` is ignored.
    alphas : sequence of float, default (0, 0.3, 1, 5, 20)
        The fixed values of α, dimensionless.
    scheduler : str or distributed.Client, optional
        A Dask scheduler. Without one, local workers are started.
    workers : int, default 0
        The number of local workers. 0 starts one for each core.

    Examples
    --------
    >>> import galviz
    >>> galviz.AlphaSweep(galviz.FiberPlanner(), [0, 5])
    <Sweep of 3 trials over alpha_start, alpha_end>
    """

    def __init__(
        self,
        planner: FiberPlanner,
        alphas: Sequence[float] = (0, 0.3, 1, 5, 20),
        *,
        scheduler: Any = None,
        workers: int = 0,
    ) -> None:
        if not isinstance(planner, FiberPlanner):
            raise InputError(f"`planner` must be a FiberPlanner, not {type(planner).__name__}.")
        model = planner.copy()
        model.configure(method="lagrangian", weights=None, time_limit=0)
        self.problem = model.survey.build_problem()
        self._schedules = [
            *((alpha, alpha) for alpha in alphas),
            (model.alpha_start, model.alpha_end),
        ]
        starts, ends = map(list, zip(*self._schedules, strict=True))
        space = {"alpha_start": starts, "alpha_end": ends}
        super().__init__(model, space, scheduler=scheduler, workers=workers)

    def _list_trials(self, seed: int) -> list[Values]:
        return [{"alpha_start": start, "alpha_end": end} for start, end in self._schedules]

    @staticmethod
    def _summarize_run(run: PlanRun) -> Values:
        network, problem = run.part("network"), run.problem
        frame = compute_frame(problem, network["times"].values, run.config.alpha_end)
        frame["whole_completion"] = problem.compute_completion(network["floored"].values)
        return {"score": run.metrics["network_completion"], "frame": frame}

    def _build_dataset(self, results: dict[int, Values]) -> xr.Dataset:
        frames = {index: row["frame"] for index, row in sorted(results.items()) if "frame" in row}
        rows = {
            index: {name: value for name, value in row.items() if name != "frame"}
            for index, row in results.items()
        }
        data = super()._build_dataset(rows)
        if not frames:
            return data
        stacked = stack_frames(self.problem, list(frames.values())).rename(frame="trial")
        return data.merge(stacked.assign_coords(trial=list(frames)), join="left")
