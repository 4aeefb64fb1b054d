"""Any weather as daily drivers on a coarse grid over a record, read only where it is needed."""

from __future__ import annotations

import threading
import time
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from xdyad._files import PathLike, redact, sources_of
from xdyad._threads import map_ahead
from xdyad.cf.detect import find_axes, find_beside
from xdyad.cf.forcings import DRIVERS, FORCINGS, find_forcings, is_upward
from xdyad.cf.frames import frame_dates
from xdyad.cf.grid import as_slice, spacing, wrap_longitude
from xdyad.cf.leads import many_starts, run_names
from xdyad.cf.names import LEAD, MEMBER, START
from xdyad.cf.time import DAY, Calendar, show_time
from xdyad.cf.units import Conversion, conversion_to, stated_units
from xdyad.errors import InputError, LateDataError
from xdyad.record.interpolation import along_axis, weights_between
from xdyad.record.lazy import loaded
from xdyad.record.mesh import find_mesh, regular_mesh
from xdyad.record.record import Record

SKILL = (
    1.0,
    0.98,
    0.96,
    0.93,
    0.88,
    0.82,
    0.74,
    0.65,
    0.56,
    0.48,
    0.41,
    0.35,
    0.29,
    0.24,
    0.2,
    0.17,
)
"""The correlation of a weather forecast's daily anomalies with the truth, by day from its issue."""
_BLOCK_DEGREES, _LARGEST_BLOCK_DEGREES, _USUAL_BLOCKS = 0.5, 1.25, 1024
_ENOUGH_OF_A_DAY = 0.8
_OLDER_RUNS = 4
_VALUES_AT_ONCE = 2**24
_FARTHEST_STATION_DEGREES = 3
_HOUR = 3600


