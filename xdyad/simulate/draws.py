"""Seeded random parameters and fields, one for each sea of a batch."""

import math

import torch
from torch import Tensor


class Draws:
    """Every result has the batch as its first dimension."""

    def __init__(self, count: int, seed: int, device: str | torch.device = "cpu") -> None:
        self.count, self.device = count, torch.device(device)
        self.generator = torch.Generator(device).manual_seed(seed)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.count, *shape, generator=self.generator, device=self.device)

    def uniform(self, low: float | Tensor, high: float | Tensor) -> Tensor:
        unit = torch.rand(self.count, generator=self.generator, device=self.device)
        return low + (high - low) * unit

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def integers(self, low: int | Tensor, high: int | Tensor) -> Tensor:
        """From `low` up to but not including `high`."""
        return low + (self.uniform(0, 0.99999) * (high - low)).long()

    def chance(self, probability: float) -> Tensor:
        return self.uniform(0, 1) < probability

    def sign(self) -> Tensor:
        return self.chance(0.5) * 2.0 - 1

    def pattern(self, size: int, length: float) -> Tensor:
        """(batch, size, size) periodic noise of unit variance, smooth over `length` cells."""
        k = 2 * math.pi * torch.fft.fftfreq(size, device=self.device)
        gain = torch.exp(-(k[:, None] ** 2 + k**2) * length**2 / 2)
        gain /= gain.square().mean().sqrt()
        return torch.fft.ifft2(torch.fft.fft2(self.normal(size, size)) * gain).real

    def red_noise(
        self, days: int, size: int, cells: tuple[float, float], memory: Tensor, onset: Tensor
    ) -> Tensor:
        """(batch, days, size, size) of unit variance, smooth in space and time.

        Args:
            days: Frames to make.
            size: Cells on a side.
            cells: The range from which each sea draws its smoothing length.
            memory: (batch,) days over which an anomaly fades.
            onset: (batch,) days over which its cause lasts; shorter than `memory`.
        """
        points = math.ceil(size / (1.5 * cells[0])) + 3
        length = self.log_uniform(*cells)[:, None, None]
        nodes = 1.5 * (torch.arange(points, device=self.device) - self.uniform(1, 2)[:, None, None])
        spread = torch.exp(
            -((torch.arange(size, device=self.device)[:, None] / length - nodes) ** 2) / 2
        )
        spread = spread / spread.norm(dim=2, keepdim=True)

        # The covariance of a process that is driven by red noise and fades: two exponentials.
        lag = torch.arange(days, device=self.device)
        lag = (lag[:, None] - lag).abs()
        slow, fast = memory[:, None, None], onset.minimum(0.8 * memory)[:, None, None]
        covariance = (slow * (-lag / slow).exp() - fast * (-lag / fast).exp()) / (slow - fast)
        root = torch.linalg.cholesky_ex(covariance + 1e-4 * (lag == 0)).L
        lattice = (root @ self.normal(days, points**2)).view(self.count, -1, points)
        rows = (lattice @ spread.mT).view(self.count, days, points, size)
        return spread[:, None] @ rows
