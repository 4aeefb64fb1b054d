"""How far a particle carried by forecast currents ends from one carried by the true ones."""

import numpy as np

from xdyad.record.record import Grid

PARTICLES = 128
# Midpoint steps of six hours follow an eddy that turns once in four days to a few per cent.
STEPS_A_DAY = 4
KM_A_DAY = 86.4  # at 1 m/s


class Drifters:
    """Particles released evenly over a sea at each start.

    Positions are complex, column + 1j * row. Each frame's currents act from the lead before it to
    its own, and are interpolated bilinearly, with still water on land.

    Args:
        sea: Record cells, (task, y, x).
        grid: Its geometry.
        days: The leads, in days.
    """

    def __init__(self, sea: np.ndarray, grid: Grid, days: np.ndarray) -> None:
        self._land, self._grid = ~sea, grid
        self._durations = np.diff(days, prepend=0)
        cells = np.argwhere(sea)
        # The golden ratio spreads the picks without lining them up in columns.
        picks = (np.arange(PARTICLES) * (np.sqrt(5) - 1) / 2 % 1 * len(cells)).astype(int)
        self._task, rows, cols = cells[np.unique(picks)].T
        self._released = (cols + 1j * rows).astype(np.complex64)
        self._area = grid.area[rows]

    def paths(self, currents: np.ndarray) -> np.ndarray:
        """Positions (start, lead, particle) from currents (start, lead, 2, task, y, x) in m/s.

        A particle that meets a sea cell with no value is NaN from then on.
        """
        position = np.tile(self._released, (len(currents), 1))
        path = []
        for lead, days in enumerate(self._durations):
            rates = self._cells_a_day(currents[:, lead])
            steps = int(np.ceil(days * STEPS_A_DAY))
            step = float(days / steps)
            for _ in range(steps):
                halfway = position + step / 2 * self._sample(rates, position)
                position = position + step * self._sample(rates, halfway)
            path.append(position)
        return np.stack(path, axis=1)

    def weights(self, true_paths: np.ndarray) -> np.ndarray:
        """Each particle's area, and 0 once its true path has left the region or is unknown."""
        rows, cols = self._grid.shape
        inside = np.abs(true_paths.imag - (rows - 1) / 2) <= rows / 2
        if not self._grid.periodic:
            inside &= np.abs(true_paths.real - (cols - 1) / 2) <= cols / 2
        return np.logical_and.accumulate(inside, axis=1) * self._area

    def separation_km(self, paths: np.ndarray, true_paths: np.ndarray) -> np.ndarray:
        """The distance between two sets of positions, on the plane tangent halfway between."""
        middle = (paths.imag + true_paths.imag) / 2
        dx_km = np.interp(middle, np.arange(self._grid.shape[0]), self._grid.dx_km)
        apart = paths - true_paths
        return np.hypot(apart.real * dx_km, apart.imag * self._grid.dy_km)

    def _cells_a_day(self, currents: np.ndarray) -> np.ndarray:
        rates = np.empty(currents[:, 0].shape, np.complex64)
        rates.real = currents[:, 0] * (KM_A_DAY / self._grid.dx_km[:, None]).astype(np.float32)
        rates.imag = currents[:, 1] * np.float32(KM_A_DAY / self._grid.dy_km)
        np.copyto(rates, 0, where=self._land)
        return rates

    def _sample(self, rates: np.ndarray, position: np.ndarray) -> np.ndarray:
        starts, tasks, rows, cols = rates.shape
        # fmax and fmin send a lost particle to an edge, where it is harmless: it stays NaN.
        y = np.fmin(np.fmax(position.imag, 0), rows - 1)
        x = position.real % cols if self._grid.periodic else position.real
        x = np.fmin(np.fmax(x, 0), cols if self._grid.periodic else cols - 1)
        row, col = np.minimum(np.floor(y), rows - 2), np.floor(x)
        up, right = y - row, x - col
        line = ((np.arange(starts)[:, None] * tasks + self._task) * rows + row.astype(int)) * cols
        west = col.astype(int) % cols
        east = (west + 1) % cols if self._grid.periodic else np.minimum(west + 1, cols - 1)
        west, east, flat = west + line, east + line, rates.ravel()
        south = flat[west] * (1 - right) + flat[east] * right
        north = flat[west + cols] * (1 - right) + flat[east + cols] * right
        return south + (north - south) * up
