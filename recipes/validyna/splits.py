"""The paper's first experiment: how much does classification vary with the random split?"""

import pandas as pd

from recipes.validyna.setting import ARCHITECTURES, budget, paper_design, training_set
from xdyad import validyna

GRID = {"seed": range(5), "architecture": ARCHITECTURES}
STEPS = 4000


def run(effort: float, seed: int, architecture: str) -> pd.DataFrame:
    """The seed draws the split, the starting weights and the batches."""
    options = paper_design(architecture) | budget(STEPS, effort, seed)
    log = validyna.fit(training_set(), architecture, "classify", **options).log
    return log[["accuracy", "cross_entropy"]].to_dataframe().reset_index()
