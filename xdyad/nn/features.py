"""A window as the lean network sees it: free of units and of the mean."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from xdyad.nn.interface import TOLD_KINDS, Window

HISTORY, LOOKBACK, BLOCK = 20, 40, 10
MAPS = HISTORY - 1 + 7
"""Maps for each component: the changes from frame to frame, then seven departures."""
SHARED_MAPS = 2
_LAGS = (1, 2, 3, 5, 8)
STATISTICS = len(_LAGS) + 4
FACTS = len(TOLD_KINDS) + 21

# The usual size of each kind's value and of its change in ten days, in standard units.
_USUAL = {
    "temperature": (15.0, 0.5),
    "salinity": (35.0, 0.1),
    "sea_level": (0.0, 0.03),
    "currents": (0.0, 0.1),
    "scalar": (0.0, 1.0),
}


class Features(NamedTuple):
    maps: Tensor
    """(batch, component, MAPS, y, x), of order one, 0 on land."""
    shared: Tensor
    """(batch, SHARED_MAPS, y, x): the sea mask, and how lively each cell has been."""
    statistics: Tensor
    """(batch, STATISTICS): memory and roughness of the changes."""
    base: Tensor
    """(batch, BLOCK, component, y, x): the last frame, carried along the seasonal cycle."""
    unit: Tensor
    """(batch,) the size of change to expect over a block, in the field's units."""
    level: Tensor
    """(batch,) the mean of the last frame."""
    frames: Tensor
    """(batch,) how many frames hold data."""


def constant(values: Sequence, beside: Tensor) -> Tensor:
    """A few numbers on another tensor's device, without waiting for that device."""
    return torch.tensor(values).to(beside.device, non_blocking=True)


def _known(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0)


def _soft(values: Tensor) -> Tensor:
    """Linear up to a few units, so that an outlier cannot swamp the network."""
    return values / (1 + values.square() / 64).sqrt()


def _blur(values: Tensor) -> Tensor:
    return F.avg_pool2d(values, 5, stride=1, padding=2)


@torch.no_grad()
def extract(window: Window) -> Features:
    """Scale a window by its own changes. Frames that are absent count as no change."""
    last = window.frames[:, -1]
    sea = last.isfinite().all(1, keepdim=True).float()
    cells = (sea.sum((1, 2, 3)) * last.shape[1]).clamp(min=1)

    def mean(values: Tensor) -> Tensor:
        return values.flatten(1).sum(1) / cells

    def each(scalars: Tensor) -> Tensor:
        return scalars[:, None, None, None]

    past = window.frames[:, -HISTORY:] - last[:, None]
    past = F.pad(past, (0, 0, 0, 0, 0, 0, HISTORY - past.shape[1], 0), value=math.nan)
    changes = _known(past.diff(dim=1))
    seen = (~past.isnan()).sum(1, dtype=torch.float32)
    past, last = _known(past), _known(last) * sea
    frames, level = mean(seen).clamp(min=2), mean(last)
    seen = seen.clamp(min=1)
    drift = past.sum(1) / seen
    variance = (past.square().sum(1) / seen - drift.square()).clamp(min=0)

    floor = (1e-7 * level).square() + 1e-30
    power = mean(changes.square()) + floor
    step = (power / (frames - 1)).sqrt()
    unit = (2 * mean(variance) * HISTORY / frames + step.square()).sqrt()

    anomaly = (last - each(level)) * sea
    contrast = (mean(anomaly.square()) + unit.square()).sqrt()
    detail = (anomaly - _blur(anomaly) / _blur(sea).clamp(min=1e-3)) * sea
    older = [
        _known(window.frames[:, -stop - HISTORY : -stop].nanmean(1) - last)
        for stop in range(HISTORY, HISTORY + LOOKBACK, HISTORY)
    ]
    normal = window.normal[:, : BLOCK + 1]
    seasonal = _known(normal[:, 1:] - normal[:, :1])
    seasonal = F.pad(seasonal, (0, 0, 0, 0, 0, 0, 0, BLOCK - seasonal.shape[1]))
    departures = [2 * detail, drift, *older, _known(normal[:, 0] - last), 2 * seasonal[:, -1]]
    maps = torch.cat(
        [
            changes / each(step)[:, None],
            (anomaly / each(contrast))[:, None],
            torch.stack(departures, 1) / each(unit)[:, None],
        ],
        1,
    )
    liveliness = (variance.mean(1, keepdim=True) / each(unit).square() + 0.01).log() / 2 + 0.5

    across = changes.diff(dim=-1) * (sea[..., 1:] * sea[..., :-1])[:, None]
    along = changes.diff(dim=-2) * (sea[..., 1:, :] * sea[..., :-1, :])[:, None]
    uniform = (changes.sum((-1, -2)) * last.shape[1] / cells[:, None, None]).square()
    statistics = [
        *(mean(changes[:, lag:] * changes[:, :-lag]) / power for lag in _LAGS),
        ((mean(across.square()) + mean(along.square())) / power + 1e-3).log() / 3,
        uniform.mean(2).sum(1) / power,
        (unit / step).log() - 1,
        (contrast / unit).log().clamp(max=5) - 1,
    ]
    return Features(
        maps=_soft(maps.transpose(1, 2)) * sea[:, None],
        shared=torch.cat([sea, liveliness * sea], 1),
        statistics=torch.stack(statistics, 1),
        base=last[:, None] + seasonal,
        unit=unit,
        level=level,
        frames=frames,
    )


@torch.no_grad()
def facts(window: Window, features: Features) -> Tensor:
    """(batch, FACTS): what the encoder is told and could not infer. Unknown facts are 0."""
    usual = constant([_USUAL[kind] for kind in TOLD_KINDS], window.kind)[window.kind]
    physical = window.kind != TOLD_KINDS.index("scalar")
    size = (features.unit / usual[:, 1]).log().clamp(-4, 3) * physical
    warmth = (features.level - usual[:, 0]) / 10 * (window.kind == TOLD_KINDS.index("temperature"))
    latitude = window.latitude.deg2rad()
    on_earth = latitude.isfinite()
    # The sun's cycle, with its sign turned in the south and fading through the tropics.
    angle = 2 * math.pi * window.year
    hemisphere = (window.latitude / 12).tanh()
    season = [hemisphere * angle.sin(), hemisphere * angle.cos()]
    season += [hemisphere.abs() * (2 * angle).sin(), hemisphere.abs() * (2 * angle).cos()]
    older = window.frames[:, :-HISTORY, 0].flatten(2).isfinite().any(2).sum(1)
    columns = [
        size,
        warmth.clamp(-3, 3),
        on_earth,
        hemisphere,
        2 * latitude.sin().abs() - 1,
        (2 * latitude).sin().abs(),
        (window.cell.prod(1) / 144).log().clamp(-4, 4) / 2 * on_earth,
        (window.cell[:, 1] / window.cell[:, 0]).clamp(0, 2) - 1,
        *season,
        # The seasons' pull matters more where the window itself has changed little.
        *(part * (-size).exp().clamp(max=4) * physical for part in season),
        (features.frames / HISTORY).log(),
        older / LOOKBACK,
        window.record > 0,
        window.record.clamp(max=1e4).log1p() / 5,
        window.record >= 720,
    ]
    told = torch.stack([column.float() for column in columns], 1)
    return torch.cat([F.one_hot(window.kind, len(TOLD_KINDS)), _known(told)], 1)
