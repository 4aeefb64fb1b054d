"""One variable of many files, as a lazy array whose first axis is time."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.core import indexing

from xdyad.sources.files import stored

PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


class Frame(NamedTuple):
    """Where one time step is kept."""

    path: str
    axis: int | None
    """The place of time among the variable's dimensions; None if the file holds a bare frame."""
    row: int


@dataclass
class Stack(xr.backends.BackendArray):
    """Opens a file only while it reads from it, so any number of files cost no handles."""

    name: str
    frames: list[Frame | None]
    shape: tuple[int, ...]
    dtype: np.dtype

    def lazy(self) -> Any:
        return indexing.LazilyIndexedArray(self)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        steps, cells = np.arange(self.shape[0])[key[0]], key[1:]
        frame_shape = np.broadcast_to(0, self.shape[1:])[cells].shape
        values = np.full((steps.size, *frame_shape), np.nan, self.dtype)
        frames = [(at, self.frames[step]) for at, step in enumerate(steps.flat)]
        present = [(at, frame) for at, frame in frames if frame]
        for (path, axis), run in groupby(present, key=lambda item: item[1][:2]):
            places, rows = zip(*((at, frame.row) for at, frame in run), strict=True)
            with stored(path) as variables:
                _, attrs, array = variables[self.name]
                packed = _rows(array, axis, rows, cells)
            values[list(places)] = _unpack(packed, attrs)
        return values.reshape(steps.shape + frame_shape)


def _rows(array: Any, axis: int | None, rows: tuple[int, ...], cells: tuple) -> np.ndarray:
    if axis is None:
        return np.asarray(array[cells])[None]
    return np.stack([np.asarray(array[(*cells[:axis], row, *cells[axis:])]) for row in rows])


def _unpack(packed: np.ndarray, attrs: dict[str, Any]) -> np.ndarray:
    """Decode with this file's own packing, which may differ from day to day."""
    packing = {key: attrs[key] for key in PACKING if key in attrs}
    if not any(np.any(value == value) for value in packing.values()):  # at most a NaN fill
        return packed
    variable = xr.Variable("cell", packed.ravel(), packing)
    return xr.conventions.decode_cf_variable("field", variable).values.reshape(packed.shape)
