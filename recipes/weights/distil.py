"""Tune the whole network to give from one view what it gave from two. It resumes after a kill.

python -m recipes.weights.distil runs/weights/corrected.safetensors

The teacher is the starting network's mean over a window and its mirror image. On seas that are new
to it, the target is partly the truth. The result is bundled.safetensors in `--folder`.

What is to be learned is small beside what is known, and the noise of Muon's and Adam's steps
swamps it. So the steps follow a damped natural gradient, whose curvature is measured once, in each
matrix's Kronecker eigenbasis (George et al., 2018).
"""

import math
from collections.abc import Callable, Iterable
from copy import deepcopy
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
import typer
from torch import Tensor

import xdyad
from recipes.weights.correction import CPU, real
from recipes.weights.examples import as_batch
from recipes.weights.mixture import Mixture
from xdyad._dask import progress_bar
from xdyad._files import whole_file
from xdyad._threads import map_ahead
from xdyad.models.base import Batch, Window, known_mean
from xdyad.models.dyad_v1 import DyAdV1, extract
from xdyad.models.dyad_v2 import DyAdV2
from xdyad.simulate.draws import Draws

_WINDOWS = 3  # from each of a batch's sources
_SPREAD_WEIGHT = 0.03
_PROBES = 12  # batches that measure the curvature
_DAMPING, _MOMENTUM, _AVERAGE = 3e-4, 0.7, 0.99
_LARGEST = 1.5  # step, over the median one
_STEPS_BETWEEN_CHECKPOINTS = 20
_CELLS = (1, 2, 3, 4)


class Source(NamedTuple):
    share: float
    """Of the windows."""
    truth: float = 0
    """The share of the truth in the target; the rest is the teacher's forecast."""
    windows: tuple[str, int, str | None, float] | None = None
    """Arguments of `real`, for a series that `Mixture` does not have."""


