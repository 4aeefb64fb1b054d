"""Bridge clouds and missing days in a window, from earlier frames only."""

from typing import NamedTuple

import numpy as np

from xdyad.errors import InputError

LONGEST_BRIDGE = 5
"""Steps for which a cell's last value stands in for a missing one."""


class Bridged(NamedTuple):
    """A window with its gaps filled, and how much was filled."""

    frames: np.ndarray
    """(task, time, component, y, x); NaN on land and wherever no recent value exists."""
    bridged_cells: int
    """Cells whose value in the last frame comes from an earlier one."""
    masked_cells: int
    """Cells seen in the window that have been missing too long to be forecast."""
    bridged_frames: int
    """Frames that were missing whole and were filled."""


def bridge(frames: np.ndarray, limit: int = LONGEST_BRIDGE, name: str = "the field") -> Bridged:
    """Carry each cell's last value over gaps of at most `limit` steps.

    A window without gaps comes back as it is, not copied. Frames before the first that holds data
    stay NaN and are not counted.

    Args:
        frames: (task, time, component, y, x), oldest first.
        limit: The longest gap to bridge, in steps.
        name: What to call the field in a refusal.

    Raises:
        InputError: There is no sea, or most of it is missing from the last frame even so.
    """
    present = np.isfinite(frames[:, :, 0])
    for component in range(1, frames.shape[2]):
        present &= np.isfinite(frames[:, :, component])
    sea = present.any(1)
    if not sea.any():
        raise InputError(
            f"There is no sea: {name} has no value in the last {frames.shape[1]} steps. Check the "
            f"region, the depth and init=."
        )
    held = present.any((0, 2, 3))
    first = int(held.argmax())
    cells = np.nonzero(sea & ~present[:, first:].all(1))
    if not cells[0].size:
        return Bridged(frames, 0, 0, 0)

    # Only the cells that have gaps are worked on: (cell, time, component).
    task, row, col = cells
    series, seen = frames[task, :, :, row, col], present[task, :, row, col]
    age = np.full(len(task), limit + 1)
    bridged_frames = 0
    for step in range(first, frames.shape[1]):
        age = np.where(seen[:, step], 0, age + 1)
        carried = (age > 0) & (age <= limit)
        series[carried, step] = series[carried, step - 1]
        series[age > limit, step] = np.nan
        bridged_frames += bool(not held[step] and carried.any())
    masked = int((age > limit).sum())
    if masked > sea.sum() / 2:
        raise InputError(
            f"Most of the sea is missing: {masked} of {sea.sum()} cells of {name} have had no "
            f"value for more than {limit} steps. Choose an earlier init=, or a gap-free product."
        )
    filled = frames.copy()
    filled[task, :, :, row, col] = series
    return Bridged(filled, int(carried.sum()), masked, bridged_frames)
