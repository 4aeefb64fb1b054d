"""Put the fields' scorecards together, with labels, units and the verdict."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from xdyad.cf.names import LEAD, START
from xdyad.cf.time import as_durations
from xdyad.diagnostics.spectra import wavenumber_coord
from xdyad.diagnostics.tiles import tile_coords, tile_corners
from xdyad.errors import InputError
from xdyad.verify.align import Alignment
from xdyad.verify.metrics import METRICS, SYSTEMS
from xdyad.verify.scorecard import VIEWS, Scorecard, scorecards, seasons_of
from xdyad.verify.scorer import Scorer
from xdyad.verify.statistics import COASTS, Sums
from xdyad.verify.training_overlap import trained_on
from xdyad.verify.verdict import verdict

_OTHER_ATTRS = {
    "missing": {"long_name": "Share of the scored sea that has no forecast", "units": "1"},
    "starts": {"long_name": "Starts that are scored"},
    "true_spectrum": {"long_name": "Spectrum of the truth"},
}


def assemble(
    alignment: Alignment,
    scorers: Sequence[Scorer],
    sums: Sequence[Sums],
    resamples: int,
    seed: int,
) -> xr.Dataset:
    """What `verify` returns."""
    record = alignment.record
    water = np.logical_or.reduce([scorer.water for scorer in scorers])
    corners = tile_corners(water, periodic=record.grid.periodic)
    scored = np.unique(np.concatenate([_scored_starts(own) for own in sums]))
    if not scored.size:
        raise InputError(
            "No cell has truth both at a start and at one of its leads. Check that the truth "
            "covers the forecast's days and sea."
        )
    cards: dict[str, Scorecard] = {}
    about, reasons = [], []
    for scorer, own in zip(scorers, sums, strict=True):
        for label, card in scorecards(scorer, own, corners, resamples, seed):
            cards[label] = card
            about.append((scorer.pairing.units.units or "1", scorer.pairing.label))
            reasons.append(_no_spectrum(scorer, card))
    units, wholes = np.array(about, object).T
    coords: dict[str, Any] = {
        "field": np.array(list(cards), object),
        "units": ("field", units),
        "part_of": ("field", wholes),
        "system": list(SYSTEMS),
        **_leads(alignment),
        "season": list(seasons_of(record, sums[0].starts)),
        "coast": list(COASTS),
        "bound": ["low", "high"],
        "wavenumber": wavenumber_coord(record.grid),
        **{dim: record.data[dim].variable for dim in record.data.indexes if dim != "time"},
    }
    for name, item in tile_coords(record, corners).items():
        coords[name if name == "tile" else f"tile_{name}"] = item
    scores = xr.Dataset(_stacked(cards))
    unused = {"season", "bound", "wavenumber"} - set(scores.dims)
    scores = scores.assign_coords({name: coords[name] for name in coords if name not in unused})
    if "wavenumber" in scores.dims:
        scores["no_spectrum"] = "field", np.array(reasons, object), {"long_name": "Why it is NaN"}

    order = np.argsort(alignment.starts)
    index = order[np.isin(alignment.starts[order], scored)]
    scores.coords[START] = alignment.runs.times.starts[index]
    flags = trained_on(alignment, index)
    scores["trained_on"] = START, flags, {"long_name": "The model learned from these days"}
    caveat = (
        f"; the model was trained on the days of {flags.sum()} of {len(flags)} starts, "
        "so this is no fair test"
    ) * bool(flags.any())
    said = {label: verdict(card, coords["lead"]) + caveat for label, card in cards.items()}
    scores["verdict"] = "field", np.array(list(said.values()), object)
    models = alignment.runs.notes.get("model_id", np.array([], str))
    scores.attrs = {
        "title": "Forecast verification",
        "verdict": "\n".join(f"{label}: {said[label]}" for label in dict.fromkeys(wholes)),
        "models": ", ".join(dict.fromkeys(map(str, models))),
        "members": alignment.runs.size("member"),
        "starts_without_truth": len(alignment.starts) - len(index),
    }
    return scores


def _stacked(cards: dict[str, Scorecard]) -> dict[str, xr.Variable]:
    """The cards along `field`, with NaN for a metric that does not apply to one."""
    attrs = {
        name + view: {"long_name": metric.title + words}
        | ({} if "{}" in metric.units else {"units": metric.units})
        for name, metric in METRICS.items()
        for view, words in VIEWS.items()
    }
    found = {}
    for name, own in (attrs | _OTHER_ATTRS).items():
        if held := [card[name] for card in cards.values() if name in card]:
            blank = np.broadcast_to(np.nan, held[0].shape)
            parts = [card[name].data if name in card else blank for card in cards.values()]
            found[name] = xr.Variable(("field", *held[0].dims), np.stack(parts), own)
    return found


def _scored_starts(sums: Sums) -> np.ndarray:
    return sums.starts[sums.by_start["area"].any(axis=(0, 2, 3, 4))]


def _no_spectrum(scorer: Scorer, card: Scorecard) -> str:
    if not scorer.meters or np.isfinite(card["true_spectrum"].data).any():
        return ""
    return scorer.meters[0].reason or "in every frame, the truth has a gap inside a window"


def _leads(alignment: Alignment) -> dict[str, xr.Variable]:
    record, leads = alignment.record, alignment.leads
    if record.clock.calendar is None:
        return {LEAD: xr.Variable(LEAD, leads), "lead": xr.Variable(LEAD, leads, _counted("steps"))}
    periods = as_durations(alignment.runs.times.periods[alignment.lead_index])
    unit = "months" if record.clock.monthly else "days"
    return {
        LEAD: xr.Variable(LEAD, periods, {"standard_name": LEAD}),
        "lead": xr.Variable(LEAD, leads * int(record.clock.step), _counted(unit)),
    }


def _counted(unit: str) -> dict[str, str]:
    return {"long_name": f"{unit} ahead"}
