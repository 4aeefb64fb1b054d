"""Tiny networks and batches."""

import torch

from xdyad.models.base import Batch, Window
from xdyad.models.card import Architecture, Labels
from xdyad.models.file import build_network
from xdyad.models.registry import PRESETS

_DYAD = {"widths": (6, 8), "encoder_widths": (4, 8), "latent": 8}
_PLAIN = {"widths": (6, 8)}
TINY = {
    "paper": _DYAD,
    "paper-unet": _DYAD,
    "smoke": _DYAD | {"depths": (1, 1), "tracers": 3},
    "smoke-buoyant": _DYAD | {"depths": (1, 1), "tracers": 3},
    "resnet": _PLAIN,
    "resnet-c": _PLAIN,
    "u-net": _PLAIN,
    "unet-c": _PLAIN,
    "predrnn": {"width": 4, "layers": 2, "kernel": 3},
    "varsepnet": {"width": 2},
    "mod-attn": _PLAIN | {"modules": 2},
    "mod-wt": _PLAIN | {"modules": 2},
    "metanet": _PLAIN | {"support": 2},
    "maml": _PLAIN | {"support": 2},
    "fno": {"width": 4, "modes": 8, "layers": 1},
}


def network(preset, components=1, **options):
    torch.manual_seed(0)
    options = {**PRESETS[preset].options, **TINY[preset], **options}
    labels = Labels(names=["label"], mean=[0], std=[1])
    described = Architecture(preset=preset, components=components, labels=labels, options=options)
    return build_network(described).eval()


def shaken(net):
    """With no weight left at zero, as after training."""
    with torch.no_grad():
        for weight in net.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return net


def window(frames):
    zeros = frames.new_zeros(len(frames))
    cell = frames.new_ones(len(frames), 2)
    return Window(
        frames, frames * torch.nan, zeros, zeros.long(), zeros * torch.nan, cell, zeros, zeros
    )


def noise(tasks=2, frames=20, components=1):
    return torch.randn(tasks, frames, components, 64, 64, generator=torch.manual_seed(1))


def batch(frames, steps=1):
    task = torch.arange(len(frames))
    past, targets = frames[:, :-steps], frames[:, -steps:]
    return Batch(window(past), targets, task[:, None].float(), task % 4, task)


def step(net, frames, z=None):
    with torch.no_grad():
        return net(window(frames), net.encode(window(frames)).z if z is None else z)
