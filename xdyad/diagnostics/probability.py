"""The chance that a field lies above or below a threshold."""

from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from xdyad.cf.detect import find_within
from xdyad.cf.names import Depth, Names
from xdyad.cf.time import Calendar, show_time
from xdyad.cf.units import Units, stated_units
from xdyad.diagnostics.fields import CENTRED, SPREAD, Fields, derived, in_units, read_fields
from xdyad.diagnostics.spells import normal_exceedance
from xdyad.diagnostics.thresholds import days_of_year
from xdyad.errors import InputError

Threshold = float | xr.DataArray | Mapping[str, float | xr.DataArray]


def probability(
    ds: xr.Dataset,
    *,
    above: Threshold | None = None,
    below: Threshold | None = None,
    variables: str | Iterable[str] | None = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: Depth = None,
) -> xr.Dataset:
    """See `DyadAccessor.probability`."""
    given = {side: t for side, t in (("above", above), ("below", below)) if t is not None}
    if not given:
        raise InputError("Give a threshold, as in probability(above=28) or probability(below=4).")
    keyed = [name for each in given.values() if isinstance(each, Mapping) for name in each]
    found = read_fields(ds, variables or keyed or None, names, units, depth, first=True)
    result = {}
    for name in found.names:
        own = {side: t.get(name) if isinstance(t, Mapping) else t for side, t in given.items()}
        if limits := {s: _threshold(found, name, s, t) for s, t in own.items() if t is not None}:
            result[f"{name}_probability"] = _probability(found, name, limits)
    if not result:
        raise InputError(f"The thresholds are for {keyed}. Name variables among {found.names}.")
    return found.finished(result, "Probability of passing a threshold")


def member_exceedance(members: np.ndarray, threshold: Any, centred: bool = False) -> np.ndarray:
    """The chance of a value above a threshold, from members along the last axis.

    Each member is spread into a normal kernel of Silverman's width, and the members are drawn
    together so that the variance is that of one more member. Few members then give a smooth
    probability, and many give the share that is above.
    """
    count = np.isfinite(members).sum(-1, keepdims=True).astype(np.float32)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = np.nansum(members, -1, keepdims=True) / count
        variance = np.nansum((members - mean) ** 2, -1, keepdims=True) / count
        growth = 1 if centred else (count + 1) / np.maximum(count - 1, 1)
        width = np.minimum(1.06 * count**-0.2, 1)
        centres = mean + (members - mean) * np.sqrt((1 - width**2) * growth)
        each = normal_exceedance(centres, width * np.sqrt(variance * growth), _last(threshold))
        return np.nansum(each, -1) / np.where(np.isnan(threshold), np.nan, count[..., 0])


def _last(values: Any) -> np.ndarray:
    return np.asarray(values)[..., None]


def _probability(found: Fields, name: str, limits: dict[str, xr.Variable]) -> xr.Variable:
    values, spread = found.data.variables[name], found.data.variables.get(name + SPREAD)
    member = found.member(name)
    dims = [dim for dim in values.dims if dim != member]
    each = partial(xr.apply_ufunc, dask="parallelized", output_dtypes=[np.float32])

    def chance(side: str) -> xr.Variable:
        sign = 1 if side == "above" else -1
        own, limit = (item if sign > 0 else -item for item in (values, limits[side]))
        if member is None or spread is not None:
            mean = own.mean(member, skipna=False) if member else own
            return each(normal_exceedance, mean, np.float32(0) if spread is None else spread, limit)
        centred = bool(found.data[member].attrs.get(CENTRED))
        return each(
            partial(member_exceedance, centred=centred),
            own.chunk({member: -1}) if own.chunks else own,
            limit,
            input_core_dims=[[member], []],
        )

    result, *other = map(chance, limits)
    result = (result + other[0] - 1).clip(0, 1) if other else result
    result = result.astype(np.float32).transpose(*dims)
    units = stated_units(values.attrs)
    lone = [field.kind for field in found.fields if field.names == (name,) and field.traits.roles]
    what = lone[0].replace("_", " ") if lone else name
    words = [
        f"{side} its threshold"
        if limit.ndim
        else f"{side} {limit.values.item():g} {units or ''}".strip()
        for side, limit in limits.items()
    ]
    result.attrs = derived("probability", f"probability of {what} {' and '.join(words)}")
    result.attrs |= {
        f"threshold_{s}": limit.values.item() for s, limit in limits.items() if not limit.ndim
    }
    return result


def _threshold(found: Fields, name: str, side: str, given: Any) -> xr.Variable:
    """A number or a field in the variable's units, over some of its dimensions."""
    values = found.data.variables[name]
    if isinstance(given, Real) and np.isfinite(float(given)):
        return xr.Variable(
            (), np.asarray(given, values.dtype if values.dtype.kind == "f" else float)
        )
    if not isinstance(given, xr.DataArray):
        raise InputError(f"{side}={given!r} is neither a number nor a DataArray.")
    other = found.on_own_cells(given.to_dataset(name=side), f"{side}=")
    limit = in_units(other.variables[side], stated_units(values.attrs), side)
    clocks = [at for at in find_within(other, "time", other.dims) if other[at].ndim == 1]
    if clocks and not set(other[clocks[0]].dims) & (set(values.dims) - set(found.times.dims)):
        limit = limit[{other[clocks[0]].dims[0]: _same_days(other[clocks[0]].values, found.times)}]
    elif "dayofyear" in limit.dims:
        leap = other.sizes["dayofyear"] != 365 and "heatwave" in str(given.name)
        days = days_of_year(found.times) + 1 if leap else xr.DataArray(found.times).dt.dayofyear
        places = other.indexes["dayofyear"].get_indexer(np.ravel(days), "nearest")
        limit = limit[{"dayofyear": xr.Variable(days.dims, places.reshape(days.shape))}]
    limit = limit.squeeze([dim for dim, size in limit.sizes.items() if size == 1])
    if odd := [dim for dim, size in limit.sizes.items() if values.sizes.get(dim) != size]:
        raise InputError(
            f"{side}= lies over {odd[0]!r}, which does not match {name!r} over "
            f"{dict(values.sizes)}. Select one value of it, or give it the same labels."
        )
    return limit


def _same_days(held: np.ndarray, wanted: xr.Variable) -> xr.Variable:
    """Where each wanted time lies among those held; the same day will do."""
    own = np.ravel(wanted.values)
    if held.dtype.kind in "fiu":
        keys = [(held, own)]
    else:
        calendar = Calendar.of(held)
        keys = [(read(held), read(own)) for read in (calendar.seconds, calendar.days)]
    for old, new in keys:
        order = np.argsort(old)
        places = order[np.searchsorted(old, new, sorter=order).clip(max=len(old) - 1)]
        if (old[places] == new).all():
            return xr.Variable(wanted.dims, places.reshape(wanted.shape))
    raise InputError(
        f"The threshold has no value on {show_time(own[old[places] != new][0])}. Give one that "
        "covers these days, or one without time."
    )
