"""Each heavy call on ten times the cells, days or starts, beside itself on the smaller input."""

from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

import xarray as xr

import xdyad
from recipes.benchmarks.case import Case, tenfold
from recipes.benchmarks.grids import first_epoch, record


def cases(folder: Path) -> Iterator[Case]:
    def stored(days: int, side: int) -> xr.Dataset:
        return xdyad.prepare(record(days, side), folder / f"{uuid4()}.zarr", progress=False)

    def scored(runs: xr.Dataset) -> xr.Dataset:
        return runs.dyad.verify(truth)

    truth = record(30, 64)
    scored(truth.dyad.forecast(init=truth.time[19]))  # so that no case pays for imports
    truth.dyad.fit(max_steps=1, progress=False)

    cells = stored(20, 150), stored(20, 474)
    yield tenfold("forecast, 474 x 474 cells", lambda ds: ds.dyad.forecast(), *cells)
    days = stored(1000, 64), stored(10_000, 64)
    calls = {
        "forecast": lambda ds: ds.dyad.forecast(),
        "climatology": lambda ds: ds.dyad.climatology(),
        "labels": lambda ds: ds.dyad.labels(),
        "batches": first_epoch,
        "fit, 5 steps": lambda ds: ds.dyad.fit(max_steps=5, progress=False),
    }
    for name, call in calls.items():
        yield tenfold(f"{name}, 10,000 days of 64 x 64", call, *days)

    truth = stored(1100, 48)
    starts = truth.time[-20:-10], truth.time[-110:-10]
    yield tenfold(
        "hindcast into an archive, 100 starts of 48 x 48",
        lambda inits: truth.dyad.hindcast(inits).dyad.to_archive(folder / f"{len(inits)}.zarr"),
        *starts,
    )
    archives = (xdyad.open_archive(folder / f"{len(inits)}.zarr") for inits in starts)
    yield tenfold("verify, that archive", scored, *archives)
