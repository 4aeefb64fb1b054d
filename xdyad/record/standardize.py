"""The one door for input: any ordinary ocean Dataset in, the standard form out."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xdyad.cf.bounds import physical_bounds
from xdyad.cf.detect import Field, find_fields, find_grid, given_units
from xdyad.cf.grid import AXIS_ATTRS, Grid, as_slice
from xdyad.cf.names import (
    ALONG_COMPASS,
    ALONG_GRID,
    LEAD,
    PROVENANCE,
    QUANTITIES,
    ROLE_ATTRIBUTE,
    START,
    Names,
    given_roles,
    quantity,
)
from xdyad.cf.time import LAST_ANALYSIS, Clock, last_analysed, record_end
from xdyad.cf.units import Conversion, Units, cf_spelling, stated_units
from xdyad.errors import InputError
from xdyad.record.lazy import renamed
from xdyad.record.levels import Surface, masked_sea, surfaces
from xdyad.record.masking import cleaned
from xdyad.record.mesh import Mesh, find_mesh, regular_mesh
from xdyad.record.record import Origin, Record, lasting
from xdyad.record.regrid import Placer
from xdyad.record.resample import closing_second, daily_means, in_order

UNITS_ATTRIBUTE = "xdyad_units"
"""Marks units that the user vouched for."""

Attrs = dict[Hashable, Any]


def user_attrs(
    attrs: Mapping[Any, Any],
    role: str,
    source: Surface,
    conversion: Conversion,
    *,
    given: bool,
    geographic: bool,
    averaged: int,
) -> Attrs:
    """A variable's attributes in the user's units, as a result carries them."""
    result = lasting(attrs)
    if given or role == "scalar":
        result[ROLE_ATTRIBUTE] = role
    if geographic and role in QUANTITIES:
        stated = str(attrs.get("standard_name", ""))
        along_grid = role in ("u", "v") and not re.search(ALONG_COMPASS, stated)
        if along_grid or quantity("", {"standard_name": stated}) != role:
            result["standard_name"] = QUANTITIES[role].default
        if along_grid and re.search(ALONG_GRID, str(attrs.get("long_name"))):
            del result["long_name"]
    if conversion.units:
        result["units"] = conversion.units if role == "scalar" else cf_spelling(conversion.units)
    if source.level and source.axes.depth:
        result["source_level"] = source.level.record
    if averaged:
        result["cell_methods"] = "time: mean"
        result["time_averaging"] = f"daily means of {averaged} frames; incomplete days are left out"
    elif "time_averaging" in attrs:
        result["cell_methods"] = "time: mean"
    return result


def standard_attrs(attrs: Attrs, field: Field, conversion: Conversion, vouched: bool) -> Attrs:
    """The same in standard units."""
    respelt_only = field.traits.secondary and not conversion.changes_values
    if not field.traits.converted or respelt_only or conversion.units in (None, "1", "-"):
        return dict(attrs)
    return attrs | {"units": field.traits.units} | ({UNITS_ATTRIBUTE: "given"} if vouched else {})


_TIME_ATTRS = {"standard_name": "time", "axis": "T"}
_DEPTH_ATTRS = {"standard_name": "depth", "units": "m", "positive": "down"}


@dataclass(frozen=True)
class Hints:
    """What the user said about the data."""

    variables: str | Iterable[str] | None = None
    names: Names | None = None
    units: Units | None = None
    depth: float | None = None


def admit(
    ds: xr.Dataset,
    hints: Hints,
    *,
    until: Any = None,
    centre_globe: bool = False,
    resolution: float | None = None,
    like: Mesh | None = None,
    whole: bool = False,
) -> Record:
    """Recognise, order in time, clean, average to days, and place on one regular grid.

    Unless `whole`, the record ends where its provider's forecast begins.
    """
    fields = find_fields(ds, hints.variables, hints.names)
    sources = surfaces(ds, fields, hints.names, hints.depth)
    first = next(iter(sources.values()))
    axes = {name: source.axes for name, source in sources.items()}
    placer = Placer(ds, fields, axes, hints.names, centre_globe)
    mesh = placer.target(resolution, like)
    told = given_units(ds, fields, hints.units)

    values = {name: source.variable for name, source in sources.items()}
    stamps = first.stamps.values
    own_forecast = {START, LEAD} <= set(ds.coords)
    analysed = None if whole or own_forecast else last_analysed(stamps, first.stamps.attrs)
    end = record_end(until, analysed)
    values, stamps, cut = in_order(values, stamps, end)
    values, conversions = _cleaned(ds, values, sources, placer, told)
    values, labels, averaged = daily_means(values, stamps)
    values = placer.placed(values, mesh)

    given, attrs, bounds = given_roles(ds, hints.names), {}, {}
    for field in fields:
        for name, role in zip(field.names, field.roles, strict=True):
            attrs[name] = user_attrs(
                ds.variables[name].attrs,
                role,
                sources[name],
                conversions[name],
                given=name in given,
                geographic=mesh.geographic,
                averaged=averaged,
            )
            values[name].attrs = standard_attrs(attrs[name], field, conversions[name], name in told)
            values[name].encoding = {}
            level = sources[name].level
            bounds[name] = physical_bounds(
                field.kind if mesh.geographic else "scalar",
                ds.variables[name],
                conversions[name],
                level.metres if level else None,
            )

    depth = _level_coordinate(sources.values())
    time = xr.Variable("time", labels, _TIME_ATTRS if labels.dtype.kind in "MO" else {})
    if LAST_ANALYSIS in first.stamps.attrs:
        time.attrs[LAST_ANALYSIS] = first.stamps.attrs[LAST_ANALYSIS]
    coords = {"time": time, **_axis_coordinates(mesh), **depth}
    data = _with_labels(xr.Dataset(values, coords, ds.attrs), ds, first.axes.task)
    dims = dict(zip(mesh.standard_dims, mesh.dims, strict=True))
    dims |= {"time": first.time, "task": first.axes.task or "task"}
    places = dict(zip(mesh.standard_dims, map(as_slice, mesh.places), strict=True))
    origin = Origin(dims, places, mesh.coords | depth, conversions, attrs, bounds)
    grid = Grid.of(mesh.y, mesh.x, mesh.geographic)
    clock = Clock.of(labels, end if cut else None, closing_second(stamps) if averaged else 0)
    clock = replace(clock, forecast_follows=end is analysed is not None)
    return Record(data, fields, grid, clock, origin)


def _cleaned(
    ds: xr.Dataset,
    raw: Mapping[str, xr.Variable],
    sources: Mapping[str, Surface],
    placer: Placer,
    told: Mapping[str, str],
) -> tuple[dict[str, xr.Variable], dict[str, Conversion]]:
    values, conversions = {}, {}
    for field, home in placer.homes.items():
        # The components of a current are judged together wherever they share their points.
        apart = placer.staggered(field)
        for group in [(name,) for name in field.names] if apart else [field.names]:
            lead, source = group[0], sources[group[0]]
            plane = placer.plane(field, lead, source.axes)
            results = cleaned(
                field.kind,
                {name: raw[name] for name in group},
                [*(["task"] if source.axes.task else []), "time", *plane],
                [told.get(name) or stated_units(ds.variables[name].attrs) for name in group],
                geographic=home.geographic,
                trust_units=lead in told or UNITS_ATTRIBUTE in ds.variables[lead].attrs,
                sea=masked_sea(source.mask, raw[lead], plane),
            )
            for name, result in zip(group, results, strict=True):
                values[name], conversions[name] = result
    return values, conversions


def _axis_coordinates(mesh: Mesh) -> dict[str, xr.Variable]:
    coords: dict[str, xr.Variable] = {}
    for dim, own, axis in zip(mesh.standard_dims, mesh.dims, (mesh.y, mesh.x), strict=True):
        attrs = mesh.coords[own].attrs if own in mesh.coords else {}
        coords[dim] = xr.Variable(dim, axis, AXIS_ATTRS.get(dim, attrs))
    return coords


def _level_coordinate(sources: Iterable[Surface]) -> dict[str, xr.Variable]:
    depths = {source.level.metres for source in sources if source.level}
    if len(depths) != 1 or None in depths:
        return {}
    return {"depth": xr.Variable((), depths.pop(), _DEPTH_ATTRS)}


def _with_labels(data: xr.Dataset, ds: xr.Dataset, task: str | None) -> xr.Dataset:
    """Add the variables that lie over the task dimension alone."""
    if task is None:
        return data
    labels = {
        "task" if name == task else name: renamed(item, {task: "task"})
        for name, item in ds.variables.items()
        if item.dims == (task,)
    }
    return data.assign(labels).set_coords([name for name in labels if name in ds.coords])


def standardize(
    ds: xr.Dataset,
    *,
    variables: str | Iterable[str] | None = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: float | None = None,
) -> xr.Dataset:
    """See `DyadAccessor.standardize`."""
    return _handed_back(ds, admit(ds, Hints(variables, names, units, depth), whole=True))


def regrid(
    ds: xr.Dataset,
    resolution: float | None = None,
    *,
    like: xr.Dataset | xr.DataArray | None = None,
    variables: str | Iterable[str] | None = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: float | None = None,
) -> xr.Dataset:
    """See `DyadAccessor.regrid`."""
    if like is not None and resolution is not None:
        raise InputError("regrid takes resolution= or like=, not both.")
    target = None if like is None else _mesh_of(like)
    record = admit(
        ds, Hints(variables, names, units, depth), resolution=resolution, like=target, whole=True
    )
    return _handed_back(ds, record)


def as_record(
    ds: xr.Dataset,
    *,
    variables: str | Iterable[str] | None = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: float | None = None,
    until: Any = None,
    resolution: float | None = None,
    like: Mesh | None = None,
) -> Record:
    """Like `standardize` or `regrid`, with the means to read windows and to restore results.

    `until` cuts the record after that date before any value is looked at, and a provider's
    forecast is left out (`cf.time.record_end`). A whole globe always starts at 180 W here, so that
    its tiles do not depend on the longitude convention.
    """
    hints = Hints(variables, names, units, depth)
    return admit(ds, hints, until=until, centre_globe=True, resolution=resolution, like=like)


def _mesh_of(like: xr.Dataset | xr.DataArray) -> Mesh:
    ds = like if isinstance(like, xr.Dataset) else like.coords.to_dataset()
    axes = find_grid(ds)
    mesh = axes and find_mesh(ds, axes)
    if not mesh or mesh.curved:
        raise InputError(
            f"like= needs a latitude axis and a longitude axis, and has {list(ds.dims)}. If its "
            f"grid is curved, pass like=other.dyad.regrid()."
        )
    return regular_mesh(mesh.y, mesh.x)


def _handed_back(ds: xr.Dataset, record: Record) -> xr.Dataset:
    """The data as eager as it came and, if it is a forecast, still saying so."""
    time, result = record.origin.dims["time"], record.data
    same_times = time in ds.coords and np.array_equal(ds[time], result["time"])
    for name, item in ds.coords.variables.items():
        role = item.attrs.get("standard_name", name)
        of_run = name != time and (role in (START, LEAD) or PROVENANCE in item.attrs)
        if of_run and (not item.dims or (item.dims == (time,) and same_times)):
            result = result.assign_coords({name: renamed(item, {time: "time"})})
    held = all(ds.variables[name]._in_memory for name in result.data_vars)
    return result.load() if held else result
