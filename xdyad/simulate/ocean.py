"""A small simulated sea as a CF Dataset."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import torch
import xarray as xr

from xdyad.errors import InputError
from xdyad.simulate import surface
from xdyad.simulate.draws import Draws
from xdyad.simulate.quasigeostrophic import Flow, Seas

_SPIN_UP_DAYS = 20
_DEGREES = 1 / 8
_SOUTH, _WEST = 32.0, -20.0
_ATTRIBUTES = {
    "thetao": ("sea_water_potential_temperature", "Temperature", "degrees_C"),
    "uo": ("eastward_sea_water_velocity", "Eastward velocity", "m s-1"),
    "vo": ("northward_sea_water_velocity", "Northward velocity", "m s-1"),
}


def ocean(days: int = 90, shape: tuple[int, int] = (72, 96), seed: int = 0) -> xr.Dataset:
    """A sea of eddies beside a coast and an island, at 1/8 degree, daily from 2024-03-01.

    Args:
        days: How many daily frames.
        shape: Cells in latitude and longitude.
        seed: Another seed gives other eddies and weather.

    Returns:
        `thetao` in degrees Celsius and `uo`, `vo` in m/s over (time, latitude, longitude), with
        land as NaN.
    """
    if days < 2 or min(shape) < 8 or shape[0] > 400:
        raise InputError(
            f"days={days}, shape={shape}: pass 2 days or more, and 8 to 400 cells of latitude."
        )
    draws, land = Draws(1, seed), _land(shape)
    chosen = {"wavelength": 22.0, "radius": 3.0, "speed": 0.9, "rossby": 0.2, "relax_days": 20.0}
    seas = replace(
        Seas.draw(draws, land.shape[-1]),
        land=land,
        drift=torch.zeros(1, 2),
        gradient=torch.tensor([[0.0, -1.0]]),
        **{name: torch.tensor([value]) for name, value in chosen.items()},
    )
    flow = torch.stack([*islice(Flow(seas, draws).days(), _SPIN_UP_DAYS, _SPIN_UP_DAYS + days)], 1)

    time = pd.date_range("2024-03-01", periods=days)
    setting = surface.Setting(
        latitude=torch.tensor([_SOUTH + shape[0] * _DEGREES / 2]),
        cell_km=torch.tensor([111.2 * _DEGREES]),
        year=(time.day_of_year[0] + torch.arange(days)[None]) / 365.25,
    )
    temperature, _ = surface.temperature(flow[:, :, 3:], setting, draws, analysed_share=0)
    velocity = flow[:, :, 1:3] * setting.cell_km / 86.4
    fields = torch.cat([temperature, velocity], 2).masked_fill(land, torch.nan)
    values = fields[0, ..., : shape[0], : shape[1]].transpose(0, 1).contiguous().numpy()
    latitude, longitude = (_DEGREES * np.arange(cells) for cells in shape)
    return xr.Dataset(
        {
            name: (
                ("time", "latitude", "longitude"),
                field,
                dict(zip(("standard_name", "long_name", "units"), described, strict=True)),
            )
            for field, (name, described) in zip(values, _ATTRIBUTES.items(), strict=True)
        },
        coords={
            "time": ("time", time, {"standard_name": "time"}),
            "latitude": ("latitude", _SOUTH + latitude, _axis("latitude", "degrees_north")),
            "longitude": ("longitude", _WEST + longitude, _axis("longitude", "degrees_east")),
        },
        attrs={"Conventions": "CF-1.11", "title": "A simulated sea", "source": "xdyad.samples"},
    )


def _axis(name: str, units: str) -> dict[str, str]:
    return {"standard_name": name, "units": units}


def _land(shape: tuple[int, int]) -> torch.Tensor:
    """(1, size, size): a wavy coast in the east and an island, on the solver's square."""
    cell = torch.arange(max(*shape, 32))
    y, x = cell[:, None] / shape[0], cell / shape[1]
    coast = x > 0.9 - 0.1 * y + 0.05 * torch.sin(7 * y) + 0.02 * torch.sin(19 * y)
    island = ((x - 0.56) / 0.05) ** 2 + ((y - 0.3 - 0.5 * (x - 0.56)) / 0.045) ** 2 < 1
    return ((coast & (x < 1) & (y < 1)) | island)[None]
