"""The paper's second experiment: learn SprottE beside similar or different systems."""

import pandas as pd

from recipes.validyna.setting import ARCHITECTURES, budget, paper_design, test_set, training_set
from xdyad import validyna

NEW = "SprottE"
NEIGHBOURS = {
    "similar": ["SprottA", "SprottB", "SprottC", "SprottD"],
    "different": ["Arneodo", "Lorenz", "Sakarya", "QiChen"],
}
GRID = {"seed": range(3), "architecture": ARCHITECTURES, "neighbours": list(NEIGHBOURS)}
SHOTS = (1, 100)
"""One trajectory of SprottE; and all of them, which is what the paper's "one-shot" used."""
PRETRAINING, STEPS = 600, 300


def run(effort: float, seed: int, architecture: str, neighbours: str) -> pd.DataFrame:
    """Each task is learned alone, in equal steps, from scratch and after pre-training."""
    systems = [*NEIGHBOURS[neighbours], NEW]
    # Rolling gives each seed its own first trajectory.
    data, test = training_set(systems).roll(trajectory=seed), test_set(systems)
    design, tuning = paper_design(architecture), budget(STEPS, effort, seed)
    both = budget(PRETRAINING + STEPS, effort, seed)
    rows: dict[tuple[int, bool], dict[str, float]] = {}
    for task in ("classify", "forecast"):
        options = design | budget(PRETRAINING, effort, seed)
        known = validyna.fit(data.drop_sel(system=NEW), architecture, task, **options)
        tuned = validyna.transfer(known, data, test, SHOTS, False, tuning, device="cpu")
        for shots in SHOTS:
            scarce = validyna.few_shots(data, shots, [NEW])
            fresh = validyna.fit(scarce, architecture, task, **design, **both)
            for pretrained, scores in (
                (False, validyna.evaluate(fresh, test, device="cpu")),
                (True, tuned.sel(shots=shots, frozen=False)),
            ):
                names = {"sensitivity", "specificity", "mse_by_system"} & set(scores)
                row = rows.setdefault((shots, pretrained), {})
                row |= {name: scores[name].sel(system=NEW).item() for name in sorted(names)}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["shots", "pretrained"])
    return table.rename(columns={"mse_by_system": "mse"}).reset_index()
