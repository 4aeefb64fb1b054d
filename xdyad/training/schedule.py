"""How long, how fast and where one run of the loop trains."""

import math
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import pandas as pd

from xdyad.errors import InputError

Duration = str | float | timedelta
_WARM_UP = 0.03


def to_seconds(duration: Duration) -> float:
    """Seconds in "5min", "90s", a timedelta, or a number of seconds."""
    try:
        seconds = float(duration)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        seconds = pd.to_timedelta(duration, errors="coerce") / pd.Timedelta(seconds=1)
    if not 0 < seconds < math.inf:
        raise InputError(f"max_time={duration!r} is not a positive duration; try max_time='5min'.")
    return seconds


@dataclass(frozen=True)
class Schedule:
    """Training ends at `max_steps`, at `max_seconds`, or after `patience` checks with no gain."""

    max_steps: int | None = None
    max_seconds: float | None = None
    learning_rate: float = 1e-3
    weight_decay: float = 1e-2
    muon: bool = False
    """Orthogonalise the steps of large matrices: dearer steps, but fewer are needed."""
    average: float = 0.0
    """Decay of a running mean of the weights, which is what gets checked and kept; 0 for none."""
    check_every: int = 200
    """Steps between validations."""
    checks: int = 1
    """So many further validations are spread evenly over the budget."""
    patience: int | None = 8
    seed: int = 0
    device: str | None = None
    devices: int = 1
    mixed_precision: bool = True
    """Use bfloat16 where the hardware has it."""
    checkpoint: Path | None = None
    """A file that is kept up to date, and resumed from if it exists."""
    progress: str | None = "training"
    """The progress bar's label; None for no bar."""

    def __post_init__(self) -> None:
        if self.max_steps is None and self.max_seconds is None:
            raise InputError("Training needs an end: pass max_time= or max_steps=.")
        if self.max_steps is not None and self.max_steps < 1:
            raise InputError(f"max_steps={self.max_steps} trains nothing; pass 1 or more.")

    def fraction(self, step: int, seconds: float) -> float:
        """How far the run has come. Steps rule when they are given, so that a seed repeats."""
        if self.max_steps is not None:
            return step / self.max_steps
        return min(seconds / (self.max_seconds or math.inf), 1.0)

    def rate(self, step: int, seconds: float) -> float:
        """A short linear warm-up, then a linear fall to nearly zero."""
        fraction = self.fraction(step, seconds)
        warmth = min(1.0, max(fraction / _WARM_UP, (step + 1) / 200), (step + 1) / 5)
        return self.learning_rate * warmth * max(1 - fraction, 0.01)
