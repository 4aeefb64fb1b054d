import numpy as np
import pandas as pd
import pytest
import typer

import xdyad
from recipes.daily_forecast import daily_forecast
from tests.sources.stand_in import waves
from xdyad.sources.catalog import load_catalog


@pytest.mark.slow
def test_each_day_adds_one_run_and_a_late_analysis_adds_none(service, tmp_path):
    days = pd.date_range("2024-03-01", periods=22)
    grid = np.arange(42, 50, 0.25), np.arange(-11, 0, 0.25)
    for name, variables in load_catalog().datasets["global-analysis"].copernicus.items():
        service.publish(name, waves(variables, days, *grid), maps=(1, 32, 44))
    options = {"archive": tmp_path / "runs.zarr", "history": 20, "steps": 2}
    for day in days[[-2, -1, -1]]:
        daily_forecast(day=day, **options)
    with pytest.raises(typer.Exit) as late:
        daily_forecast(day=pd.Timestamp("2024-03-23"), **options)
    assert late.value.exit_code == 3

    runs = xdyad.open_archive(options["archive"])
    assert list(runs.indexes["forecast_reference_time"]) == list(days[-2:])
    assert {"thetao", "uo", "vo", "zos"} <= set(runs.data_vars)
    truth = (
        waves(["zos"], days, *grid).zos[-1].sel(latitude=runs.latitude, longitude=runs.longitude)
    )
    np.testing.assert_allclose(runs.zos[0, 0], truth, atol=0.05)
