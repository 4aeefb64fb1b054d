"""Keep a command from writing where it reads."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from xdyad.errors import InputError, XdyadError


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
