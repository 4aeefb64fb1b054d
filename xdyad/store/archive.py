"""Open an archive, and add runs to it."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import dask
import numpy as np
import xarray as xr
import zarr
from dask.base import get_scheduler
from dask.core import get_dependencies
from tqdm import tqdm

from xdyad._files import PathLike
from xdyad._threads import map_ahead, serial_blas
from xdyad.cf.grid import SAME_PLACE, as_slice
from xdyad.cf.leads import many_starts
from xdyad.cf.names import LEAD, MEMBER, START
from xdyad.errors import InputError, StoreError
from xdyad.store.archive_format import (
    CAPACITY,
    EXPORT_KEY,
    FLAG,
    PROVENANCE,
    VERSION_KEY,
    ZarrFormat,
    is_note,
    stored_form,
    with_cf_encoding,
)
from xdyad.store.backends import Place, locate
from xdyad.store.commit import Manifest, Slots, create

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


BLOCK_BYTES = 32 * 2**20
BLOCK_STARTS = 64
AHEAD_BYTES = 2**30


def computed_blocks(runs: xr.Dataset, wanted: np.ndarray) -> Iterator[xr.Dataset]:
    """The runs at positions `wanted`, loaded, in order.

    Later blocks are computed while the caller stores earlier ones. Results come back to this
    process, so workers need no access to the archive.
    """
    start_bytes = max(runs.nbytes // runs.sizes[START], 1)
    blocks = _split(runs, wanted, min(BLOCK_STARTS, max(BLOCK_BYTES // start_bytes, 1)))
    if not is_lazy(runs):
        yield from (runs.isel({START: block}).compute() for block in blocks)
        return
    client: Any = getattr(get_scheduler(), "__self__", None)
    on_cluster = hasattr(client, "nthreads")
    if len(blocks) > 1:
        (runs,) = dask.optimize(runs)  # or each block would walk through the layers of all others
        runs = _pinned(runs, blocks, client) if on_cluster else runs
    # Without a cluster, one block already uses every core.
    parallel = sum(client.nthreads().values()) + 1 if on_cluster else 1
    largest = start_bytes * max(map(len, blocks), default=1)
    ahead = max(min(parallel, AHEAD_BYTES // largest), 1)
    selections = (runs.isel({START: as_slice(block)}) for block in blocks)
    yield from map_ahead(xr.Dataset.compute, selections, ahead)


def is_lazy(runs: xr.Dataset) -> bool:
    return any(variable.chunks for variable in runs.variables.values())


def _split(runs: xr.Dataset, wanted: np.ndarray, size: int) -> list[np.ndarray]:
    """Blocks of about `size` positions that cut no Dask chunk, which would be computed twice."""
    lazy = [item for item in runs.variables.values() if item.chunks and START in item.dims]
    chunk_of = wanted
    if lazy:
        chunks = max(lazy, key=lambda item: item.nbytes).chunksizes[START]
        chunk_of = np.searchsorted(np.cumsum(chunks), wanted, side="right")
    cuts = [0]
    for edge in (np.flatnonzero(np.diff(chunk_of)) + 1).tolist():
        if edge - cuts[-1] >= size:
            cuts.append(edge)
    return np.split(wanted, cuts[1:]) if len(wanted) else []


def _pinned(runs: xr.Dataset, blocks: list[np.ndarray], client: Any) -> xr.Dataset:
    """Send the cluster once, and keep there, what all blocks start from: above all the model."""
    ends = [dask.optimize(runs.isel({START: as_slice(blocks[at])}))[0] for at in (0, -1)]
    first, last = (set(end.__dask_graph__()) for end in ends)
    graph = dict(runs.__dask_graph__())  # type: ignore[arg-type]
    roots = [key for key in first & last & graph.keys() if not get_dependencies(graph, key)]
    futures = client.get({key: graph[key] for key in roots}, roots, sync=False)
    rebuild, arguments = runs.__dask_postpersist__()
    return rebuild(graph | dict(zip(roots, futures, strict=True)), *arguments)


ROUNDING = 1e-3
"""Share of a field's spread by which two computations of one run may differ."""


def conform(runs: xr.Dataset, slots: Slots) -> xr.Dataset:
    """Runs in stored form, with the archive's order of dimensions; refused if they do not fit."""
    if problem := _misfit(runs, slots):
        raise StoreError(
            f"These runs do not fit {slots.place.name}: {problem}. Nothing was written. "
            "Make them as the stored runs were made, or give to_archive another path."
        )
    runs = runs.copy()
    for name, dims in slots.manifest.dims.items():
        if name in runs.variables and runs.variables[name].dims != dims:
            runs[name] = runs[name].variable.transpose(*dims)
    return runs


