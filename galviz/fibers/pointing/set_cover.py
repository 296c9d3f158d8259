"""Choosing pointings as a weighted set cover, by greedy construction and local search.

The elements are galaxies and the sets are *visits*: consecutive exposures of one pointing. A
first-fit assignment estimates which galaxies a visit covers. Construction adds the visit with the
highest gain per exposure. Local search relocates one visit at a time, and raises the weight of
each galaxy that stays uncovered. A visit uses its spare fibers to cover galaxies a second time, so
removing a visit uncovers only the galaxies that depend on it.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from galviz.fibers.instruments.arrays import BoolArray, FloatArray, IntArray, Pairs
from galviz.fibers.instruments.sky import ConeIndex, deproject_gnomonic, to_ra_dec, to_unit_vectors
from galviz.fibers.pointing.greedy_assignment import assign_first_fit
from galviz.fibers.scheduling.request import Request
from galviz.fibers.targets.pointings import MAX_EXPOSURES

_SHARPNESS = 8.0  # a completion that is lower by 1/8 multiplies a class's price by e
_FINISHED_PRICE_FACTOR = 0.1  # for a class that has reached its goal
_BATCH_PROJECTIONS = 8_000
_BATCH_OVERHEAD = 3_000  # the fixed cost of a batch, in projections
_MIN_BATCH_CANDIDATES, _MAX_BATCH_CANDIDATES = 3, 100
_SEARCH_RADII = (0.6, 0.2, 0.06, 0.015)  # in field radii
_START_COUNT = 3  # starting points for each new visit
_JUMP_PROBABILITY = 0.3
_MAX_SHORTENING_TRIALS = 4
_TYPICAL_VISIT_COUNT = 250  # a larger program gets longer visits instead of more

type Coordinates = tuple[float, ...]
"""RA, Dec and position angle, in degrees."""


@dataclass(frozen=True)
class ProgramConstraints:
    """The requested completion and the limits of a program."""

    completion: float
    exposure_budget: int  # 0 for no limit
    visit_exposures: int  # 0 lets the search choose
    position_angle: float | None  # degrees; None lets the search choose
    fiber_loss: float = 0.0  # the fraction of the fibers that may break
    plan_for_fiber_loss: bool = False
    backup_completion: float = 0.0  # the fraction of each class to cover twice


@dataclass(frozen=True, eq=False)
class Visit:
    """Consecutive exposures of one pointing at one resolution."""

    coordinates: Coordinates
    exposure_count: int
    resolution: int
    is_fixed: bool = False
    """Whether the user gave the pointing, so that the search may not change it."""
    gain: float = 0.0
    """The value that it added when it was last evaluated."""
    galaxies: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    galaxy_exposures: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The exposures that each of ``galaxies`` gets."""


