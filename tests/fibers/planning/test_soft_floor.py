import math

import numpy as np
import pytest
import torch

from galviz import soft_floor
from galviz.fibers.planning.soft_floor import compute_soft_floor_derivative

X = np.linspace(-2, 5, 281)


@pytest.mark.parametrize("alpha", [0.1, 1, 20])
def test_the_soft_floor_follows_its_formula(alpha):
    r, angle = math.exp(-1 / alpha), 2 * np.pi * X
    expected = (
        X
        + (np.arctan(r * np.sin(angle) / (1 - r * np.cos(angle))) - np.arctan(r / (1 - r))) / np.pi
    )
    np.testing.assert_allclose(soft_floor(X, alpha), expected, atol=1e-12)
    x = torch.tensor(X, requires_grad=True)
    np.testing.assert_allclose(
        compute_soft_floor_derivative(X, alpha),
        torch.autograd.grad(soft_floor(x, alpha).sum(), x)[0],
    )


def test_the_soft_floor_interpolates_between_identity_and_floor():
    assert soft_floor(2.7, 0) == 2.7
    assert soft_floor(np.array([2.7, 3, 0]), 1e6) == pytest.approx([2, 2.5, -0.5], abs=1e-5)
    assert soft_floor(0, 20) == pytest.approx(-0.48, abs=0.005)


@pytest.mark.parametrize("alpha", [0, 1e-30, 1e-3, 1, 1e3, 1e6])
def test_the_soft_floor_and_its_gradient_are_finite_in_float32(alpha):
    x = torch.tensor([*X, 1e-30, 1e-7, 1 - 1e-7, 1e6], dtype=torch.float32, requires_grad=True)
    y = soft_floor(x, alpha)
    assert y.dtype == torch.float32
    assert y.isfinite().all() and torch.autograd.grad(y.sum(), x)[0].isfinite().all()
