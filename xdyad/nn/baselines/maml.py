"""Model-agnostic meta-learning (Finn et al., 2017)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from xdyad.nn.baselines.taskwise import call_with, flat_weights, support_set
from xdyad.nn.interface import Code, Window
from xdyad.nn.paper.forecasters import ResNet
from xdyad.nn.paper.standardised import Standardised


class MAML(Standardised):
    """A ResNet whose weights are a starting point: each task retrains them on its support set.

    The inner loop is `encode`, so every forecast adapts, and z is the change in the weights.

    Args:
        components: 2 for a current pair, 1 for a scalar.
        labels: Unused.
        widths: Channels of each block.
        support: Examples in the support set.
        inner_steps: Steps of gradient descent on it.
        inner_rate: Their learning rate.
        second_order: Whether training differentiates through the inner gradients.
    """

    def __init__(
        self,
        components: int,
        labels: int,
        widths: Sequence[int] = (64, 64, 128, 128, 256, 256, 512, 512, 512),
        support: int = 4,
        inner_steps: int = 1,
        inner_rate: float = 0.01,
        second_order: bool = True,
    ) -> None:
        super().__init__(components)
        self.lookback, self.inner_steps, self.inner_rate = support, inner_steps, inner_rate
        self.second_order = second_order
        self.forecaster = ResNet(components, self.history, widths, "plain")

    def encode(self, window: Window) -> Code:
        through = self.second_order and torch.is_grad_enabled()
        # Forecasts run with gradients off, and the inner loop needs them.
        with torch.inference_mode(False), torch.enable_grad():
            support = support_set(self, window)
            weights = flat_weights(self.forecaster)
            change = weights.new_zeros(len(window.frames), len(weights), requires_grad=True)
            for _ in range(self.inner_steps):
                loss = support.losses(self._run(support.frames, weights + change)).mean(1).sum()
                (gradient,) = torch.autograd.grad(loss, change, create_graph=through)
                # Clipped, so that one wild task cannot throw its weights away.
                size = gradient.detach().norm(dim=1, keepdim=True).clamp(min=1)
                change = change - self.inner_rate * gradient / size
        return Code(change if through else change.detach())

    def advance(self, frames: Tensor, z: Tensor) -> Tensor:
        return self._run(frames[:, None], flat_weights(self.forecaster) + z)

    def _run(self, frames: Tensor, weights: Tensor) -> Tensor:
        """The frame after each example, (task, example, component, y, x)."""
        no_code = frames.new_zeros(*frames.shape[:2], 0)
        return call_with(self.forecaster, weights, frames, no_code)[:, :, 0]
