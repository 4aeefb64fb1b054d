import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from xdyad import XdyadError
from xdyad.diagnostics.baselines import BASELINES
from xdyad.diagnostics.climatology import RunningClimatology, refit_stops, refuse_leak
from xdyad.record.standardize import as_record


def record(days, noise=0.0, calendar="noleap", shape=(6, 7), seasons=3.0):
    """A trend and two harmonics that vary from cell to cell, with anomalies that decay by 0.8."""
    time = xr.date_range("2001-01-01", periods=days, calendar=calendar)
    years = ((np.arange(days) + 0.5) / (360 if calendar == "360_day" else 365))[:, None, None]
    cell = np.linspace(0, 1, shape[0] * shape[1]).reshape(shape)
    cycle = np.cos(2 * np.pi * years + cell) + 0.2 * np.sin(6 * np.pi * years) + 0.1 * years
    shocks = np.random.default_rng(0).standard_normal((days, *shape))
    values = 15 + cell + seasons * cycle + noise * lfilter([0.6], [1, -0.8], shocks, axis=0)
    values[:, 0, 0] = np.nan
    coords = {"time": time, "lat": 40 + np.arange(shape[0]) / 4, "lon": np.arange(shape[1]) / 4}
    return xr.Dataset({"sst": (("time", "lat", "lon"), values, {"units": "degC"})}, coords)


def normals_of(ds, given=None):
    sea = as_record(ds)
    return RunningClimatology(sea, sea.fields[0], given)


def normal(ds, given, positions):
    return normals_of(ds, given).at(0, positions)[0, :, 0]


@pytest.mark.parametrize("calendar, days", [("noleap", 730), ("360_day", 720)])
def test_two_years_give_the_trend_and_seasons_and_a_day_less_the_mean(calendar, days):
    ds = record(1200, calendar=calendar)
    fitted = ds.isel(time=slice(days)).dyad.climatology()
    np.testing.assert_allclose(normal(ds, fitted, np.arange(1200)), ds.sst, atol=1e-3)
    np.testing.assert_allclose(fitted.sst_trend[1:], 0.3, rtol=1e-3)
    short = ds.isel(time=slice(days - 1))
    np.testing.assert_allclose(short.dyad.climatology().sst, short.sst.mean("time"), rtol=1e-6)
    assert "sst_trend" not in short.dyad.climatology()


def test_each_cell_is_fitted_on_its_own_days(monkeypatch):
    monkeypatch.setattr("xdyad.record.record.VALUES", 2000)
    truth = record(1100)
    ds = truth.copy(deep=True)
    ds.sst.values[300:, 3:][np.random.default_rng(1).random((800, 3, 7)) < 0.5] = np.nan
    ds.sst[:90, 1] = ds.sst[500:510] = np.nan
    ds = ds.drop_isel(time=range(600, 680))
    for held in (ds, ds.chunk(time=200, lat=2)):
        fitted = normal(truth, held.dyad.climatology(), np.arange(1100))
        np.testing.assert_allclose(fitted, truth.sst, atol=1e-3)


def test_cells_seen_in_few_seasons_stay_within_reason():
    ds = record(1460, noise=0.5)
    ds.sst[ds.time.dt.month > 3, 1] = np.nan
    ds.sst[40:, 2] = np.nan
    fitted = normal(ds, ds.dyad.climatology(), np.arange(1460))
    assert np.abs(fitted[:, 1] - 17).max() < 10
    assert np.nanstd(fitted[:, 1] - ds.sst[:, 1]) < 0.55
    np.testing.assert_allclose(fitted[:, 2], np.tile(ds.sst[:, 2].mean("time"), (1460, 1)), 1e-6)


def test_damping_is_the_decay_of_anomalies_in_each_task():
    ds = record(1500, noise=1, shape=(30, 30))
    white = ds.copy(data={"sst": np.random.default_rng(2).normal(15, 1, ds.sst.shape)})
    damping = xr.concat([ds, white], "task").dyad.climatology().sst_damping[:, :8]
    np.testing.assert_allclose(damping, [0.8 ** np.arange(1, 9), np.zeros(8)], atol=0.04)


def test_numbered_steps_get_a_mean():
    values = np.random.default_rng(0).random((800, 4, 4))
    ds = xr.Dataset({"u": (("time", "y", "x"), values), "v": (("time", "y", "x"), -values)})
    np.testing.assert_allclose(ds.dyad.climatology().v, -values.mean(0), rtol=1e-5)
    normals = normals_of(ds)
    np.testing.assert_allclose(normals.at(25, [900])[0, 0, 0], values[:24].mean(0), rtol=1e-5)
    assert normals.days(25) == 24


