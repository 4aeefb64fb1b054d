"""`xdyad verify`."""

from pathlib import Path
from typing import Annotated

import typer

from xdyad.cli import options
from xdyad.errors import InputError


@options.with_groups
def verify(
    *,
    forecast: Annotated[
        str,
        typer.Argument(
            metavar="FORECAST", help="An archive, any CF forecast, or a quoted glob of runs."
        ),
    ],
    truth: Annotated[
        list[str],
        typer.Argument(metavar="TRUTH...", help="The record: files, a store or a catalog name."),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", dir_okay=False, help="The HTML report. The CSV goes beside it."
        ),
    ] = Path("report.html"),
    csv: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Another place for the CSV.")
    ] = None,
    climatology: Annotated[
        str | None, typer.Option(metavar="FILE", help="One fitted before the first start.")
    ] = None,
    init: Annotated[
        str | None, typer.Option(metavar="DATE", help="The start of a forecast that states none.")
    ] = None,
    own_coast: Annotated[
        bool, typer.Option("--own-coast", help="Score only the sea of the forecast's first frame.")
    ] = False,
    spectra: Annotated[bool, typer.Option(help="Measure spectra.")] = True,
    drift: Annotated[bool, typer.Option(help="Follow particles in the currents.")] = True,
    bootstrap: Annotated[int, typer.Option(help="Resamples for the intervals; 0 for none.")] = 1000,
    reading: options.Reading,
) -> None:
    """Score forecasts beside the baselines, write a report and a CSV, and print the verdict."""
    from xdyad.sources import open_dataset
    from xdyad.verify import verify as score
    from xdyad.verify.files import open_forecast
    from xdyad.verify.report import write_report
    from xdyad.verify.spreadsheet import write_csv

    page, table = output, csv or output.with_suffix(".csv")
    # The suffixes keep a slip of the arguments from replacing data with a report.
    if page.suffix.lower() not in (".html", ".htm") or table.suffix.lower() != ".csv":
        raise InputError(f"The report must end in .html and the CSV in .csv, not {page}, {table}.")
    scores = score(
        open_forecast(forecast),
        reading.open(truth),
        climatology=open_dataset(climatology) if climatology else None,
        mask="forecast" if own_coast else None,
        spectra=spectra,
        drift=drift,
        bootstrap=bootstrap,
        init=init,
        **reading.hints,
    )
    write_csv(scores, table)
    write_report(scores, page)
    typer.echo(f"{scores.attrs['verdict']}\nWrote {page} and {table}")
