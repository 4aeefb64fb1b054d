"""The way back: what the user's data looked like, and how to make a result look like it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdyad.ocean.units import Conversion

# Attributes that describe the input's storage, values or neighbours, and are false of any result.
_STALE = {
    *("scale_factor", "add_offset", "missing_value"),
    *("valid_min", "valid_max", "valid_range", "actual_range", "unit", "Unit", "Units"),
    *("bounds", "coordinates", "grid_mapping", "ancillary_variables", "cell_measures"),
    *("cell_methods", "formula_terms", "grid", "location", "axis"),
}


def lasting(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """The attributes that stay true of standardised data and of forecasts."""
    return {key: value for key, value in attrs.items() if key not in _STALE and str(key)[:1] != "_"}


@dataclass(frozen=True, eq=False)
class Origin:
    """Everything that standardising changed and a result gets back."""

    dims: dict[str, str]
    """The user's name for each standard dimension."""
    places: dict[str, slice | np.ndarray]
    """For each horizontal dimension, the standard index of each of the user's rows or columns."""
    coords: dict[str, xr.Variable]
    """The user's horizontal coordinates, and the level."""
    conversions: dict[str, Conversion]
    attrs: dict[str, dict[Hashable, Any]]

    def restore(self, result: xr.Dataset) -> xr.Dataset:
        places = {dim: index for dim, index in self.places.items() if dim in result.dims}
        result = result.drop_vars(list(places), errors="ignore").isel(places)
        renames = {old: new for old, new in self.dims.items() if old != new}
        result = result.rename(
            {old: new for old, new in renames.items() if old in (*result.dims, *result.coords)}
        )
        fields = {}
        for name in self.conversions.keys() & result.data_vars.keys():
            item = result.variables[name]
            kept = {key: value for key, value in item.attrs.items() if key != "units"}
            values = self.conversions[name].from_standard(item.data)
            fields[name] = xr.Variable(item.dims, values, kept | self.attrs[name])
        coords = {
            name: item for name, item in self.coords.items() if set(item.dims) <= set(result.dims)
        }
        return result.assign(fields).assign_coords(coords)
