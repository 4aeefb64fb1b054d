"""Turn a window of states into tokens, without knowing which system it came from."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_TINY = 1e-6


class Scaled(NamedTuple):
    """Tokens, and the frame in which heads give states: `origin + unit * output`."""

    tokens: Tensor
    """(batch, time, channel)"""
    origin: Tensor
    """(batch, 1, component)"""
    unit: Tensor
    """(batch, 1, component)"""


class PooledScaling(nn.Module):
    """One mean and deviation for each component, from `sample` (batch, time, component)."""

    mean: Tensor
    std: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", sample.mean((0, 1), keepdim=True))
        self.register_buffer("std", _nonzero(sample.std((0, 1), keepdim=True)))

    def forward(self, past: Tensor) -> Scaled:
        return Scaled((past - self.mean) / self.std, self.mean, self.std)


class WindowScaling(nn.Module):
    """The state on a signed logarithmic scale, and its differences in units of the window's step.

    Attractors differ in size by many powers of ten, and over a few points they differ mostly in
    curvature, which is a small part of the state. Both become numbers of order one here.
    """

    size: Tensor

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        self.register_buffer("size", _nonzero(sample[:, -1].abs().median(0).values))
        self.standard = PooledScaling(self._describe(sample / self.size)[0])

    def forward(self, past: Tensor) -> Scaled:
        tokens, step = self._describe(past / self.size)
        return Scaled(self.standard(tokens).tokens, past[:, -1:], step * self.size)

    @staticmethod
    def _describe(state: Tensor) -> tuple[Tensor, Tensor]:
        first = state.diff(dim=1)
        second = first.diff(dim=1)
        third = second.diff(dim=1)
        step = first.square().mean(1, keepdim=True).sqrt() + _TINY
        channels = [
            state.asinh(),
            (100 * state).asinh(),
            (30 * first).asinh(),
            first / step,
            (5 * second / step).asinh(),
            (25 * third / step).asinh(),
            step.log().expand_as(state),
        ]
        length = state.shape[1]
        return torch.cat([F.pad(c, (0, 0, length - c.shape[1], 0)) for c in channels], 2), step


def _nonzero(scale: Tensor) -> Tensor:
    return scale.where(scale > 0, 1.0)
