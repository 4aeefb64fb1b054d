import datetime

import cftime
import numpy as np
import pytest
import xarray as xr

from tests.record.seas import assert_same_values, island_sea
from xdyad import InputError, LateDataError
from xdyad.cf.time import LAST_ANALYSIS, today
from xdyad.record.standardize import as_record, standardize


def dated(start, days=24, **options):
    return island_sea(days).assign_coords(time=xr.date_range(start, periods=days, **options))


@pytest.mark.parametrize("hour", ["00", "09", "12"])
def test_a_date_matches_its_day_and_output_keeps_the_stamp(hour):
    sea = as_record(dated(f"2021-02-10T{hour}"))
    forms = ["2021-02-12", "2021-02-12T23:00", datetime.date(2021, 2, 12), sea.data.time[2]]
    assert [sea.position(form) for form in forms] == [2] * 4
    assert sea.times([25])[0] == np.datetime64(f"2021-03-07T{hour}")
    assert sea.years([0])[0] == pytest.approx(2021 + 40.5 / 365)


def test_a_start_outside_the_record_is_refused_and_late_data_is_told_apart():
    sea = as_record(island_sea())
    with pytest.raises(LateDataError, match="2021-02-10 to 2021-03-05"):
        sea.position("2021-03-06")
    for early in ("2021-02-09", "yesterday's", 3):
        with pytest.raises(InputError) as caught:
            sea.position(early)
        assert caught.type is InputError
    with pytest.raises(InputError, match="before the start"):
        as_record(island_sea(), until="2020-01-01")


def test_missing_days_keep_their_place():
    tidy = island_sea()
    sea = as_record(tidy.drop_isel(time=[3, 4]))
    frames = sea.read(sea.fields[0], -1, 26)[0, :, 0]
    assert np.flatnonzero(np.isnan(frames).all((1, 2))).tolist() == [0, 4, 5, 25, 26]
    np.testing.assert_array_equal(frames[6], tidy.thetao[5])
    # A start on a missing day is inside the record, even when the record is cut there.
    assert as_record(tidy.drop_isel(time=[3, 4]), until="2021-02-14").position("2021-02-14") == 4


def test_conflicting_repeats_are_refused_unless_they_follow_the_cut():
    tidy = island_sea()
    again = tidy.isel(time=[20]).assign_coords(time=[np.datetime64("2021-03-02T12")])
    assert_same_values(standardize(xr.concat([tidy, again], "time")), tidy)
    clash = xr.concat([tidy, again + 1], "time")
    with pytest.raises(InputError, match="2021-03-02 appears twice"):
        standardize(clash)
    assert as_record(clash, until="2021-03-01").positions[-1] == 19


@pytest.mark.parametrize(("calendar", "day"), [("noleap", (3, 2)), ("360_day", (2, 30))])
def test_calendars_are_kept(calendar, day):
    sea = as_record(dated("2020-02-05T12", calendar=calendar, use_cftime=True))
    assert sea.times([25])[0] == cftime.datetime(2020, *day, 12, calendar=calendar)
    assert sea.position("2020-02-07") == sea.position(np.datetime64("2020-02-07")) == 2
    assert sea.step_days == 1


@pytest.mark.parametrize("dask", [False, True])
def test_hours_become_means_of_complete_days(dask):
    hourly = dated("2021-01-01T18", days=80, freq="h").drop_isel(time=range(35, 45))
    daily = standardize(hourly.chunk(time=30) if dask else hourly)
    expected = hourly.resample(time="1D").mean().sel(time=["2021-01-02", "2021-01-04"])
    xr.testing.assert_allclose(daily, expected, atol=1e-5)
    assert "24 frames" in daily.uo.time_averaging
    xr.testing.assert_identical(standardize(daily), daily)
    with pytest.raises(InputError, match="whole days"):
        standardize(hourly.isel(time=slice(20)))


@pytest.mark.parametrize("stamp", ["start", "middle", "end"])
def test_months_step_as_months(stamp):
    edges = xr.date_range("2019-01-01", periods=17, freq="MS")
    times = {
        "start": edges[:-1],
        "middle": edges[:-1] + (edges[1:] - edges[:-1]) / 2,
        "end": edges[1:] - np.timedelta64(1, "D"),
    }[stamp]
    sea = as_record(island_sea(12).assign_coords(time=times[:12]).drop_isel(time=5))
    assert sea.step_days == pytest.approx(30.44, abs=0.01)
    np.testing.assert_array_equal(sea.times(np.arange(16)), times)
    assert as_record(sea.data, until="2019-03-01").data.time[-1] == times[2]


@pytest.mark.parametrize("days", [5, 30])
def test_other_regular_steps_are_found(days):
    sea = as_record(dated("2021-03-10", freq=f"{days}D"))
    assert (sea.step_days, sea.positions[-1]) == (days, 23)


def test_undecodable_and_absent_time_name_the_mend():
    ds = island_sea()
    with pytest.raises(InputError, match=r"'second'.*assign_coords"):
        standardize(ds.assign_coords(time=("time", np.arange(24.0), {"units": "second"})))
    with pytest.raises(InputError, match=r"has no time.*expand_dims"):
        standardize(ds.isel(time=0, drop=True))
    assert_same_values(standardize(ds.isel(time=3)), ds.isel(time=[3]))


