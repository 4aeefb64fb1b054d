"""Run the scorers over a forecast, a bounded chunk of starts at a time."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any
from uuid import uuid4

import dask
import numpy as np
import xarray as xr

from xdyad.verify.align import OUTSIDE, Alignment
from xdyad.verify.scorer import Scorer
from xdyad.verify.statistics import Sums, merge

CHUNK_VALUES = 2**22
FAN_IN = 4


def score_chunks(alignment: Alignment, scorers: Sequence[Scorer]) -> list[Sums]:
    """Each scorer's sums, from one Dask graph in which every chunk is computed once.

    A Dask-backed forecast goes to the current scheduler, and any other to local threads.
    """
    names = [name for scorer in scorers for name in scorer.pairing.forecast.names]
    variables = {name: alignment.variable(name) for name in names}
    edges = _edges(list(variables.values()), len(alignment.starts))
    pieces = {name: _pieces(variable, edges) for name, variable in variables.items()}
    dims = {name: variable.dims for name, variable in variables.items()}
    shared = dask.delayed(_Scorers(scorers, dims), name=f"scorers-{uuid4().hex}", traverse=False)
    parts = [
        dask.delayed(_score_chunk)(shared, {name: pieces[name][index] for name in names}, starts)
        for index, starts in enumerate(np.split(alignment.starts, edges[1:-1]))
        if (starts != OUTSIDE).any()
    ]
    while len(parts) > 1:
        groups = (parts[first : first + FAN_IN] for first in range(0, len(parts), FAN_IN))
        parts = [dask.delayed(_merge_chunks)(group) for group in groups]
    lazy = any(variable.chunks for variable in variables.values())
    return parts[0].compute(scheduler=None if lazy else "threads")


class _Scorers:
    """The scorers as one opaque value of the graph, so that all chunks share their normals."""

    def __init__(self, scorers: Sequence[Scorer], dims: dict[str, Any]) -> None:
        self.scorers, self.dims = scorers, dims


def _score_chunk(shared: _Scorers, values: dict[str, Any], starts: np.ndarray) -> list[Sums]:
    def variable(name: str) -> xr.Variable:
        piece = values[name]
        return piece if isinstance(piece, xr.Variable) else xr.Variable(shared.dims[name], piece)

    return [
        scorer([variable(name) for name in scorer.pairing.forecast.names], starts)
        for scorer in shared.scorers
    ]


def _merge_chunks(chunks: list[list[Sums]]) -> list[Sums]:
    return [merge(parts) for parts in zip(*chunks, strict=True)]


def _edges(variables: list[xr.Variable], starts: int) -> list[int]:
    """Where chunks of starts begin and end: small Dask chunks are joined, and none is split."""
    size = max(CHUNK_VALUES // (sum(variable.size for variable in variables) // starts), 1)
    lazy = [item.chunksizes["start"] for item in variables if "start" in item.chunksizes]
    edges = [0]
    for edge in np.cumsum(lazy[0]).tolist() if lazy else range(1, starts + 1):
        if edge - edges[-1] >= size or edge == starts:
            edges.append(edge)
    return edges


def _pieces(variable: xr.Variable, edges: list[int]) -> list[Any]:
    if variable.chunks is None:
        spans = (slice(*span) for span in pairwise(edges))
        views = (variable.isel(start=span, missing_dims="ignore") for span in spans)
        return [dask.delayed(view, name=f"runs-{uuid4().hex}", traverse=False) for view in views]
    chunks = [tuple(np.diff(edges).tolist()) if dim == "start" else -1 for dim in variable.dims]
    # Optimising each variable's graph apart would fuse a copy of the model's task into each.
    return list(variable.data.rechunk(chunks).to_delayed(optimize_graph=False).ravel())
