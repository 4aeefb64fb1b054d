"""One system's forecasts beside the truth, on the cells that every system is scored on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xdyad.ocean.kinds import NO_MEASUREMENT


@dataclass(frozen=True)
class Target:
    """What every system is scored against. Arrays are (..., cell).

    Attributes:
        truth: The observed values.
        normal: The climatology as known at each start.
        unscored: True where no system is scored. It never depends on the forecast under test.
    """

    truth: np.ndarray
    normal: np.ndarray
    unscored: np.ndarray

    @cached_property
    def anomaly(self) -> np.ndarray:
        """The truth's departure from the climatology; 0 where unscored."""
        anomaly = self.truth - self.normal
        np.copyto(anomaly, 0, where=self.unscored)
        return anomaly


class Pairs:
    """The errors of one system. Every array is 0 where unscored, so that plain sums work.

    Args:
        members: (member, ..., cell); one member for a deterministic system.
        target: The truth, (..., cell).

    Attributes:
        errors: Each member minus the truth, (member, ..., cell).
        error: The members' mean minus the truth, (..., cell).
        missing: Scored cells where a member has no usable value, or None if there are none.
    """

    def __init__(self, members: np.ndarray, target: Target) -> None:
        self.target = target
        self.size = len(members)
        self.errors = members - target.truth
        np.copyto(self.errors, 0, where=target.unscored)
        self.missing: np.ndarray | None = None
        if not -NO_MEASUREMENT < self.errors.min() <= self.errors.max() < NO_MEASUREMENT:
            unusable = ~(np.abs(self.errors) < NO_MEASUREMENT)
            self.errors[unusable] = 0
            self.missing = unusable.any(axis=0)
        self.error = self.errors[0] if self.size == 1 else self.errors.mean(axis=0)

    @cached_property
    def member_variance(self) -> np.ndarray:
        """The members' unbiased variance, (..., cell)."""
        departures = self.errors - self.error
        return np.einsum("m...,m...->...", departures, departures) / max(self.size - 1, 1)

    def fair_crps(self) -> np.ndarray:
        """mean |x_i - y| - sum |x_i - x_j| / (2 M (M - 1)); the absolute error of one member."""
        if self.size == 1:
            return np.abs(self.error)
        # The sum over pairs is a weighted sum of the sorted members.
        ranks = 2 * np.arange(self.size, dtype=np.float32) - (self.size - 1)
        ordered = np.moveaxis(self.errors, 0, -1).copy()
        ordered.sort(axis=-1)
        between = ordered.reshape(-1, self.size) @ (ranks / (self.size * (self.size - 1)))
        return np.abs(self.errors).mean(axis=0) - between.reshape(self.error.shape)
