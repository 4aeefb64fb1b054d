"""One lopsided, non-square sea with an island, for tests to rewrite in other forms."""

import numpy as np
import xarray as xr

ATTRS = {
    "thetao": {"standard_name": "sea_water_potential_temperature", "units": "degC"},
    "uo": {"standard_name": "eastward_sea_water_velocity", "units": "m s-1"},
    "vo": {"standard_name": "northward_sea_water_velocity", "units": "m s-1"},
}
DIMS = ("time", "latitude", "longitude")


def island_sea(days=24, shape=(14, 22), south=-38.0, west=10.0, step=0.25):
    t, y, x = np.ogrid[:days, : shape[0], : shape[1]]
    wave = 0.5 * x + 0.3 * y - 0.2 * t + 0.1
    fields = {
        "thetao": 14 + 0.2 * y - 0.05 * (x % 40) + np.sin(wave),
        "uo": 0.15 + 0.3 * np.cos(wave),
        "vo": -0.05 + 0.2 * np.sin(wave + 0.1 * y),
    }
    land = ((y - 4) ** 2 + (x - 6) ** 2 < 6) | (x + y > sum(shape) - 7)
    return xr.Dataset(
        {
            name: (DIMS, np.where(land, np.nan, values).astype("f4"), ATTRS[name])
            for name, values in fields.items()
        },
        {
            "time": xr.date_range("2021-02-10", periods=days),
            "latitude": ("latitude", south + step * y.ravel(), {"units": "degrees_north"}),
            "longitude": ("longitude", west + step * x.ravel(), {"units": "degrees_east"}),
        },
    )


def relabel(ds, name, values, **attrs):
    """The Dataset with new values and attributes for one variable."""
    return ds.assign({name: values.assign_attrs(ds[name].attrs | attrs)})


def assert_same_values(found, expected, atol=1e-4):
    for name in expected.data_vars:
        assert found[name].dims == expected[name].dims
        np.testing.assert_allclose(found[name], expected[name], atol=atol, err_msg=name)
