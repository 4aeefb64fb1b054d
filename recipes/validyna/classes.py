"""Classify and forecast all three-dimensional systems, with each architecture."""

import pandas as pd

from recipes.validyna.setting import ARCHITECTURES, budget, paper_design, test_set, training_set
from xdyad import validyna

GRID = {"setting": ["paper", "ours"], "architecture": ARCHITECTURES}
PAPER_STEPS = 8000
SECONDS = 300
TASKS = {"classify": 1, "forecast": 10}
OURS = {
    "batch_size": 1024,
    "learning_rate": 3e-3,
    "input_noise": 0,
    "check_every": 2000,
    "device": "cpu",
    "progress": False,
}


def run(effort: float, setting: str, architecture: str) -> pd.DataFrame:
    """The paper's networks learn each task alone, and ours both at once."""
    data, test = training_set(), test_set()
    if setting == "paper":
        options = paper_design(architecture) | budget(PAPER_STEPS, effort)
        nets = [validyna.fit(data, architecture, task, **options) for task in TASKS]
    else:
        nets = [validyna.fit(data, architecture, TASKS, max_time=SECONDS * effort, **OURS)]
    row = {
        "weights": sum(weight.numel() for weight in nets[0].network.parameters()),
        "steps": nets[0].log.step.max().item(),
        "validation_accuracy": nets[0].log.accuracy[-1].item(),
        "validation_mse": nets[-1].log.mse[-1].item(),
    }
    for net in nets:
        scores = validyna.evaluate(net, test, device="cpu")
        row |= {name: value.item() for name, value in scores.items() if value.ndim == 0}
    errors = scores.mse_by_system.to_series()
    row |= {"median_mse": errors.median(), "worst_mse": errors.max(), "worst": errors.idxmax()}
    return pd.DataFrame([row])
