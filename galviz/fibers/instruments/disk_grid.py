"""A spatial index of disks in the focal plane. Lengths are in mm."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from galviz.core.kernels import compile_subroutine
from galviz.fibers.instruments.arrays import ComplexArray, FloatArray, IntArray

MAX_TOLERANCE_MM = 1.0
_CELL_SIZE_MM = 2.0


class DiskGrid(NamedTuple):
    """A uniform grid that lists the disks overlapping each cell, in compressed sparse row form."""

    centers: ComplexArray
    radii: FloatArray
    cell_starts: NDArray[np.int32]
    disk_indices: NDArray[np.int32]
    half_width: int  # cells


def build_disk_grid(centers: ComplexArray, radii: FloatArray) -> DiskGrid:
    """Index the disks of positive radius, for queries with up to ``MAX_TOLERANCE_MM``."""
    centers, radii = np.array(centers, complex), np.array(radii, float)
    overlap_radii = np.where(radii > 0, radii + MAX_TOLERANCE_MM + _CELL_SIZE_MM / np.sqrt(2), -1)
    max_step = int(overlap_radii.max(initial=0) / _CELL_SIZE_MM) + 1
    half_width = int(abs(centers).max(initial=0) / _CELL_SIZE_MM) + max_step + 2
    steps = np.arange(-max_step, max_step + 1)
    stencil = np.add.outer(steps, 1j * steps).ravel()
    cells = np.round(centers / _CELL_SIZE_MM)[:, None] + stencil  # (disk, stencil)
    overlaps = abs(cells * _CELL_SIZE_MM - centers[:, None]) <= overlap_radii[:, None]
    cells = cells[overlaps] + half_width * (1 + 1j)
    cell_indices = (cells.real * 2 * half_width + cells.imag).astype(np.int64)
    disk_indices = np.nonzero(overlaps)[0][np.argsort(cell_indices, kind="stable")]
    cell_starts = np.append(0, np.bincount(cell_indices, minlength=4 * half_width**2).cumsum())
    return DiskGrid(
        centers, radii, cell_starts.astype(np.int32), disk_indices.astype(np.int32), half_width
    )


@compile_subroutine
def find_containing_disks(
    grid: DiskGrid, points: ComplexArray, tolerance: float
) -> tuple[IntArray, IntArray]:
    """Return the point and disk indices of each containment, sorted by point.

    ``tolerance`` is added to each radius, and may be negative.
    """
    centers, radii, cell_starts, disk_indices, half_width = grid
    cells, candidate_count = np.full(len(points), -1), 0
    for index in range(len(points)):
        x = points[index].real / _CELL_SIZE_MM + half_width + 0.5
        y = points[index].imag / _CELL_SIZE_MM + half_width + 0.5
        if 0 <= x < 2 * half_width and 0 <= y < 2 * half_width:
            cells[index] = cell = int(x) * 2 * half_width + int(y)
            candidate_count += cell_starts[cell + 1] - cell_starts[cell]
    matched_points = np.empty(candidate_count, np.int64)
    matched_disks, count = np.empty(candidate_count, np.int64), 0
    for index in range(len(points)):
        if cells[index] >= 0:
            for entry in range(cell_starts[cells[index]], cell_starts[cells[index] + 1]):
                disk = disk_indices[entry]
                offset, radius = points[index] - centers[disk], max(radii[disk] + tolerance, 0.0)
                # Always writing, and counting only a match, avoids an unpredictable branch.
                matched_points[count], matched_disks[count] = index, disk
                count += offset.real**2 + offset.imag**2 < radius**2
    return matched_points[:count], matched_disks[:count]
