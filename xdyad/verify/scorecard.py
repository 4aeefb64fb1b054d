"""From one field's sums to its metrics: by lead, overall, by season, coast, tile and cell."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from xdyad._arguments import listed
from xdyad.cf.names import LEAD
from xdyad.diagnostics.tiles import TILE, tile_totals
from xdyad.record.record import Record
from xdyad.verify.bootstrap import LEVEL
from xdyad.verify.metrics import METRICS, Means, evaluate
from xdyad.verify.scorer import Scorer
from xdyad.verify.statistics import Arrays, Sums, intervals, means_of

Scorecard = dict[str, xr.Variable]

SEASONS = ("DJF", "MAM", "JJA", "SON")
VIEWS = {
    "": "",
    "_overall": ", over all leads",
    "_by_season": ", by the season of the start",
    "_by_coast": ", near the coast and in open water",
    "_by_tile": ", by tile, over all leads",
    "_map": ", by cell, over all leads",
    "_interval": f", {LEVEL:.0%} interval",
    "_overall_interval": f", over all leads, {LEVEL:.0%} interval",
}
"""The suffix of each view of a metric, and what it adds to the title."""


class _View(NamedTuple):
    asked_by: str | None
    """The word in a metric's `also`."""
    dims: tuple[str, ...]
    means: Means


def scorecards(
    scorer: Scorer, sums: Sums, corners: np.ndarray, resamples: int, seed: int
) -> Iterator[tuple[str, Scorecard]]:
    """The scores of a field under its label, and then those of each component of a pair."""
    names, order = scorer.pairing.forecast.names, np.argsort(sums.starts)
    seasons = seasons_of(scorer.record, sums.starts[order])
    parts = {scorer.pairing.label: ("pair" if len(names) > 1 else "variable", slice(None))}
    if len(names) > 1:
        parts |= {name: ("variable", slice(index, index + 1)) for index, name in enumerate(names)}
    for label, (kind, components) in parts.items():
        by_coast, spectra, by_cell = (
            {name: _pooled(values, components) for name, values in group.items()}
            for group in (sums.by_start, sums.spectra, sums.by_cell)
        )
        by_start = {name: values[:, order].sum(axis=-1) for name, values in by_coast.items()}
        views = _views(by_start, by_coast, seasons) | _places(scorer, by_cell, corners)
        by_lead = views[""].means
        vars(by_lead).update(_mean_spectra(scorer, spectra))
        metrics = {
            name: metric
            for name, metric in METRICS.items()
            if kind in metric.of and set(listed(metric.needs)) <= vars(by_lead).keys()
        }
        card = {}
        for name, metric in metrics.items():
            for suffix, view in views.items():
                if view.asked_by in (None, *metric.also):
                    values = evaluate(metric, view.means)
                    dims = ("system", *view.dims, "wavenumber")[: values.ndim]
                    card[name + suffix] = xr.Variable(dims, values)
        bounds = intervals(by_start, metrics, resamples, seed) if resamples else {}
        for key, values in bounds.items():
            card["".join(key) + "_interval"] = xr.Variable(
                (*card["".join(key)].dims, "bound"), values
            )
        card["missing"] = xr.Variable(LEAD, by_lead.missing[0])
        card["starts"] = xr.Variable(LEAD, (by_start["area"][0] > 0).sum(axis=0))
        if spectra:
            card["true_spectrum"] = xr.Variable((LEAD, "wavenumber"), by_lead.true_spectrum[0])
        yield label, card


def seasons_of(record: Record, starts: np.ndarray) -> dict[str, np.ndarray]:
    """For each season that has any, which of the starts lie in it."""
    if record.clock.calendar is None:
        return {}
    quarters = record.clock.calendar.quarters(record.times(starts))
    return {SEASONS[quarter]: quarters == quarter for quarter in np.unique(quarters)}


def _pooled(sums: np.ndarray, components: slice) -> np.ndarray:
    """The mean over some of the components, which are the last axis but one."""
    return sums[..., components if sums.shape[-2] > 1 else slice(1), :].mean(axis=-2)


def _views(by_start: Arrays, by_coast: Arrays, seasons: Arrays) -> dict[str, _View]:
    def seasonal(sums: np.ndarray) -> np.ndarray:
        return np.stack([sums[:, starts].sum(axis=1) for starts in seasons.values()], axis=1)

    coastal = means_of(by_coast, lambda sums: sums.sum(axis=1).swapaxes(1, 2))
    views = {
        "": _View(None, (LEAD,), means_of(by_start, lambda sums: sums.sum(axis=1))),
        "_overall": _View("overall", (), means_of(by_start, lambda sums: sums.sum(axis=(1, 2)))),
        "_by_coast": _View("coast", ("coast", LEAD), coastal),
    }
    if seasons:
        views["_by_season"] = _View("season", ("season", LEAD), means_of(by_start, seasonal))
    return views


def _places(scorer: Scorer, by_cell: Arrays, corners: np.ndarray) -> dict[str, _View]:
    record = scorer.record
    maps = {name: sums.reshape(-1, *scorer.water.shape) for name, sums in by_cell.items()}
    tiles = means_of(
        maps, lambda sums: tile_totals(sums * record.grid.area[:, None], corners, TILE)
    )
    tasks = ("task",) * ("task" in record.data.dims)
    cells = means_of(maps, lambda sums: sums if tasks else sums[:, 0])
    return {
        "_by_tile": _View("tile", ("tile",), tiles),
        "_map": _View("tile", (*tasks, *record.grid.dims), cells),
    }


def _mean_spectra(scorer: Scorer, spectra: Arrays) -> Arrays:
    """NaN at the wavelengths that no window spans."""
    if not spectra:
        return {}
    resolved = np.logical_or.reduce([meter.resolved for meter in scorer.meters])
    frames = np.where(resolved & (spectra["frames"] > 0), spectra["frames"], np.nan)
    return {name: sums / frames for name, sums in spectra.items()}
