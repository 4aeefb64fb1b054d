import dask
import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

from xdyad.cf.grid import KM_A_DEGREE, Grid
from xdyad.diagnostics.spectra import Spectrometer


def grid(shape=(64, 64), latitude=None):
    y, x = (np.arange(n) - (n - 1) / 2 for n in shape)
    return Grid.of(y, x, False) if latitude is None else Grid.of(latitude + y / 20, x / 20, True)


def red(slope, frames=40, shape=(64, 64)):
    """Fields whose isotropic spectrum has this slope, cut from larger ones so none is periodic."""
    k = np.hypot(np.fft.fftfreq(256)[:, None], np.fft.rfftfreq(256))
    k[0, 0] = np.inf
    noise = np.fft.rfft2(np.random.default_rng(0).standard_normal((frames, 256, 256)))
    fields = np.fft.irfft2(noise * k ** ((slope - 1) / 2))[:, : shape[0], : shape[1]]
    return (fields / fields.std()).astype("f4")


def record(**fields):
    days, height, width = next(iter(fields.values())).shape
    coords = {
        "time": xr.date_range("2001", periods=days),
        "lat": np.arange(height) / 20,
        "lon": np.arange(width) / 20,
    }
    units = {"uo": "m s-1", "vo": "m s-1", "zos": "m"}
    dims = ("time", "lat", "lon")
    return xr.Dataset({n: (dims, v / 10, {"units": units[n]}) for n, v in fields.items()}, coords)


def slope_of(spectrum, wavenumber):
    return np.polyfit(np.log(wavenumber[7:24]), np.log(spectrum[7:24]), 1)[0]


@pytest.mark.parametrize("latitude", [0, 60])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_known_wave_has_its_wavelength_in_km_and_its_variance(latitude, axis):
    cells = grid(latitude=latitude)
    km = np.indices((64, 64))[axis] * (cells.dy_km, cells.dx_km[32])[axis]
    meter = Spectrometer(np.ones((64, 64), bool), cells)
    spectrum = meter(1000 + 0.3 * km + 2 * np.sin(2 * np.pi * km / 40))
    width = meter.wavenumber[0]
    assert np.average(meter.wavenumber, weights=spectrum) == pytest.approx(1 / 40, abs=width / 3)
    assert spectrum.sum() * width == pytest.approx(2, rel=0.01)
    assert meter.wavenumber[-1] == pytest.approx(0.5 / (KM_A_DEGREE / 20))


@pytest.mark.parametrize("island", [False, True])
def test_parseval_holds_for_noise_within_the_nyquist_circle(island):
    k = np.hypot(np.fft.fftfreq(128)[:, None], np.fft.rfftfreq(128))
    noise = np.fft.rfft2(np.random.default_rng(0).standard_normal((60, 128, 128)))
    values = np.fft.irfft2(noise * ((k > 0.1) & (k < 0.4)))
    mask = np.ones((128, 128), bool)
    mask[30::64, 30::64] = not island
    meter = Spectrometer(mask, grid((128, 128)))
    assert meter(values).mean(0).sum() * meter.wavenumber[0] == pytest.approx(
        values.var(), rel=0.02
    )
    assert meter.resolved.all() != island


@pytest.mark.parametrize("island", [False, True])
def test_a_steep_slope_is_measured_and_blur_is_seen(island):
    values, mask = red(-4), np.ones((64, 64), bool)
    mask[10:14, 50:54] = not island
    meter = Spectrometer(mask, grid())
    sharp = meter(np.where(mask, values, np.nan)).mean(0)
    blurred = meter(np.where(mask, gaussian_filter(values, (0, 1, 1)), np.nan)).mean(0)
    assert slope_of(sharp, meter.wavenumber) == pytest.approx(-4, abs=0.2)
    assert blurred[15] / sharp[15] == pytest.approx(np.exp(-((2 * np.pi / 4) ** 2)), rel=0.25)


