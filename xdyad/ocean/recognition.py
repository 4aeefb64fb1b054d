"""Find a Dataset's fields and axes: by the user's mapping, then CF attributes, then names.

Nothing here reads values, so it serves records, forecasts and archives alike.
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import xarray as xr

from xdyad.errors import InputError
from xdyad.ocean.vocabulary import AXES, PARTNERS, QUANTITIES, ROLE_ATTRIBUTE, RUN_DIMS

Names = Mapping[str, str | Sequence[str]]

_CF_KEYS = {"time": "T", "depth": "Z", "y": "Y", "x": "X"}


@dataclass(frozen=True)
class Field:
    """What is forecast as one: a scalar variable or the two components of a current."""

    kind: str
    """"temperature", "salinity", "sea_level", "currents" or "scalar"."""
    names: tuple[str, ...]
    """(u, v) or (name,), as the user calls them."""

    @property
    def roles(self) -> tuple[str, ...]:
        return ("u", "v") if self.kind == "currents" else (self.kind,)


@dataclass(frozen=True)
class Axes:
    """The dimensions of one variable, and the variables that place it on the globe."""

    y: str
    x: str
    latitude: str | None
    longitude: str | None
    time: str | None
    depth: str | None
    task: str | None
    others: tuple[str, ...]


def find_fields(
    ds: xr.Dataset, variables: str | Iterable[str] | None = None, names: Names | None = None
) -> tuple[Field, ...]:
    """The fields to work on, in the order of the vocabulary and then of the Dataset.

    Args:
        ds: A record or a forecast.
        variables: Names or kinds to keep. One component of a current brings the other, and a
            variable that is not recognised becomes a field of kind "scalar".
        names: Roles that the user gives, such as `{"temperature": "T"}`.
    """
    fields = recognised_fields(ds, names)
    gridded = gridded_variables(ds)
    if variables is None and not fields and len(gridded) == 1:
        variables = gridded
    if variables is None:
        if not fields:
            raise InputError(
                f"Found no temperature, salinity, sea level or current pair among the gridded "
                f"variables {gridded}. Say what they are, as in names={{'temperature': 'T'}}, "
                f"or choose any of them with variables=[...]."
            )
        return fields
    wanted = [variables] if isinstance(variables, str) else list(variables)
    chosen = [field for field in fields if {field.kind, *field.names} & set(wanted)]
    for name in wanted:
        if not any(name in (field.kind, *field.names) for field in chosen):
            if name not in gridded:
                raise InputError(f"No gridded variable {name!r}. Choose variables= from {gridded}.")
            chosen.append(Field("scalar", (name,)))
    if not chosen:
        raise InputError(f"variables= is empty. Choose from {gridded}, or leave it out.")
    return tuple(chosen)


def recognised_fields(ds: xr.Dataset, names: Names | None = None) -> tuple[Field, ...]:
    """Every field that needs no `variables=`; there may be none."""
    roles = variable_roles(ds, names)
    having = {role: [name for name in roles if roles[name] == role] for role in roles.values()}
    scalars = [
        Field(kind, (name,))
        for kind in (*QUANTITIES, "scalar")
        if kind not in ("u", "v")
        for name in having.get(kind, [])
    ]
    pairs = _pair(ds, having.get("u", []), having.get("v", []))
    return tuple(sorted(scalars + pairs, key=lambda field: field.kind == "scalar"))


def only_field(fields: Iterable[Field], kind: str) -> Field:
    """The one field of this kind; where there are several, list them and ask."""
    found = [field for field in fields if field.kind == kind]
    if not found:
        raise InputError(f"This needs {kind}, and none was found. Point to it with names=.")
    if len(found) > 1:
        choices = " or ".join(f"variables={list(field.names)}" for field in found)
        raise InputError(f"Several fields could be the {kind}. Choose one: {choices}.")
    return found[0]


def gridded_variables(ds: xr.Dataset) -> list[str]:
    """Variables that could be fields: not coordinates, bounds, masks or spectra."""
    return [
        str(name)
        for name in ds.data_vars
        if len(set(ds.variables[name].dims) - {*RUN_DIMS, "wavenumber", "task", "tile"}) >= 2
        and ds.variables[name].dtype.kind in "fiu"
        and not re.search(r"_(bnds|bounds)$", str(name))
        and not any(_named(AXES[role], name) for role in ("latitude", "longitude", "mask"))
    ]


def variable_roles(ds: xr.Dataset, names: Names | None = None) -> dict[str, str]:
    """The role of each gridded variable that has one: a key of `QUANTITIES`, or "scalar"."""
    given = given_roles(ds, names)
    roles = {}
    for name in gridded_variables(ds):
        if name in given:
            roles[name] = given[name]
        elif (role := _role(name, ds.variables[name].attrs)) and role not in given.values():
            roles[name] = role
    return {name: role for name, role in roles.items() if role not in AXES}


def given_roles(ds: xr.Dataset, names: Names | None) -> dict[str, str]:
    """`names=` as {variable: role}. It may be written either way round."""
    present = {*ds.variables, *ds.dims}
    given: dict[str, str] = {}
    for key, value in (names or {}).items():
        if not isinstance(value, str):
            if key != "currents" or len(value) != 2:
                raise InputError(f"names= has {key!r}: {value!r}. A pair is 'currents': (u, v).")
            given |= given_roles(ds, {"u": value[0], "v": value[1]})
        elif value in present and (role := role_called(key)):
            given[value] = role
        elif key in present and (role := role_called(value)):
            given[key] = role
        else:
            raise InputError(
                f"names= has {key!r}: {value!r}. It maps a role, one of {[*QUANTITIES, *AXES]}, "
                f"to a variable, one of {sorted(map(str, present))}."
            )
    return given


def role_called(word: str) -> str | None:
    """The role that a user means by this word: the role itself, or any name for it."""
    if word in QUANTITIES or word in AXES:
        return word
    axes = (role for role, pattern in AXES.items() if _named(pattern, word))
    return _role(word, {}) or _role("", {"standard_name": word}) or next(axes, None)


def find_axes(ds: xr.Dataset, name: str, names: Names | None = None) -> Axes:
    """What each dimension of a variable is. Those of ensembles and hindcasts go to `others`.

    Args:
        ds: A record or a forecast.
        name: One of its gridded variables.
        names: Roles that the user gives, such as `{"time": "record"}`.
    """
    given = given_roles(ds, names)
    free = [str(dim) for dim in ds.variables[name].dims if dim not in RUN_DIMS]

    def claim(role: str) -> str | None:
        for found in _candidates(ds, role, free, given):
            dims = ds.variables[found].dims if found in ds.variables else (found,)
            if len(dims) == 1:
                free.remove(str(dims[0]))
                return str(dims[0])
        return None

    task, time, depth = claim("task"), claim("time"), claim("depth")
    latitude, longitude = (find_beside(ds, name, role, names) for role in ("latitude", "longitude"))
    spanned = [
        str(dim)
        for place in (latitude, longitude)
        if place
        for dim in ds.variables[place].dims
        if dim in free
    ]
    if latitude and longitude and spanned:
        plane = list(dict.fromkeys(spanned))
    else:
        latitude = longitude = None
        plane = [dim for dim in (claim("y"), claim("x")) if dim]
    if len(plane) != 2:
        raise InputError(
            f"{name!r} lies over {ds.variables[name].dims}, where no two dimensions form a grid. "
            f"Point to them with names={{'latitude': ..., 'longitude': ...}}, or with "
            f"names={{'y': ..., 'x': ...}} for a plain grid. Points, sections and unstructured "
            f"meshes must be gridded first."
        )
    known = {*plane, time, depth, task}
    others = tuple(str(dim) for dim in ds.variables[name].dims if dim not in known)
    return Axes(plane[0], plane[1], latitude, longitude, time, depth, task, others)


def find_beside(ds: xr.Dataset, name: str, role: str, names: Names | None = None) -> str | None:
    """The latitude, longitude, time, mask or angle that belongs to this variable's points."""
    variable = ds.variables[name]
    given = given_roles(ds, names)
    found = [
        other
        for other in _candidates(ds, role, variable.dims, given)
        if other in ds.variables and other != name
    ]
    if len(found) < 2 or found[0] in given:
        return next(iter(found), None)
    # Staggered models keep one of each for every kind of point, often over the same dimensions.
    listed = str(variable.encoding.get("coordinates") or variable.attrs.get("coordinates")).split()
    own = given.get(name) or _role(name, variable.attrs)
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


