"""Each table format keeps every row, heading and missing value."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from astropy.io import fits
from astropy.table import Table

from galviz import InputError
from galviz.io.tables.readers import read_table
from galviz.io.tables.writers import format_csv, write_table

ALL_FORMATS = pytest.mark.parametrize("suffix", [".csv", ".ecsv", ".fits", ".parquet"])


def write_and_read(frame, path):
    write_table(frame, path)
    return read_table(path, ["id", "value"])


@ALL_FORMATS
def test_text_that_resembles_a_comment_round_trips(tmp_path, suffix):
    ids = ["#1", "# 2", "#", ";# 3", '#"4', "'#5", "```", "a#", "é星", "two\nlines", "=1", "-5"]
    table = write_and_read(pd.DataFrame({"id": ids, "value": range(12)}), tmp_path / f"t{suffix}")
    assert list(table.read_strings("id")) == ids


@ALL_FORMATS
@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("boolean", [True, False]),
        ("bool[pyarrow]", [True, False]),
        (object, [True, False]),
        ("Int8", [-128, 63]),
        ("Int16", [-(2**15), 16959]),
        ("Int64", [999999, -(2**63)]),
        ("int64[pyarrow]", [2**62 + 1, 0]),
        ("UInt16", [0, 2**16 - 1]),
        ("UInt64", [0, 2**64 - 1]),
        ("Float64", [1.5, 1e20]),
        ("str", ["N/A", "σ"]),
        (object, ["None", "星"]),
        ("category", ["a", "é"]),
    ],
)
def test_missing_value_stays_missing_and_others_stay_exact(tmp_path, suffix, dtype, values):
    frame = pd.DataFrame({"id": [1, 2, 3], "value": pd.Series([None, *values], dtype=dtype)})
    missing, *actual = write_and_read(frame, tmp_path / f"t{suffix}").read_strings("value")
    assert missing == ""
    if isinstance(values[0], bool):
        assert [text.lower() for text in actual] in (["true", "false"], ["1", "0"])
    else:
        assert list(map(type(values[0]), actual)) == values


def test_astropy_reads_ecsv_whose_first_heading_starts_with_hash(tmp_path):
    write_table(pd.DataFrame({"#": ["#1", "b"], "value": [1, 2]}), tmp_path / "t.ecsv")
    assert list(Table.read(tmp_path / "t.ecsv")["#"]) == ["#1", "b"]


@pytest.mark.parametrize("text", ["a\n# b", "a\n\nb"])
def test_ecsv_rejects_cell_whose_line_would_be_dropped(tmp_path, text):
    with pytest.raises(InputError, match="'note', row 2"):
        write_table(pd.DataFrame({"note": ["a", text]}), tmp_path / "t.ecsv")
    assert not list(tmp_path.iterdir())


def test_fits_headings_become_distinct_ascii_and_keep_the_original(tmp_path):
    headings = ["σ_v", "sigma_v", "Δλ", "café", "c" * 80, "c" * 81, "星", "'" * 40, ""]
    frame = pd.DataFrame([range(len(headings))], columns=headings)
    write_table(frame, tmp_path / "t.fits", units={"café": "M☉"})
    with fits.open(tmp_path / "t.fits") as hdu_list:
        header, data = hdu_list[1].header, hdu_list[1].data
        expected = ["sigma_v_2", "sigma_v", "Deltalambda", "cafe", "c" * 68, "c" * 66 + "_2"]
        assert data.names[:6] == expected
        assert list(data[0]) == list(range(len(headings)))
        assert header["TCOMM1"].encode().decode("unicode_escape") == "σ_v"
        assert (header["TCOMM6"], header["TUNIT4"]) == ("c" * 81, "solMass")


def test_fits_keeps_types_that_it_has_no_code_for(tmp_path):
    columns = {
        "small": np.int8([-3]),
        "half": np.float16([0.5]),
        "date": pd.to_datetime(["2027-01-02"]),
        "flag": [True],
    }
    write_table(pd.DataFrame(columns), tmp_path / "t.fits")
    assert list(Table.read(tmp_path / "t.fits")[0]) == [-3, 0.5, "2027-01-02", True]


@ALL_FORMATS
def test_table_with_no_rows_is_written(tmp_path, suffix):
    write_table(pd.DataFrame({"id": ["a"], "value": [1]}).head(0), tmp_path / f"t{suffix}")
    assert b"value" in (tmp_path / f"t{suffix}").read_bytes()


def test_table_with_unusual_heading_does_not_replace_unknown_file(tmp_path):
    (path := tmp_path / "notes.txt").write_text("some notes\n")
    with pytest.raises(InputError, match="another kind"):
        write_table(pd.DataFrame({"σ": [1]}), path)


@pytest.mark.parametrize("suffix", [".ecsv", ".fits", ".parquet"])
def test_metadata_round_trips(tmp_path, suffix):
    expected, path = {"hubble": np.float64(0.7), "omega_matter": 0.3}, tmp_path / f"t{suffix}"
    write_table(pd.DataFrame({"id": ["#1"]}), path, metadata=expected)
    actual = pd.read_parquet(path).attrs if suffix == ".parquet" else Table.read(path).meta
    assert dict(actual) == expected


@pytest.mark.parametrize("chunks", [[[], ["a"], ["b"]], [["a"], [], ["b"]]])
def test_empty_chunks_add_no_rows_to_csv(chunks):
    names = pa.chunked_array(chunks, pa.large_string()).to_pandas()
    assert format_csv(pd.DataFrame({"name": names, "x": [1, 2]})) == "name,x\na,1\nb,2\n"
