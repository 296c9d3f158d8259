import contextlib
import gzip
import io

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table
from hypothesis import given, settings
from hypothesis import strategies as st

from galviz import InputError
from galviz.core.errors import Location
from galviz.io.tables.readers import read_preview, read_table
from galviz.io.tables.units import normalize_column_name
from galviz.io.tables.writers import format_csv, write_table

KNOWN_NAMES = ["id", "mass", "name"]
CLEAN_CSV = "id,mass,name\n9007199254740993,1500.25,é\n2,0.5,b\n"


def read_columns(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_table(path, KNOWN_NAMES)
    ids, masses, names = (table.require_column([name]) for name in KNOWN_NAMES)
    return (
        table.read_integers(ids).tolist(),
        table.read_floats(masses).tolist(),
        table.read_strings(names).tolist(),
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        *(CLEAN_CSV.replace(",", separator) for separator in (";", "\t", "|", "   ", ", ")),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r"),
        CLEAN_CSV.replace("\n", ",\n"),
        CLEAN_CSV.replace("\n", "\n\n,,\n"),
        CLEAN_CSV.replace("id,mass,name", "ID, Mass [Msun] ,NAME"),
        CLEAN_CSV.replace("1500.25", '"1,500.25"'),
        CLEAN_CSV.replace("\n2,", "\n2.0,"),
        gzip.compress(CLEAN_CSV.encode(), mtime=0),
        *(
            CLEAN_CSV.replace("name\n", f"name\n{rows}\n")
            for rows in ("--,----,--", ",Msun/h,", "---,[1e10 Msun],---", ",odd,\n--,--,--")
        ),
        "My halos, 2024\n\n" + CLEAN_CSV,
        "My halos,,\n# id and mass\n#" + CLEAN_CSV + "# end\n",
        *(CLEAN_CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
    ],
)
def test_dialect_and_encoding_do_not_change_values(tmp_path, content):
    assert read_columns(tmp_path, content) == ([9007199254740993, 2], [1500.25, 0.5], ["é", "b"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no table"),
        ("id,mass,name\n", "no rows"),
        (
            "id,mass,name\n\n1,2,a\n3,4\n5,6,c\n",
            "line 4: 2 values, expected 3. The row is truncated",
        ),
        ('id,mass,name\n1,2,"a\n3,4,b\n', "line 2: a quote is never closed"),
        ('id,mass,name\n1,2,"a\n3,4,b\n5,6,"c\n', "line 2: a quote is never closed"),
        ('id,mass,name\n1,2,"a\n3,4,b\n5,6,7"\n', "line 2: a quote opens a cell"),
        ("x,name,id,mass\n,a,1,2\n,# of nights,3,4\n", "line 3: it may be a comment or a row"),
        ("id name mass x y\n# h deg\n1 a 2 3 4\n", "line 2: it has units, but not one for each"),
        ("id,mass,name\n1,2,a\n#3,4,b\n", "line 3: it may be a comment or a row"),
        ('id,mass,name\n1,2,a\n"#3","4","b"\n', "line 3: it may be a comment or a row"),
        ("id,mass,name\n1,2,a\n#REF!,#REF!,b\n", "line 3: 'id' is '#REF!'"),
        ('id,mass,name\n1,"2,002",a\n', "comma may mark decimals or thousands"),
        ("id;mass;name;x\n1;1.800;a;0,5\n", "point may mark decimals or thousands"),
        ("id;mass;name\n1;1,234.5;a\n2;70,5;b\n", "other rows have a decimal comma"),
        *(
            (f"id;mass;name\n1;{mass};a\n2;3;b\n", "not a number")
            for mass in ("1.5,2", "1.5 200", "TRUE")
        ),
        ("id,mass,name\n9007199254740993.5,1,a\n", "not a whole number"),
        ("id\tmass\tname\n68.000\t2\ta\n", "decimals or thousands"),
        ("id,mass,name\n1,heavy,a\n", "line 2: 'mass' is 'heavy', not a number"),
        ("id;mass;name\n1;1,234;a\n", "decimals or thousands"),
        ("id,mass,name\n9.9E+13,1,a\n", "scientific notation"),
        ("id,mass,name\n1.5,1,a\n", "not a whole number"),
        ("id,Mass ,MASS,name\n1,1,1,a\n", "2 columns for 'mass'"),
        (b"\x00\x01\x02\xff" * 20, "not a text table"),
        (b"PK\x03\x04", "not a zip file"),
        ("id,mass,name\nx,ten,a\n1,2,b\n", "line 2: 'id' is 'x'"),
        ("id [min],mass,name\n1,2,a\n", "must be a unitless count"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_columns(tmp_path, content)


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*KNOWN_NAMES, *'1.,;"#-+e \t\n\n\r', "1,234", "é", "nan", "1e999"]),
        max_size=30,
    ),
    st.booleans(),
)
def test_arbitrary_text_raises_only_input_error(tmp_path_factory, tokens, has_header):
    with contextlib.suppress(InputError):
        ids, masses, names = read_columns(
            tmp_path_factory.getbasetemp(), "id,mass,name\n" * has_header + "".join(tokens)
        )
        assert len(ids) == len(masses) == len(names) > 0


