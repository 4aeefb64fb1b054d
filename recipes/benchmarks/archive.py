"""Archives, exports, and the commands that write them."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import xarray as xr

import xdyad
from recipes.benchmarks.case import Case, command, python
from xdyad.cf.names import START
from xdyad.store.archive import open_archive, to_archive
from xdyad.store.export import export

MODEL = "persistence"


def _starts(run: xr.Dataset, count: int) -> xr.Dataset:
    """One run under many dates: the cost of storing does not depend on the values."""
    dates = xr.date_range("2000", periods=count)
    many = run.isel({START: [0] * count})
    return many.assign_coords({START: many[START].variable.copy(data=dates)})


def _appender(runs: xr.Dataset, store: Path, stored: int) -> Callable[[], object]:
    to_archive(runs.isel({START: slice(stored)}), store)
    following = itertools.count(stored)
    return lambda: to_archive(runs.isel({START: [next(following)]}), store)


def _plain_zarr(runs: xr.Dataset, store: Path) -> None:
    """The same chunks with no lock, no check and no flush to disk."""
    large = [name for name in runs if {"latitude", "wavenumber"} & set(runs[name].dims)]
    encoding = {
        name: {"chunks": [1 if dim == START else n for dim, n in runs[name].sizes.items()]}
        for name in large
    }
    runs.to_zarr(store, encoding=encoding, consolidated=False)


def cases(folder: Path) -> Iterator[Case]:
    fresh = (folder / f"archive-{n}.zarr" for n in itertools.count())
    sea = xdyad.samples.ocean(days=220, shape=(32, 40))
    sea = sea.assign(  # as OceanBench needs
        so=(sea.thetao / 10 + 33).drop_attrs(deep=False), zos=(sea.uo / 2).drop_attrs(deep=False)
    ).assign_coords({dim: sea[dim] * 2 for dim in ("latitude", "longitude")})
    run = sea.dyad.hindcast(sea.time[-1:], model=MODEL)

    daily = _starts(run[["thetao", "thetao_spectrum"]], 1020)
    yield Case(
        "to_archive, the 1,000th run",
        _appender(daily, next(fresh), 999),
        _appender(daily, next(fresh), 9),
        "the 10th",
        "at most 1.5 times the time",
        repeats=9,
    )

    for count in (20, 200):
        runs, store = _starts(run, count), next(fresh)
        yield Case(
            f"to_archive, {count} starts of 32 x 40",
            lambda runs=runs: to_archive(runs, next(fresh)),
            lambda runs=runs: _plain_zarr(runs, next(fresh)),
            "to_zarr with the same chunks",
            repeats=1,
        )
        to_archive(runs, store)
        yield Case(
            f"open_archive and load, {count} starts",
            lambda store=store: open_archive(store).load(),
            lambda store=store: xr.open_zarr(store).load(),
            "open_zarr and load",
            repeats=1,
        )
        for layout in ("drift", "climpred", "weatherbench", "oceanbench", "cf"):
            path = folder / f"{layout}.{'zarr' if layout.endswith('bench') else 'nc'}"
            yield Case(
                f"export {layout}, {count} starts", partial(export, runs, path, layout), repeats=1
            )
        yield Case(
            f"xdyad export, archive of {count} starts to NetCDF",
            partial(command, "export", store, "-o", folder / "all.nc", "--layout", "cf"),
            repeats=1,
        )

    record = folder / "record.nc"
    sea.to_netcdf(record)
    for count in (20, 200):
        inits = f"{sea.indexes['time'][-count].date()}.."
        yield Case(
            f"xdyad hindcast --archive, {count} starts of {MODEL}",
            lambda inits=inits: command(
                "hindcast", record, "--inits", inits, "--model", MODEL, "--archive", next(fresh)
            ),
            repeats=1,
        )
    xdyad.samples.ocean(days=60, shape=(64, 64)).to_netcdf(record)
    yield Case(
        "xdyad forecast, 64 x 64, start-up included",
        partial(command, "forecast", record, "-o", folder / "latest.nc"),
        python("import torch, xarray"),
        "import torch, xarray",
        "at most 1.5 times the time",
    )
    for shape in ((64, 64), (192, 216)):
        xdyad.samples.ocean(days=30, shape=shape).to_netcdf(record)
        yield Case(
            f"xdyad forecast --archive, {shape[0]} x {shape[1]}",
            lambda: command("forecast", record, "--archive", next(fresh)),
            repeats=1,
        )
