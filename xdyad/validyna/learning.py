"""How tasks fare together during training, and how a trained model takes to new ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr
from torch import nn

from xdyad.errors import InputError
from xdyad.validyna.choice import subject_of
from xdyad.validyna.fitting import fit
from xdyad.validyna.learner import TASKS
from xdyad.validyna.robustness import stacked


def track(
    data: xr.Dataset,
    architecture: str | nn.Module = "gru",
    tasks: str | Sequence[str] | Mapping[str, float] = TASKS,
    **training: Any,
) -> xr.Dataset:
    """Validation scores of all three tasks over the training `step`, while `tasks` are trained.

    The other tasks' heads learn from the features without shaping them.

    Args:
        data: Trajectories.
        architecture: As for `fit`.
        tasks: Those that shape the features, or a weight for each.
        **training: Passed to `fit`.
    """
    return fit(data, architecture, tasks, watch=TASKS, **training).log


def transfer(
    model: Any,
    data: xr.Dataset,
    test: xr.Dataset,
    shots: Sequence[int],
    frozen: bool | Sequence[bool] = (True, False),
    training: Mapping[str, Any] | None = None,
    **options: Any,
) -> xr.Dataset:
    """Scores over (frozen, shots) after tuning a copy of the model on a little of `data`.

    Args:
        model: As for `evaluate`.
        data: What tuning may use.
        test: What is scored. For an ocean it may be the whole record: forecasts start only from
            the end of `data` on.
        shots: Amounts of `data`, validation included; 0 is the model as it is. For attractors,
            trajectories of each system that is new to the model, or of all if none is. For an
            ocean, the last frames.
        frozen: Whether the features are held fixed: all below the heads of a `Learner`, or the
            encoder of an ocean model.
        training: Options of the model's own `fit`, such as `max_steps`, or new `tasks`.
        **options: As for `evaluate`.
    """
    modes = [frozen] if isinstance(frozen, bool) else list(frozen)
    if not modes or not len(shots) or min(shots) < 0:
        raise InputError(f"Give one or more shots, each 0 or more; found {shots}.")
    subject = subject_of(model, **options)
    results = [
        subject.transferred(data, test, count, mode, **(training or {}))
        for mode in modes
        for count in shots
    ]
    return stacked(results, frozen=modes, shots=shots)
