"""A record's time as whole steps: days, months or plain numbers, in any calendar."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xdyad.errors import InputError, LateDataError
from xdyad.ocean.dates import (
    DAY,
    Calendar,
    is_monthly,
    months_named,
    show_time,
    step_number,
    ticks_of,
)


@dataclass(frozen=True)
class Clock:
    """Where each frame lies, counted in steps from the first.

    A tick is a day, a month or, without a calendar, the unit of the step numbers.
    """

    labels: np.ndarray
    positions: np.ndarray
    calendar: Calendar | None
    monthly: bool
    step: float
    """Ticks in one step."""
    end: int
    """The last position that the record is known to reach; frames may be missing before it."""
    closes: int = 0
    """Where frames are daily means made here, the second of the day at which one is complete."""

    @classmethod
    def of(cls, labels: np.ndarray, reach: Any = None, closes: int = 0) -> "Clock":
        """From ascending labels, at most one a day. `reach` is a later time known to be covered."""
        calendar = None if labels.dtype.kind in "fiu" else Calendar.of(labels)
        monthly = calendar is not None and is_monthly(calendar, labels)
        ticks = ticks_of(calendar, monthly, labels)
        gaps = np.diff(ticks)
        if not gaps.size:
            step = 1.0
        elif gaps.dtype.kind == "f":
            step = float((ticks[-1] - ticks[0]) / np.rint(gaps / gaps.min()).sum())
        else:
            step = float(np.gcd.reduce(gaps))
        positions = np.rint((ticks - ticks[0]) / step).astype(np.int64)
        clock = cls(labels, positions, calendar, monthly, step, int(positions[-1]), closes)
        return clock if reach is None else replace(clock, end=clock._locate(reach))

    @property
    def step_days(self) -> float:
        if self.calendar is None:
            return np.nan
        return self.step * (self.calendar.days_a_year / 12 if self.monthly else 1)

    def position(self, init: Any = None) -> int:
        if init is None:
            return int(self.positions[-1])
        position = self._locate(init)
        if 0 <= position <= self.end:
            return position
        raise outside_record(init, self.labels, late=position > 0)

    def start(self, init: Any = None) -> int:
        if init is None or self.calendar is None:
            return self.position(init)
        if not self.monthly or months_named(init) > 1:
            self.calendar.day(init)
        return self.position(self.calendar.last_day(init, self.closes)[0])

    def between(self, first: Any, last: Any) -> np.ndarray:
        """The positions of the frames from `first` through all of `last`; either may be None."""
        calendar, ticks = self.calendar, ticks_of(self.calendar, self.monthly, self.labels)
        low, high = ticks[[0, -1]]
        if first is not None:
            label = calendar.parse(first) if calendar else step_number(first)
            label = np.minimum(label, calendar.last_day(first, self.closes)) if calendar else label
            (low,) = ticks_of(calendar, self.monthly, label)
        if last is not None:
            label = calendar.last_day(last, self.closes) if calendar else step_number(last)
            (high,) = ticks_of(calendar, self.monthly, label)
        if (late := low > ticks[-1] + 1e-6) or high < ticks[0] - 1e-6:
            raise outside_record(first if late else last, self.labels, late)
        return self.positions[(ticks >= low - 1e-6) & (ticks <= high + 1e-6)]

    def times(self, positions: ArrayLike) -> np.ndarray:
        wanted = np.asarray(positions, np.int64)
        flat = wanted.ravel()
        # Each label follows from the last frame at or before it, and so keeps that frame's stamp.
        before = np.maximum(np.searchsorted(self.positions, flat, "right") - 1, 0)
        known, ticks = self.labels[before], (flat - self.positions[before]) * self.step
        if self.calendar is None:
            labels = known + ticks.astype(known.dtype)
        elif self.monthly:
            labels = self._months_after(self.calendar, before, ticks.astype(np.int64))
        else:
            days = ticks.astype(np.int64).astype("m8[D]")
            labels = known + (days.astype(object) if self.calendar.name else days)
        return labels.reshape(wanted.shape)

    def years(self, positions: ArrayLike) -> np.ndarray:
        if self.calendar is None or not np.size(positions):
            return np.full(np.shape(positions), np.nan)
        labels = self.times(np.ravel(positions))
        year = self.calendar.months(labels) // 12
        first, following = (self.calendar.month_starts(12 * n) for n in (year, year + 1))
        # Noon stands for the day, so that the stamp of a daily mean changes no forecast.
        noon = self.calendar.days(labels) * DAY + DAY // 2
        return (1970 + year + (noon - first) / (following - first)).reshape(np.shape(positions))

    def _locate(self, time: Any) -> int:
        labels = step_number(time) if self.calendar is None else self.calendar.parse(time)
        first, wanted = (
            ticks_of(self.calendar, self.monthly, each)[0] for each in (self.labels[:1], labels)
        )
        return int(np.floor((wanted - first) / self.step + 1e-3))

    def _months_after(self, calendar: Calendar, frames: np.ndarray, ahead: np.ndarray) -> Any:
        """Monthly stamps keep their distance from the month's start, middle or end."""
        months, seconds = calendar.months(self.labels), calendar.seconds(self.labels)

        def anchor(months: np.ndarray, halves: int) -> np.ndarray:
            first = calendar.month_starts(months)
            return first + (calendar.month_starts(months + 1) - first) * halves // 2

        halves = min((0, 2, 1), key=lambda halves: np.ptp(seconds - anchor(months, halves)))
        offset = (seconds - anchor(months, halves))[frames]
        return calendar.labels(anchor(months[frames] + ahead, halves) + offset)


def outside_record(time: Any, labels: np.ndarray, late: bool) -> InputError:
    """The refusal of a time that the record does not hold."""
    span = f"{show_time(labels[0])} to {show_time(labels[-1])}"
    return (LateDataError if late else InputError)(
        f"{show_time(time)} is {'after the end' if late else 'before the start'} of the record, "
        f"which runs from {span}. Choose a date within it."
    )
