"""DyAd as published, with the paper's ablations and other injections as options."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from xdyad._arguments import check_choice
from xdyad.models.base import Code, Window
from xdyad.models.paper.layers import Encoder, Forecaster, Injection, ResNet, Standardised, UNet

Backbone = Literal["resnet", "unet"]
Supervision = Literal["first", "end-to-end", "wrong-labels", "none"]
_STAGES = {
    "first": ("encoder", "forecast"),
    "end-to-end": ("end to end",),
    "wrong-labels": ("misled encoder", "forecast"),
    "none": ("forecast",),
}


class PaperDyAd(Standardised):
    """An encoder infers z from the first window; z adapts a forecaster of one step.

    Args:
        components: 2 for a current pair, 1 for a scalar.
        labels: How many numeric weak labels there are.
        backbone: "resnet" or "unet".
        widths: Channels of each block of the ResNet, or each level of the U-Net.
        encoder_widths: Channels of the encoder's convolutions.
        latent: The size of z.
        injection: How z enters: "adain", or one of Table 5's "concat-input", "kernel",
            "concat-hidden", "sum" and "bias".
        adapad: Whether z also gives the ResNet's boundary values.
        encoder: "first" trains it before the forecaster and freezes it. The ablations are
            "end-to-end", "wrong-labels", and "none", in which one learned z serves every task.
        alpha: Weight of the encoder's time-shift loss.
        beta: Weight of the loss that holds the mean square of z to 1.
    """

    def __init__(
        self,
        components: int,
        labels: int,
        backbone: Backbone = "resnet",
        widths: Sequence[int] = (64, 64, 128, 128, 256, 256, 512, 512),
        encoder_widths: Sequence[int] = (128, 256, 512, 1024),
        latent: int = 512,
        injection: Injection = "adain",
        adapad: bool = True,
        encoder: Supervision = "first",
        alpha: float = 1.0,
        beta: float = 1.0,
    ) -> None:
        super().__init__(components)
        check_choice("backbone", backbone, get_args(Backbone))
        check_choice("injection", injection, get_args(Injection))
        check_choice("encoder", encoder, get_args(Supervision))
        self.stages, self.alpha, self.beta = _STAGES[encoder], alpha, beta
        self.encoder = None
        if encoder == "none":
            self.shared_z = nn.Parameter(torch.randn(latent))
        else:
            self.encoder = Encoder(components, labels, encoder_widths, latent)
        self.forecaster: Forecaster = (
            ResNet(components, self.history, widths, injection, latent, adapad)
            if backbone == "resnet"
            else UNet(components, self.history, widths, injection, latent)
        )

    def encode(self, window: Window) -> Code:
        if self.encoder is None:
            return Code(self.shared_z.repeat(len(window.frames), 1))
        return self.encoder(self.recent(window))

    def advance(self, frames: Tensor, z: Tensor) -> Tensor:
        return self.forecaster(frames, z)
