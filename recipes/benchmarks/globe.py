"""Temperature and currents on the whole globe at 1/12 degree, from Zarr."""

from collections.abc import Iterator
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

import xdyad
from recipes.benchmarks.case import Case


def write_globe(store: Path) -> None:
    """Twenty days of noise, a third of it under continents."""
    latitude, longitude = -80 + np.arange(2041) / 12, -180 + np.arange(4320) / 12
    land = np.sin(np.deg2rad(3 * longitude)) * np.cos(np.deg2rad(2 * latitude))[:, None] > 0.25
    coords = {"time": xr.date_range("2024-01-01", periods=20), "lat": latitude, "lon": longitude}
    random, fields = da.random.default_rng(0), {}
    for name, units, mean in (("thetao", "degC", 15), ("uo", "m s-1", 0), ("vo", "m s-1", 0)):
        noise = random.random((20, *land.shape), dtype=np.float32, chunks=(1, 1024, 2160))
        values = da.where(land, np.float32("nan"), noise + (mean - 0.5))
        fields[name] = tuple(coords), values, {"units": units}
    xr.Dataset(fields, coords).to_zarr(store, consolidated=False)


def cases(folder: Path) -> Iterator[Case]:
    write_globe(store := folder / "globe.zarr")
    xdyad.samples.ocean(days=20).dyad.forecast()
    yield Case(
        "forecast, 2,041 x 4,320 temperature and currents, from Zarr",
        lambda: xdyad.open_dataset(store).dyad.forecast(),
        target="under 5 GB; 5 s on an H100",
        repeats=1,
    )
