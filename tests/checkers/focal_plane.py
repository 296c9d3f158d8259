"""The nominal PFS focal plane. A position is the complex number x + iy, in mm."""

import numpy as np
from scipy.spatial import cKDTree

FIBER_COUNT = 2394
LINK_MM = 2.375
PATROL_RADIUS_MM = 2 * LINK_MM
CLEARANCE_MM = 2.0
TOLERANCE_MM = 1e-3


def compute_fiber_centers():
    sector, module, position = np.unravel_index(np.arange(FIBER_COUNT), (3, 14, 57))
    x = -4 * np.sqrt(3) * (2 * module + 1 + position % 2)
    y = 4 * (1 + 2 * module - position)
    return (x + 1j * y) * np.exp(-2j * np.pi / 3 * sector)


def compute_precession_angle(ra, dec, year):
    """Return the field's rotation in degrees, since PA is measured from the pole of date."""
    tilt, ra, dec = np.radians([20.04 / 3600 * (year - 2000), ra, dec])
    north = np.cos(dec) * np.cos(tilt) - np.sin(dec) * np.sin(tilt) * np.cos(ra)
    return float(np.degrees(np.arctan2(np.sin(ra) * np.sin(tilt), north)))


def project_targets(targets, center_ra, center_dec, position_angle, year=None):
    """Return the positions of a table's ``ra`` and ``dec``; 1e6 if far from the pointing."""
    if year is not None:
        # The constant 90.18° below already includes 0.065° of precession.
        position_angle += compute_precession_angle(center_ra, center_dec, year) - 0.065
    ra_offset = np.radians(targets.ra.to_numpy() - center_ra)
    dec, dec0 = np.radians(targets.dec.to_numpy()), np.radians(center_dec)
    cos_distance = np.sin(dec) * np.sin(dec0) + np.cos(dec) * np.cos(dec0) * np.cos(ra_offset)
    north = np.sin(dec) * np.cos(dec0) - np.cos(dec) * np.sin(dec0) * np.cos(ra_offset)
    east = np.cos(dec) * np.sin(ra_offset)
    tangent = (east + 1j * north) / np.maximum(cos_distance, 1e-3) * 180 / np.pi
    mm_per_degree = 319.93 + 14.21 * abs(tangent) ** 2 + 6.57 * abs(tangent) ** 4
    rotation = np.exp(-1j * np.radians(90.18 + position_angle))
    positions = tangent * mm_per_degree * rotation + (0.113 - 0.029j)
    return np.where(cos_distance > 0.99, positions, 1e6)


def convert_to_xy(positions):
    return np.column_stack([positions.real, positions.imag])


def are_reachable(centers, tips):
    return (abs(tips - centers) <= PATROL_RADIUS_MM + TOLERANCE_MM).all()


def count_collisions(centers, tips):
    """Count the ordered pairs in which one fiber's tip is too near another's upper arm."""
    offsets = tips - centers
    elbow_angles = np.arccos(np.minimum(abs(offsets) / PATROL_RADIUS_MM, 1))
    elbows = centers + LINK_MM * np.exp(1j * (np.angle(offsets) + elbow_angles))
    pairs = cKDTree(convert_to_xy(tips)).query_pairs(LINK_MM + CLEARANCE_MM, output_type="ndarray")
    arm_indices, tip_indices = np.vstack([pairs, pairs[:, ::-1]]).T
    arms = tips[arm_indices] - elbows[arm_indices]
    tip_offsets = tips[tip_indices] - elbows[arm_indices]
    projections = np.clip((tip_offsets * arms.conj()).real / abs(arms) ** 2, 0, 1)
    return int((abs(tip_offsets - projections * arms) < CLEARANCE_MM - TOLERANCE_MM).sum())
