"""`forecast` and `hindcast`: one start or many, through the same job."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xdyad._files import PathLike
from xdyad._threads import serial_blas
from xdyad.cf.leads import single_start
from xdyad.cf.names import LEAD, START
from xdyad.cf.time import show_time
from xdyad.errors import InputError
from xdyad.forecast.computing import computed, deferred
from xdyad.forecast.job import GAP_COUNTS, Job
from xdyad.forecast.output import hindcast_dataset
from xdyad.forecast.request import plan
from xdyad.forecast.starts import Starts, named_starts
from xdyad.record.record import Field
from xdyad.record.standardize import as_record

if TYPE_CHECKING:
    from xdyad.models.file import Model

_EXTRAS = {
    "recent_skill": "1 minus the network's RMSE over the best baseline's, on the recent past",
    "network_weight": "share of the network in the forecast; the best baseline has the rest",
    "bridged_cells": "cells whose last value was carried over a gap",
    "masked_cells": "sea cells missing for too long to be forecast",
    "bridged_frames": "missing frames of the window that were bridged",
}


@serial_blas()
def forecast(
    ds: xr.Dataset,
    steps: int = 10,
    *,
    init: Any = None,
    model: Model | PathLike | None = None,
    members: int | None = None,
    seed: int = 0,
    climatology: xr.Dataset | None = None,
    z: Any = None,
    check: bool = True,
    device: str | None = None,
    **reading: Any,
) -> xr.Dataset:
    """See `DyadAccessor.forecast`."""
    record = as_record(ds, until=init, **reading)
    starts = np.array([record.start(init)])
    options = {"members": members, "seed": seed, "climatology": climatology, "check": check}
    job = plan(record, starts, steps, model, z, device=device, **options)
    starts = Starts(starts).usable(job.readers)
    return single_start(_dataset(job, starts, *computed(job, starts)))


@serial_blas()
def hindcast(
    ds: xr.Dataset,
    inits: Any,
    steps: int = 10,
    *,
    model: Model | PathLike | None = None,
    members: int | None = None,
    seed: int = 0,
    climatology: xr.Dataset | None = None,
    z: Any = None,
    check: bool = True,
    device: str | None = None,
    lazy: bool | None = None,
    **reading: Any,
) -> xr.Dataset:
    """See `DyadAccessor.hindcast`."""
    record = as_record(ds, **reading)
    named = named_starts(record, inits)
    options = {"members": members, "seed": seed, "climatology": climatology, "check": check}
    job = plan(
        record,
        named.positions,
        steps,
        model,
        z,
        device=device,
        outlast_gaps=named.period,
        **options,
    )
    starts = named.usable(job.readers)
    if lazy is None:
        lazy = any(variable.chunks is not None for variable in ds.data_vars.values())
    arrays, hashes = (deferred if lazy else computed)(job, starts)
    if named.period and not lazy and not (kept := _observed(job, starts, arrays)).all():
        starts, hashes = starts[kept], hashes[kept]
        arrays = {key: values[kept] for key, values in arrays.items()}
    return _dataset(job, starts, arrays, hashes)


def _observed(job: Job, starts: np.ndarray, arrays: dict[tuple[Field, str], Any]) -> np.ndarray:
    """Which starts were forecast from some value of their own day."""
    kept = np.zeros(len(starts), bool)
    for field in job.record.fields:
        cells = np.isfinite(arrays[field, "analysis"]).all(2).sum((1, 2, 3))
        kept |= cells > arrays[field, "bridged_cells"]
    if not kept.any():
        first, last = map(show_time, job.record.times(starts[[0, -1]]))
        raise InputError(f"The sea is missing at every start from {first} to {last}. Check inits=.")
    return kept


def _dataset(
    job: Job, starts: np.ndarray, arrays: dict[tuple[Field, str], Any], hashes: Any
) -> xr.Dataset:
    record, model = job.record, job.model
    extras = {
        "_".join((*field.names, name)): xr.Variable(
            (START,) if name in GAP_COUNTS else (START, "task", LEAD),
            arrays[field, name],
            {"long_name": meaning, "units": "1"},
        )
        for field in record.fields
        for name, meaning in _EXTRAS.items()
    }
    spans = [] if isinstance(model, str) else model.card.trained_spans
    return hindcast_dataset(
        record,
        {field: arrays[field, "values"].swapaxes(0, 1) for field in record.fields},
        starts,
        ensemble=job.members is not None,
        provenance={
            "model_id": model if isinstance(model, str) else model.id,
            "input_hash": hashes,
            "trained_spans": json.dumps([span.model_dump() for span in spans]),
        },
        extras=extras,
        analysis={field: arrays[field, "analysis"] for field in record.fields},
    )