def hourly_ramp(times):
    """A sea that warms by 0.01 an hour, and its exact daily means."""
    hours = xr.DataArray((times - times[0]) / np.timedelta64(1, "h"), {"time": times})
    base = island_sea(1).thetao[0].drop_vars("time")
    return (0.01 * hours + base).assign_attrs(units="degC").to_dataset(name="thetao"), base


def test_days_that_lack_an_hour_or_change_step_keep_their_means():
    times = xr.date_range("2021-01-01", periods=96, freq="h")
    ds, base = hourly_ramp(times[:48].delete(30).append(times[49::3]))
    warming = (standardize(ds).thetao - base).mean(["latitude", "longitude"])
    np.testing.assert_allclose(warming, 0.115 + 0.24 * np.arange(4), atol=1e-4)


def test_a_cell_needs_half_of_its_usual_hours():
    ds, base = hourly_ramp(xr.date_range("2021-01-01", periods=72, freq="h"))
    ds.thetao[5::24, 0, 0] = np.nan
    ds.thetao[np.arange(72) % 4 > 0, 0, 1] = np.nan
    ds.thetao[50:, 0, 2] = np.nan
    warming = (standardize(ds).thetao - base)[-1, 0, :3]
    np.testing.assert_allclose(warming, [0.595, 0.595, np.nan], atol=0.02)


def test_stamps_rounded_to_float32_are_snapped():
    ds = dated("2024-01-01", days=72, freq="h")
    days = ((ds.time - np.datetime64("1858-11-17")) / np.timedelta64(1, "D")).values.astype("f4")
    rounded = ds.assign_coords(time=("time", days, {"units": "days since 1858-11-17"}))
    xr.testing.assert_equal(standardize(rounded), standardize(ds))


@pytest.mark.parametrize("freq", ["h", "D", "MS"])
def test_means_stamped_at_their_end_belong_to_their_interval(freq):
    edges = xr.date_range("2021-01-01", periods=49, freq=freq)
    ds = island_sea(48).assign_coords(time=("time", edges[1:], {"bounds": "ends"}))
    ds["ends"] = ("time", "nv"), np.stack([edges[:-1], edges[1:]], 1)
    middles = island_sea(48).assign_coords(time=edges[:-1] + (edges[1:] - edges[:-1]) / 2)
    xr.testing.assert_equal(standardize(ds), standardize(middles))


@pytest.mark.parametrize("given", ["valid_time", "step"])
def test_a_valid_time_outranks_the_start_of_a_run(given):
    tidy, lead = island_sea(), np.timedelta64(2, "D")
    starts = ("time", tidy.time.values - lead, {"standard_name": "forecast_reference_time"})
    beside = {"valid_time": ("time", tidy.time.values), "step": lead.astype("m8[ns]")}[given]
    found = standardize(tidy.assign_coords({"time": starts, given: beside}))
    np.testing.assert_array_equal(found.time, tidy.time)


def test_a_field_beside_a_time_of_length_one_is_that_frame():
    tidy = island_sea(1)
    xr.testing.assert_equal(
        standardize(tidy.isel(time=0, drop=True).assign_coords(time=tidy.time)), tidy
    )


@pytest.mark.parametrize(("step", "days"), [(5, np.arange(72) * 365 // 72), (8, range(0, 365, 8))])
def test_composites_that_restart_each_year_are_not_daily(step, days):
    times = np.concatenate([np.datetime64(f"{year}-01-01") + days for year in (2020, 2021)])
    sea = as_record(island_sea(len(times)).assign_coords(time=times.astype("M8[s]")))
    assert sea.step_days == step
    assert [sea.position(time) for time in times] == list(range(len(times)))


@pytest.mark.parametrize(
    "text", ["2021-03-04", "2021/3/4", "20210304", "4 March 2021", "2021-03-05T01:00+03:00"]
)
def test_dates_that_have_one_reading_are_read(text):
    assert as_record(island_sea()).start(text) == 22


@pytest.mark.parametrize(
    "text", ["03.04.2021", "03/04/2021", "13-02-2021", "4 Mar 21", "2021-13-02"]
)
def test_dates_that_have_two_are_refused(text):
    with pytest.raises(InputError, match="is not a date"):
        as_record(island_sea(), until=text)


def test_following_the_advice_mends_overlapping_stamps():
    ds = xr.concat([dated("2021-01-01"), dated("2021-01-22T12")], "time").rename(time="t")
    with pytest.raises(InputError, match="appears twice") as refusal:
        standardize(ds)
    mended = eval(str(refusal.value).split("as in ")[1].rstrip("."))
    assert standardize(mended).sizes["time"] == 45


def test_a_providers_forecast_is_not_the_record():
    ds = dated(today() - 14)
    assert as_record(ds).data.time[-1] == today() - 1
    assert as_record(ds, until="yesterday").start("yesterday") == 13
    assert as_record(ds, until=str(today() + 3)).data.time[-1] == today() + 3
    ds.time.attrs[LAST_ANALYSIS] = str(today() - 5)
    assert standardize(ds).sizes["time"] == 24
    assert as_record(standardize(ds)).data.time[-1] == today() - 5
    for init in ("yesterday", "today", str(today() - 1)):
        with pytest.raises(LateDataError, match="provider's forecast"):
            ds.dyad.forecast(init=init, model="persistence")


@pytest.mark.parametrize("first", [-1000, -100, 2])
def test_the_past_and_scenarios_are_left_whole(first):
    assert len(as_record(dated(today() + first, days=400)).positions) == 400
