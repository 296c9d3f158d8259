"""The steps of a program job: choose pointings, schedule them, and add visits for a shortfall."""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from galviz.core.errors import InputError
from galviz.core.progress import Stage, State, Steps, Substeps
from galviz.fibers.pointing import fiber_loss
from galviz.fibers.pointing.night_plan import limit_visits_to_window
from galviz.fibers.pointing.set_cover import ProgramConstraints, SetCover, Visit
from galviz.fibers.pointing.warm_start import add_repeat_visits
from galviz.fibers.scheduling.config import SchedulerConfig
from galviz.fibers.scheduling.pipeline import SchedulingJob, compute_forecast
from galviz.fibers.scheduling.request import (
    Request,
    Schedule,
    TargetStatus,
    build_request,
    get_explicit_pointings,
)
from galviz.fibers.scheduling.run import ScheduleRun
from galviz.fibers.scheduling.shortfall import ShortfallCause
from galviz.fibers.targets.catalog import Targets
from galviz.fibers.targets.observing_log import get_logged_pointings
from galviz.fibers.targets.pointings import (
    MAX_POINTINGS,
    MAX_TOTAL_EXPOSURES,
    POINTING_COLUMNS,
    Pointings,
    build_pointing_table,
)

# Limits of the local search at an effort of 1. Work is measured in projections.
_MIN_WORK, _MAX_WORK, _WORK_PER_TARGET = 25e6, 150e6, 1500
_MAX_STALLED_MOVES_PER_VISIT = 150
_MAX_FORECASTS = 6
_MAX_EXTENSIONS = 8
_MAX_CONSECUTIVE_FAILURES = 6  # attempts that find no visit to add
_MIN_TRIM_UTILIZATION = 0.1  # of the fiber time; above it the scheduler beats first fit


def plan_program(
    targets: Targets,
    constraints: ProgramConstraints,
    config: SchedulerConfig,
    workers: int,
    scheduler: str,
) -> Steps:
    """Run a program job. ``config.pointing`` lists the pointings that it must include."""
    start_time = time.perf_counter()
    planned = fiber_loss.add_loss_margin(constraints, config.keep_out_margin)
    job = ProgramJob(targets, planned, SchedulingJob(config, workers, scheduler))
    schedule = yield from job.compute_schedule()
    if schedule.metrics["score"] >= constraints.completion - 1e-12:
        schedule.metrics.pop("shortfall_cause", None)  # only the margin is incomplete
    if planned.backup_completion:
        schedule = fiber_loss.fill_empty_exposures(schedule)
    schedule = _drop_empty_exposures(schedule)
    if constraints.fiber_loss and not job.reporter.stop_requested:
        yield from job.reporter.report(Stage.VERIFYING, 1, "Estimating the effect of lost fibers")
        schedule.metrics |= fiber_loss.compute_loss_metrics(
            schedule.request, constraints.fiber_loss, config.seed
        )
    schedule.metrics |= {
        "completion_asked": constraints.completion,
        "seconds": time.perf_counter() - start_time,
    }
    rows = Pointings().validate_value(
        schedule.request.pointings[POINTING_COLUMNS].to_numpy().tolist()
    )
    run = ScheduleRun.from_schedule(schedule, replace(config, pointing=rows))
    yield State(Stage.FINISHED, 1.0, {}, run)


