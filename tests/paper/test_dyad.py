import numpy as np
import pytest
import torch
import xarray as xr

import xdyad
from recipes.paper.diagnostics import time_shift_error
from tests.paper import small
from xdyad.models.paper.dyad import PaperDyAd

INJECTIONS = ("adain", "concat-input", "kernel", "concat-hidden", "sum", "bias")
INNER = ..., slice(8, -8), slice(8, -8)


def under_two_codes(module, *inputs):
    with torch.no_grad():
        return [module(*inputs, z) for z in torch.randn(2, 1, 8)]


def test_the_published_forecaster_has_the_papers_weights():
    weights = sum(weight.numel() for weight in PaperDyAd(2, 1).forecaster.parameters())
    assert weights == pytest.approx(15.60e6, abs=0.02e6)


@pytest.mark.parametrize("backbone", ["resnet", "unet"])
@pytest.mark.parametrize("injection", INJECTIONS)
def test_z_reaches_the_interior_by_each_injection(injection, backbone):
    net = small.network("paper", injection=injection, adapad=False, backbone=backbone)
    first, second = under_two_codes(small.shaken(net), small.window(small.noise(1)))
    assert (first - second)[INNER].abs().mean() > 1e-3


def block(injection, index=0):
    net = small.network("paper", injection=injection, adapad=False)
    return small.shaken(net).forecaster.blocks[index]


def test_adain_gives_each_channel_the_mean_and_spread_that_z_names():
    adain, z = block("adain"), torch.randn(1, 8)
    quiet, loud = (adain(size * small.noise(1)[:, :, 0], z) for size in (1, 50))
    for moment in (torch.mean, torch.std):
        torch.testing.assert_close(moment(quiet, (2, 3)), moment(loud, (2, 3)), atol=1e-3, rtol=0)


def test_a_sum_shifts_whole_channels_and_a_bias_acts_before_the_activation():
    for injection, uniform in (("sum", True), ("bias", False)):
        first, second = under_two_codes(block(injection), small.noise(1)[:, :, 0])
        assert ((first - second).std((2, 3)).max() < 1e-5) == uniform


def test_generated_kernels_are_each_tasks_own():
    kernel, hidden, z = block("kernel").adapt, small.noise(2, 6)[:, :, 0], torch.randn(2, 8)
    torch.testing.assert_close(kernel(hidden, z)[1:], kernel(hidden[1:], z[1:]))
    torch.testing.assert_close(kernel(3 * hidden, z), 3 * kernel(hidden, z))


def test_z_is_concatenated_to_the_input_only_or_to_every_hidden_state():
    hidden = small.noise(1, 6)[:, :, 0]
    assert torch.equal(*under_two_codes(block("concat-input", 1), hidden))
    assert not torch.equal(*under_two_codes(block("concat-hidden", 1), hidden))


def test_adapad_acts_only_near_the_boundary():
    net = small.network("paper", injection="kernel")  # which starts deaf to z
    first, second = under_two_codes(net, small.window(small.noise(1)))
    torch.testing.assert_close(first[INNER], second[INNER])
    assert (first - second)[..., 0, :].abs().mean() > 1e-3
    without = small.network("paper", injection="kernel", adapad=False)
    assert torch.equal(*under_two_codes(without, small.window(small.noise(1))))


def test_with_no_encoder_every_task_has_one_learned_z():
    net = small.network("paper", encoder="none")
    z = net.encode(small.window(small.noise())).z
    assert torch.equal(z[0], z[1])
    assert all(stage.trains("shared_z") for stage in net.stages())


def test_only_end_to_end_lets_the_forecast_error_train_the_encoder():
    batch = small.batch(small.noise(2, 21))
    net = small.shaken(small.network("paper", encoder="end-to-end"))
    (stage,) = net.stages()
    forecast_error = stage.loss(batch) - net.task_loss(batch)
    assert torch.autograd.grad(forecast_error, net.encoder.z.weight)[0].abs().max() > 1e-3
    first, second = (stage.trains for stage in small.network("paper").stages())
    for name, _ in net.named_parameters():
        assert first(name) == name.startswith("encoder.") != second(name)


def test_wrong_labels_hide_the_true_ones():
    net, batch = small.network("paper"), small.batch(small.noise(2, 21))
    other = batch._replace(labels=batch.labels + 1, season=batch.season + 1)
    assert net.wrong_label_loss(batch) == net.wrong_label_loss(other)
    assert net.task_loss(batch) != net.task_loss(other)


def test_alpha_weighs_the_difference_of_z_within_a_task():
    batch = small.batch(small.noise(2, 21) * torch.tensor([1, 9]).view(2, 1, 1, 1, 1))
    batch = batch._replace(task=torch.zeros(2))
    without, net = small.network("paper", alpha=0), small.network("paper", alpha=2)
    z = net.encode(batch.window).z
    gap = net.task_loss(batch) - without.task_loss(batch)
    assert gap.item() == pytest.approx(2 * (z[0] - z[1]).square().mean().item(), rel=1e-3)


@pytest.mark.parametrize("option", ["backbone", "injection", "encoder"])
def test_an_unknown_choice_is_refused_with_the_known_ones(option):
    with pytest.raises(xdyad.XdyadError, match=f"{option}='other'.*choose from"):
        small.network("paper", **{option: "other"})


@pytest.fixture(scope="module")
def waves():
    """Three tasks: one drifting wave at three amplitudes."""
    task, time, y, x = np.ix_([1.0, 2.0, 4.0], *map(np.arange, (70, 64, 64)))
    height = task * np.sin(x / 4 - time / 2) * np.cos(y / 9)
    fields = {
        "zos": (("task", "time", "y", "x"), height, {"units": "m"}),
        "amplitude": ("task", task.ravel()),
    }
    return xr.Dataset(fields, {"time": np.arange(70)})


@pytest.fixture(scope="module")
def model(waves):
    return waves.dyad.fit(
        preset="paper",
        options=small.TINY["paper"] | {"widths": (4,), "encoder_widths": (2, 4)},
        labels="amplitude",
        steps=1,
        max_steps=80,
        batch_size=6,
        learning_rate=0.02,
        progress=False,
    )


@pytest.mark.slow
def test_a_time_shift_barely_moves_z_and_another_task_does(waves, model):
    now, later = (waves.dyad.encode(model=model, init=init) for init in (60, 61))
    shift = time_shift_error(now.z.values, later.z.values)
    assert shift < 1e-3
    assert time_shift_error(now.z.values, now.z.values[::-1]) > 100 * shift
    assert (now.amplitude.diff("tile") > 0).all()


@pytest.mark.slow
def test_a_flow_forecast_under_anothers_z_takes_on_its_strength(waves, model):
    codes, middle = waves.dyad.encode(model=model), waves.isel(task=1)
    weak, own, strong = (
        middle.dyad.forecast(8, model=model, z=codes.isel(tile=tile)).zos for tile in range(3)
    )
    np.testing.assert_allclose(own, middle.dyad.forecast(8, model=model).zos, atol=1e-4)
    assert weak.std() < own.std() < strong.std()
