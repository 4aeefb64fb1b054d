"""One row of the benchmark table."""

from collections.abc import Callable
from dataclasses import dataclass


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
