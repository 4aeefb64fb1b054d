"""The objectives of the paper's networks and its baselines."""

import torch
from torch import Tensor

from xdyad.models.base import Batch, Network
from xdyad.models.paper.advective import AdvectiveDyAd, speed
from xdyad.models.paper.baselines import VarSepNet
from xdyad.models.paper.dyad import PaperDyAd
from xdyad.training.losses import encoder_loss, errors, forecast_loss, known_mean, label_loss

_STATIC_WEIGHT, _MOVING_WEIGHT = 1.0, 1e-3


def task_loss(network: PaperDyAd, batch: Batch) -> Tensor:
    """The encoder alone."""
    return encoder_loss(network.encode(batch.window), batch, network.alpha, network.beta)


def misled_loss(network: PaperDyAd, batch: Batch) -> Tensor:
    """The encoder alone, on labels that are fixed for each task but say nothing about it."""
    columns = torch.arange(batch.labels.shape[1], device=batch.task.device)
    scrambled = (batch.task[:, None] + 7 * columns + 1) ** 3 * 7919 % 1009 / 1009
    labels = (12**0.5 * (scrambled - 0.5)).where(batch.labels.isfinite(), torch.nan)
    unknown = torch.full_like(batch.season, -1)
    return task_loss(network, batch._replace(labels=labels, season=unknown))


def end_to_end_loss(network: PaperDyAd, batch: Batch) -> Tensor:
    """The encoder's loss and the forecaster's at once."""
    code = network.encode(batch.window)
    encoder = encoder_loss(code, batch, network.alpha, network.beta)
    return forecast_loss(network, batch, code.z) + encoder


def joint_loss(network: Network, batch: Batch) -> Tensor:
    """The forecast's error, plus that of the labels where the network estimates them."""
    code = network.encode(batch.window)
    return forecast_loss(network, batch, code.z) + label_loss(code, batch)


def separation_loss(network: VarSepNet, batch: Batch) -> Tensor:
    """Reconstruct the last frame and forecast, with a static code that stays and a small state."""
    z = network.encode(batch.window).z
    states = network.integrate(network.recent(batch.window), batch.targets.shape[1])
    truth = torch.cat([batch.window.frames[:, -1:], batch.targets], 1)
    miss = network.decode(states, z) - network.standardise(truth)
    later = batch.window._replace(frames=torch.cat([batch.window.frames, batch.targets], 1))
    drift = (network.encode(later).z - z).square().mean()
    return (
        known_mean(miss.square(), truth.isfinite(), (0, 2, 3, 4)).sum()
        + _STATIC_WEIGHT * drift
        + _MOVING_WEIGHT * states[:, 0].float().square().mean()
    )


def carry_loss(network: AdvectiveDyAd, batch: Batch) -> Tensor:
    """Each window's RMSE over its speed, so that slow flows count as much as fast ones."""
    z = network.encode(batch.window).z
    error, known = errors(network(batch.window, z, batch.targets.shape[1]), batch)
    squared = known_mean(error.square(), known, (1, 2, 3, 4))
    return ((squared + 1e-12).sqrt() / speed(batch.window).flatten()).mean()
