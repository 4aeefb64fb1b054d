"""PredRNN (Wang et al., 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xdyad.nn.paper.standardised import Standardised

_PATCH = 4


class SpatiotemporalLSTM(nn.Module):
    """A convolutional LSTM with a second memory, which it takes from the cell before it."""

    def __init__(self, inputs: int, width: int, kernel: int) -> None:
        super().__init__()
        self.temporal = nn.Conv2d(inputs + width, 4 * width, kernel, padding="same")
        self.spatial = nn.Conv2d(inputs + width, 3 * width, kernel, padding="same")
        self.peephole = nn.Conv2d(2 * width, width, kernel, padding="same")
        self.fuse = nn.Conv2d(2 * width, width, 1)

    def forward(
        self, below: Tensor, hidden: Tensor, cell: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The new hidden state, temporal cell and spatiotemporal memory."""
        *gates, output = self.temporal(torch.cat([below, hidden], 1)).chunk(4, 1)
        cell = _remember(cell, *gates)
        memory = _remember(memory, *self.spatial(torch.cat([below, memory], 1)).chunk(3, 1))
        both = torch.cat([cell, memory], 1)
        return (output + self.peephole(both)).sigmoid() * self.fuse(both).tanh(), cell, memory


def _remember(state: Tensor, forget: Tensor, admit: Tensor, news: Tensor) -> Tensor:
    return (forget + 1).sigmoid() * state + admit.sigmoid() * news.tanh()


class PredRNN(Standardised):
    """Stacked cells whose memory zigzags: up the layers, then from the top to the next step.

    Args:
        components: 2 for a current pair, 1 for a scalar.
        labels: Unused.
        width: Channels of every cell, on patches of 4 x 4.
        layers: Cells in the stack.
        kernel: The side of their convolutions.
    """

    block = 10

    def __init__(
        self, components: int, labels: int, width: int = 136, layers: int = 4, kernel: int = 5
    ) -> None:
        super().__init__(components)
        self.width = width
        inputs = [components * _PATCH**2] + [width] * (layers - 1)
        self.cells = nn.ModuleList(SpatiotemporalLSTM(size, width, kernel) for size in inputs)
        self.output = nn.Conv2d(width, inputs[0], 1)

    def advance(self, frames: Tensor, z: Tensor) -> Tensor:
        patches = list(F.pixel_unshuffle(frames, _PATCH).unbind(1))
        memory = frames.new_zeros(len(frames), self.width, *patches[0].shape[-2:])
        states = [(memory, memory)] * len(self.cells)
        for step in range(self.history + self.block - 1):
            below = patches[step]
            for layer, lstm in enumerate(self.cells):
                below, cell, memory = lstm(below, *states[layer], memory)
                states[layer] = (below, cell)
            if step >= self.history - 1:
                patches.append(self.output(below))
        return F.pixel_shuffle(torch.stack(patches[self.history :], 1), _PATCH)
