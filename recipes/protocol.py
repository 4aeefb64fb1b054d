"""The real series: which of their dates are for learning, for choosing and for testing."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

PACIFIC_HELD_OUT = (174, 222)
"""Longitudes of `pacific_sst` that the weights do not learn from, and that choose settings."""


def data_path(*parts: str) -> Path:
    if "XDYAD_DATA" not in os.environ:
        raise SystemExit("Set XDYAD_DATA to the folder that holds series/.")
    return Path(os.environ["XDYAD_DATA"], *parts)


class Series(NamedTuple):
    """Dates after `first_start` are for testing only."""

    name: str
    learn_to: str | None
    """The last date that the bundled weights learn from."""
    first_start: str
    """The last date for validation and for `fit`, and the first start that is scored."""
    every: int = 1
    """Days between scored starts."""
    last_start: str | None = None
    validates: bool = True
    """Whether its dates before `first_start` may choose settings."""

    def open(self) -> xr.Dataset:
        return xr.load_dataset(data_path("series", f"{self.name}.nc"))

    def scored(self, steps: int, validation: bool = False) -> tuple[xr.Dataset, np.ndarray]:
        """The record, and those starts of the period whose `steps` all lie within it."""
        ds, first, last = self.open(), self.first_start, self.last_start
        if validation:
            ds, first, last = ds.sel(time=slice(first)), self.learn_to or ds.time.values[19], None
        days = ds.time.sel(time=slice(first, last)).values
        days = days[days <= ds.time.values[-1] - np.timedelta64(steps, "D")]
        return ds, days[(days - days[:1]) // np.timedelta64(1, "D") % self.every == 0]


SERIES = {
    series.name: series
    for series in (
        Series("agulhas_currents", "2002-08-15", "2002-09-27"),
        Series("med_ssh", "2005-05-15", "2005-05-30"),
        Series("tasman_sst", "2008-12-31", "2012-12-31", 5),
        Series("azores_sst", "2013-12-31", "2017-12-31", 5),
        Series("neus_sst", "2010-12-31", "2014-12-31", 15, "2018-12-01"),
        Series("west_med_sst", None, "2026-07-23"),
        Series("celtic_sst", None, "2003-01-20", validates=False),
        Series("atlantic_sst", None, "2018-04-29", 7, validates=False),
        Series("kuroshio_model", None, "2023-01-01", 10, validates=False),
        Series("florida_thetao", None, "2026-07-03", validates=False),
        Series("florida_chl", None, "2026-07-07", 2, validates=False),
    )
}
