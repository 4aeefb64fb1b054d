"""What the pictures show, read back from their artists."""

import io
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.quiver import Quiver
from matplotlib.text import Text
from numpy.testing import assert_allclose
from PIL import Image, ImageSequence

import xdyad
from tests.products.seas import as_run, as_runs, climate, slope
from tests.verify.cases import LEAD, noisy, one_run, perfect, record
from xdyad import InputError, LateDataError

ODD = r"$\frac{a$ <b>"


@pytest.fixture(scope="module")
def truth():
    return record()


@pytest.fixture(scope="module")
def scores(truth):
    return noisy(truth).dyad.verify(truth, drift=False, bootstrap=100)


def words(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def images(figure):
    return [axes.images[0] for axes in figure.axes if axes.images]


def assert_shows(image, values):
    sea = np.isfinite(np.asarray(values))
    assert_allclose(image.get_array()[sea], np.asarray(values)[sea], atol=1e-4)


def test_forecast_truth_and_error_line_up_whatever_the_form(truth):
    run = one_run(perfect(truth))
    run["thetao"] = (run.thetao + 273.65).assign_attrs(units="K")
    figure = run.isel(latitude=slice(None, None, -1)).dyad.plot(truth=truth)
    made, actual, error, speed, _, _ = images(figure)
    day = truth.isel(time=25)
    assert_shows(actual, day.thetao + 273.15)
    assert_shows(error, 0.5 + 0 * day.thetao)
    assert_shows(speed, np.hypot(day.uo, day.vo))
    assert made.get_clim() == actual.get_clim() and sum(error.get_clim()) == 0
    assert made.origin == "lower" and tuple(made.get_extent()) == (-20.5, 9.5, 39.5, 59.5)
    assert "Day 5 of the forecast from 2021-02-09" in words(figure)
    assert any(text.startswith("RMSE 0.5 K") for text in words(figure))
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_arrows_point_downstream_and_land_is_drawn(truth):
    flow = truth.assign(uo=0 * truth.uo + 0.3, vo=0 * truth.vo - 0.3)
    (image,) = images(flow.dyad.plot(variables="currents"))
    (arrows,) = image.axes.findobj(Quiver)
    afloat = ~np.broadcast_to(arrows.Umask, arrows.U.shape)
    assert (arrows.U[afloat] > 0).all() and (arrows.V[afloat] == -arrows.U[afloat]).all()
    land = image.axes.collections[1].get_paths()[0]
    assert land.contains_point((3.5, 44)) and not land.contains_point((-5, 50))


def test_a_mean_needs_no_time(truth):
    mean = truth.thetao.mean("time", keep_attrs=True)
    assert_shows(images(mean.dyad.plot())[0], mean)


def test_starts_and_leads_are_chosen_by_value(truth):
    runs = perfect(truth[["thetao"]]).expand_dims(realization=2)
    assert len(images(runs.dyad.plot())) == 3
    (image,) = images(runs.dyad.plot(init="2021-02-12", lead=2))
    assert_shows(image, truth.thetao[25])
    assert_shows(images(runs.dyad.plot(truth=truth.isel(time=[24, 25])))[1], truth.thetao[25])


def test_a_hole_in_a_forecast_is_not_drawn_as_land(truth):
    run = one_run(perfect(truth[["thetao"]])).copy(deep=True)
    run.thetao[-1, 10:12, 4:7] = np.nan
    figure = run.dyad.plot(truth=truth)
    assert images(figure)[0].get_array().mask.sum() == 6
    assert "6 sea cells have no forecast" in words(figure)


def test_scores_are_drawn_against_lead(scores):
    figure = scores.dyad.plot()
    assert [axes.get_title("left") for axes in figure.axes] == ["thetao", "currents"]
    lines = [line.get_ydata() for line in figure.axes[1].lines]
    assert_allclose(lines, scores.rmse.sel(field="currents"))
    bias = scores.bias.sel(field="uo")
    assert_allclose([line.get_ydata() for line in bias.dyad.plot().axes[0].lines], bias)
    assert_shows(images(scores.dyad.plot("map"))[0], scores.rmse_map[0, 0])


def test_spectra_of_scores_and_of_a_record(truth, scores):
    line = scores.dyad.plot("spectra", lead=2).axes[0].lines[0]
    assert_allclose(line.get_ydata(), scores.true_spectrum[0, 1])
    spectra = truth.dyad.spectra()
    for figure in (spectra.dyad.plot(), truth.dyad.plot("spectra")):
        assert figure.axes[0].get_yscale() == "log"
        assert_allclose(figure.axes[0].lines[0].get_ydata(), spectra.thetao_spectrum.mean("time"))


def test_tiles_carry_their_labels():
    wide = record(8, (20, 100))
    labels = wide.dyad.labels()
    for figure in (wide.dyad.tiles().dyad.plot(), wide.dyad.plot("tiles")):
        captions = [image.axes.get_xlabel() for image in images(figure)]
        for caption, vorticity in zip(captions, labels.mean_vorticity.values, strict=True):
            assert f"mean vorticity {vorticity:.3g}" in caption
    dots = labels.dyad.plot().axes[0].collections[0]
    assert_allclose(dots.get_array(), labels.mean_vorticity)


@pytest.mark.parametrize("kind", ["map", "scores", "spectra"])
def test_names_and_units_stay_text(truth, kind):
    odd = truth.thetao.rename(ODD).assign_attrs(units=r"$\bad{$")
    figure = noisy(odd.to_dataset(), starts=[30])[ODD].dyad.plot(kind, truth=odd)
    assert figure._repr_png_()  # mathtext would fail to parse
    assert any(ODD in text for text in words(figure))


def test_refusals(truth, scores):
    runs = perfect(truth)
    for error, message, draw in [
        (InputError, "Choose from", lambda: truth.dyad.plot("pie")),
        (InputError, "need the truth", lambda: runs.dyad.plot("scores")),
        (InputError, "no lead 9", lambda: runs.dyad.plot(lead=9)),
        (InputError, "No run starts", lambda: runs.dyad.plot(init="2021-02-10")),
        (InputError, "no 'crps'", lambda: scores.dyad.plot(metric="crps")),
        (InputError, "by lead", lambda: scores.isel({LEAD: 0}).dyad.plot()),
        (LateDataError, "earlier init=", lambda: runs.dyad.plot(truth=truth.isel(time=[0, 1]))),
    ]:
        with pytest.raises(error, match=message):
            draw()


@pytest.mark.slow
def test_pictures_need_no_display_and_no_torch(tmp_path):
    script = (
        "import sys, xdyad; from tests.verify.cases import record;"
        "record().dyad.plot().savefig(sys.argv[1]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-W", "error", "-c", script, tmp_path / "a.png"], check=True)
    assert (tmp_path / "a.png").stat().st_size > 10_000


