"""Try a network on the record's own recent past."""

import numpy as np
import torch

from xdyad.diagnostics.baselines import relaxed
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.diagnostics.tiles import TILE, join_tile, tile_corners
from xdyad.forecast.reading import Reader
from xdyad.forecast.trust import SPACING, Trust, earned
from xdyad.models.device import side_by_side
from xdyad.models.dyad_v1 import DyAdV1
from xdyad.models.windows import conditioning
from xdyad.record.gaps import bridge

TRIALS = 24
"""Forecasts of one tile that a check may cost, whatever the size of the grid."""
MOST_TILES = 3

Trials = dict[int, np.ndarray]
"""For each trial's start, (task, lead, 4, 4): the products that `earned` takes."""


class PastCheck:
    """Trials of one network on a few tiles of one field."""

    def __init__(self, network: DyAdV1, reader: Reader, climatology: RunningClimatology) -> None:
        self.network, self.reader, self.climatology = network, reader, climatology
        self.record, self.field = reader.record, reader.field
        self._corners: np.ndarray | None = None
        self._trials: Trials = {}

    def trusts(self, starts: np.ndarray) -> list[Trust]:
        """For each start, from trials whose truth lies at or before it."""
        tried = [self._trial_starts(start) for start in starts.tolist()]
        self._run(sorted({trial for trials in tried for trial in trials}))
        return [self._judge(start, trials) for start, trials in zip(starts, tried, strict=True)]

    def possible_trials(self, start: int) -> range:
        """The trials that a start can need, known without reading a frame."""
        return range(self.network.history - 1, start, SPACING)[-TRIALS:]

    def results(self, trials: list[int], starts: list[int]) -> Trials:
        """Of those `trials` that the start beside each does need, for another copy to `adopt`."""
        pairs = zip(trials, starts, strict=True)
        needed = [trial for trial, start in pairs if trial in self._trial_starts(start)]
        self._run(needed)
        return {trial: self._trials[trial] for trial in needed}

    def adopt(self, results: Trials) -> None:
        self._trials |= results

    @property
    def corners(self) -> np.ndarray:
        """Each task's wetter tiles, spread over the region, by the record's first frames."""
        if self._corners is None:
            wet = np.isfinite(self.record.read(self.field, 0, 3)).any((1, 2))
            corners = tile_corners(wet)
            cells = np.array([wet[t, r : r + TILE, c : c + TILE].sum() for t, r, c in corners])
            chosen: list[int] = []
            for task in np.unique(corners[:, 0]):
                own = np.flatnonzero(corners[:, 0] == task)
                own = own[cells[own] >= cells[own].max() / 2]
                chosen += [
                    run[len(run) // 2] for run in np.array_split(own, min(MOST_TILES, len(own)))
                ]
            self._corners = corners[chosen]
        return self._corners

    def _trial_starts(self, start: int) -> range:
        lattice = self.possible_trials(start)
        if not lattice or not len(self.corners):
            return range(0)
        return lattice[-(TRIALS // np.bincount(self.corners[:, 0]).max()) :]

    def _run(self, trials: list[int]) -> None:
        trials = [trial for trial in trials if trial not in self._trials]
        for run in np.split(trials, np.flatnonzero(np.diff(trials) > self.reader.length) + 1):
            if not len(run):
                continue
            sums = np.zeros((len(run), self.record.tasks, self.network.block, 4, 4))
            for corner in self.corners:
                sums[:, corner[0]] += self._on_tile(corner, run)
            self._trials.update(zip(run.tolist(), sums, strict=True))

    def _on_tile(self, corner: np.ndarray, trials: np.ndarray) -> np.ndarray:
        (task, row, col), length, block = corner, self.reader.length, self.network.block
        where = slice(row, row + TILE), slice(col, col + TILE), slice(task, task + 1)
        first = trials[0] + 1 - length
        span = join_tile(
            [self.record.read(self.field, first, trials[-1] + 1 + block, *where)], TILE
        )
        device = self.network.mean.device
        # Fitted here: a read in a tile's thread would wait for the cluster that is waiting for it.
        self.climatology.days(trials[-1])

        spans = [span[0, end - first - length : end - first + block] for end in trials + 1]
        # A missing or mostly clouded day is no fair trial.
        seen = [np.isfinite(each[:length]) for each in spans]
        fair = np.flatnonzero([known[-1].sum() > known.any(0).sum() / 2 for known in seen])

        def products(some: slice) -> np.ndarray:
            starts = trials[fair[some]]
            frames = np.concatenate([bridge(spans[at][None, :length]).frames for at in fair[some]])
            truth = np.stack([spans[at][length:] for at in fair[some]])
            climatology = [
                self.climatology.at(at, at + np.arange(1 + block), *where) for at in starts
            ]
            normal = join_tile([np.concatenate(climatology)], TILE)
            corners = np.tile(corner, (len(starts), 1))
            facts = conditioning(self.record, self.field, corners, starts, self.climatology)
            window = facts.window(torch.tensor(frames).to(device), torch.tensor(normal).to(device))
            mean, spread, _ = (part.cpu().numpy() for part in self.network.infer(window))
            damping = np.stack([self.climatology.damping(at, block)[task] for at in starts])
            damped = relaxed(frames[:, -1], normal, damping)
            parts = [mean - truth, frames[:, -1:] - truth, damped - truth, spread + 0 * truth]
            terms = np.stack(parts, 2, dtype=float)
            np.copyto(terms, 0, where=~np.isfinite(parts[1])[:, :, None])
            terms = terms.reshape(*terms.shape[:3], -1)
            return terms @ terms.mT

        sums = np.zeros((len(trials), block, 4, 4))
        sums[fair] = np.concatenate([sums[:0], *side_by_side(products, len(fair), device)])
        return sums

    def _judge(self, start: int, trials: range) -> Trust:
        tasks, block = self.record.tasks, self.network.block
        if not trials:
            return Trust.untried(tasks, block)
        leads = np.arange(1, block + 1)
        past = (np.array(trials)[:, None] + leads <= start)[:, None, :, None, None]
        return earned(np.where(past, np.stack([self._trials[trial] for trial in trials]), 0))
