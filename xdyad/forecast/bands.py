"""A large grid is forecast in bands of whole rows of tiles, which are blended where they overlap.

The bands depend on the grid alone, so one process and a cluster give the same forecast.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xdyad.diagnostics.tiles import OVERLAP, TILE, taper, tile_edges

FEWEST_CELLS, _MOST_CELLS = 2**17, 2**21
_USUAL_BANDS = 8  # more would each read the same stored chunks again


class Band(NamedTuple):
    rows: slice
    """The rows that its tiles cover."""
    own: int | None = None
    """So many of them come before the next band's; None for the last band."""
    fade: np.ndarray = np.empty((0, 1), np.float32)
    """(row, 1): its weight in the first rows, where the band before has the rest."""


WHOLE = Band(slice(None))


def bands_of(shape: tuple[int, int]) -> list[Band]:
    """From south to north."""
    edges, cells = tile_edges(shape[0], TILE, OVERLAP), shape[0] * shape[1]
    count = min(max(_USUAL_BANDS, cells // _MOST_CELLS), cells // FEWEST_CELLS, len(edges) // 2)
    if count < 2:
        return [WHOLE]
    rows = [slice(int(run[0]), int(run[-1]) + TILE) for run in np.array_split(edges, count)]
    bands, weight = [Band(rows[0])], taper()[:, None]
    for before, these in pairwise(rows):
        shared = before.stop - these.start
        bands[-1] = bands[-1]._replace(own=these.start - before.start)
        bands.append(Band(these, fade=weight[:shared] / (weight[:shared] + weight[-shared:])))
    return bands


def tail(band: Band, values: np.ndarray) -> np.ndarray:
    """The rows of a band's (..., y, x) that the next band covers too."""
    return values[..., band.own :, :].copy()


def joined(band: Band, values: np.ndarray, before: np.ndarray | None) -> np.ndarray:
    """The band's own rows of its (..., y, x), blended with the `tail` of the band before."""
    own = values[..., : band.own, :]
    if before is None:
        return own
    head, rest = np.split(own, [len(band.fade)], -2)
    return np.concatenate([before + band.fade * (head - before), rest], -2)
