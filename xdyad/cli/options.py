"""The input argument and options that the commands share."""

from typing import Annotated, Any

import typer
import xarray as xr

from xdyad.errors import InputError


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Input")


Input = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...", help="NetCDF files, a glob, a folder, a Zarr store or a catalog name."
    ),
]
Region = Annotated[
    str | None, _option("--region", "W,E,S,N", "A box in degrees, or a catalog's named region.")
]
Time = Annotated[
    str | None,
    _option("--time", "FIRST..LAST", "Dates, such as 2018..2020-06. Either end may be left out."),
]
DateFormat = Annotated[
    str | None,
    _option("--date-format", "FORMAT", "Date each file by its name, such as %Y-%m-%d."),
]
Variables = Annotated[
    list[str] | None,
    _option("--variables", "A,B", "The fields to use. Default: every recognised one."),
]
Names = Annotated[
    list[str] | None,
    _option("--names", "ROLE=NAME", "Say what is what, such as temperature=T,latitude=yy."),
]
Units = Annotated[
    list[str] | None,
    _option("--units", "NAME=UNITS", "Override a variable's units, such as sst=degC."),
]
Depth = Annotated[
    float | None, _option("--depth", "METRES", "The level to use. Default: the surface.")
]


def open_input(
    source: list[str] | str,
    region: str | None = None,
    time: str | None = None,
    date_format: str | None = None,
) -> xr.Dataset:
    """Open what `Input`, `Region`, `Time` and `DateFormat` describe."""
    from xdyad.sources import open_dataset

    span: Any = time
    if time is not None and ".." in time:
        span = slice(*(end.strip() or None for end in time.split("..", 1)))
    return open_dataset(source, region=region, time=span, date_format=date_format)


def reading(
    variables: list[str] | None = None,
    names: list[str] | None = None,
    units: list[str] | None = None,
    depth: float | None = None,
) -> dict[str, Any]:
    """`Variables`, `Names`, `Units` and `Depth` as keywords for `standardize` and its callers."""
    given = {
        "variables": _items(variables) or None,
        "names": _pairs("--names", names) or None,
        "units": _pairs("--units", units) or None,
        "depth": depth,
    }
    return {keyword: value for keyword, value in given.items() if value is not None}


def _items(values: list[str] | None) -> list[str]:
    """An option may be repeated, or hold several items between commas."""
    return [item.strip() for value in values or [] for item in value.split(",") if item.strip()]


def _pairs(flag: str, values: list[str] | None) -> dict[str, str]:
    pairs = {}
    for item in _items(values):
        key, _, value = (part.strip() for part in item.partition("="))
        if not (key and value):
            raise InputError(f"{flag} takes pairs such as a=b, not {item!r}.")
        pairs[key] = value
    return pairs
