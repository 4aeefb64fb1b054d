"""Which frames of a record `inits` means."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xdyad.cf.time import duration_days, months_named
from xdyad.errors import InputError
from xdyad.forecast.reading import Reader
from xdyad.record.record import Record


class Starts(NamedTuple):
    """Each date that was named is forecast or refused. A period gives the starts that it can."""

    positions: np.ndarray
    period: bool = False
    every: int = 1

    def usable(self, readers: Sequence[Reader]) -> np.ndarray:
        """The positions to forecast from, chosen without reading a frame."""
        starts = self.positions
        if self.period:
            enough = ~np.any([reader.short(starts) for reader in readers], 0)
            starts = starts[enough] if enough.any() else starts[-1:]
        for reader in readers:
            reader.refuse_short(starts)
        return starts[(starts - starts[0]) % self.every == 0]


def named_starts(record: Record, inits: Any) -> Starts:
    """From a slice, or from one or several dates, months or years."""
    if isinstance(inits, slice):
        starts = Starts(
            record.clock.between(inits.start, inits.stop), True, _every(record, inits.step)
        )
    else:
        dates = inits.values if isinstance(inits, xr.DataArray) else inits
        many = isinstance(dates, Iterable) and not isinstance(dates, str)
        dates = list(dates) if many and getattr(dates, "shape", None) != () else [dates]
        periods = [bool(record.clock.calendar and months_named(date)) for date in dates]
        positions = [
            position
            for date, period in zip(dates, periods, strict=True)
            for position in (record.clock.between(date, date) if period else [record.start(date)])
        ]
        starts = Starts(np.unique(positions), all(periods))
    if not len(starts.positions):
        raise InputError(
            f"inits={inits!r} names no start. Pass dates of the record, the earlier first."
        )
    return starts


def _every(record: Record, step: Any) -> int:
    """A slice's step, given in frames or as a duration, in frames."""
    frames = 1 if step is None else step
    if np.asarray(frames).dtype.kind not in "iuf":
        frames = duration_days("The step of inits", step) / record.step_days
    if not (frames >= 1 and float(frames).is_integer()):
        raise InputError(
            f"The step of inits is {step!r}. Give a whole number of the record's time steps, 1 or "
            "more, as in slice('2020', '2021', 5)."
        )
    return int(frames)
