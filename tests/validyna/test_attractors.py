import math
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from xdyad import InputError, validyna
from xdyad.validyna.ode import solve_many
from xdyad.validyna.trajectories import LAWS

CIRCLE = validyna.ODE("Circle", lambda s, t, w: (-w * s[1], w * s[0]), (1, 0), 2 * np.pi, {"w": 1})


def turned(data):
    """Each point over its trajectory's first, as a complex number."""
    x, y = np.moveaxis(data.state.values[0], -1, 0)
    return (x + 1j * y) / (x + 1j * y)[:, :1]


def gap_to_dysts(name):
    """The largest difference over a fifth of a period, as a share of the attractor's range."""
    from dysts import flows

    flow, ode = getattr(flows, name)(), validyna.system(name)
    start = np.array(ode.start) + 1e-3 * np.minimum(flow.std, 1)
    # dysts spreads n points over n / 50 periods, ends included.
    times, theirs = flow.make_trajectory(
        10, init_cond=start, pts_per_period=50, return_times=True, rtol=1e-10, postprocess=False
    )
    ours = solve_many(ode, start[:, None], times, {}, lambda state: np.isfinite(state).all(0))
    return np.abs((ode.observed(ours[:, 0]) - ode.observed(theirs.T)).T / flow.std).max()


@pytest.mark.parametrize("name", ["Lorenz", "Colpitts", "BeerRNN"])
def test_agrees_with_dysts_own_integrator(name, needs):
    needs("dysts")
    assert gap_to_dysts(name) < 1e-5


def test_recorded_states_are_dysts_own(needs):
    needs("dysts")
    from dysts.flows import Duffing

    data = validyna.attractors("Duffing", 1, 21, start_noise=0)
    theirs = Duffing().make_trajectory(21, pts_per_period=52.5, rtol=1e-9)
    np.testing.assert_allclose(data.state[0, 0], theirs, atol=1e-5)


@pytest.mark.parametrize(
    "rhs",
    [CIRCLE.rhs, lambda s, t, w: (-w * math.fsum([s[1]]), w * s[0])],
    ids=["takes arrays", "takes numbers"],
)
def test_a_circle_is_followed_exactly(rhs):
    data = validyna.attractors(replace(CIRCLE, rhs=rhs), 4, 100)
    assert np.abs(turned(data) - np.exp(2j * np.pi * np.arange(100) / 50)).max() < 1e-6


def test_an_equation_that_mixes_trajectories_is_not_given_arrays():
    def rhs(state, t):
        radius = np.linalg.norm(state)
        return -state[1] / radius, state[0] / radius

    data = validyna.attractors(validyna.ODE("Norm", rhs, (1, 0), 2 * np.pi), 3, 20, start_noise=0)
    assert np.abs(turned(data) - np.exp(2j * np.pi * np.arange(20) / 50)).max() < 1e-6


def test_a_stiff_equation_is_followed():
    stiff = validyna.ODE("Stiff", lambda s, t: (1e6 * (np.cos(t) - s[0]),), (1,), 2 * np.pi)
    state = validyna.attractors(stiff, 2, 10).state.values[0, :, 1:, 0]
    assert np.abs(state - np.cos(2 * np.pi * np.arange(1, 10) / 50)).max() < 1e-5


def test_each_trajectory_has_its_own_parameters():
    speed = np.angle(turned(validyna.attractors(CIRCLE, 50, 2, parameter_noise=0.1))[:, 1])
    assert 0.08 < np.abs(speed / (2 * np.pi / 50) - 1).max() <= 0.1


@pytest.mark.parametrize("name", ["Lorenz", "Colpitts"])
def test_changed_parameters_reach_both_kinds_of_dysts_flow(name, needs):
    needs("dysts")
    ode = validyna.system(name)
    key, value = next(iter(ode.parameters.items()))
    data = validyna.attractors(
        [ode, ode.changed("Other", **{key: 1.1 * value})], 1, 50, start_noise=0
    )
    assert not np.allclose(data.state[0], data.state[1], atol=1e-3)


def test_laws_share_a_variance_and_differ_in_their_tails():
    draws = [law(np.random.default_rng(0), (400_000,)) for law in LAWS.values()]
    np.testing.assert_allclose(np.var(draws, 1), 1 / 3, rtol=0.1)
    uniform, gaussian, heavy = (np.mean(np.abs(draw) > 2) for draw in draws)
    assert uniform == 0 < gaussian < heavy / 5


