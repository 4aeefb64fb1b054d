"""An ocean model as a subject of evaluation."""

import copy
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import xarray as xr
from torch import nn

from xdyad._files import PathLike
from xdyad.cf.detect import named_dataset
from xdyad.cf.names import LEAD, START
from xdyad.errors import InputError, ModelError
from xdyad.forecast.api import hindcast
from xdyad.models.base import Window
from xdyad.models.dyad_v1 import DyAdV1
from xdyad.models.file import Model, resolve_model
from xdyad.record.record import Field, Record
from xdyad.record.standardize import as_record
from xdyad.training.fit import fit
from xdyad.validyna.ocean_examples import ocean_examples
from xdyad.validyna.subject import Examples

_STARTS = 24
_ROLLOUT_STARTS, _ROLLOUT_STEPS = 4, 30
_HISTORY = 20


class OnOcean:
    """Implements `Subject`. Probes look at the first of `variables`."""

    def __init__(
        self,
        model: Model | PathLike | None,
        variables: str | list[str] | None = None,
        inits: Any = None,
        steps: int = 10,
        check: bool = True,
        device: str | None = None,
    ) -> None:
        self.model = resolve_model(model)
        self.variables, self.inits, self.steps = variables, inits, steps
        self.check, self.device = check, device

    def network(self, data: xr.Dataset) -> Any:
        return self.model.network_for(self._sea(data).fields[0])

    def layers(self, network: nn.Module) -> list[str]:
        if not hasattr(network, "encoder"):
            raise ModelError("This model has no encoder; name the layers to probe with layers=.")
        names = []
        for name, part in network.get_submodule("encoder").named_children():
            listed = isinstance(part, nn.Sequential | nn.ModuleList)
            inner = {f"{name}.{i}": layer for i, layer in part.named_children()}
            for path, layer in (inner if listed else {name: part}).items():
                names += [f"encoder.{path}"] if list(layer.parameters()) else []
        return names

    def examples(self, data: xr.Dataset, count: int, seed: int) -> Iterator[Examples]:
        record = self._sea(data)
        field = record.fields[0]
        if self.variables is not None and field.kind != "scalar" and isinstance(data, xr.Dataset):
            record = as_record(data)  # labels may come from fields that the network is not shown
        return ocean_examples(record, field, self.model.network_for(field), count, seed)

    def run(self, network: Any, inputs: Window, layers: Collection[str]) -> tuple[int, int]:
        z = network.encode(inputs).z
        if not all(name.startswith("encoder") for name in layers):
            network(inputs, z)
        # The default network also looks at each window's mirror image.
        return len(z), len(z) * (2 if isinstance(network, DyAdV1) else 1)

    def misinformed(self, inputs: Window) -> Window:
        scalar = inputs.frames.shape[2] == 1
        return inputs._replace(
            frames=2 * inputs.frames + scalar,
            latitude=inputs.latitude / 2,
            cell=2 * inputs.cell,
            year=inputs.year + 0.4,
        )

    def fields(self, data: xr.Dataset) -> xr.Dataset:
        return self._sea(data).data.compute()

    def score(self, data: xr.Dataset, inputs: xr.Dataset | None = None) -> xr.Dataset:
        sea = self._sea(data)
        seen = sea if inputs is None else self._sea(inputs)
        return self._score(self.model, sea, seen, self._starts(sea, self.steps, _STARTS))

    def transferred(
        self, data: xr.Dataset, test: xr.Dataset, shots: int, frozen: bool, **training: Any
    ) -> xr.Dataset:
        given, sea = self._sea(data), self._sea(test)
        if shots > len(given.positions):
            raise InputError(f"shots={shots} is more than the {len(given.positions)} frames given.")
        end = given.data.indexes["time"][-1]
        starts = self._starts(sea, self.steps, _STARTS, earliest=end)
        model = self.model
        if shots:
            model = copy.deepcopy(model)
            for network in model.networks:
                if frozen and not hasattr(network, "encoder"):
                    raise ModelError("This model has no encoder to freeze; pass frozen=False.")
                getattr(network, "encoder", network).requires_grad_(not frozen)
            training = {"variables": self.variables, "device": self.device} | training
            model = fit(given.data.isel(time=slice(-shots, None)), start_from=model, **training)
        return self._score(model, sea, sea, starts)

    def rollouts(
        self, data: xr.Dataset, steps: int | None, seed: int
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        record, steps = self._sea(data), steps or _ROLLOUT_STEPS
        starts = self._starts(record, steps, _ROLLOUT_STARTS)
        runs = self._hindcast(self.model, record, starts, steps)
        for field in record.fields:
            truth = np.stack([record.read(field, start + 1, start + 1 + steps) for start in starts])
            # Each sea cell of each start is one run.
            made, true = (
                np.moveaxis(values, (2, 3), (-2, -1)).reshape(-1, steps, len(field.names))
                for values in (_arranged(runs, field, truth.shape), truth)
            )
            whole = np.isfinite(true).all((1, 2))
            if not whole.any():
                raise InputError(f"No cell has {steps} frames without a gap; lower steps.")
            yield field.label, made[whole], true[whole]

    def _sea(self, data: xr.Dataset) -> Record:
        whole = named_dataset(data) if isinstance(data, xr.DataArray) else data
        return as_record(whole, variables=self.variables)

    def _starts(self, record: Record, steps: int, most: int, earliest: Any = None) -> np.ndarray:
        """The positions of `inits`, or of a few starts that have a full window and a truth."""
        allowed = record.positions
        if earliest is not None:
            allowed = allowed[record.data.indexes["time"] >= earliest]
        if self.inits is not None:
            starts = np.array([record.position(init) for init in np.atleast_1d(self.inits)])
            if earliest is not None and not (len(allowed) and starts.min() >= allowed[0]):
                raise InputError(f"inits must not come before the end of `data`, {earliest}.")
            return np.unique(starts)
        allowed = allowed[(allowed >= _HISTORY - 1) & (allowed + steps <= record.positions[-1])]
        if not len(allowed):
            after = "" if earliest is None else f", from {earliest} on"
            raise InputError(
                f"No start has {_HISTORY} frames before it and {steps} after it{after}; give a "
                "longer record, or inits=."
            )
        return allowed[np.unique(np.linspace(0, len(allowed) - 1, most).astype(int))]

    def _hindcast(
        self, model: Model | str, record: Record, starts: np.ndarray, steps: int
    ) -> xr.Dataset:
        return hindcast(
            record.data,
            record.times(starts),
            steps,
            model=model,
            variables=self.variables,
            check=self.check,
            device=self.device,
        )

    def _score(self, model: Model, record: Record, seen: Record, starts: np.ndarray) -> xr.Dataset:
        """Persistence reads the undisturbed record, so that the yardstick stays the same."""
        runs = self._hindcast(model, seen, starts, self.steps)
        held = self._hindcast("persistence", record, starts, self.steps)
        rows = []
        for field in record.fields:
            truth = np.stack([record.read(field, at + 1, at + 1 + self.steps) for at in starts])
            made, still = (_arranged(one, field, truth.shape) - truth for one in (runs, held))
            known = np.isfinite(still)
            weights = (known & np.isfinite(made)) * record.grid.area[:, None]
            if not known.any():
                raise InputError(f"{field.label} has no truth after these inits.")
            rmse, reference = (
                np.sqrt((np.nan_to_num(error) ** 2 * weights).sum() / weights.sum())
                for error in (made, still)
            )
            rows.append((rmse, reference, rmse / reference, np.isnan(made[known]).mean()))
        names = ("rmse", "persistence_rmse", "relative_rmse", "unforecast")
        return xr.Dataset(
            {
                name: ("field", column)
                for name, column in zip(names, np.transpose(rows), strict=True)
            },
            coords={"field": [field.label for field in record.fields]},
        )


def _arranged(runs: xr.Dataset, field: Field, shape: tuple[int, ...]) -> np.ndarray:
    """(start, task, step, component, y, x), as the truth is read."""
    order = (START, ..., LEAD, *runs[field.names[0]].dims[-2:])
    return np.stack([runs[name].transpose(*order) for name in field.names], -3).reshape(shape)
