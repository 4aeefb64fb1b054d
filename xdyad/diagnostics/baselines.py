"""The forecasts that every model must beat.

Each takes `last`, the frame at position `start` as (task, component, y, x), and gives
(task, step, component, y, x) in standard units, NaN exactly where `last` is. `last` covers the
`cells` of the record: its rows, columns and tasks.
"""

from collections.abc import Callable

import numpy as np

from xdyad.diagnostics.climatology import RunningClimatology

Cells = tuple[slice, slice, slice]
EVERYWHERE: Cells = (slice(None), slice(None), slice(None))
Baseline = Callable[[np.ndarray, RunningClimatology, int, int, Cells], np.ndarray]


def persistence(
    last: np.ndarray, running: RunningClimatology, start: int, steps: int, cells: Cells = EVERYWHERE
) -> np.ndarray:
    """Every step is the last frame."""
    return np.repeat(last[:, None], steps, 1)


def zero(
    last: np.ndarray, running: RunningClimatology, start: int, steps: int, cells: Cells = EVERYWHERE
) -> np.ndarray:
    """A sea at rest."""
    return persistence(np.where(np.isnan(last), last, 0), running, start, steps)


def climatology(
    last: np.ndarray, running: RunningClimatology, start: int, steps: int, cells: Cells = EVERYWHERE
) -> np.ndarray:
    """Every step is normal for its date."""
    normal = running.covering(start).at(start, start + np.arange(1 + steps), *cells)
    return relaxed(last, normal, np.zeros((1, steps), np.float32))


def damped_persistence(
    last: np.ndarray, running: RunningClimatology, start: int, steps: int, cells: Cells = EVERYWHERE
) -> np.ndarray:
    """The last frame's departure from normal decays as departures have done before."""
    running = running.covering(start)
    normal = running.at(start, start + np.arange(1 + steps), *cells)
    return relaxed(last, normal, running.damping(start, steps)[cells[2]])


def relaxed(last: np.ndarray, normal: np.ndarray, damping: np.ndarray) -> np.ndarray:
    """`normal` (task, 1 + step, ...) plus the anomaly of `last` times `damping` (task, step)."""
    forecast = damping[:, :, None, None, None] * (last - normal[:, 0])[:, None]
    forecast += normal[:, 1:]
    # A cell that has only lately come out from under ice or cloud has no normal, and persists.
    np.copyto(forecast, last[:, None], where=np.isnan(normal[:, :1]))
    return forecast


BASELINES: dict[str, Baseline] = {
    "persistence": persistence,
    "climatology": climatology,
    "damped-persistence": damped_persistence,
    "zero": zero,
}
