"""The bundled second generation, against the first that it holds."""

import numpy as np
import pytest
import torch
import xarray as xr

import xdyad
from tests.models import inputs
from xdyad.models.base import CONDITIONING_KINDS, Window
from xdyad.models.dyad_v1 import DyAdV1, mirror_window, mirrored


@pytest.fixture(scope="module")
def generations():
    (second,) = xdyad.load_model().networks
    first = DyAdV1()
    assert not first.load_state_dict(second.state_dict(), strict=False).missing_keys
    return first.eval(), second


def window_of(kind):
    window = Window(**inputs.windows(2 if kind == "currents" else 1))
    return window._replace(
        kind=torch.full_like(window.kind, CONDITIONING_KINDS.index(kind)),
        latitude=torch.tensor([40.0, -25.0]).repeat(len(window.kind))[: len(window.kind)],
    )


@pytest.mark.parametrize("kind", ["currents", "sea_level"])
@torch.no_grad()
def test_currents_and_sea_level_are_forecast_as_by_the_first_generation(generations, kind):
    first, second = (network.infer(window_of(kind)) for network in generations)
    torch.testing.assert_close(second, first, rtol=1e-4, atol=1e-5)


@torch.no_grad()
def test_a_tracer_takes_one_view_and_is_the_same_in_either_hemisphere(generations):
    network, window, seen = generations[1], window_of("temperature"), []
    with network.unet.register_forward_hook(lambda _, __, output: seen.append(len(output))):
        own = network.infer(window)
    assert seen == [len(window.kind)]
    image = network.infer(mirror_window(window))
    torch.testing.assert_close(mirrored(image.mean), own.mean, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(network.infer(window, network.encode(window).z), own)


def test_the_correction_beats_the_first_generation_on_ice_that_it_never_saw(generations, data):
    with xr.open_dataset(data / "series" / "pacific_sst.nc") as pacific:
        ds = pacific[["ice"]].sel(longitude=slice(180, 212), latitude=slice(-76, -60)).load()
    second = xdyad.load_model()
    first, squares = xdyad.Model(second.card, [generations[0]]), []
    for model in (first, second):
        runs = ds.dyad.hindcast(ds.time.values[20:50:6], 10, model=model, check=False)
        squares.append(float(((runs.ice - ds.ice.sel(time=runs.valid_time)) ** 2).mean()))
    assert np.sqrt(squares[1] / squares[0]) < 0.97


@pytest.mark.slow
def test_fit_tunes_the_correction_and_the_file_keeps_it(ocean, tmp_path):
    ds = ocean[["thetao"]]
    (network,) = xdyad.load_model().networks
    batch = next(iter(ds.dyad.batches(20, batch_size=2)))
    network.loss(batch).backward()
    assert all(weight.grad.abs().sum() > 0 for weight in network.correction.parameters())

    model = ds.dyad.fit(max_steps=2, batch_size=2, progress=False)
    model.save(tmp_path / "tuned.safetensors")
    assert model.card.architectures[0].preset == "dyad-2"
    tuned, opened = (ds.dyad.forecast(2, model=m) for m in (model, tmp_path / "tuned.safetensors"))
    np.testing.assert_allclose(tuned.thetao, opened.thetao, rtol=1e-6)
