"""An output replaces only a file of its own kind."""

import h5py
import pytest

from galviz import InputError
from galviz.io.atomic_write import check_output, write_atomically
from galviz.io.file_kinds import FileKind, Hdf5Layout


@pytest.fixture
def hdf5_path(tmp_path):
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file.attrs["layout_version"] = 1
        file["index/offsets"] = [0]
    return path


@pytest.mark.parametrize("marker", ["layout_version", "index/offsets"])
def test_layout_matches_by_attribute_or_dataset(hdf5_path, marker):
    assert check_output(hdf5_path, Hdf5Layout(marker)) == hdf5_path


@pytest.mark.parametrize("kind", [Hdf5Layout("absent"), FileKind.RUN, FileKind.CSV, None])
def test_foreign_hdf5_file_is_not_replaced(hdf5_path, kind):
    expected = hdf5_path.read_bytes()
    with (
        pytest.raises(InputError, match=r"another kind of file \(HDF5\)"),
        write_atomically(hdf5_path, kind=kind) as temporary_path,
    ):
        temporary_path.write_bytes(b"\x89PNG\0")
    assert hdf5_path.read_bytes() == expected
