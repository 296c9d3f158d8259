"""The constraints under which each halo's galaxy is sampled."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from galviz.trees.data.topology import BoolArray, FloatArray, IntArray

type ReasonCodes = NDArray[np.int8]


class Reason(IntEnum):
    """Why a halo is outside the training set."""

    NONE = 0
    MASS = 1
    """Too few training halos have its mass at its redshift."""
    REDSHIFT = 2
    RESOLUTION = 3
    """Its branch begins later than those of the training halos of its mass."""
    HISTORY = 4
    """It has lost more mass, or is older, than the training halos of its mass."""
    BARYON_LIMIT = 5


class SamplingLimits(NamedTuple):
    """Arrays of shape (halo,)."""

    reason: ReasonCodes
    """Why the training set has too few similar halos, or ``Reason.NONE``."""
    log_baryon_mass: FloatArray
    """The upper limit of log₁₀ of the stellar mass in M☉."""
    onset_probability: FloatArray
    """The probability that the halo's own branch has formed stars; see ``occupation``."""

    @property
    def is_uncovered(self) -> BoolArray:
        """Whether the training set has too few similar halos."""
        return self.reason.astype(bool)

    def select_halos(self, halos: IntArray) -> SamplingLimits:
        """Return the limits of the halos at the indices ``halos``."""
        return SamplingLimits(
            self.reason[halos], self.log_baryon_mass[halos], self.onset_probability[halos]
        )

    def classify_galaxies(self, log_stellar_mass: FloatArray) -> ReasonCodes:
        """Return ``reason``, with the baryon limit for the other halos that exceed it."""
        reason = self.reason.copy()
        reason[~self.is_uncovered & (log_stellar_mass > self.log_baryon_mass)] = Reason.BARYON_LIMIT
        return reason
