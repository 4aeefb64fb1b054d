"""`verify` beside the `scores` package, its command, and the pictures."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scores import continuous, probability

import xdyad
from recipes.benchmarks.case import Case, command, tenfold
from xdyad.cf.names import LEAD, MEMBER, START
from xdyad.plot import plot
from xdyad.verify import compare, verify

FIRST_START = 30
STEPS = 10
REFERENCES = ("persistence", "climatology", "damped-persistence")


def _runs(ds: xr.Dataset, starts: int, members: int | None = None) -> xr.Dataset:
    """Persistence with noise: the cost of scoring does not depend on the skill."""
    inits = ds.time[FIRST_START : FIRST_START + starts]
    runs = ds.dyad.hindcast(inits, STEPS, model="persistence")[list(ds)]
    runs = runs.expand_dims({MEMBER: members}) if members else runs
    noise = np.random.default_rng(0).random(runs.thetao.shape, np.float32) / 100
    return runs.copy(data={name: item.values + noise for name, item in runs.items()})


def _through_scores(runs: xr.Dataset, ds: xr.Dataset, baselines: list[xr.Dataset]) -> object:
    """RMSE, bias and absolute error by lead, and CRPS for an ensemble. The baselines come ready."""
    actual = ds.sel(time=runs.valid_time).drop_vars("time")
    how = {"preserve_dims": [LEAD], "weights": np.cos(np.radians(ds.latitude)).astype("f4")}
    mean = runs.mean(MEMBER) if MEMBER in runs.dims else runs
    found = [
        metric(system, actual, **how)
        for system in (mean, *baselines)
        for metric in (continuous.rmse, continuous.additive_bias, continuous.mae)
    ]
    if MEMBER in runs.dims:
        found.append(probability.crps_for_ensemble(runs, actual, MEMBER, method="fair", **how))
    return found


def _buoys(ds: xr.Dataset, count: int) -> xr.Dataset:
    """The record at some of its cells, as CF time series."""
    random = np.random.default_rng(0)
    cells = {dim: random.integers(ds.sizes[dim], size=count) for dim in ("latitude", "longitude")}
    return ds.isel({dim: xr.Variable("station", at) for dim, at in cells.items()})


def _drawn(ds: xr.Dataset, **options: Any) -> None:
    plot(ds, **options).savefig(io.BytesIO())


def cases(folder: Path) -> Iterator[Case]:
    ds = xdyad.samples.ocean(days=FIRST_START + 100 + STEPS)
    for starts, members in ((10, None), (100, None), (10, 8)):
        runs = _runs(ds, starts, members)
        made = (ds.dyad.hindcast(runs[START], STEPS, model=name) for name in REFERENCES)
        size = f"{starts} starts, 72 x 96" + (f", {members} members" if members else "")
        yield Case(
            f"verify without spectra, drift or intervals, {size}",
            partial(verify, runs, ds, spectra=False, drift=False, bootstrap=0),
            partial(_through_scores, runs, ds, [baseline[list(ds)] for baseline in made]),
            "its RMSE, bias, MAE and CRPS through scores",
            "4 times faster",
            repeats=3,
        )
        if not members:
            yield Case(f"verify, {size}", partial(verify, runs, ds), repeats=1)

    sizes, quick = (_runs(ds, 10), _runs(ds, 100)), {"spectra": False, "drift": False}
    calls = {
        "verify above a threshold": lambda runs: runs.dyad.verify(ds, above=18, **quick),
        "compare two": lambda runs: compare({"a": runs, "b": runs + 0.01}, ds, **quick),
    }
    for name, call in calls.items():
        yield tenfold(f"{name}, 100 starts", call, *sizes)
    buoys = _buoys(ds, 100), _buoys(ds, 1000)
    yield tenfold("verify at 1,000 buoys, 100 starts", partial(verify, sizes[1], record=ds), *buoys)
    years = xdyad.samples.ocean(days=1500, shape=(24, 32))[["thetao"]]
    yield tenfold(
        "verify heatwaves, 100 starts, 24 x 32",
        lambda runs: runs.dyad.verify(years, event="heatwave", **quick),
        *(
            years.dyad.hindcast(years.time[-n - STEPS : -STEPS], model="persistence")
            for n in (10, 100)
        ),
    )

    ds.to_netcdf(truth := folder / "truth.nc")
    buoys[0].to_dataframe().to_csv(observed := folder / "buoys.csv")
    files = folder / "10.nc", folder / "100.nc"
    for runs, path in zip(sizes, files, strict=True):
        runs.to_netcdf(path)
    report = partial(command, "verify", "-o", folder / "verify.html")
    lines = {
        "": lambda path: report(path, truth),
        " A B": lambda path: report(f"a={path}", f"b={path}", truth, "--no-spectra", "--no-drift"),
        " at 100 buoys": lambda path: report(path, observed, "--record", truth),
    }
    for name, call in lines.items():
        yield tenfold(f"xdyad verify{name}, 100 starts, 72 x 96", call, *files)

    recent = ds.isel(time=slice(-STEPS - 5, None))
    for record in (recent, recent.dyad.regrid(resolution=0.04)):
        run = record.dyad.forecast(STEPS, init=record.time[4], model="persistence")
        size = " x ".join(map(str, record.thetao.shape[1:]))
        yield Case(f"plot with truth, {size}", partial(_drawn, run, truth=record), repeats=1)
