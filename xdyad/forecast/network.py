"""Forecast one field with a network, from a few starts at once."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from xdyad.diagnostics.baselines import damped_persistence
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.diagnostics.tiles import TILE, tile_corners
from xdyad.forecast.check import PastCheck
from xdyad.forecast.estimate import Estimate
from xdyad.forecast.reading import Needs, Reader
from xdyad.forecast.tiling import OVERLAP, Mosaic
from xdyad.forecast.trust import Trust
from xdyad.models.base import Network, Window, rollout
from xdyad.models.dyad_v1 import DyAdV1
from xdyad.models.windows import conditioning


class NetworkForecaster:
    """Tiles the region, encodes each tile once, and blends the tiles after every call.

    Args:
        network: It is copied if it must move to `device`.
        normals: The field's climatology.
        device: Where the network runs.
        check: Whether a network that can be is checked against the record's recent past.
        z: The corners (tile, 3) and codes (tile, latent) to use in place of the encoder's.
    """

    def __init__(
        self,
        network: Network,
        climatology: RunningClimatology,
        device: torch.device,
        check: bool = True,
        z: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self.network = network if network.mean.device == device else deepcopy(network).to(device)
        self.record, self.field, self.climatology, self.z = (
            climatology.record,
            climatology.field,
            climatology,
            z,
        )
        needs = Needs(network.fewest, network.history, network.lookback)
        self.reader = Reader(self.record, self.field, needs)
        self.check: PastCheck | None = None
        if check and isinstance(self.network, DyAdV1):
            self.check = PastCheck(self.network, self.reader, climatology)

    @torch.inference_mode()
    def __call__(
        self, starts: np.ndarray, frames: np.ndarray, steps: int, spread: bool
    ) -> Estimate:
        land = np.isnan(frames[:, :, -1]).any(2)
        mean, error = self._roll_out(self.window(starts, frames, steps), ~land, steps, spread)
        mean = mean.reshape(*land.shape[:2], *mean.shape[1:])
        np.copyto(mean, np.nan, where=land[:, :, None, None])
        trusts = [Trust.untried(self.record.tasks, steps)] * len(starts)
        if self.check:
            trusts = [trust.extended(steps) for trust in self.check.trusts(starts)]
            for run in zip(mean, frames[:, :, -1], starts.tolist(), trusts, strict=True):
                self._lean_on_baseline(*run)
        if error is not None:
            inflation = np.stack([trust.inflation for trust in trusts])
            error = (
                error.reshape(*inflation.shape, *error.shape[2:]) * inflation[..., None, None, None]
            )
        return Estimate(mean, error, trusts)

    def window(self, starts: np.ndarray, frames: np.ndarray, steps: int) -> Window:
        """The window of whole regions, one for each start and task."""
        device, leads = self.network.mean.device, self.network.leads(steps)
        climatology = self.climatology if self.network.universal else None
        each = starts.repeat(self.record.tasks)
        facts = conditioning(
            self.record, self.field, np.zeros((len(each), 3), int), each, climatology
        )
        normal = None
        if facts.record.any():
            parts = [self.climatology.at(start, start + np.arange(1 + leads)) for start in starts]
            normal = torch.as_tensor(
                np.concatenate(parts) if parts[1:] else parts[0], device=device
            )
        return facts.window(torch.as_tensor(frames, device=device).flatten(0, 1), normal, leads)

    def _roll_out(
        self, window: Window, wanted: np.ndarray, steps: int, spread: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        grid = self.record.grid
        corners = tile_corners(wanted.reshape(-1, *grid.shape), TILE, OVERLAP, grid.periodic)
        mosaic = Mosaic(self.record, self.field, corners)
        codes: dict[int, Tensor] = {}
        errors: list[Tensor] = []

        def on_tiles(tiles: Window, these: slice) -> Tensor:
            z = codes[these.start] if these.start in codes else self._given(corners[these])
            made = self.network.infer(tiles, z)
            codes[these.start] = made.z
            return torch.cat([made.mean, made.spread], 2) if spread else made.mean

        def advance(regions: Window) -> Tensor:
            blended = mosaic.blend(regions, on_tiles)
            errors.append(blended[:, :, len(self.field.names) :])
            return blended[:, :, : len(self.field.names)]

        mean = (
            rollout(advance, window, steps, self.reader.length, self.record.step_days).cpu().numpy()
        )
        return mean, _grown(errors[0].cpu().numpy(), steps) if spread else None

    def _given(self, corners: np.ndarray) -> Tensor | None:
        """The user's code for the tile nearest to each corner."""
        if self.z is None:
            return None
        given, codes = self.z
        offset = np.abs(corners[:, None, 1:] - given[:, 1:]).sum(-1)
        other_task = corners[:, None, 0] % self.record.tasks != given[:, 0]
        nearest = (offset + other_task * TILE * sum(self.record.grid.shape)).argmin(1)
        return torch.tensor(codes[nearest], device=self.network.mean.device)

    def _lean_on_baseline(
        self, mean: np.ndarray, last: np.ndarray, start: int, trust: Trust
    ) -> None:
        if (trust.weight == 1).all():
            return
        damped = damped_persistence(last, self.climatology, start, mean.shape[1])
        for task, lead in np.argwhere(trust.weight < 1):
            baseline = damped[task, lead] if trust.damped[task, lead] else last[task]
            mean[task, lead] += (1 - trust.weight[task, lead]) * (baseline - mean[task, lead])


def _grown(spread: np.ndarray, steps: int) -> np.ndarray:
    """Carry a first call's spread (region, lead, 1, y, x) on, at the rate it was last growing.

    Later calls see smooth forecasts in place of data, and would be too sure of themselves.
    """
    block = spread.shape[1]
    if steps <= block:
        return spread[:, :steps]
    half, whole = (spread[:, lead].mean((1, 2, 3)) for lead in (block // 2 - 1, block - 1))
    power = np.log2((whole + 1e-30) / (half + 1e-30)).clip(0, 0.5)
    growth = (np.arange(block + 1, steps + 1, dtype=np.float32) / block) ** power[:, None]
    return np.concatenate([spread, spread[:, -1:] * growth[..., None, None, None]], 1)
