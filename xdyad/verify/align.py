"""Line a forecast up with a record that may have other names, units, stamps and axes."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdyad.cf.detect import Names, find_axes, names_of
from xdyad.cf.grid import as_slice
from xdyad.cf.time import DAY, Calendar, show_time
from xdyad.errors import InputError, LateDataError
from xdyad.record.record import Record
from xdyad.record.standardize import Hints, Units
from xdyad.verify.cells import on_common_cells
from xdyad.verify.fields import Pairing, counterparts, forecast_units
from xdyad.verify.runs import Runs, names_within

OUTSIDE = -1
"""The position of a start that the record does not hold."""
_SURFACE_METRES = 10


@dataclass(frozen=True, eq=False)
class Alignment:
    """A forecast and its truth on the cells that both have."""

    runs: Runs
    record: Record
    pairings: tuple[Pairing, ...]
    cells: dict[str, Any]
    """Where the sea's rows and columns lie in the forecast's."""
    starts: np.ndarray
    """(start,) positions in the sea, or `OUTSIDE`."""
    leads: np.ndarray
    """(lead,) in the sea's steps, ascending."""
    lead_index: np.ndarray
    """(lead,) where each lies in the forecast."""

    def variable(self, name: str) -> xr.Variable:
        """A forecast variable over the common cells and the scored leads, still lazy."""
        chosen = self.cells | {"lead": as_slice(self.lead_index)}
        return self.runs.variables[name].isel(chosen, missing_dims="ignore")

    def without_truth(self, needed: str) -> InputError:
        """The refusal of a truth that holds none of the days that are `needed`."""
        first, last = map(show_time, self.record.clock.labels[[0, -1]])
        starts = self.runs.times.starts
        earliest, latest = show_time(starts.min()), show_time(starts.max())
        late = self.runs.times.dated and latest >= last
        return (LateDataError if late else InputError)(
            f"The truth runs from {first} to {last}, and the forecast starts on "
            f"{' to '.join(dict.fromkeys((earliest, latest)))}. The truth must hold {needed}. "
            "To test a model on a record, forecast from an earlier init=."
        )


def align(
    runs: Runs,
    truth: xr.Dataset,
    names: Names | None = None,
    units: Units | None = None,
    depth: float | None = None,
    every_field: bool = False,
) -> Alignment:
    """Match fields, cells and days. With `every_field`, one that has no truth is refused."""
    names = names_within(truth, names)
    matched = counterparts(runs, truth, names, every_field)
    wanted = names_of(matched.values())
    level = find_axes(truth, wanted[0], names).depth
    if depth is None and runs.metres is not None:
        layered = level is not None and truth.sizes[level] > 1
        depth = runs.metres if layered or runs.metres > _SURFACE_METRES else None
    hints = Hints(wanted, names, units, depth)
    sea, cells = on_common_cells(runs, truth, hints)
    pairings = tuple(
        Pairing(runs.label(field), field, other, forecast_units(runs, field, sea, other))
        for field, other in matched.items()
    )
    leads, index, shift = _leads(runs, sea)
    alignment = Alignment(runs, sea, pairings, cells, _starts(runs, sea, shift), leads, index)
    _refuse_other_days(alignment)
    return alignment


def _refuse_other_days(alignment: Alignment) -> None:
    """Two calendars may differ, as long as no run crosses a day that only one of them has."""
    times, record = alignment.runs.times, alignment.record
    if (
        record.step_days != 1
        or Calendar.of(times.starts).name == Calendar.of(record.clock.labels).name
    ):
        return
    for start in np.flatnonzero(alignment.starts != OUTSIDE).tolist():
        own = show_time(times.valid(start, alignment.lead_index[-1]))
        other = show_time(record.times(alignment.starts[start] + alignment.leads[-1]))
        if own != other:
            raise InputError(
                f"The run from {show_time(times.starts[start])} ends on {own} in its calendar and "
                f"on {other} in the truth's. Convert the truth with convert_calendar()."
            )


def _leads(runs: Runs, record: Record) -> tuple[np.ndarray, np.ndarray, float]:
    """The leads in steps, their places in the forecast, and the days by which its starts are off.

    A run from midnight whose first daily mean is stamped at noon has not seen that day: its lead
    is one step, from a start half a day earlier. Frames up to the start are not forecasts.
    """
    if runs.times.dated != (record.clock.calendar is not None):
        raise InputError(
            "One of the forecast and the truth has dates, and the other numbers. Open both with "
            "their times decoded."
        )
    step = record.step_days if runs.times.dated else record.clock.step
    periods = runs.times.periods
    leads = np.ceil(periods / step - 0.25).astype(int)
    index = np.flatnonzero(leads > 0)
    index = index[np.argsort(leads[index])]
    daily = runs.times.dated and step == 1
    fits = daily or np.abs(periods / step - leads).max() < 0.1
    if not index.size or not fits or len(set(leads[index])) < len(index):
        unit = " days" if runs.times.dated else ""
        raise InputError(
            f"The forecast's leads, {np.round(periods[:6], 3).tolist()}{unit}, are not separate "
            f"steps ahead in the truth, whose step is {step:g}{unit}. Average the finer one "
            "first, as in forecast.resample(time='1D').mean()."
        )
    return leads[index], index, float(periods[index[0]] - leads[index[0]]) if daily else 0.0


def _starts(runs: Runs, record: Record, shift: float) -> np.ndarray:
    labels = runs.times.starts
    if shift:
        calendar = Calendar.of(labels)
        labels = calendar.labels(calendar.seconds(labels) + round(shift * DAY))
    positions = np.full(len(labels), OUTSIDE)
    for index, label in enumerate(labels):
        with suppress(InputError):
            positions[index] = record.position(label)
    held, counts = np.unique(positions[positions != OUTSIDE], return_counts=True)
    if (counts > 1).any():
        raise InputError(
            f"The forecast starts more than once on "
            f"{show_time(record.times(held[counts > 1][0]))}, "
            "which would count that day twice. Keep one run for each day."
        )
    return positions
