"""A record's climatology: running, as it was known at each start, and stored."""

from __future__ import annotations

import bisect
import math
import tempfile
import threading
import weakref
from typing import IO, Any, NamedTuple

import numpy as np
import xarray as xr

from xdyad._files import refuse_later_format
from xdyad._threads import serial_blas
from xdyad.cf.time import show_time
from xdyad.diagnostics.regression import (
    FEWEST_FRAMES,
    HARMONICS,
    LEADS,
    Scan,
    continued,
    evaluate,
    steps_in_years,
)
from xdyad.errors import InputError
from xdyad.record.record import Field, Record, stored_chunks
from xdyad.record.standardize import as_record

FORMAT = 1
REMAKE = "Make one with ds.dyad.climatology() from earlier dates of the same data."


def space_dims(record: Record) -> list[str]:
    return [dim for dim in ("task", *record.grid.dims) if dim in record.data.dims]


def coverage_stamp(record: Record, position: int) -> str | float:
    """A day or step number that sorts, in any calendar, and can be an attribute."""
    time = record.times([position])[0]
    return float(time) if record.clock.calendar is None else show_time(time)


class StoredClimatology(NamedTuple):
    """One field of a stored climatology, as arrays on a sea's grid."""

    coefficients: np.ndarray
    """(task, term, component, y, x)."""
    damping: np.ndarray
    """(task, lead)."""
    epoch: float
    days: float


def read_stored(given: xr.Dataset, record: Record, field: Field) -> StoredClimatology:
    """Check that `given` serves this field, and take out the part that covers its grid."""
    _check_kind(given, record)
    if absent := [name for name in field.names if not {name, f"{name}_damping"} <= set(given)]:
        held = [str(name).removesuffix("_damping") for name in given if "lead" in given[name].dims]
        raise InputError(f"The climatology lacks {absent[0]!r}; it holds {held}. {REMAKE}")
    for name in field.names:
        units, expected = given[name].attrs.get("units"), record.data[name].attrs.get("units", "1")
        if units != expected:
            raise InputError(f"The climatology has {name!r} in {units}, not {expected}. {REMAKE}")
        _check_level(given[name], record.data[name])
    given = _on_grid(given, record, field.names[0])
    if "task" not in given.dims:
        given = given.expand_dims("task")
    first = field.names[0]
    suffixes = ("", "_trend", "_cosine", "_sine") if f"{first}_trend" in given else ("",)

    def terms(name: str) -> np.ndarray:
        values = given.variables[name].transpose("task", ..., *record.grid.dims).values
        return values.reshape(record.tasks, -1, 1, *record.grid.shape)

    components = [np.concatenate([terms(name + s) for s in suffixes], 1) for name in field.names]
    return StoredClimatology(
        np.concatenate(components, 2, dtype=np.float32),
        given[f"{first}_damping"].transpose("task", "lead").values.astype(np.float32),
        float(given.attrs["trend_epoch_year"]),
        float(given.attrs["days_of_data"]),
    )


def _check_kind(given: xr.Dataset, record: Record) -> None:
    version = given.attrs.get("xdyad_climatology_format") if isinstance(given, xr.Dataset) else None
    if version is None:
        raise InputError(
            f"climatology= got a {type(given).__name__} that xdyad did not fit. {REMAKE}"
        )
    refuse_later_format("The climatology", version, FORMAT, InputError)
    if not np.isclose(given.attrs["step_days"], record.step_days, rtol=0.05, equal_nan=True):
        found, expected = (
            "numbered steps" if math.isnan(days) else f"steps of {days:g} days"
            for days in (given.attrs["step_days"], record.step_days)
        )
        raise InputError(f"The climatology has {found}, but the data have {expected}. {REMAKE}")


def _check_level(fitted: xr.DataArray, data: xr.DataArray) -> None:
    """Compare metres if both have them, else the levels' names; an unstated level passes."""
    levels = [
        f"{float(each.depth):.4g} m"
        if "depth" in fitted.coords and "depth" in data.coords
        else each.attrs.get("source_level")
        for each in (fitted, data)
    ]
    if all(levels) and levels[0] != levels[1]:
        raise InputError(
            f"The climatology of {data.name!r} is from another level, {levels[0]}, than the data, "
            f"{levels[1]}. Give climatology() the same depth=."
        )


