"""Degraded copies of merger trees, as other simulations and halo finders would record them.

A copy changes only dark-matter quantities. Its column ``source_index`` gives the halo of the
original forest that each row derives from, and with it the row's forest and targets.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from galviz.trees.data.columns import POSITION_COLUMNS
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import BoolArray, FloatArray, flag_main_progenitors
from galviz.trees.features.graph import HaloRanges
from galviz.trees.features.history import compute_time_steps
from galviz.trees.features.positions import infer_box_size

# The probability that a copy has each degradation.
_MASS_CUT_PROBABILITY, _NOISE_PROBABILITY, _NO_POSITIONS_PROBABILITY = 0.75, 0.6, 0.25
_COARSER_PROBABILITY, _FINER_PROBABILITY = 0.45, 0.3  # mutually exclusive
_LATE_START_PROBABILITY = 0.15
_MIN_HALOS_ABOVE_CUT = 200
_MIN_SNAPSHOT_COUNT = 3
_MAX_SUBDIVISION_COUNT = 4
_MIN_TIME_STEP = 0.015  # in ln a: links are not subdivided below this
_MAX_NOISE_SCALE = 0.08  # in dex, at the resolution limit
_NOISE_MASS_EXPONENT = -0.25  # a halo with more particles has a more accurate mass
_NOISE_DEGREES_OF_FREEDOM = 3  # of Student's t, whose tails model misassigned substructure
_MAX_NOISE = 0.5  # in dex


@dataclass(frozen=True)
class Degradation:
    """The differences between a copy and the original trees."""

    min_mass: float = 0.0
    """The resolution limit in M☉."""
    snapshot_stride: int = 1
    snapshot_offset: int = 0
    """The number of final snapshots that are removed."""
    max_redshift: float = np.inf
    subdivision_count: int = 1
    """The number of intervals into which each link is divided."""
    noise_scale: float = 0.0
    """The scale of the mass errors at the resolution limit, in dex."""
    has_positions: bool = True


def sample_degradations(forest: Forest, count: int, rng: np.random.Generator) -> list[Degradation]:
    """Draw a Latin hypercube of degradations, in ranges that scale with the forest's own."""
    mass, redshifts = np.sort(forest["mass"][forest["mass"] > 0]), np.unique(forest["redshift"])
    lowest_cut = mass[len(mass) // 20]
    highest_cut = mass[max(len(mass) - _MIN_HALOS_ABOVE_CUT, len(mass) // 2)]
    max_stride = max(len(redshifts) / _MIN_SNAPSHOT_COUNT, 1)
    mean_time_step = compute_time_steps(forest).sum() / max(len(forest) - len(forest.roots), 1)
    max_subdivision = np.clip(mean_time_step // _MIN_TIME_STEP, 1, _MAX_SUBDIVISION_COUNT)

    def sample_strengths(probability: float) -> FloatArray:
        """Return stratified values: uniform in (0, 1] with ``probability``, and otherwise ≤ 0."""
        return 1 - (rng.permutation(count) + rng.random(count)) / count / probability

    cadence_probability = _COARSER_PROBABILITY + _FINER_PROBABILITY
    finer_share = _FINER_PROBABILITY / cadence_probability
    probabilities = (
        _MASS_CUT_PROBABILITY, cadence_probability, _LATE_START_PROBABILITY, _NOISE_PROBABILITY,
        _NO_POSITIONS_PROBABILITY,
    )  # fmt: skip
    degradations = []
    for cut, cadence, start, noise, positions in zip(
        *map(sample_strengths, probabilities), strict=True
    ):
        coarser = (cadence - finer_share) / (1 - finer_share)
        stride = int(np.ceil(max_stride**coarser)) if coarser > 0 else 1
        is_finer = 0 < cadence <= finer_share
        degradations.append(
            Degradation(
                min_mass=lowest_cut * (highest_cut / lowest_cut) ** cut if cut > 0 else 0.0,
                snapshot_stride=stride,
                # Most trees end at the final snapshot, whatever their cadence.
                snapshot_offset=int(rng.integers(stride) * rng.integers(2)),
                max_redshift=float(np.quantile(redshifts, 1 - max(start, 0) / 2)),
                subdivision_count=int(min(rng.integers(2, 5), max_subdivision)) if is_finer else 1,
                noise_scale=_MAX_NOISE_SCALE * max(noise, 0),
                has_positions=positions <= 0,
            )
        )
    return degradations


def iterate_degraded_copies(
    forest: Forest, degradations: list[Degradation], halo_count: int, rng: np.random.Generator
) -> Iterator[Forest]:
    """Yield a copy of about ``halo_count`` halos at most for each degradation that leaves any."""
    columns = {
        "source_index": ("halo", np.arange(len(forest))),
        "is_interpolated": ("halo", np.zeros(len(forest), bool)),
    }
    source = Forest(forest.data.assign(columns))
    if has_positions := source.has_positions:
        box_size = infer_box_size(source)  # a part of the box may have no halo that crosses it
        source.data = source.data.assign_attrs(box_size=box_size if np.isfinite(box_size) else 0)
    snapshot = np.searchsorted(np.unique(source["redshift"]), source["redshift"])
    resolution = np.quantile(source["mass"][source["mass"] > 0], 0.05)
    for degradation in degradations:
        is_retained = source["mass"] >= degradation.min_mass
        is_retained &= snapshot % degradation.snapshot_stride == degradation.snapshot_offset
        is_retained &= source["redshift"] <= degradation.max_redshift
        if not is_retained.any():
            continue
        max_count = halo_count // degradation.subdivision_count
        halos = _select_region(source, is_retained, max_count, has_positions, rng).halo_indices
        trees = source.select_trees(halos).select(is_retained[halos], bridge=True)
        if not degradation.has_positions:
            trees = Forest(trees.data.drop_vars(POSITION_COLUMNS, errors="ignore"))
        trees = subdivide_links(trees, degradation.subdivision_count)
        limit = max(degradation.min_mass, resolution)
        yield add_mass_noise(trees, degradation.noise_scale, limit, rng)


def _select_region(
    forest: Forest,
    is_retained: BoolArray,
    halo_count: int,
    has_positions: bool,
    rng: np.random.Generator,
) -> HaloRanges:
    """Return trees with ``halo_count`` kept halos. They are adjacent, to retain their neighbors."""
    retained_counts = np.add.reduceat(is_retained, forest.roots, dtype=np.int64)
    order = rng.permutation(np.flatnonzero(retained_counts))
    if has_positions:
        positions = np.column_stack(
            [forest[axis][forest.roots[order]] for axis in POSITION_COLUMNS]
        )
        order = order[np.argsort(np.linalg.norm(positions - positions[0], axis=1), kind="stable")]
    tree_count = np.searchsorted(np.cumsum(retained_counts[order]), halo_count) + 1
    return HaloRanges.from_trees(forest)[np.sort(order[:tree_count])]


def subdivide_links(forest: Forest, interval_count: int) -> Forest:
    """Insert interpolated halos that divide each link into equal intervals of ln a.

    An inserted halo has the other columns of the link's progenitor, and ``is_interpolated`` set.
    """
    if interval_count == 1:
        return forest
    descendant = forest["descendant"]
    row_counts = np.where(descendant < 0, 1, interval_count)
    stop = np.cumsum(row_counts)  # in depth-first order, a halo follows those inserted on its link
    rows, indices = np.repeat(np.arange(len(forest)), row_counts), np.arange(stop[-1])
    steps = stop[rows] - 1 - indices  # from the link's progenitor
    fraction, later = steps / interval_count, np.where(steps > 0, descendant[rows], rows)
    is_latest = steps == row_counts[rows] - 1
    root_or_link = np.where(descendant < 0, -1, stop[descendant] - 1)

    def interpolate_logs(values: FloatArray, weight: FloatArray) -> FloatArray:
        return np.asarray(values[rows] ** (1 - weight) * values[later] ** weight)

    columns = {
        "descendant": np.where(is_latest, root_or_link[rows], indices - 1),
        "subtree_size": stop[rows + forest["subtree_size"][rows] - 1] - indices,
        "is_interpolated": steps > 0,
        "redshift": interpolate_logs(1.0 + forest["redshift"], fraction) - 1,
        # A merging halo keeps its mass until the merger.
        "mass": interpolate_logs(
            forest["mass"], fraction * flag_main_progenitors(descendant)[rows]
        ),
    }
    for axis in filter(forest.__contains__, POSITION_COLUMNS):
        displacement = forest[axis][later] - forest[axis][rows]
        if forest.box_size:
            displacement = displacement - forest.box_size * np.rint(displacement / forest.box_size)
        columns[axis] = forest[axis][rows] + fraction * displacement
    return _replace_columns(Forest(forest.data.isel(halo=rows)), columns)


def add_mass_noise(
    forest: Forest, scale: float, resolution: float, rng: np.random.Generator
) -> Forest:
    """Add independent errors to log₁₀ of the masses, of ``scale`` dex at mass ``resolution``."""
    mass = forest["mass"]
    scales = scale * np.maximum(mass / resolution, 1) ** _NOISE_MASS_EXPONENT
    errors = scales * rng.standard_t(_NOISE_DEGREES_OF_FREEDOM, len(mass))
    return _replace_columns(forest, {"mass": mass * 10 ** errors.clip(-_MAX_NOISE, _MAX_NOISE)})


def _replace_columns(forest: Forest, columns: dict[str, np.ndarray]) -> Forest:
    """Return a forest with new values in ``columns``, in the same units."""
    variables = {
        name: ("halo", values, forest.data[name].attrs if name in forest else {})
        for name, values in columns.items()
    }
    return Forest(forest.data.assign(variables))
