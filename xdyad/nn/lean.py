"""The default DyAd: one small network for every field, ten days a call."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xdyad.nn.features import (
    BLOCK,
    FACTS,
    HISTORY,
    LOOKBACK,
    MAPS,
    SHARED_MAPS,
    STATISTICS,
    Features,
    constant,
    extract,
    facts,
)
from xdyad.nn.interface import Code, Inference, Network, Window
from xdyad.nn.unet import UNet

OCEAN_LABEL_STD = (1.0, 4.0)
"""What one unit means in the estimates of log vorticity (1/s) and mean temperature (degC)."""


def _stems(width: int, kernel: int) -> nn.ModuleList:
    """A first layer for scalars and one for current pairs."""
    return nn.ModuleList(nn.Conv2d(n * MAPS + SHARED_MAPS, width, kernel, kernel) for n in (1, 2))


def _enter(stems: nn.ModuleList, features: Features) -> Tensor:
    channels = torch.cat([features.maps.flatten(1, 2), features.shared], 1)
    stem = stems[features.maps.shape[1] - 1]
    return stem(channels.contiguous(memory_format=torch.channels_last))


def mirrored(fields: Tensor) -> Tensor:
    """(..., component, y, x) with north and south exchanged."""
    mirror = fields.flip(-2)
    mirror[..., 1:, :, :] *= -1
    return mirror


def mirror_window(window: Window) -> Window:
    """The window's image in the other hemisphere, which obeys the same physics."""
    return window._replace(
        frames=mirrored(window.frames),
        normal=mirrored(window.normal),
        latitude=-window.latitude,
        year=window.year + 0.5,
    )


def _with_mirror(window: Window) -> Window:
    return Window(*map(torch.cat, zip(window, mirror_window(window), strict=True)))


class LeanEncoder(nn.Module):
    """Infers a task from the scaled window, and only then is told the facts.

    `stems`, `convolutions`, `inferred` and the label heads never see the date, the latitude, the
    cell size or the window's physical mean and scale. `told` does, and makes z.
    """

    def __init__(self, labels: int, width: int, latent: int) -> None:
        super().__init__()
        self.stems = _stems(width // 2, 4)
        self.convolutions = nn.Sequential(
            nn.GELU(),
            nn.Conv2d(width // 2, width // 2, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(width // 2, width, 2, stride=2),
            nn.GELU(),
        )
        self.inferred = nn.Sequential(nn.Linear(width + STATISTICS, width), nn.GELU())
        self.labels = nn.Linear(width, labels)
        self.season = nn.Linear(width, 4)
        self.told = nn.Sequential(
            nn.Linear(width + STATISTICS + FACTS, 2 * width),
            nn.GELU(),
            nn.Linear(2 * width, 2 * width),
            nn.GELU(),
            nn.Linear(2 * width, latent),
        )

    def forward(self, features: Features, known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """z, the label estimates and the season's logits."""
        hidden = self.convolutions(_enter(self.stems, features))
        sea = F.avg_pool2d(features.shared[:, :1], 8)
        pooled = (hidden * sea).sum((2, 3)) / sea.sum((2, 3)).clamp(min=1e-3)
        inferred = self.inferred(torch.cat([pooled, features.statistics], 1))
        z = self.told(torch.cat([inferred, features.statistics, known], 1)).float()
        return F.rms_norm(z, z.shape[1:]), self.labels(inferred), self.season(inferred)


class LeanDyAd(Network):
    """Predicts the change from the last frame, and its uncertainty, in units of the window's own.

    Args:
        components: Unused; the same weights serve scalars and current pairs.
        labels: How many numeric weak labels there are.
        ocean_labels: Whether they are log vorticity and mean temperature. The encoder then infers
            only how each differs from what the window's scale and mean would suggest.
        widths: Channels at each level of the U-Net.
        depths: Blocks at each level, on the way down and again on the way up.
        latent: The size of one view's code; z has two.
    """

    stages = ("lean",)
    universal = gives_spread = True
    history, fewest, lookback, block = HISTORY, 3, LOOKBACK, BLOCK

    def __init__(
        self,
        components: int = 1,
        labels: int = 2,
        ocean_labels: bool = True,
        widths: Sequence[int] = (48, 80, 128, 160),
        depths: Sequence[int] = (1, 2, 3, 4),
        latent: int = 64,
    ) -> None:
        super().__init__(components=1)
        self.ocean_labels = ocean_labels
        self.encoder = LeanEncoder(labels, 2 * widths[0], latent)
        self.stems = _stems(widths[0], 1)
        self.unet = UNet(widths, depths, latent)
        self.heads = nn.ModuleList(nn.Conv2d(widths[0], (n + 1) * BLOCK, 1) for n in (1, 2))
        # A linear filter in time, chosen by z: the classical part of the forecast.
        self.filter = nn.Linear(latent, BLOCK * MAPS)
        for weight in (*self.heads.parameters(), *self.filter.parameters()):
            nn.init.zeros_(weight)

    def encode(self, window: Window) -> Code:
        """z holds the codes of the window and of its mirror image, side by side."""
        code = self.encode_one(both := _with_mirror(window), extract(both))
        assert code.labels is not None and code.season is not None
        labels, season = (part.unflatten(0, (2, -1)).mean(0) for part in (code.labels, code.season))
        return Code(torch.cat(code.z.chunk(2), 1), labels, season)

    def forward(self, window: Window, z: Tensor) -> Tensor:
        return self.infer(window, z).mean

    def infer(self, window: Window, z: Tensor | None = None) -> Inference:
        """The mean of the forecasts for the window and for its mirror image."""
        features = extract(both := _with_mirror(window))
        codes = self.encode_one(both, features).z if z is None else torch.cat(z.chunk(2, 1))
        views = (part.chunk(2) for part in self.forecast_one(features, codes))
        mean, spread = ((own + mirrored(image)) / 2 for own, image in views)
        return Inference(mean, spread, torch.cat(codes.chunk(2), 1))

    def encode_one(self, window: Window, features: Features) -> Code:
        z, labels, season = self.encoder(features, facts(window, features))
        if self.ocean_labels:
            metres = (1e3 * window.cell.prod(1).sqrt()).where(window.latitude.isfinite(), 1)
            suggested = torch.stack([(features.unit / metres).log(), features.level], 1)
            labels = labels + suggested / constant(OCEAN_LABEL_STD, suggested)
        return Code(z, labels, season)

    def forecast_one(self, features: Features, z: Tensor) -> tuple[Tensor, Tensor]:
        """The mean (batch, lead, component, y, x) and its expected error (batch, lead, 1, y, x)."""
        components = features.maps.shape[1]
        hidden = self.unet(_enter(self.stems, features), z)
        with torch.autocast(z.device.type, enabled=False):
            output = self.heads[components - 1](hidden.float()).unflatten(1, (BLOCK, -1))
            weights = self.filter(z).unflatten(1, (BLOCK, MAPS)) / 8
            change = output[:, :, 1:] + torch.einsum("blm,bcmyx->blcyx", weights, features.maps)
        leads = torch.arange(1, BLOCK + 1, device=z.device)[:, None, None, None]
        size = features.unit[:, None, None, None, None] * (leads / BLOCK).sqrt()
        return features.base + size * change, size * output[:, :, :1].clamp(-6, 4).exp()
