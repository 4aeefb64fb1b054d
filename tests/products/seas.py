"""Small seas whose products are known exactly."""

import numpy as np
import pandas as pd
import xarray as xr

START, LEAD, MEMBER = "forecast_reference_time", "forecast_period", "realization"


def gridded(values, time, lat, lon, units="degC"):
    coords = {
        "time": time,
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    values = np.broadcast_to(values, (len(time), len(lat), len(lon))).astype("f4")
    return xr.Dataset({"sst": (("time", "lat", "lon"), values, {"units": units})}, coords)


def plane(day, lon, lat):
    return 15 + 0.05 * day + 0.3 * (lon + 5) - 0.2 * (lat - 40)


def slope(days=12):
    """A sloping plane on 0.1 degree cells, with land east of 2.05 W."""
    lat, lon = 40 + np.arange(30) / 10, -5 + np.arange(40) / 10
    values = plane(np.arange(days)[:, None, None], lon, lat[:, None])
    time = pd.date_range("2024-03-01", periods=days)
    return gridded(np.where(lon > -2.05, np.nan, values), time, lat, lon)


def climate(years=6, shape=(3, 4), seed=0, memory=0.9, size=0.6, calendar="standard"):
    """Seasons plus anomalies of `size` K that keep `memory` of themselves each day."""
    time = xr.date_range("2000-01-01", f"{1999 + years}-12-30", calendar=calendar)
    noise = np.random.default_rng(seed).normal(0, size, (len(time), *shape))
    for day in range(1, len(time)):
        noise[day] = memory * noise[day - 1] + (1 - memory**2) ** 0.5 * noise[day]
    seasons = 18 + 3 * np.sin(2 * np.pi * np.arange(len(time)) / 365.25)
    axes = (30 + np.arange(shape[0]) / 4, -40 + np.arange(shape[1]) / 4)
    return gridded(seasons[:, None, None] + noise, time, *axes)


def as_run(ds, first):
    """The frames of a record from index `first` on, as a forecast from the day before."""
    run, start = ds.isel(time=slice(first, None)), ds.time.values[first - 1]
    return run.assign_coords({START: start, LEAD: ("time", run.time.values - start)})


def as_runs(ds, starts, steps):
    """A perfect hindcast from these indices."""
    ahead = xr.DataArray(np.arange(1, steps + 1), dims=LEAD)
    runs = ds.isel(time=ahead + xr.DataArray(list(starts), dims=START)).rename(time="valid_time")
    leads = ahead.values.astype("m8[D]").astype("m8[ns]")
    return runs.assign_coords({START: ds.time.values[list(starts)], LEAD: leads})
