"""Fields that help each other, against flows whose future is known."""

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import xdyad

DIMS = "time", "lat", "lon"
KM = 111.195 / 8


def sea(latitude=0.0, **fields):
    units = {"thetao": "degC", "so": "1e-3", "uo": "m s-1", "vo": "m s-1", "zos": "m"}
    days, height, width = next(iter(fields.values())).shape
    return xr.Dataset(
        {name: (DIMS, each.astype("f4"), {"units": units[name]}) for name, each in fields.items()},
        {
            "time": xr.date_range("2024-03-01", periods=days),
            "lat": latitude + (np.arange(height) - height / 2) / 8,
            "lon": np.arange(width) / 8,
        },
    )


def eddies(seed, days=30):
    noise = np.random.default_rng(seed).normal(size=(days, 64, 64))
    values = gaussian_filter(noise, (3, 2.5, 2.5))
    return values / values.std()


def gain(ds, name, **options):
    """The error beside the other fields, over that alone."""
    past, truth = ds.isel(time=slice(-10)), ds[name][-10:].squeeze()
    together, alone = (each.dyad.forecast(**options)[name] for each in (past, past[[name]]))
    return float(((together - truth) ** 2).mean() / ((alone - truth) ** 2).mean()) ** 0.5


@pytest.mark.parametrize("turns", [1, -1])
def test_a_steady_eddy_winds_up_the_salinity(turns):
    t, y, x = np.meshgrid(np.arange(-5, 11), *[np.arange(64) - 32.0] * 2, indexing="ij")
    spin = turns * 0.12 * np.exp(-(x**2 + y**2) / 600)  # radians a day
    origin = (x + 1j * y) * np.exp(-1j * spin * t)
    so = 35 + 0.2 * np.sin(origin.real / 2) * np.cos(origin.imag / 2.5)
    ds = sea(so=so, uo=-spin * y * KM / 86.4, vo=spin * x * KM / 86.4)
    assert gain(ds, "so") < 0.6


def test_currents_that_carry_nothing_change_nothing():
    ds = sea(35, thetao=15 + eddies(0), uo=0.2 * eddies(1), vo=0.2 * eddies(2), zos=eddies(3) / 9)
    assert gain(ds, "thetao") == pytest.approx(1, abs=0.005)


def heaving():
    """Sea level's eddies drift west. Internal waves hide most of the isotherms' daily change."""
    level = np.stack([np.roll(eddies(0)[0], -day, 1) for day in range(30)])
    waves = gaussian_filter(np.random.default_rng(1).normal(size=level.shape), (0, 1, 1))
    ds = sea(35, thetao=14 + level + waves, zos=level / 10)
    depth = xr.DataArray([0.5, 120], dims="depth", attrs={"units": "m", "positive": "down"})
    return ds.assign(thetao=ds.thetao.expand_dims(depth=2, axis=1)).assign_coords(depth=depth)


def test_sea_level_shows_where_the_thermocline_will_sink():
    assert gain(heaving().isel(depth=[1]), "thetao", check=False) < 0.99


def test_each_level_of_a_list_is_helped_as_it_is_by_itself():
    ds = heaving().isel(time=slice(20))
    both = ds.dyad.forecast(3, depth="all")
    for depth in ds.depth.values:
        own = ds.dyad.forecast(3, depth=depth)
        np.testing.assert_allclose(both.thetao.sel(depth=depth), own.thetao, atol=1e-5)
    np.testing.assert_allclose(both.zos, own.zos, atol=1e-6)
    assert "depth" not in both.zos_spread.dims


def test_land_in_either_field_stays_land_and_members_stay_centred(ocean):
    ds = ocean.isel(time=slice(20)).copy(deep=True)
    ds["uo"][:, :12] = ds["thetao"][:, -9:] = np.nan
    plain, ensemble = (ds.dyad.forecast(14, members=members) for members in (None, 2))
    np.testing.assert_array_equal(plain.thetao[-1].isnull(), ds.thetao[-1].isnull())
    np.testing.assert_allclose(ensemble.thetao.mean("realization"), plain.thetao, atol=1e-4)
    alone = ds.dyad.forecast(14, variables="thetao").thetao
    np.testing.assert_array_equal(plain.thetao[:, :12], alone[:, :12])
    assert abs(plain.thetao - alone).max() > 1e-3  # rounding is 2e-6


def test_the_first_generation_forecasts_each_field_alone(ocean, tiny_model):
    assert gain(ocean.isel(time=slice(30)), "thetao", model=tiny_model) == 1


def test_the_sample_sea_gains():
    assert gain(xdyad.samples.ocean(30, (64, 64), seed=11), "thetao") < 0.995
