"""From one field's sums to its metrics: by lead, overall, by season, coast and tile."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from xdyad.forecast.output import LEAD, START
from xdyad.metrics.bootstrap import LEVEL
from xdyad.metrics.sums import COASTS, Sums
from xdyad.metrics.table import METRICS, SYSTEMS, TRUTH_STATISTICS, evaluate
from xdyad.metrics.views import intervals, regrouped, weighted_means
from xdyad.ocean.labels import tile_totals
from xdyad.ocean.tiles import TILE
from xdyad.verify.scorer import Scorer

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

_CELL_DIMS = (LEAD, "component", "coast")
_START_DIMS = {
    "separation": (START, "system", LEAD),
    "particles": (START, LEAD),
    "area": (START, LEAD, "coast"),
    **dict.fromkeys(TRUTH_STATISTICS, (START, *_CELL_DIMS)),
}


def scorecards(
    scorer: Scorer, sums: Sums, corners: np.ndarray, resamples: int, seed: int
) -> Iterator[tuple[str, xr.Dataset]]:
    """The scores of a field under its label, and then of each component of a pair."""
    starts = sums.by_start["start"]
    by_start = xr.Dataset(
        {
            name: (_START_DIMS.get(name, (START, "system", *_CELL_DIMS)), values)
            for name, values in sums.by_start.items()
            if name != "start"
        },
        {"system": list(SYSTEMS), "coast": list(COASTS)},
    )
    by_start = by_start.isel({START: np.argsort(starts)})
    if (calendar := scorer.sea.clock.calendar) is not None:
        quarters = (calendar.months(scorer.sea.times(np.sort(starts))) + 1) // 3 % 4
        by_start.coords["season"] = START, np.array(SEASONS)[quarters]
    spectra, maps = _spectra(scorer, sums), _maps(scorer, sums)

    names = scorer.pairing.forecast.names
    parts = {scorer.pairing.label: ("pair" if len(names) > 1 else "variable", slice(None))}
    if len(names) > 1:
        parts |= {name: ("variable", slice(index, index + 1)) for index, name in enumerate(names)}
    for label, (kind, components) in parts.items():
        own, own_spectra, own_maps = (
            _pooled_components(each, components) for each in (by_start, spectra, maps)
        )
        means = _views(own, own_spectra, own_maps, corners)
        metrics = {
            name: metric
            for name, metric in METRICS.items()
            if kind in metric.of and metric.needs in means[""]
        }
        card = {
            name + view: evaluate(metric, means[view])
            for name, metric in metrics.items()
            for view in means
            if not view or _ASKED_BY[view] in metric.also
        }
        card |= (
            intervals(own.sum("coast", skipna=False), LEAD, metrics, resamples, seed)
            if resamples
            else {}
        )
        card["missing"] = means[""].missing.sel(system=SYSTEMS[0], drop=True)
        card["starts"] = (own.area.sum("coast") > 0).sum(START)
        if "true_spectrum" in own_spectra:
            card["true_spectrum"] = own_spectra.true_spectrum
        yield label, xr.Dataset(card)


_ASKED_BY = {
    "_overall": "overall",
    "_by_season": "season",
    "_by_coast": "coast",
    "_by_tile": "tile",
    "_map": "tile",
}


def _pooled_components(sums: xr.Dataset, components: slice) -> xr.Dataset:
    return xr.Dataset(
        {
            name: item.isel(component=components).mean("component", skipna=False)
            if "component" in item.dims
            else item
            for name, item in sums.variables.items()
            if name in sums.data_vars
        },
        sums.coords,
    )


def _views(
    by_start: xr.Dataset, spectra: xr.Dataset, maps: xr.Dataset, corners: np.ndarray
) -> dict[str, xr.Dataset]:
    """The statistics' means for each view but the intervals."""
    whole = by_start.sum("coast", skipna=False)
    by_lead = whole.sum(START, skipna=False)
    tiles = {
        name: ((*item.dims[:-3], "tile"), tile_totals(item.values, corners, TILE))
        for name, item in maps.data_vars.items()
    }
    views = {
        "": weighted_means(by_lead).assign(spectra.data_vars),
        "_overall": weighted_means(by_lead.sum(LEAD, skipna=False)),
        "_by_coast": weighted_means(by_start.sum(START, skipna=False)),
        "_by_tile": weighted_means(xr.Dataset(tiles, maps.coords)),
        "_map": weighted_means(maps),
    }
    if "season" in whole.coords:
        seasons = [name for name in SEASONS if name in whole.season.values]
        member = np.equal.outer(seasons, whole.season.values)
        views["_by_season"] = weighted_means(regrouped(whole, member, "season")).assign_coords(
            season=seasons
        )
    return views


def _spectra(scorer: Scorer, sums: Sums) -> xr.Dataset:
    """Mean spectra over the wavenumbers that the windows span."""
    if not scorer.meters:
        return xr.Dataset()
    dims = ("system", LEAD, "component", "wavenumber")
    resolved = np.logical_or.reduce([meter.resolved for meter in scorer.meters])
    frames = np.where(resolved & (sums.totals["clear_frames"] > 0), 1, np.nan)
    frames *= sums.totals["clear_frames"]
    return xr.Dataset(
        {
            name: (dims[-sums.totals[name].ndim :], sums.totals[name] / frames)
            for name in ("spectrum", "error_spectrum", "true_spectrum")
        }
    )


def _maps(scorer: Scorer, sums: Sums) -> xr.Dataset:
    """Each cell's area-weighted sums over all starts and leads."""
    area = scorer.sea.grid.area[:, None].astype(np.float32)

    def spread(values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[:-1], *scorer.water.shape) * area

    dims = ("system", "component", "task", "y", "x")
    maps = {name: (dims, spread(sums.totals[name])) for name in ("squared_error", "missing")}
    maps["area"] = dims[2:], spread(sums.totals["count"])
    return xr.Dataset(maps, {"system": list(SYSTEMS)})