def test_without_a_window_there_is_nan_and_a_reason():
    values = red(-3, 2)
    values[:, ::7] = np.nan
    meter = Spectrometer(np.isfinite(values[0]), grid())
    assert np.isnan(meter(values)).all()
    spectrum = record(zos=values).dyad.spectra().zos_spectrum
    assert spectrum.isnull().all()
    assert "8 x 8" in meter.reason
    assert meter.reason in spectrum.attrs["comment"]


def test_a_forecast_that_blew_up_gets_no_finite_spectrum():
    values = red(-3, 3)
    values[:2, 30, 30] = np.nan, 1e38
    spectra = Spectrometer(np.ones((64, 64), bool), grid())(values)
    assert np.isfinite(spectra).any(1).tolist() == [False, False, True]


def test_a_cloud_moves_the_windows_of_its_own_frame_only():
    values = red(-3, 3)
    clear = record(zos=values).dyad.spectra().zos_spectrum
    values[1, 30, 30] = np.nan
    clouded = record(zos=values).dyad.spectra().zos_spectrum
    assert (clouded > 0).all()
    np.testing.assert_allclose(clouded.isel(time=[0, 2]), clear.isel(time=[0, 2]), rtol=1e-4)


def test_kinetic_energy_is_half_of_both_components_and_tiles_average_to_the_region():
    u = red(-3, 2, (64, 128))
    u[..., 64:] *= 10
    ds = record(uo=u, vo=2 * u, zos=u)
    whole, tiled = ds.dyad.spectra(), ds.dyad.spectra(by_tile=True)
    np.testing.assert_allclose(whole.kinetic_energy_spectrum, 2.5 * whole.zos_spectrum, rtol=1e-4)
    np.testing.assert_allclose(tiled.zos_spectrum.mean("tile"), whole.zos_spectrum, rtol=1e-4)
    energy = tiled.zos_spectrum.isel(wavenumber=slice(5, None)).sum(["time", "wavenumber"])
    assert energy[1] / energy[0] == pytest.approx(100, rel=0.5)
    assert whole.kinetic_energy_spectrum.units == "m2 s-2 km"


def test_tasks_are_measured_apart():
    values = red(-3, 2, (20, 70))
    ds = xr.Dataset({"heat": (("task", "time", "y", "x"), np.stack([values, 3 * values]))})
    whole = ds.heat.dyad.spectra().heat_spectrum
    tiled = ds.heat.dyad.spectra(by_tile=True).heat_spectrum
    np.testing.assert_allclose(whole.isel(task=1), 9 * whole.isel(task=0), rtol=1e-3)
    np.testing.assert_allclose(tiled.isel(tile=[2, 3]), 9 * tiled.isel(tile=[0, 1]), rtol=1e-3)


def test_spectra_of_a_lazy_record_are_lazy_and_the_same():
    ds = record(zos=red(-3, 12, (70, 70)))
    lazy = ds.chunk(time=5, lat=30).dyad.spectra()
    assert dask.is_dask_collection(lazy.zos_spectrum)
    xr.testing.assert_allclose(lazy.compute(), ds.dyad.spectra(), rtol=1e-4, atol=0)


def test_runs_under_other_names_have_the_spectra_of_their_frames(ocean):
    record = ocean[["thetao"]].isel(time=slice(6))
    frames = record.thetao.values.reshape(2, 3, *record.thetao.shape[1:])
    runs = xr.Dataset(
        {"thetao": (("init", "lead", *record.thetao.dims[1:]), frames, record.thetao.attrs)},
        {"init": record.time.values[[0, 3]], "lead": ("lead", [1, 2, 3], {"units": "days"})},
    ).assign_coords(record.drop_dims("time").coords)
    expected = record.dyad.spectra().thetao_spectrum.values.reshape(-1, 2, 3)
    np.testing.assert_allclose(runs.dyad.spectra().thetao_spectrum, expected, 1e-5)
    members = runs.rename(init="member", lead="time").assign_coords(time=record.time[:3])
    found = members.drop_vars("member").dyad.spectra().thetao_spectrum
    np.testing.assert_allclose(found.transpose(..., "member", "time"), expected, 1e-5)
