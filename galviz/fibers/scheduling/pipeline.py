"""The steps of a scheduling job: split by resolution, bound, search, place and verify."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from galviz.core.errors import InputError
from galviz.core.progress import ProgressReporter, Stage, State, Steps, Substeps
from galviz.execution.partitions import PartitionExecutor
from galviz.fibers.instruments.arrays import BoolArray, IntArray
from galviz.fibers.scheduling.candidates import CandidatePairs
from galviz.fibers.scheduling.config import SchedulerConfig
from galviz.fibers.scheduling.request import (
    ROW_COLUMNS,
    Forecast,
    Request,
    Schedule,
    TargetStatus,
    build_request,
)
from galviz.fibers.scheduling.run import ScheduleRun
from galviz.fibers.scheduling.solver.annealing import AssignmentSearch, compile_search
from galviz.fibers.scheduling.solver.bound import PriceOptimizer, Relaxation, RelaxedSolution
from galviz.fibers.scheduling.solver.patches import (
    PatchSolution,
    PatchTask,
    SkyPatches,
    solve_patch,
)
from galviz.fibers.scheduling.solver.problem import AssignmentProblem
from galviz.fibers.scheduling.solver.splitting import optimize_block_lengths
from galviz.fibers.scheduling.validation import verify_log, verify_planned_rows
from galviz.fibers.targets.catalog import Targets

_MAX_FORECAST_SPLITS = 12
_STEPS_PER_REPORT = 5
_LOOSE_BOUND_RATIO = 0.97  # the bound is tightened if the score is below this fraction of it
_MAX_INTEGER_PROGRAMS = 1000  # at an effort of 1


class _SearchResult(NamedTuple):
    search: AssignmentSearch
    score_history: list[float]
    allocation_score: float  # before placement


def run_scheduling_job(
    targets: Targets, config: SchedulerConfig, workers: int, scheduler: str
) -> Steps:
    """Run a scheduling job. Its last state holds the ``ScheduleRun``."""
    start_time = time.perf_counter()
    request = build_request(targets, config)
    schedule = yield from SchedulingJob(config, workers, scheduler).compute_schedule(request)
    schedule.metrics["seconds"] = time.perf_counter() - start_time
    yield State(Stage.FINISHED, 1.0, {}, ScheduleRun.from_schedule(schedule, config))


def compute_forecast(request: Request, seed: int, allow_empty_pointings: bool = False) -> Forecast:
    """Estimate the scores fast enough for interactive use, with no bound or verification."""
    candidates = CandidatePairs(request, allow_empty_pointings)
    *_, problem = islice(_split_by_resolution(candidates, seed), _MAX_FORECAST_SPLITS)
    search = AssignmentSearch(_require_feasible_galaxies(problem, candidates), seed, effort=1)
    search.allocate_quickly()
    search.place_quickly()
    status = _compute_status(candidates, search)
    return Forecast(**_compute_scores(candidates, status), status=status)


class SchedulingJob:
    """One scheduling job. After ``FinishEarly`` it ends with its best schedule so far."""

    def __init__(self, config: SchedulerConfig, workers: int, scheduler: str) -> None:
        self.config, self.workers, self.scheduler = config, workers, scheduler
        self.reporter = ProgressReporter()

    def compute_schedule(self, request: Request) -> Substeps[Schedule]:
        """Solve ``request``, verify the rows, and compute the metrics."""
        yield from self.reporter.report(Stage.PREPARING, 0.01)
        log, candidates = verify_log(request), CandidatePairs(request)
        with self.reporter.use_subrange(0.01, 0.49 if request.broken_fibers else 0.98):
            search, history, metrics = yield from self._solve_candidates(candidates)
        status, new_rows = _compute_status(candidates, search), _build_rows(candidates, search)
        del search  # lowers the peak memory of a large survey
        if request.broken_fibers and not self.reporter.stop_requested:
            reference = CandidatePairs(replace(request, broken_fibers=[]))
            with self.reporter.use_subrange(0.49, 0.98):
                search, _, _ = yield from self._solve_candidates(reference, is_reference=True)
            if not self.reporter.stop_requested:
                reference_count = (
                    _compute_status(reference, search) == TargetStatus.COMPLETED
                ).sum()
                lost_count = reference_count - (status == TargetStatus.COMPLETED).sum()
                metrics["lost_to_broken_fibers"] = int(lost_count)
            del search
        yield from self.reporter.report(Stage.VERIFYING, 0.99)
        del candidates.pairs
        rows = verify_planned_rows(new_rows, request).assign(observed=False)
        if len(log):
            rows = pd.concat([log.assign(observed=True), rows])
            rows = rows.sort_values(ROW_COLUMNS[:3], ignore_index=True)
        # The scores come from the verified rows, independently of the search's own counts.
        status[status == TargetStatus.COMPLETED] = TargetStatus.OUTRANKED
        status[request.is_science & (request.count_remaining_exposures(rows) == 0)] = (
            TargetStatus.COMPLETED
        )
        statistics = _compute_statistics(candidates, rows, status)
        metrics = _compute_scores(candidates, status) | statistics | metrics
        return Schedule(request, rows, status, candidates.fibers_in_range, history, metrics)

    def _solve_candidates(
        self, candidates: CandidatePairs, is_reference: bool = False
    ) -> Substeps[tuple[AssignmentSearch, list[float], dict[str, object]]]:
        """Return the finished search, its score history and its metrics.

        A reference search has no broken fibers, and does not update the live plots.
        """
        splits = enumerate(_split_by_resolution(candidates, self.config.seed))
        for trial, problem in splits:  # noqa: B007
            stage = Stage.SPLITTING if trial else Stage.PREPARING
            if (yield from self.reporter.report(stage, 0.02)):
                break
        problem = _require_feasible_galaxies(problem, candidates)
        compile_search(problem)
        bound, split_excludes_class = None, False
        if len(np.unique(candidates.block_pointing)) < len(candidates.block_pointing):
            # To hold for every split, the bound lets each fiber divide its time among resolutions.
            patches = SkyPatches(
                candidates.build_problem(
                    candidates.pairs.pointing, candidates.remaining_exposures
                ).drop_infeasible_galaxies()
            )
            class_count = np.count_nonzero(patches.problem.max_completion)
            split_excludes_class = bool(class_count > np.count_nonzero(problem.max_completion))
            with PartitionExecutor(len(patches), self.workers, self.scheduler) as executor:
                optimizer = yield from self._optimize_prices(patches, executor)
            bound = optimizer.compute_bound()
        patches = SkyPatches(problem)
        with PartitionExecutor(len(patches), self.workers, self.scheduler) as executor:
            optimizer = yield from self._optimize_prices(patches, executor)
            search, history, allocation_score = yield from (
                self._solve_partitioned(patches, optimizer, executor)
                if len(patches) > 1
                else self._solve_unpartitioned(candidates, problem, optimizer.bound, is_reference)
            )
        search.balance_exposures()
        if bound is None and len(patches) == 1 and not is_reference:
            yield from self._tighten_bound(optimizer, search.score)
        metrics: dict[str, object] = {
            "bound": min(optimizer.bound if bound is None else bound, 1.0),
            # The search's scores omit a class that the split excludes, whose completion is 0.
            "start_score": 0.0 if split_excludes_class else history[0],
            "tuned_score": 0.0 if split_excludes_class else allocation_score,
        }
        return search, [*history, search.score], metrics

    def _optimize_prices(
        self, patches: SkyPatches, executor: PartitionExecutor
    ) -> Substeps[PriceOptimizer]:
        """Send the patches to ``executor``, and solve the LP relaxation on them."""
        for problem in patches.iterate_problems():
            executor.add_partition(Relaxation(problem))
        optimizer = PriceOptimizer(patches.problem, np.flatnonzero(patches.problem.max_completion))
        while True:
            solutions: dict[int, RelaxedSolution] = {}
            tasks = dict.fromkeys(range(len(patches)), (optimizer.prices,))
            for results in executor.map_partitions(Relaxation.solve, tasks):
                solutions |= results
                yield from self.reporter.report(Stage.BOUNDING, 0.05)
            optimizer.update_prices([solutions[index] for index in tasks])
            if optimizer.is_finished or self.reporter.stop_requested:
                break
        return optimizer

    def _tighten_bound(self, optimizer: PriceOptimizer, score: float) -> Substeps[None]:
        """Lower ``optimizer.bound`` with integer programs, if it is far above ``score``."""
        if self.reporter.stop_requested or not 0 < score < _LOOSE_BOUND_RATIO * optimizer.bound:
            return
        program_count = int(self.config.effort * _MAX_INTEGER_PROGRAMS)
        for _ in islice(optimizer.iterate_integer_bounds(), program_count):
            if (yield from self.reporter.report(Stage.BOUNDING, 1)):
                break

    def _solve_unpartitioned(
        self,
        candidates: CandidatePairs,
        problem: AssignmentProblem,
        bound: float,
        is_reference: bool,
    ) -> Substeps[_SearchResult]:
        """Search ``problem`` in this process, and report its scores as they change."""
        request, reporter = candidates.request, self.reporter
        search = AssignmentSearch(problem, self.config.seed, self.config.effort)
        search.initialize_assignment(self.config.start)
        history = [search.score]

        def run_phase(stage: Stage, steps: Iterable[float]) -> Substeps[None]:
            search.stop_requested = reporter.stop_requested
            for progress in steps:
                history.append(search.score)
                if len(history) % _STEPS_PER_REPORT != 2:  # so the first step is reported
                    continue
                if not is_reference:
                    is_completed = _find_completed_targets(candidates, search)
                    reporter.live = {
                        "history": np.array(history),
                        "completion": request.compute_completion(is_completed, request.is_science),
                        "names": request.targets.classes,
                    }
                detail = f"{stage}, with no broken fibers" if is_reference else ""
                search.stop_requested = yield from reporter.report(stage, progress, detail)

        with reporter.use_subrange(0.1, 0.7):
            yield from run_phase(Stage.SEARCHING, search.optimize_allocation(bound))
        allocation_score = search.score
        with reporter.use_subrange(0.7, 1):
            yield from run_phase(Stage.PLACING, search.optimize_placement())
        return _SearchResult(search, history, allocation_score)

    def _solve_partitioned(
        self, patches: SkyPatches, optimizer: PriceOptimizer, executor: PartitionExecutor
    ) -> Substeps[_SearchResult]:
        """Search each patch on ``executor``, and merge the solutions."""
        problem, config, reporter = patches.problem, self.config, self.reporter
        bound, patch_count = optimizer.relaxed_score, len(patches)
        totals = patches.divide_total_weight(optimizer.patch_weights, bound)
        solved: dict[int, PatchSolution] = {}
        while len(solved) < patch_count:
            # After a stop request, the unsolved patches are submitted again with no local search.
            was_stopped = reporter.stop_requested
            effort = 0 if was_stopped else config.effort
            tasks = {
                index: (
                    PatchTask(
                        total, bound, config.seed + index, effort, config.start, 1 / patch_count
                    ),
                )
                for index, total in enumerate(totals)
                if index not in solved
            }
            for results in executor.map_partitions(solve_patch, tasks):
                solved |= results
                detail = f"Local search: {len(solved)} of {patch_count} patches of sky"
                progress = 0.1 + 0.9 * len(solved) / patch_count
                yield from reporter.report(Stage.SEARCHING, progress, detail)
                if reporter.stop_requested and not was_stopped:
                    break
        executor.close()
        solutions, detail = [solved[index] for index in range(patch_count)], "Merging patches"
        with ThreadPoolExecutor(1) as background:  # merging leaves the other cores idle
            pending_bound = background.submit(optimizer.compute_bound)
            search = AssignmentSearch(problem, config.seed, config.effort)
            for _ in patches.merge_solutions(solutions, search):
                search.stop_requested = yield from reporter.report(Stage.PLACING, 1, detail)
            pending_bound.result()
        weights = problem.observed_weight + sum(patch.completed_weights for patch in solutions)
        history = (weights / problem.total_weight)[:, search.is_scored].min(1).tolist()
        return _SearchResult(search, history, history[1])


def _split_by_resolution(candidates: CandidatePairs, seed: int) -> Iterator[AssignmentProblem]:
    """Yield the problem with successively better splits of the exposures among resolutions."""
    pointing, exposures = candidates.block_pointing, candidates.remaining_exposures
    problem = candidates.build_problem(candidates.pair_block, exposures[pointing])
    return optimize_block_lengths(problem, pointing, candidates.block_resolution, exposures, seed)


def _require_feasible_galaxies(
    problem: AssignmentProblem, candidates: CandidatePairs
) -> AssignmentProblem:
    """Drop the galaxies that cannot be completed, and raise ``InputError`` if none remains."""
    if len((problem := problem.drop_infeasible_galaxies()).pair_id):
        return problem
    if (candidates.status == TargetStatus.RESOLUTION_SPLIT).any():
        raise InputError(
            "The splits of the exposures between resolutions that were tried complete no galaxy. "
            "Increase `exposures`, or set `resolution` to plan only one.",
            parameters=["exposures", "resolution"],
        )
    if (candidates.status == TargetStatus.OTHER_RESOLUTION).any():
        raise InputError(
            "No unfinished galaxy in reach has enough exposures in pointings of its own "
            "resolution. Change the resolution of the pointings, or add pointings."
        )
    raise InputError(
        "No unfinished galaxy in reach can get all its exposures out of "
        f"{candidates.remaining_exposures.max()}. "
        "Increase `exposures`, or decrease `observed_until`.",
        parameters=["exposures", "observed_until"],
    )


def _find_completed_targets(candidates: CandidatePairs, search: AssignmentSearch) -> BoolArray:
    """Mask the targets that the log or the search's current assignment completes."""
    is_completed = candidates.required_exposures == 0
    first_pairs = search.graph.galaxy_start[:-1][search.assignment.is_selected]
    is_completed[candidates.pairs.target[search.problem.pair_id[first_pairs]]] = True
    return is_completed


