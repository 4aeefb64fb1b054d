"""Scores of a network on the validation dates, tile by tile, while it trains."""

import numpy as np
import torch

from recipes.protocol import SERIES, Series
from recipes.weights.views import PAST
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.diagnostics.tiles import cut_tile, record_corners
from xdyad.models.base import Network, Window, predict
from xdyad.models.dyad_v1 import BLOCK, HISTORY
from xdyad.models.windows import make_window
from xdyad.record.gaps import bridge
from xdyad.record.standardize import as_record

_MOST_WINDOWS = 280
Held = tuple[Window, torch.Tensor]


def _held_out(series: Series, device: torch.device, most: int) -> Held:
    """Windows whose targets all lie after the learned dates and up to the first test start."""
    record = as_record(series.open(), until=series.first_start)
    field, corners = record.fields[0], record_corners(record)
    climatology = RunningClimatology(record, field)
    first = record.position(series.learn_to) if series.learn_to else HISTORY - 1
    starts = np.arange(first, record.position() - BLOCK + 1)
    starts = starts[np.isin(starts, record.positions)]
    starts = starts[:: int(np.ceil(len(starts) * len(corners) / most))]
    parts = []
    for start in starts.tolist():
        regions = (
            bridge(record.read(field, start + 1 - PAST, start + 1)).frames,
            climatology.at(start, start + np.arange(1 + BLOCK)),
            record.read(field, start + 1, start + 1 + BLOCK),
        )
        frames, normal, truth = (
            torch.tensor(np.stack([cut_tile(region[0], *at) for _, *at in corners]), device=device)
            for region in regions
        )
        parts.append(
            (
                *make_window(record, field, frames, corners, start, climatology, normal),
                truth,
            )
        )
    *window, truth = map(torch.cat, zip(*parts, strict=True))
    return Window(*window), truth


class Validation:
    """RMSE over persistence's for each series; "/20" is from 20 frames and nothing else."""

    def __init__(self, device: torch.device, most: int = _MOST_WINDOWS) -> None:
        self.held: dict[str, Held] = {}
        for series in SERIES.values():
            if not series.validates:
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
