"""Forecast a region from the latest Copernicus analysis, and add the run to an archive.

    python -m recipes.daily_forecast --region bay-of-biscay

Run it once a day. It exits with 3 while the day's analysis is not yet out, and repeating a run that
is already archived changes nothing.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

import xdyad


def daily_forecast(
    region: Annotated[str, typer.Option(help="A named region, or W,E,S,N.")] = "bay-of-biscay",
    source: Annotated[str, typer.Option(help="A data set of the catalog.")] = "global-analysis",
    archive: Path = Path("runs/daily.zarr"),
    day: Annotated[datetime | None, typer.Option(help="The start. Default: yesterday.")] = None,
    history: Annotated[int, typer.Option(help="Days to fetch, up to the start.")] = 90,
    steps: int = 10,
    model: Annotated[str | None, typer.Option(help="A model file or a baseline's name.")] = None,
) -> None:
    start = (day or datetime.now(UTC) - timedelta(days=1)).date()
    days = slice(start - timedelta(days=history - 1), start)
    try:
        # The analysis of recent days is revised, so they are fetched afresh for every run.
        recent = xdyad.open_dataset(source, region=region, time=days).dyad.standardize().load()
        forecast = recent.dyad.forecast(steps, init=str(start), model=model)
        written = forecast.dyad.to_archive(archive)
    except xdyad.XdyadError as error:
        typer.echo(error, err=True)
        raise typer.Exit(3 if isinstance(error, xdyad.LateDataError) else 1) from None
    typer.echo(f"The run from {start} is {'now' if written.added else 'already'} in {archive}.")


if __name__ == "__main__":
    typer.run(daily_forecast)
