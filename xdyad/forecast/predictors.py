"""The one interface of whatever forecasts a field, and the predictors that need no network.

A predictor declares what it needs and turns inputs into a prediction. Each concern is a small
wrapper with the same interface; `job.Job` puts them in order.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from xdyad.diagnostics.baselines import BASELINES, EVERYWHERE, Cells
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.record.gaps import LONGEST_BRIDGE
from xdyad.record.record import Field, Record


class Needs(NamedTuple):
    """How many frames a predictor must have, wants, and uses beyond that if they exist."""

    fewest: int
    history: int
    lookback: int


class Inputs(NamedTuple):
    """The recent past of one field at a few starts, in standard units."""

    starts: np.ndarray
    """(start,) the position of each last frame."""
    frames: np.ndarray
    """(start, task, time, component, y, x), NaN on land and before the record."""
    steps: int
    cells: Cells = EVERYWHERE
    """The rows, columns and tasks of the record that `frames` cover."""
    others: Mapping[str, "Other"] = MappingProxyType({})
    """By kind, fields of the same cells and starts that have been forecast already."""


class Other(NamedTuple):
    """A field's window and its forecast, each (start, task, time, component, y, x)."""

    frames: np.ndarray
    mean: np.ndarray


class Prediction(NamedTuple):
    """Its arrays are the caller's to change."""

    mean: np.ndarray
    """(start, task, step, component, y, x), NaN where the last frame is."""
    spread: np.ndarray | None = None
    """(start, task, step, 1, y, x), the standard deviation of each component's error."""
    members: np.ndarray | None = None
    """(start, member, task, step, component, y, x), centred on `mean`."""
    diagnostics: Mapping[str, np.ndarray] = MappingProxyType({})
    """Each (start, task, step), under a name of `Predictor.diagnostics`."""


class Predictor:
    """Forecasts one field of one record. Nothing of the sea after a start is used for it."""

    record: Record
    field: Field
    needs: Needs
    gives_spread = False
    diagnostics: Mapping[str, str] = MappingProxyType({})
    """The names and meanings of what its predictions report besides."""

    def __call__(self, inputs: Inputs) -> Prediction:
        raise NotImplementedError

    def digests(self, start: int) -> list[str]:
        """Hashes of all the data beyond the window that shape the prediction from `start`."""
        return []


class Wrapper(Predictor):
    """A predictor that changes another's inputs or prediction."""

    def __init__(self, inner: Predictor) -> None:
        self.inner = inner
        self.record, self.field, self.needs = inner.record, inner.field, inner.needs
        self.gives_spread, self.diagnostics = inner.gives_spread, inner.diagnostics

    def digests(self, start: int) -> list[str]:
        return self.inner.digests(start)


class Baseline(Predictor):
    """A row of `BASELINES`."""

    def __init__(self, name: str, climatology: RunningClimatology) -> None:
        self.name, self.climatology = name, climatology
        self.record, self.field = climatology.record, climatology.field
        self._from_last_frame = name in ("persistence", "zero")
        # Frames before the bridge tell masked cells from land, and a regression looks back further.
        lookback = 54 if name == "local-regression" else 14
        self.needs = Needs(fewest=1, history=1 + LONGEST_BRIDGE, lookback=lookback)

    def __call__(self, inputs: Inputs) -> Prediction:
        row, (starts, frames, steps, cells, _) = BASELINES[self.name], inputs
        runs = [
            row(window[:, -1], self.climatology, start, steps, cells, window)
            for window, start in zip(frames, starts.tolist(), strict=True)
        ]
        return Prediction(stacked(runs))

    def digests(self, start: int) -> list[str]:
        return [] if self._from_last_frame else [self.climatology.digest(start)]


def stacked(arrays: list[np.ndarray]) -> np.ndarray:
    """`np.stack` that does not copy a lone array, which may be most of the memory."""
    return np.stack(arrays) if arrays[1:] else arrays[0][None]
