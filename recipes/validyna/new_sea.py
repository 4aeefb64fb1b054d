"""Skill in a sea that a model never saw, against the days of it that tuning may use."""

import pandas as pd

from recipes.protocol import SERIES
from recipes.validyna.setting import test_starts
from xdyad import validyna

SHOTS = {"west_med_sst": (0, 47), "azores_sst": (0, 30, 90, 365, 3650)}
GRID = {"series": list(SHOTS)}
SOURCE_STEPS, TUNING_STEPS = 1500, 200


def run(effort: float, series: str) -> pd.DataFrame:
    """The bundled model never saw the western Mediterranean, but that record is short.

    For a longer curve, a model learns the Tasman Sea alone and is then moved to the Azores.
    """
    model, training = None, {"max_steps": max(1, round(TUNING_STEPS * effort)), "progress": False}
    if series == "azores_sst":
        source = SERIES["tasman_sst"]
        model = source.open().dyad.fit(
            until=source.first_start,
            start_from=None,
            max_steps=max(1, round(SOURCE_STEPS * effort)),
            progress=False,
        )
    record = SERIES[series].open()
    scores = validyna.transfer(
        model,
        record.sel(time=slice(SERIES[series].first_start)),
        record,
        SHOTS[series],
        training=training,
        inits=test_starts(series, record, effort),
    )
    return scores.to_dataframe().reset_index()[["frozen", "shots", "relative_rmse"]]
