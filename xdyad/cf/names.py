"""What ocean data calls its axes, and the role of a name. Variables' names are in kinds.py."""

import re
from collections.abc import Hashable, Mapping, Sequence

import xarray as xr

from xdyad.cf.kinds import KINDS
from xdyad.errors import InputError

Names = Mapping[str, str | Sequence[str]]


QUANTITIES = {name: role for kind in KINDS.values() for name, role in kind.roles.items()}

# Standard names that outrank a variable's own name: `u` may be a wind, and `temp` the air's.
_OTHER_QUANTITIES = r"air_|wind|_ice_|error|temperature_anomaly|stress|barotropic"

# Names to fall back on where CF attributes say nothing.
AXES = {
    "time": r"t|time\d?|time_counter|ocean_time|valid_time|mt|date|day|step|frame",
    "latitude": r"(nav_|geo|[tuv])?lat(itude)?(_(rho|[tuvc]))?|gphi[tuv]|y[tu]_ocean",
    "longitude": r"(nav_|geo|[tuv])?lon(g|gitude)?(_(rho|[tuvc]))?|glam[tuv]|x[tu]_ocean",
    "depth": r"depth[tuvw]?|elevation|z|zlev|z_[tl]|lev(el)?|olevel|nav_lev|s_rho|st_ocean|k",
    "y": r"y|j|ny|nlat|rlat|eta_\w+|lat(itude)?",
    "x": r"x|i|nx|nlon|rlon|xi_\w+|lon(gitude)?",
    "task": r"task",
    "mask": r"mask(_(rho|[uv]))?|[tuv]mask(util)?|(land_?sea|land|sea|ocean)_?mask|lsm(ask)?|wet",
    "angle": r"angle|angle_rho",
}

# Dimensions of results, which are neither space nor the record's time.
RUN_DIMS = MEMBER, LEAD, START = "realization", "forecast_period", "forecast_reference_time"
VALID = "valid_time"
PROVENANCE = "xdyad_provenance"
"""The attribute that marks a coordinate as belonging to one start."""
INITIAL = "_initial"
"""The suffix of a forecast's variables that hold the currents at the start."""

# Currents that follow the grid's lines rather than east and north, and those that do not.
ALONG_GRID = r"_[xy]_velocity|[uv]-momentum|^(uvel|uoce|u_sur|vozocrtx)$"
ALONG_COMPASS = r"eastward|northward|zonal|meridional"

# What turns the name of an eastward component into that of its northward partner.
PARTNERS = (
    ("eastward", "northward"),
    ("east", "north"),
    ("zonal", "meridional"),
    ("zocrtx", "mecrty"),
    ("u", "v"),
    ("x", "y"),
)

ROLE_ATTRIBUTE = "xdyad_role"
"""Where `standardize` writes down a role that the user gave."""


def given_roles(ds: xr.Dataset, names: Names | None) -> dict[str, str]:
    """`names=` as {variable: role}. It may be written either way round."""
    if not isinstance(names, Mapping | None):
        raise InputError(f"names={names!r} is not a mapping such as {{'temperature': 'T'}}.")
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
    if word in (*QUANTITIES, "scalar", *AXES):
        return word
    axes = (role for role, pattern in AXES.items() if is_named(pattern, word))
    return quantity(word, {}) or quantity("", {"standard_name": word}) or next(axes, None)


def is_named(pattern: str, name: Hashable) -> bool:
    """Whether a pattern of the vocabulary matches the whole name."""
    return re.fullmatch(pattern, str(name), re.IGNORECASE) is not None


def quantity(name: str, attrs: Mapping[Hashable, object]) -> str | None:
    """What a variable holds, by its attributes and then its name."""
    if attrs.get(ROLE_ATTRIBUTE) in (*QUANTITIES, "scalar"):
        return str(attrs[ROLE_ATTRIBUTE])
    stated = attrs.get("standard_name")
    for role, known in QUANTITIES.items():
        if is_named(known.standard_names, stated or attrs.get("long_name") or name):
            return role
    if stated and re.search(_OTHER_QUANTITIES, str(stated)):
        return None
    return next((role for role, known in QUANTITIES.items() if is_named(known.names, name)), None)