def _compute_status(candidates: CandidatePairs, search: AssignmentSearch) -> IntArray:
    """Return each target's status after the search."""
    status, pair_target = candidates.status.copy(), candidates.pairs.target[search.problem.pair_id]
    status[pair_target] = TargetStatus.OUTRANKED
    status[pair_target[search.find_blocked_pairs()]] = TargetStatus.COLLISION
    status[_find_completed_targets(candidates, search)] = TargetStatus.COMPLETED
    return status


def _build_rows(candidates: CandidatePairs, search: AssignmentSearch) -> pd.DataFrame:
    """Return the rows that follow the log, sorted by pointing, exposure and fiber."""
    request, pairs = candidates.request, candidates.pairs
    block_length, block_pointing = search.problem.block_length, candidates.block_pointing
    block_end = pd.Series(block_length).groupby(block_pointing).cumsum().to_numpy()
    block_start = request.pointings["taken"].to_numpy()[block_pointing] + block_end - block_length
    pair_ids, exposures = search.list_placed_exposures()
    columns = {
        "pointing": pairs.pointing[pair_ids],
        "fiber": pairs.fiber[pair_ids],
        "target": pairs.target[pair_ids],
        "exposure": block_start[candidates.pair_block[pair_ids]] + exposures,
    }
    rows = pd.concat([pd.DataFrame(columns, copy=False), candidates.calibration_rows])
    rows = rows.astype(np.int32).sort_values(ROW_COLUMNS[:3], ignore_index=True)
    year = request.pointings["year"].iloc[0]
    return rows.assign(seconds=request.targets.exposure_seconds, year=year)