def _point(name: str) -> str:
    mark = re.search(r"^([uv])(?:lat|lon|mask)|(?:_|gphi|glam)([uv])$", name.lower())
    return mark.group(1) or mark.group(2) if mark else "t"


def _candidates(
    ds: xr.Dataset, role: str, dims: Iterable[Hashable], given: Mapping[str, str]
) -> list[str]:
    """Variables and bare dimensions within `dims` that could play this role, best first."""
    within = set(dims)
    known = {str(name): item for name, item in ds.variables.items() if set(item.dims) <= within}
    pool = [*known, *(str(dim) for dim in dims if dim not in known)]
    free = [name for name in pool if name not in given and name not in RUN_DIMS]
    found = [name for name in pool if given.get(name) == role]
    found += [name for name in free if name in known and _says_cf(known[name], role)]
    found += [name for name in free if _named(AXES[role], name)]
    return list(dict.fromkeys(found))


def _says_cf(variable: xr.Variable, role: str) -> bool:
    from cf_xarray.criteria import coordinate_criteria

    if role == "time" and variable.dtype.kind == "M":
        return True
    if role == "mask":
        return variable.attrs.get("standard_name") in ("sea_binary_mask", "land_binary_mask")
    criteria = coordinate_criteria.get(_CF_KEYS.get(role, role), {})
    if role == "depth":
        criteria = {**criteria, **coordinate_criteria["vertical"]}
    return any(str(variable.attrs.get(key)) in values for key, values in criteria.items())


