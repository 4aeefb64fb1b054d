import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from xdyad.cf.grid import Grid
from xdyad.diagnostics.drift import Drifters
from xdyad.verify.metrics import Pairs, Target
from xdyad.verify.statistics import Cells


@given(arrays("f4", st.integers(2, 9), elements=st.floats(-50, 50, width=32)))
def test_fair_crps_is_its_definition(members):
    target = Target(np.ones(1, "f4"), np.zeros(1, bool))
    between = np.abs(members[:, None] - members).sum() / (2 * len(members) * (len(members) - 1))
    expected = np.abs(members - 1).mean() - between
    assert Pairs(members[:, None], target).fair_crps() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("size", range(2, 17))
@pytest.mark.parametrize("kind", ["independent", "centred", "half of the centred"])
def test_a_calibrated_gaussian_ensemble_scores_as_its_distribution(kind, size):
    """N(0, 1) has a mean CRPS of 1 / sqrt(pi), whatever the members' number and dependence."""
    rng, cells = np.random.default_rng(size), 60_000
    whole = {"independent": 0, "centred": size}.get(kind, 2 * size)
    members = rng.standard_normal((whole or size, cells), "f4")
    if whole:
        members = (members - members.mean(0)) * (whole / (whole - 1)) ** 0.5
    target = Target(rng.standard_normal(cells, "f4"), np.zeros(cells, bool))
    pairs = Pairs(members[:size], target, whole)
    assert pairs.fair_crps().mean() == pytest.approx(1 / np.sqrt(np.pi), rel=0.015)
    assert pairs.variance.mean() == pytest.approx(1, rel=0.02)
    assert pairs.expected_squared_error.mean() == pytest.approx((pairs.error**2).mean(), rel=0.03)
    assert np.bincount(pairs.rank()) * (size + 1) / cells == pytest.approx(1, abs=0.06)


def test_ties_share_the_ranks():
    frozen = np.full((3, 4000), -1.8, "f4")
    ranks = Pairs(frozen, Target(frozen[0], np.zeros(4000, bool))).rank()
    assert np.bincount(ranks) == pytest.approx(1000, abs=3)


def test_sums_keep_their_digits_over_millions_of_cells():
    grid = Grid.of(np.linspace(-80, 80, 1000), np.arange(2000) * 0.18, True)
    cells = Cells(np.ones((1, *grid.shape), bool), grid)
    total = cells.sum(np.full((1, 2_000_000), 0.1, "f4")).sum()
    assert total == pytest.approx(200 * grid.area.sum(), rel=5e-6)


def test_a_particle_circles_an_eddy_in_its_period():
    grid = Grid.of(np.linspace(-2, 2, 41), np.linspace(-2, 2, 41), True)
    north, east = (np.indices(grid.shape) - 20) * grid.dy_km
    turn = 2 * np.pi / 8 / 86.4  # once in eight days, in m/s for each km
    currents = np.broadcast_to(turn * np.stack([-north, east])[:, None], (1, 8, 2, 1, 41, 41))
    drifters = Drifters(np.ones((1, 41, 41), bool), grid, np.arange(1, 9))
    paths = drifters.paths(currents.astype("f4")) - (20 + 20j)
    afloat = drifters.weights(paths + (20 + 20j))[0, -1] > 0
    assert 0.7 < afloat.mean() < 0.9  # the corners leave the region
    ring = afloat & (np.abs(paths[0, 0]) > 3) & (np.abs(paths[0, 0]) < 19)
    assert paths[0, 2, ring] / paths[0, 0, ring] == pytest.approx(1j, abs=0.02)


def test_particles_cross_the_seam_of_a_globe():
    grid = Grid.of(np.array([59.0, 60, 61]), np.arange(-180.0, 180), True)
    sea = np.ones((1, 3, 360), bool)
    currents = np.zeros((1, 1, 2, 1, 3, 360), "f4")
    currents[:, :, 0] = 1
    drifters = Drifters(sea, grid, np.array([30]))
    moved, still = drifters.paths(currents), drifters.paths(0 * currents)
    assert (moved.real > 360).any() and (drifters.weights(moved) > 0).all()
    assert drifters.separation_km(moved, still) == pytest.approx(30 * 86.4, rel=1e-3)
