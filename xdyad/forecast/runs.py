"""`forecast` and `hindcast`: one start or many, through the same job."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xdyad.errors import InputError
from xdyad.forecast.computing import computed, deferred
from xdyad.forecast.job import GAP_COUNTS, Job
from xdyad.forecast.layouts import single_start
from xdyad.forecast.output import hindcast_dataset
from xdyad.forecast.request import plan
from xdyad.forecast.starts import Starts, named_starts
from xdyad.ocean.dates import show_time
from xdyad.ocean.sea import Field
from xdyad.ocean.standard import as_sea
from xdyad.ocean.vocabulary import LEAD, START
from xdyad.storage import PathLike
from xdyad.threads import serial_blas

if TYPE_CHECKING:
    from xdyad.model.trained import Model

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
    """Continue a record. Nothing after `init` is used.

    Args:
        ds: The record: 20 frames or more for full skill, and 3 at least.
        steps: How many time steps to forecast.
        init: The date of the last frame to use; by default the record's last. Of hourly data, a
            time of day takes the last day that is complete by then.
        model: A model from `fit`, the path of one, or "persistence", "climatology",
            "damped-persistence" or "zero". By default the bundled model.
        members: Make an ensemble of this size, along `realization`.
        seed: Fixes the ensemble.
        climatology: From `climatology()` on earlier dates. Without it one is fitted to the record.
        z: Task codes to use in place of the encoder's: a result of `encode()` on this region or
            on one tile of any, or an array over (latent,) or (tile, latent).
        check: Try the default network on the record's recent past, and blend toward the best
            baseline where that did better.
        device: "cpu" or "cuda"; by default a GPU if there is one.
        **reading: `variables`, `names`, `units` and `depth`, as for `standardize`.

    Returns:
        A CF Dataset over (time, lat, lon) with the record's own names, units and axes, and spectra.
    """
    sea = as_sea(ds, until=init, **reading)
    starts = np.array([sea.start(init)])
    options = {"members": members, "seed": seed, "climatology": climatology, "check": check}
    job = plan(sea, starts, steps, model, z, device=device, **options)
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
    """What `forecast` gives for each of many starts, sharing all the work that they can.

    Args:
        ds: The record.
        inits: The starts: dates, a month or year such as "2020-02", or a slice such as
            `slice("2020", "2021", 5)` or `slice("2020", None, "7D")`. They come back in date order,
            each once. A period begins where the model can, and leaves out days without data. A
            lazy result keeps days stored as NaN, and is NaN where it cannot bridge them.
        steps: How many time steps to forecast from each.
        model: As for `forecast`.
        members: As for `forecast`.
        seed: As for `forecast`.
        climatology: As for `forecast`; it must end by the first start.
        z: As for `forecast`.
        check: As for `forecast`.
        device: As for `forecast`.
        lazy: Return Dask arrays, chunked by start. By default, if `ds` holds Dask arrays.
        **reading: `variables`, `names`, `units` and `depth`, as for `standardize`.

    Returns:
        A CF Dataset over (forecast_period, forecast_reference_time, lat, lon), with `valid_time`.
    """
    sea = as_sea(ds, **reading)
    named = named_starts(sea, inits)
    options = {"members": members, "seed": seed, "climatology": climatology, "check": check}
    job = plan(
        sea, named.positions, steps, model, z, device=device, outlast_gaps=named.period, **options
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
    for field in job.sea.fields:
        cells = np.isfinite(arrays[field, "analysis"]).all(2).sum((1, 2, 3))
        kept |= cells > arrays[field, "bridged_cells"]
    if not kept.any():
        first, last = map(show_time, job.sea.times(starts[[0, -1]]))
        raise InputError(f"The sea is missing at every start from {first} to {last}. Check inits=.")
    return kept


def _dataset(
    job: Job, starts: np.ndarray, arrays: dict[tuple[Field, str], Any], hashes: Any
) -> xr.Dataset:
    sea, model = job.sea, job.model
    extras = {
        "_".join((*field.names, name)): xr.Variable(
            (START,) if name in GAP_COUNTS else (START, "task", LEAD),
            arrays[field, name],
            {"long_name": meaning, "units": "1"},
        )
        for field in sea.fields
        for name, meaning in _EXTRAS.items()
    }
    spans = [] if isinstance(model, str) else model.card.trained_spans
    return hindcast_dataset(
        sea,
        {field: arrays[field, "values"].swapaxes(0, 1) for field in sea.fields},
        starts,
        ensemble=job.members is not None,
        provenance={
            "model_id": model if isinstance(model, str) else model.id,
            "input_hash": hashes,
            "trained_spans": json.dumps([span.model_dump() for span in spans]),
        },
        extras=extras,
        analysis={field: arrays[field, "analysis"] for field in sea.fields},
    )
