"""What is read from the features, and the loss of each reading."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from xdyad.nn.sequence.scaling import Scaled


def readout(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """A linear map, after one hidden layer unless `hidden` is 0."""
    before = [nn.Linear(inputs, hidden), nn.GELU()] if hidden else []
    return nn.Sequential(*before, nn.Linear(hidden or inputs, outputs))


class States(NamedTuple):
    """A Gaussian over states; both are (batch, time, component)."""

    mean: Tensor
    spread: Tensor

    def squared_error(self, truth: Tensor, unit: Tensor) -> Tensor:
        """In units of `unit`."""
        return ((self.mean - truth) / unit).square()

    def negative_log_likelihood(self, truth: Tensor, unit: Tensor) -> Tensor:
        """Of `truth / unit`, less a constant."""
        # The floor stops a constant component from earning an endless reward.
        variance = (self.spread / unit).square() + 1e-8
        return (self.squared_error(truth, unit) / variance + variance.log()) / 2


class ClassHead(nn.Module):
    """Logits over the systems."""

    def __init__(self, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.readout = readout(features, hidden, classes)

    def forward(self, features: Tensor, scaled: Scaled) -> Tensor:
        return self.readout(features)

    @torch.no_grad()
    def relabel(self, sources: list[int | None]) -> None:
        """Give class i the weights of old class `sources[i]`, or fresh ones for None."""
        old = self.readout.pop(-1)
        assert isinstance(old, nn.Linear)
        new = nn.Linear(old.in_features, len(sources))
        for index, source in enumerate(sources):
            if source is not None:
                new.weight[index], new.bias[index] = old.weight[source], old.bias[source]
        self.readout.append(new)


class StateHead(nn.Module):
    """A run of states: the next ones for a forecast, the window's own for a reconstruction.

    `reach` (time,) is each state's usual distance from the scaling's origin, in its units.
    """

    reach: Tensor

    def __init__(self, features: int, hidden: int, reach: Tensor, components: int) -> None:
        super().__init__()
        self.length = len(reach)
        self.register_buffer("reach", reach[:, None])
        self.readout = readout(features, hidden, (2 * self.length + 1) * components)
        for weight in self.readout[-1].parameters():
            nn.init.zeros_(weight)

    def forward(self, features: Tensor, scaled: Scaled) -> States:
        output = self.readout(features).unflatten(1, (2 * self.length + 1, -1))
        change, log_spread, log_gain = output.split(self.length, 1)
        # The gain lets a quiet window announce a spike far larger than its own steps.
        unit = scaled.unit * self.reach * log_gain.clamp(-8, 8).exp()
        return States(scaled.origin + unit * change, unit * log_spread.clamp(-10, 6).exp())
