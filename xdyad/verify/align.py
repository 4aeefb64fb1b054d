"""Line forecasts up with a record that may have other names, units, stamps, levels and cells."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xdyad.cf.detect import Field, Names, find_axes, gridded_variables, names_of, recognised_fields
from xdyad.cf.grid import Grid, as_slice, spacing, wrap_longitude, wraps
from xdyad.cf.leads import is_dated, periods
from xdyad.cf.names import START, VALID, sea_level_datum
from xdyad.cf.time import DAY, Calendar, show_time
from xdyad.cf.units import Conversion, Units, conversion, stated_units
from xdyad.diagnostics.fields import SPREAD, names_within
from xdyad.errors import InputError, LateDataError
from xdyad.record.mesh import Mesh, find_mesh, regular_mesh
from xdyad.record.record import Record
from xdyad.record.standardize import as_record
from xdyad.verify.runs import Runs, levels_of

SURFACE_METRES = 10
_SAME_CELL = 0.02
_DATUMS = {"mean": "a sea level anomaly", "geoid": "a height above the geoid"}
_DATUMS |= {"ellipsoid": "a height above the ellipsoid"}
_PARTS = {"an anomaly": r"anomal|assuming_(mean_)?sea_level|^[uv]gosa$", "a tide": r"tide"}


class NoTruthError(InputError):
    """The truth has none of a forecast's fields at this level."""


class Forecast(NamedTuple):
    """One forecast of a field."""

    field: Field
    units: Conversion
    spread: str
    """The name of its predicted standard deviation, or ""."""


@dataclass(frozen=True, eq=False)
class Pairing:
    """A field of the truth, and each forecast of it."""

    label: str
    truth: Field
    forecasts: tuple[Forecast, ...]

    @property
    def units(self) -> Conversion:
        """Those of the scores: the first forecast's."""
        return self.forecasts[0].units


@dataclass(frozen=True, eq=False)
class Alignment:
    """Forecasts and their truth on the fields, starts, leads and cells that all have."""

    runs: tuple[Runs, ...]
    record: Record
    pairings: tuple[Pairing, ...]
    starts: np.ndarray
    """(start,) positions in the record."""
    leads: np.ndarray
    """(lead,) in the record's steps, ascending."""
    indices: tuple[dict[str, np.ndarray], ...]
    """For each forecast, where the starts, leads, tasks, rows ("y") and columns ("x") lie in it."""

    def variable(self, number: int, name: str) -> xr.Variable:
        """A forecast's variable over all that is common, still lazy."""
        chosen = {dim: as_slice(index) for dim, index in self.indices[number].items()}
        return self.runs[number].variables[name].isel(chosen, missing_dims="ignore")

    def note(self, number: int, name: str) -> np.ndarray:
        """(start,) a forecast's `Runs.note`."""
        return self.runs[number].note(name)[self.indices[number]["start"]]

    def centred(self, number: int) -> np.ndarray:
        """(start,) a forecast's `Runs.centred`."""
        return self.runs[number].centred()[self.indices[number]["start"]]

    def only(self, starts: np.ndarray) -> "Alignment":
        """Some of the starts, by index or mask."""
        indices = tuple(own | {"start": own["start"][starts]} for own in self.indices)
        return replace(self, starts=self.starts[starts], indices=indices)

    def without_truth(self) -> InputError:
        """The refusal of a truth that holds none of the days that are needed."""
        first, last = map(show_time, self.record.clock.labels[[0, -1]])
        starts = self.runs[0].source[START].values
        earliest, latest = show_time(starts.min()), show_time(starts.max())
        late = self.record.clock.calendar is not None and latest >= last
        return (LateDataError if late else InputError)(
            f"The truth runs from {first} to {last}, and the forecast starts on "
            f"{' to '.join(dict.fromkeys((earliest, latest)))}. The truth must hold a start, from "
            "which the baselines are made, and a later day. To test a model on a record, forecast "
            "from an earlier init=."
        )


