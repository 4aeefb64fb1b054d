"""The facts that a network is told about a window, beside its frames."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.diagnostics.tiles import TILE, centre_rows
from xdyad.models.base import CONDITIONING_KINDS, Window
from xdyad.record.record import Field, Record


class Conditioning(NamedTuple):
    """The fields of a `Window` that hold one value or pair for each window, in its order."""

    record: np.ndarray
    kind: np.ndarray
    latitude: np.ndarray
    cell: np.ndarray
    year: np.ndarray

    def window(
        self, frames: torch.Tensor, normal: torch.Tensor | None = None, leads: int = 0
    ) -> Window:
        """Join the facts to `frames` (batch, time, component, y, x), on the frames' device.

        Without `normal`, it is NaN for `leads` steps, and takes no memory.
        """
        if normal is None:
            normal = frames.new_full((), torch.nan).expand(
                len(frames), 1 + leads, *frames.shape[2:]
            )
        return Window(frames, normal, *(torch.tensor(fact, device=frames.device) for fact in self))


def conditioning(
    record: Record,
    field: Field,
    corners: np.ndarray,
    starts: Any,
    climatology: RunningClimatology | None = None,
    size: int = TILE,
) -> Conditioning:
    """The facts of windows at `corners` (window, 3) whose last frames are at `starts`.

    `starts` is one position, or one for each window. On a plain grid latitude and cell size are
    NaN, and with numbered steps so is the time of year.
    """
    distinct, back = np.unique(np.broadcast_to(starts, len(corners)), return_inverse=True)
    days = np.array([climatology.days(start) if climatology else 0 for start in distinct.tolist()])
    rows = centre_rows(record.grid, corners, size)
    cell = np.stack([np.full(len(rows), record.grid.dy_km), record.grid.dx_km[rows]], 1)
    return Conditioning(
        record=days.astype(np.float32)[back],
        kind=np.full(len(corners), CONDITIONING_KINDS.index(field.traits.conditioned_as), np.int64),
        latitude=record.grid.latitude[rows].astype(np.float32),
        cell=(cell if record.grid.geographic else cell * np.nan).astype(np.float32),
        year=(record.years(distinct) % 1).astype(np.float32)[back],
    )
