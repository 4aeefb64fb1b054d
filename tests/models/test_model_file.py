import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import xdyad
from xdyad.models.file import BUNDLED


@pytest.fixture
def saved(tiny_model, tmp_path):
    tiny_model.save(path := tmp_path / "model.safetensors")
    return path


def card_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["xdyad"])


def test_a_saved_model_gives_the_same_forecast(ocean, tiny_model, saved):
    assert ocean.dyad.forecast(model=saved).identical(ocean.dyad.forecast(model=tiny_model))


def test_the_file_says_what_it_was_trained_on(saved):
    card = card_of(saved)
    assert (card["format_version"], card["step_days"]) == (1, 1)
    assert [(v["names"], v["units"]) for v in card["variables"]] == [
        (["thetao"], "degC"),
        (["uo", "vo"], "m s-1"),
    ]
    assert card["cell_km"][0] == pytest.approx(13.9, abs=0.1)
    assert (card["trained_spans"][0]["first"], card["trained_spans"][0]["south"]) == (
        "2024-03-01",
        32,
    )


@pytest.mark.parametrize("damage", ["cut", "empty", "foreign", "nan", "weights", "newer", "absent"])
def test_a_damaged_file_is_refused_by_name(saved, damage):
    tensors, card = {k: v.clone() for k, v in load_file(saved).items()}, card_of(saved)
    if damage in ("cut", "empty"):
        saved.write_bytes(saved.read_bytes()[: 5000 * (damage == "cut")])
    elif damage == "absent":
        saved.unlink()
    else:
        tensors["0.filter.bias"][0] = float("nan") if damage == "nan" else 0
        if damage == "weights":
            del tensors["0.filter.weight"]
        card["format_version"] += damage == "newer"
        save_file(tensors, saved, None if damage == "foreign" else {"xdyad": json.dumps(card)})
    cause = {"newer": "Upgrade", "absent": "no model file"}.get(damage, "damaged")
    with pytest.raises(xdyad.ModelError, match=cause):
        xdyad.load_model(saved)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda ds: ds.assign(zos=ds.uo.drop_attrs(deep=False).assign_attrs(units="m")),
            "sea_level",
        ),
        (lambda ds: ds.isel(time=slice(None, None, 2)), "time step of 2 d"),
        (lambda ds: ds.isel(latitude=slice(None, None, 4)), "cell size of 55.6 km"),
    ],
)
def test_a_model_says_what_it_cannot_serve(ocean, tiny_model, change, cause):
    with pytest.raises(xdyad.ModelError, match=cause):
        change(ocean).dyad.forecast(model=tiny_model)


def test_the_bundled_model_says_when_cells_are_far_from_those_it_knows(ocean):
    with pytest.warns(UserWarning, match="cell size of 111"):
        ocean.thetao[:20, ::8].dyad.forecast(1)


def test_the_bundled_weights_fit_their_limit_and_learned_from_no_test_date():
    assert BUNDLED.stat().st_size <= 12e6
    lasts = sorted(span.last for span in xdyad.load_model().card.trained_spans)
    pacific = "2018-06-12"  # all of it may be learned
    assert lasts == ["2002-08-15", "2005-05-15", "2008-12-31", "2010-12-31", "2013-12-31", pacific]


def test_a_model_of_format_1_still_gives_its_forecast():
    stored = Path(__file__).with_name("format-1")
    sea = xdyad.open_dataset(stored / "input.nc")
    expected = xdyad.open_dataset(stored / "forecast.nc")
    forecast = sea.dyad.forecast(2, model=stored / "model.safetensors", check=False)
    for name in ("thetao", "uo", "vo"):
        np.testing.assert_allclose(forecast[name], expected[name], atol=1e-4)
