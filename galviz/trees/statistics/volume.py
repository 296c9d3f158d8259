"""The volume that a catalog covers.

A file of trees states the size of the simulation's box even if it holds only a part of it, such as
one of many files or a selection of groups. So the halos are checked against the box.
"""

import numpy as np
from scipy.special import hyp2f1, spherical_jn

from galviz.core.errors import format_count
from galviz.trees.data import units
from galviz.trees.data.columns import POSITION_COLUMNS
from galviz.trees.data.topology import IntArray
from galviz.trees.statistics.catalog_reader import CatalogReader
from galviz.trees.statistics.estimators import CompletenessLimits
from galviz.trees.statistics.histograms import RESOLUTION_BINS, Histograms

_MIN_HALOS_PER_CELL = 40  # on average, for an empty cell to be significant
_MAX_EMPTY_CELL_SHARE = 0.1
_MIN_EXPECTED_HALOS = 30
_RESOLUTION_MARGIN = 0.4  # in dex: a simulation also lacks some halos just above its limit
_MIN_ABUNDANCE_RATIO = 0.4  # leaves room for other mass definitions and cosmologies
_LOW_SIGMA_8 = 0.7  # below that of any common simulation, since rare halos depend steeply on it
_SPECTRAL_INDEX, _OMEGA_BARYON = 0.965, 0.048
_CRITICAL_DENSITY = 2.775e11  # in h² M☉ / Mpc³
_COLLAPSE_OVERDENSITY = 1.686


def infer_volume(
    catalog: CatalogReader, counts: Histograms, redshift: float, limits: CompletenessLimits | None
) -> tuple[float | None, str]:
    """Return the volume in comoving Mpc³, or else None and the reason why it is unknown."""
    box_size, hubble = catalog.get_number("box_size"), catalog.get_number("hubble")
    if not box_size:
        return None, "it states no box size"
    if missing_count := catalog.get_number("missing_files"):
        return None, f"its trees lack {format_count(int(missing_count), 'file')} of their set"
    unit_text = catalog.get_unit(POSITION_COLUMNS[0]) or str(
        catalog.metadata.get("position_unit", "")
    )
    if (unit := units.parse_length_unit(unit_text)) is None:
        return None, "it states no unit for its box size"
    if unit.per_hubble and not hubble:
        return None, "its box size has a factor of h, which it does not state"
    side = box_size * unit.kpc / 1000 / (hubble if hubble and unit.per_hubble else 1)
    sampled_share = catalog.get_number("volume_fraction") or 1
    volume = side**3 * sampled_share
    if sampled_share == 1 and (share := _compute_empty_share(counts.cells)) > _MAX_EMPTY_CELL_SHARE:
        return None, f"{share:.0%} of its box of {side:.4g} Mpc holds no halos"
    if limits and not catalog.get_number("synthetic"):
        omega_matter = catalog.get_number("omega_matter") or units.PLANCK_OMEGA_MATTER
        log_mass = limits.log_halo_mass + _RESOLUTION_MARGIN
        expected_count = volume * compute_halo_density(
            log_mass, redshift, hubble or units.PLANCK_HUBBLE, omega_matter
        )
        count = counts.resolution[RESOLUTION_BINS.centers > log_mass].sum()
        if expected_count > _MIN_EXPECTED_HALOS and count < _MIN_ABUNDANCE_RATIO * expected_count:
            return None, (
                f"it has only {count / expected_count:.0%} of the halos that are expected in its "
                f"box of {side:.4g} Mpc"
            )
    return volume, ""


def _compute_empty_share(cells: IntArray) -> float:
    """Return the share of empty cells, in the finest grid that has enough halos to tell."""
    octants = cells.reshape([2, len(cells) // 2] * 3).sum(axis=(1, 3, 5))
    grids = (grid for grid in (cells, octants) if grid.mean() >= _MIN_HALOS_PER_CELL)
    return next((float(np.mean(grid == 0)) for grid in grids), 0.0)


def compute_halo_density(
    min_log_mass: float,
    redshift: float,
    hubble: float,
    omega_matter: float,
    sigma_8: float = _LOW_SIGMA_8,
) -> float:
    """Return the number of halos above a mass per comoving Mpc³, for flat ΛCDM.

    This is the Sheth-Tormen mass function with the BBKS transfer function.
    """
    matter_density = omega_matter * _CRITICAL_DENSITY * hubble**2
    mass = np.logspace(min_log_mass, min_log_mass + 4, 80)
    radius = np.append((3 * mass / (4 * np.pi * matter_density)) ** (1 / 3), 8 / hubble)  # in Mpc
    wavenumber = np.logspace(-4, 6, 1000)  # in 1/Mpc
    baryon_factor = np.exp(-_OMEGA_BARYON * (1 + np.sqrt(2 * hubble) / omega_matter))
    q = wavenumber / (omega_matter * hubble**2 * baryon_factor)
    polynomial = 1 + 3.89 * q + (16.1 * q) ** 2 + (5.46 * q) ** 3 + (6.71 * q) ** 4
    transfer = np.log1p(2.34 * q) / (2.34 * q) * polynomial**-0.25
    x = np.outer(radius, wavenumber)
    window = 3 * spherical_jn(1, x) / x
    sigma = np.sqrt(((transfer * window) ** 2 * wavenumber ** (3 + _SPECTRAL_INDEX)).sum(axis=1))
    scale_factor = np.array([1 / (1 + redshift), 1])
    growth = scale_factor * hyp2f1(1 / 3, 1, 11 / 6, scale_factor**3 * (1 - 1 / omega_matter))
    sigma = sigma[:-1] * sigma_8 / sigma[-1] * growth[0] / growth[1]
    nu = np.sqrt(0.707) * _COLLAPSE_OVERDENSITY / sigma
    mass_fraction = 0.3222 * np.sqrt(2 / np.pi) * (1 + nu**-0.6) * np.exp(-(nu**2) / 2)
    return float(np.trapezoid(matter_density / mass * mass_fraction, nu))
