"""Replanning from an observing log."""

import pandas as pd
import pytest

import galviz
from galviz import InputError
from galviz.io.tables.writers import write_table
from tests.fibers.scheduling.fields import (
    POINTING,
    build_cluster_table,
    build_single_fiber_tables,
    fit_schedule,
)

TABLE = build_cluster_table(400, 0.05)


@pytest.fixture(scope="module")
def schedule():
    return fit_schedule(TABLE, 14, effort=0.05).table()


def list_planned_exposures(table, reach, exposures, log, **settings):
    rows = fit_schedule(
        table, exposures, reach=reach, observed=pd.DataFrame(log), **settings
    ).table()
    return rows.loc[rows.reindex(columns=["observed"])["observed"].isna(), "exposure"].tolist()


def test_log_of_another_pointing_is_rejected(schedule):
    with pytest.raises(InputError, match="was taken at RA 150, Dec 2, position angle 0"):
        fit_schedule(TABLE, 14, (150, 2, 1), observed=schedule, observed_until=7)
    minimal_log = schedule[["exposure", "fiber", "id"]]
    with pytest.raises(InputError, match=r"out of that fiber's reach .* Check that `pointing`"):
        fit_schedule(TABLE, 14, (150.02, 2, 0), observed=minimal_log, observed_until=7)


def test_pointing_defaults_to_the_logged_one(schedule):
    rows = fit_schedule(TABLE, 14, [], observed=schedule, observed_until=7, effort=0).table()
    assert set(rows["pointing_ra"]) == {POINTING[0]}


def test_log_with_mixed_resolutions_in_one_exposure_is_rejected():
    table, reach = build_single_fiber_tables(exposures=2, resolution=["L", "M"])
    reach["fiber"] = [1, 2]
    with pytest.raises(InputError, match="another resolution"):
        fit_schedule(table, 4, reach=reach, observed=reach.assign(exposure=1))


@pytest.mark.parametrize(("seconds", "expected"), [(90, [2, 3]), (100, [2]), (900, [2])])
def test_logged_exposure_counts_for_its_exptime(seconds, expected):
    table, reach = build_single_fiber_tables(exptime=[1000])
    assert (
        list_planned_exposures(table, reach, 4, reach.assign(exposure=1, exptime=seconds))
        == expected
    )


@pytest.mark.parametrize(
    ("observed", "until", "expected"),
    [
        (["no", "yes"], 0, [3, 4]),
        ([1, 0], 0, [2, 3]),
        ([True, False], 2, [3, 4]),  # the second was lost
        ([True, False, False], 2, [3, 4]),  # false is never counted, even before later rows
        ([True, None, None], 2, [3]),  # a replanned schedule, of which one more is now taken
        ([True, None, None], 0, [2, 3]),  # planned rows count only up to observed_until
        ([True, False, None], 3, [4]),
    ],
)
def test_rows_marked_not_observed_do_not_count(observed, until, expected):
    table, reach = build_single_fiber_tables(exposures=[3])
    log = {"id": "g0", "fiber": 1, "exposure": range(1, len(observed) + 1), "observed": observed}
    assert list_planned_exposures(table, reach, 6, log, observed_until=until) == expected


def test_log_with_fiber_ids_requires_the_fiber_map(schedule):
    mapping = pd.DataFrame({"cob": range(1, 2395), "fiberId": range(2394, 0, -1)})
    first = schedule[schedule["exposure"] == 1]
    log = first[["exposure", "id"]].assign(fiberId=2395 - first["fiber"])
    rows = fit_schedule(TABLE, 14, observed=log, fiber_map=mapping, effort=0).table()
    assert rows["fiber"][rows["observed"]].tolist() == first["fiber"].tolist()
    with pytest.raises(InputError, match="`fiber_map`"):
        fit_schedule(TABLE, 14, observed=log)


def test_replan_keeps_working_sky_fibers():
    table = galviz.synthetic_targets(1000, calibrators=1000).table()
    before = fit_schedule(table, 12, sky_fibers=30, effort=0).table()
    sky = set(before.query("`class` == 'sky'")[["fiber", "id"]].itertuples(index=False))
    lost = min(sky)
    options = {"observed": before, "observed_until": 4, "broken_fibers": [lost.fiber]}
    after = fit_schedule(table, 12, sky_fibers=30, effort=0, **options).table()
    last = after.query("`class` == 'sky' and exposure == 12")[["fiber", "id"]]
    assert sky - set(last.itertuples(index=False)) == {lost} and len(last) == 30


@pytest.mark.parametrize(("until", "taken"), [(2, [2, 0]), (6, [4, 2])])
def test_observed_until_counts_across_pointings(until, taken):
    table, pointings = TABLE.assign(exposures=1), [(150, 2, 0), (150.01, 2, 30)]
    before = fit_schedule(table, 4, pointings, effort=0).table()
    after = fit_schedule(table, 4, pointings, observed=before, observed_until=until, effort=0)
    assert after.part("pointings")["taken"].values.tolist() == taken


