"""The format of a prepared store, and the one step at which new days become visible.

Workers fill chunks that lie past the end that the store's metadata states. `commit` then replaces
the metadata, the root last, so a reader sees all of the old days or all of the new.
"""

import shutil
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec
from zarr.storage import LocalStore, StorePath

from xdyad.diagnostics.labels import LABELS, labels_dataset
from xdyad.diagnostics.tiles import TILE
from xdyad.record.record import Field, Record
from xdyad.sources.files import PREPARED_ATTRIBUTE, PREPARED_FORMAT

FRAMES = 128
"""Frames in a chunk."""
JOURNAL = ".journal"
"""The folder, inside a store, of work that is not yet committed."""

_TIME_CHUNK = 4096
_COMMIT = "commit"
_ROOT = "zarr.json"
_CODEC = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")


def _storage(shape: tuple[int, ...]) -> dict[str, Any]:
    *tasks, _, height, width = shape
    chunks = (*(1 for _ in tasks), FRAMES, min(TILE, height), min(TILE, width))
    return {"chunks": chunks, "compressors": [_CODEC], "fill_value": np.nan}


def growing_array(folder: Path, name: str, shape: tuple[int, ...]) -> zarr.Array:
    """A field at the shape it will have, whatever the metadata on disk says so far."""
    metadata = zarr.create_array({}, shape=shape, dtype="float32", **_storage(shape)).metadata
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(LocalStore(folder), name)))


def can_grow(folder: Path, stored: xr.Dataset) -> bool:
    """False for a copy of a prepared store that was saved without labels or in other chunks."""

    def as_written(name: str) -> bool:
        found = zarr.open_array(folder / name, mode="r")
        wanted = growing_array(folder, name, found.shape)
        traits = ("chunks", "shards", "dtype", "compressors")
        return all(getattr(found, trait) == getattr(wanted, trait) for trait in traits)

    fields = (str(name) for name, field in stored.data_vars.items() if field.ndim > 2)
    return "tile_row" in stored and all(map(as_written, fields))


def stored_corners(stored: xr.Dataset) -> np.ndarray:
    """(tile, 3) of task, row and column, as the store's labels were first taken."""
    return np.stack([stored[f"tile_{part}"].values for part in ("task", "row", "column")], 1)


def stored_sums(stored: xr.Dataset, field: Field) -> np.ndarray:
    """(tile, 2): the total and the weight behind a stored label."""
    name = LABELS[field.kind]
    weight = stored[f"{name}_weight"].values
    return np.stack([np.nan_to_num(stored[name].values) * weight, weight], 1)


def label_variables(
    record: Record, corners: np.ndarray, sums: Mapping[Field, np.ndarray]
) -> xr.Dataset:
    """The labels, under names that cannot be taken for the grid's."""
    labels = labels_dataset(record, corners, sums)
    variables = {name: label.variable for name, label in labels.data_vars.items()}
    for field, total in sums.items():
        attrs = {"long_name": "area-weighted count of the values behind the label"}
        variables[f"{LABELS[field.kind]}_weight"] = xr.Variable("tile", total[:, 1], attrs)
    places = zip(("task", "row", "column"), corners.T.astype("int32"), strict=True)
    return xr.Dataset(variables, {f"tile_{part}": ("tile", index) for part, index in places})


def outline(data: xr.Dataset, names: list[str], times: np.ndarray) -> xr.Dataset:
    """`data` over other times, with fields that are never computed."""
    fields: dict[Any, xr.Variable] = {}
    for name in names:
        field = data.variables[name]
        shape = (*field.shape[:-3], len(times), *field.shape[-2:])
        blank = dask.array.empty(shape, dtype="float32", chunks=-1)
        fields[name] = xr.Variable(field.dims, blank, field.attrs, _storage(shape))
    time = xr.Variable("time", times, data["time"].attrs, {"chunks": (_TIME_CHUNK,)})
    if times.dtype.kind in "MO":
        time.encoding |= {"units": "seconds since 1970-01-01", "dtype": "float64"}
    rest = data.drop_dims(["time", "tile"], errors="ignore").compute().drop_encoding()
    # Zarr 3 has a settled form only for text of any length.
    text = {name: v.astype(object) for name, v in rest.variables.items() if v.dtype.kind == "U"}
    return rest.assign(fields | text).assign_coords(time=time)


def commit(folder: Path, ds: xr.Dataset) -> None:
    """Write everything but the fields' chunks aside, then move it into place."""
    draft = folder / JOURNAL / "draft"
    ds = ds.assign_attrs({PREPARED_ATTRIBUTE: PREPARED_FORMAT})
    encoding = {"season": {"chunks": (ds.sizes["tile"], _TIME_CHUNK)}} if "season" in ds else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        ds.to_zarr(
            draft, mode="w", compute=False, zarr_format=3, consolidated=True, encoding=encoding
        )
    shutil.rmtree(folder / JOURNAL / _COMMIT, ignore_errors=True)
    draft.rename(folder / JOURNAL / _COMMIT)
    finish_commit(folder)


def finish_commit(folder: Path) -> None:
    """Carry out a commit that was written aside, also one that a kill cut short."""
    waiting = folder / JOURNAL / _COMMIT
    if not waiting.is_dir():
        return
    files = [path.relative_to(waiting) for path in waiting.rglob("*") if path.is_file()]
    for file in sorted(files, key=lambda file: (file.name == _ROOT, -len(file.parts))):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (waiting / file).replace(folder / file)
    shutil.rmtree(folder / JOURNAL)
