"""`xdyad forecast` and `xdyad hindcast`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer
import xarray as xr

from xdyad._files import refuse_overwrite
from xdyad.cf.names import LEAD, START
from xdyad.cli import options
from xdyad.cli.options import option
from xdyad.cli.summary import stamp, summarised
from xdyad.errors import InputError, LateDataError


@dataclass
class Forecasting:
    """The options that change a run's numbers."""

    steps: Annotated[int, option("N", "Time steps to forecast.")] = 10
    model: Annotated[
        str | None,
        option(
            "MODEL", "A model file, or a baseline's name. Default: the bundled model.", "--model"
        ),
    ] = None
    members: Annotated[int | None, option("N", "Make an ensemble of this size.")] = None
    seed: Annotated[int, option("N", "Fixes the ensemble.")] = 0
    climatology: Annotated[
        str | None, option("FILE", "A saved climatology, from before the start.")
    ] = None
    device: Annotated[
        str | None, option("DEVICE", "cpu or cuda. Default: a GPU if any.", "--device")
    ] = None

    @property
    def files(self) -> list[str | None]:
        return [self.model, self.climatology]

    def keywords(self) -> dict[str, Any]:
        """For `forecast` and `hindcast`."""
        from xdyad.sources import open_dataset

        given = open_dataset(self.climatology) if self.climatology else None
        return vars(self) | {"climatology": given}


@dataclass
class Delivery:
    """Where runs are written."""

    output: Annotated[Path | None, option("FILE", "A NetCDF file to write.", "--output", "-o")] = (
        None
    )
    archive: Annotated[
        str | None, option("STORE", "A Zarr archive to add to: a path or an fsspec URL.")
    ] = None
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a different run from the same start.")
    ] = False
    zarr_format: Annotated[int | None, option("2|3", "Of a new archive. Default: 3.")] = None

    def check(self, inputs: Sequence[str | None]) -> None:
        """Refuse to run with nowhere to write, or to write where the command reads."""
        if self.output is None and self.archive is None:
            raise InputError("Say where the result goes: -o FILE.nc, --archive STORE, or both.")
        for destination in (self.output, self.archive):
            refuse_overwrite(destination, inputs)
        refuse_overwrite(self.output, [self.archive])

    def write(self, runs: xr.Dataset) -> dict[str, Any]:
        """Write runs, and say what was done."""
        from xdyad.store.archive import open_archive, to_archive
        from xdyad.store.export import export

        done: dict[str, Any] = {}
        if self.archive is not None:
            how: dict[str, Any] = {"overwrite": self.overwrite, "zarr_format": self.zarr_format}
            done |= {"archive": self.archive, **to_archive(runs, self.archive, **how)._asdict()}
            if self.output is not None and START in runs.dims:  # spares a second computation
                runs = open_archive(self.archive).sel({START: runs[START].values})
        if self.output is not None:
            done["output"] = str(export(runs, self.output, "cf"))
        return done


@options.with_groups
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
    counts = {str(name): run[name] for name in run if str(name).endswith(("_cells", "_frames"))}
    return {name: int(count.sum()) for name, count in counts.items() if count.sum()}


def _refuse_stale(start: xr.DataArray, max_age: int) -> None:
    if start.dtype.kind != "M":
        raise InputError("--max-age needs real dates, and this record has a model's own time.")
    day = start.values.astype("M8[D]").item()
    if (age := (datetime.now(UTC).date() - day).days) > max_age:
        raise LateDataError(
            f"The data ends on {day}, {age} days ago, and --max-age is {max_age}. "
            "Nothing was written."
        )


@options.with_groups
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


def described(runs: xr.Dataset) -> dict[str, Any]:
    """The facts that every summary of runs gives."""
    return {"steps": runs[LEAD].size, "model_id": str(runs["model_id"].values.flat[0])}
