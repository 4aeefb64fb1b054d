import numpy as np
import pytest
import torch

import xdyad


class Warming(torch.nn.Module):
    """Four steps a call, each a tenth warmer. Its dropout would show if it were left training."""

    def __init__(self):
        super().__init__()
        self.rate, self.dropout = torch.nn.Parameter(torch.tensor(0.1)), torch.nn.Dropout(0.5)

    def forward(self, window):
        steps = torch.arange(1, 5)[:, None, None, None]
        return window.frames[:, -1:] + self.dropout(self.rate * steps)


def test_a_module_is_tiled_rolled_out_and_left_as_it_was():
    sea, module = xdyad.samples.ocean(days=20, shape=(70, 90)).thetao, Warming()
    forecast = sea.dyad.forecast(10, model=module)
    expected = sea.values[-1] + 0.1 * np.arange(1, 11)[:, None, None]
    np.testing.assert_allclose(forecast.thetao, expected, atol=1e-4)
    assert module.training and module.dropout.training
    assert forecast.model_id.item().startswith("Warming-")


def test_a_module_is_backtested_and_scored(ocean):
    module = Warming()
    module.rate.data *= 20
    runs = ocean.thetao.dyad.hindcast(ocean.time[[44, 49]], model=module)
    assert (runs.thetao_network_weight < 0.1).all()
    scores = runs.dyad.verify(ocean, bootstrap=0).rmse_overall
    assert scores.sel(system="forecast") < 1.5 * scores.sel(system="persistence")


class Given(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, window):
        return self.function(window.frames)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda frames: frames[:, -1], r"must give a tensor \(batch, steps"),
        (lambda frames: (frames, frames), "gave tuple"),
        (lambda frames: frames.roll(1, -1), "NaN at sea.*nan_to_num"),
    ],
)
def test_a_module_that_breaks_the_contract_is_told_how(ocean, function, cause):
    with pytest.raises(xdyad.ModelError, match=cause):
        ocean.thetao.dyad.forecast(model=Given(function))
