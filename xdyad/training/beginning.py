"""The model that training begins with: fresh, the bundled one, or the user's."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch

from xdyad.errors import InputError, ModelError
from xdyad.models.base import Network
from xdyad.models.card import Architecture, Labels
from xdyad.models.dyad_v1 import OCEAN_LABEL_STD, DyAdV1
from xdyad.models.file import Model, build_network, resolve_model
from xdyad.models.registry import DEFAULT_PRESET, PRESETS
from xdyad.record.record import Field, Record
from xdyad.training.batches import Batches
from xdyad.training.survey import LABEL_NAMES

OCEAN_LABELS = Labels(names=list(LABEL_NAMES), mean=[0, 0], std=list(OCEAN_LABEL_STD))


def choose_parent(
    record: Record, preset: str | None, options: Mapping[str, Any] | None, start_from: Any
) -> tuple[str, Model | None]:
    """The preset to train, and the model whose weights it starts from, if any."""
    if preset is not None and preset not in PRESETS:
        raise InputError(f"preset={preset!r} is unknown. Choose from {list(PRESETS)}.")
    if isinstance(start_from, str) and start_from == "bundled":
        daily = math.isnan(record.step_days) or math.isclose(record.step_days, 1)
        if preset not in (None, DEFAULT_PRESET) or options or not daily:
            start_from = None
    if start_from is None:
        return preset or DEFAULT_PRESET, None
    parent = resolve_model(start_from)
    own = parent.card.architectures[0].preset
    if preset not in (None, own) or options:
        raise ModelError(
            f"start_from= is a {own!r} model, which fixes the preset and its options. Leave those "
            "out, or pass start_from=None."
        )
    return own, parent


def outline(
    preset: str, options: Mapping[str, Any] | None, field: Field
) -> tuple[Architecture, Network]:
    """The architecture, its labels not yet known, and a network that shows what it needs."""
    architecture = Architecture(
        preset=preset,
        components=len(field.names),
        labels=OCEAN_LABELS,
        options={**PRESETS[preset].options, **(options or {})},
    )
    try:
        with torch.random.fork_rng([]):
            return architecture, build_network(architecture)
    except (TypeError, ValueError) as error:
        raise InputError(f"options={options!r} do not suit {preset!r}: {error}") from error


def first_network(
    architecture: Architecture, training: Batches, parent: Model | None, seed: int
) -> tuple[Architecture, Network]:
    """The network to train, with the labels and statistics of the training batches."""
    mean, std = (part.tolist() for part in training.label_statistics)
    architecture.labels = Labels(names=list(training.label_names), mean=mean, std=std)
    field, statistics = next(iter(training.statistics.items()))
    if parent is not None:
        inherited = parent.architecture_for(field)
        if inherited.labels.names == architecture.labels.names:
            return inherited, deepcopy(parent.network_for(field))
    if PRESETS[architecture.preset].network is DyAdV1:
        usual = architecture.labels.names == OCEAN_LABELS.names
        architecture.options["ocean_labels"] = usual
        architecture.labels = OCEAN_LABELS if usual else architecture.labels
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = build_network(architecture)
    if parent is not None:  # other labels need a new head; all else carries over
        fresh, kept = network.state_dict(), parent.network_for(field).state_dict()
        fitting = {name: kept[name] for name in kept if kept[name].shape == fresh[name].shape}
        network.load_state_dict(fresh | fitting)
    elif not network.universal:
        for buffer, values in zip((network.mean, network.std), statistics, strict=True):
            buffer.copy_(torch.as_tensor(values).view_as(buffer))
    return architecture, network
