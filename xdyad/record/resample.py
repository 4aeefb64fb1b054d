"""Put a record's frames in order: decoded, sorted, cut, without repeats, at most one a day."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdyad.cf.grid import as_slice
from xdyad.cf.names import LEAD
from xdyad.cf.time import (
    DAY,
    Calendar,
    is_monthly,
    outside_record,
    show_time,
    step_number,
    ticks_of,
)
from xdyad.errors import InputError
from xdyad.record.lazy import lazily, loaded

Variables = dict[str, xr.Variable]


def in_order(
    variables: Variables, labels: np.ndarray, until: Any = None
) -> tuple[Variables, np.ndarray, bool]:
    """Sort, cut after `until` (all of a day, month or year), and drop equal repeats.

    Returns the variables, their labels, and whether the record went on past `until`.
    """
    calendar = None if labels.dtype.kind in "fiu" else Calendar.of(labels)
    moments = calendar.seconds(labels) if calendar else labels
    order = np.argsort(moments, kind="stable")
    if until is not None:
        monthly = calendar is not None and is_monthly(calendar, labels[order])
        last = calendar.last_day(until) if calendar else step_number(until) + 1e-6
        ticks, limit = (ticks_of(calendar, monthly, each) for each in (labels[order], last))
        kept = order[ticks <= limit]
        if calendar and _frames_a_day(moments[kept]):
            kept = kept[moments[kept] <= calendar.end(until)]
        if not kept.size:
            raise outside_record(until, labels[order], late=False)
        order = kept
    cut = len(order) < len(labels)
    if calendar and not _frames_a_day(moments[order]):
        moments = calendar.days(labels)
    repeats = np.flatnonzero(np.diff(moments[order]) == 0) + 1
    for repeat in repeats:
        _require_equal(variables, order[repeat - 1], order[repeat], labels)
    order = np.delete(order, repeats)
    frames = as_slice(order)
    return {name: item[{"time": frames}] for name, item in variables.items()}, labels[order], cut


def daily_means(variables: Variables, labels: np.ndarray) -> tuple[Variables, np.ndarray, int]:
    """Average frames that are hours apart over each complete day, stamped at its midnight.

    Returns the variables, their labels, and the frames in each mean (0 if nothing was averaged).
    """
    if labels.dtype.kind in "fiu":
        return variables, labels, 0
    calendar = Calendar.of(labels)
    count = _frames_a_day(calendar.seconds(labels))
    if not count:
        return variables, labels, 0
    days, firsts, held = np.unique(calendar.days(labels), return_index=True, return_counts=True)
    if (held > count).any() or not (held == count).any():
        raise InputError(
            f"Frames are about {24 / count:.3g} hours apart, so a daily mean takes {count}, but "
            f"{show_time(labels[firsts[held.argmax()]])} has {held.max()}. Give whole days, or "
            f"average them yourself with ds.resample(time='1D').mean()."
        )
    whole = held == count
    hours = [{"time": as_slice(firsts[whole] + hour)} for hour in range(count)]
    means = {
        name: lazily(_mean, *(item[hour] for hour in hours), dims=item.dims)
        for name, item in variables.items()
    }
    return means, calendar.labels(days[whole] * DAY), count


def closing_second(labels: np.ndarray) -> int:
    """The latest time of day among frames that are hours apart."""
    calendar = Calendar.of(labels)
    return int((calendar.seconds(labels) - calendar.days(labels) * DAY).max())


def no_time(name: str, dims: tuple[Any, ...]) -> InputError:
    """The refusal of a variable that has no time at all."""
    if LEAD in dims:
        return InputError(
            f"{name!r} is a hindcast over {dims}, and this call takes one series. Apply it "
            f"to the record before hindcast(), or to one forecast()."
        )
    return InputError(
        f"{name!r} lies over {dims} and has no time. If the date is in the file's name, open it "
        f"with xdyad.open_dataset(path, date_format='%Y-%m-%d'); if one of these dimensions is "
        f"time, say so with names={{'time': ...}}; else add the date with "
        f"ds.expand_dims(time=[np.datetime64('2024-01-01')])."
    )


def _frames_a_day(seconds: np.ndarray) -> int:
    """0 unless frames are usually less than a day apart."""
    gaps = np.diff(seconds)
    gaps = gaps[gaps > 0]
    usual = np.median(gaps) if gaps.size else DAY
    return round(DAY / usual) if usual <= 0.55 * DAY else 0


def _mean(*frames: np.ndarray) -> np.ndarray:
    total = frames[0].astype(np.float64)
    for frame in frames[1:]:
        total += frame
    return (total / len(frames)).astype(np.float32)


def _require_equal(
    variables: Mapping[str, xr.Variable], first: int, second: int, labels: np.ndarray
) -> None:
    for name, item in variables.items():
        one, other = loaded([item[{"time": first}], item[{"time": second}]])
        if not np.array_equal(one, other, equal_nan=True):
            raise InputError(
                f"{show_time(labels[first])} appears twice with different values of {name!r}. "
                f"Keep one, as in ds.drop_duplicates('time', keep='last')."
            )
