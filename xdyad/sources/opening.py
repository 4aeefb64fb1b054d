"""`open_dataset`: from a path, a pattern or a name to a lazy Dataset."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from xdyad._arguments import listed
from xdyad._files import PathLike, with_sources
from xdyad.errors import InputError
from xdyad.sources import chunks, files, subset
from xdyad.sources.join import join
from xdyad.sources.subset import Box

if TYPE_CHECKING:
    from xdyad.sources.catalog import Catalog, Entry

CATALOG_ATTRIBUTE = "xdyad_catalog_entry"
# The most frames in one Dask chunk, when they come from one file and when each costs a file.
_LONE_FRAMES, _JOINED_FRAMES = 1024, 32


def open_dataset(
    source: PathLike | Iterable[PathLike],
    *,
    region: str | Sequence[float] | None = None,
    time: Any = None,
    variables: str | Sequence[str] | None = None,
    date_format: str | None = None,
    catalog: PathLike | None = None,
) -> xr.Dataset:
    """Open ocean data lazily, with the names, units and grid that its producer gave it.

    Several files are put in date order and their variables merged. Coordinates that agree within
    1% of a cell count as equal.

    Args:
        source: A NetCDF file, a Zarr store, a folder, a glob, a list of these, or the name of a
            data set in a catalog, such as `"glorys12"`.
        region: `(west, east, south, north)` in degrees, or a catalog's named region. A box may
            cross 0 or 180 degrees.
        time: A date, or a slice of dates with both ends included, such as
            `slice("2018", "2020-06")`. Copernicus data stops before today unless an end is given.
        variables: The fields to keep. By default, all.
        date_format: For files that hold no time: how the date is written in their names, in
            strftime codes, such as `"%Y%m%d"`.
        catalog: A YAML catalog of your own, or a folder of them.

    Returns:
        A Dataset of Dask arrays. Only coordinates have been read.
    """
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not all(isinstance(each, str | os.PathLike) for each in sources) or hasattr(source, "dims"):
        raise InputError(f"open_dataset takes paths or a name, not {type(source).__name__}.")
    wanted = listed(variables or ())
    box, usual_time = _region(region, catalog)
    if len(sources) != 1 or not _is_name(sources[0]):
        span = None if time is None else subset.period(time)
        return _open_files(sources, box, span, wanted, date_format)

    name, known = str(sources[0]), _catalog(catalog)
    if name not in known.datasets:
        raise files.FileError(
            f"No file or folder is named {name}, and no data set: the catalogs hold "
            f"{', '.join(sorted(known.datasets))}."
        )
    entry, time = known.datasets[name], usual_time if time is None else time
    span = None if time is None else subset.period(time)
    if entry.files:
        ds = _open_files([entry.files], box, span, wanted, date_format or entry.date_format)
    else:
        from xdyad.sources.copernicus import open_copernicus

        ds = open_copernicus(
            _asked(name, entry, wanted),
            box,
            span or slice(None),
            ice_gaps=entry.ice_gaps,
            forecast_days=entry.forecast_days,
        )
        ds.attrs[CATALOG_ATTRIBUTE] = name
    if entry.credit:
        ds.attrs["credit"] = entry.credit
    return ds


def _catalog(extra: PathLike | None) -> "Catalog":
    from xdyad.sources.catalog import load_catalog

    return load_catalog(extra)


def _is_name(source: PathLike) -> bool:
    if not isinstance(source, str) or not re.fullmatch(r"[\w-]+", source):
        return False
    return not (Path(source).exists() or Path(source + files.UNFINISHED).exists())


def _region(region: Any, catalog: PathLike | None) -> tuple[Box | None, Any]:
    """The box, and the period that a named region may bring with it."""
    if region is None:
        return None, None
    if not isinstance(region, str):
        return Box.of(region), None
    if "," in region:
        return Box.of(region.split(",")), None
    named = _catalog(catalog).region(region)
    return named.box, named.time


def _asked(name: str, entry: "Entry", wanted: list[str]) -> dict[str, list[str]]:
    offered = [variable for variables in entry.copernicus.values() for variable in variables]
    if absent := [variable for variable in wanted if variable not in offered]:
        raise InputError(
            f"variables= names {', '.join(absent)}, but {name} holds {', '.join(offered)}."
        )
    asked = {
        dataset: [variable for variable in variables if variable in (wanted or offered)]
        for dataset, variables in entry.copernicus.items()
    }
    return {dataset: variables for dataset, variables in asked.items() if variables}


def _open_files(
    patterns: Sequence[PathLike],
    box: Box | None,
    span: slice | None,
    wanted: list[str],
    date_format: str | None,
) -> xr.Dataset:
    paths = files.find(patterns)
    lone = len(paths) == 1 and date_format is None
    ds = opened = files.open_file(paths[0]) if lone else join(paths, date_format)
    if lone and files.is_zarr(paths[0]):
        ds = chunks.as_stored(ds)
    if files.PREPARED_ATTRIBUTE in ds.attrs and (box or span):
        ds = ds.drop_dims("tile", errors="ignore")  # the labels describe the whole store
    if wanted:
        ds = subset.cut_variables(ds, wanted)
    if box is not None:
        ds = subset.cut_region(ds, box)
    if span is not None:
        ds = subset.cut_time(ds, span)
    if all(variable.chunks is None for variable in ds.data_vars.values()):
        ds = chunks.in_frames(ds, _LONE_FRAMES if lone else _JOINED_FRAMES)
    ds = with_sources(ds, list(patterns), paths)
    ds.set_close(opened.close)
    return ds
