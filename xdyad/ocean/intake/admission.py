"""The steps from a user's Dataset to a Sea, in their order."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from xdyad.indexing import as_slice
from xdyad.ocean.clock import Clock
from xdyad.ocean.grid import AXIS_ATTRS, Grid
from xdyad.ocean.intake.attributes import UNITS_ATTRIBUTE, standard_attrs, user_attrs
from xdyad.ocean.intake.cleaning import cleaned
from xdyad.ocean.intake.placing import Placer
from xdyad.ocean.intake.surface import Surface, masked_sea, surfaces
from xdyad.ocean.intake.timeline import closing_second, daily_means, in_order
from xdyad.ocean.lazy import renamed
from xdyad.ocean.mesh import Mesh
from xdyad.ocean.origin import Origin
from xdyad.ocean.recognition import find_fields
from xdyad.ocean.sea import Sea
from xdyad.ocean.units import Conversion, Units, given_units, stated_units
from xdyad.ocean.vocabulary import Names, given_roles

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
) -> Sea:
    """Recognise, order in time, clean, average to days, and place on one regular grid."""
    fields = find_fields(ds, hints.variables, hints.names)
    sources = surfaces(ds, fields, hints.names, hints.depth)
    first = next(iter(sources.values()))
    axes = {name: source.axes for name, source in sources.items()}
    placer = Placer(ds, fields, axes, hints.names, centre_globe)
    mesh = placer.target(resolution, like)
    told = given_units(ds, fields, hints.units)

    values = {name: source.variable for name, source in sources.items()}
    values, stamps, cut = in_order(values, first.dates(mesh.geographic), until)
    values, conversions = _cleaned(ds, values, sources, placer, told)
    values, labels, averaged = daily_means(values, stamps)
    values = placer.placed(values, mesh)

    given, attrs = given_roles(ds, hints.names), {}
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

    level = _level_coordinate(sources.values())
    time = xr.Variable("time", labels, _TIME_ATTRS if labels.dtype.kind in "MO" else {})
    coords = {"time": time, **_axis_coordinates(mesh), **level}
    data = _with_labels(xr.Dataset(values, coords, ds.attrs), ds, first.axes.task)
    dims = dict(zip(mesh.standard_dims, mesh.dims, strict=True))
    dims |= {"time": first.time, "task": first.axes.task or "task"}
    places = dict(zip(mesh.standard_dims, map(as_slice, mesh.places), strict=True))
    origin = Origin(dims, places, mesh.coords | level, conversions, attrs)
    grid = Grid.of(mesh.y, mesh.x, mesh.geographic)
    clock = Clock.of(labels, until if cut else None, closing_second(stamps) if averaged else 0)
    return Sea(data, fields, grid, clock, origin)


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