@pytest.mark.parametrize("lead", ["2D", "48h", np.timedelta64(2, "D")])
def test_a_lead_may_be_a_duration(ocean, lead):
    figure = ocean.thetao.dyad.forecast(3, model="persistence").dyad.plot(lead=lead)
    assert "Day 2" in [text.get_text() for text in figure.findobj(Text)]


def test_a_map_says_which_of_several_tasks_it_shows(ocean):
    ds = ocean[["thetao"]].expand_dims(task=["north", "south"])
    forecast = ds.dyad.forecast(2, init=ds.time[40], model="persistence")
    for figure in (ds.dyad.plot(), forecast.dyad.plot(), forecast.dyad.plot(truth=ds)):
        assert figure.get_suptitle().endswith("task north, the first of 2")


def test_cloud_is_drawn_neither_as_land_nor_as_a_value():
    ds = slope()
    ds.sst[-1, 10:20, 5:15] = np.nan
    figure = ds.dyad.plot()
    pixels = np.asarray(Image.open(io.BytesIO(figure._repr_png_())).convert("RGB")) / 255

    def colours(longitude, latitude):
        x, y = figure.axes[0].transData.transform((longitude, latitude)).astype(int)
        return pixels[-y - 8 : -y + 8, x - 8 : x + 8].reshape(-1, 3)

    cloud, land = colours(-4, 41.5), colours(-1.5, 41.5)
    assert np.ptp(land, axis=0).max() == 0 and np.ptp(cloud, axis=0).max() > 0.1
    assert np.abs(cloud - land).max(1).min() > 0.03
    assert "Hatched sea has no value." in words(figure)
    assert "Hatched sea has no value." not in words(slope().dyad.plot())


def test_a_best_series_is_a_record():
    ds = slope()
    ran = ds.time.dt.floor("2D").variable
    ran.attrs = {"standard_name": "forecast_reference_time"}
    assert_shows(images(ds.assign_coords(time_run=ran).dyad.plot())[0], ds.sst[-1])


def test_leads_limits_colours_extent_title_and_credit():
    run = as_run(slope(), 4).assign_coords(model_id="mine-12ab").assign_attrs(credit="Met Office")
    figure = run.dyad.plot(
        lead=[2, "7D"], limits=(14, 17), cmap="haline", extent=(355.5, 357, 41, 42), title=ODD
    )
    second, seventh = images(figure)
    assert_shows(seventh, run.sst[6].sel(lat=slice(40.99, 42.01), lon=slice(-4.51, -2.99)))
    assert second.get_clim() == (14, 17) and second.get_cmap().name.endswith("haline")
    assert figure.get_suptitle() == ODD and figure._repr_png_()
    assert figure.get_supxlabel() == "Model: mine-12ab. Data: Met Office."
    for faulty in ({"limits": (3, 1)}, {"cmap": "nice"}, {"extent": (10, 20, 0, 5)}):
        with pytest.raises(InputError, match=next(iter(faulty))):
            run.dyad.plot(**faulty)


