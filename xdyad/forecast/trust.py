"""How far a network is trusted, from its trials on the record's past."""

from typing import NamedTuple

import numpy as np

SPACING = 5
"""Steps between trial starts. They lie on a fixed lattice, so that hindcasts share them."""
_WEIGHT_PRIOR = 0.1  # how far the best weight is expected to lie from 1
_BEYOND_CHANCE = 3.0  # standard errors
_SPREAD_PRIOR = 8.0  # as many trials as it takes to halve the trust in the network's own spread


class Trust(NamedTuple):
    """What the check against the past found, each as (task, lead)."""

    weight: np.ndarray
    """The network's share of the forecast; the best baseline has the rest."""
    damped: np.ndarray
    """Whether that baseline is damped anomaly persistence, and not plain persistence."""
    skill: np.ndarray
    """1 minus the network's RMSE over that baseline's; NaN where nothing could be tried."""
    inflation: np.ndarray
    """The factor that matches the network's spread to its error."""

    @classmethod
    def untried(cls, tasks: int, leads: int) -> "Trust":
        ones = np.ones((tasks, leads), np.float32)
        return cls(ones, ones < 0, ones * np.nan, ones)

    def extended(self, leads: int) -> "Trust":
        """Leads beyond the network's first call are treated like its last."""
        lead = np.arange(leads)
        extended = Trust(*(part[:, lead.clip(max=part.shape[1] - 1)] for part in self))
        return extended._replace(skill=np.where(lead < self.skill.shape[1], extended.skill, np.nan))


def earned(each: np.ndarray) -> Trust:
    """From (trial, task, lead, 4, 4), which is 0 where a lead has no truth yet.

    The last two axes hold the products of the errors of the network, persistence and damped
    anomaly persistence, and of the network's spread.
    """
    leads = np.arange(1, each.shape[2] + 1)
    sums, count = each.sum(0), (each[..., 1, 1] > 0).sum(0)
    damped = sums[..., 2, 2] < sums[..., 1, 1]
    network, spread = sums[..., 0, 0], sums[..., 3, 3]
    baseline = np.where(damped, sums[..., 2, 2], sums[..., 1, 1])
    shared = np.where(damped, sums[..., 0, 2], sums[..., 0, 1])

    # Least squares for the weight, drawn toward 1 by how uncertain so few trials leave it.
    independent = count * np.minimum(1, SPACING / leads) * 2
    gap = network + baseline - 2 * shared
    with np.errstate(divide="ignore", invalid="ignore"):
        best = (baseline - shared) / gap
        doubt = np.minimum(network, baseline) / gap / independent
        belief = _WEIGHT_PRIOR**2 / (_WEIGHT_PRIOR**2 + doubt)
        # A failure far beyond chance means a sea unlike any trained on, where no prior holds.
        belief = np.maximum(belief, 1 - _BEYOND_CHANCE**2 * doubt / (1 - best) ** 2)
        weight = 1 + (best - 1) * belief
        skill = 1 - np.sqrt(network / baseline)
        inflation = (network / spread) ** (0.5 * count / (count + _SPREAD_PRIOR))
    tried = (count > 0) & (gap > 0)
    return Trust(
        np.where(tried, weight.clip(0, 1), 1).astype(np.float32),
        damped,
        np.where(tried, skill, np.nan).astype(np.float32),
        np.where(tried, inflation, 1).astype(np.float32),
    )