def align(
    forecasts: Sequence[Runs],
    truth: xr.Dataset,
    names: Names | None,
    units: Units | None,
    depth: float | None,
    levels: Sequence[float] = (),
    every_field: bool = False,
) -> Alignment:
    """Match fields, cells and days.

    Args:
        forecasts: At one level each. The others are put on the first one's grid.
        truth: The record.
        names: As for `verify`.
        units: As for `verify`.
        depth: The level that was asked for, if one was.
        levels: All that are being scored. A level of the truth serves only the nearest of them.
        every_field: Whether to refuse a field that has no truth.
    """
    names = names_within(truth, names)
    matches = [_counterparts(runs, truth, names, every_field, levels) for runs in forecasts]
    shared = [other for other in matches[0].values() if all(other in m.values() for m in matches)]
    stated = [
        metres
        for runs, match in zip(forecasts, matches, strict=True)
        for field in match
        if match[field] in shared and (metres := runs.metres[field]) is not None
    ]
    if not shared or (stated and not same_level(min(stated), max(stated))):
        raise NoTruthError("The forecasts share no field at one depth. Compare like with like.")
    wanted = list(dict.fromkeys(names_of(shared)))
    layered = any(find_axes(truth, name, names).depth for name in wanted)
    level = (stated[0] if stated else depth) if layered else None
    read = partial(as_record, truth, variables=wanted, names=names, units=units, depth=level)
    record, forecasts = _on_common_cells(forecasts, read)

    pairings = []
    for first, other in matches[0].items():
        if other in shared:
            fields = [first, *({t: f for f, t in match.items()}[other] for match in matches[1:])]
            own = (_forecast(*each, record, other) for each in zip(forecasts, fields, strict=True))
            pairings.append(Pairing(forecasts[0].label(first), other, tuple(own)))
    times = [_times(runs, record) for runs in forecasts]
    starts = [at for at in times[0]["start"] if all(at in own["start"] for own in times)]
    leads = sorted(n for n in times[0]["lead"] if all(n in own["lead"] for own in times))
    if all(own["start"] for own in times) and not (starts and leads):
        raise InputError(
            f"The forecasts have no {'lead' if starts else 'start'} in common. To score several "
            "runs as one forecast, join them, or give the command one quoted glob."
        )
    indices = tuple(
        {
            "start": np.array([own["start"][at] for at in starts], int),
            "lead": np.array([own["lead"][lead] for lead in leads]),
            "task": _tasks(runs, record)[0],
            **{dim: pair[0] for dim, pair in _shared(runs.mesh, record).items()},
        }
        for runs, own in zip(forecasts, times, strict=True)
    )
    return Alignment(
        tuple(forecasts), record, tuple(pairings), np.array(starts, int), np.array(leads), indices
    )


def same_level(one: Any, other: Any) -> Any:
    """Whether depths in metres may stand for each other."""
    deep = np.maximum(one, other)
    return (deep <= SURFACE_METRES) | (np.abs(one - other) <= np.maximum(0.2 * deep, 3))


def nearest_level(levels: Sequence[float], metres: float) -> float:
    """`metres` itself if there are no levels."""
    return min(levels, key=lambda level: abs(level - metres), default=metres)


def _counterparts(
    runs: Runs, truth: xr.Dataset, names: Names, every_field: bool, levels: Sequence[float]
) -> dict[Field, Field]:
    """Each field's truth: of the same name, else the same standard name, else the same kind."""
    offered, gridded = recognised_fields(truth, names), gridded_variables(truth)
    kinds = {name: field.kind for field in offered for name in field.names}
    singles = [Field(kinds.get(name, "scalar"), (name,)) for name in gridded]
    found, faults = {}, []
    for field in runs.fields:
        attrs, label = runs.variables[field.names[0]].attrs, runs.label(field)
        kin = [other for other in offered if other.kind == field.kind != "scalar"]
        stated = attrs.get("standard_name", "")
        choices = [
            [other for other in offered if other.names == field.names],
            [other for other in kin if truth[other.names[0]].attrs.get("standard_name") == stated],
            kin,
            [other for other in singles if other.names == field.names],
        ]
        if len(gridded) == len(names_of(runs.fields)) == 1:
            choices.append([other for other in singles if "scalar" in (other.kind, field.kind)])
        unlike = {
            other: _unlike(runs, field, truth, other.names[0], names, levels)
            for group in choices
            for other in group
        }
        options = next(filter(None, ([o for o in g if not unlike[o]] for g in choices)), [])
        if len(options) > 1:
            raise InputError(
                f"The truth has several fields that could verify {label!r}: "
                f"{[other.names for other in options]}. Keep one, as in "
                f"truth[{list(options[0].names)}]."
            )
        if options:
            found[field] = options[0]
        else:
            lacking = (
                f"The truth has no counterpart of {label!r} among {gridded}. Say what its "
                "variables are, as in names={'temperature': 'T'}."
            )
            faults.append(next(iter(unlike.values()), lacking))
    if not found or (every_field and faults):
        raise NoTruthError(" ".join(faults))
    return found


