"""Hobday's rule for events on plain arrays, and the chance that a forecast meets it.

Days are the first axis. Hobday et al. (2016), Progress in Oceanography 141, 227-238.
"""

from functools import cache
from typing import Any

import numpy as np
from scipy import special

_MEMORY = 0.95
"""The share of an anomaly that is left a day later."""
_PATHS = 256
_BLOCK = 2**12


def in_event(exceeds: np.ndarray, min_days: int, max_gap: int) -> np.ndarray:
    """Days in runs of at least `min_days`, and in gaps of at most `max_gap` between such runs.

    `exceeds` holds booleans, or integers whose bits are separate series.
    """
    runs = _long_runs(exceeds, min_days)
    # The days before the first run and after the last are no gap between two.
    open_ended = np.pad(runs, [(max_gap, max_gap)] + [(0, 0)] * (runs.ndim - 1))
    return ~_long_runs(~open_ended, max_gap + 1)[max_gap : max_gap + len(runs)]


def undecided(exceeds: np.ndarray, min_days: int, max_gap: int) -> np.ndarray:
    """Days outside events that would be inside one if the days after the last were to exceed."""
    result = np.zeros_like(exceeds)
    last = exceeds[-2 * (min_days + max_gap) :]
    continued = np.concatenate([last, np.ones((min_days, *exceeds.shape[1:]), bool)])
    may = in_event(continued, min_days, max_gap)[: len(last)] & ~in_event(last, min_days, max_gap)
    result[-(min_days + max_gap) :] = may[-(min_days + max_gap) :]
    return result


def event_probability(
    past: np.ndarray,
    anomaly: np.ndarray,
    spread: np.ndarray,
    margin: np.ndarray,
    min_days: int,
    max_gap: int,
    percentile: float,
) -> np.ndarray:
    """(lead, ...) the chance that each day of a forecast lies in an event.

    It is the share of 256 paths that meet the rule. Their errors accumulate from day to day, and
    have heavy tails. They run on past the last lead, as the anomaly fades and the spread grows to
    the climate's, so that a spell which the horizon cuts off counts by its chance of lasting.

    Args:
        past: (day, ...) whether each day before the first lead exceeded the threshold.
        anomaly: (lead, ...) the forecast less the normal; for cold spells, with its sign changed.
        spread: Its standard deviation, which may be 0.
        margin: The threshold's distance from the normal.
        min_days: The shortest event.
        max_gap: The longest gap that is joined.
        percentile: That of the threshold, from 50 to 100.
    """
    anomaly, spread, margin = np.broadcast_arrays(anomaly, spread, margin)
    leads, more = len(anomaly), min_days + max_gap - 1
    past = np.broadcast_to(past, (len(past), *anomaly.shape[1:])).reshape(len(past), -1)
    flat = [each.reshape(leads, -1) for each in (anomaly, spread, margin)]
    result = np.full(flat[0].shape, np.nan, np.float32)
    sea = np.flatnonzero(np.isfinite(flat[0] + flat[2]).any(0))
    kept = _MEMORY ** np.arange(1, more + 1)[:, None]
    highest = _highest_paths(leads + more)
    for first in range(0, len(sea), _BLOCK):
        cells = sea[first : first + _BLOCK]
        mean, error, limit = (each[:, cells] for each in flat)
        climate = limit[-1] / special.ndtri(percentile / 100)
        later = np.sqrt((kept * error[-1]) ** 2 + (1 - kept**2) * climate**2)
        excess = np.concatenate([mean - limit, kept * mean[-1] - limit[-1]])
        chance = _student(excess, np.concatenate([error, later]))
        count = np.rint(np.nan_to_num(chance) * _PATHS).astype(np.intp)
        paths = highest[np.arange(leads + more)[:, None], count]
        before = np.where(past[:, cells, None], highest[0, -1], highest[0, 0])
        inside = in_event(np.concatenate([before, paths]), min_days, max_gap)[len(past) :][:leads]
        share = np.bitwise_count(inside).sum(-1) / _PATHS
        result[:, cells] = np.where(np.isnan(chance[:leads]), np.nan, share)
    return result.reshape(anomaly.shape)


def normal_exceedance(mean: np.ndarray, spread: Any, threshold: Any) -> np.ndarray:
    """The chance that a normal variable is above a threshold; 0 or 1 where it has no spread."""
    excess = mean - threshold
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((excess == 0) & (spread == 0), 0, special.ndtr(excess / spread))


def _student(excess: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The chance of a positive excess, by Student's t with 4 degrees of freedom.

    Most days' errors are small and a few are storms. A normal of the same spread breaks running
    events too often, and put their chance up to 0.1 too low in the Tasman Sea and off New England.
    """
    sine = excess / np.maximum(np.sqrt(excess**2 + 2 * spread**2), 1e-20)
    return np.where(sine == 0, 0.5 * (spread > 0), 0.5 + 0.75 * sine - 0.25 * sine**3)


def _long_runs(days: np.ndarray, length: int) -> np.ndarray:
    """The days that lie in a run of at least `length`."""
    result, count = np.zeros_like(days), len(days) - length + 1
    if count > 0:
        begins = days[:count].copy()
        for shift in range(1, length):
            begins &= days[shift : shift + count]
        for shift in range(length):
            result[shift : shift + count] |= begins
    return result


@cache
def _highest_paths(days: int) -> np.ndarray:
    """(day, count, word): one bit for each path, set for the `count` highest on that day.

    With the paths as bits, the rule runs on 64 of them in one operation.
    """
    shocks = np.random.default_rng(0).standard_normal((days, _PATHS // 2))
    paths = np.concatenate([shocks, -shocks], axis=1).cumsum(0)
    ranks = (-paths).argsort(1).argsort(1)
    bits = ranks[:, None, :] < np.arange(_PATHS + 1)[:, None]
    return np.packbits(bits, axis=-1).view(np.uint64)
