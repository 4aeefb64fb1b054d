"""`verify` and `compare`: check the arguments, line the data up, score, and label the result."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from xdyad._arguments import check_choice, listed
from xdyad._files import with_sources
from xdyad._threads import serial_blas
from xdyad.cf.detect import Field, Names, named_dataset
from xdyad.cf.leads import many_starts
from xdyad.cf.names import START, Depth
from xdyad.cf.time import show_time
from xdyad.cf.units import Units
from xdyad.cf.vertical import checked_depth, several
from xdyad.diagnostics.baselines import BASELINES
from xdyad.diagnostics.climatology import RunningClimatology, refuse_leak
from xdyad.diagnostics.probability import Threshold
from xdyad.errors import InputError
from xdyad.record.record import Record
from xdyad.verify.align import Alignment, NoTruthError, Pairing, align, nearest_level, on_cells
from xdyad.verify.events import Event, Exceedance, Heatwave
from xdyad.verify.metrics import ANALYSIS, FORECAST, Systems
from xdyad.verify.points import Observations, Observed, Stations
from xdyad.verify.runs import chosen_levels, read_runs
from xdyad.verify.scorecard import Scored, assemble, section_title, sections
from xdyad.verify.scorer import Scorer, score_chunks
from xdyad.verify.statistics import Cells
from xdyad.verify.verdict import analysed_weather, trained_on

RESAMPLES = range(100, 20_001)
Data = xr.Dataset | xr.DataArray
Mask = xr.DataArray | Literal["forecast"] | None
NamedEvent = Literal["heatwave", "cold-spell"] | None


def verify(
    forecast: Data,
    truth: Data | Observed,
    *,
    record: Data | None = None,
    variables: str | Iterable[str] | None = None,
    above: Threshold | None = None,
    below: Threshold | None = None,
    event: NamedEvent = None,
    baseline: slice | None = None,
    climatology: xr.Dataset | None = None,
    mask: Mask = None,
    spectra: bool = True,
    drift: bool = True,
    bootstrap: int = 1000,
    seed: int = 0,
    init: Any = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: Depth = None,
) -> xr.Dataset:
    """See `DyadAccessor.verify`."""
    limits = {"above": above, "below": below}
    request = _Request(
        variables, limits, event, baseline, climatology, [mask], spectra, drift, names, units, depth
    )
    return request.scores({FORECAST: forecast}, truth, record, init, bootstrap, seed)


def compare(
    forecasts: Mapping[str, Data],
    truth: Data | Observed,
    *,
    record: Data | None = None,
    variables: str | Iterable[str] | None = None,
    above: Threshold | None = None,
    below: Threshold | None = None,
    event: NamedEvent = None,
    baseline: slice | None = None,
    climatology: xr.Dataset | None = None,
    mask: Mask = None,
    spectra: bool = True,
    drift: bool = True,
    bootstrap: int = 1000,
    seed: int = 0,
    init: Any = None,
    names: Names | None = None,
    units: Units | None = None,
    depth: Depth = None,
) -> xr.Dataset:
    """Score several forecasts on the fields, levels, starts, leads and sea that all of them have.

    The arguments after the first are those of `DyadAccessor.verify`. The scores are on the first
    forecast's grid and in its units; the others are regridded and converted if need be.

    Args:
        forecasts: Two or more, by name, each in any layout that `verify` takes.
        truth: A record, or point observations.
        record: With observations, the record that the baselines are made from.
        variables: The fields to score.
        above: Adds scores of the event that a field lies above this.
        below: The same, below.
        event: Adds scores of "heatwave" or "cold-spell".
        baseline: The dates behind that event's thresholds.
        climatology: One fitted before the first start.
        mask: The cells to score, within the sea of every forecast's first frame.
        spectra: Whether to measure spectra and their error.
        drift: Whether to follow particles in the currents.
        bootstrap: Resamples behind the 95% intervals; 0 leaves the intervals out.
        seed: Of the resamples.
        init: The last day of data behind a forecast that has no reference time.
        names: Roles that recognition would miss.
        units: The truth's real units, where its labels are wrong or absent.
        depth: The level or levels to score, in metres.

    Returns:
        Scores like `verify`'s, with each name along `system` before the baselines.
        `pairwise_skill`, with its paired intervals, is 1 minus the RMSE over that of each `rival`,
        and `attrs["verdict"]` says which forecast is better.
    """
    if not isinstance(forecasts, Mapping) or len(forecasts) < 2:
        raise InputError(
            "compare takes two or more forecasts by name, as in {'ours': a, 'theirs': b}."
        )
    limits = {"above": above, "below": below}
    masks: list[Mask] = ["forecast", mask]
    request = _Request(
        variables, limits, event, baseline, climatology, masks, spectra, drift, names, units, depth
    )
    return request.scores(forecasts, truth, record, init, bootstrap, seed)


@dataclass(eq=False)
class _Request:
    """What to score, and how."""

    variables: str | Iterable[str] | None
    limits: dict[str, Any]
    event: NamedEvent
    baseline: slice | None
    climatology: xr.Dataset | None
    masks: list[Mask]
    spectra: bool
    drift: bool
    names: Names | None
    units: Units | None
    depth: Depth

    def __post_init__(self) -> None:
        self.variables = None if self.variables is None else listed(self.variables)
        self.limits = {side: limit for side, limit in self.limits.items() if limit is not None}
        if self.event is not None:
            check_choice("event", self.event, ("heatwave", "cold-spell"))
        if (self.event and self.limits) or (self.baseline is not None and not self.event):
            raise InputError(
                "Score one event at a time: above= or below=, or else event='heatwave' with its "
                "baseline=."
            )
        self.observations: Observations | None = None
        self.event_labels: list[str] = []

    @serial_blas()
    def scores(
        self,
        forecasts: Mapping[str, Data],
        truth: Any,
        record: Data | None,
        init: Any,
        resamples: int,
        seed: int,
    ) -> xr.Dataset:
        if resamples and resamples not in RESAMPLES:
            raise InputError(
                f"bootstrap={resamples!r} is no usable number of resamples. Give {RESAMPLES[0]} to "
                f"{RESAMPLES[-1]}, or 0 for no intervals."
            )
        gridded = self._gridded(truth, record)
        systems = _systems(list(map(str, forecasts)), at_points=record is not None)
        runs = [
            many_starts(_dataset(ds, f"the forecast {name!r}"), init)
            for name, ds in forecasts.items()
        ]
        levels = chosen_levels(runs[0], self.variables, self.names, self.depth).metres
        parts, faults, labels = [], [], []
        for metres, variables in self._levels(runs, levels):
            try:
                own = [read_runs(ds, *each) for ds, each in zip(runs, variables, strict=True)]
                labels += [(own[0].label(field), metres) for field in own[0].fields]
                strict = self.variables is not None and (not levels or several(self.depth))
                depth = variables[0][-1]
                alignment = align(own, gridded, self.names, self.units, depth, levels, strict)
                parts += self._scored(alignment, systems, levels)
            except NoTruthError as error:
                # A level that the user did not name may lack truth, as a field may.
                if several(self.depth) and not isinstance(self.depth, str) and metres is not None:
                    raise
                faults.append(error)
        if not parts:
            raise faults[0]
        if not (parts := [part for part in parts if part.starts.size]):
            raise InputError(
                "No place has truth both at a start and at one of its leads. Check that the truth "
                "covers the forecast's days and sea."
            )
        depths = {part.metres for part in parts} - {None}
        by_level = len(depths) > 1 or bool(depths and levels and several(self.depth))
        scores = assemble(parts, by_level, int(resamples), seed)
        done = {(p.scorer.pairing.label, metres) for p in parts for metres in (p.metres, None)}
        lacking = [
            section_title(label, metres) for label, metres in labels if (label, metres) not in done
        ]
        scores = _described(scores, parts, self.observations).assign_attrs(
            not_scored=", ".join(lacking)
        )
        inputs = (
            *forecasts.values(),
            truth,
            record,
            self.climatology,
            *self.masks[-1:],
            *self.limits.values(),
        )
        return with_sources(
            scores, *(item for item in inputs if not isinstance(item, str) or item is truth)
        )

    def _gridded(self, truth: Any, record: Data | None) -> xr.Dataset:
        """The record that gives the baselines; with `record`, the truth is observations."""
        if record is None:
            if not isinstance(truth, Data) or "featureType" in truth.attrs:
                raise InputError(
                    "Open a gridded truth first, with xdyad.open_dataset(path). Observations at "
                    "points need the record too, for the baselines: verify(buoys, record=ds), or "
                    "--record."
                )
            return _dataset(truth, "truth")
        if self.event:
            raise InputError(
                "A heatwave needs decades of daily truth, so score it against the record. At "
                "observations, give above= or below=."
            )
        gridded = _dataset(record, "record=")
        observed = (
            truth.to_dataset(name=truth.name or "value")
            if isinstance(truth, xr.DataArray)
            else truth
        )
        self.observations = Observations(observed, self.names, self.units)
        self.units, self.spectra, self.drift = None, False, False
        return gridded

    def _levels(
        self, runs: list[xr.Dataset], levels: list[float]
    ) -> Iterator[tuple[Any, list[Any]]]:
        """Each level to score, and for each forecast the last arguments of `read_runs`."""
        if not levels:
            depth = None if self.depth is None or several(self.depth) else checked_depth(self.depth)
            yield None, [(self.variables, self.names, depth)] * len(runs)
            return
        each = [chosen_levels(ds, self.variables, self.names, None) for ds in runs]
        for metres in levels:
            depths = (nearest_level(own.metres, metres) if own.metres else None for own in each)
            yield (
                metres,
                [
                    (own.deep or own.flat, self.names, d)
                    for own, d in zip(each, depths, strict=True)
                ],
            )
        if all(own.flat for own in each):
            yield None, [(own.flat, self.names, None) for own in each]

    def _scored(self, alignment: Alignment, systems: Systems, levels: list[float]) -> list[Scored]:
        record, observations = alignment.record, self.observations
        last = record.position() + (np.inf if observations else 0)
        if not (reached := alignment.starts + alignment.leads[0] <= last).any():
            raise alignment.without_truth()
        alignment = alignment.only(np.flatnonzero(reached))
        refuse_leak(self.climatology, record, alignment.starts)
        pairings = list(alignment.pairings)
        if observations:
            pairings = [own for own in pairings if observations.columns(alignment, own)]
            if not pairings:
                raise observations.no_column([own.label for own in alignment.pairings])
            if observations.stations is None:
                observations.locate(alignment)
        depths = {own: alignment.runs[0].metres[own.forecasts[0].field] for own in pairings}
        scorers = [
            self._scorer(alignment, pairings, own, systems, depths[own], levels) for own in pairings
        ]
        parts = []
        for model, own in _by_model(alignment):
            centred = [int(own.centred(number).min()) for number in range(len(own.runs))]
            theirs = [replace(scorer, centred=centred) for scorer in scorers]
            for scorer, sums in zip(theirs, score_chunks(own, theirs), strict=True):
                parts.append(Scored(model, depths[scorer.pairing], own, scorer, sums))
        return parts

    def _scorer(
        self,
        alignment: Alignment,
        pairings: list[Pairing],
        pairing: Pairing,
        systems: Systems,
        metres: float | None,
        levels: list[float],
    ) -> Scorer:
        record = alignment.record
        water = _water(record, pairing.truth, alignment.starts.max() + alignment.leads[-1])
        excluded = np.zeros_like(water)
        for mask in self.masks:
            excluded |= _excluded(alignment, pairing, mask)
        if self.observations:
            rows = self.observations.at_level(metres or 0, levels if metres is not None else [])
            places: Cells = Stations(
                self.observations, alignment, pairing, (water & ~excluded)[0], rows
            )
        else:
            places = Cells(water, record.grid)
        return Scorer(
            record,
            pairing,
            alignment.leads,
            systems,
            RunningClimatology(record, pairing.truth, self.climatology),
            water,
            excluded,
            places,
            self._event(alignment, pairings, pairing, places),
            int(alignment.starts.min()),
            (),
            self.spectra,
            self.drift,
        )

    def _event(
        self, alignment: Alignment, pairings: list[Pairing], pairing: Pairing, places: Cells
    ) -> Event | None:
        """It concerns the variables that thresholds are named for, or else the first."""
        if not (self.event or self.limits):
            return None
        record, single = (
            alignment.record,
            [own.label for own in pairings if len(own.truth.names) == 1],
        )
        if not self.event_labels:
            named = [name for t in self.limits.values() if isinstance(t, Mapping) for name in t]
            self.event_labels = named or single[:1]
            if not set(self.event_labels) & set(single):
                raise InputError(
                    f"An event needs a single variable, and the forecast has {single or 'none'}. "
                    "Name it in variables=, or as in above={'sst': 28}."
                )
        if pairing.label not in self.event_labels:
            return None
        if self.limits:
            own = {
                s: t.get(pairing.label) if isinstance(t, Mapping) else t
                for s, t in self.limits.items()
            }
            return Exceedance(
                record, pairing, places.window, **{s: t for s, t in own.items() if t is not None}
            )
        if record.step_days != 1 or alignment.leads[-1] != len(alignment.leads):
            raise InputError(
                "Heatwaves need a forecast of every day from the start on. Pass all its leads, as "
                "daily means, and select from the scores."
            )
        period = self.baseline or slice(None, show_time(record.times(alignment.starts.min())))
        return Heatwave(record, pairing, period, cold=self.event == "cold-spell")


def _dataset(data: Any, name: str) -> xr.Dataset:
    if not isinstance(data, Data):
        raise InputError(
            f"This needs a Dataset or DataArray as {name}, and got a {type(data).__name__}. "
            "Open a file first, with xdyad.open_dataset(path)."
        )
    return data if isinstance(data, xr.Dataset) else named_dataset(data)


def _systems(forecasts: list[str], at_points: bool) -> Systems:
    # A sea at rest is a model to try, but no bar for a forecast.
    baselines = [name for name in BASELINES if name != "zero"]
    names = (*forecasts, *baselines, *[ANALYSIS] * at_points)
    if taken := {name for name in forecasts if names.count(name) > 1 or name == ANALYSIS}:
        raise InputError(f"{taken.pop()!r} is the name of a baseline. Give the forecast another.")
    return Systems(
        names, slice(len(forecasts)), slice(len(forecasts), len(forecasts) + len(baselines))
    )


def _by_model(alignment: Alignment) -> Iterator[tuple[str, Alignment]]:
    """One forecast's starts, model by model. Several forecasts are compared as they were issued."""
    models, centred = alignment.note(0, "model_id"), alignment.centred(0)
    if len(alignment.runs) > 1:
        yield "", alignment
        return
    for model in dict.fromkeys(models[np.argsort(alignment.starts)].tolist()):
        sizes = np.unique(centred[models == model]).tolist()
        for size in sizes:
            label = model + ", independent members" * (len(sizes) > 1 and not size)
            yield label, alignment.only(np.flatnonzero((models == model) & (centred == size)))


