import shutil

import h5py
import pytest

import galviz
from galviz import InputError
from galviz.dashboards.components.file_input import source
from galviz.io.workspace import Uploads, Workspace
from tests.paths import FIXTURES

TREES = "id,desc_id,mass (Msun),redshift\n1,-1,1e9,0\n"


def open_in(workspace, name, options):
    return source.open_workspace_file(workspace, galviz.TreeLab.input_kind, name, options)


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "inside").mkdir()
    (tmp_path / "inside/trees.csv").write_text(TREES)
    (tmp_path / "secret.csv").write_text(TREES)
    return Workspace(tmp_path / "inside")


def test_path_and_symlink_cannot_escape_workspace(workspace, tmp_path):
    (workspace.root / "link.csv").symlink_to(tmp_path / "secret.csv")
    (workspace.root / "linked_directory").symlink_to(tmp_path)
    assert workspace.list_files() == ["trees.csv"]
    assert len(open_in(workspace, "trees.csv", {})) == 1
    for name in (
        "../secret.csv",
        str(tmp_path / "secret.csv"),
        "link.csv",
        "linked_directory/secret.csv",
        "\0",
        "x" * 999,
    ):
        with pytest.raises(InputError, match="not in the workspace"):
            open_in(workspace, name, {})
        with pytest.raises(InputError, match="not in the workspace"):
            open_in(workspace, "trees.csv", {"stellar_masses": name})


@pytest.mark.parametrize("kind", ["link", "virtual", "storage"])
def test_hdf5_reference_cannot_escape_workspace(workspace, tmp_path, kind):
    with h5py.File(tmp_path / "secret.h5", "w") as file:
        file["mass"] = [1e9]
    with h5py.File(workspace.root / "halos.h5", "w") as file:
        file.update({"id": [1], "desc_id": [-1], "redshift": [0.0]})
        if kind == "link":
            file["mass"] = h5py.ExternalLink("../secret.h5", "mass")
        elif kind == "virtual":
            layout = h5py.VirtualLayout((1,), float)
            layout[:] = h5py.VirtualSource(tmp_path / "secret.h5", "mass", (1,))
            file.create_virtual_dataset("mass", layout)
        else:
            file.create_dataset("mass", (1,), float, external=[(tmp_path / "secret.csv", 0, 8)])
    with pytest.raises(InputError, match="outside the workspace"):
        open_in(workspace, "halos.h5", {"mass_unit": "Msun"})


def test_arbor_data_file_cannot_escape_workspace(workspace, forest, tmp_path):
    forest.save_arbor(workspace.root / "arbor.h5")
    assert len(open_in(workspace, "arbor.h5", {})) == len(forest)
    shutil.move(workspace.root / "arbor_0000.h5", tmp_path)
    (workspace.root / "arbor_0000.h5").symlink_to(tmp_path / "arbor_0000.h5")
    with pytest.raises(InputError, match="outside the workspace"):
        open_in(workspace, "arbor.h5", {"hubble": 0.7})


def test_locations_file_cannot_escape_workspace(workspace, tmp_path):
    shutil.copy(FIXTURES / "tree_0_0_0.dat", tmp_path)
    offset = (tmp_path / "tree_0_0_0.dat").read_text().index("#tree 1\n") + 8
    locations = workspace.root / "locations.dat"
    locations.write_text(f"#TreeRootID FileID Offset Filename\n1 0 {offset} ../tree_0_0_0.dat\n")
    assert len(galviz.open_forest(locations)) == 4
    with pytest.raises(InputError, match="outside the workspace"):
        open_in(workspace, "locations.dat", {})


def test_an_upload_never_overwrites_or_escapes(workspace):
    uploads = Uploads(workspace)
    names = [
        uploads.save_file(name, name.encode())
        for name in ("a.csv", "../../a.csv", "C:\\x\\a.csv", ".hidden")
    ]
    assert names == [f"uploads/{name}" for name in ("1/a.csv", "2/a.csv", "3/a.csv", "3/hidden")]
    assert workspace.resolve_path("uploads/1/a.csv").read_text() == "a.csv"
    assert Uploads(workspace).save_file("b.csv", b"another visitor's") == "uploads/4/b.csv"


def test_renaming_never_overwrites_and_deleting_moves_to_the_trash(workspace, plan_run):
    workspace.save_run(plan_run)
    workspace.save_run(plan_run)
    files = map(workspace.resolve_run_file, workspace.list_runs())
    moved = [workspace.move_run(file, "runs", "best") for file in files]
    assert moved == ["runs/best.nc", "runs/best (2).nc"]
    workspace.move_run("runs/best.nc", "trash", "best")
    assert workspace.list_runs() == ["best (2)"]
    assert galviz.open_run(workspace.root / "trash/best.nc").metrics == plan_run.metrics


def test_previous_run_names_still_resolve(workspace, plan_run):
    workspace.save_run(plan_run)
    for name in ("good", "best"):
        workspace.move_run(workspace.resolve_run_file(plan_run.name), "runs", name)
    assert {workspace.resolve_run_file(name) for name in (plan_run.name, "good")} == {
        "runs/best.nc"
    }
    assert workspace.list_runs() == ["best"] and workspace.resolve_run_file("bad") == "runs/bad.nc"


def test_failed_save_names_the_directory(tmp_path, plan_run):
    (tmp_path / "runs").write_text("in the way")
    with pytest.raises(InputError, match=r"directory 'runs' cannot be written to.* is not saved"):
        Workspace(tmp_path).save_run(plan_run)
