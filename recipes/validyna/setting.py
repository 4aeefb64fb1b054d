"""The data and the networks that the experiments share."""

import numpy as np
import xarray as xr

from recipes.protocol import SERIES
from xdyad import validyna

ARCHITECTURES = ("gru", "lstm", "transformer", "nbeats")
_PAPER_SIZES = {"gru": (30, 2), "lstm": (26, 2), "transformer": (16, 4), "nbeats": (16, 16)}


def training_set(systems: list[str] | None = None) -> xr.Dataset:
    """100 trajectories a system, of which `fit` trains on 80 and validates on 20."""
    return validyna.attractors(systems, trajectories=100, seed=0, start_noise=0.05)


def test_set(systems: list[str] | None = None) -> xr.Dataset:
    """30 others, from starts twice as far out."""
    return validyna.attractors(systems, trajectories=30, seed=1, start_noise=0.1)


def test_starts(series: str, record: xr.Dataset, effort: float) -> np.ndarray:
    """Up to 48 starts, spread over the test dates of an ocean series."""
    dates = record.time.sel(time=slice(SERIES[series].first_start, None)).values[:-10]
    return np.unique(dates[np.linspace(0, len(dates) - 1, round(48 * effort) or 1).astype(int)])


def paper_design(architecture: str) -> dict:
    """The paper's small networks, with linear heads and each system scaled by its own range."""
    width, depth = _PAPER_SIZES[architecture]
    return {"width": width, "depth": depth, "features": 32, "head_width": 0, "scaling": "system"}


def budget(steps: int, effort: float, seed: int = 0) -> dict:
    """Options of `fit` for a run on one core, at the paper's learning rate and on exact data."""
    steps = max(1, round(steps * effort))
    return {
        "max_steps": steps,
        "check_every": max(1, steps // 8),
        "learning_rate": 0.01,
        "input_noise": 0,
        "seed": seed,
        "device": "cpu",
        "progress": False,
    }
