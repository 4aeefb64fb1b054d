"""Forecasts and hindcasts with weather, beside the same without it."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from recipes.benchmarks.case import Case, command
from recipes.benchmarks.forecast import bare_calls
from recipes.benchmarks.grids import record

LIMIT = "at most 1.5 times the time"


def winds(ds: xr.Dataset, hours: int = 24) -> xr.Dataset:
    """Noise at a quarter of a degree, over a record and 16 days more."""
    steps = (ds.sizes["time"] + 16) * 24 // hours
    coords = {"time": xr.date_range(ds.time.values[0], periods=steps, freq=f"{hours}h")}
    coords |= {
        dim: np.arange(ds[dim][0] - 1, ds[dim][-1] + 1, 0.25) for dim in ("latitude", "longitude")
    }
    noise = 4 * np.random.default_rng(0).standard_normal((2, *map(len, coords.values())), "f4")
    parts = zip(("u10", "v10"), noise, strict=True)
    return xr.Dataset({name: (tuple(coords), v, {"units": "m s-1"}) for name, v in parts}, coords)


def beside(name: str, call: partial, weather: xr.Dataset, repeats: int = 3) -> Case:
    return Case(name, partial(call, weather=weather), call, "the same without", LIMIT, repeats)


def cases(folder: Path) -> Iterator[Case]:
    for days, hours in ((20, 1), (1100, 24)):
        ds = record(days, 256)
        name = f"forecast, 256 x 256 currents, {days} days, weather every {hours} h"
        yield beside(name, partial(ds.dyad.forecast), winds(ds, hours))
    small = record(1100, 64)
    year = partial(small.dyad.hindcast, small.time[-365:])
    yield beside("hindcast, 365 starts, 64 x 64", year, winds(small), repeats=1)

    # A month of the year, whose every start costs the same; the fits weigh more in it.
    large = record(400, 256).fillna(0.1)
    starts, weather = large.time[-30:], winds(large)

    def archived() -> None:
        runs = large.dyad.hindcast(starts, weather=weather, members=8, lazy=True)
        runs.dyad.to_archive(tempfile.mkdtemp(dir=folder))

    yield Case(
        "hindcast, 30 starts of 256 x 256, with weather and 8 members, into an archive",
        archived,
        bare_calls(large, 5),
        "its bare network calls, timed on 5 starts",
        "at most 2 times the time",
        repeats=1,
        share=5 / 30,
    )

    (small := record(20, 64)).to_netcdf(folder / "sea.nc")
    winds(small, 1).to_netcdf(folder / "wind.nc")
    plain = partial(command, "forecast", folder / "sea.nc", "-o", folder / "forecast.nc")
    forced = partial(plain, "--weather", folder / "wind.nc")
    yield Case("xdyad forecast --weather, 64 x 64", forced, plain, "the same without", LIMIT)