@pytest.mark.parametrize(
    ("heading", "seconds"), [("exptime_hours", 7200), ("exptime_min", 120), ("eff_exptime_s", 2)]
)
def test_log_time_unit_is_read_from_the_label_suffix(heading, seconds):
    table, reach = build_single_fiber_tables(exposures=[9])
    targets = galviz.open_targets(
        table, reach=reach, observed=reach.assign(exposure=1, **{heading: 2})
    )
    assert targets.tables["observed"]["seconds"].tolist() == [seconds]


def test_two_resolution_schedule_replans_with_its_exported_pointings():
    table = TABLE.assign(exposures=2, resolution=["L", "M"] * 200)
    first = fit_schedule(table, 8, effort=0)
    again = fit_schedule(
        table,
        8,
        [],
        pointings=first.pointings(),
        observed=first.table(),
        observed_until=7,
        effort=0,
    )
    pointings, logged = again.part("pointings"), again.table().query("observed")
    assert (pointings["taken"].sum(), pointings["exposures"].sum()) == (7, 8)
    assert sorted(logged["id"]) == sorted(first.table().query("exposure <= 7")["id"])


@pytest.mark.parametrize("suffix", [".csv", ".ecsv", ".fits", ".parquet"])
def test_planned_and_lost_rows_stay_distinct_in_each_file_format(tmp_path, suffix):
    table, reach = build_single_fiber_tables(exposures=[5])
    rows = fit_schedule(table, 8, reach=reach, observed=reach.assign(exposure=1)).table()
    assert rows["observed"].tolist() == [True, *[pd.NA] * 4]
    rows.loc[rows["exposure"] == 3, "observed"] = False
    write_table(rows, path := tmp_path / f"log{suffix}")
    replanned = fit_schedule(table, 8, reach=reach, observed=path, observed_until=4).table()
    assert replanned.query("observed")["exposure"].tolist() == [1, 2, 4]
    assert replanned["exposure"].tolist() == [1, 2, 4, 5, 6]


def test_unrecognized_observed_value_is_rejected():
    table, reach = build_single_fiber_tables(exposures=[2])
    with pytest.raises(InputError, match="'cloudy', but expected true, false, or empty"):
        galviz.open_targets(
            table, reach=reach, observed=reach.assign(exposure=1, observed="cloudy")
        )


THREE_POINTINGS = [(150.1, 2.1, 0), (150.11, 2.1, 30), (150.1, 2.11, 50)]
DENSE_TABLE = build_cluster_table(600, 0.02).assign(
    exposures=1
)  # enough galaxies to fill every exposure


def replan_from_log(log, observed_until):
    return fit_schedule(
        DENSE_TABLE, 3, THREE_POINTINGS, observed=log, observed_until=observed_until, effort=0
    )


def mark_lost(rows, condition):
    is_lost = rows.eval(condition)
    assert is_lost.any()
    return rows.assign(observed=pd.Series(pd.NA, rows.index, "boolean").mask(is_lost, False))


def list_observed_exposures(run):
    rows = run.table().query("observed")
    return sorted(set(zip(rows["pointing"], rows["exposure"], strict=True)))


@pytest.fixture(scope="module")
def three_pointing_schedule():
    rows = fit_schedule(DENSE_TABLE, 3, THREE_POINTINGS, effort=0).table()
    assert rows.groupby(["pointing", "exposure"]).ngroups == 9
    return rows


@pytest.mark.parametrize("first_until", [3, 4])
def test_second_replan_counts_exposures_lost_at_the_end_of_a_pointing(
    three_pointing_schedule, first_until, tmp_path
):
    log = mark_lost(three_pointing_schedule, "pointing == 1 and exposure > 1")
    galviz.open_run(replan_from_log(log, first_until).save(tmp_path / "run.nc")).write(
        tmp_path / "log.csv"
    )
    second = replan_from_log(tmp_path / "log.csv", 5)
    assert list_observed_exposures(second) == [(1, 1), (2, 1), (2, 2)]
    assert second.part("pointings")["taken"].values.tolist() == [3, 2, 0]
    third = replan_from_log(second.table(), 7)
    assert list_observed_exposures(third) == [(1, 1), (2, 1), (2, 2), (2, 3), (3, 1)]


def test_rescheduled_pointing_counts_only_after_the_elapsed_exposures(three_pointing_schedule):
    """Pointing 1 is lost entirely, so it is rescheduled after the elapsed exposures."""
    first = replan_from_log(mark_lost(three_pointing_schedule, "pointing == 1"), 4)
    second = replan_from_log(first.table(), 5)
    assert list_observed_exposures(second) == [(2, 1), (2, 2)]
    assert list_observed_exposures(replan_from_log(second.table(), 6)) == [(1, 1), (2, 1), (2, 2)]


def test_cumulative_exposure_is_written_only_where_needed_and_must_be_complete(
    three_pointing_schedule,
):
    rows = replan_from_log(three_pointing_schedule, 4).table()
    assert "cumulative_exposure" not in rows
    with pytest.raises(InputError, match="cumulative_exposure is empty"):
        replan_from_log(
            rows.assign(cumulative_exposure=rows["exposure"].where(rows["pointing"] == 1)), 5
        )