def _on_grid(given: xr.Dataset, record: Record, name: str) -> xr.Dataset:
    """The cells and tasks of the sea, which may be a part of what was fitted."""
    if set(given[name].dims) != set(space_dims(record)):
        raise InputError(
            f"The climatology of {name!r} lies over {given[name].dims}, "
            f"but the data over {tuple(space_dims(record))}. {REMAKE}"
        )
    for dim in space_dims(record):
        held, wanted = given[dim].to_index(), record.data[dim].to_index()
        if held.equals(wanted):
            continue
        if dim == "task" or dim not in record.data.coords:
            labelled = dim in record.data.coords and held.is_unique
            index = held.get_indexer(wanted) if labelled else np.array([-1])
        else:
            cell = np.abs(np.diff(wanted)).min(initial=1.0)
            west = held.min() - cell / 2
            turned = (wanted - west) % 360 + west if dim == "longitude" else wanted
            index = held.get_indexer(turned, method="nearest", tolerance=cell / 20)
        if (index < 0).any():
            raise InputError(
                f"The climatology is on another grid: its {dim} has {len(held)} values from "
                f"{held[0]} to {held[-1]}, the data's {len(wanted)} from {wanted[0]} to "
                f"{wanted[-1]}. {REMAKE}"
            )
        given = given.isel({dim: index})
    return given


def refuse_leak(given: xr.Dataset | None, record: Record, starts: Any) -> None:
    """Raise if `given` was fitted on a date after the earliest of `starts` (positions)."""
    if given is None:
        return
    _check_kind(given, record)
    last, start = given.attrs["time_coverage_end"], coverage_stamp(record, int(np.min(starts)))
    if last > start:
        raise InputError(
            f"The climatology was fitted on data up to {last}, so a forecast from {start} would "
            f"see its own future. Pass ds.dyad.climatology(until={start!r}), or no climatology."
        )


ALL = slice(None)
BYTES_IN_MEMORY = 2**27


def refit_stops(record: Record) -> list[int]:
    """The lengths of record, in steps, at which the climatology is fitted anew.

    They are counted from the first frame, so later frames never move them.
    """
    year, two_years = steps_in_years(record, 1), steps_in_years(record, 2)
    stops, stop = [], FEWEST_FRAMES
    while stop <= record.positions[-1] + 1:
        stops.append(stop)
        following = stop + min(stop // 8, year)
        stop = int(min(following, two_years) if stop < two_years else following)
    return stops


class RunningClimatology:
    """A field's climatology, which for any start has seen no later frame.

    It is refitted only at `refit_stops`, in one pass over the record that goes no further than it
    must. Threads may share it; a pickled copy starts again. With `given`, a Dataset from
    `climatology()`, nothing is read: call `refuse_leak` for the starts.
    """

    def __init__(self, record: Record, field: Field, given: xr.Dataset | None = None) -> None:
        self.record, self.field = record, field
        self._stored = given
        self._given = None if given is None else read_stored(given, record, field)
        self._stops = refit_stops(record)
        self._epoch = float(record.years(np.array([0]))[0])
        self._scan: Scan | None = None
        self._fits = _Shelf()
        self._damping: dict[tuple[int, int], np.ndarray] = {}
        self._days = {0: 0.0}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RunningClimatology, (self.record, self.field, self._stored)

    def stop(self, start: int) -> int:
        """Frames before this position are behind the normals of `start`; 0 if none or given.

        Starts with the same stop have the same climatology.
        """
        passed = bisect.bisect_right(self._stops, start + 1)
        return self._stops[passed - 1] if passed and self._given is None else 0

    def days(self, start: int) -> float:
        """Days of data behind the normals of `start`; 0 while there are none."""
        if self._given is not None:
            return self._given.days
        stop = self.stop(start)
        with self._lock:
            if stop not in self._days:
                self._days[stop] = self._scanned(stop).days(stop)
            return self._days[stop]

    def at(
        self, start: int, positions: Any, rows: slice = ALL, cols: slice = ALL, tasks: slice = ALL
    ) -> np.ndarray:
        """(task, position, component, y, x): the normals of `start`, at any `positions`.

        They are NaN on land, in cells not yet seen, and everywhere before the first fit.
        """
        if self._given is not None:
            coefficients, epoch = self._given.coefficients, self._given.epoch
        elif stop := self.stop(start):
            coefficients, epoch = self._fit(stop), self._epoch
        else:
            shape = (self.record.tasks, 1, len(self.field.names), *self.record.grid.shape)
            coefficients, epoch = np.broadcast_to(np.float32(np.nan), shape), self._epoch
        years = self.record.years(np.asarray(positions))
        return evaluate(np.asarray(coefficients[tasks, :, :, rows, cols]), years, epoch)

    def damping(self, start: int, leads: int) -> np.ndarray:
        """(task, lead): the share of an anomaly left 1 to `leads` steps on; 1 before any fit."""
        if self._given is not None:
            return continued(self._given.damping, leads)
        if not (stop := self.stop(start)):
            return np.ones((self.record.tasks, leads), np.float32)
        with self._lock:
            if (stop, leads) not in self._damping:
                scan = self._scanned(stop)
                self._damping[stop, leads] = scan.damping(stop, self._fit(stop), leads)
            return continued(self._damping[stop, leads], leads)

    def covering(self, start: int) -> RunningClimatology:
        """These normals, or for a start before the first fit, ones fitted on its few frames."""
        if self.days(start):
            return self
        early = RunningClimatology(self.record, self.field)
        early._stops = [start + 1]
        return early

    def _fit(self, stop: int) -> np.ndarray:
        with self._lock:
            return self._fits.array(stop, self._scanned(stop).shape(stop))

    def _scanned(self, stop: int) -> Scan:
        """The scan, read on to `stop` if need be. The caller holds the lock."""
        # A read that fails leaves the sums half made, so the scan is kept only on success.
        scan, self._scan = self._scan or Scan(self.record, self.field, self._epoch), None
        if stop > scan.stop:
            # The stored chunk that is read last may as well settle its other stops.
            chunks = self.record.positions[stored_chunks(self.record, self.field, "time")]
            end = chunks[chunks >= stop].min(initial=self.record.positions[-1] + 1)
            stops = [other for other in self._stops if scan.stop < other <= end]
            scan.advance(stops, lambda other: self._fits.array(other, scan.shape(other)))
        self._scan = scan
        return scan


class _Shelf:
    """Float32 arrays by key: in memory up to a limit, and then in a temporary file."""

    def __init__(self) -> None:
        self._held: dict[int, np.ndarray] = {}
        self._offsets: dict[int, int] = {}
        self._file: IO[bytes] | None = None
        self._bytes = 0

    def array(self, key: int, shape: tuple[int, ...]) -> np.ndarray:
        if key not in self._held and key not in self._offsets:
            size = 4 * math.prod(shape)
            if self._bytes + size <= BYTES_IN_MEMORY:
                self._held[key] = np.empty(shape, np.float32)
            else:
                self._offsets[key] = self._bytes
            self._bytes += size
        if key in self._held:
            return self._held[key]
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the shelf)
            weakref.finalize(self, self._file.close)
        # A new map each time, so that pages leave memory with the last reference to them.
        return np.memmap(self._file, np.float32, "r+", self._offsets[key], shape)


