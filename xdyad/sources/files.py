"""Find NetCDF files and Zarr stores, and read one of them."""

import glob
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import netCDF4
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from xdyad._files import PathLike, refuse_later_format
from xdyad.errors import InputError, SourceError, StoreError
from xdyad.sources.axes import time_name, time_units

NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
# A prepared store names its format in this attribute, and bears this suffix until it is whole.
PREPARED_ATTRIBUTE = "xdyad_prepared_format"
PREPARED_FORMAT = 1
UNFINISHED = ".unfinished"


class FileError(SourceError, InputError):
    """The user's own files are at fault, so trying again will not help as it may with a service."""


def find(patterns: Sequence[PathLike]) -> list[str]:
    """Absolute paths of what the files, globs and folders hold; URLs pass through."""
    paths = [path for pattern in patterns for path in _expand(os.fspath(pattern))]
    if not paths:
        raise FileError("The list of files is empty.")
    return list(dict.fromkeys(paths))


def _expand(pattern: str) -> list[str]:
    if "://" in pattern:
        return [pattern]
    path = Path(pattern).expanduser().absolute()
    matches = [str(path)] if path.exists() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    if path.suffix == UNFINISHED or (not matches and Path(f"{path}{UNFINISHED}").exists()):
        raise StoreError(f"{pattern} is unfinished. Run the same `prepare` again to complete it.")
    if not matches:
        raise FileError(f"No file matches {pattern}.")
    return [found for match in matches for found in _within(Path(match))]


def _within(path: Path) -> list[str]:
    if not path.is_dir() or is_zarr(str(path)):
        return [str(path)]
    held = [
        str(file)
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in NETCDF_SUFFIXES and not file.name.startswith(".")
    ]
    if not held:
        raise FileError(f"The folder {path} is no Zarr store and holds no NetCDF file.")
    return held


def is_zarr(path: str) -> bool:
    if "://" in path:
        return path.rstrip("/").endswith(".zarr")
    folder = Path(path)
    return folder.is_dir() and any((folder / name).exists() for name in ("zarr.json", ".zgroup"))


@contextmanager
def _naming(path: str) -> Iterator[None]:
    """Blame a library's failure on the file that caused it."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(
            f"{path} cannot be read ({reason}). It may be truncated, or not NetCDF or Zarr: "
            "fetch it again, or leave it out."
        ) from error


def open_file(path: str) -> xr.Dataset:
    """One file or store, decoded and lazy. Time that cannot be decoded stays as numbers."""
    refuse_truncated(path)
    with _naming(path), warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)
        try:
            ds = _open(path, decode_timedelta=False)
        except ValueError:
            ds = _open(path, decode_timedelta=False, decode_times=False)
    version = ds.attrs.get(PREPARED_ATTRIBUTE, 0)
    refuse_later_format(f"The prepared store {path}", version, PREPARED_FORMAT, StoreError)
    name = time_name(ds.variables)
    if name in ds.coords:
        ds.coords[name] = as_dates(ds.variables[name])
    return ds


def refuse_truncated(path: str) -> None:
    """A NetCDF-3 file that was cut short opens as usual, and reads zeros past its end."""
    if not Path(path).is_file():
        return
    with _naming(path):
        with Path(path).open("rb") as file:
            if file.read(3) != b"CDF":
                return
        with stored(path) as variables:
            needed = sum(v.array.size * v.array.dtype.itemsize for v in variables.values())
        if (size := Path(path).stat().st_size) < needed:
            raise OSError(f"it has {size:,} bytes, and its variables take {needed:,}")


def _open(path: str, **decoding: Any) -> xr.Dataset:
    if not is_zarr(path):
        return xr.open_dataset(path, engine="netcdf4", cache=False, **decoding)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated")
        return xr.open_dataset(path, engine="zarr", cache=False, **decoding)


def as_dates(time: xr.Variable) -> xr.Variable:
    """Decode times whose units say how; return any others as they are."""
    units = time_units(time.attrs)
    if units is None:
        return time
    attrs = {key: value for key, value in time.attrs.items() if value is not units}
    labelled = xr.Variable(time.dims, time.values, attrs | {"units": units})
    try:
        return xr.coders.CFDatetimeCoder().decode(labelled).load()
    except (ValueError, OverflowError):
        return time


class Stored(NamedTuple):
    """A variable as its file holds it: still packed, and read by indexing `array`."""

    dims: tuple[str, ...]
    attrs: dict[str, Any]
    array: Any


@contextmanager
def stored(path: str) -> Iterator[dict[str, Stored]]:
    """The undecoded variables of a file, at a fraction of the cost of building a Dataset."""
    with _naming(path):
        if is_zarr(path):
            variables: Any = _open(path, decode_cf=False).variables
            yield {name: Stored(v.dims, v.attrs, v) for name, v in variables.items()}
            return
        with NETCDF4_PYTHON_LOCK, netCDF4.Dataset(path) as file:
            file.set_auto_maskandscale(False)
            yield {name: Stored(v.dimensions, v.__dict__, v) for name, v in file.variables.items()}
