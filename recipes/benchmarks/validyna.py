"""Attractor data, training, and each means of evaluation."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from dysts.flows import Lorenz

import xdyad
from recipes.benchmarks.case import Case
from xdyad import validyna

SYSTEMS = ["Lorenz", "Rossler", "SprottE", "Chua"]


def cases(folder: Path) -> Iterator[Case]:
    lorenz = Lorenz()
    starts = lorenz.ic + np.random.default_rng(0).uniform(-1, 1, (80, 3))
    yield Case(
        "attractors, 80 trajectories of Lorenz",
        partial(validyna.attractors, "Lorenz", cache=False),
        partial(
            lorenz.make_trajectory,
            250,
            init_cond=starts,
            pts_per_period=50,
            method="DOP853",
            rtol=1e-8,
            atol=1e-11,
        ),
        "dysts with DOP853 at the same tolerance",
        repeats=1,
    )
    yield Case(
        "attractors, 800 trajectories of Lorenz",
        partial(validyna.attractors, "Lorenz", 800, cache=False),
    )

    training = {"max_steps": 50, "progress": False}
    test = validyna.attractors(SYSTEMS, 5, seed=1, cache=folder)
    for count in (10, 100):
        data = validyna.attractors(SYSTEMS, count, cache=folder)
        net = validyna.fit(data, **training)
        calls = {
            "attractors from the cache": partial(validyna.attractors, SYSTEMS, count, cache=folder),
            "fit, 50 steps": partial(validyna.fit, data, **training),
            "track, 50 steps": partial(validyna.track, data, **training),
            "evaluate": partial(validyna.evaluate, net, data),
            "suite of two": partial(validyna.suite, net, {"data": data, "test": test}),
            "sensitivity, two levels": partial(validyna.sensitivity, net, data, "noise", [0, 1]),
            "probe, one layer": partial(validyna.probe, net, data, "features", "system"),
            "transfer": partial(validyna.transfer, net, data, test, [count], True, training),
            "generate": partial(validyna.generate, net, data),
        }
        for name, call in calls.items():
            yield Case(f"validyna {name}, 4 x {count} trajectories", call, repeats=1)

    sea = xdyad.samples.ocean()[["thetao"]]
    for count in (2, 20):
        call = partial(
            validyna.evaluate, None, sea, inits=sea.time.values[40 : 40 + count], check=False
        )
        yield Case(f"validyna evaluate, ocean, {count} starts", call, repeats=1)
    for count in (30, 300):
        call = partial(validyna.probe, None, sea, "encoder.inferred", examples=count, max_steps=50)
        yield Case(f"validyna probe, ocean, {count} windows", call, repeats=1)
