"""The scores in a sentence."""

import numpy as np
import xarray as xr

from xdyad.metrics.table import FORECAST, REFERENCES

# Smaller skill than this can come from the rounding of a stored forecast.
LEAST_SKILL = 1e-4


def spoken(system: object) -> str:
    """A system's name in running text."""
    return str(system).replace("-", " ")


def verdict(scores: xr.Dataset) -> str:
    """Where one field's forecast beats the best baseline at each lead, beyond chance."""
    scores = scores.isel(forecast_period=scores.starts.values > 0)
    if not scores.sizes["forecast_period"]:
        return "cannot be judged: the truth has no value at its leads"
    if (failed := scores.missing.values > 0).any():
        return (
            f"fails: up to {scores.missing.max().item() * 100:.2g}% of the sea has no forecast "
            f"{_when(scores, failed)}"
        )
    rmse = scores.rmse.sel(system=list(REFERENCES))
    ahead = scores.skill.sel(system=FORECAST).values > LEAST_SKILL
    low = np.full(ahead.shape, np.nan)
    if "skill_interval" in scores:
        low = scores.skill_interval.sel(system=FORECAST, bound="low").values
    if not ahead.any():
        best = list(dict.fromkeys(map(spoken, rmse.idxmin("system").values)))
        rival = best[0] if len(best) == 1 else f"the best of {' and '.join(best)}"
        return f"does not beat {rival} at any lead"
    sure = ahead & (low > 0)
    leads = sure if sure.any() else ahead
    # It beats every baseline at these leads, so name the hardest.
    rival = spoken((rmse[:, leads] ** 2).sum("forecast_period").idxmin("system").item())
    if sure.any():
        return f"beats {rival} {_when(scores, sure)}"
    if not np.isnan(low).all():
        doubt = "by no more than chance could give"
    elif "skill_interval" in scores:
        doubt = "but too few starts are scored to rule out chance"
    else:
        doubt = "untested against chance"
    return f"is ahead of {rival} {_when(scores, ahead)}, {doubt}"


def _when(scores: xr.Dataset, chosen: np.ndarray) -> str:
    """Runs of leads in words: "to day 7", or "on day 2 and from day 5 to day 9"."""
    unit, leads = scores.lead.attrs["long_name"].split()[0].removesuffix("s"), scores.lead.values
    index = np.flatnonzero(chosen)
    phrases = []
    for run in np.split(index, np.flatnonzero(np.diff(index) > 1) + 1):
        first, last = (f"{unit} {leads[end]:g}" for end in run[[0, -1]])
        if len(run) == 1:
            phrases.append(f"on {first}")
        else:
            phrases.append(f"to {last}" if leads[run[0]] == 1 else f"from {first} to {last}")
    return " and ".join(phrases)
