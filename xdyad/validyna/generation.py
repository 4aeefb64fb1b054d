"""Let a model run free, and compare its climate with the truth's."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.signal import periodogram

from xdyad.errors import InputError
from xdyad.validyna.choice import subject_of

_CELLS = 512
"""Of the histogram over the state space: 8 a side in three dimensions."""
_MOST_BINS = 32
_FEWEST_STEPS = 8


def generate(
    model: Any, data: xr.Dataset, steps: int | None = None, *, seed: int = 0, **options: Any
) -> xr.Dataset:
    """Roll a model out on its own output, and score the runs as a distribution.

    A network trained with the likelihood loss is sampled; others give their mean.

    Args:
        model: As for `evaluate`.
        data: Gives the first window of each run, and the truth.
        steps: Length of a run; by default the rest of each trajectory, or 30 in an ocean.
        seed: Fixes the samples.
        **options: As for `evaluate`.

    Returns:
        For each `case`, a system or a field, Hellinger distances from 0 (the same) to 1 (nothing
        in common): `state_distance` between histograms of the first three components, and
        `spectrum_distance` between power spectra in time. `diverged` is the share of runs that
        strayed more than one range beyond the truth's; their states count as misplaced, and they
        add no power.
    """
    found = {
        name: compare(made, truth)
        for name, made, truth in subject_of(model, **options).rollouts(data, steps, seed)
    }
    names = ("state_distance", "spectrum_distance", "diverged")
    columns = np.array(list(found.values())).T
    return xr.Dataset(
        {name: ("case", column) for name, column in zip(names, columns, strict=True)},
        coords={"case": list(found)},
    )


def compare(made: np.ndarray, truth: np.ndarray) -> tuple[float, float, float]:
    """State distance, spectrum distance and diverged share of runs (run, time, component)."""
    if truth.shape[1] < _FEWEST_STEPS:
        raise InputError(f"A spectrum needs steps={_FEWEST_STEPS} or more; found {truth.shape[1]}.")
    low, extent = truth.min((0, 1)), np.ptp(truth, (0, 1))
    varying = extent > 0
    if not varying.any():
        return np.nan, np.nan, np.nan
    made, truth = ((runs - low)[..., varying] / extent[varying] for runs in (made, truth))
    held = made[(np.abs(made - 0.5) <= 1.5).all((1, 2))]
    share = len(held) / len(made)
    states = _hellinger(share * _occupancy(held), _occupancy(truth))
    spectra = _hellinger(share * _power(held), _power(truth)).mean() if share else 1.0
    return float(states), float(spectra), 1 - share


def _hellinger(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Along the first axis. Whatever `p` lacks of a sum of 1 lies where `q` has nothing."""
    return np.sqrt(np.clip(1 - np.sqrt(p * q).sum(0), 0, 1))


def _occupancy(runs: np.ndarray) -> np.ndarray:
    points = runs.reshape(-1, runs.shape[2])[:, :3]
    axes = points.shape[1]
    bins = min(_MOST_BINS, round(_CELLS ** (1 / axes)))
    counts = np.histogramdd(points, bins, [(0, 1)] * axes)[0]
    return counts.ravel() / max(len(points), 1)


def _power(runs: np.ndarray) -> np.ndarray:
    """(frequency, component), summing to 1 for each component that moves."""
    power = periodogram(runs.astype(float), window="hann", axis=1)[1].mean(0)
    return power / np.maximum(power.sum(0), 1e-20)
