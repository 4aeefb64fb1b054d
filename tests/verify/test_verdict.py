import json

import numpy as np
import pytest
import xarray as xr

from tests.verify.cases import LEAD, QUICK, START, noisy, own, perfect


def said(runs, truth, **options):
    return own(runs.dyad.verify(truth, spectra=False, **options)).verdict.item()


def spoilt(runs, *errors):
    return runs.assign(thetao=runs.thetao + xr.Variable(LEAD, np.array(errors, "f4")))


def test_it_names_each_leads_baseline_and_where_it_loses(sst):
    runs = noisy(sst, steps=9)
    scores = own(spoilt(runs, *[0] * 8, 9).dyad.verify(sst, spectra=False))
    best = runs.dyad.verify(sst, **QUICK).rmse[0, 1:].idxmin("system").values
    assert scores.best_baseline.values.tolist() == best.tolist() and best[0] != best[7]
    first, last = (name.replace("-", " ") for name in best[[0, -1]])
    beats, loses, overall = scores.verdict.item().split("; ")
    assert beats.startswith(f"beats {first} ") and last in beats and beats.endswith("day 8")
    assert loses == f"loses to {last} on day 9"
    assert "higher" in overall and not scores.skilful
    assert own(runs.dyad.verify(sst, spectra=False)).skilful
    assert said(spoilt(runs, *[9] * 9), sst).startswith("does not beat")


def test_analysed_weather_is_an_upper_bound(sst, runs):
    kinds = START, ["analysis"] * 5 + ["forecast"] * 9
    scores = own(runs.assign_coords(weather_kind=kinds).dyad.verify(sst, spectra=False))
    assert "5 of 14 starts used analysed weather" in scores.verdict.item()
    assert "upper bound" in scores.verdict.item() and not scores.skilful
    assert scores.analysed_weather.sum() == 5


def test_an_archive_of_several_models_is_scored_model_by_model(sst, runs):
    models = ["old"] * 6 + ["new"] * 8
    mixed = runs.assign(thetao=runs.thetao + xr.Variable(START, [3] * 6 + [0] * 8))
    scores = mixed.assign_coords(model_id=(START, models)).dyad.verify(sst, **QUICK)
    for model, starts in (("old", slice(6)), ("new", slice(6, None))):
        alone = mixed.isel({START: starts}).dyad.verify(sst, **QUICK)
        np.testing.assert_allclose(scores.rmse.sel(model=model), alone.rmse, rtol=1e-6)
    old, new = scores.attrs["verdict"].splitlines()
    assert old.startswith("thetao, by old: does not") and new.startswith("thetao, by new: is ahead")
    unverified = runs.assign_coords(model_id=(START, ["old"] * 13 + ["new"]))
    assert "model" not in unverified.dyad.verify(sst.isel(time=slice(60)), **QUICK).dims


def test_it_claims_nothing_from_few_starts_or_from_luck(sst, runs):
    assert "too few starts" in said(runs.isel({START: slice(4)}), sst)
    assert "untested" in said(runs, sst, bootstrap=0)
    damped = sst.dyad.hindcast(runs[START], 1, model="damped-persistence").thetao
    actual = perfect(sst, steps=1).thetao
    share = xr.Variable(START, np.resize([0.5, 1.28], 14))
    lucky = (actual + share * (damped - actual)).assign_attrs(units="degC")
    assert "by no more than chance could give" in said(lucky, sst)


@pytest.mark.parametrize(
    "change, flagged",
    [({}, 3), ({"west": 340, "east": 350}, 3), ({"west": 30, "east": 50}, 0), ({"north": 20}, 0)],
)
def test_starts_whose_days_and_sea_were_trained_on_are_flagged(sst, change, flagged):
    box = {"south": 0, "north": 45, "west": -180, "east": 180} | change
    spans = json.dumps([{"first": "2010-01-01", "last": "2021-02-16", **box}])
    runs = noisy(sst).assign_coords(trained_spans=(START, [spans] * 14))
    scores = runs.isel({START: slice(None, None, -1)}).dyad.verify(sst, **QUICK)
    assert scores.trained_on.values.tolist() == [True] * flagged + [False] * (14 - flagged)
    assert ("trained on the days of 3 of 14 starts" in scores.attrs["verdict"]) == bool(flagged)
