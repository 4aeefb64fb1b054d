"""Torch batches of windows, streamed from a record of any length."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
import xarray as xr

from xdyad._arguments import check_whole
from xdyad._threads import map_ahead
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.diagnostics.labels import OwnLabels, own_labels, seasons
from xdyad.diagnostics.tiles import TILE, record_corners, tile_corners
from xdyad.errors import InputError
from xdyad.models.base import Batch
from xdyad.models.windows import conditioning
from xdyad.record.record import Field, Record
from xdyad.record.standardize import as_record
from xdyad.training.blocks import Blocks, Layout, WindowView
from xdyad.training.survey import LABEL_NAMES, Moments

SMALL_RECORD = 2**26
"""Bytes. A record no larger than a pool of blocks is read once, not once an epoch."""
_STACKING_THREADS = 2
"""Stacking copies every frame many times, and one core cannot use all of the memory's speed."""


def batches(
    ds: xr.Dataset,
    history: int = 20,
    steps: int = 10,
    batch_size: int = 32,
    *,
    shuffle: bool = True,
    seed: int = 0,
    stride: int = 1,
    size: int = TILE,
    labels: OwnLabels | None = None,
    since: Any = None,
    **reading: Any,
) -> Batches:
    """See `DyadAccessor.batches`."""
    record = as_record(ds, **reading)
    result = Batches(
        record,
        history=history,
        steps=steps,
        batch_size=batch_size,
        span=(0 if since is None else record.position(since), record.position() + 1),
        labels=labels,
        shuffle=shuffle,
        seed=seed,
        stride=stride,
        size=size,
    )
    if not len(result):
        names = ", ".join(record.names)
        raise InputError(
            f"A window needs {history} + {steps} frames in a row, and the {len(record.positions)} "
            f"frames of {names} hold no such run. Give a longer record, or lower history=."
        )
    return result


