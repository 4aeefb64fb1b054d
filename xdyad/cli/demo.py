"""`xdyad demo`."""

from pathlib import Path
from typing import Annotated

import typer

from xdyad._files import whole_file

_STEPS = 10


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the forecast and its picture.")
    ] = Path("xdyad-demo"),
) -> None:
    """Forecast a simulated sea with the bundled model. It needs no network and no account."""
    from xdyad import samples

    sea = samples.ocean()
    forecast = sea.isel(time=slice(None, -_STEPS)).dyad.forecast(_STEPS)
    with whole_file(output / "forecast.nc") as scratch:
        forecast.to_netcdf(scratch)
    with whole_file(output / "forecast.png") as scratch:
        forecast.dyad.plot(truth=sea).savefig(scratch)

    errors = forecast.dyad.verify(sea, spectra=False, drift=False, bootstrap=0)["rmse_overall"]
    typer.echo(f"RMSE over {_STEPS} days  forecast  persistence")
    for name in sea.data_vars:
        own, kept = errors.sel(field=name, system=["forecast", "persistence"]).values
        typer.echo(f"{name:<17} {own:9.3f} {kept:12.3f}  {sea[name].attrs['units']}")
    typer.echo(f"Wrote {output / 'forecast.nc'} and {output / 'forecast.png'}")