def _named(pattern: str, name: Hashable) -> bool:
    return re.fullmatch(pattern, str(name), re.IGNORECASE) is not None


def _role(name: str, attrs: Mapping[Hashable, object]) -> str | None:
    if attrs.get(ROLE_ATTRIBUTE) in (*QUANTITIES, "scalar"):
        return str(attrs[ROLE_ATTRIBUTE])
    stated = attrs.get("standard_name")
    for role, known in QUANTITIES.items():
        if _named(known.standard_names, stated or attrs.get("long_name") or name):
            return role
    # A standard name outranks the variable's own: `u` may be a wind, `temp` the air's.
    if stated and re.search(r"air_|wind|_ice_|error|atmos|soil|stress|barotropic", str(stated)):
        return None
    return next((role for role, known in QUANTITIES.items() if _named(known.names, name)), None)


def _pair(ds: xr.Dataset, eastward: list[str], northward: list[str]) -> list[Field]:
    """Match components by name, then by standard name, so that a tide never joins a total."""

    def stated(name: str) -> str:
        attrs = ds.variables[name].attrs
        text = "" if ROLE_ATTRIBUTE in attrs else str(attrs.get("standard_name", ""))
        return re.sub(r"eastward|northward|_[xyuv]_", "", text)

    partner: dict[str, str] = {}
    for u in eastward:
        mirrored = {
            u.lower()[: hit.start()] + north + u.lower()[hit.end() :]
            for east, north in PARTNERS
            for hit in re.finditer(east, u.lower())
        }
        partner |= {u: v for v in northward if v.lower() in mirrored}
    lone_u = [u for u in eastward if u not in partner]
    lone_v = [v for v in northward if v not in partner.values()]
    for u in lone_u:
        rivals = [name for name in lone_u if stated(name) == stated(u)]
        alike = [v for v in lone_v if stated(v) == stated(u)]
        if len(rivals) == len(alike) == 1:
            partner[u] = alike[0]
    return [Field("currents", (u, partner[u])) for u in eastward if u in partner]
