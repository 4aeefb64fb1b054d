"""Modular meta-learning (Alet et al., 2018), in the paper's two forms."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from xdyad.nn.baselines.taskwise import call_with, flat_weights
from xdyad.nn.interface import Code, Window
from xdyad.nn.paper.forecasters import ResNet
from xdyad.nn.paper.standardised import Standardised


class ModularAttention(Standardised):
    """Mod-attn: an encoder's attention, which is z, mixes the forecasts of several modules.

    Args:
        components: 2 for a current pair, 1 for a scalar.
        labels: Unused.
        widths: Channels of each block of a module, which is a ResNet.
        modules: How many modules there are.
    """

    stages = ("joint",)

    def __init__(
        self,
        components: int,
        labels: int,
        widths: Sequence[int] = (96, 192, 288),
        modules: int = 4,
    ) -> None:
        super().__init__(components)
        width = widths[0]
        self.encoder = nn.Sequential(
            nn.Flatten(1, 2),
            nn.Conv2d(self.history * components, width, 3, stride=2),
            nn.ReLU(),
            nn.Conv2d(width, 2 * width, 3, stride=2),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(2 * width, modules),
        )
        self.bank = nn.ModuleList(
            ResNet(components, self.history, widths, "plain") for _ in range(modules)
        )

    def encode(self, window: Window) -> Code:
        return Code(self.encoder(self.recent(window)).float().softmax(1))

    def advance(self, frames: Tensor, z: Tensor) -> Tensor:
        forecasts = torch.stack([module(frames, z) for module in self.bank], -1)
        return (forecasts * z[:, None, None, None, None]).sum(-1)


class ModularWeights(ModularAttention):
    """Mod-wt: the attention mixes the modules' kernels into one network for each task."""

    def advance(self, frames: Tensor, z: Tensor) -> Tensor:
        weights = z @ torch.stack([flat_weights(module) for module in self.bank])
        return call_with(self.bank[0], weights, frames[:, None], z[:, None])[:, 0]
