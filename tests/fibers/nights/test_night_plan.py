"""Night plans, checked with astropy's own frames."""

import socket
import warnings
from datetime import date, datetime

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import AltAz, EarthLocation, SkyCoord, get_body
from astropy.time import Time
from astropy.utils import iers

import galviz
from galviz.cli import main
from galviz.fibers.instruments.pfs import PrimeFocusSpectrograph
from galviz.fibers.nights.config import NightConfig
from galviz.fibers.nights.plan import format_utc
from galviz.fibers.nights.window import ObservingWindow
from galviz.fibers.scheduling.request import build_request

SUBARU = EarthLocation.from_geodetic(-155.4760, 19.8255, 4139)
OCTOBER = {"start_date": "2027-10-01", "end_date": "2027-10-31"}


def measure_conditions(plan):
    """Return angles in degrees, shape (exposure, sample), from the start to the end of each."""
    with (
        iers.conf.set_temp("auto_download", False),
        iers.conf.set_temp("auto_max_age", None),
        iers.conf.set_temp("iers_degraded_accuracy", "ignore"),
        warnings.catch_warnings(action="ignore"),
    ):
        offsets = np.outer(plan["exptime"], np.linspace(0, 1, 4)) * u.s
        times = Time(plan["start_utc"].tolist())[:, None] + offsets
        frame = AltAz(obstime=times, location=SUBARU)
        ra, dec, angle = (plan[name].to_numpy()[:, None] for name in ("ra", "dec", "pa"))
        field = SkyCoord(ra, dec, unit="deg").transform_to(frame)
        pole = SkyCoord(0, 90, unit="deg", frame="fk5", equinox=times[0, 0]).transform_to(frame)
        sun, moon = (get_body(name, times, SUBARU).transform_to(frame) for name in ("sun", "moon"))
        return {
            "elevation": field.alt.deg,
            "sun_elevation": sun.alt.deg,
            "moon_elevation": moon.alt.deg,
            "moon_separation": field.separation(moon).deg,
            # The observatory's definition: the direction from the zenith to the pole, plus PA.
            "rotator_angle": (field.position_angle(pole).deg + angle + 180) % 360 - 180,
        }


def assert_within_limits(plan, elevation=(30, 85), sun=-18, rotator=174, moon=30):
    angles = measure_conditions(plan)
    assert elevation[0] <= angles["elevation"].min() and angles["elevation"].max() <= elevation[1]
    assert angles["sun_elevation"].max() <= sun
    assert abs(angles["rotator_angle"]).max() <= rotator
    assert abs(np.diff(angles["rotator_angle"])).max() < 180
    assert ((angles["moon_elevation"] < 0) | (angles["moon_separation"] >= moon)).all()
    gaps = pd.to_datetime(plan["start_utc"]).diff().dt.total_seconds()[1:]
    assert (gaps >= plan["exptime"][1:] + 300).all()
    return angles


def build_targets(*centers, exposures=1):
    """Return 20 galaxies around each of ``centers``."""
    positions = np.repeat(centers, 20, axis=0) + np.random.default_rng(0).uniform(
        -0.3, 0.3, (20 * len(centers), 2)
    )
    table = pd.DataFrame(positions, columns=["ra", "dec"])
    return table.assign(id=[f"g{index}" for index in table.index], exposures=exposures)


def plan_program(table, observed=None, **settings):
    targets = galviz.open_targets(table, **({} if observed is None else {"observed": observed}))
    return galviz.ProgramPlanner(targets, effort=0.02, **settings).fit()


def test_perseus_in_october_is_within_every_limit(real_data, command, tmp_path):
    path = real_data / "fibers" / "uploader_perseus.csv"
    dates = ["--start-date", "2027-10-01", "--end-date", "2027-10-31", "--effort", "0.1"]
    result = command("fibers", "program", path, *dates, "--night-plan-out", tmp_path / "n.csv")
    plan = pd.read_csv(tmp_path / "n.csv")
    assert result["completed"] == 539 and len(plan) == result["exposures"]
    assert plan["night"].between("2027-10-01", "2027-10-31").all()
    angles = assert_within_limits(plan)
    for name in ("elevation", "rotator_angle", "moon_separation", "moon_elevation"):
        assert plan[name].to_numpy() == pytest.approx(angles[name].mean(1), abs=0.3)


@pytest.mark.parametrize("subcommand", ["program", "assign"])
def test_perseus_in_may_is_refused_with_the_dates(real_data, capsys, subcommand):
    path = str(real_data / "fibers" / "uploader_perseus.csv")
    with pytest.raises(SystemExit, match="2"):
        main(["fibers", subcommand, path, "--start-date", "2027-05-01", "--end-date", "2027-05-15"])
    message = capsys.readouterr().err
    assert "from 2027-05-01 to 2027-05-15" in message and "--start-date" in message


