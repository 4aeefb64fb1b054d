"""Which starts forecast days that their model learned from."""

import numpy as np
from pydantic import TypeAdapter, ValidationError

from xdyad.cf.time import show_time
from xdyad.errors import InputError
from xdyad.models.card import Span
from xdyad.record.record import Record
from xdyad.verify.align import Alignment


def trained_on(alignment: Alignment, index: np.ndarray) -> np.ndarray:
    """For these starts of the forecast, whether a scored day and cell lay in the training data."""
    flags = np.zeros(len(index), bool)
    if "trained_spans" not in alignment.runs.notes:
        return flags
    record, texts = alignment.record, alignment.runs.notes["trained_spans"][index]
    ends = record.times(alignment.starts[index] + alignment.leads[[0, -1], None])
    if dated := record.clock.calendar is not None:
        ends = np.array([[show_time(label) for label in row] for row in ends])
    for text in set(texts):
        for span in _spans(text):
            if isinstance(span.first, str) == dated and _covers(span, record):
                flags |= (texts == text) & (ends[0] <= span.last) & (ends[1] >= span.first)
    return flags


def _spans(text: str) -> list[Span]:
    try:
        return TypeAdapter(list[Span]).validate_json(text)
    except ValidationError as error:
        raise InputError(
            f"The forecast's trained_spans cannot be read: {text:.80}. Score it without the flag "
            "after forecast.drop_vars('trained_spans')."
        ) from error


def _covers(span: Span, record: Record) -> bool:
    if span.south is None or span.north is None or span.west is None or span.east is None:
        return not record.grid.geographic
    if not record.grid.geographic:
        return False
    latitude, width = record.grid.latitude, span.east - span.west
    along = (record.data["longitude"].values - span.west) % 360 <= (width % 360 or width)
    return bool(along.any() and ((latitude >= span.south) & (latitude <= span.north)).any())
