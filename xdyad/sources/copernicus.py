"""Copernicus Marine through its own client, which by itself prompts, clips and hides failures."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

import copernicusmarine
import numpy as np
import pandas as pd
import xarray as xr
from copernicusmarine.catalogue_parser.catalogue_parser import get_dataset_metadata
from copernicusmarine.core_functions.marine_datastore_config import (
    get_config_and_check_version_subset,
)

from xdyad.errors import InputError, LateDataError, SourceError
from xdyad.sources.chunks import in_frames
from xdyad.sources.merging import merge
from xdyad.sources.subset import Box, cut_region
from xdyad.sources.watch import COLUMN, ROW, watched

MAPS, SERIES = "arco-geo-series", "arco-time-series"
# Frames in one Dask chunk from each service. The first keeps a day to a stored chunk.
_FRAMES = {MAPS: 8, SERIES: 1024}
_DAY, _SECOND = pd.Timedelta(days=1), pd.Timedelta(seconds=1)
# A product that ended this long ago is closed, not late.
_DISCONTINUED = 90 * _DAY
_LOG_IN = (
    "Run `copernicusmarine login` once, or set COPERNICUSMARINE_SERVICE_USERNAME and "
    "COPERNICUSMARINE_SERVICE_PASSWORD."
)


def open_copernicus(
    datasets: Mapping[str, Sequence[str]],
    box: Box | None,
    span: slice,
    *,
    ice_gaps: bool,
    forecast_days: int,
) -> xr.Dataset:
    """The variables of each dataset id, merged over the days that all of them hold."""
    start, end = _instants(span)
    today = pd.Timestamp.now("UTC").tz_localize(None).normalize()
    # Only those who name today or a later day want the provider's own forecast.
    ahead = (end or start or pd.Timestamp.min) >= today
    with _client_errors("the login"):
        login = _login()
    parts, analysed = [], []
    for name, variables in datasets.items():
        request: dict[str, Any] = {"dataset_id": name, "variables": list(variables), **login}
        with _client_errors(name):
            try:
                maps = _open(request, MAPS, box)  # all dates, for the coverage and the sea mask
            except copernicusmarine.DatasetUpdating:
                request["end_datetime"] = end if end or ahead else today - _SECOND
                maps = _open(request, MAPS, box)
            times = maps.indexes["time"]
            _check_period(name, times, start, end)
            # A record that was cut short for an update no longer ends with the forecast.
            beyond = 0 if "end_datetime" in request else forecast_days
            analysed.append(_last_analysed(times[-1], _updated(name), beyond, today))
            last = analysed[-1] + _DAY - _SECOND
            if not ahead and (wanted := end or start or times[0]) > last:
                raise LateDataError(
                    f"The analysis of {name} ends on {last:%Y-%m-%d}, before the requested "
                    f"{wanted:%Y-%m-%d}; later days are the provider's forecast. Try again after "
                    "its next bulletin, or leave the end of time= open."
                )
            service, ds = _cheaper(request, maps, box, slice(start, end if end or ahead else last))
        parts.append(in_frames(watched(ds, maps, name, ice_gaps), _FRAMES[service]))
    days = [part.indexes["time"] for part in parts]
    shared = reduce(pd.Index.intersection, days)
    if shared.empty:
        raise SourceError(f"{', '.join(datasets)} have no time in common. Open them apart.")
    ds = reduce(merge, (part.sel(time=shared) for part in parts))
    if shared[-1].normalize() > min(analysed):
        ds["time"].attrs["xdyad_last_analysis"] = f"{min(analysed):%Y-%m-%d}"
    return ds


def _instants(span: slice) -> tuple[pd.Timestamp | None, pd.Timestamp | None]:
    try:
        start = pd.Period(span.start).start_time if span.start else None
        end = pd.Period(span.stop).end_time.floor("s") if span.stop else None
    except ValueError as error:
        raise InputError(f"time= takes dates such as 2020-06-30: {error}") from error
    if start and end and start > end:
        raise InputError(f"time= starts on {span.start}, after it ends on {span.stop}.")
    return start, end


def _updated(name: str) -> pd.Timestamp | None:
    """The day on which the service last wrote to a dataset, if it says."""
    # `describe` gives the same, but walks the whole catalogue's root for it.
    config = get_config_and_check_version_subset(staging=False)
    dataset = get_dataset_metadata(name, config, raise_on_error=False)
    date = dataset and dataset.get_version(None).get_part(None).arco_updated_date
    return pd.to_datetime(date, utc=True).tz_localize(None).normalize() if date else None


def _last_analysed(
    end: pd.Timestamp, updated: pd.Timestamp | None, forecast_days: int, today: pd.Timestamp
) -> pd.Timestamp:
    """The day before the latest bulletin, which the update's date and the record's end both tell.

    A repair of old days is an update too, so the earlier of the two decides.
    """
    issued = min(updated or today, today)
    if not forecast_days or end < issued - _DISCONTINUED:
        return issued - _DAY
    by_length = end.normalize() - forecast_days * _DAY
    # Forecasts differ in length by a day.
    return (
        issued - _DAY
        if updated and by_length >= issued - 2 * _DAY
        else min(by_length, issued - _DAY)
    )


def _login() -> dict[str, str]:
    """Credentials for the client, settled here so that it never asks for them."""
    login = {
        key: os.environ.get(f"COPERNICUSMARINE_SERVICE_{key.upper()}", "")
        for key in ("username", "password")
    }
    if all(login.values()):
        return login
    if not copernicusmarine.login(check_credentials_valid=True):
        raise SourceError(f"No valid Copernicus Marine credentials were found. {_LOG_IN}")
    return {}


@contextmanager
def _client_errors(subject: str) -> Iterator[None]:
    """Silence the client's log, and turn its unrelated exceptions into ours."""
    log = logging.getLogger("copernicusmarine")
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    except (InputError, SourceError):
        raise
    except copernicusmarine.InvalidUsernameOrPassword:
        raise SourceError(
            f"Copernicus Marine refused the username or password. {_LOG_IN}"
        ) from None
    except copernicusmarine.DatasetUpdating as error:
        raise LateDataError(f"{error} Try again later, or end time= before that date.") from None
    except copernicusmarine.CoordinatesOutOfDatasetBounds as error:
        raise InputError(f"{subject} does not cover the request: {error}") from None
    except (
        copernicusmarine.DatasetNotFound,
        copernicusmarine.VariableDoesNotExistInTheDataset,
    ) as error:
        raise SourceError(f"Check the catalog's entry for {subject}: {error}") from None
    except Exception as error:
        # Only the kind is told: the text may quote a URL that carries the username.
        raise SourceError(
            f"Copernicus Marine did not answer for {subject} ({type(error).__name__}). "
            "Check the connection, and try again."
        ) from None
    finally:
        log.disabled = was_disabled


