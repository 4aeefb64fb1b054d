"""The paper's third experiment: do features learned for one task serve the other?"""

import pandas as pd

from recipes.validyna.setting import ARCHITECTURES, budget, paper_design, training_set
from xdyad import validyna

GRID = {"seed": range(1), "architecture": ARCHITECTURES}
OTHER = {"classify": "forecast", "forecast": "classify"}
STEPS = 2500


def run(effort: float, seed: int, architecture: str) -> pd.DataFrame:
    """Validation scores from scratch, and from the other task's features, frozen or tuned."""
    data, options = training_set(), budget(STEPS, effort, seed)
    design, rows = paper_design(architecture), []
    for first, second in OTHER.items():
        source = validyna.fit(data, architecture, first, **design, **options)
        learners = {(first, "scratch"): source}
        for start, frozen in (("frozen", True), ("tuned", False)):
            learners[second, start] = validyna.fit(
                data, tasks=second, start_from=source, frozen=frozen, **options
            )
        for (task, start), learner in learners.items():
            best = learner.log.isel(step=learner.log.loss.argmin("step"))
            score = best["accuracy" if task == "classify" else "mse"].item()
            rows.append({"task": task, "start": start, "score": score})
    return pd.DataFrame(rows)
