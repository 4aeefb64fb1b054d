"""The one door for input: any ordinary ocean Dataset in, the standard form out."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdyad.errors import InputError
from xdyad.ocean.cleaning import cleaned
from xdyad.ocean.clock import Clock
from xdyad.ocean.grid import AXIS_ATTRS, Grid
from xdyad.ocean.mesh import Mesh, find_mesh
from xdyad.ocean.origin import Origin, lasting
from xdyad.ocean.recognition import Field, Names, find_fields, given_roles, role_called
from xdyad.ocean.sea import Sea
from xdyad.ocean.surface import Surface, masked_sea, renamed, surface
from xdyad.ocean.timeline import as_slice, daily_means, in_order
from xdyad.ocean.units import STANDARD_UNITS, Conversion, stated_units
from xdyad.ocean.vocabulary import QUANTITIES, ROLE_ATTRIBUTE

Units = str | Mapping[str, str]

_SETTLED_UNITS = "xdyad_units"
_DEPTH_ATTRS = {"standard_name": "depth", "units": "m", "positive": "down"}


def standardize(
    ds: xr.Dataset,
    *,
    variables: str | Iterable[str] | None = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: float | None = None,
) -> xr.Dataset:
    """The fields of a Dataset in standard form.

    Args:
        ds: Gridded ocean data.
        variables: The variables to keep. By default, every temperature, salinity, sea level and
            current pair.
        names: Roles that recognition would miss, such as `{"temperature": "T", "time": "rec"}`.
        units: Real units where labels are wrong or absent, such as `{"sst": "degC"}`.
        depth: Metres below the surface; the nearest level is taken. By default, the shallowest.

    Returns:
        float32 variables over ([task,] time, latitude, longitude), or (y, x) on a plain grid, with
        ascending axes and land NaN, in degC, m s-1 and m. It is as lazy as `ds`, and needs no
        hints again.
    """
    return _as_eager_as(ds, _admit(ds, variables, names, units, depth).data)


def as_sea(
    ds: xr.Dataset,
    *,
    variables: str | Iterable[str] | None = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: float | None = None,
    until: Any = None,
) -> Sea:
    """Like `standardize`, with the means to read windows and to restore results.

    `until` cuts the record after that day before any value is looked at. A whole globe always
    starts at 180 W here, so that its tiles do not depend on the longitude convention.
    """
    return _admit(ds, variables, names, units, depth, until=until, centre_globe=True)


def _admit(
    ds: xr.Dataset,
    variables: str | Iterable[str] | None,
    names: Names | None,
    units: Units | None,
    depth: float | None,
    *,
    until: Any = None,
    centre_globe: bool = False,
) -> Sea:
    fields = find_fields(ds, variables, names)
    sources = {name: surface(ds, name, names, depth) for field in fields for name in field.names}
    lead = _leading(sources)
    told = _given_units(fields, units)
    mesh = find_mesh(ds, lead.axes, centre_globe)
    if not mesh.regular:
        raise InputError("This grid is not regular.")

    raw = {name: source.variable for name, source in sources.items()}
    raw, labels, cut = in_order(raw, lead.labels, until)
    values, conversions = {}, {}
    for field in fields:
        own = sources[field.names[0]]
        attrs = [ds.variables[name].attrs for name in field.names]
        results = cleaned(
            field,
            [raw[name] for name in field.names],
            own.dims,
            [told.get(name) or stated_units(ds.variables[name].attrs) for name in field.names],
            geographic=mesh.geographic,
            trust_units=field.names[0] in told or _SETTLED_UNITS in attrs[0],
            sea=masked_sea(own, raw[field.names[0]]),
        )
        for name, (variable, conversion) in zip(field.names, results, strict=True):
            values[name], conversions[name] = mesh.ordered(variable), conversion
    values, labels, averaged = daily_means(values, labels)

    given = given_roles(ds, names)
    attrs = {
        name: _field_attrs(ds.variables[name].attrs, role, name in given, mesh.geographic)
        | _history(sources[name], averaged)
        | _unit_attrs(conversions[name].units)
        for field in fields
        for name, role in zip(field.names, field.roles, strict=True)
    }
    dims = dict(zip(mesh.standard_dims, mesh.dims, strict=True))
    data = {}
    for field in fields:
        for name in field.names:
            data[name] = renamed(values[name], {user: dim for dim, user in dims.items()})
            data[name].encoding = {}
            data[name].attrs = attrs[name] | _standard_units(field, conversions[name], name in told)
    level = _level_coordinate(sources.values())
    coords = {"time": xr.Variable("time", labels), **_axes(mesh), **level}
    if lead.axes.task:
        dims["task"] = lead.axes.task
        for key, item in ds.variables.items():
            if item.dims == (lead.axes.task,):
                label = renamed(item.to_base_variable(), {lead.axes.task: "task"})
                (coords if key in ds.coords else data)["task" if key == dims["task"] else key] = (
                    label
                )
    places = dict(zip(mesh.standard_dims, map(as_slice, mesh.places), strict=True))
    return Sea(
        xr.Dataset(data, coords, ds.attrs),
        fields,
        Grid.of(mesh.y, mesh.x, mesh.geographic),
        Clock.of(labels, until if cut else None),
        Origin(dims | {"time": lead.time}, places, mesh.coords | level, conversions, attrs),
    )


def _leading(sources: Mapping[str, Surface]) -> Surface:
    """The first variable, once all are known to share its times and tasks."""
    (first, lead), *rest = sources.items()
    for name, source in rest:
        if source.axes.task != lead.axes.task or not np.array_equal(source.labels, lead.labels):
            raise InputError(
                f"{first!r} and {name!r} do not share their times and tasks. Take one at a time, "
                f"as in variables=[{first!r}]."
            )
    return lead


def _given_units(fields: Iterable[Field], units: Units | None) -> dict[str, str]:
    """`units=` by variable. Its keys are variables or roles; bare text suits a single field."""
    fields = list(fields)
    if isinstance(units, str):
        if len({field.kind for field in fields}) > 1:
            raise InputError(
                f"units={units!r} could mean several fields. Name the variable, as in "
                f"units={{{fields[0].names[0]!r}: {units!r}}}."
            )
        units = {fields[0].kind: units}
    known = [name for field in fields for name in field.names]
    told: dict[str, str] = {}
    for key, unit in (units or {}).items():
        meant = [field for field in fields if key in (field.kind, *field.names)]
        meant = meant or [field for field in fields if role_called(key) in field.roles]
        # Units given for one component of a current hold for the other, unless it has its own.
        told = {name: unit for field in meant for name in field.names} | told
        told |= {key: unit} if key in known else {}
    return told


def _field_attrs(
    attrs: Mapping[Any, Any], role: str, given: bool, geographic: bool
) -> dict[Hashable, Any]:
    result = lasting(attrs)
    if given or role == "scalar":
        result[ROLE_ATTRIBUTE] = role
    if geographic and role in QUANTITIES and role_called(str(attrs.get("standard_name"))) != role:
        result["standard_name"] = QUANTITIES[role].default
    return result


def _history(source: Surface, averaged: int) -> dict[str, str]:
    notes = {"source_level": source.level.record} if source.axes.depth and source.level else {}
    if averaged:
        notes["time_averaging"] = f"daily mean of {averaged} frames; incomplete days are left out"
    return notes


def _unit_attrs(units: str | None) -> dict[str, str]:
    return {"units": units} if units else {}


def _standard_units(field: Field, conversion: Conversion, told: bool) -> dict[str, str]:
    if field.kind not in STANDARD_UNITS or conversion.units in (None, "1", "-"):
        return {}
    units = STANDARD_UNITS[field.kind]
    return {"units": units} | ({_SETTLED_UNITS: "given"} if told else {})


def _axes(mesh: Mesh) -> dict[Hashable, xr.Variable]:
    return {
        dim: xr.Variable(
            dim, axis, AXIS_ATTRS.get(dim) or getattr(mesh.coords.get(own), "attrs", {})
        )
        for dim, own, axis in zip(mesh.standard_dims, mesh.dims, (mesh.y, mesh.x), strict=True)
    }


def _level_coordinate(sources: Iterable[Surface]) -> dict[str, xr.Variable]:
    depths = {source.level.metres for source in sources if source.level}
    if len(depths) != 1 or None in depths:
        return {}
    return {"depth": xr.Variable((), depths.pop(), _DEPTH_ATTRS)}


def _as_eager_as(ds: xr.Dataset, result: xr.Dataset) -> xr.Dataset:
    held = all(ds.variables[name]._in_memory for name in result.data_vars)
    return result.load() if held else result
