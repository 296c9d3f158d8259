"""The facts about a whole simulation that the prediction for any part of it depends on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from galviz.trees.data.forest import Forest
from galviz.trees.properties import STELLAR_MASS
from galviz.trees.sampling.occupation import has_mass_history


@dataclass(frozen=True)
class SimulationSummary:
    """Each field has a JSON type."""

    redshifts: list[float]
    """Of the snapshots, ascending."""
    has_positions: bool
    massless_count: int
    """The number of halos with no mass in their whole history."""
    lists_only_galaxies: bool

    @classmethod
    def from_forest(cls, forest: Forest) -> Self:
        return cls(
            sorted(pd.unique(forest["redshift"]).tolist()),
            forest.has_positions,
            int((~has_mass_history(forest)).sum()),
            lists_only_galaxies(forest),
        )

    @classmethod
    def from_partitions(cls, parts: Sequence[Self], redshifts: list[float]) -> Self:
        """Combine the summaries of partitions, whose rounded redshifts became ``redshifts``."""
        return cls(
            redshifts,
            any(part.has_positions for part in parts),
            sum(part.massless_count for part in parts),
            all(part.lists_only_galaxies for part in parts),
        )


def lists_only_galaxies(forest: Forest) -> bool:
    """Return whether every halo has a stellar mass above zero."""
    return STELLAR_MASS.name in forest and bool((forest[STELLAR_MASS.name] > 0).all())
