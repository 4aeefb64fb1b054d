"""The six real series, with the dates that may be learned from and the scores to reach."""

import os
from pathlib import Path
from typing import NamedTuple

import xarray as xr


class Series(NamedTuple):
    """Dates after `first_start` are for testing only."""

    name: str
    learn_to: str | None
    """The last date that the bundled weights learn from."""
    first_start: str
    """The last date for validation and for `fit`, and the first start that is scored."""
    every: int
    """Days between scored starts."""
    bundled_target: float
    fitted_target: float | None = None

    def open(self) -> xr.Dataset:
        if "XDYAD_DATA" not in os.environ:
            raise SystemExit("Set XDYAD_DATA to the folder that holds series/.")
        return xr.load_dataset(Path(os.environ["XDYAD_DATA"], "series", f"{self.name}.nc"))


SERIES = {
    series.name: series
    for series in (
        Series("agulhas_currents", "2002-08-15", "2002-09-27", 1, 0.63, 0.60),
        Series("tasman_sst", "2008-12-31", "2012-12-31", 5, 0.86, 0.84),
        Series("azores_sst", "2013-12-31", "2017-12-31", 5, 0.76, 0.73),
        Series("med_ssh", "2005-05-15", "2005-05-30", 1, 0.76, 0.72),
        Series("celtic_sst", None, "2003-01-20", 1, 0.94),
        Series("west_med_sst", None, "2026-07-23", 1, 0.94),
    )
}
