"""The cells and tasks that a forecast and its truth have in common."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xdyad.cf.grid import Grid, as_slice, spacing, wraps
from xdyad.errors import InputError
from xdyad.record.mesh import Mesh, regular_mesh
from xdyad.record.record import Record
from xdyad.record.standardize import Hints, admit
from xdyad.verify.runs import Runs

_SAME_CELL = 0.02


def on_common_cells(runs: Runs, truth: xr.Dataset, hints: Hints) -> tuple[Record, dict[str, Any]]:
    """The truth cut to the forecast's cells, or regridded to them if its own lie elsewhere.

    Returns:
        That sea, and where its rows ("y") and columns ("x") lie in the forecast's.
    """
    mesh, record = runs.mesh, admit(truth, hints, centre_globe=True)
    if not mesh.regular:
        raise InputError(
            "The forecast's grid is not regular. Put each run on the truth's first, as in "
            "run.dyad.regrid(like=truth), and give its start as init=."
        )
    if record.grid.geographic != mesh.geographic:
        raise InputError("Only one of the forecast and the truth has latitudes and longitudes.")
    axes = [record.data[dim].values for dim in record.grid.dims]
    rows, cols = _shared(mesh, record)
    if (rows is None or cols is None) and mesh.geographic and _overlap(mesh.y, mesh.x, *axes):
        record = admit(truth, hints, like=regular_mesh(mesh.y, mesh.x))
        rows, cols = _shared(mesh, record)
    if rows is None or cols is None:
        raise InputError(
            f"The forecast covers {_extent(mesh.y, mesh.x)} and the truth {_extent(*axes)}; they "
            "share no grid. Give the truth of the same region."
        )
    y_dim, x_dim = record.grid.dims
    chosen = {y_dim: as_slice(rows[1]), x_dim: as_slice(cols[1])}
    data = record.data.isel(chosen | _tasks(runs, record))
    x = np.unwrap(data[x_dim].values, period=360) if mesh.geographic else data[x_dim].values
    data = data.assign_coords({x_dim: (x_dim, x, data[x_dim].attrs)})
    record = replace(record, data=data, grid=Grid.of(data[y_dim].values, x, mesh.geographic))
    return record, {"y": as_slice(rows[0]), "x": as_slice(cols[0])}


def _shared(mesh: Mesh, record: Record) -> tuple[Any, Any]:
    y, x = (record.data[dim].values for dim in record.grid.dims)
    return _common(mesh.y, y, longitude=False), _common(mesh.x, x, longitude=mesh.geographic)


def _common(
    one: np.ndarray, other: np.ndarray, longitude: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """The indices on each ascending axis of the longest run of cells that both have."""
    if longitude and wraps(one) and not wraps(other):
        found = _common(other, one, longitude)
        return found and found[::-1]
    cell = spacing(other)
    if abs(spacing(one) / cell - 1) > _SAME_CELL:
        return None
    offset = one.astype(float) - other[0]
    offset = (offset + cell / 2) % 360 - cell / 2 if longitude else offset
    nearest = np.rint(offset / cell).astype(int)
    inside = np.flatnonzero((nearest >= 0) & (nearest < len(other)))
    inside = max(np.split(inside, np.flatnonzero(np.diff(inside) > 1) + 1), key=len)
    apart = offset[inside] - (other[nearest[inside]] - other[0])
    if len(inside) < 2 or np.abs(apart).max() > _SAME_CELL * cell:
        return None
    return inside, nearest[inside]


def _overlap(y: np.ndarray, x: np.ndarray, other_y: np.ndarray, other_x: np.ndarray) -> bool:
    along = ((x - other_x[0]) % 360 <= np.ptp(other_x)).any() or (
        (other_x[0] - x[0]) % 360 <= np.ptp(x)
    )
    return bool(along and y[0] < other_y[-1] and other_y[0] < y[-1])


def _extent(y: np.ndarray, x: np.ndarray) -> str:
    return " by ".join(f"{np.nanmin(axis):.6g} to {np.nanmax(axis):.6g}" for axis in (y, x))


def _tasks(runs: Runs, record: Record) -> dict[str, Any]:
    if runs.tasks is not None and "task" in record.data.indexes:
        index = record.data.indexes["task"].get_indexer_for(runs.tasks)
        if len(index) == runs.size("task") and (index >= 0).all():
            return {"task": as_slice(index)}
    elif runs.size("task") == record.tasks:
        return {}
    raise InputError(
        f"The forecast's {runs.size('task')} tasks are not among the truth's {record.tasks}. "
        "Select the same tasks from both."
    )
