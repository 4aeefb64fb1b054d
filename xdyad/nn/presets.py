"""Every network that `fit(preset=...)` can train and a model file can name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from xdyad.nn.interface import Network
from xdyad.nn.lean import LeanDyAd


@dataclass(frozen=True)
class Preset:
    """A network, built as `network(components=, labels=, **options)`, and how it trains."""

    network: type[Network]
    options: Mapping[str, Any] = field(default_factory=dict)
    steps: int = 3
    """Steps that the training loss runs over."""
    batch_size: int = 16
    learning_rate: float = 1e-3
    weight_decay: float = 4e-4
    muon: bool = False
    average: float = 0.0
    """Decay of the running mean of the weights; 0 for none."""


DEFAULT_PRESET = "dyad"
PRESETS = {
    DEFAULT_PRESET: Preset(LeanDyAd, steps=10, batch_size=8, weight_decay=0.01, average=0.98),
}
