"""One variable of many files, as a lazy array whose first axis is time."""

import os
import threading
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.core import indexing

from xdyad.sources.files import Stored, stored

PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
SMALL_FILE_VALUES = 2**18
"""Up to here, opening a file costs more than reading all of its fields."""

_reading_ahead = threading.Lock()


class Frame(NamedTuple):
    """Where one time step is kept."""

    path: bytes
    axis: int
    """The place of time among the variable's dimensions; -1 if the file holds a bare frame."""
    row: int


ABSENT = Frame(b"", -1, 0)


def frame_table(frames: list[Frame]) -> np.ndarray:
    """Frames as one array, since they travel with every Dask graph and a list pickles slowly."""
    longest = max(len(frame.path) for frame in frames)
    return np.array(frames, [("path", f"S{longest}"), ("axis", "i1"), ("row", "i4")])


@dataclass
class Stack(xr.backends.BackendArray):
    """Opens a file only while it reads from it, so any number of files cost no handles."""

    name: str
    frames: np.ndarray
    """A `frame_table`."""
    shape: tuple[int, ...]
    dtype: np.dtype
    read_ahead: str | None
    """Shared by the variables of small files that were opened together."""

    def lazy(self) -> Any:
        return indexing.LazilyIndexedArray(self)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        steps, cells = np.arange(self.shape[0])[key[0]], key[1:]
        frame_shape = _taken(np.broadcast_to(np.int8(0), self.shape[1:]), cells).shape
        values = np.full((steps.size, *frame_shape), np.nan, self.dtype)
        frames = enumerate(map(Frame._make, self.frames[steps.ravel()].tolist()))
        present = ((at, frame) for at, frame in frames if frame != ABSENT)
        for (file, axis), run in groupby(present, key=lambda item: item[1][:2]):
            places, rows = zip(*((at, frame.row) for at, frame in run), strict=True)
            path = os.fsdecode(file)
            if variable := self._already_read(path):
                values[list(places)] = _frames(variable, axis, rows, cells)
                continue
            with stored(path) as variables:
                values[list(places)] = _frames(variables[self.name], axis, rows, cells)
        return values.reshape(steps.shape + frame_shape)

    def _already_read(self, path: str) -> Stored | None:
        if self.read_ahead is None:
            return None
        with _reading_ahead:
            return _unclaimed(path, self.read_ahead).pop(self.name, None)


@lru_cache(maxsize=128)
def _unclaimed(path: str, opening: str) -> dict[str, Stored]:
    """A small file's fields, from one opening. Each is handed out once, and then forgotten."""
    with stored(path) as variables:
        return {
            name: variable._replace(array=np.asarray(variable.array[...]))
            for name, variable in variables.items()
            if len(variable.dims) > 1 and variable.array.size <= SMALL_FILE_VALUES
        }


def _taken(array: Any, key: tuple[Any, ...]) -> np.ndarray:
    """Index each axis on its own, as NetCDF does and NumPy does not."""
    if not isinstance(array, np.ndarray):
        return np.asarray(array[key])
    for axis, part in reversed(list(enumerate(key))):
        array = array[(slice(None),) * axis + (part,)]
    return array


def _frames(variable: Stored, axis: int, rows: tuple[int, ...], cells: tuple) -> np.ndarray:
    """Decoded with this file's own packing, which may differ from day to day."""
    keys = [cells] if axis < 0 else [(*cells[:axis], row, *cells[axis:]) for row in rows]
    packed = np.stack([_taken(variable.array, key) for key in keys])
    packing = {key: variable.attrs[key] for key in PACKING if key in variable.attrs}
    if not any(np.any(value == value) for value in packing.values()):  # at most a NaN fill
        return packed
    flat = xr.Variable("cell", packed.ravel(), packing)
    return xr.conventions.decode_cf_variable("field", flat).values.reshape(packed.shape)
