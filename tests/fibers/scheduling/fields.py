"""Small target lists, and constraint checks that are independent of ``validation``."""

import numpy as np
import pandas as pd

import galviz
from galviz.fibers.instruments import pfs
from galviz.fibers.instruments.sky import project_gnomonic, to_unit_vectors

POINTING = (150.0, 2.0, 0.0)


def build_small_field(galaxies=1500, seed=0, **options):
    return galviz.synthetic_targets(galaxies, seed, width=0.2, height=0.2, **options)


def detect_collision(fiber, tip, other_fiber, other_tip):
    """Test for a collision by sampling points along each upper arm."""
    for number, end, point in ((fiber, tip, other_tip), (other_fiber, other_tip, tip)):
        home = pfs.compute_cobra_centers()[number - 1]
        elbow = home + 2.375 * np.exp(
            1j * (np.angle(end - home) + np.arccos(min(1, abs(end - home) / 4.75)))
        )
        if abs(np.linspace(elbow, end, 200) - point).min() < 2 - 1e-4:
            return True
    return False


def assert_schedule_is_feasible(run, required_exposures):
    rows = run.table()
    assert rows["exposure"].between(1, run.settings["exposures"]).all()
    assert (
        not rows.duplicated(["exposure", "fiber"]).any()
        and not rows.duplicated(["exposure", "id"]).any()
    )
    exposure_counts = rows["id"].value_counts()
    assert (exposure_counts == required_exposures[exposure_counts.index]).all()
    assert run.metrics["reachable_score"] <= run.metrics["bound"] + 1e-6
    if "x_mm" in rows:
        rows["tip"] = rows["x_mm"] + 1j * rows["y_mm"]
        assert (abs(rows["tip"] - pfs.compute_cobra_centers()[rows["fiber"] - 1]) <= 4.7501).all()
        row_pairs = rows.merge(rows, on="exposure").query("fiber_x < fiber_y")[
            ["fiber_x", "tip_x", "fiber_y", "tip_y"]
        ]
        close_pairs = row_pairs[abs(row_pairs["tip_x"] - row_pairs["tip_y"]) < 5].drop_duplicates()
        assert not any(detect_collision(*pair) for pair in close_pairs.itertuples(index=False))


def build_cluster_table(count, width, seed=0):
    """Draw galaxies of the twelve PFS classes from a Gaussian with a sigma of ``width`` degrees."""
    rng, class_exposures = (
        np.random.default_rng(seed),
        np.array([2, 2, 2, 12, 6, 6, 12, 6, 3, 6, 12, 8]),
    )
    class_indices = rng.integers(12, size=count)
    ra, dec = rng.normal([150.1, 2.1], width, (count, 2)).T
    columns = {
        "id": range(count),
        "ra": ra,
        "dec": dec,
        "class": class_indices + 1,
        "exposures": class_exposures[class_indices],
    }
    return pd.DataFrame(columns)


def build_single_fiber_tables(**columns):
    table = pd.DataFrame(columns).assign(id=lambda t: [f"g{n}" for n in range(len(t))])
    return table, table[["id"]].assign(fiber=1)


def fit_schedule(table, exposures, pointing=POINTING, **options):
    """Schedule a table. ``options`` are those of the list and of the scheduler."""
    names = options.keys() & set(galviz.FiberScheduler.get_setting_names())
    settings = {name: options.pop(name) for name in names}
    pointing = [] if "reach" in options else pointing
    targets = galviz.open_targets(table, **options)
    return galviz.FiberScheduler(targets, pointing=pointing, exposures=exposures, **settings).fit()


def project_to_focal_plane(ra, dec, pointing, year=np.nan):
    plane = pfs.build(np.zeros((0, 3)), {}, 0)
    offsets = project_gnomonic(to_unit_vectors(ra, dec), *pointing[:2])
    return plane.project(offsets[None], np.array([[*pointing, year]]))[0]


def assert_program_is_feasible(run, table):
    """Verify each exposure from the table. Return the class completions and exposure count."""
    rows, table = run.table(), table.set_index(table["id"].astype(str))
    homes, exposures = (
        pfs.compute_cobra_centers(),
        rows.groupby([n for n in ("pointing", "exposure") if n in rows]),
    )
    dots = homes + np.repeat([-0.179 + 2.485j, 0.018 + 2.162j, -0.343 + 2.138j], 798)
    for _, exposure_rows in exposures:
        [(*pointing, year)] = (
            exposure_rows.filter(regex="^pointing_|^year").drop_duplicates().to_numpy()
        )
        catalog_rows, fibers = table.loc[exposure_rows["id"]], exposure_rows["fiber"].to_numpy()
        tips = project_to_focal_plane(catalog_rows["ra"], catalog_rows["dec"], pointing, year)
        assert exposure_rows["id"].is_unique and exposure_rows["fiber"].is_unique
        assert "resolution" not in catalog_rows or catalog_rows["resolution"].nunique() == 1
        assert abs(tips - homes[fibers - 1]).max() <= 4.75
        assert abs(tips[:, None] - dots).min() >= 0.75 * 1.65
        close_pairs = np.argwhere(np.triu(abs(tips[:, None] - tips) < 4.4, 1))
        assert not any(
            detect_collision(fibers[a], tips[a], fibers[b], tips[b]) for a, b in close_pairs
        )
    exposure_counts = rows["id"].value_counts().reindex(table.index, fill_value=0)
    assert ((exposure_counts == 0) | (exposure_counts == table["exposures"])).all()
    return (exposure_counts > 0).groupby(table["class"]).mean(), exposures.ngroups
