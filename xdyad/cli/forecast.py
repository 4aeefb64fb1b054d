"""`xdyad forecast`."""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer
import xarray as xr

from xdyad.cli import options, running
from xdyad.errors import InputError, LateDataError


def forecast(
    source: options.Input,
    output: running.Output = None,
    archive: running.Archive = None,
    steps: running.Steps = 10,
    init: Annotated[
        str | None, typer.Option(metavar="DATE", help="The last day to use. Default: the latest.")
    ] = None,
    max_age: Annotated[
        int | None,
        typer.Option(
            metavar="DAYS", min=0, help="Exit with 3 if the start is more days ago than this (UTC)."
        ),
    ] = None,
    model: running.Model = None,
    members: running.Members = None,
    seed: running.Seed = 0,
    climatology: running.Climatology = None,
    device: running.Device = None,
    overwrite: running.Overwrite = False,
    zarr_format: running.ZarrFormat = None,
    region: options.Region = None,
    time: options.Time = None,
    date_format: options.DateFormat = None,
    variables: options.Variables = None,
    names: options.Names = None,
    units: options.Units = None,
    depth: options.Depth = None,
) -> None:
    """Forecast from the end of a record to a file or an archive, and print a JSON summary."""
    from xdyad.forecast import runs
    from xdyad.forecast.output import START

    with running.summarised() as summary:
        running.check_destinations(output, archive, [*source, model, climatology])
        run = runs.forecast(
            options.open_input(source, region, time, date_format),
            steps,
            init=init,
            model=model,
            members=members,
            seed=seed,
            climatology=options.open_input(climatology) if climatology else None,
            device=device,
            **options.reading(variables, names, units, depth),
        )
        summary |= {
            "start": running.stamp(run[START].values),
            **running.described(run),
            "input_hash": run["input_hash"].item(),
            "gaps": _gaps(run),
        }
        if max_age is not None:
            _refuse_stale(run[START], max_age)
        summary |= running.deliver(run, output, archive, overwrite, zarr_format)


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
