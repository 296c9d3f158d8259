"""The soft floor: a differentiable approximation of the floor function."""

import math
import sys
from types import ModuleType
from typing import Any

import numpy as np

from galviz.core.errors import InputError


def soft_floor[Values: Any](x: Values, alpha: float) -> Values:
    """Compute the soft floor f_α(x), a differentiable approximation of ⌊x⌋.

    f_α(x) = x + [atan(r sin 2πx / (1 − r cos 2πx)) − atan(r / (1 − r))] / π, with r = exp(−1/α).

    Parameters
    ----------
    x : float, numpy.ndarray, xarray.DataArray or torch.Tensor
        Dimensionless values. In a plan, x = t / T: the exposures allocated to a class, divided by
        the exposures that one of its galaxies requires.
    alpha : float
        Sharpness, dimensionless, finite and at least 0. f_0(x) = x. As α grows, f_α(x) tends to
        ⌊x⌋, except at integer x, where it tends to x − ½.

    Returns
    -------
    float, numpy.ndarray, xarray.DataArray or torch.Tensor
        f_α(x), with the type and shape of `x`. A tensor supports autograd.

    Raises
    ------
    InputError
        If `alpha` is negative or not finite.

    Examples
    --------
    >>> import numpy as np
    >>> from galviz import soft_floor
    >>> soft_floor(np.array([0.5, 2.7]), alpha=0)
    array([0.5, 2.7])
    >>> soft_floor(np.array([1.5, 2.7, 3.0]), alpha=1000).round(2)
    array([1. , 2. , 2.5])
    """
    r, one_minus_r = _compute_r(alpha)
    xp = _get_array_namespace(x)
    angle = 2 * math.pi * (x - xp.round(x))
    # Equal to 1 − r cos(angle), but remains positive in float32 when r rounds to 1.
    denominator = one_minus_r + 2 * r * xp.sin(angle / 2) ** 2
    periodic_term = xp.arctan(r * xp.sin(angle) / denominator)
    return x + (periodic_term - math.atan2(r, one_minus_r)) / math.pi


def compute_soft_floor_derivative[Values: Any](x: Values, alpha: float) -> Values:
    """Compute df_α/dx = (1 − r²) / (1 − 2r cos 2πx + r²)."""
    r, one_minus_r = _compute_r(alpha)
    xp = _get_array_namespace(x)
    denominator = one_minus_r**2 + 4 * r * xp.sin(math.pi * (x - xp.round(x))) ** 2
    return one_minus_r * (1 + r) / denominator


def _compute_r(alpha: float) -> tuple[float, float]:
    """Compute r = exp(−1/α), and 1 − r without cancellation."""
    if not 0 <= alpha < math.inf:
        raise InputError(f"alpha must be finite and at least 0, but is {alpha}.")
    return (math.exp(-1 / alpha), -math.expm1(-1 / alpha)) if alpha else (0.0, 1.0)


def _get_array_namespace(x: object) -> ModuleType:
    torch = sys.modules.get("torch")  # a tensor implies that torch is already imported
    return torch if torch is not None and torch.is_tensor(x) else np
