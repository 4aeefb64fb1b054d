"""Take fields' variables out of a Dataset: one level each, with their time and their mask."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
import xarray as xr

from xdyad.cf.detect import Axes, Field, find_axes, find_beside, find_within, names_of
from xdyad.cf.names import Names
from xdyad.cf.units import conversion_to, stated_units
from xdyad.errors import InputError
from xdyad.record.lazy import renamed
from xdyad.record.masking import sea_cells, unpacked
from xdyad.record.resample import no_time, time_labels


class Level(NamedTuple):
    """The level that was chosen."""

    number: int
    metres: float | None
    """Below the surface; None on a terrain-following or merely numbered axis."""
    record: str


def choose_level(ds: xr.Dataset, dim: str, depth: float | None) -> Level:
    """The level nearest `depth` metres below the surface, or nearest the surface.

    Where the levels have no depths, `depth` counts them from 0.
    """
    size = ds[dim].size
    if dim not in ds.variables or _merely_numbered(dim, ds.variables[dim]):
        if size > 1 and depth not in range(size):
            raise InputError(
                f"The {size} levels of {dim!r} have no depths, so the surface cannot be known. "
                f"Choose one by its place, as in depth=0 or ds.isel({dim}=0)."
            )
        number = int(depth or 0) if size > 1 else 0
        return Level(number, None, f"{dim} number {number}")
    axis = ds.variables[dim]
    values, units = np.atleast_1d(axis.values).astype(float), stated_units(axis.attrs)
    stretched = dim == "s_rho" or "_coordinate" in str(axis.attrs.get("standard_name"))
    if stretched and depth:
        raise InputError(
            f"{dim!r} follows the sea floor, so no level lies at {depth} m. Interpolate to that "
            f"depth first, or choose a level with ds.isel({dim}=...)."
        )
    in_metres = not stretched and units not in ("1", "level", "layer", "dbar")
    below = np.abs(values) * (conversion_to("m", units, dim).scale if in_metres else 1)
    if depth and abs(depth) > 1.5 * below.max() + 1:
        raise InputError(
            f"depth={depth} is far below the deepest level of {dim!r}, {below.max():.4g}. "
            f"Choose a depth= within the data."
        )
    number = int(np.nanargmin(np.abs(below - abs(depth or 0))))
    record = f"{dim} = {values[number]:.6g} {units or ''}".strip()
    return Level(number, float(below[number]) if in_metres else None, record)


def _merely_numbered(dim: str, axis: xr.Variable) -> bool:
    """Some models count levels from the surface and others from the floor."""
    if re.match("depth|elev|z", dim.lower()) or stated_units(axis.attrs) or axis.size < 2:
        return False
    return "positive" not in axis.attrs and bool((np.abs(np.diff(axis.values)) == 1).all())


@dataclass(frozen=True, eq=False)
class Surface:
    """One variable at one level, its values untouched."""

    variable: xr.Variable
    """Over ([task,] time, y, x) in any order; y and x have the user's names."""
    axes: Axes
    time: str
    """The user's name for time."""
    stamps: xr.Variable
    level: Level | None
    mask: xr.DataArray | None

    def dates(self, geographic: bool) -> np.ndarray:
        """The time labels, decoded; only a plain grid may number its steps."""
        return time_labels(self.stamps, self.time, geographic)


def surfaces(
    ds: xr.Dataset, fields: Iterable[Field], names: Names | None, depth: float | None
) -> dict[str, Surface]:
    """Every variable of the fields, once they are known to share their times and tasks."""
    if depth is not None and not (isinstance(depth, Real) and np.isfinite(depth)):
        raise InputError(f"depth={depth!r} is not a number of metres, such as 50.")
    found = {name: surface(ds, name, names, depth) for name in names_of(fields)}
    (first, lead), *rest = found.items()
    for name, source in rest:
        same_time = source.time == lead.time or np.array_equal(source.stamps, lead.stamps)
        if source.axes.task != lead.axes.task or not same_time:
            raise InputError(
                f"{first!r} and {name!r} do not share their times and tasks. Take one at a time, "
                f"as in variables=[{first!r}]."
            )
    if depth and not any(source.level for source in found.values()):
        raise InputError(
            f"depth={depth} was asked for, but none of {list(found)} has a vertical axis. Leave it "
            f"out, or point to the axis with names={{'depth': ...}}."
        )
    return found


def surface(ds: xr.Dataset, name: str, names: Names | None, depth: float | None) -> Surface:
    """Select a variable's level and name its time, or refuse what cannot be explained."""
    axes = find_axes(ds, name, names)
    variable = unpacked(ds.variables[name].to_base_variable())
    time = axes.time or _along(ds, "time", None, names)
    if time is None:
        raise no_time(name, variable.dims)
    for dim in axes.others:
        if ds.sizes[dim] != 1:
            raise InputError(
                f"{name!r} has a dimension {dim!r} of length {ds.sizes[dim]} that is not time, "
                f"depth or the grid. Choose one with ds.isel({dim}=0), or keep each as a separate "
                f"system with ds.rename({dim}='task')."
            )
    selection = dict.fromkeys(axes.others, 0)
    level = None
    if vertical := _along(ds, "depth", axes.depth, names) or axes.depth:
        level = choose_level(ds, vertical, depth)
        selection[axes.depth or vertical] = level.number
    variable = variable.isel(selection, missing_dims="ignore")
    variable = renamed(variable, {axes.time: "time", axes.task: "task"})
    if axes.time is None:
        variable = variable.compute().set_dims(("time", *variable.dims))

    stamped = _along(ds, "time", axes.time, names)
    stamps = ds.variables[stamped] if stamped else xr.Variable(time, np.arange(ds.sizes[time]))
    mask = None
    if (found := find_beside(ds, name, "mask", names)) and {axes.y, axes.x} <= set(ds[found].dims):
        mask = ds[found].isel(selection, missing_dims="ignore")
    return Surface(variable, axes, time, stamps, level, mask)


def masked_sea(
    mask: xr.DataArray | None, variable: xr.Variable, plane: tuple[str, str]
) -> np.ndarray | None:
    """(y, x) sea cells, if the variable has a mask of land that stays in place."""
    if mask is None:
        return None
    # Joining files repeats a mask in time. One that changes marks clouds or ice, not land.
    early = mask.variable[{dim: slice(2) for dim in mask.dims if dim not in plane}].compute()
    frames = early.transpose(..., *plane).values.reshape(-1, *(mask.sizes[dim] for dim in plane))
    flagged = "land" in str(mask.attrs.get("flag_meanings")).split()
    if not (flagged or np.array_equal(frames[0], frames[-1], equal_nan=True)):
        return None
    first = variable[{dim: 0 for dim in variable.dims if dim not in plane}].compute()
    flags = xr.Variable(plane, frames[0], mask.attrs)
    return sea_cells(str(mask.name), flags, first.transpose(*plane).values)


def _along(ds: xr.Dataset, role: str, dim: str | None, names: Names | None) -> str | None:
    """The variable that holds the times or depths along `dim`, or the one value without it."""
    if dim in ds.variables and (role == "depth" or ds.variables[dim].dtype.kind in "MO"):
        return dim
    dims = (dim,) if dim else ()
    for found in find_within(ds, role, dims, names):
        if found in (ds.variables if dim else ds.coords) and ds.variables[found].dims == dims:
            return found
    return dim if dim in ds.variables else None
