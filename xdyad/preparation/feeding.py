"""Feed a Dask cluster the parts, a few at a time."""

import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import xarray as xr
from distributed import Client, KilledWorker, as_completed

from xdyad.errors import SourceError
from xdyad.preparation.parts import Part, PartWriter


def run_blocks(
    client: Client,
    writer: PartWriter,
    blocks: list[list[Part]],
    frames_of: Callable[[Part], xr.Dataset],
    fetched: Callable[[Part], object],
) -> None:
    """Fetch the parts that are missing, and write each block once it is complete.

    Few parts are in flight, so that memory, the task graph and waiting frames stay bounded.
    """
    missing = [{part for part in block if not writer.sums_file(part).exists()} for block in blocks]
    queue = deque((at, part) for at, parts in enumerate(missing) for part in sorted(parts))
    flying: dict[Any, tuple[int, Part] | None] = {}
    finished = as_completed(loop=client.loop)

    def launch(future: Any, purpose: tuple[int, Part] | None = None) -> None:
        flying[future] = purpose
        finished.add(future)

    def write_if_complete(at: int) -> None:
        if not missing[at]:
            launch(client.submit(partial(writer.write, blocks[at]), pure=False, priority=1))

    for at in range(len(blocks)):
        write_if_complete(at)
    try:
        while queue or flying:
            while queue and len(flying) <= max(sum(client.nthreads().values()), 1):
                at, part = queue.popleft()
                task = dask.delayed(partial(writer.fetch, part))(frames_of(part))
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    launch(client.compute(task), (at, part))
            future = next(finished)
            future.result()
            if purpose := flying.pop(future):
                at, part = purpose
                fetched(part)
                missing[at].remove(part)
                write_if_complete(at)
    except KilledWorker as error:
        raise SourceError(
            "Workers died repeatedly on the same part, most likely out of memory. Give them more "
            "(memory_limit=) or the source smaller chunks, and run this again to resume."
        ) from error
    except Exception:
        list(finished)  # What is on its way is kept, and nothing writes once we have returned.
        raise
    finally:
        client.cancel(list(flying))
