"""What a table file states beside its values."""

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table

from galviz.io.tables.readers import read_head, read_table


def test_fits_logical_with_a_zero_byte_is_missing(tmp_path):
    path = tmp_path / "log.fits"
    Table({"observed": [True, False, True], "id": np.uint8([65, 66, 67])}).write(path)
    path.write_bytes(path.read_bytes().replace(b"TAFBTC", b"TAFB\0C"))
    assert read_table(path, []).cells["observed"].to_pylist() == [True, False, None]
    assert read_head(path, row_count=2).cells["observed"].to_pylist() == [True, False]


def test_equinox_of_the_primary_header_is_in_the_metadata(tmp_path):
    primary = fits.PrimaryHDU(header=fits.Header({"EQUINOX": 1950.0}))
    fits.HDUList([primary, fits.table_to_hdu(Table({"ra": [1.0]}))]).writeto(tmp_path / "a.fits")
    assert read_table(tmp_path / "a.fits", []).metadata["EQUINOX"] == 1950


def test_converted_sky_coordinates_are_described_as_icrs():
    source = Table({"position": SkyCoord([150], [2], unit="deg", frame="fk4")})
    assert read_table(source, []).metadata["column_descriptions"] == {"ra": "ICRS", "dec": "ICRS"}


def test_comments_above_the_first_row_are_in_the_metadata(tmp_path):
    (tmp_path / "a.csv").write_text("# equinox: B1950\nra,dec\n1,2\n# later\n3,4\n")
    assert read_table(tmp_path / "a.csv", ["ra", "dec"]).metadata["comments"] == ["equinox: B1950"]
