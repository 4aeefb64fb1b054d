"""The data's agreement with dysts' own integrator at its default settings."""

import numpy as np
import pandas as pd
from dysts import flows

from xdyad import validyna

GRID = {"part": range(4)}
POINTS = 10
"""One window and its forecast."""


def run(effort: float, part: int) -> pd.DataFrame:
    """`gap` is the largest difference, as a share of the attractor's range."""
    names, rows = validyna.systems(dimension=3)[part :: len(GRID["part"])], []
    for name in names[: max(1, round(len(names) * effort))]:
        ours = validyna.attractors(name, 1, POINTS, start_noise=0, cache=False).squeeze()
        # dysts spreads n points over n / pts_per_period periods, both ends included.
        rate = 50 * POINTS / (POINTS - 1)
        theirs = getattr(flows, name)().make_trajectory(POINTS, pts_per_period=rate)
        gap = np.abs((ours.state - theirs) / (ours.high - ours.low)).max().item()
        rows.append({"system": name, "gap": gap})
    return pd.DataFrame(rows)
