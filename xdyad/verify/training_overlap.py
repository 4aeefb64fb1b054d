"""Which starts forecast days that their model learned from."""

import json

import numpy as np

from xdyad.errors import InputError
from xdyad.ocean.clock import show_time
from xdyad.verify.align import Alignment


def trained_on(alignment: Alignment, index: np.ndarray) -> np.ndarray:
    """For these starts of the forecast, whether a scored day and cell lay in the training data."""
    flags = np.zeros(len(index), bool)
    if "trained_spans" not in alignment.runs.notes:
        return flags
    sea, texts = alignment.sea, alignment.runs.notes["trained_spans"][index]
    ends = sea.times(alignment.starts[index] + alignment.leads[[0, -1], None])
    if sea.clock.calendar is not None:
        ends = np.vectorize(show_time)(ends.astype("M8[D]") if ends.dtype.kind == "M" else ends)
    for text in set(texts):
        try:
            for span in json.loads(text):
                dated = isinstance(span["first"], str)
                if dated == (sea.clock.calendar is not None) and _covers(span, alignment):
                    first, last = (span[end][:10] if dated else span[end] for end in _ENDS)
                    flags |= (texts == text) & (ends[0] <= last) & (ends[1] >= first)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"The forecast's trained_spans cannot be read: {text!r:.80}. Drop it with "
                "forecast.drop_vars('trained_spans') to score without the flag."
            ) from error
    return flags


_ENDS = ("first", "last")


def _covers(span: dict[str, float], alignment: Alignment) -> bool:
    grid, data = alignment.sea.grid, alignment.sea.data
    placed = span.get("south") is not None
    if not (grid.geographic and placed):
        return grid.geographic == placed
    width = span["east"] - span["west"]
    along = (data["longitude"].values - span["west"]) % 360 <= (width % 360 or width)
    return bool(
        along.any() and ((grid.latitude >= span["south"]) & (grid.latitude <= span["north"])).any()
    )
