import numpy as np
import pytest
import xarray as xr
from typer import Typer
from typer.testing import CliRunner

from tests.record.seas import island_sea, relabel
from xdyad import InputError
from xdyad.cli.inspect import inspect


def test_the_repr_shows_what_was_found_without_computing():
    import dask

    ds = island_sea().drop_isel(time=4).drop_vars("vo").assign(chl=lambda ds: ds.uo.drop_attrs())
    ds = ds.chunk()
    with dask.config.set(scheduler=lambda *args, **options: pytest.fail("computed")):
        text = repr(ds.dyad)
    for part in (
        "thetao (degC)",
        "2021-02-10 to 2021-03-05, 23 frames, 1 day apart, 1 missing",
        "14 x 22 at 0.25 degrees",
        "salinity, sea level, currents (uo has no northward partner)",
        "uo, chl; variables=",
    ):
        assert part in text


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (xr.Dataset(), "Found no temperature"),
        (xr.DataArray(["a", "b"]), "Found no temperature"),
        (xr.DataArray(np.zeros((2, 2))), "no two dimensions form a grid"),
        (island_sea().isel(time=0, drop=True), "has no time"),
        (island_sea().expand_dims(member=2), "'member'"),
    ],
)
def test_the_repr_explains_instead_of_raising(data, problem):
    assert problem in repr(data.dyad)


def test_inspect_also_checks_the_values(tmp_path):
    ds = island_sea()
    relabel(ds, "thetao", ds.thetao, units="K").to_netcdf(tmp_path / "sea.nc")
    app = Typer()
    app.command()(inspect)
    refused = CliRunner().invoke(app, [str(tmp_path / "sea.nc")])
    assert "thetao (K)" in refused.stdout
    assert isinstance(refused.exception, InputError)
    mended = CliRunner().invoke(app, [str(tmp_path / "sea.nc"), "--units", "thetao=degC"])
    assert mended.exit_code == 0
    assert "thetao (degC)" in mended.stdout
