"""Fields that help each other: currents carry tracers, and sea level shows the eddies.

Each relation gives a second forecast of a field's eddies and fronts, from another field's forecast.
It counts for as much as that relation explained of the last days' changes nearby, so a sea where
it does not hold keeps the forecast that it had.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from xdyad.cf.grid import Grid
from xdyad.diagnostics.drift import KM_A_DAY
from xdyad.forecast.predictors import Inputs, Prediction, Predictor, Wrapper
from xdyad.record.record import Field, Record

_DAYS = 5  # whose changes show whether a relation holds
_LEADS, _FADING = 10, 5.0  # after which the last correction falls by a factor of e in these steps
_WRAP = 32  # columns
_BY_CHANCE = 0.04  # the share that an unrelated field explains
_SHALLOWEST_THERMOCLINE = 10.0  # metres

Frames = Sequence[Tensor]
"""Each (1, component, y, x). One day's arrays at a time keep a large grid's work small."""
Changes = Iterator[tuple[Tensor, Tensor]]
"""For each lead, the change from the last frame, and its weight in a blend."""


class Patch:
    """Operations on (1, channel, y, x) over the sea cells (1, 1, y, x) of one region."""

    def __init__(self, sea: Tensor, grid: Grid) -> None:
        self.sea = sea.float()
        self._wet: dict[tuple[int, int], Tensor] = {}
        km = np.stack([grid.dx_km, np.full_like(grid.dx_km, grid.dy_km)])
        self.km = torch.tensor(km[..., None], dtype=torch.float32)
        """(2, y, 1): a cell's width and height."""
        height, width = sea.shape[-2:]
        across, down = torch.linspace(-1, 1, width), torch.linspace(-1, 1, height)
        self._places = torch.stack(torch.meshgrid(across, down, indexing="xy"))
        self._cell = 2 / torch.tensor([width - 1, height - 1])[:, None, None]

    def mean(self, values: Tensor, block: int, blocks: int) -> Tensor:
        """Over the sea within a square of `blocks` blocks a side, each of `block` cells."""

        def pooled(each: Tensor) -> Tensor:
            return F.avg_pool2d(F.avg_pool2d(each, block, ceil_mode=True), blocks, 1, blocks // 2)

        if (block, blocks) not in self._wet:
            self._wet[block, blocks] = pooled(self.sea).clamp(min=1e-4)
        coarse = pooled(values * self.sea) / self._wet[block, blocks]
        mean = F.interpolate(coarse, scale_factor=block, mode="bilinear")
        return mean[..., : values.shape[-2], : values.shape[-1]]

    def eddies(self, values: Tensor, block: int) -> Tensor:
        """What is smaller than three blocks; the weather rules what is larger."""
        return (values - self.mean(values, block, 3)).mul_(self.sea)

    def filled(self, values: Tensor) -> Tensor:
        """Land beside the sea takes the sea's values, so that they can be interpolated."""
        return values if self.sea.all() else values.where(self.sea > 0, self.mean(values, 2, 5))

    def at(self, values: Tensor, shift: Tensor, mode: str = "bilinear") -> Tensor:
        """The values `shift` (1, 2, y, x) cells east and north of each cell."""
        places = torch.addcmul(self._places, shift, self._cell).permute(2, 0, 3, 1)
        rows = values.expand(len(places), -1, -1, -1)  # torch shares a batch among its threads
        return F.grid_sample(rows, places, mode, "border", align_corners=True).transpose(0, 2)

    def regression(self, past: Frames, on: Iterable[Tensor], block: int) -> tuple[Tensor, Tensor]:
        """The local slope of the daily changes' eddies on others, and the share explained."""
        products = self.sea.new_zeros(3, *self.sea.shape[1:])
        for (before, after), other in zip(pairwise(past), on, strict=False):
            y, x = self.eddies(after - before, block), self.eddies(other, block)
            for total, (one, two) in zip(products, ((x, y), (x, x), (y, y)), strict=True):
                total += (one * two).sum(1)
        xy, xx, yy = self.mean(products, 8, 5)
        slope = xy / xx.clamp(min=1e-30)
        return slope, (slope * xy / yy.clamp(min=1e-30)).clamp(0, 1)


def carried(patch: Patch, past: Frames, currents: Iterator[Tensor]) -> Changes:
    """Semi-Lagrangian advection of a tracer.

    Like every `Relation.forecast`, it takes the field's last frames and the other field's from the
    same first day on into its forecast.
    """
    past, cells = [patch.filled(frame) for frame in past], KM_A_DAY / 2 / patch.km
    daily = ((before + after).mul_(cells) for before, after in pairwise(currents))

    def upstream(velocity: Tensor) -> Tensor:
        return patch.at(velocity, velocity / -2).neg_()

    moved = (patch.at(frame, upstream(next(daily)), "bicubic") - frame for frame in past[:-1])
    slope, explained = patch.regression(past, moved, 4)
    weight = explained * (slope > 0) * (0.5 + 0.4 * explained**6)
    # Noise in the currents halves a slope that should be 1. Below that, the tracer does lag.
    speed, origin = (2 * slope).clamp(0, 1), None
    for velocity in daily:
        step = upstream(velocity.mul_(speed))
        origin = step if origin is None else patch.at(origin, step).add_(step)
        at_sea = patch.at(patch.sea, origin).round_()
        yield patch.at(past[-1], origin, "bicubic").sub_(past[-1]), at_sea.mul_(weight)


def heaved(patch: Patch, past: Frames, level: Iterator[Tensor], most: float = 0.5) -> Changes:
    """Isotherms sink under a high sea level, as far as they have lately."""
    known = list(islice(level, len(past)))
    slope, explained = patch.regression(past, (b - a for a, b in pairwise(known)), 8)
    weight = most * (explained - _BY_CHANCE).relu().sqrt()
    return ((slope * (coming - known[-1]), weight) for coming in level)


def geostrophic(patch: Patch, past: Frames, level: Iterator[Tensor]) -> Changes:
    """Currents follow the contours of sea level. The regression finds g / f, or that it fails."""
    slopes = (torch.gradient(patch.filled(frame), dim=(-2, -1)) for frame in level)
    flow = (torch.cat([-north / patch.km[1], east / patch.km[0]], 1) for north, east in slopes)
    return heaved(patch, past, flow, 0.3)


class Relation(NamedTuple):
    source: str
    """The kind of field that helps."""
    forecast: Callable[[Patch, Frames, Iterator[Tensor]], Changes]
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
        for relation, at in product(self.relations, np.ndindex(made.mean.shape[:2])):
            days = min(_DAYS, int(inputs.starts[at[0]]), inputs.frames.shape[2] - 1)
            own, helping = (
                [*frames[at][-days - 1 :], *mean[at][:_LEADS]]
                for frames, mean in ((inputs.frames, made.mean), inputs.others[relation.source])
            )
            changes = _corrections(relation, own, helping, days, grid)
            for lead in range(inputs.steps):
                if lead < _LEADS:
                    change = next(changes)
                else:
                    change *= math.exp(-1 / _FADING)
                made.mean[at][lead] += change
                if made.members is not None:
                    made.members[at[0], :, at[1], lead] += change
        return made


def _corrections(
    relation: Relation, own: list[np.ndarray], helping: list[np.ndarray], days: int, grid: Grid
) -> Iterator[np.ndarray]:
    """What to add at each lead, from two fields' `days` + 1 last frames and their forecasts."""
    wrap = _WRAP * grid.periodic

    def wrapped(frame: np.ndarray) -> Tensor:
        return torch.from_numpy(np.pad(frame[None], [(0, 0)] * 3 + [(wrap, wrap)], "wrap"))

    sea = wrapped(np.isfinite(sum(frame.sum(0, keepdims=True) for frame in (*own, *helping))))
    # About its mean, since float32 would lose a salinity's small changes in the interpolation.
    patch, mean = Patch(sea, grid), wrapped(own[days]).nanmean()
    field = (wrapped(frame).sub_(mean).where(sea, 0) for frame in own)
    past = list(islice(field, days + 1))
    changes = relation.forecast(patch, past, (wrapped(frame).where(sea, 0) for frame in helping))
    for (change, weight), forecast in zip(changes, field, strict=True):
        difference = (change - forecast).add_(past[-1]).where(weight > 0, 0)
        correction = patch.eddies(difference, relation.block).mul_(weight)
        yield correction[0, ..., wrap : wrap + grid.shape[1]].numpy()