def _open(request: dict[str, Any], service: str, box: Box | None) -> xr.Dataset:
    """The box, cut here rather than by the client so that each cell knows its stored chunk."""
    ds = copernicusmarine.open_dataset(
        **request, service=service, raise_if_updating=True, chunk_size_limit=0
    )
    kept = _stored_chunks(ds)
    for name, dim in ((ROW, "latitude"), (COLUMN, "longitude")):
        ds.coords[name] = dim, np.arange(ds.sizes[dim]) // kept.get(dim, ds.sizes[dim])
    if box is None:
        return ds
    _check_box(request["dataset_id"], ds, box)
    return cut_region(ds, box)


def _stored_chunks(ds: xr.Dataset) -> dict[str, int]:
    return next(iter(ds.data_vars.values())).encoding.get("preferred_chunks", {})


def _cheaper(
    request: dict[str, Any], maps: xr.Dataset, box: Box | None, span: slice
) -> tuple[str, xr.Dataset]:
    """The service that takes fewer stored chunks: maps, or long series of a few cells each."""
    offers = {MAPS: maps.sel(time=span)}
    if box is not None and offers[MAPS].sizes["time"] > 128:
        with suppress(copernicusmarine.ServiceNotAvailable):
            offers[SERIES] = _open(request, SERIES, box).sel(time=span)

    def fetches(service: str) -> float:
        ds = offers[service]
        cells = ds.sizes["latitude"] * ds.sizes["longitude"]
        together = min(_stored_chunks(ds).get("time", 1), _FRAMES[service], max(2**22 // cells, 1))
        return len(np.unique(ds[ROW])) * len(np.unique(ds[COLUMN])) / together

    service = min(offers, key=fetches)
    return service, offers[service]


def _check_box(name: str, ds: xr.Dataset, box: Box) -> None:
    lat, lon = ds["latitude"].values, ds["longitude"].values
    covered = Box(float(lon.min()), float(lon.max()), float(lat.min()), float(lat.max()))
    height, width = (1.01 * float(np.abs(np.diff(axis)).max(initial=0)) for axis in (lat, lon))
    extent = covered.east - covered.west
    offset = (box.west - covered.west + width) % 360 - width
    across = extent + width >= 360 or offset + box.east - box.west <= extent + width
    if not (across and covered.south - height <= box.south and box.north <= covered.north + height):
        raise InputError(
            f"The region {box} reaches outside {name}, which covers {covered}. "
            "Give a region inside it, or none for the whole."
        )


def _check_period(
    name: str, times: pd.Index, start: pd.Timestamp | None, end: pd.Timestamp | None
) -> None:
    step = times.diff().median() if len(times) > 1 else pd.Timedelta(days=1)
    if start is not None and start <= times[0] - step:
        raise InputError(
            f"{name} begins on {times[0]:%Y-%m-%d}, after the requested {start:%Y-%m-%d}. "
            "Start time= on that day or later."
        )
    if (start is not None and start > times[-1]) or (end is not None and end >= times[-1] + step):
        raise LateDataError(
            f"{name} ends on {times[-1]:%Y-%m-%d}, before the requested {end or start:%Y-%m-%d}. "
            "Ask for earlier dates, or leave the end of time= open."
        )
