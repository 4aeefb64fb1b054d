import sys

import numpy as np
import pytest
import xarray as xr

from tests.record.seas import assert_same_values, island_sea
from xdyad import InputError, MissingDependencyError
from xdyad.record import interpolation
from xdyad.record.standardize import as_record, regrid, standardize

TIME = xr.date_range("2021-01-01", periods=3)
TURN = np.radians(30)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)


@pytest.fixture
def with_esmf(needs):
    needs("esmpy")


@pytest.fixture
def without_esmf(monkeypatch):
    monkeypatch.setitem(sys.modules, "esmpy", None)
    monkeypatch.setitem(sys.modules, "xesmf", None)


def place(j, i, west=20.0):
    """Latitude and longitude on a grid near the equator that is turned by 30 degrees."""
    east, north = i * np.cos(TURN) - j * np.sin(TURN), i * np.sin(TURN) + j * np.cos(TURN)
    return 0.1 * north - 1, (west + 0.1 * east + 180) % 360 - 180


def slope(lat, lon):
    return 15 + 2 * lat + 0.5 * (lon % 360 % 170)


def flow(lat, lon):
    return 0.3 + 0.2 * lat + 0 * lon, -0.1 + 0.1 * (lon - 20) + 0 * lat


def daily(values):
    return np.broadcast_to(values, (3, *values.shape)).copy()


def turned_sea(west=20.0):
    lat, lon = place(*np.mgrid[:20, :26], west)
    coords = {"time": TIME, "lat": (("y", "x"), lat), "lon": (("y", "x"), lon)}
    return xr.Dataset({"sst": (("time", "y", "x"), daily(slope(lat, lon)))}, coords)


def c_grid(shift=0.5, size=-1):
    """ROMS's layout; `shift` and `size` give other models' faces."""
    ds = turned_sea().rename(y="eta_rho", x="xi_rho", lat="lat_rho", lon="lon_rho")
    j, i = np.mgrid[:20, : 26 + size]
    faces = {"u": place(j, i + shift)}
    j, i = np.mgrid[: 20 + size, :26]
    faces["v"] = place(j + shift, i)
    for (name, (lat, lon)), angle in zip(faces.items(), (TURN, TURN + np.pi / 2), strict=True):
        east, north = flow(lat, lon)
        dims = (f"eta_{name}", f"xi_{name}")
        ds[name] = (("time", *dims), daily(east * np.cos(angle) + north * np.sin(angle)))
        ds.coords.update({f"lat_{name}": (dims, lat), f"lon_{name}": (dims, lon)})
    return ds


def assert_flow(ds, names=("u", "v")):
    """Right away from the rim, where a cell has only one face of each kind."""
    inner = ds[names[0]].rolling(latitude=5, longitude=5, center=True).mean().notnull()
    assert inner.sum() > 300
    for name, expected in zip(names, flow(ds.latitude, ds.longitude), strict=True):
        assert abs(ds[name] - expected).where(inner).max() < 5e-4
    assert ds[names[0]].standard_name == "eastward_sea_water_velocity"


@pytest.mark.parametrize("resolution", [0.1, 0.5, 0.75])
def test_regular_grids_change_resolution_without_esmf(without_esmf, resolution):
    ds = island_sea()
    ds.thetao[:] = slope(ds.latitude + 36, ds.longitude)
    found = regrid(ds.assign(uo=ds.uo * 0 + 0.4), resolution)
    np.testing.assert_allclose(np.diff(found.latitude), resolution)
    error = found.thetao - slope(found.latitude + 36, found.longitude)
    assert abs(error[:, 1:-1, 1:-1]).max() < 1e-4
    assert abs(found.uo - 0.4).max() < 1e-6
    assert abs(found.uo.isnull().mean() - ds.uo.isnull().mean()) < 0.04


