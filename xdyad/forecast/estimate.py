"""What a forecaster of one field gives, and the forecaster that needs no network."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from xdyad.diagnostics.baselines import EVERYWHERE, Baseline
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.forecast.reading import Needs, Reader
from xdyad.forecast.trust import Trust
from xdyad.record.gaps import LONGEST_BRIDGE

if TYPE_CHECKING:
    from xdyad.forecast.check import PastCheck

# The frames before the bridge only tell masked cells from land.
_BASELINE_NEEDS = Needs(fewest=1, history=1 + LONGEST_BRIDGE, lookback=14)


class Estimate(NamedTuple):
    mean: np.ndarray
    """(start, task, step, component, y, x), NaN on land."""
    spread: np.ndarray | None
    """(start, task, step, 1, y, x), the expected RMS error, if it was asked for."""
    trusts: list[Trust]


class Forecaster(Protocol):
    reader: Reader
    check: "PastCheck | None"

    def __call__(
        self, starts: np.ndarray, frames: np.ndarray, steps: int, spread: bool
    ) -> Estimate:
        """Forecast from `frames` (start, task, time, component, y, x), which `reader` read."""


class BaselineForecaster:
    check: "PastCheck | None" = None

    def __init__(self, baseline: Baseline, climatology: RunningClimatology) -> None:
        self.baseline, self.climatology = baseline, climatology
        self.reader = Reader(climatology.record, climatology.field, _BASELINE_NEEDS)

    def __call__(
        self, starts: np.ndarray, frames: np.ndarray, steps: int, spread: bool
    ) -> Estimate:
        runs = zip(frames[:, :, -1], starts.tolist(), strict=True)
        mean = np.stack(
            [
                self.baseline(last, self.climatology, start, steps, EVERYWHERE)
                for last, start in runs
            ]
        )
        return Estimate(mean, None, [Trust.untried(mean.shape[1], steps)] * len(starts))
