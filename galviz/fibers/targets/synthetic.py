"""A synthetic clustered field with the PFS class proportions."""

from dataclasses import replace

import numpy as np
import pandas as pd

from galviz.core.errors import InputError
from galviz.fibers.instruments.sky import deproject_gnomonic
from galviz.fibers.planning.survey import PFS_CLASSES
from galviz.fibers.targets.catalog import Targets, open_targets
from galviz.fibers.targets.readers import MAX_TARGETS

_CLUSTERED_FRACTION, _MEMBERS_PER_CLUSTER, _CLUSTER_SIGMA_DEGREES = 0.3, 25, 0.025


def synthetic_targets(
    galaxies: int = 38_600,
    seed: int = 0,
    width: float = 1.4,
    height: float = 1.4,
    ra: float = 150.0,
    dec: float = 2.0,
    calibrators: int = 0,
) -> Targets:
    """Generate a rectangular field of galaxies in the twelve PFS classes.

    30% of the galaxies lie in clusters, and the rest are uniform. With the defaults, one pointing
    reaches about 25,000.

    Parameters
    ----------
    galaxies : int, default 38600
        The number of galaxies.
    seed : int, default 0
        Seeds the positions and the classes.
    width, height : float, default 1.4
        The extent to the east and to the north, in degrees.
    ra, dec : float, default 150 and 2
        The center of the field, in J2000 degrees.
    calibrators : int, default 0
        The number of additional targets. Every fourth is a flux standard, and the rest are sky.

    Returns
    -------
    Targets

    See Also
    --------
    open_targets : Read a target list.

    Examples
    --------
    >>> import galviz
    >>> galviz.synthetic_targets(3000, width=0.3, height=0.3)
    <Targets Synthetic field: 3,000 galaxies in 12 classes, 0 calibrators>
    """
    target_count = galaxies + calibrators
    if not (galaxies > 0 and calibrators >= 0 and seed >= 0 and target_count <= MAX_TARGETS):
        raise InputError(
            f"A synthetic field holds 1 to {MAX_TARGETS:,} targets. `galaxies` must be positive, "
            "and `calibrators` and `seed` must not be negative."
        )
    rng = np.random.default_rng(seed)
    offsets = rng.uniform(-0.5, 0.5, (target_count, 2)) * (width, height)
    member_count = int(_CLUSTERED_FRACTION * galaxies)
    centers = offsets[rng.integers(member_count // _MEMBERS_PER_CLUSTER + 1, size=member_count)]
    offsets[:member_count] = centers + rng.normal(0, _CLUSTER_SIGMA_DEGREES, (member_count, 2))
    classes = pd.DataFrame(PFS_CLASSES)
    class_sizes = classes.pop("count")
    rows = classes.iloc[rng.choice(len(classes), target_count, p=class_sizes / class_sizes.sum())]
    rows["id"] = [f"synthetic-{number}" for number in range(1, target_count + 1)]
    rows["ra"], rows["dec"] = deproject_gnomonic(offsets @ (1, 1j), ra, dec)
    rows.iloc[galaxies:, 0] = np.where(np.arange(calibrators) % 4, "sky", "fluxstd")
    arguments = {
        "galaxies": galaxies,
        "seed": seed,
        "width": width,
        "height": height,
        "ra": ra,
        "dec": dec,
        "calibrators": calibrators,
    }
    return replace(open_targets(rows), name="Synthetic field", opened=arguments, synthetic=True)