def _find_feasible_classes(request: Request, status: IntArray) -> BoolArray:
    """Mask the classes with a galaxy that is completed, or can be under some resolution split."""
    return (
        request.count_per_class(request.is_science & (status >= TargetStatus.RESOLUTION_SPLIT)) > 0
    )


def _compute_scores(candidates: CandidatePairs, status: IntArray) -> dict[str, Any]:
    """Compute the metrics that a schedule and a forecast share."""
    request, is_science = candidates.request, candidates.request.is_science
    is_completed, weight = (
        is_science & (status == TargetStatus.COMPLETED),
        request.targets["weight"],
    )
    completions = request.compute_completion(is_completed, candidates.is_counted)
    if request.goal == "priority":
        reachable_score = weight[is_completed].sum() / weight[candidates.is_counted].sum()
    else:
        reachable_score = completions[_find_feasible_classes(request, status)].min()
    return {
        "score": request.compute_score(is_completed),
        "reachable_score": float(reachable_score),
        "min_completion": float(np.nanmin(completions)),
        "galaxies": int(is_science.sum()),
        "completed": int(is_completed.sum()),
    }


def _compute_statistics(
    candidates: CandidatePairs, rows: pd.DataFrame, status: IntArray
) -> dict[str, object]:
    """Compute the metrics that only a verified schedule has."""
    request, targets = candidates.request, candidates.request.targets
    is_completed = request.is_science & (status == TargetStatus.COMPLETED)
    class_names, is_feasible = np.array(targets.classes), _find_feasible_classes(request, status)
    was_searched = (
        request.count_per_class(request.is_science & (status > TargetStatus.RESOLUTION_SPLIT)) > 0
    )
    new_rows = rows[["target", "exposure"]][~rows["observed"] & is_completed[rows["target"]]]
    spans = new_rows.groupby("target")["exposure"].agg(["min", "max", "size"])
    return {
        "weighted_count": float(targets["weight"][is_completed].sum()),
        "reachable": int(candidates.is_reachable.sum()),
        "unreachable": int((request.is_science & ~candidates.is_reachable).sum()),
        "unobservable": int((request.is_science & (status == TargetStatus.UNOBSERVABLE)).sum()),
        "in_one_run": float((spans["max"] - spans["min"] + 1 == spans["size"]).mean()),
        "classes_that_cannot_finish": class_names[~is_feasible].tolist(),
        "classes_excluded_by_resolution_split": class_names[is_feasible & ~was_searched].tolist(),
        "reserved_fibers": request.reserved_fibers,
        "reach_margin": request.reach_margin,
        "keep_out_radius": request.keep_out_radius if request.broken_fibers else 0.0,
        "notes": list(targets.notes),
    }
