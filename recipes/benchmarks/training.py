"""`fit`, whole, beside the same number of bare training steps."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import xarray as xr

import xdyad
from recipes.benchmarks.case import Case, command
from recipes.benchmarks.grids import record
from recipes.paper.rows import REDUCED
from xdyad.models.base import Batch, Network
from xdyad.models.registry import DEFAULT_PRESET, PRESETS
from xdyad.record.standardize import as_record

STEPS = 20


def bare_steps(network: Network, batch: Batch, steps: int) -> None:
    """The steps are shared among the network's stages, as `fit` shares them."""
    optimizer = torch.optim.AdamW(network.train().parameters(), 1e-6)
    for stage in network.stages():
        for name, weight in network.named_parameters():
            weight.requires_grad_(stage.trains(name))
        for _ in range(max(steps // len(network.stages()), 1)):
            stage.loss(batch._replace(targets=batch.targets[:, : stage.steps])).backward()
            optimizer.step()
            optimizer.zero_grad()


def beside_bare_steps(
    name: str, ds: xr.Dataset, preset: str, steps: int, batch_size: int, **options: Any
) -> Case:
    fit = partial(ds.dyad.fit, preset=preset, batch_size=batch_size, patience=None, **options)
    network = fit(max_steps=1).network_for(as_record(ds).fields[0])
    history = network.history + network.lookback
    batch = next(iter(ds.dyad.batches(history, PRESETS[preset].steps, batch_size)))
    bare = partial(bare_steps, network, batch, steps)
    target = "at most 3 times the time"
    return Case(name, partial(fit, max_steps=steps), bare, "its bare steps on one batch", target, 1)


def short_fits(presets: Iterable[str] = PRESETS) -> Iterator[Case]:
    """The paper's networks are reduced and take two windows a batch, or this would take hours."""
    flow = xdyad.samples.smoke(buoyancy=[10], frames=120)
    for preset in presets:
        size = PRESETS[preset].batch_size if PRESETS[preset].network.universal else 2
        name = f"fit, {preset}, 2 steps of {size} windows on one tile"
        yield beside_bare_steps(name, flow, preset, 2, size, options=REDUCED.get(preset))


def cases(folder: Path) -> Iterator[Case]:
    name = f"fit, {STEPS} steps, 128 x 128 currents, 400 days"
    size = PRESETS[DEFAULT_PRESET].batch_size
    yield beside_bare_steps(name, record(400, 128), DEFAULT_PRESET, STEPS, size)
    yield from short_fits()
    for days in (400, 4000):
        record(days, 64).to_netcdf(path := folder / f"{days}.nc")
        run = partial(command, "train", path, "-o", folder / "own.safetensors", "--max-steps", 2)
        yield Case(f"xdyad train, 2 steps, 64 x 64 currents, {days} days", run, repeats=1)
