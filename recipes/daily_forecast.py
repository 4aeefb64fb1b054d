"""Forecast a region from the latest Copernicus analysis and GFS weather, into an archive.

    python -m recipes.daily_forecast --region bay-of-biscay

Run it once a day. It exits with 3 while the day's analysis or weather is not yet out. A run that is
already archived stays as it was issued, even if the analysis has since been slightly revised.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

import xdyad


def daily_forecast(
    region: Annotated[str, typer.Option(help="A named region, or W,E,S,N.")] = "bay-of-biscay",
    source: Annotated[str, typer.Option(help="A data set of the catalog.")] = "global-analysis",
    weather: Annotated[str, typer.Option(help='A catalog name, a pattern or "none".')] = "gfs",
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
        forecast = recent.dyad.forecast(
            steps, init=str(start), model=model, weather=None if weather == "none" else weather
        )
        written = forecast.dyad.to_archive(archive, keep_issued=True)
    except xdyad.XdyadError as error:
        typer.echo(error, err=True)
        raise typer.Exit(3 if isinstance(error, xdyad.LateDataError) else 1) from None
    revised = " It stays as issued, though its input has been revised." if written.kept else ""
    when = "now" if written.added else "already"
    typer.echo(f"The run from {start} is {when} in {archive}.{revised}")


if __name__ == "__main__":
    typer.run(daily_forecast)
