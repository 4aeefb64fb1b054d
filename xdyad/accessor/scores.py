"""Judge a forecast."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import xarray as xr

from xdyad.accessor.base import Accessor, as_dataset

if TYPE_CHECKING:
    from collections.abc import Iterable

    from xdyad.cf.names import Names
    from xdyad.cf.units import Units


class ScoreMethods(Accessor):
    def verify(
        self,
        truth: xr.Dataset | xr.DataArray,
        *,
        variables: str | Iterable[str] | None = None,
        climatology: xr.Dataset | None = None,
        mask: xr.DataArray | Literal["forecast"] | None = None,
        spectra: bool = True,
        drift: bool = True,
        bootstrap: int = 1000,
        seed: int = 0,
        init: Any = None,
        names: Names | None = None,
        units: Units | None = None,
        depth: float | None = None,
    ) -> xr.Dataset:
        """Score a forecast beside persistence, climatology and damped anomaly persistence.

        All four are scored on the same starts and cells, weighted by area. The baselines are made
        from the truth up to each start. A sea cell without a forecast makes the errors infinite.

        Args:
            truth: The record, which must hold the starts too. Its names, units, stamps, axis order
                and region may differ; on another grid it is regridded to the forecast's.
            variables: The forecast's fields to score. By default, each that the truth also has.
            climatology: One from `climatology()`, fitted before the first start. By default it is
                fitted on the truth up to each start.
            mask: The cells to score, for every system: true values on the forecast's grid, or
                "forecast" for the sea of its first frame, where its coast is not the truth's.
            spectra: Whether to measure spectra and their error.
            drift: Whether to follow particles in the currents.
            bootstrap: Resamples behind the 95% intervals; 0 leaves the intervals out.
            seed: Of the resamples.
            init: The last day of data behind a forecast that has no reference time.
            names: Roles that recognition would miss, in either Dataset.
            units: The truth's real units, where its labels are wrong or absent.
            depth: Metres below the surface. By default the forecast's top level.

        Returns:
            Metrics over `field`, `system` and `forecast_period`, in the forecast's units, and their
            views `_overall`, `_interval`, `_by_season`, `_by_coast`, `_by_tile` and `_map`.
            `attrs["verdict"]` says it in words, and `trained_on` flags starts that are no fair
            test.
        """
        from xdyad.verify.scoring import verify

        return verify(
            self._ds,
            as_dataset(truth, "truth"),
            variables=variables,
            climatology=climatology,
            mask=mask,
            spectra=spectra,
            drift=drift,
            bootstrap=bootstrap,
            seed=seed,
            init=init,
            names=names,
            units=units,
            depth=depth,
        )
