"""The coarse grid on which the weather drives a sea."""

from __future__ import annotations

import numpy as np

from xdyad.cf.grid import spacing, wrap_longitude
from xdyad.record.interpolation import along_axis
from xdyad.record.mesh import regular_mesh
from xdyad.record.record import Record

_BLOCK_DEGREES, _LARGEST_BLOCK_DEGREES, _USUAL_BLOCKS = 0.5, 1.25, 1024


class Blocks:
    """Squares of about half a degree over a record: the scale at which weather drives a sea."""

    def __init__(self, record: Record) -> None:
        grid, axes = record.grid, [record.data[dim].values for dim in record.grid.dims]
        sides = np.array([spacing(axis) * len(axis) for axis in axes])
        degrees = np.sqrt(sides.prod() / _USUAL_BLOCKS).clip(_BLOCK_DEGREES, _LARGEST_BLOCK_DEGREES)
        self.shape = tuple(np.rint(sides / degrees).astype(int).clip(2, grid.shape).tolist())
        self.periodic = grid.periodic
        self.latitude, self.longitude = (
            axis[0] - spacing(axis) / 2 + (np.arange(count) + 0.5) * side / count
            for axis, side, count in zip(axes, sides, self.shape, strict=True)
        )
        self.degrees = spacing(self.latitude)
        self.mesh = regular_mesh(self.latitude, self.longitude)
        pairs = list(
            zip(axes, (self.latitude, self.longitude), (0, 360 * grid.periodic), strict=True)
        )
        self._down = [along_axis(*pair).toarray().astype(np.float32) for pair in pairs]
        self._up = [along_axis(b, a, period).toarray().astype(np.float32) for a, b, period in pairs]

    def sums(self, cells: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """From (..., y, x) on some `rows` to what they add to each block's mean."""
        across = cells.reshape(-1, cells.shape[-1]) @ self._down[1].T
        return self._down[0][:, rows] @ across.reshape(*cells.shape[:-1], -1)

    def on_cells(self, blocks: np.ndarray) -> np.ndarray:
        """From (..., block row, block column) to (..., y, x), linearly."""
        down = self._up[0] @ blocks.astype(np.float32, copy=False)
        return (down.reshape(-1, down.shape[-1]) @ self._up[1].T).reshape(*down.shape[:-1], -1)

    def gaussian(self, degrees: float, every: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Weights (new, old) along each axis that peak at 1, about the middle of `every` blocks."""
        squeeze = max(np.cos(np.radians(self.latitude)).mean(), 0.3)
        weights = []
        for axis, scale, wraps in (
            (self.latitude, 1, False),
            (self.longitude, squeeze, self.periodic),
        ):
            centres = [part.mean() for part in np.array_split(axis, -(-len(axis) // every))]
            apart = np.subtract.outer(centres, axis)
            apart = scale * (wrap_longitude(apart) if wraps else apart) / degrees
            # Cut off, since the far tail would be denormal numbers, which are slow.
            weights.append(np.where(abs(apart) < 5, np.exp(-(apart**2) / 2), 0).astype(np.float32))
        return weights[0], weights[1]

    @property
    def square_degrees(self) -> np.ndarray:
        """(block row, 1): each block's area, in squares of a degree of latitude."""
        width = spacing(self.longitude) * np.cos(np.radians(self.latitude))
        return (spacing(self.latitude) * width)[:, None].astype(np.float32)
