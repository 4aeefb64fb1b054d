"""A record's time as whole steps: days, months or plain numbers, in any calendar."""

from dataclasses import dataclass
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from xdyad.errors import InputError, LateDataError

DAY = 86_400
_EPOCH = "seconds since 1970-01-01"
_DAYS_A_YEAR = {"360_day": 360.0, "noleap": 365.0, "all_leap": 366.0}


@dataclass(frozen=True)
class Calendar:
    """Turns time labels into seconds since 1970 and back. `name` is None for NumPy's dates."""

    name: str | None
    dtype: np.dtype

    @classmethod
    def of(cls, labels: np.ndarray) -> "Calendar":
        return cls(None if labels.dtype.kind == "M" else labels[0].calendar, labels.dtype)

    @property
    def days_a_year(self) -> float:
        return _DAYS_A_YEAR.get(self.name or "", 365.25)

    def seconds(self, labels: np.ndarray) -> np.ndarray:
        if self.name is None:
            return (labels + np.timedelta64(500, "ms")).astype("M8[s]").astype(np.int64)
        return np.rint(cftime.date2num(labels, _EPOCH, self.name)).astype(np.int64)

    def days(self, labels: np.ndarray) -> np.ndarray:
        # A midnight stored as a float can decode to a moment before it.
        return (self.seconds(labels) + 30) // DAY

    def labels(self, seconds: np.ndarray) -> np.ndarray:
        if self.name is None:
            return seconds.astype("M8[s]").astype(self.dtype)
        return np.asarray(cftime.num2date(seconds, _EPOCH, self.name))

    def months(self, labels: np.ndarray) -> np.ndarray:
        """Months since January 1970."""
        if self.name is None:
            return labels.astype("M8[M]").astype(np.int64)
        return np.array([(date.year - 1970) * 12 + date.month - 1 for date in labels], np.int64)

    def month_starts(self, months: np.ndarray) -> np.ndarray:
        """The first second of each month."""
        if self.name is None:
            return months.astype("M8[M]").astype("M8[s]").astype(np.int64)
        distinct, back = np.unique(months, return_inverse=True)
        firsts = [
            cftime.datetime(1970 + n // 12, n % 12 + 1, 1, calendar=self.name) for n in distinct
        ]
        return self.seconds(np.array(firsts))[back]

    def parse(self, date: Any) -> np.ndarray:
        """A date in any usual form, as an array of one label."""
        date = np.asarray(date)[()]
        try:
            if isinstance(date, int | float | np.number):
                raise TypeError("a number is not a date")
            if self.name and isinstance(date, str):
                return xr.date_range(date, periods=1, calendar=self.name, use_cftime=True).values
            if not isinstance(date, cftime.datetime):
                date = pd.Timestamp(str(date) if isinstance(date, str) else date)
                date = date.tz_convert(None) if date.tzinfo else date
            day = (date.year, date.month, date.day)
            if self.name:
                return np.array([cftime.datetime(*day, calendar=self.name)])
            return np.array(["{:04}-{:02}-{:02}".format(*day)], "M8[s]")
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{date} is not a date in the {self.name or 'standard'} calendar of this record. "
                f"Write one such as '2024-03-01'."
            ) from error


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

    @classmethod
    def of(cls, labels: np.ndarray, reach: Any = None) -> "Clock":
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
        clock = cls(labels, positions, calendar, monthly, step, int(positions[-1]))
        end = clock.end if reach is None else clock._locate(reach)
        return cls(labels, positions, calendar, monthly, step, end)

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


def step_number(value: Any) -> np.ndarray:
    """One of a record's step numbers, as an array of one label."""
    try:
        return np.array([float(value)])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"This record's steps are numbered, and {value!r} is no number."
        ) from error


def outside_record(time: Any, labels: np.ndarray, late: bool) -> InputError:
    """The refusal of a time that the record does not hold."""
    span = f"{show_time(labels[0])} to {show_time(labels[-1])}"
    return (LateDataError if late else InputError)(
        f"{show_time(time)} is {'after the end' if late else 'before the start'} of the record, "
        f"which runs from {span}. Choose an init= within it."
    )


def show_time(label: Any) -> str:
    """A date without its time of day, or a step number."""
    return str(np.asarray(label)[()]).replace("T", " ").split(" ")[0]


def ticks_of(calendar: Calendar | None, monthly: bool, labels: np.ndarray) -> np.ndarray:
    """Labels as months, days or step numbers."""
    if calendar is None:
        return labels.astype(np.float64 if labels.dtype.kind == "f" else np.int64)
    return calendar.months(labels) if monthly else calendar.days(labels)


def is_monthly(calendar: Calendar, labels: np.ndarray) -> bool:
    """Whether ascending dates fall on about the same day of different months."""
    if len(labels) < 2 or np.diff(calendar.days(labels[:2]))[0] < 28:
        return False
    days, months = calendar.days(labels), calendar.months(labels)
    day_of_month = days - calendar.month_starts(months) // DAY
    return bool(np.diff(months).min() > 0 and np.ptp(day_of_month) <= 3)
