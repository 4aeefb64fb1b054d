"""Bring the values of a field to standard: unpacked, float32, land NaN, in standard units."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import xarray as xr

from xdyad.ocean.kinds import KINDS
from xdyad.ocean.land import LandMarks, fill_size, find_land_marks, holds_fills
from xdyad.ocean.lazy import lazily
from xdyad.ocean.units import Conversion, checked_conversion, conversion

_PACKING = {"scale_factor", "add_offset", "_FillValue", "missing_value"}


def unpacked(variable: xr.Variable) -> xr.Variable:
    """Decode what was opened with `mask_and_scale=False`, and nothing twice."""
    stated = {key: variable.attrs[key] for key in _PACKING & variable.attrs.keys()}
    if variable.dtype.kind == "f" and variable.encoding.get("dtype") != variable.dtype:
        # Floats that no file holds as they are: any packing attributes are left-overs.
        stated = {key: stated[key] for key in stated.keys() - {"scale_factor", "add_offset"}}
    if not stated:
        return variable
    raw = variable.copy(deep=False)
    raw.attrs, raw.encoding = stated, {}
    return xr.decode_cf(xr.Dataset({"raw": raw})).variables["raw"]


def cleaned(
    kind: str,
    components: Mapping[str, xr.Variable],
    dims: Sequence[str],
    units: Sequence[str | None],
    *,
    geographic: bool,
    trust_units: bool,
    sea: np.ndarray | None,
) -> list[tuple[xr.Variable, Conversion]]:
    """Each component over `dims`, with the conversion that it went through. Nothing is copied.

    On a plain grid a field may be of any size and zero anywhere, so its values are not judged.
    """
    stated = [
        conversion(kind if geographic or unit not in ("1", "-") else "scalar", unit, name)
        for name, unit in zip(components, units, strict=True)
    ]
    kind = kind if geographic else "scalar"
    limit = fill_size(kind, min(each.scale for each in stated))
    frame = [dim for dim in dims if dim != "time"]
    seen = find_land_marks(
        list(components.values()), frame, limit, KINDS[kind].zero_can_be_land, sea
    )
    if KINDS[kind].converted:
        # Components in different units cannot be judged as one.
        trusted = (trust_units and kind != "temperature") or stated[0].scale != stated[-1].scale
        sample = np.empty(0) if trusted else seen.sample
        stated = [
            checked_conversion(kind, unit, name, sample)
            for name, unit in zip(components, units, strict=True)
        ]
    return [
        (_converted(item, dims, each, limit, KINDS[kind].bounds, seen, sea), each)
        for item, each in zip(components.values(), stated, strict=True)
    ]


def _converted(
    variable: xr.Variable,
    dims: Sequence[str],
    units: Conversion,
    limit: float,
    bounds: tuple[float, float] | None,
    seen: LandMarks,
    sea: np.ndarray | None,
) -> xr.Variable:
    marks = []
    if seen.zero_until is not None or sea is not None:
        until = np.zeros((), np.int32) if seen.zero_until is None else seen.zero_until
        until = until if sea is None else np.where(sea, until, -1)
        frame = [dim for dim in dims if dim != "time"][-until.ndim :]
        marks = [xr.Variable(frame, until), xr.Variable("time", np.arange(variable.sizes["time"]))]
    tidy = variable.dtype == np.float32 and variable.dims == tuple(dims)
    if tidy and not (marks or bounds or seen.has_fills or units.changes_values):
        return variable
    clean = partial(_clean, units=units, limit=limit, bounds=bounds)
    return lazily(clean, variable, *marks, dims=dims)


def _clean(
    values: np.ndarray,
    zero_until: np.ndarray | None = None,
    frame: np.ndarray | None = None,
    *,
    units: Conversion,
    limit: float,
    bounds: tuple[float, float] | None,
) -> np.ndarray:
    """`zero_until` is the frame before which a zero is land, or -1 where any value is."""
    with np.errstate(over="ignore"):
        result = units.to_standard(values)
        result = result.astype(np.float32, order="C", copy=result is values)
    if holds_fills(values, limit):
        result[(values >= limit) | (values <= -limit)] = np.nan
    if bounds:
        result[np.abs(result - np.mean(bounds)) > 0.6 * np.ptp(bounds)] = np.nan
    if zero_until is not None and frame is not None:
        result[(zero_until < 0) | ((values == 0) & (frame < zero_until))] = np.nan
    return result
