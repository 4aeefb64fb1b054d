"""Stations, areas, probabilities, heatwaves and the bulletin, through the accessor and commands.

With XDYAD_DATA set, heatwaves are also timed on neus_sst; beside marEx, if that is installed.
"""

import io
import os
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import xarray as xr
from scipy import ndimage, stats

import xdyad
from recipes.benchmarks.case import Case, command

SIDES = (48, 152)
YEARS = 4


def _sea(side: int) -> xr.Dataset:
    """Seasons, and anomalies that last and are some cells wide; the cost depends on no more."""
    time = pd.date_range("2016-01-01", periods=YEARS * 365)
    noise = np.random.default_rng(0).standard_normal((len(time), side, side), np.float32)
    seasons = 18 + 4 * np.sin(np.arange(len(time), dtype="f4") / 58)[:, None, None]
    values = seasons + 15 * ndimage.uniform_filter(noise, 9)
    values[..., -side // 8 :] = np.nan
    coords = {"time": time, "lat": 30 + np.arange(side) / 16, "lon": -40 + np.arange(side) / 16}
    return xr.Dataset({"sst": (("time", "lat", "lon"), values, {"units": "degC"})}, coords)


def _runs(ds: xr.Dataset, starts: int) -> xr.Dataset:
    runs = ds.dyad.hindcast(ds.time[-starts:], 10, model="persistence")[["sst"]].compute()
    return runs.assign(sst_spread=(0 * runs.sst + 0.4).drop_attrs(deep=False))


def _stations(ds: xr.Dataset, count: int) -> pd.DataFrame:
    places = np.random.default_rng(0).uniform(0, 0.8, (2, count)) * float(np.ptp(ds.lat.values))
    return pd.DataFrame({"name": range(count), "lat": 30 + places[0], "lon": -40 + places[1]})


def _interpolated(runs: xr.Dataset, stations: pd.DataFrame) -> xr.Dataset:
    places = {
        axis: xr.DataArray(stations[axis].to_numpy(), dims="station") for axis in ("lat", "lon")
    }
    return runs.interp(places).compute()


def _masked_mean(runs: xr.Dataset, region: shapely.Geometry) -> xr.DataArray:
    inside = shapely.contains_xy(region, runs.lon.values, runs.lat.values[:, None])
    return runs.sst.weighted(
        np.cos(np.radians(runs.lat)) * xr.DataArray(inside, dims=("lat", "lon"))
    ).mean(("lat", "lon"))


def _event_days(path: Path) -> int:
    return int((xdyad.open_dataset(path).dyad.heatwaves().heatwave_category > 0).sum())


def _marex_days(path: Path) -> int:
    """Its days beyond Hobday's threshold. It joins them into no events, and smooths nothing."""
    sst = xr.open_dataset(path, chunks={"time": 365}).sst
    found = import_module("marEx").preprocess_data(
        sst,
        method_anomaly="fixed_baseline",
        method_extreme="hobday_extreme",
        threshold_percentile=90,
        dimensions=dict(zip(("time", "y", "x"), sst.dims, strict=True)),
        dask_chunks={"time": 365},
        quiet=True,
    )
    return int(found.extreme_events.sum())


def _of_size(folder: Path, side: int) -> Iterator[Case]:
    ds, size = _sea(side), f"{side} x {side}"
    runs, many, few = _runs(ds, 30), _stations(ds, 1000), _stations(ds, 5)
    run, bay = runs.isel(forecast_reference_time=-1), shapely.Point(-38, 32).buffer(side / 40)
    yield Case(
        f"at, 1,000 stations, 30 starts, {size}",
        partial(runs.dyad.at, many),
        partial(_interpolated, runs, many),
        "interp, which knows no coast",
    )
    yield Case(
        f"area_mean, 30 starts, {size}",
        partial(runs.dyad.area_mean, bay),
        partial(_masked_mean, runs, bay),
        "a weighted mean of whole cells",
    )
    yield Case(
        f"probability, 30 starts, {size}",
        partial(runs.dyad.probability, above=20),
        partial(stats.norm.sf, 20, runs.sst.values, runs.sst_spread.values),
        "scipy.stats.norm",
    )
    limits = ds.dyad.heatwave_thresholds()
    yield Case(
        f"heatwave_thresholds, {YEARS} years, {size}", ds.dyad.heatwave_thresholds, repeats=1
    )
    ahead = partial(runs.dyad.heatwaves, history=ds, thresholds=limits)
    yield Case(f"heatwaves with probabilities, 30 starts, {size}", ahead, repeats=1)
    ds.to_netcdf(record := folder / f"sea-{side}.nc")
    yield Case(f"heatwaves, {YEARS} years, {size}", partial(_event_days, record), repeats=1)
    spells = ds.dyad.heatwaves(thresholds=limits)
    yield Case(f"events, {YEARS} years, {size}", spells.dyad.events, repeats=1)
    for name, draw in {
        "spread": partial(run.dyad.plot, "spread"),
        "anomaly": partial(run.dyad.plot, "anomaly", history=ds),
        "probability": run.dyad.probability(above=20).dyad.plot,
        "heatwaves": spells.dyad.plot,
        "fan charts": run.dyad.at(few).dyad.plot,
    }.items():
        yield Case(f"plot {name}, {size}", lambda d=draw: d().savefig(io.BytesIO()), repeats=1)
    yield Case(f"animate, {size}", partial(run.dyad.animate, folder / "a.gif"), repeats=1)
    how = {"history": ds, "thresholds": limits, "stations": few}
    yield Case(
        f"bulletin, {size}", partial(runs.dyad.bulletin, folder / "a.html", **how), repeats=1
    )

    runs.dyad.to_archive(archive := folder / f"runs-{side}.zarr")
    many.to_csv(stations := folder / "many.csv", index=False)
    few.to_csv(farms := folder / "few.csv", index=False)
    stored = ("--history", record, "--thresholds", folder / "limits.nc")
    for words, output in (
        (("at", archive, "--stations", stations), "a.nc"),
        (("area-mean", archive, "--area=-39,-37,31,33"), "a.csv"),
        (("probability", archive, "--above", 20), "a.nc"),
        (("thresholds", record), "limits.nc"),
        (("heatwaves", archive, "--init", "latest", *stored), "a.nc"),
        (("plot", archive), "a.png"),
        (("bulletin", archive, "--stations", farms, *stored), "a.html"),
    ):
        call = partial(command, *words, "-o", folder / output)
        yield Case(f"xdyad {words[0]}, {size}", call, repeats=1)


def cases(folder: Path) -> Iterator[Case]:
    for side in SIDES:
        yield from _of_size(folder, side)
    if (neus := Path(os.environ.get("XDYAD_DATA", "")) / "series/neus_sst.nc").is_file():
        peer = find_spec("marEx") and partial(_marex_days, neus)
        if peer:  # a peer's code is kept off the network
            os.environ[import_module("tests.sources.loopback").BREACHES] = str(folder / "stopped")
        name = "heatwaves, 42 years of neus_sst"
        yield Case(name, partial(_event_days, neus), peer, "marEx, Hobday", "2 times faster", 2)
