"""The steps of `prepare`, in their order."""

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

from xdyad.cluster import connected
from xdyad.errors import InputError, StoreError
from xdyad.ocean.clock import Clock
from xdyad.ocean.labels import labelled_fields
from xdyad.ocean.recognition import named_dataset
from xdyad.ocean.sea import Sea
from xdyad.ocean.standard import as_sea, regrid
from xdyad.ocean.tiles import sea_corners
from xdyad.preparation import continuing, feeding, layout
from xdyad.preparation.parts import Part, PartWriter, Slicer, plan_blocks
from xdyad.sources import open_dataset
from xdyad.sources.files import UNFINISHED
from xdyad.storage import PathLike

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
        stored = continuing.open_existing(path)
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


def _admit(source: Any, resolution: float | None, limit: int, reading: dict[str, Any]) -> Sea:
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
    sea = as_sea(ds, **reading) if resolution is None else as_sea(regrid(ds, resolution, **reading))
    _refuse_past(limit, sum(sea.data[name].nbytes for name in sea.names))
    return sea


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
    sea: Sea,
    stored: xr.Dataset | None,
    folder: Path,
    connect: Callable[[int], AbstractContextManager[Client]],
    progress: bool,
) -> None:
    """Fill `folder` with the frames of `sea` that follow those `stored` in it, and commit them."""
    say = partial(print, file=sys.stderr, flush=True) if progress else lambda _: None
    names = sea.names
    first = 0 if stored is None else continuing.first_new_frame(sea, stored, folder)
    new = sea.data[names].isel(time=slice(first, None))
    if not (count := new.sizes["time"]):
        return say(f"{folder} already holds every frame of the source.")
    size = sum(new[name].nbytes for name in names)
    say(
        f"Preparing {count:,} frames of {', '.join(names)} on {sea.grid.shape[0]:,} x "
        f"{sea.grid.shape[1]:,} cells: {format_bytes(size)} before compression."
    )

    times = new["time"].values
    if stored is not None:
        times = np.concatenate([stored["time"].values, times])
    held = len(times) - count
    whole = layout.outline(sea.data if stored is None else stored, names, times)
    corners = sea_corners(sea) if stored is None else layout.stored_corners(stored)
    writer = PartWriter(folder, replace(sea, data=xr.Dataset()), corners, whole[names[0]].shape)
    blocks = plan_blocks(new, names, held)
    parts = [part for block in blocks for part in block]
    continuing.resume_journal(writer, sea, parts, held, first)

    sliced = Slicer(new)

    def frames_of(part: Part) -> xr.Dataset:
        return sliced(part.start - held, part.stop - held)

    done = sum(part.stop - part.start for part in parts if writer.sums_file(part).exists())
    pause = 0.1 if sys.stderr.isatty() else 10  # a log needs few lines
    bar = tqdm(total=count, initial=done, unit=" frames", disable=not progress, mininterval=pause)
    with bar, connect(size) as client:
        feeding.run_blocks(
            client, writer, blocks, frames_of, lambda p: bar.update(p.stop - p.start)
        )

    totals = sum(np.load(writer.sums_file(part)) for part in parts)
    sums = dict(zip(labelled_fields(sea), np.asarray(totals), strict=True))
    if stored is not None:
        sums = {field: total + layout.stored_sums(stored, field) for field, total in sums.items()}
    labels = layout.label_variables(replace(sea, data=whole, clock=Clock.of(times)), corners, sums)
    layout.commit(folder, whole.assign_coords(labels.coords).assign(labels.data_vars))


def _put_in_place(draft: Path, store: Path) -> None:
    replaced = store.with_name(f".{store.name}.replaced")
    shutil.rmtree(replaced, ignore_errors=True)
    if store.exists():
        store.rename(replaced)
    draft.rename(store)
    shutil.rmtree(replaced, ignore_errors=True)
