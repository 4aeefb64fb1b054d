"""The numbers, against the `scores` package and against known answers."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import ndimage

import xdyad
from tests.verify.cases import LEAD, QUICK, START, noisy, own, perfect, record, seasons
from xdyad import InputError
from xdyad.diagnostics.baselines import BASELINES
from xdyad.verify.metrics import METRICS, STATISTICS, Metric


def test_metrics_agree_with_the_scores_package(truth, needs):
    needs("scores")
    from scores import continuous, probability

    members = noisy(truth, members=4, size=0.5)
    members["thetao"] += 0.2
    scores = members.dyad.verify(truth, **QUICK)
    members, actual = members.astype(float), perfect(truth).astype(float)
    mean = members.mean("realization")
    how = {"preserve_dims": [LEAD], "weights": np.cos(np.radians(truth.latitude))}
    for name in ("thetao", "uo"):
        theirs = {
            "rmse": continuous.rmse(mean[name], actual[name], **how),
            "mae": continuous.mae(mean[name], actual[name], **how),
            "bias": continuous.additive_bias(mean[name], actual[name], **how),
            "crps": probability.crps_for_ensemble(
                members[name], actual[name], "realization", method="fair", **how
            ),
        }
        for metric, values in theirs.items():
            assert_allclose(own(scores, name)[metric], values, rtol=1e-5, atol=1e-8)
    squares = sum(continuous.mse(mean[name], actual[name], **how) for name in ("uo", "vo"))
    assert_allclose(own(scores, "currents").vector_rmse, squares**0.5, rtol=1e-5)
    assert_allclose(own(scores, "currents").rmse_overall, (squares.mean() / 2) ** 0.5, rtol=1e-5)
    last = truth.thetao.sel(time=mean[START]).drop_vars("time")
    persistence = scores.rmse.sel(field="thetao", system="persistence")
    assert_allclose(persistence, continuous.rmse(last, actual.thetao, **how), rtol=1e-5)


@pytest.mark.parametrize("baseline", ["persistence", "climatology", "damped-persistence"])
def test_a_baseline_ties_with_itself_exactly(sst, baseline):
    kelvin = sst.astype(float) + 273.15
    kelvin.thetao.attrs["units"] = "K"
    runs = kelvin.dyad.hindcast(kelvin.time[25:55:2], 5, model=baseline)
    scores = runs.dyad.verify(kelvin, bootstrap=100).sel(field="thetao")
    assert (scores.rmse.sel(system="forecast") == scores.rmse.sel(system=baseline)).all()
    assert scores.verdict.item().startswith("does not beat")
    if baseline == "persistence":
        assert (scores.persistence_skill.sel(system="forecast") == 0).all()
        assert (scores.relative_rmse_interval.sel(system="forecast") == 1).all()


def test_skill_is_against_the_best_baseline_of_each_lead(sst):
    scores = noisy(sst, steps=9).dyad.verify(sst, **QUICK).sel(field="thetao")
    baselines = scores.rmse.drop_sel(system="forecast")
    assert len(set(baselines.idxmin("system").values)) > 1
    expected = 1 - scores.rmse.sel(system="forecast") / baselines.min("system")
    assert_allclose(scores.skill.sel(system="forecast"), expected)


def test_anomaly_correlation_is_about_the_seasonal_normal_of_each_start(runs):
    sst = seasons(3)
    assert runs.dyad.verify(record()[["thetao"]], **QUICK).anomaly_correlation.isnull().all()
    late = range(900, 1000, 7)
    runs, every = noisy(sst, starts=late), noisy(sst, starts=[100, 200, *late])
    every.thetao[:, 2:] = runs.thetao
    normal = sst.dyad.hindcast(runs[START], 5, model="climatology").thetao
    scores = every.dyad.verify(sst, **QUICK)  # its first starts know only a flat mean
    made, actual = runs.thetao - normal, perfect(sst, late).thetao - normal

    def total(values):
        return (values * np.cos(np.radians(sst.latitude))).sum([START, "latitude", "longitude"])

    expected = total(made * actual) / np.sqrt(total(made**2) * total(actual**2))
    assert_allclose(own(scores).anomaly_correlation, expected, rtol=1e-5)
    assert scores.anomaly_correlation.sel(system="climatology").isnull().all()


@pytest.mark.parametrize("size", [2, 8])
def test_a_reliable_ensemble_of_any_size_has_the_same_fair_scores(sst, size):
    rng, actual = np.random.default_rng(0), perfect(sst)
    centre = actual.thetao + rng.normal(size=actual.thetao.shape)
    draws = xr.Variable(("realization", *centre.dims), rng.normal(size=(size, *centre.shape)))
    members = (centre + draws).assign_attrs(units="degC")
    scores = members.dyad.verify(sst, **QUICK)
    assert own(scores).spread_over_error_overall == pytest.approx(1, abs=0.02)
    assert_allclose(own(scores).crps, 1 / np.sqrt(np.pi), rtol=0.04)
    persistence = scores.sel(field="thetao", system="persistence")
    assert_allclose(own(scores).relative_crps, own(scores).crps / persistence.mae)


@pytest.mark.parametrize("kept", [2, 4])
def test_centred_members_are_known_by_their_attributes(sst, kept):
    rng, actual = np.random.default_rng(0), perfect(sst)
    centre = actual.thetao + rng.normal(size=actual.thetao.shape)
    draws = xr.Variable(("realization", *centre.dims), rng.normal(size=(4, *centre.shape)))
    members = (centre + (draws - draws.mean("realization")) * (4 / 3) ** 0.5).assign_attrs(
        units="degC"
    )
    labels = "realization", range(4), {"xdyad_centred": 1, "xdyad_members": 4}
    members = members.assign_coords(realization=labels).isel(realization=slice(kept))
    scores = own(members.dyad.verify(sst, **QUICK))
    assert scores.spread_over_error_overall == pytest.approx(1, abs=0.02)
    assert scores.crps.mean() == pytest.approx(1 / np.sqrt(np.pi), rel=0.02)
    assert_allclose(scores.rank_histogram_overall, 1 / (kept + 1), rtol=0.05)


def test_a_new_baseline_takes_one_row(sst, runs, monkeypatch):
    def oracle(last, running, start, steps, cells, frames):
        return running.record.read(running.field, start + 1, start + 1 + steps) + 0.01

    monkeypatch.setitem(BASELINES, "oracle", oracle)
    scores = runs.dyad.verify(sst, **QUICK)
    assert_allclose(scores.rmse.sel(system="oracle"), 0.01, rtol=1e-3)
    assert "loses to oracle to day 5" in scores.attrs["verdict"]


def test_blur_wins_on_rmse_and_fails_on_the_spectrum(sst):
    sharp = sst.dyad.hindcast(sst.time[20:60:4], 6, model="persistence")[["thetao"]]
    smooth = ndimage.gaussian_filter(sharp.thetao.fillna(15), (0, 0, 1.2, 1.2))
    blurred = sharp.copy(data={"thetao": smooth})
    sharp, blurred = (
        own(runs.dyad.verify(sst, bootstrap=0)).isel({LEAD: -1}) for runs in (sharp, blurred)
    )
    assert blurred.rmse < sharp.rmse
    assert blurred.ese > 1 > 0.2 > sharp.ese


def test_spectra_of_a_forecast_with_twice_the_amplitude(truth):
    currents = truth[["uo", "vo"]]
    scores = own((2 * perfect(currents)).dyad.verify(currents, bootstrap=0), "currents")
    assert_allclose(scores.ese, np.log10(4), rtol=1e-4)
    assert_allclose(scores.error_spectrum, scores.true_spectrum, rtol=1e-3)
    energy = currents.isel(time=slice(21, 61, 3)).dyad.spectra().kinetic_energy_spectrum
    assert_allclose(scores.true_spectrum[0], energy.mean("time"), rtol=1e-4)


def test_a_sea_without_a_window_has_no_spectrum_and_says_why(sst):
    channels = sst.where(sst.longitude % 5 != 0)
    scores = own(noisy(channels).dyad.verify(channels, bootstrap=0))
    assert scores.ese.isnull().all() and np.isfinite(scores.rmse).all()
    assert "only water" in scores.no_spectrum.item()


@pytest.mark.parametrize("units, scale", [("m s-1", 1), ("cm/s", 100)])
def test_a_current_that_is_a_tenth_too_fast_drifts_8_64_km_a_day(truth, units, scale):
    steady = xr.full_like(truth[["uo", "vo"]], 0.2).assign(vo=lambda ds: 0 * ds.vo)
    runs = perfect(steady).assign(uo=lambda ds: ds.uo + 0.1) * scale
    for name in runs:
        runs[name].attrs["units"] = units
    scores = runs.dyad.verify(steady, spectra=False, bootstrap=0).sel(field="currents")
    assert_allclose(scores.drift_separation.sel(system="forecast"), 8.64 * scores.lead, rtol=1e-3)
    assert_allclose(scores.drift_separation.sel(system="persistence"), 0, atol=1e-6)


def test_breakdowns_find_an_error_where_it_was_put():
    truth = record(60, (20, 130))[["thetao"]]
    runs = perfect(truth, range(25, 55, 3))
    beside_island = (abs(runs.latitude - 44) <= 4) & (abs(runs.longitude - 3.5) <= 4.5)
    runs["thetao"] = runs.thetao + (beside_island & (runs[START].dt.month == 3))
    scores = own(runs.dyad.verify(truth, **QUICK))
    assert (scores.rmse_by_season.sel(season="DJF") == 0).all()
    assert (scores.bias_by_season.sel(season="MAM") > 0).all()
    assert (scores.rmse_by_coast.sel(coast="open") == 0).all()
    assert_allclose(scores.rmse_by_coast.sel(coast="coastal"), np.sqrt(0.5), rtol=1e-5)
    assert (scores.rmse_by_tile > 0).values.tolist() == [True, False, False]
    assert ((scores.rmse_map > 0) == beside_island & truth.thetao[0].notnull()).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_one_lost_sea_cell_fails_its_lead(truth, bad):
    runs = noisy(truth[["uo", "vo"]])
    runs.vo[3, 2, 10, 10] = bad
    scores = runs.dyad.verify(truth, bootstrap=100).sel(field="currents")
    assert np.isinf(scores.rmse.sel(system="forecast")).values.tolist() == [0, 0, 0, 1, 0]
    assert scores.skill_overall.sel(system="forecast") == -np.inf
    assert np.isinf(scores.drift_separation[0]).values.tolist() == [0, 0, 0, 1, 1]
    assert np.isfinite(scores.rmse.drop_sel(system="forecast")).all()
    assert scores.verdict.item().startswith("fails") and "on day 4" in scores.verdict.item()


def test_another_coast_fails_unless_every_system_is_masked_alike(sst, runs):
    sea = sst.longitude > -18
    failed = own(runs.where(sea).dyad.verify(sst, **QUICK))
    assert np.isinf(failed.rmse).all() and "mask='forecast'" in failed.verdict.item()
    expected = runs.dyad.verify(sst.where(sea), **QUICK).rmse
    given = (sea & (sst.latitude > 0)).isel(latitude=slice(None, None, -1))
    for mask in ("forecast", given, given.assign_attrs(standard_name="latitude")):
        scores = runs.where(sea).dyad.verify(sst, mask=mask, **QUICK)
        assert_allclose(scores.rmse[:, :3], expected[:, :3], 1e-6)  # damping is fitted on all cells
    with pytest.raises(InputError, match="mask="):
        runs.dyad.verify(sst, mask=given[1:])


def test_cells_are_scored_where_there_is_truth(truth):
    cloudy = truth.drop_isel(time=[31, 40]).copy(deep=True)
    for name in cloudy:
        cloudy[name][20:34, 8:14, 2:9] = cloudy[name][44:46, 12:, 15:] = np.nan
    runs = cloudy.dyad.hindcast(truth.time[22:60], 5, model="persistence")
    scores = runs.dyad.verify(cloudy, bootstrap=100).sel(field=["thetao", "currents"])
    assert (scores.persistence_skill.sel(system="forecast") == 0).all()
    assert np.isfinite(scores.ese).all() and np.isfinite(scores.drift_separation[1]).all()
    assert (scores.starts == 36).all()


def test_baselines_use_no_frame_after_their_start(sst):
    runs = noisy(sst, starts=[40]).isel({LEAD: [4]})
    garbage = sst.copy(deep=True)
    garbage.thetao[41:45] = garbage.thetao[46:] = garbage.thetao[0] * 0 + 30
    xr.testing.assert_equal(runs.dyad.verify(garbage), runs.dyad.verify(sst))
    with pytest.raises(InputError, match="see its own future"):
        runs.dyad.verify(sst, climatology=sst.dyad.climatology())


def test_a_given_climatology_is_the_baseline(sst, runs):
    early = sst.isel(time=slice(20))
    scores = runs.dyad.verify(sst, climatology=(early + 3).dyad.climatology(), **QUICK)
    assert_allclose(scores.bias.sel(system="climatology"), 3, atol=0.2)


def test_a_field_that_never_changes_ties(sst):
    frozen = sst.copy(data={"thetao": np.broadcast_to(sst.thetao[0] * 0 - 1.8, sst.thetao.shape)})
    scores = own(perfect(frozen).dyad.verify(frozen, bootstrap=100))
    assert (scores.skill == 0).all() and scores.verdict.item().startswith("does not beat")


def test_each_metric_is_scored_in_every_view_that_it_asks_for(truth):
    runs = noisy(truth, members=2, starts=[30, 31], steps=2)
    scores = xdyad.compare({"a": runs, "b": runs}, truth, above=15)
    views = {"overall": "_overall", "interval": "_interval"}
    for name, metric in METRICS.items():
        for suffix in ("", *(views.get(view, f"_by_{view}") for view in metric.also)):
            assert name + suffix in scores, "check its needs= and also="


def test_a_new_metric_takes_one_row(sst, monkeypatch):
    monkeypatch.setitem(STATISTICS, "miss", lambda pairs: np.abs(pairs.error) > 1)
    row = Metric("Misses", lambda m: m.miss, "miss", "1", also=("season", "interval"))
    monkeypatch.setitem(METRICS, "miss_rate", row)
    scores = own((perfect(sst) + 2).dyad.verify(sst, spectra=False, bootstrap=100))
    for view in ("", "_by_season", "_interval"):
        assert_allclose(scores["miss_rate" + view], 1, rtol=1e-5)
