"""Add runs to an archive."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from tqdm import tqdm

from xdyad.archive.blocks import computed_blocks, is_lazy
from xdyad.archive.layout import CAPACITY, ZarrFormat, stored_form
from xdyad.archive.manifest import Manifest
from xdyad.archive.matching import conform, has_provenance, same_provenance, same_values
from xdyad.archive.places import Place, locate
from xdyad.archive.reading import whole_runs
from xdyad.archive.slots import Slots, create
from xdyad.errors import InputError, StoreError
from xdyad.ocean.vocabulary import START
from xdyad.storage import PathLike
from xdyad.threads import serial_blas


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
    """Add a forecast or a hindcast to a Zarr archive, which is made if it does not exist.

    Starts may come in any order. A lazy hindcast is computed and stored a block at a time, on the
    current Dask client if there is one. Repeat an interrupted call to resume it: starts that are
    stored with the same model and input are not computed again.

    Args:
        runs: What `forecast`, `hindcast` or `open_archive` gave.
        store: A path or an fsspec URL.
        overwrite: Replace stored runs that differ from these. Every start is then computed.
        zarr_format: 3 or 2. By default that of the archive, and 3 for a new one.
        storage_options: Passed to fsspec, such as the credentials for a URL.

    Returns:
        The numbers of starts added, replaced and left unchanged.

    Raises:
        StoreError: The archive has another grid, other variables, units, steps or members, or a
            different run from one of these starts. Nothing is written then.
        OSError: A write failed, as on a full disk. Every run that the archive lists is whole.
    """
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
