"""From sums to the means that metrics take, and to the metrics' intervals."""

from collections.abc import Callable, Mapping

import numpy as np

from xdyad.metrics.bootstrap import FEWEST_STARTS, Resampling, memory
from xdyad.metrics.table import Means, Metric, evaluate

Arrays = Mapping[str, np.ndarray]


def means_of(sums: Arrays, regroup: Callable[[np.ndarray], np.ndarray]) -> Means:
    """Regroup each sum, then divide it by its weight; NaN where nothing was scored."""
    with np.errstate(divide="ignore", invalid="ignore"):
        sums = {name: regroup(values) for name, values in sums.items()}
        weights = {name: sums["particles" if name == "separation" else "area"] for name in sums}
        return Means(**{name: sums[name] / weights[name] for name in sums})


def intervals(
    sums: Arrays, metrics: Mapping[str, Metric], resamples: int, seed: int
) -> dict[tuple[str, str], np.ndarray]:
    """Bootstrap bounds from sums over (system, start, lead), with the starts in date order.

    Returns:
        For (name, "") an array (system, lead, bound), and for (name, "_overall") one without the
        lead. They are NaN if there are too few starts.
    """
    scored = sums["area"].any(axis=(0, 2))
    starts = int(scored.sum())

    def values(regroup: Callable[[np.ndarray], np.ndarray]) -> dict[tuple[str, str], np.ndarray]:
        """Each metric of each group of starts, with the groups first."""
        grouped = {name: regroup(item[:, scored]) for name, item in sums.items()}
        means = {"": means_of(grouped, np.asarray), "_overall": means_of(grouped, _over_leads)}
        return {
            (name, view): evaluate(metric, means[view]).swapaxes(0, 1)
            for name, metric in metrics.items()
            for view in means
            if "interval" in metric.also and (not view or "overall" in metric.also)
        }

    estimates = values(lambda item: item.sum(axis=1, keepdims=True))
    if starts < FEWEST_STARTS:
        return {key: np.full((*item.shape[1:], 2), np.nan) for key, item in estimates.items()}
    with np.errstate(invalid="ignore"):
        without_each = values(lambda item: item.sum(axis=1, keepdims=True) - item)
        memories = {key: memory(item) for key, item in without_each.items()}
        # The verdict rests on the forecast's skill, so that sets the length of the blocks.
        draws = Resampling.draw(starts, float(memories["skill", ""][0].max()), resamples, seed)
        drawn = values(lambda item: draws.counts @ item)
    return {
        key: draws.interval(item[0], drawn[key], memories[key], metrics[key[0]].perfect)
        for key, item in estimates.items()
    }


def _over_leads(sums: np.ndarray) -> np.ndarray:
    return sums.sum(axis=-1)
