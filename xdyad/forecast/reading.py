"""Read the windows of whole regions for a few starts, with their gaps bridged."""

import hashlib
import zlib
from typing import NamedTuple

import numpy as np

from xdyad.errors import InputError
from xdyad.ocean.clock import show_time
from xdyad.ocean.gaps import LONGEST_BRIDGE, Bridged, bridge
from xdyad.ocean.sea import Field, Sea

MOST_CELLS_FOR_LOOKBACK = 2**22
"""Larger grids get the window alone, since earlier frames would triple the memory needed."""


class Needs(NamedTuple):
    """How many frames a forecaster must have, wants, and uses beyond that if they exist."""

    fewest: int
    history: int
    lookback: int


class Reader:
    """The recent past of one field at any start. Nothing after a start is used for it."""

    def __init__(self, sea: Sea, field: Field, needs: Needs) -> None:
        self.sea, self.field, self.needs = sea, field, needs
        self.name = " and ".join(field.names)
        small = sea.grid.shape[0] * sea.grid.shape[1] <= MOST_CELLS_FOR_LOOKBACK
        self.length = needs.history + needs.lookback * small
        self._checksums: dict[int, int] = {}

    def refuse_short(self, starts: np.ndarray) -> None:
        """Refuse starts with too few frames behind them, before anything is read."""
        positions = self.sea.positions
        stops = np.searchsorted(positions, starts, side="right")
        held = stops - np.searchsorted(positions, starts + 1 - self.needs.history)
        # Days missing inside a window are bridged, so a full window may lack a few.
        fewest = min(self.needs.fewest, max(self.needs.history - LONGEST_BRIDGE, 1))
        short = (held < fewest) | (starts + 1 < self.needs.fewest)
        if short.any():
            raise InputError(
                f"Too few frames: {self.name} has {held[short][0]} in the {self.needs.history} "
                f"steps up to {show_time(self.sea.times(starts[short][:1])[0])}, and this model "
                f"needs {self.needs.fewest}. Give a longer record, or a later init=."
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
        return [self._bridged(frames) for frames in raw]

    def digest(self, start: int) -> str:
        """A hash of the frames that this start's window holds."""
        wanted = range(max(start + 1 - self.length, 0), start + 1)
        if absent := [position for position in wanted if position not in self._checksums]:
            self._read(absent[0], start + 1)
        checksums = np.array([self._checksums[position] for position in wanted], "<u4")
        return hashlib.sha256(checksums.tobytes()).hexdigest()

    def _read(self, first: int, stop: int) -> np.ndarray:
        frames = self.sea.read(self.field, first, stop)
        for position in range(max(first, 0), stop):
            if position not in self._checksums:
                frame = np.ascontiguousarray(frames[:, position - first])
                self._checksums[position] = zlib.crc32(frame.data)
        return frames

    def _bridged(self, frames: np.ndarray) -> Bridged:
        """Only the window proper is bridged; the frames before it are used as means."""
        older = frames.shape[1] - self.needs.history
        recent = bridge(frames[:, max(older, 0) :], name=self.name)
        if older <= 0:
            return recent
        if np.may_share_memory(recent.frames, frames):
            return recent._replace(frames=frames)
        return recent._replace(frames=np.concatenate([frames[:, :older], recent.frames], 1))
