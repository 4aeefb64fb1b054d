"""The paper's two forecasters. Without z they are also its ResNet and U-Net baselines."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xdyad.nn.paper.block import Block, Style, beside


class Forecaster(nn.Module):
    """Maps frames, stacked as channels, to the next frame."""

    def __init__(self, components: int, width: int, style: Style) -> None:
        super().__init__()
        self.concatenates = style == "concat-input"
        self.output = nn.Conv2d(width, components, 3, padding=1)

    def body(self, stacked: Tensor, z: Tensor) -> Tensor:
        raise NotImplementedError

    def hidden(self, frames: Tensor, z: Tensor) -> Tensor:
        """What the last layer sees, (batch, width, y, x)."""
        stacked = frames.flatten(1, 2)
        return self.body(beside(stacked, z) if self.concatenates else stacked, z)

    def forward(self, frames: Tensor, z: Tensor) -> Tensor:
        """(batch, history, component, y, x) and (batch, latent) to (batch, 1, component, y, x)."""
        return self.output(self.hidden(frames, z))[:, None]


class ResNet(Forecaster):
    """One block for each of `widths`, all at full resolution."""

    def __init__(
        self,
        components: int,
        history: int,
        widths: Sequence[int],
        style: Style,
        latent: int = 0,
        adapad: bool = False,
    ) -> None:
        super().__init__(components, widths[-1], style)
        inputs = history * components + latent * self.concatenates
        self.blocks = nn.ModuleList(
            Block(before, width, latent, style, adapad)
            for before, width in pairwise([inputs, *widths])
        )

    def body(self, stacked: Tensor, z: Tensor) -> Tensor:
        for block in self.blocks:
            stacked = block(stacked, z)
        return stacked


class UNet(Forecaster):
    """One stride-2 level for each of `widths`. z enters on the way down, and there is no AdaPad."""

    def __init__(
        self, components: int, history: int, widths: Sequence[int], style: Style, latent: int = 0
    ) -> None:
        rising = [*reversed(widths), widths[0] // 2]
        super().__init__(components, rising[-1], style)
        falling = [history * components + latent * self.concatenates, *widths]
        self.descent = nn.ModuleList(
            Block(before, width, latent, style, adapad=False, stride=2)
            for before, width in pairwise(falling)
        )
        self.ascent = nn.ModuleList(nn.ConvTranspose2d(a, b, 4, 2, 1) for a, b in pairwise(rising))
        self.joins = nn.ModuleList(
            nn.Conv2d(width + skipped, width, 3, padding=1)
            for width, skipped in zip(rising[1:], falling[-2::-1], strict=True)
        )

    def body(self, stacked: Tensor, z: Tensor) -> Tensor:
        levels = [stacked]
        for block in self.descent:
            levels.append(block(levels[-1], z))
        hidden = levels.pop()
        for rise, join in zip(self.ascent, self.joins, strict=True):
            risen = F.leaky_relu(rise(hidden), 0.1)
            hidden = F.leaky_relu(join(torch.cat([risen, levels.pop().to(risen)], 1)), 0.1)
        return hidden
