"""Write runs as a NetCDF file or a Zarr store that appears whole or not at all."""

import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xdyad.archive import dialects
from xdyad.archive.blocks import is_lazy
from xdyad.archive.layout import EXPORT_KEY, with_cf_encoding
from xdyad.archive.reading import whole_runs
from xdyad.errors import InputError, StoreError
from xdyad.forecast.layouts import single_start
from xdyad.ocean.dates import starting_on
from xdyad.ocean.recognition import Names, find_fields, names_of
from xdyad.ocean.vocabulary import INITIAL, LEAD, MEMBER, START
from xdyad.storage import PathLike, whole_file

LAYOUTS: dict[str, Callable[[dialects.Selection], xr.Dataset]] = {
    "drift": dialects.drift,
    "climpred": dialects.climpred,
    "weatherbench": dialects.weatherbench,
    "oceanbench": dialects.oceanbench,
}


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
    """Write runs for another tool. Lazy runs are streamed, and an earlier export is replaced.

    Args:
        runs: What `forecast`, `hindcast` or `open_archive` gave.
        path: A local NetCDF file or, if it ends in .zarr, a store in Zarr format 2.
        layout: "drift" (one run's currents, for OpenDrift and Parcels), "climpred",
            "weatherbench", "oceanbench", or "cf" for the runs as they are.
        init: The date of the one start to write. By default all, and for "drift" the latest.
        member: The one ensemble member to write. By default all, and for "drift" and
            "oceanbench" their mean.
        variables: The fields to write, by name or kind. By default all.
        names: Roles of variables that are not recognised, as for `standardize`.

    Returns:
        The path written.
    """
    if layout not in (*LAYOUTS, "cf"):
        raise InputError(f"There is no layout {layout!r}. Choose from {[*LAYOUTS, 'cf']}.")
    target = _target(path, layout, runs)
    one_start = init is not None or START not in runs.dims
    runs = _with_member(_from_start(_with_durations(whole_runs(runs)), init), member)
    if layout == "cf":
        if variables is not None:
            runs = runs[names_of(find_fields(runs, variables, names))]
        result = single_start(runs) if one_start else runs
    else:
        result = LAYOUTS[layout](_selection(runs, layout, variables, names))
    result = with_cf_encoding(result).assign_attrs({EXPORT_KEY: layout})
    (_write_zarr if target.suffix == ".zarr" else _write_netcdf)(result, target)
    return target


def _selection(
    runs: xr.Dataset, layout: str, variables: str | Sequence[str] | None, names: Names | None
) -> dialects.Selection:
    stepped = runs.drop_vars([name for name in runs.data_vars if str(name).endswith(INITIAL)])
    fields = find_fields(stepped, variables, names)
    if layout == "drift" and not any(field.kind == "currents" for field in fields):
        raise InputError(
            f"The drift layout needs currents, and these runs hold "
            f"{names_of(fields)}. "
            "Write them as they are with layout='cf' (--layout cf)."
        )
    return dialects.Selection(runs, fields)


def _target(path: PathLike, layout: str, runs: xr.Dataset) -> Path:
    if "://" in os.fspath(path):
        raise InputError(f"{path} is a URL, and exports go to a local path. to_archive takes URLs.")
    target = Path(path).expanduser()
    if layout == "oceanbench" and target.suffix != ".zarr":
        raise InputError(f"OceanBench reads only Zarr: write {target.with_suffix('.zarr')}.")
    if target.exists():
        sources = {item.encoding.get("source") for item in runs.variables.values()}
        if any(Path(file).exists() and target.samefile(file) for file in sources if file):
            raise InputError(f"{target} is the file that these runs come from. Give another path.")
        if (target.is_dir() or target.suffix == ".zarr") and not _is_exported_store(target):
            raise StoreError(f"{target} exists and is not an earlier export. Give another path.")
    return target


def _is_exported_store(target: Path) -> bool:
    attrs = target / ".zattrs"
    if target.suffix != ".zarr" or not attrs.is_file():
        return False
    return f'"{EXPORT_KEY}"'.encode() in attrs.read_bytes()


def _with_durations(runs: xr.Dataset) -> xr.Dataset:
    """Some readers leave leads as numbers of days."""
    leads = xr.coders.CFTimedeltaCoder(decode_via_units=True).decode(runs.variables[LEAD])
    return runs.assign_coords({LEAD: leads})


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


def _write_netcdf(result: xr.Dataset, target: Path) -> None:
    # xarray cannot tell the type of lazy text without computing it, and warns.
    for variable in result.variables.values():
        if variable.dtype.kind == "O":
            variable.load()
    with whole_file(target) as scratch:
        try:
            result.to_netcdf(scratch, engine="netcdf4")
        except RuntimeError as error:
            if not str(error).startswith("NetCDF"):
                raise
            raise OSError(f"{target} could not be written ({error}). Is the disk full?") from error


def _write_zarr(result: xr.Dataset, target: Path) -> None:
    if is_lazy(result):  # Zarr needs even chunks
        sizes = result.unify_chunks().chunksizes
        result = result.chunk({dim: max(chunks) for dim, chunks in sizes.items()})
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".xdyad-") as folder:
        draft = Path(folder, "new")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)
            result.to_zarr(draft, zarr_format=2, consolidated=True)
        if target.exists():
            target.rename(Path(folder, "old"))
        draft.rename(target)
