"""The paper's task encoder."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from xdyad.nn.interface import Code


class Encoder(nn.Module):
    """Convolutions over time and space, then a global mean: nearly invariant to shifts in both."""

    def __init__(self, components: int, labels: int, widths: Sequence[int], latent: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, width in pairwise([components, *widths]):
            layers += [
                nn.Conv3d(inputs, width, 3, padding=1, bias=False),
                nn.BatchNorm3d(width),
                nn.LeakyReLU(inplace=True),
                nn.MaxPool3d(2, ceil_mode=True),
            ]
        self.convolutions = nn.Sequential(*layers[:-1])
        self.z = nn.Linear(widths[-1], latent)
        self.labels = nn.Linear(latent, labels)
        self.season = nn.Linear(latent, 4)

    def forward(self, frames: Tensor) -> Code:
        """The code of standardised frames, (batch, time, component, y, x)."""
        z = self.z(self.convolutions(frames.transpose(1, 2)).mean((2, 3, 4)))
        return Code(z.float(), self.labels(z).float(), self.season(z).float())
