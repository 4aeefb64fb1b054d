"""Train the second generation's correction, on a CPU. It resumes after a kill.

python -m recipes.weights.correction

The first generation stays as it is, so each window goes through it once, and what comes out is
kept. The correction then learns from those in a minute. `--first` takes a file of either
generation; the result is corrected.safetensors in `--folder`, for `recipes.weights.distil`.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import typer
import xarray as xr
from torch import Tensor
from torch.nn import functional as F

import xdyad
from recipes.protocol import PACIFIC_HELD_OUT, SERIES, data_path
from recipes.weights.examples import TWO_YEARS, as_batch
from recipes.weights.mixture import Mixture
from recipes.weights.views import PAST
from xdyad._files import whole_file
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.diagnostics.regression import FEWEST_FRAMES
from xdyad.diagnostics.tiles import TILE, cut_tile, tile_corners
from xdyad.models.base import CONDITIONING_KINDS, Window
from xdyad.models.card import Span
from xdyad.models.dyad_v1 import (
    BLOCK,
    DyAdV1,
    Features,
    conditioning,
    extract,
    growth,
    mirror_window,
    mirrored,
)
from xdyad.models.dyad_v2 import Correction
from xdyad.models.file import build_network
from xdyad.models.windows import make_window
from xdyad.record.gaps import bridge
from xdyad.record.record import Record
from xdyad.record.standardize import as_record
from xdyad.simulate.draws import Draws
from xdyad.training.muon import Muon

Windows = Iterator[tuple[Window, Tensor]]
"""Single windows, each with the frames that followed."""
Example = dict[str, Tensor]
CPU = torch.device("cpu")
_UNNAMED = 0.12  # or every named scalar would be taken for sea ice


def opened(name: str, variable: str | None, held_out: bool) -> tuple[Record, int]:
    """The part of a series to learn from or to choose on, and the position of its first start."""
    if name == "pacific_sst":
        ds = xr.load_dataset(data_path("series", "pacific_sst.nc"))[[variable]]
        inside = (ds.longitude % 360 > PACIFIC_HELD_OUT[0]) & (
            ds.longitude % 360 < PACIFIC_HELD_OUT[1]
        )
        return as_record(ds.where(inside == held_out), variables=variable), 19 if held_out else 10
    series = SERIES[name]
    record = as_record(series.open(), until=series.first_start if held_out else series.learn_to)
    first = record.position(series.learn_to) if series.learn_to else 19
    return record, first if held_out else 800


def real(
    name: str, count: int, variable: str | None = None, short: float = 0, held_out: bool = False
) -> Windows:
    """Windows as a forecast meets them; the share `short` as if the record were under two years."""
    record, first = opened(name, variable, held_out)
    field, rng = record.fields[0], np.random.default_rng(0)
    climatology, wet = RunningClimatology(record, field), record.mask(field)
    if variable == "ice":
        wet &= record.read(field, 0, len(record.positions)).std(1)[:, 0] > 0.03
    corners = tile_corners(wet, TILE, TILE // 2)
    corners = corners[[wet[0, y : y + TILE, x : x + TILE].sum() >= 400 for _, y, x in corners]]
    starts = record.positions[
        (record.positions >= first) & (record.positions <= record.position() - BLOCK)
    ]
    pairs = len(starts) * len(corners)

    def tile(values: np.ndarray) -> Tensor:
        return torch.tensor(cut_tile(values[0], 0, 0))[None]

    for pair in np.unique(((np.arange(count) + rng.random(count)) * pairs / count).astype(int)):
        start, corner = int(starts[pair // len(corners)]), corners[pair % len(corners)]
        cells = slice(corner[1], corner[1] + TILE), slice(corner[2], corner[2] + TILE)
        frames = tile(bridge(record.read(field, start + 1 - PAST, start + 1, *cells)).frames)
        normal = tile(climatology.at(start, start + np.arange(1 + BLOCK), *cells))
        window = make_window(record, field, frames, corner[None], start, climatology, normal)
        if rng.random() < short:
            days = int(math.exp(rng.uniform(math.log(12), math.log(TWO_YEARS))))
            frames[:, : max(PAST - days, 0)] = math.nan
            fitted = int(days * rng.uniform(0.89, 1)) * (days >= FEWEST_FRAMES)
            seen = tile(record.read(field, start + 1 - days, start + 1, *cells))[:, :fitted]
            mean = seen.nanmean(1, keepdim=True).expand_as(normal)
            window = window._replace(
                frames=frames, normal=mean, record=torch.tensor([1.0 * fitted])
            )
        yield window, tile(record.read(field, start + 1, start + 1 + BLOCK, *cells))


@cache
def _mixture() -> Mixture:
    return Mixture(24, 777, CPU)


def simulated(sources: list[str], count: int) -> Windows:
    for seed in range(count // 10):
        examples = _mixture().sources[sources[seed % len(sources)]](Draws(10, seed, CPU))
        batch = as_batch([examples], Draws(10, 500 + seed, CPU))
        for at in range(10):
            yield Window(*(part[at, None] for part in batch.window)), batch.targets[at, None]


class Source(NamedTuple):
    windows: Callable[[], Windows]
    share: float = 0
    """Of the batches; 0 for a source that only validates."""
    caution: float = 0
    """The share of the first generation's own forecast in the target; the rest is the truth."""
    both_views: bool = False
    """Whether that forecast is the mean of two views."""


