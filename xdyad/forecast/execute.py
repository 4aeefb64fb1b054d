"""Put the predictors together, and run them on their starts: here and now, or as a Dask graph."""

from __future__ import annotations

import dataclasses
import math
import uuid
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xdyad._dask import progress_bar, refuse_too_large
from xdyad._files import checksum, short_hash
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.errors import ModelError
from xdyad.forecast.bounds import Bounded, reconcile
from xdyad.forecast.calibration import DIAGNOSTICS, Backtest, Blended, Trials
from xdyad.forecast.ensemble import Ensemble
from xdyad.forecast.inputs import Reader
from xdyad.forecast.predictors import Baseline, Inputs, Predictor, stacked
from xdyad.forecast.weather import PROVENANCE, Forced, provenance
from xdyad.record.gaps import MissingSeaError
from xdyad.record.record import Field, Record
from xdyad.weather.response import responds
from xdyad.weather.series import Weather

if TYPE_CHECKING:
    from xdyad.forecast.tiling import Codes
    from xdyad.models.file import Model

GAP_COUNTS = {
    "bridged_cells": "cells whose last value was carried over a gap",
    "masked_cells": "sea cells missing for too long to be forecast",
    "bridged_frames": "missing frames of the window that were bridged",
}
_BYTES_A_GROUP = 2**26
_MOST_STARTS_A_GROUP = 16
_TRIALS_A_TASK = 8

Arrays = dict[tuple[Field, str], Any]
"""The arrays of `Job.layout` with the starts in front, from NumPy or Dask."""


