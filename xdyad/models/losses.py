"""The parts from which networks make their losses, over the sea cells of a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

if TYPE_CHECKING:
    from xdyad.models.base import Batch, Code


def known_mean(values: Tensor, known: Tensor, dim: tuple[int, ...] | None = None) -> Tensor:
    """The mean of `values` where `known`; 0 where nothing is."""
    return values.where(known, 0).sum(dim) / known.sum(dim).clamp(min=1)


def errors(forecast: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Forecast minus truth, and where both the truth and the last input frame exist."""
    known = ~(batch.targets.isnan() | batch.window.frames[:, -1:].isnan())
    return (forecast - batch.targets).where(known, 0), known


def label_loss(code: Code, batch: Batch) -> Tensor:
    """Squared error of the numeric labels plus cross-entropy of the season, where known."""
    loss = code.z.new_zeros((), dtype=torch.float32)
    if code.labels is not None:
        miss = code.labels - batch.labels.nan_to_num()
        loss = loss + known_mean(miss.square(), batch.labels.isfinite())
    if code.season is not None:
        surprise = F.cross_entropy(code.season, batch.season.clamp(min=0), reduction="none")
        loss = loss + known_mean(surprise, batch.season >= 0)
    return loss


def time_shift_loss(z: Tensor, task: Tensor) -> Tensor:
    """Mean squared difference of z between windows of one task."""
    pairs = (task[:, None] == task).triu(1)
    return known_mean((z[:, None] - z).float().square().mean(-1), pairs)
