"""How the bundled model's skill falls with noise and gaps in its input."""

import pandas as pd

from recipes.protocol import SERIES
from recipes.validyna.setting import test_starts
from xdyad import validyna

GRID = {"series": ["agulhas_currents", "tasman_sst", "med_ssh"], "damage": ["noise", "missing"]}


def run(effort: float, series: str, damage: str) -> pd.DataFrame:
    record = SERIES[series].open()
    scores = validyna.sensitivity(None, record, damage, inits=test_starts(series, record, effort))
    return scores.to_dataframe().reset_index()[["level", "relative_rmse", "unforecast"]]