def other_quantity(kind: str, *variables: tuple[str, Mapping[Any, Any]]) -> str:
    """Why a forecast's (name, attrs) and its truth's are not the same quantity; "" if they are."""

    def meaning(name: str, attrs: Mapping[Any, Any]) -> str | None:
        if kind == "sea_level":
            return _DATUMS.get(sea_level_datum(name, attrs) or "")
        texts = name.lower(), str(attrs.get("standard_name", ""))
        parts = (words for words, form in _PARTS.items() for t in texts if re.search(form, t))
        return next(parts, "the whole value")

    (own, ours), (other, theirs) = ((name, meaning(name, attrs)) for name, attrs in variables)
    unstated = own == other and not all("standard_name" in attrs for _, attrs in variables)
    if ours == theirs or not (ours and theirs) or unstated:
        return ""
    return (
        f"The forecast's {own!r} is {ours}, and the truth's {other!r} is {theirs}. Convert one to "
        "the other, and give it the other's name and attributes."
    )


def _unlike(
    runs: Runs, field: Field, truth: xr.Dataset, name: str, names: Names, levels: Sequence[float]
) -> str:
    """Why a variable of the truth cannot verify a field; "" if it can."""
    own, attrs = field.names[0], truth.variables[name].attrs
    if fault := other_quantity(field.kind, (own, runs.variables[own].attrs), (name, attrs)):
        return fault
    if (metres := runs.metres[field]) is None:
        return ""
    held = levels_of(truth, name, names)
    at_surface = "sea_surface" in str(attrs.get("standard_name")) or "sst" in name.lower()
    if not held and (at_surface or len(levels) > 1):
        held = [0.0]
    nearest = nearest_level(held, metres)
    if same_level(metres, nearest) and (
        not levels or nearest_level(levels, nearest) == nearest_level(levels, metres)
    ):
        return ""
    return (
        f"The forecast's {own!r} lies at {metres:.4g} m, and the truth's {name!r} at "
        f"{nearest:.4g} m. Give a truth of the same depth."
    )


def _forecast(runs: Runs, field: Field, record: Record, truth: Field) -> Forecast:
    """A forecast that states no units is taken to have the truth's."""
    units = record.origin.conversions[truth.names[0]]
    stated = [stated_units(runs.variables[name].attrs) for name in field.names]
    if len(set(stated)) > 1:
        raise InputError(f"The forecast's {field.names} are in {stated}. Give both the same units.")
    if stated[0] not in (None, units.units):
        same_numbers = field.traits.roles and not field.traits.converted
        if truth.kind == "scalar" and not same_numbers and units.units is not None:
            raise InputError(
                f"The forecast of {field.names[0]!r} is in {stated[0]!r} and its truth in "
                f"{units.units!r}. Convert one, or say what it is, as in "
                "names={'temperature': 'T'}."
            )
        units = conversion(truth.kind, stated[0], field.names[0])
    spread = field.names[0] + SPREAD
    return Forecast(field, units, spread if spread in runs.variables else "")