def test_coarsening_averages_what_it_cannot_resolve():
    ds = island_sea(shape=(25, 25), south=0, west=0)[["thetao"]]
    ds.thetao[:] = 10 + np.cos(np.pi * np.arange(25))
    assert abs(regrid(ds, 1.0).thetao[..., 1:-1] - 10).max() < 1e-5


def test_like_takes_another_grid_across_conventions_and_is_nan_outside():
    ds = island_sea(west=177.5)
    other = xr.Dataset(
        coords={"lat": np.arange(-30, -38.1, -0.25), "lon": -179.5 + np.arange(20) / 4}
    )
    found = regrid(ds, like=other)
    assert found.longitude[0] == -179.5
    assert_same_values(
        found.isel(latitude=slice(14), longitude=slice(10)), ds.isel(longitude=slice(12, None))
    )
    assert found.uo[:, 14:].isnull().all() and found.uo[..., 10:].isnull().all()
    with pytest.raises(InputError, match="does not overlap"):
        regrid(ds, like=island_sea())


def test_a_globe_has_no_seam():
    ds = island_sea(shape=(10, 36), west=5, south=-45, step=10)[["thetao"]]
    ds.thetao[:] = 10 + np.cos(np.radians(ds.longitude))
    found = regrid(ds, 4)
    assert as_record(found).grid.periodic
    assert abs(found.thetao - 10 - np.cos(np.radians(found.longitude))).max(skipna=False) < 0.005


def test_uneven_rows_are_evened_without_esmf(without_esmf):
    ds = island_sea()[["thetao"]].assign_coords(latitude=np.arange(14) ** 1.3 / 8)
    ds.thetao[:] = slope(ds.latitude, ds.longitude)
    found = standardize(ds)
    assert np.ptp(np.diff(found.latitude)) < 1e-9
    assert abs(found.thetao - slope(found.latitude, found.longitude)).max() < 1e-4


def test_no_sea_is_invented_between_two_boxes():
    ds = island_sea(shape=(14, 60))
    found = standardize(ds.drop_isel(longitude=range(10, 30)))
    assert_same_values(found, ds.where((ds.longitude < 12.5) | (ds.longitude >= 17.5)))


@pytest.mark.parametrize("resolution", [0, -1, np.nan, 1e-5, 40])
def test_unusable_resolutions_are_refused(resolution):
    with pytest.raises(InputError, match="resolution="):
        regrid(island_sea(), resolution)


def test_absent_esmf_gives_the_install_command(without_esmf):
    with pytest.raises(MissingDependencyError, match="conda install -c conda-forge xesmf"):
        standardize(turned_sea())


@pytest.mark.parametrize("west", [20.0, 179.5])
@pytest.mark.parametrize("resolution", [None, 0.3])
def test_a_curved_grid_keeps_its_values_and_is_nan_outside(with_esmf, west, resolution):
    found = regrid(turned_sea(west), resolution)
    error = abs(found.sst - slope(found.latitude, found.longitude))
    assert error.median() < 1e-3
    assert error.max() < (0.2 if resolution else 1e-3)
    cell = float(found.latitude.diff("latitude")[0] * found.longitude.diff("longitude")[0])
    assert found.sst[0].count() * cell == pytest.approx(1.9 * 2.5, rel=0.06)


def test_a_constant_stays_constant_up_to_a_coast_and_under_clouds(with_esmf):
    ds = turned_sea()
    ds.sst[:] = 12
    whole = standardize(ds).sst[0].count()
    ds.sst[:, 5:11, 8:16] = 0
    ds.sst[1, 14:17, 3:7] = np.nan
    found = standardize(ds).sst
    assert abs(found - 12).max() < 1e-5
    np.testing.assert_allclose(whole - found.count(found.dims[1:]), [48, 60, 48], atol=4)


