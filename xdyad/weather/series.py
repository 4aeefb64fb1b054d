"""The weather of one record: its past days, and the outlook from any start."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xdyad._files import PathLike, checksum, redact, sources_of
from xdyad.cf.forcings import DRIVERS, find_forcings
from xdyad.cf.time import DAY, show_time
from xdyad.errors import InputError, LateDataError
from xdyad.record.record import Record
from xdyad.weather.blocks import Blocks, DailyCache
from xdyad.weather.runs import Runs

SKILL = (
    1.0,
    0.98,
    0.96,
    0.93,
    0.88,
    0.82,
    0.74,
    0.65,
    0.56,
    0.48,
    0.41,
    0.35,
    0.29,
    0.24,
    0.2,
    0.17,
)
"""The correlation of a weather forecast's daily anomalies with the truth, by day from its issue."""


class Outlook(NamedTuple):
    """The weather after one start, as it was known then."""

    drivers: np.ndarray
    """(member, day, driver, block row, block column); NaN where there is none."""
    skill: np.ndarray
    """(day,) the correlation to expect of one member with the truth; 0 where there is none."""
    issued: str
    """The time of the newest run used; empty for an analysis."""


class Weather:
    """The drivers of one record's sea, over its positions. It pickles without what it has read.

    Args:
        weather: A series, runs over (issue time, lead), or an ensemble of either. Or their path,
            pattern or catalog name.
        record: A daily record on the globe.
        analysis: A series to take past days from, in place of each run's first hours.
    """

    def __init__(
        self,
        weather: xr.Dataset | xr.DataArray | PathLike,
        record: Record,
        analysis: xr.Dataset | None = None,
    ) -> None:
        if not record.grid.geographic or record.step_days != 1:
            raise InputError(
                "weather= needs a daily record with latitudes, longitudes and dates. Leave it out."
            )
        if isinstance(weather, xr.DataArray):
            ds = weather.to_dataset(name=weather.name or "weather")
        elif isinstance(weather, xr.Dataset):
            ds = weather
        else:
            from xdyad.sources import open_weather

            ds, analysis = open_weather(weather)
        self.ds, self._analysis, self.record, self.blocks = ds, analysis, record, Blocks(record)
        self.source = redact(str(ds.attrs.get("source") or next(iter(sources_of(ds)), "unnamed")))
        parts = [ds] if analysis is None else [analysis, ds]
        roles = _usable_roles(parts)
        self.drivers = [name for name, row in DRIVERS.items() if roles & {*row.needs}]
        self._sources = [Runs(part, roles, self.drivers, self.blocks) for part in parts]
        self._runs = self._sources[-1]
        calendar = record.clock.calendar
        assert calendar is not None
        if calendar.days_a_year != self._runs.calendar.days_a_year:
            raise InputError(
                f"The weather's calendar, {self._runs.calendar.name or 'standard'}, is not the "
                "sea's. Convert it with weather.convert_calendar()."
            )
        self._first_day = int(calendar.days(record.times([0]))[0])
        self.first = min(source.first_day for source in self._sources) - self._first_day
        """The position of the first day that there is."""
        # Each past day of an ensemble costs the reading of a whole run.
        budget = 2**20 // np.prod(self.blocks.shape) if self._sources[0].members == 1 else 0
        self.most_days = int(np.clip(budget, 90, 8 * 365))
        """How far back a response is learned."""
        self.past = DailyCache(self._read_past, 2 * self.most_days)
        """(day, driver, block row, block column) at some positions, as known when each ended."""
        # Each field and level of a start asks for it, and so does the start's provenance.
        self.outlook = lru_cache(1)(self._outlook)

    def __reduce__(self) -> tuple[Any, ...]:
        return Weather, (self.ds, self.record, self._analysis)

    def serves(self, record: Record) -> bool:
        """Whether another record has the same grid and first day."""
        first = record.times([0])[0] == self.record.times([0])[0]
        return first and all(
            record.data[dim].variable.equals(self.record.data[dim].variable)
            for dim in self.record.grid.dims
        )

    @property
    def covered(self) -> np.ndarray:
        """(block row, block column): where the weather's grid reaches."""
        return self._runs.covered

    def _outlook(self, start: int, days: int) -> Outlook:
        """Up to `days` after a start, each from the latest run issued by the end of its day."""
        today, runs = self._first_day + start, self._runs
        wanted = today + 1 + np.arange(max(min(days, runs.last_day - today), 1))
        drivers, issued = runs.read(wanted, np.full(len(wanted), today))
        known = np.isfinite(drivers[0, :, 0]).any((1, 2))
        lead = np.where(np.isnan(issued), 0, wanted - issued // DAY)
        skill = np.interp(lead, [*range(len(SKILL)), 30], [*SKILL, 0]) * known
        if not (forecast := known & (lead > 0)).any():
            return Outlook(drivers, skill, "")
        stamp = runs.calendar.labels(issued[forecast].max(keepdims=True).astype(np.int64))
        return Outlook(drivers, skill, str(stamp[0]).replace(" ", "T")[:16])

    def refuse_uncovered(self, starts: np.ndarray) -> None:
        """Raise unless the dates reach the day after some start. Nothing is read."""
        days, runs = self._first_day + starts, self._runs
        if any(runs.choices(day + 1, day)[0] for day in days[::-1, None]):
            return
        first, last, start = (
            show_time(self.record.times([day - self._first_day])[0])
            for day in (runs.first_day, runs.last_day, days[-1])
        )
        if runs.first_day <= days[-1] + 1 <= runs.last_day:
            raise InputError(
                f"The weather has no whole day after the start, {start}, that was issued by the "
                "end of that day. Give an earlier run too, or a later init=."
            )
        raise (LateDataError if runs.last_day <= days[0] else InputError)(
            f"The weather runs from {first} to {last}, and misses the days after the start, "
            f"{start}. Give weather that runs past the start, or another init=."
        )

    def _read_past(self, positions: np.ndarray) -> np.ndarray:
        days = self._first_day + positions
        result = np.full((len(days), len(self.drivers), *self.blocks.shape), np.nan, np.float32)
        for source in self._sources:
            if (absent := np.isnan(result[:, 0]).all((1, 2))).any():
                result[absent] = source.read(days[absent], days[absent])[0].mean(0)
        return result


def checksums(*arrays: np.ndarray) -> str:
    """A hash of some values."""
    return " ".join(str(checksum(each)) for each in arrays)


def _usable_roles(parts: Sequence[xr.Dataset]) -> set[str]:
    roles = set.intersection(*(set(find_forcings(part)) for part in parts))
    for pair in ({"u", "v"}, {"stress_u", "stress_v"}):
        roles -= set() if pair <= roles else pair
    if not roles & {*DRIVERS["wind_speed"].needs}:
        raise InputError(
            f"The weather has no wind among {list(map(str, parts[-1].data_vars))}. It needs both "
            "components, the speed or the stress: name them u10 and v10, wind_speed, or taux and "
            "tauy, or give them CF standard names."
        )
    # Read nothing that a better variable makes needless.
    for better, rest in (
        ("humidity", {"dew_point", "relative_humidity"}),
        ("dew_point", {"relative_humidity"}),
        ("net_heat", {"shortwave", "longwave", "latent", "sensible"}),
    ):
        roles -= rest if better in roles else set()
    return roles
