"""Array type aliases, and the table of target-fiber pairs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type BoolArray = NDArray[np.bool_]
type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type ComplexArray = NDArray[np.complex128]
"""Points of a plane, as x + iy."""


class Pairs(NamedTuple):
    """One entry per target and fiber that reaches it, zero-based and sorted by pointing."""

    pointing: IntArray
    target: IntArray
    fiber: IntArray
    tip: ComplexArray
    elbow: ComplexArray
    is_hidden: BoolArray  # behind a black dot, or the target or pointing is unobservable

    def select_rows(self, indices: IntArray) -> Pairs:
        return Pairs._make(np.take(values, indices) for values in self)
