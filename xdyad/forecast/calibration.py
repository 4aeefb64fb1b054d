"""Backtest a predictor on the record's own recent past, and blend it with the baselines."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xdyad._files import checksum
from xdyad.cf.kinds import MIXED_LAYER
from xdyad.diagnostics.baselines import BLENDED, Cells
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.diagnostics.tiles import TILE, tile_corners
from xdyad.forecast.predictors import Baseline, Inputs, Prediction, Predictor, Wrapper
from xdyad.record.gaps import bridge

TRIALS = 24
"""Forecasts of one tile that a backtest may cost, whatever the size of the grid."""
SPACING = 5
"""Steps between trial starts. They lie on a fixed lattice, so that hindcasts share them."""
LEADS = 10
_MOST_TILES = 3
_TRIALS_AT_ONCE = 8

_LONG_RECORD = 720  # days, from which the baselines know each cell's seasons and habits
# A blend weight at the first lead, and the steps in which it falls by a factor of e.
_FIRST_WEIGHTS = np.array([0, 0.25, 0.5, 0.75, 1])
_LIFETIMES = np.array([2, 3, 5, 8, 14, 30, np.inf])
_SPREAD_PRIOR = 4.0  # as many trials as it takes to halve the trust in the predictor's own spread
_FADING = 60.0  # steps past the horizon in which the predictor's share falls by a factor of e

Trials = dict[int, np.ndarray]
"""For each trial's start, (task, lead, term, term): sums of products over the cells. The terms
are the errors of the predictor and of each baseline, and then the predictor's spread."""

DIAGNOSTICS = {
    "recent_skill": "1 minus the network's RMSE over the best baseline's, on the recent past",
    "network_weight": "share of the network in the forecast; the baselines have the rest",
}


