"""What values a variable can hold: by its kind, its CF standard name and its own attributes."""

import re
from math import inf
from typing import Any

import numpy as np
import xarray as xr

from xdyad.cf.kinds import FRACTION, KINDS, NON_NEGATIVE, SIGNED
from xdyad.cf.units import Conversion, stated_units, usual_conversion

Range = tuple[float, float]

_FREEZING_PER_METRE = -7.6e-4
"""Kelvin: pressure lowers the freezing point."""


def is_signed(variable: xr.Variable) -> bool:
    """Whether it says that it is an anomaly or the like, which lacks its quantity's bounds."""
    words = " ".join(
        str(variable.attrs.get(key)) for key in ("standard_name", "long_name", "units")
    )
    return re.search(SIGNED, words, re.IGNORECASE) is not None


def physical_bounds(
    kind: str, variable: xr.Variable, units: Conversion, metres: float | None = None
) -> Range:
    """The least and greatest value of the true sea at a depth, in standard units."""
    low, high = KINDS[kind].bounds or (-inf, inf)
    stated = str(variable.attrs.get("standard_name", ""))
    if is_signed(variable):
        return -inf, inf
    if kind == "temperature":
        return low + _FREEZING_PER_METRE * (metres or 0), high
    if kind == "scalar" and re.search(f"{NON_NEGATIVE}|{FRACTION}", stated):
        low = 0
        if re.search(FRACTION, stated):
            share = usual_conversion("1", stated_units(variable.attrs) or "1")
            high = 1 / share.scale if share else inf
    return low, high


def valid_range(variable: xr.Variable) -> Range:
    """The range that a variable's attributes state, in its unpacked units."""
    attrs = variable.attrs
    ends = np.ravel(attrs.get("valid_range", ()))
    if len(ends) != 2:
        ends = [attrs.get("valid_min"), attrs.get("valid_max")]  # type: ignore[assignment]
    low, high = (
        _unpacked(variable, end)[0] if _is_number(end) else limit
        for end, limit in zip(ends, (-inf, inf), strict=True)
    )
    # A negative scale_factor turns the range round.
    low, high = sorted((float(low), float(high)))
    return (low, high) if low < high else (-inf, inf)


def flag_codes(variable: xr.Variable) -> np.ndarray:
    """The values that stand for rain, ice, land and so on among a field's measurements."""
    codes = variable.attrs.get("flag_values")
    return _unpacked(variable, codes) if _is_number(codes) else np.empty(0)


def packing_step(variable: xr.Variable) -> float:
    """The difference between neighbouring packed values, or 0."""
    return abs(float(_packing(variable).get("scale_factor", 0)))


def _is_number(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "fiu"


def _packing(variable: xr.Variable) -> dict[Any, Any]:
    return {**variable.attrs, **variable.encoding}


def _unpacked(variable: xr.Variable, stated: Any) -> np.ndarray:
    """CF states these in packed integers; many producers write floats in the unpacked units."""
    values, packing = np.atleast_1d(stated), _packing(variable)
    if values.dtype.kind == "f":
        return values.astype(float)
    if str(packing.get("_Unsigned")).lower() == "true":
        values = values.view(f"u{values.itemsize}")
    return values * float(packing.get("scale_factor", 1)) + float(packing.get("add_offset", 0))
