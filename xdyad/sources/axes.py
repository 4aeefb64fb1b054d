"""Which variables hold time and position: just enough to join and cut files."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

Attributes = Mapping[Any, Any]


_TIME_NAME = re.compile(r"(ocean_|valid_)?time(_counter)?|t|mt|date", re.IGNORECASE)
_POSITION_NAME = r"(nav_|[tu])?{}(_\w+)?"
_POSITIONS = {
    "latitude": (re.compile(_POSITION_NAME.format("lat(itude)?"), re.IGNORECASE), "north"),
    "longitude": (re.compile(_POSITION_NAME.format("lon(g|gitude)?"), re.IGNORECASE), "east"),
}


def time_units(attrs: Attributes) -> str | None:
    """Units such as "days since 1950-01-01", under any usual spelling of the attribute."""
    for key, value in attrs.items():
        if str(key).lower() in ("units", "unit") and " since " in str(value):
            return str(value)
    return None


def time_name(variables: Mapping[Any, Any]) -> str | None:
    """The time axis, or else a scalar time, among variables that have `dims` and `attrs`."""

    def is_time(name: Hashable) -> bool:
        attrs = variables[name].attrs
        return bool(
            _TIME_NAME.fullmatch(str(name))
            or attrs.get("standard_name") == "time"
            or attrs.get("axis") == "T"
        )

    axes = [name for name, variable in variables.items() if variable.dims == (name,)]
    others = [name for name, variable in variables.items() if len(variable.dims) < 2]
    return next((name for name in axes + others if is_time(name)), None)


def position_kind(name: Hashable, attrs: Attributes) -> str | None:
    """Whether a variable holds "latitude", "longitude" or neither."""
    if str(name).endswith(("bnds", "bounds")):
        return None
    units = str(attrs.get("units", "")).lower()
    for kind, (pattern, direction) in _POSITIONS.items():
        if (
            attrs.get("standard_name") == kind
            or (units.startswith("degree") and units.endswith(direction))
            or pattern.fullmatch(str(name))
        ):
            return kind
    return None
