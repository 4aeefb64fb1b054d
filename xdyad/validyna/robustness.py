"""Scores on one data set, on a suite of them, and as the data is disturbed."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xdyad._arguments import listed
from xdyad.errors import InputError
from xdyad.simulate.attractors import LAWS, attractors
from xdyad.simulate.ode import ODE
from xdyad.validyna.choice import subject_of
from xdyad.validyna.windows import trajectories

LEVELS = {
    "noise": (0.0, 0.1, 0.3, 1.0),
    "missing": (0.0, 0.1, 0.2, 0.4),
    "starts": (0.05, 0.1, 0.2),
    "parameters": (0.0, 0.01, 0.03, 0.1),
}
_SETTING = {"starts": "start_noise", "parameters": "parameter_noise"}


def evaluate(model: Any, data: xr.Dataset, **options: Any) -> xr.Dataset:
    """Score a model on every task that it has.

    Args:
        model: A `Learner`; or an ocean model, its path, or None for the bundled one.
        data: Trajectories, or an ocean Dataset.
        **options: `device`. For an ocean also `variables`, `steps` (10) and `check`, as for
            `hindcast`, and `inits`, a list of starts (by default up to 24, spread evenly).

    Returns:
        For attractors, `accuracy`, `cross_entropy`, and `sensitivity` and `specificity` by system;
        `mse` beside `persistence_mse` and `parroting_mse`, with each system scaled to [-1, 1];
        and `reconstruction_mse`. For an ocean, `rmse`, `persistence_rmse` and their ratio
        `relative_rmse`, by `field`, with the share of sea values left `unforecast`.
    """
    return subject_of(model, **options).score(data)


def suite(model: Any, cases: Mapping[str, xr.Dataset], **options: Any) -> xr.Dataset:
    """Score a model on several related data sets, along a `case` dimension.

    Args:
        model: As for `evaluate`.
        cases: Data by name; `shifted` makes the standard ones for attractors.
        **options: As for `evaluate`.
    """
    if not isinstance(cases, Mapping) or isinstance(cases, xr.Dataset) or not cases:
        raise InputError("cases must map one or more names to Datasets, as `shifted(data)` does.")
    subject = subject_of(model, **options)
    return stacked([subject.score(data) for data in cases.values()], case=list(cases))


def sensitivity(
    model: Any,
    data: xr.Dataset,
    to: str = "noise",
    levels: Sequence[float] | None = None,
    laws: Sequence[str] = ("gaussian",),
    *,
    systems: Sequence[ODE] = (),
    seed: int = 0,
    **options: Any,
) -> xr.Dataset:
    """Scores over (law, level) as one thing is disturbed more and more.

    Args:
        model: As for `evaluate`.
        data: Trajectories, or an ocean Dataset, which is read into memory.
        to: "noise" on the inputs, its deviation a multiple of the RMS change in one step;
            "missing" inputs, a share of all values; or, for attractors, the noise on "starts" or
            "parameters", as in `attractors`. The truth gets neither noise nor gaps.
        levels: Sizes of the disturbance; each kind has defaults.
        laws: Any of "uniform", "gaussian" and "heavy-tailed". Missing inputs have no law.
        systems: The equations of any system in `data` that is not known by name.
        seed: Fixes the noise and the gaps. Fresh trajectories keep the seed of `data`.
        **options: As for `evaluate`.
    """
    laws = listed(laws)
    if to not in LEVELS or not laws or not set(laws) <= LAWS.keys():
        raise InputError(f"Choose from {list(LEVELS)} and {list(LAWS)}; found {to!r} and {laws}.")
    levels = list(LEVELS[to] if levels is None else levels)
    if not levels or min(levels) < 0 or (to == "missing" and max(levels) >= 1):
        raise InputError(f"levels must be 0 or more, and shares under 1; found {levels}.")
    subject = subject_of(model, **options)
    fields = subject.fields(data)

    def scores(law: str, level: float) -> xr.Dataset:
        if to in _SETTING:
            return subject.score(_remade(data, systems, law=law, **{_SETTING[to]: level}))
        rng = np.random.default_rng(seed)
        disturbed = (
            _with_gaps(fields, level, rng) if to == "missing" else _noisy(fields, level, law, rng)
        )
        return subject.score(fields, disturbed)

    if to == "missing":
        return stacked([scores(laws[0], level) for level in levels], level=levels)
    grid = itertools.product(laws, levels)
    return stacked([scores(*point) for point in grid], law=laws, level=levels)


def shifted(data: xr.Dataset, systems: Sequence[ODE] = ()) -> dict[str, xr.Dataset]:
    """The standard suite: `data`, and the same systems under each kind of shift.

    Starts get twice their noise and parameters 3%, under each law; then starts come from each
    half of the attractor.

    Args:
        data: Test trajectories from `attractors`.
        systems: The equations of any system in `data` that is not known by name.
    """
    changes: dict[str, dict[str, Any]] = {}
    for law in LAWS:
        changes[f"starts, {law}"] = {"law": law, "start_noise": 2 * _settings(data)["start_noise"]}
        changes[f"parameters, {law}"] = {"law": law, "parameter_noise": 0.03}
    changes |= {"quadrants 0, 1": {"quadrants": (0, 1)}, "quadrants 2, 3": {"quadrants": (2, 3)}}
    remade = {name: _remade(data, systems, **change) for name, change in changes.items()}
    return {"unshifted": data} | remade


def stacked(results: Sequence[xr.Dataset], **axes: Sequence[Any]) -> xr.Dataset:
    """Results on the grid of `axes`, given with the last axis changing fastest."""
    for name, labels in reversed(axes.items()):
        results = [
            xr.concat(
                results[first : first + len(labels)], name, data_vars="all", join="outer"
            ).assign_coords({name: list(labels)})
            for first in range(0, len(results), len(labels))
        ]
    return results[0]


def _settings(data: xr.Dataset) -> dict[str, Any]:
    names = ("seed", "start_noise", "parameter_noise", "law", "points_per_period", "quadrants")
    if not set(names) <= data.attrs.keys():
        raise InputError(
            "Starts and parameters can be shifted only in data from `validyna.attractors`; "
            "for other data use to='noise' or to='missing'."
        )
    settings = {name: data.attrs[name] for name in names}
    return settings | {"quadrants": [int(one) for one in settings["quadrants"].split()]}


def _remade(data: xr.Dataset, systems: Sequence[ODE], **changes: Any) -> xr.Dataset:
    settings, state = _settings(data) | changes, trajectories(data)
    own = {ode.name: ode for ode in systems}
    odes = [own.get(name, name) for name in state.system.values.tolist()]
    return attractors(odes, state.sizes["trajectory"], state.sizes["time"], **settings)


def _noisy(fields: xr.Dataset, level: float, law: str, rng: np.random.Generator) -> xr.Dataset:
    def disturb(values: xr.DataArray) -> xr.DataArray:
        pooled = [dim for dim in values.dims if dim not in ("system", "component", "task")]
        step = (values.diff("time") ** 2).mean(pooled) ** 0.5
        noise = xr.Variable(values.dims, 3**0.5 * LAWS[law](rng, values.shape))
        return values.copy(data=(values + level * step * noise).values.astype(values.dtype))

    return fields.assign({name: disturb(values) for name, values in fields.items()})


def _with_gaps(fields: xr.Dataset, share: float, rng: np.random.Generator) -> xr.Dataset:
    """One pattern serves all variables, as a cloud does. The first frame stays whole."""
    first = next(iter(fields.values()))
    kept = xr.Variable(first.dims, rng.random(first.shape) >= share)
    kept[{"time": 0}] = True
    return fields.where(kept)