# A batch takes one source from each table, so that no step serves one kind of field alone.
TABLES = (
    {
        "currents": Source(8),
        "agulhas": Source(6),
        "agulhas backward": Source(2),
        "med currents": Source(2),
    },
    {
        "sea_level": Source(4),
        "med": Source(3),
        "med backward": Source(1),
        "agulhas": Source(4),
        "salinity": Source(1),
    },
    {"pacific": Source(1, 0.4, ("pacific_sst", 1800, "sst", 0))},
    {
        "temperature": Source(1),
        "tasman": Source(2),
        "azores": Source(2),
        "azores transplanted": Source(1),
        "thermocline": Source(4, 0.4),
        "neus": Source(5, 0.4, ("neus_sst", 700, None, 0.35)),
        "ice": Source(2, 0.4, ("pacific_sst", 200, "ice", 0)),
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


class Teacher:
    """Makes the lessons; a step always gets the same ones."""

    def __init__(self, network: DyAdV2, mixture: Mixture) -> None:
        self.network = network
        self.samplers = {
            name: sampler(source, name, mixture)
            for table in TABLES
            for name, source in table.items()
        }

    def batch(self, step: int) -> list[Lesson]:
        rng, lessons = np.random.default_rng(step), []
        for table in TABLES:
            shares = np.array([source.share for source in table.values()])
            name = rng.choice(list(table), p=shares / shares.sum())
            windows = self.samplers[name](int(rng.integers(2**62)))
            lessons.append(self.lesson(*windows, table[name].truth))
        return lessons

    @torch.no_grad()
    def lesson(self, window: Window, truth: Tensor, share: float) -> Lesson:
        window, truth, *_ = self.network.training_view(Batch(window, truth, *[None] * 3))
        mean, spread, _ = DyAdV1.infer(self.network, window)
        error = (truth - mean).nan_to_num().clamp(-4 * spread, 4 * spread)
        variance = spread.square().lerp(error.square().mean(2, keepdim=True), share)
        return Lesson(window, mean + share * error, variance)


def residuals(student: DyAdV2, lesson: Lesson) -> tuple[Tensor, Tensor]:
    """The misses of the mean, scaled so that their squares sum to its loss; the spread's loss.

    Each window counts in units of the error that is expected of it.
    """
    window, features = lesson.window, extract(lesson.window)
    mean, spread = student.forecast_one(window, features, student.encode_one(window, features).z)
    sea = (features.shared[:, None, :1] > 0).expand_as(spread)
    values = sea.sum(_CELLS) * len(mean) * mean.shape[2]
    weight = (known_mean(lesson.variance, sea, _CELLS) * values).rsqrt().view(-1, 1, 1, 1, 1)
    ratio = lesson.variance / spread.square()
    return (mean - lesson.mean) * sea * weight, known_mean(ratio - ratio.log() - 1, sea) / 2


def loss(student: DyAdV2, lesson: Lesson) -> Tensor:
    misses, surprise = residuals(student, lesson)
    return misses.square().sum() + _SPREAD_WEIGHT * surprise


class Curvature(NamedTuple):
    """Of the loss in one matrix: the eigenvectors of its rows and columns, and the size in each."""

    rows: Tensor
    columns: Tensor
    sizes: Tensor

    @classmethod
    def of(cls, gradients: Iterable[Tensor]) -> "Curvature":
        stack = torch.stack([each.flatten(1) for each in gradients])
        sides = stack.transpose(0, 1).flatten(1), stack.flatten(0, 1).T
        rows, columns = (torch.linalg.eigh(side @ side.T).eigenvectors for side in sides)
        return cls(rows, columns, (rows.T @ stack @ columns).square().mean(0))

    def solve(self, gradient: Tensor) -> Tensor:
        turned = self.rows.T @ gradient.flatten(1) @ self.columns / (self.sizes + _DAMPING)
        return (self.rows @ turned @ self.columns.T).view(gradient.shape)


def curvatures(student: DyAdV2, weights: list[Tensor], teacher: Teacher) -> list[Curvature]:
    """Gradients along random directions have the Gauss-Newton matrix as their covariance."""
    probes = []
    for lesson in (each for step in range(_PROBES) for each in teacher.batch(step)):
        misses, _ = residuals(student, lesson)
        along = (misses * torch.randn_like(misses)).sum()
        probes.append(torch.autograd.grad(along, weights, materialize_grads=True))
    return [Curvature.of(each) for each in zip(*probes, strict=True)]


def distil(teacher: Teacher, steps: int, rate: float, checkpoint: Path) -> DyAdV2:
    student = deepcopy(teacher.network)
    for name, weight in student.named_parameters():
        # The encoder stays as it is, so that its estimates of the labels stay true.
        weight.requires_grad_(weight.ndim > 1 and not name.startswith("encoder."))
    weights = [weight for weight in student.parameters() if weight.requires_grad]
    done, sizes, momenta = 0, [], [torch.zeros_like(weight) for weight in weights]
    averages = [weight.detach().clone() for weight in weights]
    if checkpoint.exists():
        done, state, momenta, averages, saved, sizes = torch.load(checkpoint)
        student.load_state_dict(state)
        measured = [Curvature(*each) for each in saved]
    else:
        measured = curvatures(student, weights, teacher)
    batches = map_ahead(teacher.batch, range(_PROBES + done, _PROBES + steps), threads=1)
    with progress_bar(steps - done, "steps") as advance:
        for step, batch in enumerate(batches, done):
            total = sum(loss(student, lesson) for lesson in batch) / len(batch)
            gradients = torch.autograd.grad(total, weights, materialize_grads=True)
            directions = [each.solve(one) for each, one in zip(measured, gradients, strict=True)]
            size = float(sum(map(torch.sum, torch._foreach_mul(directions, gradients)))) ** 0.5
            sizes.append(size if math.isfinite(size) else math.inf)
            # The curvature is that of usual batches, so an unusual one could throw the weights far.
            share = min(1, _LARGEST * median(sizes) / sizes[-1])
            with torch.no_grad():
                if share > 0:
                    torch._foreach_mul_(directions, share)
                    torch._foreach_lerp_(momenta, directions, 1 - _MOMENTUM)
                torch._foreach_add_(
                    weights, momenta, alpha=-rate * min(1, 1.5 * (1 - step / steps))
                )
                torch._foreach_lerp_(averages, weights, max(1 - _AVERAGE, 4 / (step + 4)))
            if (step + 1) % _STEPS_BETWEEN_CHECKPOINTS == 0:
                kept = student.state_dict(), momenta, averages, list(map(tuple, measured)), sizes
                with whole_file(checkpoint) as scratch:
                    torch.save((step + 1, *kept), scratch)
            advance(1)
    with torch.no_grad():
        torch._foreach_copy_(weights, averages)
    return student


def main(
    start_from: Path,
    folder: Path = Path("runs/weights"),
    steps: int = 1000,
    learning_rate: float = 6e-5,
    seas: int = 96,
) -> None:
    torch.manual_seed(0)
    model = xdyad.load_model(start_from)
    teacher = Teacher(model.networks[0], Mixture(seas, 777, CPU))
    student = distil(teacher, steps, learning_rate, folder / "distil.pt")
    card = model.card.model_copy(deep=True)
    card.training.append({"stage": "distillation", "steps": steps})
    xdyad.Model(card, [student]).save(folder / "bundled.safetensors", half=True)


if __name__ == "__main__":
    typer.run(main)
