"""Train a sequence network on attractors, through the project's one loop."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import pandas as pd
import torch
import xarray as xr
from torch import nn

from xdyad._arguments import check_choice, listed
from xdyad.errors import InputError
from xdyad.models.device import choose_device
from xdyad.training.loop import Duration, Schedule, to_seconds, train
from xdyad.validyna.building import build_learner, set_heads
from xdyad.validyna.learner import TASKS, Learner
from xdyad.validyna.networks import penalty
from xdyad.validyna.objective import Objective
from xdyad.validyna.windows import Cut, Windows, split, trajectories

DEFAULT_STEPS = 2000
_CHECK_BATCH = 2048
"""Validation takes one such batch for every four systems, from all held-out trajectories."""


def fit(
    data: xr.Dataset,
    architecture: str | nn.Module = "gru",
    tasks: str | Sequence[str] | Mapping[str, float] = ("classify", "forecast"),
    *,
    max_time: Duration | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    start_from: Learner | None = None,
    frozen: bool = False,
    watch: Sequence[str] = (),
    loss: str = "mse",
    input_noise: float = 0.01,
    l1: float = 0.0,
    l2: float = 0.0,
    history: int = 5,
    steps: int = 5,
    batch_size: int = 256,
    learning_rate: float = 5e-3,
    check_every: int = 200,
    device: str | None = None,
    progress: bool = True,
    **design: Any,
) -> Learner:
    """Train a featurizer, with a head for each task, and keep its best validated weights.

    Args:
        data: Trajectories, as `attractors` gives them. A random fifth validates.
        architecture: "gru", "lstm", "transformer", "nbeats", or any module that takes
            (batch, history, component). The module is copied, not changed.
        tasks: Any of "classify", "forecast" and "reconstruct", or a weight for each. Squared
            errors count as a share of persistence's, so that weights of 1 are comparable.
        max_time: A budget, such as "5min".
        max_steps: A budget that a seed repeats exactly; 2,000 if neither is given.
        seed: Fixes the split, the starting weights and the batches.
        start_from: A trained network, whose design and window are kept. It is not changed.
        frozen: Train only the heads.
        watch: Further tasks whose heads are trained without shaping the features.
        loss: "mse" or the Gaussian "likelihood", for forecasts and reconstructions.
            Classification uses cross-entropy.
        input_noise: The most noise on a training window, as a share of its system's range. It
            buys stable rollouts and tolerance of noise, at some cost on exact data.
        l1: Weight of the sum of absolute weights.
        l2: Weight of the sum of squared weights.
        history: Points in a window.
        steps: Points in a forecast.
        batch_size: Windows in a step.
        learning_rate: Its peak.
        check_every: Steps between validations.
        device: By default a GPU if there is one.
        progress: Whether to show a bar.
        **design: `features` (64), the size that every featurizer is projected to; its `width`
            and `depth`; `head_width` (128; 0 for linear heads); `dropout`; `zoneout`; and
            `scaling`. That is "pooled" (one mean and deviation for all systems), "window" (from
            the window alone; the default for a named architecture with over ten systems, or with
            ranges over 30 times apart), or "system" (each to [-1, 1], which needs the class, and
            is for comparison only).
    """
    weights = _task_weights(tasks)
    watched = [task for task in watch if task not in weights]
    for task in (*weights, *watched):
        check_choice("tasks", task, TASKS)
    check_choice("loss", loss, ("mse", "likelihood"))
    if start_from is not None:
        if design:
            raise InputError(f"start_from fixes the design; leave out {list(design)}.")
        history, steps = start_from.history, start_from.steps
    if history < 2 or min(steps, batch_size, check_every) < 1:
        raise InputError("history must be at least 2; steps, batch_size and check_every, 1.")
    schedule = Schedule(
        max_steps=DEFAULT_STEPS if max_steps is None and max_time is None else max_steps,
        max_seconds=None if max_time is None else to_seconds(max_time),
        learning_rate=learning_rate,
        muon=True,
        check_every=check_every,
        patience=None,
        seed=seed,
        device=device,
        mixed_precision=False,  # bfloat16 would round away the curvature that tells systems apart
        progress="training" if progress else None,
    )

    state = trajectories(data) if start_from is None else start_from.accepted(data)
    training, validation = (
        Windows(part, history, steps, choose_device(device))
        for part in split(state, history + steps, seed)
    )
    sample = Cut(*(part.cpu() for part in training.draw(8192, seed)))
    names = state.system.values.tolist()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        learner = copy.deepcopy(start_from) or build_learner(architecture, sample, names, **design)
        set_heads(learner, [*weights, *watched], names)
    learner.loss = loss

    objective = Objective(learner, weights, watched, sample)
    checked = [validation.draw(_CHECK_BATCH, turn) for turn in range(1 + len(names) // 4)]
    with learner.network.frozen() if frozen else nullcontext():
        record = train(
            learner.network,
            lambda cut: objective.loss(cut, input_noise) + penalty(learner.network, l1, l2),
            lambda place: (
                training.draw(batch_size, hash((seed, step)))
                for step in itertools.count(place.step)
            ),
            lambda: pd.DataFrame(map(objective.scores, checked)).mean().to_dict(),
            schedule,
        )
    learner.log = pd.DataFrame(record.checks).set_index("step").to_xarray()
    return learner


def _task_weights(tasks: str | Sequence[str] | Mapping[str, float]) -> dict[str, float]:
    if not isinstance(tasks, Mapping):
        tasks = dict.fromkeys(listed(tasks), 1.0)
    if not tasks or min(tasks.values()) <= 0:
        raise InputError(f"Give one or more of {TASKS}, with positive weights; found {tasks}.")
    return dict(tasks)
