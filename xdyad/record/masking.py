"""Bring a field's values to standard: unpacked, float32, in standard units, land NaN."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from xdyad.cf.kinds import KINDS
from xdyad.cf.units import Conversion, checked_conversion, conversion
from xdyad.errors import InputError
from xdyad.record.lazy import lazily, loaded

# Frames that are looked at, each only while doubt remains. The early ones judge the whole record.
# A later one judges only from its own date on, so that the future never changes the past.
_EARLY = (0, 1, 2, 4, 9, 19)
_LATER = (45, 90, 180, 270)
_ALWAYS = np.iinfo(np.int32).max
_SAMPLE = 4096
_LARGE = 500_000
_LIKELY_FILL = 900


class LandMarks(NamedTuple):
    """What the early frames of one field show."""

    sample: np.ndarray
    """Some sea values, flat."""
    has_fills: bool
    zero_until: np.ndarray | None
    """([task,] y, x): before this frame, a zero in the cell is land."""


def fill_size(kind: str, scale: float = 1.0) -> float:
    """The size from which a value is no measurement, for units `scale` times the standard."""
    traits = KINDS[kind]
    return max(
        traits.possible[1] / scale,
        900 if traits.units == "degC" else 0,
        100 * traits.plausible if traits.plausible < 20 else 0,
    )


def holds_fills(values: np.ndarray, limit: float) -> bool:
    """Whether any value is as large as `limit`; quicker than copying the array."""
    return values.size > 0 and bool(
        np.fmax.reduce(values, None) >= limit or np.fmin.reduce(values, None) <= -limit
    )


def find_land_marks(
    components: Sequence[xr.Variable],
    dims: Sequence[str],
    limit: float,
    zeros: bool,
    sea: np.ndarray | None = None,
) -> LandMarks:
    """Look for fill values from `limit` up and, if `zeros`, for cells that hold 0 throughout.

    `dims` orders a frame's axes, and `sea` is a known mask over the last two.
    """
    frames = [n for n in (*_EARLY, *_LATER) if n < components[0].sizes["time"]]
    axes = [components[0][{"time": 0}].dims.index(dim) for dim in dims]

    def read(frame: int, rows: slice = slice(None)) -> np.ndarray:
        values = loaded([item[{"time": frame, dims[-2]: rows}] for item in components])
        return np.stack([each.transpose(axes) for each in values])

    # In a store chunked along time, one frame costs as much as many. A few rows usually suffice.
    height, width = (components[0].sizes[dim] for dim in dims[-2:])
    if height * width > _LARGE and sea is None:
        rows = read(0, slice(height // 10, None, height // 5 + 1))
        if _land_is_nan(rows, limit):
            return LandMarks(_sample(rows, np.isfinite(rows).all(0)), False, None)

    has_fills = False
    while frames:
        first = read(frames.pop(0))
        has_fills |= holds_fills(first, limit)
        present = (np.abs(first) < limit).all(0) & (True if sea is None else sea)
        still = present & ~first.any(0)
        if (present & ~still).any():
            break
    else:
        return LandMarks(np.empty(0), has_fills, None)
    sample = _sample(first, present & ~still)
    if not zeros or not still.any() or _land_is_nan(first, limit):
        return LandMarks(sample, has_fills, None)

    until = np.where(still, _ALWAYS, 0).astype(np.int32)
    changes, blank = 0, np.isnan(first).any(0)
    while frames and still.any():
        frame = frames.pop(0)
        values = read(frame)
        woke = still & ((values != 0) & (np.abs(values) < limit)).any(0)
        until[woke] = 0 if frame in _EARLY else frame
        still &= ~woke
        changes += frame in _EARLY and not np.array_equal(values, first, equal_nan=True)
        if frame in _EARLY:
            blank &= np.isnan(values).any(0)  # clouds move on
    if _draws_coast(blank, until > 0, present & (until == 0)):
        return LandMarks(sample, has_fills, None)
    # Without frames that differ, only its extent tells land from a zero that is a value.
    is_land = until.any() and (changes >= 2 or _is_extensive(until > 0))
    return LandMarks(sample, has_fills, until if is_land else None)


def sea_cells(name: str, mask: xr.Variable, values: np.ndarray) -> np.ndarray | None:
    """Where a mask variable says sea, judged with one frame of `values`; None if it cannot say."""
    flags = np.nan_to_num(mask.values.astype(float))
    meanings = str(mask.attrs.get("flag_meanings", "")).lower().split()
    if "land" in meanings:
        for key in ("flag_masks", "flag_values"):
            if np.size(mask.attrs.get(key, ())) == len(meanings) > 1:
                code = int(mask.attrs[key][meanings.index("land")])
                return flags.astype(int) & code == 0 if key == "flag_masks" else flags != code
    marked = flags > 0.5
    # Packing leaves a mask a little off 0 and 1.
    if np.abs(flags - marked).max() > 0.01 or marked.all() or not marked.any():
        return None
    # Names mislead (CROCO's land_binary_mask is 1 at sea), so the values speak first.
    for one, other in zip(_liveliness(values[marked]), _liveliness(values[~marked]), strict=True):
        if max(one, other) > 10 * min(one, other):
            return marked if one > other else ~marked
    stated = f"{name} {mask.attrs.get('standard_name', '')}".lower()
    if name.lower().startswith("mask_") or "land" not in stated:
        return marked
    if "sea" in stated or "lsm" in stated:
        raise InputError(
            f"Neither the name nor the values show which side of {name!r} is land. Apply it "
            f"yourself, as in ds.where(ds[{name!r}] == 1).drop_vars({name!r})."
        )
    return ~marked


def _land_is_nan(frame: np.ndarray, limit: float) -> bool:
    """Whether (component, ..., x) has NaN land and sea, with no fill value and no run of zeros."""
    land, zero = np.isnan(frame).any(0), np.asarray(~frame.any(0))
    marked_otherwise = holds_fills(frame, limit) or (zero[..., 1:] & zero[..., :-1]).any()
    return bool(land.any() and not land.all() and not marked_otherwise)


def _draws_coast(blank: np.ndarray, zero: np.ndarray, sea: np.ndarray) -> bool:
    """Whether NaN, and not 0, draws the coast of (..., y, x), so that zeros are values.

    NEMO's NaN are blocks that it did not compute. They lie inland or have straight edges, whereas
    a coast turns corners, where one cell has sea on two sides.
    """
    beside = (sea[..., 1:-1, :-2] | sea[..., 1:-1, 2:]) & (sea[..., :-2, 1:-1] | sea[..., 2:, 1:-1])
    blank_corners, zero_corners = (
        (beside & cells[..., 1:-1, 1:-1]).sum() for cells in (blank, zero)
    )
    return bool(blank_corners > 4 * zero_corners)


def _sample(frame: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Values of a scalar, or the larger component of a current, at some of the cells."""
    index = np.flatnonzero(cells)
    values = frame.reshape(len(frame), -1)[:, index[:: len(index) // _SAMPLE + 1]]
    return np.abs(values).max(0) if len(values) > 1 else values[0]


def _liveliness(values: np.ndarray) -> tuple[float, float]:
    """The shares of cells that hold a value, and that hold one other than the median."""
    held = values[(np.abs(values) < _LIKELY_FILL) & (values != 0)]
    unusual = np.count_nonzero(held != np.median(held)) if held.size else 0
    return held.size / values.size, unusual / values.size


def _is_extensive(cells: np.ndarray) -> bool:
    rows = cells[..., 1:, :] & cells[..., :-1, :]
    return bool((rows[..., 1:] & rows[..., :-1]).sum() > cells.sum() / 10)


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
    seen = find_land_marks(list(components.values()), frame, limit, KINDS[kind].flat_is_land, sea)
    if KINDS[kind].converted:
        # Components in different units cannot be judged as one.
        trusted = (trust_units and kind != "temperature") or stated[0].scale != stated[-1].scale
        sample = np.empty(0) if trusted else seen.sample
        stated = [
            checked_conversion(kind, unit, name, sample)
            for name, unit in zip(components, units, strict=True)
        ]
    return [
        (_converted(item, dims, each, limit, None, seen, sea), each)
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
