"""One map panel: a field in colour, currents as arrows, and land."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from scipy import ndimage

from xdyad.cf.grid import spacing
from xdyad.cf.kinds import KINDS
from xdyad.plot.style import COAST, INK, LAND, OCEAN_COLOURS

_ARROWS_ACROSS = 26
_MOST_PIXELS = 1200


@dataclass(frozen=True)
class Shading:
    """How values become colours; panels that share one can be compared."""

    colours: Any
    low: float
    high: float

    @classmethod
    def of(cls, kind: str, frames: list[np.ndarray]) -> "Shading":
        """For frames (component, y, x) of a kind of field."""
        low, high = _limits([shown(frame) for frame in frames])
        return cls(
            getattr(OCEAN_COLOURS, KINDS[kind].colours), 0 if len(frames[0]) == 2 else low, high
        )

    @classmethod
    def of_error(cls, error: np.ndarray, least: float) -> "Shading":
        """For an error (component, y, x); the scale reaches at least `least`."""
        size = max(_limits([np.abs(shown(error))])[1], least)
        if len(error) == 2:
            return cls(OCEAN_COLOURS.amp, 0, size)
        return cls(OCEAN_COLOURS.balance, -size, size)


def shown(frame: np.ndarray) -> np.ndarray:
    """What is coloured of (component, y, x): a scalar's value, or a current's speed."""
    return np.hypot(*frame) if len(frame) == 2 else frame[0]


def _limits(frames: list[np.ndarray]) -> tuple[float, float]:
    values = np.concatenate([frame[np.isfinite(frame)] for frame in frames])
    low, high = np.quantile(values, [0.003, 0.997]).tolist() if values.size else (0, 0)
    return (
        (low, high) if low < high else (low - 1e-3 * abs(low), high + max(1e-3 * abs(high), 1e-6))
    )


@dataclass(frozen=True, eq=False)
class Chart:
    """The place that panels show. `y` and `x` ascend evenly."""

    y: np.ndarray
    x: np.ndarray
    geographic: bool

    @property
    def stretch(self) -> float:
        """How much longer a unit of y is drawn than a unit of x."""
        return 1 / np.cos(np.radians(np.mean(self.y))) if self.geographic else 1.0

    @property
    def shape(self) -> float:
        """A panel's height over its width."""
        return float(np.ptp(self.y) / np.ptp(self.x) * self.stretch)

    def draw(
        self,
        axes: Axes,
        frame: np.ndarray,
        shading: Shading,
        land: np.ndarray | None = None,
        arrows: bool = True,
    ) -> AxesImage:
        """Draw (component, y, x). A cell without a value is land, unless `land` says otherwise."""
        step = -(-max(frame.shape) // _MOST_PIXELS)
        values = shown(frame[:, ::step, ::step])
        land = np.isnan(values) if land is None else land[::step, ::step]
        if land.any() and not land.all():
            # Colour runs on under the land, so that the smooth coast leaves no white fringe.
            nearest = ndimage.distance_transform_edt(
                land, return_distances=False, return_indices=True
            )
            values = values[tuple(nearest)]
        y, x = _with_edges(self.y[::step]), _with_edges(self.x[::step])
        image = axes.imshow(
            values,
            shading.colours,
            Normalize(shading.low, shading.high),
            aspect=self.stretch,
            interpolation="bilinear" if np.isfinite(values).all() else "nearest",
            interpolation_stage="data",
            origin="lower",
            extent=(x[0], x[-1], y[0], y[-1]),
        )
        if arrows and len(frame) == 2:
            self._arrows(axes, frame, shading.high)
        if land.any():
            height = np.pad(land, 1, "edge").astype(float)
            # Rounded corners, too slight to move any cell across the coast.
            height = 0.55 * height + 0.45 * ndimage.uniform_filter(height, 3, mode="nearest")
            axes.contourf(x, y, height, [0.5, 2], colors=[LAND], zorder=3)
            if not land.all():
                axes.contour(x, y, height, [0.5], colors=[COAST], linewidths=0.6, zorder=3)
        self._ticks(axes)
        return image

    def _arrows(self, axes: Axes, frame: np.ndarray, fastest: float) -> None:
        across = max(round(_ARROWS_ACROSS / max(self.shape, 1)), 2)
        apart = np.ptp(self.x) / across
        cols = max(round(apart / spacing(self.x)), 1)
        rows = max(round(apart / self.stretch / spacing(self.y)), 1)
        rows, cols = slice(rows // 2, None, rows), slice(cols // 2, None, cols)
        u, v = frame[:, rows, cols]
        speed = np.hypot(u, v)
        with np.errstate(invalid="ignore", divide="ignore"):
            # Lengths go as the root of speed, so that slow water still shows its direction.
            length = np.sqrt(np.minimum(speed / fastest, 1)) / speed
            u, v = np.ma.masked_invalid(u * length), np.ma.masked_invalid(v * length)
        shade = np.where((speed > 0.62 * fastest).ravel(), INK, "white")
        style: dict[str, Any] = {
            "width": 0.0028,
            "headwidth": 4,
            "headlength": 4.5,
            "headaxislength": 4,
        }
        place = self.x[cols], self.y[rows]
        axes.quiver(
            *place, u, v, color=shade, alpha=0.85, pivot="mid", scale=across * 0.85, **style
        )

    def _ticks(self, axes: Axes) -> None:
        for axis, sides in ((axes.xaxis, "EW"), (axes.yaxis, "NS")):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 3, 5, 10]))
            if self.geographic:
                axis.set_major_formatter(partial(_degrees, sides))


def _with_edges(centres: np.ndarray) -> np.ndarray:
    half = spacing(centres) / 2
    return np.concatenate([[centres[0] - half], centres, [centres[-1] + half]])


def _degrees(sides: str, value: float, _: int) -> str:
    value = round((value + 180) % 360 - 180, 6)
    return f"{abs(value):g}°{'' if value in (0, -180) else sides[int(value < 0)]}"
