"""What each layer of the bundled encoder knows of vorticity, temperature and season."""

import pandas as pd
import xarray as xr

from recipes.protocol import SERIES
from xdyad import validyna

TARGETS = {
    "azores_sst": ["temperature", "season"],
    "agulhas_currents": ["vorticity"],
}
GRID = {"series": list(TARGETS), "probe": ["linear", "mlp", "untrained"]}
_STRIP = 16


def run(effort: float, series: str, probe: str) -> pd.DataFrame:
    """The last fifth of each record is scored; in the Azores the model never learned it."""
    record = SERIES[series].open()
    if series == "agulhas_currents":
        record = _strips(record.sel(time=slice(SERIES[series].first_start)))
    found = validyna.probe(
        None,
        record,
        targets=TARGETS[series],
        kind="mlp" if probe == "mlp" else "linear",
        control=probe if probe == "untrained" else None,
        examples=round(1500 * effort),
        max_steps=max(1, round(300 * effort)),
    )
    return found.to_dataframe(["layer", "target"]).reset_index()


def _strips(record: xr.Dataset) -> xr.Dataset:
    """Narrow strips as separate tasks, because two tiles hardly differ in vorticity."""
    x = record.uo.dims[-1]
    edges = range(0, record.sizes[x] - _STRIP + 1, _STRIP)
    strips = [record.isel({x: slice(edge, edge + _STRIP)}) for edge in edges]
    return xr.concat(strips, "task", data_vars="all", join="override")
