"""Latitudes and longitudes for a grid that states only its projection."""

import numpy as np
import xarray as xr

from xdyad.errors import InputError, MissingDependencyError
from xdyad.ocean.axes import Axes
from xdyad.ocean.units import conversion_to, stated_units


def unprojected(ds: xr.Dataset, axes: Axes, mapping: str) -> tuple[np.ndarray, np.ndarray]:
    """(y, x) latitudes and longitudes."""
    try:
        import pyproj
    except ImportError as error:
        raise MissingDependencyError(
            f"The projection {mapping!r} needs pyproj. Install it with `pip install pyproj`."
        ) from error
    try:
        crs = pyproj.CRS.from_cf(ds.variables[mapping].attrs)
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise InputError(
            f"The projection {mapping!r} cannot be read ({error}). Mend its attributes, or add "
            f"latitude and longitude coordinates."
        ) from error
    planes = []
    for dim in (axes.x, axes.y):
        units = stated_units(ds[dim].attrs) if crs.is_projected else None
        metres = conversion_to("m", units, dim).to_standard(ds[dim].values.astype(float))
        planes.append(metres / (crs.axis_info[0].unit_conversion_factor if units else 1))
    to_globe = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    longitude, latitude = to_globe.transform(*np.meshgrid(*planes))
    return latitude, longitude
