"""Tables of the held-out halos that a run stores."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from galviz.trees.evaluation.diagnostics import SOURCES
from galviz.trees.properties import ESTIMATE_NAMES, STELLAR_MASS, compute_log10
from galviz.trees.record import TreeInputRecord
from galviz.trees.sampling.catalog import copy_identifiers


@dataclass(frozen=True, eq=False)
class HeldOutHalos:
    """The true, predicted and sampled properties of the held-out halos of all folds."""

    record: TreeInputRecord
    halos: xr.Dataset
    example_tree: xr.Dataset

    @property
    def volume(self) -> float | None:
        """Their share of the box in comoving Mpc³, if the box size is known."""
        return self.record.volume * self.record.held_out_share if self.record.volume else None

    def get_predictions(self) -> pd.DataFrame:
        """Return the identifiers, the output columns and the fold of each halo."""
        estimates = [self.halos[kind].values for kind in ESTIMATE_NAMES if kind in self.halos]
        columns = copy_identifiers(self.halos) | self.record.build_output_columns(estimates)
        return pd.DataFrame(columns | {"fold": self.halos["fold"].values})

    def get_residuals(self, name: str = STELLAR_MASS.name) -> pd.DataFrame:
        """Return the scored halos, with ``true``, ``predicted`` and ``residual`` in dex."""
        halos = self._select_property(name).dropna(subset="true")
        return halos.assign(residual=halos["true"] - halos["predicted"])

    def get_comparison(self, name: str = STELLAR_MASS.name) -> pd.DataFrame:
        """Return the halos within the cuts, as the input of ``diagnostics``.

        ``true``, ``predicted`` and ``drawn`` are logarithms, with NaN for zero. For each, a column
        with the suffix ``_step`` holds the change since the main progenitor.
        """
        halos = self._select_property(name)
        if "probability" in halos:
            halos["predicted"] = halos["predicted"].mask(halos["probability"] < 0.5)
        has_progenitor = halos.get("has_progenitor", np.zeros(len(halos), bool))
        for source in [source for source in SOURCES if source in halos]:
            halos[source] = halos[source].where(halos["counted"])
            halos[f"{source}_step"] = halos[source].diff(-1).where(has_progenitor)
        index = self.record.get_property_index(name)
        halos.attrs["axis"] = self.record.get_properties()[index].axis_label
        return halos[halos["counted"]]

    def get_example_tree(self, name: str = STELLAR_MASS.name) -> xr.Dataset:
        """Return the layout of the held-out tree that has the most galaxies."""
        index = self.record.get_property_index(name)
        return self.example_tree.isel(property=index, drop=True).copy(deep=True)

    def _select_property(self, name: str) -> pd.DataFrame:
        data = self.halos.isel(property=self.record.get_property_index(name), drop=True)
        halos = data.drop_dims("baseline").rename(mean="predicted").to_dataframe()
        return halos.assign(log_mass=compute_log10(halos["mass"].to_numpy()))
