"""The one door for input: any ordinary ocean Dataset in, the standard form out."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from xdyad.errors import InputError
from xdyad.ocean.axes import find_grid
from xdyad.ocean.intake.admission import Hints, admit
from xdyad.ocean.lazy import renamed
from xdyad.ocean.mesh import Mesh, find_mesh, regular_mesh
from xdyad.ocean.sea import Sea
from xdyad.ocean.units import Units
from xdyad.ocean.vocabulary import LEAD, PROVENANCE, START, Names


def standardize(
    ds: xr.Dataset,
    *,
    variables: str | Iterable[str] | None = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: float | None = None,
) -> xr.Dataset:
    """The fields of a Dataset in standard form, regridded if their grid is not regular.

    Args:
        ds: Gridded ocean data.
        variables: The variables to keep. By default, every temperature, salinity, sea level and
            current pair.
        names: Roles that recognition would miss, such as `{"temperature": "T", "time": "rec"}`.
        units: Real units where labels are wrong or absent, such as `{"sst": "degC"}`.
        depth: Metres below the surface; the nearest level is taken. By default, the shallowest.

    Returns:
        float32 variables over ([task,] time, latitude, longitude), or (y, x) on a plain grid, with
        ascending axes and land NaN, in degC, m s-1 and m. It is as lazy as `ds`, and needs no
        hints again.
    """
    return _handed_back(ds, admit(ds, Hints(variables, names, units, depth)))


def regrid(
    ds: xr.Dataset,
    resolution: float | None = None,
    *,
    like: xr.Dataset | xr.DataArray | None = None,
    variables: str | Iterable[str] | None = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: float | None = None,
) -> xr.Dataset:
    """The fields of a Dataset in standard form, on a regular grid of your choice.

    Values are interpolated linearly, or averaged where the new cells are larger. Land takes no
    part, and cells outside the data are NaN. Only curvilinear and projected grids need ESMF.

    Args:
        ds: Gridded ocean data.
        resolution: Degrees between the new points. By default, cells keep their size.
        like: Data whose latitudes and longitudes to take instead.
        variables: As in `standardize`.
        names: As in `standardize`.
        units: As in `standardize`.
        depth: As in `standardize`.
    """
    if like is not None and resolution is not None:
        raise InputError("regrid takes resolution= or like=, not both.")
    target = None if like is None else _mesh_of(like)
    sea = admit(ds, Hints(variables, names, units, depth), resolution=resolution, like=target)
    return _handed_back(ds, sea)


def as_sea(
    ds: xr.Dataset,
    *,
    variables: str | Iterable[str] | None = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: float | None = None,
    until: Any = None,
) -> Sea:
    """Like `standardize`, with the means to read windows and to restore results.

    `until` cuts the record after that date before any value is looked at. A whole globe always
    starts at 180 W here, so that its tiles do not depend on the longitude convention.
    """
    return admit(ds, Hints(variables, names, units, depth), until=until, centre_globe=True)


def _mesh_of(like: xr.Dataset | xr.DataArray) -> Mesh:
    ds = like if isinstance(like, xr.Dataset) else like.coords.to_dataset()
    axes = find_grid(ds)
    mesh = axes and find_mesh(ds, axes)
    if not mesh or mesh.curved:
        raise InputError(
            f"like= needs a latitude axis and a longitude axis, and has {list(ds.dims)}. If its "
            f"grid is curved, pass like=other.dyad.regrid()."
        )
    return regular_mesh(mesh.y, mesh.x)


def _handed_back(ds: xr.Dataset, sea: Sea) -> xr.Dataset:
    """The data as eager as it came and, if it is a forecast, still saying so."""
    time, result = sea.origin.dims["time"], sea.data
    same_times = time in ds.coords and np.array_equal(ds[time], result["time"])
    for name, item in ds.coords.variables.items():
        role = item.attrs.get("standard_name", name)
        of_run = name != time and (role in (START, LEAD) or PROVENANCE in item.attrs)
        if of_run and (not item.dims or (item.dims == (time,) and same_times)):
            result = result.assign_coords({name: renamed(item, {time: "time"})})
    held = all(ds.variables[name]._in_memory for name in result.data_vars)
    return result.load() if held else result
