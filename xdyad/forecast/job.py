"""All that is fixed for a set of starts: the record, the model and the options."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import uuid
import zlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xdyad.diagnostics.baselines import BASELINES
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.errors import ModelError
from xdyad.forecast.ensemble import members
from xdyad.forecast.estimate import BaselineForecaster, Estimate, Forecaster
from xdyad.forecast.reading import Reader
from xdyad.record.gaps import MissingSeaError
from xdyad.record.record import Field, Record

if TYPE_CHECKING:
    from xdyad.forecast.check import PastCheck, Trials
    from xdyad.models.file import Model

GAP_COUNTS = ("bridged_cells", "masked_cells", "bridged_frames")
Arrays = dict[tuple[Field, str], np.ndarray]


@dataclasses.dataclass(eq=False)
class Job:
    """It pickles without its caches, and a Dask worker builds them once for all its starts."""

    record: Record
    model: Model | str
    """A model, or a baseline's name."""
    steps: int
    members: int | None = None
    seed: int = 0
    climatology: xr.Dataset | None = None
    z: dict[Field, tuple[np.ndarray, np.ndarray]] | None = None
    device: str | None = None
    check: bool = True
    outlast_gaps: bool = False
    """Give NaN for a start whose sea is missing, in place of a refusal."""
    token: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = {part.name: getattr(self, part.name) for part in dataclasses.fields(self)}
        if not isinstance(self.model, str) and self.model.is_bundled:  # each worker has a copy
            return _revived, (parts | {"model": None}, self.model.id)
        return _revived, (parts,)

    @cached_property
    def forecasters(self) -> dict[Field, Forecaster]:
        running = {
            field: RunningClimatology(self.record, field, self.climatology)
            for field in self.record.fields
        }
        if isinstance(self.model, str):
            return {f: BaselineForecaster(BASELINES[self.model], running[f]) for f in running}
        from xdyad.forecast.network import NetworkForecaster
        from xdyad.models.device import choose_device

        device, z = choose_device(self.device), self.z or {}
        return {
            f: NetworkForecaster(
                self.model.network_for(f), running[f], device, self.check, z.get(f)
            )
            for f in running
        }

    @property
    def readers(self) -> list[Reader]:
        return [forecaster.reader for forecaster in self.forecasters.values()]

    def layout(self, field: Field) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape for one start, and the type, of each array that `run` gives for a field."""
        tasks, frame = self.record.tasks, (len(field.names), *self.record.grid.shape)
        return {
            "values": ((self.members or 1, tasks, self.steps, *frame), np.float32),
            "analysis": ((tasks, *frame), np.float32),
            "recent_skill": ((tasks, self.steps), np.float32),
            "network_weight": ((tasks, self.steps), np.float32),
        } | dict.fromkeys(GAP_COUNTS, ((), np.int32))

    @property
    def checks(self) -> dict[Field, PastCheck]:
        return {field: made.check for field, made in self.forecasters.items() if made.check}

    def trials(self, field: Field, trials: list[int], starts: list[int]) -> tuple[Field, Trials]:
        """Some of a field's trials on the past, as `PastCheck.results` gives them."""
        return field, self.checks[field].results(trials, starts)

    def run(self, starts: np.ndarray, *tried: tuple[Field, Trials]) -> Arrays:
        """The arrays of `layout`, each with the starts in front. No trial in `tried` is rerun."""
        for field, results in tried:
            self.checks[field].adopt(results)
        return {
            (field, name): values.astype(self.layout(field)[name][1], copy=False)
            for field in self.record.fields
            for name, values in self._run_past_gaps(field, starts).items()
        }

    def input_hashes(self, starts: np.ndarray) -> np.ndarray:
        """For each start, a hash of its frames and of the options that change its numbers."""
        texts = (
            json.dumps([self._options, *(reader.digest(start) for reader in self.readers)])
            for start in starts.tolist()
        )
        return np.array([hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts], object)

    @cached_property
    def _options(self) -> list[Any]:
        given = [] if self.climatology is None else [*self.climatology.data_vars.values()]
        arrays = [*given, *(codes for _, codes in (self.z or {}).values())]
        checksums = [zlib.crc32(np.ascontiguousarray(values).data) for values in arrays]
        return [self.members and self.seed, self.check, *checksums]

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
        return {
            field: int(
                (
                    self.record.mask(field) | np.isfinite(self.record.read(field, 0, 1)[:, 0, 0])
                ).sum()
            )
            for field in self.record.fields
        }

    def _run_field(self, field: Field, starts: np.ndarray) -> dict[str, np.ndarray]:
        forecaster = self.forecasters[field]
        windows = forecaster.reader.windows(starts)
        frames = np.stack([w.frames for w in windows]) if windows[1:] else windows[0].frames[None]
        estimate = forecaster(starts, frames, self.steps, bool(self.members))
        values, bounds = self._members(field, starts, frames, estimate), field.traits.bounds
        return {
            "values": values.clip(*bounds) if bounds else values,
            "analysis": frames[:, :, -1].copy(),
            "recent_skill": np.stack([trust.skill for trust in estimate.trusts]),
            "network_weight": np.stack([trust.weight for trust in estimate.trusts]),
        } | {name: np.array([getattr(window, name) for window in windows]) for name in GAP_COUNTS}

    def _members(
        self, field: Field, starts: np.ndarray, frames: np.ndarray, estimate: Estimate
    ) -> np.ndarray:
        if estimate.spread is None or not self.members:
            return estimate.mean[:, None]
        values = np.empty((len(starts), *self.layout(field)["values"][0]), np.float32)
        history = self.forecasters[field].reader.needs.history
        for run, task in np.ndindex(estimate.mean.shape[:2]):
            # Seeded by the day, so that a start has the same members however it is reached.
            day = f"{str(self.record.times([starts[run]])[0])[:10]} {field.kind}"
            values[run, :, task] = members(
                estimate.mean[run, task],
                estimate.spread[run, task],
                frames[run, task, -min(history, starts[run] + 1) :],
                self.record.grid,
                self.members,
                np.random.default_rng([self.seed, zlib.crc32(day.encode()), task]),
            )
        return values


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
