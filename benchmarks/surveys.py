"""A survey of a million galaxies on one and on two workers, with default settings."""

import filecmp
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import galviz
from benchmarks.programs import BLACK_DOT_FLAGS
from benchmarks.timing import TEMPORARY_DIRECTORY, Rows, run_command, score_result
from galviz.fibers.instruments.sky import deproject_gnomonic

GALAXIES_PER_SQUARE_DEGREE = 38_600 / 1.4**2  # as in the synthetic field


def write_survey(directory: Path, galaxies: int, columns: int, rows: int) -> None:
    """Write galaxies, and staggered pointings with about the required total fiber time."""
    spacing = np.sqrt(galaxies / GALAXIES_PER_SQUARE_DEGREE / (columns * rows))
    width, height = columns * spacing, rows * spacing
    galviz.synthetic_targets(galaxies, 102, width, height).save(directory / "survey.csv")
    column, row = np.indices((columns, rows)).reshape(2, -1)
    offsets = spacing * (column + 0.25 + row % 2 / 2 + 1j * (row + 0.5)) - (width + 1j * height) / 2
    ra, dec = deproject_gnomonic(offsets, 150, 2)
    pd.DataFrame({"ra": ra, "dec": dec, "pa": 0}).to_csv(directory / "pointings.csv", index=False)


def assign_survey(directory: Path, workers: int) -> dict[str, Any]:
    """Return the command's JSON, its ``wall`` seconds, and the peak ``gb`` of all its processes."""
    arguments = (
        "fibers", "assign", directory / "survey.csv", "--pointings", directory / "pointings.csv",
        "--exposures", 8, "--workers", workers, "--out", directory / f"{workers}.csv", "--json",
    )  # fmt: skip
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "galviz", *map(str, arguments)], stdout=subprocess.PIPE
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            processes = (process, *process.children(recursive=True))
            peak = max(peak, sum(member.memory_info().rss for member in processes))
        time.sleep(0.5)  # listing the processes takes CPU time from the workers
    return json.load(process.stdout) | {"wall": time.perf_counter() - start, "gb": peak / 1e9}


def format_survey_rows(directory: Path, results: dict[int, dict[str, Any]]) -> Rows:
    """Check the schedules in ``directory``, and format the ``results`` by worker count."""
    checked = score_result(
        "check_program", directory / "survey.csv", directory / "2.csv", *BLACK_DOT_FLAGS
    )
    assert filecmp.cmp(directory / "1.csv", directory / "2.csv", shallow=False)
    assert checked["completed"] == results[2]["completed"] and not checked["wasted_exposures"]
    for workers, result in results.items():
        yield {
            "Workers": str(workers),
            "Score": f"{result['reachable_score']:.4f}",
            "Bound": f"{result['bound']:.4f}",
            "Wall time (s)": f"{result['wall']:.0f}",
            "Speedup": f"{results[1]['wall'] / result['wall']:.2f}",
            "Memory (GB)": f"{result['gb']:.1f}",
        }


def measure_section() -> Rows:
    write_survey(TEMPORARY_DIRECTORY, 1_000_000, 20, 10)
    run_command("fibers", "assign")  # compiles the kernels, which would inflate the speedup
    results = {workers: assign_survey(TEMPORARY_DIRECTORY, workers) for workers in (1, 2)}
    yield from format_survey_rows(TEMPORARY_DIRECTORY, results)
