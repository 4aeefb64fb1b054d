"""Take fields' variables out of a Dataset: one level each, with their time and their mask."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xdyad.cf.detect import Axes, Field, find_axes, find_beside, find_fields, find_within, names_of
from xdyad.cf.names import Depth, Names, given_roles
from xdyad.cf.units import conversion_to, stated_units
from xdyad.errors import InputError
from xdyad.record.gaps import NoSeaError
from xdyad.record.lazy import renamed
from xdyad.record.masking import sea_cells, unpacked
from xdyad.record.record import lasting
from xdyad.record.resample import no_time, time_labels


class Level(NamedTuple):
    """The level that was chosen."""

    number: int
    metres: float | None
    """Below the surface; None on a terrain-following or merely numbered axis."""
    record: str


def choose_level(
    ds: xr.Dataset, dim: str, depth: float | None, names: Names | None = None
) -> Level:
    """The level of `dim` nearest `depth` metres below the surface, or nearest the surface.

    Where the levels have no depths, `depth` counts them from 0.
    """
    name = _depth_coordinate(ds, dim, names)
    axis, size = ds[name].variable, ds[name].size
    values, units = np.atleast_1d(axis.values), stated_units(axis.attrs)
    positive = str(axis.attrs.get("positive")).lower()
    if (metres := _metres(ds, name)) is not None:
        if depth and abs(depth) > 1.5 * np.nanmax(metres) + 1:
            raise InputError(
                f"depth={depth} is far below the deepest level of {name!r}, "
                f"{np.nanmax(metres):.4g}. Choose a depth= within the data."
            )
        number = int(np.nanargmin(np.abs(metres - abs(depth or 0))))
        record = f"{name} = {values[number]:.6g} {units or ''}".strip()
        return Level(number, None if units == "dbar" else float(metres[number]), record)
    if _follows_floor(name, axis) and depth:
        raise InputError(
            f"{name!r} follows the sea floor, so no level lies at {depth} m. Interpolate to that "
            f"depth first, or choose a level with ds.isel({(*axis.dims, name)[0]}=...)."
        )
    if size == 1:
        number = 0
    elif not depth and positive in ("up", "down") and (values >= 0).all():
        number = int(values.argmax() if positive == "up" else values.argmin())
    elif not depth and (_follows_floor(name, axis) or positive in ("up", "down") or units):
        number = int(np.abs(values).argmin())
    elif depth is not None and depth in range(size):
        number = int(depth)
    else:
        raise InputError(
            f"The {size} levels of {name!r} have no depths, so the surface cannot be known. "
            f"Choose one by its place, as in depth=0 or ds.isel({axis.dims[0]}=0)."
        )
    if units or positive in ("up", "down") or _follows_floor(name, axis):
        return Level(number, None, f"{name} = {values[number]:.6g} {units or ''}".strip())
    return Level(number, None, f"{name} number {number}")


def _depth_coordinate(ds: xr.Dataset, dim: str, names: Names | None) -> str:
    """A coordinate of depths along `dim` outranks the numbers of its levels."""
    dims = ds[dim].dims
    beside = [name for name in find_within(ds, "depth", dims, names) if ds[name].dims == dims]
    given = [name for name in beside if name in given_roles(ds, names)]
    found = (name for name in (*given, dim, *beside) if _metres(ds, name) is not None)
    return next(found, dim)


def _metres(ds: xr.Dataset, name: str) -> np.ndarray | None:
    """Each level's depth below the surface, or None if that is not what `name` holds."""
    if name not in ds.variables or ds[name].dtype.kind not in "fiu":
        return None
    axis = ds.variables[name]
    values, units = np.atleast_1d(axis.values).astype(float), stated_units(axis.attrs)
    said = f"{name} {axis.attrs.get('standard_name')}".lower()
    counts = values.size > 1 and (np.abs(np.diff(values)) == 1).all()
    if _follows_floor(name, axis) or units in ("1", "level", "layer"):
        return None
    if counts and not units and not re.match("depth|elev|z", said):
        return None
    # Heights above the sea floor; a "depth" that says so is only mislabelled.
    up = str(axis.attrs.get("positive")).lower() == "up" and "depth" not in said
    if up and values.size > 1 and (values >= 0).all():
        return None
    try:
        scale = 1 if units == "dbar" else conversion_to("m", units, name).scale
    except InputError:
        return None
    return np.abs(values) * scale


def _follows_floor(name: str, axis: xr.Variable) -> bool:
    return name == "s_rho" or "_coordinate" in str(axis.attrs.get("standard_name"))


def several(depth: Depth) -> bool:
    """Whether `depth=` asks for a depth axis, and not for one level."""
    return depth == "all" if isinstance(depth, str) else np.ndim(depth) == 1  # type: ignore[arg-type]


