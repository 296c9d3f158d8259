"""The command ``mock`` on simulations of up to 22.9 million halos, beside SAGE.

GALVIZ_SAGE names a directory in which SAGE has been built. GALVIZ_TILES may name a directory that
keeps the inputs, 8 GB in all, between runs.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

from benchmarks.tiled_trees import BOX_SIZE, SAMPLE_PATH, write_tiles
from benchmarks.timing import TEMPORARY_DIRECTORY, Rows

_POLL_SECONDS = 0.5
_OUTPUT_DIRECTORY = TEMPORARY_DIRECTORY / "output"


class Measurement(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_gigabytes: float
    output_gigabytes: float
    stdout: str


def measure_section() -> Rows:
    if not (sage_directory := os.environ.get("GALVIZ_SAGE")):
        return
    agreement = list(compare_partitions(3, 25_000))  # also compiles the kernels
    results = {side: run_mock(side) for side in (6, 8, 13)}
    halo_counts = {side: json.loads(result.stdout)["halos"] for side, result in results.items()}
    sage = run_sage(Path(sage_directory), 13)
    for side, result in results.items():
        yield format_row("galviz", halo_counts[side], result)
    yield format_row("SAGE", halo_counts[13], sage)
    ratios = {
        "Speed of galviz over that of SAGE": sage.wall_seconds / results[13].wall_seconds,
        "Peak memory, largest over middle input": (
            results[13].peak_gigabytes / results[8].peak_gigabytes
        ),
        f"Wall time for {halo_counts[13] / halo_counts[6]:.1f} times the halos": (
            results[13].wall_seconds / results[6].wall_seconds
        ),
    }
    for label, ratio in ratios.items():
        yield {"Comparison": label, "Ratio": f"{ratio:.2f}"}
    yield from agreement


def format_row(program: str, halo_count: int, result: Measurement) -> dict[str, str]:
    return {
        "Program": program,
        "Halos (millions)": f"{halo_count / 1e6:.2f}",
        "Wall time (s)": f"{result.wall_seconds:.1f}",
        "CPU time (s)": f"{result.cpu_seconds:.0f}",
        "Peak memory (GB)": f"{result.peak_gigabytes:.2f}",
        "Output (GB)": f"{result.output_gigabytes:.2f}",
    }


def compare_partitions(side: int, partition_size: int) -> Rows:
    """Compare a mock in many partitions with the same mock in one, which runs in memory."""
    columns, catalogs = ["uid", "log_stellar_mass", "stellar_mass"], []
    for size in (partition_size, 10**8):
        run_mock(side, "--partition-size", size)
        catalog = pd.read_parquet(_OUTPUT_DIRECTORY / "catalog.parquet", columns=columns)
        catalog["stellar_mass"] = np.log10(catalog["stellar_mass"].clip(lower=1))
        catalogs.append(catalog.set_index("uid"))
    differences = abs(catalogs[0] - catalogs[1])
    for label, column in (("Predicted", "log_stellar_mass"), ("Sampled", "stellar_mass")):
        yield {
            "Stellar mass": label,
            "Halos": f"{len(differences):,}",
            "Identical (%)": f"{100 * (differences[column] == 0).mean():.2f}",
            "Within 10⁻³ dex (%)": f"{100 * (differences[column] <= 1e-3).mean():.3f}",
            "Largest difference (dex)": f"{differences[column].max():.2g}",
        }


def prepare_input(side: int) -> Path:
    """Return the directory of the trees, after reading them once, to fill the page cache."""
    directory = Path(os.environ.get("GALVIZ_TILES", TEMPORARY_DIRECTORY), f"side{side}").resolve()
    if not (directory / "forests.list").exists():
        write_tiles(directory, side)
    for path in directory.iterdir():
        path.read_bytes()
    return directory


def run_mock(side: int, *flags: object) -> Measurement:
    output_path = _OUTPUT_DIRECTORY / "catalog.parquet"
    return measure_command(
        sys.executable, "-m", "galviz", "trees", "mock", "tng50", prepare_input(side), "--json",
        "--out", output_path, *flags,
    )  # fmt: skip


def run_sage(sage_directory: Path, side: int) -> Measurement:
    """Run SAGE's example model in one process, with binary output of all snapshots."""
    rows = [line.split() for line in SAMPLE_PATH.read_text().splitlines() if line[0] != "#"][1:]
    snapshots, scale_factors = np.transpose(sorted({(int(r[31]), float(r[0])) for r in rows}))
    snapshot_path = TEMPORARY_DIRECTORY / "scale_factors.txt"
    # Snapshots before the first halo need only increase.
    all_snapshots = np.arange(snapshots[-1] + 1)
    np.savetxt(snapshot_path, np.interp(all_snapshots, [-1, *snapshots], [0, *scale_factors]), "%f")
    settings = {
        "OutputDir": f"{_OUTPUT_DIRECTORY}/", "OutputFormat": "sage_binary",
        "SimulationDir": prepare_input(side), "TreeName": "tree_0_0_0.dat",
        "TreeType": "consistent_trees_ascii", "NumSimulationTreeFiles": side**3,
        "LastFile": side**3 - 1, "FileWithSnapList": snapshot_path,
        "LastSnapShotNr": int(snapshots[-1]), "Omega": 0.285, "OmegaLambda": 0.715,
        "Hubble_h": 0.695, "PartMass": 3.0, "BoxSize": BOX_SIZE * side,
    }  # fmt: skip
    text = (sage_directory / "input/millennium.par").read_text()
    for key, value in settings.items():
        text = re.sub(rf"(?m)^{key}\s.*", f"{key} {value}", text)
    (parameter_path := TEMPORARY_DIRECTORY / "sage.par").write_text(text)
    return measure_command(sage_directory / "sage", parameter_path)


def measure_command(*arguments: object) -> Measurement:
    """Run a command, and sample the resident memory and the CPU time of all its processes."""
    shutil.rmtree(_OUTPUT_DIRECTORY, ignore_errors=True)
    _OUTPUT_DIRECTORY.mkdir()
    os.sync()  # so that no earlier output is being written
    start, peak_bytes, cpu_seconds = time.perf_counter(), 0, {}
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        root = psutil.Popen(list(map(str, arguments)), stdout=stdout, stderr=stderr)
        while root.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                processes = [root, *root.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in processes))
                cpu_seconds |= {each.pid: sum(each.cpu_times()[:2]) for each in processes}
                root.wait(_POLL_SECONDS)
        wall_seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        if root.returncode:
            sys.stderr.write(stderr.read())
            raise subprocess.CalledProcessError(root.returncode, root.args)
        output_bytes = sum(path.stat().st_size for path in _OUTPUT_DIRECTORY.rglob("*"))
        return Measurement(
            wall_seconds, sum(cpu_seconds.values()), peak_bytes / 1e9, output_bytes / 1e9,
            stdout.read(),
        )  # fmt: skip
