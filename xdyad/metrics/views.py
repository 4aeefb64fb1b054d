"""Regroup labelled sums, whose first dimension is the start, and take their means."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from xdyad.metrics.bootstrap import FEWEST_STARTS, Resampling, memory
from xdyad.metrics.table import FORECAST, Metric, evaluate


def weighted_means(sums: xr.Dataset) -> xr.Dataset:
    """Sums over their weights, `area` or `particles`; NaN where nothing was scored."""
    found = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for name in sums.data_vars.keys() - {"area", "particles"}:
            weight = sums.variables["particles" if name == "separation" else "area"]
            found[name] = sums.variables[name] / weight
    return xr.Dataset(found, sums.coords)


def regrouped(by_start: xr.Dataset, counts: np.ndarray, dim: str) -> xr.Dataset:
    """Sums over groups of starts along `dim`, from how often each holds each (group, start)."""
    with np.errstate(invalid="ignore"):
        groups = {
            name: ((dim, *item.dims[1:]), np.tensordot(counts, item.values, 1))
            for name, item in by_start.data_vars.items()
        }
    return xr.Dataset(groups, {"system": by_start.system})


def intervals(
    by_start: xr.Dataset, lead: str, metrics: Mapping[str, Metric], resamples: int, seed: int
) -> dict[str, xr.DataArray]:
    """`<name>_interval` and `<name>_overall_interval` along `bound`; NaN from too few starts."""
    metrics = {name: metric for name, metric in metrics.items() if "interval" in metric.also}
    by_start = by_start[list({"area", "missing", *(metric.needs for metric in metrics.values())})]
    start = by_start.area.dims[0]
    by_start = by_start.isel({start: by_start.area.values.any(axis=1)})
    starts = by_start.sizes[start]

    def values(sums: xr.Dataset) -> dict[tuple[str, str], xr.DataArray]:
        means = {"": weighted_means(sums), "_overall": weighted_means(sums.sum(lead, skipna=False))}
        return {
            (name, view): evaluate(metric, means[view])
            for name, metric in metrics.items()
            for view in means
            if not view or "overall" in metric.also
        }

    total = by_start.sum(start, skipna=False)
    estimates = values(total)
    bounds = {key: np.full((2, *item.shape), np.nan) for key, item in estimates.items()}
    if starts >= FEWEST_STARTS:
        with np.errstate(invalid="ignore"):
            others = values(-by_start + total)
        memories = {key: memory(item.values) for key, item in others.items()}
        # The verdict rests on the forecast's skill, so that sets the length of the blocks.
        own = memories["skill", ""][by_start.indexes["system"].get_loc(FORECAST)]
        draws = Resampling.draw(starts, float(own.max()), resamples, seed)
        for key, drawn in values(regrouped(by_start, draws.counts, "resample")).items():
            perfect = metrics[key[0]].perfect
            bounds[key] = draws.interval(
                estimates[key].values, drawn.values, memories[key], perfect
            )
    return {
        "".join(key) + "_interval": item.expand_dims(bound=["low", "high"]).copy(data=bounds[key])
        for key, item in estimates.items()
    }
