"""From a chunk of forecasts to sums, for the forecast and the baselines on the same cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from xdyad.classical.baselines import BASELINES
from xdyad.classical.normals import Normals
from xdyad.errors import InputError
from xdyad.metrics.drift import Drifters
from xdyad.metrics.pairs import Pairs, Target
from xdyad.metrics.sums import Cells, Sums, cell_sums, merge, side_by_side
from xdyad.metrics.table import REFERENCES, TRUTH_STATISTICS
from xdyad.ocean.gaps import LONGEST_BRIDGE, bridge
from xdyad.ocean.sea import Sea
from xdyad.ocean.spectrometer import Spectrometer
from xdyad.ocean.units import STANDARD_UNITS
from xdyad.verify.align import OUTSIDE, Pairing
from xdyad.verify.runs import stacked

# Values in each array of a batch: enough to hide Python's overhead, few enough for the cache.
BATCH_VALUES = 2**19


@dataclass(eq=False)
class Scorer:
    """Scores one field. Threads share it, and each Dask worker gets one copy.

    Arrays are (start, lead, component, task, y, x) in the forecast's units, with members in front
    for a system's forecast.
    """

    sea: Sea
    pairing: Pairing
    leads: np.ndarray
    normals: Normals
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
        grid = self.sea.grid
        self.cells = Cells(self.water, grid)
        scored = self.water if self.excluded is None else self.water & ~self.excluded
        self.meters = [Spectrometer(mask, grid) for mask in scored] if self.spectra else []
        moves = self.drift and self.pairing.truth.kind == "currents" and grid.geographic
        dated = np.isfinite(self.sea.step_days)
        days = self.leads * self.sea.step_days
        self.drifters = Drifters(scored, grid, days) if moves and dated else None

    def __call__(self, components: Sequence[xr.Variable], starts: np.ndarray) -> Sums:
        """The sums of a chunk of forecasts, whose `starts` are positions in the sea."""
        components = [item.compute() for item in components]
        total = Sums()
        for index in self._batches(starts, components[0].size // len(starts)):
            chosen = [item.isel(start=index, missing_dims="ignore") for item in components]
            total = merge([total, self._score(stacked(chosen), starts[index])])
        return total

    def _batches(self, starts: np.ndarray, values_a_start: int) -> Iterator[np.ndarray]:
        """Runs of starts near enough in time to share one read of the truth."""
        order = np.argsort(starts)
        order = order[starts[order] != OUTSIDE]
        size = max(BATCH_VALUES // (values_a_start * len(self.pairing.truth.names)), 1)
        far = np.diff(starts[order]) > 4 * (self.leads[-1] + LONGEST_BRIDGE)
        for run in np.split(order, np.flatnonzero(far) + 1):
            yield from (run[first : first + size] for first in range(0, len(run), size))

    def _score(self, members: np.ndarray, starts: np.ndarray) -> Sums:
        truth, baselines = self._truth_and_baselines(starts)
        _refuse_mislabel(self.pairing, members[0, 0, 0], truth[0, 0])
        unscored = np.isnan(truth).any(axis=2, keepdims=True)
        unscored |= np.isnan(baselines["persistence"][:, :1]).any(axis=2, keepdims=True)
        if self.excluded is not None:
            unscored |= self.excluded
        target = Target(_flat(truth), _flat(baselines["climatology"]), _flat(unscored))
        scored = ~target.unscored[:, :, 0]
        shared = Sums({"start": starts, "area": self.cells.sum(scored)})
        shared.totals["count"] = scored.sum(axis=(0, 1), dtype=np.float32)

        if self.meters:
            true_spectra = self._spectra(np.where(unscored, np.nan, truth))
            clear = np.isfinite(true_spectra)
            shared.totals["true_spectrum"] = _frame_sum(true_spectra, clear)
            shared.totals["clear_frames"] = _frame_sum(clear, clear)
        if self.drifters:
            true_paths = self._paths(self.drifters, np.where(unscored, np.nan, truth))
            afloat = self.drifters.weights(true_paths)
            shared.by_start["particles"] = afloat.sum(axis=-1)

        systems = []
        for values in (members, *(baselines[name][None] for name in REFERENCES)):
            pairs = Pairs(_flat(values), target)
            sums = cell_sums(pairs, self.cells, ensemble=len(members) > 1)
            if self.meters:
                spectra = self._spectra(values).mean(axis=0)
                sums.totals["spectrum"] = _frame_sum(spectra, clear)
                errors = self._spectra(pairs.error.reshape(truth.shape))
                sums.totals["error_spectrum"] = _frame_sum(errors, clear)
            if self.drifters:
                mean = np.where(unscored, 0, truth + pairs.error.reshape(truth.shape))
                km = self.drifters.separation_km(self._paths(self.drifters, mean), true_paths)
                sums.by_start["separation"] = (np.where(afloat > 0, km, 0) * afloat).sum(axis=-1)
            systems.append(sums)
        for name, statistic in TRUTH_STATISTICS.items():
            shared.by_start[name] = self.cells.sum(statistic(target))
        return side_by_side(systems, shared)

    def _truth_and_baselines(self, starts: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        first, steps = int(starts[0]) - LONGEST_BRIDGE, int(self.leads[-1])
        frames = self.sea.read(self.pairing.truth, first, int(starts[-1]) + steps + 1)
        truth = frames.transpose(1, 2, 0, 3, 4)[starts[:, None] - first + self.leads]
        baselines = {name: np.empty(truth.shape, np.float32) for name in REFERENCES}
        leads = slice(None) if steps == len(self.leads) else self.leads - 1
        for index, start in enumerate(starts.tolist()):
            window = frames[:, start - first - LONGEST_BRIDGE : start - first + 1]
            last = window[:, -1]
            if (np.isnan(last) & np.isfinite(window).any(axis=1)).any():
                last = bridge(window).frames[:, -1]
            for name, values in baselines.items():
                made = BASELINES[name](last, self.normals, start, steps)
                values[index] = made[:, leads].transpose(1, 2, 0, 3, 4)
        # In the forecast's own units and precision, a baseline given as the forecast ties exactly.
        convert = self.pairing.units.from_standard
        return convert(truth), {name: convert(values) for name, values in baselines.items()}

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


def _refuse_mislabel(pairing: Pairing, forecast: np.ndarray, truth: np.ndarray) -> None:
    """Refuse a first frame that is the truth in other units than its label says."""
    both = (np.abs(forecast) < 1e6) & np.isfinite(truth)
    if pairing.truth.kind not in STANDARD_UNITS or not both.any():
        return
    forecast, truth = forecast[both].astype(float), truth[both].astype(float)
    if pairing.truth.kind == "temperature":
        mislabelled = abs(abs(np.mean(forecast - truth)) - 273.15) < 15
    else:
        power, true_power = forecast @ forecast, truth @ truth
        alike = forecast @ truth > 0.7 * np.sqrt(power * true_power)
        mislabelled = alike and 1.8 < abs(np.log10(power / true_power)) / 2 < 2.2
    if mislabelled:
        name = pairing.forecast.names[0]
        raise InputError(
            f"The forecast of {name!r} is taken to be in {pairing.units.units!r}, but it runs from "
            f"{forecast.min():.4g} to {forecast.max():.4g} where the truth runs from "
            f"{truth.min():.4g} to {truth.max():.4g}. Arithmetic keeps old labels: give its real "
            f"units in forecast[{name!r}].attrs['units']."
        )
