"""ValiDyna: test what a learned representation knows, and where it breaks."""

from xdyad.validyna.evaluation import (
    evaluate,
    generate,
    sensitivity,
    shifted,
    suite,
    track,
    transfer,
)
from xdyad.validyna.learner import Learner, fit
from xdyad.validyna.ode import FOOD_CHAIN, ODE, system, systems
from xdyad.validyna.probes import probe
from xdyad.validyna.trajectories import attractors
from xdyad.validyna.windows import few_shots

__all__ = [
    "FOOD_CHAIN",
    "ODE",
    "Learner",
    "attractors",
    "evaluate",
    "few_shots",
    "fit",
    "generate",
    "probe",
    "sensitivity",
    "shifted",
    "suite",
    "system",
    "systems",
    "track",
    "transfer",
]