def refuse_mislabel(pairing: Pairing, own: Forecast, values: np.ndarray, truth: np.ndarray) -> None:
    """Refuse a first frame that is the truth in other units than its label says."""
    both = (np.abs(values) < 1e6) & np.isfinite(truth)
    if not pairing.truth.traits.converted or not both.any():
        return
    values, truth = values[both].astype(float), truth[both].astype(float)
    if pairing.truth.traits.units == "degC":
        mislabelled = abs(abs(np.mean(values - truth)) - 273.15) < 15
    else:
        power, true_power = values @ values, truth @ truth
        alike = values @ truth > 0.7 * np.sqrt(power * true_power)
        mislabelled = alike and 1.8 < abs(np.log10(power / true_power)) / 2 < 2.2
    if mislabelled:
        name = own.field.names[0]
        raise InputError(
            f"The forecast of {name!r} is taken to be in {own.units.units!r}, but it runs from "
            f"{values.min():.4g} to {values.max():.4g} where the truth runs from "
            f"{truth.min():.4g} to {truth.max():.4g}. Arithmetic keeps old labels: give its real "
            f"units in forecast[{name!r}].attrs['units']."
        )


def _on_common_cells(
    forecasts: Sequence[Runs], read: Callable[..., Record]
) -> tuple[Record, list[Runs]]:
    """The truth cut to the forecasts' cells. What lies on another grid moves to the first's."""
    record = read()
    placed: list[Runs] = []
    for runs in forecasts:
        mesh, theirs = runs.mesh, mesh_of(record)
        if not mesh.regular:
            raise InputError(
                "The forecast's grid is not regular. Put each run on the truth's first, as in "
                "run.dyad.regrid(like=truth), and give its start as init=."
            )
        if record.grid.geographic != mesh.geographic:
            raise InputError("Only one of the forecast and the truth has latitudes and longitudes.")
        if not _shared(mesh, record) and mesh.geographic and _overlap(mesh, theirs):
            if placed:
                runs = runs.regridded(theirs)
            else:
                record = read(like=regular_mesh(mesh.y, mesh.x))
        if not (shared := _shared(runs.mesh, record)):
            raise InputError(
                f"The forecast covers {mesh.extent} and the {'others' if placed else 'truth'} "
                f"{theirs.extent}; they share no grid. Give those of the same region."
            )
        y_dim, x_dim = record.grid.dims
        chosen = {y_dim: shared["y"][1], x_dim: shared["x"][1], "task": _tasks(runs, record)[1]}
        data = record.data.isel({d: as_slice(i) for d, i in chosen.items()}, missing_dims="ignore")
        x = np.unwrap(data[x_dim].values, period=360) if mesh.geographic else data[x_dim].values
        data = data.assign_coords({x_dim: (x_dim, x, data[x_dim].attrs)})
        record = replace(record, data=data, grid=Grid.of(data[y_dim].values, x, mesh.geographic))
        placed.append(runs)
    return record, placed


def mesh_of(record: Record) -> Mesh:
    """A record's cells."""
    return regular_mesh(*(record.data[dim].values for dim in record.grid.dims))


def on_cells(array: xr.DataArray, record: Record, keyword: str) -> np.ndarray:
    """(y, x) a user's map on the record's cells."""
    with suppress(InputError):
        ds = array.squeeze().drop_attrs(deep=False).to_dataset(name="map")
        mesh = find_mesh(ds, find_axes(ds, "map"), centre_globe=True)
        shared = _shared(mesh, record) if ds["map"].ndim == 2 and mesh.regular else {}
        if tuple(len(pair[1]) for pair in shared.values()) == record.grid.shape:
            values = mesh.ordered(ds.variables["map"]).transpose(*mesh.dims).values
            return values[np.ix_(*(own[np.argsort(at)] for own, at in shared.values()))]
    raise InputError(
        f"{keyword}= must lie over the forecast's latitudes and longitudes, and nothing else."
    )