def test_weights_are_built_once_and_a_damaged_cache_is_mended(with_esmf, monkeypatch, tmp_path):
    builds, build = [], interpolation._build
    monkeypatch.setattr(interpolation, "_build", lambda *grids: builds.append(1) or build(*grids))
    first = standardize(turned_sea())
    xr.testing.assert_identical(standardize(turned_sea()), first)
    assert len(builds) == 1
    (saved,) = tmp_path.glob("weights/*.npz")
    saved.write_bytes(saved.read_bytes()[:200])
    xr.testing.assert_identical(standardize(turned_sea()), first)
    standardize(turned_sea(21.0))
    assert len(builds) == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda: c_grid(),
        lambda: c_grid(0.5, 0),
        lambda: c_grid(-0.5, 0),
        lambda: c_grid(-0.5, 1),
        lambda: c_grid().chunk(time=1, xi_u=9),
        lambda: c_grid().drop_vars(["lat_u", "lon_u", "lat_v", "lon_v"]),
        lambda: c_grid(0.5, 0).drop_vars(["sst", "lat_rho", "lon_rho"]),
        lambda: c_grid().assign(
            angle=lambda ds: (ds.lat_rho * 0 + 30).assign_attrs(units="degrees")
        ),
        lambda: c_grid().transpose("xi_rho", "xi_u", "xi_v", ...),
    ],
)
def test_staggered_currents_are_centred_and_turned_once(with_esmf, change):
    found = standardize(change())
    assert_flow(found)
    xr.testing.assert_identical(standardize(found), found)


def test_straight_staggered_grids_need_no_esmf(without_esmf):
    lat, lon = np.arange(10, -10, -1) / 10, 20 + np.arange(26) / 10
    u = flow(lat[:, None], lon - 0.05)[0]
    v = flow(lat[:, None] - 0.05, lon)[1]
    north, east = {"units": "degrees_north"}, {"units": "degrees_east"}
    ds = xr.Dataset(
        {"uo": (("time", "yh", "xq"), daily(u)), "vo": (("time", "yq", "xh"), daily(v))},
        {"time": TIME, "yh": ("yh", lat, north), "yq": ("yq", lat - 0.05, north)}
        | {"xq": ("xq", lon - 0.05, east), "xh": ("xh", lon, east)},
    )
    found = standardize(ds)
    np.testing.assert_allclose(found.longitude, lon)
    assert_flow(found, ("uo", "vo"))


def test_currents_on_a_curved_grid_are_turned_only_if_they_follow_it(with_esmf):
    ds = turned_sea()
    east, north = flow(ds.lat, ds.lon)
    along = east * np.cos(TURN) + north * np.sin(TURN), north * np.cos(TURN) - east * np.sin(TURN)

    def labelled(pair, standard_name):
        uo, vo = (item.expand_dims(time=TIME) for item in pair)
        return ds.assign(uo=uo.assign_attrs(standard_name=standard_name), vo=vo)

    assert_flow(standardize(labelled((east, north), "eastward_sea_water_velocity")), ("uo", "vo"))
    assert_flow(standardize(labelled(along, "sea_water_x_velocity")), ("uo", "vo"))
    assert_flow(standardize(labelled(along, "x_sea_water_velocity")), ("uo", "vo"))
    zonal = labelled(along, "")
    zonal.uo.attrs["long_name"] = "Zonal Current"
    assert_flow(standardize(zonal.rename(uo="vozocrtx", vo="vomecrty")), ("vozocrtx", "vomecrty"))
    with pytest.raises(InputError, match="whether 'uo' points east"):
        standardize(zonal)
    with pytest.raises(InputError, match="cannot be known"):
        standardize(labelled(along, "sea_water_x_velocity").isel(x=slice(None, None, -1)))


def test_true_positions_outrank_nominal_axes(with_esmf):
    ds = turned_sea()
    nominal = {
        dim: (dim, np.linspace(1, 9, ds.sizes[dim]), {"units": f"degrees_{side}"})
        for dim, side in (("y", "north"), ("x", "east"))
    }
    xr.testing.assert_equal(standardize(ds.assign_coords(nominal)), standardize(ds))