class Blocks:
    """Squares of about half a degree over a record: the scale at which weather drives a sea."""

    def __init__(self, record: Record) -> None:
        grid, axes = record.grid, [record.data[dim].values for dim in record.grid.dims]
        sides = np.array([spacing(axis) * len(axis) for axis in axes])
        degrees = np.sqrt(sides.prod() / _USUAL_BLOCKS).clip(_BLOCK_DEGREES, _LARGEST_BLOCK_DEGREES)
        self.shape = tuple(np.rint(sides / degrees).astype(int).clip(2, grid.shape).tolist())
        self.periodic = grid.periodic
        self.latitude, self.longitude = (
            axis[0] - spacing(axis) / 2 + (np.arange(count) + 0.5) * side / count
            for axis, side, count in zip(axes, sides, self.shape, strict=True)
        )
        self.degrees = spacing(self.latitude)
        self.mesh = regular_mesh(self.latitude, self.longitude)
        pairs = list(
            zip(axes, (self.latitude, self.longitude), (0, 360 * grid.periodic), strict=True)
        )
        self._down = [along_axis(*pair).toarray().astype(np.float32) for pair in pairs]
        self._up = [along_axis(b, a, period).toarray().astype(np.float32) for a, b, period in pairs]

    def sums(self, cells: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """From (..., y, x) on some `rows` to what they add to each block's mean."""
        across = cells.reshape(-1, cells.shape[-1]) @ self._down[1].T
        return self._down[0][:, rows] @ across.reshape(*cells.shape[:-1], -1)

    def on_cells(self, blocks: np.ndarray) -> np.ndarray:
        """From (..., block row, block column) to (..., y, x), linearly."""
        down = self._up[0] @ blocks.astype(np.float32, copy=False)
        return (down.reshape(-1, down.shape[-1]) @ self._up[1].T).reshape(*down.shape[:-1], -1)

    def gaussian(self, degrees: float, every: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Weights (new, old) along each axis that peak at 1, about the middle of `every` blocks."""
        squeeze = max(np.cos(np.radians(self.latitude)).mean(), 0.3)
        weights = []
        for axis, scale, wraps in (
            (self.latitude, 1, False),
            (self.longitude, squeeze, self.periodic),
        ):
            centres = [part.mean() for part in np.array_split(axis, -(-len(axis) // every))]
            apart = np.subtract.outer(centres, axis)
            apart = scale * (wrap_longitude(apart) if wraps else apart) / degrees
            # Cut off, since the far tail would be denormal numbers, which are slow.
            weights.append(np.where(abs(apart) < 5, np.exp(-(apart**2) / 2), 0).astype(np.float32))
        return weights[0], weights[1]

    @property
    def square_degrees(self) -> np.ndarray:
        """(block row, 1): each block's area, in squares of a degree of latitude."""
        width = spacing(self.longitude) * np.cos(np.radians(self.latitude))
        return (spacing(self.latitude) * width)[:, None].astype(np.float32)


class DailyCache:
    """Arrays by day, read in runs when first asked for, of which about `most` are kept."""

    def __init__(self, read: Callable[[np.ndarray], np.ndarray], most: int) -> None:
        self._read, self._most = read, most
        self._held: dict[int, np.ndarray] = {}
        self._lock = threading.Lock()

    def __call__(self, days: np.ndarray) -> np.ndarray:
        """(day, ...) for ascending `days`."""
        wanted = days.tolist()
        with self._lock:
            if absent := [day for day in wanted if day not in self._held]:
                if len(self._held) > self._most:
                    self._held = {day: self._held[day] for day in wanted if day in self._held}
                read = self._read(np.array(absent))
                self._held |= {day: each.copy() for day, each in zip(absent, read, strict=True)}
            return np.stack([self._held[day] for day in wanted])


class Outlook(NamedTuple):
    """The weather after one start, as it was known then."""

    drivers: np.ndarray
    """(member, day, driver, block row, block column); NaN where there is none."""
    skill: np.ndarray
    """(day,) the correlation to expect of one member with the truth; 0 where there is none."""
    issued: str
    """The time of the newest run used; empty for an analysis."""


class Weather:
    """The drivers of one record's sea, over its positions. It pickles without what it has read.

    Args:
        weather: A series, runs over (issue time, lead), or an ensemble of either. Or their path,
            pattern or catalog name.
        record: A daily record on the globe.
        analysis: A series to take past days from, in place of each run's first hours.
    """

    def __init__(
        self,
        weather: xr.Dataset | xr.DataArray | PathLike,
        record: Record,
        analysis: xr.Dataset | None = None,
    ) -> None:
        if not record.grid.geographic or record.step_days != 1:
            raise InputError(
                "weather= needs a daily record with latitudes, longitudes and dates. Leave it out."
            )
        if isinstance(weather, xr.DataArray):
            ds = weather.to_dataset(name=weather.name or "weather")
        elif isinstance(weather, xr.Dataset):
            ds = weather
        else:
            from xdyad.sources import open_weather

            ds, analysis = open_weather(weather)
        self.ds, self._analysis, self.record, self.blocks = ds, analysis, record, Blocks(record)
        self.source = redact(str(ds.attrs.get("source") or next(iter(sources_of(ds)), "unnamed")))
        parts = [ds] if analysis is None else [analysis, ds]
        roles = _usable_roles(parts)
        self.drivers = [name for name, row in DRIVERS.items() if roles & {*row.needs}]
        self._sources = [_Source(part, roles, self.drivers, self.blocks) for part in parts]
        self._runs = self._sources[-1]
        calendar = record.clock.calendar
        assert calendar is not None
        if calendar.days_a_year != self._runs.calendar.days_a_year:
            raise InputError(
                f"The weather's calendar, {self._runs.calendar.name or 'standard'}, is not the "
                "sea's. Convert it with weather.convert_calendar()."
            )
        self._first_day = int(calendar.days(record.times([0]))[0])
        self.first = min(source.first_day for source in self._sources) - self._first_day
        """The position of the first day that there is."""
        # Each past day of an ensemble costs the reading of a whole run.
        budget = 2**20 // np.prod(self.blocks.shape) if self._sources[0].members == 1 else 0
        self.most_days = int(np.clip(budget, 90, 8 * 365))
        """How far back a response is learned."""
        self.past = DailyCache(self._read_past, 2 * self.most_days)
        """(day, driver, block row, block column) at some positions, as known when each ended."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Weather, (self.ds, self.record, self._analysis)

    def serves(self, record: Record) -> bool:
        """Whether another record has the same grid and first day."""
        first = record.times([0])[0] == self.record.times([0])[0]
        return first and all(
            record.data[dim].variable.equals(self.record.data[dim].variable)
            for dim in self.record.grid.dims
        )

    @property
    def covered(self) -> np.ndarray:
        """(block row, block column): where the weather's grid reaches."""
        return self._runs.covered

    def outlook(self, start: int, days: int) -> Outlook:
        """Up to `days` after a start, each from the latest run issued by the end of its day."""
        today, runs = self._first_day + start, self._runs
        wanted = today + 1 + np.arange(max(min(days, runs.last_day - today), 1))
        drivers, issued = runs.read(wanted, np.full(len(wanted), today))
        known = np.isfinite(drivers[0, :, 0]).any((1, 2))
        lead = np.where(np.isnan(issued), 0, wanted - issued // DAY)
        skill = np.interp(lead, [*range(len(SKILL)), 30], [*SKILL, 0]) * known
        if not (forecast := known & (lead > 0)).any():
            return Outlook(drivers, skill, "")
        stamp = runs.calendar.labels(issued[forecast].max(keepdims=True).astype(np.int64))
        return Outlook(drivers, skill, str(stamp[0]).replace(" ", "T")[:16])

    def refuse_uncovered(self, starts: np.ndarray) -> None:
        """Raise unless the dates reach the day after some start. Nothing is read."""
        days, runs = self._first_day + starts, self._runs
        if any(runs.covering(day + 1, day) for day in days[::-1].tolist()):
            return
        first, last, start = (
            show_time(self.record.times([day - self._first_day])[0])
            for day in (runs.first_day, runs.last_day, days[-1])
        )
        if runs.first_day <= days[-1] + 1 <= runs.last_day:
            raise InputError(
                f"The weather has no whole day after the start, {start}, that was issued by the "
                "end of that day. Give an earlier run too, or a later init=."
            )
        raise (LateDataError if runs.last_day <= days[0] else InputError)(
            f"The weather runs from {first} to {last}, and misses the days after the start, "
            f"{start}. Give weather that runs past the start, or another init=."
        )

    def _read_past(self, positions: np.ndarray) -> np.ndarray:
        days = self._first_day + positions
        result = np.full((len(days), len(self.drivers), *self.blocks.shape), np.nan, np.float32)
        for source in self._sources:
            if (absent := np.isnan(result[:, 0]).all((1, 2))).any():
                result[absent] = source.read(days[absent], days[absent])[0].mean(0)
        return result


def checksum(*arrays: np.ndarray) -> str:
    """A hash of some values."""
    return " ".join(str(zlib.crc32(np.ascontiguousarray(each).data)) for each in arrays)


def _usable_roles(parts: Sequence[xr.Dataset]) -> set[str]:
    roles = set.intersection(*(set(find_forcings(part)) for part in parts))
    for pair in ({"u", "v"}, {"stress_u", "stress_v"}):
        roles -= set() if pair <= roles else pair
    if not roles & {*DRIVERS["wind_speed"].needs}:
        raise InputError(
            f"The weather has no wind among {list(map(str, parts[-1].data_vars))}. It needs both "
            "components, the speed or the stress: name them u10 and v10, wind_speed, or taux and "
            "tauy, or give them CF standard names."
        )
    # Read nothing that a better variable makes needless.
    for better, rest in (
        ("humidity", {"dew_point", "relative_humidity"}),
        ("dew_point", {"relative_humidity"}),
        ("net_heat", {"shortwave", "longwave", "latent", "sensible"}),
    ):
        roles -= rest if better in roles else set()
    return roles


class _Source:
    """One Dataset of weather, as runs. A series is one run, which has no time of issue."""

    def __init__(self, ds: xr.Dataset, roles: set[str], drivers: list[str], blocks: Blocks) -> None:
        self.names = {role: name for role, name in find_forcings(ds).items() if role in roles}
        self.drivers, self.blocks = drivers, blocks
        labels, first = run_names(ds), next(iter(self.names.values()))
        self.has_runs = all(name and ds[name].ndim == 1 for name in (labels.start, labels.lead))
        self.has_runs &= self.has_runs and ds[labels.start].dims != ds[labels.lead].dims
        self.forecast_from, self.stated = np.nan, False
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

    def covering(self, day: int, known_by: int) -> list[int]:
        """The runs that were issued by the end of `known_by` and cover `day`, newest first."""
        if not self.has_runs:
            early = self.stated and day > known_by and self.forecast_from >= (known_by + 1) * DAY
            return [0] if not early and self._covers(0, np.array([day]))[0] else []
        reach = self.issued + self._spans[1, -1] > day * DAY
        runs = np.flatnonzero((self.issued < (known_by + 1) * DAY) & reach)
        newest = runs[np.argsort(-self.issued[runs], kind="stable")][: 4 * _OLDER_RUNS]
        return [run for run in newest.tolist() if self._covers(run, np.array([day]))[0]]

    def _covers(self, run: int, days: np.ndarray) -> np.ndarray:
        return self._shares(run, days).sum(1) >= _ENOUGH_OF_A_DAY

    def read(self, days: np.ndarray, known_by: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Drivers (member, day, driver, block row, block column), and each day's time of issue."""
        shape = self.members, len(days), len(self.drivers), *self.blocks.shape
        drivers, issued = np.full(shape, np.nan, np.float32), np.full(len(days), np.nan)
        if self.has_runs:
            choices = list(map(self.covering, days.tolist(), known_by.tolist()))
        else:
            early = self.stated & (days > known_by) & (self.forecast_from >= (known_by + 1) * DAY)
            choices = [[0] if usable else [] for usable in self._covers(0, days) & ~early]
        samples_a_day = DAY // min(self.step, DAY) * self.members * self.weights.shape[1]
        at_once = max(_VALUES_AT_ONCE // samples_a_day, 1)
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
            results = map_ahead(lambda piece: self._daily(piece[0], days[piece[1]]), pieces, 4)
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