_TEMPERATURES = ["temperature", "temperature", "tasman transplanted", "azores transplanted"]
LEARNED = {
    "neus": Source(partial(real, "neus_sst", 900, short=0.3), 4, 0.1),
    "tasman": Source(partial(real, "tasman_sst", 600, short=0.35), 4, 0.1),
    "azores": Source(partial(real, "azores_sst", 700, short=0.35), 4, 0.1),
    # Its 64 days hold few weather events, however many its cells.
    "pacific": Source(partial(real, "pacific_sst", 2500, "sst"), 4, 0.6),
    "ice": Source(partial(real, "pacific_sst", 250, "ice"), 1.5),
    "simulated temperature": Source(partial(simulated, _TEMPERATURES, 240), 2, 0.6, True),
    "simulated salinity": Source(partial(simulated, ["salinity"], 80), 1, 0.8, True),
}
HELD_OUT = {
    f"held-out {label}": Source(partial(real, *what, held_out=True), both_views=True)
    for label, what in {
        "tasman": ("tasman_sst", 120),
        "azores": ("azores_sst", 120),
        "neus": ("neus_sst", 120),
        "west med": ("west_med_sst", 100),
        "pacific": ("pacific_sst", 160, "sst"),
        "ice": ("pacific_sst", 50, "ice"),
    }.items()
}


@torch.no_grad()
def through_first(network: DyAdV1, window: Window, truth: Tensor) -> Example:
    """What the correction needs. Fields are changes from the last frame, in the unit of change."""
    features, last = extract(window), window.frames[0, -1]
    mean, spread = network.forecast_one(window, features, network.encode_one(window, features).z)
    fields = {"mean": mean, "truth": truth, "seasonal": features.base}
    fields = {name: (values - last) / features.unit for name, values in fields.items()}
    fields |= {"spread": spread / features.unit, "maps": features.maps, "shared": features.shared}
    example = {name: values[0].clamp(-6e4, 6e4).half() for name, values in fields.items()}
    return example | {
        "known": conditioning(window, features)[0],
        "stats": features.statistics[0],
        "unit": features.unit[0],
        "lat": window.latitude[0],
    }


def examples_of(source: Source, network: DyAdV1, path: Path) -> list[Example]:
    if not path.exists():
        made = []
        for number, own in enumerate(source.windows()):
            views = [own, (mirror_window(own[0]), mirrored(own[1]))]
            pair = [
                through_first(network, *view)
                for view in (views if source.both_views else [views[number % 2]])
            ]
            if source.both_views:
                pair[0]["other"], pair[1]["other"] = (mirrored(each["mean"]) for each in pair[::-1])
            made += pair
        with whole_file(path) as scratch:
            torch.save(made, scratch)
    return torch.load(path, mmap=True)


def collated(examples: list[Example]) -> Example:
    """One batch, 0 on land but for the truth, which is NaN."""
    height, width = (max(each["shared"].shape[axis] for each in examples) for axis in (-2, -1))

    def padded(values: Tensor, fill: float) -> Tensor:
        if values.ndim < 3:
            return values
        rows, cols = height + -height % 4 - values.shape[-2], width + -width % 4 - values.shape[-1]
        return F.pad(values, (0, cols, 0, rows), value=fill)

    batch = {
        name: torch.stack(
            [padded(each[name], math.nan if name == "truth" else 0) for each in examples]
        ).float()
        for name in examples[0]
    }
    return {name: each if name == "truth" else each.nan_to_num() for name, each in batch.items()}


