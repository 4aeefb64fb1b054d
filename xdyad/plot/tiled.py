"""Tiles side by side, each under its weak labels."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from xdyad.cf.detect import find_fields
from xdyad.diagnostics.labels import labels
from xdyad.errors import InputError
from xdyad.plot.chart import Chart, Shading
from xdyad.plot.style import (
    MUTED,
    OCEAN_COLOURS,
    Picture,
    captioned,
    finished,
    heading,
    picture,
    spoken_units,
)

MOST_TILES = 24
_COLUMNS = 6


def tiles(ds: xr.Dataset, variables: str | Iterable[str] | None) -> Picture:
    """The last frame of the first field in each tile, or in an even sample of very many."""
    if not {"y", "x"} <= set(ds.dims):
        return _label_maps(ds)
    total = ds.sizes["tile"]
    ds = ds.isel(tile=np.linspace(0, total - 1, min(total, MOST_TILES)).round().astype(int))
    ds = ds if "time" in ds.dims else ds.expand_dims("time")
    each = [_unpadded(ds.isel(tile=index)) for index in range(ds.sizes["tile"])]
    field = find_fields(each[0], variables)[0]
    frames = [tile[list(field.names)].isel(time=-1).to_dataarray().values for tile in each]
    shading = Shading.of(field.kind, frames)
    rows = -(-len(each) // _COLUMNS)
    columns = -(-len(each) // rows)
    figure = picture(max(2.5 * columns + 1.1, 5), 3.05 * rows + 0.5)
    for index, (tile, frame) in enumerate(zip(each, frames, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        geographic = "latitude" in tile.coords
        y, x = (tile[dim].values for dim in (("latitude", "longitude") if geographic else "yx"))
        chart = Chart(y, np.unwrap(x, period=360) if geographic else x, geographic)
        image = chart.draw(axes, frame, shading)
        axes.locator_params(nbins=3)
        heading(axes, f"Tile {tile.tile.item()}")
        axes.set_xlabel(_label_text(tile))
    units = ds[field.names[0]].attrs.get("units")
    figure.colorbar(image, ax=figure.axes, label=captioned(" and ".join(field.names), units))
    return finished(figure, f"{len(each)} of {total} tiles" * (len(each) < total))


def _unpadded(tile: xr.Dataset) -> xr.Dataset:
    tile = tile.assign_coords(tile=tile["tile"] if "tile" in tile.coords else 0)
    if "latitude" not in tile.coords:
        return tile
    return tile.isel(y=tile.latitude.notnull().values, x=tile.longitude.notnull().values)


def _label_text(tile: xr.Dataset) -> str:
    found = labels(tile, size=max(tile.sizes["y"], tile.sizes["x"])).isel(tile=0)
    return "\n".join(
        f"{str(name).replace('_', ' ')} {item.item():.3g} {spoken_units(item.attrs.get('units'))}"
        for name, item in found.data_vars.items()
        if not item.ndim
    )


def _label_maps(ds: xr.Dataset) -> Picture:
    """Each number that a tile has, at the tile's place."""
    names = [name for name, item in ds.data_vars.items() if item.dims == ("tile",)]
    if not names:
        raise InputError("There is no value over `tile` alone to draw. Plot ds.dyad.tiles().")
    across, up = ("longitude", "latitude") if "latitude" in ds.coords else ("column", "row")
    figure = picture(4.8 * len(names), 3.6)
    for index, name in enumerate(names):
        axes = figure.add_subplot(1, len(names), index + 1)
        size = float(np.clip(2e4 / ds.sizes["tile"], 4, 900))
        style = {"s": size, "marker": "s", "cmap": OCEAN_COLOURS.matter, "linewidths": 0.4}
        if "task" in ds.coords:
            axes.plot(ds[name].values, "o", color=MUTED)
            axes.set(xlabel="tile", ylabel=spoken_units(ds[name].attrs.get("units")))
        else:
            dots = axes.scatter(ds[across], ds[up], c=ds[name], edgecolors=MUTED, **style)
            figure.colorbar(dots, label=spoken_units(ds[name].attrs.get("units")))
            axes.set(xlabel=across, ylabel=up)
            axes.margins(0.2)
        heading(axes, str(name).replace("_", " "))
    return finished(figure)