def test_refits_come_an_eighth_or_a_year_apart_and_at_two_years():
    stops = np.array(refit_stops(as_record(record(5000, shape=(2, 2)))))
    assert stops[0] == 24
    assert 730 in stops
    assert (np.diff(stops) <= np.minimum(stops[:-1] / 8, 365)).all()
    assert len(stops) < 55


@pytest.mark.parametrize("start", [22, 23, 400, 729, 900])
def test_normals_know_nothing_after_their_start(start):
    ds, ahead = record(1000, noise=1), start + np.arange(11)
    whole = normals_of(ds)
    whole.at(999, [999])
    spoiled = ds.copy(deep=True)
    spoiled.sst[start + 1 :] = 30 * np.random.default_rng(1).random(ds.sst[start + 1 :].shape)
    for other in (normals_of(ds.isel(time=slice(start + 1))), normals_of(spoiled)):
        np.testing.assert_allclose(other.at(start, ahead), whole.at(start, ahead), rtol=1e-6)
        np.testing.assert_allclose(other.damping(start, 10), whole.damping(start, 10), atol=1e-5)
        assert other.days(start) == whole.days(start)
    if start < 23:
        assert np.isnan(whole.at(start, ahead)).all()
    else:
        fitted = ds.isel(time=slice(whole.stop(start))).dyad.climatology()
        np.testing.assert_allclose(whole.at(start, ahead)[0, :, 0], normal(ds, fitted, ahead), 1e-5)


def test_many_starts_in_any_order_share_one_pass_and_may_spill_to_disk(monkeypatch):
    ds, reads = record(2000, noise=1), Counter()
    starts = np.random.default_rng(0).permutation(np.arange(30, 2000, 40))
    held = normals_of(ds)
    expected = [held.at(start, [start])[..., 2:5, 1:] for start in starts]

    def note(block, block_id=None):
        reads[block_id[0]] += 1
        return block

    monkeypatch.setattr("xdyad.diagnostics.climatology.BYTES_IN_MEMORY", 1000)
    lazy = ds.sst.chunk(time=100).data.map_blocks(note, meta=np.empty((0, 0, 0)))
    normals = normals_of(ds.copy(data={"sst": lazy}))
    reads.clear()
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda s: normals.at(s, [s], slice(2, 5), slice(1, 7)), starts))
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert reads.total() < 1.5 * 20
    copy = pickle.loads(pickle.dumps(held))
    np.testing.assert_allclose(copy.at(900, [905]), held.at(900, [905]), rtol=1e-6)


def test_a_blank_day_counts_as_a_missing_one():
    ds = record(100, noise=1)
    absent = ds.drop_isel(time=range(30, 40))
    one, other = normals_of(absent), normals_of(absent.reindex_like(ds))
    assert one.days(99) == other.days(99) == one.stop(99) - 10
    np.testing.assert_allclose(one.at(99, [100]), other.at(99, [100]), rtol=1e-6)
    np.testing.assert_allclose(one.damping(99, 5), other.damping(99, 5), rtol=1e-5)


def test_a_climatology_serves_either_longitude_convention():
    ds = record(30)
    east, west = (ds.assign_coords(lon=ds.lon + first) for first in (350, -10))
    found = normal(west, east.dyad.climatology(), [0])
    np.testing.assert_allclose(found[0], ds.sst.mean("time"), rtol=1e-6)


def test_a_failed_read_spoils_no_later_answer(monkeypatch):
    ds = record(200, noise=1)
    normals = normals_of(ds)
    normals.at(50, [50])
    with monkeypatch.context() as patch:
        patch.setattr(type(normals.record), "read", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            normals.at(150, [150])
    np.testing.assert_allclose(normals.at(150, [150]), normals_of(ds).at(150, [150]), rtol=1e-6)


@pytest.mark.parametrize("store", ["nc", "zarr"])
def test_a_stored_climatology_serves_a_part_of_its_region(tmp_path, store):
    ds, path = record(800), tmp_path / f"normal.{store}"
    fitted = ds.dyad.climatology()
    if store == "nc":
        fitted.to_netcdf(path)
    else:
        fitted.to_zarr(path, zarr_format=2)
    part = ds.isel(lat=slice(2, 5), lon=slice(1, 4), time=slice(700, None))
    np.testing.assert_allclose(normal(part, xr.open_dataset(path), range(100)), part.sst, atol=1e-3)


def test_the_first_format_still_opens():
    stored, ds = xr.load_dataset(Path(__file__).with_name("climatology_1.nc")), record(900)
    np.testing.assert_allclose(normal(ds, stored, range(900)), ds.sst, atol=1e-3)


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda fitted: fitted.assign_coords(longitude=fitted.longitude + 0.1), "another grid"),
        (lambda fitted: fitted.isel(latitude=slice(3)), "another grid"),
        (lambda fitted: fitted.rename(sst="t", sst_damping="t_damping"), r"lacks 'sst'.*\['t'\]"),
        (lambda fitted: fitted.assign_attrs(step_days=7.0), "steps of 7 days"),
        (lambda fitted: fitted.assign_attrs(xdyad_climatology_format=2), "format 2"),
        (lambda fitted: fitted.drop_attrs(), "did not fit"),
    ],
)
def test_a_climatology_of_other_data_is_refused(change, cause):
    ds = record(30)
    with pytest.raises(XdyadError, match=cause):
        normals_of(ds, change(ds.dyad.climatology()))


