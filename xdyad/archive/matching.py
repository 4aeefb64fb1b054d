"""Whether runs belong in an archive, and whether it holds them already."""

from collections.abc import Hashable, Iterable

import numpy as np
import xarray as xr

from xdyad.archive.layout import FLAG, PROVENANCE, is_note
from xdyad.archive.slots import Slots
from xdyad.errors import StoreError
from xdyad.indexing import SAME_PLACE
from xdyad.ocean.vocabulary import LEAD, MEMBER, START

ROUNDING = 1e-3
"""Share of a field's spread by which two computations of one run may differ."""


def conform(runs: xr.Dataset, slots: Slots) -> xr.Dataset:
    """Runs in stored form, with the archive's order of dimensions; refused if they do not fit."""
    if problem := _misfit(runs, slots):
        raise StoreError(
            f"These runs do not fit {slots.place.name}: {problem}. Nothing was written. "
            "Make them as the stored runs were made, or give to_archive another path."
        )
    runs = runs.copy()
    for name, dims in slots.manifest.dims.items():
        if name in runs.variables and runs.variables[name].dims != dims:
            runs[name] = runs[name].variable.transpose(*dims)
    return runs


def has_provenance(runs: xr.Dataset, slots: Slots) -> bool:
    return all(name in runs.variables and name in slots.arrays for name in PROVENANCE)


def same_provenance(runs: xr.Dataset, slots: Slots, found: np.ndarray) -> np.ndarray:
    """For each run, whether the one in its slot came from the same model and input."""
    same = np.ones(len(found), bool)
    if has_provenance(runs, slots):
        for name in PROVENANCE:
            same &= runs[name].values.astype(str) == slots.read(name, found).astype(object)
    return same


def same_values(runs: xr.Dataset, slots: Slots, found: np.ndarray, exactly: bool) -> np.ndarray:
    """For each run, whether the one in its slot has the same fields, but for rounding."""
    same = np.ones(len(found), bool)
    for name, field in runs.data_vars.items():
        derived = is_note(field.dims) or "wavenumber" in field.dims
        if START not in field.dims or (derived and not exactly) or name not in slots.arrays:
            continue
        for run in np.flatnonzero(same):
            given = field.isel({START: [run]}).values
            stored = slots.read(str(name), found[[run]])
            same[run] = _equal(given, stored, 0 if exactly else _rounding(stored))
    return same


def _rounding(values: np.ndarray) -> float:
    sea = values[np.isfinite(values)]
    return float(ROUNDING * sea.std() + 4 * np.spacing(abs(sea).max())) if sea.size else 0.0


def _equal(given: np.ndarray, stored: np.ndarray, tolerance: float) -> bool:
    if given.dtype.kind not in "fiu":
        return np.array_equal(given.astype(object), stored.astype(object))
    return np.allclose(given, stored, rtol=0, atol=tolerance, equal_nan=True)


def _misfit(runs: xr.Dataset, slots: Slots) -> str | None:
    """The first way in which runs differ from those stored, beyond their values and notes."""
    stored_dims = {name: dims for name, dims in slots.manifest.dims.items() if name != FLAG}
    ours = {str(name) for name, item in runs.variables.items() if not is_note(item.dims)}
    theirs = {name for name, dims in stored_dims.items() if not is_note(dims)}
    if ours != theirs:
        extra, lacking = _listing(ours - theirs), _listing(theirs - ours)
        return f"only the runs have {extra}, and only the archive has {lacking}"
    # Axes first: "10 steps, not 5" says more than the shape of a field does.
    for name in sorted(
        stored_dims.keys() & runs.variables.keys(), key=lambda n: n not in runs.dims
    ):
        variable, array = runs.variables[name], slots.arrays[name]
        if set(variable.dims) != set(stored_dims[name]):
            return f"{name} lies over {variable.dims}, not {stored_dims[name]}"
        for dim, size in zip(stored_dims[name], array.shape, strict=True):
            if dim != START and variable.sizes[dim] != size:
                return f"{dim} has {variable.sizes[dim]} values, not {size}"
        for key in ("units", "calendar"):
            if variable.attrs.get(key) != array.attrs.get(key):
                return f"{name} has {key} {variable.attrs.get(key)!r}, not {array.attrs.get(key)!r}"
        if START not in variable.dims:
            given, stored = variable.transpose(*stored_dims[name]).values, np.asarray(array[...])
            if not _equal(given, stored, _slack(name, stored)):
                return f"{name} is {_span(given)}, not {_span(stored)}"
    return None


def _slack(name: str, stored: np.ndarray) -> float:
    """How far a coordinate may be off: 1% of a cell, or rounding where there are no cells."""
    if stored.dtype.kind != "f" or name in (LEAD, MEMBER):
        return 0.0
    if stored.ndim == 1 and len(stored) > 1:
        return SAME_PLACE * float(abs(np.diff(stored)).min())
    return _rounding(stored)


def _span(values: np.ndarray) -> str:
    return f"{values.flat[0]}" if values.size == 1 else f"{values.flat[0]} to {values.flat[-1]}"


def _listing(names: Iterable[Hashable]) -> str:
    return ", ".join(sorted(map(str, names))) or "nothing"
