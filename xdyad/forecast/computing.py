"""Run a job on its starts, a group at a time: here and now, or as a Dask graph."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from xdyad.errors import InputError
from xdyad.forecast.job import Job
from xdyad.record.record import Field

if TYPE_CHECKING:
    from xdyad.forecast.check import PastCheck

_BYTES_A_GROUP = 2**26
_MOST_STARTS_A_GROUP = 16
_TRIALS_A_TASK = 8


def _groups(job: Job, starts: np.ndarray) -> list[np.ndarray]:
    """Runs of starts whose windows and results fit in memory together."""
    cells = job.record.tasks * math.prod(job.record.grid.shape)
    windows = max(
        4 * cells * len(f.names) * made.reader.length for f, made in job.forecasters.items()
    )
    size = np.clip(_BYTES_A_GROUP // max(windows, _result_bytes(job)), 1, _MOST_STARTS_A_GROUP)
    return np.split(starts, range(size, len(starts), size))


def computed(job: Job, starts: np.ndarray) -> tuple[dict[tuple[Field, str], Any], Any]:
    _refuse_too_large(job, len(starts))
    first, *others = _groups(job, starts)
    arrays = job.run(first)
    if others:
        arrays = {
            key: np.resize(part, (len(starts), *part.shape[1:])) for key, part in arrays.items()
        }
    for group in others:
        for key, part in job.run(group).items():
            arrays[key][starts.searchsorted(group)] = part
    return arrays, job.input_hashes(starts)


def deferred(job: Job, starts: np.ndarray) -> tuple[dict[tuple[Field, str], Any], Any]:
    import dask.array as da
    from dask.delayed import delayed

    _refuse_too_large(job, 1)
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
    return arrays, joined((shared.input_hashes(group) for group in groups), (), object)


def _trial_tasks(job: Job, shared: Any, starts: np.ndarray) -> dict[tuple[Field, int], Any]:
    """The task that holds each field's trial. Many groups need it, and only one worker runs it."""
    tasks: dict[tuple[Field, int], Any] = {}
    for field, check in job.checks.items():
        trials = _possible(check, starts)
        for first in range(0, len(trials), _TRIALS_A_TASK):
            some = trials[first : first + _TRIALS_A_TASK]
            # If any start needs a trial, the next one after it does.
            task = shared.trials(field, some, starts[starts.searchsorted(some, "right")].tolist())
            tasks |= {(field, trial): task for trial in some}
    return tasks


def _needed(job: Job, trials: dict[tuple[Field, int], Any], group: np.ndarray) -> Iterable[Any]:
    tasks = (
        trials[f, trial] for f, check in job.checks.items() for trial in _possible(check, group)
    )
    return {task.key: task for task in tasks}.values()


def _possible(check: PastCheck, starts: np.ndarray) -> list[int]:
    return sorted({trial for start in starts.tolist() for trial in check.possible_trials(start)})


def _result_bytes(job: Job) -> int:
    """The size of one start's forecast."""
    return sum(4 * math.prod(job.layout(field)["values"][0]) for field in job.record.fields)


def _refuse_too_large(job: Job, starts: int) -> None:
    if (needed := starts * _result_bytes(job)) > (memory := psutil.virtual_memory().total):
        raise InputError(
            f"This result takes {needed / 1e9:,.0f} GB, and the machine has {memory / 1e9:.0f}. "
            "Ask for fewer steps=, members= or variables=, or use hindcast(..., lazy=True)."
        )
