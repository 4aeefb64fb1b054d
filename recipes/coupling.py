"""What fields gain from each other: the RMSE of each beside the rest, over its RMSE alone.

python -m recipes.coupling
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
import torch
import xarray as xr

import xdyad
from recipes.protocol import SERIES
from xdyad.diagnostics.drift import KM_A_DAY
from xdyad.simulate import surface
from xdyad.simulate.draws import Draws
from xdyad.simulate.quasigeostrophic import Flow, Seas

_SIZE, _DAYS, _KM, _LATITUDE = 64, 30, 111.2 / 8, 34.0
_UNITS = {"thetao": "degC", "so": "1e-3", "uo": "m s-1", "vo": "m s-1", "zos": "m"}


def simulated(count: int, seed: int) -> Iterator[tuple[xr.Dataset, xr.Dataset]]:
    """Seas whose fields come from one flow and each have their own noise: the top, and 100 m."""
    draws = Draws(count, seed)
    seas = Seas.draw(draws, _SIZE)
    psi, current, tracer = torch.stack(
        [*islice(Flow(seas, draws).days(), 20, 20 + _DAYS)], 1
    ).split([1, 2, 1], 2)
    cell = torch.arange(_SIZE) - _SIZE / 2
    (east, north), (across, along) = (map(surface.each, v.T) for v in (seas.drift, seas.gradient))
    stirred = tracer + across * cell + along * cell[:, None]
    stirred /= surface.each(surface.spread_of(tracer).maximum(surface.spread_of(stirred) / 3))

    def weather(cells: tuple[float, float], days: tuple[float, float]) -> torch.Tensor:
        memory, onset = draws.log_uniform(*days), draws.log_uniform(0.2, 2)
        return draws.red_noise(_DAYS, _SIZE, cells, memory, onset)[:, :, None]

    drift = [0.04 * weather((10, 60), (0.5, 4)) + 0.015 * weather((1.5, 6), (0.3, 4)) for _ in "uv"]
    u, v = (current * _KM / KM_A_DAY + torch.cat(drift, 2)).split(1, 2)
    metres = 8.15e-5 / 9.81 * (_KM * 1e3) ** 2 / 86400  # f / g, and the stream function's unit
    fields = {
        "thetao": 18
        + 0.6 * stirred
        + 0.4 * weather((14, 120), (4, 30))
        + 0.15 * weather((4, 16), (3, 25)),
        "so": 35 + 0.1 * stirred + 0.02 * weather((2, 8), (4, 80)),
        "uo": u,
        "vo": v,
        "zos": metres * (psi - east * cell[:, None] + north * cell)
        + 0.015 * weather((20, 200), (2, 30)),
    }
    setting = surface.Setting(*[torch.zeros(count)] * 3)
    deep = {
        "thetao": surface.thermocline(psi, setting._replace(year=torch.zeros(count, _DAYS)), draws)[
            0
        ],
        "zos": fields["zos"],
    }
    coords = {
        "time": pd.date_range("2024-03-01", periods=_DAYS),
        "latitude": _LATITUDE + cell.numpy() / 8,
        "longitude": cell.numpy() / 8 / np.cos(np.radians(_LATITUDE)),
    }

    def dataset(own: dict[str, torch.Tensor], sea: int) -> xr.Dataset:
        wet = {
            name: each[sea, :, 0].where(~seas.land[sea], torch.nan) for name, each in own.items()
        }
        return xr.Dataset(
            {n: (list(coords), e.numpy(), {"units": _UNITS[n]}) for n, e in wet.items()}, coords
        )

    depth = xr.DataArray(100.0, attrs={"standard_name": "depth", "units": "m", "positive": "down"})
    for sea in range(count):
        yield dataset(fields, sea), dataset(deep, sea).assign_coords(depth=depth)


def ratios(ds: xr.Dataset, starts: np.ndarray, *fields: list[str]) -> dict[str, float]:
    def error(runs: xr.Dataset, names: list[str]) -> float:
        return float(
            ((runs[names] - ds[names].sel(time=runs.valid_time)) ** 2).to_dataarray().mean()
        )

    together = ds.dyad.hindcast(starts)
    return {
        " and ".join(names): (
            error(together, names) / error(ds[names].dyad.hindcast(starts), names)
        )
        ** 0.5
        for names in fields
    }


def main() -> None:
    rows = []
    for top, deep in simulated(24, seed=2024):
        start = top.time.values[19:20]
        rows.append(("one flow", ratios(top, start, ["thetao"], ["so"], ["uo", "vo"])))
        rows.append(("its thermocline", ratios(deep, start, ["thetao"])))
    for seed in range(20, 28):
        ds = xdyad.samples.ocean(_DAYS, (_SIZE, _SIZE), seed)
        rows.append(("samples.ocean", ratios(ds, ds.time.values[19:20], ["thetao"])))
    rows.append(
        ("kuroshio_model", ratios(*SERIES["kuroshio_model"].scored(10), ["thetao"], ["so"]))
    )
    table = pd.DataFrame(
        [(sea, *each) for sea, own in rows for each in own.items()],
        columns=["seas", "field", "ratio"],
    )
    print(
        table.groupby(["seas", "field"], sort=False)
        .ratio.agg(["count", "mean", "min", "max"])
        .round(3)
    )


if __name__ == "__main__":
    main()
