"""Open an archive."""

from typing import Any

import numpy as np
import xarray as xr
import zarr

from xdyad.archive.layout import EXPORT_KEY, FLAG, VERSION_KEY, is_note, with_cf_encoding
from xdyad.archive.manifest import Manifest
from xdyad.archive.places import Place, locate
from xdyad.errors import StoreError
from xdyad.forecast.layouts import many_starts
from xdyad.ocean.vocabulary import START
from xdyad.storage import PathLike

DASK_CHUNK_BYTES = 32 * 2**20


def open_archive(store: PathLike, *, storage_options: dict[str, Any] | None = None) -> xr.Dataset:
    """The whole runs in an archive, in date order, laid out like a hindcast.

    Fields and spectra are Dask arrays; provenance and counts are loaded. Open the archive again
    after one of its runs is overwritten.

    Args:
        store: A path or an fsspec URL.
        storage_options: Passed to fsspec, such as the credentials for a URL.

    Raises:
        StoreError: No archive lies there, or a later release wrote it.
    """
    runs = _listed_slots(locate(store, storage_options)).drop_vars(FLAG).sortby(START)
    del runs.attrs[VERSION_KEY]
    runs = with_cf_encoding(xr.decode_cf(runs))
    start_bytes = max(runs.nbytes // max(runs.sizes[START], 1), 1)
    chunks = {START: max(DASK_CHUNK_BYTES // start_bytes, 1)}
    large = [
        name
        for name, item in runs.data_vars.items()
        if START in item.dims and not is_note(item.dims)
    ]
    for name, variable in runs.variables.items():
        if name not in large:
            variable.load()
        if variable.dtype.kind == "T" and name not in runs.indexes:
            variable.data = variable.values.astype(object)
    return runs.assign(runs[large].chunk(chunks).data_vars.variables)


def whole_runs(runs: xr.Dataset) -> xr.Dataset:
    """Runs laid out as many starts, less the empty slots of an archive that xarray opened."""
    if FLAG in runs.coords:
        if START in runs.dims:
            runs = runs.isel({START: runs[FLAG].values == 1})
        runs = runs.drop_vars(FLAG)
    runs = many_starts(runs).copy()
    runs.attrs = {
        key: runs.attrs[key] for key in runs.attrs if key not in (VERSION_KEY, EXPORT_KEY)
    }
    return runs


def _listed_slots(place: Place) -> xr.Dataset:
    """The flagged slots, undecoded, even while a writer is at work."""
    manifest = Manifest.at(place)
    if manifest is None:
        raise StoreError(f"There is no archive at {place.name}. to_archive makes one.")
    store = place.store(read_only=True)
    flags = zarr.open_array(store, path=FLAG, mode="r", zarr_format=manifest.zarr_format)
    listed = np.flatnonzero(flags[:])
    while True:
        slots = xr.open_zarr(
            store, chunks=None, decode_cf=False, consolidated=True, zarr_format=manifest.zarr_format
        )
        before, listed = listed, np.flatnonzero(flags[:])
        if np.isin(before, listed).all():  # otherwise a replacement moved meanwhile
            return slots.isel({START: before})
