"""Refuse a mistyped keyword in the name of the call that the user made."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr

from xdyad.errors import InputError

_READING = ["variables", "names", "units", "depth"]
_DATA = ("truth", "like")


def check_keywords(function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """`function` takes a Dataset first, and may pass `**reading` on to `as_sea`."""
    parameters = inspect.signature(function).parameters
    call, known = function.__name__, list(parameters)[1:]
    if "reading" in known:
        known[-1:] = _READING if "init" in known else [*_READING, "until"]
    for name, value in options.items():
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {nearest[0]}=?" if nearest else f"It takes {', '.join(known)}."
            raise InputError(f"{call}() has no keyword {name!r}. {hint}")
        given = name in _DATA and value is not parameters[name].default
        if given and not isinstance(value, xr.Dataset | xr.DataArray):
            raise InputError(
                f"{call}() needs a Dataset or DataArray as {name}, and got a "
                f"{type(value).__name__}. Open a file first, with xdyad.open_dataset(path)."
            )