@pytest.mark.parametrize(
    ("pointing", "night", "settings", "limits"),
    [
        ((20, 19, 0), "2027-10-01", {}, {}),  # it passes within 1° of the zenith
        ((20, 60, 0), "2027-10-01", {}, {}),  # the rotator would cross 180° at transit
        ((0, 0, 0), "2027-10-08", {"min_moon_separation": 80}, {"moon": 80}),  # after moonset
        ((50, 0, 0), "2027-10-08", {"min_moon_separation": 180}, {"moon": 180}),
        ((330, 0, 0), "2027-10-01", {"max_sun_elevation": -6}, {"sun": -6}),
        ((20, 0, 0), "2027-10-01", {"max_rotator_angle": 40}, {"rotator": 40}),
        ((20, 9, 0), "2027-10-01", {"min_elevation": 45, "max_elevation": 75},
         {"elevation": (45, 75)}),
    ],
)  # fmt: skip
def test_a_full_night_obeys_the_limits_and_extends_to_them(pointing, night, settings, limits):
    config = NightConfig(start_date=night, end_date=night, **settings)
    window = ObservingWindow(PrimeFocusSpectrograph.site, config, 900, 300)
    pointings = pd.DataFrame([pointing], columns=["ra", "dec", "pa"])
    times = window.schedule_exposures(pointings, np.array([99]))["start_time"].to_numpy()

    def build_table(start_times):
        table = pointings.iloc[[0] * len(start_times)].reset_index(drop=True)
        return table.assign(start_utc=format_utc(start_times), exptime=900.0)

    assert len(times) > 3
    assert_within_limits(build_table(times), **limits)
    for time in (times[0] - 300, times[-1] + 1200 + 300):
        with pytest.raises(AssertionError):
            assert_within_limits(build_table([time]), **limits)


