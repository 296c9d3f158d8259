"""Applying the stored networks of a run to a forest.

PyTorch is imported in the methods that need it, so that opening a run stays fast.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from galviz.core.errors import InputError, format_count
from galviz.trees.config import LayerFactory, NetworkConfig
from galviz.trees.data.columns import POSITION_COLUMNS
from galviz.trees.data.forest import Forest
from galviz.trees.data.layout import find_lineage
from galviz.trees.data.topology import FloatArray, NumericArray, concatenate_ranges
from galviz.trees.evaluation import coverage
from galviz.trees.features.receptive_field import prune_tree, select_dominant_halos
from galviz.trees.properties import STELLAR_MASS, compute_log10
from galviz.trees.record import TreeInputRecord
from galviz.trees.sampling import catalog, occupation
from galviz.trees.sampling.limits import Reason, SamplingLimits
from galviz.trees.simulation import SimulationSummary, lists_only_galaxies

if TYPE_CHECKING:
    from galviz.trees.features.neighborhood import Neighborhood
    from galviz.trees.inference import Ensemble
    from galviz.trees.sampling.history_sampler import HistorySampler

_RANGE_TOLERANCE = 1e-6  # relative, so that a rounded redshift stays within the trained range
_MIN_CERTAIN_OCCUPATION = 0.9  # below this, the presence of stars depends on the onset model


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """The parts of a run that are needed to predict. ``TreeRun`` documents the results."""

    record: TreeInputRecord
    weights: xr.Dataset
    sampler_weights: xr.Dataset | None
    coverage_counts: xr.DataArray
    operator: LayerFactory | None
    force_cpu: bool

    @property
    def design(self) -> NetworkConfig:
        """The stored network configuration, which holds only the name of a custom operator."""
        return NetworkConfig.from_json(self.weights.attrs["design"])

    @property
    def required_columns(self) -> list[str]:
        """The optional columns that the model reads, for ``Forest.with_columns``."""
        return [*self.design.features, *catalog.OPTIONAL_COLUMNS, *self.record.properties]

    @property
    def can_sample(self) -> bool:
        """Whether the run has a history sampler."""
        return self.sampler_weights is not None

    def resolve_design(self) -> NetworkConfig:
        """Return the network configuration with the class of a custom operator."""
        design = replace(self.design, operator=self.operator or self.design.operator)
        return design.require_operator_class(
            "In Python, set `run.operator` to the class of that layer."
        )

    def load_ensemble(self, device: str = "auto") -> Ensemble:
        """Build the predictors of all folds."""
        from galviz.trees.inference import Ensemble

        return Ensemble(self.weights, self.resolve_design(), "cpu" if self.force_cpu else device)

    def select_fold(self, fold: int) -> TrainedModel:
        """Return the model that has only the networks of one fold."""
        member_count = self.weights.sizes["network"] // self.weights.sizes["fold"]
        members = slice(fold * member_count, (fold + 1) * member_count)
        return replace(self, weights=self.weights.isel(fold=[fold], network=members))

    def load_sampler(self) -> HistorySampler:
        """Build the history sampler of the first fold."""
        from galviz.trees.sampling.history_sampler import HistorySampler

        return HistorySampler.from_weights(self._get_sampler_weights(), len(self.record.properties))

    def _get_sampler_weights(self) -> xr.Dataset:
        if self.sampler_weights is None:
            cause = "has no σ" if self.design.architecture == "plain" else "is from galviz 0.1"
            raise InputError(
                f"This run {cause}, so it cannot sample galaxies. Train with the default preset."
            )
        return self.sampler_weights

    def compute_digest(self) -> str:
        """Return text that differs between any two models that can give different results."""
        parts = [self.weights, self.sampler_weights, self.coverage_counts.to_dataset(name="counts")]
        digests = [catalog.hash_weights(part) for part in parts if part is not None]
        return json.dumps(
            [*digests, self.weights.attrs["design"], asdict(self.record)], default=str
        )

    def validate_sampling(self, seed: int) -> None:
        """Raise InputError unless the run can sample with ``seed``."""
        self._get_sampler_weights()
        catalog.check_seed(seed)

    def validate_forest(self, forest: Forest) -> None:
        """Raise InputError unless ``forest`` has the run's features, in their training units."""
        from galviz.trees.features.history import check_features

        if not isinstance(forest, Forest):
            raise InputError(
                "`forest` must be a Forest. Open the file with galviz.open_forest, or to predict "
                "or sample from file to file, pass its path and `output_path`."
            )
        check_features(forest, self.design.features)
        check_units(forest, self.record.feature_units)

    def prepare_forest(self, forest: Forest) -> Forest:
        """Validate ``forest``. Return the network's columns, with masses as in training."""
        self.validate_forest(forest)
        inputs = [*self.design.features, *POSITION_COLUMNS, *self.record.properties]
        return forest.with_columns(inputs).convert_masses(self.record.mass_definition)

    def predict(
        self,
        forest: Forest,
        summary: SimulationSummary | None = None,
        neighborhood: Neighborhood | None = None,
    ) -> xr.Dataset:
        """Return the identifiers and the estimates of every halo.

        If ``forest`` is a partition, ``summary`` and ``neighborhood`` describe the whole set.
        """
        source, forest = forest, self.prepare_forest(forest)
        summary = summary or SimulationSummary.from_forest(forest)
        estimates = self.load_ensemble().predict_properties(forest, None, neighborhood)
        onset = self._get_onset(forest, summary)
        limits = self._compute_limits(forest, onset)
        columns = self._build_columns(forest, estimates, estimates[0, 0], limits, onset)
        galaxies = xr.Dataset({name: ("halo", values) for name, values in columns.items()})
        galaxies.attrs = self._build_attributes(source, summary)
        return catalog.build_catalog(source, galaxies)

    def sample_catalog(
        self,
        forest: Forest,
        seed: int,
        redshifts: Sequence[float],
        apply_onset: bool,
        summary: SimulationSummary | None = None,
        neighborhood: Neighborhood | None = None,
    ) -> xr.Dataset:
        """Sample the trees that reach ``redshifts``, and return their halos at those redshifts."""
        from galviz.trees.sampling.history_sampler import compute_random_keys

        self.validate_sampling(seed)
        source, forest = forest, self.prepare_forest(forest)
        summary = summary or SimulationSummary.from_forest(forest)
        snapshots = catalog.find_snapshots(forest.name, summary.redshifts, redshifts)
        is_selected = np.isin(forest["redshift"], snapshots) | (not snapshots)
        attrs = self._build_attributes(source, summary, apply_onset) | {"seed": int(seed)}
        onset = self._get_onset(forest, summary) if apply_onset else None

        # The other trees matter only as neighbors. An empty result takes its columns from one tree.
        is_needed = np.logical_or.reduceat(is_selected, forest.roots)
        roots = forest.roots[is_needed] if is_needed.any() else forest.roots[:1]
        rows = concatenate_ranges(roots, forest["subtree_size"][roots])
        estimates = self.load_ensemble().predict_properties(forest, rows, neighborhood)
        if len(rows) < len(forest):
            source = source.with_columns(catalog.OPTIONAL_COLUMNS).select_trees(rows)
            forest, is_selected = forest.select_trees(rows), is_selected[rows]

        keys, limits = compute_random_keys(forest, seed), self._compute_limits(forest, onset)
        samples = self.load_sampler().sample_histories(forest, estimates, keys, limits)
        log_stellar_mass = np.fmax(estimates[0, 0], compute_log10(samples[0]))
        columns = self._build_columns(forest, estimates, log_stellar_mass, limits, onset)
        galaxies = xr.Dataset(
            {
                name: ("halo", samples[index], {"units": unit})
                for index, (name, unit) in enumerate(self.record.properties.items())
            }
            | {name: ("halo", values) for name, values in columns.items()},
            attrs=attrs,
        )
        return catalog.build_catalog(source, galaxies, is_selected)

    def sample_histories(
        self, forest: Forest, uid: int, draws: int, seed: int, max_halos: int
    ) -> xr.Dataset:
        """Sample the tree of halo ``uid`` repeatedly, and return the lineage of that halo."""
        if not isinstance(max_halos, int | np.integer) or max_halos < 1:
            raise InputError(f"`max_halos` must be a positive integer, got {max_halos!r:.20}.")
        source, sampler, forest = forest, self.load_sampler(), self.prepare_forest(forest)
        halo = _find_halo_index(forest, uid)
        tree_rows = forest.get_subtree_slice(forest.roots[forest.get_tree_index(halo)])
        estimates = self.load_ensemble("cpu").predict_properties(forest, tree_rows)
        tree = forest.select_trees(tree_rows)
        limits = self._compute_limits(tree, self._get_onset(forest))
        rows = find_lineage(forest, halo)
        dominant = select_dominant_halos(tree, 0, rows - tree_rows.start, max_halos)
        samples = sampler.sample_repeatedly(
            prune_tree(tree, dominant),
            estimates[..., dominant],
            limits.select_halos(dominant),
            draws,
            seed,
        )[..., np.searchsorted(dominant, rows - tree_rows.start)]

        names, dims = list(self.record.properties), ("property", "halo")
        true = [forest[name][rows] if name in forest else np.zeros(len(rows)) for name in names]
        identifiers = catalog.copy_identifiers(source)
        return xr.Dataset(
            {name: ("halo", values[rows]) for name, values in identifiers.items()}
            | {"position": ("halo", rows), "true": (dims, compute_log10(np.array(true)))}
            | {"mean": (dims, estimates[0][:, rows - tree_rows.start])}
            | {"drawn": (("draw", *dims), compute_log10(samples))},
            {"property": names},
        )

    def explain_prediction(self, forest: Forest, uid: int, name: str) -> xr.Dataset:
        """Attribute the prediction of property ``name`` for halo ``uid`` to its inputs."""
        forest, index = self.prepare_forest(forest), self.record.get_property_index(name)
        return self.load_ensemble("cpu").explain_prediction(
            forest, _find_halo_index(forest, uid), index
        )

    def get_warnings(
        self, forest: Forest, *, apply_onset: bool = True, summary: SimulationSummary | None = None
    ) -> list[str]:
        """Return the limitations of the predictions for ``forest``, or for its whole set."""
        summary = summary or SimulationSummary.from_forest(forest)
        warnings, design = [], self.design
        if self.record.mass_definition and not (forest.mass_definition or forest.synthetic):
            warnings.append(
                f"{forest.name} does not state its mass definition, so it is taken to be the "
                f"run's own: {self.record.mass_definition}. Otherwise set `mass_definition`, as "
                "to virial for the masses of Rockstar or AHF."
            )
        if design.environment and not summary.has_positions:
            warnings.append(
                f"{forest.name} has no positions, so the environment features are omitted. The "
                "scatter of the predictions will exceed that of the run's scores."
            )
        elif (
            design.environment
            and design.reference_log_distance
            and not forest.kpc_per_position_unit
        ):
            warnings.append(
                f"The positions of {forest.name} state no unit, so the number density of the "
                "training halos is assumed. Set `position_unit`, such as Mpc/h."
            )
        if massless_count := summary.massless_count:
            warnings.append(
                f"No mass in the whole history of {format_count(massless_count, 'halo')}: their "
                "predictions are NaN, and their mock galaxies 0."
            )
        if apply_onset and self._get_onset(forest, summary):
            warnings.append(
                f"{self.record.name} has no starless halos, so star_probability comes from the "
                "halo masses at which its branches begin."
            )
        return warnings

    def _build_attributes(
        self, forest: Forest, summary: SimulationSummary, apply_onset: bool = True
    ) -> dict[str, float | str]:
        caveats = self.get_warnings(forest, apply_onset=apply_onset, summary=summary)
        return catalog.build_attributes(
            forest, self.record.name, self.record.properties, self.weights, caveats
        )

    def _get_onset(
        self, forest: Forest, summary: SimulationSummary | None = None
    ) -> occupation.OnsetTable | None:
        """Return the onset model, unless the simulation also lists only halos with stars."""
        has_stars = summary.lists_only_galaxies if summary else lists_only_galaxies(forest)
        return None if has_stars else self.record.onset

    def _compute_limits(
        self, forest: Forest, onset: occupation.OnsetTable | None
    ) -> SamplingLimits:
        coordinates = coverage.compute_coordinates(forest)
        reason = coverage.classify_halos(self.coverage_counts, coordinates)
        for name, code in (("mass", Reason.MASS), ("redshift", Reason.REDSHIFT)):
            low, high = self.record.trained_range[name]
            tolerance = _RANGE_TOLERANCE * (1 + abs(forest[name]))
            reason[(forest[name] < low - tolerance) | (forest[name] > high + tolerance)] = code
        return SamplingLimits(
            reason,
            coverage.compute_log_baryon_mass(coordinates),
            occupation.compute_onset_probability(forest, onset),
        )

    def _build_columns(
        self,
        forest: Forest,
        estimates: FloatArray,
        log_stellar_mass: FloatArray,
        limits: SamplingLimits,
        onset: occupation.OnsetTable | None,
    ) -> dict[str, NumericArray]:
        """Return the output columns, and ``outside_training`` for ``log_stellar_mass``."""
        columns = self.record.build_output_columns(estimates)
        is_massless = np.isnan(estimates[0, 0])
        reason = limits.classify_galaxies(log_stellar_mass)
        reason[is_massless] = Reason.MASS
        if onset:
            occupied = occupation.compute_occupation_probability(forest, limits.onset_probability)
            occupied[is_massless] = np.nan
            name = STELLAR_MASS.columns["probability"]
            columns[name] = (occupied * columns.get(name, 1)).astype(np.float32)
            reason[(occupied < _MIN_CERTAIN_OCCUPATION) & (reason == Reason.NONE)] = Reason.MASS
        return {
            **columns,
            "outside_training": reason != Reason.NONE,
            "outside_training_reason": coverage.get_reason_names(reason),
        }


def check_units(forest: Forest, units: Mapping[str, str]) -> None:
    """Raise ``InputError`` if a column states a unit other than its training unit in ``units``."""
    for name, unit in units.items():
        if unit and forest.get_unit(name) not in ("", unit):
            raise InputError(
                f"'{name}' was learned in {unit}, but {forest.name} has it in "
                f"{forest.get_unit(name)}. Convert the column to {unit}."
            )


def _find_halo_index(forest: Forest, uid: int) -> int:
    if not isinstance(uid, int | np.integer) or not (is_match := forest["uid"] == uid).any():
        raise InputError(f"{forest.name} has no halo with the id {uid!r:.40}.")
    return int(is_match.argmax())
