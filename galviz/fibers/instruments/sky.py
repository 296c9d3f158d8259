"""Directions on the sky. Angles are in degrees, and offsets are gnomonic, as east + i north."""

import numpy as np
from numpy.typing import ArrayLike

from galviz.fibers.instruments.arrays import ComplexArray, FloatArray, IntArray

_PRECESSION_RATE = 20.04 / 3600  # degrees per year that the pole moves toward RA 0


def to_unit_vectors(ra: ArrayLike, dec: ArrayLike) -> FloatArray:
    ra, dec = np.broadcast_arrays(np.radians(ra), np.radians(dec))
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], axis=-1)


def to_ra_dec(vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def compute_basis(ra: ArrayLike, dec: ArrayLike) -> FloatArray:
    """Return the east, north and radial unit vectors at sky positions."""
    ra, dec = np.radians(np.array([ra, dec]))
    (cos_ra, cos_dec), (sin_ra, sin_dec) = np.cos([ra, dec]), np.sin([ra, dec])
    east, north = [-sin_ra, cos_ra, 0 * ra], [-sin_dec * cos_ra, -sin_dec * sin_ra, cos_dec]
    return np.moveaxis(
        np.array([east, north, [cos_dec * cos_ra, cos_dec * sin_ra, sin_dec]]), 1, -1
    )


def apply_offsets(ra: FloatArray, dec: FloatArray, offsets: ComplexArray) -> FloatArray:
    """Return the unit vector of each position, moved by its own gnomonic offset."""
    east, north, radial = compute_basis(ra, dec)
    plane = offsets[:, None] / np.degrees(1)
    return (radial + plane.real * east + plane.imag * north) / np.sqrt(1 + abs(plane) ** 2)


def project_gnomonic(vectors: FloatArray, ra: ArrayLike, dec: ArrayLike) -> ComplexArray:
    """Return gnomonic offsets, shape (center, vector). The opposite hemisphere gives NaN."""
    basis = compute_basis(ra, dec)
    # One matrix product and in-place scaling, since the search for pointings spends its time here.
    east, north, radial = (basis.reshape(-1, 3) @ vectors.T).reshape(
        *basis.shape[:-1], len(vectors)
    )
    radial[radial <= 1e-6] = np.nan
    scale, offsets = np.divide(np.degrees(1), radial, out=radial), np.empty(east.shape, complex)
    np.multiply(east, scale, out=offsets.real)
    np.multiply(north, scale, out=offsets.imag)
    return offsets


def deproject_gnomonic(offsets: ArrayLike, ra: float, dec: float) -> tuple[FloatArray, FloatArray]:
    """Return the RA and Dec of offsets from a center."""
    plane = np.asarray(offsets) / np.degrees(1)
    return to_ra_dec(
        np.stack([plane.real, plane.imag, np.ones(plane.shape)], -1) @ compute_basis(ra, dec)
    )


def compute_pole_angle(ra: FloatArray, dec: FloatArray, year: FloatArray) -> FloatArray:
    """Return the angle from J2000 north to north of date, with the sign of a PFS position angle."""
    ra, dec, tilt = np.radians(ra), np.radians(dec), np.radians(_PRECESSION_RATE * (year - 2000))
    north = np.cos(dec) * np.cos(tilt) - np.sin(dec) * np.cos(ra) * np.sin(tilt)
    return np.degrees(np.arctan2(np.sin(ra) * np.sin(tilt), north))


class ConeIndex:
    """An index for cone searches. It sorts by Dec, so each search scans one slice."""

    def __init__(self, vectors: FloatArray) -> None:
        self._order = np.argsort(vectors[:, 2], kind="stable")
        self._sorted_vectors = np.ascontiguousarray(vectors[self._order].T)

    def query_cone(self, ra: float, dec: float, radius: float) -> IntArray:
        """Return the indices of the vectors within ``radius`` degrees of a position."""
        z_limits = np.sin(np.radians(np.clip([dec - radius, dec + radius], -90, 90)))
        first, last = np.searchsorted(self._sorted_vectors[2], z_limits + np.array([-1e-12, 1e-12]))
        x, y, z = self._sorted_vectors[:, first:last]
        center = to_unit_vectors(ra, dec)
        cosine = x * center[0] + y * center[1] + z * center[2]
        return self._order[first:last][cosine >= np.cos(np.radians(radius))]


def project_equidistant(vectors: FloatArray, ra: float, dec: float) -> ComplexArray:
    """Return offsets in the azimuthal equidistant projection, which covers the whole sky."""
    east, north, radial = compute_basis(ra, dec) @ vectors.T
    distance = np.degrees(np.arctan2(np.hypot(east, north), radial))
    return distance * np.exp(1j * np.arctan2(north, east))


def deproject_equidistant(offset: complex, ra: float, dec: float) -> tuple[float, float]:
    """Return the RA and Dec of an azimuthal equidistant offset."""
    angle = np.radians(abs(offset))
    transverse = np.sin(angle) * np.exp(1j * np.angle(offset))
    position = to_ra_dec(
        np.array([transverse.real, transverse.imag, np.cos(angle)]) @ compute_basis(ra, dec)
    )
    return float(position[0]), float(position[1])