class Batches:
    """The windows of a sea, in batches of one field each. Each `iter()` is the next epoch.

    No window spans a missing frame, or one in which its tile is blank. Cells under cloud stay NaN.

    Args:
        record: The record.
        fields: The fields to use; by default all.
        history: Frames that a window shows.
        steps: Frames that follow it, as targets.
        batch_size: Windows in a batch.
        lookback: Further frames before the history, NaN where the record lacks them.
        fewest: The shortest history allowed where a record begins or resumes; NaN comes before it.
        span: The positions [first, stop) that may be targets. Statistics and labels come from
            these alone, but histories may reach back before them.
        normals: Whether windows carry the climatology known at their start, or each field's
            `RunningClimatology`, to share them between spans.
        leads: Steps that the normals reach ahead; by default `steps`.
        labels: The user's labels, in place of `LABEL_NAMES`.
        shuffle: Mix tiles and dates, keeping a few windows of a tile together.
        seed: With the epoch's number, fixes the order.
        stride: Take every n-th window of each tile.
        size: Cells along each side of a tile.

    Attributes:
        statistics: For each field, the mean and standard deviation of each component.
        label_names: The columns of `Batch.labels`.
        label_statistics: The mean and standard deviation of each label over the tiles.
    """

    def __init__(
        self,
        record: Record,
        fields: Sequence[Field] | None = None,
        *,
        history: int,
        steps: int,
        batch_size: int,
        lookback: int = 0,
        fewest: int | None = None,
        span: tuple[int, int] | None = None,
        climatology: bool | Mapping[Field, RunningClimatology] = False,
        leads: int | None = None,
        labels: OwnLabels | None = None,
        shuffle: bool = True,
        seed: int = 0,
        stride: int = 1,
        size: int = TILE,
    ) -> None:
        check_whole(1, history=history, steps=steps, batch_size=batch_size, stride=stride)
        check_whole(0, lookback=lookback, seed=seed)
        fewest = min(fewest or history, history)
        self._layout = Layout(history, fewest, lookback, steps, leads or steps, stride, size)
        self._batch_size, self._shard = batch_size, (0, 1)
        self._seed, self._epochs = seed if shuffle else None, 0
        fields = fields or record.fields
        if record.data.nbytes <= SMALL_RECORD:
            record = replace(record, data=record.data.compute())
        if not isinstance(climatology, Mapping):
            climatology = {
                field: RunningClimatology(record, field) for field in fields if climatology
            }

        # Every place is surveyed, because the sea's mask comes from dates outside the span.
        everywhere = np.ones((record.tasks, *record.grid.shape), bool)
        self._corners = tile_corners(everywhere, size, periodic=record.grid.periodic)
        named = record_corners(record, size)
        self._tasks = _tile_numbers(self._corners, named)
        own = None if labels is None else own_labels(record, named, labels)
        span = span or (0, record.position() + 1)
        self._blocks = [
            Blocks(record, field, self._corners, self._layout, span, climatology.get(field))
            for field in fields
        ]
        self.statistics = {blocks.field: blocks.survey.moments for blocks in self._blocks}

        self.label_names = LABEL_NAMES if own is None else tuple(own)
        self._labels = [blocks.survey.labels for blocks in self._blocks]
        if own is not None:
            table = np.full((len(self._corners), len(own)), np.nan, np.float32)
            table[: len(named)] = np.reshape(list(own.values()), (len(own), len(named))).T
            self._labels = [table[self._tasks]] * len(fields)
        self.label_statistics = Moments.of(np.concatenate(self._labels))

    def __len__(self) -> int:
        return sum(map(self._turns, self._blocks))

    def __iter__(self) -> Iterator[Batch]:
        self._epochs += 1
        return self.epoch(self._epochs - 1)

    def __repr__(self) -> str:
        names = ", ".join(field.label for field in self.statistics)
        return f"<Batches: {self.windows} windows of {names} in {len(self)} batches>"

    @property
    def windows(self) -> int:
        """How many there are in an epoch, over all ranks."""
        return sum(map(len, self._blocks))

    def strided(self, stride: int) -> Batches:
        """Every n-th of each tile's windows instead. The record is not read again."""
        other = copy(self)
        other._blocks = [blocks.strided(stride) for blocks in self._blocks]
        return other

    def sharded(self, rank: int, world: int) -> Batches:
        """One process's share.

        Ranks get different batches, equally many, and the same field at the same turn; the last
        rank repeats a few to keep up.
        """
        other = copy(self)
        other._shard = rank, world
        return other

    def epoch(self, number: int, skip: int = 0) -> Iterator[Batch]:
        """The batches of one epoch, always in the same order, less the first `skip`."""
        turns = np.repeat(np.arange(len(self._blocks)), list(map(self._turns, self._blocks)))
        if self._seed is not None:
            np.random.default_rng([self._seed, number]).shuffle(turns)
        done = np.bincount(turns[:skip], minlength=len(self._blocks)).tolist()
        streams = [self._stream(index, number, first) for index, first in enumerate(done)]
        chosen = ((index, next(streams[index])) for index in turns[skip:].tolist())
        return map_ahead(lambda each: self._batch(*each), chosen, _STACKING_THREADS, ahead=1)

    def _turns(self, blocks: Blocks) -> int:
        return math.ceil(len(blocks) / (self._batch_size * self._shard[1]))

    def _stream(self, index: int, epoch: int, skip: int) -> Iterator[list[WindowView]]:
        """The windows of each of a field's batches, from this rank's first on, and round again."""
        blocks = self._blocks[index]
        seed = None if self._seed is None else [self._seed, epoch, index + 1]
        count = math.ceil(len(blocks) / self._batch_size)
        first = (self._shard[0] * self._turns(blocks) + skip) % count
        together = min(max(self._batch_size // 4, 2), 4)
        while True:
            windows = blocks.windows(seed, together, first * self._batch_size)
            while cuts := list(islice(windows, self._batch_size)):
                yield cuts
            first = 0

    def _batch(self, index: int, cuts: list[WindowView]) -> Batch:
        blocks, labels = self._blocks[index], self._labels[index]
        tile, start, frames, targets, normal = zip(*cuts, strict=True)
        tiles, starts, layout = np.array(tile), np.array(start), self._layout
        facts = conditioning(
            blocks.record,
            blocks.field,
            self._corners[tiles],
            starts,
            blocks.climatology,
            layout.size,
        )
        known = None if blocks.climatology is None else _stacked(normal)
        return Batch(
            facts.window(_stacked(frames), known, layout.leads),
            _stacked(targets),
            torch.from_numpy(labels[tiles]),
            torch.from_numpy(seasons(blocks.record, starts, facts.latitude)).long(),
            torch.from_numpy(self._tasks[tiles]),
        )


def _stacked(views: Sequence[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.stack(views))


def _tile_numbers(corners: np.ndarray, named: np.ndarray) -> np.ndarray:
    """Each corner's index among `named`, the tiles of `tiles()`; the others are numbered after."""
    known = set(map(tuple, named.tolist()))
    others = [corner not in known for corner in map(tuple, corners.tolist())]
    return np.argsort(np.argsort(others, kind="stable"))
