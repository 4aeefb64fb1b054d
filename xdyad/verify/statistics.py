"""Area-weighted sums of the statistics, and the means and intervals that follow from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from xdyad.record.record import Grid
from xdyad.verify.bootstrap import FEWEST_STARTS, Resampling, memory
from xdyad.verify.metrics import (
    ENSEMBLE_STATISTICS,
    STATISTICS,
    TRUTH_STATISTICS,
    Means,
    Metric,
    Pairs,
    Target,
    evaluate,
    mapped_statistics,
)

COASTS = ("coastal", "open")
COASTAL_CELLS = 3
# float32 sums over more cells than this would lose the sixth digit.
CELLS_A_SUM = 1 << 14


@dataclass
class Sums:
    """Named sums. An axis along which one does not vary has length 1."""

    starts: np.ndarray
    by_start: dict[str, np.ndarray] = field(default_factory=dict)
    """(system, start, lead, component, coast)."""
    spectra: dict[str, np.ndarray] = field(default_factory=dict)
    """(system, lead, component, wavenumber), added over starts."""
    by_cell: dict[str, np.ndarray] = field(default_factory=dict)
    """(system, component, cell), added over starts and leads, and not yet weighted."""


def merge(parts: Sequence[Sums]) -> Sums:
    """The sums of several chunks of starts, as if they had been one."""
    first, *rest = parts
    return Sums(
        np.concatenate([part.starts for part in parts]),
        {name: np.concatenate([p.by_start[name] for p in parts], 1) for name in first.by_start},
        {name: sum((p.spectra[name] for p in rest), own) for name, own in first.spectra.items()},
        {name: sum((p.by_cell[name] for p in rest), own) for name, own in first.by_cell.items()},
    )


def stack_systems(systems: Sequence[Sums], shared: Sums) -> Sums:
    """Give the axis of systems to the sums of each, and to those that they share."""

    def joined(group: str) -> dict[str, np.ndarray]:
        each = [getattr(system, group) for system in systems]
        own = {name: np.stack([sums[name] for sums in each]) for name in each[0]}
        return own | {name: values[None] for name, values in getattr(shared, group).items()}

    return Sums(shared.starts, joined("by_start"), joined("spectra"), joined("by_cell"))


class Cells:
    """The cells of a sea, weighted by area and split into coastal and open water.

    Args:
        sea: Record cells, (task, y, x).
        grid: Its geometry.
    """

    def __init__(self, sea: np.ndarray, grid: Grid) -> None:
        reach = 2 * COASTAL_CELLS + 1
        edges = ("nearest", "nearest", "wrap" if grid.periodic else "nearest")
        coastal = ndimage.maximum_filter(~sea, (1, reach, reach), mode=edges)
        zones = np.stack([coastal, ~coastal]) * grid.area[:, None]
        self._weights = zones.reshape(len(COASTS), -1).astype(np.float32)

    def sum(self, values: np.ndarray) -> np.ndarray:
        """From (..., cell) to (..., coast)."""
        rows = values.reshape(-1, values.shape[-1]).astype(np.float32, copy=False)
        total = np.zeros((len(rows), len(COASTS)))
        for first in range(0, rows.shape[1], CELLS_A_SUM):
            part = slice(first, first + CELLS_A_SUM)
            total += np.vecdot(rows[:, None, part], self._weights[:, part])
        return total.reshape(*values.shape[:-1], len(COASTS))


def shared_sums(starts: np.ndarray, target: Target, cells: Cells) -> Sums:
    """What all systems share, from arrays over (start, lead, component, cell)."""
    sums = _summed(starts, TRUTH_STATISTICS, target, cells)
    scored = (~target.unscored).astype(np.float32)
    sums.by_start["area"], sums.by_cell["area"] = cells.sum(scored), scored.sum((0, 1))
    return sums


def system_sums(starts: np.ndarray, pairs: Pairs, cells: Cells, ensemble: bool) -> Sums:
    """One system's sums, from arrays over (start, lead, component, cell)."""
    sums = _summed(starts, STATISTICS | (ENSEMBLE_STATISTICS if ensemble else {}), pairs, cells)
    if pairs.missing is None:
        sums.by_start["missing"] = np.zeros_like(sums.by_start["squared_error"])
        sums.by_cell["missing"] = np.zeros_like(sums.by_cell["squared_error"])
    else:
        sums.by_start["missing"] = cells.sum(pairs.missing)
        sums.by_cell["missing"] = pairs.missing.sum(axis=(0, 1), dtype=np.float32)
    return sums


def _summed(
    starts: np.ndarray, statistics: Mapping[str, Callable], source: Pairs | Target, cells: Cells
) -> Sums:
    sums, mapped = Sums(starts), mapped_statistics()
    for name, statistic in statistics.items():
        values = statistic(source)
        sums.by_start[name] = cells.sum(values)
        if name in mapped:
            sums.by_cell[name] = values.sum(axis=(0, 1))
    return sums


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
