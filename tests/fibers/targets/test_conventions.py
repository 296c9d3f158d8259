"""Target lists in the conventions of other surveys: equinoxes, type codes and DESI's counts."""

import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table

from galviz import InputError, open_targets

# 3C 273, in degrees: 12h26m33.246s +02d19m43.29s (B1950), 12h29m06.700s +02d03m08.60s (J2000).
B1950_POSITION, J2000_POSITION = (186.638525, 2.328692), (187.277917, 2.052389)
B1950_TABLE = pd.DataFrame([("3C273", *B1950_POSITION)], columns=["id", "ra", "dec"])
VOTABLE = """<VOTABLE version="1.3" xmlns="http://www.ivoa.net/xml/VOTable/v1.3"><RESOURCE>
<COOSYS ID="frame" system="eq_FK4" equinox="B1950"/><TABLE>
<FIELD name="ra" datatype="double" {0}/><FIELD name="dec" datatype="double" {0}/>
<DATA><TABLEDATA><TR><TD>186.638525</TD><TD>2.328692</TD></TR></TABLEDATA></DATA>
</TABLE></RESOURCE></VOTABLE>"""


def assert_position(table, expected=J2000_POSITION):
    assert table[["ra", "dec"]].iloc[0].tolist() == pytest.approx(expected, abs=2e-4)


def build_survey_table(**columns):
    return pd.DataFrame({"TARGETID": [1, 2, 3], "RA": 150.0, "DEC": 2.0, **columns})


@pytest.mark.parametrize(
    "text",
    [
        "id,ra,dec,Equinox\na,186.638525,2.328692,B1950\nb,1,1,J2000\n",
        "id,ra,dec,equinox\na,12:26:33.246,+02:19:43.29,1950.0\n",
        "id,ra,dec,Epoch\na,186.638525,2.328692,1950\n",
        "id,ra,dec,frame\na,186.638525,2.328692,fk4\n",
        "# Equinox: B1950\nid,ra,dec\na,186.638525,2.328692\n",
        "id,RA (B1950),Dec (B1950)\na,12:26:33.246,+02:19:43.29\n",
        "id,RA [deg B1950],Dec [deg]\na,186.638525,2.328692\n",
        "id,RAB1950,DEB1950\na,186.638525,2.328692\n",
        "id,RA1950,DEC1950\na,186.638525,2.328692\n",
        "id,_RAJ2000,_DEJ2000,RAB1950,DEB1950,equinox\na,187.277917,2.052389,186.6,2.3,B1950\n",
        "id,ra,dec,epoch,equinox\na,187.277917,2.052389,J2016.0,\n",
    ],
)
def test_equinox_in_text_is_applied_exactly_once(tmp_path, text):
    (tmp_path / "targets.csv").write_text(text)
    table = open_targets(tmp_path / "targets.csv").table()
    assert_position(table)
    assert_position(open_targets(table).table())


@pytest.mark.parametrize("hdu_index", [0, 1])
@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"RADESYS": "FK4"}, J2000_POSITION),
        ({"EQUINOX": 1950.0}, J2000_POSITION),
        ({"RADESYS": "ICRS", "EQUINOX": 1950.0}, B1950_POSITION),
        ({"EQUINOX": 2000.0}, B1950_POSITION),
    ],
)
def test_equinox_in_a_fits_header_is_applied(tmp_path, hdu_index, keywords, expected):
    hdus = fits.HDUList([fits.PrimaryHDU(), fits.table_to_hdu(Table.from_pandas(B1950_TABLE))])
    hdus[hdu_index].header.update(keywords)
    hdus.writeto(tmp_path / "targets.fits")
    assert_position(open_targets(tmp_path / "targets.fits").table(), expected)


@pytest.mark.parametrize("reference", ['ref="frame"', ""])
def test_votable_coordinate_system_is_applied(tmp_path, reference):
    (tmp_path / "targets.xml").write_text(VOTABLE.format(reference))
    assert_position(open_targets(tmp_path / "targets.xml").table())


@pytest.mark.parametrize(
    ("description", "expected"),
    [("Right ascension (B1950)", J2000_POSITION), ("RA (J2016.0)", B1950_POSITION)],
)
def test_equinox_in_a_column_description_is_applied(description, expected):
    table = Table.from_pandas(B1950_TABLE)
    table["ra"].description = description
    assert_position(open_targets(table).table(), expected)


def test_sky_coordinates_override_the_header():
    positions = SkyCoord([B1950_POSITION], unit="deg", frame="fk4")
    table = Table({"position": positions}, meta={"EQUINOX": 1950.0})
    assert_position(open_targets(table).table())


def test_each_side_table_has_its_own_equinox():
    side_table = B1950_TABLE.assign(equinox="B1950")
    targets = open_targets(build_survey_table(), sky=side_table, pointings=side_table)
    assert_position(targets.table(), (150, 2))
    assert_position(targets.table()[-1:])
    assert_position(targets.tables["pointings"])
    assert "from B1950 to J2000" in targets.notes[-1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (build_survey_table(equinox="apparent"), "'apparent', but expected an equinox"),
        (build_survey_table(equinox=["B1950", "", "J2000"]), "row 2: 'equinox' is empty"),
        (B1950_TABLE.rename(columns={"ra": "RA1950", "dec": "DEJ2000"}), "2 equinoxes"),
        (Table.from_pandas(B1950_TABLE), "coordinate system 'GAPPT'"),
        (build_survey_table(RA=[1, None, 2]), "row 2: 'RA' is empty, but every target needs"),
        (build_survey_table(DEC=[1, None, 2]), "row 2: 'DEC' is empty, but every target needs"),
        (build_survey_table(NUMOBS=[1, 2, 3]), "NUMOBS may be"),
        (build_survey_table(NUMOBS_MORE=0), "no galaxy to schedule"),
        (build_survey_table(targetType=[1, 2, 9]), "row 3: 'targetType' is '9', but expected"),
        (build_survey_table(type=[1, 2, 3]), "may be PFS target types"),
    ],
)
def test_ambiguous_list_is_rejected_with_its_cause(table, message):
    if isinstance(table, Table):
        table.meta["RADESYS"] = "GAPPT"
    with pytest.raises(InputError, match=message):
        open_targets(table)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"NUMOBS": [1, 2, 4], "NUMOBS_INIT": 4, "NUMOBS_MORE": [3, 2, 0]}, [3, 2]),
        ({"NUMOBS": 0, "NUMOBS_INIT": [4, 1, 2]}, [4, 1, 2]),
    ],
)
def test_desi_request_is_the_remaining_count(columns, expected):
    assert open_targets(build_survey_table(**columns)).table()["exposures"].tolist() == expected


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"targetType": [1, 2, 3]}, {}, ["all", "sky", "fluxstd"]),
        ({"target_type": [1.0, 4.0, 5.0]}, {}, ["all"]),
        ({"type": [1, 2, 3]}, {"type_column": "type"}, ["all", "sky", "fluxstd"]),
        ({"type": [1, 2, 3]}, {"type_column": "none"}, ["all"] * 3),
        ({"type": [1, 2, 3]}, {"class_column": "type"}, ["1", "2", "3"]),
        ({"type": [3, 3, 6]}, {}, ["all"] * 3),  # SDSS: galaxy and star
        ({"TYPE": "PSF", "OBJTYPE": ["TGT", "SKY", "TGT"]}, {}, ["all", "sky", "all"]),
    ],
)
def test_type_column_sets_the_role(columns, options, expected):
    table = open_targets(build_survey_table(**columns), **options).table()
    assert table["class"].tolist() == expected
