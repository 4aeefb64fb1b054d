"""What is made of a record or a forecast for those who use it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import xarray as xr

from xdyad.accessor.base import Accessor, as_dataset

if TYPE_CHECKING:
    from collections.abc import Iterable

    from matplotlib.figure import Figure

    from xdyad.cf.names import Names
    from xdyad.cf.units import Units
    from xdyad.plot.choice import Kind


class ProductMethods(Accessor):
    def plot(
        self,
        kind: Kind | None = None,
        *,
        truth: xr.Dataset | xr.DataArray | None = None,
        variables: str | Iterable[str] | None = None,
        init: Any = None,
        lead: Any = None,
        metric: str = "rmse",
        names: Names | None = None,
        units: Units | None = None,
        depth: float | None = None,
    ) -> Figure:
        """Draw a forecast, a record, scores, spectra or tiles.

        Args:
            kind: "map", "scores" (a metric against lead), "spectra" or "tiles". By default, the one
                that suits `ds`. The map of scores shows each cell's skill.
            truth: The record to set beside a forecast, with the error.
            variables: The fields to show. By default, all.
            init: The start to map, or the day of a record. By default, the last.
            lead: The days or steps ahead to show, or a duration such as "2D". By default the last,
                or for maps without a truth the first, middle and last.
            metric: The score to draw against lead.
            names: Roles that recognition would miss, as for `standardize`.
            units: The real units of a record or the truth, as for `standardize`.
            depth: Metres below the surface.

        Returns:
            A Matplotlib figure that needs no display. It shows in a notebook; keep it with
            `savefig`.
        """
        from xdyad.plot.choice import plot

        return plot(
            self._ds,
            kind,
            truth=None if truth is None else as_dataset(truth, "truth"),
            variables=variables,
            init=init,
            lead=lead,
            metric=metric,
            names=names,
            units=units,
            depth=depth,
        )
