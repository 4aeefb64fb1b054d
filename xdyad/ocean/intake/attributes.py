"""What standardised variables say of themselves, so that no hint is needed twice."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

from xdyad.ocean.intake.surface import Surface
from xdyad.ocean.origin import lasting
from xdyad.ocean.recognition import Field
from xdyad.ocean.units import Conversion, cf_spelling
from xdyad.ocean.vocabulary import ALONG_COMPASS, ALONG_GRID, QUANTITIES, ROLE_ATTRIBUTE, quantity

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
    if not field.traits.converted or conversion.units in (None, "1", "-"):
        return dict(attrs)
    return attrs | {"units": field.traits.units} | ({UNITS_ATTRIBUTE: "given"} if vouched else {})
