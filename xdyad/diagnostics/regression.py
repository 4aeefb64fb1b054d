"""Each cell's mean, trend and annual harmonics, from sums that add over time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from xdyad.record.record import Field, Record, row_pieces, time_pieces

HARMONICS = 3
TERMS = 2 + 2 * HARMONICS
FEWEST_FRAMES = 24
NARROWEST_YEARS = 0.4
"""A cell whose dates have a smaller standard deviation was seen in one year: it gets its mean."""
RIDGE = np.diag([0.0] + [0.002] * (TERMS - 1))
VALUES_AT_ONCE = 2**18

_UPPER = np.triu_indices(TERMS)
_SYMMETRIC = np.zeros((TERMS, TERMS), int)
_SYMMETRIC[_UPPER] = _SYMMETRIC.T[_UPPER] = np.arange(len(_UPPER[0]))


def basis(years: np.ndarray, epoch: float, terms: int) -> np.ndarray:
    """(time, term): 1, years since `epoch`, the cosines, the sines; or the 1 alone."""
    if terms == 1:
        return np.ones((len(years), 1))
    angles = 2 * np.pi * np.outer(years % 1, np.arange(1, HARMONICS + 1))
    return np.column_stack([np.ones(len(years)), years - epoch, np.cos(angles), np.sin(angles)])


def evaluate(coefficients: np.ndarray, years: np.ndarray, epoch: float) -> np.ndarray:
    """From (task, term, ...) to the climatology at `years`, (task, time, ...)."""
    tasks, terms, *cells = coefficients.shape
    design = basis(years, epoch, terms).astype(np.float32)
    flat = coefficients.reshape(tasks, terms, -1)
    return (design * flat if terms == 1 else design @ flat).reshape(tasks, len(years), *cells)


class NormalEquations:
    """The normal equations of a flat run of cells.

    Cells that miss no frame share one matrix. Only a cell with gaps pays for its own.
    """

    def __init__(self, cells: int, terms: int) -> None:
        self._totals = np.zeros((terms, cells))
        self._counts = np.zeros(cells, np.int32)
        self._frames = 0
        self._shared = np.zeros(len(_UPPER[0]))
        self._own: np.ndarray | None = None

    def add(self, values: np.ndarray, design: np.ndarray) -> None:
        """Take in `values` (time, cell), with the `basis` at their times."""
        known = np.isfinite(values)
        if not (present := known.any(1)).all():
            values, known, design = values[present], known[present], design[present]
        for some in _runs(len(self._counts), len(values)):
            self._totals[:, some] += design.T @ np.where(known[:, some], values[:, some], 0)
        whole = self._counts == self._frames
        self._counts += known.sum(0, dtype=np.int32)
        self._frames += len(values)
        if len(self._totals) == 1:
            return
        products = design[:, _UPPER[0]] * design[:, _UPPER[1]]
        if len(gappy := self._gappy()):
            if self._own is None:
                self._own = np.zeros((len(self._counts), len(self._shared)))
            self._own[gappy[whole[gappy]]] = self._shared
            for some in _runs(len(gappy), len(values)):
                self._own[gappy[some]] += known[:, gappy[some]].T @ products
        self._shared += products.sum(0)

    def solve(self, terms: int) -> np.ndarray:
        """(term, cell) float32 coefficients; the mean is NaN for a cell that was never seen."""
        coefficients = np.zeros((terms, len(self._counts)), np.float32)
        if terms == 1:
            coefficients[0] = self._totals[0] / np.maximum(self._counts, 1)
        elif self._frames:
            coefficients[:] = _solver(self._shared) @ self._totals
            gappy = self._gappy()
            for some in _runs(len(gappy), TERMS**2):
                assert self._own is not None
                cells = gappy[some]
                solvers = _solver(self._own[cells])
                coefficients[:, cells] = np.einsum("cij,jc->ic", solvers, self._totals[:, cells])
        coefficients[0, self._counts == 0] = np.nan
        return coefficients

    def _gappy(self) -> np.ndarray:
        return np.flatnonzero((self._counts > 0) & (self._counts < self._frames))


def _runs(cells: int, values_each: int) -> list[slice]:
    step = max(VALUES_AT_ONCE // max(values_each, 1), 1)
    return [slice(first, first + step) for first in range(0, cells, step)]


def _solver(products: np.ndarray) -> np.ndarray:
    """(..., term, term): the matrices that turn totals into coefficients.

    Least squares would swing wildly through a season that a cell never shows, as under ice. A ridge
    prevents that, and two refinements take its bias out of what the data do settle.
    """
    gram = products[..., _SYMMETRIC]
    count = gram[..., :1, :1]
    solver = damped = np.linalg.inv(gram + count * RIDGE)
    for _ in range(2):
        solver = damped + damped @ (count * RIDGE) @ solver
    mean = np.zeros_like(gram)
    mean[..., :1, :1] = 1 / count
    variance = gram[..., 1:2, 1:2] / count - (gram[..., :1, 1:2] / count) ** 2
    return np.where((count >= FEWEST_FRAMES) & (variance >= NARROWEST_YEARS**2), solver, mean)


SAMPLED_CELLS = 512
"""Sea cells of each task whose whole series is kept, to measure how anomalies decay."""
LEADS = 60
"""Damping is measured up to this lead, and continued geometrically from there."""
FRAMES_AT_ONCE = 128
"""Of the sampled series: few enough to stay in the cache for every lead."""


def steps_in_years(record: Record, years: int) -> float:
    """How many time steps fill that many years; infinite for numbered steps."""
    if record.clock.calendar is None:
        return math.inf
    return max(round(years * int(record.clock.calendar.days_a_year) / record.step_days), 1)


class Scan:
    """Running sums over the frames before `stop`, which only moves forward."""

    def __init__(self, record: Record, field: Field, epoch: float) -> None:
        self.record, self.field, self.epoch = record, field, epoch
        self.stop = 0
        self._two_years = steps_in_years(record, 2)
        self._terms = self.shape(int(record.positions[-1]) + 1)[1]
        self._bands = row_pieces(record, field)
        self._sums: dict[int, NormalEquations] = {}
        self._cells: np.ndarray | None = None
        self._series = np.empty((record.tasks, 0, SAMPLED_CELLS, len(field.names)), np.float32)

    def shape(self, stop: int) -> tuple[int, ...]:
        """(task, term, component, y, x) of the fit to the frames before `stop`."""
        terms = TERMS if stop >= self._two_years else 1
        return self.record.tasks, terms, len(self.field.names), *self.record.grid.shape

    def advance(self, stops: Sequence[int], out: Callable[[int], np.ndarray]) -> None:
        """Read on to the last of `stops`, writing the fit at each into the array `out(stop)`."""
        if self._cells is None:
            self._cells = self._sample(min(stops[0], FEWEST_FRAMES))
        tasks, _, components, _, width = self.shape(0)
        shape = (tasks, stops[-1] - self.stop, self._cells.shape[1], components)
        series = np.full(shape, np.nan, np.float32)
        pieces = time_pieces(self.record, self.field, self.stop, stops[-1])
        years = self.record.years(np.arange(self.stop, stops[-1]))
        design = basis(years, self.epoch, self._terms)
        for band in self._bands:
            if band.start not in self._sums:
                cells = tasks * components * (band.stop - band.start) * width
                self._sums[band.start] = NormalEquations(cells, self._terms)
            sums, pending = self._sums[band.start], list(stops)
            task, slot = np.nonzero(np.isin(self._cells // width, range(band.start, band.stop)))
            row, col = np.divmod(self._cells[task, slot], width)
            for first, last in pieces:
                frames = self.record.read(self.field, first, last, rows=band)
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
        return frames * (1.0 if math.isnan(self.record.step_days) else self.record.step_days)

    def _sample(self, stop: int) -> np.ndarray:
        """(task, cell) flat indices, drawn from the first frame in which each task shows sea."""
        size = math.prod(self.record.grid.shape)
        count = min(SAMPLED_CELLS, size)
        seen: dict[int, np.ndarray] = {}
        for position in range(stop):
            frames = self.record.read(self.field, position, position + 1)[:, 0, 0]
            for task in set(range(self.record.tasks)) - set(seen):
                if len(cells := np.flatnonzero(np.isfinite(frames[task]))):
                    seen[task] = _draw(cells, count)
            if len(seen) == self.record.tasks:
                break
        blind = _draw(np.arange(size), count) if len(seen) < self.record.tasks else None
        return np.array([seen.get(task, blind) for task in range(self.record.tasks)])

    def damping(self, stop: int, coefficients: np.ndarray, leads: int) -> np.ndarray:
        """(task, lead): the regression of each later anomaly on the present one, held to 0..1.

        `coefficients` is the fit at `stop`. Fewer leads come back than were asked for if the record
        is short or `LEADS` is passed; `continued` gives the rest.
        """
        assert self._cells is not None
        years = self.record.years(np.arange(stop))
        damping = np.ones((self.record.tasks, max(min(leads, LEADS, stop // 2), 1)), np.float32)
        for task, cells in enumerate(self._cells):
            row, col = np.divmod(cells, self.record.grid.shape[1])
            sampled = coefficients[task][None][..., row, col]
            weight = np.sqrt(self.record.grid.area[row])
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
