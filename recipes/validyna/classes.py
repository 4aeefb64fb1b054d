"""Classify and forecast all three-dimensional systems, with each architecture."""

import pandas as pd

from recipes.validyna.setting import ARCHITECTURES, budget, paper_design, test_set, training_set
from xdyad import validyna

GRID = {"setting": ["paper", "small", "large"], "architecture": ARCHITECTURES}
PAPER_STEPS = 8000
SMALL_SECONDS, LARGE_SECONDS = 300, 40
LARGE_WIDTHS = {"gru": 256, "lstm": 256, "transformer": 128, "nbeats": 512}


def run(effort: float, setting: str, architecture: str) -> pd.DataFrame:
    """The paper's networks learn each task alone, and ours both at once. "large" wants a GPU."""
    data, test = training_set(), test_set()
    device = None if setting == "large" else "cpu"
    if setting == "paper":
        options = paper_design(architecture) | budget(PAPER_STEPS, effort)
        nets = [
            validyna.fit(data, architecture, one, **options) for one in ("classify", "forecast")
        ]
    else:
        options = {"max_time": SMALL_SECONDS * effort, "batch_size": 1024, "learning_rate": 3e-3}
        if setting == "small":
            options["input_noise"] = 0
        else:
            options = {
                "max_time": LARGE_SECONDS * effort,
                "batch_size": 4096,
                "learning_rate": 2e-3,
            }
            options |= {"width": LARGE_WIDTHS[architecture], "features": 256, "head_width": 512}
        options |= {"check_every": 2000, "device": device, "progress": False}
        nets = [validyna.fit(data, architecture, {"classify": 1, "forecast": 10}, **options)]
    row = {
        "weights": sum(weight.numel() for weight in nets[0].network.parameters()),
        "steps": nets[0].log.step.max().item(),
        "validation_accuracy": nets[0].log.accuracy[-1].item(),
        "validation_mse": nets[-1].log.mse[-1].item(),
    }
    for net in nets:
        scores = validyna.evaluate(net, test, device=device)
        row |= {name: value.item() for name, value in scores.items() if value.ndim == 0}
    errors = scores.mse_by_system.to_series()
    row |= {"median_mse": errors.median(), "worst_mse": errors.max(), "worst": errors.idxmax()}
    return pd.DataFrame([row])
