import pytest

from xdyad import validyna

THREE = ["Lorenz", "Rossler", "SprottE"]


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attractor-cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xdyad.validyna.trajectories._default_cache", lambda: folder)
        yield


@pytest.fixture(scope="session")
def train_set(needs):
    needs("dysts")
    return validyna.attractors(THREE, trajectories=15, length=100, seed=0)


@pytest.fixture(scope="session")
def test_set(train_set):
    return validyna.attractors(THREE, trajectories=6, length=100, seed=1)


@pytest.fixture(scope="session")
def small():
    """Options of `fit` for a network that trains in about a second."""
    return {
        "width": 32,
        "depth": 1,
        "features": 16,
        "head_width": 16,
        "batch_size": 64,
        "learning_rate": 0.02,
        "progress": False,
    }


@pytest.fixture(scope="session")
def net(train_set):
    options = {"width": 64, "depth": 1, "batch_size": 64, "learning_rate": 0.01, "progress": False}
    return validyna.fit(train_set, "nbeats", scaling="window", max_steps=250, **options)
