"""Each cell's mean, trend and annual harmonics, from sums that add over time."""

from __future__ import annotations

import numpy as np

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
