"""Cut regions into overlapping tiles, and blend the tiles' results back without seams."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from xdyad._threads import Result
from xdyad.diagnostics.tiles import TILE
from xdyad.models.base import Window
from xdyad.models.device import side_by_side
from xdyad.models.windows import conditioning
from xdyad.record.record import Field, Record

OVERLAP = 16
"""The fewest cells that neighbouring tiles of a forecast share."""


class Mosaic:
    """The tiles of a batch of regions on one grid.

    Args:
        record: The record that the regions come from.
        field: Their field.
        corners: (tile, 3), the region, row and column of each tile.
    """

    def __init__(self, record: Record, field: Field, corners: np.ndarray) -> None:
        self.grid, self.corners = record.grid, corners
        self.places = conditioning(record, field, self.corners, 0)
        self.height, self.width = (min(TILE, cells) for cells in self.grid.shape)

    def __len__(self) -> int:
        return len(self.corners)

    def map(
        self, window: Window, on_tiles: Callable[[Window, slice], Result]
    ) -> Iterator[tuple[slice, Result]]:
        """Run `on_tiles` on a few tiles at a time, cut from the window of the regions."""
        device = window.frames.device
        regions, latitude, cells = (
            torch.tensor(values, device=device)
            for values in (self.corners[:, 0], self.places.latitude, self.places.cell)
        )

        def run(these: slice) -> tuple[slice, Result]:
            of = regions[these]
            frames, normal = self._cut(window.frames, these), self._cut(window.normal, these)
            facts = window.record[of], window.kind[of], latitude[these], cells[these]
            return these, on_tiles(Window(frames, normal, *facts, window.year[of]), these)

        return side_by_side(run, len(self), device)

    def blend(self, window: Window, on_tiles: Callable[[Window, slice], Tensor]) -> Tensor:
        """Run `on_tiles` everywhere: (tile, ..., 64, 64) results become (region, ..., y, x).

        Each tile's weight falls smoothly to nearly nothing at its edges.
        """
        frames = window.frames
        ramp = (torch.arange(TILE, device=frames.device) + 0.5) / OVERLAP
        ramp = (ramp.minimum(ramp.flip(0)).clamp(max=1) * torch.pi / 2).sin().square()
        taper = torch.outer(ramp[: self.height], ramp[: self.width])
        weight = frames.new_zeros(len(frames), *self.grid.shape)
        for corner in self.corners.tolist():
            weight[self._cells(corner)] += taper

        total = None
        for these, padded in self.map(window, on_tiles):
            results = padded[..., : self.height, : self.width]
            if total is None:
                total = frames.new_zeros(len(frames), *results.shape[1:-2], *self.grid.shape)
            for corner, result in zip(self.corners[these].tolist(), results, strict=True):
                cells = self._cells(corner)
                total[cells] += result * (taper / weight[cells])
        assert total is not None
        return total

    def _cells(self, corner: list[int]) -> tuple:
        region, row, col = corner
        columns: slice | Tensor = slice(col, col + self.width)
        if col + self.width > self.grid.shape[1]:
            columns = torch.arange(col, col + self.width) % self.grid.shape[1]
        return slice(region, region + 1), ..., slice(row, row + self.height), columns

    def _cut(self, regions: Tensor, these: slice) -> Tensor:
        tiles = torch.cat([regions[self._cells(corner)] for corner in self.corners[these].tolist()])
        padding = (0, TILE - self.width, 0, TILE - self.height)
        return torch.nn.functional.pad(tiles, padding, value=torch.nan) if any(padding) else tiles