@serial_blas()
def climatology(ds: xr.Dataset, **reading: Any) -> xr.Dataset:
    """See `DyadAccessor.climatology`."""
    record = as_record(ds, **reading)
    stop = int(record.positions[-1]) + 1
    epoch = float(np.mean(record.years(record.positions)))
    variables: dict[str, xr.Variable] = {}
    days = math.inf
    for field in record.fields:
        scan = Scan(record, field, epoch)
        variables |= _fitted_variables(scan, stop)
        days = min(days, scan.days(stop))
    if "task" not in record.data.dims:
        variables = {name: variable[0] for name, variable in variables.items()}
    placed = (*space_dims(record), "depth")
    coords = {name: record.data[name].variable for name in placed if name in record.data.coords}
    attrs = {
        "title": "Climatology",
        "xdyad_climatology_format": FORMAT,
        "time_coverage_start": coverage_stamp(record, 0),
        "time_coverage_end": coverage_stamp(record, stop - 1),
        "days_of_data": days,
        "step_days": record.step_days,
        "trend_epoch_year": epoch,
    }
    result = xr.Dataset(variables, coords, attrs).drop_encoding()
    counted = {"lead": "time steps ahead", "harmonic": "cycles a year"}
    return result.assign_coords(
        {
            dim: (dim, np.arange(1, result.sizes[dim] + 1, dtype="int32"), {"long_name": meaning})
            for dim, meaning in counted.items()
            if dim in result.dims
        }
    )


def _fitted_variables(scan: Scan, stop: int) -> dict[str, xr.Variable]:
    coefficients = np.empty(scan.shape(stop), np.float32)
    scan.advance([stop], lambda _: coefficients)
    damping = continued(scan.damping(stop, coefficients, LEADS), LEADS)
    np.copyto(coefficients, np.nan, where=np.isnan(coefficients[:, :1]))
    maps, waves = ("task", *scan.record.grid.dims), ("task", "harmonic", *scan.record.grid.dims)
    variables = {}
    for name, terms in zip(scan.field.names, np.moveaxis(coefficients, 2, 0), strict=True):
        units = scan.record.data[name].attrs.get("units", "1")
        parts = {
            "": (maps, terms[:, 0], "mean", units),
            "_damping": (("task", "lead"), damping, "remaining share of an anomaly", "1"),
        }
        if terms.shape[1] > 1:
            parts |= {
                "_trend": (maps, terms[:, 1], "change in a year", units),
                "_cosine": (waves, terms[:, 2 : 2 + HARMONICS], "cosine amplitude", units),
                "_sine": (waves, terms[:, 2 + HARMONICS :], "sine amplitude", units),
            }
        for suffix, (dims, values, meaning, unit) in parts.items():
            attrs = {"long_name": f"{meaning} of {name}", "units": unit}
            variables[name + suffix] = xr.Variable(dims, values, attrs)
        if level := scan.record.data[name].attrs.get("source_level"):
            variables[name].attrs["source_level"] = level
    return variables
