"""What `xdyad forecast` and `xdyad hindcast` share: how to forecast, and where the runs go."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
import xarray as xr

from xdyad.cf.names import START
from xdyad.cli.destinations import refuse_own_input
from xdyad.cli.options import option
from xdyad.errors import InputError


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
            refuse_own_input(destination, inputs)
        refuse_own_input(self.output, [self.archive])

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
