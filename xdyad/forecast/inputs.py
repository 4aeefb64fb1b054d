"""What a forecast starts from: the frames that `inits` names, and their windows, gaps bridged."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xdyad._files import checksum
from xdyad.cf.time import duration_days, months_named, show_time
from xdyad.errors import InputError
from xdyad.forecast.predictors import Needs
from xdyad.record.gaps import LONGEST_BRIDGE, Bridged, bridge
from xdyad.record.record import Field, Record

MOST_CELLS_FOR_LOOKBACK = 2**22
"""Larger grids get the window alone, since earlier frames would triple the memory needed."""


class Reader:
    """The recent past of one field at any start. Nothing after a start is used for it."""

    def __init__(self, record: Record, field: Field, needs: Needs) -> None:
        self.record, self.field, self.needs = record, field, needs
        self.name = " and ".join(field.names)
        small = record.grid.shape[0] * record.grid.shape[1] <= MOST_CELLS_FOR_LOOKBACK
        self.length = needs.history + needs.lookback * small
        self._checksums: dict[int, int] = {}

    def short(self, starts: np.ndarray) -> np.ndarray:
        """Which starts have too few frames behind them. Nothing is read."""
        # Days missing inside a window are bridged, so a full window may lack a few.
        fewest = min(self.needs.fewest, max(self.needs.history - LONGEST_BRIDGE, 1))
        return (self._held(starts) < fewest) | (starts + 1 < self.needs.fewest)

    def refuse_short(self, starts: np.ndarray) -> None:
        """Refuse the first start that is `short`."""
        if len(short := starts[self.short(starts)]):
            raise InputError(
                f"Too few frames: {self.name} has {self._held(short)[0]} in the "
                f"{self.needs.history} steps up to {show_time(self.record.times(short[0]))}, "
                f"and this model needs {self.needs.fewest}. Give a longer record, or a later init=."
            )

    def windows(self, starts: np.ndarray) -> list[Bridged]:
        """For each start, (task, time, component, y, x) of one common length."""
        length = min(self.length, int(starts.max()) + 1)
        first, stop = int(starts.min()) + 1 - length, int(starts.max()) + 1
        if stop - first > length * len(starts):  # far apart, so the frames between are not needed
            raw = [self._read(start + 1 - length, start + 1) for start in starts.tolist()]
        else:
            span = self._read(first, stop)
            raw = [span[:, end - length : end] for end in starts + 1 - first]
        return list(map(self._bridged, raw, self.record.times(starts)))

    def digest(self, start: int) -> str:
        """A hash of the frames that this start's window holds."""
        wanted = range(max(start + 1 - self.length, 0), start + 1)
        if absent := [position for position in wanted if position not in self._checksums]:
            self._read(absent[0], start + 1)
        checksums = np.array([self._checksums[position] for position in wanted], "<u4")
        return hashlib.sha256(checksums.tobytes()).hexdigest()

    def _held(self, starts: np.ndarray) -> np.ndarray:
        stops = np.searchsorted(self.record.positions, starts, side="right")
        return stops - np.searchsorted(self.record.positions, starts + 1 - self.needs.history)

    def _read(self, first: int, stop: int) -> np.ndarray:
        frames = self.record.read(self.field, first, stop)
        for position in range(max(first, 0), stop):
            if position not in self._checksums:
                self._checksums[position] = checksum(frames[:, position - first])
        return frames

    def _bridged(self, frames: np.ndarray, date: Any) -> Bridged:
        """Only the window proper is bridged; the frames before it are used as means."""
        older = frames.shape[1] - self.needs.history
        recent = bridge(frames[:, max(older, 0) :], name=self.name, when=show_time(date))
        if older <= 0:
            return recent
        if (blank := np.isnan(recent.frames[:, -1]).any(1)).any():
            seen = np.isfinite(frames).all(2).any(1)
            recent = recent._replace(masked_cells=int((blank & seen).sum()))
        if np.may_share_memory(recent.frames, frames):
            return recent._replace(frames=frames)
        return recent._replace(frames=np.concatenate([frames[:, :older], recent.frames], 1))


class Starts(NamedTuple):
    """Each date that was named is forecast or refused. A period gives the starts that it can."""

    positions: np.ndarray
    period: bool = False
    every: int = 1

    def usable(self, readers: Sequence[Reader]) -> np.ndarray:
        """The positions to forecast from, chosen without reading a frame."""
        starts = self.positions
        if self.period:
            enough = ~np.any([reader.short(starts) for reader in readers], 0)
            starts = starts[enough] if enough.any() else starts[-1:]
        for reader in readers:
            reader.refuse_short(starts)
        return starts[(starts - starts[0]) % self.every == 0]


def named_starts(record: Record, inits: Any) -> Starts:
    """From a slice, or from one or several dates, months or years."""
    if isinstance(inits, slice):
        starts = Starts(
            record.clock.between(inits.start, inits.stop), True, _every(record, inits.step)
        )
    else:
        dates = inits.values if isinstance(inits, xr.DataArray) else inits
        many = isinstance(dates, Iterable) and not isinstance(dates, str)
        dates = list(dates) if many and getattr(dates, "shape", None) != () else [dates]
        periods = [bool(record.clock.calendar and months_named(date)) for date in dates]
        positions = [
            position
            for date, period in zip(dates, periods, strict=True)
            for position in (record.clock.between(date, date) if period else [record.start(date)])
        ]
        starts = Starts(np.unique(positions), all(periods))
    if not len(starts.positions):
        raise InputError(
            f"inits={inits!r} names no start. Pass dates of the record, the earlier first."
        )
    return starts


def _every(record: Record, step: Any) -> int:
    """A slice's step, given in frames or as a duration, in frames."""
    frames = 1 if step is None else step
    if np.asarray(frames).dtype.kind not in "iuf":
        frames = duration_days("The step of inits", step) / record.step_days
    if not (frames >= 1 and float(frames).is_integer()):
        raise InputError(
            f"The step of inits is {step!r}. Give a whole number of the record's time steps, 1 or "
            "more, as in slice('2020', '2021', 5)."
        )
    return int(frames)
