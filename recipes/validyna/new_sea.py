"""Skill in a sea that a model never saw, against the days of it that tuning may use.

The bundled model has seen every long series, so a small one learns the Tasman Sea alone and is
then moved to the Azores.
"""

import pandas as pd

from recipes.protocol import SERIES
from recipes.validyna.setting import test_starts
from xdyad import validyna

GRID = {"seed": range(1)}
SHOTS = (0, 30, 365, 3650)
SMALL = {"widths": (16, 24, 32, 48), "depths": (1, 1, 1, 1)}
SOURCE_STEPS, TUNING_STEPS = 300, 60


def run(effort: float, seed: int) -> pd.DataFrame:
    """Scores are the network's own, with no blending toward a baseline."""
    source, target = SERIES["tasman_sst"], SERIES["azores_sst"]
    training = {"seed": seed, "progress": False}
    model = source.open().dyad.fit(
        until=source.first_start,
        start_from=None,
        options=SMALL,
        max_steps=max(1, round(SOURCE_STEPS * effort)),
        **training,
    )
    record = target.open()
    scores = validyna.transfer(
        model,
        record.sel(time=slice(target.first_start)),
        record,
        SHOTS,
        training=training | {"max_steps": max(1, round(TUNING_STEPS * effort))},
        inits=test_starts(target.name, record, effort),
        check=False,
    )
    return scores.to_dataframe().reset_index()[["frozen", "shots", "relative_rmse"]]
