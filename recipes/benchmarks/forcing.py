"""Each call that takes weather and each form of it, on ten times the cells or the starts."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

import xdyad
from recipes.benchmarks.case import Case, command, tenfold
from recipes.benchmarks.grids import record
from recipes.benchmarks.weather import winds
from xdyad.cf.names import LEAD, MEMBER, START

DAYS = 40


class Forced(NamedTuple):
    sea: xr.Dataset
    series: xr.Dataset
    runs: xr.Dataset
    files: tuple[object, ...]
    """The sea and the series, as a command takes them."""


def forced(folder: Path, side: int) -> Forced:
    series = winds(sea := record(DAYS, side))
    sea.to_netcdf(path := folder / f"sea-{side}.nc")
    series.to_netcdf(wind := folder / f"wind-{side}.nc")
    days = xr.Variable((START, LEAD), np.arange(DAYS)[:, None] + np.arange(16))
    axes = {START: sea.time.values, LEAD: np.arange(16).astype("m8[D]").astype("m8[s]")}
    runs = series.drop_vars("time").isel(time=days).assign_coords(axes)
    return Forced(sea, series, runs, (path, "--weather", wind))


def cases(folder: Path) -> Iterator[Case]:
    small, large = forced(folder, 48), forced(folder, 152)
    small.sea.dyad.fit(weather=small.series, max_steps=1, progress=False)  # imports
    calls = {
        "samples.weather": lambda at: xdyad.samples.weather(DAYS, at.sea.uo.shape[1:]),
        "encode": lambda at: at.sea.dyad.encode(weather=at.series),
        "forecast on runs": lambda at: at.sea.dyad.forecast(weather=at.runs),
        "forecast on 8 weather members": lambda at: at.sea.dyad.forecast(
            weather=at.runs.expand_dims({MEMBER: range(8)}), members=8
        ),
        "fit, 2 steps": lambda at: at.sea.dyad.fit(weather=at.series, max_steps=2, progress=False),
        "xdyad train --weather, 2 steps": lambda at: command(
            "train", *at.files, "--max-steps", 2, "-o", folder / "own.safetensors"
        ),
    }
    for name, call in calls.items():
        yield tenfold(f"{name}, 152 x 152 currents, {DAYS} days", call, small, large)
    hindcast = partial(command, "hindcast", *small.files, "-o", folder / "runs.nc", "--inits")
    inits = (f"{small.sea.indexes['time'][-count].date()}.." for count in (2, 20))
    yield tenfold("xdyad hindcast --weather, 20 starts of 48 x 48", hindcast, *inits)
