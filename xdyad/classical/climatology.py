"""A record's climatology as a Dataset that can be stored, and the way back from one."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xdyad.classical.regression import HARMONICS
from xdyad.classical.scan import LEADS, Scan, continued
from xdyad.errors import InputError
from xdyad.ocean.clock import show_time
from xdyad.ocean.sea import Field, Sea
from xdyad.ocean.standard import as_sea

FORMAT = 1
REMAKE = "Make one with ds.dyad.climatology() from earlier dates of the same data."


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
    placed = (*_space(sea), "depth")
    coords = {name: sea.data[name].variable for name in placed if name in sea.data.coords}
    attrs = {
        "title": "Climatology",
        "xdyad_climatology_format": FORMAT,
        "time_coverage_start": _stamp(sea, 0),
        "time_coverage_end": _stamp(sea, stop - 1),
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


def _space(sea: Sea) -> list[str]:
    return [dim for dim in ("task", *sea.grid.dims) if dim in sea.data.dims]


def _stamp(sea: Sea, position: int) -> str | float:
    """A day or step number that sorts, in any calendar, and can be an attribute."""
    time = sea.times([position])[0]
    return float(time) if sea.clock.calendar is None else show_time(time)


class Given(NamedTuple):
    """One field of a stored climatology, as arrays on a sea's grid."""

    coefficients: np.ndarray
    """(task, term, component, y, x)."""
    damping: np.ndarray
    """(task, lead)."""
    epoch: float
    days: float


def read_given(given: xr.Dataset, sea: Sea, field: Field) -> Given:
    """Check that `given` serves this field, and take out the part that covers its grid."""
    _check_kind(given, sea)
    if absent := [name for name in field.names if not {name, f"{name}_damping"} <= set(given)]:
        held = [str(name).removesuffix("_damping") for name in given if "lead" in given[name].dims]
        raise InputError(f"The climatology lacks {absent[0]!r}; it holds {held}. {REMAKE}")
    for name in field.names:
        units, expected = given[name].attrs.get("units"), sea.data[name].attrs.get("units", "1")
        if units != expected:
            raise InputError(f"The climatology has {name!r} in {units}, not {expected}. {REMAKE}")
        _check_level(given[name], sea.data[name])
    given = _on_grid(given, sea, field.names[0])
    if "task" not in given.dims:
        given = given.expand_dims("task")
    first = field.names[0]
    suffixes = ("", "_trend", "_cosine", "_sine") if f"{first}_trend" in given else ("",)

    def terms(name: str) -> np.ndarray:
        values = given.variables[name].transpose("task", ..., *sea.grid.dims).values
        return values.reshape(sea.tasks, -1, 1, *sea.grid.shape)

    components = [np.concatenate([terms(name + s) for s in suffixes], 1) for name in field.names]
    return Given(
        np.concatenate(components, 2, dtype=np.float32),
        given[f"{first}_damping"].transpose("task", "lead").values.astype(np.float32),
        float(given.attrs["trend_epoch_year"]),
        float(given.attrs["days_of_data"]),
    )


def _check_kind(given: xr.Dataset, sea: Sea) -> None:
    version = given.attrs.get("xdyad_climatology_format") if isinstance(given, xr.Dataset) else None
    if version is None:
        raise InputError(
            f"climatology= got a {type(given).__name__} that xdyad did not fit. {REMAKE}"
        )
    if version > FORMAT:
        raise InputError(
            f"The climatology has format {version}, and this xdyad reads up to {FORMAT}. "
            "Upgrade xdyad."
        )
    if not np.isclose(given.attrs["step_days"], sea.step_days, rtol=0.05, equal_nan=True):
        found, expected = (
            "numbered steps" if math.isnan(days) else f"steps of {days:g} days"
            for days in (given.attrs["step_days"], sea.step_days)
        )
        raise InputError(f"The climatology has {found}, but the data have {expected}. {REMAKE}")


def _check_level(fitted: xr.DataArray, data: xr.DataArray) -> None:
    """Compare metres if both have them, else the levels' names; an unstated level passes."""
    levels = [
        f"{float(each.depth):.4g} m"
        if "depth" in fitted.coords and "depth" in data.coords
        else each.attrs.get("source_level")
        for each in (fitted, data)
    ]
    if all(levels) and levels[0] != levels[1]:
        raise InputError(
            f"The climatology of {data.name!r} is from another level, {levels[0]}, than the data, "
            f"{levels[1]}. Give climatology() the same depth=."
        )


def _on_grid(given: xr.Dataset, sea: Sea, name: str) -> xr.Dataset:
    """The cells and tasks of the sea, which may be a part of what was fitted."""
    if set(given[name].dims) != set(_space(sea)):
        raise InputError(
            f"The climatology of {name!r} lies over {given[name].dims}, "
            f"but the data over {tuple(_space(sea))}. {REMAKE}"
        )
    for dim in _space(sea):
        held, wanted = given[dim].to_index(), sea.data[dim].to_index()
        if held.equals(wanted):
            continue
        if dim == "task" or dim not in sea.data.coords:
            labelled = dim in sea.data.coords and held.is_unique
            index = held.get_indexer(wanted) if labelled else np.array([-1])
        else:
            cell = np.abs(np.diff(wanted)).min(initial=1.0)
            west = held.min() - cell / 2
            turned = (wanted - west) % 360 + west if dim == "longitude" else wanted
            index = held.get_indexer(turned, method="nearest", tolerance=cell / 20)
        if (index < 0).any():
            raise InputError(
                f"The climatology is on another grid: its {dim} has {len(held)} values from "
                f"{held[0]} to {held[-1]}, the data's {len(wanted)} from {wanted[0]} to "
                f"{wanted[-1]}. {REMAKE}"
            )
        given = given.isel({dim: index})
    return given


def refuse_leak(given: xr.Dataset | None, sea: Sea, starts: Any) -> None:
    """Raise if `given` was fitted on a date after the earliest of `starts` (positions)."""
    if given is None:
        return
    _check_kind(given, sea)
    last, start = given.attrs["time_coverage_end"], _stamp(sea, int(np.min(starts)))
    if last > start:
        raise InputError(
            f"The climatology was fitted on data up to {last}, so a forecast from {start} would "
            f"see its own future. Pass ds.dyad.climatology(until={start!r}), or no climatology."
        )
