"""Meta Networks (Munkhdalai and Yu, 2017)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from xdyad.nn.baselines.taskwise import Support, call_with, flat_weights, support_set
from xdyad.nn.interface import Code, Window
from xdyad.nn.paper.forecasters import UNet
from xdyad.nn.paper.standardised import Standardised

_KEY = 16
_DECADES = 7.0


class MetaNet(Standardised):
    """A U-Net with a layer that has fast weights beside its slow ones.

    A meta-learner turns the loss gradient of each support example into fast weights. They are
    stored in a memory, which is z, under a key of that example; each step reads it by attention.

    Args:
        components: 2 for a current pair, 1 for a scalar.
        labels: Unused.
        widths: Channels of each level of the U-Net.
        support: Examples in the support set.
    """

    def __init__(
        self,
        components: int,
        labels: int,
        widths: Sequence[int] = (60, 120, 240, 480),
        support: int = 4,
    ) -> None:
        super().__init__(components)
        self.lookback = support
        self.base = UNet(components, self.history, widths, "batch-norm")
        width = self.base.output.in_channels
        self.slow = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.LeakyReLU(0.1))
        self.key = nn.Linear(width, _KEY)
        self.meta_learner = nn.Sequential(nn.Linear(2, 20), nn.Tanh(), nn.Linear(20, 1))

    def encode(self, window: Window) -> Code:
        support = support_set(self, window)
        frames = support.frames.flatten(0, 1)
        hidden = self.base.hidden(frames, frames.new_zeros(len(frames), 0))
        gradients = self._gradients(hidden, support)
        # Gradients span many orders of magnitude, so the meta-learner sees their log and sign.
        size = (gradients.abs().log() / _DECADES).clamp(min=-1)
        sign = (gradients * torch.e**_DECADES).clamp(-1, 1)
        fast = self.meta_learner(torch.stack([size, sign], -1))[..., 0] / 30
        memory = torch.cat([self._key(hidden), fast.float()], 1)
        return Code(memory.view(len(window.frames), -1))

    def advance(self, frames: Tensor, z: Tensor) -> Tensor:
        hidden = self.base.hidden(frames, z)
        memory = z.unflatten(1, (self.lookback, -1))
        attention = (memory[..., :_KEY] * self._key(hidden)[:, None]).sum(-1).softmax(1)
        fast = (attention[..., None] * memory[..., _KEY:]).sum(1)
        augmented = self.slow(hidden) + call_with(self.slow, fast, hidden[:, None])[:, 0]
        return self.base.output(augmented)[:, None]

    def _key(self, hidden: Tensor) -> Tensor:
        return F.normalize(self.key(hidden.mean((2, 3))).float(), dim=1)

    def _gradients(self, hidden: Tensor, support: Support) -> Tensor:
        """Of each example's loss with respect to the slow layer, (task * example, weight)."""
        with torch.inference_mode(False), torch.enable_grad():
            weights = flat_weights(self.slow).detach().repeat(len(hidden), 1).requires_grad_()
            slow = call_with(self.slow, weights, hidden.detach().clone()[:, None])[:, 0]
            copy = Support(*(part.clone() for part in support))
            losses = copy.losses(self.base.output(slow).reshape_as(copy.targets))
            return torch.autograd.grad(losses.sum(), weights)[0]
