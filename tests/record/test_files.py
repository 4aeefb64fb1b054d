"""Files as their producers wrote them, checked against the values in each file."""

import numpy as np
import pytest
import xarray as xr

import xdyad
from xdyad.record.gaps import bridge
from xdyad.record.standardize import as_record


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)


@pytest.fixture
def folder(data):
    return lambda name, **options: xdyad.open_dataset(f"{data}/files/{name}/*", **options)


@pytest.fixture
def raw(data):
    def read(folder, name, file=0):
        path = sorted((data / "files" / folder).iterdir())[file]
        with xr.open_dataset(path, decode_times=False) as opened:
            return opened[name].values.astype(float)

    return read


def at(item, latitude, longitude):
    """The first frame's values at places, in either longitude convention."""
    west = float(item.longitude[0])
    longitude = (longitude - west) % 360 + west
    points = {"latitude": np.ravel(latitude), "longitude": np.ravel(longitude)}
    return item[0].interp({dim: ("point", values) for dim, values in points.items()}).values


@pytest.mark.parametrize(
    ("name", "variable", "offset", "frames", "land", "depth"),
    [
        ("cmems_anfc_so_depth1", "so", 0, 2, 0.228, 0.494),
        ("cmems_anfc_uv_3d", "uo", 0, 9, 0.956, 0.494),
        ("cmems_anfc_uv_north_atlantic", "vo", 0, 1, 0.334, 0.494),
        ("cmems_ibi_thetao_int16", "thetao", 0, 11, 0.199, 0.506),
        ("duacs_global_0_360", "ugos", 0, 1, 0.436, None),
        ("ghrsst_avhrr_oi_per_day", "analysed_sst", 273.15, 2, 0.333, None),
        ("globcurrent_per_day", "eastward_eulerian_current_velocity", 0, 32, 0.232, None),
        ("glorys_packed_per_day", "thetao", 0, 2, 0.032, 6.239),
        ("oisst_zlev_0_360", "sst", 0, 1, 0.275, 0),
    ],
)
def test_regular_files_keep_every_value(folder, raw, name, variable, offset, frames, land, depth):
    found = folder(name).dyad.standardize()
    written = raw(name, variable)
    surface = written.reshape(-1, *written.shape[-2:])[0]
    np.testing.assert_allclose(found[variable][0], surface - offset, atol=1e-4)
    assert found.sizes["time"] == frames
    assert found[variable].isnull().values.mean() == pytest.approx(land, abs=1e-3)
    assert found.coords.get("depth") == (None if depth is None else pytest.approx(depth, abs=1e-3))


def test_a_box_across_180_from_the_globe(folder):
    globe = folder("duacs_global_0_360")[["adt"]].load()
    assert as_record(globe).grid.periodic
    signed = globe.assign_coords(longitude=(globe.longitude + 180) % 360 - 180).sortby("longitude")
    box = signed.sel(longitude=abs(signed.longitude) > 170, latitude=slice(-20, 0))
    sea = as_record(box)
    np.testing.assert_allclose(
        sea.data.adt, globe.adt.sel(longitude=slice(170, 190), latitude=slice(-20, 0)), atol=1e-6
    )
    assert abs(sea.restore(sea.data).adt - box.adt).count() == box.adt.count()


def test_clouds_are_bridged_and_land_is_the_mask(folder, raw):
    sea = as_record(folder("cmems_l3_clouds_alboran"))
    frames = sea.read(sea.fields[0], 0, sea.position() + 1)
    found = bridge(frames)
    land = raw("cmems_l3_clouds_alboran", "mask") == 0
    assert np.isnan(found.frames[..., land]).all()
    assert found.bridged_frames == 1
    seen = np.isfinite(frames).any(1).sum()
    assert np.isfinite(frames[:, -1]).sum() + found.bridged_cells + found.masked_cells == seen
    assert np.isfinite(found.frames[:, -1]).sum() > 0.8 * (~land).sum()


def test_hourly_currents_become_whole_days(folder, raw):
    ds = folder("hycom_gom_hourly")
    found = ds.dyad.standardize()
    assert found.time.dt.day.values.tolist() == [2, 3, 4]
    hours = raw("hycom_gom_hourly", "water_u")[(ds.time.dt.day == 3).values, 0]
    np.testing.assert_allclose(found.water_u[1], hours.mean(0), atol=1e-6)


def test_monthly_kelvin_on_mercator_rows(folder, raw):
    name = "nemo_kelvin_curvilinear"
    sea = as_record(folder(name))
    places = (raw(name, each)[5:-5, 5:-5] for each in ("nav_lat", "nav_lon"))
    expected = raw(name, "votemper")[0, 0, 5:-5, 5:-5].ravel() - 273.15
    assert np.abs(at(sea.data.votemper, *places) - expected).mean() < 0.02
    assert round(sea.step_days) == 30
    assert sea.restore(sea.data).votemper.units == "Kelvins"


