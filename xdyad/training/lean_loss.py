"""The lean DyAd's loss: forecast error, the error's expected size, and weak labels."""

import torch
from torch import Tensor

from xdyad.models.base import Batch
from xdyad.models.dyad_v1 import DyAdV1, extract, mirror_window, mirrored
from xdyad.training.losses import errors, known_mean, label_loss, time_shift_loss

_OUTLIER = 4.0
_SPREAD_WEIGHT = 0.03
_ENCODER_WEIGHT = 0.01


def lean_loss(network: DyAdV1, batch: Batch) -> Tensor:
    """Each window counts in units of its own past changes, so that calm seas count too."""
    if torch.rand(()) < 0.5:  # a forecast averages both views, so both must learn
        batch = batch._replace(window=mirror_window(batch.window), targets=mirrored(batch.targets))
    features = extract(batch.window)
    code = network.encode_one(batch.window, features)
    steps = min(batch.targets.shape[1], network.block)
    batch = batch._replace(targets=batch.targets[:, :steps])
    mean, spread = (part[:, :steps] for part in network.forecast_one(features, code.z))
    error, known = errors(mean, batch)
    unit = features.unit[:, None, None, None, None]
    within = (1, 2, 3, 4)

    squared = known_mean((error / unit).clamp(-100, 100).square(), known, within)
    forecast = _OUTLIER * torch.log1p(squared / _OUTLIER)
    # The Gaussian likelihood, whose optimum is the RMS error; it does not move the mean.
    surprise = (error.detach() / spread).clamp(-12, 12).square() / 2 + (spread / unit).log()
    encoder = label_loss(code, batch) + time_shift_loss(code.z, batch.task)
    return (
        forecast.mean() + _SPREAD_WEIGHT * known_mean(surprise, known) + _ENCODER_WEIGHT * encoder
    )
