"""Bridge clouds and missing days in a window, from earlier frames only."""

from typing import NamedTuple

import numpy as np

from xdyad.errors import InputError

LONGEST_BRIDGE = 5
"""Steps for which a cell's last value stands in for a missing one."""


class MissingSeaError(InputError):
    """A window holds too little to forecast from."""


class NoSeaError(MissingSeaError):
    """A window holds no value at all, as on land or below the sea floor."""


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


def bridge(
    frames: np.ndarray,
    limit: int = LONGEST_BRIDGE,
    name: str = "the field",
    when: str = "the start",
) -> Bridged:
    """Carry each cell's last value over gaps of at most `limit` steps.

    A window without gaps comes back as it is, not copied. Frames before the first that holds data
    stay NaN and are not counted.

    Args:
        frames: (task, time, component, y, x), oldest first.
        limit: The longest gap to bridge, in steps.
        name: What to call the field in a refusal.
        when: What to call the last frame's date there.

    Raises:
        MissingSeaError: There is no sea, or most of it is missing from the last frame even so.
    """
    present = np.isfinite(frames[:, :, 0])
    for component in range(1, frames.shape[2]):
        present &= np.isfinite(frames[:, :, component])
    sea = present.any(1)
    if not sea.any():
        raise NoSeaError(
            f"There is no sea: {name} has no value that a sea can have in the {frames.shape[1]} "
            f"steps up to {when}. Check the region, the depth, the units and init=."
        )
    held = present.any((0, 2, 3))
    first = int(held.argmax())
    if np.array_equal(present[:, first:].all(1), sea):
        return Bridged(frames, 0, 0, 0)

    gaps = sea[:, None] & ~present
    gaps[:, :first] = False
    filled = frames.copy()
    carried = np.zeros_like(gaps)
    for step in np.flatnonzero(gaps.any((0, 2, 3))):
        carried[:, step] = gaps[:, step] & present[:, max(step - limit, 0) : step].any(1)
        np.copyto(filled[:, step], np.nan, where=gaps[:, step, None])
        np.copyto(filled[:, step], filled[:, step - 1], where=carried[:, step, None])
    bridged = int(carried[:, -1].sum())
    masked = int(gaps[:, -1].sum()) - bridged
    if masked > sea.sum() / 2:
        raise MissingSeaError(
            f"Most of the sea is missing: {masked} of {sea.sum()} cells of {name} have had no "
            f"value for more than {limit} steps up to {when}, or none that a sea can have (zeros, "
            f"or other units than before). Choose an earlier init=, or mend the data."
        )
    return Bridged(filled, bridged, masked, int((carried.any((0, 2, 3)) & ~held).sum()))
