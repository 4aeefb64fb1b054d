"""The smoke simulator."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import xdyad
from recipes.benchmarks.case import Case


def cases(folder: Path) -> Iterator[Case]:
    for frames in (50, 499):
        run = partial(xdyad.samples.smoke, frames=frames)
        yield Case(f"samples.smoke, 25 flows of {frames} frames", run, repeats=1)
