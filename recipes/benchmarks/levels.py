"""Ten levels beside one; and thirty days, chlorophyll and ice on ten times the cells."""

import io
from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

import numpy as np
import xarray as xr

import xdyad
from recipes.benchmarks.case import Case, command, tenfold
from recipes.benchmarks.grids import record

ALL = {"depth": "all"}


def deep(levels: int) -> xr.Dataset:
    """Thirty days of temperature on 48 x 48 cells."""
    depth = xr.DataArray(np.arange(levels) * 50.0, dims="depth", attrs={"units": "m"})
    depth = depth.assign_coords(depth=depth)
    warmth = (record(30, 48).uo + 20 - depth / 50).astype("f4").transpose("time", "depth", ...)
    return warmth.assign_attrs(units="degC").to_dataset(name="thetao")


def polar(side: int) -> xr.Dataset:
    noise = record(20, side).uo + 0.5
    kinds = {"chl": (10**noise, "mg m-3"), "siconc": (noise, "1"), "sst": (1 - 2 * noise, "degC")}
    return xr.Dataset({name: v.assign_attrs(units=units) for name, (v, units) in kinds.items()})


def cases(folder: Path) -> Iterator[Case]:
    def new(suffix: str) -> Path:
        return folder / f"{uuid4()}.{suffix}"

    seas = {count: deep(count) for count in (1, 10)}
    starts = seas[1].time[18:20]
    runs = {n: ds.dyad.hindcast(starts, model="persistence", **ALL) for n, ds in seas.items()}
    for n, ds in seas.items():
        ds.to_netcdf(folder / f"{n}.nc")
        runs[n].dyad.to_archive(folder / f"{n}.zarr")

    def line(name: str, n: int, *words: object) -> None:
        command(name, *words, folder / f"{n}.nc", "--depth", "all")

    calls = {
        "forecast": lambda n: seas[n].dyad.forecast(**ALL),
        "hindcast, 2 starts": lambda n: seas[n].dyad.hindcast(starts, **ALL).compute(),
        "fit, 2 steps": lambda n: seas[n].dyad.fit(max_steps=2, progress=False, **ALL),
        "prepare": lambda n: xdyad.prepare(seas[n], new("zarr"), progress=False, **ALL),
        "to_archive": lambda n: runs[n].dyad.to_archive(new("zarr")),
        "export": lambda n: runs[n].dyad.export(new("zarr"), "weatherbench"),
        "verify": lambda n: runs[n].dyad.verify(seas[n]),
        "plot": lambda n: runs[n].dyad.plot().savefig(io.BytesIO()),
    }
    for name, call in calls.items():
        call(1)  # imports
        yield tenfold(f"{name}, 10 levels of 48 x 48", call, 1, 10)
    lines = {
        "forecast": lambda n: line("forecast", n, "--archive", new("zarr")),
        "prepare": lambda n: line("prepare", n, "-o", new("zarr")),
        "verify": lambda n: line("verify", n, "-o", new("html"), folder / f"{n}.zarr"),
    }
    for name, call in lines.items():
        yield tenfold(f"xdyad {name} --depth all, 10 levels of 48 x 48", call, 1, 10)

    month = "forecast, 30 days of 152 x 152 currents"
    yield tenfold(month, lambda ds: ds.dyad.forecast(30), record(20, 48), record(20, 152))
    yield tenfold(
        "forecast, chlorophyll, ice and temperature on 152 x 152",
        lambda ds: ds.dyad.forecast(variables=list(ds)),
        polar(48),
        polar(152),
    )
