"""Runs computed a block of starts at a time, so that memory does not grow with their number."""

from collections.abc import Iterator
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.base import get_scheduler
from dask.core import get_dependencies

from xdyad.indexing import as_slice
from xdyad.ocean.vocabulary import START
from xdyad.threads import map_ahead

BLOCK_BYTES = 32 * 2**20
BLOCK_STARTS = 64
AHEAD_BYTES = 2**30


def computed_blocks(runs: xr.Dataset, wanted: np.ndarray) -> Iterator[xr.Dataset]:
    """The runs at positions `wanted`, loaded, in order.

    Later blocks are computed while the caller stores earlier ones. Results come back to this
    process, so workers need no access to the archive.
    """
    start_bytes = max(runs.nbytes // runs.sizes[START], 1)
    blocks = _split(runs, wanted, min(BLOCK_STARTS, max(BLOCK_BYTES // start_bytes, 1)))
    if not is_lazy(runs):
        yield from (runs.isel({START: block}).compute() for block in blocks)
        return
    client: Any = getattr(get_scheduler(), "__self__", None)
    on_cluster = hasattr(client, "nthreads")
    if len(blocks) > 1:
        (runs,) = dask.optimize(runs)  # or each block would walk through the layers of all others
        runs = _pinned(runs, blocks, client) if on_cluster else runs
    # Without a cluster, one block already uses every core.
    parallel = sum(client.nthreads().values()) + 1 if on_cluster else 1
    largest = start_bytes * max(map(len, blocks), default=1)
    ahead = max(min(parallel, AHEAD_BYTES // largest), 1)
    selections = (runs.isel({START: as_slice(block)}) for block in blocks)
    yield from map_ahead(xr.Dataset.compute, selections, ahead)


def is_lazy(runs: xr.Dataset) -> bool:
    return any(variable.chunks for variable in runs.variables.values())


def _split(runs: xr.Dataset, wanted: np.ndarray, size: int) -> list[np.ndarray]:
    """Blocks of about `size` positions that cut no Dask chunk, which would be computed twice."""
    lazy = [item for item in runs.variables.values() if item.chunks and START in item.dims]
    chunk_of = wanted
    if lazy:
        chunks = max(lazy, key=lambda item: item.nbytes).chunksizes[START]
        chunk_of = np.searchsorted(np.cumsum(chunks), wanted, side="right")
    cuts = [0]
    for edge in (np.flatnonzero(np.diff(chunk_of)) + 1).tolist():
        if edge - cuts[-1] >= size:
            cuts.append(edge)
    return np.split(wanted, cuts[1:]) if len(wanted) else []


def _pinned(runs: xr.Dataset, blocks: list[np.ndarray], client: Any) -> xr.Dataset:
    """Send the cluster once, and keep there, what all blocks start from: above all the model."""
    ends = [dask.optimize(runs.isel({START: as_slice(blocks[at])}))[0] for at in (0, -1)]
    first, last = (set(end.__dask_graph__()) for end in ends)
    graph = dict(runs.__dask_graph__())  # type: ignore[arg-type]
    roots = [key for key in first & last & graph.keys() if not get_dependencies(graph, key)]
    futures = client.get({key: graph[key] for key in roots}, roots, sync=False)
    rebuild, arguments = runs.__dask_postpersist__()
    return rebuild(graph | dict(zip(roots, futures, strict=True)), *arguments)
