"""The kernel cache across processes, and the conversion of arrays to pointers."""

import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from galviz.core import kernels

CALLEE_SOURCE = """
from numba.extending import register_jitable
from package.constants import FACTOR

@register_jitable
def scale(x):
    return x * FACTOR + {offset}
"""
CALLER_SOURCE = """
from package import callee
from package.kernels import compile_kernel

@compile_kernel
def call_scale(x):
    return callee.scale(x)
"""


@pytest.fixture
def run_kernel(tmp_path):
    """Return a function that gives call_scale(1) and its cache hit count, from a new process."""
    package = tmp_path / "package"
    package.mkdir()
    shutil.copy(kernels.__file__, package)
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER_SOURCE)

    def run_process(factor, offset, **environment):
        (package / "constants.py").write_text(f"FACTOR = {factor}")
        (package / "callee.py").write_text(CALLEE_SOURCE.format(offset=offset))
        code = "from package.caller import call_scale as f; print(f(1), len(f.stats.cache_hits))"
        output = subprocess.check_output(
            [sys.executable, "-B", "-c", code],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": ""} | environment,
        )
        return tuple(map(int, output.split()))

    return run_process


def test_cache_is_invalidated_only_by_a_change_in_an_imported_file(run_kernel):
    assert run_kernel(factor=2, offset=10, PYTHONHASHSEED="1") == (12, 0)
    assert run_kernel(factor=2, offset=10, PYTHONHASHSEED="2") == (12, 1)
    assert run_kernel(factor=2, offset=20) == (22, 0)
    assert run_kernel(factor=3, offset=20) == (23, 0)


def test_cache_works_when_installation_and_home_are_read_only(run_kernel, tmp_path):
    regular_file = tmp_path / "package/__pycache__"
    regular_file.touch()  # not even root can create a directory under it
    environment = {"HOME": regular_file, "XDG_CACHE_HOME": regular_file, "TMPDIR": tmp_path}
    assert run_kernel(2, 10, **environment) == (12, 0)
    assert run_kernel(2, 10, **environment) == (12, 1)


class Grid(NamedTuple):
    values: np.ndarray
    width: int


class MaskedGrid(NamedTuple):
    grid: Grid
    mask: np.ndarray


@numba.njit
def negate_second_row(masked_grid):
    grid, mask = kernels.to_pointers(masked_grid)
    for column in range(grid.width):
        if mask[column]:
            grid.values[grid.width + column] *= -1
            mask[column] = False


def test_pointers_index_the_original_arrays_in_c_order():
    values, mask = np.arange(6).reshape(2, 3), np.array([True, False, True])
    negate_second_row(MaskedGrid(Grid(values, 3), mask))
    assert values.tolist() == [[0, 1, 2], [-3, 4, -5]]
    assert not mask.any()


def test_pointers_reject_a_strided_array():
    with pytest.raises(numba.TypingError, match="C-contiguous"):
        negate_second_row(MaskedGrid(Grid(np.arange(12)[::2], 3), np.ones(3, bool)))
