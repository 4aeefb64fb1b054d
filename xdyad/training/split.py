"""Divide a record by date into frames to learn from and frames to validate on."""

from typing import Any

from xdyad.diagnostics.regression import steps_in_years
from xdyad.errors import InputError
from xdyad.record.record import Record

_VALIDATION_SHARE = 0.15
_MOST_YEARS = 4


def first_validation_target(
    record: Record, fewest: int, steps: int, validate_from: Any = None
) -> int:
    """The position from which frames are validation targets, and no longer training targets.

    By default that leaves the last 15%: at least a few windows, and at most four years.
    """
    length = record.position() + 1
    if len(record.positions) < fewest + 2 * steps:
        raise InputError(
            f"Too few frames: the record has {len(record.positions)}, and fit needs {fewest} to "
            f"look at, {steps} to learn from and {steps} to validate on. Give a longer "
            "record, or a smaller steps=."
        )
    if validate_from is not None:
        return record.position(validate_from)
    held = max(
        min(round(_VALIDATION_SHARE * length), steps_in_years(record, _MOST_YEARS)), steps + 4
    )
    # Each side must hold a whole window, wherever days are missing.
    span = fewest + steps - 1
    ends = record.positions[span:][record.positions[span:] - record.positions[:-span] == span]
    if not len(ends):
        return length
    return int(min(max(length - held, ends[0] + 1), ends[-1] + 1 - steps))
