"""AHF's file names, 64-bit ids, MPI ranks and main progenitors."""

import numpy as np
import pytest

import galviz
from galviz import InputError

HEADER = "#ID(1)\thostHalo(2)\tMvir(3)\n"


def write_run(write_file, prefix="run_{:03d}", ids=(21, 11, 12), mass_factor=1):
    """Write a root and two progenitors, of which the lighter is listed first."""
    root, heavier, lighter = ids
    write_file(
        f"{prefix.format(1)}.z1.000.AHF_halos", f"{HEADER}{heavier} -1 6e11\n{lighter} -1 2e11\n"
    )
    write_file(f"{prefix.format(2)}.z0.000.AHF_mtree", f"1\n{root} 2\n{lighter}\n{heavier}\n")
    return write_file(
        f"{prefix.format(2)}.z0.000.AHF_halos", f"{HEADER}{root} -1 {9e11 * mass_factor}\n"
    )


def open_masses(source):
    return (galviz.open_forest(source, hubble=0.5)["mass"] / 2e11).tolist()


@pytest.mark.parametrize(
    "prefix",
    [
        "run_{:03d}",
        "snap{:03d}Rpep.",
        "run1.{:04d}",
        "h148.cosmo50PLK.3072g3.{:06d}.0000",
        "snapshot_{:03d}_ahf200",
        "N64L16_{}.0000",
        "no_number",
        "box100",
    ],
)
def test_any_prefix_opens_from_any_file(write_file, prefix):
    path = write_run(write_file, prefix)
    for source in (path, path.with_suffix(".AHF_mtree"), path.parent):
        assert open_masses(source) == [9, 2, 6]


@pytest.mark.parametrize(
    "prefixes",
    [("run1_{:03d}", "run2_{:03d}"), ("s{:03d}_512", "s{:03d}_1024"), ("s{:03d}", "s{:03d}b")],
)
def test_runs_in_one_directory_stay_separate(write_file, prefixes):
    first, second = (
        write_run(write_file, prefixes[0]),
        write_run(write_file, prefixes[1], (31, 41, 42), 2),
    )
    assert (open_masses(first), open_masses(second)) == ([9, 2, 6], [18, 2, 6])
    with pytest.raises(InputError, match="several sets"):
        open_masses(first.parent)


@pytest.mark.parametrize("ids", [(21, 11, 12), (0, 0, 1), (1, 1, 0), (2**63 + 3, 2**62, 2**64 - 2)])
def test_the_first_listed_progenitor_is_the_main_one_also_in_exports(write_file, tmp_path, ids):
    forest = galviz.open_forest(write_run(write_file, ids=ids), hubble=0.5)
    forest.save(tmp_path / "saved.nc")
    forest.save_arbor(tmp_path / "saved.h5")
    for source in (tmp_path / "saved.nc", tmp_path / "saved.h5", forest.to_pyg()):
        assert open_masses(source) == pytest.approx([9, 2, 6])
    assert forest["catalog_id"].view(np.uint64).tolist() == [ids[0], ids[2], ids[1]]


def test_ids_beyond_int64_stay_exact_and_larger_ones_are_rejected(write_file):
    forest = galviz.open_forest(write_run(write_file, ids=(2**63 + 3, 5, 2**63 + 1)), hubble=0.5)
    assert forest["unsigned_id"].tolist() == [2**63 + 3, 2**63 + 1, 5]
    with pytest.raises(InputError, match="not a valid ID"):
        open_masses(write_run(write_file, ids=(2**64, 5, 6)))


def test_the_main_progenitor_is_the_first_not_linked_to_another_descendant(write_file):
    write_file("run_001.z1.000.AHF_halos", f"{HEADER}11 -1 6e11\n12 -1 2e11\n13 -1 1e11\n")
    links = "21 900 3\n 50 13 100\n 40 12 200\n 30 11 600\n22 100 1\n 45 13 100\n"
    write_file("run_002.z0.000.AHF_mtree", links)
    path = write_file("run_002.z0.000.AHF_halos", f"{HEADER}21 -1 9e11\n22 -1 1e11\n")
    assert galviz.open_forest(path, hubble=0.5)["uid"].tolist() == [21, 12, 11, 22, 13]


def test_every_mpi_rank_has_its_links_read_and_a_missing_file_is_rejected(write_file):
    path = write_run(write_file, "run_{:03d}.0000")
    write_file("run_001.0001.z1.000.AHF_halos", f"{HEADER}13 -1 1e11\n")
    write_file("run_002.0001.z0.000.AHF_halos", f"{HEADER}22 -1 3e11\n")
    with pytest.raises(InputError, match=r"run_002\.0001.* has no _mtree"):
        open_masses(path)
    rank_links = write_file("run_002.0001.z0.000.AHF_mtree", "1\n22 1\n13\n")
    assert galviz.open_forest(path, hubble=0.5)["descendant"].tolist() == [-1, 0, 0, -1, 3]
    rank_links.unlink()
    write_file("run_002.0000.z0.000.AHF_mtree", "2\n21 2\n12\n11\n22 1\n13\n")
    assert open_masses(path) == [9, 2, 6, 3, 1]


def test_stellar_masses_join_on_ids_beyond_int64(write_file):
    path = write_run(write_file, ids=(2**63 + 3, 5, 2**63 + 1))
    stars = write_file("stars.csv", f"id,mstar [Msun]\n5,1e8\n{2**63 + 1},2e8\n{2**63 + 3},3e8\n")
    forest = galviz.open_forest(path, hubble=0.5, stellar_masses=stars)
    assert forest["stellar_mass"].tolist() == [3e8, 2e8, 1e8]
