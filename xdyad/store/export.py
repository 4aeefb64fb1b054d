"""Write runs in the layout that another tool expects, whole or not at all."""

import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xdyad._files import PathLike, whole_file
from xdyad.cf.detect import Field, Names, find_axes, find_fields, names_of, only_field
from xdyad.cf.grid import AXIS_ATTRS, GEOGRAPHIC_DIMS
from xdyad.cf.leads import single_start
from xdyad.cf.names import INITIAL, LEAD, MEMBER, START, VALID
from xdyad.cf.time import starting_on
from xdyad.cf.units import conversion, stated_units
from xdyad.errors import InputError, StoreError
from xdyad.record.mesh import find_mesh
from xdyad.store.archive import is_lazy, whole_runs
from xdyad.store.archive_format import EXPORT_KEY, with_cf_encoding

DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Selection:
    """Runs in the many-start layout, and the fields to export from them."""

    runs: xr.Dataset
    fields: tuple[Field, ...]

    @property
    def names(self) -> list[str]:
        return names_of(self.fields)


def drift(chosen: Selection) -> xr.Dataset:
    """The last run's currents as (time, latitude, longitude) in m/s, from the start on."""
    currents = only_field(chosen.fields, "currents")
    run = _one_member(_on_the_globe(chosen, "drift"))
    run = run.isel({START: int(run[START].values.argmax())})
    frames = {}
    for name, role in zip(currents.names, currents.roles, strict=True):
        if name + INITIAL not in run:
            raise InputError(
                f"A drift model needs the currents at the start, and {name}{INITIAL} is missing. "
                "Export the whole forecast, not a selection of its variables."
            )
        first = run[name + INITIAL].variable.set_dims((LEAD, *GEOGRAPHIC_DIMS))
        rest = run[name].variable.transpose(LEAD, *GEOGRAPHIC_DIMS)
        values = xr.Variable.concat([first, rest], LEAD).data
        frames[role] = xr.Variable(("time", *GEOGRAPHIC_DIMS), values, rest.attrs)
    attrs = {"standard_name": "time", "long_name": "time", "axis": "T"}
    attrs |= {key: run[START].attrs[key] for key in {"units_metadata"} & run[START].attrs.keys()}
    times = np.concatenate([run[START].values[None], run[VALID].values])
    # Provenance becomes attributes: drift models are misled by a second time variable.
    facts = {
        str(name): str(run[name].values[()])
        for name in (START, "model_id", "input_hash")
        if name in run.coords
    }
    return xr.Dataset(
        dict(_as_copernicus(currents, role, frame) for role, frame in frames.items()),
        {"time": ("time", times, attrs), **{dim: run.variables[dim] for dim in GEOGRAPHIC_DIMS}},
        run.attrs | facts,
    )


def climpred(chosen: Selection) -> xr.Dataset:
    """(init, lead, [member,] ...) on the forecast's own grid, with whole-number leads."""
    _require_dates(chosen.runs, "climpred")
    runs = chosen.runs[chosen.names].drop_vars(VALID, errors="ignore")
    days = runs[LEAD].values / DAY
    months = np.rint(days / 30.44)
    monthly = bool((days % 1).any() and months.all())
    leads = (months if monthly else np.rint(days)).astype("int32")
    runs = runs.assign_coords({LEAD: (LEAD, leads, {"units": "months" if monthly else "days"})})
    return _renamed(runs, {START: "init", LEAD: "lead", MEMBER: "member"})


def weatherbench(chosen: Selection) -> xr.Dataset:
    """(time, prediction_timedelta, [number,] latitude, longitude), where `time` is the start."""
    runs = _on_the_globe(chosen, "weatherbench")[chosen.names].drop_vars(VALID, errors="ignore")
    return _renamed(runs, {START: "time", LEAD: "prediction_timedelta", MEMBER: "number"})


def oceanbench(chosen: Selection) -> xr.Dataset:
    """(first_day_datetime, lead_day_index, [depth,] latitude, longitude), named as GLORYS is."""
    runs = _one_member(_on_the_globe(chosen, "oceanbench"))
    days = runs[LEAD].values / DAY
    if not np.array_equal(days, np.arange(1, len(days) + 1)):
        raise InputError(f"OceanBench needs leads of 1, 2, 3, ... days, and these are {days}.")
    runs = runs.assign_coords(longitude=runs.longitude.copy(data=_signed(runs.longitude.values)))
    if not runs.indexes["longitude"].is_monotonic_increasing:
        runs = runs.sortby("longitude")
    variables: dict[str, xr.Variable] = {}
    for kind in dict.fromkeys(field.kind for field in chosen.fields):
        field = only_field(chosen.fields, kind)
        if kind == "scalar":
            raise InputError(f"OceanBench has no place for {field.names[0]!r}; pass variables=.")
        for name, role in zip(field.names, field.roles, strict=True):
            levels = ("depth",) if field.traits.has_depth else ()
            values = runs[name].variable.set_dims((START, LEAD, *levels, *GEOGRAPHIC_DIMS))
            values.attrs = runs[name].attrs
            variables.update([_as_copernicus(field, role, values)])
    coords = {
        START: runs[VALID].isel({LEAD: 0}).dt.floor("D").values,
        LEAD: np.arange(len(days), dtype="int32"),
        "depth": ("depth", [_depth(runs)], {"standard_name": "depth", "units": "m"}),
        **{dim: runs.variables[dim] for dim in GEOGRAPHIC_DIMS},
    }
    result = xr.Dataset(variables, coords, runs.attrs)
    return _renamed(result, {START: "first_day_datetime", LEAD: "lead_day_index"})


