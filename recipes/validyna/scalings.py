"""What window scaling and input noise do to rollouts and to the tolerance of noise."""

import pandas as pd

from recipes.validyna.setting import test_set, training_set
from xdyad import validyna

GRID = {"scaling": ["pooled", "window"], "input_noise": [0, 0.01]}
SYSTEMS = ["Lorenz", "Rossler", "SprottE"]
STEPS = 1000


def run(effort: float, scaling: str, input_noise: float) -> pd.DataFrame:
    """Means over three systems. `noisy_mse` is with noise of a tenth of a step on the inputs."""
    test = test_set(SYSTEMS)
    net = validyna.fit(
        training_set(SYSTEMS),
        "nbeats",
        "forecast",
        scaling=scaling,
        input_noise=input_noise,
        max_steps=max(1, round(STEPS * effort)),
        device="cpu",
        progress=False,
    )
    mse, noisy = validyna.sensitivity(net, test, "noise", [0, 0.1], device="cpu").mse.values[0]
    rollouts = validyna.generate(net, test).to_pandas().mean()
    return pd.DataFrame([{"mse": mse, "noisy_mse": noisy, **rollouts}])