def _shared(mesh: Mesh, record: Record) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For "y" and "x", the indices on the mesh and in the record of what both have; or nothing."""
    y, x = (record.data[dim].values for dim in record.grid.dims)
    rows, cols = _common(mesh.y, y, longitude=False), _common(mesh.x, x, mesh.geographic)
    return {"y": rows, "x": cols} if rows and cols else {}


def _common(
    one: np.ndarray, other: np.ndarray, longitude: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """The indices on each ascending axis of the longest run of cells that both have."""
    if longitude and wraps(one) and not wraps(other):
        found = _common(other, one, longitude)
        return found and found[::-1]
    cell = spacing(other)
    if abs(spacing(one) / cell - 1) > _SAME_CELL:
        return None
    offset = one.astype(float) - other[0]
    offset = wrap_longitude(offset, west=-cell / 2) if longitude else offset
    nearest = np.rint(offset / cell).astype(int)
    inside = np.flatnonzero((nearest >= 0) & (nearest < len(other)))
    inside = max(np.split(inside, np.flatnonzero(np.diff(inside) > 1) + 1), key=len)
    apart = offset[inside] - (other[nearest[inside]] - other[0])
    if len(inside) < 2 or np.abs(apart).max() > _SAME_CELL * cell:
        return None
    return inside, nearest[inside]


def _overlap(one: Mesh, other: Mesh) -> bool:
    along = any(
        (wrap_longitude(a.x, west=b.x[0]) <= b.x[-1]).any() for a, b in ((one, other), (other, one))
    )
    return bool(along and one.y[0] < other.y[-1] and other.y[0] < one.y[-1])


def _tasks(runs: Runs, record: Record) -> tuple[np.ndarray, np.ndarray]:
    """Where the forecast's tasks lie in it and in the record."""
    own = np.arange(runs.size("task"))
    if runs.tasks is not None and "task" in record.data.indexes:
        index = record.data.indexes["task"].get_indexer_for(runs.tasks)
        if len(index) == len(own) and (index >= 0).all():
            return own, index
    elif len(own) == record.tasks:
        return own, own
    raise InputError(
        f"The forecast's {len(own)} tasks are not among the truth's {record.tasks}. "
        "Select the same tasks from both."
    )


def _times(runs: Runs, record: Record) -> dict[str, dict[int, int]]:
    """The index of each start by its position in the record, and of each lead by its steps.

    A run from midnight whose first daily mean is stamped at noon has not seen that day: its lead
    is one step, from a start half a day earlier. Frames up to the start are not forecasts.
    """
    ds, dated = runs.source, is_dated(runs.source)
    if dated != (record.clock.calendar is not None):
        raise InputError(
            "One of the forecast and the truth has dates, and the other numbers. Open both with "
            "their times decoded."
        )
    step, ahead = record.step_days if dated else record.clock.step, periods(ds)
    steps = np.ceil(ahead / step - 0.25).astype(int)
    leads = {lead: index for index, lead in enumerate(steps.tolist()) if lead > 0}
    daily = dated and step == 1
    fits = daily or np.abs(ahead / step - steps).max() < 0.1
    if not leads or not fits or len(leads) < (steps > 0).sum():
        unit = " days" if dated else ""
        raise InputError(
            f"The forecast's leads, {np.round(ahead[:6], 3).tolist()}{unit}, are not separate "
            f"steps ahead in the truth, whose step is {step:g}{unit}. Average the finer one "
            "first, as in forecast.resample(time='1D').mean()."
        )
    labels = ds[START].values
    if daily and (shift := ahead[leads[min(leads)]] - min(leads)):
        calendar = Calendar.of(labels)
        labels = calendar.labels(calendar.seconds(labels) + round(shift * DAY))
    starts: dict[int, int] = {}
    for index, label in enumerate(labels):
        try:
            position = record.position(label)
        except InputError:
            continue
        if starts.setdefault(position, index) != index:
            raise InputError(
                f"The forecast starts more than once on {show_time(label)}, which would count "
                "that day twice. Keep one run for each day."
            )
    if daily and Calendar.of(labels).name != Calendar.of(record.clock.labels).name:
        # Two calendars may differ, as long as no run crosses a day that only one of them has.
        for position, index in starts.items():
            own = show_time(ds[VALID].values[leads[max(leads)], index])
            if own != (other := show_time(record.times(position + max(leads)))):
                raise InputError(
                    f"The run from {show_time(labels[index])} ends on {own} in its calendar and "
                    f"on {other} in the truth's. Convert the truth with convert_calendar()."
                )
    return {"start": starts, "lead": leads}
