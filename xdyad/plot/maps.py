"""Maps of a record, of a forecast, of its error and of its skill: one row for each field."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from xdyad.cf.detect import Field, find_axes, find_beside, find_fields
from xdyad.cf.kinds import NO_MEASUREMENT
from xdyad.cf.time import show_time, starting_on
from xdyad.cf.units import stated_units
from xdyad.errors import InputError
from xdyad.plot.chart import Chart, Shading, shown
from xdyad.plot.curves import lead_index
from xdyad.plot.style import (
    OCEAN_COLOURS,
    Picture,
    captioned,
    finished,
    heading,
    picture,
    spoken_units,
)
from xdyad.record.record import Record
from xdyad.record.standardize import as_record
from xdyad.verify.align import OUTSIDE, Alignment, align
from xdyad.verify.metrics import FORECAST
from xdyad.verify.runs import Runs, read_runs, stacked

_PANEL_INCHES = 3.7


def record(ds: xr.Dataset, day: Any, **reading: Any) -> Picture:
    """Each field on one day, side by side. A mean or a climatology has no day, and needs none."""
    name, names = (
        find_fields(ds, reading["variables"], reading["names"])[0].names[0],
        reading["names"],
    )
    timed = find_axes(ds, name, names).time or find_beside(ds, name, "time", names)
    record = as_record(ds if timed else ds.expand_dims(time=[np.datetime64(0, "s")]), **reading)
    position, chart = record.position(day), _chart(record)
    figure, grid = _panels(chart, 1, len(record.fields), bars=len(record.fields))
    for axes, field in zip(grid[0], record.fields, strict=True):
        own = record.origin.conversions[field.names[0]]
        frame = own.from_standard(record.read(field, position, position + 1, tasks=slice(1))[0, 0])
        land = np.isnan(frame[0]) & ~record.mask(field)[0]  # the rest is cloud
        image = chart.draw(axes, frame, Shading.of(field.kind, [frame]), land)
        _bar(figure, image, axes, _caption(field, own.units))
        heading(axes, " and ".join(field.names))
    title = _time(record.times(position)) if timed else ""
    return finished(figure, _of_task(title, record.tasks, record.data.get("task")))


def forecast(ds: xr.Dataset, init: Any, lead: float | None, **reading: Any) -> Picture:
    """Each field at the first, middle and last lead of one start."""
    runs = read_runs(ds, init=init, **reading)
    if not runs.mesh.regular:
        raise InputError("The forecast's grid is not regular. Map forecast.dyad.regrid() instead.")
    start, periods = _start_index(runs, init), runs.times.periods
    leads = np.argsort(periods)[np.unique([0, (len(periods) - 1) // 2, len(periods) - 1])].tolist()
    leads = leads if lead is None else [lead_index(periods, lead)]
    chart = Chart(runs.mesh.y, runs.mesh.x, runs.mesh.geographic)
    figure, grid = _panels(chart, len(runs.fields), len(leads), bars=1)
    for row, field in zip(grid, runs.fields, strict=True):
        variables = [runs.variables[name] for name in field.names]
        frames = list(_mean_frames(variables, start, leads))
        shading = Shading.of(field.kind, frames)
        for axes, frame, index in zip(row, frames, leads, strict=True):
            image = chart.draw(axes, frame, shading)
            heading(axes, _ahead(runs, index), _time(runs.times.valid(start, index)))
        _bar(figure, image, row[-1], _caption(field, stated_units(variables[0].attrs)))
    title = f"{_subject(runs)} from {_time(runs.times.starts[start])}"
    return finished(figure, _of_task(title, runs.size("task"), runs.tasks))


def against_truth(
    ds: xr.Dataset, truth: xr.Dataset, init: Any, lead: float | None, units: Any, **reading: Any
) -> Picture:
    """Forecast, truth and error at one lead."""
    runs = read_runs(ds, init=init, **reading)
    alignment = align(runs, truth, reading["names"], units, reading["depth"])
    start, index, position = _latest_with_truth(alignment, init, lead)
    record, chart = alignment.record, _chart(alignment.record)
    figure, grid = _panels(chart, len(alignment.pairings), 3, bars=2)
    for row, pairing in zip(grid, alignment.pairings, strict=True):
        variables = [alignment.variable(name) for name in pairing.forecast.names]
        (made,) = _mean_frames(variables, start, [index])
        initial, actual = (
            pairing.units.from_standard(
                record.read(pairing.truth, at, at + 1, tasks=slice(1))[0, 0]
            )
            for at in (position - int(alignment.leads[index]), position)
        )
        land = np.isnan(actual[0]) & np.isnan(made[0])
        shading, error = Shading.of(pairing.truth.kind, [made, actual]), made - actual
        # On the scale of the change that was to be forecast, a good forecast looks pale.
        change = Shading.of_error(initial - actual, 0).high
        chart.draw(row[0], made, shading, land)
        image = chart.draw(row[1], actual, shading, land)
        errors = chart.draw(row[2], error, Shading.of_error(error, change), land, arrows=False)
        _bar(figure, image, row[1], _caption(pairing.forecast, pairing.units.units))
        what = "Vector error" if len(error) == 2 else "Forecast minus truth"
        _bar(figure, errors, row[2], captioned(what, pairing.units.units))
        heading(row[0], _subject(runs), _time(record.times(position)))
        heading(row[1], "Truth", _time(record.times(position)))
        heading(row[2], "Error", _summary(record, made, initial, actual, pairing.units.units))
    ahead = _ahead(runs, int(alignment.lead_index[index]))
    title = f"{ahead} of the forecast from {_time(runs.times.starts[start])}"
    return finished(figure, _of_task(title, runs.size("task"), runs.tasks))


def skill(scores: xr.Dataset) -> Picture:
    """Each cell's RMSE and skill over all leads."""
    if not {"rmse_map", "skill_map"} <= set(scores):
        raise InputError("The map of scores needs rmse_map and skill_map. Pass all of the scores.")
    title = _of_task("", scores.sizes.get("task", 1), scores.get("task"))
    scores = scores.sel(system=FORECAST).isel(task=0, missing_dims="ignore")
    y, x = scores.rmse_map.dims[-2:]
    chart = Chart(scores[y].values, scores[x].values, y == "latitude")
    figure, grid = _panels(chart, scores.sizes["field"], 2, bars=2)
    for index, (left, right) in enumerate(grid):
        own = scores.isel(field=index)
        rmse, gain = own.rmse_map.values[None], own.skill_map.values[None]
        shading = replace(Shading.of("scalar", [rmse]), colours=OCEAN_COLOURS.amp)
        _bar(figure, chart.draw(left, rmse, shading), left, captioned("RMSE", own["units"].item()))
        size = min(Shading.of_error(gain, 0.1).high, 1)
        image = chart.draw(
            right, gain, Shading(OCEAN_COLOURS.curl_r, -size, size), np.isnan(rmse[0])
        )
        _bar(figure, image, right, "Skill; above 0 is better")
        heading(left, f"Error of {own.field.item()}", "all leads")
        heading(right, "Skill", "against each cell's best baseline")
    return finished(figure, title)