def has_provenance(runs: xr.Dataset, slots: Slots) -> bool:
    return all(name in runs.variables and name in slots.arrays for name in PROVENANCE)


def same_provenance(runs: xr.Dataset, slots: Slots, found: np.ndarray) -> np.ndarray:
    """For each run, whether the one in its slot came from the same model and input."""
    same = np.ones(len(found), bool)
    if has_provenance(runs, slots):
        for name in PROVENANCE:
            same &= runs[name].values.astype(str) == slots.read(name, found).astype(object)
    return same


def same_values(runs: xr.Dataset, slots: Slots, found: np.ndarray, exactly: bool) -> np.ndarray:
    """For each run, whether the one in its slot has the same fields, but for rounding."""
    same = np.ones(len(found), bool)
    for name, field in runs.data_vars.items():
        derived = is_note(field.dims) or "wavenumber" in field.dims
        if START not in field.dims or (derived and not exactly) or name not in slots.arrays:
            continue
        for run in np.flatnonzero(same):
            given = field.isel({START: [run]}).values
            stored = slots.read(str(name), found[[run]])
            same[run] = _equal(given, stored, 0 if exactly else _rounding(stored))
    return same


def _rounding(values: np.ndarray) -> float:
    sea = values[np.isfinite(values)]
    return float(ROUNDING * sea.std() + 4 * np.spacing(abs(sea).max())) if sea.size else 0.0


def _equal(given: np.ndarray, stored: np.ndarray, tolerance: float) -> bool:
    if given.dtype.kind not in "fiu":
        return np.array_equal(given.astype(object), stored.astype(object))
    return np.allclose(given, stored, rtol=0, atol=tolerance, equal_nan=True)


def _misfit(runs: xr.Dataset, slots: Slots) -> str | None:
    """The first way in which runs differ from those stored, beyond their values and notes."""
    stored_dims = {name: dims for name, dims in slots.manifest.dims.items() if name != FLAG}
    ours = {str(name) for name, item in runs.variables.items() if not is_note(item.dims)}
    theirs = {name for name, dims in stored_dims.items() if not is_note(dims)}
    if ours != theirs:
        extra, lacking = _listing(ours - theirs), _listing(theirs - ours)
        return f"only the runs have {extra}, and only the archive has {lacking}"
    # Axes first: "10 steps, not 5" says more than the shape of a field does.
    for name in sorted(
        stored_dims.keys() & runs.variables.keys(), key=lambda n: n not in runs.dims
    ):
        variable, array = runs.variables[name], slots.arrays[name]
        if set(variable.dims) != set(stored_dims[name]):
            return f"{name} lies over {variable.dims}, not {stored_dims[name]}"
        for dim, size in zip(stored_dims[name], array.shape, strict=True):
            if dim != START and variable.sizes[dim] != size:
                return f"{dim} has {variable.sizes[dim]} values, not {size}"
        for key in ("units", "calendar"):
            if variable.attrs.get(key) != array.attrs.get(key):
                return f"{name} has {key} {variable.attrs.get(key)!r}, not {array.attrs.get(key)!r}"
        if START not in variable.dims:
            given, stored = variable.transpose(*stored_dims[name]).values, np.asarray(array[...])
            if not _equal(given, stored, _slack(name, stored)):
                return f"{name} is {_span(given)}, not {_span(stored)}"
    return None


def _slack(name: str, stored: np.ndarray) -> float:
    """How far a coordinate may be off: 1% of a cell, or rounding where there are no cells."""
    if stored.dtype.kind != "f" or name in (LEAD, MEMBER):
        return 0.0
    if stored.ndim == 1 and len(stored) > 1:
        return SAME_PLACE * float(abs(np.diff(stored)).min())
    return _rounding(stored)


def _span(values: np.ndarray) -> str:
    return f"{values.flat[0]}" if values.size == 1 else f"{values.flat[0]} to {values.flat[-1]}"


def _listing(names: Iterable[Hashable]) -> str:
    return ", ".join(sorted(map(str, names))) or "nothing"


