"""Try a network on the record's own recent past, and trust it only as far as it earned there."""

import numpy as np
import torch

from xdyad.classical.baselines import relaxed
from xdyad.classical.normals import Normals
from xdyad.forecast.estimate import Trust
from xdyad.forecast.reading import Reader
from xdyad.model.device import side_by_side
from xdyad.model.windows import window_facts
from xdyad.nn.lean import LeanDyAd
from xdyad.ocean.gaps import bridge
from xdyad.ocean.tiles import TILE, join_tile, tile_corners

TRIALS = 24
"""Forecasts of one tile that a check may cost, whatever the size of the grid."""
MOST_TILES = 3
SPACING = 5
"""Steps between trial starts. They lie on a fixed lattice, so that hindcasts share them."""
_WEIGHT_PRIOR = 0.1  # how far the best weight is expected to lie from 1
_BEYOND_CHANCE = 3.0  # standard errors
_SPREAD_PRIOR = 8.0  # as many trials as it takes to halve the trust in the network's own spread

Trials = dict[int, np.ndarray]
"""For each trial's start, (task, lead, 4, 4): the products of three errors and the spread."""


class PastCheck:
    """Trials of one network on a few tiles of one field."""

    def __init__(self, network: LeanDyAd, reader: Reader, normals: Normals) -> None:
        self.network, self.reader, self.normals = network, reader, normals
        self.sea, self.field = reader.sea, reader.field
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
            wet = np.isfinite(self.sea.read(self.field, 0, 3)).any((1, 2))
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
            sums = np.zeros((len(run), self.sea.tasks, self.network.block, 4, 4))
            for corner in self.corners:
                sums[:, corner[0]] += self._on_tile(corner, run)
            self._trials.update(zip(run.tolist(), sums, strict=True))

    def _on_tile(self, corner: np.ndarray, trials: np.ndarray) -> np.ndarray:
        (task, row, col), length, block = corner, self.reader.length, self.network.block
        where = slice(row, row + TILE), slice(col, col + TILE), slice(task, task + 1)
        first = trials[0] + 1 - length
        span = join_tile([self.sea.read(self.field, first, trials[-1] + 1 + block, *where)], TILE)
        device = self.network.mean.device

        spans = [span[0, end - first - length : end - first + block] for end in trials + 1]
        # A missing or mostly clouded day is no fair trial.
        seen = [np.isfinite(each[:length]) for each in spans]
        fair = np.flatnonzero([known[-1].sum() > known.any(0).sum() / 2 for known in seen])

        def products(some: slice) -> np.ndarray:
            starts = trials[fair[some]]
            frames = np.concatenate([bridge(spans[at][None, :length]).frames for at in fair[some]])
            truth = np.stack([spans[at][length:] for at in fair[some]])
            normals = [self.normals.at(at, at + np.arange(1 + block), *where) for at in starts]
            normal = join_tile([np.concatenate(normals)], TILE)
            corners = np.tile(corner, (len(starts), 1))
            facts = window_facts(self.sea, self.field, corners, starts, self.normals)
            window = facts.window(torch.tensor(frames).to(device), torch.tensor(normal).to(device))
            mean, spread, _ = (part.cpu().numpy() for part in self.network.infer(window))
            damping = np.stack([self.normals.damping(at, block)[task] for at in starts])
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
        tasks, block = self.sea.tasks, self.network.block
        if not trials:
            return Trust.untried(tasks, block)
        leads = np.arange(1, block + 1)
        past = (np.array(trials)[:, None] + leads <= start)[:, None, :, None, None]
        each = np.where(past, np.stack([self._trials[trial] for trial in trials]), 0)
        sums, count = each.sum(0), (each[..., 1, 1] > 0).sum(0)
        damped = sums[..., 2, 2] < sums[..., 1, 1]
        network, spread = sums[..., 0, 0], sums[..., 3, 3]
        baseline = np.where(damped, sums[..., 2, 2], sums[..., 1, 1])
        shared = np.where(damped, sums[..., 0, 2], sums[..., 0, 1])

        # Least squares for the weight, drawn toward 1 by how uncertain so few trials leave it.
        independent = count * np.minimum(1, SPACING / leads) * 2
        gap = network + baseline - 2 * shared
        with np.errstate(divide="ignore", invalid="ignore"):
            best = (baseline - shared) / gap
            doubt = np.minimum(network, baseline) / gap / independent
            belief = _WEIGHT_PRIOR**2 / (_WEIGHT_PRIOR**2 + doubt)
            # A failure far beyond chance means a sea unlike any trained on, where no prior holds.
            belief = np.maximum(belief, 1 - _BEYOND_CHANCE**2 * doubt / (1 - best) ** 2)
            weight = 1 + (best - 1) * belief
            skill = 1 - np.sqrt(network / baseline)
            inflation = (network / spread) ** (0.5 * count / (count + _SPREAD_PRIOR))
        tried = (count > 0) & (gap > 0)
        return Trust(
            np.where(tried, weight.clip(0, 1), 1).astype(np.float32),
            damped,
            np.where(tried, skill, np.nan).astype(np.float32),
            np.where(tried, inflation, 1).astype(np.float32),
        )
