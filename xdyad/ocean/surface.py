"""Take a field's variables out of a Dataset: one level, with time, and the place of each point."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xdyad.errors import InputError
from xdyad.ocean.cleaning import unpacked
from xdyad.ocean.depth import Level, choose_level
from xdyad.ocean.land import sea_cells
from xdyad.ocean.recognition import Axes, Names, find_axes, find_beside
from xdyad.ocean.timeline import no_time, time_labels


@dataclass(frozen=True, eq=False)
class Surface:
    """One variable at one level, its values untouched."""

    variable: xr.Variable
    """Over ([task,] time, y, x) in any order; y and x have the user's names."""
    axes: Axes
    time: str
    """The user's name for time."""
    labels: np.ndarray
    level: Level | None
    mask: xr.DataArray | None

    @property
    def dims(self) -> tuple[str, ...]:
        """The variable's dimensions in standard order."""
        return (*(["task"] if self.axes.task else []), "time", self.axes.y, self.axes.x)


def surface(ds: xr.Dataset, name: str, names: Names | None, depth: float | None) -> Surface:
    """Select a variable's level and name its time, or refuse what cannot be explained."""
    axes = find_axes(ds, name, names)
    variable = unpacked(ds.variables[name].to_base_variable())
    time = axes.time or find_beside(ds, name, "time", names)
    if time is None:
        raise no_time(name, variable.dims)
    for dim in axes.others:
        if ds.sizes[dim] != 1:
            raise InputError(
                f"{name!r} has a dimension {dim!r} of length {ds.sizes[dim]} that is not time, "
                f"depth or the grid. Choose one with ds.isel({dim}=0), or keep each as a separate "
                f"system with ds.rename({dim}='task')."
            )
    selection = dict.fromkeys(axes.others, 0)
    level = None
    if vertical := axes.depth or _scalar_depth(ds, name, names):
        level = choose_level(ds, vertical, depth)
        selection[vertical] = level.number
    variable = variable.isel(selection, missing_dims="ignore")
    variable = renamed(variable, {axes.time: "time", axes.task: "task"})
    if axes.time is None:
        variable = variable.set_dims(("time", *variable.dims))

    stamps = find_beside(ds, name, "time", names) if time not in ds.variables else time
    steps = ds.variables[stamps] if stamps else xr.Variable(time, np.arange(ds.sizes[time]))
    if steps.size != variable.sizes["time"]:
        steps = xr.Variable(time, np.arange(ds.sizes[time]))
    labels = time_labels(steps, time, geographic=axes.latitude is not None)

    mask = None
    if (found := find_beside(ds, name, "mask", names)) and {axes.y, axes.x} <= set(ds[found].dims):
        first = {axes.time: int(labels.argmin())} if axes.time else {}
        mask = ds[found].isel(selection | first, missing_dims="ignore")
    return Surface(variable, axes, time, labels, level, mask)


def masked_sea(source: Surface, variable: xr.Variable) -> np.ndarray | None:
    """(y, x) sea cells by the variable's mask, if it has one that hides any value."""
    plane = (source.axes.y, source.axes.x)
    if source.mask is None or source.mask.ndim != 2:
        return None
    frame = variable[{dim: 0 for dim in variable.dims if dim not in plane}]
    values = frame.compute().transpose(*plane).values
    flags = source.mask.variable.compute().transpose(*plane)
    return sea_cells(str(source.mask.name), flags, values)


def renamed(variable: xr.Variable, names: dict[str | None, str]) -> xr.Variable:
    """The same data, still lazy, over dimensions with other names."""
    result = variable.copy(deep=False)
    result.dims = tuple(names.get(str(dim), dim) for dim in variable.dims)
    return result


def _scalar_depth(ds: xr.Dataset, name: str, names: Names | None) -> str | None:
    found = find_beside(ds, name, "depth", names)
    return found if found in ds.coords and ds.variables[found].ndim == 0 else None
