"""ValiDyna: test what a learned representation knows, and where it breaks."""

from xdyad.simulate.attractors import attractors
from xdyad.simulate.ecosystem import FOOD_CHAIN
from xdyad.simulate.named import system, systems
from xdyad.simulate.ode import ODE
from xdyad.validyna.fitting import fit
from xdyad.validyna.generation import generate
from xdyad.validyna.learner import Learner
from xdyad.validyna.learning import track, transfer
from xdyad.validyna.probes import probe
from xdyad.validyna.robustness import evaluate, sensitivity, shifted, suite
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
