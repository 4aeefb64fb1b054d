"""open_dataset and prepare on folders of daily files and of weather runs, beside plain xarray."""

import shutil
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

import xdyad
from recipes.benchmarks.case import Case, command

SHAPE = (128, 128)


def daily_files(folder: Path, days: int) -> list[Path]:
    """Temperature and currents, one NetCDF-4 file a day."""
    folder.mkdir(parents=True, exist_ok=True)
    sample = xdyad.samples.ocean(days=10, shape=SHAPE)
    encoding = {"time": {"units": "days since 2001-01-01", "dtype": "float64"}}
    sample.isel(time=[0]).to_netcdf(folder / "template", encoding=encoding)
    paths = [folder / f"{day:04}.nc" for day in range(days)]
    for day, path in enumerate(paths):
        with netCDF4.Dataset(shutil.copy(folder / "template", path), "a") as file:
            file["time"][0] = day
            for name, field in sample.data_vars.items():
                file[name][0] = field.values[day % 10] * np.float32(1 + day / 1e4)
    return paths


def grib_runs(folder: Path, runs: int) -> list[Path]:
    """A file for each daily run: two components of wind at 16 leads."""
    import eccodes

    folder.mkdir(parents=True, exist_ok=True)
    message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    paths = [folder / f"{day:%Y%m%d}.grib2" for day in xr.date_range("2024", periods=runs)]
    for path in paths:
        with path.open("wb") as file:
            for name, step in product(("10u", "10v"), range(0, 96, 6)):
                keys = {"shortName": name, "dataDate": int(path.stem), "step": step}
                eccodes.codes_set_key_vals(message, keys)
                eccodes.codes_write(message, file)
    return paths


def with_cfgrib(paths: list[Path]) -> None:
    joining = {
        "combine": "nested",
        "concat_dim": "time",
        "coords": ["valid_time"],
        "compat": "override",
    }
    xr.open_mfdataset(
        paths, engine="cfgrib", indexpath="", decode_timedelta=True, **joining
    ).close()


def with_prepare(paths: list[Path], store: Path) -> None:
    shutil.rmtree(store, ignore_errors=True)
    xdyad.prepare(paths, store, progress=False)


def with_xarray(paths: list[Path], store: Path) -> None:
    with xr.open_mfdataset(paths) as ds:
        chunks = {"time": 128, "latitude": 64, "longitude": 64}
        ds.chunk(chunks).to_zarr(store, mode="w", consolidated=False)


def with_command(paths: list[Path], store: Path) -> None:
    shutil.rmtree(store, ignore_errors=True)
    command("prepare", *paths, "-o", store, "--quiet")


def cases(folder: Path) -> Iterator[Case]:
    every = daily_files(folder / "days", 1000)
    ours, theirs = folder / "prepared.zarr", folder / "plain.zarr"
    with_prepare(every[:2], ours)  # imports
    for paths in (every[:100], every):
        files = f"{len(paths):,} daily files"
        yield Case(
            f"open_dataset, {files}",
            partial(xdyad.open_dataset, paths),
            lambda: xr.open_mfdataset(every[:100]).close(),
            "open_mfdataset, timed on 100",
            share=100 / len(paths),
            repeats=1,
        )
        yield Case(
            f"prepare, {files}",
            partial(with_prepare, paths, ours),
            partial(with_xarray, paths, theirs),
            "open_mfdataset, chunk, to_zarr",
            "4 times faster",
            repeats=1,
        )
        yield Case(f"xdyad prepare, {files}", partial(with_command, paths, ours), repeats=1)
    runs = grib_runs(folder / "runs", 100)
    with_cfgrib(runs[:1])  # imports
    for paths in (runs[:10], runs):
        yield Case(
            f"open_dataset, {len(paths)} weather runs in GRIB",
            partial(xdyad.open_dataset, paths),
            partial(with_cfgrib, runs[:10]),
            "open_mfdataset with cfgrib, timed on 10",
            share=10 / len(paths),
            repeats=1,
        )
