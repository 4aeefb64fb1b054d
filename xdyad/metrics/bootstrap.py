"""The paired circular block bootstrap over starts.

Forecasts from neighbouring starts share their weather, so starts are drawn in blocks. One set of
draws serves every system, which makes the intervals of their differences paired.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import ndtri, stdtrit

LEVEL = 0.95
FEWEST_STARTS = 8


@dataclass(frozen=True)
class Resampling:
    """Draws of starts.

    Attributes:
        counts: How often each start is drawn, (resample, start).
        block: Consecutive starts in a block.
        widening: The factor that mends the shortfall of a percentile interval from few blocks.
    """

    counts: np.ndarray
    block: int
    widening: float

    def interval(
        self, estimate: xr.DataArray, resampled: xr.DataArray, perfect: float = 0
    ) -> xr.DataArray:
        """The bounds of a metric along `bound`, from its value in each resample.

        They are widened by ratio, so that they never pass the `perfect` score.
        """
        draws = resampled.transpose("resample", *estimate.dims).values - perfect
        middle = estimate.values - perfect
        with np.errstate(invalid="ignore", divide="ignore"):
            # A resample may hold no start whose truth reaches the longest leads.
            draws = np.where(np.isnan(draws), middle, draws)
            tails = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
            bounds = np.where(middle == 0, 0, middle * (tails / middle) ** self.widening)
        return estimate.expand_dims(bound=["low", "high"]).copy(data=bounds + perfect)


def resampling(losses: np.ndarray, resamples: int, seed: int) -> Resampling:
    """Draw blocks of starts, as long as the memory of `losses` demands.

    Args:
        losses: Series in date order, (start, series); the most persistent sets the block length.
        resamples: How many sets of starts to draw.
        seed: Of the draws.
    """
    starts = len(losses)
    memory = _autocorrelation(losses)
    block = int(np.clip(round(4 * (1 + memory) / (1 - memory)), 1, starts // 4))
    firsts = np.random.default_rng(seed).integers(starts, size=(resamples, -(-starts // block), 1))
    drawn = (firsts + np.arange(block)).reshape(resamples, -1)[:, :starts] % starts
    drawn += starts * np.arange(resamples)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
    return Resampling(counts.astype(float), block, _widening(memory, block, starts))


def _autocorrelation(losses: np.ndarray) -> float:
    """The largest lag-one autocorrelation, corrected for its bias in a short series."""
    departures = losses - losses.mean(axis=0)
    power = np.square(departures).sum(axis=0)
    lagged = (departures[1:] * departures[:-1]).sum(axis=0)
    largest = np.max(lagged[power > 0] / power[power > 0], initial=0)
    return float(min(largest + (1 + 4 * largest) / len(losses), 0.98))


def _widening(memory: float, block: int, starts: int) -> float:
    """Blocks cut the correlation at their ends, and few of them give an uncertain variance.

    The first loss is known for an AR(1) series; Student's t allows for the second.
    """

    def variance_of_mean(length: int) -> float:
        lags = np.arange(1, length)
        return float(1 + 2 * np.sum((1 - lags / length) * memory**lags)) / length

    true = variance_of_mean(starts)
    resampled = (variance_of_mean(block) - true) * block / starts
    tail = (1 + LEVEL) / 2
    return float(np.sqrt(true / resampled) * stdtrit(1.5 * starts / block, tail) / ndtri(tail))
