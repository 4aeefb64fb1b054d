"""What the means of evaluation need from a model, whatever it models."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import xarray as xr
from torch import Tensor, nn

TRAIN, VALIDATE, TEST = range(3)
SHARES = {TRAIN: 0.6, VALIDATE: 0.2, TEST: 0.2}


class Examples(NamedTuple):
    """A batch of inputs, with what a probe may try to read from them."""

    inputs: Any
    targets: dict[str, Tensor]
    """Classes as (batch,) integers, -1 if unknown; or numbers as (batch, n), NaN if unknown."""
    part: int
    """`TRAIN`, `VALIDATE` or `TEST`. Parts share no point of the data."""


class Subject(Protocol):
    """A model under test."""

    def network(self, data: xr.Dataset) -> nn.Module:
        """The module whose layers can be named."""

    def layers(self, network: Any) -> list[str]:
        """The layers that are probed by default, from the input on."""

    def examples(self, data: xr.Dataset, count: int, seed: int) -> Iterable[Examples]:
        """About `count` examples in all."""

    def run(self, network: nn.Module, inputs: Any, layers: Collection[str]) -> tuple[int, int]:
        """Pass inputs through a copy of the subject's network, as far as `layers`.

        Returns how many inputs there are, and how many rows a layer sees: any further rows are
        views that the network adds after them.
        """

    def misinformed(self, inputs: Any) -> Any:
        """The same inputs, with every fact that the network is told beside them changed."""

    def fields(self, data: xr.Dataset) -> xr.Dataset:
        """The variables that the model reads, in memory, with a `time` dimension."""

    def score(self, data: xr.Dataset, inputs: xr.Dataset | None = None) -> xr.Dataset:
        """Scores against `data`; the model reads `inputs` in its place when they are given."""

    def transferred(
        self, data: xr.Dataset, test: xr.Dataset, shots: int, frozen: bool, **training: Any
    ) -> xr.Dataset:
        """Scores on `test` after tuning on `shots` units of `data`."""

    def rollouts(
        self, data: xr.Dataset, steps: int | None, seed: int
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """For each case its name, the model's free runs and the truth: (run, time, component)."""
