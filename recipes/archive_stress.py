"""Kill writers at random moments, run four at once and fill the disk; then audit the archive.

    python -m recipes.archive_stress [--kills 50] [--small-disk FOLDER]

`--small-disk` names a folder on a file system of a few MB, which is filled to the last byte.
Without it, a limit on the size of a file makes the writes fail.
"""

import argparse
import multiprocessing
import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import xdyad
from xdyad.cf.names import START
from xdyad.store.archive import open_archive, to_archive
from xdyad.store.archive_format import FLAG, ZarrFormat

# Writers fork from a process that has done its imports, so a kill lands in a write.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["xdyad.store.archive", "dask.array"])


def two_versions() -> tuple[xr.Dataset, xr.Dataset]:
    """Sixteen starts, forecast by one model and by another."""
    sea = xdyad.samples.ocean(days=36, shape=(32, 40))[["thetao"]]
    old, new = (
        sea.dyad.hindcast(sea.time[20:], steps=3, model=model)
        for model in ("persistence", "damped-persistence")
    )
    return old, new


def runs_of(runs: xr.Dataset, positions: Iterable[int]) -> xr.Dataset:
    return runs.isel({START: list(positions)})


def audit(store: Path, owed: Sequence[xr.Dataset], pending: xr.Dataset | None = None) -> int:
    """Check that every owed run is listed and every listed run is whole; count the empty slots.

    Args:
        store: The archive.
        owed: The writes that had returned, in order.
        pending: A write that was cut short. Its runs may be there, each whole.
    """
    if not owed and not store.exists():
        return 0

    def by_start(writes: Iterable[xr.Dataset]) -> dict[Any, xr.Dataset]:
        return {t: runs.sel({START: t}) for runs in writes for t in runs.indexes[START]}

    listed = open_archive(store).load()
    certain, possible = by_start(owed), by_start([] if pending is None else [pending])
    assert listed.indexes[START].is_monotonic_increasing and listed.indexes[START].is_unique
    assert set(certain) <= set(listed.indexes[START]), "a run was lost"
    for start, run in by_start([listed]).items():
        versions = [known[start] for known in (certain, possible) if start in known]
        assert any(run.equals(version) for version in versions), f"the run from {start} is broken"

    plain = xr.open_zarr(store, chunks=None).load()
    whole = plain.isel({START: plain[FLAG].values == 1}).drop_vars(FLAG).sortby(START)
    xr.testing.assert_equal(whole, listed)
    assert xr.open_zarr(store, chunks=None, consolidated=False)[FLAG].sum() == whole.sizes[START]
    return plain.sizes[START] - whole.sizes[START]


def kills(folder: Path, count: int, seed: int = 0) -> dict[str, int]:
    """SIGKILL a writer that creates, appends, backfills and overwrites; then run it again."""
    old, new = two_versions()
    writes = [
        runs_of(old, [5]),
        runs_of(old, [6, 7, 8]),
        runs_of(new, [6]),
        runs_of(old, [1]),
        runs_of(new, [5, 8, 9]),
    ]
    _, duration = _write_until(None, folder / "whole.zarr", writes, 3)
    random = np.random.default_rng(seed)
    tally = {"kills": 0, "that left an empty slot": 0}
    while tally["kills"] < count:
        store, zarr_format = folder / "killed.zarr", (3, 2)[tally["kills"] % 2]
        done, took = _write_until(random.uniform(0, duration), store, writes, zarr_format)
        if done == len(writes):
            duration = took
        else:
            tally["kills"] += 1
            tally["that left an empty slot"] += audit(store, writes[:done], writes[done]) > 0
            _write(store, writes[done:], zarr_format)
            assert audit(store, writes) == 0, "the rerun left empty slots"
        shutil.rmtree(store)
    return tally


def four_writers(folder: Path, zarr_format: ZarrFormat = 3) -> int:
    """Four processes make one archive at once; each also writes two starts of its neighbour's."""
    runs, _ = two_versions()
    store = folder / f"shared-{zarr_format}.zarr"
    shares = [[runs_of(runs, [n % 16]) for n in range(4 * k, 4 * k + 6)] for k in range(4)]
    together = PROCESSES.Barrier(4)
    writers = [
        PROCESSES.Process(target=_write_together, args=(together, store, share, zarr_format))
        for share in shares
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0] * 4
    assert audit(store, [runs]) == 0
    return runs.sizes[START]


def full_disk(folder: Path, fill: bool = False) -> int:
    """Append and overwrite with more and more room, until it works. Count the failed writes."""
    old, new = two_versions()
    store, ballast = folder / "full.zarr", folder / "ballast"
    before, change = runs_of(old, range(4)), runs_of(new, [2, 3, 4])
    to_archive(before, store)
    for failures, room in enumerate(range(0, 2**20, 4096)):
        if fill:
            _leave_room(ballast, room)
        writer = PROCESSES.Process(
            target=_write_within, args=(store, change, None if fill else room)
        )
        writer.start()
        writer.join()
        ballast.unlink(missing_ok=True)
        if writer.exitcode == 0:
            assert audit(store, [before, change]) == 0
            shutil.rmtree(store)
            return failures
        assert writer.exitcode == _NO_ROOM
        audit(store, [before], change)
    raise AssertionError("the write never succeeded")


_NO_ROOM = 28


def _write(
    store: Path,
    writes: Sequence[xr.Dataset],
    zarr_format: ZarrFormat | None,
    report: Callable[[str], object] = lambda _: None,
) -> None:
    for runs in writes:
        to_archive(runs, store, overwrite=True, zarr_format=zarr_format)
        report("written")


def _write_reporting(pipe: Connection, *task: Any) -> None:
    pipe.send("ready")
    _write(*task, report=pipe.send)


def _write_until(seconds: float | None, *task: Any) -> tuple[int, float]:
    """How many writes returned before the kill, and how long the writer lived."""
    reports, pipe = PROCESSES.Pipe(duplex=False)
    writer = PROCESSES.Process(target=_write_reporting, args=(pipe, *task))
    writer.start()
    pipe.close()
    reports.recv()
    began = time.monotonic()
    writer.join(seconds)
    took = time.monotonic() - began
    writer.kill()
    writer.join()
    assert writer.exitcode in (0, -9)
    done = 0
    with suppress(EOFError):
        while reports.recv():
            done += 1
    return done, took


def _write_together(barrier: Any, store: Path, writes: Sequence[xr.Dataset], fmt: Any) -> None:
    barrier.wait()
    for runs in writes:
        to_archive(runs, store, zarr_format=fmt)


def _write_within(store: Path, runs: xr.Dataset, largest_file: int | None) -> None:
    if largest_file is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    try:
        _write(store, [runs], None)
    except OSError:
        raise SystemExit(_NO_ROOM) from None


def _leave_room(ballast: Path, room: int) -> None:
    free = shutil.disk_usage(ballast.parent).free
    if free > 2**28:
        raise SystemExit(f"{ballast.parent} has {free >> 20} MB free; give a small file system.")
    ballast.write_bytes(bytes(max(free - room, 0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(kills(Path(folder), options.kills, options.seed), flush=True)
        for zarr_format in (3, 2):
            runs = four_writers(Path(folder), zarr_format)
            print(f"four writers, Zarr format {zarr_format}: all {runs} runs whole", flush=True)
    with tempfile.TemporaryDirectory(dir=options.small_disk) as folder:
        failures = full_disk(Path(folder), fill=options.small_disk is not None)
        print(f"full disk: {failures} writes failed, and none lost or broke a run")


if __name__ == "__main__":
    main()
