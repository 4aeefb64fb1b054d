"""Find a variable's axes: by the user's mapping, then CF attributes, then names.

Nothing here reads values, so it serves records, forecasts and archives alike.
"""

import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import xarray as xr

from xdyad.errors import InputError
from xdyad.ocean.vocabulary import AXES, RUN_DIMS, Names, given_roles, is_named, quantity

_CF_KEYS = {"time": "T", "depth": "Z", "y": "Y", "x": "X"}


@dataclass(frozen=True)
class Axes:
    """The dimensions of one variable, and the variables that place it on the globe."""

    y: str
    x: str
    latitude: str | None
    longitude: str | None
    projection: str | None
    """The grid mapping, where there is no latitude and longitude."""
    time: str | None = None
    depth: str | None = None
    task: str | None = None
    others: tuple[str, ...] = ()

    @property
    def geographic(self) -> bool:
        return bool(self.latitude or self.projection)

    @property
    def plane(self) -> "Axes":
        """The horizontal part alone."""
        return Axes(self.y, self.x, self.latitude, self.longitude, self.projection)


def find_axes(ds: xr.Dataset, name: str, names: Names | None = None) -> Axes:
    """What each dimension of a variable is. Those of ensembles and hindcasts go to `others`.

    Args:
        ds: A record or a forecast.
        name: One of its gridded variables.
        names: Roles that the user gives, such as `{"time": "record"}`.
    """
    variable = ds.variables[name]
    free = [str(dim) for dim in variable.dims if dim not in RUN_DIMS]

    def claim(role: str) -> str | None:
        for found in find_within(ds, role, free, names):
            dims = ds.variables[found].dims if found in ds.variables else (found,)
            if len(dims) == 1:
                free.remove(str(dims[0]))
                return str(dims[0])
        return None

    task, time, depth = claim("task"), claim("time"), claim("depth")
    places = [find_beside(ds, name, role, names) for role in ("latitude", "longitude")]
    spans = [[dim for dim in ds.variables[at].dims if dim in free] for at in places if at]
    if len(spans) == 2 and all(spans):
        plane = list(dict.fromkeys(map(str, spans[0] + spans[1])))
        # Two-dimensional coordinates may be stored either way round.
        if len(spans[0]) == 2 and (claim("x") == plane[0] or claim("y") == plane[1]):
            plane.reverse()
        axes = Axes(plane[0], plane[-1], places[0], places[1], None)
    else:
        plane = [dim for dim in (claim("y"), claim("x")) if dim]
        mapping = variable.attrs.get("grid_mapping") or variable.encoding.get("grid_mapping")
        mapped = mapping in ds.variables and all(dim in ds.variables for dim in plane)
        y, x = (*plane, "", "")[:2]
        axes = Axes(y, x, None, None, mapping if mapped else None)
    if len(plane) != 2:
        raise InputError(
            f"{name!r} lies over {variable.dims}, where no two dimensions form a grid. Point to "
            f"them with names={{'latitude': ..., 'longitude': ...}}, or with names={{'y': ..., "
            f"'x': ...}} for a plain grid. Points, sections and meshes must be gridded first."
        )
    others = tuple(str(dim) for dim in variable.dims if dim not in {*plane, time, depth, task})
    return replace(axes, time=time, depth=depth, task=task, others=others)


def find_grid(ds: xr.Dataset, names: Names | None = None, centres: bool = False) -> Axes | None:
    """A Dataset's first geographic grid, fields or none; with `centres`, not one of cell faces."""
    latitudes, longitudes = (
        [name for name in find_within(ds, role, ds.dims, names) if name in ds.variables]
        for role in ("latitude", "longitude")
    )
    for latitude in latitudes:
        for longitude in longitudes:
            if _point(latitude) != _point(longitude) or (centres and _point(latitude) != "t"):
                continue
            # A stand-in field over both, since the Dataset may hold nothing else there.
            sizes = {**ds.variables[latitude].sizes, **ds.variables[longitude].sizes}
            probe = xr.Variable((), 0, {"coordinates": f"{latitude} {longitude}"}).set_dims(sizes)
            with suppress(InputError):
                return find_axes(ds.assign(_probe=probe), "_probe", names).plane
    return None


def find_beside(ds: xr.Dataset, name: str, role: str, names: Names | None = None) -> str | None:
    """The latitude, longitude, time, depth or mask that belongs to this variable's points."""
    variable, given = ds.variables[name], given_roles(ds, names)
    found = [at for at in find_within(ds, role, variable.dims, names) if at in ds.variables]
    if len(found) < 2 or found[0] in given:
        return next(iter(found), None)
    # Staggered models keep one of each for every kind of point, often over the same dimensions.
    listed = str(variable.encoding.get("coordinates") or variable.attrs.get("coordinates")).split()
    own = given.get(name) or quantity(name, variable.attrs)
    point = own if own in ("u", "v") else "t"
    return min(
        found,
        key=lambda other: (
            ds.variables[other].ndim == 0,
            other not in listed,
            _point(other) != point,
            (_point(other) == "t") != (point == "t"),
        ),
    )


def find_within(
    ds: xr.Dataset, role: str, dims: Iterable[Hashable], names: Names | None = None
) -> list[str]:
    """Variables and bare dimensions within `dims` that could play this role, best first."""
    given, within = given_roles(ds, names), set(dims)
    known = {str(name): item for name, item in ds.variables.items() if set(item.dims) <= within}
    pool = [*known, *(str(dim) for dim in dims if dim not in known)]
    free = [name for name in pool if name not in given and name not in RUN_DIMS]
    found = [name for name in pool if given.get(name) == role]
    found += [name for name in free if name in known and _says_cf(name, known[name], role)]
    found += [name for name in free if is_named(AXES[role], name)]
    return list(dict.fromkeys(found))


def _point(name: str) -> str:
    """Where in a cell a coordinate or mask lies: "u", "v", "psi" or, at the centre, "t"."""
    mark = re.search(r"^([uv])(?:lat|lon|mask)|(?:_|gphi|glam)([uv]|psi)$", name.lower())
    return mark.group(1) or mark.group(2) if mark else "t"


def _says_cf(name: str, variable: xr.Variable, role: str) -> bool:
    from cf_xarray.criteria import coordinate_criteria

    if re.search(r"_(bnds|bounds)$", name):
        return False
    if role == "time" and variable.dtype.kind == "M":
        return variable.ndim < 2
    if role == "mask":
        return variable.attrs.get("standard_name") in ("sea_binary_mask", "land_binary_mask")
    criteria = coordinate_criteria.get(_CF_KEYS.get(role, role), {})
    if role == "depth":
        criteria = {**criteria, **coordinate_criteria["vertical"]}
    return any(str(variable.attrs.get(key)) in values for key, values in criteria.items())
