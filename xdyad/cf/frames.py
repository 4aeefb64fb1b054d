"""When each frame of a record is: its time variable, decoded, snapped and put in its interval."""

from contextlib import suppress

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from xdyad.cf.detect import find_within
from xdyad.cf.names import LEAD, START, VALID, Names, given_roles
from xdyad.cf.time import DAY, Calendar, iso_date
from xdyad.cf.units import stated_units, time_units
from xdyad.errors import InputError

_ROUNDING = 340
"""Seconds: what float32 can lose of a time in days since 1858."""


def frame_time(ds: xr.Dataset, dim: str | None, names: Names | None = None) -> str | None:
    """The variable that dates the frames along `dim`, or the one frame if `dim` is None.

    The user's choice comes first, then a valid time, and the start of a run last.
    """
    given = given_roles(ds, names)
    if dim is None:
        single = [name for name, size in ds.sizes.items() if size == 1]
        found = [name for name in find_within(ds, "time", single, names) if name in ds.coords]
    else:
        found = [name for name in find_within(ds, "time", [dim], names) if name in ds.variables]
        found = [name for name in (*found, dim) if name in ds.variables and ds[name].dims == (dim,)]

    def rank(name: str) -> tuple[bool, ...]:
        item = ds.variables[name]
        dated = item.dtype.kind in "MOU" or bool(time_units(item.attrs))
        start = item.attrs.get("standard_name") == START
        return not dated, name not in given, start, name != VALID, name != dim

    return min(found, key=rank, default=None)


def frame_dates(ds: xr.Dataset, name: str, geographic: bool = True) -> np.ndarray:
    """(frame,) dates from the variable `name`; a plain grid may have step numbers instead.

    Stamps are kept, but for three cases. Rounded ones are snapped, the start of a run gains its
    lead, and one that would put a frame on another day than its bounds do goes to their middle.
    """
    time = ds[name].variable
    labels = decode_times(time, name, geographic)
    if labels.dtype.kind in "fiu":
        return labels
    calendar = Calendar.of(labels)
    stamps = seconds = calendar.seconds(labels)
    if time.attrs.get("standard_name") == START:
        seconds = seconds + _lead(ds, time)
    seconds = _within_bounds(_snapped(seconds), _bounds(ds, name, calendar))
    return labels if np.array_equal(seconds, stamps) else calendar.labels(seconds)


def decode_times(time: xr.Variable, name: str, geographic: bool = True) -> np.ndarray:
    """Dates in any calendar from dates, text, or numbers with units; else a plain grid's steps."""
    labels, units = np.atleast_1d(time.values), stated_units(time.attrs)
    if not labels.size:
        raise InputError(f"The record has no frames: {name!r} is empty. Check the dates selected.")
    dates = f"xr.date_range('2024-01-01', periods={len(labels)})"
    dates = f"({time.dims[0]!r}, {dates})" if time.dims else "np.datetime64('2024-01-01')"
    undecodable = InputError(
        f"The time {name!r} cannot be decoded into dates: it starts at {labels[0]} and its units "
        f"are {units!r}. Set units with an origin, such as 'seconds since 2000-01-01', or give the "
        f"dates with ds.assign_coords({name}={dates})."
    )
    try:
        if labels.dtype.kind in "fiu" and time_units(time.attrs):
            attrs = {"units": units, "calendar": time.attrs.get("calendar", "standard")}
            labels = xr.decode_cf(xr.Dataset({"it": ("frame", labels, attrs)}))["it"].values
        elif labels.dtype.kind in "OSU" and not isinstance(labels[0], cftime.datetime):
            raw = labels.astype(str) if labels.dtype.kind == "S" else labels
            texts = [iso_date(each) if isinstance(each, str) else each for each in raw]
            labels = pd.to_datetime(texts, utc=True, format="ISO8601").tz_convert(None).values
    except (ValueError, TypeError, OverflowError) as error:
        raise undecodable from error
    if labels.dtype.kind not in ("MO" if geographic else "MOfiu"):
        raise undecodable
    if pd.isna(labels).any():
        raise InputError(
            f"{name!r} has {pd.isna(labels).sum()} missing values. Drop those frames with "
            f"ds.isel({(*time.dims, name)[0]}=ds[{name!r}].notnull())."
        )
    return labels


def _lead(ds: xr.Dataset, start: xr.Variable) -> np.ndarray | int:
    """Seconds from each run's start to its frame, where only those two are given."""
    for name, item in ds.variables.items():
        is_lead = item.attrs.get("standard_name", name) in (LEAD, "step") and item.dtype.kind == "m"
        if is_lead and item.dims in ((), start.dims):
            return item.values.astype("m8[s]").astype(np.int64)
    return 0


def _snapped(seconds: np.ndarray) -> np.ndarray:
    """Stamps that scatter about whole, half or quarter hours. A steady offset is meant."""
    for unit in (3600, 1800, 900):
        off = (seconds + unit // 2) % unit - unit // 2
        if np.abs(off).max() <= min(_ROUNDING, unit / 5):
            return seconds - off if np.ptp(off) else seconds
    return seconds


def _bounds(ds: xr.Dataset, name: str, calendar: Calendar) -> np.ndarray | None:
    """(frame, 2) seconds, if the Dataset has bounds that can be read."""
    time = ds.variables[name]
    known = {**time.encoding, **time.attrs}
    for other in (known.get("bounds"), f"{name}_bnds", f"{name}_bounds", f"{name}_bound"):
        item = ds.variables.get(other)
        if item is not None and set(time.dims) < set(item.dims) and item.size == 2 * time.size:
            pairs = item.compute().transpose(*time.dims, ...).values
            flat = xr.Variable("end", pairs.ravel(), known | item.attrs)
            with suppress(InputError):
                ends = decode_times(flat, str(other))
                if Calendar.of(ends).name == calendar.name:
                    return np.sort(_snapped(calendar.seconds(ends)).reshape(-1, 2))
    return None


def _within_bounds(seconds: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    if bounds is None:
        return seconds
    first, last = bounds.T
    # Bounds that do not hold their stamps were left behind when the dates were changed.
    if not ((first <= seconds) & (seconds <= last) & (first < last)).all():
        return seconds
    middle = (first + last) // 2
    other_day = (last - first <= DAY) & (seconds // DAY != middle // DAY)
    return middle if (other_day | (seconds == last)).any() else seconds
