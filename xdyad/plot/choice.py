"""`plot`: pick the picture from what the Dataset is."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from xdyad.cf.detect import Names, gridded_variables, named_dataset
from xdyad.cf.leads import is_forecast
from xdyad.cf.time import duration_days
from xdyad.diagnostics.spectra import spectra
from xdyad.diagnostics.tiles import tiles
from xdyad.errors import InputError
from xdyad.plot import curves, maps, tiled
from xdyad.record.standardize import Units
from xdyad.verify import verify

Kind = Literal["map", "scores", "spectra", "tiles"]


def plot(
    ds: xr.Dataset,
    kind: Kind | None = None,
    *,
    truth: xr.Dataset | xr.DataArray | None = None,
    variables: str | Iterable[str] | None = None,
    init: Any = None,
    lead: Any = None,
    metric: str = "rmse",
    names: Names | None = None,
    units: Units | None = None,
    depth: float | None = None,
) -> Figure:
    """See `DyadAccessor.plot`."""
    kind = kind or _usual_kind(ds)
    if kind not in get_args(Kind):
        raise InputError(f"There is no picture of kind {kind!r}. Choose from {get_args(Kind)}.")
    if lead is not None and np.asarray(lead).dtype.kind not in "iuf":
        lead = duration_days("lead=", lead)
    reading: dict[str, Any] = {"variables": variables, "names": names, "depth": depth}
    if isinstance(truth, xr.DataArray):
        truth = named_dataset(truth)
    if truth is not None and kind in ("scores", "spectra") and not _is_scores(ds):
        reading |= {"spectra": kind == "spectra" or metric == "ese", "drift": "drift" in metric}
        ds, variables = verify(ds, truth, units=units, init=init, **reading), None
    if _is_scores(ds):
        return _of_scores(curves.chosen_fields(ds, variables), kind, metric, lead)
    if kind == "scores":
        raise InputError("Scores need the truth, as in forecast.dyad.plot('scores', truth=ds).")
    if kind == "spectra":
        return curves.spectra(ds if "wavenumber" in ds.dims else spectra(ds, **reading), lead)
    if kind == "tiles":
        return tiled.tiles(ds if _is_tiled(ds) else tiles(ds, units=units, **reading), variables)
    if truth is not None:
        return maps.against_truth(ds, truth, init, lead, units=units, **reading)
    if is_forecast(ds):
        return maps.forecast(ds, init, lead, **reading)
    return maps.record(ds, init, units=units, **reading)


def _is_scores(ds: xr.Dataset) -> bool:
    return {"system", "part_of"} <= set(ds.coords)


def _is_tiled(ds: xr.Dataset) -> bool:
    """A prepared store is not: it has labels over `tile`, beside whole fields."""
    return "tile" in ds.dims and all("tile" in ds[name].dims for name in gridded_variables(ds))


def _usual_kind(ds: xr.Dataset) -> Kind:
    if _is_scores(ds):
        return "scores"
    if all("wavenumber" in variable.dims for variable in ds.data_vars.values()) and ds.data_vars:
        return "spectra"
    return "tiles" if _is_tiled(ds) else "map"


def _of_scores(scores: xr.Dataset, kind: Kind, metric: str, lead: float | None) -> Figure:
    scores = scores if "system" in scores.dims else scores.expand_dims("system")
    if kind == "spectra":
        return curves.scored_spectra(scores, lead)
    if kind != "scores":
        return maps.skill(scores)
    # A lone variable of the scores is its own metric.
    return curves.against_lead(scores, str(next(iter(scores))) if len(scores) == 1 else metric)
