"""Recognition, reading, gap bridging and regridding."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import xarray as xr
from typer.testing import CliRunner

from recipes.benchmarks.case import Case
from xdyad.cli import app
from xdyad.record.gaps import bridge
from xdyad.record.standardize import as_record

DAYS = 60


def record(side: int) -> xr.Dataset:
    """Temperature in kelvin with descending latitude and a coast, as satellite products come."""
    t, y, x = np.ogrid[:DAYS, :side, :side]
    values = np.where(x > y + side // 2, np.nan, 290 + np.sin(0.1 * x + 0.07 * y - 0.2 * t))
    coords = {
        "time": xr.date_range("2020-01-01", periods=DAYS),
        "lat": 45 - np.arange(side) / 40,
        "lon": np.arange(side) / 40,
    }
    return xr.Dataset({"sst": (tuple(coords), values.astype("f4"), {"units": "K"})}, coords)


def turned(ds: xr.Dataset) -> xr.Dataset:
    """The same values on a curvilinear grid."""
    lat, lon = (item.values for item in xr.broadcast(ds.lat, ds.lon))
    plane = ds.drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    return plane.assign_coords(lat=(("y", "x"), lat + 0.3 * lon), lon=(("y", "x"), lon - 0.3 * lat))


def by_hand(ds: xr.Dataset) -> xr.Dataset:
    return (ds.sortby("lat") - 273.15).load()


def last_window(path: Path) -> np.ndarray:
    with xr.open_dataset(path) as ds:
        record = as_record(ds)
        return record.read(record.fields[0], DAYS - 20, DAYS)


def last_window_by_hand(path: Path) -> xr.Dataset:
    with xr.open_dataset(path) as ds:
        return by_hand(ds.isel(time=slice(-20, None)))


def with_xesmf(ds: xr.Dataset, like: xr.Dataset) -> xr.Dataset:
    import xesmf

    grid = xr.Dataset(coords={"lat": like.latitude.values, "lon": like.longitude.values})
    return xesmf.Regridder(ds, grid, "bilinear", unmapped_to_nan=True)(ds, skipna=True)


def cases(folder: Path) -> Iterator[Case]:
    for side in (128, 405):
        ds, size = record(side), f"{side} x {side}"
        path = folder / f"inputs-{side}.nc"
        ds.to_netcdf(path)
        yield Case(f"repr, {size}", partial(repr, ds.dyad), partial(repr, ds), "the Dataset's repr")
        yield Case(
            f"xdyad inspect, {size}", partial(CliRunner().invoke, app, ["inspect", str(path)])
        )
        yield Case(f"standardize, {size}", ds.dyad.standardize, partial(by_hand, ds), "xarray")
        yield Case(
            f"last 20 frames of a file, {size}",
            partial(last_window, path),
            partial(last_window_by_hand, path),
            "xarray",
        )
        cloudy = last_window(path)
        cloudy[np.random.default_rng(0).random(cloudy.shape) < 0.3] = np.nan
        yield Case(f"bridge clouds, {size}", partial(bridge, cloudy))
        finer = ds.dyad.regrid(1 / 60)
        yield Case(
            f"regrid a regular grid, {size}",
            partial(ds.dyad.regrid, 1 / 60),
            partial(ds.interp, lat=finer.latitude, lon=finer.longitude),
            "xarray's interp",
        )
        if find_spec("esmpy"):
            curved = turned(ds)
            yield Case(
                f"regrid a curved grid, weights cached, {size}",
                curved.dyad.regrid,
                partial(with_xesmf, curved, curved.dyad.regrid()),
                "xESMF, building its weights",
                repeats=1,
            )
