"""Every statistic and every metric.

A statistic is a value for each cell. Its area-weighted sums add over cells, chunks and starts.
A metric is a function of the statistics' means, so one definition serves each lead, season, coast
and bootstrap resample. To add a metric, add a row to METRICS, and to STATISTICS if it needs a
new mean. It then appears in `verify`'s result, the CSV and the report.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import numpy as np

from xdyad._arguments import listed
from xdyad.cf.kinds import NO_MEASUREMENT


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


FORECAST = "forecast"
REFERENCES = ("persistence", "climatology", "damped-persistence")
SYSTEMS = (FORECAST, *REFERENCES)

Means = SimpleNamespace
"""Each statistic's mean as an attribute: an array with `SYSTEMS` first and any wavenumber last."""

STATISTICS: dict[str, Callable[[Pairs], np.ndarray]] = {
    "error": lambda p: p.error,
    "squared_error": lambda p: np.square(p.error),
    "absolute_error": lambda p: np.abs(p.error),
    "anomaly_product": lambda p: (p.target.anomaly + p.error) * p.target.anomaly,
    "squared_anomaly": lambda p: np.square(p.target.anomaly + p.error),
}
# Taken once, since they are the same for every system.
TRUTH_STATISTICS: dict[str, Callable[[Target], np.ndarray]] = {
    "squared_true_anomaly": lambda target: np.square(target.anomaly),
}
# Taken only when the forecast has several members.
ENSEMBLE_STATISTICS: dict[str, Callable[[Pairs], np.ndarray]] = {
    "crps": Pairs.fair_crps,
    "variance": lambda p: p.member_variance,
    # A reliable ensemble's mean has the squared error (M + 1) / M times the members' variance.
    "expected_squared_error": lambda p: p.member_variance * (1 + 1 / p.size),
}


@dataclass(frozen=True)
class Metric:
    """A row of the table.

    Attributes:
        title: What to call it in a picture or a table.
        formula: From the statistics' means to the metric.
        needs: The statistics that it uses. Where one is not taken, the metric is left out.
        units: "{}" stands for the field's units.
        perfect: Its value for a forecast without error.
        failed: Its value where a sea cell has no forecast.
        of: Whether it describes one variable, a current pair, or either.
        also: Further views: "overall" (all leads pooled), "season", "coast", "tile", and
            "interval" (bootstrap bounds by lead, and overall).
    """

    title: str
    formula: Callable[[Means], np.ndarray]
    needs: str | tuple[str, ...] = "squared_error"
    units: str = "{}"
    perfect: float = 0
    failed: float = np.inf
    of: tuple[str, ...] = ("variable", "pair")
    also: tuple[str, ...] = ()


def _rmse(means: Means) -> np.ndarray:
    return means.squared_error**0.5


def _ratio(error: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Equal errors give 1, also when both are 0, as on a field that does not change."""
    return np.where(error == reference, 1, error / reference)


def _over_persistence(error: np.ndarray) -> np.ndarray:
    return _ratio(error, error[SYSTEMS.index("persistence")])


def _skill(means: Means) -> np.ndarray:
    rmse = _rmse(means)
    return 1 - _ratio(rmse, rmse[1:].min(axis=0))


def _anomaly_correlation(means: Means) -> np.ndarray:
    # The climatology's own anomaly is rounding error, which must not pass for a pattern.
    forecast = np.where(
        means.squared_anomaly > 1e-9 * means.squared_error, means.squared_anomaly, np.nan
    )
    return means.anomaly_product / (forecast * means.squared_true_anomaly) ** 0.5


def _spectrum_error(means: Means) -> np.ndarray:
    measured = means.true_spectrum > 0
    squares = np.where(measured, np.log10(means.spectrum / means.true_spectrum) ** 2, 0)
    return np.sqrt(squares.sum(axis=-1) / measured.sum(axis=-1))


_EVERY_VIEW = ("overall", "season", "coast", "tile", "interval")

METRICS: dict[str, Metric] = {
    "rmse": Metric("RMSE", _rmse, also=_EVERY_VIEW),
    "relative_rmse": Metric(
        "RMSE over persistence's",
        lambda m: _over_persistence(_rmse(m)),
        units="1",
        also=("overall", "interval"),
    ),
    "skill": Metric(
        "Skill against the best baseline",
        _skill,
        units="1",
        perfect=1,
        failed=-np.inf,
        also=_EVERY_VIEW,
    ),
    "persistence_skill": Metric(
        "Skill against persistence",
        lambda m: 1 - _over_persistence(_rmse(m)),
        units="1",
        perfect=1,
        failed=-np.inf,
    ),
    "bias": Metric(
        "Bias",
        lambda m: m.error,
        needs="error",
        failed=np.nan,
        of=("variable",),
        also=("season", "coast"),
    ),
    "mae": Metric("Mean absolute error", lambda m: m.absolute_error, needs="absolute_error"),
    "anomaly_correlation": Metric(
        "Anomaly correlation",
        _anomaly_correlation,
        needs=("anomaly_product", "squared_anomaly", "squared_true_anomaly", "squared_error"),
        units="1",
        perfect=1,
        failed=np.nan,
    ),
    # A pair's means are taken over both components.
    "vector_rmse": Metric("Vector RMSE", lambda m: (2 * m.squared_error) ** 0.5, of=("pair",)),
    "drift_separation": Metric(
        "Drift separation", lambda m: m.separation, needs="separation", units="km", of=("pair",)
    ),
    "crps": Metric("Fair CRPS", lambda m: m.crps, needs="crps", also=("interval",)),
    "relative_crps": Metric(
        "Fair CRPS over persistence's absolute error",
        lambda m: _over_persistence(m.crps),
        needs="crps",
        units="1",
        also=("overall",),
    ),
    "spread": Metric("Spread", lambda m: m.variance**0.5, needs="variance", failed=np.nan),
    "spread_over_error": Metric(
        "Spread over error",
        lambda m: (m.expected_squared_error / m.squared_error) ** 0.5,
        needs=("expected_squared_error", "squared_error"),
        units="1",
        failed=np.nan,
        also=("overall",),
    ),
    "ese": Metric("Energy spectrum error", _spectrum_error, needs="spectrum", units="1"),
    "spectrum": Metric(
        "Spectrum", lambda m: m.spectrum, needs="spectrum", units="({})2 km", failed=np.nan
    ),
    "error_spectrum": Metric(
        "Spectrum of the error", lambda m: m.error_spectrum, needs="spectrum", units="({})2 km"
    ),
}


def mapped_statistics() -> set[str]:
    """Those that are also kept for each cell, since a metric's tiles and map need them."""
    mapped = (metric for metric in METRICS.values() if "tile" in metric.also)
    return {name for metric in mapped for name in listed(metric.needs)}


def evaluate(metric: Metric, means: Means) -> np.ndarray:
    """The metric, with its failure value wherever `means.missing` shows a hole in a forecast."""
    with np.errstate(divide="ignore", invalid="ignore"):
        values = metric.formula(means)
    failed = np.expand_dims(means.missing > 0, tuple(range(means.missing.ndim, values.ndim)))
    return np.where(failed, metric.failed, values)
