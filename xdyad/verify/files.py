"""Open forecasts that were saved: an archive, one file or store, or a file for each run."""

import xarray as xr

from xdyad.cf.leads import many_starts
from xdyad.cf.names import LEAD, START
from xdyad.errors import InputError
from xdyad.sources import files, open_dataset
from xdyad.store.archive import open_archive
from xdyad.store.archive_format import VERSION_KEY


def open_forecast(source: str) -> xr.Dataset:
    """A path, folder or pattern as one lazy forecast."""
    paths = files.find([source])
    first = files.open_file(paths[0])
    if len(paths) == 1:
        return open_archive(paths[0]) if VERSION_KEY in first.attrs else first
    if not {START, LEAD} <= set(first.variables) or not first[LEAD].ndim:
        return open_dataset(paths)  # one run, in a file for each day
    runs = [many_starts(files.open_file(path).chunk()) for path in paths]
    try:
        return xr.concat(
            runs, START, data_vars="minimal", coords="minimal", compat="override", join="exact"
        )
    except ValueError as error:
        raise InputError(
            f"The {len(paths)} forecasts in {source} differ in grid, leads or variables: {error}"
        ) from error
