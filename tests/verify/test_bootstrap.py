"""95% intervals cover about 95% when errors are correlated from start to start."""

import numpy as np
import pytest
from scipy.signal import lfilter

from xdyad.verify.bootstrap import intervals
from xdyad.verify.metrics import METRICS, Systems

TRIALS, CELLS = 600, 4
SYSTEMS = Systems(("forecast", "a", "b", "c"), slice(1), slice(1, 4))
FILTERS = {
    "independent": ([1], [1]),
    "red": ([np.sqrt(1 - 0.9**2)], [1, -0.9]),
    "overlapping": (np.ones(10) / np.sqrt(10), [1]),
}


def coverage(kind, starts):
    """Each trial stands where a lead would, in batches that share their block length."""
    rng, hits = np.random.default_rng(0), []
    truths = {"rmse": np.sqrt(0.61), "skill": 1 - np.sqrt(0.61)}
    for seed in range(TRIALS // 10):
        noise = rng.normal(size=(2, starts + 100, 10, CELLS))
        baseline, own = lfilter(*FILTERS[kind], noise, axis=1)[:, 100:]
        errors = np.stack([0.6 * baseline + 0.5 * own, baseline, 3 * baseline, 2 * baseline])
        squares = np.square(errors).mean(-1)
        sums = {"squared_error": squares, "missing": 0 * squares, "area": np.ones_like(squares[:1])}
        found = intervals(sums, SYSTEMS, {name: METRICS[name] for name in truths}, 200, seed)
        bounds = [found[name, ""][0].T for name in truths]
        pairs = zip(bounds, truths.values(), strict=True)
        hits.append([(low < true) & (true < high) for (low, high), true in pairs])
    return np.mean(hits, axis=(0, 2))


@pytest.mark.slow
@pytest.mark.parametrize("starts", [90, 365])
@pytest.mark.parametrize("kind", FILTERS)
def test_coverage(kind, starts):
    covered = coverage(kind, starts)
    print(f"{kind}, {starts} starts: RMSE {covered[0]:.1%}, skill {covered[1]:.1%}")
    assert covered == pytest.approx(0.95, abs=0.035)
