"""Feed a forecast back to its network until enough steps are made."""

from collections.abc import Callable

import torch
from torch import Tensor

from xdyad.nn.interface import Network, Window

DAYS_A_YEAR = 365.25


def rollout(
    advance: Callable[[Window], Tensor], window: Window, steps: int, keep: int, step_days: float = 1
) -> Tensor:
    """Call `advance` on a sliding window of at most `keep` frames.

    The window may hold tiles or whole regions. Returns (batch, steps, component, y, x); land holds
    whatever `advance` put there.
    """
    land = window.frames[:, -1:].isnan()
    blocks = [advance(window)]
    while sum(block.shape[1] for block in blocks) < steps:
        made = blocks[-1].shape[1]
        frames = torch.cat([window.frames, blocks[-1].masked_fill(land, torch.nan)], 1)
        window = window._replace(
            frames=frames[:, -keep:],
            normal=window.normal[:, made:],
            year=window.year + made * step_days / DAYS_A_YEAR,
        )
        blocks.append(advance(window))
    return (blocks[0] if len(blocks) == 1 else torch.cat(blocks, 1))[:, :steps]


def predict(network: Network, window: Window, steps: int, z: Tensor | None = None) -> Tensor:
    """Forecast a batch of tiles, each on its own; the encoder runs once unless `z` is given."""
    code = network.encode(window).z if z is None else z
    keep = network.history + network.lookback
    return rollout(lambda current: network(current, code), window, steps, keep)
