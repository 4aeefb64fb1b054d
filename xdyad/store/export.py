"""Write runs in the layout that another tool expects, whole or not at all."""

import os
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK, NetCDF4DataStore

from xdyad._dask import is_watched
from xdyad._files import PathLike, refuse_overwrite, whole_file, whole_folder
from xdyad.cf.leads import run_names, single_start
from xdyad.cf.names import MEMBER, START, Names
from xdyad.cf.time import starting_on
from xdyad.errors import InputError, StoreError
from xdyad.store.archive_format import EXPORT_KEY, canonical_runs, is_lazy, with_cf_encoding
from xdyad.store.export_layouts import LAYOUTS, Selection


def export(
    runs: xr.Dataset,
    path: PathLike,
    layout: str = "drift",
    *,
    init: Any = None,
    member: int | None = None,
    variables: str | Sequence[str] | None = None,
    names: Names | None = None,
) -> Path:
    """See `DyadAccessor.export`."""
    if layout not in (*LAYOUTS, "cf"):
        raise InputError(f"There is no layout {layout!r}. Choose from {[*LAYOUTS, 'cf']}.")
    target = _target(path, layout, runs)
    one_start = init is not None or run_names(runs).start not in runs.dims
    runs = _with_member(_from_start(canonical_runs(runs, init), init), member)
    selection = Selection(runs, variables, names)
    if layout == "cf":
        runs = runs if variables is None else runs[selection.chosen]
        result = single_start(runs) if one_start else runs
    else:
        result = LAYOUTS[layout](selection)
    result = with_cf_encoding(result).assign_attrs({EXPORT_KEY: layout})
    with _progress(result):
        (_write_zarr if target.suffix == ".zarr" else _write_netcdf)(result, target)
    return target


def _target(path: PathLike, layout: str, runs: xr.Dataset) -> Path:
    if "://" in os.fspath(path):
        raise InputError(f"{path} is a URL, and exports go to a local path. to_archive takes URLs.")
    target = Path(path).expanduser()
    if layout == "oceanbench" and target.suffix != ".zarr":
        raise InputError(f"OceanBench reads only Zarr: write {target.with_suffix('.zarr')}.")
    refuse_overwrite(target, runs)
    is_store = target.is_dir() or (target.exists() and target.suffix == ".zarr")
    if is_store and not _is_exported_store(target):
        raise StoreError(f"{target} exists and is not an earlier export. Give another path.")
    return target


def _is_exported_store(target: Path) -> bool:
    attrs = target / ".zattrs"
    if target.suffix != ".zarr" or not attrs.is_file():
        return False
    return f'"{EXPORT_KEY}"'.encode() in attrs.read_bytes()


def _from_start(runs: xr.Dataset, init: Any) -> xr.Dataset:
    starts = runs[START].values
    if not len(starts):
        raise InputError("There are no runs to export.")
    if init is None:
        return runs
    found = starting_on(starts, init)
    if len(found) > 1 and not len(found := np.flatnonzero(starts == np.array(init, starts.dtype))):
        raise InputError(f"Several runs start on {init}. Add the time of day to init=.")
    return runs.isel({START: found})


def _with_member(runs: xr.Dataset, member: int | None) -> xr.Dataset:
    if member is None:
        return runs
    members = runs[MEMBER].values.tolist() if MEMBER in runs.dims else []
    if member not in members:
        raise InputError(f"There is no member {member}; these runs have {members or 'none'}.")
    return runs.sel({MEMBER: member})


def _progress(result: xr.Dataset) -> Any:
    if not (is_lazy(result) and is_watched()):
        return nullcontext()
    from tqdm.dask import TqdmCallback

    return TqdmCallback(unit=" tasks", delay=1)


def _write_netcdf(result: xr.Dataset, target: Path) -> None:
    # xarray cannot tell the type of lazy text without computing it, and warns.
    for variable in result.variables.values():
        if variable.dtype.kind == "O":
            variable.load()
    with whole_file(target) as scratch:
        try:
            if is_lazy(result):
                result.to_netcdf(scratch, engine="netcdf4")
            else:  # the same, less the import of `distributed` by which xarray chooses a lock
                unlimited = {*result.encoding.get("unlimited_dims", ())} & {*result.dims}
                with NetCDF4DataStore.open(scratch, "w", lock=NETCDF4_PYTHON_LOCK) as store:
                    result.dump_to_store(store, unlimited_dims=unlimited)
        except RuntimeError as error:
            if not str(error).startswith("NetCDF"):
                raise
            raise OSError(f"{target} could not be written ({error}). Is the disk full?") from error


def _write_zarr(result: xr.Dataset, target: Path) -> None:
    if is_lazy(result):  # Zarr needs even chunks
        sizes = result.unify_chunks().chunksizes
        result = result.chunk({dim: max(chunks) for dim, chunks in sizes.items()})
    with whole_folder(target, replace=True) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)
        result.to_zarr(draft, zarr_format=2, consolidated=True)
