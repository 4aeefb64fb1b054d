import json

import numpy as np
import pytest
import xarray as xr

from tests.verify.cases import LEAD, QUICK, START, noisy, own, perfect


def said(runs, truth, **options):
    return own(runs.dyad.verify(truth, spectra=False, **options)).verdict.item()


def spoilt(runs, *errors):
    return runs.assign(thetao=runs.thetao + xr.Variable(LEAD, np.array(errors, "f4")))


def test_it_names_the_leads_and_the_hardest_baseline(sst, runs):
    scores = spoilt(runs, 0, 0, 0, 3, 3).dyad.verify(sst, spectra=False)
    baselines = (scores.rmse[0, 1:, :3] ** 2).sum(LEAD)
    assert baselines.idxmin("system") == "damped-persistence"
    assert scores.attrs["verdict"] == "thetao: beats damped persistence to day 3"
    assert said(spoilt(runs, 3, 0, 3, 0, 0), sst).endswith("on day 2 and from day 4 to day 5")
    assert said(spoilt(runs, 3, 3, 3, 3, 3), sst).startswith("does not beat")


def test_it_claims_nothing_from_few_starts_or_from_luck(sst, runs):
    assert "too few starts" in said(runs.isel({START: slice(4)}), sst)
    assert "untested" in said(runs, sst, bootstrap=0)
    damped = sst.dyad.hindcast(runs[START], 1, model="damped-persistence").thetao
    actual = perfect(sst, steps=1).thetao
    share = xr.Variable(START, np.resize([0.5, 1.28], 14))
    lucky = (actual + share * (damped - actual)).assign_attrs(units="degC")
    assert said(lucky, sst).endswith("by no more than chance could give")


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
