"""The scores in a sentence."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from xdyad.verify.metrics import REFERENCES

# Smaller skill than this can come from the rounding of a stored forecast.
LEAST_SKILL = 1e-4


def spoken(system: object) -> str:
    """A system's name in running text."""
    return str(system).replace("-", " ")


def verdict(scores: Mapping[str, xr.Variable], leads: xr.Variable) -> str:
    """Where one field's forecast beats the best baseline at each lead, beyond chance."""
    scored = scores["starts"].data > 0
    if not scored.any():
        return "cannot be judged: the truth has no value at its leads"
    missing = scores["missing"].data
    if (missing > 0).any():
        share = np.format_float_positional(100 * np.nanmax(missing), 2, fractional=False, trim="-")
        said = f"fails: up to {share}% of the sea has no forecast {_when(leads, missing > 0)}"
        lasting = bool((missing[scored] > 0).all() and np.nanmax(missing) < 1)
        return said + "; if that is its land, score with mask='forecast' or --own-coast" * lasting
    rivals = scores["rmse"].data[1:]
    ahead = scores["skill"].data[0] > LEAST_SKILL
    if not ahead.any():
        best = [spoken(REFERENCES[n]) for n in dict.fromkeys(rivals[:, scored].argmin(axis=0))]
        rival = best[0] if len(best) == 1 else f"the best of {' and '.join(best)}"
        return f"does not beat {rival} at any lead"
    tested = "skill_interval" in scores
    low = scores["skill_interval"].data[0, :, 0] if tested else np.full(len(ahead), np.nan)
    sure = ahead & (low > 0)
    # It beats every baseline at these leads, so name the hardest.
    squares = np.square(rivals[:, sure if sure.any() else ahead])
    rival = spoken(REFERENCES[squares.sum(axis=1).argmin()])
    if sure.any():
        return f"beats {rival} {_when(leads, sure)}"
    if not tested:
        doubt = "untested against chance"
    elif np.isnan(low).all():
        doubt = "but too few starts are scored to rule out chance"
    else:
        doubt = "by no more than chance could give"
    return f"is ahead of {rival} {_when(leads, ahead)}, {doubt}"


def _when(ahead: xr.Variable, chosen: np.ndarray) -> str:
    """Runs of leads in words: "to day 7", or "on day 2 and from day 5 to day 9"."""
    unit, leads = ahead.attrs["long_name"].split()[0].removesuffix("s"), ahead.values
    index = np.flatnonzero(chosen)
    phrases = []
    for run in np.split(index, np.flatnonzero(np.diff(index) > 1) + 1):
        first, last = (f"{unit} {leads[end]:g}" for end in run[[0, -1]])
        if len(run) == 1:
            phrases.append(f"on {first}")
        else:
            phrases.append(f"to {last}" if leads[run[0]] == 1 else f"from {first} to {last}")
    return " and ".join(phrases)
