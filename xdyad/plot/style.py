"""The look that all pictures share."""

import io
import warnings
from typing import Any

from matplotlib import MatplotlibDeprecationWarning
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

with warnings.catch_warnings(action="ignore", category=MatplotlibDeprecationWarning):
    import cmocean  # it builds its maps with an argument that Matplotlib 3.11 deprecates

OCEAN_COLOURS = cmocean.cm
INK, MUTED, RULE = "#1d2733", "#5f6b78", "#dfe4e9"
LAND, COAST = "#e9e4d8", "#6f6a5e"
# Told apart by line as well as by hue, for readers who see few colours.
SYSTEM_LINES: dict[str, dict[str, Any]] = {
    "forecast": {"color": "#0b6fa4", "linewidth": 2.4, "zorder": 4},
    "persistence": {"color": "#7b8794", "linewidth": 1.4, "linestyle": (0, (4, 2))},
    "climatology": {"color": "#3d9970", "linewidth": 1.4, "linestyle": (0, (1, 1.5))},
    "damped-persistence": {"color": "#d9730d", "linewidth": 1.4},
}
_SPOKEN_UNITS = {"degC": "°C", "degrees_C": "°C", "degree_C": "°C", "kelvin": "K", "1": ""}
_SPOKEN_UNITS |= {"m s-1": "m/s", "cm s-1": "cm/s"}


class Picture(Figure):
    """A figure outside pyplot's registry, so that it needs no display and is freed when dropped."""

    def _repr_png_(self) -> bytes:
        return as_png(self)


def as_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def picture(width: float, height: float) -> Picture:
    """An empty picture, in inches."""
    layout = ConstrainedLayoutEngine(h_pad=0.07, w_pad=0.07, compress=True)
    return Picture((width, height), dpi=130, facecolor="white", layout=layout)


def finished(figure: Picture, title: str = "") -> Picture:
    """Style every axis, and keep all text literal: a user's `$` is no formula."""
    if title:
        figure.suptitle(title, color=INK, fontsize=13, fontweight="bold")
    for axes in figure.axes:
        axes.tick_params(which="both", color=RULE, labelcolor=MUTED, labelsize=8, length=2.5)
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set(color=MUTED, fontsize=9)
        for spine in axes.spines.values():
            spine.set(color=RULE, linewidth=0.8)
    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False)
    return figure


def heading(axes: Axes, title: str, aside: str = "") -> None:
    """A panel's title, and a quieter remark at its right."""
    axes.set_title(short(title), loc="left", color=INK, fontsize=10.5, fontweight="bold")
    axes.set_title(aside, loc="right", color=MUTED, fontsize=8.5)


def short(text: object, width: int = 44) -> str:
    """A user's text, on one line that fits a panel."""
    line = " ".join(str(text).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def spoken_units(units: object) -> str:
    """Units as a caption gives them; "" for none."""
    return short(_SPOKEN_UNITS.get(str(units), units or ""), 24)


def captioned(name: str, units: object, width: int = 30) -> str:
    """A name with its units in brackets."""
    spoken = spoken_units(units)
    return f"{short(name, width)} ({spoken})" if spoken else short(name, width)
