import numpy as np
import pandas as pd
import pytest
import typer

import xdyad
from recipes.daily_forecast import daily_forecast
from tests.sources.stand_in import analysed_winds, waves, winds


@pytest.mark.slow
def test_each_day_adds_one_run_and_a_late_analysis_adds_none(
    weather_service, tmp_path, monkeypatch, capsys
):
    (tmp_path / "own.yaml").write_text("datasets: {ours: {copernicus: {waves: [thetao]}}}")
    monkeypatch.setenv("XDYAD_CATALOGS", str(tmp_path / "own.yaml"))
    days = pd.date_range("2024-03-01", periods=22)
    sea = waves(["thetao"], days, np.arange(42, 50, 0.25), np.arange(-11, 0, 0.25))
    weather_service.publish("waves", sea, maps=(1, 32, 44))
    hours = pd.date_range(days[0], "2024-03-23", freq="6h")
    weather_service.publish_weather("noaa-gfs-analysis", analysed_winds(hours))
    weather_service.publish_weather("noaa-gfs-forecast", winds(hours[-12:], range(0, 97, 6)))
    options = {"source": "ours", "archive": tmp_path / "runs.zarr", "history": 20, "steps": 2}
    for day in days[-2:]:
        daily_forecast(day=day, **options)
    weather_service.publish("waves", sea.copy(data={"thetao": sea.thetao + 0.01}), maps=(1, 32, 44))
    daily_forecast(day=days[-1], **options)
    assert "stays as issued" in capsys.readouterr().out
    with pytest.raises(typer.Exit) as late:
        daily_forecast(day=pd.Timestamp("2024-03-23"), **options)
    assert late.value.exit_code == 3

    runs = xdyad.open_archive(options["archive"])
    assert list(runs.indexes["forecast_reference_time"]) == list(days[-2:])
    assert list(runs.weather_issued.values) == ["2024-03-21T18:00", "2024-03-22T18:00"]
    assert "noaa-gfs-forecast" in runs.weather_source.values[0]
    truth = sea.thetao[-1, -1].sel(latitude=runs.latitude, longitude=runs.longitude)
    np.testing.assert_allclose(runs.thetao[0, 0], truth, atol=0.5)
