"""Each tile's task code as a Dataset, and such codes read back for a controlled forecast."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import xarray as xr

from xdyad._files import PathLike
from xdyad.cf.forcings import DRIVERS, USUAL_WIND
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.diagnostics.labels import LABELS, SEASONS
from xdyad.diagnostics.tiles import TILE, record_corners, tile_coords, tile_totals
from xdyad.errors import InputError, ModelError
from xdyad.forecast.inputs import Reader
from xdyad.forecast.predictors import Inputs
from xdyad.forecast.response import UPWELLING, impulse_response
from xdyad.forecast.tiling import OVERLAP, Codes, Mosaic, Tiled
from xdyad.forecast.weather import Responder, responds
from xdyad.models.base import Code
from xdyad.models.file import Model
from xdyad.models.module import model_for
from xdyad.record.record import Field, Record
from xdyad.record.standardize import as_record
from xdyad.record.weather import Weather

_WARMING_OF_A_METRE = 86400 / 4.09e6  # K in a day under 1 W m-2
_WATTS_A_WIND_SPEED = 20.0  # the usual rise of evaporation, in W m-2 for each m s-1


def encode(
    ds: xr.Dataset,
    *,
    init: Any = None,
    weather: xr.Dataset | xr.DataArray | PathLike | None = None,
    model: Model | torch.nn.Module | PathLike | None = None,
    overlap: int = 0,
    device: str | None = None,
    **reading: Any,
) -> xr.Dataset:
    """See `DyadAccessor.encode`."""
    record = as_record(ds, until=init, **reading)
    model = model_for(record, model)
    corners = record_corners(record, overlap=overlap)
    codes = {
        field: _codes(record, field, model, corners, record.start(init), device)
        for field in record.fields
    }
    owners = np.repeat([",".join(f.names) for f in codes], [c.z.shape[1] for c in codes.values()])
    z = np.concatenate([code.z for code in codes.values()], 1)
    result = xr.Dataset(
        {"z": (("tile", "latent"), z, {"long_name": "task code", "model_id": model.id})},
        tile_coords(record, corners) | {"field": ("latent", owners)},
    )
    for field, code in codes.items():
        result.update(_estimates(model, field, code))
    if chances := [code.season.softmax(1) for code in codes.values() if code.season is not None]:
        chance = torch.stack(chances).mean(0).numpy()
        result["season_probability"] = ("tile", "season_name"), chance
        result["season"] = "tile", chance.argmax(1).astype(np.int8)
        result.coords["season_name"] = list(SEASONS)
    if weather is not None:
        source = Weather(weather, record)
        source.refuse_uncovered(np.array([record.start(init) - 1]))
        for field in filter(lambda field: responds(field, source), record.fields):
            result.update(_response(Responder(source, record, field), record.start(init), corners))
    return result


@torch.inference_mode()
def _codes(
    record: Record, field: Field, model: Model, corners: np.ndarray, start: int, device: str | None
) -> Code:
    tiled = Tiled.of(model, RunningClimatology(record, field), device)
    reader, starts = Reader(record, field, tiled.needs), np.array([start])
    reader.refuse_short(starts)
    window = tiled.window(Inputs(starts, reader.windows(starts)[0].frames[None], 1))
    mosaic = Mosaic(record.grid, corners, record.grid.shape)
    made = mosaic.map(window, lambda tiles, _: tiled.network.encode(tiles))
    codes = [code for _, code in made]
    if not codes[0].z.numel():
        raise ModelError(f"The model {model.card.name!r} has no encoder, so it has no z.")
    return Code._make(
        None if parts[0] is None else torch.cat(parts).float().cpu()
        for parts in zip(*codes, strict=True)
    )


def _estimates(model: Model, field: Field, code: Code) -> dict[str, Any]:
    if code.labels is None:
        return {}
    labels = model.architecture_for(field).labels
    values = dict(
        zip(labels.names, (code.labels.numpy() * labels.std + labels.mean).T, strict=True)
    )
    if "log_vorticity" in values:  # the default labels, of which each field has one at most
        values[LABELS["currents"]] = np.exp(values["log_vorticity"])
        values = {name: values[name] for kind, name in LABELS.items() if kind == field.kind}
    return {
        name: ("tile", estimate, {"long_name": f"estimated {name}"})
        for name, estimate in values.items()
    }


def _response(responder: Responder, start: int, corners: np.ndarray) -> dict[str, Any]:
    """The response to each driver and what it means physically, as means over each tile's sea."""
    fit, blocks, field = responder.fit(start), responder.blocks, responder.field

    def on_tiles(values: np.ndarray) -> np.ndarray:
        """From (..., task, block) to (..., tile)."""
        parts = (
            part.reshape(*part.shape[:-1], *blocks.shape) for part in (values * fit.sea, fit.sea)
        )
        total, sea = (tile_totals(blocks.on_cells(part), corners, TILE) for part in parts)
        return total / np.where(sea > 0, sea, np.nan)

    def described(values: np.ndarray, meaning: str, units: str) -> Any:
        return "tile", values.astype(np.float32), {"long_name": meaning, "units": units}

    weights = np.array([[each.weights for each in task] for task in fit.responses])
    # By the next day even an analysis that lags has felt a day's weather. Currents follow at once.
    lags = (0, 1, 2) if field.kind == "currents" else (1,)
    response = (
        impulse_response(weights, lags).sum(-1).transpose(1, 3, 0, 2) * fit.season[:, :, None]
    )
    variables, found = {}, {}
    for at, driver in enumerate(responder.drivers):
        row = DRIVERS["eastward_stress" if driver == UPWELLING else driver]
        found[driver] = np.array([on_tiles(part) for part in response[:, at]]) / row.usual
        for name, values in zip(field.names, found[driver], strict=True):
            meaning = f"change of {name} for a day of {driver.replace('_', ' ')}"
            units = f"{field.traits.units.replace('degC', 'K')} ({row.units})-1"
            variables[f"{name}_response_to_{driver}"] = described(values, meaning, units)
    shares = np.array([[each.share for each in task] for task in fit.responses]).mean(1)
    variables["_".join((*field.names, "weather_weight"))] = described(
        on_tiles(shares), "share of the response that the backtest bore out", "1"
    )
    if field.kind == "temperature":
        depth = _mixed_layer_depth(found, fit.wind)
        variables["mixed_layer_depth"] = described(depth, "effective mixed layer depth", "m")
    if field.kind == "currents":
        (uu, vu), (uv, vv) = found["eastward_stress"], found["northward_stress"]
        along, right = (uu + vv) / 2, (uv - vu) / 2
        variables["ekman_factor"] = described(
            np.hypot(along, right), "drift for a unit of wind stress", "m s-1 Pa-1"
        )
        variables["ekman_angle"] = described(
            np.degrees(np.arctan2(right, along)),
            "angle of the drift to the right of the wind",
            "degree",
        )
    return variables


