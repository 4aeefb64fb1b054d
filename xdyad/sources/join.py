"""Join files along time and merge their variables, reading only their headers."""

import math
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import xarray as xr

from xdyad.errors import InputError
from xdyad.sources.axes import CELL_TOLERANCE, position_kind, time_name, time_units
from xdyad.sources.files import FileError, as_dates, check_whole, open_file, stored
from xdyad.sources.stack import ABSENT, SMALL_FILE_VALUES, Frame, Stack, frame_table


@dataclass
class Header:
    """What must be known of a file to give it its place."""

    path: str
    time_name: str
    time_dim: str | None
    """None where the file holds one bare frame."""
    times: np.ndarray
    time_attrs: dict[str, Any]
    fields: dict[str, tuple[tuple[str, ...], tuple[int, ...]]]
    """Dimensions and frame shape of each variable that changes with time."""
    units: dict[str, str]
    axes: dict[str, np.ndarray]
    """Coordinate values; of a curvilinear grid, its middle row."""

    @property
    def gridded(self) -> set[str]:
        return {name for name, (_, shape) in self.fields.items() if len(shape) >= 2}

    @property
    def is_small(self) -> bool:
        frame = sum(math.prod(shape) for _, shape in self.fields.values())
        return frame * self.times.size <= SMALL_FILE_VALUES


def join(paths: list[str], date_format: str | None = None) -> xr.Dataset:
    """One lazy Dataset in date order. Repeated days are kept, for `standardize` to judge."""
    read = {path: _header(path, date_format) for path in paths}
    headers = [header for header in read.values() if header]
    if not headers:
        raise _undated(paths[0])
    time = _decode_times(headers)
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


def _header(path: str, date_format: str | None) -> Header | None:
    """None for a file that has no time."""
    check_whole(path)
    with stored(path) as variables:
        name = time_name(variables)
        dim = variables[name].dims[0] if name and variables[name].dims else None
        if date_format is not None:
            times, time_attrs = _date_in_name(path, date_format), {}
        elif name is not None:
            times, time_attrs = np.ravel(variables[name].array[...]), variables[name].attrs
        else:
            return None
        header = Header(path, name or "time", dim, times, time_attrs, {}, {}, {})
        for key, (dims, attrs, array) in variables.items():
            if key == name:
                continue
            if dims == (key,) or (len(dims) in (1, 2) and position_kind(key, attrs)):
                header.axes[key] = np.asarray(array[len(array) // 2] if dims[1:] else array[:])
            elif dim in dims or (dim is None and len(dims) >= 2 and "bnds" not in key):
                sizes: dict[Any, int] = dict(zip(dims, array.shape, strict=True))
                if sizes.pop(dim, 1) != times.size:
                    raise InputError(f"{path} holds several times, so its name cannot date it.")
                header.fields[key] = (dims, tuple(sizes.values()))
                header.units[key] = str(attrs.get("units", ""))
    return header


def _date_in_name(path: str, date_format: str) -> np.ndarray:
    try:
        date = pd.to_datetime(Path(path).name, format=date_format, exact=False)
    except ValueError:
        raise InputError(
            f"The name of {path} holds no date in the form {date_format}. Give date_format= in "
            'strftime codes: "%Y%m%d" reads 20200630.'
        ) from None
    return np.array([date], "datetime64[ns]")


def _decode_times(headers: list[Header]) -> xr.Variable:
    """Turn each header's times into dates, once for all files that count from the same epoch."""
    by_epoch = defaultdict(list)
    for header in headers:
        by_epoch[time_units(header.time_attrs), header.time_attrs.get("calendar")].append(header)
    kinds = {}
    for group in by_epoch.values():
        attrs = {k: v for k, v in group[0].time_attrs.items() if k not in ("bounds", "_FillValue")}
        time = as_dates(xr.Variable("time", np.concatenate([h.times for h in group]), attrs))
        ends = np.cumsum([header.times.size for header in group])
        for header, times in zip(group, np.split(time.values, ends[:-1]), strict=True):
            header.times = times
        undecoded = time.dtype.kind in "fiu"
        kind = time.attrs.get("units", "numbers") if undecoded else type(time.values[0]).__name__
        kinds[kind] = group[0].path
    if len(kinds) > 1:
        found = "; ".join(f"{path} has {kind}" for kind, path in kinds.items())
        raise FileError(f"The files keep time in different ways ({found}). Open them apart.")
    return time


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
        moved = [key for key in shared if not same_axis(first.axes[key], other.axes[key])]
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


def same_axis(first: np.ndarray, other: np.ndarray) -> bool:
    """Whether coordinates agree within a hundredth of a cell, as float32 and float64 copies do."""
    if first.shape != other.shape:
        return False
    if first.tobytes() == other.tobytes():
        return True
    if first.dtype.kind not in "fiu" or other.dtype.kind not in "fiu":
        return np.array_equal(first, other)
    cell = np.nanmedian(np.abs(np.diff(first.ravel()))) if first.size > 1 else 0
    return np.allclose(first, other, rtol=2e-7, atol=CELL_TOLERANCE * cell, equal_nan=True)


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


def merge(ds: xr.Dataset, other: xr.Dataset) -> xr.Dataset:
    """Add the variables of `other`. A grid that differs is kept apart, under suffixed names."""
    clashes = {dim for dim, size in other.sizes.items() if ds.sizes.get(dim, size) != size}
    for name, variable in other.variables.items():
        is_axis = name in other.dims or position_kind(name, variable.attrs)
        if is_axis and name in ds.variables and not same_axis(ds[name].values, variable.values):
            clashes |= {name, *variable.dims}
    number = 2
    while any(f"{name}_{number}" in {*ds.variables, *ds.dims} for name in clashes):
        number += 1
    renamed = {name: f"{name}_{number}" for name in clashes}
    other = other.rename(renamed)
    for variable in other.variables.values():
        if listed := variable.encoding.get("coordinates"):
            variable.encoding["coordinates"] = " ".join(renamed.get(n, n) for n in listed.split())
    new = {name: v for name, v in other.variables.items() if name not in ds.variables}
    ds = ds.assign(new).set_coords([name for name in new if name in other.coords])
    return ds.assign_attrs(other.attrs | ds.attrs)