def _water(record: Record, field: Field, last: int) -> np.ndarray:
    """The sea as it was when the forecasts end; the record may run on for years."""
    frames = slice(int(np.searchsorted(record.positions, last, "right")))
    clock = replace(
        record.clock, labels=record.clock.labels[frames], positions=record.positions[frames]
    )
    water = replace(record, data=record.data.isel(time=frames), clock=clock).mask(field)
    if not water.any():
        raise NoTruthError(f"The truth of {field.names[0]!r} has no sea where the forecast lies.")
    return water


def _excluded(alignment: Alignment, pairing: Pairing, mask: Any) -> Any:
    """([task,] y, x) cells that `mask=` leaves out."""
    if mask is None:
        return False
    if isinstance(mask, xr.DataArray):
        return np.nan_to_num(on_cells(mask, alignment.record, "mask").astype(float)) == 0
    if not (isinstance(mask, str) and mask == "forecast"):
        raise InputError("mask= takes 'forecast', or a DataArray of true and false.")
    first = dict.fromkeys(("member", "start", "lead"), 0)
    frames = (
        alignment.variable(number, name).isel(first, missing_dims="ignore").compute()
        for number, own in enumerate(pairing.forecasts)
        for name in own.field.names
    )
    return np.logical_or.reduce([np.isnan(f.set_dims(("task", "y", "x")).values) for f in frames])


