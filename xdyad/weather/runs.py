"""One Dataset of weather, in any form and units, read as daily drivers on blocks."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np
import xarray as xr
from scipy import sparse

from xdyad._threads import map_ahead
from xdyad.cf.detect import find_axes, find_beside
from xdyad.cf.forcings import DRIVERS, FORCINGS, find_forcings, is_upward
from xdyad.cf.frames import frame_dates
from xdyad.cf.grid import as_slice, wrap_longitude
from xdyad.cf.leads import many_starts, run_names
from xdyad.cf.names import LEAD, MEMBER, START
from xdyad.cf.time import DAY, Calendar
from xdyad.cf.units import Conversion, conversion_to, stated_units
from xdyad.errors import InputError
from xdyad.record.interpolation import weights_between
from xdyad.record.lazy import loaded
from xdyad.record.mesh import find_mesh
from xdyad.weather.blocks import Blocks

_ENOUGH_OF_A_DAY = 0.8
_OLDER_RUNS = 4
_VALUES_AT_ONCE = 2**24
_FARTHEST_STATION_DEGREES = 3
_HOUR = 3600


class Runs:
    """One Dataset of weather, as runs. A series is one run, which has no time of issue."""

    def __init__(self, ds: xr.Dataset, roles: set[str], drivers: list[str], blocks: Blocks) -> None:
        self.names = {role: name for role, name in find_forcings(ds).items() if role in roles}
        self.drivers, self.blocks = drivers, blocks
        labels, first = run_names(ds), next(iter(self.names.values()))
        axes = {
            ds[name].dims for name in (labels.start, labels.lead) if name and ds[name].ndim == 1
        }
        self.has_runs = len(axes) == 2
        self.forecast_from, self.stated = np.nan, False
        self._covered: dict[int, bool] = {}
        if self.has_runs:
            ds = many_starts(ds)
            self.calendar, self.sample_dim = Calendar.of(ds[START].values), LEAD
            self.issued = self.calendar.seconds(ds[START].values)
            seconds = ds[LEAD].values.astype("m8[s]").astype(np.int64)
        else:
            seconds = self._series(ds, first, labels.valid, labels.start)
            self.issued = np.zeros(1, np.int64)
        self.order = np.unique(seconds, return_index=True)[1]
        self.seconds = seconds[self.order]
        self.step = _step(self.seconds)
        self.member_dim = MEMBER if self.has_runs else labels.member
        self.members = ds[first].sizes.get(self.member_dim, 1)
        self._place(ds, first)
        self.variables = {role: self._variable(ds, name) for role, name in self.names.items()}
        self.conversions = {role: self._conversion(role) for role in self.names}
        ends = self.issued.min() + self.seconds[0], self.issued.max() + self.seconds[-1]
        self.first_day, self.last_day = (int(end // DAY) for end in ends)

    def _series(
        self, ds: xr.Dataset, name: str, valid: str | None, start: str | None
    ) -> np.ndarray:
        """The seconds of a series' samples. Notes from when on they are a forecast."""
        valid = valid if valid and ds[valid].ndim == 1 else find_beside(ds, name, "time")
        if valid is None or ds[valid].ndim != 1:
            raise InputError(f"The weather's {name!r} has no time axis. Give several days of it.")
        labels = frame_dates(ds, valid)
        self.calendar, self.sample_dim = Calendar.of(labels), str(ds[valid].dims[0])
        seconds, now = self.calendar.seconds(labels), time.time()
        if start and ds[start].size == 1:
            self.forecast_from = float(self.calendar.seconds(ds[start].values.ravel())[0])
        elif 0 < seconds.max() - now < 400 * DAY:  # further ahead, it is a climate run
            self.forecast_from = now // DAY * DAY
        self.stated = bool(start and ds[start].size == 1)
        return seconds

    def _place(self, ds: xr.Dataset, name: str) -> None:
        """Find the rows and columns to read, and their weights (block, point)."""
        blocks, run_dims = self.blocks, {START, self.sample_dim, self.member_dim}
        target = blocks.mesh
        self.region: dict[str, np.ndarray] = {}
        if all(size == 1 or dim in run_dims for dim, size in ds[name].sizes.items()):
            _refuse_far_station(ds, name, blocks)
            self.weights = sparse.csr_array(np.ones((np.prod(blocks.shape), 1), np.float32))
        else:
            mesh = find_mesh(ds, find_axes(ds, name))
            weights = weights_between(mesh, target) if mesh.geographic else None
            if weights is None:
                found = mesh.extent if mesh.geographic else "a grid with no latitudes"
                raise InputError(
                    f"The weather covers {found}, and misses the sea, {target.extent}. Give "
                    "weather for that region."
                )
            whole = sparse.kron(weights.rows, weights.cols, "csr")
            whole = sparse.csr_array(whole if weights.scatter is None else whole @ weights.scatter)
            whole.eliminate_zeros()
            stored = (np.unique(place, return_index=True)[1] for place in mesh.places)
            used = np.divmod(whole.indices, mesh.shape[1])
            (rows, row), (cols, col) = (
                np.unique(index[at], return_inverse=True)
                for index, at in zip(stored, used, strict=True)
            )
            self.region = dict(zip(mesh.dims, (rows, cols), strict=True))
            matrix = whole.data.astype(np.float32), row * len(cols) + col, whole.indptr
            self.weights = sparse.csr_array(matrix, (whole.shape[0], len(rows) * len(cols)))
        self.covered = (self.weights.sum(1) > 0.5).reshape(blocks.shape)

    def _variable(self, ds: xr.Dataset, name: str) -> xr.Variable:
        item = ds.variables[name]
        known = {START, self.sample_dim, self.member_dim, *self.region}
        stray = [dim for dim in item.dims if dim not in known]
        if wide := [dim for dim in stray if item.sizes[dim] > 1]:
            raise InputError(
                f"The weather's {name!r} also lies over {wide[0]!r}. Choose the level nearest the "
                f"sea, as in weather.isel({wide[0]}=0), or drop the variable."
            )
        return item[dict.fromkeys(stray, 0)]

    def _conversion(self, role: str) -> tuple[Conversion, bool]:
        """To the formulas' units, and whether the values add up from each run's start."""
        name, item, wanted = self.names[role], self.variables[role], FORCINGS[role].units
        mend = f"as in weather[{name!r}].attrs['units'] = {wanted!r}, or drop it"
        if (units := stated_units(item.attrs)) is None:
            raise InputError(f"The weather's {name!r} has no units. State them, {mend}.")
        sign = -1 if is_upward(role, item) else 1
        accumulated = wanted == "W m-2" and "J" in units
        try:
            found = conversion_to("J m-2" if accumulated else wanted, units, name)
        except InputError as error:
            raise InputError(
                f"The weather's {name!r} is in {units!r}, which is unknown, or does not convert to "
                f"{wanted}. State its real units, {mend}."
            ) from error
        step_type = item.attrs.get("GRIB_stepType") or item.attrs.get("step_type")
        from_start = accumulated and step_type == "accum" and (self.has_runs or self.stated)
        if accumulated and not from_start and (self.has_runs or self.step != _HOUR):
            raise InputError(
                f"The weather's {name!r} is in {units}, and does not say over how long it adds up. "
                "Divide it by those seconds (3600 for ERA5) and label it 'W m-2', or drop it."
            )
        scale = sign * found.scale / (_HOUR if accumulated and not from_start else 1)
        return Conversion(units, scale, found.offset), from_start

    @cached_property
    def _spans(self) -> np.ndarray:
        """(2, sample): the seconds from a run's issue that each sample stands for."""
        gaps = np.diff(self.seconds, append=self.seconds[-1] + 2 * DAY)
        if self.step >= DAY:
            return np.array([self.seconds, self.seconds + DAY])
        before = np.concatenate([[self.step], gaps[:-1]])
        lengths = np.where(gaps <= DAY / 2, gaps, np.where(before <= DAY / 2, before, self.step))
        return np.array([self.seconds, self.seconds + lengths])

    def _shares(self, run: int, days: np.ndarray) -> sparse.csr_array:
        """(day, sample): the share of each day that each covers."""
        begins, ends = self._spans + self.issued[run]
        if self.step >= DAY:  # a daily mean is its day's, whatever its stamp
            begins = (begins + 30) // DAY * DAY
            ends = begins + DAY
        firsts, stops = (
            ends.searchsorted(days * DAY, "right"),
            begins.searchsorted((days + 1) * DAY),
        )
        counts = (stops - firsts).clip(0)
        edges = np.concatenate([[0], counts.cumsum()])
        samples = np.arange(edges[-1]) + (firsts - edges[:-1]).repeat(counts)
        midnight = days.repeat(counts) * DAY
        shares = np.minimum(ends[samples], midnight + DAY) - np.maximum(begins[samples], midnight)
        shape = len(days), len(self.seconds)
        return sparse.csr_array(((shares / DAY).astype(np.float32), samples, edges), shape)

    def choices(self, days: np.ndarray, known_by: np.ndarray) -> list[list[int]]:
        """For each day, the runs that cover it and were issued by the end of the day beside it.

        They are the few newest, and the newest comes first.
        """
        cutoffs = (known_by + 1) * DAY
        if not self.has_runs:
            too_new = self.stated & (days > known_by) & (self.forecast_from >= cutoffs)
            return [[0] if usable else [] for usable in self._covers(0, days) & ~too_new]
        return [
            list(islice(self._covering(day, cutoff), _OLDER_RUNS))
            for day, cutoff in zip(days.tolist(), cutoffs.tolist(), strict=True)
        ]

    def _covering(self, day: int, cutoff: int) -> Iterator[int]:
        reaches = self.issued + self._spans[1, -1] > day * DAY
        runs = np.flatnonzero((self.issued < cutoff) & reaches)
        for run in runs[np.argsort(-self.issued[runs], kind="stable")].tolist():
            # All runs have the same leads, so only the time from the issue matters.
            if (ahead := day * DAY - int(self.issued[run])) not in self._covered:
                self._covered[ahead] = bool(self._covers(run, np.array([day]))[0])
            if self._covered[ahead]:
                yield run

    def _covers(self, run: int, days: np.ndarray) -> np.ndarray:
        return self._shares(run, days).sum(1) >= _ENOUGH_OF_A_DAY

    def read(self, days: np.ndarray, known_by: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Drivers (member, day, driver, block row, block column), and each day's time of issue."""
        shape = self.members, len(days), len(self.drivers), *self.blocks.shape
        drivers, issued = np.full(shape, np.nan, np.float32), np.full(len(days), np.nan)
        choices = self.choices(days, known_by)
        # Threads hide a remote store's delays. Dask has its own, and a worker must not wait for it.
        threads = 0 if any(item.chunks for item in self.variables.values()) else 4
        samples_a_day = DAY // min(self.step, DAY) * self.members * self.weights.shape[1]
        at_once = max(_VALUES_AT_ONCE // samples_a_day, 1)

        def daily(piece: tuple[int, np.ndarray]) -> np.ndarray:
            return self._daily(piece[0], days[piece[1]])

        # A run that is still being written holds NaN, and the one before it then serves.
        for age in range(_OLDER_RUNS):
            absent = np.isnan(drivers[0, :, 0]).all((1, 2))
            runs = np.array([each[age] if each[age:] else -1 for each in choices])
            pieces = [
                (run, own[first : first + at_once])
                for run in np.unique(runs[absent & (runs >= 0)]).tolist()
                for own in [np.flatnonzero(absent & (runs == run))]
                for first in range(0, len(own), at_once)
            ]
            results = (
                map_ahead(daily, pieces, threads) if threads and pieces[1:] else map(daily, pieces)
            )
            for (run, some), values in zip(pieces, results, strict=True):
                drivers[:, some] = values
                issued[some] = self.issued[run] if self.has_runs else self.forecast_from
        return drivers, issued

    def _daily(self, run: int, days: np.ndarray) -> np.ndarray:
        """(member, day, driver, block row, block column): means over one run's whole days."""
        shares = self._shares(run, days)
        samples = np.unique(shares.indices)
        shares, given = shares[:, samples], self._values(run, samples)
        result = np.empty(
            (len(self.drivers), len(days) * self.members, self.weights.shape[0]), np.float32
        )
        for name, blocks in zip(self.drivers, result, strict=True):
            steps = DRIVERS[name].formula(given).reshape(len(samples), -1)
            daily = _known_mean(shares, steps, _ENOUGH_OF_A_DAY).reshape(len(blocks), -1)
            blocks[:] = _known_mean(self.weights, daily.T, 0.05).T
        result = result.reshape(len(self.drivers), len(days), self.members, *self.blocks.shape)
        return result.transpose(2, 1, 0, 3, 4)

    def _values(self, run: int, samples: np.ndarray) -> dict[str, np.ndarray]:
        """Each forcing as (sample, member, y, x), in the formulas' units."""
        parts, later = [], (samples + 1).clip(max=len(self.seconds) - 1)
        for role, item in self.variables.items():
            # A flux is the mean over the step that ends at its stamp.
            ends_step = FORCINGS[role].units == "W m-2" and self.step < DAY
            taken = (
                [later, samples] if self.conversions[role][1] else [later if ends_step else samples]
            )
            for some in taken:
                key = {START: run, self.sample_dim: self.order[some], **self.region}
                key = {
                    dim: as_slice(at) if np.ndim(at) else at
                    for dim, at in key.items()
                    if dim in item.dims
                }
                parts.append(item[key])
        sizes = {self.sample_dim: len(samples), self.member_dim or MEMBER: self.members}
        sizes |= {dim: len(at) for dim, at in self.region.items()}
        arrays = (
            xr.Variable(part.dims, values).set_dims(sizes).values.astype(np.float32)
            for part, values in zip(parts, loaded(parts), strict=True)
        )
        given = {}
        for role, (conversion, from_start) in self.conversions.items():
            values = next(arrays)
            if from_start:
                seconds = (self.seconds[later] - self.seconds[samples]).astype(np.float32)
                seconds[seconds == 0] = np.nan
                values = ((values - np.nan_to_num(next(arrays))).T / seconds).T
            given[role] = self._screened(role, conversion.to_standard(values))
        return given

    def _screened(self, role: str, values: np.ndarray) -> np.ndarray:
        low, high = FORCINGS[role].limits
        impossible = (values < low) | (values > high)
        if not impossible.any():
            return values
        # A fill value is one number; a wrong label spoils many different ones.
        if impossible.sum() > np.isfinite(values).sum() / 2 and np.ptp(values[impossible]) > 0:
            name, units = self.names[role], self.conversions[role][0].units
            raise InputError(
                f"The weather's {name!r} is labelled {units!r}, which makes it "
                f"{np.median(values[impossible]):.4g} {FORCINGS[role].units}. Set its real units "
                f"in weather[{name!r}].attrs['units']."
            )
        return np.where(impossible, np.float32(np.nan), values)


def _step(seconds: np.ndarray) -> int:
    """The shortest usual step of the weather, which may be a day at most."""
    step = int(np.quantile(np.diff(seconds), 0.1, method="lower")) if len(seconds) > 1 else DAY
    if step > 1.1 * DAY:
        raise InputError(
            f"The weather has steps of {step / DAY:g} days. It must be daily or finer."
        )
    return DAY if step > 0.9 * DAY else step


def _known_mean(weights: sparse.csr_array, values: np.ndarray, least: float) -> np.ndarray:
    """`weights @ values` over the values that are known; NaN where they weigh under `least`."""
    known = np.isfinite(values)
    if known.all():
        total = weights.sum(1)[:, None]
    else:
        total, values = weights @ known.astype(np.float32), np.where(known, values, 0)
    return weights @ values / np.where(total < least, np.float32(np.nan), total)


def _refuse_far_station(ds: xr.Dataset, name: str, blocks: Blocks) -> None:
    """A station's series serves the whole region, if it lies near or states no place."""
    places = [find_beside(ds, name, role) for role in ("latitude", "longitude")]
    if all(places):
        north, east = (float(ds[place].values.ravel()[0]) for place in places)
        apart = blocks.latitude - north, wrap_longitude(blocks.longitude - east)
        if max(abs(each).min() for each in apart) > _FARTHEST_STATION_DEGREES:
            raise InputError(
                f"The weather is from {north:g} N, {east:g} E, and misses the sea, "
                f"{blocks.mesh.extent}. Give weather for that region."
            )
