"""What the meta-learners share: weights that differ by task, and a support set to make them."""

import threading
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn import functional as F

from xdyad.nn.interface import Window
from xdyad.nn.paper.standardised import Standardised

# functional_call swaps a module's weights while it runs, and threads share the module.
_SWAPPING = threading.RLock()


def flat_weights(module: nn.Module) -> Tensor:
    """Every weight of `module` in one differentiable vector."""
    with _SWAPPING:
        return torch.cat([weight.flatten() for weight in module.parameters()])


def call_with(module: nn.Module, weights: Tensor, *inputs: Tensor) -> Tensor:
    """Run `module` on each task's inputs (task, example, ...) with its weights (task, weight)."""
    shapes = {name: weight.shape for name, weight in module.named_parameters()}

    def call(own: Tensor, *given: Tensor) -> Tensor:
        parts = own.split([shape.numel() for shape in shapes.values()])
        named = {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        with _SWAPPING:
            return functional_call(module, named, given)

    if not weights.is_cuda:  # vmap's grouped convolutions can stall a CPU in bfloat16
        return torch.stack([call(*task) for task in zip(weights, *inputs, strict=True)])
    # Autocast does not reach inside vmap, so the cast is made here.
    dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled() else weights.dtype
    with torch.autocast("cuda", enabled=False):
        return vmap(call)(*(tensor.to(dtype) for tensor in (weights, *inputs)))


class Support(NamedTuple):
    """Solved examples of each task: the last few steps before the forecast starts."""

    frames: Tensor
    """(task, example, history, component, y, x), standardised."""
    targets: Tensor
    """(task, example, component, y, x), standardised."""
    known: Tensor
    """Like `targets`; False on land, and for an example that begins before the record."""

    def losses(self, forecasts: Tensor) -> Tensor:
        """The mean squared error of each example, (task, example)."""
        squares = (forecasts.float() - self.targets).square() * self.known
        return squares.sum((2, 3, 4)) / self.known.sum((2, 3, 4)).clamp(min=1)


def support_set(network: Standardised, window: Window) -> Support:
    """One example for each frame of the network's look back."""
    history, span = network.history, network.history + network.lookback
    absent = max(span - window.frames.shape[1], 0)
    frames = F.pad(window.frames, (0, 0, 0, 0, 0, 0, absent, 0), value=torch.nan)[:, -span:]
    known = frames[:, history:].isfinite() & frames[:, :-history].isfinite()
    frames = network.standardise(frames)
    inputs = frames[:, :-1].unfold(1, history, 1).movedim(-1, 2)
    return Support(inputs, frames[:, history:], known)