def test_starts_fill_their_share_of_the_range():
    starts = validyna.attractors(CIRCLE, 200, 2, start_noise=0.05).state.values[0, :, 0]
    assert 0.095 < np.abs(starts - (1, 0)).max() <= 0.1


@pytest.mark.parametrize(
    "quadrant, signs", [(0, (1, 1)), (1, (-1, 1)), (2, (-1, -1)), (3, (1, -1))]
)
def test_starts_keep_to_their_quadrant(quadrant, signs):
    data = validyna.attractors(CIRCLE, 30, 2, quadrants=[quadrant])
    assert (data.state.values[0, :, 0] * signs > -1e-6).all()
    assert (data.quadrant == quadrant).all()


def test_escaped_trajectories_are_replaced_and_counted():
    def rhs(state, t):
        x, y = state
        growth = np.maximum(x * x + y * y - 1.01, 0)
        return growth * x - y, growth * y + x

    data = validyna.attractors(validyna.ODE("Brink", rhs, (1, 0), 2 * np.pi), 60, 150)
    assert 0.3 < data.escaped.item() < 0.6
    assert np.abs(data.state.values).max() <= 3


def test_draws_depend_on_seed_and_name_alone_and_small_systems_are_padded():
    alone = validyna.attractors(CIRCLE, 3, 10, seed=4)
    both = validyna.attractors([validyna.FOOD_CHAIN, CIRCLE], 3, 10, seed=4)
    np.testing.assert_array_equal(both.state[1, ..., :2], alone.state[0])
    assert (both.state[1, ..., 2] == 0).all()
    assert not np.allclose(alone.state, validyna.attractors(CIRCLE, 3, 10, seed=5).state)


def test_only_versioned_equations_are_cached(tmp_path):
    validyna.attractors(CIRCLE, 2, 10, cache=tmp_path)
    assert not list(tmp_path.iterdir())
    ode = replace(CIRCLE, version="1")
    first = validyna.attractors(ode, 2, 10, cache=tmp_path)
    (file,) = tmp_path.iterdir()
    written = file.stat().st_mtime_ns
    xr.testing.assert_identical(first, validyna.attractors(ode, 2, 10, cache=tmp_path))
    assert file.stat().st_mtime_ns == written
    for edited in (ode.changed(w=2), replace(ode, rhs=lambda s, t, w: (s[1], -s[0]))):
        assert not first.equals(validyna.attractors(edited, 2, 10, cache=tmp_path))


@pytest.mark.slow
def test_workers_give_the_same_data_even_from_a_lambda():
    odes = [CIRCLE, CIRCLE.changed("Fast", w=2)]
    xr.testing.assert_identical(*(validyna.attractors(odes, 3, 20, workers=n) for n in (1, 2)))


def test_data_survives_netcdf(tmp_path):
    data = validyna.attractors(CIRCLE, 2, 10, quadrants=[0, 2])
    data.to_netcdf(tmp_path / "data.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "data.nc"), data)


def test_overfishing_empties_the_food_chain_of_fish():
    fished = validyna.FOOD_CHAIN.changed("Fished", harvest=0.06)
    fish = validyna.attractors([validyna.FOOD_CHAIN, fished], 5).state.isel(component=2, time=-1)
    assert (fish[0] > 0.4).all() and (fish[1] < 0.1).all()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"systems": []}, "one or more systems"),
        ({"systems": [CIRCLE, CIRCLE]}, "name of its own"),
        ({"trajectories": 0}, "at least 1"),
        ({"law": "cauchy"}, "heavy-tailed"),
        ({"quadrants": [4]}, "0 to 3"),
        ({"start_noise": 1e4}, "lower start_noise"),
        ({"systems": replace(CIRCLE, start=(1, 0, 0))}, "one derivative for each"),
        ({"systems": validyna.ODE("Bomb", lambda s, t: s * s, (1,), 1)}, "diverges"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        validyna.attractors(**{"systems": CIRCLE, "trajectories": 2, "length": 5} | options)


def test_unknown_names_are_refused(needs):
    needs("dysts")
    with pytest.raises(InputError, match="No system is called 'Lorentz'"):
        validyna.attractors(["Lorentz"])
    with pytest.raises(InputError, match="no parameter 'r'"):
        validyna.system("Lorenz").changed(r=1)