def corrected(correction: Correction, batch: Example) -> tuple[Tensor, Tensor]:
    features = Features(batch["maps"], batch["shared"], batch["stats"], *[batch["unit"]] * 4)
    change, spread = (
        part / growth(CPU) for part in (batch["mean"] - batch["seasonal"], batch["spread"])
    )
    log_spread = spread.clamp(min=math.exp(-6)).log()
    added, widened = correction(features, batch["known"], change[:, :, 0], log_spread[:, :, 0])
    return batch["mean"] + growth(CPU) * added[:, :, None], batch["spread"] * widened[
        :, :, None
    ].exp()


def _unnamed(known: Tensor) -> Tensor:
    """The conditioning as it would be for a field of no known kind."""
    known = known.clone()
    known[:, :7] = known[:, 17:21] = 0
    known[:, CONDITIONING_KINDS.index("scalar")] = 1
    return known


def loss(correction: Correction, batch: Example, caution: float) -> Tensor:
    known, truth = batch["truth"].isfinite(), batch["truth"].nan_to_num()

    def mean(values: Tensor) -> Tensor:
        return (values * known).sum((1, 2, 3, 4)) / known.sum((1, 2, 3, 4)).clamp(min=1)

    forecast, spread = corrected(correction, batch)
    target = truth.lerp((batch["mean"] + batch.get("other", batch["mean"])) / 2, caution)
    squared = mean((forecast - target).square()) * 2 / (1 + mean((batch["mean"] - truth).square()))
    spread = spread + 1e-4
    surprise = ((forecast.detach() - truth) / spread).clamp(-12, 12).square() / 2 + spread.log()
    return (squared + 0.03 * mean(surprise)).mean()


def train(correction: Correction, examples: dict[str, list[Example]], steps: int) -> None:
    rng, shares = np.random.default_rng(0), np.array([each.share for each in LEARNED.values()])
    optimizer = Muon(correction.parameters(), lr=3e-3, weight_decay=0.1)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 4e-3 * min((step + 1) / 20, 1 - step / steps)
        for name in rng.choice(list(LEARNED), 3, p=shares / shares.sum()):
            own = examples[name]
            batch = collated([own[at] for at in rng.integers(len(own), size=4)])
            if rng.random() < _UNNAMED:
                batch["known"] = _unnamed(batch["known"])
            loss(correction, batch, LEARNED[name].caution).backward()
        torch.nn.utils.clip_grad_norm_(correction.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def report(correction: Correction, examples: list[Example]) -> str:
    """RMSE over persistence's, of the northern views."""
    northern, sums = [each for each in examples if each["lat"] >= 0], torch.zeros(5)
    for first in range(0, len(northern), 4):
        batch = collated(northern[first : first + 4])
        forecast, spread = corrected(correction, batch)
        weight = (batch["unit"] ** 2 * batch["lat"].deg2rad().cos()).view(-1, 1, 1, 1, 1)
        two, truth = (batch["mean"] + batch["other"]) / 2, batch["truth"]
        systems = (0, two, batch["mean"], forecast, truth + spread)
        sums += torch.stack([((each - truth).square() * weight).nansum() for each in systems])
    _, two, one, ours, spread = (sums / sums[0]).sqrt().tolist()
    return f"two views {two:.4f}, one {one:.4f}, corrected {ours:.4f}, spread {spread:.4f}"


def main(first: Path | None = None, folder: Path = Path("runs/weights"), steps: int = 700) -> None:
    model = xdyad.load_model(first)
    card, weights = model.card.model_copy(deep=True), model.networks[0].state_dict()
    weights = {name: each for name, each in weights.items() if not name.startswith("correction.")}
    network = build_network(card.architectures[0].model_copy(update={"preset": "dyad"}))
    network.load_state_dict(weights)
    examples = {
        name: examples_of(source, network, folder / f"{name.replace(' ', '-')}.pt")
        for name, source in (LEARNED | HELD_OUT).items()
    }

    torch.manual_seed(0)
    card.architectures[0].preset = "dyad-2"
    second = build_network(card.architectures[0])
    second.load_state_dict(weights, strict=False)
    train(second.correction, examples, steps)
    for name in HELD_OUT:
        print(f"{name}: {report(second.correction, examples[name])}")

    for name, variable in (("neus_sst", None), ("pacific_sst", "sst")):
        record, _ = opened(name, variable, held_out=False)
        if (span := Span.of(record, record.position())) not in card.trained_spans:
            card.trained_spans.append(span)
    card.sources = list(
        dict.fromkeys([*card.sources, "NOAA OISST v2, with its sea ice (NOAA NCEI)"])
    )
    card.training = [*card.training[:3], {"stage": "correction", "steps": steps}]
    xdyad.Model(card, [second]).save(folder / "corrected.safetensors", half=True)


if __name__ == "__main__":
    typer.run(main)
