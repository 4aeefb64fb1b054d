"""`xdyad forecast`."""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer
import xarray as xr

from xdyad.cf.names import START
from xdyad.cli import options
from xdyad.cli.groups import with_groups
from xdyad.cli.running import Delivery, Forecasting
from xdyad.cli.summary import described, stamp, summarised
from xdyad.errors import InputError, LateDataError


@with_groups
def forecast(
    *,
    source: options.Input,
    delivery: Delivery,
    init: Annotated[
        str | None, typer.Option(metavar="DATE", help="The last day to use. Default: the latest.")
    ] = None,
    max_age: Annotated[
        int | None,
        typer.Option(
            metavar="DAYS", min=0, help="Exit with 3 if the start is more days ago than this (UTC)."
        ),
    ] = None,
    forecasting: Forecasting,
    reading: options.Reading,
) -> None:
    """Forecast from the end of a record to a file or an archive, and print a JSON summary."""
    from xdyad.forecast import api

    with summarised() as summary:
        delivery.check([*source, *forecasting.files])
        run = api.forecast(
            reading.open(source),
            init=init,
            **forecasting.keywords(),
            **reading.hints,
        )
        summary |= {
            "start": stamp(run[START].values),
            **described(run),
            "input_hash": run["input_hash"].item(),
            "gaps": _gaps(run),
        }
        if max_age is not None:
            _refuse_stale(run[START], max_age)
        summary |= delivery.write(run)


def _gaps(run: xr.Dataset) -> dict[str, Any]:
    from xdyad.forecast.job import GAP_COUNTS

    counts = {str(name): run[name] for name in run if str(name).endswith(tuple(GAP_COUNTS))}
    return {name: int(count) for name, count in counts.items() if count}


def _refuse_stale(start: xr.DataArray, max_age: int) -> None:
    if start.dtype.kind != "M":
        raise InputError("--max-age needs real dates, and this record has a model's own time.")
    day = start.values.astype("M8[D]").item()
    if (age := (datetime.now(UTC).date() - day).days) > max_age:
        raise LateDataError(
            f"The data ends on {day}, {age} days ago, and --max-age is {max_age}. "
            "Nothing was written."
        )
