"""`open_dataset`: from a path, a pattern or a name to a lazy Dataset."""

import math
import os
from collections.abc import Hashable, Iterable, Sequence
from typing import Any
from uuid import uuid4

import xarray as xr

from xdyad.sources import files, subset
from xdyad.sources.axes import time_name
from xdyad.sources.join import join
from xdyad.storage import PathLike

CHUNK_BYTES = 32 * 2**20
CHUNK_FRAMES = 32


def open_dataset(
    source: PathLike | Iterable[PathLike],
    *,
    region: str | Sequence[float] | None = None,
    time: Any = None,
    variables: str | Sequence[str] | None = None,
    date_format: str | None = None,
) -> xr.Dataset:
    """Open ocean data lazily, as its producer wrote it."""
    span = None if time is None else subset.period(time)
    wanted = [variables] if isinstance(variables, str) else variables
    paths = files.find([source] if isinstance(source, str | os.PathLike) else list(source))
    lone = len(paths) == 1 and date_format is None
    ds = opened = files.open_file(paths[0]) if lone else join(paths, date_format)
    if wanted:
        ds = subset.cut_variables(ds, wanted)
    if region is not None:
        ds = subset.cut_region(
            ds, subset.Box.of(region.split(",") if isinstance(region, str) else region)
        )
    if span is not None:
        ds = subset.cut_time(ds, span)
    ds = chunked(ds)
    ds.set_close(opened.close)
    return ds


def chunked(ds: xr.Dataset) -> xr.Dataset:
    """Wrap the fields in Dask: a few whole frames of one level to a chunk."""
    name = time_name(ds.variables)
    time = ds[name].dims[0] if name and ds[name].ndim else None
    chunks: dict[Hashable, int] = {}
    for variable in ds.data_vars.values():
        if variable.ndim >= 3:
            across = sorted(set(variable.dims) - {time}, key=variable.dims.index)
            frame = math.prod(ds.sizes[dim] for dim in across[-2:]) * variable.dtype.itemsize
            frames = min(CHUNK_FRAMES, 2 ** (max(1, CHUNK_BYTES // max(frame, 1)).bit_length() - 1))
            chunks |= dict.fromkeys(across[:-2], 1)
            if time in variable.dims:
                chunks[time] = min(frames, chunks.get(time, frames))
    # A fresh token spares Dask from hashing the list of files, and never outlives a changed file.
    return ds.chunk(chunks, token=uuid4().hex)
