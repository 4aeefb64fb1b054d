"""The two layers through which a task code adapts a forecaster."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class AdaIN(nn.Module):
    """Scale and shift each channel by a linear function of z; it starts as the identity.

    With `normalize`, each channel is first brought to zero mean and unit variance, as in the paper.
    """

    def __init__(self, latent: int, channels: int, normalize: bool = True) -> None:
        super().__init__()
        self.normalize = normalize
        self.style = nn.Linear(latent, 2 * channels)
        nn.init.zeros_(self.style.weight)
        nn.init.zeros_(self.style.bias)

    def forward(self, hidden: Tensor, z: Tensor) -> Tensor:
        """(batch, channel, y, x) and (batch, latent) to (batch, channel, y, x)."""
        scale, shift = self.style(z)[..., None, None].chunk(2, 1)
        if self.normalize:
            hidden = F.instance_norm(hidden)
        return torch.addcmul(shift, hidden, 1 + scale)


class AdaPad(nn.Module):
    """Surround a square field with one ring of boundary values, linear in z, for all channels."""

    ring: Tensor

    def __init__(self, latent: int, size: int = 64) -> None:
        super().__init__()
        border = torch.ones(size + 2, size + 2, dtype=torch.bool)
        border[1:-1, 1:-1] = False
        self.register_buffer("ring", border.flatten().nonzero()[:, 0], persistent=False)
        self.values = nn.Linear(latent, 4 * (size + 1))

    def forward(self, hidden: Tensor, z: Tensor) -> Tensor:
        """(batch, channel, size, size) and (batch, latent) to (batch, channel, size+2, size+2)."""
        padded = F.pad(hidden, (1, 1, 1, 1))
        values = self.values(z).to(hidden.dtype)
        canvas = values.new_zeros(len(z), padded.shape[-1] ** 2).index_copy(1, self.ring, values)
        return padded.add_(canvas.view(len(z), 1, *padded.shape[-2:]))
