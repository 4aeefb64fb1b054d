"""What all stored files share: they appear whole or not at all, and state their format."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from xdyad.errors import InputError, XdyadError

PathLike = str | os.PathLike[str]
TEXT = np.dtype(object, metadata={"element_type": str})
"""How xarray marks text of any length."""


@contextmanager
def whole_file(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path to write; it replaces `path` only if the block succeeds."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"{target} is a folder. Name a file to write.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".xdyad-") as folder:
        scratch = Path(folder) / target.name
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)


def refuse_later_format(what: object, found: int, known: int, error: type[XdyadError]) -> None:
    """Raise `error` if a later release wrote `what`."""
    if found > known:
        raise error(
            f"{what} has format {found}, and this release reads up to format {known}. "
            "Upgrade xdyad."
        )