class Backtest:
    """Trials of some predictors on a few tiles of one field. The first is the one on trial."""

    def __init__(self, predictors: Sequence[Predictor], length: int) -> None:
        self.predictors, self.length = predictors, length
        self.record, self.field, self.needs = (
            getattr(predictors[0], name) for name in ("record", "field", "needs")
        )
        self._terms = (len(predictors) + 1,) * 2
        self._trials: Trials = {}

    def products(self, starts: np.ndarray) -> list[np.ndarray]:
        """For each start, (trial, task, lead, term, term); 0 where the truth lies after it."""
        tried = [np.array(self._trial_starts(start), int) for start in starts.tolist()]
        self._run(np.unique(np.concatenate(tried)).tolist())
        results = []
        for start, trials in zip(starts, tried, strict=True):
            sums = np.reshape(
                [self._trials[trial] for trial in trials],
                (len(trials), self.record.tasks, LEADS, *self._terms),
            )
            known = trials[:, None] + np.arange(1, LEADS + 1) <= start
            results.append(np.where(known[:, None, :, None, None], sums, 0))
        return results

    def possible_trials(self, start: int) -> range:
        """The trials that a start can need, known without reading a frame."""
        return range(self.needs.history - 1, start, SPACING)[-TRIALS:]

    def results(self, trials: list[int], starts: list[int]) -> Trials:
        """Of those `trials` that the start beside each does need, for another copy to `adopt`."""
        pairs = zip(trials, starts, strict=True)
        needed = [trial for trial, start in pairs if trial in self._trial_starts(start)]
        self._run(needed)
        return {trial: self._trials[trial] for trial in needed}

    def adopt(self, results: Trials) -> None:
        self._trials |= results

    def digest(self, start: int) -> str:
        """A hash of the frames that the trials of `start` see."""
        if not (trials := self._trial_starts(start)):
            return ""
        first = trials[0] + 1 - self.length
        spans = (self.record.read(self.field, first, start + 1, *tile) for tile in self._tiles)
        return " ".join(str(checksum(span)) for span in spans)

    @cached_property
    def _tiles(self) -> list[Cells]:
        """Each task's wetter tiles, spread over the region, by the record's first frames."""
        wet = np.isfinite(self.record.read(self.field, 0, 3)).any((1, 2))
        tiles: list[Cells] = []
        for task in np.flatnonzero(wet.any((1, 2))).tolist():
            own = [
                (slice(row, row + TILE), slice(col, col + TILE), slice(task, task + 1))
                for _, row, col in tile_corners(wet[task : task + 1]).tolist()
            ]
            cells = np.array([wet[task, rows, cols].sum() for rows, cols, _ in own])
            wetter = np.flatnonzero(cells >= cells.max() / 2)
            runs = np.array_split(wetter, min(_MOST_TILES, len(wetter)))
            tiles += [own[run[len(run) // 2]] for run in runs]
        return tiles

    def _trial_starts(self, start: int) -> range:
        lattice = self.possible_trials(start)
        if not lattice or not self._tiles:
            return range(0)
        return lattice[-(TRIALS // np.bincount([tile[2].start for tile in self._tiles]).max()) :]

    def _run(self, trials: list[int]) -> None:
        trials = [trial for trial in trials if trial not in self._trials]
        for run in np.split(trials, np.flatnonzero(np.diff(trials) > self.length) + 1):
            if not len(run):
                continue
            sums = np.zeros((len(run), self.record.tasks, LEADS, *self._terms))
            for tile in self._tiles:
                sums[:, tile[2].start] += self._on_tile(tile, run)
            self._trials.update(zip(run.tolist(), sums, strict=True))

    def _on_tile(self, tile: Cells, trials: np.ndarray) -> np.ndarray:
        """(trial, lead, term, term)."""
        length, first = self.length, trials[0] + 1 - self.length
        span = self.record.read(self.field, first, trials[-1] + 1 + LEADS, *tile)
        spans = [span[:, end - length : end + LEADS] for end in trials + 1 - first]
        # A missing or mostly clouded day is no fair trial.
        seen = [np.isfinite(each[0, :length]) for each in spans]
        fair = np.flatnonzero([known[-1].sum() > known.any(0).sum() / 2 for known in seen])
        sums = np.zeros((len(trials), LEADS, *self._terms))
        for some in np.split(fair, range(_TRIALS_AT_ONCE, len(fair), _TRIALS_AT_ONCE)):
            if not len(some):
                continue
            frames = np.stack([bridge(spans[at][:, :length]).frames for at in some])
            truth = np.stack([spans[at][:, length:] for at in some])
            made = [each(Inputs(trials[some], frames, LEADS, tile)) for each in self.predictors]
            spread = np.broadcast_to(0 if made[0].spread is None else made[0].spread, truth.shape)
            terms = np.stack([*(each.mean - truth for each in made), spread], 3, dtype=float)[:, 0]
            np.copyto(terms, 0, where=np.isnan(terms[:, :, 1:2]))
            terms = terms.reshape(*terms.shape[:3], -1)
            sums[some] = terms @ terms.mT
        return sums


class Prior(NamedTuple):
    """What is expected of a blend weight before a backtest."""

    chances: np.ndarray
    """(first weight, lifetime)."""
    events: float
    """How many independent events one trial is worth."""

    @classmethod
    def trusting(cls, doubt: float, events: float) -> "Prior":
        """The whole weight at every lead, but for the chance `doubt` that it is any other."""
        chances = np.full((len(_FIRST_WEIGHTS), len(_LIFETIMES)), doubt)
        chances /= chances.size
        chances[-1, -1] += 1 - doubt
        return cls(chances, events)


# Chosen on validation years. The weather moves a tile's tracers as one, but its eddies are many.
TRACERS, EDDIES = Prior.trusting(0.03, 3), Prior.trusting(0.15, 12)
FIRST_DAYS = Prior(np.outer([2, 3, 15, 39, 41], [3, 10, 35, 30, 12, 5, 5]), 3)
"""For a predictor that is expected to lead for a few steps only."""


class Calibration(NamedTuple):
    """What a backtest found for one start, each over (task, step)."""

    weight: np.ndarray
    """The predictor's share of the forecast."""
    baselines: np.ndarray
    """(task, step, baseline): how the rest is divided."""
    skill: np.ndarray
    """1 minus the predictor's RMSE over the best baseline's; NaN where nothing was tried."""
    inflation: np.ndarray
    """The factor that matches the predictor's spread to the blend's error."""


def calibrate(products: np.ndarray, prior: Prior, steps: int = LEADS) -> Calibration:
    """From `Backtest.products`. Past the leads that were tried, the weight goes on as it went."""
    sums, count = products.sum(0), (products[..., 1, 1] > 0).sum(0)
    errors, spread = sums[..., :-1, :-1], sums[..., -1, -1]
    squares, each = np.diagonal(errors, 0, -2, -1), np.eye(errors.shape[-1])
    leads = np.arange(max(steps, LEADS))
    curves = (_FIRST_WEIGHTS[:, None, None] * np.exp(-leads / _LIFETIMES[:, None])).reshape(
        -1, len(leads)
    )

    def product(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.einsum("...i,...ij,...j->...", one, errors, other)

    def share(one: np.ndarray, other: np.ndarray, prior: Prior) -> np.ndarray:
        """(task, lead, 1): the posterior mean of the weight of `one`; untried, the likeliest."""
        own, others, shared = product(one, one), product(other, other), product(one, other)
        w = curves[:, None, :LEADS]
        squared = w**2 * own + 2 * w * (1 - w) * shared + (1 - w) ** 2 * others
        excess = np.nan_to_num(squared / squared.min(0).clip(1e-30) - 1, nan=0, posinf=1e30)
        evidence = -prior.events / 2 * (count * excess.clip(0, 1e30)).mean(-1).T
        odds = prior.chances.ravel() * np.exp(evidence - evidence.max(1, keepdims=True))
        mean = odds @ curves / odds.sum(1, keepdims=True)
        return np.where(count.any(1)[:, None], mean, curves[prior.chances.argmax()])[..., None]

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        rival = each[1 + squares[..., 1:-1].argmin(-1)]
        trusted = share(each[-1], rival, TRACERS)[:, :LEADS]
        baseline = trusted * each[-1] + (1 - trusted) * rival
        sound = np.isfinite(squares[..., 0]).all(1)[:, None, None]
        weight = np.where(sound, share(each[0], baseline, prior), 0)
        blend = weight[:, :LEADS] * each[0] + (1 - weight[:, :LEADS]) * baseline
        skill = 1 - np.sqrt(squares[..., 0] / squares[..., 1:].min(-1))
        inflation = (product(blend, blend) / spread) ** (0.5 * count / (count + _SPREAD_PRIOR))
    tried = leads[:steps].clip(max=LEADS - 1)
    return Calibration(
        weight[:, :steps, 0],
        baseline[:, tried, 1:],
        np.where((count[:, tried] > 0) & (leads[:steps] < LEADS), skill[:, tried], np.nan),
        np.where(np.isfinite(inflation), inflation, 1)[:, tried],
    )


class Blended(Wrapper):
    """Blends a predictor with the baselines, by its backtest and ever more past its horizon.

    It runs for twice its horizon at most. Its last departure from the baseline then fades, so that
    a forecast of any length stays as plausible as the baseline's, with the climate's spread.

    Args:
        inner: The predictor.
        climatology: The field's.
        horizon: The steps that the predictor was trained for.
        length: The frames of a window, or None for no backtest.
    """

    def __init__(
        self, inner: Predictor, climatology: RunningClimatology, horizon: int, length: int | None
    ) -> None:
        super().__init__(inner)
        self.climatology, self.horizon = climatology, horizon
        self.baselines = [Baseline(name, climatology) for name in BLENDED]
        self.backtest = None if length is None else Backtest([inner, *self.baselines], length)

    def __call__(self, inputs: Inputs) -> Prediction:
        leads = np.arange(1, inputs.steps + 1)
        reach = min(inputs.steps, 2 * self.horizon)
        made = self.inner(inputs._replace(steps=reach))
        found = Calibration(*map(np.stack, zip(*self._calibrations(inputs), strict=True)))
        weight = found.weight * np.exp(-(leads - self.horizon).clip(0) / _FADING)

        mean = made.mean
        if (weight < 1).any():
            mean = self._baseline(inputs, found.baselines)
            departure = np.subtract(made.mean, mean[:, :, :reach], out=made.mean)
            for step in range(inputs.steps):
                share = _over_cells(weight[:, :, step])
                mean[:, :, step] += np.where(
                    share > 0, share * departure[:, :, min(step, reach - 1)], 0
                )
        spread = made.spread
        if spread is not None:
            spread *= _over_cells(found.inflation[:, :, :reach])
            if inputs.steps > self.horizon:
                spread = self._toward_climate(inputs, spread[:, :, : self.horizon])
        diagnostics = {"recent_skill": found.skill, "network_weight": weight}
        return Prediction(mean, spread, None, diagnostics)

    def digests(self, start: int) -> list[str]:
        # A running climatology's hash covers the trials' frames, and a stored one's does not.
        own = (
            [self.backtest.digest(start)]
            if self.backtest and not self.climatology.stop(start)
            else []
        )
        return [*self.inner.digests(start), self.climatology.digest(start), *own]

    def _calibrations(self, inputs: Inputs) -> list[Calibration]:
        starts, steps = inputs.starts, inputs.steps
        if self.backtest is None:
            terms = len(self.baselines) + 2
            untried = np.zeros((0, self.record.tasks, LEADS, terms, terms))
            return [calibrate(untried, TRACERS, steps)] * len(starts)
        found = zip(self.backtest.products(starts), starts.tolist(), strict=True)
        return [calibrate(products, self._prior(start), steps) for products, start in found]

    def _prior(self, start: int) -> Prior:
        """A regression on years of record catches up with a network within a week.

        Below the mixed layer networks have seen only simulated seas, and get no more trust.
        """
        eddies = self.field.kind in ("currents", "sea_level")
        deep = not eddies and self.record.metres > MIXED_LAYER
        usual = EDDIES if eddies else TRACERS
        doubted = deep or self.climatology.regression(start) is not None
        return FIRST_DAYS._replace(events=usual.events) if doubted else usual

    def _baseline(self, inputs: Inputs, shares: np.ndarray) -> np.ndarray:
        total = None
        for baseline, share in zip(self.baselines, np.moveaxis(shares, -1, 0), strict=True):
            if share.any():
                part = baseline(inputs).mean
                part *= _over_cells(share)
                total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return total

    def _toward_climate(self, inputs: Inputs, spread: np.ndarray) -> np.ndarray:
        """Carry the spread on from the horizon: at first as it was growing, then levelling off."""
        later = np.arange(1, inputs.steps - self.horizon + 1)
        variances = []
        for start, last in zip(inputs.starts.tolist(), spread[:, :, -1:] ** 2, strict=True):
            running = self.climatology.covering(start)
            climate = running.std(start, start + self.horizon + later, *inputs.cells)
            climate = np.mean(climate**2, 2, keepdims=True)
            # A short record has not seen all that its sea can do.
            least = last / 4 if self.climatology.days(start) >= _LONG_RECORD else 6 * last
            room = np.fmax(climate, least) - last
            growth = 0.7 * last * _over_cells(later / self.horizon)
            variances.append(last + room * growth / (abs(room) + growth + 1e-30))
        return np.concatenate([spread, np.sqrt(variances)], 2)


def _over_cells(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)[..., None, None, None]
