"""Real series: the persistence errors that the skill table is built on, and real clouds."""

import numpy as np
import pytest
import xarray as xr

import xdyad
from tests.verify.cases import QUICK


@pytest.mark.slow
@pytest.mark.parametrize(
    "series, first, every, rmse",
    [
        ("agulhas_currents", "2002-09-27", 1, 0.257),
        ("tasman_sst", "2012-12-31", 5, 0.701),
        ("azores_sst", "2017-12-31", 1, 0.566),
    ],
)
def test_persistence_scores_its_known_error(data, series, first, every, rmse):
    ds = xr.load_dataset(data / "series" / f"{series}.nc")
    runs = ds.dyad.hindcast(ds.time.sel(time=slice(first, None))[:-10:every], model="persistence")
    scores = runs.dyad.verify(ds, **QUICK).isel(field=0)
    assert scores.rmse_overall.sel(system="forecast") == pytest.approx(rmse, rel=0.01)
    assert (scores.persistence_skill.sel(system="forecast") == 0).all()
    assert scores.attrs["verdict"].split(": ")[1].startswith("does not beat")


def test_a_cloudy_satellite_record(data):
    ds = xdyad.open_dataset(data / "files" / "cmems_l3_clouds_alboran").load()
    run = ds.dyad.forecast(3, init=ds.time[4], model="persistence")
    scores = run.dyad.verify(ds).sel(system="forecast")
    scored = scores.isel(forecast_period=scores.starts.values[0] > 0)
    assert scored.rmse.size and np.isfinite(scored.rmse).all()
    assert (scored.persistence_skill == 0).all()
