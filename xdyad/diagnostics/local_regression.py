"""How each cell's anomalies decay and travel, learned from years of record.

The anomaly at each of a few leads is regressed on `PREDICTORS`, cell by cell. Means over longer
and longer pasts give it fast and slow time scales, means over larger and larger boxes let small
features fade before large ones, and the gradient carries features along.
"""

import math
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter, zoom

from xdyad.diagnostics.regression import TERMS, Fit, steps_in_years
from xdyad.record.lazy import on_workers
from xdyad.record.record import Field, Record

PREDICTORS = (
    "last frame",
    "mean of 2 frames",
    "mean of 5 frames",
    "mean of 20 frames",
    "mean of 60 frames",
    "mean of 5 x 5 cells",
    "mean of 17 x 17 cells",
    "mean of 17 x 17 cells and 60 frames",
    "gradient along y",
    "gradient along x",
)
FITTED_LEADS = (1, 2, 4, 7, 12, 20, 30)
LOOKBACK = 60
MOST_VALUES = 2**14
"""In a frame. Fitting reads the record a second time, whole frames at once."""

_FEWEST_FRAMES, _MOST_YEARS = 730, 20
_SPACING = 5  # steps between the starts that are learned from
_BLOCK = 4  # cells along each side of a block that shares its sums
_POOLED_STARTS = 200  # the whole region's regression counts as much as this many of a block's
_VALUES_AT_ONCE = 2**22


def can_fit(record: Record, field: Field, frames: int) -> bool:
    """Whether a seasonal history of `frames` is long enough, and the grid small enough."""
    values = record.tasks * len(field.names) * math.prod(record.grid.shape)
    return frames >= _FEWEST_FRAMES and values <= MOST_VALUES


def predictors(anomaly: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """(predictor, task, end, component, y, x), finite, from (task, time, component, y, x).

    `ends` are the indices in time of the last frames; up to `LOOKBACK` frames count for each.
    """
    known = np.isfinite(anomaly)
    anomaly, sea = np.where(known, anomaly, 0), known[:, ends]
    age = ends[:, None] - np.arange(anomaly.shape[1])
    spans = np.stack([(age >= 0) & (age < frames) for frames in (2, 5, 20, LOOKBACK)])
    totals, counts = (
        spans[:, None].astype(np.float32) @ each.reshape(*each.shape[:2], -1)
        for each in (anomaly, known.astype(np.float32))
    )
    last, means = anomaly[:, ends], (totals / np.maximum(counts, 1)).reshape(-1, *sea.shape)

    def box(values: np.ndarray, size: int) -> np.ndarray:
        return uniform_filter(values, size, np.float32, "constant", axes=(-2, -1))

    near, far = (np.maximum(box(sea.astype(np.float32), size), 1e-3) for size in (5, 17))
    fine = box(last, 5) / near
    broad = [box(values, 17) / far for values in (last, means[-1] * sea)]
    edged = np.pad(fine, [(0, 0)] * 3 + [(1, 1)] * 2, "edge")
    slopes = (
        edged[..., 2:, 1:-1] - edged[..., :-2, 1:-1],
        edged[..., 1:-1, 2:] - edged[..., 1:-1, :-2],
    )
    return np.stack([last, *means, fine, *broad, *slopes]) * sea


def fit_regression(
    record: Record, field: Field, fit: Fit, origin: int, stop: int, damping: np.ndarray
) -> np.ndarray:
    """(task, fitted lead, predictor, component, y, x) weights, from the frames before `stop`.

    `fit` is the climatology of the frames from `origin` on, and `damping` (task, lead) its own.
    """
    first = int(max(origin, stop - steps_in_years(record, _MOST_YEARS)))
    starts = np.arange(first + LOOKBACK - 1, stop - FITTED_LEADS[-1], _SPACING)
    at_once = int(np.clip(_VALUES_AT_ONCE // fit.coefficients[:, 0].size // _SPACING, 32, 64))
    runs = np.array_split(starts, -(-len(starts) // at_once))
    jobs = [partial(_products, record, field, fit._replace(deviations=None), run) for run in runs]
    sums = sum(on_workers(record.data.variables[field.names[0]], jobs), np.zeros(()))

    count = len(PREDICTORS)
    sums = gaussian_filter(sums, 0.5, mode="constant", axes=(2, 3))
    # Each block counts alike in the region's regression, and borrows from it in its own measure.
    power = sums[..., :1, :1] + 1e-60
    pooled = (sums / power).sum((2, 3), keepdims=True)
    pooled /= pooled[..., :1, :1] + 1e-60
    sums = sums / power + pooled * _POOLED_STARTS / len(starts)
    gram, cross = sums[..., :count], sums[..., count:]
    # Where the record says nothing, as in a cell that never changes, the anomaly persists.
    persistence = np.eye(count)[:, :1]
    weights = np.linalg.solve(gram + 1e-4 * np.eye(count), cross + 1e-4 * persistence)
    # The normal's own error does not decay; see `damping_about_cycle`.
    error = (TERMS * damping.sum(1) / (stop - origin)).reshape(-1, 1, 1, 1, 1, 1)
    weights = ((weights + error * persistence) / (1 + error)).transpose(0, 5, 4, 1, 2, 3)

    height, width = record.grid.shape
    rows, cols = (
        zoom(np.eye(blocks, dtype="f4"), (_BLOCK, 1), order=1, mode="nearest", grid_mode=True)
        for blocks in weights.shape[-2:]
    )
    return rows[:height] @ weights.astype(np.float32) @ cols[:width].T


def _products(record: Record, field: Field, fit: Fit, starts: np.ndarray) -> np.ndarray:
    """(task, component, block row, block column, predictor, predictor + lead) sums."""
    first, stop = int(starts[0]) + 1 - LOOKBACK, int(starts[-1]) + FITTED_LEADS[-1] + 1
    anomaly = record.read(field, first, stop)
    anomaly -= fit.normal(record.years(np.arange(first, stop)))
    ends = starts - first
    later = np.stack([anomaly[:, ends + lead] for lead in FITTED_LEADS])
    table = np.concatenate([predictors(anomaly, ends), later])
    np.copyto(table, 0, where=np.isnan(later).any(0))
    table = np.pad(table, [(0, 0)] * 4 + [(0, -size % _BLOCK) for size in record.grid.shape])
    rows, cols = (size // _BLOCK for size in table.shape[-2:])
    table = table.reshape(*table.shape[:4], rows, _BLOCK, cols, _BLOCK)
    table = table.transpose(1, 3, 4, 6, 0, 2, 5, 7)
    table = table.reshape(*table.shape[:5], -1)
    return table[..., : len(PREDICTORS), :] @ table.mT