class Written(NamedTuple):
    """How many starts were new to the archive, replaced in it, and there already."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0


@serial_blas()
def to_archive(
    runs: xr.Dataset,
    store: PathLike,
    *,
    overwrite: bool = False,
    zarr_format: ZarrFormat | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Written:
    """See `DyadAccessor.to_archive`."""
    if zarr_format not in (None, 2, 3):
        raise InputError(f"zarr_format is {zarr_format!r}; give 3 or 2.")
    runs = stored_form(_distinct(whole_runs(runs)))
    place = locate(store, storage_options)
    wanted = np.arange(runs.sizes[START])
    if slots := _existing(place, zarr_format):
        runs = conform(runs, slots)
        if not overwrite:
            wanted = _unfinished(runs, slots)
        if not slots.is_settled:
            with place.locked():
                slots.refresh()
                slots.settle()

    counts = Counter(unchanged=runs.sizes[START] - len(wanted))
    for block in _with_progress(computed_blocks(runs, wanted), len(wanted)):
        if slots is None:
            create(place, block, zarr_format or 3)
            slots = Slots(place)
        with place.locked():
            slots.refresh()
            counts.update(_store(conform(block, slots), slots, overwrite)._asdict())
    return Written(**counts)


def _with_progress(blocks: Iterator[xr.Dataset], starts: int) -> Iterator[xr.Dataset]:
    if not sys.stderr.isatty():  # even a disabled bar makes a semaphore, which a kill would leak
        yield from blocks
        return
    with tqdm(total=starts, unit="start", delay=2) as progress:
        for block in blocks:
            yield block
            progress.update(block.sizes[START])


def _distinct(runs: xr.Dataset) -> xr.Dataset:
    starts = runs.indexes[START]
    if not 0 < len(starts) <= CAPACITY:
        raise InputError(f"There are {len(starts)} starts; an archive takes 1 to {CAPACITY}.")
    if not starts.is_unique:
        raise InputError(
            f"The start {starts[starts.duplicated()][0]} comes twice. "
            f"Keep one with runs.drop_duplicates({START!r})."
        )
    return runs


def _existing(place: Place, zarr_format: ZarrFormat | None) -> Slots | None:
    manifest = Manifest.at(place)
    if manifest is None:
        if not place.is_vacant():
            raise StoreError(f"{place.name} exists and is not an xdyad archive. Give a new path.")
        return None
    if zarr_format not in (None, manifest.zarr_format):
        raise StoreError(
            f"{place.name} is in Zarr format {manifest.zarr_format}, not {zarr_format}. Leave "
            "zarr_format out, or copy it with open_archive(old).dyad.to_archive(new, zarr_format=)."
        )
    return Slots(place)


def _unfinished(runs: xr.Dataset, slots: Slots) -> np.ndarray:
    """The positions of the runs still to store. Conflicts are refused before anything is."""
    found = slots.find(runs[START].values)
    stored = np.flatnonzero(found >= 0)
    if not len(stored) or (is_lazy(runs) and not has_provenance(runs, slots)):
        return np.arange(len(found))
    again = runs.isel({START: stored})
    same = same_provenance(again, slots, found[stored])
    if same.all() and not is_lazy(runs):
        same = same_values(again, slots, found[stored], exactly=False)
    _refuse_conflicts(again.isel({START: ~same}), slots)
    return np.flatnonzero(found < 0)


def _store(block: xr.Dataset, slots: Slots, overwrite: bool) -> Written:
    """Store a loaded block under the lock, whatever other writers have added meanwhile."""
    slots.settle()
    found = slots.find(block[START].values)
    new, stored = np.flatnonzero(found < 0), np.flatnonzero(found >= 0)
    changed = stored
    if len(stored):
        again = block.isel({START: stored})
        same = same_provenance(again, slots, found[stored])
        changed = stored[~(same & same_values(again, slots, found[stored], exactly=overwrite))]
    if not overwrite:
        _refuse_conflicts(block.isel({START: changed}), slots)
    # Replacements go last, so that the slots which they pass through can be given back.
    for positions in (new, changed):
        if len(positions):
            slots.add(block.isel({START: positions}))
    slots.settle()
    return Written(len(new), len(changed), len(stored) - len(changed))


def _refuse_conflicts(different: xr.Dataset, slots: Slots) -> None:
    if count := different.sizes[START]:
        first = xr.decode_cf(xr.Dataset(coords={START: different[START].variable[:1]}))
        others = f" and from {count - 1} more starts" if count > 1 else ""
        raise StoreError(
            f"{slots.place.name} already holds a run from {first.indexes[START][0]}{others}, made "
            "with another model, input or options. Replace it with overwrite=True (--overwrite), "
            "or keep both by writing to another archive."
        )