def test_a_projected_grid_is_placed_by_its_mapping(with_esmf, needs):
    needs("pyproj")
    y, x = np.arange(-2200.0, -1800, 20), np.arange(500.0, 900, 20)
    mapping = {
        "grid_mapping_name": "polar_stereographic",
        "straight_vertical_longitude_from_pole": 0.0,
        "latitude_of_projection_origin": 90.0,
        "scale_factor_at_projection_origin": 1.0,
        "earth_radius": 6371e3,
    }
    latitude = 90 - 2 * np.degrees(np.arctan(np.hypot(x, y[:, None]) / (2 * 6371)))
    fields = {"sst": latitude / 10, "u": 0 * latitude + 0.2, "v": 0 * latitude}
    ds = xr.Dataset(
        {
            name: (("time", "y", "x"), daily(item), {"grid_mapping": "crs"})
            for name, item in fields.items()
        },
        {"time": TIME, "y": ("y", y, {"units": "km"}), "x": ("x", x, {"units": "km"})},
    ).assign(crs=((), 0, mapping))
    ds.u.attrs["standard_name"] = "sea_water_x_velocity"
    found = standardize(ds)
    assert abs(found.sst - found.latitude / 10).max() < 1e-3
    # On this projection, x points as far south of east as the place is east of the meridian.
    assert abs(found.v + 0.2 * np.sin(np.radians(found.longitude))).max() < 1e-3


def test_a_forecast_regrids_by_itself(with_esmf):
    ds = c_grid()
    found = ds.dyad.forecast(steps=2, model="persistence")
    assert_same_values(found.isel(time=0), standardize(ds).isel(time=-1))


@pytest.mark.slow
def test_workers_apply_the_weights_without_esmf(with_esmf):
    from dask.distributed import Client

    lazy = standardize(c_grid().chunk(time=1))
    with Client(n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        assert_flow(lazy.compute())
        for data in (lazy, lazy.persist()):
            sea = as_record(data)
            read = client.submit(sea.read, sea.fields[0], 0, 3).result(timeout=60)
            np.testing.assert_array_equal(read[0, :, 0], lazy.sst)
        assert not any(client.run(lambda: "esmpy" in __import__("sys").modules).values())


def test_a_regridded_globe_starts_at_180_west_like_any_other(needs):
    needs("esmpy")
    ds = island_sea(3, (14, 45), west=0, south=-50, step=8)[["thetao"]]
    ds = ds.rename(latitude="j", longitude="i")
    bent = ds.j + np.sin(np.radians(ds.i))
    ds = ds.assign_coords(lat=bent.drop_attrs(), lon=(0 * bent + ds.i).drop_attrs())
    ds = ds.drop_vars(["j", "i"])
    sea = as_record(ds)
    assert -180 <= sea.data.longitude[0] < -170
    xr.testing.assert_allclose(sea.data, as_record(ds.dyad.regrid()).data)
    xr.testing.assert_allclose(sea.restore(sea.data), ds.dyad.regrid())


def test_a_regrid_that_cannot_fit_is_refused_and_its_advice_works(monkeypatch):
    monkeypatch.setattr("xdyad._dask.free_memory", lambda: 20e6)
    ds = island_sea(100)
    with pytest.raises(InputError, match=r"memory.*ds.chunk\(time=1\)"):
        ds.dyad.regrid(0.02)
    assert ds.chunk(time=1).dyad.regrid(0.02).thetao[-1].count() > 30_000


def test_longitudes_that_go_more_than_once_round_are_merged():
    globe = island_sea(2, (10, 36), west=20, south=-45, step=10)
    again = globe.isel(longitude=slice(8)).assign_coords(longitude=lambda ds: ds.longitude + 360)
    xr.testing.assert_equal(standardize(xr.concat([globe, again], "longitude")), globe)
