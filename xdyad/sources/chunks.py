"""Wrap lazy fields in Dask arrays whose chunks suit how the data is kept."""

from collections.abc import Hashable
from typing import Any
from uuid import uuid4

import xarray as xr

from xdyad.sources.axes import time_name

CHUNK_BYTES = 8 * 2**20
_TILED_FRAMES = 16


def in_frames(ds: xr.Dataset, most: int) -> xr.Dataset:
    """Chunks of up to `most` whole frames of one level, or the length of a longer stored chunk."""
    time = _time_dim(ds)
    chunks: dict[Hashable, Any] = {}
    for variable in ds.data_vars.values():
        across = [dim for dim in variable.dims if dim != time]
        chunks |= dict.fromkeys(across[:-2], 1)
        if len(across) < 2 or time not in variable.dims:
            continue
        frame = ds.sizes[across[-2]] * ds.sizes[across[-1]] * variable.dtype.itemsize
        frames = min(most, 2 ** (max(CHUNK_BYTES // max(frame, 1), 1).bit_length() - 1))
        if (kept := _stored_chunks(variable).get(time, 1)) > frames:
            frames = kept
            chunks |= dict.fromkeys(across[-2:], "auto")
        chunks[time] = min(frames, chunks.get(time, frames))
    return _chunk(ds, chunks)


def as_stored(ds: xr.Dataset) -> xr.Dataset:
    """Keep a Zarr store's own chunks where they span many days, as a prepared store's do."""
    time = _time_dim(ds)
    fields = [variable for variable in ds.data_vars.values() if variable.ndim >= 3]
    kept = [_stored_chunks(variable) for variable in fields]
    if kept and all(chunks.get(time, 1) >= _TILED_FRAMES for chunks in kept):
        return _chunk(ds, {dim: size for chunks in kept for dim, size in chunks.items()})
    return ds


def _time_dim(ds: xr.Dataset) -> Hashable | None:
    name = time_name(ds.variables)
    return ds[name].dims[0] if name and ds[name].ndim else None


def _stored_chunks(variable: xr.DataArray) -> dict[Any, int]:
    return variable.encoding.get("preferred_chunks", {})


def _chunk(ds: xr.Dataset, chunks: dict[Hashable, Any]) -> xr.Dataset:
    # A fresh token spares Dask from hashing the list of files, and never outlives a changed file.
    return ds.chunk(chunks, token=uuid4().hex)
