"""Interpolation as sparse matrices, which any process can apply with SciPy alone."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from xdyad.indexing import SAME_PLACE

HALF = 0.499
"""A new cell is sea if about half of its weight comes from sea, so that coasts stay in place."""


@dataclass(frozen=True, eq=False)
class Weights:
    """A map between grids: `scatter` from curved points to straight rows, then one along each axis.

    Land is left out and the remaining weights rescaled, so a constant stays constant up to the
    coast. The weights therefore depend on the grids alone and serve any mask, clouds included.
    """

    rows: sparse.csr_array
    cols: sparse.csr_array
    scatter: sparse.csr_array | None = None
    least: float = HALF
    """The share of its weight that a new cell must draw from sea."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape[0], self.cols.shape[0]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """(..., y, x) on the old grid to float32 on the new; NaN on land and outside."""
        frames = values.reshape(-1, *values.shape[-2:])
        result = np.empty((len(frames), *self.shape), np.float32)
        known = None
        for frame, new in zip(frames, result, strict=True):
            sea = np.isfinite(frame)
            if known is None or not np.array_equal(sea, known):
                known, share = sea, self._apply(sea.astype(np.float64))
                share[share < self.least] = np.nan
            np.divide(self._apply(np.where(sea, frame, 0.0)), share, out=new)
        return result.reshape(*values.shape[:-2], *self.shape)

    def _apply(self, frame: np.ndarray) -> np.ndarray:
        if self.scatter is not None:
            frame = (self.scatter @ frame.ravel()).reshape(self.rows.shape[1], -1)
        return (self.cols @ (self.rows @ frame).T).T


def along_axis(old: np.ndarray, new: np.ndarray, period: float = 0) -> sparse.csr_array:
    """(new, old) weights between ascending axes: linear, or cell averages when coarsening.

    The old axis covers half a cell beyond its ends, or goes round if it has a `period`. It does
    not cover a stretch that was cut out of it.
    """
    size = len(old)
    if period:
        old = np.concatenate([old - period, old, old + period])
    edges = _edges(old)
    if np.median(np.abs(np.diff(new))) > 1.5 * np.median(np.diff(old)):
        half = np.median(np.abs(np.diff(new))) / 2
        first = np.searchsorted(edges, new - half, "right") - 1
        reach = np.arange((np.searchsorted(edges, new + half) - first).max())
        index = first[:, None] + reach
        inside = (index >= 0) & (index < len(old))
        index = index.clip(0, len(old) - 1)
        low = np.maximum(edges[index], new[:, None] - half)
        high = np.minimum(edges[index + 1], new[:, None] + half)
        weight = (high - low).clip(0) * inside
        weight /= np.maximum(weight.sum(1, keepdims=True), 1e-12)
    else:
        place = np.interp(new, old, np.arange(len(old)))
        place = np.where(np.abs(place - place.round()) < SAME_PLACE / 10, place.round(), place)
        left = np.minimum(place.astype(int), len(old) - 2)
        index = np.stack([left, left + 1], 1)
        weight = np.stack([left + 1 - place, place - left], 1)
    slack = SAME_PLACE * np.diff(old).min()
    weight[(new < edges[0] - slack) | (new > edges[-1] + slack)] = 0
    gaps = np.diff(old)
    around = np.pad(gaps, 1, "reflect")
    for hole in np.flatnonzero(gaps > 2.5 * np.maximum(around[:-2], around[2:])):
        weight[(new > old[hole] + slack) & (new < old[hole + 1] - slack)] = 0
    rows = np.arange(len(new)).repeat(index.shape[1])
    return sparse.csr_array((weight.ravel(), (rows, index.ravel() % size)), (len(new), size))


def _edges(axis: np.ndarray) -> np.ndarray:
    padded = np.pad(axis, 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2