@settings(max_examples=100)
@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=3),
    st.integers(1, 4),
    st.sampled_from([".", ".,", ",", ",.", ", ", ".'"]),
    st.sampled_from(",;\t"),
)
def test_localized_number_is_parsed_exactly_or_rejected(
    tmp_path_factory, digits, decimal_count, marks, separator
):
    masses = [number / 10**decimal_count for number in digits]
    translation = {ord("."): marks[0], ord(","): marks[1:]}
    rows = [
        KNOWN_NAMES,
        *(["1", f'"{mass:,.{decimal_count}f}"'.translate(translation), "a"] for mass in masses),
    ]
    try:
        actual = read_columns(tmp_path_factory.getbasetemp(), "\n".join(map(separator.join, rows)))
    except InputError as error:
        assert decimal_count == 3 and "decimals or thousands" in str(error)
    else:
        assert actual[1] == masses


def test_unit_length_is_bounded_so_that_matching_is_linear():
    assert normalize_column_name("a (" + "b" * 99 + ")") == "a"
    assert normalize_column_name("a (" + "b" * 100 + ")") == "a" + "b" * 100


@pytest.mark.parametrize(
    ("row", "column"), [("3,heavy,b", "mass"), ("3,4", ""), ('3,4,"b', ""), ("#3,4,b", "")]
)
def test_error_location_is_the_line_of_the_file(tmp_path, row, column):
    with pytest.raises(InputError) as caught:
        read_columns(tmp_path, f"id,mass,name\n1,2,a\n\n{row}\n")
    assert caught.value.location == Location("table.csv", column, 4)


def test_error_names_the_parameters_that_correct_it():
    table = read_table(pd.DataFrame({"x": [1, 2]}), KNOWN_NAMES)
    with pytest.raises(InputError, match="Set `id_column`") as caught:
        table.require_column(["id"], parameters=["id_column"])
    assert caught.value.parameters == ("id_column",)
    with pytest.raises(InputError) as caught:
        table.reject_rows([False, True], "x", "which needs `unit`", parameters=["unit"])
    assert caught.value.parameters == ("unit",)
    assert caught.value.location == Location("The table", "x", 2)


def test_row_limit_is_checked_before_reading(tmp_path):
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.create_dataset("id", (100_000_001,), "i8")
    with pytest.raises(InputError, match="over the limit of 100,000,000"):
        read_table(tmp_path / "t.h5", KNOWN_NAMES)


@pytest.mark.parametrize("source", [None, "a" * 300, pd.DataFrame({"id": [[1]]})], ids=type)
def test_invalid_source_is_rejected(source):
    with pytest.raises(InputError):
        read_table(source, KNOWN_NAMES).read_ids("id")


