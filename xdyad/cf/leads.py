"""The starts, leads and members of a forecast, and its layouts for one start and for many."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdyad.cf.names import INITIAL, LEAD, MEMBER, PROVENANCE, START, VALID
from xdyad.cf.time import DAY, Calendar
from xdyad.errors import InputError

TIME_NAME = "xdyad_time_dimension"
"""The attribute of `valid_time` that keeps the user's name for time."""


def single_start(ds: xr.Dataset) -> xr.Dataset:
    """The first start of a many-start Dataset as the user's data continued, over valid time."""
    time = ds[VALID].attrs.get(TIME_NAME, "time")
    result = ds.isel({START: 0}).swap_dims({LEAD: VALID})
    result = result.rename({VALID: time}) if time != VALID else result
    labels = result.variables[time].copy()
    labels.attrs.pop(TIME_NAME, None)
    if "standard_name" in labels.attrs:
        labels.attrs["axis"] = "T"
    return result.assign_coords({time: labels})


def many_starts(ds: xr.Dataset) -> xr.Dataset:
    """Any forecast, or any selection from one, in the many-start layout. Nothing is computed."""
    if absent := [name for name in (START, LEAD) if name not in ds.variables]:
        raise InputError(
            f"This Dataset has no {absent[0]!r}, so it is no forecast. Pass the result of "
            "ds.dyad.forecast(), ds.dyad.hindcast() or xdyad.open_archive()."
        )
    if START in ds.dims and LEAD in ds.dims:
        return ds
    ds = ds.set_coords([START, LEAD])
    if LEAD not in ds.dims:
        ds = _over_leads(ds)
    if START in ds.dims:
        return ds
    own = [name for name, item in ds.coords.items() if name == VALID or PROVENANCE in item.attrs]
    return _expanded(ds, START, [*ds.data_vars, *own])


def _over_leads(ds: xr.Dataset) -> xr.Dataset:
    """Index by lead a forecast that lies over valid time, or was cut to one step."""
    dated = [name for name in ds.coords if ds[name].attrs.get("standard_name") == "time"]
    time = VALID if VALID in ds.coords else next(iter((*ds[LEAD].dims, *dated)), "time")
    if time not in ds.coords:
        raise InputError("This forecast has lost its valid time. Select from it without drop=True.")
    if ds[LEAD].ndim:
        ds = ds.swap_dims({ds[LEAD].dims[0]: LEAD})
    else:
        stepped = [name for name in ds.data_vars if not str(name).endswith(INITIAL)]
        ds = _expanded(ds, LEAD, [*stepped, time])
    labels = ds.variables[time].to_base_variable().copy()
    labels.attrs.pop("axis", None)
    labels.attrs.setdefault(TIME_NAME, time)
    return ds.drop_vars([time]).assign_coords({VALID: labels})


def _expanded(ds: xr.Dataset, dim: str, names: list[Any]) -> xr.Dataset:
    """Turn the scalar coordinate `dim` into a dimension of `names`, in its place in CF's order."""
    fields = [item.dims for item in ds.data_vars.values() if "wavenumber" not in item.dims]
    space = max(fields, key=len, default=())[-2:]
    last = [other for other in (LEAD, START, *space) if other in (dim, *ds.dims)]

    def expanded(name: Any) -> xr.Variable:
        item = ds.variables[name].to_base_variable()
        wider = xr.Variable((dim, *item.dims), item.data[None], item.attrs, item.encoding)
        return wider.transpose(..., *dict.fromkeys(last), missing_dims="ignore")

    changed = {name: expanded(name) for name in (dim, *names)}
    coords = {name: changed.pop(name, ds.variables[name]) for name in ds.coords}
    data = {name: changed.get(name, ds.variables[name]) for name in ds.data_vars}
    return xr.Dataset(data, coords, ds.attrs)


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
