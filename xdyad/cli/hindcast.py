"""`xdyad hindcast`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from xdyad.cli import options, running
from xdyad.errors import InputError

# Dask's default has workers hand memory back after every tensor, which halves a network's speed.
NETWORK_WORKERS = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}


def hindcast(
    source: options.Input,
    inits: Annotated[
        str,
        typer.Option(
            metavar="FIRST..LAST", help="The starts: 2018..2022, 2024-03-01.. or dates with commas."
        ),
    ],
    every: Annotated[int, typer.Option(metavar="N", min=1, help="Start every Nth step.")] = 1,
    output: running.Output = None,
    archive: running.Archive = None,
    steps: running.Steps = 10,
    model: running.Model = None,
    members: running.Members = None,
    seed: running.Seed = 0,
    climatology: running.Climatology = None,
    device: running.Device = None,
    overwrite: running.Overwrite = False,
    zarr_format: running.ZarrFormat = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Compute on N local Dask workers.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Compute on a running Dask cluster.")
    ] = None,
    region: options.Region = None,
    time: options.Time = None,
    date_format: options.DateFormat = None,
    variables: options.Variables = None,
    names: options.Names = None,
    units: options.Units = None,
    depth: options.Depth = None,
) -> None:
    """Forecast from many starts in bounded memory. Repeat it to resume an archive."""
    from xdyad.forecast import runs
    from xdyad.forecast.output import START

    with running.summarised() as summary:
        running.check_destinations(output, archive, [*source, model, climatology])
        result = runs.hindcast(
            options.open_input(source, region, time, date_format),
            _starts(inits, every),
            steps,
            model=model,
            members=members,
            seed=seed,
            climatology=options.open_input(climatology) if climatology else None,
            device=device,
            lazy=True,
            **options.reading(variables, names, units, depth),
        )
        first, last = map(running.stamp, result[START].values[[0, -1]])
        summary |= {"starts": result.sizes[START], "first": first, "last": last}
        summary |= running.described(result)
        with _cluster(workers, scheduler):
            summary |= running.deliver(result, output, archive, overwrite, zarr_format)


def _starts(inits: str, every: int) -> slice | list[str]:
    if ".." not in inits and "," in inits:
        return [date.strip() for date in inits.split(",") if date.strip()][::every]
    first, dots, last = (part.strip() for part in inits.partition(".."))
    return slice(first or None, (last or None) if dots else first, every)


@contextmanager
def _cluster(workers: int | None, scheduler: str | None) -> Iterator[None]:
    if workers is None and scheduler is None:
        yield
        return
    if workers is not None and scheduler is not None:
        raise InputError("Give --workers or --scheduler, not both.")
    import dask

    from xdyad.preparation.cluster import connected

    with (
        dask.config.set(NETWORK_WORKERS),
        connected(scheduler, workers, None, 0) as client,
        client.as_current(),
        dask.config.set(scheduler=client),  # the archive computes from other threads
    ):
        yield
