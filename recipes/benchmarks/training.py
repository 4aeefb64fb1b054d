"""`fit`, whole, beside the same number of bare training steps."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import xdyad
from recipes.benchmarks.case import Case
from recipes.benchmarks.forecast import run
from recipes.benchmarks.grids import record
from xdyad.models.base import Batch
from xdyad.models.registry import DEFAULT_PRESET, PRESETS

STEPS = 100


def bare_steps(batch: Batch) -> None:
    network = xdyad.load_model().networks[0].train()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)
    for _ in range(STEPS):
        network.loss(batch).backward()
        optimizer.step()
        optimizer.zero_grad()


def cases(folder: Path) -> Iterator[Case]:
    ds = record(400, 128)
    batch = next(iter(ds.dyad.batches(60, batch_size=PRESETS[DEFAULT_PRESET].batch_size)))
    ds.dyad.fit(max_steps=1, progress=False)
    yield Case(
        f"fit, {STEPS} steps, 128 x 128 currents, 400 days",
        partial(ds.dyad.fit, max_steps=STEPS, patience=None, progress=False),
        partial(bare_steps, batch),
        "the bare steps on one batch",
        "at most 1.15 times the time",
        repeats=1,
    )
    for days in (400, 4000):
        record(days, 64).to_netcdf(path := folder / f"{days}.nc")
        command = ("-m", "xdyad", "train", path, "-o", folder / "own.safetensors", "--max-steps", 5)
        yield Case(f"xdyad train, 5 steps, 64 x 64 currents, {days} days", run(*command), repeats=1)
