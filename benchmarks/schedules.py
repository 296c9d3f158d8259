"""Schedule scores against their bounds, verified by the independent checker."""

import os
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import galviz
from benchmarks.timing import DATA_DIRECTORY, TEMPORARY_DIRECTORY, Rows, run_command, score_result

_OUTPUT_PATH = TEMPORARY_DIRECTORY / "schedule.csv"
_POINTING_FLAGS = ("--pointing", 150, 2, 0)
_IDEAL_FLAGS = ("--dot-margin", 0, "--reserved-fibers", 0, "--reach-margin", 0)


def run_fibers_command(*arguments: object) -> dict[str, Any]:
    """Run ``galviz fibers``, and return its JSON with the ``cpu`` seconds that it used."""
    before, metrics, after = os.times(), run_command("fibers", *arguments), os.times()
    user_seconds = after.children_user - before.children_user
    return metrics | {"cpu": user_seconds + after.children_system - before.children_system}


def measure_schedule(
    label: str, targets: Path, *shared_flags: object, flags: tuple[object, ...] = _IDEAL_FLAGS
) -> dict[str, str]:
    """Return one table row. The checker gets ``shared_flags`` too, but not ``flags``."""
    metrics = run_fibers_command("assign", targets, *shared_flags, *flags, "--out", _OUTPUT_PATH)
    checked = score_result("check_schedule", targets, _OUTPUT_PATH, *shared_flags)
    assert checked["completed"] == metrics["completed"]
    return {
        "Input": label,
        "Completed": f"{checked['completed']:,}",
        "Initial score": f"{metrics['start_score']:.4f}",
        "Score": f"{metrics['min_completion']:.4f}",
        "Bound": f"{metrics['bound']:.4f}",
        "CPU time (s)": f"{metrics['cpu']:.1f}",
    }


def measure_public_fields() -> Rows:
    ets = DATA_DIRECTORY / "fibers/ets_test_data.dat", "--pointing", 34, -4.5, 0, "--exposures", 2
    flags = *_IDEAL_FLAGS, "--year", 2020.79  # the epoch of netflow's geometry
    label = "`ets_test_data.dat`, 2 exposures"
    yield measure_schedule(f"{label}, one class", *ets, flags=(*flags, "--class-column", "none"))
    yield measure_schedule(f"{label}, priorities as classes", *ets, flags=flags)
    targets, reach = (
        DATA_DIRECTORY / f"fibers/wang_melchior_{name}.csv" for name in ("targets", "reach")
    )
    for start in ("greedy", "network"):
        label = f"Wang & Melchior's field, {start} start"
        yield measure_schedule(label, targets, "--reach", reach, flags=("--start", start))


def measure_synthetic_fields() -> Rows:
    path = TEMPORARY_DIRECTORY / "field.csv"
    galviz.synthetic_targets(seed=101).save(path)
    for label, flags in (
        ("greedy start", _IDEAL_FLAGS),
        ("network start", (*_IDEAL_FLAGS, "--start", "network")),
        ("default instrument", ()),
    ):
        yield measure_schedule(f"Synthetic field, {label}", path, *_POINTING_FLAGS, flags=flags)
    table, rng = galviz.synthetic_targets(12_000, seed=104).table(), np.random.default_rng(0)
    long_table = table.assign(exposures=rng.integers(20, 201, len(table)))
    for label, rows, exposures in (
        ("2,000 galaxies at one position", table[:2000].assign(ra=150.1, dec=2.1), 42),
        ("12,000 galaxies of 20 to 200 exposures, in 200", long_table, 200),
    ):
        rows.to_csv(path, index=False)
        yield measure_schedule(label, path, *_POINTING_FLAGS, "--exposures", exposures)


def measure_forecasts() -> Rows:
    targets = galviz.synthetic_targets(seed=103)
    galviz.FiberScheduler(targets).forecast()  # warm up the imports
    for pointing in ((150, 2, 0), (150.1, 1.95, 20), (149.95, 2.05, 45)):
        scheduler, start_time = (
            galviz.FiberScheduler(targets, pointing=pointing),
            time.process_time(),
        )
        forecast = scheduler.forecast()
        seconds = time.process_time() - start_time
        yield {
            "Pointing (RA, Dec, PA)": ", ".join(map(str, pointing)),
            "Forecast score": f"{forecast.reachable_score:.4f}",
            "Final score": f"{scheduler.fit().metrics['reachable_score']:.4f}",
            "CPU time of the forecast (s)": f"{seconds:.2f}",
        }


def measure_compilation() -> Rows:
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(TEMPORARY_DIRECTORY / "schedule-kernels")):
        first, second = (run_fibers_command("assign")["cpu"] for _ in range(2))
    for label, seconds in (("First after installation", first), ("Second", second)):
        yield {"`galviz fibers assign`": label, "CPU time (s)": f"{seconds:.1f}"}


def measure_section() -> Rows:
    run_fibers_command("assign")  # compiles the kernels
    for section in (measure_public_fields, measure_synthetic_fields, measure_forecasts):
        yield from section()
    yield from measure_compilation()
