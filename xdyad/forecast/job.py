"""Put the predictors together, and run them on some starts, band by band."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xdyad._files import checksum, short_hash
from xdyad.diagnostics.baselines import EVERYWHERE
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.errors import ModelError
from xdyad.forecast.bands import Band, bands_of, joined, tail
from xdyad.forecast.bounds import Bounded, reconcile
from xdyad.forecast.calibration import DIAGNOSTICS, Backtest, Blended, Trials
from xdyad.forecast.ensemble import Ensemble
from xdyad.forecast.inputs import Gaps, Reader, Windows
from xdyad.forecast.predictors import Baseline, Inputs, Other, Predictor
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
PLANES = ("values", "analysis", "spread")
"""The arrays that end with (y, x)."""
_HELPING = ("sea_level", "currents")  # forecast first, and in this order

Arrays = dict[tuple[Field, str], Any]
"""The arrays of `Job.layout` with the starts in front, from NumPy or Dask."""
Read = dict[Field, Windows]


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
    outlast_floor: bool = False
    """The same for a level that is all sea floor, which a lazy result cannot leave out."""
    unreported: tuple[Field, ...] = ()
    """Fields that are forecast only to help the others."""
    token: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        self.backtests: dict[Field, Backtest] = {}
        self.fields = [field for field in self.record.fields if field not in self.unreported]
        self._helping: set[str] = set()
        self.predictors = {field: self._predictor(field) for field in self.fields}
        self.predictors |= {
            f: self._predictor(f) for f in self.unreported if f.kind in self._helping
        }
        self.bands = bands_of(self.record.grid.shape)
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
        members = self.members if field in self.fields else None
        predictor: Predictor
        if isinstance(self.model, str):
            predictor = Baseline(self.model, climatology)
        else:
            predictor = self._blended_network(self.model, climatology)
        if self.weather and responds(field, self.weather):
            predictor = Forced(predictor, self.weather, members)
        if not isinstance(self.model, str) and self.model.network_for(field).coupled:
            from xdyad.forecast.coupling import Coupled, relations

            if found := relations(self.record, field):
                predictor = Coupled(predictor, found)
                self._helping |= {relation.source for relation in found}
        if members:
            predictor = Ensemble(predictor, members, self.seed)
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
        """Forecast every field in this process. No trial in `tried` is run again."""
        windows = self.read(starts, self.bands)
        counts = self.counted(starts, [gaps_of(each) for each in windows])
        if not self.bands[1:]:
            return self.forecast(starts, self.bands[0], windows[0], counts, *tried) | counts
        arrays, summaries = self.empty(len(starts)), []
        tails: Arrays = {}
        for band in self.bands:
            made = self.forecast(starts, band, windows.pop(0), counts, *tried)
            summaries.append(without_planes(made))
            for key in made.keys() - summaries[-1].keys():
                own = joined(band, made[key], tails.get(key))
                arrays[key][..., band.rows, :][..., : band.own, :] = own
                tails[key] = tail(band, made.pop(key))
        return arrays | of_all_bands(summaries) | counts

    def empty(self, starts: int) -> Arrays:
        """Room for the results of so many starts."""
        return {
            (field, name): np.empty((starts, *shape), dtype)
            for field in self.fields
            for name, (shape, dtype) in self.layout(field).items()
        }

    def read(self, starts: np.ndarray, bands: Sequence[Band]) -> list[Read]:
        """The windows of each of some neighbouring bands."""
        # The widest field comes first, since it is copied while no other is held.
        fields = sorted(self.readers, key=lambda field: -len(field.names))
        each = zip(*(self.readers[field].windows(starts, bands) for field in fields), strict=True)
        return [dict(zip(fields, band, strict=True)) for band in each]

    def counted(self, starts: np.ndarray, bands: Sequence[dict[Field, list[Gaps]]]) -> Arrays:
        """From every band's gaps to `GAP_COUNTS`, and which starts are "usable"; or a refusal."""
        counts: Arrays = {}
        for field, reader in self.readers.items():
            gaps = [Gaps.of_all(each) for each in zip(*(b[field] for b in bands), strict=True)]
            usable = counts[field, "usable"] = np.ones(len(starts), bool)
            for run, start in enumerate(starts.tolist()):
                try:
                    reader.refuse_missing(start, gaps[run])
                except MissingSeaError:
                    sea = self._sea_cells[field] if self.outlast_gaps or self.outlast_floor else 0
                    if not (self.outlast_gaps if sea else self.outlast_floor):
                        raise
                    usable[run], gaps[run] = False, Gaps(sea, sea, 0, sea, 0)
            for name in GAP_COUNTS:
                counts[field, name] = np.array([getattr(each, name) for each in gaps], np.int32)
        return counts

    def forecast(
        self,
        starts: np.ndarray,
        band: Band,
        windows: Read,
        counts: Arrays,
        *tried: tuple[Field, Trials],
    ) -> Arrays:
        """One band's arrays, but for the counts. They are NaN where it has no usable sea."""
        for field, results in tried:
            self.backtests[field].adopt(results)
        made: dict[Field, dict[str, np.ndarray]] = {}
        others: dict[str, Other] = {}
        for field in sorted(self.predictors, key=lambda f: (*_HELPING, f.kind).index(f.kind)):
            frames = windows[field].frames
            inputs = Inputs(starts, frames, self.steps, (band.rows, *EVERYWHERE[1:]), others)
            wet = np.isfinite(frames[:, :, -1]).all(2).any((1, 2, 3))
            made[field] = self._predicted(field, inputs, wet & counts[field, "usable"])
            mean = made[field].pop("mean")
            if field.kind in self._helping:
                others.setdefault(field.kind, Other(frames, mean))
        reconcile(*({f: made[f][name] for f in self.fields} for name in ("values", "analysis")))
        return {
            (field, name): values.astype(np.float32, copy=False)
            for field in self.fields
            for name, values in made[field].items()
        }

    @property
    def provenance_types(self) -> dict[str, type]:
        """The names and types of the arrays that `provenance` gives."""
        return {"input_hash": object, **(PROVENANCE if self.weather else {})}

    def digests(self, starts: np.ndarray, band: Band) -> list[list[str]]:
        """For each start and field, a hash of its window in a band."""
        return [[each.digest(at, band) for each in self.readers.values()] for at in starts.tolist()]

    def provenance(self, starts: np.ndarray, *digests: list[list[str]]) -> dict[str, np.ndarray]:
        """For each start, a hash of all the data that shaped its forecast, and its weather.

        Each band's `digests` are read here unless they are given.
        """
        known = provenance(self.weather, starts, self.steps) if self.weather else {}
        coming = known.pop("digest", [""] * len(starts))
        windows = zip(*(digests or (self.digests(starts, b) for b in self.bands)), strict=True)
        hashes = []
        for start, weather, window in zip(starts.tolist(), coming, windows, strict=True):
            rest = [each.digests(start) for each in self.predictors.values()]
            # The sea floor adds nothing to the hash of all levels, as when it is left out.
            floor = self.outlast_floor and not all(map(any, zip(*window, strict=True)))
            hashes.append("" if floor else short_hash([weather, window, rest]))
        return {"input_hash": np.array(hashes, object)} | known

    @property
    def options_hash(self) -> str:
        """A hash of the options that change a forecast's numbers."""
        codes = [checksum(z) for _, z in (self.z or {}).values()]
        seed = self.members and int(self.seed)
        return short_hash([int(self.members or 0), seed, bool(self.check), codes])

    @cached_property
    def _sea_cells(self) -> dict[Field, int]:
        """Seen at either end of the record: they tell an outage from a region without sea."""
        mask, read = self.record.mask, self.record.read
        return {
            field: int((mask(field) | np.isfinite(read(field, 0, 1)[:, 0, 0])).sum())
            for field in self.record.fields
        }

    def _predicted(self, field: Field, inputs: Inputs, usable: np.ndarray) -> dict[str, np.ndarray]:
        """The "mean", and `layout`'s arrays but for the counts. Only `usable` starts are run."""
        if usable.all():
            made = self.predictors[field](inputs)
            unblended = np.ones(made.mean.shape[:3])
            return {
                "mean": made.mean,
                "values": made.mean[:, None] if made.members is None else made.members,
                "analysis": inputs.frames[:, :, -1].copy(),
                "recent_skill": unblended * np.nan,
                "network_weight": unblended,
                **made.diagnostics,
                **({} if made.spread is None else {"spread": made.spread}),
            }
        plane = inputs.frames.shape[-2:]
        shapes = {
            name: (*shape[:-2], *plane) if name in PLANES else shape
            for name, (shape, _) in self.layout(field).items()
            if name not in GAP_COUNTS
        }
        shapes["mean"] = shapes["values"][1:]
        arrays = {name: np.full((len(usable), *own), np.nan, "f4") for name, own in shapes.items()}
        if usable.any():
            some = inputs._replace(
                starts=inputs.starts[usable],
                frames=inputs.frames[usable],
                others={k: Other(f[usable], m[usable]) for k, (f, m) in inputs.others.items()},
            )
            for name, values in self._predicted(field, some, usable[usable]).items():
                arrays[name][usable] = values
        return arrays


def gaps_of(windows: Read) -> dict[Field, list[Gaps]]:
    return {field: each.gaps for field, each in windows.items()}


def without_planes(arrays: Arrays) -> Arrays:
    return {key: values for key, values in arrays.items() if key[1] not in PLANES}


def of_all_bands(summaries: Sequence[Arrays]) -> Arrays:
    """What every band says alike, but for those that have no sea and say NaN."""
    return {key: np.fmax.reduce([each[key] for each in summaries]) for key in summaries[0]}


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
