"""A synthetic forest of first galaxies: extended Press-Schechter trees in a clustered box.

The trees follow the splitting rates of Cole et al. (2000) for a power-law σ(M). The galaxies come
from a toy model, and are not physical predictions.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from galviz.core.errors import InputError
from galviz.trees.data.columns import POSITION_COLUMNS, Column
from galviz.trees.data.forest import Forest
from galviz.trees.data.topology import FloatArray, IntArray, NumericArray
from galviz.trees.data.units import PLANCK_HUBBLE, PLANCK_OMEGA_MATTER, compute_cosmic_time
from galviz.trees.readers.assembly import assemble_forest
from galviz.trees.readers.catalog import Catalog, ReaderConfig, check_halo_count

_REDSHIFTS = np.geomspace(26, 10, 40) - 1
_TIME_STEPS_YEARS = 1e9 * np.gradient(
    compute_cosmic_time(_REDSHIFTS, PLANCK_HUBBLE, PLANCK_OMEGA_MATTER)
)
_MASS_RESOLUTION = 5e5  # M☉
_VARIANCE_SLOPE = 0.14  # σ² ∝ M^−slope
_BARRIER_SLOPE = 1.686 / 1.27  # dδc/dz of the collapse barrier, in matter domination
_HALOS_PER_TREE = 58  # slightly below the mean, so that one iteration usually suffices
_TREE_SPACING, _GROUP_RADIUS, _TREES_PER_GROUP = 150.0, 25.0, 8  # lengths in comoving kpc
_BARYON_FRACTION = 0.16
_UNITS = dict.fromkeys(["mass", "stellar_mass", "gas_mass"], "Msun") | {"sfr": "Msun/yr"}


@dataclass
class _Snapshot:
    mass: FloatArray
    position: FloatArray  # (halo, axis)
    descendant: IntArray  # a row of the next snapshot
    galaxies: dict[str, FloatArray] = field(default_factory=dict)


def synthetic_forest(halos: int = 20_000, seed: int = 0) -> Forest:
    """Generate merger trees of the first galaxies, at z ≥ 9 in a periodic box.

    Parameters
    ----------
    halos : int, default 20000
        The exact number of halos, summed over all snapshots.
    seed : int, default 0
        The random seed. Equal arguments give equal forests.

    Returns
    -------
    Forest
        With ``mass``, ``stellar_mass`` and ``gas_mass`` in M☉, ``sfr`` in M☉/yr, and positions in
        comoving kpc.

    See Also
    --------
    open_forest : Read trees from a simulation.

    Examples
    --------
    >>> forest = synthetic_forest(500, seed=1)
    >>> len(forest), forest.synthetic, forest.get_unit("sfr")
    (500, True, 'Msun/yr')
    """
    if halos < 1 or seed < 0:
        raise InputError(
            f"A synthetic forest needs at least one halo and `seed` ≥ 0, got {halos} and {seed}."
        )
    check_halo_count("The synthetic forest", halos)
    generator, tree_count = np.random.default_rng(seed), halos // _HALOS_PER_TREE + 1
    while True:
        box_size = round(_TREE_SPACING * tree_count ** (1 / 3))
        snapshots = _generate_snapshots(tree_count, box_size, generator)
        if sum(len(snapshot.mass) for snapshot in snapshots) >= halos:
            break
        tree_count = tree_count * 5 // 4 + 1
    snapshots = _keep_first_trees(snapshots, halos)
    _form_galaxies(snapshots, box_size, generator)

    tables: list[dict[str, NumericArray]] = []
    first_uid = 0
    for snapshot_index, snapshot in reversed(list(enumerate(snapshots))):
        halo_count, descendant_count = len(snapshot.mass), len(tables[-1]["uid"]) if tables else 0
        table: dict[str, NumericArray] = {
            "uid": np.arange(first_uid, first_uid + halo_count),
            "desc_uid": snapshot.descendant + first_uid - descendant_count,
            "mass": snapshot.mass,
            "redshift": np.full(halo_count, _REDSHIFTS[snapshot_index]),
            "snapshot": np.full(halo_count, snapshot_index),
        }
        tables.append(
            table
            | dict(zip(POSITION_COLUMNS, snapshot.position.T, strict=True))
            | snapshot.galaxies
        )
        first_uid += halo_count
    columns = {
        name: Column(partial(np.concatenate, [t[name] for t in tables]), _UNITS.get(name, "kpc"))
        for name in tables[0]
    }
    forest = assemble_forest(
        Catalog("Synthetic forest", columns, box_size=box_size, synthetic=True), ReaderConfig()
    )
    forest = forest.select(np.arange(len(forest)) < halos).with_columns(forest.fields)
    forest.opened = {"halos": halos, "seed": seed}
    return forest


def _generate_snapshots(
    tree_count: int, box_size: float, generator: np.random.Generator
) -> list[_Snapshot]:
    """Generate progenitors backward in time, and return the earliest snapshot first."""
    ratios = np.geomspace(0.5, 1e-5, 400)
    rate = (
        _VARIANCE_SLOPE
        * ratios ** (-1 - _VARIANCE_SLOPE)
        * (ratios**-_VARIANCE_SLOPE - 1) ** -1.5
        / np.sqrt(2 * np.pi)
    )
    cumulative_rate = np.cumsum(
        rate * np.log(ratios[0] / ratios[1])
    )  # splits with a larger mass ratio

    mass = 5e6 * (1 - 0.96 * generator.random(tree_count)) ** -1.1
    group_centers = generator.uniform(0, box_size, (tree_count // _TREES_PER_GROUP + 1, 3))
    offset = (
        _GROUP_RADIUS
        * generator.exponential(size=(tree_count, 1))
        * generator.normal(size=(tree_count, 3))
    )
    position = group_centers[np.arange(tree_count) // _TREES_PER_GROUP] + offset
    velocity = np.zeros_like(position)
    snapshots = [_Snapshot(mass, position % box_size, np.full(tree_count, -1))]
    for barrier_step in _BARRIER_SLOPE * np.diff(_REDSHIFTS[::-1]):
        resolved_rate = np.interp(-_MASS_RESOLUTION / mass, -ratios, cumulative_rate, left=0)
        host_index = np.repeat(
            np.arange(len(mass)),
            generator.poisson(barrier_step / _compute_sigma(mass) * resolved_rate),
        )
        mass_fraction = np.interp(
            generator.random(len(host_index)) * resolved_rate[host_index], cumulative_rate, ratios
        )
        variance_difference = np.maximum(
            _compute_sigma(_MASS_RESOLUTION) ** 2 - _compute_sigma(mass) ** 2, 1
        )
        accreted_fraction = np.minimum(np.sqrt(2 / np.pi / variance_difference) * barrier_step, 0.5)
        split_fraction = np.bincount(host_index, mass_fraction, len(mass))
        mass_fraction *= np.minimum(
            1, 0.6 / split_fraction[host_index]
        )  # the main progenitor keeps some mass
        main_mass = mass * (1 - accreted_fraction) * (1 - np.minimum(split_fraction, 0.6))

        # Backward in time, a merged halo separates from its host with a random velocity.
        velocity = np.vstack(
            [velocity, velocity[host_index] + 2 * generator.normal(size=(len(host_index), 3))]
        )
        descendant = np.concatenate([np.arange(len(mass)), host_index])
        position = position[descendant] + velocity + 0.2 * generator.normal(size=velocity.shape)
        mass = np.concatenate([main_mass, mass[host_index] * mass_fraction])
        is_resolved = mass > _MASS_RESOLUTION
        position, velocity, mass = position[is_resolved], velocity[is_resolved], mass[is_resolved]
        snapshots.append(_Snapshot(mass, position % box_size, descendant[is_resolved]))
    return snapshots[::-1]


def _keep_first_trees(snapshots: list[_Snapshot], halos: int) -> list[_Snapshot]:
    """Keep the fewest trees that hold ``halos`` halos, so that feedback uses only kept halos."""
    tree_indices = [np.arange(len(snapshots[-1].mass))]
    for snapshot in snapshots[-2::-1]:
        tree_indices.append(tree_indices[-1][snapshot.descendant])
    last_tree = np.searchsorted(np.cumsum(np.bincount(np.concatenate(tree_indices))), halos)
    pruned_snapshots, new_index = [], np.array([-1])
    for snapshot, is_selected in zip(
        snapshots[::-1], (indices <= last_tree for indices in tree_indices), strict=True
    ):
        pruned_snapshots.append(
            _Snapshot(
                snapshot.mass[is_selected],
                snapshot.position[is_selected],
                new_index[snapshot.descendant[is_selected]],
            )
        )
        new_index = np.cumsum(is_selected) - 1
    return pruned_snapshots[::-1]


def _compute_sigma(mass: FloatArray | float) -> FloatArray:
    """Return the rms density fluctuation σ(M) at z = 0, for a mass in M☉."""
    return np.asarray(7.5 * (mass / 1e6) ** (-_VARIANCE_SLOPE / 2))


def _form_galaxies(
    snapshots: list[_Snapshot], box_size: float, generator: np.random.Generator
) -> None:
    """Evolve gas and stars forward in time, and set each snapshot's ``galaxies``.

    Radiation from massive neighbors raises the cooling mass and suppresses accretion. Mergers
    trigger starbursts, and supernovae eject gas, most efficiently from low-mass halos.
    """
    previous = _Snapshot(np.zeros(0), np.zeros((0, 3)), np.zeros(0, int))
    stars = gas = previous.mass
    for snapshot, redshift, time_step_years in zip(
        snapshots, _REDSHIFTS, _TIME_STEPS_YEARS, strict=True
    ):
        halo_count = len(snapshot.mass)
        stars, gas, progenitor_mass, progenitor_mass_squared = (
            np.bincount(previous.descendant, values, halo_count).astype(float)
            for values in (stars, gas, previous.mass, previous.mass**2)
        )
        merger_strength = (
            progenitor_mass**2 - progenitor_mass_squared
        ) / snapshot.mass**2  # 0 without a merger, ½ for one of equals
        flux = _compute_flux(snapshot, box_size)
        cooling_mass = 1.5e6 * (15 / (1 + redshift)) ** 1.5 * (1 + flux) ** 0.25
        feedback = flux / (1 + snapshot.mass / 5e7)
        gas += _BARYON_FRACTION * np.maximum(snapshot.mass - progenitor_mass, 0) / (1 + feedback)
        gas /= 1 + 0.1 * feedback

        is_star_forming = generator.random(halo_count) < 0.8 / (
            1 + (cooling_mass / snapshot.mass) ** 6
        )
        burst_factor = (1 + 8 * merger_strength) * 10 ** generator.normal(0, 0.2, halo_count)
        formed_mass = (
            is_star_forming * gas * np.minimum(1.5e-3 * burst_factor * (1 + redshift) / 15, 0.1)
        )
        ejected_mass = 60 * formed_mass * (snapshot.mass / 1e7) ** (-1 / 3)
        stars, gas = stars + formed_mass, (gas - formed_mass) / (1 + ejected_mass / gas)
        snapshot.galaxies = {
            "stellar_mass": stars,
            "gas_mass": gas,
            "sfr": formed_mass / time_step_years,
        }
        previous = snapshot


def _compute_flux(snapshot: _Snapshot, box_size: float) -> FloatArray:
    """Return the normalized flux M/r² from the nearest luminous halos. Feedback starts near 1."""
    from scipy.spatial import KDTree

    is_luminous = snapshot.mass > 5e6
    distance, neighbor_index = KDTree(snapshot.position[is_luminous], boxsize=box_size).query(
        snapshot.position, 4
    )
    mass = np.append(snapshot.mass[is_luminous], 0)[
        neighbor_index
    ]  # a missing neighbor has the last index
    return np.asarray((mass * (distance > 0) / (distance**2 + 100)).sum(1) / 4e4)
