"""The stages that networks name in `Network.stages`. Each is one run of the loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from xdyad.models.base import Batch
from xdyad.training import paper_losses as paper
from xdyad.training.lean_loss import lean_loss
from xdyad.training.losses import forecast_loss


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


def _outside_encoder(name: str) -> bool:
    return not _in_encoder(name)


_ENCODER = Stage(paper.task_loss, _in_encoder, share=0.25, forecasts=False, steps=1)
STAGES = {
    "lean": Stage(lean_loss),
    "encoder": _ENCODER,
    "misled encoder": _ENCODER._replace(loss=paper.misled_loss),
    "forecast": Stage(forecast_loss, _outside_encoder),
    "end to end": Stage(paper.end_to_end_loss),
    "joint": Stage(paper.joint_loss),
    "separation": Stage(paper.separation_loss),
    "short carry": Stage(paper.carry_loss, _outside_encoder, share=2.0, steps=5),
    "carry": Stage(paper.carry_loss, _outside_encoder, share=2.0),
}
