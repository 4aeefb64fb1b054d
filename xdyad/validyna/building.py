"""Make a sequence network that suits some trajectories and tasks."""

import copy

import torch
from torch import nn

from xdyad._arguments import check_choice
from xdyad.errors import InputError
from xdyad.validyna.learner import Learner
from xdyad.validyna.networks import (
    ARCHITECTURES,
    ClassHead,
    PooledScaling,
    SequenceNetwork,
    Shape,
    StateHead,
    Transformer,
    WindowScaling,
)
from xdyad.validyna.windows import Cut


def build_learner(
    architecture: str | nn.Module,
    sample: Cut,
    systems: list[str],
    features: int = 64,
    width: int | None = None,
    depth: int | None = None,
    head_width: int = 128,
    dropout: float = 0.0,
    zoneout: float = 0.0,
    scaling: str | None = None,
) -> Learner:
    scaling = scaling or (
        "window" if isinstance(architecture, str) and _diverse(sample) else "pooled"
    )
    check_choice("scaling", scaling, ("window", "pooled", "system"))
    past = (sample.past - sample.centre) / sample.unit if scaling == "system" else sample.past
    scaler = WindowScaling(past) if scaling == "window" else PooledScaling(past)
    _, history, components = past.shape
    if isinstance(architecture, str):
        check_choice("architecture", architecture, ARCHITECTURES)
        kind = ARCHITECTURES[architecture]
        if zoneout and not kind.recurrent:
            raise InputError(f"zoneout needs 'gru' or 'lstm'; give {architecture!r} dropout.")
        channels = scaler(past[:1]).tokens.shape[2]
        shape = Shape(channels, history, width or kind.width, depth or kind.depth, dropout, zoneout)
        if kind.build is Transformer and shape.width % Transformer.HEADS:
            raise InputError(f"A transformer's width is a multiple of 4; found {shape.width}.")
        featurizer = kind.build(shape)
    elif width or depth or dropout or zoneout:
        raise InputError("width, depth, dropout and zoneout apply only to named architectures.")
    else:
        featurizer = copy.deepcopy(architecture)
    network = SequenceNetwork(scaler, featurizer, features, past)
    steps = sample.future.shape[1]
    return Learner(network, systems, history, steps, components, scaling, head_width)


def _diverse(sample: Cut) -> bool:
    """Whether one scale would blur the systems together. Where it does not, it is more robust."""
    smallest, largest = sample.unit.amin(0), sample.unit.nan_to_num(posinf=0).amax(0)
    return len(sample.system.unique()) > 10 or bool((largest > 30 * smallest).any())


def set_heads(learner: Learner, tasks: list[str], systems: list[str]) -> None:
    """Leave one head for each task. Others go, since the features may move from under them."""
    old, heads = learner.network.heads, nn.ModuleDict()
    size = (learner.network.size, learner.head_width)
    for task in tasks:
        if task in old:
            heads[task] = head = old[task]
            if isinstance(head, ClassHead):
                known = {name: index for index, name in enumerate(learner.systems)}
                head.relabel([known.get(name) for name in systems])
        elif task == "classify":
            heads[task] = ClassHead(*size, len(systems))
        else:
            length = learner.steps if task == "forecast" else learner.history
            in_steps = task == "forecast" and learner.scaling == "window"
            reach = torch.arange(1.0, length + 1) if in_steps else torch.ones(length)
            heads[task] = StateHead(*size, reach, learner.components)
    learner.network.heads, learner.systems = heads, systems
