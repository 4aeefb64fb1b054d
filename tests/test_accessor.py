import pytest
import xarray as xr

from xdyad import InputError


@pytest.mark.parametrize(
    ("call", "keyword", "hint"),
    [
        ("forecast", "step", "steps="),
        ("forecast", "until", ""),
        ("fit", "max_step", "max_steps="),
        ("spectra", "bytile", "by_tile="),
        ("climatology", "dept", "depth="),
        ("regrid", "colour", "resolution, like"),
    ],
)
def test_an_unknown_keyword_is_named_with_its_call(ocean, call, keyword, hint):
    with pytest.raises(InputError, match=rf"{call}\(\) has no keyword '{keyword}'.*{hint}"):
        getattr(ocean.dyad, call)(**{keyword: 1})


@pytest.mark.parametrize(
    ("call", "keyword"), [("verify", "truth"), ("plot", "truth"), ("regrid", "like")]
)
def test_a_path_in_place_of_data_is_refused(ocean, call, keyword):
    with pytest.raises(InputError, match="open_dataset"):
        getattr(ocean.dyad, call)(**{keyword: "x.nc"})


def test_a_regridded_forecast_is_still_a_forecast(ocean):
    forecast = ocean.dyad.forecast(3, init=ocean.time[40], model="persistence")
    coarse = forecast.dyad.regrid(0.5)
    for name in ("forecast_reference_time", "forecast_period", "model_id", "trained_spans"):
        xr.testing.assert_equal(coarse[name], forecast[name])
    rmse = coarse.dyad.verify(ocean, bootstrap=0, drift=False).rmse
    assert abs(rmse.sel(system="forecast") - rmse.sel(system="persistence")).max() < 1e-5


def test_a_hindcast_is_not_mistaken_for_a_record_without_time(ocean):
    with pytest.raises(InputError, match="is a hindcast"):
        ocean.dyad.hindcast("2024-04", 2, model="persistence").dyad.regrid(0.5)
