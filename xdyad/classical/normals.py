"""The climatology as it was known at each start, shared between starts."""

from __future__ import annotations

import bisect
import math
import tempfile
import threading
import weakref
from typing import IO, Any

import numpy as np
import xarray as xr

from xdyad.classical.given import read_given
from xdyad.classical.regression import FEWEST_FRAMES, evaluate
from xdyad.classical.scan import Scan, continued, steps_in_years
from xdyad.ocean.pieces import stored_chunks
from xdyad.ocean.sea import Field, Sea

ALL = slice(None)
BYTES_IN_MEMORY = 2**27


def refit_stops(sea: Sea) -> list[int]:
    """The lengths of record, in steps, at which the climatology is fitted anew.

    They are counted from the first frame, so later frames never move them.
    """
    year, two_years = steps_in_years(sea, 1), steps_in_years(sea, 2)
    stops, stop = [], FEWEST_FRAMES
    while stop <= sea.positions[-1] + 1:
        stops.append(stop)
        following = stop + min(stop // 8, year)
        stop = int(min(following, two_years) if stop < two_years else following)
    return stops


class Normals:
    """A field's climatology, which for any start has seen no later frame.

    It is refitted only at `refit_stops`, in one pass over the record that goes no further than it
    must. Threads may share it; a pickled copy starts again. With `given`, a Dataset from
    `climatology()`, nothing is read: call `refuse_leak` for the starts.
    """

    def __init__(self, sea: Sea, field: Field, given: xr.Dataset | None = None) -> None:
        self.sea, self.field = sea, field
        self._stored = given
        self._given = None if given is None else read_given(given, sea, field)
        self._stops = refit_stops(sea)
        self._epoch = float(sea.years(np.array([0]))[0])
        self._scan: Scan | None = None
        self._fits = _Shelf()
        self._damping: dict[tuple[int, int], np.ndarray] = {}
        self._days = {0: 0.0}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Normals, (self.sea, self.field, self._stored)

    def stop(self, start: int) -> int:
        """Frames before this position are behind the normals of `start`; 0 if none or given.

        Starts with the same stop have the same climatology.
        """
        passed = bisect.bisect_right(self._stops, start + 1)
        return self._stops[passed - 1] if passed and self._given is None else 0

    def record(self, start: int) -> float:
        """Days of data behind the normals of `start`; 0 while there are none."""
        if self._given is not None:
            return self._given.days
        stop = self.stop(start)
        with self._lock:
            if stop not in self._days:
                self._days[stop] = self._scanned(stop).days(stop)
            return self._days[stop]

    def at(
        self, start: int, positions: Any, rows: slice = ALL, cols: slice = ALL, tasks: slice = ALL
    ) -> np.ndarray:
        """(task, position, component, y, x): the normals of `start`, at any `positions`.

        They are NaN on land, in cells not yet seen, and everywhere before the first fit.
        """
        if self._given is not None:
            coefficients, epoch = self._given.coefficients, self._given.epoch
        elif stop := self.stop(start):
            coefficients, epoch = self._fit(stop), self._epoch
        else:
            shape = (self.sea.tasks, 1, len(self.field.names), *self.sea.grid.shape)
            coefficients, epoch = np.broadcast_to(np.float32(np.nan), shape), self._epoch
        years = self.sea.years(np.asarray(positions))
        return evaluate(np.asarray(coefficients[tasks, :, :, rows, cols]), years, epoch)

    def damping(self, start: int, leads: int) -> np.ndarray:
        """(task, lead): the share of an anomaly left 1 to `leads` steps on; 1 before any fit."""
        if self._given is not None:
            return continued(self._given.damping, leads)
        if not (stop := self.stop(start)):
            return np.ones((self.sea.tasks, leads), np.float32)
        with self._lock:
            if (stop, leads) not in self._damping:
                scan = self._scanned(stop)
                self._damping[stop, leads] = scan.damping(stop, self._fit(stop), leads)
            return continued(self._damping[stop, leads], leads)

    def covering(self, start: int) -> Normals:
        """These normals, or for a start before the first fit, ones fitted on its few frames."""
        if self.record(start):
            return self
        early = Normals(self.sea, self.field)
        early._stops = [start + 1]
        return early

    def _fit(self, stop: int) -> np.ndarray:
        with self._lock:
            return self._fits.array(stop, self._scanned(stop).shape(stop))

    def _scanned(self, stop: int) -> Scan:
        """The scan, read on to `stop` if need be. The caller holds the lock."""
        # A read that fails leaves the sums half made, so the scan is kept only on success.
        scan, self._scan = self._scan or Scan(self.sea, self.field, self._epoch), None
        if stop > scan.stop:
            # The stored chunk that is read last may as well settle its other stops.
            chunks = self.sea.positions[stored_chunks(self.sea, self.field, "time")]
            end = chunks[chunks >= stop].min(initial=self.sea.positions[-1] + 1)
            stops = [other for other in self._stops if scan.stop < other <= end]
            scan.advance(stops, lambda other: self._fits.array(other, scan.shape(other)))
        self._scan = scan
        return scan


class _Shelf:
    """Float32 arrays by key: in memory up to a limit, and then in a temporary file."""

    def __init__(self) -> None:
        self._held: dict[int, np.ndarray] = {}
        self._offsets: dict[int, int] = {}
        self._file: IO[bytes] | None = None
        self._bytes = 0

    def array(self, key: int, shape: tuple[int, ...]) -> np.ndarray:
        if key not in self._held and key not in self._offsets:
            size = 4 * math.prod(shape)
            if self._bytes + size <= BYTES_IN_MEMORY:
                self._held[key] = np.empty(shape, np.float32)
            else:
                self._offsets[key] = self._bytes
            self._bytes += size
        if key in self._held:
            return self._held[key]
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the shelf)
            weakref.finalize(self, self._file.close)
        # A new map each time, so that pages leave memory with the last reference to them.
        return np.memmap(self._file, np.float32, "r+", self._offsets[key], shape)
