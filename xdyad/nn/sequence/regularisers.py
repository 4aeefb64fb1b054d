"""Zoneout, input noise, and penalties on weights. Dropout is torch's own."""

import torch
from torch import Tensor, nn


def zoneout(old: Tensor, new: Tensor, chance: float, training: bool) -> Tensor:
    """Each unit keeps its old value with this chance; out of training, by that share."""
    if training:
        return torch.where(torch.rand_like(new) < chance, old, new)
    return torch.lerp(new, old, chance)


def jitter(past: Tensor, most: Tensor) -> Tensor:
    """Add noise to half of the windows (batch, time, component), from `most` down to 1/300 of it.

    A network that has seen only exact states leans on their high differences. Its own small errors
    then throw a rollout off the attractor.
    """
    chosen, size = torch.rand(2, len(past), 1, 1, device=past.device)
    return past + (chosen < 0.5) * most * 300**-size * torch.randn_like(past)


def penalty(module: nn.Module, l1: float, l2: float) -> Tensor | float:
    """`l1 * sum |w| + l2 * sum w^2` over the matrices being trained; biases and gains are free."""
    if not (l1 or l2):
        return 0.0
    matrices = [w for w in module.parameters() if w.requires_grad and w.ndim > 1]
    return sum(l1 * w.abs().sum() + l2 * w.square().sum() for w in matrices)
