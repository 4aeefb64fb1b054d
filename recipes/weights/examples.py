"""Training examples, and the many ways in which a user's record falls short of a full one."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from recipes.weights.views import PAST
from xdyad.models.base import CONDITIONING_KINDS, Batch, Window
from xdyad.models.dyad_v1 import HISTORY, OCEAN_LABEL_STD, TILE
from xdyad.simulate.draws import Draws
from xdyad.simulate.surface import Climate, each, smooth_map

TWO_YEARS = 730
_FIRST_NORMAL = 24


class Examples(NamedTuple):
    frames: Tensor
    """(batch, DAYS, component, y, x), finite everywhere."""
    sea: Tensor
    """(batch, 1, 1, y, x)."""
    normal: Tensor
    """(batch, 1 + BLOCK, component, y, x)."""
    record: Tensor
    """Days of data up to the start."""
    kind: Tensor
    latitude: Tensor
    cell: Tensor
    year: Tensor


def record_lengths(draws: Draws, seasonal: float) -> Tensor:
    """Mostly a bare window or a few months; `seasonal` of them span years."""
    days = draws.log_uniform(HISTORY, TWO_YEARS).where(draws.chance(0.68), HISTORY)
    days = draws.uniform(3, HISTORY).where(draws.chance(0.12), days)
    return draws.log_uniform(TWO_YEARS, 14000).where(draws.chance(seasonal), days).floor()


def estimated_normal(
    frames: Tensor, climate: Climate, year: Tensor, record: Tensor, draws: Draws
) -> Tensor:
    """The climatology that `record` days would give: the true one, with its sampling error."""
    anomaly = frames[:, :PAST] - climate.at(year[:, :PAST])
    age = torch.arange(TWO_YEARS - 1, -1, -1, device=frames.device)
    # The fit lags the start, since it is made only now and then.
    fitted = (age < record[:, None]) & (age >= (record * draws.uniform(0, 0.11))[:, None])
    share = fitted / fitted.sum(1, keepdim=True).clamp(min=1)
    seen = (anomaly * share[:, -PAST:, None, None, None]).sum(1, keepdim=True)
    cycle = (climate.cycle(year[:, PAST - 1, None] - age / 365.25) * share).sum(1)

    # Days before these frames had anomalies of their own; a shifted copy stands in for them.
    unseen = anomaly[:, :1].flip(-1, -2) * each(draws.sign())
    unseen = unseen * each(((record - PAST).clamp(min=0) * 40).sqrt() / record)
    mean_only = climate.mean + climate.swing * each(cycle) + seen + unseen

    # Eight coefficients err more than a mean does, and the trend most at the record's end.
    size = anomaly[:, ::10].square().mean((1, 2, 3, 4)).sqrt() * (40 / record).sqrt()
    slope = smooth_map(draws, TILE, (4, 40)) * each(size / 9)
    lead = torch.arange(frames.shape[1] - PAST + 1, device=frames.device)[:, None, None, None]
    seasonal = climate.at(year[:, PAST - 1 :]) + 3 * unseen + slope * lead
    seasonal = seasonal + anomaly[:, ::5].mean(1, keepdim=True) * each(
        (400 / record).clamp(max=0.5)
    )
    return seasonal.where(each(record >= TWO_YEARS), mean_only)


def _edges(draws: Draws) -> Tensor:
    """(batch, 1, 1, y, x): a small region fills a tile's first columns and first or last rows."""
    cell = torch.arange(TILE, device=draws.device)
    small = draws.chance(0.2)
    rows, columns = (draws.integers(8, 80).where(small, TILE)[:, None] > cell for _ in "yx")
    rows = rows.where(draws.chance(0.5)[:, None], rows.flip(1))
    return (rows[:, :, None] & columns[:, None])[:, None, None]


def _with_missing_days(frames: Tensor, draws: Draws) -> Tensor:
    """In some records a few days repeat the one before, as bridged gaps do."""
    day = torch.arange(frames.shape[1], device=draws.device)
    missing = (draws.normal(len(day)) > 1.4) & draws.chance(0.08)[:, None] & (day < PAST - 1)
    shown = (day * ~missing).cummax(1).values
    return frames[torch.arange(len(frames), device=draws.device)[:, None], shown]


def as_batch(parts: list[Examples], draws: Draws) -> Batch:
    """Join examples, and hide what each one's record would lack."""
    frames, sea, normal, record, kind, latitude, cell, year = map(
        torch.cat, zip(*parts, strict=True)
    )
    cropped = sea & _edges(draws)
    sea = cropped.where(each(cropped.sum((1, 2, 3, 4)) >= 48), sea)
    labels = _labels(frames, sea, cell, kind)
    frames = _with_missing_days(frames, draws)
    # A ready climatology may come with no more than one window of frames.
    given = record.clamp(max=HISTORY).where(draws.chance(0.1), record)
    absent = torch.arange(frames.shape[1], device=draws.device) < PAST - given[:, None]
    frames = frames.masked_fill_(absent[..., None, None, None] | ~sea, math.nan)
    record = record * (record >= _FIRST_NORMAL)
    normal = normal.masked_fill(each(record == 0) | ~sea, math.nan)

    season = ((year + 0.5 * (latitude < 0) + 1 / 12) % 1 * 4).long().clamp(max=3)
    # Some stand for any named field, and some for a plain grid with no place or date.
    unnamed = draws.chance(0.08) & (kind != CONDITIONING_KINDS.index("currents"))
    plain = draws.chance(0.04)
    window = Window(
        frames[:, :PAST],
        normal,
        record,
        kind.masked_fill(unnamed, CONDITIONING_KINDS.index("scalar")),
        latitude.masked_fill(plain, math.nan),
        cell.masked_fill(plain[:, None], math.nan),
        year.masked_fill(plain, math.nan) % 1,
        torch.zeros_like(year),
    )
    labels = labels.masked_fill((unnamed | plain)[:, None], math.nan)
    task = torch.arange(len(frames), device=draws.device)
    return Batch(window, frames[:, PAST:], labels, season.masked_fill(plain, -1), task)


def _labels(frames: Tensor, sea: Tensor, cell: Tensor, kind: Tensor) -> Tensor:
    """(batch, 2): log mean vorticity magnitude and mean temperature over all the days."""
    days, labels = frames[:, ::7], frames.new_full((len(frames), 2), math.nan)
    if frames.shape[2] == 2:
        metres = 1e3 * cell[:, None, None, None]
        values = torch.gradient(days[:, :, 1], dim=-1)[0] / metres[..., 1]
        values = (values - torch.gradient(days[:, :, 0], dim=-2)[0] / metres[..., 0]).abs()
        labels[:, 0] = values.masked_fill(~sea[:, 0], math.nan).nanmean((1, 2, 3)).log()
    else:
        mean = days.masked_fill(~sea, math.nan).nanmean((1, 2, 3, 4))
        labels[:, 1] = mean.where(kind == CONDITIONING_KINDS.index("temperature"), math.nan)
    return torch.stack([labels[:, i] / std for i, std in enumerate(OCEAN_LABEL_STD)], 1)
