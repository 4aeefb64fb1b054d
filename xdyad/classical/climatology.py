"""A record's climatology as a Dataset that can be stored."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import xarray as xr

from xdyad.classical.given import FORMAT, coverage_stamp, space_dims
from xdyad.classical.regression import HARMONICS
from xdyad.classical.scan import LEADS, Scan, continued
from xdyad.ocean.standard import as_sea
from xdyad.threads import serial_blas


@serial_blas()
def climatology(ds: xr.Dataset, **reading: Any) -> xr.Dataset:
    """Fit each cell's normal state, reading the record once, a bounded piece at a time.

    With two years or more that is a mean, a trend and three annual harmonics; with less, a mean.

    Args:
        ds: The record, cut to the dates that may be learned from.
        **reading: `variables`, `names`, `units` and `depth`, as for `standardize`, or `until`,
            the last date to use.

    Returns:
        A Dataset on the standard grid, in standard units, for the `climatology=` of `forecast`,
        `hindcast` and `verify`. `<name>` is the mean and `<name>_damping(lead)` the share of an
        anomaly that is left after each step. A long record adds `<name>_trend` per year, and
        `<name>_cosine` and `<name>_sine` over `harmonic`. Attributes give the dates fitted on.
    """
    sea = as_sea(ds, **reading)
    stop = int(sea.positions[-1]) + 1
    epoch = float(np.mean(sea.years(sea.positions)))
    variables: dict[str, xr.Variable] = {}
    days = math.inf
    for field in sea.fields:
        scan = Scan(sea, field, epoch)
        variables |= _fitted_variables(scan, stop)
        days = min(days, scan.days(stop))
    if "task" not in sea.data.dims:
        variables = {name: variable[0] for name, variable in variables.items()}
    placed = (*space_dims(sea), "depth")
    coords = {name: sea.data[name].variable for name in placed if name in sea.data.coords}
    attrs = {
        "title": "Climatology",
        "xdyad_climatology_format": FORMAT,
        "time_coverage_start": coverage_stamp(sea, 0),
        "time_coverage_end": coverage_stamp(sea, stop - 1),
        "days_of_data": days,
        "step_days": sea.step_days,
        "trend_epoch_year": epoch,
    }
    result = xr.Dataset(variables, coords, attrs).drop_encoding()
    counted = {"lead": "time steps ahead", "harmonic": "cycles a year"}
    return result.assign_coords(
        {
            dim: (dim, np.arange(1, result.sizes[dim] + 1, dtype="int32"), {"long_name": meaning})
            for dim, meaning in counted.items()
            if dim in result.dims
        }
    )


def _fitted_variables(scan: Scan, stop: int) -> dict[str, xr.Variable]:
    coefficients = np.empty(scan.shape(stop), np.float32)
    scan.advance([stop], lambda _: coefficients)
    damping = continued(scan.damping(stop, coefficients, LEADS), LEADS)
    np.copyto(coefficients, np.nan, where=np.isnan(coefficients[:, :1]))
    maps, waves = ("task", *scan.sea.grid.dims), ("task", "harmonic", *scan.sea.grid.dims)
    variables = {}
    for name, terms in zip(scan.field.names, np.moveaxis(coefficients, 2, 0), strict=True):
        units = scan.sea.data[name].attrs.get("units", "1")
        parts = {
            "": (maps, terms[:, 0], "mean", units),
            "_damping": (("task", "lead"), damping, "remaining share of an anomaly", "1"),
        }
        if terms.shape[1] > 1:
            parts |= {
                "_trend": (maps, terms[:, 1], "change in a year", units),
                "_cosine": (waves, terms[:, 2 : 2 + HARMONICS], "cosine amplitude", units),
                "_sine": (waves, terms[:, 2 + HARMONICS :], "sine amplitude", units),
            }
        for suffix, (dims, values, meaning, unit) in parts.items():
            attrs = {"long_name": f"{meaning} of {name}", "units": unit}
            variables[name + suffix] = xr.Variable(dims, values, attrs)
        if level := scan.sea.data[name].attrs.get("source_level"):
            variables[name].attrs["source_level"] = level
    return variables
