"""From a chunk of forecasts to sums, for the forecast and the baselines on the same cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from xdyad.cf.grid import as_slice
from xdyad.cf.time import show_time
from xdyad.diagnostics.baselines import relaxed
from xdyad.diagnostics.climatology import RunningClimatology
from xdyad.diagnostics.drift import Drifters
from xdyad.diagnostics.spectra import Spectrometer
from xdyad.record.gaps import LONGEST_BRIDGE, bridge
from xdyad.record.record import Record
from xdyad.verify.align import OUTSIDE
from xdyad.verify.fields import Pairing, refuse_mislabel
from xdyad.verify.metrics import REFERENCES, Pairs, Target
from xdyad.verify.runs import stacked
from xdyad.verify.statistics import Cells, Sums, merge, shared_sums, stack_systems, system_sums

# Values in each array of a batch: enough to hide Python's overhead, few enough for the cache.
BATCH_VALUES = 2**19


@dataclass(eq=False)
class Scorer:
    """Scores one field. Threads share it, and each Dask worker gets one copy.

    Arrays are (start, lead, component, task, y, x) in the forecast's units, with members in front
    for a system's forecast.
    """

    record: Record
    pairing: Pairing
    leads: np.ndarray
    climatology: RunningClimatology
    water: np.ndarray
    """(task, y, x) sea cells."""
    excluded: np.ndarray | None
    """(task, y, x) cells that the user leaves out."""
    spectra: bool
    drift: bool
    cells: Cells = field(init=False)
    meters: list[Spectrometer] = field(init=False)
    drifters: Drifters | None = field(init=False)

    def __post_init__(self) -> None:
        grid = self.record.grid
        self.cells = Cells(self.water, grid)
        scored = self.water if self.excluded is None else self.water & ~self.excluded
        self.meters = [Spectrometer(mask, grid) for mask in scored] if self.spectra else []
        moves = self.drift and len(self.pairing.truth.names) == 2 and grid.geographic
        dated = np.isfinite(self.record.step_days)
        days = self.leads * self.record.step_days
        self.drifters = Drifters(scored, grid, days) if moves and dated else None

    def __call__(self, components: Sequence[xr.Variable], starts: np.ndarray) -> Sums:
        """The sums of a chunk of forecasts, whose `starts` are positions in the sea."""
        components = [item.compute() for item in components]
        parts: list[Sums] = []
        for index in self._batches(starts, components[0].size // len(starts)):
            rows = as_slice(index)
            chosen = [item.isel(start=rows, missing_dims="ignore") for item in components]
            parts = [merge([*parts, self._score(stacked(chosen), starts[index], not parts)])]
        return parts[0]

    def _batches(self, starts: np.ndarray, values_a_start: int) -> Iterator[np.ndarray]:
        """Runs of starts near enough in time to share one read of the truth."""
        order = np.argsort(starts)
        order = order[starts[order] != OUTSIDE]
        size = max(BATCH_VALUES // (values_a_start * len(self.pairing.truth.names)), 1)
        far = np.diff(starts[order]) > 4 * (self.leads[-1] + LONGEST_BRIDGE)
        for run in np.split(order, np.flatnonzero(far) + 1):
            yield from (run[first : first + size] for first in range(0, len(run), size))

    def _score(self, members: np.ndarray, starts: np.ndarray, check_units: bool) -> Sums:
        truth, baselines = self._truth_and_baselines(starts)
        if check_units:
            refuse_mislabel(self.pairing, members[0, 0, 0], truth[0, 0])
        unscored = np.isnan(truth).any(axis=2, keepdims=True)
        unscored |= np.isnan(baselines["persistence"]).any(axis=2, keepdims=True)
        if self.excluded is not None:
            unscored |= self.excluded
        target = Target(_flat(truth), _flat(baselines["climatology"]), _flat(unscored))
        shared = shared_sums(starts, target, self.cells)

        if self.meters or self.drifters:
            np.copyto(truth, np.nan, where=unscored)
        if self.meters:
            true_spectra = self._spectra(truth)
            clear = np.isfinite(true_spectra)
            shared.spectra["true_spectrum"] = _frame_sum(true_spectra, clear)
            shared.spectra["frames"] = _frame_sum(clear, clear)
        if self.drifters:
            true_paths = self._paths(self.drifters, truth)
            afloat = self.drifters.weights(true_paths)
            shared.by_start["particles"] = afloat.sum(axis=-1)[..., None, None]

        systems = []
        for values in (members, *(baselines[name][None] for name in REFERENCES)):
            pairs = Pairs(_flat(values), target)
            sums = system_sums(starts, pairs, self.cells, ensemble=len(members) > 1)
            error = pairs.error.reshape(truth.shape)
            if self.meters:
                sums.spectra["spectrum"] = _frame_sum(self._spectra(values).mean(axis=0), clear)
                sums.spectra["error_spectrum"] = _frame_sum(self._spectra(error), clear)
            if self.drifters:
                paths = self._paths(self.drifters, np.where(unscored, 0, truth + error))
                km = np.where(afloat > 0, self.drifters.separation_km(paths, true_paths), 0)
                total = (km * afloat).sum(axis=-1)
                if pairs.missing is not None:  # a path stays broken after the hole has closed
                    total[np.logical_or.accumulate(pairs.missing.any(axis=(2, 3)), 1)] = np.inf
                sums.by_start["separation"] = total[..., None, None]
            systems.append(sums)
        return stack_systems(systems, shared)

    def _truth_and_baselines(self, starts: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Persistence has one lead, which stands for all."""
        first, steps = int(starts[0]) - LONGEST_BRIDGE, int(self.leads[-1])
        frames = self.record.read(self.pairing.truth, first, int(starts[-1]) + steps + 1)
        truth = frames.transpose(1, 2, 0, 3, 4)[starts[:, None] - first + self.leads]
        made: dict[str, list[np.ndarray]] = {name: [] for name in REFERENCES}
        for start in starts.tolist():
            window = frames[:, start - first - LONGEST_BRIDGE : start - first + 1]
            last = window[:, -1]
            if (np.isnan(last) & ~np.isnan(window).all(axis=1)).any():
                when = show_time(self.record.times(start))
                last = bridge(window, name="the truth", when=when).frames[:, -1]
            climatology = self.climatology.covering(start)
            normal = climatology.at(start, np.r_[start, start + self.leads])
            damping = climatology.damping(start, steps)[:, self.leads - 1]
            made["persistence"].append(last[:, None])
            made["climatology"].append(relaxed(last, normal, 0 * damping))
            made["damped-persistence"].append(relaxed(last, normal, damping))
        # In the forecast's own units and precision, a baseline given as the forecast ties exactly.
        convert = self.pairing.units.from_standard
        return convert(truth), {
            name: convert(np.stack([each.transpose(1, 2, 0, 3, 4) for each in runs]))
            for name, runs in made.items()
        }

    def _spectra(self, values: np.ndarray) -> np.ndarray:
        """From (..., task, y, x) to (..., task, wavenumber)."""
        return np.stack(
            [meter(values[..., task, :, :]) for task, meter in enumerate(self.meters)], axis=-2
        )

    def _paths(self, drifters: Drifters, currents: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            return drifters.paths(self.pairing.units.to_standard(currents))


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(*values.shape[:-3], -1)


def _frame_sum(spectra: np.ndarray, clear: np.ndarray) -> np.ndarray:
    """Add over starts and tasks the frames in which the truth's windows are free of cloud."""
    return np.where(clear, spectra, 0).sum(axis=(0, 3), dtype=float)
