"""Area-weighted sums of the statistics, and how they add over chunks of starts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from xdyad.metrics.pairs import Pairs
from xdyad.metrics.table import ENSEMBLE_STATISTICS, STATISTICS
from xdyad.ocean.sea import Grid

COASTS = ("coastal", "open")
COASTAL_CELLS = 3
# float32 sums over more cells than this would lose the sixth digit.
CELLS_A_SUM = 1 << 14


@dataclass
class Sums:
    """Named sums. Those in `by_start` keep the start as their first axis; `totals` add it up."""

    by_start: dict[str, np.ndarray] = field(default_factory=dict)
    totals: dict[str, np.ndarray] = field(default_factory=dict)


def merge(parts: Sequence[Sums]) -> Sums:
    """The sums of several chunks of starts, as if they had been one."""
    first, *rest = parts = [part for part in parts if part.by_start]
    return Sums(
        {name: np.concatenate([part.by_start[name] for part in parts]) for name in first.by_start},
        {
            name: sum((part.totals[name] for part in rest), own)
            for name, own in first.totals.items()
        },
    )


def side_by_side(systems: Sequence[Sums], shared: Sums) -> Sums:
    """Give the systems' sums an axis, after any start, and put them with those that they share."""
    first = systems[0]
    by_start = {name: np.stack([s.by_start[name] for s in systems], 1) for name in first.by_start}
    totals = {name: np.stack([s.totals[name] for s in systems]) for name in first.totals}
    return Sums(by_start | shared.by_start, totals | shared.totals)


class Cells:
    """The cells of a sea, weighted by area and split into coastal and open water.

    Args:
        sea: Sea cells, (task, y, x).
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


def cell_sums(pairs: Pairs, cells: Cells, ensemble: bool) -> Sums:
    """One system's sums, from arrays over (start, lead, component, cell).

    Returns:
        By start, each statistic and `missing` over (start, lead, component, coast). In total,
        `squared_error` and `missing` over (component, cell).
    """
    statistics = STATISTICS | (ENSEMBLE_STATISTICS if ensemble else {})
    sums = Sums()
    for name, statistic in statistics.items():
        values = statistic(pairs)
        sums.by_start[name] = cells.sum(values)
        if name == "squared_error":
            sums.totals[name] = values.sum(axis=(0, 1))
    if pairs.missing is None:
        sums.by_start["missing"] = np.zeros_like(sums.by_start["squared_error"])
        sums.totals["missing"] = np.zeros_like(sums.totals["squared_error"])
    else:
        sums.by_start["missing"] = cells.sum(pairs.missing)
        sums.totals["missing"] = pairs.missing.sum(axis=(0, 1), dtype=np.float32)
    return sums
