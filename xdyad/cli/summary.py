"""The line of JSON in which `xdyad forecast` and `xdyad hindcast` say what they did."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
import xarray as xr

from xdyad.cf.names import LEAD
from xdyad.errors import LateDataError


@contextmanager
def summarised() -> Iterator[dict[str, Any]]:
    """Yield a summary to fill, and print it as one line of JSON however the command ends."""
    summary: dict[str, Any] = {"status": "failed"}
    try:
        yield summary
        summary["status"] = "ok"
    except (Exception, KeyboardInterrupt) as error:
        status = "late" if isinstance(error, LateDataError) else "failed"
        summary |= {"status": status, "error": str(error) or type(error).__name__}
        raise
    finally:
        typer.echo(json.dumps(summary))


def described(runs: xr.Dataset) -> dict[str, Any]:
    """The facts that every summary of runs gives."""
    return {"steps": runs[LEAD].size, "model_id": str(runs["model_id"].values.flat[0])}


def stamp(label: Any) -> str:
    """A time in any calendar, or a step number, as text."""
    return str(label).replace(" ", "T").removesuffix(".000000000").removesuffix(".000000")