@pytest.mark.parametrize("suffix", [".csv", ".ecsv", ".fits", ".parquet"])
def test_each_file_type_keeps_ids_exact(tmp_path, suffix):
    write_table(
        pd.DataFrame({"id": [2**62 + 1], "mass": [2.5], "name": ["#007α"]}), tmp_path / f"t{suffix}"
    )
    table = read_table(tmp_path / f"t{suffix}", KNOWN_NAMES)
    assert (
        table.read_integers("id")[0],
        table.read_floats("mass")[0],
        table.read_strings("name")[0],
    ) == (
        2**62 + 1,
        2.5,
        "#007α",
    )


def test_exported_text_cannot_run_as_a_formula():
    text = format_csv(
        pd.DataFrame({"=name": ["=1+1", "@x", "-5", "plain"], "value": [-1, 2, 3, 4]})
    )
    written = pd.read_csv(io.StringIO(text))
    assert written.to_dict("list") == {
        "'=name": ["'=1+1", "'@x", "-5", "plain"],
        "value": [-1, 2, 3, 4],
    }


def test_a_row_of_units_gives_the_units(tmp_path):
    (tmp_path / "t.tsv").write_text("id\tmass\tname\n---\t1e10 Msun\t\n1\t2\ta\n")
    assert read_table(tmp_path / "t.tsv", KNOWN_NAMES).units == {"mass": "1e10 Msun"}


@pytest.mark.parametrize("kind", ["votable", "ascii.ipac", "ascii.mrt", "ascii.ecsv", "fits"])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_astropys_formats_keep_ids_and_units(tmp_path, kind, is_compressed):
    columns = {"id": [2**62 + 1, 2], "mass": [2.5, 3], "name": ["a", "b"]}
    Table(columns, units={"mass": "kg"}).write(path := tmp_path / "t", format=kind)
    if is_compressed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    table = read_table(path, KNOWN_NAMES)
    assert (table.read_integers("id").tolist(), table.get_unit("mass")) == ([2**62 + 1, 2], "kg")
    assert table.read_strings("name").tolist() == ["a", "b"]


def test_feather_keeps_ids_exact_with_nulls(tmp_path):
    pd.DataFrame({"id": pd.array([2**62 + 1, None], "Int64")}).to_feather(tmp_path / "t")
    assert read_table(tmp_path / "t", KNOWN_NAMES).read_integers("id", fill_value=-1).tolist() == [
        2**62 + 1,
        -1,
    ]


def test_votable_with_external_stream_is_rejected(tmp_path):
    (tmp_path / "t.vot").write_text(
        '<VOTABLE><RESOURCE><TABLE><FIELD name="id" datatype="int"/><DATA><BINARY>'
        f'<STREAM href="file://{tmp_path}/other"/></BINARY></DATA></TABLE></RESOURCE></VOTABLE>'
    )
    with pytest.raises(InputError, match="refers to external data"):
        read_table(tmp_path / "t.vot", KNOWN_NAMES)


def test_unread_fits_tables_are_noted(tmp_path):
    units = [fits.table_to_hdu(Table({"id": [number]})) for number in (1, 2)]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto(tmp_path / "t.fits")
    assert "holds 2 tables" in read_table(tmp_path / "t.fits", KNOWN_NAMES).notes[0]


def write_and_read_workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for title, columns in sheets.items():
            pd.DataFrame(columns).to_excel(writer, sheet_name=title, index=False, startrow=2)
    return read_table(path, KNOWN_NAMES)


def test_workbook_sheet_is_selected_by_known_names(tmp_path):
    halos = {"id": [7, 158470508754319886], "mass": [0.125, 1e12]}
    table = write_and_read_workbook(tmp_path / "t.xlsx", about={"notes": ["mine"]}, halos=halos)
    assert table.read_floats("mass").tolist() == [0.125, 1e12] and "'halos'" in table.notes[0]
    with pytest.raises(InputError, match=r"line 5: .* last digits were lost"):
        table.read_ids("id")
    with pytest.raises(InputError, match="north, south"):
        write_and_read_workbook(tmp_path / "t.xlsx", north=halos, south=halos)