class ProgramJob:
    """One program job. After ``FinishEarly`` it ends with its best program so far."""

    def __init__(
        self, targets: Targets, constraints: ProgramConstraints, scheduling_job: SchedulingJob
    ) -> None:
        if not targets.has_pointings:
            raise InputError("A table of fiber-target pairs has no pointings to choose.")
        if "observed" in targets.tables and "ra" not in targets.tables["observed"]:
            raise InputError(
                "To plan a program around a log, the log must state its pointings, in the columns "
                "pointing_ra, pointing_dec and pointing_pa."
            )
        self.targets, self.constraints, self.scheduling_job = targets, constraints, scheduling_job
        self.config, self.reporter = scheduling_job.config, scheduling_job.reporter
        self.log_pointings = build_pointing_table(
            get_logged_pointings(targets, self.config.observed_until).to_numpy().tolist()
        )
        self.fixed_pointings = get_explicit_pointings(targets, self.config.pointing).replace(
            {"exposures": {0: constraints.visit_exposures or 1}}
        )
        self.request = build_request(targets, self.config, self.log_pointings)

    def compute_schedule(self) -> Substeps[Schedule]:
        """Choose the pointings, and return their verified schedule."""
        yield from self.reporter.report(Stage.PREPARING, 0.01)
        cover = self._create_cover(self.request.log, self.constraints)
        self._validate_constraints(cover)
        self._add_fixed_visits(cover)
        yield from self._add_visits(cover)
        if "observed" in self.targets.tables:
            cover = yield from self._choose_initial_cover(cover)
        if not cover.visits and self.constraints.exposure_budget:
            raise InputError(
                "No galaxy can be completed within the budget. Increase `exposures`.",
                parameters=["exposures"],
            )
        if not cover.visits:
            raise InputError("No pointing was found at which a working fiber reaches a galaxy.")
        yield from self._run_local_search(cover)
        if cover.reaches_goal():
            yield from self._trim_exposures(cover)
        return (yield from self._schedule_with_extensions(cover))

    def _choose_initial_cover(self, greedy: SetCover) -> Substeps[SetCover]:
        """Return the better of ``greedy`` and a cover that repeats the log's lost exposures."""
        repeated = self._create_cover(self.request.log, self.constraints)
        self._add_fixed_visits(repeated)
        add_repeat_visits(repeated, self.targets.tables["observed"])
        if (
            all(visit.is_fixed for visit in repeated.visits)
            or len(self.log_pointings) + len(repeated.visits) > MAX_POINTINGS
            or self.log_pointings["exposures"].sum() + repeated.exposure_count > MAX_TOTAL_EXPOSURES
        ):
            return greedy
        with suppress(InputError):  # ``repeated`` exceeds the size limits, and ``greedy`` does not
            yield from self._add_visits(repeated)
            if repeated.reaches_goal():
                is_longer = repeated.exposure_count > greedy.exposure_count
                return greedy if greedy.reaches_goal() and is_longer else repeated
            if (
                not greedy.reaches_goal()
                and repeated.compute_objective() > greedy.compute_objective()
            ):
                return repeated
        return greedy

    def _schedule_with_extensions(self, cover: SetCover) -> Substeps[Schedule]:
        """Schedule ``cover``, adding visits while the verified score is below the request."""
        visits, budget = cover.sort_visits(), self.constraints.exposure_budget
        visits += yield from self._add_backup_visits(cover)
        min_score = self.constraints.completion - 1e-12
        for attempt in range(_MAX_EXTENSIONS + 1):
            requested_visits, visits = visits, self._limit_to_window(visits)
            with self.reporter.use_subrange(0.65, 1):
                request = self._build_request(visits)
                schedule = yield from self.scheduling_job.compute_schedule(request)
            if schedule.metrics["score"] >= min_score:
                return schedule
            spent = sum(visit.exposure_count for visit in visits)
            if spent < sum(visit.exposure_count for visit in requested_visits):
                cause = ShortfallCause.OBSERVING_WINDOW
                break
            if 0 < budget <= spent:
                cause = ShortfallCause.EXPOSURE_BUDGET
                break
            remaining = replace(self.constraints, exposure_budget=budget - spent if budget else 0)
            extension = self._create_cover(schedule.rows, remaining)
            yield from self._add_visits(extension, len(visits), spent)
            cause = self._find_shortfall_cause(schedule, extension, len(visits))
            if not extension.visits or attempt == _MAX_EXTENSIONS:
                break
            visits += extension.sort_visits()
        if cover.goal_completions.min() < min_score:
            cause = ShortfallCause.ELEVATION_LIMIT  # no budget or effort would be enough
            if self.request.window:
                cause = ShortfallCause.OBSERVING_WINDOW
        schedule.metrics["shortfall_cause"] = cause.value
        return schedule

    def _add_backup_visits(self, cover: SetCover) -> Substeps[list[Visit]]:
        """Return visits that cover ``backup_completion`` of each class a second time."""
        budget, spent = self.constraints.exposure_budget, cover.exposure_count
        if not self.constraints.backup_completion or 0 < budget <= spent:
            return []
        required = cover.required_exposures
        backup = SetCover(
            self.request,
            (required + cover.missing_exposures).clip(0, required),
            replace(
                self.constraints,
                completion=self.constraints.backup_completion,
                exposure_budget=budget - spent if budget else 0,
            ),
            self.config.observation_year,
            self.config.seed + 1,  # the same seed would repeat the pointings, and their fibers
        )
        yield from self._add_visits(backup, len(cover.visits), spent)
        if backup.visits:
            yield from self._run_local_search(backup)
        return backup.sort_visits()

    def _limit_to_window(self, visits: list[Visit]) -> list[Visit]:
        window = self.request.window
        return limit_visits_to_window(visits, window) if window else visits

    def _find_shortfall_cause(
        self, schedule: Schedule, extension: SetCover, visit_count: int
    ) -> ShortfallCause:
        """Return the cause that applies if ``schedule`` is final, given its best ``extension``."""
        if extension.visits:
            is_blocked = (
                schedule.status[self.request.is_science] == TargetStatus.CALIBRATION
            ).any()
            return (
                ShortfallCause.CALIBRATION_FIBERS if is_blocked else ShortfallCause.ITERATION_LIMIT
            )
        if len(self.log_pointings) + visit_count >= MAX_POINTINGS:
            return ShortfallCause.POINTING_LIMIT
        longest = max(self.constraints.visit_exposures, extension.required_exposures.max())
        if 0 < extension.constraints.exposure_budget < longest:
            return ShortfallCause.EXPOSURE_BUDGET
        return ShortfallCause.NO_USABLE_FIBER

    def _create_cover(self, rows: pd.DataFrame, constraints: ProgramConstraints) -> SetCover:
        """Create an empty cover of the exposures that are still required after ``rows``."""
        required = self.request.count_remaining_exposures(rows)
        return SetCover(
            self.request, required, constraints, self.config.observation_year, self.config.seed
        )

    def _validate_constraints(self, cover: SetCover) -> None:
        """Raise ``InputError`` if no program is needed, or none can fit the limits."""
        completion, budget = self.constraints.completion, self.constraints.exposure_budget
        if cover.reaches_goal() and cover.goal_completions.min() < completion - 1e-12:
            if window := self.request.window:
                raise window.build_error(f"No required galaxy of {self.targets.name} is observable")
            raise InputError(
                f"A completion of {completion:.0%} needs targets that never reach "
                f"{self.request.instrument.site.describe_limit()}, and no other target is needed."
            )
        if cover.reaches_goal():
            raise InputError(f"The log already reaches a completion of {completion:.0%}.")
        if 0 < budget < (fixed_count := self.fixed_pointings["exposures"].sum()):
            raise InputError(
                f"The pointings to keep have {fixed_count:,} exposures, and the budget is only "
                f"{budget:,}. Increase `exposures`.",
                parameters=["exposures"],
            )
        if not budget and (
            cover.min_exposure_count > MAX_TOTAL_EXPOSURES
            or cover.min_pointing_count > MAX_POINTINGS
        ):
            raise self._build_size_error()

    def _build_size_error(self) -> InputError:
        return InputError(
            f"A completion of {self.constraints.completion:.0%} takes over {MAX_POINTINGS:,} "
            f"pointings or {MAX_TOTAL_EXPOSURES:,} exposures. Decrease `completion`, or give a "
            "budget in `exposures`.",
            parameters=["completion", "exposures"],
        )

    def _add_fixed_visits(self, cover: SetCover) -> None:
        """Add the user's pointings. One that names no resolution gets the most common one."""
        target_resolution, names = self.request.resolutions
        default_index = int(np.bincount(target_resolution[self.request.is_science]).argmax())
        for *coordinates, exposure_count, name in self.fixed_pointings.itertuples(index=False):
            resolution = list(names).index(name) if name in names else default_index
            cover.add_visit(Visit(tuple(coordinates), exposure_count, resolution, is_fixed=True))

    def _add_visits(
        self, cover: SetCover, other_visit_count: int = 0, other_exposure_count: int = 0
    ) -> Substeps[None]:
        """Add visits greedily until the goal is reached or the budget is spent.

        The ``other_*`` counts are of planned visits outside ``cover``, for the size limits.
        """
        other_visit_count += len(self.log_pointings)
        other_exposure_count += self.log_pointings["exposures"].sum()
        failure_count = 0
        while not cover.reaches_goal() and failure_count < _MAX_CONSECUTIVE_FAILURES:
            if other_visit_count + len(cover.visits) >= MAX_POINTINGS:
                if self.constraints.exposure_budget:
                    return
                raise self._build_size_error()
            failure_count = 0 if cover.add_best_visit() else failure_count + 1
            if other_exposure_count + cover.exposure_count > MAX_TOTAL_EXPOSURES:
                raise self._build_size_error()
            yield from self._report_cover(Stage.ADDING_POINTINGS, 0.05, cover)

    def _run_local_search(self, cover: SetCover) -> Substeps[None]:
        """Relocate visits. Whenever the goal is reached, remove an exposure and continue."""
        effort, min_exposure_count = self.config.effort, cover.min_exposure_count
        work_limit = effort * np.clip(_WORK_PER_TARGET * len(self.targets), _MIN_WORK, _MAX_WORK)
        best_visits, best_objective = cover.visits.copy(), cover.compute_objective()
        has_reached_goal, stalled_moves = False, 0
        max_total_exposures = cover.constraints.exposure_budget
        while True:
            if cover.reaches_goal():
                best_visits, has_reached_goal, stalled_moves = cover.visits.copy(), True, 0
                max_total_exposures = cover.exposure_count - 1
                is_minimal = max_total_exposures < min_exposure_count
                if is_minimal or not cover.remove_cheapest_exposures():
                    break
                continue
            if not has_reached_goal and cover.compute_objective() > best_objective:
                best_visits, best_objective = cover.visits.copy(), cover.compute_objective()
                stalled_moves = 0
            movable_count = sum(not visit.is_fixed for visit in cover.visits)
            has_stalled = stalled_moves >= _MAX_STALLED_MOVES_PER_VISIT * effort * movable_count
            if has_stalled and cover.lengthen_visit(max_total_exposures):
                max_total_exposures, stalled_moves = 0, 0  # once, until the goal is reached
                continue
            if has_stalled or cover.work >= work_limit:
                break
            progress = 0.05 + 0.55 * cover.work / work_limit
            if (yield from self._report_cover(Stage.MOVING_POINTINGS, progress, cover)):
                break
            cover.relocate_visit()
            stalled_moves += 1
        cover.set_visits(best_visits)

    def _trim_exposures(self, cover: SetCover) -> Substeps[None]:
        """Bisect for the shortest program whose forecast reaches the completion."""
        used_exposures = cover.required_exposures[cover.missing_exposures <= 0].sum()
        fiber_exposures = self.request.max_science_fibers * cover.exposure_count
        if used_exposures < _MIN_TRIM_UTILIZATION * fiber_exposures:
            return
        programs = [cover.sort_visits()]  # by decreasing length
        min_exposure_count = max(cover.min_exposure_count, 0.7 * cover.exposure_count)
        while cover.remove_cheapest_exposures() and cover.exposure_count >= min_exposure_count:
            programs.append(cover.sort_visits())
        low, high = 0, len(programs)  # programs[low] is sufficient, and programs[high] is not
        for _ in range(_MAX_FORECASTS):
            if high - low < 2 or (yield from self.reporter.report(Stage.TRIMMING, 0.6)):
                break
            middle = (low + high) // 2
            request = self._build_request(self._limit_to_window(programs[middle]))
            score = compute_forecast(request, self.config.seed).score
            low, high = (middle, high) if score >= self.constraints.completion else (low, middle)
        cover.set_visits(programs[low])

    def _build_request(self, visits: list[Visit]) -> Request:
        """Build the scheduler's request: the log's pointings, the fixed ones, then ``visits``."""
        names = self.request.resolutions.names
        rows = [
            [*visit.coordinates, visit.exposure_count, names[visit.resolution]]
            for visit in visits
            if not visit.is_fixed
        ]
        tables = [self.log_pointings, self.fixed_pointings, build_pointing_table(rows)]
        return build_request(self.targets, self.config, pd.concat(tables, ignore_index=True))

    def _report_cover(self, stage: Stage, progress: float, cover: SetCover) -> Substeps[bool]:
        completion = cover.compute_completions().min()
        detail = f"{stage}: {cover.exposure_count:,} exposures reach about {completion:.1%}"
        return self.reporter.report(stage, progress, detail)


