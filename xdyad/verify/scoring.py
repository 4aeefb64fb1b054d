"""`verify`: check the arguments, line the data up, score, and assemble the result."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from xdyad._threads import serial_blas
from xdyad.cf.detect import Field, Names, find_axes
from xdyad.diagnostics.climatology import RunningClimatology, refuse_leak
from xdyad.errors import InputError
from xdyad.record.mesh import find_mesh
from xdyad.record.record import Record
from xdyad.record.standardize import Units
from xdyad.verify.align import OUTSIDE, Alignment, align
from xdyad.verify.chunks import score_chunks
from xdyad.verify.fields import Pairing
from xdyad.verify.result import assemble
from xdyad.verify.runs import read_runs, stacked
from xdyad.verify.scorer import Scorer

RESAMPLES = range(100, 20_001)


@serial_blas()
def verify(
    forecast: xr.Dataset,
    truth: xr.Dataset,
    *,
    variables: str | Iterable[str] | None = None,
    climatology: xr.Dataset | None = None,
    mask: xr.DataArray | Literal["forecast"] | None = None,
    spectra: bool = True,
    drift: bool = True,
    bootstrap: int = 1000,
    seed: int = 0,
    init: Any = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: float | None = None,
) -> xr.Dataset:
    """See `DyadAccessor.verify`."""
    if bootstrap and bootstrap not in RESAMPLES:
        raise InputError(
            f"bootstrap={bootstrap!r} is no usable number of resamples. Give {RESAMPLES[0]} to "
            f"{RESAMPLES[-1]}, or 0 for no intervals."
        )
    runs = read_runs(forecast, variables, names, depth, init)
    alignment = align(runs, truth, names, units, depth, every_field=variables is not None)
    record, starts = alignment.record, alignment.starts[alignment.starts != OUTSIDE]
    if not (starts + alignment.leads[0] <= record.position()).any():
        raise alignment.without_truth("a start, from which the baselines are made, and a later day")
    refuse_leak(climatology, record, starts)
    scorers = [
        Scorer(
            record,
            pairing,
            alignment.leads,
            RunningClimatology(record, pairing.truth, climatology),
            _water(record, pairing.truth, starts.max() + alignment.leads[-1]),
            _excluded(alignment, pairing, mask),
            spectra,
            drift,
        )
        for pairing in alignment.pairings
    ]
    return assemble(alignment, scorers, score_chunks(alignment, scorers), int(bootstrap), seed)


def _water(record: Record, field: Field, last: int) -> np.ndarray:
    """The sea as it was when the forecasts end; the record may run on for years."""
    frames = slice(int(np.searchsorted(record.positions, last, "right")))
    clock = replace(
        record.clock, labels=record.clock.labels[frames], positions=record.positions[frames]
    )
    water = replace(record, data=record.data.isel(time=frames), clock=clock).mask(field)
    if not water.any():
        raise InputError(f"The truth of {field.names[0]!r} has no sea where the forecast lies.")
    return water


def _excluded(alignment: Alignment, pairing: Pairing, mask: Any) -> np.ndarray | None:
    """(task, y, x) cells that `mask=` leaves out."""
    if mask is None:
        return None
    if isinstance(mask, str) and mask == "forecast":
        first = {"member": [0], "start": [0], "lead": [0]}
        variables = map(alignment.variable, pairing.forecast.names)
        frame = stacked([item.isel(first, missing_dims="ignore") for item in variables])
        return np.isnan(frame[0, 0, 0]).any(axis=0)
    if isinstance(mask, xr.DataArray) and mask.ndim == 2:
        ds = mask.to_dataset(name="scored")
        mesh = find_mesh(ds, find_axes(ds, "scored"), centre_globe=True)
        if mesh.matches(alignment.runs.mesh):
            kept = mesh.ordered(mask.fillna(0).variable).transpose(*mesh.dims).values != 0
            return ~kept[alignment.cells["y"]][None, :, alignment.cells["x"]]
    raise InputError(
        "mask= takes 'forecast', or a DataArray of true and false over the forecast's latitudes "
        "and longitudes and nothing else."
    )
