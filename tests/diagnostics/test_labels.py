import numpy as np
import pytest
import xarray as xr

from xdyad import XdyadError
from xdyad.diagnostics.labels import label_sums, labels_dataset
from xdyad.diagnostics.tiles import record_corners
from xdyad.record.record import Record
from xdyad.record.standardize import as_record

RADIUS = 6.371e6
DIMS = ("time", "lat", "lon")


def record(lat, lon, days=2, calendar="standard", **fields):
    units = {"uo": "m s-1", "vo": "m s-1", "thetao": "degC"}
    shape = (days, len(lat), len(lon))
    return xr.Dataset(
        {
            name: (DIMS, np.broadcast_to(values, shape).astype("f4"), {"units": units[name]})
            for name, values in fields.items()
        },
        {"time": xr.date_range("2001", periods=days, calendar=calendar), "lat": lat, "lon": lon},
    )


def noisy(days=40, shape=(40, 30)):
    rng = np.random.default_rng(0)
    fields = {name: rng.random((days, *shape)) for name in ("uo", "vo", "thetao")}
    return record(np.arange(shape[0]) / 2, np.arange(shape[1]) / 2, days, **fields)


@pytest.mark.parametrize("latitude", [0, 60, -45])
def test_solid_body_rotation_has_twice_its_angular_speed(latitude):
    offsets = (np.arange(64) - 31.5) / 100
    north = RADIUS * np.radians(offsets)[:, None]
    east = RADIUS * np.radians(offsets) * np.cos(np.radians(latitude))
    spin = np.array([1e-5, -1e-5])[:, None, None]  # the two days would cancel in a signed mean
    ds = record(latitude + offsets, offsets, uo=-spin * north, vo=spin * east)
    for name in ds:
        ds[name][:, 20:30, 5:9] = np.nan
    np.testing.assert_allclose(ds.dyad.labels().mean_vorticity, 2e-5, rtol=2e-3)


def test_a_rotating_globe_has_the_vorticity_of_the_sphere():
    lat, lon = np.arange(10.0, 74), np.arange(360.0)
    angle = np.radians(lat)
    ds = record(lat, lon, uo=np.cos(angle)[:, None], vo=1e-9 * np.cos(np.radians(lon)))
    expected = np.average(2 * np.sin(angle[1:-1]) / RADIUS, weights=np.cos(angle[1:-1]))
    found = ds.dyad.labels().mean_vorticity
    assert len(found) == 6
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_temperature_is_the_mean_by_area_of_each_tile_in_celsius():
    ds = noisy()[["thetao"]]
    ds["thetao"] = (ds.thetao + 275 + ds.lat).assign_attrs(units="K")
    tiles = ds.dyad.tiles(16)
    expected = tiles.thetao.weighted(np.cos(np.radians(tiles.latitude))).mean(["time", "y", "x"])
    np.testing.assert_allclose(ds.dyad.labels(size=16).mean_temperature, expected, rtol=1e-5)
    assert expected.max() < 25


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_each_hemisphere_has_its_own_season(calendar):
    ds = record(np.arange(-7.5, 8), np.arange(8.0), 360, calendar, thetao=20 + np.arange(8))
    season = ds.dyad.labels(size=8).season.groupby("time.month").mean()
    north = np.array([0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 0])
    np.testing.assert_array_equal(season.transpose("tile", ...), [(north + 2) % 4, north])


def test_labels_do_not_depend_on_how_the_record_is_read(monkeypatch):
    ds = noisy()
    whole = ds.dyad.labels(size=16)
    sea = as_record(ds)
    corners = record_corners(sea, 16)
    sums = {
        field: sum(
            label_sums(sea.read(field, day, day + 10), field, sea.grid, corners, 16)
            for day in range(0, 40, 10)
        )
        for field in sea.fields
    }
    xr.testing.assert_allclose(labels_dataset(sea, corners, sums, 16), whole, atol=0)
    monkeypatch.setattr("xdyad.record.record.VALUES", 4000)
    xr.testing.assert_allclose(ds.chunk(time=7, lat=9).dyad.labels(size=16), whole, atol=0)


def test_users_add_labels_for_each_tile_or_task():
    values = np.random.default_rng(0).random((2, 3, 8, 16), "f4")
    dims = ("task", "time", "y", "x")
    ds = xr.Dataset(
        {"u": (dims, values), "v": (dims, values), "heat": ("task", [5, 7])}, {"task": ["a", "b"]}
    )
    assert ds.dyad.labels(size=8, labels="heat").heat.values.tolist() == [5, 5, 7, 7]
    assert ds.dyad.labels(size=8, labels=ds.heat[::-1]).heat.values.tolist() == [5, 5, 7, 7]
    own = ds.dyad.labels(size=8, labels={"depth": [1, 2, 3, 4]})
    assert own.depth.values.tolist() == [1, 2, 3, 4]
    with pytest.raises(XdyadError, match="4 tiles"):
        ds.dyad.labels(size=8, labels={"depth": [1, 2, 3]})


@pytest.mark.slow
def test_a_cluster_reduces_labels_on_its_workers(monkeypatch):
    from distributed import Client
    from distributed.worker import thread_state

    ds, read, on_worker = noisy(), Record.read, []
    expected = ds.dyad.labels(size=16)

    def noting(*arguments, **keywords):
        on_worker.append(hasattr(thread_state, "key"))
        return read(*arguments, **keywords)

    monkeypatch.setattr("xdyad.record.record.VALUES", 4000)
    monkeypatch.setattr(Record, "read", noting)
    with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None):
        found = ds.chunk(time=20).dyad.labels(size=16)
    assert len(on_worker) > 2 and all(on_worker)
    xr.testing.assert_allclose(found, expected, atol=0)
