"""Score a model on the real series, as RMSE over ten days divided by persistence's.

python -m recipes.skill                           the bundled weights
python -m recipes.skill --fit 10min               after fit on the record up to the first start
python -m recipes.skill --fit 10min --scratch     the same from fresh weights
python -m recipes.skill --members 16              ensembles
python -m recipes.skill --ablation                with a constant z, and with another sea's
python -m recipes.skill --validation              on the validation dates, for choosing settings

Each row is kept under runs/skill, so a second call goes on where the first one stopped.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
import xarray as xr

import xdyad
from recipes.protocol import SERIES, Series
from xdyad._files import whole_file
from xdyad.diagnostics.tiles import TILE, tile_corners
from xdyad.forecast.tiling import OVERLAP

STEPS = 10
_EDGE_CELLS = 2
Row = dict[str, float]


def scored(series: Series, validation: bool) -> tuple[xr.Dataset, slice]:
    """The record, and the starts whose ten days all lie in the period."""
    ds, first = series.open(), series.first_start
    if validation:
        ds, first = ds.sel(time=slice(None, first)), series.learn_to or ds.time.values[19]
    return ds, slice(first, ds.time.values[-1] - np.timedelta64(STEPS, "D"), series.every)


def scores_of(hindcast: xr.Dataset, truth: xr.Dataset, spectra: bool = False) -> xr.Dataset:
    return hindcast.dyad.verify(truth, spectra=spectra, drift=False, bootstrap=0).isel(field=0)


def skill(ds: xr.Dataset, starts: slice, model: xdyad.Model) -> Row:
    hindcast = ds.dyad.hindcast(starts, STEPS, model=model)
    scores = scores_of(hindcast, ds)
    relative = scores["relative_rmse_overall"].to_series()
    return {
        "starts": hindcast.sizes["forecast_reference_time"],
        "persistence RMSE": scores["rmse_overall"].sel(system="persistence").item(),
        "best classical": relative.drop("forecast").min(),
        "score": relative["forecast"],
        "edge error": edge_error(hindcast, ds),
    }


def edge_error(hindcast: xr.Dataset, truth: xr.Dataset) -> float:
    """The score within two cells of a tile's inner edge, over the score elsewhere."""
    name = next(iter(truth.data_vars))
    observed = (
        truth[name].reindex(time=np.unique(hindcast.valid_time)).sel(time=hindcast.valid_time)
    )
    start = truth[name].sel(time=hindcast.forecast_reference_time)
    own, kept = (
        ((forecast - observed) ** 2).mean(hindcast.valid_time.dims).values
        for forecast in (hindcast[name], start.drop_vars("time"))
    )
    corners = tile_corners(np.isfinite(own)[None], TILE, OVERLAP)[:, 1:].T
    near = []
    for firsts, cells in zip(corners, own.shape, strict=True):
        edges = np.setdiff1d([firsts, firsts + TILE], [0, max(cells, TILE)]) - 0.5
        near.append((abs(np.arange(cells)[:, None] - edges) < _EDGE_CELLS).any(1))
    edge = near[0][:, None] | near[1]
    if not edge.any():
        return np.nan
    at, away = (np.nansum(own[part]) / np.nansum(kept[part]) for part in (edge, ~edge))
    return np.sqrt(at / away)


def ensemble(ds: xr.Dataset, starts: slice, model: xdyad.Model, members: int) -> Row:
    hindcast = ds.dyad.hindcast(starts, STEPS, model=model, members=members, lazy=True)
    scores = scores_of(hindcast, ds, spectra=True).sel(system="forecast")
    power = (scores["spectrum"] / scores["true_spectrum"]).isel(forecast_period=-1)
    to_four_cells = power.where(power.wavenumber <= power.wavenumber[-1] / 2)
    return {
        "CRPS": scores["relative_crps_overall"].item(),
        "spread/error": scores["spread_over_error_overall"].item(),
        "least power to 4 cells": to_four_cells.min().item(),
        "most power to 4 cells": to_four_cells.max().item(),
        "grid-scale power": power[-1].item(),
    }


def ablation(ds: xr.Dataset, starts: slice, model: xdyad.Model, name: str) -> Row:
    """On a seventh of the starts, and without the check, which would hide a poor z."""
    starts = slice(starts.start, starts.stop, 7 * starts.step)
    codes = {
        other.name: other.open().dyad.encode(init=other.first_start, model=model).z.mean("tile")
        for other in SERIES.values()
    }
    names = list(codes)
    choices = {
        "own z": None,
        "constant z": sum(codes.values()) / len(codes),
        "another sea's z": codes[names[(names.index(name) + 1) % len(names)]],
    }
    hindcast = partial(ds.dyad.hindcast, starts, STEPS, model=model, check=False)
    return {
        label: scores_of(hindcast(z=z), ds)["relative_rmse_overall"].sel(system="forecast").item()
        for label, z in choices.items()
    }


def fitted(series: Series, max_time: str, start: xdyad.Model | None, folder: Path) -> xdyad.Model:
    record = series.open().sel(time=slice(None, series.first_start))
    return record.dyad.fit(max_time=max_time, seed=0, start_from=start, checkpoint=folder)


def remembered(path: Path, measure: Callable[[], Row]) -> Any:
    if not path.exists():
        row = measure()
        with whole_file(path) as scratch:
            scratch.write_text(json.dumps({key: float(value) for key, value in row.items()}))
    return json.loads(path.read_text())


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Series; by default all.")] = None,
    model: Path | None = None,
    fit: str | None = None,
    scratch: bool = False,
    members: int | None = None,
    ablate: Annotated[bool, typer.Option("--ablation")] = False,
    validation: bool = False,
    folder: Path = Path("runs/skill"),
) -> None:
    start, table = xdyad.load_model(model), {}
    for series in (SERIES[name] for name in names or SERIES):
        if (fit and not series.fitted_target) or (validation and series.name == "celtic_sst"):
            continue
        run = folder / f"{'scratch' if scratch else start.id}-{fit or 'as-is'}" / series.name
        own = fitted(series, fit, None if scratch else start, run / "state") if fit else start
        measure, kind = skill, "skill"
        if members:
            measure, kind = partial(ensemble, members=members), f"members-{members}"
        elif ablate:
            measure, kind = partial(ablation, name=series.name), "ablation"
        path = run / f"{kind}-{'validation' if validation else 'test'}.json"
        table[series.name] = remembered(path, partial(measure, *scored(series, validation), own))
        if kind == "skill" and not validation:
            table[series.name]["target"] = series.fitted_target if fit else series.bundled_target
    print(pd.DataFrame(table).T.round(3).to_string())


if __name__ == "__main__":
    typer.run(main)
