"""A smooth regression of each property on halo mass and redshift."""

import numpy as np
import torch
from torch import Tensor, nn

from galviz.trees.data.topology import FloatArray
from galviz.trees.features.history import Float32Array

_KNOT_QUANTILES = (0.05, 0.35, 0.65, 0.95)  # of log M


class Trend(nn.Module):
    """A least-squares fit that is linear in z, and a natural cubic spline in log M."""

    def __init__(self, property_count: int) -> None:
        super().__init__()
        self.extent = nn.Buffer(torch.zeros(property_count, 2, 2))  # (min, max) of (log M, z)
        self.knots = nn.Buffer(torch.zeros(property_count, len(_KNOT_QUANTILES)))
        self.coefficients = nn.Buffer(torch.zeros(property_count, len(_KNOT_QUANTILES) + 1))
        self.scatter = nn.Buffer(torch.ones(property_count, 1))  # of the residuals, in dex

    def fit(self, features: Float32Array, targets: FloatArray, sample_weight: FloatArray) -> None:
        """Fit to the ``targets``, (property, halo), that are not NaN."""
        for row, is_known in enumerate(~np.isnan(targets)):
            x, y = features[is_known, :2], targets[row, is_known]
            self.extent[row] = torch.tensor(np.quantile(x, (0, 1), axis=0))
            self.knots[row] = torch.tensor(np.quantile(x[:, 0], _KNOT_QUANTILES))
            log_mass, redshift = torch.tensor(x).T
            basis = _compute_basis(log_mass, redshift, self.knots[row].cpu()).T.double().numpy()
            scale = np.sqrt(sample_weight[is_known])
            coefficients = np.linalg.lstsq(basis * scale[:, None], y * scale, rcond=1e-7)[0]
            self.coefficients[row] = torch.tensor(coefficients)
            self.scatter[row] = max(float(np.std(y - basis @ coefficients)), 0.01)

    def forward(self, x: Tensor) -> Tensor:
        """Evaluate the fit. Outside ``extent``, the ratio to halo mass keeps its boundary value."""
        trends, inputs = [], x[:, :2].T.contiguous()  # (2, halo)
        for row, knots in enumerate(self.knots):
            log_mass, redshift = inputs.clamp(*self.extent[row, :, :, None])
            basis = _compute_basis(log_mass, redshift, knots)  # (term, halo)
            trends.append((self.coefficients[row, :, None] * basis).sum(0) + inputs[0] - log_mass)
        return torch.stack(trends)  # (property, halo)


def _compute_basis(log_mass: Tensor, redshift: Tensor, knots: Tensor) -> Tensor:
    """Return (term, halo): 1, z, log M and the spline's terms in the truncated power basis."""
    excess = (log_mass - knots[:, None]).clamp_(min=0).double()  # (knot, halo)
    cubes = (excess * excess).mul_(excess)
    differences = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None]).clamp(min=1e-3)
    spline_terms = (differences[:-1] - differences[-1]).float()
    return torch.stack([torch.ones_like(log_mass), redshift, log_mass - knots[0], *spline_terms])