def _on_the_globe(chosen: Selection, layout: str) -> xr.Dataset:
    """Runs over ascending, unbroken axes called latitude and longitude."""
    runs = chosen.runs
    _require_dates(runs, layout)
    axes = find_axes(runs, chosen.names[0])
    mesh = find_mesh(runs, axes)
    if not mesh.geographic or mesh.curved or axes.task:
        raise InputError(
            f"The {layout} layout needs one region on latitude and longitude, and these runs lie "
            f"over {runs[chosen.names[0]].dims}. layout='cf' takes any grid."
        )
    renames = dict(zip(mesh.dims, GEOGRAPHIC_DIMS, strict=True))
    gridded = {}
    for name, item in runs.data_vars.items():
        if set(mesh.dims) <= set(item.dims):
            dims = [renames.get(str(dim), dim) for dim in item.dims]
            gridded[name] = xr.Variable(dims, mesh.ordered(item.variable).data, item.attrs)
    coords = {
        name: item.variable
        for name, item in runs.coords.items()
        if not set(item.dims) & {*mesh.dims, "wavenumber"}
    }
    for dim, axis in zip(GEOGRAPHIC_DIMS, (mesh.y, mesh.x), strict=True):
        coords[dim] = xr.Variable(dim, axis, {"long_name": dim, **AXIS_ATTRS[dim]})
    return xr.Dataset(gridded, coords, runs.attrs)


def _require_dates(runs: xr.Dataset, layout: str) -> None:
    if runs[LEAD].dtype.kind != "m":
        raise InputError(
            f"The {layout} layout needs dates, and these steps are numbered. Use layout='cf'."
        )


def _one_member(runs: xr.Dataset) -> xr.Dataset:
    """The mean stands for an ensemble where the tool has no dimension for members."""
    if MEMBER not in runs.dims:
        return runs
    history = f"{runs.attrs.get('history', '')}; mean of {runs.sizes[MEMBER]} members"
    return runs.mean(MEMBER, skipna=False, keep_attrs=True).assign_attrs(history=history)


def _as_copernicus(field: Field, role: str, values: xr.Variable) -> tuple[str, xr.Variable]:
    name, standard_name = field.traits.roles[role].copernicus
    own_name = field.names[field.roles.index(role)]
    converted = conversion(field.kind, stated_units(values.attrs), own_name).to_standard(
        values.data
    )
    long_name = values.attrs.get("long_name", own_name)
    attrs = {"standard_name": standard_name, "long_name": long_name, "units": field.traits.units}
    return name, xr.Variable(values.dims, converted, attrs)


def _renamed(runs: xr.Dataset, names: dict[str, str]) -> xr.Dataset:
    """With these dimensions renamed, and first in this order."""
    present = {old: new for old, new in names.items() if old in runs.dims}
    return runs.rename(present).transpose(*present.values(), ...)


def _signed(longitude: np.ndarray) -> np.ndarray:
    return np.where(longitude >= 180, longitude - 360, longitude)


def _depth(runs: xr.Dataset) -> float:
    """The level that the forecast recorded, in metres down; 0 if its input had none."""
    levels = [item for item in runs.coords.values() if not item.ndim and "positive" in item.attrs]
    return abs(float(levels[0])) if levels else 0.0


LAYOUTS: dict[str, Callable[[Selection], xr.Dataset]] = {
    "drift": drift,
    "climpred": climpred,
    "weatherbench": weatherbench,
    "oceanbench": oceanbench,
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
    """See `DyadAccessor.export`."""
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
) -> Selection:
    stepped = runs.drop_vars([name for name in runs.data_vars if str(name).endswith(INITIAL)])
    fields = find_fields(stepped, variables, names)
    if layout == "drift" and not any(field.kind == "currents" for field in fields):
        raise InputError(
            f"The drift layout needs currents, and these runs hold "
            f"{names_of(fields)}. "
            "Write them as they are with layout='cf' (--layout cf)."
        )
    return Selection(runs, fields)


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
