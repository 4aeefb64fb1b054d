"""`prepare`: any source into a standard Zarr store that is quick to train on."""

import json
import math
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import xarray as xr
from dask.utils import format_bytes, parse_bytes
from distributed import Client
from tqdm import tqdm

from xdyad._dask import connected
from xdyad._files import PathLike, whole_file
from xdyad.cf.detect import named_dataset
from xdyad.cf.grid import same_axis
from xdyad.cf.time import Calendar, Clock, show_time
from xdyad.diagnostics.labels import labelled_fields
from xdyad.diagnostics.tiles import record_corners
from xdyad.errors import InputError, StoreError
from xdyad.record.record import Record
from xdyad.record.standardize import as_record, regrid
from xdyad.sources import open_dataset
from xdyad.sources.files import PREPARED_ATTRIBUTE, UNFINISHED, is_zarr
from xdyad.sources.opening import CATALOG_ATTRIBUTE
from xdyad.store import prepare_format, prepare_workers
from xdyad.store.prepare_workers import Part, PartWriter, Slicer, plan_blocks

_START_AFRESH = "Choose another path, or replace the store with overwrite=True (--overwrite)."
_PLAN = "plan.json"


def open_existing(store: Path) -> xr.Dataset | None:
    """The prepared store at this path, if any. Anything else there is never touched."""
    if not store.exists() or (store.is_dir() and not any(store.iterdir())):
        return None
    prepare_format.finish_commit(store)
    stored = open_dataset(store) if is_zarr(str(store)) else xr.Dataset()
    if PREPARED_ATTRIBUTE in stored.attrs and prepare_format.can_grow(store, stored):
        return stored
    raise StoreError(f"{store} exists and is not a prepared store. Choose another path.")


def first_new_frame(record: Record, stored: xr.Dataset, store: Path) -> int:
    """The index in `sea` of the first frame after the store's end, if the two are one record."""
    if difference := _difference(record, stored):
        raise StoreError(f"{store} holds other data: {difference}. {_START_AFRESH}")
    old, new = (_days(ds["time"].values) for ds in (stored, record.data))
    shared = int(np.searchsorted(new, old[-1], "right"))
    if (absent := np.flatnonzero(~np.isin(new[:shared], old))).size:
        raise StoreError(
            f"{store} lacks {show_time(record.data['time'].values[absent[0]])}, and grows only "
            f"at its end, after {show_time(stored['time'].values[-1])}. {_START_AFRESH}"
        )
    # A Copernicus analysis revises its latest days, so there only the earliest must agree.
    ends = {0} if CATALOG_ATTRIBUTE in record.data.attrs else {0, shared - 1}
    for at in ends if shared else ():
        kept = stored.isel(time=int(np.searchsorted(old, new[at])))
        for name, values in zip(record.names, _frame(record, at), strict=True):
            if not _alike(values, kept[name].values):
                day = show_time(kept["time"].values[()])
                raise StoreError(f"{store} holds other values of {name} on {day}. {_START_AFRESH}")
    return shared


def _difference(record: Record, stored: xr.Dataset) -> str | None:
    ours = {name: record.data[name].dims for name in sorted(record.names)}
    theirs = {name: v.dims for name, v in sorted(stored.data_vars.items()) if v.ndim > 2}
    if ours != theirs:
        return f"its variables are {theirs}, not {ours}"
    for dim in record.grid.dims:
        if not same_axis(stored[dim].values, record.data[dim].values, dim == "longitude"):
            return f"its {dim} is {_extent(stored[dim])}, not {_extent(record.data[dim])}"
    old, new = _facts(stored, list(ours)), _facts(record.data, list(ours))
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


def _frame(record: Record, index: int) -> list[np.ndarray]:
    """Each variable at one time, as (task, y, x)."""
    position = int(record.positions[index])
    fields = (record.read(field, position, position + 1)[:, 0] for field in record.fields)
    return [values for field in fields for values in np.moveaxis(field, 1, 0)]


def _alike(values: np.ndarray, kept: np.ndarray) -> bool:
    return np.allclose(values, kept, rtol=1e-6, atol=1e-6, equal_nan=True)


