"""`xdyad hindcast`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from xdyad.cf.names import START
from xdyad.cli import options
from xdyad.cli.groups import with_groups
from xdyad.cli.running import Delivery, Forecasting
from xdyad.cli.summary import described, stamp, summarised
from xdyad.errors import InputError


@with_groups
def hindcast(
    *,
    source: options.Input,
    inits: Annotated[
        str,
        typer.Option(
            metavar="FIRST..LAST", help="The starts: 2018..2022, 2024-03-01.. or dates with commas."
        ),
    ],
    every: Annotated[int, typer.Option(metavar="N", min=1, help="Start every Nth step.")] = 1,
    delivery: Delivery,
    forecasting: Forecasting,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Compute on N local Dask workers.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Compute on a running Dask cluster.")
    ] = None,
    reading: options.Reading,
) -> None:
    """Forecast from many starts in bounded memory. Repeat it to resume an archive."""
    from xdyad.forecast import api

    with summarised() as summary:
        delivery.check([*source, *forecasting.files])
        result = api.hindcast(
            reading.open(source),
            _starts(inits, every),
            lazy=True,
            **forecasting.keywords(),
            **reading.hints,
        )
        first, last = map(stamp, result[START].values[[0, -1]])
        summary |= {"starts": result.sizes[START], "first": first, "last": last}
        summary |= described(result)
        with _cluster(workers, scheduler):
            summary |= delivery.write(result)


def _starts(inits: str, every: int) -> slice | list[str]:
    if ".." not in inits and "," in inits:
        return options.items([inits])[::every]
    return options.period(inits, every)


@contextmanager
def _cluster(workers: int | None, scheduler: str | None) -> Iterator[None]:
    if workers is None and scheduler is None:
        yield
        return
    if workers is not None and scheduler is not None:
        raise InputError("Give --workers or --scheduler, not both.")
    import dask

    from xdyad._dask import connected

    with (
        connected(scheduler, workers, None, 0) as client,
        client.as_current(),
        dask.config.set(scheduler=client),  # the archive computes from other threads
    ):
        yield
