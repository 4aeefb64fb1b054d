"""How to read a long record once, a bounded piece at a time."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from xdyad.ocean.sea import Field, Sea

VALUES = 2**22
"""The size of a piece, unless the store's chunks force a larger one."""
FEWEST_FRAMES, MOST_FRAMES = 16, 512


def stored_chunks(sea: Sea, field: Field, dim: str) -> np.ndarray:
    """Indices along `dim` at which a chunk begins; every index for data in memory."""
    chunks = sea.data[field.names[0]].chunksizes.get(dim)
    return np.arange(sea.data.sizes[dim]) if chunks is None else np.cumsum((0, *chunks[:-1]))


def time_pieces(sea: Sea, field: Field, start: int, stop: int) -> list[tuple[int, int]]:
    """Ranges of positions that hold the frames in [start, stop), cut between stored chunks."""
    frames = _bounded(VALUES // (_row_values(sea, field) * sea.grid.shape[0]))
    edges = _merge(sea.positions[stored_chunks(sea, field, "time")], frames, start, stop)
    pieces = []
    for first, last in pairwise(edges):
        while (index := np.searchsorted(sea.positions, first)) < len(sea.positions):
            first = int(sea.positions[index])
            if first >= last:
                break
            end = np.searchsorted(sea.positions, min(first + MOST_FRAMES, last))
            pieces.append((first, first := int(sea.positions[end - 1]) + 1))
    return pieces


def row_pieces(sea: Sea, field: Field) -> list[slice]:
    """Bands of rows, cut between stored chunks, that keep a range of `time_pieces` small."""
    starts = stored_chunks(sea, field, "time")
    frames = _bounded(int(np.diff(starts, append=len(sea.positions)).max()))
    rows = max(VALUES // (_row_values(sea, field) * frames), 1)
    # A chunk too large to hold is read in parts, at the price of reading it more than once.
    edges = _merge(stored_chunks(sea, field, sea.grid.dims[0]), rows, 0, sea.grid.shape[0])
    return [
        slice(first, min(first + 32 * rows, stop))
        for start, stop in pairwise(edges)
        for first in range(start, stop, 32 * rows)
    ]


def _bounded(frames: int) -> int:
    return min(max(frames, FEWEST_FRAMES), MOST_FRAMES)


def _row_values(sea: Sea, field: Field) -> int:
    return sea.tasks * len(field.names) * sea.grid.shape[1]


def _merge(cuts: np.ndarray, length: int, start: int, stop: int) -> list[int]:
    """Edges from `start` to `stop`, taken from `cuts`, at least `length` apart but for the last."""
    edges = [start]
    while (index := np.searchsorted(cuts, edges[-1] + length)) < len(cuts) and cuts[index] < stop:
        edges.append(int(cuts[index]))
    return [*edges, stop]