def resume_journal(
    writer: PartWriter, record: Record, parts: list[Part], held: int, first: int
) -> None:
    """Keep what an earlier run fetched of these very parts, and clear away the rest.

    Args:
        writer: The run that is about to start.
        sea: The source, whose frame `first` follows the `held` frames of the store.
        parts: All that the run needs.
        held: Frames in the store.
        first: Index in `sea` of the first new frame.
    """
    names = record.names
    axes = [record.data[dim].values.round(4).tolist() for dim in record.grid.dims]
    plan = json.dumps(
        [names, axes, writer.corners.tolist(), _facts(record.data, names)], default=str
    )
    done = [part for part in parts if writer.sums_file(part).exists()]
    plan_file = writer.journal / _PLAN
    same_source = (
        bool(done)
        and plan_file.exists()
        and plan_file.read_text() == plan
        and all(
            map(_alike, _frame(record, done[0].start - held + first), writer.first_frame(done[0]))
        )
    )
    if not same_source:
        shutil.rmtree(writer.journal if held else writer.folder, ignore_errors=True)
    writer.journal.mkdir(parents=True, exist_ok=True)
    kept = {file for part in done for file in (writer.sums_file(part), writer.frames_file(part))}
    for stale in set(writer.journal.glob("*.npy")) - kept:
        stale.unlink()
    with whole_file(plan_file) as scratch:
        scratch.write_text(plan)


MAX_SIZE = "10TiB"
"""Five times the whole surface record of GLORYS12."""
MAX_CELLS = 2**30
"""In one frame: the globe at 1/100 degree fits."""
_LEAST_MEMORY = 400e6


def prepare(
    source: xr.Dataset | xr.DataArray | PathLike | Iterable[PathLike],
    store: PathLike,
    *,
    resolution: float | None = None,
    client: Client | str | None = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    overwrite: bool = False,
    max_size: str | int = MAX_SIZE,
    progress: bool = True,
    **reading: Any,
) -> xr.Dataset:
    """Write a source in standard form, with its labels, to a Zarr store chunked for training.

    Run it again to resume after a failure or a kill, or to add the days that follow the store's
    last. Until a run has finished, readers see the store as it was before.

    Args:
        source: A Dataset, or whatever `open_dataset` takes. Cut it there, with `region` and `time`.
        store: The store's folder. On a cluster, every worker must see it.
        resolution: Degrees between points, to regrid. By default, a regular grid is kept.
        client: A `distributed.Client`, a cluster or a scheduler's address. By default, the client
            that is already running, or else a local cluster for the length of the call.
        workers: Processes of the local cluster. By default, one a core up to 8, or threads of
            this process for less than 1 GiB.
        memory_limit: For each of those processes, such as `"2GB"`.
        overwrite: Replace a prepared store, once the new one is whole, instead of extending it.
        max_size: Refuse a request that is larger than this, uncompressed.
        progress: State the size and show progress on standard error.
        **reading: `variables`, `names`, `units` and `depth`, as for `standardize`.

    Returns:
        The whole store, opened lazily: the fields, and the labels over `tile`.
    """
    if "://" in os.fspath(store):
        raise InputError(f"prepare writes to a folder, not to {store}. Copy the store afterwards.")
    if client is not None and (workers, memory_limit) != (None, None):
        raise InputError("workers= and memory_limit= size a local cluster; leave out client=.")
    if workers is not None and workers < 1:
        raise InputError(f"workers= must be 1 or more, not {workers}.")
    if memory_limit is not None and _bytes(memory_limit, "memory_limit") < _LEAST_MEMORY:
        raise InputError(f"A worker needs memory_limit= of 400MB or more, not {memory_limit}.")
    sea = _admit(source, resolution, _bytes(max_size, "max_size"), reading)
    connect = partial(connected, client, workers, memory_limit)
    path = Path(store).expanduser().resolve()
    with _locked(path):
        stored = open_existing(path)
        if stored is not None and not overwrite:
            _add_frames(sea, stored, path, connect, progress)
        else:
            draft = path.with_name(path.name + UNFINISHED)
            _add_frames(sea, None, draft, connect, progress)
            _put_in_place(draft, path)
    return open_dataset(path)


def _bytes(size: str | int, keyword: str) -> int:
    try:
        return parse_bytes(size)
    except ValueError:
        raise InputError(f'{keyword}= takes a size such as "4GB", not {size!r}.') from None


