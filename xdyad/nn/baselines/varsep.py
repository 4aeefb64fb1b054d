"""VarSepNet (Donà et al., 2021): separation of variables into a static and a moving part."""

import torch
from torch import Tensor, nn

from xdyad.nn.interface import Code, Window
from xdyad.nn.paper.standardised import Standardised
from xdyad.nn.unet import TILE

_COARSE = TILE // 4


def _layer(inputs: int, width: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.LeakyReLU(0.2))


def _encoder(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(1, 2),
        _layer(inputs, width),
        _layer(width, 2 * width, stride=2),
        _layer(2 * width, 4 * width, stride=2),
        _layer(4 * width, 4 * width),
        nn.Conv2d(4 * width, outputs, 3, padding=1),
    )


class VarSepNet(Standardised):
    """A frame is decoded from a static code, which is z, and a state that follows an ODE.

    Args:
        components: 2 for a current pair, 1 for a scalar.
        labels: Unused.
        width: Channels of the first layer; the codes have as many, on a grid of 16 x 16.
    """

    stages = ("separation",)
    block = 10

    def __init__(self, components: int, labels: int, width: int = 104) -> None:
        super().__init__(components)
        self.static = _encoder(self.history * components, width, width)
        self.moving = _encoder(self.history * components, width, width)
        last = nn.Conv2d(4 * width, width, 3, padding=1, bias=False)
        nn.init.zeros_(last.weight)
        self.tendency = nn.Sequential(nn.Conv2d(width, 4 * width, 3, padding=1), nn.GELU(), last)
        self.decoder = nn.Sequential(
            _layer(2 * width, 4 * width),
            _layer(4 * width, 2 * width),
            nn.Upsample(scale_factor=2),
            _layer(2 * width, width),
            nn.Upsample(scale_factor=2),
            nn.Conv2d(width, components, 3, padding=1),
        )

    def encode(self, window: Window) -> Code:
        return Code(self.static(self.recent(window)).flatten(1).float())

    def integrate(self, frames: Tensor, steps: int) -> Tensor:
        """The moving state at the last frame and after each Euler step, (batch, 1 + steps, ...)."""
        states = [self.moving(frames)]
        for _ in range(steps):
            states.append(states[-1] + self.tendency(states[-1]))
        return torch.stack(states, 1)

    def decode(self, states: Tensor, z: Tensor) -> Tensor:
        """One standardised frame for each state."""
        static = z.view(len(z), 1, -1, _COARSE, _COARSE).expand_as(states)
        joined = torch.cat([static.to(states), states], 2)
        return self.decoder(joined.flatten(0, 1)).unflatten(0, states.shape[:2])

    def advance(self, frames: Tensor, z: Tensor) -> Tensor:
        return self.decode(self.integrate(frames, self.block)[:, 1:], z)