def test_each_level_has_its_row_and_its_floor():
    ds = slope().expand_dims(depth=[0.5, 50], axis=1)
    ds["sst"] = (ds.sst - ds.depth / 10).where((ds.depth < 10) | (ds.lon < -3))
    ds["sst"].attrs, ds["depth"].attrs = {"units": "degC"}, {"units": "m"}
    figure = as_run(ds, 10).dyad.plot(lead=1)
    assert_shows(images(figure)[1], ds.sst[10, 1])
    assert "Temperature at 50 m (°C)" in words(figure) and not figure.get_supxlabel()
    assert len(images(ds.dyad.plot())) == 1 and len(images(ds.dyad.plot(depth="all"))) == 2
    compared = images(as_run(ds, 10).dyad.plot(truth=ds))
    assert_shows(compared[4], ds.sst[11, 1])
    assert_shows(compared[5], 0 * ds.sst[11, 1])


def test_a_truth_on_a_finer_grid_is_regridded():
    run = as_run(slope(), 10).isel(lat=slice(3, -3, 2), lon=slice(3, 26, 2))
    assert_shows(images(run.dyad.plot(truth=slope()))[2], 0 * run.sst[0])


def test_spread_probability_anomaly_and_heatwaves():
    sea = climate(4, size=0.05)
    sea.sst[-8:] += 2
    run = as_run(sea, -6)
    run["sst_spread"] = 0 * run.sst + 0.1 * (run.lon + 41)
    assert_shows(images(run.dyad.plot("spread", lead=1))[0], run.sst_spread[0])
    anomaly = images(run.dyad.plot("anomaly", history=sea, lead=3))[0]
    assert_allclose(anomaly.get_array(), 2, atol=0.25)
    assert sum(anomaly.get_clim()) == 0
    chance = run.dyad.probability(above=float(run.sst[0].mean()))
    (image,) = images(chance.dyad.plot(lead=1))
    assert_shows(image, chance.sst_probability[0])
    assert image.get_clim() == (0, 1)
    figure = run.dyad.heatwaves(history=sea).dyad.plot(lead=2)
    assert (images(figure)[0].get_array() == 4).all() and "extreme" in words(figure)
    assert (images(sea.dyad.heatwaves().dyad.plot())[0].get_array() > 0).all()


def test_a_fan_chart_has_the_ranges_and_the_past():
    ds = slope()
    run = as_run(ds, 8).assign(sst_spread=lambda run: 0.5 + 0 * run.sst)
    (axes,) = run.dyad.at({ODD: (-4, 41)}).dyad.plot(history=ds).axes
    forecast, observed = (line.get_ydata() for line in axes.lines)
    assert_allclose([*observed, *forecast], ds.sst.sel(lon=-4, lat=41), atol=1e-4)
    assert_allclose(
        axes.collections[0].get_paths()[0].vertices[:, 1].max(), forecast[-1] + 0.8224, atol=1e-3
    )
    assert axes.get_title("left") == ODD and axes.figure._repr_png_()


def test_an_animation_has_a_frame_for_each_lead(tmp_path):
    with Image.open(as_run(slope(), 8).dyad.animate(tmp_path / "a.gif", seconds=0.2)) as film:
        frames = [frame.convert("RGB").tobytes() for frame in ImageSequence.Iterator(film)]
        assert len(set(frames)) == 4 and film.info["duration"] == 200
    with pytest.raises(InputError, match="gif"):
        slope().dyad.animate(tmp_path / "a.nc")


def test_scores_of_levels_and_of_rivals():
    ds = climate(1, (8, 8)).isel(time=slice(60)).expand_dims(depth=[0.5, 50], axis=1)
    ds["depth"].attrs = {"units": "m"}
    runs = as_runs(ds, range(30, 50, 2), 3)
    off = runs.copy(data={"sst": runs.sst + runs.depth / 100})
    figure = xdyad.compare({"off": off, "exact": runs}, ds, bootstrap=0).dyad.plot()
    assert [axes.get_title("left") for axes in figure.axes] == ["sst at 0.5 m", "sst at 50 m"]
    lines = {line.get_label(): line.get_ydata() for line in figure.axes[1].lines}
    assert_allclose([lines["off"], lines["exact"]], [[0.5] * 3, [0] * 3], atol=1e-4)


def test_fan_charts_of_levels_beside_a_field_without_any():
    ds = slope().expand_dims(depth=[0.5, 50], axis=1).assign(zos=slope().sst.drop_attrs() / 100)
    figure = as_run(ds, 9).dyad.at({"a": (-4, 41)}).dyad.plot(history=ds)
    captions = ["Temperature (°C)", "Temperature at 50 m (°C)", "Sea level"]
    assert [axes.get_ylabel() for axes in figure.axes] == captions
