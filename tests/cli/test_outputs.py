"""No output destroys a file, from Python or from a command."""

import os
import stat

import h5py
import pandas as pd
import pytest

import galviz
from galviz import InputError
from galviz.cli.outputs import check_outputs
from galviz.io.atomic_write import write_atomically
from galviz.io.file_kinds import FileKind, detect_file_kind
from galviz.io.tables.writers import write_table

FRAME = pd.DataFrame({"id": [1], "mass": [2.5]})
WRITERS = pytest.mark.parametrize(
    "write",
    [
        lambda path, inputs=(): write_table(FRAME, path, inputs),
        lambda path, inputs=(): check_outputs(tables=[path], inputs=inputs),
    ],
    ids=["python", "command"],
)


@pytest.fixture
def existing_path(tmp_path):
    (tmp_path / "old.csv").write_text("a,b\n1,2\n")
    yield tmp_path / "old.csv"
    assert (tmp_path / "old.csv").read_text() == "a,b\n1,2\n"
    assert not list(tmp_path.glob(".*"))


@WRITERS
def test_an_input_is_kept_under_any_of_its_names(write, existing_path):
    os.link(existing_path, hard_link := existing_path.with_name("twin.csv"))
    for source in (existing_path, str(existing_path.parent), hard_link):
        with pytest.raises(InputError, match="already an input"):
            write(existing_path, ["Msun", 0.7, None, "x" * 5000, source])
    write(existing_path.with_name("new.csv"), [existing_path.parent])


@WRITERS
@pytest.mark.parametrize("target", ["old.csv", "nowhere.csv"])
def test_a_link_is_kept(write, existing_path, target):
    (link := existing_path.with_name("link.csv")).symlink_to(target)
    with pytest.raises(InputError, match="is a link"):
        write(link)
    assert link.is_symlink()


@WRITERS
def test_a_write_protected_file_is_kept(write, existing_path):
    existing_path.chmod(0o444)
    with pytest.raises(InputError, match="write-protected"):
        write(existing_path)


@WRITERS
def test_a_pipe_a_folder_and_a_missing_folder_are_refused(write, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path, tmp_path / "missing" / "t.csv"):
        with pytest.raises(InputError, match="cannot be written"):
            write(path)


@WRITERS
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("out_55.list", b"#ID DescID Mvir\n0 1 1e12\n"),
        ("script.py", b"import os, sys\n"),
        ("photo.csv", b"\x89PNG\0\0"),
        ("image.fits", b"".join(c.ljust(80) for c in (b"SIMPLE  = T", b"BITPIX", b"NAXIS   = 2"))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_replaces_no_other_kind_of_file(write, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="another kind"):
        write(tmp_path / name)
    assert (tmp_path / name).read_bytes() == content


def test_a_run_a_forest_and_a_foreign_file_do_not_replace_each_other(tmp_path):
    run = galviz.FiberPlanner(galviz.Survey(fibers=10, fields=2000), method="exact").fit()
    forest = galviz.synthetic_forest(200)
    for _ in range(2):
        run.save(tmp_path / "run.nc")
        forest.save(tmp_path / "forest.nc")
    h5py.File(tmp_path / "foreign.nc", "w").close()
    for result, name in ((run, "forest.nc"), (forest, "run.nc"), (run, "foreign.nc")):
        with pytest.raises(InputError, match="another kind"):
            result.save(tmp_path / name)
    with pytest.raises(InputError, match=r"another kind of file \(forest\)"):
        check_outputs(files=[(tmp_path / "forest.nc", FileKind.RUN)])
    assert [detect_file_kind(tmp_path / name) for name in ("run.nc", "forest.nc")] == [
        "run",
        "forest",
    ]


@pytest.mark.parametrize("name", ["t.csv", "t.txt", "t.ecsv", "t.fits", "t.parquet"])
def test_a_table_replaces_its_like_and_keeps_its_permissions(tmp_path, name):
    (path := tmp_path / name).touch(0o600)
    for _ in range(2):
        check_outputs(tables=[path])
        write_table(FRAME, path)
    assert path.stat().st_size and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_two_outputs_cannot_share_a_file(tmp_path):
    with pytest.raises(InputError, match="already an output"):
        check_outputs(tables=[tmp_path / "x", tmp_path / ".." / tmp_path.name / "x"])


def test_a_write_that_fails_leaves_the_old_file(existing_path):
    with (
        pytest.raises(InputError, match="No space left"),
        write_atomically(existing_path) as temporary_path,
    ):
        temporary_path.write_text("half")
        raise OSError(28, "full")
