"""The lean forecaster's U-Net, adapted by z in every block."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from xdyad.nn.layers import AdaIN, AdaPad
from xdyad.nn.winograd import Conv3x3

TILE = 64


class Block(nn.Module):
    """A residual block whose product of two halves can express advection, a bilinear term."""

    def __init__(self, width: int, latent: int, padded_size: int | None = None) -> None:
        super().__init__()
        self.pad = AdaPad(latent, padded_size) if padded_size else None
        self.expand = Conv3x3(width, 2 * width, padding=0 if self.pad else 1)
        self.adapt = AdaIN(latent, 2 * width, normalize=False)
        self.reduce = nn.Conv2d(width, width, 1, bias=False)
        nn.init.zeros_(self.reduce.weight)

    def forward(self, hidden: Tensor, z: Tensor) -> Tensor:
        # Without this cap on each cell's size, products of products would overflow.
        capped = hidden * (1 + hidden.square().mean(1, keepdim=True)).rsqrt().to(hidden.dtype)
        padded = self.pad(capped, z) if self.pad else capped
        gate, value = self.adapt(self.expand(padded), z).chunk(2, 1)
        return hidden + self.reduce(F.silu(gate) * value)


class UNet(nn.Module):
    """(batch, widths[0], 64, 64) to the same shape, through levels that each halve the grid."""

    def __init__(self, widths: Sequence[int], depths: Sequence[int], latent: int) -> None:
        super().__init__()
        self.descent = nn.ModuleList(
            nn.ModuleList(
                Block(width, latent, TILE >> level if level and not index else None)
                for index in range(depth)
            )
            for level, (width, depth) in enumerate(zip(widths, depths, strict=True))
        )
        self.ascent = nn.ModuleList(
            nn.ModuleList(Block(width, latent) for _ in range(depth))
            for width, depth in zip(widths[:-1], depths, strict=False)
        )
        self.coarsen = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.refine = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.whole_tile = nn.Linear(widths[-1], widths[-1])

    def forward(self, hidden: Tensor, z: Tensor) -> Tensor:
        return self._level(hidden, z, 0)

    def _level(self, hidden: Tensor, z: Tensor, level: int) -> Tensor:
        lowest = level == len(self.coarsen)
        if lowest:
            hidden = hidden + self.whole_tile(hidden.mean((2, 3)))[..., None, None]
        for block in self.descent[level].children():
            hidden = block(hidden, z)
        if lowest:
            return hidden
        coarse = self.refine[level](self._level(self.coarsen[level](hidden), z, level + 1))
        # Interpolation, since transposed convolutions leave a checkerboard in the spectrum.
        hidden = hidden + F.interpolate(coarse, scale_factor=2, mode="bilinear").to(hidden.dtype)
        for block in self.ascent[level].children():
            hidden = block(hidden, z)
        return hidden
