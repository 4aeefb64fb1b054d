"""One pass over a field's record, from which the climatology at any point on the way follows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from xdyad.classical.regression import FEWEST_FRAMES, TERMS, NormalEquations, basis, evaluate
from xdyad.ocean.pieces import row_pieces, time_pieces
from xdyad.ocean.sea import Field, Sea

SAMPLED_CELLS = 512
"""Sea cells of each task whose whole series is kept, to measure how anomalies decay."""
LEADS = 60
"""Damping is measured up to this lead, and continued geometrically from there."""
FRAMES_AT_ONCE = 128
"""Of the sampled series: few enough to stay in the cache for every lead."""


def steps_in_years(sea: Sea, years: int) -> float:
    """How many time steps fill that many years; infinite for numbered steps."""
    if sea.clock.calendar is None:
        return math.inf
    return max(round(years * int(sea.clock.calendar.days_a_year) / sea.step_days), 1)


class Scan:
    """Running sums over the frames before `stop`, which only moves forward."""

    def __init__(self, sea: Sea, field: Field, epoch: float) -> None:
        self.sea, self.field, self.epoch = sea, field, epoch
        self.stop = 0
        self._two_years = steps_in_years(sea, 2)
        self._terms = self.shape(int(sea.positions[-1]) + 1)[1]
        self._bands = row_pieces(sea, field)
        self._sums: dict[int, NormalEquations] = {}
        self._cells: np.ndarray | None = None
        self._series = np.empty((sea.tasks, 0, SAMPLED_CELLS, len(field.names)), np.float32)

    def shape(self, stop: int) -> tuple[int, ...]:
        """(task, term, component, y, x) of the fit to the frames before `stop`."""
        terms = TERMS if stop >= self._two_years else 1
        return self.sea.tasks, terms, len(self.field.names), *self.sea.grid.shape

    def advance(self, stops: Sequence[int], out: Callable[[int], np.ndarray]) -> None:
        """Read on to the last of `stops`, writing the fit at each into the array `out(stop)`."""
        if self._cells is None:
            self._cells = self._sample(min(stops[0], FEWEST_FRAMES))
        tasks, _, components, _, width = self.shape(0)
        shape = (tasks, stops[-1] - self.stop, self._cells.shape[1], components)
        series = np.full(shape, np.nan, np.float32)
        pieces = time_pieces(self.sea, self.field, self.stop, stops[-1])
        years = self.sea.years(np.arange(self.stop, stops[-1]))
        design = basis(years, self.epoch, self._terms)
        for band in self._bands:
            if band.start not in self._sums:
                cells = tasks * components * (band.stop - band.start) * width
                self._sums[band.start] = NormalEquations(cells, self._terms)
            sums, pending = self._sums[band.start], list(stops)
            task, slot = np.nonzero(np.isin(self._cells // width, range(band.start, band.stop)))
            row, col = np.divmod(self._cells[task, slot], width)
            for first, last in pieces:
                frames = self.sea.read(self.field, first, last, rows=band)
                when = slice(first - self.stop, last - self.stop)
                series[task, when, slot] = frames[task, :, :, row - band.start, col]
                values, done = frames.swapaxes(0, 1).reshape(last - first, -1), 0
                while pending and pending[0] <= last:
                    upto = max(pending[0] - first, 0)
                    sums.add(values[done:upto], design[when][done:upto])
                    _write(sums, out(pending.pop(0)), band)
                    done = upto
                sums.add(values[done:], design[when][done:])
            for stop in pending:
                _write(sums, out(stop), band)
        self._series = np.concatenate([self._series, series], 1) if self.stop else series
        self.stop = stops[-1]

    def days(self, stop: int) -> float:
        """Days that showed sea before position `stop`; frames, if steps are numbered."""
        frames = int(np.isfinite(self._series[:, :stop]).any((0, 2, 3)).sum())
        return frames * (1.0 if math.isnan(self.sea.step_days) else self.sea.step_days)

    def _sample(self, stop: int) -> np.ndarray:
        """(task, cell) flat indices, drawn from the first frame in which each task shows sea."""
        size = math.prod(self.sea.grid.shape)
        count = min(SAMPLED_CELLS, size)
        seen: dict[int, np.ndarray] = {}
        for position in range(stop):
            frames = self.sea.read(self.field, position, position + 1)[:, 0, 0]
            for task in set(range(self.sea.tasks)) - set(seen):
                if len(cells := np.flatnonzero(np.isfinite(frames[task]))):
                    seen[task] = _draw(cells, count)
            if len(seen) == self.sea.tasks:
                break
        blind = _draw(np.arange(size), count) if len(seen) < self.sea.tasks else None
        return np.array([seen.get(task, blind) for task in range(self.sea.tasks)])

    def damping(self, stop: int, coefficients: np.ndarray, leads: int) -> np.ndarray:
        """(task, lead): the regression of each later anomaly on the present one, held to 0..1.

        `coefficients` is the fit at `stop`. Fewer leads come back than were asked for if the record
        is short or `LEADS` is passed; `continued` gives the rest.
        """
        assert self._cells is not None
        years = self.sea.years(np.arange(stop))
        damping = np.ones((self.sea.tasks, max(min(leads, LEADS, stop // 2), 1)), np.float32)
        for task, cells in enumerate(self._cells):
            row, col = np.divmod(cells, self.sea.grid.shape[1])
            sampled = coefficients[task][None][..., row, col]
            weight = np.sqrt(self.sea.grid.area[row])
            sums = np.zeros((2, damping.shape[1]))
            for first in range(0, stop, FRAMES_AT_ONCE):
                when = slice(first, min(first + FRAMES_AT_ONCE + damping.shape[1], stop))
                normal = evaluate(sampled, years[when], self.epoch)[0]
                anomaly = (self._series[task, when].swapaxes(1, 2) - normal) * weight
                sums += _lagged_sums(anomaly.reshape(len(anomaly), -1), damping.shape[1])
            np.divide(sums[0], sums[1], out=damping[task], where=sums[1] > 0)
        return damping.clip(0, 1)


def _lagged_sums(anomaly: np.ndarray, leads: int) -> np.ndarray:
    """(2, lead): covariance and variance of the pairs that begin in the first `FRAMES_AT_ONCE`."""
    known = np.isfinite(anomaly)
    if gappy := not known.all():
        anomaly = np.where(known, anomaly, 0.0)
        squares, counted = anomaly**2, known.astype(float)
    running = np.einsum("tc,tc->t", anomaly, anomaly).cumsum()
    sums = np.zeros((2, leads))
    for lead in range(1, min(leads + 1, len(anomaly))):
        pairs = min(FRAMES_AT_ONCE, len(anomaly) - lead)
        now, later = slice(pairs), slice(lead, lead + pairs)
        variance = np.vdot(squares[now], counted[later]) if gappy else running[pairs - 1]
        sums[:, lead - 1] = np.vdot(anomaly[now], anomaly[later]), variance
    return sums


def continued(damping: np.ndarray, leads: int) -> np.ndarray:
    """`damping` (task, lead) cut to `leads`, or carried on at the mean rate of its last lead."""
    known = damping.shape[1]
    later = damping[:, -1:] ** (np.arange(known + 1, leads + 1, dtype=np.float32) / known)
    return np.concatenate([damping[:, :leads], later], 1)


def _draw(cells: np.ndarray, count: int) -> np.ndarray:
    """`count` of `cells`, always the same ones; each in turn if there are too few."""
    order = np.random.default_rng(0).choice(len(cells), min(count, len(cells)), replace=False)
    return np.resize(cells[order], count)


def _write(sums: NormalEquations, coefficients: np.ndarray, band: slice) -> None:
    part = coefficients[..., band, :].swapaxes(0, 1)
    part[:] = sums.solve(len(part)).reshape(part.shape)
