"""One pass over a record, in bounded pieces that hold whole rows of tiles."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from xdyad.ocean.pieces import row_pieces, time_pieces
from xdyad.ocean.sea import Field, Sea
from xdyad.threads import Result, map_ahead

_THREADS = 2


class Band(NamedTuple):
    """Where a piece lies."""

    tiles: np.ndarray
    """The indices of the tiles that it holds."""
    top: int
    """Its first row."""
    shared: int
    """How many of its rows the bands above it also hold."""
    first: int
    """Its first position."""


def map_bands(
    reduce: Callable[[Band, np.ndarray], Result],
    sea: Sea,
    field: Field,
    corners: np.ndarray,
    size: int,
    span: tuple[int, int],
) -> Iterator[tuple[Band, Result]]:
    """Each band of the positions in `span`, and `reduce` of it and its frames.

    The frames are (task, time, component, y, x). A few bands are read and reduced at once.
    """
    groups = np.searchsorted([rows.stop for rows in row_pieces(sea, field)], corners[:, 1], "right")
    times, pieces, above = time_pieces(sea, field, *span), [], 0
    for group in np.unique(groups):
        tiles = np.flatnonzero(groups == group)
        top, bottom = int(corners[tiles, 1].min()), int(corners[tiles, 1].max()) + size
        shared, above = max(above - top, 0), bottom
        pieces += [(Band(tiles, top, shared, first), last, bottom) for first, last in times]

    def reduced(piece: tuple[Band, int, int]) -> tuple[Band, Result]:
        band, last, bottom = piece
        return band, reduce(band, sea.read(field, band.first, last, rows=slice(band.top, bottom)))

    return map_ahead(reduced, pieces, _THREADS)
