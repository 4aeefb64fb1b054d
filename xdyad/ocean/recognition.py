"""Find a Dataset's fields: by the user's mapping, then CF attributes, then names.

Nothing here reads values, so it serves records, forecasts and archives alike.
"""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass

import xarray as xr

from xdyad.arguments import listed
from xdyad.errors import InputError
from xdyad.ocean.axes import find_within
from xdyad.ocean.kinds import KINDS, Kind
from xdyad.ocean.vocabulary import (
    AXES,
    LEAD,
    PARTNERS,
    QUANTITIES,
    ROLE_ATTRIBUTE,
    RUN_DIMS,
    Names,
    given_roles,
    is_named,
    quantity,
)


@dataclass(frozen=True)
class Field:
    """What is forecast as one: a scalar variable or the two components of a current."""

    kind: str
    """A key of `KINDS`."""
    names: tuple[str, ...]
    """(u, v) or (name,), as the user calls them."""

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(self.traits.roles) or (self.kind,)

    @property
    def traits(self) -> Kind:
        return KINDS[self.kind]

    @property
    def label(self) -> str:
        return "+".join(self.names)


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
    if variables is None:
        if not fields:
            raise InputError(
                f"Found no {', '.join(spoken_kinds()[:-1])} or {spoken_kinds()[-1]} among the "
                f"gridded variables {gridded}. Say what they are, as in "
                f"names={{'temperature': 'T'}}, or choose any of them with variables=[...]."
            )
        return fields
    wanted = listed(variables)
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


def names_of(fields: Iterable[Field]) -> list[str]:
    """Every variable of these fields."""
    return [name for field in fields for name in field.names]


def spoken_kinds(but: Container[str] = ()) -> list[str]:
    """The kinds that are recognised, as words."""
    return [name.replace("_", " ") for name in KINDS if KINDS[name].roles and name not in but]


def named_dataset(array: xr.DataArray) -> xr.Dataset:
    """A DataArray as a Dataset in which it is a field, recognised or not."""
    name = str(array.name or "field")
    ds = array.to_dataset(name=name)
    if recognised_fields(ds):
        return ds
    return ds.assign({name: ds[name].assign_attrs({ROLE_ATTRIBUTE: "scalar"})})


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
        and not any(is_named(AXES[role], name) for role in ("latitude", "longitude", "mask"))
    ]


def variable_roles(ds: xr.Dataset, names: Names | None = None) -> dict[str, str]:
    """The role of each gridded variable that has one: a key of `QUANTITIES`, or "scalar"."""
    given = given_roles(ds, names)
    taken = set(given.values()) - {"scalar"}
    roles = {}
    for name in gridded_variables(ds):
        if name in given:
            roles[name] = given[name]
        elif (role := quantity(name, ds.variables[name].attrs)) and role not in taken:
            roles[name] = role
    # A mean sea level beside a record, or a forecast's initial state, is not itself a field.
    clocks = [ds[name].dims for name in find_within(ds, "time", ds.dims, names)]
    times = {LEAD, *(dims[0] for dims in clocks if len(dims) == 1)}
    moving = [name for name in roles if times & set(ds.variables[name].dims)]
    return {name: roles[name] for name in moving or roles if roles[name] not in AXES}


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
        if match := next((v for v in northward if v.lower() in mirrored), None):
            partner[u] = match
    lone_u = [u for u in eastward if u not in partner]
    lone_v = [v for v in northward if v not in partner.values()]
    for u in lone_u:
        rivals = [name for name in lone_u if stated(name) == stated(u)]
        alike = [v for v in lone_v if stated(v) == stated(u)]
        if len(rivals) == len(alike) == 1:
            partner[u] = alike[0]
    return [Field("currents", (u, partner[u])) for u in eastward if u in partner]
