"""A sequence network with what it was trained on."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import xarray as xr

from xdyad.errors import ModelError
from xdyad.validyna.networks import SequenceNetwork, States
from xdyad.validyna.windows import Cut, trajectories

TASKS = ("classify", "forecast", "reconstruct")


@dataclass(repr=False)
class Learner:
    """What `fit` returns.

    Attributes:
        network: The torch module.
        systems: The classes, in the order of the logits.
        history: Points in a window.
        steps: Points in a forecast.
        components: Size of a state.
        scaling: "window", "pooled" or "system".
        head_width: Size of each head's hidden layer.
        loss: What the forecast and reconstruction heads minimised.
        log: Validation scores of every head, over the training `step`.
    """

    network: SequenceNetwork
    systems: list[str]
    history: int
    steps: int
    components: int
    scaling: str
    head_width: int
    loss: str = "mse"
    log: xr.Dataset = field(default_factory=xr.Dataset)

    def __repr__(self) -> str:
        weights = sum(weight.numel() for weight in self.network.parameters())
        return (
            f"Learner({type(self.network.featurizer).__name__}, {weights:,} weights, "
            f"{len(self.systems)} systems, tasks {list(self.network.heads)})"
        )

    def accepted(self, data: xr.Dataset) -> xr.DataArray:
        """The trajectories of `data`, padded to this network's components."""
        state = trajectories(data)
        if (lacking := self.components - state.sizes["component"]) < 0:
            raise ModelError(
                f"The network takes {self.components} components and `state` has "
                f"{state.sizes['component']}; fit one on data that includes the larger system."
            )
        if not lacking:
            return state
        padded = state.reset_coords().pad(component=(0, lacking), constant_values=0)
        return padded.set_coords(["low", "high"]).state

    def read(self, cut: Cut, watched: Collection[str] = ()) -> dict[str, Any]:
        """Each head's output, with states in the data's own units."""
        if self.scaling != "system":
            return self.network(cut.past, watched)
        outputs = self.network((cut.past - cut.centre) / cut.unit, watched)
        unit = cut.unit.nan_to_num(posinf=0)
        return {
            task: States(cut.centre + unit * out.mean, unit * out.spread)
            if isinstance(out, States)
            else out
            for task, out in outputs.items()
        }
