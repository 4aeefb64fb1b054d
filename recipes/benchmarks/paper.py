"""The default forecast beside the paper's DyAd+ResNet at its published size."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from recipes.benchmarks.case import Case
from recipes.benchmarks.grids import record
from xdyad.models.base import predict
from xdyad.models.card import Architecture
from xdyad.models.file import build_network
from xdyad.training.initial import OCEAN_LABELS


def cases(folder: Path) -> Iterator[Case]:
    ds = record(30, 256).fillna(0.1)  # all sea, so that no tile is dropped
    window = next(iter(ds.dyad.batches(batch_size=16, shuffle=False))).window
    network = build_network(Architecture(preset="paper", components=2, labels=OCEAN_LABELS)).eval()
    recent = ds.isel(time=slice(20))
    recent.dyad.forecast()
    yield Case(
        "forecast, 256 x 256 currents, 20 frames, the whole call, ten times",
        lambda: [recent.dyad.forecast() for _ in range(10)],
        torch.inference_mode(partial(predict, network, window, 10)),
        f"the paper's network on {len(window.frames)} tiles, ten steps, timed on one call",
        "300 times faster with bfloat16, 200 without",
        share=0.1,
    )
    with patch("xdyad.forecast.tiling.has_bfloat16", return_value=False):
        yield Case("one such call without bfloat16", recent.dyad.forecast, repeats=9)
