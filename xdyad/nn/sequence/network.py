"""Scaling, a featurizer and a projection to a common size, under one head for each task."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn


class SequenceNetwork(nn.Module):
    """`sample` is a batch of windows (batch, time, component), from which sizes are found."""

    def __init__(
        self, scaling: nn.Module, featurizer: nn.Module, features: int, sample: Tensor
    ) -> None:
        super().__init__()
        self.scaling, self.featurizer = scaling, featurizer.eval()
        with torch.no_grad():
            natural = self._natural(scaling(sample[:2]).tokens).shape[1]
        self.features = nn.Sequential(nn.Linear(natural, features), nn.LayerNorm(features))
        self.size, self.heads = features, nn.ModuleDict()

    def forward(self, past: Tensor, watched: Collection[str] = ()) -> dict[str, Any]:
        """Each head's output. Heads that are only `watched` send no gradient to the features."""
        scaled = self.scaling(past)
        features = self.features(self._natural(scaled.tokens))
        return {
            task: head(features.detach() if task in watched else features, scaled)
            for task, head in self.heads.items()
        }

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Hold fixed, for a while, everything below the heads, the projection included."""
        below = chain(self.featurizer.parameters(), self.features.parameters())
        held = [weight.requires_grad_(False) for weight in below if weight.requires_grad]
        try:
            yield
        finally:
            for weight in held:
                weight.requires_grad_(True)

    def _natural(self, tokens: Tensor) -> Tensor:
        output = self.featurizer(tokens)
        # torch's recurrent modules give their state beside their output.
        return (output[0] if isinstance(output, tuple) else output).flatten(1)
