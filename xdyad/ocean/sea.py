"""A record in standard form, with all that is needed to read it and to give results back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from xdyad.ocean.clock import Clock
from xdyad.ocean.grid import Grid
from xdyad.ocean.land import fill_size, holds_fills
from xdyad.ocean.lazy import loaded
from xdyad.ocean.origin import Origin
from xdyad.ocean.recognition import Field, names_of

__all__ = ["Field", "Grid", "Sea"]

_EVERY = slice(None)
_MASK_FRAMES = 20
_MASK_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class Sea:
    """What `as_sea` makes of a Dataset. It is cheap to pickle when its data is lazy."""

    data: xr.Dataset
    """([task,] time, latitude or y, longitude or x), ascending, float32, in standard units, with
    land NaN. Missing days are absent."""
    fields: tuple[Field, ...]
    grid: Grid
    clock: Clock
    origin: Origin

    @property
    def names(self) -> list[str]:
        """The variables of all fields."""
        return names_of(self.fields)

    @property
    def tasks(self) -> int:
        """Separate systems; 1 without a task dimension."""
        return self.data.sizes.get("task", 1)

    @property
    def step_days(self) -> float:
        """Days in one step; NaN for numbered steps."""
        return self.clock.step_days

    @property
    def positions(self) -> np.ndarray:
        """(time,) whole steps since the first frame."""
        return self.clock.positions

    def position(self, init: Any = None) -> int:
        """The position of a date, whatever its time of day, or of the last frame.

        Raises InputError before the record and LateDataError after it.
        """
        return self.clock.position(init)

    def start(self, init: Any = None) -> int:
        """Like `position`, for the last frame that a forecast from `init` may use.

        A month or a year is refused. Of hourly data, it is the last day complete by `init`.
        """
        return self.clock.start(init)

    def times(self, positions: ArrayLike) -> np.ndarray:
        """Time labels in the user's calendar and stamp, also before and after the record."""
        return self.clock.times(positions)

    def years(self, positions: ArrayLike) -> np.ndarray:
        """Times as years, such as 2003.25; NaN for numbered steps."""
        return self.clock.years(positions)

    def read(
        self,
        field: Field,
        start: int,
        stop: int,
        rows: slice = _EVERY,
        cols: slice = _EVERY,
        tasks: slice = _EVERY,
    ) -> np.ndarray:
        """A fresh float32 (task, stop - start, component, y, x), NaN at absent positions."""
        first, last = np.searchsorted(self.positions, (start, stop))
        height, width = self.grid.shape
        plane = (len(range(height)[rows]), len(range(width)[cols]))
        shape = (len(range(self.tasks)[tasks]), stop - start, len(field.names), *plane)
        whole = last - first == stop - start
        frames = np.empty(shape, np.float32) if whole else np.full(shape, np.nan, np.float32)
        if last > first:
            slots = _EVERY if whole else self.positions[first:last] - start
            key = (tasks, slice(first, last), rows, cols)[0 if "task" in self.data.dims else 1 :]
            parts = [self.data.variables[name][key] for name in field.names]
            for component, values in enumerate(loaded(parts)):
                frames[:, :, component][:, slots] = values
        # Early frames show how land is marked, but a fill value can first appear on any day.
        limit = fill_size(field.kind if self.grid.geographic else "scalar")
        if holds_fills(frames, limit):
            frames[np.abs(frames) >= limit] = np.nan
        return frames

    def mask(self, field: Field) -> np.ndarray:
        """(task, y, x): cells with a value in any of up to 20 of the last frames that hold data."""
        cells = np.zeros((self.tasks, *self.grid.shape), bool)
        block = int(np.clip(_MASK_VALUES // cells.size, 2, _MASK_FRAMES))
        seen = 0
        for stop in range(len(self.positions), 0, -block)[: 3 * _MASK_FRAMES // block]:
            frames = slice(max(stop - block, 0), stop)
            parts = loaded([self.data.variables[name][..., frames, :, :] for name in field.names])
            present = np.logical_and.reduce([np.isfinite(part) for part in parts])
            present = present.reshape(self.tasks, -1, *self.grid.shape)
            cells |= present.any(1)
            seen += present.any((0, 2, 3)).sum()
            # Frames that agree show that there are no clouds to see through.
            if seen >= _MASK_FRAMES or (seen > 1 and (present == cells[:, None]).all()):
                break
        return cells

    def restore(self, result: xr.Dataset) -> xr.Dataset:
        """A result in the user's units, attributes, dimension names, directions and longitudes.

        Other dimensions and variables pass through, and Dask arrays stay lazy.
        """
        return self.origin.restore(result)