class SetCover:
    """A list of visits, and the moves that change it."""

    def __init__(
        self,
        request: Request,
        required_exposures: IntArray,
        constraints: ProgramConstraints,
        year: float,
        seed: int,
    ) -> None:
        self.request, self.constraints, self.year = request, constraints, year
        targets = request.targets
        is_attainable = request.is_science & (request.is_observable | (required_exposures == 0))
        self.required_exposures = required_exposures * is_attainable
        self.missing_exposures = self.required_exposures.copy()  # negative if covered twice
        self.visits: list[Visit] = []
        self.work = 0
        """The cost so far, in projections of one target onto the focal plane."""
        self._rng, self._cones = np.random.default_rng(seed), ConeIndex(targets.vectors)
        goal_class, weight = request.goal_classes
        self._class, self._weight = goal_class.clip(0), weight * is_attainable
        self._total_weight = np.bincount(self._class, weight * request.is_science)
        max_completions = np.bincount(self._class, self._weight) / self._total_weight
        self.goal_completions = np.minimum(constraints.completion, max_completions)
        """Each class's requested completion, or its observable fraction if that is lower."""
        self._class_exposures = np.bincount(self._class, self._weight * targets["exposures"])
        self._penalty = 1 + 1e-3 * self._rng.random(len(targets))  # rises while uncovered
        self._max_visit_exposures = constraints.visit_exposures or MAX_EXPOSURES
        expected_exposures = min(constraints.exposure_budget or np.inf, self.min_exposure_count)
        self._length_factor = int(expected_exposures // _TYPICAL_VISIT_COUNT) + 1

    @property
    def min_exposure_count(self) -> float:
        """A lower bound from the fiber time of the shortest galaxies of each class."""
        order = np.lexsort((self.required_exposures / self._weight.clip(1e-300), self._class))
        classes, weight = self._class[order], self._weight[order]
        class_weights = np.bincount(self._class, self._weight)
        preceding = weight.cumsum() - weight - (class_weights.cumsum() - class_weights)[classes]
        is_needed = preceding < (self.goal_completions * self._total_weight)[classes] - 1e-9
        exposures = self.required_exposures[order][is_needed]
        longest = exposures.max(initial=0) if self.request.goal != "priority" else 0
        return max(exposures.sum() / max(self.request.max_science_fibers, 1), longest)

    @property
    def min_pointing_count(self) -> float:
        """A lower bound from the sky area: a field overlaps at most 8 cubes of its diameter."""
        cubes = self.request.targets.vectors // np.radians(2 * self.request.instrument.radius)
        cube_index = np.unique(cubes @ (1, 2**16, 2**32), return_inverse=True)[1]
        unobserved = self._weight * (self.required_exposures > 0)
        needed = unobserved.sum() - self._weight.sum() + self.goal_completions @ self._total_weight
        cube_weights = np.sort(np.bincount(cube_index, unobserved))[::-1]
        return np.searchsorted(cube_weights.cumsum(), needed - 1e-6) / 8

    @property
    def exposure_count(self) -> int:
        """The exposures of all visits."""
        return sum(visit.exposure_count for visit in self.visits)

    def compute_completions(self) -> FloatArray:
        """Compute each class's estimated completion. This adds to ``work``."""
        self.work += len(self._weight) // 20
        covered_weight = np.bincount(self._class, self._weight * (self.missing_exposures <= 0))
        return covered_weight / self._total_weight

    def reaches_goal(self) -> bool:
        """Return whether every class has its goal completion."""
        return bool((self.compute_completions() >= self.goal_completions - 1e-12).all())

    def compute_objective(self) -> float:
        """Compute a smooth surrogate of the minimum completion, whose gradient is the prices."""
        return -float(self._class_exposures @ np.exp(-_SHARPNESS * self.compute_completions()))

    def set_visits(self, visits: list[Visit]) -> None:
        """Replace all visits with ``visits``, which have their galaxies assigned."""
        self.visits, self.missing_exposures = [], self.required_exposures.copy()
        for visit in visits:
            self._append_visit(visit)

    def add_visit(self, visit: Visit, prices: FloatArray | None = None) -> None:
        """Add ``visit`` with the most valuable uncovered galaxies, then covered ones that fit."""
        prices = self._compute_prices() if prices is None else prices
        nearby = self._find_nearby_galaxies(visit, 0)
        covered = nearby[self.missing_exposures[nearby] <= 0]
        redundancy = -self.missing_exposures[covered] / self.required_exposures[covered]
        uncovered, _ = self._sort_by_value(nearby, visit, prices)
        galaxies = np.append(uncovered, covered[np.argsort(redundancy, kind="stable")])
        _, assigned = self._assign_galaxies(visit, np.array([visit.coordinates]), galaxies)
        exposures = np.minimum(self.required_exposures[galaxies[assigned]], visit.exposure_count)
        self._append_visit(replace(visit, galaxies=galaxies[assigned], galaxy_exposures=exposures))

    def add_assigned_visit(self, visit: Visit) -> None:
        """Add ``visit`` with its own ``galaxies``, except those that no usable fiber reaches."""
        pointings = np.array([[*visit.coordinates, self.year]])
        pairs = self.request.find_pairs(pointings, visit.galaxies)
        in_reach = np.isin(visit.galaxies, pairs.target[self._find_usable_pairs(pairs)])
        galaxies, exposures = visit.galaxies[in_reach], visit.galaxy_exposures[in_reach]
        if len(galaxies):
            self._append_visit(replace(visit, galaxies=galaxies, galaxy_exposures=exposures))

    def add_best_visit(self) -> bool:
        """Add the visit with the highest gain per exposure, and return whether one has a gain."""
        remaining_budget = (self.constraints.exposure_budget or np.inf) - self.exposure_count
        max_exposures = int(min(self._max_visit_exposures, remaining_budget))
        prices = self._compute_prices()
        starts = [
            self._optimize_coordinates(start, prices, _SEARCH_RADII[:1])
            for start in self._sample_starts(max_exposures, prices, _START_COUNT)
        ]
        if not starts:
            return False
        best_start = max(starts, key=lambda visit: visit.gain / visit.exposure_count)
        best = self._optimize_coordinates(best_start, prices, _SEARCH_RADII)
        if best.gain:
            self.add_visit(best, prices)
        return best.gain > 0

    def relocate_visit(self) -> None:
        """Move a random visit to the best position nearby, or near an uncovered galaxy."""
        uncovered = np.flatnonzero(self.missing_exposures > 0)
        self._penalty[uncovered] += 1 / max(len(uncovered), 1)
        movable = [visit for visit in self.visits if not visit.is_fixed]
        if is_jump := self._rng.random() < _JUMP_PROBABILITY:
            sample = self._rng.choice(np.array(movable), min(3, len(movable)), replace=False)
            prices = self._compute_prices()
            visit = min(sample, key=lambda other: self._compute_loss_per_exposure(other, prices))
        else:
            visit = movable[self._rng.integers(len(movable))]
        self._remove_visit(visit)
        prices = self._compute_prices()
        radii = _SEARCH_RADII[self._rng.integers(len(_SEARCH_RADII) - 1) :]
        best = self._optimize_coordinates(visit, prices, radii)
        for start in self._sample_starts(visit.exposure_count, prices, int(is_jump)):
            start = replace(start, exposure_count=visit.exposure_count)
            other = self._optimize_coordinates(start, prices, _SEARCH_RADII)
            best = other if other.gain > best.gain else best
        self.add_visit(best, prices)

    def lengthen_visit(self, max_total_exposures: int) -> bool:
        """Lengthen the shortest visit to suit an uncovered galaxy, if the total allows it."""
        movable = [visit for visit in self.visits if not visit.is_fixed]
        if not movable or self.constraints.visit_exposures:
            return False
        visit = min(movable, key=lambda other: other.exposure_count)
        max_exposures = visit.exposure_count + max_total_exposures - self.exposure_count
        missing = self.missing_exposures
        length = int(missing[missing <= min(max_exposures, MAX_EXPOSURES)].max(initial=0))
        if length <= visit.exposure_count:
            return False
        self._remove_visit(visit)
        self.add_visit(replace(visit, exposure_count=length))
        return True

    def remove_cheapest_exposures(self) -> bool:
        """Remove the visit or the exposure with the lowest loss, unless all visits are fixed."""
        prices = self._compute_prices()
        movable = [visit for visit in self.visits if not visit.is_fixed]
        if not movable:
            return False
        movable.sort(key=lambda visit: self._compute_loss_per_exposure(visit, prices))
        removed, replacement = movable[0], None
        min_loss = self._compute_loss_per_exposure(removed, prices)
        may_shorten = min_loss and not self.constraints.visit_exposures
        long_visits = [visit for visit in movable if may_shorten and visit.exposure_count > 1]
        for visit in long_visits[:_MAX_SHORTENING_TRIALS]:
            self._remove_visit(visit)
            shorter = replace(visit, exposure_count=visit.exposure_count - 1)
            shorter = self._optimize_coordinates(shorter, prices, ())
            loss = self._optimize_coordinates(visit, prices, ()).gain - shorter.gain
            if loss < min_loss:
                min_loss, removed, replacement = loss, visit, shorter
            self._append_visit(visit)
        self._remove_visit(removed)
        if replacement:
            self.add_visit(replacement)
        return True

    def sort_visits(self) -> list[Visit]:
        """Return the fixed visits, then the others in order of marginal gain per exposure."""
        ordered = [visit for visit in self.visits if visit.is_fixed]
        movable = [visit for visit in self.visits if not visit.is_fixed]
        missing = self.required_exposures.copy()
        # Lazy greedy: a marginal gain only decreases, so a stale one is an upper bound.
        gains = dict.fromkeys(sorted(movable, key=lambda visit: visit.coordinates), np.inf)
        while gains:
            visit = max(gains, key=gains.__getitem__)
            useful_exposures = missing[visit.galaxies].clip(0, visit.galaxy_exposures).sum()
            gains[visit] = useful_exposures / visit.exposure_count
            if gains[visit] >= max(gains.values()):
                del gains[visit]
                ordered.append(visit)
                missing[visit.galaxies] -= visit.galaxy_exposures
        return ordered

    def _append_visit(self, visit: Visit) -> None:
        self.visits.append(visit)
        self.missing_exposures[visit.galaxies] -= visit.galaxy_exposures

    def _remove_visit(self, visit: Visit) -> None:
        self.visits.remove(visit)
        self.missing_exposures[visit.galaxies] += visit.galaxy_exposures

    def _find_usable_pairs(self, pairs: Pairs) -> BoolArray:
        return ~pairs.is_hidden & self.request.find_working_pairs(pairs)

    def _compute_prices(self) -> FloatArray:
        """Price a unit of each class's weight at its mean exposures, discounted by its lead."""
        completions = self.compute_completions()
        discounts = np.exp(-_SHARPNESS * (completions - completions.min()))
        prices = self._class_exposures / self._total_weight * discounts
        is_finished = completions >= self.goal_completions
        return np.where(is_finished, _FINISHED_PRICE_FACTOR * prices, prices)

    def _compute_values(self, galaxies: IntArray, prices: FloatArray) -> FloatArray:
        return prices[self._class[galaxies]] * self._weight[galaxies] * self._penalty[galaxies]

    def _compute_loss_per_exposure(self, visit: Visit, prices: FloatArray) -> float:
        """Compute the value of the galaxies that depend on ``visit``, per exposure."""
        is_dependent = self.missing_exposures[visit.galaxies] + visit.galaxy_exposures > 0
        loss = self._compute_values(visit.galaxies[is_dependent], prices).sum()
        return float(loss / visit.exposure_count)

    def _can_benefit(self, missing: IntArray, exposure_count: int) -> BoolArray:
        """Mask the galaxies that ``exposure_count`` completes, or that need several visits."""
        return (missing > 0) & ((missing <= exposure_count) | (missing > self._max_visit_exposures))

    def _sample_starts(
        self, max_exposures: int, prices: FloatArray, start_count: int
    ) -> list[Visit]:
        """Return visits near random uncovered galaxies of the least complete class."""
        constraints = self.constraints
        if not start_count or max_exposures < max(constraints.visit_exposures, 1):
            return []
        galaxies = np.flatnonzero(self._can_benefit(self.missing_exposures, max_exposures))
        if not len(galaxies):
            return []
        tiebreak = 1e-9 * self._class_exposures / self._total_weight
        completions = (self.compute_completions() - tiebreak)[self._class[galaxies]]
        galaxies = galaxies[completions == completions.min()]
        values, starts = self._compute_values(galaxies, prices), []
        for galaxy in self._rng.choice(galaxies, start_count, p=values / values.sum()):
            ra, dec = to_ra_dec(self.request.targets.vectors[galaxy])
            angle = constraints.position_angle
            angle = self._rng.uniform(-60, 60) if angle is None else angle
            preferred_count = int(self.missing_exposures[galaxy]) * self._length_factor
            exposure_count = constraints.visit_exposures or min(preferred_count, max_exposures)
            resolution = int(self.request.resolutions.indices[galaxy])
            # No fiber reaches the very center of the field, so the start is offset.
            _, coordinates = self._sample_coordinates((float(ra), float(dec), angle), 0.05, 2)
            starts.append(Visit(tuple(coordinates.tolist()), exposure_count, resolution))
        return starts

    def _find_nearby_galaxies(self, visit: Visit, margin: float) -> IntArray:
        """Return the galaxies of the visit's resolution within ``1 + margin`` field radii."""
        ra, dec, _ = visit.coordinates
        nearby = self._cones.query_cone(ra, dec, self.request.instrument.radius * (1 + margin))
        self.work += len(nearby) // 4
        has_resolution = self.request.resolutions.indices[nearby] == visit.resolution
        return nearby[(self.required_exposures[nearby] > 0) & has_resolution]

    def _sort_by_value(
        self, galaxies: IntArray, visit: Visit, prices: FloatArray
    ) -> tuple[IntArray, FloatArray]:
        """Return the galaxies that benefit from ``visit``, by value per exposure, and the gains."""
        missing = self.missing_exposures
        galaxies = galaxies[self._can_benefit(missing[galaxies], visit.exposure_count)]
        exposure_values = self._compute_values(galaxies, prices) / missing[galaxies]
        # The small power breaks ties in favor of long galaxies, which are harder to fit.
        order = np.argsort(-exposure_values * missing[galaxies] ** 0.05)
        gains = exposure_values * np.minimum(missing[galaxies], visit.exposure_count)
        return galaxies[order], gains[order]

    def _sample_coordinates(self, center: Coordinates, radius: float, row_count: int) -> FloatArray:
        """Return ``center``, then random rows within ``radius`` field radii, rounded for output."""
        distances, directions, rotations = self._rng.random((3, row_count - 1))
        max_offset = self.request.instrument.radius * radius
        ra, dec = deproject_gnomonic(
            max_offset * distances * np.exp(2j * np.pi * directions), *center[:2]
        )
        angle = np.full(row_count - 1, center[2])
        if self.constraints.position_angle is None:
            angle = ((angle + np.degrees(radius) * (2 * rotations - 1) + 180) % 360 - 180).round(2)
        return np.vstack([center, np.column_stack([ra.round(5), dec.round(5), angle])])

    def _optimize_coordinates(
        self, visit: Visit, prices: FloatArray, radii: tuple[float, ...]
    ) -> Visit:
        """Run a random search with decreasing ``radii``. With none, only evaluate the gain."""
        nearby = self._find_nearby_galaxies(visit, sum(radii))
        galaxies, gains = self._sort_by_value(nearby, visit, prices)
        vectors = self.request.targets.vectors[galaxies]
        for radius in radii or (0,):
            min_cosine = np.cos(np.radians(self.request.instrument.radius * (1 + radius)))
            cosines = (vectors * to_unit_vectors(*visit.coordinates[:2])).sum(1)
            in_range = np.flatnonzero(cosines >= min_cosine)
            batch_size = _BATCH_PROJECTIONS // max(len(in_range), 1)
            batch_size = np.clip(batch_size, _MIN_BATCH_CANDIDATES, _MAX_BATCH_CANDIDATES)
            rows = self._sample_coordinates(visit.coordinates, radius, batch_size if radius else 1)
            row_indices, assigned = self._assign_galaxies(visit, rows, galaxies[in_range])
            row_gains = np.bincount(row_indices, gains[in_range[assigned]], len(rows))
            coordinates = tuple(rows[row_gains.argmax()].tolist())
            visit = replace(visit, coordinates=coordinates, gain=float(row_gains.max()))
        return visit

    def _assign_galaxies(
        self, visit: Visit, coordinates: FloatArray, galaxies: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Run first fit at each row. Return indices into ``coordinates`` and into ``galaxies``."""
        instrument = self.request.instrument
        self.work += _BATCH_OVERHEAD + len(coordinates) * len(galaxies)
        pairs = self.request.find_pairs(np.insert(coordinates, 3, self.year, axis=1), galaxies)
        requested = np.minimum(self.required_exposures[pairs.target], visit.exposure_count)
        requested[~self._find_usable_pairs(pairs)] = 0
        is_assigned = assign_first_fit(
            *pairs[:5],
            requested,
            visit.exposure_count,
            self.request.max_science_fibers,
            instrument.neighbors,
            instrument.clearance,
        )
        galaxy_index = np.empty(len(self.required_exposures), np.int64)
        galaxy_index[galaxies] = np.arange(len(galaxies))
        return pairs.pointing[is_assigned], galaxy_index[pairs.target[is_assigned]]
