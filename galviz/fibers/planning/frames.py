"""Animation frames: summaries of allocated times under the soft floor at one α.

``times`` is always the exposures t allocated to each (fiber, class).
"""

from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from galviz.fibers.planning.problem import FloatArray, IntArray, PlanningProblem
from galviz.fibers.planning.soft_floor import soft_floor

FRAME_COUNT = 41
MAX_SAMPLED_FIBERS = 120
type PlanFrame = dict[str, FloatArray | float]
"""One frame, keyed by the variable names of a stored run."""
_DIMENSIONS = (("frame",), ("frame", "class"), ("frame", "shown_fiber", "class"))


def compute_soft_counts(problem: PlanningProblem, times: FloatArray, alpha: float) -> FloatArray:
    """Compute max(0, f_α(t/T)). The clip is needed because f_α is negative near zero."""
    ratio = (times / problem.class_exposures).astype(np.float32)
    return np.maximum(soft_floor(ratio, alpha), 0).astype(float)


def compute_frame(
    problem: PlanningProblem, times: FloatArray, alpha: float, fiber_indices: IntArray | None = None
) -> PlanFrame:
    """Summarize ``times`` by class, with per-fiber values for ``fiber_indices`` or a sample."""
    class_exposures = problem.class_exposures
    ratio = times / class_exposures
    soft_times = compute_soft_counts(problem, times, alpha) * class_exposures
    counts, class_times = np.floor(ratio), soft_times.sum(0)
    excess_fraction = (soft_times.sum(1) - problem.exposures) / problem.total_exposures
    if fiber_indices is None:
        fiber_indices = sample_fibers_by_load(counts * class_exposures)
    return {
        "alpha": alpha,
        "soft_completion": problem.compute_completion(class_times / class_exposures),
        "whole_completion": problem.compute_completion(counts.sum(0)),
        "time_share": class_times / max(class_times.sum(), 1e-12),
        "overtime": excess_fraction.clip(min=0).sum(),
        "idle": abs(excess_fraction.clip(max=0).sum()),
        "ratio": ratio[fiber_indices].astype(np.float32),
        "spent": soft_times[fiber_indices].astype(np.float32),
    }


def stack_frames(problem: PlanningProblem, frames: Sequence[PlanFrame]) -> xr.Dataset:
    """Concatenate frames along a new ``frame`` dimension."""
    arrays = {name: np.array([frame[name] for frame in frames]) for name in frames[0]}
    units = dict.fromkeys(arrays, "1") | {"spent": "exposures"}
    variables = {
        name: (_DIMENSIONS[array.ndim - 1], array, {"units": units[name]})
        for name, array in arrays.items()
    }
    return xr.Dataset(variables, {"class": list(problem.class_names)})


def sweep_alpha(problem: PlanningProblem, times: FloatArray, alphas: Iterable[float]) -> xr.Dataset:
    """Compute one frame of the same ``times`` for each of ``alphas``."""
    indices = sample_fibers_by_load(
        np.floor(times / problem.class_exposures) * problem.class_exposures
    )
    return stack_frames(
        problem, [compute_frame(problem, times, float(alpha), indices) for alpha in alphas]
    )


def sample_fibers_by_load(times: FloatArray) -> IntArray:
    """Sort fibers so that similar loads are adjacent, and return evenly spaced indices of them."""
    order = np.lexsort((*-times.T[::-1], -times.max(1), times.argmax(1), ~times.any(1)))
    return order[space_indices_evenly(len(order), MAX_SAMPLED_FIBERS)]


def space_indices_evenly(length: int, max_count: int) -> IntArray:
    """Return up to ``max_count`` evenly spaced indices from 0 to ``length - 1``."""
    return np.linspace(0, length - 1, min(max_count, length)).round().astype(np.int64)


def space_quadratically(stop: float, count: int = FRAME_COUNT) -> FloatArray:
    """Return ``count`` values from 0 to ``stop``, densest near 0, where frames change fastest."""
    return stop * np.linspace(0, 1, count) ** 2
