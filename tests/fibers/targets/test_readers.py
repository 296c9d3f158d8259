"""Target lists and their side tables, in common file layouts."""

import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table

from galviz import FiberPlanner, InputError, Sweep, open_targets
from galviz.fibers.targets.readers import guess_columns

TARGETS = pd.DataFrame({"id": [7, 8], "ra": 1, "dec": 2, "class": 1, "exposures": 1})


@pytest.fixture
def write_csv(tmp_path):
    def save(text):
        (tmp_path / "list.csv").write_text(text)
        return tmp_path / "list.csv"

    return save


@pytest.mark.parametrize(
    ("name", "text", "row"),
    [
        ("black_dots", "x [cm],y [m],r_mm\n1,0.1,1.5\n", [10, 100, 1.5]),
        ("reach", "id,fiber\n8.0,3.0\n", [1, 3]),
    ],
)
def test_side_table_values_are_parsed(write_csv, name, text, row):
    table = open_targets(TARGETS, **{name: write_csv(text)}).tables[name]
    assert table.iloc[0].tolist() == pytest.approx(row)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("black_dots", "x,y,diameter\n1,2,3\n", "no 'r' column"),
        ("black_dots", "x,y,r\n7100,2,1\n", "outside -300 to 300 mm"),
        ("reach", "id;fiber\n8.000;3\n", "not among the targets"),
        ("fiber_map", "cob,fiberId\n1,5\n2,5\n", "line 3: 'fiberId' is '5', a duplicate"),
    ],
)
def test_invalid_side_table_is_rejected(write_csv, name, text, message):
    with pytest.raises(InputError, match=message):
        open_targets(TARGETS, **{name: write_csv(text)})


def test_black_dots_with_a_reach_table_are_rejected():
    with pytest.raises(InputError, match="`black_dots` cannot apply"):
        open_targets(TARGETS, reach="pairs.csv", black_dots="dots.csv")


def test_calibrator_cells_do_not_affect_galaxies(write_csv):
    text = "id,ra,dec,priority,exptime (minutes)\na,1,2,1,30\nb,1,2,2,15\nc,1,2,sky,inf\n"
    targets = open_targets(write_csv(text))
    assert (targets["weight"][:2].tolist(), targets["exposures"][:2].tolist()) == ([2, 1], [2, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,ra,dec,priority,exposures\na,1,2,1,1\nb,1,2,2?,1\n", "line 3: 'priority'"),
        ("id,ra,dec,class,exposures\n1E+15,1,2,1,1\n", "scientific notation"),
        ("a 1:0:0 2:0:0 900 1\nb 1 2 900 1\n", "line 2: 'ra'"),
        ("id,ra,dec\na,10:61:00,2:00:00\n", "line 2: 'ra'"),
        ("id,ra,dec\na,150:07:30,2:00:00\n", "`ra_unit`"),
        ("id,ra [galactic],dec\na,1,2\n", "is in galactic"),
        ("id,ra,dec,exposures [mag]\na,1,2,3\n", "is in mag"),
        ("id,ra,dec,exptime_total\na,1,2,3\n", "exptime_total may be the time"),
        ("id,ra,dec,single_exptime\na,1,2,450\nb,1,2,900\n", "450.0, 900.0"),
        ("KEY,LAT,LON,T,P\n1,2,15,900,1\n", "no 'ra' column. Its columns are KEY, LAT"),
        ("KEY LAT LON T P\n1 2 15 900 1\n", "no 'ra' column"),
        ("# KEY LAT LON T P\n1 2 15 900 1\n", "no 'ra' column"),
        ("# Object key, latitude, longitude, time, tier, in that order\n1 2 15 900 1\n", "header"),
        ("Object key LAT LON T P\n1 2 15 900 1\n", "no header"),
        ("a,150,2,900,1\n", "no header"),
        ("a 150 2 1 1800\n", "does not match the ETS"),
        ("a 150 2 3 12\n", "does not match the ETS"),
        ("a 10 00 30.0 -00 30 00 900\n", "does not match the ETS"),
    ],
)
def test_invalid_cell_or_header_is_rejected(write_csv, text, message):
    with pytest.raises(InputError, match=message):
        open_targets(write_csv(text))


