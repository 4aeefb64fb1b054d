"""Join files along time and merge their variables, reading only their headers."""

import os
from collections import Counter, defaultdict
from itertools import groupby
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr

from xdyad.errors import InputError
from xdyad.sources.files import FileError, open_file
from xdyad.sources.headers import Header, decode_times, read_header
from xdyad.sources.merging import merge, same_coordinates
from xdyad.sources.stack import ABSENT, Frame, Stack, frame_table


def join(paths: list[str], date_format: str | None = None) -> xr.Dataset:
    """One lazy Dataset in date order. Repeated days are kept, for `standardize` to judge."""
    read = {path: read_header(path, date_format) for path in paths}
    headers = [header for header in read.values() if header]
    if not headers:
        raise _undated(paths[0])
    time = decode_times(headers)
    holders = defaultdict(list)
    for header in headers:
        for name in header.fields:
            holders[name].append(header)
    frames = {name: _frames(name, held) for name, held in holders.items()}
    gridded = set().union(*(header.gridded for header in headers))
    slots = sorted(set().union(*(frames[name] for name in gridded)))
    dim = headers[0].time_dim or headers[0].time_name
    ahead = uuid4().hex if len(gridded) > 1 and all(h.is_small for h in headers) else None
    joined = xr.Dataset(coords={dim: (dim, [slot[0] for slot in slots], time.attrs)})
    for path, names in groupby(holders, key=lambda name: holders[name][0].path):
        ds, stacked = open_file(path), {}
        for name in names:
            first, found = holders[name][0], frames[name]
            if name in gridded:
                _check_alike(name, holders[name])
            if ds[name].dtype.kind in "fiu" and len({h.fields[name][1] for h in holders[name]}) < 2:
                chosen = [found.get(slot) or found.get((slot[0], 0), ABSENT) for slot in slots]
                stacked[name] = _stacked(ds.variables[name], name, first, chosen, dim, ahead)
        static = ds.drop_vars([*first.fields, first.time_name], errors="ignore")
        joined = merge(joined, static.assign(stacked))
        ds.close()
    for path in (path for path, header in read.items() if header is None):
        with open_file(path) as static:  # a grid or a mask, kept beside the days
            if gridded & static.data_vars.keys():
                raise _undated(path)
            joined = merge(joined, static)
    return joined


def _undated(path: str) -> InputError:
    return InputError(
        f"{path} has no time variable, so the files cannot be put in order. If each name holds "
        'its date, say how: date_format="%Y-%m-%d", or --date-format %Y-%m-%d.'
    )


def _frames(name: str, holders: list[Header]) -> dict[tuple[Any, int], Frame]:
    """Each frame of a variable, by its time and by how often that time came before."""
    seen: Counter = Counter()
    frames = {}
    for header in holders:
        dims = header.fields[name][0]
        axis = dims.index(header.time_dim) if header.time_dim in dims else -1
        for row, time in enumerate(header.times):
            frames[time, seen[time]] = Frame(os.fsencode(header.path), axis, row)
            seen[time] += 1
    return frames


def _check_alike(name: str, holders: list[Header]) -> None:
    def layout(header: Header) -> dict[str, int]:
        dims, shape = header.fields[name]
        return dict(zip((dim for dim in dims if dim != header.time_dim), shape, strict=True))

    first = holders[0]
    for other in holders[1:]:
        shared = first.axes.keys() & other.axes.keys()
        moved = [key for key in shared if not same_coordinates(first.axes[key], other.axes[key])]
        if list(layout(other).items()) != list(layout(first).items()):
            difference = f"its dimensions are {layout(first)} and {layout(other)}"
        elif moved:
            difference = f"their {' and '.join(sorted(moved))} differ"
        elif other.units[name] != first.units[name]:
            difference = f"its units are {first.units[name]!r} and {other.units[name]!r}"
        else:
            continue
        raise FileError(
            f"{name} cannot be joined from {first.path} and {other.path}: {difference}. "
            "Open each kind of file apart, standardize or regrid them, and join with xarray.concat."
        )


def _stacked(
    variable: xr.Variable,
    name: str,
    header: Header,
    frames: list[Frame],
    dim: str,
    ahead: str | None,
) -> xr.Variable:
    dims, shape = header.fields[name]
    stack = Stack(
        name,
        frame_table(frames),
        (len(frames), *shape),
        np.result_type(variable.dtype, np.float32),
        ahead,
    )
    encoding = {key: value for key, value in variable.encoding.items() if key == "coordinates"}
    others = [other for other in dims if other != header.time_dim]
    return xr.Variable((dim, *others), stack.lazy(), variable.attrs, encoding)
