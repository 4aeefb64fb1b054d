"""The inputs of the golden forecasts, made by formula. What is stored depends on every number."""

import numpy as np
import pandas as pd
import torch
import xarray as xr

_FIELDS = {  # units, mean, size of the eddies, size of the seasons
    "thetao": ("degC", 17.0, 0.8, 3.0),
    "so": ("1e-3", 36.0, 0.1, 0.2),
    "zos": ("m", 0.1, 0.08, 0.05),
    "uo": ("m s-1", 0.05, 0.2, 0.04),
    "vo": ("m s-1", -0.02, 0.15, 0.03),
    "tracer": ("1", 40.0, 3.0, 1.0),
}


def waves(frames, shape, seed):
    """(time, y, x) of order one: a dozen travelling waves of unrelated lengths and periods."""
    t, y, x = np.ogrid[:frames, : shape[0], : shape[1]]
    numbers = np.sin(1e3 * np.sqrt(np.arange(48) + 48 * seed + 2)).reshape(12, 4)
    return (
        sum(np.sin(0.3 * w * t + 0.7 * ky * y + 0.7 * kx * x + 3 * p) for w, ky, kx, p in numbers)
        / 2.5
    )


def sea(days=1100, shape=(18, 22), south=-41.0):
    """Six fields with seasons, a trend and an island, which end on 2021-11-20."""
    time = pd.date_range(end="2021-11-20", periods=days)
    years = ((time - time[-1]).days.to_numpy() / 365.25)[:, None, None]
    variables = {}
    for seed, (name, (units, mean, eddies, seasons)) in enumerate(_FIELDS.items()):
        cycle = np.cos(2 * np.pi * years - 1.5 - seed) + 0.3 * np.sin(4 * np.pi * years)
        values = mean + eddies * waves(days, shape, seed) + seasons * (cycle + 0.05 * years)
        values[:, 4:7, 10:14] = np.nan
        variables[name] = (("time", "latitude", "longitude"), values.astype("f4"), {"units": units})
    axes = {"latitude": south + np.arange(shape[0]) / 8, "longitude": 150 + np.arange(shape[1]) / 6}
    return xr.Dataset(variables, {"time": time, **axes})


def clouded(ds):
    """Cloud drifts over the last 30 days, and hides a part of the last frame."""
    cloud = waves(ds.sizes["time"], ds.thetao.shape[1:], 9) > 1.1
    cloud[:-30] = False
    return ds.where(~xr.DataArray(cloud, dims=ds.thetao.dims))


def box():
    """26 numbered steps of a flow on a plain 64 x 64 grid."""
    flow = {n: (("time", "y", "x"), waves(26, (64, 64), seed) / 3) for seed, n in enumerate("uv")}
    return xr.Dataset(flow, {"time": np.arange(26)}).astype("f4")


def forecasts(model, climatology):
    """Ten days of `sea` through the accessor, by case."""
    ds, options = sea(), {"model": model, "check": False, "variables": list(_FIELDS)}
    return {
        "years": ds.dyad.forecast(10, climatology=climatology, **options),
        "cloud": clouded(ds).dyad.forecast(10, climatology=climatology, **options),
        "five days": sea(5, south=55.0).dyad.forecast(10, **options),
    }


def windows(components):
    """The fields of a `Window` of 60 frames with a normal for 20 leads; no two tiles are alike."""
    kinds = [0, 0, 1, 2, 4] if components == 1 else [3, 3, 3, 3, 3]
    levels = torch.tensor([24.0, 3.0, 36.0, 0.2, 40.0]) * (components == 1)
    sizes = torch.tensor([0.6, 0.2, 0.05, 0.08, 1.5])
    series = [waves(81, (64, 64), seed) for seed in range(5 * components)]
    values = torch.tensor(np.stack(series)).float().unflatten(0, (5, -1)).transpose(1, 2)
    values = values * sizes.view(-1, 1, 1, 1, 1) + levels.view(-1, 1, 1, 1, 1)
    values[1:, ..., 40:, :17] = torch.nan
    frames, normal = values[:, :60].clone(), (values[:, 60:] + 3 * values[:, 59:60]) / 4
    frames[1, :25] = frames[2, :52] = frames[3, 50:55, :, :20] = normal[2] = torch.nan
    return {
        "frames": frames,
        "normal": normal,
        "record": torch.tensor([12_000.0, 719.0, 0.0, 720.0, 90.0]),
        "kind": torch.tensor(kinds),
        "latitude": torch.tensor([8.0, -58.0, 37.0, -21.0, torch.nan]),
        "cell": torch.tensor([[28, 27], [9, 5], [4, 3], [14, 20], [torch.nan] * 2]),
        "year": torch.tensor([0.1, 0.33, 0.62, 0.98, torch.nan]),
    }


def inferred(network, window, predict):
    """All that a network makes of a window, by name, at every ninth cell."""
    with torch.no_grad():
        code = network.encode(window)
        maps = {"spread": network.infer(window).spread, "15 steps": predict(network, window, 15)}
    maps["15 steps"] = maps["15 steps"] - window.frames[:, -1:]
    parts = code._asdict() | {name: values[..., ::9, ::9] for name, values in maps.items()}
    return {name: values.numpy() for name, values in parts.items()}
