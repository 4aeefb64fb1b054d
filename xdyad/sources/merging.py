"""Put the variables of two Datasets together, whether or not they share a grid."""

import numpy as np
import xarray as xr

from xdyad.cf.grid import SAME_PLACE
from xdyad.sources.axes import position_kind


def same_coordinates(first: np.ndarray, other: np.ndarray) -> bool:
    """Whether coordinates agree within a hundredth of a cell, as float32 and float64 copies do."""
    if first.shape != other.shape:
        return False
    if first.tobytes() == other.tobytes():
        return True
    if first.dtype.kind not in "fiu" or other.dtype.kind not in "fiu":
        return np.array_equal(first, other)
    cell = np.nanmedian(np.abs(np.diff(first.ravel()))) if first.size > 1 else 0
    return np.allclose(first, other, rtol=2e-7, atol=SAME_PLACE * cell, equal_nan=True)


def merge(ds: xr.Dataset, other: xr.Dataset) -> xr.Dataset:
    """Add the variables of `other`. A grid that differs is kept apart, under suffixed names."""
    clashes = {dim for dim, size in other.sizes.items() if ds.sizes.get(dim, size) != size}
    for name, variable in other.variables.items():
        is_axis = name in other.dims or position_kind(name, variable.attrs)
        if (
            is_axis
            and name in ds.variables
            and not same_coordinates(ds[name].values, variable.values)
        ):
            clashes |= {name, *variable.dims}
    number = 2
    while any(f"{name}_{number}" in {*ds.variables, *ds.dims} for name in clashes):
        number += 1
    renamed = {name: f"{name}_{number}" for name in clashes}
    other = other.rename(renamed)
    for variable in other.variables.values():
        if listed := variable.encoding.get("coordinates"):
            variable.encoding["coordinates"] = " ".join(renamed.get(n, n) for n in listed.split())
    new = {name: v for name, v in other.variables.items() if name not in ds.variables}
    ds = ds.assign(new).set_coords([name for name in new if name in other.coords])
    return ds.assign_attrs(other.attrs | ds.attrs)
