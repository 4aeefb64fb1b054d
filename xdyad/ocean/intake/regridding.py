"""Choose a regular grid, and move variables onto it lazily."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from xdyad.errors import InputError
from xdyad.indexing import SAME_PLACE
from xdyad.ocean.grid import spacing, wraps
from xdyad.ocean.intake.esmf import scatter_weights
from xdyad.ocean.intake.weights import Weights, along_axis
from xdyad.ocean.lazy import per_frame
from xdyad.ocean.mesh import Mesh, regular_mesh

MOST_CELLS = 200_000_000
"""In a grid made here. The whole globe at 1/48 degree has 149 million."""


def covering_mesh(source: Mesh, resolution: float | None = None) -> Mesh:
    """A regular grid over the source, `resolution` degrees apart or with cells of its own size.

    Points lie on whole multiples of the step, so that neighbouring regions line up.
    """
    if resolution is not None and not 0 < resolution <= 90:
        raise InputError(f"resolution={resolution} is not a step in degrees, such as 1 / 12.")
    dy, dx = (resolution, resolution) if resolution else _cell_degrees(source)
    west, east = _longitude_span(source)
    if east - west >= 360:
        dx = 360 / round(360 / dx)
    spans = ((np.nanmin(source.y), np.nanmax(source.y), dy), (west, east, dx))
    rows, cols = (
        range(int(np.ceil(low / step - SAME_PLACE)), int(np.floor(high / step + SAME_PLACE)) + 1)
        for low, high, step in spans
    )
    if east - west >= 360:
        cols = range(cols.start, cols.start + round(360 / dx))
    if min(len(rows), len(cols)) < 2 or len(rows) * len(cols) > MOST_CELLS:
        raise InputError(
            f"A step of {dy:.3g} degrees gives this region {len(rows)} x {len(cols)} cells; it "
            f"needs from 2 x 2 to {MOST_CELLS:,}. Choose another in regrid(resolution=...)."
        )
    return regular_mesh(np.array(rows) * dy, np.array(cols) * dx)


def mover(source: Mesh, target: Mesh) -> Callable[[xr.Variable], xr.Variable]:
    """What takes a variable, in the source's order, to the target's points and dimensions."""
    if source.curved:
        dy, dx = _cell_degrees(source)
        # Sample at the source's own size and then average, where bilinear alone would alias.
        y, x = _refined(target.y, dy), _refined(target.x, dx)
        y = y[np.abs(y) <= 90]
        scatter = scatter_weights(source, y, x)
        weights = Weights(along_axis(y, target.y), along_axis(x, target.x), scatter)
    else:
        middle = (source.x[0] + source.x[-1]) / 2
        x = (target.x - middle + 180) % 360 + middle - 180
        period = 360 if wraps(source.x) else 0
        weights = Weights(along_axis(source.y, target.y), along_axis(source.x, x, period))
    reached = weights.scatter.nnz if weights.scatter is not None else weights.cols.sum()
    if not (reached and weights.rows.sum()):
        raise InputError(
            f"The new grid, {target.extent}, does not overlap the data, {source.extent}. "
            f"Choose another like=."
        )
    plane = dict(zip(target.standard_dims, weights.shape, strict=True))
    return lambda variable: per_frame(weights, variable, plane=plane)


def _refined(axis: np.ndarray, step: float) -> np.ndarray:
    parts = max(round(spacing(axis) / step), 1)
    return (axis[:, None] + ((np.arange(parts) + 0.5) / parts - 0.5) * spacing(axis)).ravel()


def _cell_degrees(mesh: Mesh) -> tuple[float, float]:
    """The usual height and width of a cell, to three digits."""
    if mesh.curved:
        points = mesh.points
        down, across = (np.linalg.norm(np.diff(points, axis=axis), axis=-1) for axis in (0, 1))
        side = np.degrees(np.sqrt(down[:, 1:] * across[1:]))
        steps = np.nanmedian(side), np.nanmedian(side / np.cos(np.radians(mesh.y[1:, 1:])))
    else:
        steps = np.median(np.diff(mesh.y)), np.median(np.diff(mesh.x))
    dy, dx = (float(f"{step:.3g}") for step in steps)
    return dy, dx


def _longitude_span(mesh: Mesh) -> tuple[float, float]:
    """West and east; 360 apart for a whole globe."""
    values = np.unique(mesh.x[np.isfinite(mesh.x)])
    west = -180.0 if values[0] < 0 else 0.0
    if not mesh.curved:
        return (west, west + 360) if wraps(values) else (values[0], values[-1])
    values = np.sort((values - west) % 360 + west)
    gaps = np.diff(values, append=values[0] + 360)
    if mesh.closes or gaps.max() < 2 * _cell_degrees(mesh)[1]:
        return west, west + 360
    west = np.roll(values, -1)[gaps.argmax()]
    west -= 360 * (west + 360 - gaps.max() > 360)
    return west, west + 360 - gaps.max()
