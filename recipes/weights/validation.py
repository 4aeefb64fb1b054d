"""Scores of a network on the validation dates, tile by tile, while it trains."""

import numpy as np
import torch

from recipes.protocol import SERIES, Series
from recipes.weights.views import PAST
from xdyad.classical.normals import Normals
from xdyad.model.rollout import predict
from xdyad.model.windows import window_facts
from xdyad.nn.features import BLOCK, HISTORY
from xdyad.nn.interface import Network, Window
from xdyad.ocean.gaps import bridge
from xdyad.ocean.standard import as_sea
from xdyad.ocean.tiles import cut_tile, sea_corners

_MOST_WINDOWS = 280
Held = tuple[Window, torch.Tensor]


def _held_out(series: Series, device: torch.device, most: int) -> Held:
    """Windows whose targets all lie after the learned dates and up to the first test start."""
    sea = as_sea(series.open(), until=series.first_start)
    field, corners = sea.fields[0], sea_corners(sea)
    normals = Normals(sea, field)
    first = sea.position(series.learn_to) if series.learn_to else HISTORY - 1
    starts = np.arange(first, sea.position() - BLOCK + 1)
    starts = starts[np.isin(starts, sea.positions)]
    starts = starts[:: int(np.ceil(len(starts) * len(corners) / most))]
    parts = []
    for start in starts.tolist():
        regions = (
            bridge(sea.read(field, start + 1 - PAST, start + 1)).frames,
            normals.at(start, start + np.arange(1 + BLOCK)),
            sea.read(field, start + 1, start + 1 + BLOCK),
        )
        frames, normal, truth = (
            torch.tensor(np.stack([cut_tile(region[0], *at) for _, *at in corners]), device=device)
            for region in regions
        )
        parts.append(
            (*window_facts(sea, field, corners, start, normals).window(frames, normal), truth)
        )
    *window, truth = map(torch.cat, zip(*parts, strict=True))
    return Window(*window), truth


class Validation:
    """RMSE over persistence's for each series; "/20" is from 20 frames and nothing else."""

    def __init__(self, device: torch.device, most: int = _MOST_WINDOWS) -> None:
        self.held: dict[str, Held] = {}
        for series in SERIES.values():
            if series.name == "celtic_sst":  # it has no dates before its test
                continue
            name = series.name.rsplit("_", 1)[0]
            window, truth = self.held[name] = _held_out(series, device, most)
            if series.name in ("agulhas_currents", "tasman_sst", "azores_sst"):
                bare = window._replace(
                    frames=window.frames[:, -HISTORY:],
                    normal=window.normal * torch.nan,
                    record=window.record * 0,
                )
                self.held[f"{name}/20"] = bare, truth

    def __call__(self, network: Network) -> dict[str, float]:
        scores = {}
        for name, (window, truth) in self.held.items():
            drift = window.frames[:, -1:] - truth
            error = (predict(network, window, BLOCK) - truth)[drift.isfinite()]
            scores[name] = (error.square().mean() / drift.square().nanmean()).sqrt().item()
        return {"loss": float(np.mean(list(scores.values()))), **scores}
