"""What a stored model gives through the whole of `forecast`: 15 steps, members, spread and blend.

These numbers follow this release's defaults. After a deliberate change of those, write them anew
with `python -m tests.models.test_golden_ensemble`, and say so in the changelog.
"""

from pathlib import Path

import numpy as np

import xdyad  # noqa: F401
from tests.models import inputs

GOLDEN = Path(__file__).with_name("golden-ensemble.npz")
MODEL = GOLDEN.with_name("format-1") / "dyad.safetensors"


def forecasts():
    ds = inputs.clouded(inputs.sea())
    made = {
        "network": ds.dyad.forecast(15, model=MODEL, members=3, seed=1, check=False),
        "backtested": ds[["thetao"]].dyad.forecast(15, model=MODEL, members=2),
    }
    return {
        f"{case}/{name}": forecast[name].values[..., ::4, ::4]
        for case, forecast in made.items()
        for field in ds
        for name in (field, f"{field}_spread")
        if name in forecast
    }


def test_fifteen_steps_and_their_members_stay_as_they_are():
    made, golden = forecasts(), np.load(GOLDEN)
    assert set(made) == set(golden)
    for key, values in made.items():
        atol = 2e-3 * np.nanstd(golden[key])
        np.testing.assert_allclose(values, golden[key], rtol=1e-6, atol=atol, err_msg=key)


if __name__ == "__main__":
    np.savez_compressed(GOLDEN, **forecasts())