def write_and_read_hdf5(path, datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return read_table(path, KNOWN_NAMES)


@pytest.mark.parametrize("records", [False, True])
def test_numbered_groups_are_one_table_in_their_order(tmp_path, records):
    datasets = {"times": np.arange(50)}
    for number, size in ((10, 1), (2, 3), (1, 2), (3, 0)):
        rows = np.rec.fromarrays([np.full(size, number), np.ones(size)], names="id,mass")
        columns = {f"Tree{number}/{name}": rows[name] for name in ("id", "mass")}
        datasets |= {f"Tree{number}": rows} if records else columns
    table = write_and_read_hdf5(tmp_path / "t.h5", datasets)
    assert table.read_integers("id").tolist() == [1, 1, 2, 2, 2, 10] and "/times" in table.notes[0]


def test_hdf5_file_with_two_tables_is_rejected(tmp_path):
    datasets = {"north/id": [1], "north/mass": [1], "south/id": [2, 3], "south/mass": [1, 1]}
    with pytest.raises(InputError, match="in /south and in /north"):
        write_and_read_hdf5(tmp_path / "t.h5", datasets)


@pytest.mark.parametrize("name", ["mass", "name"])
def test_dataset_name_in_several_groups_is_ambiguous(tmp_path, name):
    table = write_and_read_hdf5(
        tmp_path / "t.h5", {"id": [1], f"Halo/{name}": [9], "Stars/mass": [2]}
    )
    with pytest.raises(InputError, match="Stars/mass"):
        table.find_column(["mass", "name"])
    assert table.read_floats(table.require_column([f"Halo/{name}"])).tolist() == [9]
    assert table.read_integers(table.require_column(["id"])).tolist() == [1]


@pytest.mark.parametrize("kind", ["csv", "ecsv", "fits", "parquet", "feather", "xlsx", "h5", "vot"])
def test_a_preview_is_the_first_rows_as_text(tmp_path, kind):
    frame = pd.DataFrame({"Key": range(10**14, 10**14 + 9), "lon": np.arange(9) + 0.5})
    writers = {
        "feather": frame.to_feather,
        "xlsx": lambda path: frame.to_excel(path, index=False),
        "h5": lambda path: write_and_read_hdf5(path, dict(frame)),
        "vot": lambda path: Table.from_pandas(frame).write(path, format="votable"),
    }
    writers.get(kind, lambda path: write_table(frame, path))(tmp_path / f"t.{kind}")
    actual = read_preview(tmp_path / f"t.{kind}", row_count=2).to_dict("list")
    assert actual == {"Key": ["100000000000000", "100000000000001"], "lon": ["0.5", "1.5"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("padding", ["", "x", "xx"])
def test_a_preview_reads_only_the_start_of_a_huge_file(tmp_path, encoding, padding):
    with (tmp_path / "t.csv").open("wb") as file:
        file.write((f"Title{padding}\nname,size\n" + "☉☉☉☉☉☉☉☉☉☉,1\n" * 60_000).encode(encoding))
        file.truncate(5 << 30)
    assert read_preview(tmp_path / "t.csv", 1).to_dict("list") == {
        "name": ["☉" * 10],
        "size": ["1"],
    }


def test_a_preview_numbers_the_columns_of_a_file_with_no_header(tmp_path):
    (tmp_path / "t.dat").write_text("a 1 2\n")
    assert list(read_preview(tmp_path / "t.dat")) == ["column 1", "column 2", "column 3"]


def test_line_limit_is_checked_before_parsing_and_ignores_blank_lines(tmp_path):
    (path := tmp_path / "list.csv").write_text("ra,dec\n" + "1,2\n" * 200_000 + "\0")
    with pytest.raises(InputError, match="more rows than the limit of 10"):
        read_table(path, ["ra", "dec"], max_rows=10)
    path.write_text("ra,dec\n1,2\n" + "\r\n" * 200_000 + "3,4\n")
    assert len(read_table(path, ["ra", "dec"], max_rows=10)) == 2


@pytest.mark.parametrize("title", ["Sizes (v3);;;", "Sizes;March;;", "Mass;;;"])
def test_padded_title_is_not_detected_as_header(tmp_path, title):
    (path := tmp_path / "sheet.csv").write_text(f"{title}\n;;;\nA;B;C;Note\nx;2;60;ok\ny;3;80;\n")
    assert read_table(path, KNOWN_NAMES).columns == ["A", "B", "C", "Note"]


def test_size_limit_is_checked_before_reading(tmp_path):
    with (path := tmp_path / "t.csv").open("wb") as file:
        file.write(b"id,mass\n" + b"1,2\n" * 200_000)  # reading these would raise the row limit
        file.truncate(5 << 30)
    with pytest.raises(InputError, match="over the 4 GB limit"):
        read_table(path, KNOWN_NAMES, max_rows=10)


def test_limits_apply_to_decompressed_content(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"id,mass\n" + b"1,2\n" * 200_000))
    with pytest.raises(InputError, match="more rows than the limit of 10"):
        read_table(path, KNOWN_NAMES, max_rows=10)
    monkeypatch.setattr("galviz.io.tables.readers.MAX_TEXT_BYTES", 500_000)
    with pytest.raises(InputError, match="limit for a text table"):
        read_table(path, KNOWN_NAMES)


def test_small_file_is_not_scanned(tmp_path, monkeypatch):
    monkeypatch.delattr("galviz.io.tables.readers._scan_limits")
    assert read_columns(tmp_path, CLEAN_CSV)[0] == [9007199254740993, 2]


@pytest.mark.parametrize("note", ["x\n", "\n", "x\n\ny", "x\n# y", 'a "b",\n,,\nc', "1,2\n3"])
@pytest.mark.parametrize("separator", ",;\t ")
def test_line_breaks_in_quoted_cells_lose_no_row_and_no_line_number(tmp_path, note, separator):
    rows = pd.DataFrame({"id": [1, 2, 3, 4], "mass": 0.5, "long\nname": [note, '5"', note, "ok"]})
    text = rows.to_csv(sep=separator, index=False).replace('"5"""', '5"')
    (path := tmp_path / "t.csv").write_text(text)
    table = read_table(path, KNOWN_NAMES)
    assert table.cells["long name"].to_pylist() == rows["long\nname"].tolist()
    assert table.format_row(3) == f"line {6 + 2 * note.count(chr(10))}"
    assert table.read_inferred("id").tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('id, mass, name\n1, 2, "a, b"\n', ["a, b"]),
        ('name id mass\n"NGC  1" 1 2\n\xa0\n"NGC  2"\t3  4\n', ["NGC  1", "NGC  2"]),
        ('"My halos\n# 5" wide, "or so\nid,mass,name\n1,2,"a"\n', ["a"]),
        ("# a note\n" * 400 + "id,mass,name\n1,2,a\n", ["a"]),
        ("id,mass,name,3.6\n1,2,a,4\n", ["a"]),
        ("id mass [Msun] name\n1 2 a\n", ["a"]),
        ("# Mass name list\n# num mass name\n1 2 a\n", ["a"]),
    ],
)
def test_unusual_headers_and_quotes_are_parsed(tmp_path, text, names):
    (path := tmp_path / "t.txt").write_text(text, encoding="utf-8")
    table = read_table(path, KNOWN_NAMES)
    assert (
        table.read_strings("name").tolist() == names
        and table.read_floats(table.require_column(["mass"]))[0] == 2
    )


@pytest.mark.parametrize(
    "units", ["# h deg", "# sky\n# h deg", "# [h] [deg]\n# by hand", "# -----\nh deg\n# first"]
)
def test_unit_comment_is_found_among_other_comments(tmp_path, units):
    (path := tmp_path / "t.txt").write_text(f"ra dec\n{units}\n10 2\n")
    assert read_table(path, ["ra", "dec"]).units == {"ra": "h", "dec": "deg"}


def test_table_does_not_share_memory_with_dataframe():
    frame = pd.DataFrame({"mass": [1.0, 2.0]})
    table = read_table(frame, KNOWN_NAMES)
    frame.loc[0, "mass"] = 9
    assert table.read_floats("mass").tolist() == [1, 2]
