import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

from xdyad import XdyadError
from xdyad.cf.leads import many_starts, single_start
from xdyad.forecast.output import hindcast_dataset
from xdyad.record.standardize import as_record

STARTS, STEPS = [2, 4], 3


def tidy(calendar="standard", dims=("t", "lat", "lon")):
    """Kelvin and cm/s, stamped at noon, from north to south."""
    noise = np.random.default_rng(0).random((3, 9, 16, 20)).astype("f4")
    noise[..., :3, :3] = np.nan
    sst = {"units": "K", "standard_name": "sea_surface_temperature", "_Odd name": 1}
    fields = {
        "sst": (dims, 290 + noise[0], sst),
        "uo": (dims, 50 * noise[1], {"units": "cm s-1"}),
        "vo": (dims, 50 * noise[2], {"units": "cm s-1"}),
    }
    time = xr.date_range("2001-02-24 12:00", periods=9, calendar=calendar)
    axes = time, 40 - np.arange(16) / 4, 350 + np.arange(20) / 4
    return xr.Dataset(fields, dict(zip(dims, axes, strict=True)))


def bare():
    ds = tidy(dims=("time", "latitude", "longitude")).drop_attrs()
    return ds.assign(
        sst=ds.sst - 273, uo=ds.uo / 100, vo=ds.vo / 100, so=ds.sst - 255, zos=ds.uo / 99
    )


def plain():
    values = np.random.default_rng(0).random((2, 9, 16, 20)).astype("f4")
    dims = ("task", "time", "y", "x")
    return xr.Dataset({"u": (dims, values), "v": (dims, -values)}, {"task": [3, 5]})


RECORDS = {"tidy": tidy, "noleap": lambda: tidy("noleap"), "bare": bare, "plain": plain}


def perfect(ds, members=None, lazy=False, starts=STARTS):
    """The truth, put through the output as if it were a forecast."""
    sea = as_record(ds)
    arrays, analysis = {}, {}
    for field in sea.fields:
        frames = np.stack([sea.read(field, start, start + STEPS + 1) for start in starts])
        frames = da.from_array(frames, (1, *frames.shape[1:])) if lazy else frames
        arrays[field] = np.stack([frames[:, :, 1:]] * (members or 1))
        analysis[field] = frames[:, :, 0]
    hashes = np.array([f"h{start}" for start in starts], object)
    attrs = {"long_name": "cells that were bridged", "units": "1"}
    return hindcast_dataset(
        sea,
        arrays,
        starts,
        ensemble=bool(members),
        provenance={
            "model_id": "truth",
            "input_hash": da.from_array(hashes, 1) if lazy else hashes,
        },
        extras={"bridged": xr.Variable("forecast_reference_time", np.int32(starts), attrs)},
        analysis=analysis,
    )


def test_one_start_is_the_users_data_continued():
    ds = tidy()
    fc, truth = single_start(perfect(ds)), ds.isel(t=slice(3, 6))
    for name in ds:
        assert (fc[name].dims, fc[name].dtype) == (ds[name].dims, np.float32)
        assert fc[name].units == ds[name].units
        xr.testing.assert_allclose(fc[name].reset_coords(drop=True), truth[name])
    assert fc.forecast_reference_time == ds.t[2]
    np.testing.assert_array_equal(fc.forecast_period, fc.t - fc.forecast_reference_time)
    np.testing.assert_allclose(fc.uo_initial, ds.uo[2], rtol=1e-6)
    assert "sst_initial" not in fc


def test_many_starts_and_members_come_in_cf_order():
    ds = tidy()
    hc = perfect(ds, members=2)
    assert hc.sst.dims == (
        "realization",
        "forecast_period",
        "forecast_reference_time",
        "lat",
        "lon",
    )
    np.testing.assert_allclose(hc.sst[1], ds.sst.sel(t=hc.valid_time), rtol=1e-6)


@pytest.mark.parametrize("kind", RECORDS)
def test_stored_spectra_are_those_of_the_fields(kind):
    hc = perfect(RECORDS[kind](), members=2)
    for run in (hc, single_start(hc), single_start(hc).isel(realization=0)):
        measured = run.dyad.spectra()
        assert "kinetic_energy_spectrum" in measured
        for name, spectrum in measured.items():
            assert (spectrum > 0).all()
            np.testing.assert_allclose(spectrum.transpose(*run[name].dims), run[name], rtol=1e-3)


@pytest.mark.parametrize("members", [None, 2])
@pytest.mark.parametrize("kind", RECORDS)
def test_many_starts_undoes_single_start_also_from_a_file(kind, members, tmp_path):
    hc = perfect(RECORDS[kind](), members, starts=[2])
    xr.testing.assert_identical(many_starts(single_start(hc)), hc)
    single_start(hc).to_netcdf(tmp_path / "run.nc")
    xr.testing.assert_identical(many_starts(xr.load_dataset(tmp_path / "run.nc")), hc)


def test_a_selection_regains_its_dimensions():
    hc = perfect(tidy()).drop_vars("bridged")
    first, step = hc.isel(forecast_reference_time=[0]), {"forecast_period": [1]}
    xr.testing.assert_identical(many_starts(hc.isel(forecast_reference_time=0)), first)
    xr.testing.assert_identical(many_starts(hc.isel(forecast_period=1)), hc.isel(step))
    xr.testing.assert_identical(many_starts(single_start(hc).isel(t=1)), first.isel(step))
    with pytest.raises(XdyadError, match="no forecast"):
        many_starts(tidy())


@pytest.mark.filterwarnings("error::xarray.SerializationWarning")
def test_a_lazy_hindcast_is_written_as_it_is(tmp_path):
    hc = perfect(tidy(), lazy=True)
    hc.to_netcdf(tmp_path / "runs.nc")
    hc.to_zarr(tmp_path / "runs.zarr", zarr_format=2)
    for name in ("runs.nc", "runs.zarr"):
        xr.testing.assert_equal(xr.load_dataset(tmp_path / name), hc)


def test_lazy_arrays_stay_lazy():
    def refuse(*_, **__):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=refuse):
        hc = perfect(tidy(), lazy=True)
        again = many_starts(single_start(hc))
    assert again.sst_spectrum.chunks
    assert hc.uo_initial.chunks
    xr.testing.assert_allclose(hc.compute(), perfect(tidy()), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("members", [None, 2])
@pytest.mark.parametrize("kind", RECORDS)
def test_both_layouts_pass_the_strict_cf_check(kind, members, tmp_path, needs):
    needs("compliance_checker")
    from compliance_checker.runner import CheckSuite, ComplianceChecker

    CheckSuite.load_all_available_checkers()
    hc, path, report = perfect(RECORDS[kind](), members), tmp_path / "run.nc", tmp_path / "report"
    # CF wants dates on any axis called time, which numbered steps cannot give.
    for run in (hc,) if kind == "plain" else (hc, single_start(hc)):
        run.to_netcdf(path)
        passed, broke = ComplianceChecker.run_checker(
            str(path), ["cf:1.11"], 0, "strict", output_filename=str(report)
        )
        assert passed and not broke, report.read_text()
