"""Forecasts, ensembles and hindcasts with the bundled model, and the cost of starting up."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import xarray as xr

from recipes.benchmarks.case import Case, command, python
from recipes.benchmarks.grids import record
from xdyad import load_model
from xdyad.diagnostics.tiles import OVERLAP, record_corners
from xdyad.models.base import Window
from xdyad.models.device import has_bfloat16, side_by_side
from xdyad.models.file import bundled_model
from xdyad.record.standardize import as_record


def bare_calls(ds: xr.Dataset, starts: int = 1) -> Callable[[], object]:
    """As many calls of the network as forecasts make, in their precision, on tiles already cut."""
    cpu, network = torch.device("cpu"), bundled_model().networks[0]
    network = network.in_bfloat16() if has_bfloat16(cpu) else network
    tiles = starts * len(record_corners(as_record(ds), overlap=OVERLAP))
    window = next(iter(record(40, 64).dyad.batches())).window

    def infer(run: slice) -> object:
        with torch.autocast("cpu", enabled=has_bfloat16(cpu)):
            return network.infer(Window(*(part[: run.stop - run.start] for part in window)))

    return lambda: deque(side_by_side(infer, tiles, cpu), maxlen=0)


def looped(ds: xr.Dataset, starts: xr.DataArray) -> None:
    for start in starts:
        ds.dyad.forecast(init=start)


def cases(folder: Path) -> Iterator[Case]:
    bare_import, limit = python("import xarray"), "at most 1.5 times the time"
    yield Case("import xdyad", python("import xdyad"), bare_import, "import xarray", limit, 7)
    yield Case("xdyad --help", partial(command, "--help"), bare_import, "import xarray", limit, 7)
    yield Case("xdyad demo", partial(command, "demo", "-o", folder), target="30 s", repeats=1)

    yield Case("load_model", load_model)
    for side in (64, 256):
        ds, size = record(20, side), f"{side} x {side} currents, 20 frames"
        yield Case(f"forecast, {size}", ds.dyad.forecast)
    yield Case(f"forecast with 16 members, {size}", partial(ds.dyad.forecast, members=16))
    yield Case(f"encode, {size}", ds.dyad.encode)
    large = record(20, 1024)
    yield Case(
        "forecast, 1,024 x 1,024 currents, 20 frames",
        large.dyad.forecast,
        bare_calls(large),
        "the bare network calls",
        "at most 1.4 times the time",
        repeats=1,
    )
    both = ds.assign(thetao=(ds.uo + 15).assign_attrs(units="degC"))
    yield Case(f"forecast, {size}, and temperature that they carry", both.dyad.forecast)
    yield Case(f"forecast, {size}, 30 steps", partial(ds.dyad.forecast, 30))
    years = record(1100, 256)
    yield Case(
        "forecast, 256 x 256 currents, 3 years and a ready climatology",
        partial(years.dyad.forecast, climatology=years.dyad.climatology()),
        ds.dyad.forecast,
        "the same with 20 frames",
        "at most 3 times the time",
    )
    yield Case("the same, fitting its own climatology", years.dyad.forecast)

    small = record(1100, 32)
    starts = small.time[-365:]
    yield Case(
        "hindcast, 365 starts, 32 x 32",
        partial(small.dyad.hindcast, starts),
        partial(looped, small, starts[::24]),
        "a loop over forecast, timed on 16 of the starts",
        "5 times faster",
        repeats=1,
        share=len(starts[::24]) / len(starts),
    )
