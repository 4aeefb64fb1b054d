"""Decide whether a source continues what is already on disk, and with which frames."""

import json
import shutil
from pathlib import Path

import numpy as np
import xarray as xr

from xdyad.errors import StoreError
from xdyad.ocean.dates import Calendar, show_time
from xdyad.ocean.grid import same_axis
from xdyad.ocean.sea import Sea
from xdyad.preparation import layout
from xdyad.preparation.parts import Part, PartWriter
from xdyad.sources import open_dataset
from xdyad.sources.files import PREPARED_ATTRIBUTE, is_zarr
from xdyad.sources.opening import CATALOG_ATTRIBUTE
from xdyad.storage import whole_file

_START_AFRESH = "Choose another path, or replace the store with overwrite=True (--overwrite)."
_PLAN = "plan.json"


def open_existing(store: Path) -> xr.Dataset | None:
    """The prepared store at this path, if any. Anything else there is never touched."""
    if not store.exists() or (store.is_dir() and not any(store.iterdir())):
        return None
    layout.finish_commit(store)
    stored = open_dataset(store) if is_zarr(str(store)) else xr.Dataset()
    if PREPARED_ATTRIBUTE in stored.attrs and layout.can_grow(store, stored):
        return stored
    raise StoreError(f"{store} exists and is not a prepared store. Choose another path.")


def first_new_frame(sea: Sea, stored: xr.Dataset, store: Path) -> int:
    """The index in `sea` of the first frame after the store's end, if the two are one record."""
    if difference := _difference(sea, stored):
        raise StoreError(f"{store} holds other data: {difference}. {_START_AFRESH}")
    old, new = (_days(ds["time"].values) for ds in (stored, sea.data))
    shared = int(np.searchsorted(new, old[-1], "right"))
    if (absent := np.flatnonzero(~np.isin(new[:shared], old))).size:
        raise StoreError(
            f"{store} lacks {show_time(sea.data['time'].values[absent[0]])}, and grows only at its "
            f"end, after {show_time(stored['time'].values[-1])}. {_START_AFRESH}"
        )
    # A Copernicus analysis revises its latest days, so there only the earliest must agree.
    ends = {0} if CATALOG_ATTRIBUTE in sea.data.attrs else {0, shared - 1}
    for at in ends if shared else ():
        kept = stored.isel(time=int(np.searchsorted(old, new[at])))
        for name, values in zip(sea.names, _frame(sea, at), strict=True):
            if not _alike(values, kept[name].values):
                day = show_time(kept["time"].values[()])
                raise StoreError(f"{store} holds other values of {name} on {day}. {_START_AFRESH}")
    return shared


def _difference(sea: Sea, stored: xr.Dataset) -> str | None:
    ours = {name: sea.data[name].dims for name in sorted(sea.names)}
    theirs = {name: v.dims for name, v in sorted(stored.data_vars.items()) if v.ndim > 2}
    if ours != theirs:
        return f"its variables are {theirs}, not {ours}"
    for dim in sea.grid.dims:
        if not same_axis(stored[dim].values, sea.data[dim].values, dim == "longitude"):
            return f"its {dim} is {_extent(stored[dim])}, not {_extent(sea.data[dim])}"
    old, new = _facts(stored, list(ours)), _facts(sea.data, list(ours))
    return next(
        (f"its {key} is {old[key]}, not {new[key]}" for key in new if old[key] != new[key]), None
    )


def _facts(ds: xr.Dataset, names: list[str]) -> dict[str, object]:
    times = ds["time"].values
    return {
        "calendar": "numbered" if times.dtype.kind in "fiu" else Calendar.of(times).name,
        "depth": round(float(ds["depth"]), 2) if "depth" in ds else None,
        "list of tasks": ds["task"].values.tolist() if "task" in ds.dims else None,
    } | {f"unit of {name}": ds[name].attrs.get("units") for name in names}


def _extent(axis: xr.DataArray) -> str:
    return f"{axis.size} points from {axis.values[0]:g} to {axis.values[-1]:g}"


def _days(times: np.ndarray) -> np.ndarray:
    return times if times.dtype.kind in "fiu" else Calendar.of(times).days(times)


def _frame(sea: Sea, index: int) -> list[np.ndarray]:
    """Each variable at one time, as (task, y, x)."""
    position = int(sea.positions[index])
    fields = (sea.read(field, position, position + 1)[:, 0] for field in sea.fields)
    return [values for field in fields for values in np.moveaxis(field, 1, 0)]


def _alike(values: np.ndarray, kept: np.ndarray) -> bool:
    return np.allclose(values, kept, rtol=1e-6, atol=1e-6, equal_nan=True)


def resume_journal(writer: PartWriter, sea: Sea, parts: list[Part], held: int, first: int) -> None:
    """Keep what an earlier run fetched of these very parts, and clear away the rest.

    Args:
        writer: The run that is about to start.
        sea: The source, whose frame `first` follows the `held` frames of the store.
        parts: All that the run needs.
        held: Frames in the store.
        first: Index in `sea` of the first new frame.
    """
    names = sea.names
    axes = [sea.data[dim].values.round(4).tolist() for dim in sea.grid.dims]
    plan = json.dumps([names, axes, writer.corners.tolist(), _facts(sea.data, names)], default=str)
    done = [part for part in parts if writer.sums_file(part).exists()]
    plan_file = writer.journal / _PLAN
    same_source = (
        bool(done)
        and plan_file.exists()
        and plan_file.read_text() == plan
        and all(map(_alike, _frame(sea, done[0].start - held + first), writer.first_frame(done[0])))
    )
    if not same_source:
        shutil.rmtree(writer.journal if held else writer.folder, ignore_errors=True)
    writer.journal.mkdir(parents=True, exist_ok=True)
    kept = {file for part in done for file in (writer.sums_file(part), writer.frames_file(part))}
    for stale in set(writer.journal.glob("*.npy")) - kept:
        stale.unlink()
    with whole_file(plan_file) as scratch:
        scratch.write_text(plan)
