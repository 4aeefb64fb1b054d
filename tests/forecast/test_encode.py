import numpy as np
import pytest

import xdyad


def test_codes_line_up_with_tiles_and_labels():
    sea = xdyad.samples.ocean(days=20, shape=(40, 100))
    codes, labels = sea.dyad.encode(), sea.dyad.labels()
    assert codes.z.dims == ("tile", "latent")
    assert (codes.column == labels.column).all()
    assert (abs(codes.mean_temperature - labels.mean_temperature) < 2).all()
    assert (abs(np.log(codes.mean_vorticity / labels.mean_vorticity)) < np.log(2)).all()


def test_a_time_shift_barely_moves_z(ocean):
    def z(sea, last):
        return sea[["uo", "vo"]].isel(time=slice(last - 20, last)).dyad.encode().z.values

    other = ocean + 0.05 * np.random.default_rng(0).normal(size=(60, 1, 1))
    shifted, elsewhere = (
        np.linalg.norm(z(ocean, 40) - code) for code in (z(ocean, 41), z(other, 40))
    )
    assert shifted < 0.1 * np.linalg.norm(z(ocean, 40))
    assert shifted < 0.2 * elsewhere


def test_a_sea_s_own_z_gives_its_forecast_and_another_s_changes_it(ocean):
    sea = ocean.isel(time=slice(20))
    own = sea.dyad.forecast()
    np.testing.assert_allclose(sea.dyad.forecast(z=sea.dyad.encode()).uo, own.uo, atol=1e-6)
    noisy = sea + 0.05 * np.random.default_rng(0).normal(size=sea.uo.shape)
    assert abs(sea.dyad.forecast(z=noisy.dyad.encode()).uo - own.uo).mean() > 1e-3


def test_another_model_s_codes_are_refused(ocean, tiny_model):
    with pytest.raises(xdyad.InputError, match="same model="):
        ocean.dyad.forecast(z=ocean.dyad.encode(model=tiny_model).mean("tile", keep_attrs=True))
