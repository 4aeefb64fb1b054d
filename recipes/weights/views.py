"""Random views of a bank of series: moved, turned, mirrored and magnified."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from xdyad.models.dyad_v1 import BLOCK, HISTORY, LOOKBACK, TILE
from xdyad.simulate.draws import Draws

PAST = HISTORY + LOOKBACK
DAYS = PAST + BLOCK


class View(NamedTuple):
    """Where each tile's cells lie in its source."""

    turn: Tensor
    """(batch, 2, 2) orthogonal; it takes the tile's (x, y) to the source's."""
    zoom: Tensor
    """(batch, 2) tile cells to a source cell, along the tile's x and y."""
    centre: Tensor
    """(batch, 2) x and y in source cells."""

    @property
    def mirrored(self) -> Tensor:
        """A mirrored sea turns the other way, as in the other hemisphere."""
        return self.turn[:, 0, 0] * self.turn[:, 1, 1] < self.turn[:, 0, 1] * self.turn[:, 1, 0]

    def positions(self, shape: torch.Size) -> Tensor:
        """(batch, y, x, 2), from -1 to 1 across a source of this (y, x) shape."""
        cell = torch.arange(TILE, device=self.turn.device) - TILE // 2
        offsets = torch.stack(torch.meshgrid(cell, cell, indexing="xy"), -1)
        scaled = offsets / self.zoom[:, None, None]
        at = (scaled[..., None, :] * self.turn[:, None, None]).sum(-1) + self.centre[:, None, None]
        return torch.stack([(2 * at[..., i] + 1) / shape[-1 - i] - 1 for i in (0, 1)], -1)

    def of(self, fields: Tensor, vector: bool = False) -> Tensor:
        """(batch, day, component, y, x) with no NaN, to tiles; the source reflects at its edges."""
        tiles = F.grid_sample(
            fields.flatten(1, 2).float(),
            self.positions(fields.shape),
            "bicubic",
            "reflection",
            False,
        ).unflatten(1, fields.shape[1:3])
        if vector:
            turn = self.turn[:, None, :, :, None, None]
            return torch.addcmul(tiles[:, :, :1] * turn[:, :, 0], tiles[:, :, 1:], turn[:, :, 1])
        return tiles

    def sea(self, mask: Tensor, reflect: bool = False) -> Tensor:
        """(batch, y, x) to (batch, 1, 1, y, x); beyond the source is land unless `reflect`."""
        padding = "reflection" if reflect else "zeros"
        seen = F.grid_sample(
            mask[:, None].float(), self.positions(mask.shape), "bilinear", padding, False
        )
        return seen[:, None] > 0.5


def turns(draws: Draws, upright: float, square: float) -> Tensor:
    """(batch, 2, 2). Half are mirrored north to south; `upright` of them are not turned at all,
    `square` of the rest by right angles, and the others by any angle."""
    angle = draws.uniform(0, 4)
    angle = angle.floor().where(draws.chance(square), angle) * ~draws.chance(upright) * math.pi / 2
    cos, sin, flip = angle.cos(), angle.sin(), draws.sign()
    return torch.stack([cos, -sin * flip, sin, cos * flip], 1).view(-1, 2, 2)


def days_up_to(last: Tensor) -> Tensor:
    """(batch, DAYS) indices of the frames of windows whose last input is `last`."""
    return last[:, None] + torch.arange(1 - PAST, BLOCK + 1, device=last.device)