def _mixed_layer_depth(found: dict[str, np.ndarray], wind: float) -> np.ndarray:
    """The depth of the slab that would warm as the sea does, by the most direct driver given."""
    # Air temperature moves the turbulent fluxes, which a given flux may or may not hold.
    per_watt = found.get("heat_flux", 0) + found.get("air_heat", 0) * USUAL_WIND / wind
    if not {"heat_flux", "air_heat"} & set(found):
        per_watt = -found["wind_speed"] / _WATTS_A_WIND_SPEED
    return _WARMING_OF_A_METRE / np.where(per_watt > 0, per_watt, np.nan)[0]


def read_codes(z: Any, record: Record, model: Model, start: int) -> dict[Field, Codes]:
    """For each field, the corners (tile, 3) and codes (tile, latent) that `z` gives this sea."""
    if isinstance(z, xr.Dataset):
        if "z" not in z:
            raise InputError("z= is a Dataset with no `z`. Pass the result of ds.dyad.encode().")
        z = z["z"]
    # Only the model that made a code can read it.
    if (maker := getattr(z, "attrs", {}).get("model_id", model.id)) != model.id:
        raise InputError(f"z= comes from {maker}, not {model.id}. Give encode() the same model=.")
    if isinstance(z, xr.DataArray) and "latent" in z.dims:
        z = z.transpose(..., "latent")
    values = np.atleast_2d(np.asarray(z, np.float32))
    corners = record_corners(record)
    if len(values) not in (1, len(corners)):
        corners = record_corners(record, overlap=OVERLAP)
    sizes = [_codes(record, f, model, corners[:1], start, "cpu").z.shape[1] for f in record.fields]
    fits = values.shape in ((1, sum(sizes)), (len(corners), sum(sizes)))
    if not fits or not np.isfinite(values).all():
        raise InputError(
            f"z has shape {values.shape}, and this forecast needs {sum(sizes)} finite numbers, for "
            f"one tile or for each of its {len(record_corners(record))}. "
            "Pass encode() of the same model "
            "and variables, with .isel(tile=0) or .mean('tile') if it is of another region."
        )
    parts = np.split(values, np.cumsum(sizes)[:-1], 1)
    return {f: (corners[: len(values)], part) for f, part in zip(record.fields, parts, strict=True)}
