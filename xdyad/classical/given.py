"""Read the Dataset that a user gives as `climatology=`, or refuse one that does not fit."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xdyad.errors import InputError
from xdyad.ocean.dates import show_time
from xdyad.ocean.sea import Field, Sea
from xdyad.storage import refuse_later_format

FORMAT = 1
REMAKE = "Make one with ds.dyad.climatology() from earlier dates of the same data."


def space_dims(sea: Sea) -> list[str]:
    return [dim for dim in ("task", *sea.grid.dims) if dim in sea.data.dims]


def coverage_stamp(sea: Sea, position: int) -> str | float:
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
    refuse_later_format("The climatology", version, FORMAT, InputError)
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
    if set(given[name].dims) != set(space_dims(sea)):
        raise InputError(
            f"The climatology of {name!r} lies over {given[name].dims}, "
            f"but the data over {tuple(space_dims(sea))}. {REMAKE}"
        )
    for dim in space_dims(sea):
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
    last, start = given.attrs["time_coverage_end"], coverage_stamp(sea, int(np.min(starts)))
    if last > start:
        raise InputError(
            f"The climatology was fitted on data up to {last}, so a forecast from {start} would "
            f"see its own future. Pass ds.dyad.climatology(until={start!r}), or no climatology."
        )
