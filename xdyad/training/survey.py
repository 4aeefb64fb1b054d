"""What training must know of a field before its first batch, from one pass over its dates."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xdyad.diagnostics.labels import LABELS, label_sums, mean_label
from xdyad.diagnostics.tiles import Band, map_bands, tile_totals
from xdyad.record.record import Field, Record

LABEL_NAMES = ("log_vorticity", "mean_temperature")


class Moments(NamedTuple):
    """A mean and a standard deviation, fit to standardise with: 0 and 1 where data give none."""

    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def from_sums(cls, count: np.ndarray, total: np.ndarray, squares: np.ndarray) -> Moments:
        mean, power = total / np.maximum(count, 1), squares / np.maximum(count, 1)
        variance = power - mean**2
        varies = variance > 1e-12 * power  # below that, it is rounding
        return cls(mean.astype("f4"), np.sqrt(np.where(varies, variance, 1)).astype("f4"))

    @classmethod
    def of(cls, rows: np.ndarray) -> Moments:
        """Of each column of `rows`, which may hold NaN."""
        rows = rows.astype(np.float64)
        return cls.from_sums(np.isfinite(rows).sum(0), np.nansum(rows, 0), np.nansum(rows**2, 0))


class Survey(NamedTuple):
    """The result of `survey`."""

    present: np.ndarray
    """(tile, frame): whether the tile shows any sea in each frame that was read."""
    moments: Moments
    """Of each component, over the span."""
    labels: np.ndarray
    """(tile, 2) in the order of `LABEL_NAMES`, over the span; NaN where they do not apply."""


def survey(
    record: Record, field: Field, corners: np.ndarray, size: int, start: int, span: tuple[int, int]
) -> Survey:
    """Read positions from `start` to the end of `span`. Only `span` enters any statistic."""
    positions = record.positions[slice(*np.searchsorted(record.positions, (start, span[1])))]
    present = np.zeros((len(corners), len(positions)), bool)
    sums, labels = np.zeros((3, len(field.names))), np.zeros((len(corners), 2))

    def of_band(band: Band, frames: np.ndarray) -> tuple[np.ndarray, ...]:
        known, here = np.isfinite(frames), corners[band.tiles]
        water = tile_totals(known[:, :, 0].swapaxes(0, 1), here - (0, band.top, 0), size)
        own, label = slice(max(span[0] - band.first, 0), None), np.zeros((len(here), 2))
        if field.kind in LABELS and frames[:, own].size:
            label = label_sums(frames[:, own], field, record.grid, here, size, band.top)
        once = slice(None), own, slice(None), slice(band.shared, None)
        return water > 0, label, _power_sums(frames[once], known[once])

    bands = map_bands(of_band, record, field, corners, size, (start, span[1]))
    for band, (wet, label, powers) in bands:
        held = slice(*np.searchsorted(positions, (band.first, band.first + len(wet))))
        present[band.tiles, held] = wet[positions[held] - band.first].T
        labels[band.tiles] += label
        sums += powers

    columns = np.full((len(corners), len(LABEL_NAMES)), np.nan, np.float32)
    means = mean_label(labels)
    if field.kind == "currents":
        np.log(means, out=columns[:, 0], where=means > 0)
    elif field.kind == "temperature":
        columns[:, 1] = means
    return Survey(present, Moments.from_sums(*sums), columns)


def _power_sums(frames: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(3, component): the count, the sum and the sum of squares of the known values."""
    sums = np.zeros((3, frames.shape[2]))
    step = max(2**16 // max(frames[0, :1, 0].size, 1), 1)  # few enough frames to stay in the cache
    for task, component in np.ndindex(len(frames), frames.shape[2]):
        for first in range(0, frames.shape[1], step):
            some = task, slice(first, first + step), component
            if count := len(values := frames[some][known[some]]):
                # About one of the values, float32 loses no small spread on a large mean.
                origin = float(values[0])
                values -= origin
                total, squares = float(values.sum()), float(np.square(values, out=values).sum())
                shift = count * origin
                sums[:, component] += count, total + shift, squares + origin * (2 * total + shift)
    return sums
