"""No flipped bit in a saved file changes a result undetected."""

import h5py
import numpy as np
import pytest
import xarray as xr

import galviz
from galviz.io.netcdf import save_netcdf
from tests.paths import FIXTURES

OPENERS = {"schedule": galviz.open_run, "sweep": galviz.open_sweep, "forest": galviz.open_forest}


@pytest.fixture(params=OPENERS)
def saved_file(request, tmp_path):
    """Return a newly saved file, and the function that opens it."""
    open_file, path = OPENERS[request.param], tmp_path / "saved.nc"
    result = open_file(FIXTURES / f"{request.param}-1.nc")
    if isinstance(result, xr.Dataset):
        save_netcdf(result, path)
    else:
        result.save(path)
    return path, open_file


def test_bit_flip_in_text_or_at_random_offset_is_rejected(saved_file):
    path, open_file = saved_file
    content = path.read_bytes()
    open_file(path)
    text_offset = content.index(b'": ') + 3  # in a JSON attribute
    for offset in [text_offset, *np.random.default_rng(0).integers(len(content) - 30, size=10)]:
        corrupted = bytearray(content)
        corrupted[offset] ^= 1
        path.write_bytes(corrupted)
        with pytest.raises(galviz.InputError, match=r"saved\.nc cannot be read"):
            open_file(path)


def test_file_that_another_program_rewrote_still_opens(saved_file):
    path, open_file = saved_file
    xr.load_datatree(path).to_netcdf(copy_path := path.with_name("copy.nc"), engine="h5netcdf")
    with h5py.File(path, "r+") as file:
        file.attrs["comment"] = "edited"
    assert type(open_file(path)) is type(open_file(copy_path))
