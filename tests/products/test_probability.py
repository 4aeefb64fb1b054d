import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from tests.products.seas import MEMBER, START, as_run, as_runs, slope
from xdyad import InputError


def ensemble(noise):
    run = as_run(slope(), 10).fillna(15) * 0 + 15
    members = run.expand_dims({MEMBER: len(noise)})
    return members.copy(data={"sst": members.sst.values + noise})


def test_a_spread_gives_normal_probabilities():
    run = as_run(slope(), 9)
    run["sst_spread"] = 0.3 + 0 * run.sst
    above = run.dyad.probability(above=15.5).sst_probability
    assert_allclose(above, norm.sf(15.5, run.sst, 0.3), atol=1e-5)
    assert above.units == "1" and "above 15.5 degC" in above.long_name
    assert_allclose(run.dyad.probability(below=15.5).sst_probability, 1 - above, atol=1e-5)
    between = run.dyad.probability(above=15.5, below=16).sst_probability
    assert_allclose(between, above - norm.sf(16, run.sst, 0.3), atol=1e-5)
    station = run.dyad.at({"a": (-4, 41)}).dyad.probability(above=15.5).sst_probability
    assert_allclose(station[0], above.sel(lon=-4, lat=41), atol=1e-5)


def test_a_record_gives_nought_or_one():
    ds = slope()
    expected = (ds.sst > 15.52).where(ds.sst.notnull())
    assert_array_equal(ds.dyad.probability(above=15.52).sst_probability, expected)


def test_few_members_are_smoothed_and_beat_counting():
    few = ensemble(np.random.default_rng(0).normal(size=(5, 2, 30, 40)))
    chance = few.chunk({MEMBER: 2}).dyad.probability(above=16).sst_probability
    assert chance.chunks and chance.dims == ("time", "lat", "lon")
    counted = (few.sst > 16).mean(MEMBER)
    assert len(np.unique(chance)) > 1000
    assert ((chance - norm.sf(1)) ** 2).mean() < 0.8 * ((counted - norm.sf(1)) ** 2).mean()


def test_many_members_keep_their_shape():
    split = ensemble(np.where(np.arange(400) < 100, 3.0, -1.0)[:, None, None, None])
    assert_allclose(split.dyad.probability(above=16).sst_probability, 0.25, atol=0.01)


def test_a_field_of_thresholds_is_matched_by_day_place_and_units():
    ds = slope()
    runs = as_runs(ds, [1, 4], 3)
    runs["sst_spread"] = 0.5 + 0 * runs.sst
    limit = (ds.sst + 273.65).assign_attrs(units="K").isel(lat=slice(None, None, -1))
    limit = limit.assign_coords(time=limit.time + np.timedelta64(12, "h")).rename(lat="latitude")
    chance = runs.dyad.probability(above=limit).sst_probability
    assert chance.dims == runs.sst.dims and (chance[START] == runs[START]).all()
    assert_allclose(chance, norm.sf(1) + 0 * runs.sst, atol=1e-4)
    with pytest.raises(InputError, match="no value on 2024-03-06"):
        runs.dyad.probability(above=limit[:5])


def test_a_number_is_for_the_temperature_unless_variables_are_named(ocean):
    assert list(ocean.dyad.probability(above=20)) == ["thetao_probability"]
    found = ocean.dyad.probability(above={"thetao": 20, "uo": 0.1})
    assert list(found) == ["thetao_probability", "uo_probability"]
    assert found.uo_probability.sum() == (ocean.uo > 0.1).sum()
    for faulty in ({}, {"above": "hot"}, {"above": np.nan}, {"above": xr.DataArray([1, 2])}):
        with pytest.raises(InputError):
            ocean.dyad.probability(**faulty)
