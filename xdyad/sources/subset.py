"""Cut a lazy Dataset to a box, a period and some variables, without reading its fields."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xdyad.cf.grid import SAME_PLACE, as_slice
from xdyad.errors import InputError, LateDataError
from xdyad.sources.axes import position_kind, time_name


class Box(NamedTuple):
    """Degrees. It runs eastward from `west` to `east`, so (170, -170, ...) crosses 180."""

    west: float
    east: float
    south: float
    north: float

    @classmethod
    def of(cls, edges: Sequence[Any]) -> "Box":
        """Check four edges, and move `east` to lie within one turn east of `west`."""
        try:
            west, east, south, north = (float(edge) for edge in edges)
        except (TypeError, ValueError):
            raise InputError(
                f"A region is a name or four numbers (west, east, south, north), not {edges!r}."
            ) from None
        if not (-90 <= south < north <= 90 and max(abs(west), abs(east)) <= 360 and west != east):
            raise InputError(
                f"The region {west:g}, {east:g}, {south:g}, {north:g} is no box. Give west, east, "
                "south, north in degrees, such as -150, -120, -50, -20."
            )
        return cls(west, west + ((east - west) % 360 or 360), south, north)

    def __str__(self) -> str:
        return f"{self.west:g} to {self.east:g} east, {self.south:g} to {self.north:g} north"


def cut_region(ds: xr.Dataset, box: Box) -> xr.Dataset:
    """The cells inside `box`; on a curvilinear grid, the rows and columns that reach into it."""
    grids = _grids(ds)
    if not grids:
        raise InputError("region= needs latitude and longitude, and this data has neither.")
    cuts: dict[Hashable, Any] = {}
    curved = [(lat, lon) for lat, lon in grids if lat.ndim == 2]
    if curved:
        cuts |= _curvilinear_cuts(curved, box)
    relabelled = {}
    for lat, lon in grids:
        if lat.ndim == 1:
            rows = np.flatnonzero(_between(lat.values, box.south, box.north, _slack(lat)))
            cols, labels = _columns(lon, box)
            if not (rows.size and cols.size):
                raise _outside(lat, lon, box)
            cuts |= {lat.dims[0]: as_slice(rows), lon.dims[0]: as_slice(cols)}
            if labels is not None:
                relabelled[lon.name] = (lon.dims, labels, lon.attrs)
    return ds.isel(cuts).assign_coords(relabelled)


def _grids(ds: xr.Dataset) -> list[tuple[xr.DataArray, xr.DataArray]]:
    found: dict[str | None, list[xr.DataArray]] = {"latitude": [], "longitude": [], None: []}
    for name, variable in ds.variables.items():
        if variable.ndim in (1, 2):
            found[position_kind(name, variable.attrs)].append(ds[name])
    return [
        (lat, lon)
        for lat in found["latitude"]
        for lon in found["longitude"]
        if lat.ndim == lon.ndim == 1 or lat.dims == lon.dims
    ]


def _slack(axis: xr.DataArray) -> float:
    return SAME_PLACE * float(np.median(np.abs(np.diff(axis.values)))) if axis.size > 1 else 0


def _between(values: np.ndarray, low: float, high: float, slack: float = 0) -> np.ndarray:
    return (values >= low - slack) & (values <= high + slack)


def _columns(lon: xr.DataArray, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
    """Columns in the box and, if they lie on both sides of the file's seam, continuous labels."""
    slack = _slack(lon)
    turned = lon.values - 360 * ((lon.values.astype(float) - box.west + slack) // 360)
    cols = np.flatnonzero(turned <= box.east + slack)
    if cols.size == lon.size or (np.diff(cols) == 1).all():
        return cols, None
    cols = cols[np.argsort(turned[cols], kind="stable")]
    cols = cols[np.diff(turned[cols], prepend=-np.inf) > slack]  # a repeated end column
    return cols, turned[cols]


def _curvilinear_cuts(
    grids: list[tuple[xr.DataArray, xr.DataArray]], box: Box
) -> dict[Hashable, slice]:
    """Trim as many cells from every grid, so that staggered ones stay in step."""
    lat, lon = max(grids, key=lambda grid: grid[0].size)
    inside = _between(lat.values, box.south, box.north)
    inside &= (lon.values - box.west) % 360 <= box.east - box.west
    if not inside.any():
        raise _outside(lat, lon, box)
    trims = [
        slice(int(used.min()), int(used.max()) + 1 - size or None)
        for used, size in zip(np.nonzero(inside), inside.shape, strict=True)
    ]
    return {dim: trim for grid in grids for dim, trim in zip(grid[0].dims, trims, strict=True)}


def _outside(lat: xr.DataArray, lon: xr.DataArray, box: Box) -> InputError:
    covered = Box(float(lon.min()), float(lon.max()), float(lat.min()), float(lat.max()))
    return InputError(
        f"No cell lies in the region {box}: the data covers {covered}. "
        "A region is given as west, east, south, north."
    )


def period(time: Any) -> slice:
    """A slice of two labels. A date stands for its whole day, whatever hour the data carries."""
    if isinstance(time, tuple | list) and len(time) == 2:
        time = slice(*time)
    if isinstance(time, tuple | list) or getattr(time, "step", None) is not None:
        raise InputError(f'time= takes a date or slice("2018", "2020-06"), not {time!r}.')
    ends = (time.start, time.stop) if isinstance(time, slice) else (time, time)
    return slice(*(_label(end) for end in ends))


def _label(end: Any) -> str | None:
    if end is None:
        return None
    text = str(pd.Timestamp(end) if isinstance(end, np.datetime64) else end).strip()
    if not (text[:4].isdigit() and (len(text) == 4 or text[4] in "-/" or text.isdigit())):
        raise InputError(f"Write the date {text!r} with its year first, such as 2020-06-30.")
    return text.removesuffix(" 00:00:00")


def cut_time(ds: xr.Dataset, span: slice) -> xr.Dataset:
    """The frames within `span`, a result of `period`, in date order."""
    name = time_name(ds.variables)
    if name is None or not isinstance(ds.indexes.get(name), pd.DatetimeIndex | xr.CFTimeIndex):
        raise InputError("time= needs a time axis of dates, and this data has none.")
    if not ds.indexes[name].is_monotonic_increasing:
        ds = ds.isel({name: np.argsort(ds[name].values, kind="stable")})
    dates = ds.indexes[name]
    try:
        chosen = dates.slice_indexer(span.start, span.stop)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"time= cannot read {span.start} to {span.stop} as dates such as 2020-06-30."
        ) from error
    if chosen.start >= chosen.stop:
        refusal = LateDataError if chosen.start >= dates.size else InputError
        raise refusal(
            f"No frame lies between {span.start or 'the start'} and {span.stop or 'the end'}: "
            f"the record runs from {dates[0]} to {dates[-1]}."
        )
    return ds.isel({name: chosen})


def cut_variables(ds: xr.Dataset, wanted: Sequence[str]) -> xr.Dataset:
    """Drop the other fields. Masks, angles and positions stay, since the fields need them."""
    absent = [name for name in wanted if name not in ds.variables]
    if absent:
        raise InputError(
            f"variables= names {', '.join(absent)}, but the data holds "
            f"{', '.join(map(str, ds.data_vars))}."
        )
    return ds.drop_vars(
        name
        for name, variable in ds.data_vars.items()
        if variable.ndim > 2 and name not in wanted and "mask" not in str(name).lower()
    )