def _described(
    scores: xr.Dataset, parts: list[Scored], observations: Observations | None
) -> xr.Dataset:
    """Add the starts and stations that were scored, and the verdict."""
    flags: dict[int, tuple[Any, bool, bool]] = {}
    models: list[str] = []
    for part in parts:
        own = part.alignment.only(np.isin(part.alignment.starts, part.starts))
        numbers = range(len(own.runs))
        labels = own.runs[0].source[START].values[own.indices[0]["start"]]
        unfair = (
            np.any([flag(own, n) for n in numbers], axis=0)
            for flag in (trained_on, analysed_weather)
        )
        flags |= zip(own.starts.tolist(), zip(labels, *unfair, strict=True), strict=True)
        models += [model for number in numbers for model in own.note(number, "model_id").tolist()]
    starts, trained, analysed = map(
        np.array, zip(*(flags[at] for at in sorted(flags)), strict=True)
    )
    scores = scores.assign_coords({START: starts}).assign(
        trained_on=(START, trained, {"long_name": "The model learned from these days"}),
        analysed_weather=(START, analysed, {"long_name": "The weather was known, not forecast"}),
    )
    if "depth" in scores.dims:
        deep = {part.scorer.pairing.label for part in parts if part.metres is not None}
        scores = scores.assign_coords(has_depth=("field", np.isin(scores["part_of"], list(deep))))
    runs = parts[0].alignment.runs
    said = (
        f"{title}: {own['verdict'].sel(field=label).item()}"
        for title, label, own in sections(scores)
    )
    scores.attrs = {
        "title": "Forecast verification",
        "verdict": "\n".join(said),
        "models": ", ".join(filter(None, dict.fromkeys(models))),
        "members": max(own.size("member") for own in runs),
        "starts_without_truth": runs[0].source.sizes[START] - len(starts),
    }
    if observations and (stations := observations.stations) is not None:
        places = {
            axis: ("station", stations[axis].to_numpy()) for axis in ("latitude", "longitude")
        }
        scores = scores.assign_coords({"station": stations["station"].to_numpy(object), **places})
        counts = scores["pairs_by_station"]
        scores = scores.isel(station=counts.values.reshape(-1, len(stations)).any(axis=0))
        faults = (f"{count} {fault}" for fault, count in observations.left_out.items() if count)
        scores.attrs["observations_left_out"] = ", ".join(faults)
    return scores