def test_a_climatology_that_saw_the_future_is_refused():
    ds = record(60)
    fitted, sea = ds.dyad.climatology(until="2001-01-31"), as_record(ds)
    refuse_leak(fitted, sea, [30, 40])
    with pytest.raises(XdyadError, match=r"up to 2001-01-31.*until='2001-01-30'"):
        refuse_leak(fitted, sea, [40, 29])


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize("start", [0, 9, 45])
def test_every_baseline_fills_the_sea_and_nothing_else(name, start):
    ds = record(60, noise=1)
    ds.sst[:start, 3, 3] = np.nan
    normals = normals_of(ds)
    last = normals.record.read(normals.field, start, start + 1)[:, 0]
    forecast = BASELINES[name](last, normals, start, 70)
    assert forecast.dtype == np.float32
    np.testing.assert_array_equal(np.isnan(forecast), np.isnan(last)[:, None].repeat(70, 1))


def errors(ds, starts):
    normals, squares = normals_of(ds), Counter()
    for start in starts(normals.record):
        frames = normals.record.read(normals.field, start, start + 11)
        for name, baseline in BASELINES.items():
            error = baseline(frames[:, 0], normals, start, 10) - frames[:, 1:]
            squares[name] += np.nansum(error**2 * normals.record.grid.area[:, None])
    return {name: np.sqrt(total / squares["persistence"]) for name, total in squares.items()}


def test_baselines_have_the_errors_of_theory():
    found = errors(record(3000, noise=1, seasons=0.3), lambda _: range(2200, 2980, 7))
    memory = 0.8 ** np.arange(1, 11)
    persistence = np.mean(2 - 2 * memory)
    assert found["climatology"] == pytest.approx(np.sqrt(1 / persistence), rel=0.04)
    expected = np.sqrt(np.mean(1 - memory**2) / persistence)
    assert found["damped-persistence"] == pytest.approx(expected, rel=0.03)


def test_damped_persistence_is_a_strong_baseline_on_the_azores(data):
    ds = xr.load_dataset(data / "series" / "azores_sst.nc")
    found = errors(ds, lambda sea: range(sea.position("2017-12-31"), sea.position() - 9, 5))
    assert found["damped-persistence"] == pytest.approx(0.78, abs=0.01)


@pytest.mark.parametrize("units", ["m", "dbar"])
def test_a_climatology_from_another_level_is_refused(ocean, tmp_path, units):
    ds = ocean[["thetao"]].expand_dims(depth=[1.0, 50.0], axis=1)
    ds.depth.attrs["units"] = units
    ds.dyad.climatology(until=ds.time[30]).to_netcdf(tmp_path / "top.nc")
    top = xr.load_dataset(tmp_path / "top.nc")
    options = {"steps": 2, "init": ds.time[40], "model": "climatology"}
    ds.dyad.forecast(climatology=top, **options)
    with pytest.raises(XdyadError, match=f"another level, .*1 {units}.*50 {units}"):
        ds.dyad.forecast(depth=50, climatology=top, **options)
    with pytest.raises(XdyadError, match="another level"):
        ds.dyad.forecast(depth=50, **options).dyad.verify(ds, depth=50, climatology=top)


@pytest.mark.parametrize("cloudy", [False, True])
def test_damping_in_blocks_equals_the_regression_on_the_whole_record(cloudy):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 4, 5)).cumsum(0).astype("f4")
    values[50:150][(rng.random((100, 4, 5)) < 0.2) & cloudy] = np.nan
    fitted = xr.DataArray(values, dims=("time", "y", "x"), name="a").dyad.climatology()
    anomaly = values - np.nanmean(values, 0, dtype=float)
    pairs = [(anomaly[:-lead], anomaly[lead:]) for lead in range(1, 61)]
    expected = [np.nansum(now * later) / np.nansum(now**2 + 0 * later) for now, later in pairs]
    np.testing.assert_allclose(fitted.a_damping, np.clip(expected, 0, 1), atol=1e-6)
