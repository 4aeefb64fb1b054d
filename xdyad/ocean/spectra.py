"""Spectra as labelled variables, of a record or of a forecast."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, reduce
from itertools import groupby
from typing import Any

import numpy as np
import xarray as xr

from xdyad.ocean.sea import Field, Grid, Sea
from xdyad.ocean.spectrometer import NO_WINDOW, Spectrometer, wavenumbers
from xdyad.ocean.standard import as_sea
from xdyad.ocean.tiles import sea_corners, tile_coords
from xdyad.ocean.vocabulary import LEAD, RUN_DIMS

METHOD = (
    "Isotropic, from all-water windows with a plane removed and a Hann taper. "
    f"NaN where {NO_WINDOW}."
)


def spectra(ds: xr.Dataset, by_tile: bool = False, **reading: Any) -> xr.Dataset:
    """The wavenumber spectrum of every frame of a record or a forecast; lazy when `ds` is.

    Args:
        ds: A record, a forecast, or forecasts from many starts.
        by_tile: Keep the tiles of `tiles()` apart, instead of averaging over the region.
        **reading: `variables`, `names`, `units` and `depth`, as for `standardize`.

    Returns:
        `<name>_spectrum` for a scalar and `kinetic_energy_spectrum` for currents, over `wavenumber`
        in cycles per km and the dimensions of `ds` that are not space. Values are variance per
        unit of wavenumber, in standard units.
    """
    if not any(dim in ds.dims for dim in RUN_DIMS):
        return _record_spectra(as_sea(ds, **reading), by_tile)
    # Members, leads and starts are only more frames, so they pose as the days of one record.
    valid = ds[LEAD].dims if LEAD in ds.coords else ("time",)
    sizes = {dim: ds.sizes[dim] for dim in (*RUN_DIMS, *valid) if dim in ds.dims}
    labels = {name: coord for name, coord in ds.coords.items() if set(coord.dims) <= set(sizes)}
    frames = {
        name: item.variable.stack(day=list(sizes)).transpose("day", ...)
        for name, item in ds.data_vars.items()
        if set(sizes) < set(item.dims) and "wavenumber" not in item.dims
    }
    record = xr.Dataset(frames, ds.drop_vars(labels).drop_dims(sizes, errors="ignore").coords)
    record["day"] = np.arange(record.sizes["day"]).astype("M8[D]").astype("M8[s]")
    flat = _record_spectra(as_sea(record, **reading), by_tile)
    unstacked = {name: flat[name].variable.unstack(day=sizes) for name in flat.data_vars}
    return xr.Dataset(unstacked, flat.drop_dims("day").coords).assign_coords(labels)


def _record_spectra(sea: Sea, by_tile: bool) -> xr.Dataset:
    coords = {"wavenumber": wavenumber_coord(sea.grid), "time": sea.data["time"].variable}
    corners = sea_corners(sea) if by_tile else None
    if corners is not None:
        coords |= tile_coords(sea, corners)
    elif "task" in sea.data.coords:
        coords["task"] = sea.data["task"].variable
    found = {}
    for field in sea.fields:
        parts = [sea.data[name].variable for name in field.names]
        if corners is None or "task" not in sea.data.dims:
            measured = spectrum(sea, field, parts, corners)
        else:
            measured = xr.Variable.concat(
                [
                    spectrum(sea, field, [p[task] for p in parts], corners[corners[:, 0] == task])
                    for task in np.unique(corners[:, 0])
                ],
                "tile",
            )
        found[spectrum_name(field, sea.fields)] = measured
    result = xr.Dataset(found, coords)
    own = {dim: sea.origin.dims[dim] for dim in ("task", "time") if dim in result.dims}
    return result.rename({dim: name for dim, name in own.items() if name != dim})


def spectrum_name(field: Field, fields: tuple[Field, ...] | list[Field]) -> str:
    """What a field's spectrum is called; a second pair of currents gets a prefix."""
    if field.kind != "currents":
        return f"{field.names[0]}_spectrum"
    first = next(other for other in fields if other.kind == "currents")
    return ("" if field == first else f"{field.names[0]}_") + "kinetic_energy_spectrum"


def wavenumber_coord(grid: Grid) -> xr.Variable:
    """The axis that all spectra on a grid share."""
    per, units = ("km", "km-1") if grid.geographic else ("cell", "1")
    attrs = {"long_name": f"wavenumber in cycles per {per}", "units": units}
    return xr.Variable("wavenumber", wavenumbers(grid), attrs, {"_FillValue": None})


def spectrum(
    sea: Sea, field: Field, parts: list[xr.Variable], corners: np.ndarray | None = None
) -> xr.Variable:
    """From a field's components (..., y, x) to (wavenumber, [tile,] ...); lazy if they are."""
    core = {"wavenumber": len(wavenumbers(sea.grid))}
    if corners is not None:
        core = {"tile": len(corners), **core}
    result = xr.apply_ufunc(
        _measure,
        *(part.chunk(dict.fromkeys(sea.grid.dims, -1)) if part.chunks else part for part in parts),
        kwargs={"grid": sea.grid, "corners": corners},
        input_core_dims=[sea.grid.dims] * len(parts),
        output_core_dims=[list(core)],
        dask="parallelized",
        dask_gufunc_kwargs={"output_sizes": core, "meta": np.empty(0, np.float32)},
        keep_attrs=False,
    ).transpose(*reversed(core), ...)
    result.attrs = _attrs(sea, field)
    return result


def _attrs(sea: Sea, field: Field) -> dict[str, str]:
    of = "kinetic energy" if field.kind == "currents" else f"{field.names[0]} variance"
    attrs = {"long_name": f"spectral density of {of}", "comment": METHOD}
    units = sea.data[field.names[0]].attrs.get("units", "1")
    squared = "1" if units == "1" else field.traits.squared_units or f"({units})^2"
    attrs["units"] = f"{squared} km".removeprefix("1 ") if sea.grid.geographic else squared
    if squared == "K2":
        attrs["units_metadata"] = "temperature: difference"
    return attrs


def _measure(*parts: np.ndarray, grid: Grid, corners: np.ndarray | None) -> np.ndarray:
    """Each frame is measured where it has water, so clouds and ice move the windows."""
    leading = parts[0].shape[:-2]
    tiles = () if corners is None else (len(corners),)
    result = np.empty((*leading, *tiles, len(wavenumbers(grid))), np.float32)
    if not result.size:
        return result
    # Views along the longest axis: flattening the leading axes of a transposed array would copy it.
    along = int(np.argmax(leading))
    series = [np.moveaxis(array, along, len(leading) - 1) for array in (result, *parts)]

    @lru_cache(maxsize=1)
    def meter(water: bytes) -> Callable[[np.ndarray], np.ndarray]:
        made = Spectrometer(np.frombuffer(water, bool).reshape(grid.shape), grid, corners)
        return made if corners is None else made.by_tile

    for index in np.ndindex(series[0].shape[: len(leading) - 1]):
        out, *frames = (array[index] for array in series)
        first = 0
        for water, run in groupby(map(_water, *frames)):
            same = slice(first, first := first + sum(1 for _ in run))
            # The mean over components is (u^2 + v^2) / 2 for a current, and a scalar's variance.
            out[same] = np.mean([meter(water)(part[same]) for part in frames], 0)
    return result


def _water(*components: np.ndarray) -> bytes:
    return (~reduce(np.logical_or, map(np.isnan, components))).tobytes()