def _admit(source: Any, resolution: float | None, limit: int, reading: dict[str, Any]) -> Record:
    if isinstance(source, xr.DataArray):
        source = named_dataset(source)
    ds = source if isinstance(source, xr.Dataset) else open_dataset(source)
    for name, field in ds.data_vars.items():
        # Shapes alone can settle it, before standardising reads a first frame.
        _refuse_past(max(limit, parse_bytes(MAX_SIZE)), 4 * math.prod(sorted(field.shape)[-3:]))
        if math.prod(field.shape[-2:]) > MAX_CELLS:
            raise InputError(
                f"{name} has the shape {field.shape}, and the limit is {MAX_CELLS:,} cells a frame."
                " Narrow it with region=."
            )
    record = (
        as_record(ds, **reading)
        if resolution is None
        else as_record(regrid(ds, resolution, **reading))
    )
    _refuse_past(limit, sum(record.data[name].nbytes for name in record.names))
    return record


def _refuse_past(limit: int, size: int) -> None:
    if size > limit:
        raise InputError(
            f"The request is at least {format_bytes(size)}, and the limit is {format_bytes(limit)}."
            " Narrow it with region=, time= or variables=, or raise max_size=."
        )


@contextmanager
def _locked(store: Path) -> Iterator[None]:
    store.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(store.with_name(f".{store.name}.lock")).acquire(blocking=False)
    except filelock.Timeout:
        raise StoreError(f"Another prepare is writing {store}. Wait for it to finish.") from None
    with lock:
        yield


def _add_frames(
    record: Record,
    stored: xr.Dataset | None,
    folder: Path,
    connect: Callable[[int], AbstractContextManager[Client]],
    progress: bool,
) -> None:
    """Fill `folder` with the frames of `sea` that follow those `stored` in it, and commit them."""
    say = partial(print, file=sys.stderr, flush=True) if progress else lambda _: None
    names = record.names
    first = 0 if stored is None else first_new_frame(record, stored, folder)
    new = record.data[names].isel(time=slice(first, None))
    if not (count := new.sizes["time"]):
        return say(f"{folder} already holds every frame of the source.")
    size = sum(new[name].nbytes for name in names)
    say(
        f"Preparing {count:,} frames of {', '.join(names)} on {record.grid.shape[0]:,} x "
        f"{record.grid.shape[1]:,} cells: {format_bytes(size)} before compression."
    )

    times = new["time"].values
    if stored is not None:
        times = np.concatenate([stored["time"].values, times])
    held = len(times) - count
    whole = prepare_format.outline(record.data if stored is None else stored, names, times)
    corners = record_corners(record) if stored is None else prepare_format.stored_corners(stored)
    writer = PartWriter(folder, replace(record, data=xr.Dataset()), corners, whole[names[0]].shape)
    blocks = plan_blocks(new, names, held)
    parts = [part for block in blocks for part in block]
    resume_journal(writer, record, parts, held, first)

    sliced = Slicer(new)

    def frames_of(part: Part) -> xr.Dataset:
        return sliced(part.start - held, part.stop - held)

    done = sum(part.stop - part.start for part in parts if writer.sums_file(part).exists())
    pause = 0.1 if sys.stderr.isatty() else 10  # a log needs few lines
    bar = tqdm(total=count, initial=done, unit=" frames", disable=not progress, mininterval=pause)
    with bar, connect(size) as client:
        prepare_workers.run_blocks(
            client, writer, blocks, frames_of, lambda p: bar.update(p.stop - p.start)
        )

    totals = sum(np.load(writer.sums_file(part)) for part in parts)
    sums = dict(zip(labelled_fields(record), np.asarray(totals), strict=True))
    if stored is not None:
        sums = {
            field: total + prepare_format.stored_sums(stored, field)
            for field, total in sums.items()
        }
    labels = prepare_format.label_variables(
        replace(record, data=whole, clock=Clock.of(times)), corners, sums
    )
    prepare_format.commit(folder, whole.assign_coords(labels.coords).assign(labels.data_vars))


def _put_in_place(draft: Path, store: Path) -> None:
    replaced = store.with_name(f".{store.name}.replaced")
    shutil.rmtree(replaced, ignore_errors=True)
    if store.exists():
        store.rename(replaced)
    draft.rename(store)
    shutil.rmtree(replaced, ignore_errors=True)
