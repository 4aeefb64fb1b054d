"""`xdyad export`."""

from pathlib import Path
from typing import Annotated

import typer

from xdyad.cli import options
from xdyad.cli.destinations import refuse_own_input


def export(
    source: Annotated[
        str, typer.Argument(metavar="RUNS", help="An archive, or a forecast's NetCDF file.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .nc file or a .zarr store.")
    ],
    layout: Annotated[
        str,
        typer.Option(metavar="NAME", help="drift, climpred, weatherbench, oceanbench or cf."),
    ] = "drift",
    init: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="One start. Default: all, or the latest for drift."),
    ] = None,
    member: Annotated[int | None, typer.Option(metavar="N", help="One ensemble member.")] = None,
    variables: options.Variables = None,
    names: options.Names = None,
) -> None:
    """Write runs for a drift model, climpred, WeatherBench-X or OceanBench, or as CF NetCDF."""
    from xdyad.store.export import export as write
    from xdyad.verify.files import open_forecast

    refuse_own_input(output, [source])
    chosen = options.Reading(variables=variables, names=names).hints
    runs = open_forecast(source)
    typer.echo(f"Wrote {write(runs, output, layout, init=init, member=member, **chosen)}")
