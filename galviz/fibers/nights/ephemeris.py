"""The directions of the zenith, the Sun and the Moon during one night.

Times are Unix seconds, and directions are ICRS unit vectors. astropy's ``AltAz`` frame and its UTC
scale consult tables of Earth orientation and leap seconds, which expire and are then downloaded.
This module uses neither: it takes UT1 as UTC, which is within 0.9 s, or 0.004° of rotation. It also
omits aberration (0.006°) and refraction, so elevations are geometric.
"""

from dataclasses import dataclass
from datetime import date
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from galviz.fibers.instruments.arrays import FloatArray
from galviz.fibers.instruments.sky import to_unit_vectors
from galviz.fibers.instruments.visibility import Site
from galviz.fibers.nights.config import MAX_NIGHTS

STEP_SECONDS = 60
_DAY_SECONDS, _UNIX_EPOCH_JULIAN_DATE = 86_400, 2_440_587.5
_TDB_MINUS_UTC_SECONDS = 69.184  # a further leap second would move the Moon by 0.0002°


@dataclass(frozen=True, eq=False)
class NightEphemeris:
    """One sample every ``STEP_SECONDS``. The vectors have shape (time, 3)."""

    times: FloatArray
    zenith: FloatArray
    sun: FloatArray
    moon: FloatArray
    """As seen from the site, which differs from the geocentric direction by up to 1°."""
    pole: FloatArray
    """The celestial pole of date, shape (3,)."""

    @property
    def sun_elevation(self) -> FloatArray:
        return _arcsin_degrees((self.sun * self.zenith).sum(1))

    @property
    def moon_elevation(self) -> FloatArray:
        return _arcsin_degrees((self.moon * self.zenith).sum(1))

    def select_samples(self, indices: slice | ArrayLike) -> NightEphemeris:
        arrays = (self.times, self.zenith, self.sun, self.moon)
        times, zenith, sun, moon = (values[indices] for values in arrays)  # type: ignore[index]
        return NightEphemeris(times, zenith, sun, moon, self.pole)

    def compute_elevations(self, vectors: FloatArray) -> FloatArray:
        """Return degrees, shape (vector, time)."""
        return _arcsin_degrees(vectors @ self.zenith.T)

    def compute_moon_separations(self, vectors: FloatArray) -> FloatArray:
        """Return degrees, shape (vector, time)."""
        return 90 - _arcsin_degrees(vectors @ self.moon.T)

    def compute_rotator_angles(self, vectors: FloatArray, angles: FloatArray) -> FloatArray:
        """Return parallactic angle + position angle, in ±180°, with shape (vector, time)."""
        east = np.cross(self.pole, vectors)
        north = np.cross(vectors, east)
        parallactic_angles = np.degrees(np.arctan2(east @ self.zenith.T, north @ self.zenith.T))
        return (parallactic_angles + angles[:, None] + 180) % 360 - 180


def _arcsin_degrees(sines: FloatArray) -> FloatArray:
    return np.degrees(np.arcsin(sines.clip(-1, 1)))


def get_local_noon(site: Site, night: str) -> float:
    """Return the time of the local noon that precedes ``night``."""
    days = (date.fromisoformat(night) - date(1970, 1, 1)).days
    return days * _DAY_SECONDS + (12 - site.utc_offset) * 3600


def get_night_names(site: Site, times: ArrayLike) -> np.ndarray:
    """Return the ISO date of the night that contains each of ``times``, or "NaT" for NaN."""
    days = np.floor((np.asarray(times, float) + (site.utc_offset - 12) * 3600) / _DAY_SECONDS)
    return np.datetime_as_string(days.astype("datetime64[D]"))


@lru_cache(MAX_NIGHTS)  # a smaller cache would miss on every pass over a long window
def compute_ephemeris(site: Site, night: str) -> NightEphemeris:
    """Compute the ephemeris from the local noon of ``night`` to the next noon."""
    import erfa
    from astropy.coordinates import EarthLocation, get_body_barycentric
    from astropy.time import Time

    times = get_local_noon(site, night) + np.arange(0.0, _DAY_SECONDS, STEP_SECONDS)
    rotation_angles = erfa.era00(_UNIX_EPOCH_JULIAN_DATE, times / _DAY_SECONDS)
    # Precession and nutation: from the ICRS to the frame in which the Earth rotates about z.
    to_intermediate = erfa.c2i06a(_UNIX_EPOCH_JULIAN_DATE, times.mean() / _DAY_SECONDS)
    longitudes = site.longitude + np.degrees(rotation_angles)
    zenith = to_unit_vectors(longitudes, site.latitude) @ to_intermediate
    location = EarthLocation.from_geodetic(0, site.latitude, site.height)
    x, _, z = (value.to_value("km") for value in location.geocentric)
    geocentric_latitude = np.degrees(np.arctan2(z, x))
    observer = np.hypot(x, z) * to_unit_vectors(longitudes, geocentric_latitude) @ to_intermediate

    knots = np.linspace(times[0], times[-1], 13)  # interpolation errs by under 0.001°
    days = (knots + _TDB_MINUS_UTC_SECONDS) / _DAY_SECONDS
    knot_times = Time(_UNIX_EPOCH_JULIAN_DATE, days, format="jd", scale="tdb")
    earth, *bodies = (
        get_body_barycentric(name, knot_times, ephemeris="builtin").xyz.to_value("km")
        for name in ("earth", "sun", "moon")
    )
    sun, moon = (
        np.column_stack([np.interp(times, knots, axis) for axis in body - earth]) - observer
        for body in bodies
    )
    sun, moon = (body / np.linalg.norm(body, axis=1, keepdims=True) for body in (sun, moon))
    return NightEphemeris(times, zenith, sun, moon, to_intermediate[2])
