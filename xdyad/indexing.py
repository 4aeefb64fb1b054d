"""Select along the axes of arrays."""

import numpy as np

SAME_PLACE = 0.01
"""Coordinates closer than this share of a cell are equal, as float32 and float64 copies are."""


def as_slice(index: np.ndarray) -> slice | np.ndarray:
    """Evenly spaced indices as a slice, which takes a view and keeps a Dask graph small."""
    step = int(index[1] - index[0]) if len(index) > 1 else 1
    if step == 0 or (np.diff(index) != step).any():
        return index
    stop = int(index[-1]) + np.sign(step).item()
    return slice(int(index[0]), stop if stop >= 0 else None, step)
