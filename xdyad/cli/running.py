"""What `xdyad forecast` and `xdyad hindcast` share: options, destinations and the summary."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
import xarray as xr

from xdyad.errors import InputError, LateDataError, XdyadError


def _option(flag: str, metavar: str, text: str, *aliases: str) -> Any:
    return typer.Option(flag, *aliases, metavar=metavar, help=text)


Output = Annotated[Path | None, _option("--output", "FILE", "A NetCDF file to write.", "-o")]
Archive = Annotated[
    str | None, _option("--archive", "STORE", "A Zarr archive to add to: a path or an fsspec URL.")
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a different run from the same start.")
]
ZarrFormat = Annotated[int | None, _option("--zarr-format", "2|3", "Of a new archive. Default: 3.")]
Steps = Annotated[int, _option("--steps", "N", "Time steps to forecast.")]
Model = Annotated[
    str | None,
    _option("--model", "MODEL", "A model file, or a baseline's name. Default: the bundled model."),
]
Members = Annotated[int | None, _option("--members", "N", "Make an ensemble of this size.")]
Seed = Annotated[int, _option("--seed", "N", "Fixes the ensemble.")]
Climatology = Annotated[
    str | None, _option("--climatology", "FILE", "A saved climatology, from before the start.")
]
Device = Annotated[str | None, _option("--device", "DEVICE", "cpu or cuda. Default: a GPU if any.")]


@contextmanager
def summarised() -> Iterator[dict[str, Any]]:
    """Yield a summary to fill, and print it as one line of JSON however the command ends."""
    summary: dict[str, Any] = {"status": "failed"}
    try:
        yield summary
        summary["status"] = "ok"
    except Exception as error:
        status = "late" if isinstance(error, LateDataError) else "failed"
        summary |= {"status": status, "error": str(error)}
        raise
    finally:
        typer.echo(json.dumps(summary))


def check_destinations(
    output: Path | None, archive: str | None, inputs: Sequence[str | None]
) -> None:
    """Refuse to run with nowhere to write, or to write where the command reads."""
    if output is None and archive is None:
        raise InputError("Say where the result goes: -o FILE.nc, --archive STORE, or both.")
    for destination in (output, archive):
        refuse_own_input(destination, inputs)
    refuse_own_input(output, [archive])


def refuse_own_input(destination: Path | str | None, inputs: Sequence[str | None]) -> None:
    """A result among the inputs would replace one, or be read as data by the next run."""
    if destination is None or "://" in str(destination):
        return
    target = Path(destination).expanduser().resolve()
    for source in filter(None, inputs):
        if _reads(source, target):
            raise InputError(f"{destination} is, or lies in, {source}. Write it elsewhere.")


def _reads(source: str, target: Path) -> bool:
    """Whether opening `source` touches `target`, now or once that exists."""
    from fsspec.utils import glob_translate

    from xdyad.sources import files

    with suppress(XdyadError):  # a baseline's or a catalog's name matches no file
        if any(target.is_relative_to(Path(path).resolve()) for path in files.find([source])):
            return True
    path = Path(source).expanduser().resolve()
    pattern = re.compile(glob_translate(path.as_posix()))
    # Of a folder, only the NetCDF files are read.
    folders = target.parents if target.suffix.lower() in files.NETCDF_SUFFIXES else ()
    return any(at == path or pattern.match(at.as_posix()) for at in (target, *folders))


def deliver(
    runs: xr.Dataset,
    output: Path | None,
    archive: str | None,
    overwrite: bool,
    zarr_format: Any,
) -> dict[str, Any]:
    """Write runs to their destinations, and say what was done."""
    from xdyad.archive import export, open_archive, to_archive
    from xdyad.forecast.output import START

    done: dict[str, Any] = {}
    if archive is not None:
        written = to_archive(runs, archive, overwrite=overwrite, zarr_format=zarr_format)
        done |= {"archive": archive, **written._asdict()}
        if output is not None and START in runs.dims:  # spares a second computation
            runs = open_archive(archive).sel({START: runs[START].values})
    if output is not None:
        done["output"] = str(export(runs, output, "cf"))
    return done


def described(runs: xr.Dataset) -> dict[str, Any]:
    """The facts that every summary of runs gives."""
    from xdyad.forecast.output import LEAD

    return {"steps": runs[LEAD].size, "model_id": str(runs["model_id"].values.flat[0])}


def stamp(label: Any) -> str:
    """A time in any calendar, or a step number, as text."""
    return str(label).replace(" ", "T").removesuffix(".000000000").removesuffix(".000000")