def _chart(record: Record) -> Chart:
    y, x = (record.data[dim].values for dim in record.grid.dims)
    return Chart(y, x, record.grid.geographic)


def _panels(chart: Chart, rows: int, columns: int, bars: int) -> tuple[Picture, np.ndarray]:
    width = _PANEL_INCHES * min(1.3 if columns < 3 else 1, 1.3 / chart.shape)
    height = max(width * chart.shape, 1.3) + 0.42
    figure = picture(max(columns * width + 0.95 * bars + 0.8, 6), rows * height + 0.6)
    return figure, figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)


def _bar(figure: Picture, image: AxesImage, beside: Axes, label: str) -> None:
    bar = figure.colorbar(image, ax=beside, label=label, pad=0.02, aspect=24)
    bar.formatter.set_useOffset(False)  # type: ignore[attr-defined]


def _mean_frames(variables: list[xr.Variable], start: int, leads: list[int]) -> np.ndarray:
    """(lead, component, y, x) of the first task, computing each chunk once."""
    chosen = {"start": [start], "lead": leads, "task": [0]}
    parts = {n: item.isel(chosen, missing_dims="ignore") for n, item in enumerate(variables)}
    members = stacked(list(xr.Dataset(parts).compute().variables.values()))[:, 0, :, :, 0]
    return np.where(np.abs(members) < NO_MEASUREMENT, members, np.nan).mean(axis=0)


def _start_index(runs: Runs, init: Any) -> int:
    starts = runs.times.starts
    return int(starts.argmax() if init is None else starting_on(starts, init)[0])


def _latest_with_truth(alignment: Alignment, init: Any, lead: float | None) -> tuple[int, int, int]:
    """The indices of a start and of the longest lead that has truth, and the truth's position."""
    times, record = alignment.runs.times, alignment.record
    periods = times.periods[alignment.lead_index]
    leads = range(len(periods))[::-1] if lead is None else [lead_index(periods, lead)]
    starts = (
        np.argsort(times.starts)[::-1] if init is None else [_start_index(alignment.runs, init)]
    )
    held = set(record.positions.tolist())
    for index in leads:
        for start in starts:
            position = int(alignment.starts[start] + alignment.leads[index])
            with suppress(InputError):
                if alignment.starts[start] == OUTSIDE:
                    position = record.position(times.valid(start, alignment.lead_index[index]))
                if position in held:
                    return int(start), index, position
    raise alignment.without_truth("a day that is forecast")


def _summary(
    record: Record, made: np.ndarray, initial: np.ndarray, actual: np.ndarray, units: Any
) -> str:
    """The frame's RMSE, and persistence's on the same cells."""
    persists = bool(np.isfinite(initial - actual).any())
    cells = np.isfinite(shown(initial - actual if persists else actual))
    if not cells.any():
        return ""
    if holes := int(np.isnan(shown(made)[cells]).sum()):
        return f"{holes} sea cells have no forecast"
    area = np.broadcast_to(record.grid.area[:, None], cells.shape)[cells]
    own, other = (
        np.sqrt(np.average(np.square(each - actual)[:, cells].mean(axis=0), weights=area))
        for each in (made, initial)
    )
    return f"RMSE {own:.3g} {spoken_units(units)}".strip() + f", persistence {other:.3g}" * persists


def _caption(field: Field, units: Any) -> str:
    plain = {"currents": "Current speed", "scalar": field.names[0]}
    return captioned(plain.get(field.kind, field.kind.replace("_", " ").capitalize()), units)


def _subject(runs: Runs) -> str:
    return "Forecast" if runs.size("member") == 1 else f"Mean of {runs.size('member')} forecasts"


def _of_task(title: str, tasks: int, labels: Any) -> str:
    """The title, saying which task is drawn if there are several."""
    if tasks == 1:
        return title
    task = f"task {0 if labels is None else np.asarray(labels)[0]}, the first of {tasks}"
    return f"{title}: {task}" if title else task


def _ahead(runs: Runs, lead: int) -> str:
    return f"{'Day' if runs.times.dated else 'Step'} {runs.times.periods[lead]:.4g}"


def _time(label: Any) -> str:
    label = np.asarray(label)
    return f"step {label:g}" if label.dtype.kind in "fiu" else show_time(label)