def over_levels(
    function: Callable[..., xr.Dataset],
    ds: xr.Dataset,
    depth: Depth,
    variables: str | Iterable[str] | None = None,
    names: Names | None = None,
) -> xr.Dataset:
    """`function(depth=, variables=)` at each level asked for, joined along the user's depth axis.

    Fields without depth are done once. A level that is all sea floor comes out as NaN, and
    coordinates named `*_hash` cover all levels. Results stay as lazy as they are. For a number or
    None, this is one plain call.
    """
    if not several(depth):
        return function(depth=depth, variables=variables)
    dim, levels, deep, flat = find_levels(ds, depth, variables, names)
    if not deep:
        return function(depth=None, variables=variables)
    results, floor = {}, None
    for number, at in levels.items():
        try:
            results[number] = function(depth=at, variables=deep)
        except NoSeaError as error:
            floor = floor or error
    if floor and not results:
        raise floor
    parts = [part.drop_vars(["depth", dim], errors="ignore") for part in results.values()]
    joined = _stacked(parts, dim, deep).assign_coords({dim: list(results)})
    if floor:
        counts = {name: 0 for name, item in joined.items() if item.dtype.kind in "iub"}
        joined = joined.reindex({dim: list(levels)}, fill_value=counts)
    axis = {
        name: xr.Variable(dim, item.values[list(levels)], lasting(item.attrs))
        for name, item in ds.coords.variables.items()
        if item.dims == (dim,)
    }
    joined = (joined.drop_vars(dim) if dim in axis else joined).assign_coords(axis)
    if flat:
        rest = function(depth=None, variables=flat).drop_vars("depth", errors="ignore")
        parts.append(rest)
        joined = joined.assign({n: v for n, v in rest.variables.items() if n not in joined})
    hashes = [name for name in joined.coords if str(name).endswith("_hash")]
    return joined.assign_coords({name: _rehashed([p[name] for p in parts]) for name in hashes})


class Levels(NamedTuple):
    """What `depth=[...]` or "all" asks of a Dataset."""

    dim: str
    depths: dict[int, float]
    """The `depth=` that selects each level, by its place on the axis."""
    deep: list[str]
    """The variables that have levels."""
    flat: list[str]
    """Those that have none."""


def find_levels(
    ds: xr.Dataset, depth: Any, variables: str | Iterable[str] | None, names: Names | None
) -> Levels:
    """The levels of a `depth=` that is `several`, in the order of the user's axis."""
    fields = find_fields(ds, variables, names)
    dims = {field: find_axes(ds, field.names[0], names).depth for field in fields}
    deep, flat = (names_of(f for f in fields if bool(dims[f]) == has) for has in (True, False))
    if not deep:
        if isinstance(depth, str):
            return Levels("", {}, deep, flat)
        raise _no_vertical_axis(depth, flat)
    dim = next(dim for dim in dims.values() if dim)
    metres = _metres(ds, _depth_coordinate(ds, dim, names))
    if isinstance(depth, str):
        depth = range(ds.sizes[dim]) if metres is None else metres
    wanted = [_checked(each) for each in np.asarray(depth).tolist()]
    if not wanted:
        raise InputError('depth= is empty. Give metres, such as [0, 50], or "all".')
    numbers = [choose_level(ds, dim, each, names).number for each in wanted]
    return Levels(dim, dict(sorted(zip(numbers, wanted, strict=True))), deep, flat)


def _stacked(parts: Sequence[xr.Dataset], dim: str, fields: Sequence[str]) -> xr.Dataset:
    """Each variable with `dim` in front of the grid, or last if it has no grid."""
    first = parts[0]
    plane = next((first[name].dims[-2:] for name in fields if name in first), ())
    stacked = {}
    for name in first.data_vars:
        item = xr.Variable.concat([part.variables[name] for part in parts], dim)
        item = item.transpose(..., dim, *(own for own in plane if own in item.dims))
        item.attrs = {key: value for key, value in item.attrs.items() if key != "source_level"}
        stacked[name] = item
    return xr.Dataset(stacked, first.coords, first.attrs)


def _rehashed(hashes: Sequence[xr.DataArray]) -> xr.Variable:
    def one(*texts: str) -> str:
        return hashlib.sha256("".join(texts).encode()).hexdigest()[: len(texts[0])]

    return xr.apply_ufunc(
        np.vectorize(one, [object]),
        *(each.variable for each in hashes),
        dask="parallelized",
        output_dtypes=[object],
        keep_attrs="override",
    )


def _checked(depth: Any) -> float:
    if not (isinstance(depth, Real) and np.isfinite(float(depth))):
        hint = " This call takes one level at a time." if several(depth) else ""
        raise InputError(f"depth={depth!r} is not a number of metres, such as 50.{hint}")
    return float(depth)


def _no_vertical_axis(depth: Any, names: list[str]) -> InputError:
    return InputError(
        f"depth={depth} was asked for, but none of {names} has a vertical axis. Leave it out, or "
        f"point to the axis with names={{'depth': ...}}."
    )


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
    if depth is not None:
        _checked(depth)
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
        raise _no_vertical_axis(depth, list(found))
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
    if vertical := axes.depth or _along(ds, "depth", None, names):
        level = choose_level(ds, vertical, depth, names)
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