def test_a_distant_date_uses_no_network_and_changes_no_astropy_setting(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was opened"))
    settings = {name: getattr(iers.conf, name) for name in iers.conf}
    config = NightConfig(start_date="2090-10-01", end_date="2090-10-30")
    window = ObservingWindow(PrimeFocusSpectrograph.site, config, 900, 300)
    pointings = pd.DataFrame({"ra": [20], "dec": 0, "pa": 0})
    with warnings.catch_warnings(action="error"):
        times = window.schedule_exposures(pointings, np.array([30]))["start_time"]
    assert settings == {name: getattr(iers.conf, name) for name in iers.conf}
    plan = pd.DataFrame({"start_utc": format_utc(times), "exptime": 900, "ra": 20, "dec": 0})
    assert_within_limits(plan.assign(pa=0))


def test_a_night_is_named_by_its_local_evening_and_sets_the_year(tmp_path):
    run = plan_program(build_targets((90, 0)), start_date="2031-10-10", end_date="2031-10-10")
    plan = galviz.open_run(run.save(tmp_path / "run.nc")).get_night_plan()
    assert plan.equals(run.get_night_plan()) and set(plan["night"]) == {"2031-10-10"}
    assert plan["start_utc"].str.startswith("2031-10-11T1").all()  # after midnight in Hawaii
    assert run.table()["year"].to_numpy() == pytest.approx(2031.77, abs=0.01)


def test_targets_that_are_not_observable_in_the_window_are_named_and_get_no_pointing():
    run = plan_program(build_targets((20, 0), (200, 0)), **OCTOBER)
    status = run.get_target_status()
    assert status["status"].tolist() == ["completed"] * 20 + ["unobservable"] * 20
    assert "2027-10-01 to 2027-10-31" in status["reason"][20] and "2027-10-31" in run.why("g20")
    assert run.metrics["shortfall_cause"] == "observing_window"
    assert "2027-10-31: 20." in run.headline() and (run.get_night_plan()["ra"] < 30).all()


def test_a_program_is_cut_to_a_short_window_and_given_pointings_are_refused():
    table = build_targets((20, 0), (22, 0), (24, 0), exposures=10)
    dates = {"start_date": "2027-10-01", "end_date": "2027-10-01"}
    run = plan_program(table, **dates)
    assert len(run.get_night_plan()) == run.metrics["exposures"] < 30
    assert 30 < run.metrics["completed"] < 60 and "too little observable time" in run.headline()
    with pytest.raises(galviz.InputError, match=r"only 2\d of 42 exposures .* 2027-10-01"):
        galviz.FiberScheduler(galviz.open_targets(table), pointing=(22, 0, 0), **dates).fit()


@pytest.fixture(scope="module")
def three_nights():
    """Return targets, settings and a run whose time order differs from its pointing order."""
    table = build_targets((60, 0), (330, 0), exposures=9)[:35]
    settings = OCTOBER | {"min_elevation": 66}
    return table, settings, plan_program(table, **settings)


def test_a_lost_night_moves_its_exposures_and_keeps_the_earlier_nights(three_nights):
    table, settings, run = three_nights
    before = run.get_night_plan()
    after = plan_program(table, lost_nights=["2027-10-02"], **settings).get_night_plan()
    assert "2027-10-02" in before["night"].values and "2027-10-02" not in after["night"].values
    is_earlier = before["night"] == "2027-10-01"
    assert len(after) == len(before) and after[is_earlier].equals(before[is_earlier])


def test_a_replan_discounts_a_lost_night_of_its_log_and_resumes_after_the_log(
    three_nights, tmp_path
):
    table, settings, run = three_nights
    plan = run.get_night_plan()
    assert not plan["pointing"].is_monotonic_increasing
    run.write(log := tmp_path / "schedule.csv")
    last_number = int(plan["cumulative_exposure"][plan["night"] <= "2027-10-02"].max())
    replan = plan_program(
        table, log, observed_until=last_number, lost_nights="2027-10-02", **settings
    )
    rows = replan.table()
    observed_times = set(rows["start_utc"][rows["observed"].notna()])
    assert observed_times == set(plan["start_utc"][plan["night"] == "2027-10-01"])
    assert replan.get_night_plan()["night"].min() == "2027-10-03"
    assert replan.metrics["completed"] == 35
    assert rows.sort_values("cumulative_exposure")["start_utc"].is_monotonic_increasing


@pytest.mark.parametrize(
    "value",
    [" 2027-10-1", "2027/10/01", "20271001", "1 Oct 2027", "October 1, 2027", date(2027, 10, 1),
     datetime(2027, 10, 1, 20), pd.Timestamp("2027-10-01"), np.datetime64("2027-10-01")],
)  # fmt: skip
def test_unambiguous_dates_are_accepted(value):
    assert galviz.ProgramPlanner(start_date=value).start_date == "2027-10-01"


def test_a_comma_before_the_year_does_not_separate_lost_nights():
    planner = galviz.ProgramPlanner(lost_nights="Oct 1, 2027, 2027-10-02; October 3, 2027")
    assert planner.lost_nights == ["2027-10-01", "2027-10-02", "2027-10-03"]


@pytest.mark.parametrize("text", ["2027-10-02", "2027", "9999-10-02T08:00", "10/2/2027 8:30"])
def test_a_logged_start_requires_an_iso_date_and_a_time(text):
    log = pd.DataFrame({"id": ["a"], "exposure": 1, "fiber": 1, "start_utc": text})
    with pytest.raises(galviz.InputError, match=r"row 1: 'start_utc' .* expected a time"):
        galviz.open_targets(pd.DataFrame({"id": ["a"], "ra": 150, "dec": 2}), observed=log)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start_date": "01/10/2027"}, "year-month-day"),
        ({"start_date": "2027-02-30"}, "year-month-day"),
        ({"start_date": 2027}, "year-month-day"),
        ({"end_date": "2150-01-01"}, "2000 to 2098"),
        ({"start_date": "2027-10-01"}, "requires both"),
        ({"lost_nights": ["2027-10-01"]}, "requires both"),
        (OCTOBER | {"end_date": "2027-09-30"}, "0 to 365 days after"),
        (OCTOBER | {"end_date": "2029-09-30"}, "0 to 365 days after"),
        (OCTOBER | {"lost_nights": "2027-10-02 2026-10-03"}, "contains 2026-10-03, outside"),
        (OCTOBER | {"min_elevation": 86}, "must be less than"),
    ],
)
def test_invalid_dates_and_limits_are_refused(settings, message):
    with pytest.raises(galviz.InputError, match=message):
        plan_program(build_targets((20, 0)), **settings)


def test_a_night_plan_requires_dates_and_a_site(capsys):
    table = pd.DataFrame({"id": ["a"], "fiber": 1})
    scheduler = galviz.FiberScheduler(galviz.open_targets(table, reach=table), exposures=1)
    with pytest.raises(galviz.InputError, match="Set `start_date`"):
        scheduler.fit().get_night_plan()
    scheduler.configure(**OCTOBER)
    with pytest.raises(galviz.InputError, match="instrument with a site"):
        scheduler.fit()
    with pytest.raises(SystemExit, match="2"):
        main(["fibers", "program", "--night-plan-out", "nights.csv"])
    assert "--night-plan-out requires --start-date" in capsys.readouterr().err


def test_perseus_with_the_uploaders_bench_keeps_both_rotator_angles_within_the_limit(real_data):
    path = real_data / "fibers" / "uploader_perseus.csv"
    targets = galviz.open_targets(path, instrument="pfs_uploader")
    scheduler = galviz.FiberScheduler(targets, pointing=(50, 41.5, 70), exposures=16, **OCTOBER)
    window = build_request(targets, scheduler.build_config()).window
    pointings = pd.DataFrame({"ra": [50], "dec": 41.5, "pa": 70})
    times = window.schedule_all_exposures(pointings, np.array([16]))["start_time"]
    plan = pd.DataFrame({"start_utc": format_utc(times), "exptime": 900, "ra": 50, "dec": 41.5})
    for angle in (70, 160):
        assert_within_limits(plan.assign(pa=angle))
