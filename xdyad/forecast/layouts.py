"""Between the two layouts of a forecast: one start over valid time, and many starts."""

from __future__ import annotations

from typing import Any

import xarray as xr

from xdyad.errors import InputError
from xdyad.ocean.vocabulary import INITIAL, LEAD, PROVENANCE, START, VALID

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