@pytest.mark.slow
def test_a_displaced_pole_globe_in_a_noleap_calendar(folder, raw, needs):
    needs("esmpy")
    name = "cmip6_cesm2_noleap"
    sea = as_record(folder(name))
    tos = sea.data.tos.load()
    expected = raw(name, "tos")[0]
    wet = np.isfinite(expected)
    found = at(tos, raw(name, "lat")[wet], raw(name, "lon")[wet])
    assert np.nanmean(np.abs(found - expected[wet])) < 0.05
    assert np.isfinite(found).mean() > 0.9
    assert tos.sel(latitude=slice(-60, -57)).notnull().all()
    assert np.average(tos[0].isnull().mean("longitude"), weights=sea.grid.area) < 0.3
    assert sea.grid.periodic
    assert sea.times([1])[0].calendar == "noleap"


def test_native_roms_loses_its_plausible_land_and_turns_its_currents(folder, raw, needs):
    needs("esmpy")
    name = "roms_nordic_per_day"
    found = folder(name).dyad.regrid(0.01).load()
    lat, lon, angle, mask = (raw(name, key) for key in ("lat_rho", "lon_rho", "angle", "mask_rho"))
    assert np.isnan(at(found.temp, lat[mask < 0.5], lon[mask < 0.5])).all()
    j, i = 15, 12
    assert mask[j - 1 : j + 2, i - 1 : i + 2].min() > 0.5
    u, v = raw(name, "u")[0, -1, j, i - 1 : i + 1], raw(name, "v")[0, -1, j - 1 : j + 1, i]
    current = (u.mean() + 1j * v.mean()) * np.exp(1j * angle[j, i])
    expected = {"temp": raw(name, "temp")[0, -1, j, i], "u": current.real, "v": current.imag}
    for key, value in expected.items():
        assert at(found[key], lat[j, i], lon[j, i]) == pytest.approx(value, abs=0.01)


def test_nemo_faces_in_two_files(folder, raw, needs):
    needs("esmpy")
    name = "nemo_orca025_cgrid"
    found = folder(name).dyad.standardize(variables=["uo"]).load()
    lat, lon = raw(name, "nav_lat"), raw(name, "nav_lon")
    u, v = raw(name, "uo")[0, 0], raw(name, "vo", 1)[0, 0]
    step = np.diff(lon)[1:] * np.cos(np.radians(lat[1:, 1:])) + 1j * np.diff(lat)[1:]
    current = ((u[1:, 1:] + u[1:, :-1]) + 1j * (v[1:, 1:] + v[:-1, 1:])) / 2 * step / abs(step)
    centres = [(each[1:, 1:] + each[1:, :-1]) / 2 for each in (lat, lon)]
    error = at(found.uo, *centres) + 1j * at(found.vo, *centres) - current.ravel()
    assert np.nanmean(abs(error)) < 0.15 * np.nanmean(abs(current[current != 0]))
    assert np.isnan(at(found.uo, np.array([48.0, 65.0]), np.array([5.0, -18.0]))).all()


def test_croco_is_refused_for_its_time_and_right_once_mended(folder, raw):
    name = "croco_benguela"
    with pytest.raises(xdyad.InputError, match=r"'second'.*assign_coords"):
        folder(name).dyad.standardize()
    found = (
        folder(name).assign_coords(time=xr.date_range("2024-01-01", periods=1)).dyad.standardize()
    )
    lat, lon = raw(name, "lat_rho")[10, 10], raw(name, "lon_rho")[10, 10]
    assert at(found.temp, lat, lon) == pytest.approx(raw(name, "temp")[0, 0, 10, 10], abs=0.05)
    assert found.temp.values[found.temp.notnull()].min() > 14
    land = 1 - raw(name, "mask_rho").mean()
    assert found.temp.isnull().values.mean() == pytest.approx(land, abs=0.02)


def test_pop_is_refused_for_its_time_then_its_surface(folder, raw):
    ds = folder("pop_cm_per_s")
    with pytest.raises(xdyad.InputError, match="has no time"):
        ds.dyad.standardize()
    ds = ds.expand_dims(time=[np.datetime64("2024-01-01")])
    with pytest.raises(xdyad.InputError, match="depth=0"):
        ds.dyad.standardize()
    found = ds.dyad.standardize(depth=0)
    written = raw("pop_cm_per_s", "UVEL")[0]
    np.testing.assert_allclose(found.UVEL[0].fillna(0), np.nan_to_num(written) / 100, atol=1e-6)


def test_dates_in_file_names(folder, raw):
    name = "roms_desc_lat_no_time"
    with pytest.raises(xdyad.XdyadError, match="date_format="):
        folder(name).dyad.standardize()
    found = folder(name, date_format="%Y-%m-%d").dyad.standardize()
    np.testing.assert_allclose(found.sst[2], raw(name, "sst", 2)[::-1], atol=1e-5)
    assert found.sst.units == "degC"
