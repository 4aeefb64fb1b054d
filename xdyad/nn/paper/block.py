"""The forecaster's residual block, and every way for z to enter it."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xdyad.nn.layers import AdaIN, AdaPad
from xdyad.nn.unet import TILE

Injection = Literal["adain", "concat-input", "kernel", "concat-hidden", "sum", "bias"]
Style = Injection | Literal["batch-norm", "plain"]
"""The last two are for baselines, and ignore z."""


def beside(hidden: Tensor, z: Tensor) -> Tensor:
    """`hidden` with z as further, constant channels."""
    return torch.cat([hidden, z[..., None, None].expand(-1, -1, *hidden.shape[2:]).to(hidden)], 1)


class Sum(nn.Module):
    """Adds a linear function of z to each channel."""

    def __init__(self, latent: int, channels: int) -> None:
        super().__init__()
        self.shift = nn.Linear(latent, channels)

    def forward(self, hidden: Tensor, z: Tensor) -> Tensor:
        return hidden + self.shift(z)[..., None, None]


class Kernel(nn.Module):
    """Convolves each channel with a 3 x 3 kernel made from z; it starts as the identity."""

    def __init__(self, latent: int, channels: int) -> None:
        super().__init__()
        self.kernels = nn.Linear(latent, 9 * channels)
        nn.init.zeros_(self.kernels.weight)
        nn.init.zeros_(self.kernels.bias)

    def forward(self, hidden: Tensor, z: Tensor) -> Tensor:
        kernels = self.kernels(z).view(-1, 1, 3, 3)
        change = F.conv2d(hidden.flatten(0, 1)[None], kernels, padding=1, groups=len(kernels))
        return hidden + change.reshape_as(hidden)


_AFTER_BLOCK = {"adain": AdaIN, "kernel": Kernel, "sum": Sum}


class Block(nn.Module):
    """Two convolutions and a skip, as in the paper's appendix A.1. One AdaPad serves both."""

    def __init__(
        self, inputs: int, width: int, latent: int, style: Style, adapad: bool, stride: int = 1
    ) -> None:
        super().__init__()
        self.concatenates = style == "concat-hidden"
        self.pad = AdaPad(latent, TILE) if adapad else None
        padding, own_bias = int(not adapad), style not in ("bias", "batch-norm")
        first = inputs + latent * self.concatenates
        self.convolutions = nn.ModuleList(
            nn.Conv2d(channels, width, 3, step, padding, bias=own_bias)
            for channels, step in ((first, stride), (width, 1))
        )
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(width) if style == "batch-norm" else nn.Identity() for _ in range(2)
        )
        self.biases = (
            nn.ModuleList(Sum(latent, width) for _ in range(2)) if style == "bias" else None
        )
        self.skip: nn.Module = nn.Identity()
        if inputs != width or stride > 1:
            self.skip = nn.Sequential(nn.Conv2d(inputs, width, 3, stride, 1), nn.ReLU())
        self.adapt = _AFTER_BLOCK[style](latent, width) if style in _AFTER_BLOCK else None

    def forward(self, hidden: Tensor, z: Tensor) -> Tensor:
        """(batch, inputs, y, x) and (batch, latent) to (batch, width, y / stride, x / stride)."""
        branch = beside(hidden, z) if self.concatenates else hidden
        for index, convolve in enumerate(self.convolutions):
            branch = self.norms[index](convolve(self.pad(branch, z) if self.pad else branch))
            branch = F.relu(self.biases[index](branch, z) if self.biases else branch)
        hidden = branch + self.skip(hidden)
        return self.adapt(hidden, z) if self.adapt else hidden