@dataclasses.dataclass(eq=False)
class Job:
    """All that is fixed for a set of starts: the record, the model and the options.

    It pickles without its caches, and a Dask worker builds them once for all its starts.
    """

    record: Record
    model: Model | str
    """A model, or a baseline's name."""
    steps: int
    members: int | None = None
    seed: int = 0
    climatology: xr.Dataset | None = None
    z: dict[Field, Codes] | None = None
    device: str | None = None
    check: bool = True
    weather: Weather | None = None
    outlast_gaps: bool = False
    """Give NaN for a start whose sea is missing, in place of a refusal."""
    token: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        self.backtests: dict[Field, Backtest] = {}
        self.predictors = {field: self._predictor(field) for field in self.record.fields}
        self.readers = {
            field: Reader(self.record, field, predictor.needs)
            for field, predictor in self.predictors.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        parts = {part.name: getattr(self, part.name) for part in dataclasses.fields(self)}
        if not isinstance(self.model, str) and self.model.is_bundled:  # each worker has a copy
            return _revived, (parts | {"model": None}, self.model.id)
        return _revived, (parts,)

    def _predictor(self, field: Field) -> Predictor:
        """The model inside its wrappers, from the inside out."""
        climatology = RunningClimatology(self.record, field, self.climatology)
        predictor: Predictor
        if isinstance(self.model, str):
            predictor = Baseline(self.model, climatology)
        else:
            predictor = self._blended_network(self.model, climatology)
        if self.weather and responds(field, self.weather):
            predictor = Forced(predictor, self.weather, self.members)
        if self.members:
            predictor = Ensemble(predictor, self.members, self.seed)
        return Bounded(predictor)

    def _blended_network(self, model: Model, climatology: RunningClimatology) -> Predictor:
        # Imported here, so that a baseline's forecast needs no torch.
        from xdyad.forecast.tiling import Tiled

        field = climatology.field
        tiled = Tiled.of(model, climatology, self.device, (self.z or {}).get(field))
        network = tiled.network
        tried = self.check and network.backtested
        if not tried and self.steps <= network.horizon:
            return tiled
        length = Reader(self.record, field, tiled.needs).length if tried else None
        blended = Blended(tiled, climatology, network.horizon, length)
        if blended.backtest:
            self.backtests[field] = blended.backtest
        return blended

    def diagnostics(self, field: Field) -> dict[str, str]:
        """The names and meanings of a field's arrays over (start, task, step)."""
        return DIAGNOSTICS | dict(self.predictors[field].diagnostics)

    def layout(self, field: Field) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape for one start, and the type, of each array that `run` gives for a field."""
        tasks, plane = self.record.tasks, self.record.grid.shape
        shapes = {
            "values": (self.members or 1, tasks, self.steps, len(field.names), *plane),
            "analysis": (tasks, len(field.names), *plane),
            **dict.fromkeys(self.diagnostics(field), (tasks, self.steps)),
        }
        if self.predictors[field].gives_spread:
            shapes["spread"] = (tasks, self.steps, 1, *plane)
        shapes |= dict.fromkeys(GAP_COUNTS, ())
        return {name: (shape, np.float32 if shape else np.int32) for name, shape in shapes.items()}

    def trials(self, field: Field, trials: list[int], starts: list[int]) -> tuple[Field, Trials]:
        """Some of a field's trials on the past, as `Backtest.results` gives them."""
        return field, self.backtests[field].results(trials, starts)

    def run(self, starts: np.ndarray, *tried: tuple[Field, Trials]) -> Arrays:
        """Forecast every field. No trial in `tried` is run again."""
        for field, results in tried:
            self.backtests[field].adopt(results)
        made = {field: self._run_past_gaps(field, starts) for field in self.record.fields}
        reconcile(*({f: made[f][name] for f in made} for name in ("values", "analysis")))
        return {
            (field, name): made[field][name].astype(dtype, copy=False)
            for field in made
            for name, (_, dtype) in self.layout(field).items()
        }

    @property
    def provenance_types(self) -> dict[str, type]:
        """The names and types of the arrays that `provenance` gives."""
        return {"input_hash": object, **(PROVENANCE if self.weather else {})}

    def provenance(self, starts: np.ndarray) -> dict[str, np.ndarray]:
        """For each start, a hash of all the data that shaped its forecast, and its weather."""
        known = provenance(self.weather, starts, self.steps) if self.weather else {}
        coming = known.pop("digest", [""] * len(starts))
        hashes = [
            short_hash(
                [
                    weather,
                    *(
                        [self.readers[f].digest(start), *p.digests(start)]
                        for f, p in self.predictors.items()
                    ),
                ]
            )
            for start, weather in zip(starts.tolist(), coming, strict=True)
        ]
        return {"input_hash": np.array(hashes, object)} | known

    @property
    def options_hash(self) -> str:
        """A hash of the options that change a forecast's numbers."""
        codes = [checksum(z) for _, z in (self.z or {}).values()]
        seed = self.members and int(self.seed)
        return short_hash([int(self.members or 0), seed, bool(self.check), codes])

    def _run_past_gaps(self, field: Field, starts: np.ndarray) -> dict[str, np.ndarray]:
        try:
            return self._run_field(field, starts)
        except MissingSeaError:
            if not self.outlast_gaps or not self._sea_cells[field]:
                raise
        if len(starts) > 1:
            parts = [self._run_past_gaps(field, one) for one in starts[:, None]]
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        counts = dict.fromkeys(GAP_COUNTS, 0) | {"masked_cells": self._sea_cells[field]}
        return {
            name: np.full((1, *shape), counts.get(name, np.nan), dtype)
            for name, (shape, dtype) in self.layout(field).items()
        }

    @cached_property
    def _sea_cells(self) -> dict[Field, int]:
        """Seen at either end of the record: they tell an outage from a region without sea."""
        mask, read = self.record.mask, self.record.read
        return {
            field: int((mask(field) | np.isfinite(read(field, 0, 1)[:, 0, 0])).sum())
            for field in self.record.fields
        }

    def _run_field(self, field: Field, starts: np.ndarray) -> dict[str, np.ndarray]:
        windows = self.readers[field].windows(starts)
        frames = stacked([window.frames for window in windows])
        made = self.predictors[field](Inputs(starts, frames, self.steps))
        unblended = np.ones(made.mean.shape[:3])
        return {
            "values": made.mean[:, None] if made.members is None else made.members,
            "analysis": frames[:, :, -1].copy(),
            "recent_skill": unblended * np.nan,
            "network_weight": unblended,
            **made.diagnostics,
            **({} if made.spread is None else {"spread": made.spread}),
            **{name: np.array([getattr(each, name) for each in windows]) for name in GAP_COUNTS},
        }


_latest: list[Job] = []


def _revived(parts: dict[str, Any], bundled_id: str | None = None) -> Job:
    """The process's own copy of a job that Dask sends again, with the caches that it has built."""
    if kept := next((job for job in _latest if job.token == parts["token"]), None):
        return kept
    if bundled_id:
        from xdyad.models.file import bundled_model

        if (own := bundled_model()).id != bundled_id:
            raise ModelError(
                f"A worker has the model {own.id}, not {bundled_id}. Install the same xdyad on it."
            )
        parts["model"] = own
    job = Job(**parts)
    _latest[:] = [job]
    return job


def computed(job: Job, starts: np.ndarray) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and the provenance of all starts, in memory."""
    _refuse_too_large(job, starts, len(starts))
    groups = _groups(job, starts)
    if not groups[1:]:
        return job.run(starts), job.provenance(starts)
    arrays: Arrays = {
        (field, name): np.empty((len(starts), *shape), dtype)
        for field in job.record.fields
        for name, (shape, dtype) in job.layout(field).items()
    }
    notes = []
    with progress_bar(len(starts), "starts") as advance:
        for group in groups:
            for key, part in job.run(group).items():
                arrays[key][starts.searchsorted(group)] = part
            notes.append(job.provenance(group))
            advance(len(group))
    return arrays, {name: np.concatenate([each[name] for each in notes]) for name in notes[0]}


def deferred(job: Job, starts: np.ndarray) -> tuple[Arrays, dict[str, Any]]:
    """The same as Dask arrays, with a chunk for each group of starts."""
    import dask.array as da
    from dask.delayed import delayed

    _refuse_too_large(job, starts, 1)
    groups = _groups(job, starts)
    # One key holds the job, so each worker receives the model once.
    shared = delayed(job, name=f"job-{job.token}", traverse=False)
    trials = _trial_tasks(job, shared, starts)
    runs = [shared.run(group, *_needed(job, trials, group)) for group in groups]

    def joined(parts: Iterable[Any], shape: tuple[int, ...], dtype: type) -> Any:
        pairs = zip(parts, groups, strict=True)
        return da.concatenate([da.from_delayed(p, (len(g), *shape), dtype) for p, g in pairs])

    arrays = {
        (field, name): joined((run[field, name] for run in runs), *layout)
        for field in job.record.fields
        for name, layout in job.layout(field).items()
    }
    notes = [shared.provenance(group) for group in groups]
    types = job.provenance_types.items()
    return arrays, {name: joined((each[name] for each in notes), (), kind) for name, kind in types}


def _trial_tasks(job: Job, shared: Any, starts: np.ndarray) -> dict[tuple[Field, int], Any]:
    """The task that holds each field's trial. Many groups need it, and only one worker runs it."""
    tasks: dict[tuple[Field, int], Any] = {}
    for field, backtest in job.backtests.items():
        trials = _possible(backtest, starts)
        for first in range(0, len(trials), _TRIALS_A_TASK):
            some = trials[first : first + _TRIALS_A_TASK]
            # If any start needs a trial, the next one after it does.
            task = shared.trials(field, some, starts[starts.searchsorted(some, "right")].tolist())
            tasks |= {(field, trial): task for trial in some}
    return tasks


def _needed(job: Job, trials: dict[tuple[Field, int], Any], group: np.ndarray) -> Iterable[Any]:
    tasks = (trials[f, at] for f, each in job.backtests.items() for at in _possible(each, group))
    return {task.key: task for task in tasks}.values()


def _possible(backtest: Backtest, starts: np.ndarray) -> list[int]:
    return sorted({trial for start in starts.tolist() for trial in backtest.possible_trials(start)})


def _groups(job: Job, starts: np.ndarray) -> list[np.ndarray]:
    """Runs of starts whose windows and results fit in memory together."""
    size = np.clip(_BYTES_A_GROUP // max(_bytes_a_start(job, starts)[:2]), 1, _MOST_STARTS_A_GROUP)
    return np.split(starts, range(size, len(starts), size))


def _bytes_a_start(job: Job, starts: np.ndarray) -> tuple[int, int, int]:
    """The sizes of one start's result, its largest window, and its largest field's forecast."""
    sizes = {
        field: {name: 4 * math.prod(shape) for name, (shape, _) in job.layout(field).items()}
        for field in job.record.fields
    }
    frames = {field: min(job.readers[field].length, int(starts[-1]) + 1) for field in sizes}
    return (
        sum(sum(size.values()) for size in sizes.values()),
        max(size["analysis"] * frames[field] for field, size in sizes.items()),
        max(size["values"] + size["analysis"] * job.steps for size in sizes.values()),
    )


def _refuse_too_large(job: Job, starts: np.ndarray, held: int) -> None:
    result, window, forecast = _bytes_a_start(job, starts)
    # Giving the user's units or longitudes back copies the result.
    working = max(held * result, 2 * window + 2 * forecast)
    mend = "Ask for fewer steps=, members= or variables=, or use hindcast(..., lazy=True)."
    refuse_too_large(held * result + working, mend)
