"""Reductions and forecasts of records in Zarr stores, on two single-threaded workers beside one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr
from distributed import Client, LocalCluster, get_client
from zarr.codecs import BloscCodec

import xdyad
from recipes.benchmarks.case import Case
from recipes.benchmarks.grids import record

DAYS, SIDE = 1280, 256
_TRIMMING = "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_"


@contextmanager
def clusters() -> Iterator[list[LocalCluster]]:
    """One of two workers, and one of one."""
    local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as running:
        running.enter_context(dask.config.set({_TRIMMING: None}))  # as the manual advises
        yield [running.enter_context(LocalCluster(n_workers=n, **local)) for n in (2, 1)]


def on(cluster: LocalCluster, call: Callable[[], object]) -> None:
    with Client(cluster):
        call()


def two_beside_one(name: str, call: Callable[[], object], both: list[LocalCluster]) -> Case:
    two, one = (partial(on, cluster, call) for cluster in both)
    return Case(f"{name}, two workers", two, one, "one worker", "1.7 times faster")


def write_sea(store: Path) -> None:
    """Noisy temperature and currents with a corner of land, chunked as `prepare` chunks them."""
    land = (np.arange(SIDE)[:, None] < SIDE // 4) & (np.arange(SIDE) < SIDE // 3)
    axis = np.arange(SIDE) / 12
    coords = {"time": xr.date_range("2001-01-01", periods=DAYS), "lat": axis - 30, "lon": axis}
    random, fields = da.random.default_rng(0), {}
    stored = {"chunks": (128, 64, 64), "compressors": [BloscCodec(cname="lz4")]}
    for name, units, mean in (("thetao", "degC", 15), ("uo", "m s-1", 0), ("vo", "m s-1", 0)):
        noise = random.random((DAYS, SIDE, SIDE), dtype=np.float32, chunks=(128, SIDE, SIDE))
        values = da.where(land, np.float32("nan"), noise + (mean - 0.5))
        fields[name] = xr.Variable(tuple(coords), values, {"units": units}, stored)
    xr.Dataset(fields, coords).to_zarr(store, consolidated=False)


def reductions(ds: xr.Dataset) -> dict[str, Callable[[], object]]:
    part = ds[["thetao"]].isel(lat=slice(128, None), lon=slice(192))
    return {
        "labels of temperature and currents": ds.dyad.labels,
        "climatology of currents": ds[["uo", "vo"]].dyad.climatology,
        "heatwave_thresholds of 3/8 of the cells": lambda: (
            part.dyad.heatwave_thresholds().compute()
        ),
    }


def forecasts(folder: Path) -> dict[str, Callable[[], object]]:
    def stored(name: str, ds: xr.Dataset) -> xr.Dataset:
        ds.chunk(latitude=256).to_zarr(folder / name, consolidated=False)
        return xdyad.open_dataset(folder / name)

    wide, years = stored("wide.zarr", record(20, 1024)), record(1100, 32)
    depth = xr.DataArray(np.arange(1.0, 17), dims="depth", attrs={"units": "m"})
    deep = record(20, 256).expand_dims(depth=16, axis=1).assign_coords(depth=depth)
    deep = stored("deep.zarr", deep.chunk(depth=1))
    return {
        "forecast in bands, 1,024 x 1,024 currents": wide.dyad.forecast,
        "forecast of 16 levels, 256 x 256 currents": partial(deep.dyad.forecast, depth="all"),
        "hindcast, 365 starts of 32 x 32": lambda: years.dyad.hindcast(
            years.time[-365:], lazy=True
        ).compute(),
    }


def cases(folder: Path) -> Iterator[Case]:
    write_sea(store := folder / "sea.zarr")
    ds = xdyad.open_dataset(store)
    with clusters() as both:
        for cluster in both:  # so that no worker pays for imports
            for call in reductions(ds.isel(time=slice(1100), lon=slice(60, 68))).values():
                on(cluster, call)
            on(cluster, lambda: get_client().run(lambda: record(20, 256).dyad.forecast() and None))
        for name, call in reductions(ds).items():
            yield two_beside_one(f"{name}, {DAYS:,} days of {SIDE} x {SIDE}", call, both)
        for name, call in forecasts(folder).items():
            yield two_beside_one(name, call, both)
