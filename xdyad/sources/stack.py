"""Put pieces together: the frames of many files as one lazy array, and variables in one Dataset."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from xdyad.cf.detect import find_within
from xdyad.cf.grid import same_axis

ABSENT = -1
Reader = Callable[[str, np.ndarray, tuple[Any, ...]], np.ndarray]
"""From a path, the places of some frames in that file and an index of cells, to (frame, ...)."""


def tabulate(axes: Mapping[str, np.ndarray], labels: Mapping[str, np.ndarray]) -> np.ndarray:
    """The number of the first frame at each point of the sorted `axes`, or `ABSENT`.

    Args:
        axes: The values along each dimension, such as the starts and the leads.
        labels: For each of those dimensions, the value of every frame.
    """
    table = np.full([len(axis) for axis in axes.values()], ABSENT)
    at = [np.searchsorted(axis, labels[dim]) for dim, axis in axes.items()]
    points, first = np.unique(np.ravel_multi_index(at, table.shape), return_index=True)
    table.flat[points] = first
    return table


def stacked(
    paths: Sequence[str],
    places: np.ndarray,
    table: np.ndarray,
    frame: tuple[int, ...],
    dtype: np.dtype,
    reader: Reader,
) -> Any:
    """A lazy array of the shape of `table` and then of a frame, NaN where a frame is absent.

    Args:
        paths: The files.
        places: (frame, 2) the number of each frame's file, and its place for `reader`.
        table: The number of the frame at each point of the leading dimensions.
        frame: The shape of one frame.
        dtype: Of the decoded values.
        reader: Reads from one file.
    """
    # Arrays, since they travel with every Dask graph and lists pickle slowly.
    where = np.where(table[..., None] == ABSENT, ABSENT, places[table])
    dtype = np.result_type(dtype, np.float32)
    names = np.array([os.fsencode(path) for path in paths])
    return indexing.LazilyIndexedArray(_Stack(names, where, table.shape + frame, dtype, reader))


@dataclass(eq=False, repr=False)
class _Stack(xr.backends.BackendArray):
    """Opens a file only while it reads from it, so any number of files cost no handles."""

    paths: np.ndarray
    places: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype
    reader: Reader

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        leading = self.places.ndim - 1
        places, cells = taken(self.places, key[:leading]), key[leading:]
        frame = taken(np.broadcast_to(np.int8(0), self.shape[leading:]), cells).shape
        files, rows = places.reshape(-1, 2).T
        values = np.full((len(files), *frame), np.nan, self.dtype)
        for file in np.unique(files[files != ABSENT]) if values.size else ():
            own = files == file
            values[own] = self.reader(os.fsdecode(self.paths[file]), rows[own], cells)
        return values.reshape(places.shape[:-1] + frame)


def taken(array: Any, key: tuple[Any, ...]) -> np.ndarray:
    """Index each axis on its own, as NetCDF does and NumPy does not."""
    if not isinstance(array, np.ndarray):
        return np.asarray(array[key])
    for axis, part in reversed(list(enumerate(key))):
        array = array[(slice(None),) * axis + (part,)]
    return array


def positions(ds: xr.Dataset) -> list[str]:
    """The variables that hold latitudes or longitudes."""
    found = (name for role in ("latitude", "longitude") for name in find_within(ds, role, ds.dims))
    return [name for name in found if name in ds.variables]


def merge(ds: xr.Dataset, other: xr.Dataset, static: bool = False) -> xr.Dataset:
    """Add the variables of `other`. A grid that differs is kept apart, under suffixed names.

    A `static` file describes the cells of `ds`, even where its 2-D positions differ: a model blanks
    those over land in its output, and writes each variable with those of its own points.
    """
    clashes = {dim for dim, size in other.sizes.items() if ds.sizes.get(dim, size) != size}
    for name in {*other.dims, *positions(other)} & set(other.variables) & set(ds.variables):
        own = other.variables[name]
        if not same_axis(ds.variables[name].values, own.values):
            clashes |= {name} if static and _overlie(ds.variables[name], own) else {name, *own.dims}
    number = 2
    while any(f"{name}_{number}" in {*ds.variables, *ds.dims} for name in clashes):
        number += 1
    renamed = {name: f"{name}_{number}" for name in clashes}
    other = other.rename(renamed)
    for variable in other.variables.values():
        if listed := variable.encoding.get("coordinates"):
            variable.encoding["coordinates"] = " ".join(renamed.get(n, n) for n in listed.split())
    new = {name: v for name, v in other.variables.items() if name not in ds.variables}
    ds = ds.assign(new).set_coords([name for name in new if name in other.coords])
    return ds.assign_attrs(other.attrs | ds.attrs)


def _overlie(first: xr.Variable, other: xr.Variable) -> bool:
    """Whether two 2-D coordinates lie within a cell of each other at most points."""
    if first.ndim != 2 or first.sizes != other.sizes:
        return False
    values = other.values
    cell = max(np.nanmedian(np.abs(np.diff(values, axis=axis))) for axis in (0, 1))
    return bool(np.nanmedian(np.abs((first - other).values)) <= cell)
