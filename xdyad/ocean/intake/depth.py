"""Choose one level of a vertical axis, by value."""

import re
from typing import NamedTuple

import numpy as np
import xarray as xr

from xdyad.errors import InputError
from xdyad.ocean.units import conversion_to, stated_units


class Level(NamedTuple):
    """The level that was chosen."""

    number: int
    metres: float | None
    """Below the surface; None on a terrain-following or merely numbered axis."""
    record: str


def choose_level(ds: xr.Dataset, dim: str, depth: float | None) -> Level:
    """The level nearest `depth` metres below the surface, or nearest the surface.

    Where the levels have no depths, `depth` counts them from 0.
    """
    size = ds[dim].size
    if dim not in ds.variables or _merely_numbered(dim, ds.variables[dim]):
        if size > 1 and depth not in range(size):
            raise InputError(
                f"The {size} levels of {dim!r} have no depths, so the surface cannot be known. "
                f"Choose one by its place, as in depth=0 or ds.isel({dim}=0)."
            )
        number = int(depth or 0) if size > 1 else 0
        return Level(number, None, f"{dim} number {number}")
    axis = ds.variables[dim]
    values, units = np.atleast_1d(axis.values).astype(float), stated_units(axis.attrs)
    stretched = dim == "s_rho" or "_coordinate" in str(axis.attrs.get("standard_name"))
    if stretched and depth:
        raise InputError(
            f"{dim!r} follows the sea floor, so no level lies at {depth} m. Interpolate to that "
            f"depth first, or choose a level with ds.isel({dim}=...)."
        )
    in_metres = not stretched and units not in ("1", "level", "layer", "dbar")
    below = np.abs(values) * (conversion_to("m", units, dim).scale if in_metres else 1)
    if depth and abs(depth) > 1.5 * below.max() + 1:
        raise InputError(
            f"depth={depth} is far below the deepest level of {dim!r}, {below.max():.4g}. "
            f"Choose a depth= within the data."
        )
    number = int(np.nanargmin(np.abs(below - abs(depth or 0))))
    record = f"{dim} = {values[number]:.6g} {units or ''}".strip()
    return Level(number, float(below[number]) if in_metres else None, record)


def _merely_numbered(dim: str, axis: xr.Variable) -> bool:
    """Some models count levels from the surface and others from the floor."""
    if re.match("depth|elev|z", dim.lower()) or stated_units(axis.attrs) or axis.size < 2:
        return False
    return "positive" not in axis.attrs and bool((np.abs(np.diff(axis.values)) == 1).all())
