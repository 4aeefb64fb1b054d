"""Put the fields' scorecards together, with labels, units and the verdict."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from xdyad.errors import InputError
from xdyad.forecast.output import LEAD, START
from xdyad.metrics.sums import Sums
from xdyad.metrics.table import METRICS
from xdyad.ocean.spectra import wavenumber_coord
from xdyad.ocean.tiles import tile_coords, tile_corners
from xdyad.verify.align import Alignment
from xdyad.verify.scorecard import VIEWS, scorecards
from xdyad.verify.scorer import Scorer
from xdyad.verify.training_overlap import trained_on
from xdyad.verify.verdict import verdict

_OTHER_ATTRS = {
    "missing": {"long_name": "Share of the scored sea that has no forecast", "units": "1"},
    "starts": {"long_name": "Starts that are scored"},
    "true_spectrum": {"long_name": "Spectrum of the truth"},
}
_ORDER = ("field", "system", "season", "coast", "tile", LEAD, "bound", "wavenumber")


def assemble(
    alignment: Alignment,
    scorers: Sequence[Scorer],
    sums: Sequence[Sums],
    resamples: int,
    seed: int,
) -> xr.Dataset:
    """What `verify` returns."""
    sea = alignment.sea
    water = np.logical_or.reduce([scorer.water for scorer in scorers])
    corners = tile_corners(water, periodic=sea.grid.periodic)
    cards: dict[str, xr.Dataset] = {}
    about, reasons = [], []
    for scorer, own in zip(scorers, sums, strict=True):
        for label, card in scorecards(scorer, own, corners, resamples, seed):
            cards[label] = card
            about.append((scorer.pairing.units.units or "1", scorer.pairing.label))
            reasons.append(_no_spectrum(scorer, card))
    scored = np.unique(np.concatenate([_scored_starts(own) for own in sums]))
    if not scored.size:
        raise InputError(
            "No cell has truth both at a start and at one of its leads. Check that the truth "
            "covers the forecast's days and sea."
        )
    scores = _stacked(cards)
    units, wholes = np.array(about, object).T
    coords = {"field": np.array(list(cards), object), "units": ("field", units)}
    scores = scores.assign_coords(coords | {"part_of": ("field", wholes)} | _leads(alignment))
    tiles = {
        name if name == "tile" else f"tile_{name}": item
        for name, item in tile_coords(sea, corners).items()
    }
    scores = _on_own_grid(scores.assign_coords(tiles), alignment)
    if "wavenumber" in scores.dims:
        scores.coords["wavenumber"] = wavenumber_coord(sea.grid)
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
    said = {label: verdict(scores.sel(field=label)) + caveat for label in cards}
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


def _stacked(cards: dict[str, xr.Dataset]) -> xr.Dataset:
    """The cards along `field`, with NaN for a metric that does not apply to one."""
    attrs = {
        name + view: {"long_name": metric.title + words}
        | ({} if "{}" in metric.units else {"units": metric.units})
        for name, metric in METRICS.items()
        for view, words in VIEWS.items()
    }
    found = {}
    for name, own in (attrs | _OTHER_ATTRS).items():
        if held := [card.variables[name] for card in cards.values() if name in card]:
            blank = held[0] * np.nan
            parts = [card.variables.get(name, blank) for card in cards.values()]
            whole = xr.Variable.concat(parts, "field").transpose(
                *_ORDER, ..., missing_dims="ignore"
            )
            found[name] = whole.dims, whole.values, own
    labels = {name: item.values for name, item in next(iter(cards.values())).coords.items()}
    return xr.Dataset(found, labels)


def _scored_starts(sums: Sums) -> np.ndarray:
    return sums.by_start["start"][sums.by_start["area"].any(axis=(1, 2))]


def _no_spectrum(scorer: Scorer, card: xr.Dataset) -> str:
    if not scorer.meters or card.true_spectrum.notnull().any():
        return ""
    return scorer.meters[0].reason or "in every frame, the truth has a gap inside a window"


def _leads(alignment: Alignment) -> dict[str, xr.Variable]:
    sea, leads = alignment.sea, alignment.leads
    if sea.clock.calendar is None:
        return {LEAD: xr.Variable(LEAD, leads), "lead": xr.Variable(LEAD, leads, _counted("steps"))}
    days = alignment.runs.times.periods[alignment.lead_index]
    periods = np.rint(days * 86_400).astype("m8[s]").astype("m8[ns]")
    unit = "months" if sea.clock.monthly else "days"
    return {
        LEAD: xr.Variable(LEAD, periods, {"standard_name": LEAD}),
        "lead": xr.Variable(LEAD, leads * int(sea.clock.step), _counted(unit)),
    }


def _counted(unit: str) -> dict[str, str]:
    return {"long_name": f"{unit} ahead"}


def _on_own_grid(scores: xr.Dataset, alignment: Alignment) -> xr.Dataset:
    """Label the maps, which lie on the ascending cells that forecast and truth share."""
    sea = alignment.sea
    scores = scores.rename(dict(zip(("y", "x"), sea.grid.dims, strict=True)))
    if "task" not in sea.data.dims:
        scores = scores.isel(task=0)
    labelled = [dim for dim in ("task", *sea.grid.dims) if dim in sea.data.indexes]
    return scores.assign_coords({dim: sea.data[dim].variable for dim in labelled})
