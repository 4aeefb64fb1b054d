"""Find the starts, leads and members of anyone's forecast."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdyad.errors import InputError
from xdyad.ocean.dates import DAY, Calendar
from xdyad.ocean.vocabulary import LEAD, MEMBER, START, VALID

# By CF standard name first, and then by what climpred, WeatherBench and cfgrib call them.
_NAMES = {
    START: (START, "init", "init_time", "reftime", "reference_time"),
    LEAD: (LEAD, "lead", "lead_time", "leadtime", "prediction_timedelta", "step"),
    MEMBER: (MEMBER, "member", "number", "ensemble"),
    "time": (VALID, "time", "time_counter", "ocean_time"),
}
_DAYS = {"day": 1, "d": 1, "hour": 1 / 24, "h": 1 / 24, "minute": 1 / 1440, "second": 1 / DAY}
_DAYS |= {"s": 1 / DAY, "week": 7}


@dataclass(frozen=True, eq=False)
class RunTimes:
    """When a forecast starts and how far it looks ahead."""

    dims: dict[str, str]
    """The forecast's own name for each of "member", "start" and "lead" that is a dimension."""
    starts: np.ndarray
    """(start,) dates or step numbers."""
    periods: np.ndarray
    """(lead,) days, or differences of step numbers."""
    labels: frozenset[str]
    """The variables that say so."""

    @property
    def dated(self) -> bool:
        return _is_date(self.starts)

    def valid(self, start: int, lead: int) -> Any:
        """The time that is forecast, from the indices of a start and a lead."""
        if not self.dated:
            return self.starts[start] + self.periods[lead]
        calendar = Calendar.of(self.starts)
        seconds = calendar.seconds(self.starts[[start]]) + round(self.periods[lead] * DAY)
        return calendar.labels(seconds)[0]


def has_start(ds: xr.Dataset) -> bool:
    """Whether a Dataset says when it was started, as only a forecast does."""
    return _roles(ds)[0] is not None


def run_times(ds: xr.Dataset, init: Any = None) -> RunTimes:
    """Read a forecast's times; `init` dates the start of one that does not say."""
    start, lead, member, valid = _roles(ds)
    starts = _starts(ds, start, valid, init)
    periods = _periods(ds, starts, lead if lead in ds.variables else None, valid)
    found = {"start": starts.dims, "lead": periods.dims, "member": [member]}
    dims = {role: str(dim) for role, own in found.items() for dim in own if dim in ds.dims}
    labels = frozenset(name for name in (start, lead, member, valid) if name)
    return RunTimes(dims, np.ravel(starts.values), np.ravel(periods.values), labels)


def _roles(ds: xr.Dataset) -> tuple[str | None, ...]:
    """The names of the start, the lead, the member and the valid time."""
    start, lead, member, valid = (_find(ds, role) for role in _NAMES)
    if start is None and lead in ds.dims and "time" in ds.dims:
        return "time", lead, member, None  # beside a lead, WeatherBench's time is the start
    return start, lead, member, valid if valid in ds.variables else None


def _find(ds: xr.Dataset, role: str) -> str | None:
    stated = [
        name for name, item in ds.variables.items() if item.attrs.get("standard_name") == role
    ]
    named = [name for name in _NAMES[role] if name in ds.variables or name in ds.dims]
    return next(map(str, (*stated, *named)), None)


def _is_date(values: np.ndarray) -> bool:
    return values.dtype.kind == "M" or hasattr(values.flat[0], "calendar")


def _starts(ds: xr.Dataset, start: str | None, valid: str | None, init: Any) -> xr.Variable:
    if start is not None and start in ds.variables:
        starts = ds.variables[start].to_base_variable().compute()
    elif init is None or valid is None:
        raise InputError(
            f"The forecast has no {START}, so its leads are unknown. Give the last day of data "
            "that it used, as in init='2024-03-01'. The call is forecast.dyad.verify(truth)."
        )
    elif _is_date(ds[valid].values):
        # The start takes the time of day of the frames, so that leads are whole days.
        first = np.ravel(ds[valid].values)[:1]
        calendar = Calendar.of(first)
        back = calendar.days(first) - calendar.days(calendar.day(init))
        starts = xr.Variable((), calendar.labels(calendar.seconds(first) - back * DAY)[0])
    else:
        starts = xr.Variable((), float(init))
    if not starts.size:
        raise InputError("The forecast has no starts. Check the selection that was made from it.")
    if starts.ndim > 1 or pd.isnull(np.ravel(starts.values)).any():
        raise InputError(f"{start!r} must give one time for each start; it is {starts.values!r}.")
    if starts.ndim and start not in ds.dims and len(set(starts.values.tolist())) == 1:
        return starts[0]  # joining files repeats a scalar along time
    return starts


def _periods(
    ds: xr.Dataset, starts: xr.Variable, lead: str | None, valid: str | None
) -> xr.Variable:
    dated = _is_date(starts.values)
    if valid is not None and lead is not None and not dated:
        lead = None  # numbered steps may go up by more than one
    if lead is not None and (days := _in_days(ds.variables[lead], dated)) is not None:
        periods = days
    elif valid is not None and ds[valid].size and _is_date(ds[valid].values) == dated:
        periods = _as_number(ds.variables[valid]) - _as_number(starts)
    else:
        raise InputError(
            f"The forecast's leads are unknown: it needs a {LEAD} in days or hours, or a valid "
            "time that is decoded to dates."
        )
    for dim in set(starts.dims) & set(periods.dims):
        if float(abs(periods - periods[{dim: 0}]).max()) > 0.1 * float(abs(periods).max()):
            raise InputError(
                f"The forecast's leads change along {dim!r}, as when runs are joined along valid "
                f"time. Join them along {START} instead, each indexed by {LEAD}."
            )
        periods = periods[{dim: 0}]
    if not periods.size:
        raise InputError("The forecast has no leads. Check the selection that was made from it.")
    return periods


def _in_days(lead: xr.Variable, dated: bool) -> xr.Variable | None:
    if lead.dtype.kind == "m":
        return xr.Variable(lead.dims, lead.values / np.timedelta64(1, "D"))
    units = str(lead.attrs.get("units")).lower()
    days = _DAYS.get(units, _DAYS.get(units.removesuffix("s"))) if dated else 1
    return None if days is None else xr.Variable(lead.dims, lead.values * float(days))


def _as_number(times: xr.Variable) -> xr.Variable:
    flat = np.ravel(times.values)
    numbers = Calendar.of(flat).seconds(flat) / DAY if _is_date(flat) else flat.astype(float)
    return xr.Variable(times.dims, numbers.reshape(times.shape))
