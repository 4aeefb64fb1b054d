"""A sequence network as a subject of evaluation."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import nn

from xdyad.errors import InputError, ModelError
from xdyad.validyna.fitting import fit
from xdyad.validyna.learner import Learner
from xdyad.validyna.scores import score
from xdyad.validyna.subject import SHARES, TEST, TRAIN, VALIDATE, Examples
from xdyad.validyna.windows import Cut, Windows, few_shots, split


@dataclass
class OnAttractors:
    """Implements `Subject`."""

    learner: Learner
    device: str | None = None

    def network(self, data: xr.Dataset) -> nn.Module:
        return self.learner.network

    def layers(self, network: Any) -> list[str]:
        featurizer = network.featurizer
        repeated = getattr(featurizer, "layers", None)
        parts = featurizer if repeated is None else repeated
        prefix = "featurizer." if repeated is None else "featurizer.layers."
        inner = [prefix + name for name, _ in parts.named_children()] or ["featurizer"]
        return ["scaling", *inner, "features"]

    def examples(self, data: xr.Dataset, count: int, seed: int) -> Iterator[Examples]:
        history, steps = self.learner.history, self.learner.steps
        state = self.learner.accepted(data)
        if state.sizes["trajectory"] < 6:
            raise InputError(f"A probe needs 6 or more trajectories; found {state.shape[1]}.")
        rest, test = split(state, history + steps, seed)
        training, validation = split(rest, history + steps, seed)
        for part, held in ((TRAIN, training), (VALIDATE, validation), (TEST, test)):
            cut = Windows(held, history, steps).draw(max(2, int(SHARES[part] * count)), seed)
            change = ((cut.future - cut.past[:, -1:]) / cut.unit).flatten(1)
            yield Examples(cut, {"system": cut.system, "change": change}, part)

    def run(self, network: Any, inputs: Cut, layers: Collection[str]) -> tuple[int, int]:
        replace(self.learner, network=network).read(inputs)
        return len(inputs.past), len(inputs.past)

    def misinformed(self, inputs: Cut) -> Cut:
        return inputs._replace(unit=2 * inputs.unit)

    def fields(self, data: xr.Dataset) -> xr.Dataset:
        return self.learner.accepted(data).to_dataset()

    def score(self, data: xr.Dataset, inputs: xr.Dataset | None = None) -> xr.Dataset:
        if inputs is not None:
            inputs = inputs.map(_held_over, keep_attrs=True)
        return score(self.learner, data, inputs, self.device)

    def transferred(
        self, data: xr.Dataset, test: xr.Dataset, shots: int, frozen: bool, **training: Any
    ) -> xr.Dataset:
        state, unseen = self.learner.accepted(data), self.learner.accepted(test)
        if _beginnings(state) & _beginnings(unseen):
            raise InputError("`test` shares trajectories with `data`; make it with another seed.")
        training = {"tasks": list(self.learner.network.heads), "device": self.device} | training
        learner = self.learner
        if shots:
            new = [name for name in state.system.values if name not in learner.systems]
            scarce = few_shots(data, shots, new or None)
            learner = fit(scarce, start_from=learner, frozen=frozen, **training)
        return score(learner, test, device=self.device)

    def rollouts(
        self, data: xr.Dataset, steps: int | None, seed: int
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        learner, state = self.learner, self.learner.accepted(data)
        if "forecast" not in learner.network.heads:
            raise ModelError("Rollouts need a forecast head; fit with tasks=['forecast'].")
        steps = steps or state.sizes["time"] - learner.history
        windows = Windows(state, learner.history, steps)
        cut = windows.cut(windows.starts[windows.starts % state.sizes["time"] == 0])
        generator, runs = torch.Generator().manual_seed(seed), [cut.past]
        past = cut.past
        with torch.no_grad():
            for _ in range(0, steps, learner.steps):
                mean, spread = learner.read(cut._replace(past=past))["forecast"]
                if learner.loss == "likelihood":
                    # One draw serves a whole block, which keeps a run smooth.
                    mean = mean + spread * torch.randn(cut.centre.shape, generator=generator)
                runs.append(mean.where(cut.unit.isfinite(), cut.centre))
                past = torch.cat([past, runs[-1]], 1)[:, -learner.history :]
        made = torch.cat(runs[1:], 1)[:, :steps]
        for index, name in enumerate(state.system.values):
            yield (
                str(name),
                made[cut.system == index].numpy(),
                cut.future[cut.system == index].numpy(),
            )


def _held_over(state: xr.DataArray) -> xr.DataArray:
    """A missing value repeats the one before it."""
    position = xr.Variable("time", np.arange(state.sizes["time"]))
    last_known = np.maximum.accumulate((state.notnull() * position).values, axis=2)
    return state.copy(data=np.take_along_axis(state.values, last_known, axis=2))


def _beginnings(state: xr.DataArray) -> set[bytes]:
    """The first two points of each trajectory, which tell it from any other."""
    rows = state.values[:, :, :2].reshape(-1, 2 * state.shape[3])
    return {row.tobytes() for row in rows if np.isfinite(row).all()}
