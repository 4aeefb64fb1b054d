"""ResNet and U-Net, and their "-c" forms, which are told the task but cannot adapt to it."""

from collections.abc import Sequence
from typing import get_args

from torch import Tensor, nn

from xdyad.arguments import check_choice
from xdyad.nn.interface import Code, Window
from xdyad.nn.paper.dyad import Backbone
from xdyad.nn.paper.forecasters import ResNet, UNet
from xdyad.nn.paper.standardised import Standardised


class Plain(Standardised):
    """One forecaster for every task.

    Args:
        components: 2 for a current pair, 1 for a scalar.
        labels: How many numeric weak labels there are.
        backbone: "resnet" or "unet".
        widths: Channels of each block of the ResNet, or each level of the U-Net.
        supervised: Add a last layer that estimates the labels, trained with the forecast.
    """

    def __init__(
        self,
        components: int,
        labels: int,
        backbone: Backbone,
        widths: Sequence[int],
        supervised: bool = False,
    ) -> None:
        super().__init__(components)
        check_choice("backbone", backbone, get_args(Backbone))
        kind = ResNet if backbone == "resnet" else UNet
        self.forecaster = kind(components, self.history, widths, "batch-norm")
        self.task = None
        if supervised:
            self.stages = ("joint",)
            self.task = nn.Linear(self.forecaster.output.in_channels, labels + 4)

    def encode(self, window: Window) -> Code:
        code = super().encode(window)
        if self.task is None:
            return code
        hidden = self.forecaster.hidden(self.recent(window), code.z)
        estimates = self.task(hidden.mean((2, 3))).float()
        return Code(code.z, estimates[:, :-4], estimates[:, -4:])

    def advance(self, frames: Tensor, z: Tensor) -> Tensor:
        return self.forecaster(frames, z)
