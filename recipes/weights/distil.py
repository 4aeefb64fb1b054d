"""Tune the whole network to give from one view what it gave from two. It resumes after a kill.

python -m recipes.weights.distil runs/weights/corrected.safetensors

The teacher is the starting network's mean over a window and its mirror image. On seas that are new
to it, the target is partly the truth. The result is bundled.safetensors in `--folder`.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import typer
from torch import Tensor

import xdyad
from recipes.weights.correction import CPU, real
from recipes.weights.examples import as_batch
from recipes.weights.mixture import Mixture
from xdyad.models.base import Window, known_mean
from xdyad.models.dyad_v1 import DyAdV1, extract, mirrored
from xdyad.models.dyad_v2 import DyAdV2, in_the_north, where_south
from xdyad.simulate.draws import Draws
from xdyad.training.loop import Schedule, StreamStart, train

_WINDOWS = 3  # from each of a batch's sources
_SPREAD_WEIGHT = 0.03


class Source(NamedTuple):
    share: float
    """Of the windows."""
    truth: float = 0
    """The share of the truth in the target; the rest is the teacher's forecast."""
    windows: tuple[str, int, str | None, float] | None = None
    """Arguments of `real`, for a series that `Mixture` does not have."""


# A batch takes one source from each table, so that no step serves one kind of field alone.
TABLES = (
    {"currents": Source(1)},
    {
        "agulhas": Source(6),
        "agulhas backward": Source(2),
        "med currents": Source(2),
        "med currents backward": Source(1),
    },
    {"sea_level": Source(5), "med": Source(3), "med backward": Source(2), "salinity": Source(1)},
    {
        "temperature": Source(2),
        "tasman": Source(2),
        "azores": Source(2),
        "azores transplanted": Source(2),
        "thermocline": Source(3, 0.25),
        "neus": Source(2, 0.1, ("neus_sst", 300, None, 0.3)),
        "pacific": Source(4, 0.1, ("pacific_sst", 700, "sst", 0)),
        "ice": Source(1, 0.25, ("pacific_sst", 200, "ice", 0)),
    },
)


class Lesson(NamedTuple):
    """Northern windows, the target of their forecast, and that of its variance."""

    window: Window
    mean: Tensor
    variance: Tensor


def sampler(source: Source, name: str, mixture: Mixture) -> Callable[[int], tuple[Window, Tensor]]:
    """From a seed to a few windows and what followed them."""
    pool = list(real(*source.windows)) if source.windows else []

    def sample(seed: int) -> tuple[Window, Tensor]:
        if not pool:
            draws = Draws(_WINDOWS, seed, CPU)
            return as_batch([mixture.sources[name](draws)], draws)[:2]
        chosen = np.random.default_rng(seed).choice(len(pool), _WINDOWS, replace=False)
        windows, truth = zip(*(pool[at] for at in chosen), strict=True)
        return Window(*map(torch.cat, zip(*windows, strict=True))), torch.cat(truth)

    return sample


@torch.no_grad()
def lesson(teacher: DyAdV2, window: Window, truth: Tensor, share: float) -> Lesson:
    window, truth = in_the_north(window), where_south(window, mirrored(truth), truth)
    mean, spread, _ = DyAdV1.infer(teacher, window)
    error = (truth - mean).nan_to_num().clamp(-4 * spread, 4 * spread)
    variance = spread.square().lerp(error.square().mean(2, keepdim=True), share)
    return Lesson(window, mean + share * error, variance)


def lessons(teacher: DyAdV2, mixture: Mixture, place: StreamStart) -> Iterator[list[Lesson]]:
    sources = {name: source for table in TABLES for name, source in table.items()}
    samplers = {name: sampler(source, name, mixture) for name, source in sources.items()}
    for step in count(place.step):
        rng, batch = np.random.default_rng(step), []
        for table in TABLES:
            shares = np.array([source.share for source in table.values()])
            name = rng.choice(list(table), p=shares / shares.sum())
            windows = samplers[name](int(rng.integers(2**62)))
            batch.append(lesson(teacher, *windows, table[name].truth))
        yield batch


def miss(student: DyAdV2, window: Window, target: Tensor, variance: Tensor) -> Tensor:
    """The squared distance from the target, in units of the error to expect of each window."""
    features = extract(window)
    mean, spread = student.forecast_one(window, features, student.encode_one(window, features).z)
    sea = (features.shared[:, None, :1] > 0).expand_as(spread)
    cells, ratio = (1, 2, 3, 4), variance / spread.square()
    squared = known_mean((mean - target).square().mean(2, keepdim=True), sea, cells)
    surprise = known_mean(ratio - ratio.log() - 1, sea) / 2
    return (squared / known_mean(variance, sea, cells)).mean() + _SPREAD_WEIGHT * surprise


def main(
    start_from: Path,
    folder: Path = Path("runs/weights"),
    steps: int = 1100,
    learning_rate: float = 3e-4,
    seas: int = 96,
) -> None:
    model = xdyad.load_model(start_from)
    teacher, card = model.networks[0], model.card.model_copy(deep=True)
    student = deepcopy(teacher).requires_grad_()
    student.encoder.requires_grad_(False)  # so that its estimates of the labels stay true
    schedule = Schedule(
        max_steps=steps,
        learning_rate=learning_rate,
        weight_decay=0,
        muon=True,
        average=0.99,
        patience=None,
        device="cpu",
        checkpoint=folder / "distil.ckpt",
    )
    history = train(
        student,
        lambda batch: sum(miss(student, *each) for each in batch) / len(batch),
        partial(lessons, teacher, Mixture(seas, 777, CPU)),
        None,
        schedule,
    )
    card.training.append({"stage": "distillation", "steps": steps, "seconds": history.seconds})
    xdyad.Model(card, [student]).save(folder / "bundled.safetensors", half=True)


if __name__ == "__main__":
    typer.run(main)
