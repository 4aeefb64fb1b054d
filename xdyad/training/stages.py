"""The stages that networks name in `Network.stages`. Each is one run of the loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from xdyad.nn.interface import Batch
from xdyad.training.lean_loss import lean_loss
from xdyad.training.losses import encoder_loss, forecast_loss


class Stage(NamedTuple):
    """What one stage minimises, and which weights it moves."""

    loss: Callable[[Any, Batch], Tensor]
    """Of the network and a batch whose labels are standardised."""
    trains: Callable[[str], bool] = lambda name: True
    """Whether the weight of this name is trained; the others are frozen."""
    share: float = 1.0
    """Its weight in the division of the budget among a network's stages."""
    forecasts: bool = True
    """Whether it is validated by forecast error; otherwise by its own loss."""
    steps: int | None = None
    """Target frames in its training batches, if not the number that `fit` was given."""


def _in_encoder(name: str) -> bool:
    return name.startswith("encoder.")


STAGES = {
    "lean": Stage(lean_loss),
    "encoder": Stage(
        lambda network, batch: encoder_loss(network.encode(batch.window), batch),
        trains=_in_encoder,
        share=0.25,
        forecasts=False,
        steps=1,
    ),
    "forecast": Stage(forecast_loss, trains=lambda name: not _in_encoder(name)),
}
