"""The tasks of `prepare`, which fetch shards and write chunks, and their scheduling on Dask.

A source delivers whole frames, while a chunk is 128 frames of one tile. Shards wait on disk in
between, so a worker never holds more than one shard or one strip of a block.
"""

import hashlib
import math
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from uuid import uuid4

import dask
import dask.array
import numpy as np
import xarray as xr
from dask.core import flatten
from dask.optimization import cull
from distributed import Client, KilledWorker, as_completed

from xdyad.cf.time import Clock
from xdyad.diagnostics.labels import label_sums, labelled_fields
from xdyad.diagnostics.tiles import TILE
from xdyad.errors import SourceError, StoreError
from xdyad.record.record import Record
from xdyad.store import prepare_format

PART_BYTES, _PART_FRAMES = 16 * 2**20, 32
LARGEST_PART_BYTES = 128 * 2**20
"""A part grows to this, rather than read a chunk of the source more than once."""
_STRIP_VALUES = 2**21


class Part(NamedTuple):
    """Frames [start, stop) of the store."""

    start: int
    stop: int
    name: str
    """Also depends on the frames' dates, so that a changed request never reuses it."""


def plan_blocks(new: xr.Dataset, names: list[str], held: int) -> list[list[Part]]:
    """Cut the frames that follow `held` stored ones into parts, grouped so as to share no chunk.

    Parts end where the source's chunks do, wherever that keeps them small enough.
    """
    count, field = new.sizes["time"], new[names[0]]
    lengths = field.chunksizes.get("time", (1,) * count)
    edges = held + np.cumsum(lengths)
    frame = len(names) * field.nbytes // count
    usual = min(_PART_FRAMES, PART_BYTES // frame)
    longest = max(usual, min(max(lengths), LARGEST_PART_BYTES // frame), 1)
    span = prepare_format.FRAMES * max(longest // prepare_format.FRAMES, 1)
    times = new["time"].values

    def part(start: int, stop: int) -> Part:
        dates = hashlib.sha256(",".join(map(str, times[start - held : stop - held])).encode())
        return Part(start, stop, f"{start}-{stop}-{dates.hexdigest()[:12]}")

    blocks = []
    for first, last in pairwise(
        [held, *range(held // span * span + span, held + count, span), held + count]
    ):
        cuts = [first]
        while (limit := cuts[-1] + longest) < last:
            within = edges[(edges > cuts[-1]) & (edges <= limit)]
            cuts.append(int(within[-1]) if within.size else limit)
        blocks.append([part(start, stop) for start, stop in pairwise([*cuts, last])])
    return blocks


class Slicer:
    """Cuts runs of frames from a record, each with only the Dask tasks that it needs.

    Slicing the Dataset would carry the whole record's graph along with every part, and make the
    time grow with the square of the record's length.
    """

    def __init__(self, ds: xr.Dataset) -> None:
        self.ds = ds
        self.graph: dict[Any, Any] = {}
        for field in ds.data_vars.values():
            if field.chunks:
                needed = set(flatten(field.data.__dask_keys__()))
                self.graph |= dict(field.data.dask.cull(needed))

    def __call__(self, start: int, stop: int) -> xr.Dataset:
        fields = {}
        for name, field in self.ds.data_vars.items():
            variable = field.variable
            if variable.chunks:
                variable = variable.copy(data=self._pruned(variable.data, start, stop))
            frames = variable.isel(time=slice(start, stop))
            fields[name] = frames if frames.chunks else frames.compute()
        return xr.Dataset(fields)

    def _pruned(self, array: dask.array.Array, start: int, stop: int) -> Any:
        first, last = np.searchsorted(np.cumsum(array.chunks[-3]), (start, stop - 1), "right")
        blocks = [range(count) for count in array.numblocks]
        blocks[-3] = range(first, last + 1)
        tasks, _ = cull(self.graph, list(product([array.name], *blocks)))
        return dask.array.Array(tasks, array.name, array.chunks, meta=array)


@dataclass(frozen=True)
class PartWriter:
    """What every task of one `prepare` knows.

    A part leaves two files in the journal. Its label sums say that it was fetched; its frames are
    there until they have been written as chunks. Either task can be repeated after a kill.
    """

    folder: Path
    record: Record
    """Without its data."""
    corners: np.ndarray
    shape: tuple[int, ...]
    """Of each field in the finished store."""

    @property
    def journal(self) -> Path:
        return self.folder / prepare_format.JOURNAL

    def sums_file(self, part: Part) -> Path:
        return self.journal / f"{part.name}.sums.npy"

    def frames_file(self, part: Part) -> Path:
        return self.journal / f"{part.name}.frames.npy"

    def first_frame(self, part: Part) -> list[np.ndarray]:
        """Each variable at the start of a part that was fetched."""
        if self.frames_file(part).exists():
            return list(np.load(self.frames_file(part), "r")[:, :, 0])
        names = self.record.names
        arrays = (prepare_format.growing_array(self.folder, name, self.shape) for name in names)
        return [np.asarray(array[..., part.start, :, :]) for array in arrays]

    def fetch(self, part: Part, data: xr.Dataset) -> None:
        """Keep a part's frames, as (variable, task, time, y, x), and their label sums."""
        if not self.journal.is_dir():
            raise StoreError(
                f"A worker cannot see {self.folder}. Put the store on a file system that the "
                "workers share."
            )
        count = part.stop - part.start
        record = replace(self.record, data=data, clock=Clock.of(np.arange(count)))
        shape = (len(record.names), record.tasks, count, *record.grid.shape)
        sums = dict.fromkeys(labelled_fields(record), np.empty(0))
        with _appearing_whole(self.frames_file(part)) as file:
            header = {"descr": np.dtype("float32").str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for field in record.fields:
                frames = record.read(field, 0, count)
                for component in np.moveaxis(frames, 2, 0):
                    np.ascontiguousarray(component).tofile(file)
                if field in sums:
                    sums[field] = label_sums(frames, field, record.grid, self.corners)
        with _appearing_whole(self.sums_file(part)) as file:
            np.save(file, np.array(list(sums.values())))

    def write(self, block: list[Part]) -> None:
        """Turn the block's waiting frames into chunks."""
        waiting = [part for part in block if self.frames_file(part).exists()]
        gaps = [at for at in range(1, len(waiting)) if waiting[at].start != waiting[at - 1].stop]
        for first, last in pairwise([0, *gaps, len(waiting)] if waiting else []):
            self._write_run(waiting[first:last])
        for part in waiting:
            self.frames_file(part).unlink(missing_ok=True)

    def _write_run(self, parts: list[Part]) -> None:
        frames = slice(parts[0].start, parts[-1].stop)
        tiles = max(_STRIP_VALUES // ((frames.stop - frames.start) * TILE**2), 1)
        width = TILE * min(tiles, -(-self.shape[-1] // TILE))
        height = TILE * (tiles * TILE // width)
        for index, name in enumerate(self.record.names):
            array = prepare_format.growing_array(self.folder, name, self.shape)
            for task, row, col in product(
                range(math.prod(self.shape[:-3])),
                range(0, self.shape[-2], height),
                range(0, self.shape[-1], width),
            ):
                cells = slice(row, row + height), slice(col, col + width)
                strip = [
                    np.load(self.frames_file(part), "r")[index, task, :, *cells] for part in parts
                ]
                array[(task, frames, *cells)[-len(self.shape) :]] = np.concatenate(strip)


@contextmanager
def _appearing_whole(path: Path) -> Iterator[BinaryIO]:
    # Unlike `whole_file`, this does not wait for the disk: most parts are gone within seconds.
    scratch = path.with_name(f"{uuid4().hex}.npy")
    with scratch.open("wb") as file:
        yield file
    scratch.replace(path)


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
