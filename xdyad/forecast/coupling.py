"""Fields that help each other: currents carry tracers, and sea level shows the eddies.

Each relation gives a second forecast of a field's eddies and fronts, from another field's forecast.
It counts for as much as that relation explained of the last days' changes nearby, so a sea where
it does not hold keeps the forecast that it had.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from xdyad.cf.grid import Grid
from xdyad.forecast.predictors import Inputs, Prediction, Predictor, Wrapper
from xdyad.record.record import Field, Record

_DAYS = 5  # whose changes show whether a relation holds
_LEADS, _FADING = 10, 5.0  # after which the last correction falls by a factor of e in these steps
_WRAP = 32  # columns
_BY_CHANCE = 0.04  # the share that an unrelated field explains
_SHALLOWEST_THERMOCLINE = 10.0  # metres
_DAY = 86.4  # km at 1 m/s


class Patch:
    """Operations on (time, channel, y, x) over the sea cells (1, 1, y, x) of one region."""

    def __init__(self, sea: Tensor, grid: Grid) -> None:
        self.sea = sea.float()
        km = np.stack([grid.dx_km, np.full_like(grid.dx_km, grid.dy_km)])
        self.km = torch.tensor(km[..., None], dtype=torch.float32)
        """(2, y, 1): a cell's width and height."""
        height, width = sea.shape[-2:]
        across, down = torch.linspace(-1, 1, width), torch.linspace(-1, 1, height)
        self._places = torch.stack(torch.meshgrid(across, down, indexing="xy"))
        self._cell = 2 / torch.tensor([width - 1, height - 1])[:, None, None]

    def mean(self, values: Tensor, block: int, blocks: int) -> Tensor:
        """Over the sea within a square of `blocks` blocks a side, each of `block` cells."""
        total, wet = (
            F.avg_pool2d(F.avg_pool2d(each, block, ceil_mode=True), blocks, 1, blocks // 2)
            for each in (values * self.sea, self.sea)
        )
        mean = F.interpolate(total / wet.clamp(min=1e-4), scale_factor=block, mode="bilinear")
        return mean[..., : values.shape[-2], : values.shape[-1]]

    def eddies(self, values: Tensor, block: int) -> Tensor:
        """What is smaller than three blocks; the weather rules what is larger."""
        return (values - self.mean(values, block, 3)) * self.sea

    def filled(self, values: Tensor) -> Tensor:
        """Land beside the sea takes the sea's values, so that they can be interpolated."""
        return values if self.sea.all() else values.where(self.sea > 0, self.mean(values, 2, 5))

    def at(self, values: Tensor, shift: Tensor, mode: str = "bilinear") -> Tensor:
        """The values `shift` (time, 2, y, x) cells east and north of each cell."""
        places = torch.addcmul(self._places, shift, self._cell).permute(0, 2, 3, 1)
        return F.grid_sample(values, places, mode, "border", align_corners=True)

    def regression(self, changes: Tensor, on: Tensor, block: int) -> tuple[Tensor, Tensor]:
        """The local slope of one field's eddies on another's, and the share that it explains."""
        y, x = self.eddies(changes, block), self.eddies(on, block)
        products = torch.stack(
            [(one * other).sum((0, 1)) for one, other in ((x, y), (x, x), (y, y))]
        )
        xy, xx, yy = self.mean(products[:, None], 8, 5)
        slope = xy / xx.clamp(min=1e-30)
        return slope, (slope * xy / yy.clamp(min=1e-30)).clamp(0, 1)


def carried(patch: Patch, past: Tensor, currents: Tensor) -> tuple[Tensor, Tensor]:
    """Semi-Lagrangian advection of a tracer.

    Like every `Relation.forecast`, it takes the field's last frames and the other field's from the
    same first day on into its forecast. It gives the coming changes, and their weight in a blend.
    """
    days, past = len(past) - 1, patch.filled(past)
    daily = (currents[1:] + currents[:-1]) * (_DAY / 2 / patch.km)

    def upstream(velocity: Tensor) -> Tensor:
        return -patch.at(velocity, -velocity / 2)

    moved = patch.at(past[:-1], upstream(daily[:days]), "bicubic") - past[:-1]
    slope, explained = patch.regression(past.diff(dim=0), moved, 4)
    # Noise in the currents halves a slope that should be 1. Below that, the tracer does lag.
    origins = list(upstream(daily[days:] * (2 * slope).clamp(0, 1)).split(1))
    for step in range(1, len(origins)):
        origins[step] = origins[step] + patch.at(origins[step - 1], origins[step])
    shift, last = torch.cat(origins), past[-1:]
    coming = patch.at(last.expand(len(shift), -1, -1, -1), shift, "bicubic")
    at_sea = patch.at(patch.sea.expand_as(coming), shift) > 0.5
    weight = explained * (slope > 0) * (0.5 + 0.4 * explained**6)
    return coming - last, weight * at_sea


def heaved(patch: Patch, past: Tensor, level: Tensor, most: float = 0.5) -> tuple[Tensor, Tensor]:
    """Isotherms sink under a high sea level, as far as they have lately."""
    days = len(past) - 1
    slope, explained = patch.regression(past.diff(dim=0), level[: days + 1].diff(dim=0), 8)
    return slope * (level[days + 1 :] - level[days]), most * (explained - _BY_CHANCE).relu().sqrt()


def geostrophic(patch: Patch, past: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """Currents follow the contours of sea level. The regression finds g / f, or that it fails."""
    north, east = torch.gradient(patch.filled(level), dim=(-2, -1))
    return heaved(patch, past, torch.cat([-north / patch.km[1], east / patch.km[0]], 1), 0.3)


class Relation(NamedTuple):
    source: str
    """The kind of field that helps."""
    forecast: Callable[[Patch, Tensor, Tensor], tuple[Tensor, Tensor]]
    block: int
    """The scale of `Patch.eddies` up to which it counts."""


def relations(record: Record, field: Field) -> list[Relation]:
    """Those that the record's other fields offer to a field."""
    found = []
    if field.kind == "currents":
        found = [Relation("sea_level", geostrophic, 8)]
    elif field.kind in ("temperature", "salinity"):
        found = [Relation("currents", carried, 4)]
        found += [Relation("sea_level", heaved, 8)] * (record.metres >= _SHALLOWEST_THERMOCLINE)
    usable = record.grid.geographic and record.step_days == 1 and min(record.grid.shape) > 2
    kinds = {other.kind for other in record.fields}
    return [relation for relation in found if usable and relation.source in kinds]


class Coupled(Wrapper):
    """Moves a forecast, and its members, toward what `Inputs.others` imply."""

    def __init__(self, inner: Predictor, relations: list[Relation]) -> None:
        super().__init__(inner)
        self.relations = relations

    @torch.inference_mode()
    def __call__(self, inputs: Inputs) -> Prediction:
        made, grid = self.inner(inputs), self.record.grid.band(inputs.cells[0])
        leads = np.arange(inputs.steps)
        fading = np.exp(-(leads + 1 - _LEADS).clip(0) / _FADING).astype(np.float32)
        for relation in self.relations:
            other = inputs.others[relation.source]
            for at in np.ndindex(made.mean.shape[:2]):
                days = min(_DAYS, int(inputs.starts[at[0]]), inputs.frames.shape[2] - 1)
                own, helping = (
                    np.concatenate([frames[at][-days - 1 :], mean[at][:_LEADS]])
                    for frames, mean in ((inputs.frames, made.mean), other)
                )
                change = _correction(relation, own, helping, days, grid)
                change = change[leads.clip(max=len(change) - 1)] * fading[:, None, None, None]
                made.mean[at] += change
                if made.members is not None:
                    made.members[at[0], :, at[1]] += change
        return made


def _correction(
    relation: Relation, own: np.ndarray, helping: np.ndarray, days: int, grid: Grid
) -> np.ndarray:
    """What to add to a forecast, from two fields' `days` + 1 last frames and their forecasts."""
    wrap = _WRAP * grid.periodic
    field, source = (
        torch.from_numpy(np.pad(each, [(0, 0)] * 3 + [(wrap, wrap)], "wrap"))
        for each in (own, helping)
    )
    sea = (field.sum((0, 1), keepdim=True) + source.sum((0, 1), keepdim=True)).isfinite()
    patch = Patch(sea, grid)
    # About its mean, since float32 would lose a salinity's small changes in the interpolation.
    field = (field - field[days].nanmean()).where(sea, 0)
    changes, weight = relation.forecast(patch, field[: days + 1], source.where(sea, 0))
    difference = (changes - (field[days + 1 :] - field[days])).where(weight > 0, 0)
    correction = weight * patch.eddies(difference, relation.block)
    return correction[..., wrap : wrap + grid.shape[1]].numpy()
