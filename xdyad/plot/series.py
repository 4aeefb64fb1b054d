"""Read what a fan chart shows: series at stations or over regions, with their ranges."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from xdyad.cf.leads import is_forecast, single_start
from xdyad.cf.names import MEMBER, START
from xdyad.cf.time import DAY, Calendar
from xdyad.cf.units import stated_units
from xdyad.diagnostics.fields import PRODUCT, SPREAD, Fields, names_within, read_fields
from xdyad.diagnostics.heatwaves import INTENSITY
from xdyad.diagnostics.stations import same_places
from xdyad.diagnostics.thresholds import NORMAL, THRESHOLD
from xdyad.errors import InputError
from xdyad.plot.scenes import Request, one_run, run_title
from xdyad.plot.style import caption, credit_line

QUANTILES = (0.05, 0.25, 0.75, 0.95)
_PAST_STEPS = 14


class Fan(NamedTuple):
    """One variable at one place. Times are days since 1970, or step numbers."""

    place: str
    name: str
    caption: str
    units: str | None
    times: np.ndarray
    middle: np.ndarray
    ranges: np.ndarray | None
    """(quantile, time) at `QUANTILES`."""
    others: dict[str, tuple[np.ndarray, np.ndarray]]
    """The times and values of "observed", "normal" and "threshold", where there are any."""


class Series(NamedTuple):
    fans: list[Fan]
    calendar: Calendar | None
    subject: str
    """What the middle line is: "forecast" or "record"."""
    title: str
    credit: str


def read_series(ds: xr.Dataset, request: Request, truth: xr.Dataset | None = None) -> Series:
    """A fan for each variable at each place and level, of one run or of a record."""
    ahead, record = is_forecast(ds), request.history if truth is None else truth
    run = one_run(ds, request.init) if ahead else ds
    data = single_start(run) if ahead else ds
    heat = THRESHOLD in ds and INTENSITY in ds and request.variables is None
    wanted = [NORMAL, THRESHOLD, INTENSITY] if heat else request.variables
    found = read_fields(data, wanted, names_within(data, request.names), None, request.depth)
    if found.axes is not None:
        raise InputError("A series needs places, as in ds.dyad.at(stations).dyad.plot().")
    found.data.load()
    (time,), labels = found.times.dims, found.times.values
    calendar = None if labels.dtype.kind in "fiu" else Calendar.of(labels)
    times, fans = _numbers(labels), []
    for field in found.fields[:1] if heat else found.fields:
        for name in field.names:
            values, others = found.data[name], {}
            if heat:
                attrs = values.attrs | {"long_name": values.attrs[PRODUCT]}
                values = (found.data[NORMAL] + found.data[INTENSITY]).assign_attrs(attrs)
                others = {
                    key: (times, found.data[f"heatwave_{key}"]) for key in ("normal", "threshold")
                }
            elif ahead and record is not None and PRODUCT not in values.attrs:
                last = times[-1] if truth is not None else _numbers(run[START].values)[0]
                others = _observed(found, name, record, request, times, last)
            fans += _fans(found, field, name, values.transpose(..., time), times, others)
    title = run_title(run, members=False) if ahead else ""
    return Series(
        fans, calendar, "forecast" if ahead else "record", title, credit_line(run, record)
    )


def _observed(
    found: Fields, name: str, record: xr.Dataset, request: Request, times: np.ndarray, last: float
) -> dict[str, Any]:
    """The record at the same places, from two weeks before the start."""
    past = same_places(found, name, record, request.names, request.units)
    own = _numbers(past.times.values)
    step = np.median(np.diff(own)) if len(own) > 1 else 1
    kept = (own >= times[0] - (_PAST_STEPS + 0.5) * step) & (np.floor(own) <= last)
    return (
        {"observed": (own[kept], past.data[name].isel(time=kept).compute())} if kept.any() else {}
    )


def _fans(
    found: Fields, field: Any, name: str, values: xr.DataArray, times: np.ndarray, others: Any
) -> list[Fan]:
    middle = values.mean(MEMBER, skipna=False) if MEMBER in values.dims else values
    ranges = None
    if name + SPREAD in found.data:
        ranges = middle + found.data[name + SPREAD] * xr.DataArray(
            special.ndtri(QUANTILES), dims="q"
        )
        if field.traits.bounds and field.traits.bounds[0] == 0:
            ranges = ranges.clip(min=0)
    elif values.sizes.get(MEMBER, 1) > 1:
        ranges = values.quantile(QUANTILES, MEMBER, method="weibull").rename(quantile="q")
    fans = []
    for index in np.ndindex(middle.shape[:-1]):
        at = dict(zip(middle.dims, index, strict=False))
        own = middle[at]
        places = [
            str(own[dim].values) for dim in ("station", "region", "task") if dim in own.coords
        ]
        level = Fields(own.to_dataset(name=name), (field,), None, found.source).metres
        words = caption(field, values.attrs, level, name)
        fans.append(
            Fan(
                ", ".join(places),
                name,
                words,
                stated_units(values.attrs),
                times,
                own.values,
                None if ranges is None else ranges[at].transpose("q", ...).values,
                {
                    key: (when, item.isel(at, missing_dims="ignore").values)
                    for key, (when, item) in others.items()
                },
            )
        )
    return fans


def _numbers(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind in "fiu":
        return labels.astype(float)
    return Calendar.of(labels).seconds(labels) / DAY