def _drop_empty_exposures(schedule: Schedule) -> Schedule:
    """Drop each new exposure that observes no galaxy, and each pointing that is left with none."""
    request, rows, pointings = schedule.request, schedule.rows, schedule.request.pointings
    counts = pointings["exposures"].to_numpy()
    # ``pointing``, ``is_used`` and ``new_exposure`` have an entry for each exposure of the program.
    offsets, pointing = counts.cumsum() - counts, np.repeat(np.arange(len(counts)), counts)
    row_exposure = offsets[rows["pointing"]] + rows["exposure"].to_numpy()
    is_used = np.arange(counts.sum()) - offsets[pointing] < pointings["taken"].to_numpy()[pointing]
    is_used[row_exposure[request.is_science[rows["target"]]]] = True
    if is_used.all():
        return schedule
    counts = np.bincount(pointing[is_used], minlength=len(counts))
    new_exposure = is_used.cumsum() - 1 - (counts.cumsum() - counts)[pointing]
    new_pointing = (counts > 0).cumsum() - 1
    rows = rows.assign(pointing=new_pointing[rows["pointing"]], exposure=new_exposure[row_exposure])
    pointings = pointings.assign(exposures=counts)[counts > 0].reset_index(drop=True)
    request = replace(request, pointings=pointings)
    return replace(schedule, request=request, rows=rows[is_used[row_exposure]])
