"""`verify`: check the arguments, line the data up, score, and assemble the result."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from xdyad.classical.given import refuse_leak
from xdyad.classical.normals import Normals
from xdyad.errors import InputError
from xdyad.ocean.axes import find_axes
from xdyad.ocean.mesh import find_mesh
from xdyad.ocean.recognition import Field, Names
from xdyad.ocean.sea import Sea
from xdyad.ocean.standard import Units
from xdyad.threads import serial_blas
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
    """Score a forecast beside persistence, climatology and damped anomaly persistence.

    All four are scored on the same starts and cells, weighted by area. The baselines are made from
    the truth up to each start. A sea cell without a forecast makes the errors infinite.

    Args:
        forecast: One start or many, ours or anyone's with CF times. A lazy one is scored chunk by
            chunk on the current Dask scheduler.
        truth: The record, which must hold the starts too. Its names, units, stamps, axis order
            and region may differ; on another grid it is regridded to the forecast's.
        variables: The forecast's fields to score. By default, each that the truth also has.
        climatology: One from `climatology()`, fitted before the first start. By default it is
            fitted on the truth up to each start.
        mask: The cells to score, for every system: true values on the forecast's grid, or
            "forecast" for the sea of its first frame, where its coast is not the truth's.
        spectra: Whether to measure spectra and their error.
        drift: Whether to follow particles in the currents.
        bootstrap: Resamples behind the 95% intervals; 0 leaves the intervals out.
        seed: Of the resamples.
        init: The last day of data behind a forecast that has no reference time.
        names: Roles that recognition would miss, in either Dataset.
        units: The truth's real units, where its labels are wrong or absent.
        depth: Metres below the surface. By default the forecast's top level.

    Returns:
        Metrics over `field`, `system` and `forecast_period`, in the forecast's units, and their
        views `_overall`, `_interval`, `_by_season`, `_by_coast`, `_by_tile` and `_map`.
        `attrs["verdict"]` says it in words, and `trained_on` flags starts that are no fair test.
    """
    if bootstrap and bootstrap not in RESAMPLES:
        raise InputError(
            f"bootstrap={bootstrap!r} is no usable number of resamples. Give {RESAMPLES[0]} to "
            f"{RESAMPLES[-1]}, or 0 for no intervals."
        )
    runs = read_runs(forecast, variables, names, depth, init)
    alignment = align(runs, truth, names, units, depth, every_field=variables is not None)
    sea, starts = alignment.sea, alignment.starts[alignment.starts != OUTSIDE]
    if not (starts + alignment.leads[0] <= sea.position()).any():
        raise alignment.without_truth("a start, from which the baselines are made, and a later day")
    refuse_leak(climatology, sea, starts)
    scorers = [
        Scorer(
            sea,
            pairing,
            alignment.leads,
            Normals(sea, pairing.truth, climatology),
            _water(sea, pairing.truth, starts.max() + alignment.leads[-1]),
            _excluded(alignment, pairing, mask),
            spectra,
            drift,
        )
        for pairing in alignment.pairings
    ]
    return assemble(alignment, scorers, score_chunks(alignment, scorers), int(bootstrap), seed)


def _water(sea: Sea, field: Field, last: int) -> np.ndarray:
    """The sea as it was when the forecasts end; the record may run on for years."""
    frames = slice(int(np.searchsorted(sea.positions, last, "right")))
    clock = replace(sea.clock, labels=sea.clock.labels[frames], positions=sea.positions[frames])
    water = replace(sea, data=sea.data.isel(time=frames), clock=clock).mask(field)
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