def test_callable_setting_is_rejected_and_sweep_accepts_scalars():
    with pytest.raises(InputError, match="`epochs` cannot be"):
        FiberPlanner(epochs=lambda: 3)
    trials = Sweep(FiberPlanner(), {"width": 4, "method": "exact"}).trials
    assert trials == [{"width": 4, "method": "exact"}]


def approximate_first_target(targets):
    return pytest.approx((targets["ra"][0], targets["dec"][0], targets["exposures"][0]))


@pytest.mark.parametrize(
    "text",
    [
        "NUMBER,DELTA_J2000,ALPHA_J2000,PRIO,TEXP\n1,-0.5,150.125,1,1800\n",
        "TARGETID,TARGET_RA,TARGET_DEC,PROGRAM,NEXP\n1,150.125,-0.5,dark,2\n",
        "#   1 NUMBER Id\n#   2 DELTA_J2000 Dec [deg]\n#   3 ALPHA_J2000 RA [deg]\n#   4 NEXP N\n"
        "1 -0.5 150.125 2\n",
        "id,ra,dec,exptime\na,10:00:30.0,-00:30:00,1800\n",
        "id,RAJ2000,DEJ2000,exptime\na,10 00 30.0,\u221200 30 00,1800\n",
        "id,ra,dec,exptime\na,10h00m30s,-0d30m,1800\n",
        "id,ra,dec,exptime\na,150°07′30″,-00°30′00″,1800\n",
        "id;RA (J2000);Dec (J2000);exptime\na;10:00,5;-0:30;1800\n",
        "id,ra [hours],dec,exptime (hrs)\na,10.00833333333,-0.5,0.5\n",
        "id,ra_hours,dec_deg,exptime_minutes\na,10.00833333333,-0.5,30\n",
        "id,ra,dec,exposures [min]\na,150.125,-0.5,30\n",
        "id,RAh,RAm,RAs,DE-,DEd,DEm,DEs,visits (count)\na,10,0,30.0,-,0,30,0,2\n",
        "#Title: x\n\nName;_RAJ2000;_DEJ2000;RAJ2000;DEJ2000;exptime\n"
        ' ;deg;deg;"h:m:s";"d:m:s";min\n--;--;--;--;--;--\na;150.125;-0.5;10 00 30;-00 30 00;30\n',
        "id,ra,dec,exptime,single_exptime\na,150.125,-0.5,3600,1800\n",
        "# my list\na 150.125 -0.5 1800 4\n",
    ],
)
def test_common_list_layouts_are_parsed(write_csv, text):
    assert approximate_first_target(open_targets(write_csv(text))) == (150.125, -0.5, 2)


def test_explicit_columns_and_units_are_applied(write_csv):
    path = write_csv(
        "key,lon,lat,ra,tier,t_min,p,mode,use\na,10.5,-0.5,7,x,30,3,m,\nb,1,2,7,,0,0,,sky"
    )
    roles = ("id", "ra", "dec", "class", "seconds", "priority", "resolution", "type")
    labels = ("key", "lon", "lat", "tier", "t_min", "p", "mode", "use")
    named = {f"{role}_column": label for role, label in zip(roles, labels, strict=True)}
    sky = pd.DataFrame({"lon": [2], "dec": [3]})
    targets = open_targets(path, sky=sky, ra_unit="h", time_unit="min", **named)
    assert approximate_first_target(targets) == (157.5, -0.5, 2)
    assert targets.table()[["id", "class", "resolution"]].to_numpy().tolist() == [
        ["a", "x", "M"],
        ["b", "sky", ""],
        ["sky-1", "sky", ""],
    ]
    with pytest.raises(InputError, match="`time_unit`"):
        open_targets(path, **named)


def test_positions_only_list_opens_with_notes():
    targets = open_targets(Table({"place": SkyCoord([10, 20], [1, 2], unit="deg")}))
    assert (targets["id"].tolist(), targets.classes) == (["1", "2"], ["all"])
    assert approximate_first_target(targets) == (10, 1, 1)
    assert [note.split(",")[0].split()[-2] for note in targets.notes] == ["id", "class", "time"]
    assert not open_targets(TARGETS).notes


def test_reach_table_requires_an_id_column():
    with pytest.raises(InputError, match="`id_column`"):
        open_targets(TARGETS.drop(columns="id"), reach=pd.DataFrame({"id": [1], "fiber": 1}))


