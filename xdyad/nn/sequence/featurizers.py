"""Four ways from tokens (batch, time, channel) to one vector a window.

Each keeps its repeated parts in `layers`, which is where probes look by default.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from xdyad.nn.sequence.regularisers import zoneout


@dataclass(frozen=True)
class Shape:
    """What a featurizer is built from."""

    channels: int
    length: int
    width: int
    depth: int
    dropout: float = 0.0
    zoneout: float = 0.0


class RecurrentLayer(nn.Module):
    """One GRU or LSTM layer. Zoneout needs it stepped by hand, which is slower."""

    def __init__(self, kind: type[nn.GRU | nn.LSTM], channels: int, shape: Shape) -> None:
        super().__init__()
        self.cell = kind(channels, shape.width, batch_first=True)
        self.zoneout = shape.zoneout

    def forward(self, tokens: Tensor) -> Tensor:
        if not self.zoneout:
            return self.cell(tokens)[0]
        paired = isinstance(self.cell, nn.LSTM)
        state = tokens.new_zeros(1 + paired, 1, len(tokens), self.cell.hidden_size)
        outputs = []
        for token in tokens.split(1, 1):
            new = self.cell(token, tuple(state) if paired else state[0])[1]
            new = torch.stack(new) if paired else new[None]
            state = zoneout(state, new, self.zoneout, self.training)
            outputs.append(state[0, 0])
        return torch.stack(outputs, 1)


class Recurrent(nn.Module):
    """Stacked recurrent layers; the features are the last state of each."""

    def __init__(self, kind: type[nn.GRU | nn.LSTM], shape: Shape) -> None:
        super().__init__()
        sizes = [shape.channels] + [shape.width] * (shape.depth - 1)
        self.layers = nn.ModuleList(RecurrentLayer(kind, size, shape) for size in sizes)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        states = []
        for layer in self.layers:
            tokens = self.dropout(layer(tokens))
            states.append(tokens[:, -1])
        return torch.cat(states, 1)


class Transformer(nn.Module):
    """An encoder with four heads and learned positions; the features are all of its tokens."""

    HEADS = 4

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.embed = nn.Linear(shape.channels, shape.width)
        self.positions = nn.Parameter(0.1 * torch.randn(shape.length, shape.width))
        layer = partial(
            nn.TransformerEncoderLayer, activation="gelu", batch_first=True, norm_first=True
        )
        self.layers = nn.Sequential(
            *[
                layer(shape.width, self.HEADS, 2 * shape.width, shape.dropout)
                for _ in range(shape.depth)
            ]
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.embed(tokens) + self.positions)


class NBeats(nn.Module):
    """Generic N-BEATS blocks: each subtracts what it can explain, and passes on the rest.

    The features are the expansion coefficients of every block.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        size = shape.channels * shape.length
        self.layers = nn.ModuleList(self._block(size, shape) for _ in range(shape.depth))
        self.backcasts = nn.ModuleList(nn.Linear(shape.width, size) for _ in range(shape.depth - 1))

    @staticmethod
    def _block(size: int, shape: Shape) -> nn.Module:
        block = nn.Sequential()
        for inputs in (size, shape.width, shape.width):
            block.extend([nn.Linear(inputs, shape.width), nn.GELU()])
        return block.append(nn.Dropout(shape.dropout))

    def forward(self, tokens: Tensor) -> Tensor:
        residual = tokens.flatten(1)
        expansions = [self.layers[0](residual)]
        for backcast, block in zip(self.backcasts, list(self.layers)[1:], strict=True):
            residual = residual - backcast(expansions[-1])
            expansions.append(block(residual))
        return torch.cat(expansions, 1)


@dataclass(frozen=True)
class Architecture:
    """A featurizer and its default size."""

    build: Callable[[Shape], nn.Module]
    width: int
    depth: int
    recurrent: bool = False


ARCHITECTURES = {
    "gru": Architecture(partial(Recurrent, nn.GRU), 96, 2, recurrent=True),
    "lstm": Architecture(partial(Recurrent, nn.LSTM), 96, 2, recurrent=True),
    "transformer": Architecture(Transformer, 48, 3),
    "nbeats": Architecture(NBeats, 128, 3),
}
