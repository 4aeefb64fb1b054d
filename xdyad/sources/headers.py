"""What a file holds and when, without reading its fields."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdyad.errors import InputError
from xdyad.sources.axes import position_kind, time_name, time_units
from xdyad.sources.files import FileError, as_dates, refuse_truncated, stored
from xdyad.sources.stack import SMALL_FILE_VALUES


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


def read_header(path: str, date_format: str | None) -> Header | None:
    """None for a file that has no time."""
    refuse_truncated(path)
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


def decode_times(headers: list[Header]) -> xr.Variable:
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
