"""A small sea with an island, and forecasts of it written as anyone might write them."""

import numpy as np
import xarray as xr
from scipy import ndimage, signal

START, LEAD = "forecast_reference_time", "forecast_period"
QUICK = {"spectra": False, "drift": False, "bootstrap": 0}


def record(days=70, shape=(20, 30), seed=0):
    """Smooth red noise from 40 N to 59 N, where cells differ in area."""
    noise = np.random.default_rng(seed).normal(size=(3, days, *shape))
    waves = ndimage.gaussian_filter(noise, (0, 2.5, 0.9, 0.9), mode="wrap")
    waves = (waves / waves.std()).astype("f4")
    waves[..., 3:6, 22:26] = np.nan
    dims = ("time", "latitude", "longitude")
    return xr.Dataset(
        {
            "thetao": (dims, 15 + waves[0], {"units": "degC"}),
            "uo": (dims, 0.2 * waves[1], {"units": "m s-1"}),
            "vo": (dims, 0.1 * waves[2], {"units": "m s-1"}),
        },
        {
            "time": xr.date_range("2021-01-20", periods=days),
            "latitude": 40.0 + np.arange(shape[0]),
            "longitude": -20.0 + np.arange(shape[1]),
        },
    )


def seasons(years, shape=(6, 8)):
    """Years of temperature whose anomalies of 1 K keep 0.9 of themselves from day to day."""
    days = 365 * years
    noise = np.random.default_rng(0).normal(size=(days, *shape))
    values = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], noise, axis=0)
    values += 15 + 4 * np.cos(2 * np.pi * np.arange(days) / 365.25)[:, None, None]
    grid = record(1, shape).drop_vars("time").coords
    sst = ("time", "latitude", "longitude"), values.astype("f4"), {"units": "degC"}
    return xr.Dataset({"thetao": sst}, {"time": xr.date_range("2001-01-01", periods=days), **grid})


def perfect(truth, starts=range(20, 60, 3), steps=5):
    """The truth itself over (lead, start); `starts` are frame numbers."""
    leads, starts = np.arange(1, steps + 1), np.array(starts)
    frames = truth.isel(time=xr.Variable((LEAD, START), leads[:, None] + starts))
    periods = leads.astype("m8[D]").astype("m8[ns]")
    return frames.drop_vars("time").assign_coords({LEAD: periods, START: truth.time.values[starts]})


def noisy(truth, members=None, size=0.1, seed=1, **when):
    """Errors of `size` times each field's spread."""
    runs, rng = perfect(truth, **when), np.random.default_rng(seed)
    runs = runs.expand_dims(realization=members) if members else runs
    return runs.copy(
        data={
            name: (item.values + size * float(item.std()) * rng.normal(size=item.shape)).astype(
                "f4"
            )
            for name, item in runs.items()
        }
    )


def one_run(runs, index=0):
    """The single-start layout."""
    run = runs.isel({START: index})
    return run.assign_coords(time=run[START] + run[LEAD]).swap_dims({LEAD: "time"})


def own(scores, field="thetao"):
    return scores.sel(field=field, system="forecast")
