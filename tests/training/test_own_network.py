import pytest
import torch

import xdyad
from tests.models.inputs import sea
from xdyad.models.registry import PRESETS

QUICK = {"preset": "mine", "max_steps": 12, "batch_size": 4, "learning_rate": 0.03}


class Trend(xdyad.Network):
    history = 3

    def __init__(self, components, kernel=1):
        super().__init__(components)
        self.change = torch.nn.Conv2d(components, components, kernel, padding="same", bias=False)
        self.tied = self.change
        torch.nn.init.zeros_(self.change.weight)

    def forward(self, window, z):
        frames = window.frames.nan_to_num()
        change = self.change(frames[:, -1] - frames[:, -2])
        return frames[:, -1:] + change.view(len(frames), -1).view_as(frames[:, -1:])


@pytest.fixture(autouse=True)
def registered():
    xdyad.register_model("mine", Trend)
    yield
    PRESETS.pop("mine", None)


def test_a_registered_network_trains_saves_loads_and_forecasts(tmp_path):
    ocean = sea(60)[["thetao", "uo", "vo"]]
    model = ocean.dyad.fit(options={"kernel": 3}, **QUICK)
    assert model.card.training[1]["best_loss"] < 0.95
    model.save(path := tmp_path / "mine.safetensors")
    assert ocean.dyad.forecast(3, model=path).identical(ocean.dyad.forecast(3, model=model))

    xdyad.register_model("mine", type("Other", (xdyad.Network,), {}))
    with pytest.raises(xdyad.ModelError, match="does not fit the class"):
        xdyad.load_model(path)
    del PRESETS["mine"]
    with pytest.raises(xdyad.ModelError, match=r"not registered.*register_model\('mine'") as caught:
        ocean.dyad.forecast(model=path)
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda self, window, z: self.change(window.frames[:, -1].nan_to_num()), "gave the shape"),
        (lambda self, window, z: self.change(window.frames[:, -1])[:, None], "nan_to_num"),
    ],
)
def test_the_usual_slips_in_a_forward_are_named(ocean, forward, cause):
    xdyad.register_model("mine", type("Slip", (Trend,), {"forward": forward}))
    with pytest.raises(xdyad.ModelError, match=cause):
        ocean.thetao.dyad.fit(**QUICK)


@pytest.mark.parametrize("given", [("dyad", Trend), ("mine", Trend(1)), ("mine", torch.nn.Conv2d)])
def test_only_a_network_class_is_registered_and_under_a_new_name(given):
    with pytest.raises(xdyad.InputError):
        xdyad.register_model(*given)


def swell(days, turn=None):
    """Waves that rise and fall every 40 days; from day `turn` on, noise about the last frame."""
    ds = xdyad.samples.ocean(days=2, shape=(8, 8))[["thetao"]].isel(time=[0] * days)
    day, generator = torch.arange(days)[:, None, None], torch.Generator().manual_seed(0)
    values = torch.sin(day / 6.4 + torch.rand(8, 8, generator=generator) * 6)
    if turn:
        values[turn:] = values[turn] + 0.1 * torch.randn(values[turn:].shape, generator=generator)
    ds = ds.assign_coords(time=ds.time.values[0] + day.flatten().numpy().astype("m8[D]"))
    return ds.copy(data={"thetao": 15 + values.numpy()})


@pytest.fixture
def persistence():
    return swell(60).dyad.fit(**QUICK | {"max_steps": 1, "learning_rate": 1e-9})


def test_tuned_weights_are_kept_when_later_dates_confirm_their_gain(persistence):
    model = swell(200).dyad.fit(start_from=persistence, **QUICK | {"learning_rate": 0.2})
    holdout = model.card.training[0]["holdout"]
    assert holdout["kept"] and holdout["after"] < holdout["needed"] < holdout["before"]
    assert holdout["first"] >= "2024-08-14" and model.id != persistence.id
    assert f"{holdout['after']:.3f}" in model.summary()


def test_a_gain_that_ends_with_the_dates_that_chose_it_is_not_kept_or_reported(persistence):
    options = {"start_from": persistence, **QUICK, "learning_rate": 0.2}
    model = swell(200, turn=166).dyad.fit(**options)
    (stage,) = model.card.training
    assert min(check["loss"] for check in stage["checks"]) < 0.7
    assert model.id == persistence.id and stage["best_loss"] == stage["checks"][0]["loss"]
    assert "starting weights are kept" in model.summary()


def test_a_record_too_short_to_confirm_a_gain_keeps_the_starting_weights(persistence):
    model = swell(10).dyad.fit(start_from=persistence, **QUICK)
    assert model.id == persistence.id and "too short" in model.summary()
    assert swell(10).dyad.fit(start_from=persistence, confirm=False, **QUICK).id != model.id


def test_a_blank_day_among_the_validation_dates_does_not_stop_tuning(persistence):
    ds = swell(40)
    ds.thetao[31] = float("nan")
    assert ds.dyad.fit(start_from=persistence, **QUICK).id == persistence.id
