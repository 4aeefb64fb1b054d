"""Tiles, labels, spectra, climatology and batches, each on a record and one ten times its size."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from xbatcher import BatchGenerator

import xdyad  # noqa: F401 (registers the accessor)
from recipes.benchmarks.case import Case

HISTORY, STEPS = 20, 10
STORE_CHUNKS = {"time": 128, "latitude": 64, "longitude": 64}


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


def our_epoch(ds: xr.Dataset) -> int:
    return sum(len(batch.task) for batch in ds.dyad.batches(HISTORY, STEPS))


def one_window_an_item(ds: xr.Dataset, windows: int) -> None:
    length = HISTORY + STEPS
    items = BatchGenerator(ds, STORE_CHUNKS | {"time": length}, {"time": length - 1})
    for item in islice(items, windows):
        torch.from_numpy(np.stack([item.uo.values, item.vo.values], 1))


def cases(folder: Path) -> Iterator[Case]:
    for days in (20, 200):
        ds, size = record(days, 256), f"256 x 256 currents, {days} days"
        yield Case(f"tiles, computed, {size}", lambda ds=ds: ds.dyad.tiles().compute())
        yield Case(f"labels, {size}", ds.dyad.labels)
        yield Case(f"spectra, {size}", ds.dyad.spectra)
    for days in (750, 7500):
        yield Case(f"climatology, 64 x 64 currents, {days} days", record(days, 64).dyad.climatology)
    for days in (200, 2000):
        store = folder / f"batches_{days}.zarr"
        record(days, 128).chunk(STORE_CHUNKS).to_zarr(store, mode="w", consolidated=False)
        ds = xr.open_zarr(store, consolidated=False)
        windows = ds.dyad.batches(HISTORY, STEPS).windows
        yield Case(
            f"batches, an epoch of {windows} windows from Zarr, set-up included",
            partial(our_epoch, ds),
            partial(one_window_an_item, ds, windows // 30),
            "xbatcher with one window an item, on a thirtieth of the windows",
            "no slower, which is 30 times the windows a second",
            repeats=2,
        )
