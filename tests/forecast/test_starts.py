"""Which frames `init` and `inits` mean, and what a gap in the record costs."""

import datetime

import numpy as np
import pytest
import xarray as xr

from tests.record.seas import island_sea
from xdyad import InputError, LateDataError, open_archive

PERSIST = {"steps": 2, "model": "persistence"}
START = "forecast_reference_time"


def record(first="2015-01-06", frames=70, **dates):
    times = xr.date_range(first, periods=frames, **dates)
    return island_sea(frames)[["thetao"]].assign_coords(time=times)


def days(ds, inits, **options):
    return ds.dyad.hindcast(inits, **PERSIST | options)[START].dt.strftime("%m-%d").values.tolist()


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("stamp", ["00:00", "12:00"])
def test_the_ends_of_a_slice_match_their_days_in_any_form(calendar, stamp):
    ds = record(f"2015-01-06T{stamp}", calendar=calendar)
    for ends in (
        ("2015-02-01", "2015-02-03"),
        (np.datetime64("2015-02-01"), np.datetime64("2015-02-03")),
        (datetime.date(2015, 2, 1), datetime.date(2015, 2, 3)),
        (ds.time[26], ds.time[28]),
    ):
        assert days(ds, slice(*ends)) == ["02-01", "02-02", "02-03"]


@pytest.mark.parametrize("step", [7, "7D", np.timedelta64(1, "W"), datetime.timedelta(7)])
def test_a_step_is_frames_or_a_duration(step):
    assert days(record(), slice("2015-02", "2015-02", step)) == ["02-01", "02-08", "02-15", "02-22"]


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_a_month_or_a_year_means_all_of_it(calendar):
    ds = record(calendar=calendar)
    february = [f"02-{day:02}" for day in range(1, 29)]
    assert days(ds, "2015-02") == days(ds, np.datetime64("2015-02")) == february
    assert days(ds, ["2015-02", "2015-03-04"]) == [*february, "03-04"]
    assert len(days(ds, slice("2015", "2015"))) == 70
    assert ds.dyad.climatology(until="2015-02").time_coverage_end == "2015-02-28"
    with pytest.raises(InputError, match="whole month or year"):
        ds.dyad.forecast(init="2015-02", **PERSIST)


def test_a_month_names_one_frame_of_monthly_data():
    ds = record("2015-01-01", 12, freq="MS")
    assert ds.dyad.forecast(init="2015-07", **PERSIST)[START] == ds.time[6]


def test_a_slice_begins_where_the_model_can(tiny_model):
    assert days(record(), slice(None, None, 30), model=tiny_model) == ["01-08", "02-07", "03-09"]
    with pytest.raises(InputError, match=r"Too few frames.*2015-01-06"):
        days(record(), ["2015-01-06", "2015-02-01"], model=tiny_model)


@pytest.mark.parametrize(
    ("inits", "error", "cause"),
    [
        (slice("2015-02-01", "2015-02-31"), InputError, "2015-02-31 is not a date"),
        (slice(None, "soon"), InputError, "soon is not a date"),
        (slice("2015-02-05", "2015-02-01"), InputError, "names no start"),
        (slice("2013", "2014"), InputError, "before the start"),
        (slice("2016", None), LateDataError, "after the end"),
        ("2600-01-01", LateDataError, "after the end"),
        *((slice(None, None, step), InputError, "step") for step in (0, -1, 1.5, "36h", "often")),
    ],
)
def test_bad_inits_are_refused_by_name(inits, error, cause):
    with pytest.raises(error, match=cause):
        days(record(), inits)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize(
    ("time", "day"), [("T00:00", 2), ("T06:00", 2), ("T22:59", 2), ("T23:00", 3), ("", 3)]
)
def test_no_hour_after_init_is_used(calendar, time, day):
    hourly = record("2020-01-01", 96, freq="h", calendar=calendar)
    expected = hourly.thetao.sel(time=f"2020-01-0{day}").mean("time")
    one = hourly.dyad.forecast(init=f"2020-01-03{time}", **PERSIST)
    np.testing.assert_allclose(one.thetao[0], expected, atol=1e-5)
    for inits in ([f"2020-01-03{time}"], slice(None, f"2020-01-03{time}")):
        many = hourly.dyad.hindcast(inits, **PERSIST)
        np.testing.assert_allclose(many.thetao[0, -1], expected, atol=1e-5)


@pytest.fixture
def outage():
    ds = record()
    ds.thetao[30:38] = np.nan  # 5 to 12 February
    return ds


def test_a_period_treats_blank_days_like_absent_ones(outage, tiny_model):
    for model in ("persistence", tiny_model):
        blank, absent = (
            ds.dyad.hindcast(slice("2015-02-03", "2015-02-15"), 2, model=model, check=False)
            for ds in (outage, outage.dropna("time", how="all"))
        )
        assert blank.sizes[START] == 5
        xr.testing.assert_allclose(blank, absent, atol=1e-4)


def test_a_lazy_period_is_blank_only_where_the_outage_cannot_be_bridged(outage, tmp_path):
    lazy = outage.chunk(time=10).dyad.hindcast("2015-02", **PERSIST)
    assert lazy.thetao.chunks
    lazy.dyad.to_archive(tmp_path / "runs.zarr")
    runs = open_archive(tmp_path / "runs.zarr").load()
    lost = runs.thetao.isnull().all(["forecast_period", "latitude", "longitude"])
    assert runs[START][lost].dt.day.values.tolist() == [10, 11, 12]
    assert (runs.thetao_masked_cells == lost * outage.thetao[0].count().item()).all()
    assert np.isfinite(runs.dyad.verify(outage, bootstrap=0).rmse).all()


def test_a_refused_window_names_its_start(outage):
    with pytest.raises(InputError, match=r"no sea.*2015-02-11"):
        days(outage, ["2015-02-01", "2015-02-11"])
    with pytest.raises(InputError, match="every start from 2015-02-10 to 2015-02-12"):
        days(outage, slice("2015-02-10", "2015-02-12"))
    with pytest.raises(InputError, match=r"no sea.*2015-02-01"):
        week = slice("2015-02-01", "2015-02-07")
        (outage * np.nan).dyad.hindcast(week, lazy=True, **PERSIST).compute()


def test_cells_blank_for_longer_than_the_window_are_still_counted(tiny_model):
    for model, blank in (("persistence", 19), (tiny_model, 25)):
        ds = record()
        ds.thetao[-blank:, 0, :7] = np.nan
        assert ds.dyad.forecast(2, model=model, check=False).thetao_masked_cells == 7