def test_column_can_be_disabled_and_negative_ra_wraps():
    targets = open_targets(TARGETS.assign(ra=-0.1, exposures=0), exposures_column="none")
    assert approximate_first_target(targets) == (359.9, 2, 1)


def test_exposure_seconds_option_overrides_single_exptime():
    table = Table({"id": [1], "ra": [1], "dec": [1], "exptime": [2000]})
    table.meta["single_exptime"] = 1800
    for options, length, exposures in (({}, 1800, 2), ({"exposure_seconds": 900}, 900, 3)):
        targets = open_targets(table, **options)
        assert (targets.exposure_seconds, targets["exposures"][0]) == (length, exposures)
        assert targets["seconds"][0] == 2000


@pytest.mark.parametrize(
    ("priorities", "best", "weights"),
    [
        ([0, 9], "auto", [2, 1]),
        ([0, 9], "highest", [1, 2]),
        ([3400, 1400], "auto", [0, 0]),
        ([3400, 1400], "highest", [2, 1]),
        ([3400, 1400], "lowest", [1, 2]),
    ],
)
def test_best_priority_sets_the_weight_order(priorities, best, weights):
    targets = open_targets(TARGETS.assign(priority=priorities), best_priority=best)
    assert targets["weight"].tolist() == weights
    assert len(targets.notes) == (best == "auto")


def test_extra_columns_are_exact_and_center_ignores_sky(write_csv):
    text = (
        "id,ra,dec,class,exptime,obj_id,code,mag,huge,\n"
        f"a,1,2,1,900,{2**62 + 1},007,24.125,{2**70},\nb,1,2,1,900,,1,,1,\n"
    )
    sky = pd.DataFrame({"id": ["s"], "ra": 9, "dec": 9, "obj_id": 5, "code": 1.5})
    targets = open_targets(write_csv(text), sky=sky)
    extra_columns = targets.own_columns
    assert list(extra_columns) == ["obj_id", "code", "mag", "huge"] and len(extra_columns) == 3
    assert [extra_columns[name][0] for name in extra_columns] == [
        2**62 + 1,
        "007",
        24.125,
        str(2**70),
    ]
    assert extra_columns["obj_id"].fillna(0).tolist()[1:] == [0, 5]
    assert targets.center == [1, 2, 0]


def test_saving_over_the_source_is_rejected(write_csv):
    path = write_csv(TARGETS.assign(mag=20).to_csv(index=False))
    with pytest.raises(InputError, match="already an input"):
        open_targets(path).save(path)


def test_guessed_columns_match_the_reader_defaults(write_csv):
    columns, guesses = guess_columns(
        write_csv("key,RAJ2000,Dec,DEC,priority,exptime\na,1,2,2,1,9\n")
    )
    assert columns == ["key", "RAJ2000", "Dec", "DEC", "priority", "exptime"]
    assert guesses == {
        "ra_column": "RAJ2000",
        "class_column": "priority",
        "priority_column": "priority",
        "seconds_column": "exptime",
    }
    assert guess_columns(write_csv("a 150 2 900 1\n")) == ([], {})


@pytest.mark.parametrize(
    ("ra", "time"),
    [("raHours", "ExptimeHours"), ("RA/hours", "exptime/h"), ("rahours", "EXPTIMEH")],
)
def test_unit_suffix_is_recognized_with_any_separator(ra, time):
    targets = open_targets(pd.DataFrame({ra: [10], "dec": [2], time: [1.5]}))
    assert (targets["ra"][0], targets["exposures"][0]) == (150, 6)


def test_time_unit_with_a_count_column_is_rejected():
    with pytest.raises(InputError, match="'exposures' is a count"):
        open_targets(TARGETS, time_unit="h")


def test_saved_list_round_trips_exposure_seconds_and_extra_columns(tmp_path):
    table = TARGETS.assign(priority=[300, 20], mag=[21.5, 20.5], single_exptime=450)
    targets = open_targets(table, rank_column="-mag")
    targets.save(tmp_path / "list.csv")
    reopened = open_targets(tmp_path / "list.csv", rank_column="rank")
    assert reopened.data.equals(targets.data) and reopened.exposure_seconds == 450
    assert reopened.own_columns["mag"].tolist() == [21.5, 20.5]
