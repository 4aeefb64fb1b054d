"""Weak labels that the user gives, as one number for each tile."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdyad.arguments import listed
from xdyad.errors import InputError
from xdyad.ocean.sea import Sea

OwnLabels = str | list[str] | tuple[str, ...] | Mapping[str, Any] | xr.Dataset | xr.DataArray


def own_labels(sea: Sea, corners: np.ndarray, given: OwnLabels) -> dict[str, np.ndarray]:
    """A user's labels as one float32 for each tile."""
    if isinstance(given, xr.DataArray):
        given = {str(given.name or "label"): given}
    elif isinstance(given, xr.Dataset):
        given = {str(name): given[name] for name in given.data_vars if name != "season"}
    elif not isinstance(given, Mapping):
        offered = [name for name, item in sea.data.variables.items() if item.dims == ("task",)]
        names = listed(given)
        if unknown := [name for name in names if not isinstance(name, str) or name not in offered]:
            raise InputError(
                f"labels= names {unknown[0]!r}, but the variables over task alone are {offered}. "
                f"Name one of them, or give values: labels={{'name': [one for each tile]}}."
            )
        given = {name: sea.data[name] for name in names}
    return {str(name): _per_tile(sea, corners, str(name), item) for name, item in given.items()}


def _per_tile(sea: Sea, corners: np.ndarray, name: str, given: Any) -> np.ndarray:
    dims: Any = getattr(given, "dims", ())
    over_tasks = "task" in sea.data.dims and dims in (("task",), (sea.origin.dims["task"],))
    if over_tasks and dims[0] in given.coords and "task" in sea.data.coords:
        given = given.reindex({dims[0]: sea.data["task"].values})
    values = np.asarray(given)
    if values.dtype.kind in "biuf":
        if values.shape == (len(corners),) and not over_tasks:
            return values.astype(np.float32)
        if values.shape == (sea.tasks,) and dims != ("tile",):
            return values.astype(np.float32)[corners[:, 0]]
    raise InputError(
        f"The label {name!r} has shape {values.shape} and type {values.dtype}. Give one number for "
        f"each of the {len(corners)} tiles of ds.dyad.tiles(), or each of the {sea.tasks} tasks."
    )
