"""Anyone's layout of the same runs gives the same canonical Dataset."""

import numpy as np
import pytest
import xarray as xr

from tests.verify.cases import LEAD, START, one_run, perfect, record
from xdyad import InputError
from xdyad.cf.leads import is_forecast, many_starts, periods, single_start

SEA = record(30, (4, 5))[["thetao"]]
RUNS = perfect(SEA, starts=[5, 8, 11], steps=3)
DAY = np.timedelta64(1, "D")


def joined(runs):
    return xr.concat([one_run(runs, n) for n in range(3)], "time", coords="all", compat="equals")


LAYOUTS = {
    "cf": lambda ds: ds,
    "weatherbench": lambda ds: ds.rename({START: "time", LEAD: "prediction_timedelta"}),
    "climpred": lambda ds: ds.assign_coords({LEAD: (LEAD, [1, 2, 3], {"units": "days"})}).rename(
        {START: "init", LEAD: "lead"}
    ),
    "valid times only": lambda ds: (
        ds.assign_coords(time=ds[START] + ds[LEAD]).drop_vars(LEAD).rename({LEAD: "frame"})
    ),
    "joined along valid time": joined,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    runs = many_starts(LAYOUTS[layout](RUNS).chunk())
    assert runs.thetao.chunks and periods(runs).tolist() == [1, 2, 3]
    assert runs.valid_time.dims == (LEAD, START)
    xr.testing.assert_equal(runs.drop_vars("valid_time"), RUNS)
    np.testing.assert_array_equal(runs.thetao, SEA.thetao.sel(time=runs.valid_time))
    assert many_starts(runs) is runs
    np.testing.assert_array_equal(single_start(runs).time, SEA.time[6:9])


def test_a_best_series_is_a_record_that_ends_in_its_newest_run():
    frames = SEA.isel(time=slice(8))
    issued = np.minimum(frames.time.values, frames.time.values[4])
    best = frames.assign_coords(time_run=("time", issued, {"standard_name": START}))
    assert not is_forecast(best) and is_forecast(best.isel(time=slice(4, None)))
    runs = many_starts(best)
    assert runs[START] == issued[-1] and periods(runs).tolist() == [0, 1, 2, 3]
    with pytest.raises(InputError, match="leads change"):
        many_starts(joined(RUNS).isel(time=slice(-1)))


def test_a_run_in_a_file_stays_unread_and_its_grid_stays_still(tmp_path):
    run = one_run(RUNS).assign(floor=SEA.thetao[0].drop_vars("time"), crs=0)
    run.thetao.attrs["grid_mapping"] = "crs"
    run.to_netcdf(tmp_path / "run.nc")
    runs = many_starts(xr.open_dataset(tmp_path / "run.nc"))
    assert runs.thetao.chunks and runs.floor.ndim == 2 and runs.crs.ndim == 0


def test_levels_stay_beside_the_grid():
    deep = many_starts(RUNS.expand_dims(depth=[0.0, 9.0], axis=2)).isel({START: [0], LEAD: [0]})
    assert many_starts(deep.isel({START: 0, LEAD: 0})).thetao.dims == deep.thetao.dims


def test_means_stamped_at_their_end_belong_to_their_day():
    run = one_run(RUNS).drop_vars(LEAD)
    run["time_bnds"] = ("time", "nv"), np.stack([run.time - DAY, run.time], 1)
    run.time.attrs["bounds"] = "time_bnds"
    assert periods(many_starts(run)).tolist() == [0.5, 1.5, 2.5]
