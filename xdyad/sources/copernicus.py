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

from xdyad.errors import InputError, LateDataError, SourceError
from xdyad.sources.chunks import in_frames
from xdyad.sources.merging import merge
from xdyad.sources.subset import Box, cut_region
from xdyad.sources.watch import COLUMN, ROW, watched

MAPS, SERIES = "arco-geo-series", "arco-time-series"
# Frames in one Dask chunk from each service. The first keeps a day to a stored chunk.
_FRAMES = {MAPS: 8, SERIES: 1024}
_LOG_IN = (
    "Run `copernicusmarine login` once, or set COPERNICUSMARINE_SERVICE_USERNAME and "
    "COPERNICUSMARINE_SERVICE_PASSWORD."
)


def open_copernicus(
    datasets: Mapping[str, Sequence[str]], box: Box | None, span: slice, ice_gaps: bool
) -> xr.Dataset:
    """The variables of each dataset id, merged over the days that all of them hold."""
    start, end = _instants(span)
    with _client_errors("the login"):
        login = _login()
    parts = []
    for name, variables in datasets.items():
        request: dict[str, Any] = {"dataset_id": name, "variables": list(variables), **login}
        with _client_errors(name):
            try:
                maps = _open(request, MAPS, box)  # all dates, for the coverage and the sea mask
            except copernicusmarine.DatasetUpdating:
                request["end_datetime"] = end
                maps = _open(request, MAPS, box)
            _check_period(name, maps.indexes["time"], start, end if span.stop else None)
            service, ds = _cheaper(request, maps, box, slice(start, end))
        parts.append(in_frames(watched(ds, maps, name, ice_gaps), _FRAMES[service]))
    days = [part.indexes["time"] for part in parts]
    shared = reduce(pd.Index.intersection, days)
    if shared.empty:
        raise SourceError(f"{', '.join(datasets)} have no time in common. Open them apart.")
    return reduce(merge, (part.sel(time=shared) for part in parts))


def _instants(span: slice) -> tuple[pd.Timestamp | None, pd.Timestamp | None]:
    """First and last instant. An open end stops before today: the rest is their own forecast."""
    try:
        start = pd.Period(span.start).start_time if span.start else None
        end = pd.Period(span.stop).end_time.floor("s") if span.stop else None
    except ValueError as error:
        raise InputError(f"time= takes dates such as 2020-06-30: {error}") from error
    today = pd.Timestamp.now("UTC").tz_localize(None).normalize()
    if end is None and (start is None or start < today):
        end = today - pd.Timedelta(seconds=1)
    if start and end and start > end:
        raise InputError(f"time= starts on {span.start}, after it ends on {span.stop}.")
    return start, end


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
