"""One row of the benchmark table."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Case:
    """A call to time, and the reference that is timed beside it."""

    name: str
    run: Callable[[], object]
    reference: Callable[[], object] | None = None
    reference_name: str = ""
    target: str = ""
    repeats: int = 3
    share: float = 1
    """The share of the call's work that the reference does; its time is scaled up to the whole."""


def tenfold(name: str, call: Callable[..., object], small: object, large: object) -> Case:
    """A call on a large input, beside itself on a tenth of that."""
    target = "0.1 or more, and at most ten times its MB"
    return Case(name, partial(call, large), partial(call, small), "a tenth of it", target, 1)


def python(code: str) -> Callable[[], object]:
    """A call that runs some code in a process of its own."""
    return partial(subprocess.run, [sys.executable, "-c", code], check=True)


def command(*words: object) -> None:
    """Run `xdyad` in a process of its own."""
    line = [sys.executable, "-m", "xdyad", *map(str, words)]
    subprocess.run(line, check=True, capture_output=True)
