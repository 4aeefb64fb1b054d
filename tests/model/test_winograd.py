import copy
import pickle

import pytest
import torch
from torch.nn import functional as F

from xdyad.nn.winograd import Conv3x3


def direct(layer, hidden):
    return F.conv2d(hidden.double(), layer.weight.double(), padding=layer.padding).float()


def operators(call):
    with torch.profiler.profile() as profile:
        call()
    return {event.name for event in profile.events()}


@pytest.mark.parametrize(
    ("shape", "padding", "by_products"),
    [((16, 16), 1, True), ((34, 18), 0, True), ((17, 16), 1, False), ((8, 8), 1, False)],
)
def test_it_is_the_convolution_of_torch(shape, padding, by_products):
    torch.manual_seed(0)
    layer, hidden = Conv3x3(64, 24, padding), torch.randn(3, 64, *shape)
    with torch.inference_mode():
        torch.testing.assert_close(layer(hidden), direct(layer, hidden), atol=2e-5, rtol=0)
        assert ("aten::bmm" in operators(lambda: layer(hidden))) == by_products


def test_it_follows_its_weights_however_they_change():
    torch.manual_seed(0)
    layer, hidden = Conv3x3(64, 8, 1), torch.randn(1, 64, 16, 16)
    size = len(pickle.dumps(layer))
    changes = (
        lambda: layer.weight.data.mul_(2),
        lambda: setattr(layer.weight, "data", torch.randn_like(layer.weight) / 24),
        lambda: layer.load_state_dict(Conv3x3(64, 8, 1).state_dict()),
    )
    for change in (lambda: None, *changes):
        change()
        for each in (layer, copy.deepcopy(layer)):
            with torch.inference_mode():
                torch.testing.assert_close(each(hidden), direct(layer, hidden), atol=5e-5, rtol=0)
    assert len(pickle.dumps(layer)) < 1.1 * size
