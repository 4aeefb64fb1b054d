"""One field's windows: where they lie, and the blocks of frames that they are cut from."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import xarray as xr
from xbatcher import BatchGenerator

from xdyad._threads import map_ahead
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.diagnostics.tiles import column_slices, join_tile
from xdyad.record.lazy import loaded
from xdyad.record.record import Field, Record
from xdyad.training.survey import survey

BLOCK = 256
"""Starts that one read serves."""
POOL = 2400
"""Frames among whose windows a shuffle mixes. The next pool is read while one is in use."""
_BLOCKS_A_READ = 3
"""Enough to keep Dask's threads busy; while they are read, they take twice their memory."""


@dataclass(frozen=True)
class Layout:
    """The shape of a window; see `Batches`."""

    history: int
    fewest: int
    lookback: int
    steps: int
    leads: int
    stride: int
    size: int

    @property
    def past(self) -> int:
        return self.lookback + self.history


class WindowView(NamedTuple):
    """One window, as views of its block."""

    tile: int
    start: int
    frames: np.ndarray
    targets: np.ndarray
    normal: np.ndarray | None


class Blocks:
    """The windows of a field whose targets lie in `span`, tile by tile and `BLOCK` at a time."""

    def __init__(
        self,
        record: Record,
        field: Field,
        corners: np.ndarray,
        layout: Layout,
        span: tuple[int, int],
        climatology: RunningClimatology | None,
    ) -> None:
        self.record, self.field, self.climatology = record, field, climatology
        self._corners, self._layout, self._first_target = corners, layout, span[0]
        reach = span[0] - layout.past
        self._frames = slice(*np.searchsorted(record.positions, (reach, span[1])).tolist())
        self._positions = record.positions[self._frames]
        self.survey = survey(record, field, corners, layout.size, reach, span)
        self._counts = self._counted()

    def __len__(self) -> int:
        return int(self._counts.sum())

    def strided(self, stride: int) -> Blocks:
        other = copy(self)
        other._layout = replace(self._layout, stride=stride)
        other._counts = other._counted()
        return other

    def windows(self, seed: list[int] | None, together: int, skip: int) -> Iterator[WindowView]:
        """Every window but the first `skip`, whose blocks are not read; in order without a seed.

        A shuffle keeps runs of `together` windows from one block side by side.
        """
        blocks = np.argwhere(self._counts)
        counts = self._counts[tuple(blocks.T)]
        pools = self._pools(counts, seed)
        before = np.cumsum([0] + [counts[pool].sum() for pool in pools])
        first = int(np.searchsorted(before, skip, "right")) - 1
        reads = map_ahead(self._read, (blocks[pool].tolist() for pool in pools[first:]), 1)
        for number, held in enumerate(reads, first):
            cuts = [cut for block in held for cut in self._cuts(*block)]
            if seed is not None:
                rng = np.random.default_rng([*seed, number + 1])
                cuts = [cuts[index] for index in _mixed(counts[pools[number]], together, rng)]
            yield from cuts[max(skip - before[number], 0) :]

    def _counted(self) -> np.ndarray:
        """(tile, block): how many windows each holds."""
        tiles, blocks = range(len(self._corners)), len(self._positions) // BLOCK + 1
        return np.array([np.bincount(self._starts(tile)[2], minlength=blocks) for tile in tiles])

    def _pools(self, counts: np.ndarray, seed: list[int] | None) -> list[np.ndarray]:
        """Groups of the blocks, which hold `counts` windows, that are in memory together."""
        if seed is None:
            return list(np.arange(len(counts))[:, None])
        order, layout = np.random.default_rng(seed).permutation(len(counts)), self._layout
        frames = (counts[order] * layout.stride).clip(max=BLOCK) + layout.past + layout.steps
        return np.split(order, np.flatnonzero(np.diff(frames.cumsum() // POOL)) + 1)

    def _starts(self, tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of each window: its last frame's index, the unbroken frames up to there, its block."""
        layout, present = self._layout, self.survey.present[tile]
        index = np.arange(len(present))
        follows = np.zeros_like(present)
        follows[1:] = present[:-1] & (np.diff(self._positions) == 1)
        unbroken = present * (index + 1 - np.maximum.accumulate(np.where(follows, 0, index)))
        starts = np.flatnonzero(unbroken[layout.steps :] >= layout.fewest + layout.steps)
        starts = starts[self._positions[starts] + 1 >= self._first_target][:: layout.stride]
        return starts, unbroken[starts], np.maximum(starts + 1 - layout.past, 0) // BLOCK

    def _cuts(self, tile: int, block: int, frames: np.ndarray) -> list[WindowView]:
        layout = self._layout
        starts, unbroken, blocks = self._starts(tile)
        starts, unbroken = starts[blocks == block], unbroken[blocks == block]
        # Missing days get empty slots, as many as a look back can reach across.
        held = self._positions[block * BLOCK :][: len(frames)]
        slots = np.diff(held, prepend=held[0]).clip(max=layout.past).cumsum()
        slots += max(layout.past - 1 - slots[starts[0] - block * BLOCK], 0)
        if slots[-1] >= len(frames):
            spaced = np.full((slots[-1] + 1, *frames.shape[1:]), np.nan, np.float32)
            spaced[slots] = frames
            frames = spaced
        ends, positions = slots[starts - block * BLOCK] + 1, self._positions[starts].tolist()
        cuts = []
        climatology = self._normals(tile, positions)
        for start, end, known, normal in zip(positions, ends, unbroken, climatology, strict=True):
            past = frames[end - layout.past : end]
            if known < layout.history and end > slots[0] + known:
                past = past.copy()  # a short history does not reach back over the gap before it
                past[:-known] = np.nan
            cuts.append(WindowView(tile, start, past, frames[end : end + layout.steps], normal))
        return cuts

    def _read(self, pool: list[list[int]]) -> list[tuple[int, int, np.ndarray]]:
        """Each tile and block, with the frames (time, component, y, x) that it is cut from."""
        held = []
        for first in range(0, len(pool), _BLOCKS_A_READ):
            some = {(tile, n): self._strips(tile, n) for tile, n in pool[first:][:_BLOCKS_A_READ]}
            values = iter(
                loaded([item for own in some.values() for strip in own for item in strip])
            )
            for (tile, block), own in some.items():
                parts = [np.stack([next(values) for _ in strip], 1) for strip in own]
                held.append((tile, block, join_tile(parts, self._layout.size)))
        return held

    def _strips(self, tile: int, block: int) -> list[list[xr.Variable]]:
        """A block's components, not yet read, for each run of its columns."""
        task, row, col = self._corners[tile].tolist()
        size, overlap = self._layout.size, self._layout.past + self._layout.steps - 1
        times = self._frames
        # xbatcher drops a last block that is short, so that one is a stream of its own.
        if (block + 1) * BLOCK + overlap > len(self._positions):
            times, block = slice(times.start + block * BLOCK, times.stop), 0
        length = min(BLOCK + overlap, times.stop - times.start)
        y, x = self.record.grid.dims
        parts = []
        for cols in column_slices(col, size, self.record.grid.shape[1]):
            where = {"task": task, "time": times, y: slice(row, row + size), x: cols}
            strip = xr.Dataset(
                {
                    name: self.record.data.variables[name].isel(where, missing_dims="ignore")
                    for name in self.field.names
                }
            )
            sizes, shared = {**strip.sizes, "time": length}, {"time": min(overlap, length - 1)}
            batch = BatchGenerator(strip, sizes, shared, preload_batch=False)[block]
            parts.append([batch.variables[name] for name in self.field.names])
        return parts

    def _normals(self, tile: int, starts: list[int]) -> list[np.ndarray] | list[None]:
        """For each start, (1 + leads, component, y, x) as it was known then."""
        if self.climatology is None:
            return [None] * len(starts)
        task, row, col = self._corners[tile].tolist()
        size, length = self._layout.size, 1 + self._layout.leads
        views = []
        for _, sharing in groupby(starts, self.climatology.stop):
            run = np.array(list(sharing))
            positions = np.unique(run[:, None] + np.arange(length))
            parts = [
                self.climatology.at(
                    run[0], positions, slice(row, row + size), cols, slice(task, task + 1)
                )
                for cols in column_slices(col, size, self.record.grid.shape[1])
            ]
            normal = join_tile(parts, size)[0]
            views += [normal[first : first + length] for first in np.searchsorted(positions, run)]
        return views


def _mixed(counts: np.ndarray, together: int, rng: np.random.Generator) -> np.ndarray:
    """An order for the windows of blocks that hold `counts`, in runs from one block."""
    runs = [
        shuffled[first : first + together]
        for shuffled in map(
            rng.permutation, np.split(np.arange(counts.sum()), counts.cumsum()[:-1])
        )
        for first in range(0, len(shuffled), together)
    ]
    return np.concatenate([runs[index] for index in rng.permutation(len(runs))])
