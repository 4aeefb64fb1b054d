"""Tiles, labels, spectra and batches, each on a record and one ten times its size."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from xbatcher import BatchGenerator

import xdyad
from recipes.benchmarks.case import Case

HISTORY, STEPS = 20, 10
TILE = {"latitude": 64, "longitude": 64}


def record(days: int, side: int) -> xr.Dataset:
    """Noisy currents with a corner of land. None of these calls runs faster on smooth data."""
    values = np.random.default_rng(0).random((2, days, side, side), np.float32) - 0.5
    values[..., : side // 4, : side // 3] = np.nan
    coords = {
        "time": xr.date_range("2001-01-01", periods=days),
        "latitude": np.arange(side) / 12 - 30,
        "longitude": np.arange(side) / 12,
    }
    fields = zip(("uo", "vo"), values, strict=True)
    return xr.Dataset({name: (tuple(coords), v, {"units": "m s-1"}) for name, v in fields}, coords)


def first_epoch(ds: xr.Dataset) -> None:
    deque(ds.dyad.batches(HISTORY, STEPS), 0)


def one_window_an_item(ds: xr.Dataset, windows: int) -> None:
    length = HISTORY + STEPS
    items = BatchGenerator(ds, TILE | {"time": length}, {"time": length - 1})
    for item in islice(items, windows):
        torch.from_numpy(np.stack([item.uo.values, item.vo.values], 1))


def cases(folder: Path) -> Iterator[Case]:
    for days in (20, 200):
        ds, size = record(days, 256), f"256 x 256 currents, {days} days"
        yield Case(f"tiles, computed, {size}", lambda ds=ds: ds.dyad.tiles().compute())
        yield Case(f"labels, {size}", ds.dyad.labels)
        yield Case(f"spectra, {size}", ds.dyad.spectra)
    for days in (200, 2000):
        ds = xdyad.prepare(record(days, 128), folder / f"batches_{days}.zarr", progress=False)
        batches = ds.dyad.batches(HISTORY, STEPS)
        timed = min(batches.windows // 4, 100)
        beside = partial(
            Case,
            reference=partial(one_window_an_item, ds[["uo", "vo"]], timed),
            reference_name=f"xbatcher with one window an item, timed on {timed}",
            repeats=3,
            share=timed / batches.windows,
        )
        name = f"batches, an epoch of {batches.windows} windows from a prepared store"
        yield beside(name, partial(deque, batches, 0), repeats=1)
        yield beside(
            "the first epoch, with the pass for gaps and labels before it",
            partial(first_epoch, ds),
            target="60 times faster",
        )
